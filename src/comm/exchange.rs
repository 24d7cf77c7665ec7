//! The blocking collectives by which ranks construct a communicator. They run along binomial trees, on hidden messages.
//!
//! They need no set-up, so the ranks may be any subset of a communicator, or both groups of an intercommunicator.

use super::job::Job;
use crate::{
    Rank, Result,
    datatype::Source,
    engine::Engine,
    error::{ensure, error},
    group::{Context, Group, locate},
    message::{self, Envelope, Mode, Pattern, Sender},
};
use bytemuck::Pod;

/// Messages that no receive of the program can match.
#[derive(Clone, Copy)]
pub(super) struct Hidden<'a> {
    pub engine: &'a Engine,
    pub context: Context,
    pub tag: i32,
}

impl Hidden<'_> {
    /// Sends `data` to one rank, while `meanwhile` runs.
    fn send_during<T: Pod, R>(&self, to: Rank, data: &[T], meanwhile: impl FnOnce() -> Result<R>) -> Result<R> {
        let envelope = Envelope { context: self.context, source: 0, tag: self.tag };
        #[allow(unsafe_code)]
        // SAFETY: `data` is borrowed until the wait below has ended.
        let request = unsafe {
            let data = Source::bytes(data.as_ptr().cast(), size_of_val(data));
            message::send(self.engine, to, envelope, &data, Mode::Standard)?
        };
        let result = meanwhile();
        request.wait(self.engine).into_result().and(result)
    }

    fn send<T: Pod>(&self, to: Rank, data: &[T]) -> Result<()> {
        self.send_during(to, data, || Ok(()))
    }

    fn receive<T: Pod>(&self, from: Rank) -> Result<Vec<T>> {
        let pattern = Pattern { context: self.context, sender: Sender::One(from), tag: Some(self.tag) };
        Ok(message::receive_vec(self.engine, &pattern)?.0)
    }

    pub fn send_receive<T: Pod>(&self, to: Rank, data: &[T], from: Rank) -> Result<Vec<T>> {
        self.send_during(to, data, || self.receive(from))
    }
}

/// Ranks that make the same calls in the same order.
pub(super) struct Exchange<'a> {
    hidden: Hidden<'a>,
    members: &'a Group,
    /// This process's rank among the members.
    pub rank: usize,
}

impl<'a> Exchange<'a> {
    /// `None` unless this rank is a member.
    pub fn new(hidden: Hidden<'a>, members: &'a Group) -> Option<Self> {
        Some(Self { hidden, members, rank: members.rank_of(hidden.engine.rank())? })
    }

    /// The member `distance` ranks after `origin`, wrapping around at the end.
    fn after(&self, origin: usize, distance: usize) -> Rank {
        self.members.member((origin + distance) % self.members.size())
    }

    /// The distances to the children of a node of the tree, nearest first.
    fn children(&self, node: usize) -> impl DoubleEndedIterator<Item = usize> {
        let size = self.members.size();
        (0..node.trailing_zeros().min(u32::BITS)).map(|bit| 1 << bit).filter(move |step| node + step < size)
    }

    /// Gives every member the root's `data`.
    pub fn broadcast<T: Pod>(&self, root: usize, mut data: Vec<T>) -> Result<Vec<T>> {
        let node = (self.rank + self.members.size() - root) % self.members.size();
        if node > 0 {
            data = self.hidden.receive(self.after(root, node & (node - 1)))?;
        }
        self.children(node).rev().try_for_each(|step| self.hidden.send(self.after(self.rank, step), &data))?;
        Ok(data)
    }

    /// Gives the first member the `items` of all, in order. The others get only a part.
    fn gather<T: Pod>(&self, mut items: Vec<T>) -> Result<Vec<T>> {
        for step in self.children(self.rank) {
            items.extend(self.hidden.receive::<T>(self.after(self.rank, step))?);
        }
        if self.rank > 0 {
            self.hidden.send(self.members.member(self.rank & (self.rank - 1)), &items)?;
        }
        Ok(items)
    }

    /// Gives every member's `item`, in order.
    pub fn allgather<T: Pod>(&self, item: T) -> Result<Vec<T>> {
        let items = match self.members.by_host(self.hidden.engine.hosts()) {
            Some(hosts) => self.allgather_by_host(item, &hosts)?,
            None => self.broadcast(0, self.gather(vec![item])?)?,
        };
        ensure!(items.len() == self.members.size(), Mismatch, "{DIFFERENT_CALLS}");
        Ok(items)
    }

    /// Only the first member of each host uses the network.
    fn allgather_by_host<T: Pod>(&self, item: T, hosts: &[Vec<usize>]) -> Result<Vec<T>> {
        let (home, rank) = locate(hosts, self.rank);
        let local: Group = hosts[home].iter().map(|&rank| self.members.member(rank)).collect();
        let local = Exchange { hidden: self.hidden, members: &local, rank };
        let mut items = local.gather(vec![item])?;
        if rank == 0 {
            let leaders: Group = hosts.iter().map(|ranks| self.members.member(ranks[0])).collect();
            let leaders = Exchange { hidden: self.hidden, members: &leaders, rank: home };
            items = leaders.broadcast(0, leaders.gather(items)?)?;
            if items.len() == self.members.size() {
                hosts.iter().flatten().zip(items.clone()).for_each(|(&rank, item)| items[rank] = item);
            }
        }
        local.broadcast(0, items)
    }

    /// Takes each item to the member at its `destination`, in rounds that each cover one bit of the distance.
    pub fn route<T: Pod>(&self, mut items: Vec<T>, destination: impl Fn(&T) -> usize) -> Result<Vec<T>> {
        let size = self.members.size();
        for step in self.children(0) {
            let leaves = |item: &mut T| ((destination(item) + size - self.rank) % size) & step != 0;
            let leaving: Vec<_> = items.extract_if(.., leaves).collect();
            items.extend(self.hidden.send_receive(
                self.after(self.rank, step),
                &leaving,
                self.after(self.rank, size - step),
            )?);
        }
        Ok(items)
    }

    /// Gives every member the `items` of all, in order. A member that loses a neighbour still does its part before it fails,
    /// so that nobody waits for it. The others may then get too few items.
    pub fn concatenate<T: Pod>(&self, mut items: Vec<T>) -> Result<Vec<T>> {
        let mut outcome = Ok(());
        let children = || self.children(self.rank).map(|step| self.after(self.rank, step));
        for child in children() {
            outcome = outcome.and(self.hidden.receive::<T>(child).map(|theirs| items.extend(theirs)));
        }
        if self.rank > 0 {
            let parent = self.members.member(self.rank & (self.rank - 1));
            outcome = outcome.and(self.hidden.send(parent, &std::mem::take(&mut items)));
            outcome = outcome.and(self.hidden.receive(parent).map(|all| items = all));
        }
        children().rev().fold(outcome, |outcome, child| outcome.and(self.hidden.send(child, &items))).map(|()| items)
    }

    /// A fresh context, which the first member chooses.
    pub fn agree(&self, job: &Job) -> Result<Context> {
        match self.broadcast(0, Vec::from_iter((self.rank == 0).then(|| job.fresh_context()).transpose()?))?[..] {
            [context] => Ok(context),
            _ => Err(error!(Mismatch, "{DIFFERENT_CALLS}")),
        }
    }
}

const DIFFERENT_CALLS: &str = "the ranks did not all call the same constructor of a communicator";
