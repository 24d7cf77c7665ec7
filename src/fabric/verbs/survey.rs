//! Loads libibverbs, and asks it what devices there are.

#![allow(unsafe_code)]

use super::{
    device::{Choice, Device, Gid, GidKind, Limits, Port, choose, drawbacks, usable},
    failure::{Attempt, MEMLOCK_CURE, check, memlock_limit},
    ibv::{Owned, string},
    ring::MAX_FRAME,
};
use crate::{
    Result,
    config::Settings,
    error::error,
    fabric::{Capabilities, LocalRanks},
};
use partita_ibverbs_sys::*;
use serde::Serialize;
use std::{fmt, fs, slice};

const SOFT_ROCE_VENDOR: u32 = 0xff_ffff;

/// A locked-memory limit below this leaves little room for windows and partition buffers.
const LOW_MEMLOCK: u64 = 256 << 20;

const NO_CACHE: &str = "the registration cache is off, because this kernel leaves registered pages to a forked child; so a \
                        long buffer is registered and deregistered for each transfer; it needs Linux 5.15 or later";

/// What `partita info` shows of verbs.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Probe {
    pub devices: Vec<Device>,
    /// The port that a job would use.
    pub choice: Option<Choice>,
    /// The port that a rank alone on this host would also stripe long transfers over.
    pub second: Option<Choice>,
    /// What an endpoint through it could do.
    #[serde(skip)]
    pub capabilities: Option<Capabilities>,
    /// Its registrations cannot be cached on this kernel.
    #[serde(skip)]
    pub forbids_cache: bool,
    /// The device of each port that ranks choose among.
    pub candidates: Vec<String>,
    /// The locked-memory limit in bytes; none means unlimited.
    pub memlock: Option<u64>,
    /// What is wrong, and what to do about it.
    pub diagnoses: Vec<String>,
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
        if let Some(second) = &self.second {
            writeln!(f, "long transfers are also striped over: {second}")?;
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
        choose(&probe.devices, &settings.verbs, LocalRanks::ALONE)
    });
    match chosen {
        Ok(((device, _, choice), second)) => {
            probe.second = second.map(|(_, _, choice)| choice);
            let atomics = device.atomics && settings.verbs.atomics;
            probe.diagnoses.extend(drawbacks(&choice, atomics));
            probe.capabilities = Some(capabilities(atomics));
            probe.choice = Some(choice);
            probe.forbids_cache = !load().is_ok_and(kernel_handles_fork);
            probe.diagnoses.extend(probe.forbids_cache.then(|| NO_CACHE.into()));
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

/// Without atomics a NIC cannot order a flag behind its data, so the target's CPU applies every operation.
pub fn capabilities(atomics: bool) -> Capabilities {
    if atomics { Capabilities::offloaded(MAX_FRAME) } else { Capabilities::software(MAX_FRAME, None) }
}

pub fn load() -> Result<&'static Library> {
    library().map_err(|cause| {
        error!(
            Transport,
            "cannot load libibverbs ({cause}); install rdma-core 35 or later (Debian: libibverbs1 ibverbs-providers)"
        )
    })
}

/// Keeps registered pages with this process when it forks. Older kernels would leave them with the child.
pub fn make_fork_safe(library: &Library) {
    // SAFETY: neither call takes an argument.
    if unsafe { (library.ibv_is_fork_initialized)() == IBV_FORK_DISABLED && (library.ibv_fork_init)() != 0 } {
        log::warn!("fork is unsafe, because other code registered memory first; set RDMAV_FORK_SAFE=1");
    }
}

/// Whether the kernel itself keeps registered pages with this process. Otherwise libibverbs marks their addresses, and a
/// late deregistration would take the mark from whatever is mapped there by then.
pub fn kernel_handles_fork(library: &Library) -> bool {
    // SAFETY: the call takes no argument.
    unsafe { (library.ibv_is_fork_initialized)() == IBV_FORK_UNNEEDED }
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
                    Err(failure) => problem = failure.error,
                }
            }
            (library.ibv_free_device_list)(list);
        }
    }
    if found.is_empty() { Err(problem) } else { Ok(found) }
}

/// The traffic class that is set for all RoCE traffic of a port. Only NVIDIA's own drivers have this file.
fn traffic_class(device_path: &str, port: u8) -> Option<u8> {
    let text = fs::read_to_string(format!("{device_path}/tc/{port}/traffic_class")).ok()?;
    text.lines().find_map(|line| line.strip_prefix("Global tclass=")?.trim().parse().ok())
}

/// # Safety
/// `device` comes from a live device list.
unsafe fn describe(library: &Library, device: *mut ibv_device) -> Attempt<(Device, Owned<ibv_context>)> {
    // SAFETY: the device is live, then its context is; every buffer has the size that the call is told or expects.
    unsafe {
        let name = string((library.ibv_get_device_name)(device));
        if (*device).transport_type != IBV_TRANSPORT_IB {
            let error = error!(Transport, "{name} is neither InfiniBand nor RoCE; reach it with `--transport ofi`");
            return Err(error.into());
        }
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
                traffic_class: traffic_class(&string((*device).ibdev_path.as_ptr()), number),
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
        let is_soft_roce = about.vendor_id == SOFT_ROCE_VENDOR;
        Ok((Device { name, firmware, atomics, is_soft_roce, limits, ports }, owner))
    }
}
