//! How an operation fails.
//!
//! It tells the peers that it still had business with, which fail in turn, so that nobody waits for it. It ends when its
//! writes have left, every peer that holds one of its offers has answered, and the program's reduction has returned: after
//! that nothing touches its buffers.

use super::{
    members::Members,
    operation::Stage,
    protocol::Collectives,
    schedule::Schedule,
    signature::{Signature, mismatch},
    wire::{self, Head, Key},
};
use crate::{Error, ErrorKind, Rank, engine::Worker, group::Context};

fn has_left(rank: Rank, call: Signature, peer: Rank) -> Error {
    Error::new(ErrorKind::Count, format_args!("{rank} has left {call}, where {peer} expects more of it"))
}

impl Collectives {
    /// Notes that the program will get an error from a call of a team.
    #[cold]
    pub(super) fn note_failure(&mut self, context: Context, error: &Error) {
        self.has_failed = true;
        if let (Some(ledger), ErrorKind::PeerLost) = (self.ledgers.get_mut(&context), error.kind()) {
            ledger.loss.get_or_insert_with(|| error.clone());
        }
    }

    /// Fails a started operation, unless it has failed, and tells `witness` too. It ends in a later pass.
    #[cold]
    pub(super) fn fail(&mut self, worker: &mut Worker, id: usize, error: &Error, witness: Option<Rank>) {
        let operation = &mut self.operations.slots[id];
        let (Some(schedule), None) = (&operation.schedule, &operation.error) else { return };
        operation.error = Some(error.clone());
        let open = schedule.transfers.iter().zip(&operation.transfers).filter(|(_, it)| it.stage != Stage::Done);
        let holds_offer =
            open.map(|(it, progress)| (it.peer, !it.sends && !it.eager && progress.stage == Stage::Started));
        let mut peers: Vec<_> = holds_offer.collect();
        peers.extend(witness.map(|peer| (peer, false)));
        peers.sort_unstable_by_key(|&(peer, holds_offer)| (peer, !holds_offer));
        peers.dedup_by_key(|(peer, _)| *peer);
        for (peer, holds_offer) in peers {
            if worker.check(peer).is_ok() {
                let mut head = Head::new(wire::ABORT, operation.key, schedule.signature, 0);
                head.flags = if holds_offer { wire::WANTS_ANSWER } else { 0 };
                wire::abort(worker, peer, head, error);
                operation.unanswered.extend(holds_offer.then_some(peer));
            } else if holds_offer {
                operation.memory.abandon();
            }
        }
        let context = operation.key.context;
        self.note_failure(context, error);
        self.operations.wake(id);
    }

    /// Fails an operation that could not be bound, that a peer has aborted, or one of whose ranks is lost.
    #[cold]
    pub(super) fn fail_at_start(&mut self, worker: &mut Worker, id: usize, schedule: &Schedule) {
        let loss = self.loss_among(&schedule.members);
        if let Some(error) = self.operations.slots[id].error.take().or(loss) {
            self.fail(worker, id, &error, None);
        }
    }

    pub(super) fn loss_among(&self, members: &Members) -> Option<Error> {
        self.lost.iter().find(|(peer, _)| members.contains(*peer)).map(|(_, error)| error.clone())
    }

    /// Answers what has come for a call that takes no messages. Gives the call's `error`, or the one that this amounts to.
    #[cold]
    pub(super) fn refuse_early(&mut self, worker: &mut Worker, key: Key, error: Option<Error>) -> Option<Error> {
        let Some(&id) = self.operations.by_key.get(&key) else { return error };
        let mut error = error.or(self.operations.slots[id].error.take());
        if let Some(error) = &error {
            self.note_failure(key.context, error);
        }
        self.replay(worker, id, |collectives, worker, from, head, body| {
            error.get_or_insert(collectives.receive_late(worker, from, head, body.len()));
        });
        self.operations.remove(id);
        error
    }

    #[cold]
    pub(super) fn end_if_drained(&mut self, worker: &mut Worker, id: usize) {
        let operation = &self.operations.slots[id];
        let is_writing = operation.transfers.iter().any(|it| it.stage == Stage::Writing);
        if operation.unanswered.is_empty() && !is_writing && !operation.is_calling {
            self.end(worker, id);
        }
    }

