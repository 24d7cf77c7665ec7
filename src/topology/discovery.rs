//! Finds out what machine this process runs on.

#[cfg(feature = "hwloc")]
use super::hwloc::describe;
use super::machine::{Machine, own_cpus};
use crate::Result;

#[cfg(not(feature = "hwloc"))]
fn describe(_with_nics: bool) -> Result<Machine> {
    Err(crate::error::error!(Unsupported, "this build has no hwloc; `make build` and `--features hwloc` add it"))
}

impl Machine {
    /// The cores and NUMA nodes.
    pub fn discover() -> Result<Self> {
        describe(false)
    }

    /// The cores, NUMA nodes and NICs. This is slower, since it scans the PCI buses.
    pub fn discover_with_nics() -> Result<Self> {
        describe(true)
    }
}

/// The indices of the devices that are nearest to this rank. There is at least one if there are devices.
pub fn nearest(devices: &[&str]) -> Vec<usize> {
    if devices.len() < 2 {
        return (0..devices.len()).collect();
    }
    let machine =
        Machine::discover_with_nics().inspect_err(|cause| log::info!("all NICs count as equally near: {cause}"));
    machine.unwrap_or_default().equally_near(devices, &own_cpus())
}
