//! Asks hwloc for the [`Machine`].

use hwlocality::{
    Topology,
    object::{
        TopologyObject,
        attributes::ObjectAttributes,
        types::{OSDeviceType, ObjectType},
    },
    topology::builder::TypeFilter,
};

use super::machine::{Machine, Nic, NumaNode, own_cpus};
use crate::{Result, error::error};

fn cpus(object: &TopologyObject) -> Vec<usize> {
    object.cpuset().map(|set| set.iter_set().map(usize::from).collect()).unwrap_or_default()
}

fn load(with_nics: bool) -> Result<Topology, Box<dyn std::error::Error>> {
    let mut builder = Topology::builder().with_cpu_cache_type_filter(TypeFilter::KeepNone)?;
    if with_nics {
        builder = builder.with_io_type_filter(TypeFilter::KeepImportant)?;
    }
    // hwloc's x86 component visits every CPU, and its GPU components start drivers and connect to X displays.
    for component in ["x86", "gl", "opencl", "cuda", "nvml", "rsmi", "levelzero"] {
        // The call consumes the builder and fails if the component is not installed, so try it on a spare one first.
        if Topology::builder().without_component(component).is_ok() {
            builder = builder.without_component(component)?;
        }
    }
    Ok(builder.build()?)
}

pub fn describe(with_nics: bool) -> Result<Machine> {
    let topology =
        load(with_nics).map_err(|cause| error!(Unsupported, "hwloc cannot describe this machine: {cause}"))?;
    let is_real = topology.is_this_system();
    let mut free = if is_real { own_cpus() } else { cpus(topology.root_object()) };
    let core = if topology.objects_with_type(ObjectType::Core).len() > 0 { ObjectType::Core } else { ObjectType::PU };
    // A core can lie beside several nodes, such as fast and slow memory. It counts for the first.
    let node = |node: &TopologyObject| {
        let near = cpus(node);
        let mine: Vec<_> = free.extract_if(.., |cpu| near.contains(cpu)).collect();
        let cores = topology
            .objects_with_type(core)
            .map(|core| cpus(core).into_iter().filter(|cpu| mine.contains(cpu)).collect::<Vec<_>>());
        NumaNode { number: node.os_index().unwrap_or_default(), cores: cores.filter(|core| !core.is_empty()).collect() }
    };
    let nodes =
        topology.objects_with_type(ObjectType::NUMANode).map(node).filter(|node| !node.cores.is_empty()).collect();
    Ok(Machine { is_real, nodes, nics: topology.os_devices().filter_map(nic).collect() })
}

fn nic(device: &TopologyObject) -> Option<Nic> {
    let Some(ObjectAttributes::OSDevice(attributes)) = device.attributes() else { return None };
    let side = device.first_non_io_ancestor().filter(|_| attributes.device_type() == OSDeviceType::OpenFabrics)?;
    let package = side.first_ancestor_with_type(ObjectType::Package).unwrap_or(side);
    Some(Nic { name: device.name()?.to_string_lossy().into(), cpus: cpus(side), package_cpus: cpus(package) })
}
