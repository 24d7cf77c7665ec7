//! The shape of this machine: which cores a rank gets, which NIC is nearest, and where its buffers go.
//!
//! hwloc describes the machine, as a plain [`Machine`]; the choices are made on that.

#[cfg(feature = "hwloc")]
mod hwloc;
mod memory;
mod placement;

pub use memory::keep_local;

use crate::Result;

/// The part of a machine that this process may use. CPUs are hardware threads, under the kernel's numbers.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Machine {
    /// False if hwloc was told to describe another machine, by `HWLOC_XMLFILE` or `HWLOC_SYNTHETIC`.
    pub is_real: bool,
    pub nodes: Vec<NumaNode>,
    /// RDMA devices, if they were asked for.
    pub nics: Vec<Nic>,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct NumaNode {
    pub number: usize,
    /// The CPUs of each core.
    pub cores: Vec<Vec<usize>>,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Nic {
    pub name: String,
    /// The CPUs on the NIC's side of the machine.
    pub cpus: Vec<usize>,
    /// The CPUs of the package that those belong to.
    pub package_cpus: Vec<usize>,
}

impl Machine {
    /// The cores and NUMA nodes.
    pub fn discover() -> Result<Self> {
        Self::describe(false)
    }

    /// The NICs too, which takes a walk over the PCI buses.
    pub fn discover_with_nics() -> Result<Self> {
        Self::describe(true)
    }

    #[cfg(not(feature = "hwloc"))]
    fn describe(_with_nics: bool) -> Result<Self> {
        Err(crate::error::error!(Unsupported, "this build has no hwloc; `make build` and `--features hwloc` add it"))
    }
}

/// The CPUs that the calling thread may run on.
pub fn own_cpus() -> Vec<usize> {
    let Ok(set) = rustix::thread::sched_getaffinity(None) else { return Vec::new() };
    (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect()
}

/// The index of the device that is nearest to this rank. The ranks of a host take turns among equals.
pub fn nearest(devices: &[&str], local_rank: usize) -> usize {
    if devices.len() < 2 {
        return 0;
    }
    let machine =
        Machine::discover_with_nics().inspect_err(|cause| log::info!("all NICs count as equally near: {cause}"));
    machine.unwrap_or_default().nearest(devices, &own_cpus(), local_rank)
}
