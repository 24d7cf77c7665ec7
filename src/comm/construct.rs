//! Communicators made from communicators (MPI 5.0, sections 7.4, 7.6 and 8.5). Topologies never reorder ranks.
//!
//! A constructor works out the members, and one of them chooses a context and tells the others. Constructors share no
//! state, so threads may construct from different communicators at once.

use super::{
    communicator::{Comm, check_tag},
    exchange::{Exchange, Hidden},
    link,
    meeting::Meeting,
    other_jobs::Name,
    topology::{Adjacency, Axis, Cartesian, Edge, Graph, Neighbour, Topology, check_ranks},
};
use crate::{
    Rank, Result,
    engine::Engine,
    error::{ensure, error},
    group::{Context, Group},
    topology::Resource,
};
use bytemuck::{Pod, Zeroable};

/// The tag of constructors that have none. They are collective, so they come in the same order everywhere.
const UNTAGGED: i32 = -1;

/// What the ranks of a `split_type` have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    /// They can share memory.
    Host,
    /// They are bound within one instance of this resource.
    Within(Resource),
}

impl Domain {
    /// Tells this rank's instance from all others in the job.
    fn instance(self, engine: &Engine) -> Option<i64> {
        let within = if let Self::Within(resource) = self { resource.own_instance()? } else { 0 };
        Some(i64::from(engine.hosts()[engine.rank().index()]) << 32 | i64::from(within))
    }
}

/// What each rank tells the others in a split.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Choice {
    /// It is negative if the rank joins no communicator.
    color: i64,
    key: i64,
    /// The new communicator's context, if this rank is the first with its color.
    context: Context,
}

/// One end of an edge, on its way to the rank at that end.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct End {
    owner: u32,
    /// [`NO_RANK`] or a rank.
    other: u32,
    weight: u32,
    is_source: u32,
}

const NO_RANK: u32 = u32::MAX;

impl Comm {
    /// The same groups and topology, with a new context.
    pub fn dup(&self) -> Result<Self> {
        let context = self.exchange_among(&self.everyone()).agree(self.job())?;
        Ok(self.duplicator()(context))
    }

    /// One communicator for each color, ordered by key and then by rank. On an intercommunicator, a color must
    /// occur in both groups.
    pub fn split(&self, color: Option<u32>, key: i64) -> Result<Option<Self>> {
        self.split_by(color.map(i64::from), key)
    }

    fn split_by(&self, color: Option<i64>, key: i64) -> Result<Option<Self>> {
        let Some((context, alike)) = self.sort_by_choice(color, key)? else { return Ok(None) };
        let side = |side: &Group| alike.intersection(side);
        let remote: Option<Group> = self.remote_group().map(side);
        let is_whole = remote.as_ref().is_none_or(|remote| remote.size() > 0);
        Ok(is_whole.then(|| Self::new(self.job().clone(), context, side(self.group()), remote)))
    }

    /// The ranks of both groups that chose `color`, in the order of their keys, and a context for them.
    fn sort_by_choice(&self, color: Option<i64>, key: i64) -> Result<Option<(Context, Group)>> {
        let everyone = self.everyone();
        let choice = Choice { color: color.unwrap_or(-1), key, context: self.job().fresh_context()? };
        let choices = self.exchange_among(&everyone).allgather(choice)?;
        let mut alike: Vec<_> = everyone.iter().zip(choices).filter(|(_, other)| other.color == choice.color).collect();
        alike.sort_by_key(|(_, choice)| choice.key);
        Ok(color.and(alike.first()).map(|(_, first)| (first.context, alike.iter().map(|&(rank, _)| rank).collect())))
    }

    pub fn split_type(&self, domain: Option<Domain>, key: i64) -> Result<Option<Self>> {
        self.split_within_job(domain.and_then(|domain| domain.instance(self.engine())), key)
    }

