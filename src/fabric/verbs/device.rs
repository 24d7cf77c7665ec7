//! The description of a device, and the choice of a port and a GID.

use crate::{Error, ErrorKind, Result, config::sections::verbs::Verbs as Options, error::ensure, topology};
use serde::Serialize;
use std::{fmt, net::Ipv6Addr};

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
    /// The most outstanding reads and atomics of one queue pair, as their origin.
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

/// The warnings about the chosen port.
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

/// Picks the nearest usable port. Ranks take equally near ports in turn.
pub fn choose<'a>(devices: &'a [Device], options: &Options, turn: usize) -> Result<(&'a Device, &'a Port, Choice)> {
    let mut usable = usable(devices, options)?;
    let names: Vec<_> = usable.iter().map(|(device, ..)| device.name.as_str()).collect();
    Ok(usable.swap_remove(topology::nearest(&names, turn)))
}

/// The ports that the settings allow: InfiniBand before RoCE, since hosts that have both keep Ethernet for management.
pub fn usable<'a>(devices: &'a [Device], options: &Options) -> Result<Vec<(&'a Device, &'a Port, Choice)>> {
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

/// How to use a port. If it cannot be used, the error completes the sentence "port 1 of mlx5_0 ...".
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
    // The top bit of a key only tells full from limited membership, so it is not compared.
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
    fn every_unusable_port_is_explained() {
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
