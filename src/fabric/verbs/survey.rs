//! What devices there are, what is wrong with them, and which port to use.

use super::objects::{MEMLOCK_CURE, Owned, check, memlock_limit, string};
use crate::{
    Error, ErrorKind, Result,
    config::{Settings, sections::verbs::Verbs as Options},
    error::{ensure, error},
    topology,
};
use partita_ibverbs_sys::*;
use serde::Serialize;
use std::{fmt, net::Ipv6Addr, slice};

/// A locked-memory limit below this leaves little room for windows and partition buffers.
const LOW_MEMLOCK: u64 = 256 << 20;

/// What `partita info` shows of verbs.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Probe {
    pub devices: Vec<Device>,
    /// The port that a job would use.
    pub choice: Option<Choice>,
    /// The device of each port that ranks choose among.
    pub candidates: Vec<String>,
    /// The locked-memory limit in bytes; none means unlimited.
    pub memlock: Option<u64>,
    /// What is wrong, each with its cure.
    pub diagnoses: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Device {
    pub name: String,
    pub firmware: String,
    pub atomics: bool,
    pub limits: Limits,
    pub ports: Vec<Port>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Limits {
    pub registration_bytes: u64,
    pub registrations: u32,
    pub queue_pairs: u32,
    pub queue_depth: u32,
    pub completion_depth: u32,
    /// 0 if the device has no shared receive queues.
    pub shared_receive_depth: u32,
    /// Reads and atomics under way on one queue pair, as their origin.
    pub reads_out: u32,
    /// The same, as their target.
    pub reads_in: u32,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Port {
    pub number: u8,
    pub active: bool,
    pub state: String,
    /// RoCE, as opposed to InfiniBand.
    pub ethernet: bool,
    /// Whether packets need a global route header.
    pub global: bool,
    pub lid: u16,
    pub mtu: u32,
    pub request_bytes: u32,
    pub gids: Vec<Gid>,
    pub pkeys: Vec<u16>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Gid {
    pub index: u8,
    pub address: Ipv6Addr,
    pub kind: GidKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum GidKind {
    InfiniBand,
    #[serde(rename = "RoCE v1")]
    RoceV1,
    #[serde(rename = "RoCE v2")]
    RoceV2,
}

/// A port, and how to send from it.
#[derive(Clone, Debug, Serialize)]
pub struct Choice {
    pub device: String,
    pub port: u8,
    pub gid: Gid,
    pub mtu: u32,
    pub pkey_index: u16,
}

impl fmt::Display for GidKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, port, gid: Gid { index, address, kind }, mtu, .. } = self;
        write!(f, "port {port} of {device}, GID {index} ({address}, {kind}), MTU {mtu}")
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Device { name, firmware, atomics, ports, .. } in &self.devices {
            writeln!(f, "{name}: firmware {firmware}, {}", if *atomics { "atomics" } else { "no atomics" })?;
            for Port { number, state, ethernet, lid, mtu, gids, .. } in ports {
                let layer = if *ethernet { "Ethernet".into() } else { format!("InfiniBand, LID {lid}") };
                writeln!(f, "  port {number}: {state}, {layer}, MTU {mtu}")?;
                for Gid { index, address, kind } in gids {
                    writeln!(f, "    GID {index}: {address}, {kind}")?;
                }
            }
        }
        if let Some(choice) = &self.choice {
            writeln!(f, "chosen: {choice}")?;
        }
        Ok(())
    }
}

/// Describes the devices, and diagnoses what would keep a job from using them.
pub fn probe(settings: &Settings) -> Probe {
    let mut probe = Probe { memlock: memlock_limit(), ..Probe::default() };
    let chosen = load().and_then(survey).and_then(|found| {
        probe.devices = found.into_iter().map(|(device, _)| device).collect();
        probe.candidates = usable(&probe.devices, &settings.verbs)?.into_iter().map(|port| port.2.device).collect();
        choose(&probe.devices, &settings.verbs, 0)
    });
    match chosen {
        Ok((device, _, choice)) => {
            probe.diagnoses.extend(drawbacks(&choice, device.atomics && settings.verbs.atomics));
            probe.choice = Some(choice);
        }
        Err(error) => probe.diagnoses.push(error.to_string()),
    }
    if let Some(limit) = probe.memlock.filter(|&limit| limit < LOW_MEMLOCK && !probe.devices.is_empty()) {
        probe.diagnoses.push(format!(
            "the memlock limit is {} KiB, and windows and buffers beyond it are copied by the CPU, which is slower; {MEMLOCK_CURE}",
            limit >> 10
        ));
    }
    probe
}

/// What works worse than it could on the chosen port.
pub fn drawbacks(Choice { device, port, gid, .. }: &Choice, atomics: bool) -> impl Iterator<Item = String> {
    let software = "offers no atomics or verbs.atomics is off: locks, counters and flushes need the target's CPU";
    let local = "uses a link-local GID, which crosses no router; give its network interface an IP address";
    [
        (!atomics).then(|| format!("{device} {software}")),
        (gid.kind == GidKind::RoceV2 && is_link_local(gid)).then(|| format!("port {port} of {device} {local}")),
    ]
    .into_iter()
    .flatten()
}

pub fn load() -> Result<&'static Library> {
    library().map_err(|cause| {
        error!(
            Transport,
            "cannot load libibverbs ({cause}); install rdma-core 35 or later (Debian: libibverbs1 ibverbs-providers)"
        )
    })
}

