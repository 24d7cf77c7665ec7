//! Stall reports: a rank that waits in vain asks its peers how far they are.
//!
//! In a small team it asks everyone. In a large one it asks those that it waits for, then those that they wait for, and
//! so reaches a cause in a few steps. A peer that is in another call fails the operation, with both calls named.

use super::{
    members::Members,
    protocol::Collectives,
    signature::{Signature, mismatch},
    wire::{self, Head, Key},
};
use crate::{
    Rank,
    engine::{Stall, Worker},
};
use std::sync::Arc;

/// The most peers that are asked about one operation.
const ASKED: usize = 64;
/// The most operations that are asked about, and the most ranks that a line names.
const OPERATIONS: usize = 4;
const NAMED: usize = 8;

const NOT_ENTERED: u32 = 0;
const ENTERED: u32 = 1;
/// So long ago that it has forgotten the call.
const LEFT: u32 = 2;

pub(super) struct Inquiry {
    key: Key,
    asked: Vec<Rank>,
    answers: usize,
    absent: Vec<Rank>,
}

impl Inquiry {
    fn ask(&mut self, worker: &mut Worker, peers: impl Iterator<Item = Rank>) {
        for peer in peers {
            if self.asked.len() < ASKED
                && peer != worker.rank()
                && !self.asked.contains(&peer)
                && worker.check(peer).is_ok()
            {
                self.asked.push(peer);
                worker.send(peer, &Head::new(wire::ASK, self.key, Signature::default(), 0), &[]);
            }
        }
    }
}

/// "rank 1", or "ranks 1, 2, 5".
fn list(mut ranks: Vec<Rank>) -> String {
    ranks.sort_unstable();
    ranks.dedup();
    let numbers: Vec<_> = ranks.iter().take(NAMED).map(|rank| rank.0.to_string()).collect();
    match ranks.len() {
        1 => ranks[0].to_string(),
        ..=NAMED => format!("ranks {}", numbers.join(", ")),
        count => format!("ranks {} and {} more", numbers.join(", "), count - NAMED),
    }
}

/// A call that this rank has entered and not left.
struct Pending<'a> {
    key: Key,
    signature: Signature,
    members: &'a Arc<Members>,
    awaited: Vec<Rank>,
}

impl Collectives {
    fn pending(&self, wanted: impl Fn(Key) -> bool + Copy) -> impl Iterator<Item = Pending<'_>> {
        let operations =
            self.operations.running().filter(move |(it, _)| wanted(it.key)).map(|(it, schedule)| Pending {
                key: it.key,
                signature: schedule.signature,
                members: &schedule.members,
                awaited: it.awaited(schedule).collect(),
            });
        operations.chain(self.busy_lanes.iter().map(|&id| &self.lanes[id]).flat_map(move |lane| {
            lane.waiting().filter(move |(turn, _)| wanted(turn.key)).map(|(turn, peer)| Pending {
                key: turn.key,
                signature: turn.call.signature(),
                members: &lane.members,
                awaited: peer.into_iter().collect(),
            })
        }))
    }

    pub(super) fn inquire(&mut self, worker: &mut Worker, stall: &mut Stall) {
        let (mut pending, mut inquiries): (Vec<_>, Vec<Inquiry>) = (self.pending(|_| true).collect(), Vec::new());
        pending.sort_unstable_by_key(|pending| pending.key);
        for Pending { key, signature, members, awaited } in pending {
            let whom = if awaited.is_empty() { "an earlier one".into() } else { list(awaited.clone()) };
            stall.waits(format!("{signature}, call {} on {members}, waits for {whom}", key.sequence + 1));
            let is_new = inquiries.iter().all(|inquiry| inquiry.key.context != key.context);
            if is_new && inquiries.len() < OPERATIONS && worker.is_reporter() {
                let mut inquiry = Inquiry { key, asked: Vec::new(), answers: 0, absent: Vec::new() };
                inquiry.ask(worker, awaited.into_iter());
                if members.everyone().nth(ASKED).is_none() {
                    inquiry.ask(worker, members.everyone());
                }
                inquiries.push(inquiry);
            }
        }
        self.inquiries = inquiries;
    }

    #[cold]
    pub(super) fn answer(&self, worker: &mut Worker, from: Rank, question: &Head) {
        let key = question.key;
        let pending = self.pending(|it| it == key).next();
        let recalled = self.ledgers.get(&key.context).and_then(|ledger| ledger.recall(key.sequence));
        let (stage, signature) = match (&pending, recalled) {
            (Some(pending), _) => (ENTERED, pending.signature),
            (None, Some(signature)) if key.instance == 0 => (ENTERED, signature),
            _ if self.is_past(key) || self.has_started_instance(key) => (LEFT, Signature::default()),
            _ => (NOT_ENTERED, Signature::default()),
        };
        let awaited: Vec<_> = pending.into_iter().flat_map(|it| it.awaited).take(NAMED).collect();
        worker.send(from, &Head::new(wire::ANSWER, key, signature, stage), bytemuck::cast_slice(&awaited));
    }

    #[cold]
    pub(super) fn receive_answer(&mut self, worker: &mut Worker, from: Rank, head: &Head, body: &[u8]) {
        let Some(place) = self.inquiries.iter().position(|inquiry| inquiry.key == head.key) else { return };
        let pending = self.pending(|it| it == head.key).next().map(|it| (it.signature, it.members.clone()));
        let Some((signature, members)) = pending else { return drop(self.inquiries.swap_remove(place)) };
        if head.ordinal == ENTERED && head.signature.differs_from(signature, members.remote.is_some()) {
            let error = mismatch(head.key, (worker.rank(), signature), (from, head.signature));
            worker.report(&error.to_string());
            self.inquiries.swap_remove(place);
            wire::abort(worker, from, *head, &error);
            return self.fail_call(worker, head.key, &error);
        }
        let inquiry = &mut self.inquiries[place];
        inquiry.answers += 1;
        inquiry.absent.extend((head.ordinal == NOT_ENTERED).then_some(from));
        let awaited = body.chunks_exact(size_of::<Rank>()).map(bytemuck::pod_read_unaligned::<Rank>);
        inquiry.ask(worker, awaited.filter(|&peer| members.contains(peer)));
        if inquiry.answers >= inquiry.asked.len() {
            let (absent, number) = (self.inquiries.swap_remove(place).absent, head.key.sequence + 1);
            let verb = if absent.len() == 1 { "has" } else { "have" };
            if !absent.is_empty() {
                worker.report(&format!("{} {verb} not entered {signature}, call {number} on {members}", list(absent)));
            }
        }
    }
}
