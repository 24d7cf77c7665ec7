//! The blocking collectives by which ranks construct a communicator. They run along binomial trees, on hidden messages.
//!
//! They need no set-up, so the ranks may be any subset of a communicator, or both groups of an intercommunicator.
//! A member that fails still does its part, and passes on its error in place of data, so that nobody waits for it.

use super::job::Job;
use crate::{
    Error, ErrorKind, Rank, Result,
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

/// The first byte of a hidden message says what follows: items, or the text of an error.
const ITEMS: u8 = 0;
const PEER_LOST: u8 = 1;
const OTHER_FAILURE: u8 = 2;

impl Hidden<'_> {
    /// Sends items or an error to one rank, while `meanwhile` runs.
    fn send_during<T: Pod, R>(
        &self,
        to: Rank,
        items: &Result<Vec<T>>,
        meanwhile: impl FnOnce() -> R,
    ) -> (Result<()>, R) {
        let data = match items {
            Ok(items) => [&[ITEMS], bytemuck::cast_slice(items)].concat(),
            Err(error) => {
                let kind = if error.kind() == ErrorKind::PeerLost { PEER_LOST } else { OTHER_FAILURE };
                [&[kind], error.to_string().as_bytes()].concat()
            }
        };
        let envelope = Envelope { context: self.context, source: 0, tag: self.tag };
        #[allow(unsafe_code)]
        // SAFETY: `data` is borrowed until the wait below has ended.
        let request = unsafe {
            let data = Source::bytes(data.as_ptr(), data.len());
            message::send(self.engine, to, envelope, &data, Mode::Standard)
        };
        let result = meanwhile();
        (request.and_then(|request| request.wait(self.engine).into_result()).map(drop), result)
    }

    fn send<T: Pod>(&self, to: Rank, items: &Result<Vec<T>>) -> Result<()> {
        self.send_during(to, items, || ()).0
    }

    fn receive<T: Pod>(&self, from: Rank) -> Result<Vec<T>> {
        let pattern = Pattern { context: self.context, sender: Sender::One(from), tag: Some(self.tag) };
        match &message::receive_vec::<u8>(self.engine, &pattern)?.0[..] {
            [ITEMS, bytes @ ..] if bytes.len().is_multiple_of(size_of::<T>()) => {
                Ok(bytemuck::pod_collect_to_vec(bytes))
            }
            [PEER_LOST, text @ ..] => Err(error!(PeerLost, "{}", String::from_utf8_lossy(text))),
            [OTHER_FAILURE, text @ ..] => Err(error!(Mismatch, "{from} failed: {}", String::from_utf8_lossy(text))),
            _ => Err(error!(Mismatch, "{DIFFERENT_CALLS}")),
        }
    }

    pub fn send_receive<T: Pod>(&self, to: Rank, items: &[T], from: Rank) -> Result<Vec<T>> {
        let (sent, received) = self.send_during(to, &Ok(items.to_vec()), || self.receive(from));
        sent.and(received)
    }
}

