//! The description of a device, and the choice of a port and a GID.

use crate::{
    Error, ErrorKind, Result, config::sections::verbs::Verbs as Options, error::ensure, fabric::LocalRanks, topology,
};
use serde::Serialize;
use std::{fmt, net::Ipv6Addr};

/// The traffic class on RoCE v2 if neither the settings nor the port give one: DSCP 26 with ECN, which is the class that
/// lossless networks are usually set up for.
const ROCE_TRAFFIC_CLASS: u8 = 106;

/// The bit of a partition key that tells full from limited membership.
const FULL_MEMBER: u16 = 0x8000;

/// A port that can be used, and its device.
pub type Candidate<'a> = (&'a Device, &'a Port, Choice);

#[derive(Clone, Debug, Default, Serialize)]
pub struct Device {
    pub name: String,
    pub firmware: String,
    pub atomics: bool,
    /// Soft-RoCE executes requests in order, so it needs no fence. It must not get one either: after a packet loss, a
    /// fenced request waits for all reads and atomics, even for those that can only be sent again behind it.
    #[serde(skip)]
    pub is_soft_roce: bool,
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
    /// The traffic class that the administrator has set for RoCE on this port.
    pub traffic_class: Option<u8>,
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
    pub pkey: u16,
    pub service_level: u8,
    pub traffic_class: u8,
}

impl fmt::Display for GidKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, port, gid: Gid { index, address, kind }, mtu, pkey, .. } = self;
        write!(f, "port {port} of {device}, GID {index} ({address}, {kind}), MTU {mtu}, partition key {pkey:#x}, ")?;
        write!(f, "service level {}, traffic class {}", self.service_level, self.traffic_class)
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

/// Picks the nearest usable port, and perhaps an equally near one of another device to stripe over.
///
/// The ranks of a host take equally near ports in turn. With more than two ranks for each port, that keeps all ports
/// busy, and a second one would only cost queue pairs and registrations.
pub fn choose<'a>(
    devices: &'a [Device],
    options: &Options,
    local: LocalRanks,
) -> Result<(Candidate<'a>, Option<Candidate<'a>>)> {
    let usable = usable(devices, options)?;
    let near = topology::nearest(&usable.iter().map(|(device, ..)| device.name.as_str()).collect::<Vec<_>>());
    let at = |turn: usize| usable[near[turn % near.len()]].clone();
    let (first, stripes) = (at(local.index), options.rails.map_or(local.count <= 2 * usable.len(), |rails| rails > 1));
    let mut others = (0..near.len()).map(|step| at(local.index + near.len() / 2 + step));
    let second = others.find(|other| stripes && other.0.name != first.0.name);
    Ok((first, second))
}

/// The ports that the settings allow: InfiniBand before RoCE, since hosts that have both keep Ethernet for management.
pub fn usable<'a>(devices: &'a [Device], options: &Options) -> Result<Vec<Candidate<'a>>> {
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
    // Two limited members of a partition cannot reach each other, so a key with full membership comes first.
    let wanted = options.pkey as u16;
    let is_wanted = |pkey: u16| pkey & !FULL_MEMBER != 0 && (wanted == 0 || (pkey ^ wanted) & !FULL_MEMBER == 0);
    let keys = (0..).zip(port.pkeys.iter().copied()).filter(|&(_, pkey)| is_wanted(pkey));
    let (pkey_index, pkey) = match keys.min_by_key(|(_, pkey)| pkey & FULL_MEMBER == 0) {
        Some(found) => found,
        None if wanted == 0 => (0, 0),
        None => {
            return Err(format!("is not in the partition verbs.pkey = {wanted:#x}; its keys are {:x?}", port.pkeys));
        }
    };
    let usual_class = if gid.kind == GidKind::RoceV2 { port.traffic_class.unwrap_or(ROCE_TRAFFIC_CLASS) } else { 0 };
    Ok(Choice {
        device: device.name.clone(),
        port: port.number,
        gid: *gid,
        mtu: if options.mtu == 0 { port.mtu } else { options.mtu },
        pkey_index,
        pkey,
        service_level: options.service_level as u8,
        traffic_class: options.traffic_class.map_or(usual_class, |class| class as u8),
    })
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

    fn pick<'a>(devices: &'a [Device], options: &Options) -> Result<Candidate<'a>> {
        choose(devices, options, LocalRanks::ALONE).map(|(first, _)| first)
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
    fn the_first_key_with_full_membership_is_chosen() {
        for (pkeys, wanted, index) in [
            (vec![0x7fff, 0x8000, 0x8012], 0, 2),
            (vec![0, 0x7fff], 0, 1),
            (vec![0xffff, 0x12, 0x8012], 0x12, 2),
            (vec![0xffff, 0x12], 0x8012, 1),
        ] {
            let mut device = infiniband("ib");
            device.ports[0].pkeys = pkeys;
            assert_eq!(pick(&[device], &Options { pkey: wanted, ..Options::default() }).unwrap().2.pkey_index, index);
        }
    }

    #[test]
    fn a_few_ranks_take_a_second_device_and_many_take_turns() {
        let devices = ["a", "b", "c", "d"].map(infiniband);
        let names = |index, count, rails| {
            let options = Options { rails, ..Options::default() };
            let (first, second) = choose(&devices, &options, LocalRanks { index, count }).unwrap();
            first.2.device + &second.map_or(String::new(), |it| it.2.device)
        };
        assert_eq!([names(0, 2, None), names(1, 2, None), names(7, 8, None)], ["ac", "bd", "db"]);
        assert_eq!([names(5, 9, None), names(5, 9, Some(2)), names(0, 1, Some(1))], ["b", "bd", "a"]);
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