/// Opens and describes every device that can be opened. It is an error if there is none.
pub fn survey(library: &'static Library) -> Result<Vec<(Device, Owned<ibv_context>)>> {
    let mut problem = error!(
        Transport,
        "there is no RDMA device; check `rdma link`, and that the NIC's driver, the ib_uverbs module and the \
         ibverbs-providers package are there"
    );
    let (mut found, mut count) = (Vec::new(), 0);
    // SAFETY: the list holds `count` devices until it is freed, and open devices outlive it.
    unsafe {
        let list = (library.ibv_get_device_list)(&mut count);
        if !list.is_null() {
            for &device in slice::from_raw_parts(list, count as usize) {
                match describe(library, device) {
                    Ok(device) => found.push(device),
                    Err(error) => problem = error,
                }
            }
            (library.ibv_free_device_list)(list);
        }
    }
    if found.is_empty() { Err(problem) } else { Ok(found) }
}

/// # Safety
/// `device` comes from a live device list.
unsafe fn describe(library: &Library, device: *mut ibv_device) -> Result<(Device, Owned<ibv_context>)> {
    // SAFETY: the device is live, then its context is; every buffer has the size that the call is told or expects.
    unsafe {
        let name = string((library.ibv_get_device_name)(device));
        ensure!(
            (*device).transport_type == IBV_TRANSPORT_IB,
            Transport,
            "{name} is neither InfiniBand nor RoCE; reach it with `--transport ofi`"
        );
        let owner =
            Owned::new((library.ibv_open_device)(device), library.ibv_close_device, format_args!("open {name}"))?;
        let context = owner.as_ptr();
        let mut about = ibv_device_attr::default();
        check((library.ibv_query_device)(context, &mut about), format_args!("query {name}"))?;

        let mut ports = Vec::new();
        let mut table = Vec::new();
        for number in 1..=about.phys_port_cnt {
            let mut port = ibv_port_attr::default();
            check((library.ibv_query_port)(context, number, &mut port), format_args!("query port {number} of {name}"))?;
            table.resize(table.len() + port.gid_tbl_len as usize, ibv_gid_entry::default());
            let ethernet = u32::from(port.link_layer) == IBV_LINK_LAYER_ETHERNET;
            let mut pkeys: Vec<u16> = (0..port.pkey_tbl_len)
                .map_while(|index| {
                    let mut pkey = 0;
                    ((library.ibv_query_pkey)(context, number, index.into(), &mut pkey) == 0)
                        .then(|| u16::from_be(pkey))
                })
                .collect();
            pkeys.truncate(pkeys.iter().rposition(|&pkey| pkey != 0).map_or(0, |last| last + 1));
            ports.push(Port {
                number,
                active: port.state == IBV_PORT_ACTIVE,
                state: string((library.ibv_port_state_str)(port.state)),
                ethernet,
                global: ethernet || u32::from(port.flags) & IB_UVERBS_QPF_GRH_REQUIRED != 0,
                lid: port.lid,
                mtu: 128 << port.active_mtu,
                request_bytes: port.max_msg_sz,
                gids: Vec::new(),
                pkeys,
            });
        }

        let filled =
            (library._ibv_query_gid_table)(context, table.as_mut_ptr(), table.len(), 0, size_of::<ibv_gid_entry>());
        check(-filled.min(0) as i32, format_args!("read the GID table of {name}"))?;
        for entry in &table[..filled as usize] {
            let kind = match entry.gid_type {
                IBV_GID_TYPE_ROCE_V2 => GidKind::RoceV2,
                IBV_GID_TYPE_ROCE_V1 => GidKind::RoceV1,
                _ => GidKind::InfiniBand,
            };
            let port = ports.iter_mut().find(|port| u32::from(port.number) == entry.port_num);
            if let (Some(port), Ok(index)) = (port, entry.gid_index.try_into()) {
                port.gids.push(Gid { index, address: entry.gid.raw.into(), kind });
            }
        }

        let limits = Limits {
            registration_bytes: about.max_mr_size,
            registrations: about.max_mr as u32,
            queue_pairs: about.max_qp as u32,
            queue_depth: about.max_qp_wr as u32,
            completion_depth: about.max_cqe as u32,
            shared_receive_depth: if about.max_srq > 0 { about.max_srq_wr as u32 } else { 0 },
            reads_out: about.max_qp_init_rd_atom as u32,
            reads_in: about.max_qp_rd_atom as u32,
        };
        let (firmware, atomics) = (string(about.fw_ver.as_ptr()), about.atomic_cap != IBV_ATOMIC_NONE);
        Ok((Device { name, firmware, atomics, limits, ports }, owner))
    }
}

