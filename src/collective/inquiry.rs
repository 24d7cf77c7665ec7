//! Stall reports: a rank that waits in vain asks its peers how far they are.
//!
//! In a small team it asks everyone. In a large one it asks those that it waits for, then those that they wait for, and
//! so reaches a cause in a few steps. A peer that is in another call fails the operation, with both calls named.

use super::{
    call::Signature,
    operation::mismatch,
    protocol::Collectives,
    wire::{self, Head, Key},
};
use crate::{
    Rank,
    engine::{Port, Stall},
};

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
    fn ask(&mut self, port: &mut Port, peers: impl Iterator<Item = Rank>) {
        for peer in peers {
            if self.asked.len() < ASKED
                && peer != port.rank()
                && !self.asked.contains(&peer)
                && port.check(peer).is_ok()
            {
                self.asked.push(peer);
                port.send(peer, &Head::new(wire::ASK, self.key, Signature::default(), 0), &[]);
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

impl Collectives {
    pub(super) fn inquire(&mut self, port: &mut Port, stall: &mut Stall) {
        let mut pending: Vec<_> = self.operations.running().collect();
        pending.sort_unstable_by_key(|(operation, _)| operation.key);
        self.inquiries.clear();
        for (operation, schedule) in pending {
            let (key, members) = (operation.key, &schedule.members);
            let awaited: Vec<_> = operation.awaited(schedule).collect();
            let whom = if awaited.is_empty() { "an earlier one".into() } else { list(awaited.clone()) };
            stall.waits(format!("{}, call {} on {members}, waits for {whom}", schedule.signature, key.sequence + 1));
            let is_new = self.inquiries.iter().all(|inquiry| inquiry.key.context != key.context);
            if is_new && self.inquiries.len() < OPERATIONS && port.is_reporter() {
                let mut inquiry = Inquiry { key, asked: Vec::new(), answers: 0, absent: Vec::new() };
                inquiry.ask(port, awaited.into_iter());
                if members.everyone().nth(ASKED).is_none() {
                    inquiry.ask(port, members.everyone());
                }
                self.inquiries.push(inquiry);
            }
        }
    }

    #[cold]
    pub(super) fn answer(&self, port: &mut Port, from: Rank, question: &Head) {
        let key = question.key;
        let operation = self.operations.by_key.get(&key).map(|&id| &self.operations.slots[id]);
        let running = operation.and_then(|operation| Some((operation, operation.schedule.as_deref()?)));
        let recalled = self.ledgers.get(&key.context).and_then(|ledger| ledger.recall(key.sequence));
        let (stage, signature) = match (running, recalled) {
            (Some((_, schedule)), _) => (ENTERED, schedule.signature),
            (None, Some(signature)) if key.instance == 0 => (ENTERED, signature),
            _ if self.is_past(key) || self.has_started_instance(key) => (LEFT, Signature::default()),
            _ => (NOT_ENTERED, Signature::default()),
        };
        let awaited: Vec<_> = running.iter().flat_map(|(it, schedule)| it.awaited(schedule)).take(NAMED).collect();
        port.send(from, &Head::new(wire::ANSWER, key, signature, stage), bytemuck::cast_slice(&awaited));
    }

    #[cold]
    pub(super) fn receive_answer(&mut self, port: &mut Port, from: Rank, head: &Head, body: &[u8]) {
        let Some(place) = self.inquiries.iter().position(|inquiry| inquiry.key == head.key) else { return };
        let operation = self.operations.by_key.get(&head.key).map(|&id| &self.operations.slots[id]);
        let Some((id, Some(schedule))) = operation.map(|operation| (operation.id, operation.schedule.clone())) else {
            return drop(self.inquiries.swap_remove(place));
        };
        let (signature, members) = (schedule.signature, &schedule.members);
        if head.ordinal == ENTERED && head.signature.differs_from(signature, members.remote.is_some()) {
            let error = mismatch(head.key, (port.rank(), signature), (from, head.signature));
            port.report(&error.to_string());
            self.inquiries.swap_remove(place);
            return self.fail(port, id, &error, Some(from));
        }
        let inquiry = &mut self.inquiries[place];
        inquiry.answers += 1;
        inquiry.absent.extend((head.ordinal == NOT_ENTERED).then_some(from));
        let awaited = body.chunks_exact(size_of::<Rank>()).map(bytemuck::pod_read_unaligned::<Rank>);
        inquiry.ask(port, awaited.filter(|&peer| members.contains(peer)));
        if inquiry.answers >= inquiry.asked.len() {
            let (absent, number) = (self.inquiries.swap_remove(place).absent, head.key.sequence + 1);
            let verb = if absent.len() == 1 { "has" } else { "have" };
            if !absent.is_empty() {
                port.report(&format!("{} {verb} not entered {signature}, call {number} on {members}", list(absent)));
            }
        }
    }
}
