//! The counters that barriers run on.
//!
//! A team's barriers share one *lane*, and each persistent barrier has its own. A lane has one word for each partner,
//! which only that partner advances: by a fetch-add over the network, which is the NIC's on verbs, and by a store within a
//! host. Its barriers run one after the other, so barrier `n` waits for the value `n`. Any number may be outstanding, and
//! a fast rank's later entry never counts for a slow rank's.
//!
//! Barrier 0 runs on messages that carry the words' addresses. The words are freed when every partner has closed its end.

use super::{
    call::{Blocks, Call, Signature},
    compile::compile_barrier,
    members::Members,
    protocol::Collectives,
    schedule::{Schedule, Signalling},
    wire::{self, Head, Key},
};
use crate::{
    Error, Result,
    datatype::{Sink, Source},
    engine::{Block, Port, Request},
    fabric::{Op, Remote},
};
use bytemuck::Zeroable;
use std::{
    collections::VecDeque,
    rc::Rc,
    sync::{Arc, atomic::Ordering},
};

/// The distance between two words, so that each has a cache line to itself.
const SPACING: usize = 128;

pub(super) struct Lane {
    /// The key of barrier 0.
    name: Key,
    schedule: Rc<Schedule>,
    words: Block,
    /// The addresses of this rank's words, and of its word at each partner.
    own: Vec<Remote>,
    theirs: Vec<Remote>,
    /// The barriers that have ended, which is the number of the one that runs.
    ended: u64,
    /// The one that runs, and those behind it.
    queue: VecDeque<usize>,
    /// After a failure the counts are out of step.
    failure: Option<Error>,
    is_released: bool,
}

/// A lane that this rank or some of its partners have closed.
#[derive(Default)]
pub(super) struct Closing {
    closed: usize,
    /// The words, and the number of partners.
    own: Option<(Block, usize)>,
}

impl Lane {
    #[inline]
    pub fn signal(&self, port: &mut Port, partner: usize) {
        let (peer, at) = (self.schedule.partners[partner], self.theirs[partner]);
        // SAFETY: the partner keeps the word until this rank closes the lane.
        unsafe {
            match port.is_network(peer) {
                true => port.post(peer, Op::Add { at, value: 1 }),
                false => port.signal(peer, at, self.ended),
            }
        };
    }

    #[inline]
    pub fn has_arrived(&self, partner: usize) -> bool {
        // Pairs with the partner's signal, which the fabric orders after all that it did before.
        self.words.word(partner * SPACING).load(Ordering::Acquire) >= self.ended
    }
}

impl Collectives {
    /// Makes a lane, whose first barrier has the key `name`.
    #[cold]
    pub(super) fn open_lane(&mut self, port: &mut Port, members: &Arc<Members>, name: Key) -> Result<usize> {
        let schedule = Rc::new(compile_barrier(port, members, Signalling::Counters));
        let partners = schedule.partners.len();
        let words = port.allocate(partners * SPACING)?;
        let own = (0..partners).map(|partner| words.remote().at(partner * SPACING)).collect();
        let (theirs, queue) = (vec![Remote::zeroed(); partners], VecDeque::new());
        let lane = Lane { name, schedule, words, own, theirs, ended: 0, queue, failure: None, is_released: false };
        Ok(self.shared.lanes.insert(lane))
    }

    #[inline]
    pub(super) fn start_barrier(
        &mut self,
        port: &mut Port,
        id: usize,
        key: Key,
        plan: Option<usize>,
    ) -> Result<Request> {
        let lane = &mut self.shared.lanes[id];
        if let Some(error) = &lane.failure {
            return Err(error.clone());
        }
        let is_first = lane.ended == 0 && lane.queue.is_empty();
        let schedule = match is_first {
            true => {
                Rc::new(compile_barrier(port, &lane.schedule.members, Signalling::Introductions(size_of::<Remote>())))
            }
            false => lane.schedule.clone(),
        };
        let operation = self.operations.enter(key, schedule, plan);
        operation.lane = Some(id);
        lane.queue.push_back(operation.id);
        let (slot, has_turn) = (operation.id, lane.queue.len() == 1);
        if is_first {
            let len = size_of_val(&*lane.own);
            // SAFETY: the lane keeps both lists until its barriers have ended, and reads `theirs` only after this one.
            unsafe {
                let own = Blocks::Even(Source::bytes(lane.own.as_ptr().cast(), len));
                let call = Call::alltoall(Some(own), Blocks::Even(Sink::bytes(lane.theirs.as_mut_ptr().cast(), len)));
                operation.bind(port, &mut self.shared.pool, &call);
            }
        }
        Ok(self.launch(port, slot, has_turn))
    }

    /// Whether a barrier is the one that runs.
    #[inline]
    pub(super) fn has_turn(&self, lane: usize, operation: usize) -> bool {
        self.shared.lanes[lane].queue.front() == Some(&operation)
    }

    /// Passes the turn on.
    #[inline]
    pub(super) fn leave_lane(&mut self, port: &mut Port, id: usize, operation: usize, error: Option<&Error>) {
        let lane = &mut self.shared.lanes[id];
        if lane.queue.front() == Some(&operation) {
            lane.queue.pop_front();
        } else {
            lane.queue.retain(|&queued| queued != operation);
        }
        lane.ended += 1;
        if let (Some(error), None) = (error, &lane.failure) {
            lane.failure = Some(error.clone());
            for queued in lane.queue.clone() {
                self.fail(port, queued, error, None);
            }
        }
        let lane = &self.shared.lanes[id];
        match lane.queue.front() {
            Some(&next) => self.operations.wake(next),
            None if lane.is_released => self.release_lane(port, id),
            None => {}
        }
    }

    /// Closes a lane, once its barriers have ended.
    pub(super) fn release_lane(&mut self, port: &mut Port, id: usize) {
        self.shared.lanes[id].is_released = true;
        if self.shared.lanes[id].queue.is_empty() {
            let Lane { name, schedule, words, ended, failure, .. } = self.shared.lanes.remove(id);
            if ended == 0 {
                port.free(words);
            } else if failure.is_none() {
                for &partner in &schedule.partners {
                    if port.check(partner).is_ok() {
                        port.send(partner, &Head::new(wire::CLOSE, name, Signature::default(), 0), &[]);
                    }
                }
                self.closing.entry(name).or_default().own = Some((words, schedule.partners.len()));
                self.note_closed(port, name, 0);
            }
        }
    }

    pub(super) fn note_closed(&mut self, port: &mut Port, name: Key, partners: usize) {
        let closing = self.closing.entry(name).or_default();
        closing.closed += partners;
        if let Some((words, _)) = closing.own.take_if(|(_, partners)| closing.closed >= *partners) {
            port.free(words);
            self.closing.remove(&name);
        }
    }
}