/// Picks the nearest usable port. Ranks take equally near ports in turn.
pub fn choose<'a>(devices: &'a [Device], options: &Options, turn: usize) -> Result<(&'a Device, &'a Port, Choice)> {
    let mut usable = usable(devices, options)?;
    let names: Vec<_> = usable.iter().map(|(device, ..)| device.name.as_str()).collect();
    Ok(usable.swap_remove(topology::nearest(&names, turn)))
}

/// The ports that the settings allow: InfiniBand before RoCE, since hosts that have both keep Ethernet for management.
fn usable<'a>(devices: &'a [Device], options: &Options) -> Result<Vec<(&'a Device, &'a Port, Choice)>> {
    let (mut usable, mut problems) = (Vec::new(), Vec::new());
    for device in devices.iter().filter(|device| options.device.is_empty() || device.name == options.device) {
        for port in device.ports.iter().filter(|port| [0, port.number.into()].contains(&options.port)) {
            match examine(device, port, options) {
                Ok(choice) => usable.push((device, port, choice)),
                Err(problem) => problems.push(format!("port {} of {} {problem}", port.number, device.name)),
            }
        }
    }
    if usable.iter().any(|(_, port, _)| !port.ethernet) {
        usable.retain(|(_, port, _)| !port.ethernet);
    }
    if !usable.is_empty() {
        return Ok(usable);
    }
    let all =
        devices.iter().flat_map(|device| device.ports.iter().map(|port| format!("{}:{}", device.name, port.number)));
    ensure!(
        !problems.is_empty(),
        Settings,
        "no port matches verbs.device = {:?} and verbs.port = {}; this host has {}",
        options.device,
        options.port,
        all.collect::<Vec<_>>().join(", ")
    );
    Err(Error::new(ErrorKind::Transport, problems.join("; and ")))
}

pub fn is_mtu(bytes: u32) -> bool {
    bytes.is_power_of_two() && (256..=4096).contains(&bytes)
}

/// How to use a port, or the rest of a sentence that says why not.
fn examine(device: &Device, port: &Port, options: &Options) -> Result<Choice, String> {
    if device.limits.shared_receive_depth == 0 {
        return Err("has no shared receive queues; reach it with `--transport ofi`".into());
    }
    if !port.active {
        let cure = if port.ethernet { "that its interface is up (`ip link`)" } else { "that a subnet manager runs" };
        return Err(format!("is not active ({}); check the cable, and {cure}", port.state));
    }
    let gid = match options.gid_index {
        Some(index) => port
            .gids
            .iter()
            .find(|gid| u32::from(gid.index) == index)
            .ok_or_else(|| format!("has no GID at verbs.gid_index = {index}; `partita info` lists those it has"))?,
        None => port
            .gids
            .iter()
            .min_by_key(|gid| preference(gid))
            .ok_or("has no usable GID; give its network interface an IP address")?,
    };
    if options.mtu > port.mtu {
        return Err(format!("has an MTU of {}, below verbs.mtu = {}; lower the setting", port.mtu, options.mtu));
    }
    // The top bit of a key is the kind of membership.
    let pkey_index = match options.pkey as u16 {
        0 => 0,
        wanted => port.pkeys.iter().position(|pkey| (pkey ^ wanted) << 1 == 0).ok_or_else(|| {
            format!("is not in the partition verbs.pkey = {wanted:#x}; its keys are {:x?}", port.pkeys)
        })?,
    };
    let mtu = if options.mtu == 0 { port.mtu } else { options.mtu };
    Ok(Choice { device: device.name.clone(), port: port.number, gid: *gid, mtu, pkey_index: pkey_index as u16 })
}

