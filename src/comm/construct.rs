//! Communicators made from communicators (MPI 5.0, sections 7.4 and 7.6).
//!
//! A constructor works out the members, and has one of them make up a context and tell the others. It shares no state
//! with any other, so threads may construct from different communicators at once.

use bytemuck::{Pod, Zeroable};

use super::founders::{Founders, Line};
use super::{Comm, check_tag};
use crate::error::{ensure, error};
use crate::group::{Context, Group, Similarity};
use crate::{Rank, Result};

/// The tag of constructors that have none. They are collective, so they come in the same order everywhere.
const UNTAGGED: i32 = -1;

/// What the ranks of a `split_type` have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    /// They can share memory.
    Host,
}

/// What a rank brings to a split.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Choice {
    /// Negative for none.
    color: i64,
    key: i64,
    /// The new communicator's context, if this rank is the first with its color.
    context: Context,
}

impl Comm {
    #[inline]
    pub fn is_inter(&self) -> bool {
        self.remote.is_some()
    }

    pub fn compare(&self, other: &Self) -> Similarity {
        let remote = match (&self.remote, &other.remote) {
            _ if self.context == other.context => return Similarity::Identical,
            (None, None) => Similarity::Identical,
            (Some(one), Some(other)) => one.compare(other),
            _ => Similarity::Unequal,
        };
        self.group.compare(&other.group).max(remote).max(Similarity::Congruent)
    }

    /// The same groups and topology, with a new context.
    pub fn dup(&self) -> Result<Self> {
        let context = self.founders(&self.everyone()).agree(|| self.job.fresh_context())?;
        Ok(self.twin()(context))
    }

    /// Makes a duplicate from its context, without keeping this communicator alive.
    pub(super) fn twin(&self) -> impl Fn(Context) -> Self + Send + Sync + use<> {
        let (job, group, remote) = (self.job.clone(), self.group.clone(), self.remote.clone());
        let topology = self.topology.clone();
        move |context| {
            let mut twin = Self::new(job.clone(), context, group.clone(), remote.clone());
            twin.topology.clone_from(&topology);
            twin
        }
    }

    /// One communicator for each color, ordered by key and then by rank. An intercommunicator's color needs both sides.
    pub fn split(&self, color: Option<u32>, key: i64) -> Result<Option<Self>> {
        let Some((context, alike)) = self.sort_by_choice(color, key)? else { return Ok(None) };
        let side = |side: &Group| alike.intersection(side);
        let remote: Option<Group> = self.remote.as_ref().map(side);
        let is_whole = remote.as_ref().is_none_or(|remote| remote.size() > 0);
        Ok(is_whole.then(|| Self::new(self.job.clone(), context, side(&self.group), remote)))
    }

    /// The ranks of either side that chose `color`, in the order of their keys, and a context for them.
    fn sort_by_choice(&self, color: Option<u32>, key: i64) -> Result<Option<(Context, Group)>> {
        let everyone = self.everyone();
        let choice = Choice { color: color.map_or(-1, i64::from), key, context: self.job.fresh_context()? };
        let choices = self.founders(&everyone).all_gather(choice)?;
        let mut alike: Vec<_> = everyone.iter().zip(choices).filter(|(_, other)| other.color == choice.color).collect();
        alike.sort_by_key(|(_, choice)| choice.key);
        Ok(color.and(alike.first()).map(|(_, first)| (first.context, alike.iter().map(|&(rank, _)| rank).collect())))
    }

    pub fn split_type(&self, domain: Option<Domain>, key: i64) -> Result<Option<Self>> {
        self.split(domain.map(|Domain::Host| self.engine.hosts()[self.engine.rank().index()]), key)
    }

