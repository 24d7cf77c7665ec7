//! What each provider offers and demands, after its manual page and its source in libfabric 2.6.

use partita_libfabric_sys::*;
use std::{env, ffi::CStr};

/// Who carries out a peer's writes, reads and atomics.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Nic,
    /// The NIC, once the target has polled after the peer's first packet. With an API before 1.18 it is the CPU.
    NicAfterHandshake,
    /// The target's CPU, while it reads its completion queue.
    Cpu,
}

/// When the domain refuses to open without a memory monitor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Monitor {
    Optional,
    NeededWithoutLocalRegistration,
    Needed,
}

pub struct Profile {
    pub name: &'static CStr,
    pub devices: &'static [&'static CStr],
    pub address_format: u32,
    pub address_len: usize,
    /// The `mode` and `mr_mode` bits that the caller must offer, and the `mr_mode` bits that apply if it does.
    pub mode: u64,
    pub mr_mode: u32,
    pub optional_mr_mode: u32,
    pub key_size: usize,
    /// Sends are matched in order. No profile orders a send or a read behind a long write.
    pub orders_sends: bool,
    /// Without this, `FI_DELIVERY_COMPLETE` is accepted and means nothing.
    pub confirms_delivery: bool,
    pub target: Target,
    pub monitor: Monitor,
    /// Transfers to a process that has ended fail. Otherwise they never complete.
    pub reports_death: bool,
    pub max_transfer: usize,
    /// A longer send completes only when it has been matched.
    pub eager_limit: usize,
    pub tag_mask: u64,
    pub queue_depth: usize,
}

const PROFILES: [Profile; 4] = [
    Profile {
        name: c"efa",
        devices: &[c"rdmap0s6-rdm", c"rdmap0s7-rdm"],
        address_format: FI_ADDR_EFA,
        address_len: 32,
        mode: 0,
        mr_mode: FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY,
        optional_mr_mode: FI_MR_LOCAL,
        key_size: 4,
        orders_sends: true,
        confirms_delivery: true,
        target: Target::NicAfterHandshake,
        monitor: Monitor::NeededWithoutLocalRegistration,
        reports_death: true,
        max_transfer: usize::MAX,
        eager_limit: 64 << 10,
        tag_mask: u64::MAX,
        queue_depth: 4096,
    },
    Profile {
        name: c"cxi",
        devices: &[c"cxi0", c"cxi1"],
        address_format: FI_ADDR_CXI,
        address_len: 8,
        mode: 0,
        mr_mode: FI_MR_ENDPOINT | FI_MR_ALLOCATED,
        optional_mr_mode: FI_MR_PROV_KEY,
        key_size: 8,
        orders_sends: true,
        confirms_delivery: true,
        target: Target::Nic,
        monitor: Monitor::Optional,
        reports_death: true,
        max_transfer: u32::MAX as usize,
        eager_limit: 16 << 10,
        tag_mask: (1 << 48) - 1,
        queue_depth: 1024,
    },
    Profile {
        name: c"opx",
        devices: &[c"hfi1_0", c"hfi1_1"],
        address_format: FI_ADDR_OPX,
        address_len: 16,
        mode: FI_CONTEXT2,
        mr_mode: 0,
        optional_mr_mode: 0,
        key_size: 8,
        orders_sends: false,
        confirms_delivery: false,
        target: Target::Cpu,
        monitor: Monitor::Needed,
        reports_death: false,
        max_transfer: 1 << 31,
        eager_limit: 16 << 10,
        tag_mask: u64::MAX,
        queue_depth: usize::MAX,
    },
    Profile {
        name: c"psm3",
        devices: &[c"irdma0"],
        address_format: FI_ADDR_PSMX3,
        address_len: 32,
        mode: FI_CONTEXT,
        mr_mode: 0,
        optional_mr_mode: 0,
        key_size: 8,
        orders_sends: true,
        confirms_delivery: true,
        target: Target::Cpu,
        monitor: Monitor::Optional,
        reports_death: false,
        max_transfer: 0xffff_f000,
        eager_limit: 8000,
        tag_mask: u64::MAX >> 4,
        queue_depth: usize::MAX,
    },
];

impl Profile {
    pub fn chosen() -> &'static Self {
        let name = env::var("STANDIN_PROVIDER").unwrap_or_default();
        let found = PROFILES.iter().find(|profile| profile.name.to_bytes() == name.as_bytes());
        found.unwrap_or_else(|| crate::violation(format_args!("STANDIN_PROVIDER names no profile")))
    }
}
