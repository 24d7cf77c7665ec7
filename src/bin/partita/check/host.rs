//! What a rank can tell of its host and its devices without traffic.

use partita::{
    Communicator,
    raw::{
        config::{Settings, Transport},
        fabric::{shm, verbs},
        memory::cache_obstacle,
    },
};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

const SYSFS: &str = "/sys/class";

/// The counters, under a port's or an interface's folder, that stay still on a healthy link.
const ERROR_COUNTERS: [&str; 13] = [
    "counters/symbol_error",
    "counters/link_downed",
    "counters/link_error_recovery",
    "counters/local_link_integrity_errors",
    "counters/port_rcv_errors",
    "counters/port_xmit_discards",
    "hw_counters/local_ack_timeout_err",
    "hw_counters/out_of_sequence",
    "hw_counters/packet_seq_err",
    "statistics/rx_crc_errors",
    "statistics/rx_errors",
    "statistics/rx_missed_errors",
    "statistics/tx_errors",
];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Description {
    pub hostname: String,
    /// The ports, such as `mlx5_0:1`, or the interfaces through which the rank reaches other hosts.
    pub devices: Vec<String>,
    /// What should be the same on all hosts.
    pub facts: BTreeMap<String, String>,
    /// What is wrong with the host by itself, each with its cure.
    pub diagnoses: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counters(pub BTreeMap<String, u64>);

impl Counters {
    pub fn risen_since(self, before: &Self) -> Self {
        let rise = |(name, now): (String, u64)| Some((name.clone(), now.checked_sub(*before.0.get(&name)?)?));
        Self(self.0.into_iter().filter_map(rise).filter(|&(_, rise)| rise > 0).collect())
    }
}

pub fn name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn describe(world: &Communicator) -> Description {
    let engine = world.raw().engine();
    let devices = engine.with_worker(|worker| worker.network_backend().map(|network| network.devices()));
    let mut description = Description { hostname: name(), devices: devices.unwrap_or_default(), ..Default::default() };
    let Description { devices, facts, diagnoses, .. } = &mut description;
    facts.insert("Partita's version".into(), env!("CARGO_PKG_VERSION").into());
    facts.insert("the kernel".into(), rustix::system::uname().release().to_string_lossy().into_owned());
    let (mut settings, mut defaults) = (engine.settings().clone(), Settings::default());
    let changed = settings.keys().into_iter().zip(defaults.keys()).filter_map(|(key, default)| {
        let value = key.value.show().filter(|value| Some(value) != default.value.show().as_ref())?;
        Some(format!("{} = {value}", key.path()))
    });
    let changed = changed.collect::<Vec<_>>().join(", ");
    facts.insert("the settings".into(), if changed.is_empty() { "the defaults".into() } else { changed });
    for device in devices.iter() {
        let folders = Folders::of(Path::new(SYSFS), device);
        facts.extend(folders.facts());
        diagnoses.extend(folders.narrow_slot().map(|problem| format!("{device} {problem}")));
    }

    let settings = engine.settings();
    if !devices.is_empty() && matches!(settings.transport, Transport::Auto | Transport::Verbs) && settings.verbs.enabled
    {
        let probe = verbs::probe(settings);
        diagnoses.extend(probe.diagnoses.into_iter().filter(|_| !probe.devices.is_empty()));
    }
    if engine.registry().is_slow() {
        diagnoses.extend(cache_obstacle(&settings.memory));
    }
    diagnoses.extend(shm::cross_memory_obstacle().filter(|_| settings.shm.cross_memory));
    description
}

pub fn counters(devices: &[String]) -> Counters {
    Counters(devices.iter().flat_map(|device| Folders::of(Path::new(SYSFS), device).counters(device)).collect())
}

/// Where sysfs describes a device. What it lacks is left out.
struct Folders {
    device: PathBuf,
    port: PathBuf,
}

fn read(folder: &Path, file: &str) -> Option<String> {
    fs::read_to_string(folder.join(file)).ok().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

impl Folders {
    fn of(classes: &Path, name: &str) -> Self {
        let (rdma, port) = name.split_once(':').unwrap_or((name, "1"));
        let device = classes.join("infiniband").join(rdma);
        if device.exists() {
            return Self { port: device.join("ports").join(port), device };
        }
        let interface = classes.join("net").join(name);
        Self { device: interface.clone(), port: interface }
    }

    fn facts(&self) -> impl Iterator<Item = (String, String)> {
        let speed = || read(&self.port, "speed").filter(|speed| speed != "-1").map(|speed| speed + " Mb/s");
        [
            ("the NIC's firmware", read(&self.device, "fw_ver")),
            ("the link's rate", read(&self.port, "rate").or_else(speed)),
            ("the MTU", read(&self.port, "mtu")),
            ("the PCIe speed", read(&self.device, "device/current_link_speed")),
        ]
        .into_iter()
        .filter_map(|(name, value)| Some((name.into(), value?)))
    }

    /// Completes the sentence "mlx5_0 ...", if the card has fewer PCIe lanes than it can use.
    fn narrow_slot(&self) -> Option<String> {
        let lanes = |file| read(&self.device, file)?.parse::<u32>().ok();
        let (now, most) = (lanes("device/current_link_width")?, lanes("device/max_link_width")?);
        // A virtual function reports 0 lanes.
        (0 < now && now < most)
            .then(|| format!("has {now} of its {most} PCIe lanes; reseat the card, or move it to a wider slot"))
    }

    fn counters(&self, device: &str) -> Vec<(String, u64)> {
        let counter = |file: &str| {
            Some((format!("{} of {device}", file.rsplit('/').next()?), read(&self.port, file)?.parse().ok()?))
        };
        ERROR_COUNTERS.into_iter().filter_map(counter).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sysfs_gives_the_rate_the_lanes_and_the_errors_of_a_port() {
        let classes = tempfile::tempdir().unwrap();
        let write = |file: &str, text: &str| {
            let path = classes.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, format!("{text}\n"))).unwrap();
        };
        write("infiniband/mlx5_0/ports/2/rate", "100 Gb/sec (4X EDR)");
        write("infiniband/mlx5_0/ports/2/counters/symbol_error", "5");
        write("infiniband/mlx5_0/ports/2/counters/link_downed", "1");
        write("infiniband/mlx5_0/device/current_link_width", "8");
        write("infiniband/mlx5_0/device/max_link_width", "16");
        write("net/eth0/speed", "25000");

        let (port, interface) = (Folders::of(classes.path(), "mlx5_0:2"), Folders::of(classes.path(), "eth0"));
        assert!(port.facts().eq([("the link's rate".into(), "100 Gb/sec (4X EDR)".into())]));
        assert!(interface.facts().eq([("the link's rate".into(), "25000 Mb/s".into())]));
        assert!(port.narrow_slot().unwrap().starts_with("has 8 of its 16") && interface.narrow_slot().is_none());

        let counters = || Counters(port.counters("mlx5_0:2").into_iter().collect());
        let before = counters();
        write("infiniband/mlx5_0/ports/2/counters/symbol_error", "12");
        assert_eq!(counters().risen_since(&before), Counters([("symbol_error of mlx5_0:2".into(), 7)].into()));
    }
}