    #[cold]
    pub(super) fn receive_abort(&mut self, worker: &mut Worker, from: Rank, head: &Head, text: &[u8]) {
        if head.flags & wire::WANTS_ANSWER != 0 {
            head.answer(worker, from, wire::ABORTED);
        }
        self.fail_call(worker, head.key, &wire::error_of(head, text));
    }

    /// Fails a call that runs here, or has yet to start.
    #[cold]
    pub(super) fn fail_call(&mut self, worker: &mut Worker, key: Key, error: &Error) {
        let running = self.operations.by_key.get(&key).filter(|&&id| self.operations.slots[id].schedule.is_some());
        match (running, self.find_turn(key)) {
            (Some(&id), _) => self.fail(worker, id, error, None),
            (None, Some((lane, _))) => self.fail_lane(worker, lane, error),
            _ if self.is_past(key) || self.has_started_instance(key) => {}
            _ => _ = self.operations.find_or_add(key).error.get_or_insert_with(|| error.clone()),
        }
    }

    #[cold]
    pub(super) fn receive_aborted(&mut self, from: Rank, head: &Head) {
        if let Some(&id) = self.operations.by_key.get(&head.key) {
            self.operations.slots[id].unanswered.retain(|&peer| peer != from);
            self.operations.wake(id);
        }
    }

    /// Fails an operation that still waits for a block from a peer that has ended its part.
    #[cold]
    pub(super) fn receive_ended(&mut self, worker: &mut Worker, from: Rank, head: &Head) {
        let Some(operation) = self.operations.by_key.get(&head.key).map(|&id| &self.operations.slots[id]) else {
            return;
        };
        let transfer = operation.schedule.as_ref().and_then(|schedule| schedule.find(from, false, head.ordinal));
        if transfer.is_some_and(|transfer| operation.transfers[transfer].stage != Stage::Done) {
            self.fail(worker, operation.id, &has_left(from, head.signature, worker.rank()), None);
        }
    }

    /// Refuses a message for a call that has ended here or takes none: it failed, or the sender's is another.
    #[cold]
    pub(super) fn receive_late(&mut self, worker: &mut Worker, from: Rank, head: &Head, len: usize) -> Error {
        let turn = self.find_turn(head.key).map(|(_, turn)| turn.call.signature());
        let ledger = self.ledgers.get(&head.key.context);
        let own = turn.or_else(|| ledger?.recall(head.key.sequence));
        let error =
            match (own.filter(|own| !own.agrees_with(head.signature)), ledger.and_then(|ledger| ledger.loss.clone())) {
                (Some(own), _) => mismatch(head.key, (worker.rank(), own), (from, head.signature)),
                // The sender has done nothing wrong, and may not have heard of the loss yet.
                (None, Some(loss)) => loss,
                (None, None) => has_left(worker.rank(), head.signature, from),
            };
        if error.kind() != ErrorKind::PeerLost && head.ordinal == 0 && !self.has_failed && turn.is_none() {
            log::warn!("{error}");
        }
        wire::abort(worker, from, Head::new(wire::ABORT, head.key, head.signature, 0), &error);
        self.shared.credit.take(worker, from, head, len);
        error
    }

    #[cold]
    pub(super) fn lose(&mut self, worker: &mut Worker, peer: Rank, error: &Error) {
        if self.lost.iter().all(|(known, _)| *known != peer) {
            self.lost.push((peer, error.clone()));
        }
        let running = self.operations.running().filter(|(_, schedule)| schedule.members.contains(peer));
        let affected: Vec<_> = running.map(|(operation, _)| operation.id).collect();
        let slots = &mut self.operations.slots;
        self.shared.writes.retain(|&(_, id, transfer)| {
            let is_lost = slots[id].schedule.as_ref().is_some_and(|schedule| schedule.transfers[transfer].peer == peer);
            if is_lost {
                slots[id].complete(transfer);
            }
            !is_lost
        });
        for id in affected {
            self.fail(worker, id, error, None);
            let operation = &mut self.operations.slots[id];
            if operation.unanswered.contains(&peer) {
                operation.unanswered.retain(|&other| other != peer);
                operation.memory.abandon();
            }
            // There may be no further pass, if the engine is closing.
            self.end_if_drained(worker, id);
        }
        let lanes = self.busy_lanes.iter().copied().filter(|&id| self.lanes[id].members.contains(peer));
        for id in lanes.collect::<Vec<_>>() {
            self.fail_lane(worker, id, error);
        }
        self.fail_rounds_with(worker, peer, error);
    }
}