    /// Splits by a color that is not negative and has its meaning only within a job. Ranks of different jobs come apart.
    pub fn split_within_job(&self, color: Option<i64>, key: i64) -> Result<Option<Self>> {
        let everyone = self.everyone();
        if !everyone.has_other_jobs() {
            return self.split_by(color, key);
        }
        let own = [self.job().number(), color.unwrap_or(-1) as u64];
        let first = self.exchange_among(&everyone).allgather(own)?.iter().position(|other| *other == own);
        self.split_by(color.and(first).map(|first| first as i64), key)
    }

    /// Splits by the largest domain that not all ranks share, and says which that is. Ranks may call
    /// [`Comm::split_type`] with no domain instead, and then stay out.
    pub fn split_unguided(&self, key: i64) -> Result<Option<(Self, Domain)>> {
        // After a first split among those that take part, they can compare their domains by themselves.
        let Some(part) = self.split_within_job(Some(i64::MAX), key)? else { return Ok(None) };
        let domains = [Domain::Host].into_iter().chain(Resource::ALL.map(Domain::Within));
        let mut own = [-1; 1 + Resource::ALL.len()];
        own.iter_mut().zip(domains.clone()).for_each(|(own, it)| *own = it.instance(self.engine()).unwrap_or(-1));
        let everyone = part.everyone();
        let all = part.exchange_among(&everyone).allgather(own)?;
        let is_whole = everyone.size() == self.everyone().size();
        let divides = |&(level, _): &(usize, Domain)| !is_whole || all.iter().any(|other| other[level] != own[level]);
        let Some((level, domain)) = domains.enumerate().find(divides) else { return Ok(None) };
        Ok(part.split_by(Some(own[level]).filter(|&instance| instance >= 0), 0)?.map(|comm| (comm, domain)))
    }

