//! How the members of a group are spread over hosts.

use super::Group;
use rustc_hash::FxHashMap;

impl Group {
    /// The ranks in this group of each host's members, ascending. The hosts are in the order of their first members.
    ///
    /// It is `None` where working by host is of no use: on one host, with a host for each member, or if a member belongs
    /// to another job, whose hosts are not known.
    pub fn by_host(&self, host_of: &[u32]) -> Option<Vec<Vec<usize>>> {
        if self.size() < 3 {
            return None;
        }
        let (mut hosts, mut indices) = (Vec::<Vec<usize>>::new(), FxHashMap::default());
        for (rank, member) in self.iter().enumerate() {
            let index = *indices.entry(*host_of.get(member.index())?).or_insert(hosts.len());
            if index == hosts.len() {
                hosts.push(Vec::new());
            }
            hosts[index].push(rank);
        }
        (1 < hosts.len() && hosts.len() < self.size()).then_some(hosts)
    }
}

/// The index of a rank's host in the result of [`Group::by_host`], and the rank's index on that host.
pub fn locate(hosts: &[Vec<usize>], rank: usize) -> (usize, usize) {
    let found = hosts.iter().enumerate().find_map(|(host, ranks)| Some((host, ranks.binary_search(&rank).ok()?)));
    found.expect("every member is on a host")
}