    /// The communicator of a subgroup. Every rank calls this; ranks may name different groups that do not overlap.
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        self.check_subgroup(group)?;
        if self.is_inter() {
            let position = group.rank_of(self.engine.rank());
            return self.split(position.map(|_| 0), position.unwrap_or(0) as i64);
        }
        self.found(self.line(UNTAGGED), group)
    }

    /// Like `create`, but only the members call it. Threads that do so at once use different tags.
    pub fn create_group(&self, group: &Group, tag: i32) -> Result<Option<Self>> {
        self.check_intra("a communicator of a group")?;
        check_tag(tag)?;
        self.check_subgroup(group)?;
        self.found(self.line(tag), group)
    }

    /// Like `create_group`, for any ranks of the job. This communicator only stands for the job.
    pub fn create_from_group(&self, group: &Group, name: &str) -> Result<Option<Self>> {
        self.found(self.named_line(name), group)
    }

    fn found(&self, line: Line<'_>, group: &Group) -> Result<Option<Self>> {
        let Some(founders) = Founders::new(line, group) else { return Ok(None) };
        let context = founders.agree(|| self.job.fresh_context())?;
        Ok(Some(Self::new(self.job.clone(), context, group.clone(), None)))
    }

    /// Joins this group to another. Only the leader needs `bridge`: a communicator that it shares with the other
    /// group's leader, and that leader's position in it.
    pub fn intercomm(&self, leader: usize, bridge: Option<(&Self, usize)>, tag: i32) -> Result<Self> {
        self.check_intra("an intercommunicator")?;
        self.join(self.founders(&self.group), &self.group, leader, || {
            let (bridge, other) =
                bridge.ok_or_else(|| error!(Communicator, "the leaders need a common communicator"))?;
            check_tag(tag)?;
            Ok((bridge.line(tag), bridge.peer(other)?))
        })
    }

    /// Joins two groups of the job. `remote` and its leader only matter at the local leader. This communicator only
    /// stands for the job.
    pub fn intercomm_from_groups(
        &self,
        local: &Group,
        leader: usize,
        remote: &Group,
        remote_leader: usize,
        name: &str,
    ) -> Result<Option<Self>> {
        let line = self.named_line(name);
        let Some(founders) = Founders::new(line, local) else { return Ok(None) };
        let find_leader = || remote.check_index(remote_leader).map(|()| (line, remote.member(remote_leader)));
        self.join(founders, local, leader, find_leader).map(Some)
    }

    /// The leaders swap a context and their groups, and each tells its side; or tells it nothing, if it has failed.
    fn join<'a>(
        &self,
        founders: Founders<'_>,
        local: &Group,
        leader: usize,
        find_leader: impl FnOnce() -> Result<(Line<'a>, Rank)>,
    ) -> Result<Self> {
        local.check_index(leader)?;
        let swap = || {
            let (line, other) = find_leader()?;
            let context = self.job.fresh_context()?.0;
            let ours: Vec<_> = [context].into_iter().chain(local.iter().map(|rank| rank.0.into())).collect();
            let mut theirs = line.exchange(other, &ours, other)?;
            if let Some(agreed) = theirs.first_mut() {
                *agreed = context.min(*agreed);
            }
            Ok(theirs)
        };
        let news: Result<Vec<u64>> = if founders.position() == leader { swap() } else { Ok(Vec::new()) };
        let told = founders.broadcast(leader, news.clone().unwrap_or_default());
        let told = news.and(told)?;
        let [context, ref ranks @ ..] = told[..] else {
            return Err(error!(Communicator, "the leader, {}, could not reach the other group", local.member(leader)));
        };
        let known = !ranks.is_empty() && ranks.iter().all(|&rank| rank < self.engine.hosts().len() as u64);
        ensure!(known, Mismatch, "the other leader is not making an intercommunicator");
        let remote: Group = ranks.iter().map(|&rank| Rank(rank as u32)).collect();
        if let Some(rank) = remote.iter().find(|&rank| local.contains(rank)) {
            return Err(error!(Communicator, "{rank} is in both groups of an intercommunicator"));
        }
        Ok(Self::new(self.job.clone(), Context(context), local.clone(), Some(remote)))
    }

    /// Both sides of an intercommunicator as one group, the side that is `high` last.
    pub fn merge(&self, high: bool) -> Result<Self> {
        ensure!(self.is_inter(), Communicator, "only an intercommunicator can be merged");
        let merged = self.sort_by_choice(Some(0), high.into())?;
        let (context, group) = merged.ok_or_else(|| error!(Mismatch, "the ranks did not all merge"))?;
        Ok(Self::new(self.job.clone(), context, group, None))
    }

    /// The group, or both groups in an order that they agree on.
    pub fn everyone(&self) -> Group {
        match &self.remote {
            None => self.group.clone(),
            Some(remote) if self.group.member(0) < remote.member(0) => self.group.union(remote),
            Some(remote) => remote.union(&self.group),
        }
    }

    /// `members` are in this communicator, and include this rank.
    pub(super) fn founders<'a>(&'a self, members: &'a Group) -> Founders<'a> {
        Founders::new(self.line(UNTAGGED), members).expect("a rank is in its own communicator")
    }

    pub(super) fn line(&self, tag: i32) -> Line<'_> {
        Line { engine: &self.engine, context: self.context.hidden(), tag }
    }

    fn named_line(&self, name: &str) -> Line<'_> {
        Line { engine: &self.engine, context: Context::named(name), tag: 0 }
    }

    pub(super) fn check_intra(&self, what: &str) -> Result<()> {
        ensure!(!self.is_inter(), Communicator, "{what} cannot be made from an intercommunicator");
        Ok(())
    }

    fn check_subgroup(&self, group: &Group) -> Result<()> {
        match group.iter().find(|&rank| !self.group.contains(rank)) {
            Some(rank) => Err(error!(Group, "{rank} of the job is in the group, but not in the communicator")),
            None => Ok(()),
        }
    }
}