/// Lower is better: RoCE v2 before v1, an address that routers forward before one they do not, IPv4 before IPv6.
fn preference(gid: &Gid) -> (bool, bool, bool) {
    if gid.kind == GidKind::InfiniBand {
        return Default::default();
    }
    (gid.kind == GidKind::RoceV1, is_link_local(gid), gid.address.to_ipv4_mapped().is_none())
}

fn is_link_local(gid: &Gid) -> bool {
    gid.address.to_ipv4_mapped().map_or(gid.address.is_unicast_link_local(), |four| four.is_link_local())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn roce(name: &str, gids: &[(&str, GidKind)]) -> Device {
        let gids =
            (0..).zip(gids).map(|(index, &(address, kind))| Gid { index, address: address.parse().unwrap(), kind });
        let port = Port { number: 1, active: true, ethernet: true, mtu: 1024, gids: gids.collect(), ..Port::default() };
        let limits = Limits { shared_receive_depth: 4096, ..Limits::default() };
        Device { name: name.into(), limits, ports: vec![port], ..Device::default() }
    }

    fn infiniband(name: &str) -> Device {
        let mut device = roce(name, &[("fe80::1", GidKind::InfiniBand)]);
        device.ports[0].ethernet = false;
        device.ports[0].pkeys = vec![0xffff, 0x8012];
        device
    }

    fn pick<'a>(devices: &'a [Device], options: &Options) -> Result<(&'a Device, &'a Port, Choice)> {
        choose(devices, options, 0)
    }

    fn refusal(device: Device, options: Options) -> String {
        pick(&[device], &options).unwrap_err().to_string()
    }

    #[test]
    fn the_routable_roce_v2_address_is_chosen() {
        let mut gids = vec![
            ("fe80::1", GidKind::RoceV1),
            ("::ffff:192.0.2.1", GidKind::RoceV1),
            ("fe80::1", GidKind::RoceV2),
            ("2001:db8::1", GidKind::RoceV2),
            ("::ffff:192.0.2.1", GidKind::RoceV2),
        ];
        while !gids.is_empty() {
            let (_, _, choice) = pick(&[roce("a", &gids)], &Options::default()).unwrap();
            gids.pop();
            assert_eq!(usize::from(choice.gid.index), gids.len());
        }
    }

    #[test]
    fn an_active_infiniband_port_beats_roce_unless_a_device_is_named() {
        let mut devices = [roce("eth", &[("::ffff:192.0.2.1", GidKind::RoceV2)]), infiniband("down"), infiniband("ib")];
        devices[1].ports[0].active = false;
        let (_, _, choice) = pick(&devices, &Options { pkey: 0x12, ..Options::default() }).unwrap();
        assert_eq!((choice.device.as_str(), choice.pkey_index), ("ib", 1));
        assert_eq!(pick(&devices, &Options::default()).unwrap().2.device, "ib");
        assert_eq!(pick(&devices, &Options { device: "eth".into(), ..Options::default() }).unwrap().2.device, "eth");
    }

    #[test]
    fn every_trap_is_named_with_its_cure() {
        let plain = Options::default;
        let mut down = infiniband("ib");
        down.ports[0].active = false;
        assert!(refusal(down, plain()).contains("subnet manager"));
        assert!(refusal(roce("eth", &[]), plain()).contains("no usable GID; give its network interface an IP address"));
        assert!(refusal(Device { limits: Limits::default(), ..infiniband("ib") }, plain()).contains("--transport ofi"));
        for (options, expected) in [
            (Options { device: "mlx5_9".into(), ..plain() }, "this host has ib:1"),
            (Options { port: 2, ..plain() }, "this host has ib:1"),
            (Options { gid_index: Some(3), ..plain() }, "no GID at verbs.gid_index = 3"),
            (Options { mtu: 4096, ..plain() }, "has an MTU of 1024"),
            (Options { pkey: 7, ..plain() }, "its keys are [ffff, 8012]"),
        ] {
            let message = refusal(infiniband("ib"), options);
            assert!(message.contains(expected), "{message}");
        }
    }
}
