//! How the ranks that make a communicator talk: blocking exchanges along binomial trees, over hidden messages.
//!
//! They need no set-up, so they may be any subset of a communicator, or both sides of an intercommunicator.

use bytemuck::Pod;

use crate::datatype::Source;
use crate::engine::Engine;
use crate::error::{ensure, error};
use crate::group::{Context, Group};
use crate::message::{self, Envelope, Mode, Pattern, Sender};
use crate::{Rank, Result};

/// Messages that no receive of the program can match.
#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    pub engine: &'a Engine,
    pub context: Context,
    pub tag: i32,
}

impl Line<'_> {
    /// Sends `data` to one rank, while `meanwhile` runs.
    fn send_during<T: Pod, R>(&self, to: Rank, data: &[T], meanwhile: impl FnOnce() -> Result<R>) -> Result<R> {
        let envelope = Envelope { context: self.context, source: 0, tag: self.tag };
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

    pub fn exchange<T: Pod>(&self, to: Rank, data: &[T], from: Rank) -> Result<Vec<T>> {
        self.send_during(to, data, || self.receive(from))
    }
}

/// Ranks that make the same calls in the same order.
pub(super) struct Founders<'a> {
    line: Line<'a>,
    members: &'a Group,
    me: usize,
}

impl<'a> Founders<'a> {
    /// Nothing, unless this rank is a member.
    pub fn new(line: Line<'a>, members: &'a Group) -> Option<Self> {
        Some(Self { line, members, me: members.rank_of(line.engine.rank())? })
    }

    pub fn position(&self) -> usize {
        self.me
    }

    /// The member `distance` places after `origin`, round the ring.
    fn after(&self, origin: usize, distance: usize) -> Rank {
        self.members.member((origin + distance) % self.members.size())
    }

    /// The distances to the children of the tree's node `place`, nearest first.
    fn children(&self, place: usize) -> impl DoubleEndedIterator<Item = usize> {
        let size = self.members.size();
        (0..place.trailing_zeros().min(u32::BITS)).map(|bit| 1 << bit).filter(move |step| place + step < size)
    }

    /// The root's `data`.
    pub fn broadcast<T: Pod>(&self, root: usize, mut data: Vec<T>) -> Result<Vec<T>> {
        let place = (self.me + self.members.size() - root) % self.members.size();
        if place > 0 {
            data = self.line.receive(self.after(root, place & (place - 1)))?;
        }
        self.children(place).rev().try_for_each(|step| self.line.send(self.after(self.me, step), &data))?;
        Ok(data)
    }

    /// Every member's `item`, in order.
    pub fn all_gather<T: Pod>(&self, item: T) -> Result<Vec<T>> {
        let mut items = vec![item];
        for step in self.children(self.me) {
            items.extend(self.line.receive::<T>(self.after(self.me, step))?);
        }
        if self.me > 0 {
            self.line.send(self.members.member(self.me & (self.me - 1)), &items)?;
        }
        let items = self.broadcast(0, items)?;
        ensure!(items.len() == self.members.size(), Mismatch, "{DIFFERENT_CALLS}");
        Ok(items)
    }

    /// Takes each item to the member at its `destination`, one bit of the distance in each round.
    pub fn route<T: Pod>(&self, mut items: Vec<T>, destination: impl Fn(&T) -> usize) -> Result<Vec<T>> {
        let size = self.members.size();
        for step in self.children(0) {
            let leaves = |item: &mut T| ((destination(item) + size - self.me) % size) & step != 0;
            let leaving: Vec<_> = items.extract_if(.., leaves).collect();
            items.extend(self.line.exchange(self.after(self.me, step), &leaving, self.after(self.me, size - step))?);
        }
        Ok(items)
    }

    /// A context that the first member makes up with `fresh`.
    pub fn agree(&self, fresh: impl FnOnce() -> Result<Context>) -> Result<Context> {
        match self.broadcast(0, Vec::from_iter((self.me == 0).then(fresh).transpose()?))?[..] {
            [context] => Ok(context),
            _ => Err(error!(Mismatch, "{DIFFERENT_CALLS}")),
        }
    }
}

const DIFFERENT_CALLS: &str = "the ranks did not all call the same constructor of a communicator";
