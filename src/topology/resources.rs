//! The parts of the host within which this process is bound, as the kernel describes them.

use super::machine::own_cpus;
use std::{collections::BTreeSet, fs, path::Path};

/// A kind of hardware that some CPUs of a host share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Package,
    NumaNode,
    L3Cache,
    L2Cache,
    L1Cache,
    Core,
    HardwareThread,
}

impl Resource {
    /// From the usually largest to the smallest.
    pub const ALL: [Self; 7] =
        [Self::Package, Self::NumaNode, Self::L3Cache, Self::L2Cache, Self::L1Cache, Self::Core, Self::HardwareThread];

    /// hwloc's name for it.
    pub fn name(self) -> &'static str {
        ["Package", "NUMANode", "L3Cache", "L2Cache", "L1Cache", "Core", "PU"][self as usize]
    }

    /// Understands hwloc's names and their usual synonyms, in any case.
    pub fn named(name: &str) -> Option<Self> {
        let synonyms = [("socket", Self::Package), ("numa", Self::NumaNode), ("hwthread", Self::HardwareThread)];
        let mut names = Self::ALL.map(|it| (it.name(), it)).into_iter().chain(synonyms);
        names.find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, resource)| resource)
    }

    /// The instance that holds all CPUs on which this thread may run, if one does. It is named by its first CPU.
    pub fn own_instance(self) -> Option<u32> {
        self.instance(Path::new("/sys/devices/system/cpu"), &own_cpus())
    }

    /// How many instances hold the CPUs on which this thread may run. It is at least 1.
    pub fn count(self) -> u32 {
        let system = Path::new("/sys/devices/system/cpu");
        let instances: BTreeSet<_> = own_cpus().into_iter().map(|cpu| self.instance(system, &[cpu])).collect();
        instances.len().max(1) as u32
    }

    fn instance(self, system: &Path, cpus: &[usize]) -> Option<u32> {
        let first = cpus.first()?;
        let list = self.cpu_list(&system.join(format!("cpu{first}")), *first)?;
        let range = |text: &str| {
            let (from, to) = text.split_once('-').unwrap_or((text, text));
            Some(from.parse::<usize>().ok()?..=to.parse().ok()?)
        };
        let ranges = list.trim().split(',').map(range).collect::<Option<Vec<_>>>()?;
        cpus.iter().all(|cpu| ranges.iter().any(|range| range.contains(cpu))).then(|| *ranges[0].start() as u32)
    }

    /// The CPUs that share this resource with the one that `folder` describes, such as `0-3,8`.
    fn cpu_list(self, folder: &Path, cpu: usize) -> Option<String> {
        let read = |folder: &Path, file: &str| fs::read_to_string(folder.join(file)).ok();
        let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let cache = |level: &str| {
            let holds_data = |cache: &Path| {
                Some(read(cache, "level")?.trim() == level && read(cache, "type")?.trim() != "Instruction")
            };
            read(&entries(&folder.join("cache")).find(|cache| holds_data(cache) == Some(true))?, "shared_cpu_list")
        };
        match self {
            Self::Package => read(folder, "topology/core_siblings_list"),
            // Of the folder's entries, only the link to its node has such a list.
            Self::NumaNode => entries(folder).find_map(|node| read(&node, "cpulist")),
            Self::L3Cache => cache("3"),
            Self::L2Cache => cache("2"),
            Self::L1Cache => cache("1"),
            Self::Core => read(folder, "topology/thread_siblings_list"),
            Self::HardwareThread => Some(cpu.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_has_the_instances_that_hold_all_its_cpus() {
        let system = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("topology/core_siblings_list", "0-7,16-23"),
            ("topology/thread_siblings_list", "6,22"),
            ("node1/cpulist", "4-7,20-23"),
            ("cache/index0/level", "1"),
            ("cache/index0/type", "Instruction"),
            ("cache/index0/shared_cpu_list", "6-7,22-23"),
            ("cache/index3/level", "3"),
            ("cache/index3/type", "Unified"),
            ("cache/index3/shared_cpu_list", "6-7,22-23"),
        ] {
            let path = system.path().join("cpu6").join(file);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, format!("{text}\n"))).unwrap();
        }
        let instances = |cpus: &[usize]| Resource::ALL.map(|resource| resource.instance(system.path(), cpus));
        assert_eq!(instances(&[6]), [Some(0), Some(4), Some(6), None, None, Some(6), Some(6)]);
        assert_eq!(instances(&[6, 7, 22]), [Some(0), Some(4), Some(6), None, None, None, None]);
        assert_eq!(instances(&[6, 8]), [None; 7]);
    }
}