    /// The communicator of a subgroup. Every rank calls this; ranks may name different groups that do not overlap.
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        self.check_subgroup(group)?;
        if self.is_inter() {
            let rank = group.rank_of(self.engine().rank());
            return self.split(rank.map(|_| 0), rank.unwrap_or(0) as i64);
        }
        self.create_over(self.hidden(UNTAGGED), group)
    }

    /// Like `create`, but only the members call it. Threads that do so at once use different tags.
    pub fn create_group(&self, group: &Group, tag: i32) -> Result<Option<Self>> {
        self.check_intra("a communicator of a group")?;
        check_tag(tag)?;
        self.check_subgroup(group)?;
        self.create_over(self.hidden(tag), group)
    }

    /// Like `create_group`, for any ranks of the job. This communicator only supplies the job.
    pub fn create_from_group(&self, group: &Group, name: &str) -> Result<Option<Self>> {
        self.check_connected(group)?;
        self.create_over(self.named(name), group)
    }

    fn create_over(&self, hidden: Hidden<'_>, group: &Group) -> Result<Option<Self>> {
        let Some(exchange) = Exchange::new(hidden, group) else { return Ok(None) };
        let context = exchange.agree(self.job())?;
        Ok(Some(Self::new(self.job().clone(), context, group.clone(), None)))
    }

    /// Joins this group to another. Only the leader needs `bridge`: a communicator that it shares with the other
    /// group's leader, and that leader's rank in it.
    pub fn intercomm(&self, leader: usize, bridge: Option<(&Self, usize)>, tag: i32) -> Result<Self> {
        self.check_intra("an intercommunicator")?;
        self.join(self.exchange_among(self.group()), self.group(), leader, || {
            let (bridge, other) =
                bridge.ok_or_else(|| error!(Communicator, "the leaders need a common communicator"))?;
            check_tag(tag)?;
            Ok((bridge.hidden(tag), bridge.peer(other)?))
        })
    }

    /// Joins two groups of the job. `remote` and its leader only matter at the local leader. This communicator only
    /// supplies the job.
    pub fn intercomm_from_groups(
        &self,
        local: &Group,
        leader: usize,
        remote: &Group,
        remote_leader: usize,
        name: &str,
    ) -> Result<Option<Self>> {
        let hidden = self.named(name);
        self.check_connected(local)?;
        let Some(exchange) = Exchange::new(hidden, local) else { return Ok(None) };
        let find_leader = || {
            remote.check_index(remote_leader)?;
            let other = remote.member(remote_leader);
            self.check_connected(&Group::from_ranks(vec![other])).map(|()| (hidden, other))
        };
        self.join(exchange, local, leader, find_leader).map(Some)
    }

    /// Joins this group to one of any job, with which the leader has some other way to talk. `swap` sends bytes to the
    /// other leader, and returns the bytes that its `swap` has sent. If it fails, all members get its error.
    pub fn connect(&self, leader: usize, mut swap: impl FnMut(&[u8]) -> Result<Vec<u8>>) -> Result<Self> {
        self.check_intra("an intercommunicator")?;
        self.job().expect_other_jobs()?;
        self.job().answer_goodbyes();
        self.meet(Meeting { exchange: self.exchange_among(self.group()), local: self.group(), leader, swap: &mut swap })
    }

    /// Joins two groups whose leaders reach each other by messages.
    fn join<'a>(
        &self,
        exchange: Exchange<'_>,
        local: &Group,
        leader: usize,
        find_leader: impl Fn() -> Result<(Hidden<'a>, Rank)>,
    ) -> Result<Self> {
        let swap = &mut |ours: &[u8]| find_leader().and_then(|(hidden, other)| hidden.send_receive(other, ours, other));
        self.meet(Meeting { exchange, local, leader, swap })
    }

    /// The leaders swap their groups and a context each, of which the greater is taken. Then the links are opened.
    fn meet(&self, mut meeting: Meeting<'_>) -> Result<Self> {
        let (job, local, leader) = (self.job(), meeting.local, meeting.leader);
        local.check_index(leader)?;
        let mut own_context = Vec::new();
        let theirs = meeting.swap(|| {
            own_context.push(job.fresh_context()?.0);
            let others = job.others();
            let words = own_context.iter().copied().chain(local.iter().flat_map(|rank| others.name_of(rank)));
            Ok(words.flat_map(u64::to_le_bytes).collect())
        })?;
        let own_context = meeting.exchange.broadcast(leader, own_context)?;
        let words: Vec<_> = theirs.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        let is_whole = theirs.len() % 16 == 8 && words.len() > 1;
        ensure!(is_whole, Mismatch, "the other leader is not making an intercommunicator");
        let remote = self.watched_group_of(words[1..].as_chunks().0)?;
        if let Some(rank) = remote.iter().find(|&rank| local.contains(rank)) {
            return Err(error!(Communicator, "{rank} is in both groups of an intercommunicator"));
        }
        if local.has_other_jobs() || remote.has_other_jobs() {
            link::open(job, &mut meeting, &remote)?;
        }
        let context = own_context.into_iter().fold(words[0], u64::max);
        Ok(Self::new(job.clone(), Context(context), local.clone(), Some(remote.clone())))
    }

    /// The group of these processes, once no other thread is parting from any of them.
    fn watched_group_of(&self, names: &[Name]) -> Result<Group> {
        loop {
            let mut others = self.job().others();
            let group = others.group_of(self.engine(), names)?;
            if !group.of_other_jobs().any(|peer| others.parting.contains(&peer)) {
                return Ok(others.watched(group));
            }
            drop(others);
            self.engine().progress();
            std::thread::sleep(std::time::Duration::from_micros(100));
        }
    }

    /// Fails for a group with a process that this rank has disconnected from.
    fn check_connected(&self, group: &Group) -> Result<()> {
        let linked = if group.has_other_jobs() { self.engine().linked_peers() } else { Vec::new() };
        match group.of_other_jobs().find(|&rank| linked.iter().all(|&(peer, _)| peer != rank)) {
            Some(rank) => Err(error!(Group, "{rank} is in the group, but is no longer connected")),
            None => Ok(()),
        }
    }

    /// Both groups of an intercommunicator as one. The group that is `high` comes last.
    pub fn merge(&self, high: bool) -> Result<Self> {
        ensure!(self.is_inter(), Communicator, "only an intercommunicator can be merged");
        let merged = self.sort_by_choice(Some(0), high.into())?;
        let (context, group) = merged.ok_or_else(|| error!(Mismatch, "the ranks did not all merge"))?;
        Ok(Self::new(self.job().clone(), context, group, None))
    }

    /// The first ranks as a grid. The ranks that are left over get nothing.
    pub fn cartesian(&self, axes: &[Axis]) -> Result<Option<Self>> {
        let grid = Cartesian::new(axes, self.size())?;
        self.arrange(0..grid.size(), Topology::Cartesian(grid))
    }

    /// The grid of the kept axes that holds this rank.
    pub fn cartesian_sub(&self, keep: &[bool]) -> Result<Self> {
        let (grid, ranks) = self.as_cartesian()?.slice(self.rank(), keep)?;
        Ok(self.arrange(ranks, Topology::Cartesian(grid))?.expect("a rank is in its own slice of a grid"))
    }

    /// The first ranks as a graph, as [`Graph::new`] takes it. The ranks that are left over get nothing.
    pub fn graph(&self, ends: &[usize], edges: &[usize]) -> Result<Option<Self>> {
        let graph = Graph::new(ends, edges, self.size())?;
        self.arrange(0..graph.size(), Topology::Graph(graph))
    }

    /// The graph in which each rank names its own edges.
    pub fn adjacent_graph(&self, adjacency: Adjacency) -> Result<Self> {
        self.check_intra("a topology")?;
        check_ranks(adjacency.sources.iter().chain(&adjacency.destinations).filter_map(|end| end.rank), self.size())?;
        Ok(self.dup()?.with_topology(Topology::Distributed(adjacency)))
    }

    /// The graph of the edges that the ranks name between them.
    pub fn distributed_graph(&self, edges: &[Edge], weighted: bool) -> Result<Self> {
        self.check_intra("a topology")?;
        check_ranks(edges.iter().flat_map(|edge| [edge.source, edge.destination]).flatten(), self.size())?;
        let number = |rank: Option<usize>| rank.map_or(NO_RANK, |rank| rank as u32);
        let ends = edges.iter().flat_map(|&Edge { source, destination, weight }| {
            let (source, destination) = (number(source), number(destination));
            [
                End { owner: source, other: destination, weight, is_source: 1 },
                End { owner: destination, other: source, weight, is_source: 0 },
            ]
        });
        let ends = ends.filter(|end| end.owner != NO_RANK).collect();
        let mut ends = self.exchange_among(self.group()).route(ends, |end| end.owner as usize)?;
        // Both ranks of several edges then list them in the same order.
        ends.sort_unstable_by_key(|end| (end.other, end.weight));
        let far_ends = |is_source| {
            let ends = ends.iter().filter(|end| end.is_source == is_source);
            ends.map(|end| Neighbour { rank: (end.other != NO_RANK).then_some(end.other as usize), weight: end.weight })
                .collect()
        };
        self.adjacent_graph(Adjacency { sources: far_ends(0), destinations: far_ends(1), weighted })
    }

    fn arrange(&self, ranks: impl IntoIterator<Item = usize>, topology: Topology) -> Result<Option<Self>> {
        self.check_intra("a topology")?;
        let group: Group = ranks.into_iter().map(|rank| self.group().member(rank)).collect();
        Ok(self.create(&group)?.map(|comm| comm.with_topology(topology)))
    }

    /// `members` must lie in this communicator, and include this rank.
    fn exchange_among<'a>(&'a self, members: &'a Group) -> Exchange<'a> {
        Exchange::new(self.hidden(UNTAGGED), members).expect("a rank is in its own communicator")
    }

    fn hidden(&self, tag: i32) -> Hidden<'_> {
        Hidden { engine: self.engine(), context: self.context().hidden(), tag }
    }

    fn named(&self, name: &str) -> Hidden<'_> {
        Hidden { engine: self.engine(), context: Context::named(name), tag: 0 }
    }

    fn check_intra(&self, what: &str) -> Result<()> {
        ensure!(!self.is_inter(), Communicator, "{what} cannot be made from an intercommunicator");
        Ok(())
    }

    fn check_subgroup(&self, group: &Group) -> Result<()> {
        match group.iter().find(|&rank| !self.group().contains(rank)) {
            Some(rank) => Err(error!(Group, "{rank} of the job is in the group, but not in the communicator")),
            None => Ok(()),
        }
    }
}
