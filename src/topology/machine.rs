//! The description of a machine, and how its cores and NICs are shared among ranks.

use crate::config::Binding;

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

/// The CPUs that the calling thread may run on.
pub fn own_cpus() -> Vec<usize> {
    let Ok(set) = rustix::thread::sched_getaffinity(None) else { return Vec::new() };
    (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect()
}

/// Part `index` of `count` nearly equal parts.
fn share<T>(items: &[T], index: usize, count: usize) -> &[T] {
    &items[items.len() * index / count..items.len() * (index + 1) / count]
}

impl NumaNode {
    fn cpus(&self) -> Vec<usize> {
        self.cores.concat()
    }
}

impl Machine {
    /// The CPUs of each of `ranks` ranks, or nothing if they are not to be bound.
    ///
    /// All cores are dealt out, so that a rank has room for its threads, and no share straddles NUMA nodes unless
    /// there are fewer ranks than nodes. Ranks share a core only if they outnumber the cores; if they outnumber the
    /// CPUs too, the kernel places them better than a binding would.
    pub fn place(&self, ranks: usize, binding: Binding) -> Vec<Vec<usize>> {
        let count = |units: &[Vec<Vec<usize>>]| units.iter().map(Vec::len).sum::<usize>();
        let mut units: Vec<_> = self.nodes.iter().map(|node| node.cores.clone()).collect();
        if ranks > count(&units) {
            units = self.nodes.iter().map(|node| node.cpus().into_iter().map(|cpu| vec![cpu]).collect()).collect();
        }
        if binding == Binding::None || ranks > count(&units) {
            return Vec::new();
        }
        if ranks < self.nodes.len() {
            return (0..ranks)
                .map(|rank| share(&self.nodes, rank, ranks).iter().flat_map(NumaNode::cpus).collect())
                .collect();
        }
        // Each rank in turn joins the node where its share would be largest.
        let mut ranks_on = vec![0; units.len()];
        for _ in 0..ranks {
            let room = |node: usize| units[node].len() as f64 / (ranks_on[node] + 1) as f64;
            let best = (0..units.len()).rev().max_by(|&a, &b| room(a).total_cmp(&room(b))).unwrap_or_default();
            ranks_on[best] += 1;
        }
        let shares =
            units.iter().zip(ranks_on).flat_map(|(units, count)| {
                (0..count).map(move |index| {
                    if binding == Binding::Numa { units.concat() } else { share(units, index, count).concat() }
                })
            });
        shares.collect()
    }

    /// The index of the device nearest to `cpus`. `turn` chooses among equals.
    pub fn nearest(&self, devices: &[&str], cpus: &[usize], turn: usize) -> usize {
        let equals = self.equally_near(devices, cpus);
        turn.checked_rem(equals.len()).map_or(0, |turn| equals[turn])
    }

    /// The indices of the devices that have most of `cpus` on their side, or failing that in their package.
    pub fn equally_near(&self, devices: &[&str], cpus: &[usize]) -> Vec<usize> {
        let overlap = |near: &[usize]| cpus.iter().filter(|cpu| near.contains(cpu)).count();
        let nearness = |index: usize| {
            self.nics
                .iter()
                .find(|nic| nic.name == devices[index])
                .map(|nic| (overlap(&nic.cpus), overlap(&nic.package_cpus)))
        };
        let best = (0..devices.len()).map(nearness).max();
        (0..devices.len()).filter(|&index| Some(nearness(index)) == best).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two nodes of four cores; core `c` has the CPUs `c` and `c + 8`.
    fn machine() -> Machine {
        let node = |number| NumaNode {
            number,
            cores: (4 * number..4 * number + 4).map(|core| vec![core, core + 8]).collect(),
        };
        let nic = |name: &str, number| Nic {
            name: name.into(),
            cpus: node(number).cpus(),
            package_cpus: node(number).cpus(),
        };
        Machine { is_real: false, nodes: vec![node(0), node(1)], nics: vec![nic("a", 0), nic("b", 1), nic("c", 1)] }
    }

    #[test]
    fn ranks_get_all_cpus_once_and_stay_within_a_node() {
        for ranks in 1..=16 {
            let shares = machine().place(ranks, Binding::Core);
            let mut all = shares.concat();
            all.sort_unstable();
            assert_eq!((shares.len(), all), (ranks, (0..16).collect()));
            for share in shares {
                assert!(ranks == 1 || share.iter().all(|cpu| cpu % 8 / 4 == share[0] % 8 / 4), "{share:?} of {ranks}");
                assert!(!share.is_empty() && (ranks > 8 || share.iter().all(|cpu| share.contains(&(cpu ^ 8)))));
            }
        }
    }

    #[test]
    fn an_oversubscribed_job_is_not_bound() {
        assert!(machine().place(17, Binding::Core).is_empty() && machine().place(17, Binding::Numa).is_empty());
    }

    #[test]
    fn numa_binding_gives_whole_nodes() {
        let [first, second] = [0, 1].map(|node| machine().nodes[node].cpus());
        assert_eq!(machine().place(3, Binding::Numa), [first.clone(), first, second]);
    }

    #[test]
    fn ranks_take_turns_among_the_nearest_usable_nics() {
        let picks = |devices: &[&str], cpu| [0, 1].map(|turn| machine().nearest(devices, &[cpu], turn));
        assert_eq!(picks(&["a", "b", "c"], 0), [0, 0]);
        assert_eq!(picks(&["a", "b", "c"], 5), [1, 2]);
        assert_eq!(picks(&["b", "c"], 0), [0, 1]);
        assert_eq!(picks(&["rxe0", "b"], 0), [1, 1]);
    }
}
