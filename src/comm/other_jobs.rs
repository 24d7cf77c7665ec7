//! The other jobs that a rank knows, and which of their processes it still uses.
//!
//! A communicator's groups are watched. Windows, requests and pending operations hold clones of them, so a process is in
//! use for as long as a watched group has it.

use crate::{
    Rank, Result,
    engine::Engine,
    error::{ensure, error},
    group::{Group, Watch},
    rank::JobId,
};
use rustc_hash::FxHashSet;

/// The name of a process that all jobs agree on: a random number for its job, and its world rank there.
pub(super) type Name = [u64; 2];

pub(super) struct OtherJobs {
    /// The random number of each [`JobId`]. It stays after a disconnect, so a job that comes back gets the same ranks.
    numbers: Vec<u64>,
    /// The id that was last given to a second job.
    reused: usize,
    watches: Vec<Watch>,
    /// The processes that this rank has offered to part from. No new communicator may have them until that is decided.
    pub parting: FxHashSet<Rank>,
    /// The ids of jobs with a lost process. The protocols remember a loss by its rank, so they are never reused.
    pub with_losses: FxHashSet<usize>,
}

impl OtherJobs {
    pub fn new(own_number: u64) -> Self {
        let (watches, parting, with_losses) = Default::default();
        Self { numbers: vec![own_number], reused: 0, watches, parting, with_losses }
    }

    pub fn name_of(&self, rank: Rank) -> Name {
        [self.numbers[rank.job().index()], rank.in_job() as u64]
    }

    /// The group of these processes. Jobs that are new get an id.
    pub fn group_of(&mut self, engine: &Engine, names: &[Name]) -> Result<Group> {
        let mut ranks: Vec<Rank> = Vec::new();
        for &[number, rank] in names {
            let size = if number == self.numbers[0] { engine.hosts().len() } else { JobId::MAX_RANKS };
            ensure!(rank < size as u64, Mismatch, "the other leader is not making an intercommunicator");
            let known = self.numbers.iter().position(|&known| known == number).and_then(JobId::new);
            let job = known.map_or_else(|| self.add(engine, number, &ranks), Ok)?;
            ranks.push(Rank::of(job, rank as usize));
        }
        Ok(Group::from_ranks(ranks))
    }

    /// Gives a job a new id or, when there is none left, the next in turn that is not in use here or in `named`.
    fn add(&mut self, engine: &Engine, number: u64, named: &[Rank]) -> Result<JobId> {
        let count = self.numbers.len();
        if let Some(job) = JobId::new(count) {
            self.numbers.push(number);
            return Ok(job);
        }
        let linked = engine.linked_peers().into_iter().map(|(peer, _)| peer);
        let used = self.in_use(engine, None).into_iter().chain(linked).chain(named.iter().copied());
        let taken: FxHashSet<_> = used.map(|rank| rank.job().index()).chain(self.with_losses.iter().copied()).collect();
        let free = (self.reused + 1..count).chain(1..=self.reused).find(|id| !taken.contains(id)).and_then(JobId::new);
        let job = free.ok_or_else(|| {
            error!(Resources, "{} other jobs are connected or have failed; disconnect from some first", count - 1)
        })?;
        (self.reused, self.numbers[job.index()]) = (job.index(), number);
        Ok(job)
    }

    /// An equal group that keeps its members in use.
    pub fn watched(&mut self, group: Group) -> Group {
        let group = group.unwatched();
        if self.watches.len() == self.watches.capacity() {
            self.watches.retain(|watch| watch.group().is_some());
        }
        self.watches.extend(group.watch());
        group
    }

    /// The processes of other jobs that are in a watched group other than `except`, or that an operation waits for.
    pub fn in_use(&self, engine: &Engine, except: Option<&Group>) -> FxHashSet<Rank> {
        let mut used = FxHashSet::default();
        let watches = self.watches.iter().filter(|watch| except.is_none_or(|group| !watch.is_of(group)));
        watches.filter_map(Watch::group).for_each(|group| used.extend(group.of_other_jobs()));
        engine.awaited_peers(|peer| used.extend((peer.job() != JobId::OWN).then_some(peer)));
        used
    }
}