fn append<T>(items: Result<Vec<T>>, more: Result<Vec<T>>) -> Result<Vec<T>> {
    let mut items = items?;
    items.extend(more?);
    Ok(items)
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
    pub fn broadcast<T: Pod>(&self, root: usize, data: Vec<T>) -> Result<Vec<T>> {
        self.pass_down(root, Ok(data))
    }

    /// Gives every member the root's `outcome`. The loss of a child does not spoil it.
    fn pass_down<T: Pod>(&self, root: usize, mut outcome: Result<Vec<T>>) -> Result<Vec<T>> {
        let node = (self.rank + self.members.size() - root) % self.members.size();
        if node > 0 {
            outcome = outcome.and(self.hidden.receive(self.after(root, node & (node - 1))));
        }
        let mut sent = Ok(());
        for step in self.children(node).rev() {
            match self.hidden.send(self.after(self.rank, step), &outcome) {
                Err(error) if error.kind() != ErrorKind::PeerLost => sent = Err(error),
                _ => {}
            }
        }
        sent.and(outcome)
    }

    /// Gives the first member the `items` of all, in order. The others get only a part.
    fn gather<T: Pod>(&self, mut items: Result<Vec<T>>) -> Result<Vec<T>> {
        for step in self.children(self.rank) {
            items = append(items, self.hidden.receive(self.after(self.rank, step)));
        }
        if self.rank > 0 {
            self.hidden.send(self.members.member(self.rank & (self.rank - 1)), &items)?;
        }
        items
    }

    /// Gives every member's `item`, in order.
    pub fn allgather<T: Pod>(&self, item: T) -> Result<Vec<T>> {
        let items = match self.members.by_host(self.hidden.engine.hosts()) {
            Some(hosts) => self.allgather_by_host(item, &hosts)?,
            None => self.pass_down(0, self.gather(Ok(vec![item])))?,
        };
        ensure!(items.len() == self.members.size(), Mismatch, "{DIFFERENT_CALLS}");
        Ok(items)
    }

    /// Only the first member of each host uses the network.
    fn allgather_by_host<T: Pod>(&self, item: T, hosts: &[Vec<usize>]) -> Result<Vec<T>> {
        let (home, rank) = locate(hosts, self.rank);
        let local: Group = hosts[home].iter().map(|&rank| self.members.member(rank)).collect();
        let local = Exchange { hidden: self.hidden, members: &local, rank };
        let mut items = local.gather(Ok(vec![item]));
        if rank == 0 {
            let leaders: Group = hosts.iter().map(|ranks| self.members.member(ranks[0])).collect();
            let leaders = Exchange { hidden: self.hidden, members: &leaders, rank: home };
            items = leaders.pass_down(0, leaders.gather(items));
            if let Ok(items) = &mut items
                && items.len() == self.members.size()
            {
                hosts.iter().flatten().zip(items.clone()).for_each(|(&rank, item)| items[rank] = item);
            }
        }
        local.pass_down(0, items)
    }

    /// Takes each item to the member at its `destination`, in rounds that each cover one bit of the distance.
    pub fn route<T: Pod>(&self, items: Vec<T>, destination: impl Fn(&T) -> usize) -> Result<Vec<T>> {
        let (size, mut items) = (self.members.size(), Ok(items));
        for step in self.children(0) {
            let leaves = |item: &mut T| ((destination(item) + size - self.rank) % size) & step != 0;
            let leaving = match &mut items {
                Ok(items) => Ok(items.extract_if(.., leaves).collect()),
                Err(error) => Err(Error::clone(error)),
            };
            let receive = || self.hidden.receive(self.after(self.rank, size - step));
            let (sent, arrived) = self.hidden.send_during(self.after(self.rank, step), &leaving, receive);
            items = append(items, sent.and(arrived));
        }
        items
    }

    /// Gives every member the `items` of all, in order. Only a member that loses a neighbour fails, and the others may then
    /// get too few items.
    pub fn concatenate<T: Pod>(&self, mut items: Vec<T>) -> Result<Vec<T>> {
        let mut outcome = Ok(());
        let children = || self.children(self.rank).map(|step| self.after(self.rank, step));
        for child in children() {
            outcome = outcome.and(self.hidden.receive::<T>(child).map(|theirs| items.extend(theirs)));
        }
        if self.rank > 0 {
            let parent = self.members.member(self.rank & (self.rank - 1));
            outcome = outcome.and(self.hidden.send(parent, &Ok(std::mem::take(&mut items))));
            outcome = outcome.and(self.hidden.receive(parent).map(|all| items = all));
        }
        let items = Ok(items);
        children().rev().fold(outcome, |outcome, child| outcome.and(self.hidden.send(child, &items))).and(items)
    }

    /// A fresh context, which the first member chooses.
    pub fn agree(&self, job: &Job) -> Result<Context> {
        match self.pass_down(0, (self.rank == 0).then(|| job.fresh_context()).into_iter().collect())?[..] {
            [context] => Ok(context),
            _ => Err(error!(Mismatch, "{DIFFERENT_CALLS}")),
        }
    }
}

const DIFFERENT_CALLS: &str = "the ranks did not all call the same constructor of a communicator";
