//! How an operation fails.
//!
//! It tells the peers that it still had business with, which fail in turn, so that nobody waits for it. It ends when its
//! writes have left and every peer that holds one of its offers has answered: after that nothing touches its buffers.

use super::{
    operation::{Stage, mismatch},
    protocol::Collectives,
    schedule::Schedule,
    wire::{self, Head},
};
use crate::{Error, ErrorKind, Rank, engine::Port};

/// The kinds of error that keep their kind on the way to a peer.
const KINDS: [ErrorKind; 9] = {
    use ErrorKind::*;
    [Internal, Mismatch, Count, Truncated, Operation, Request, Resources, PeerLost, Settings]
};
const LONGEST_TEXT: usize = 1024;

fn abort(port: &mut Port, peer: Rank, mut head: Head, error: &Error, wants_answer: bool) {
    head.kind = wire::ABORT;
    head.flags = if wants_answer { wire::WANTS_ANSWER } else { 0 };
    head.ordinal = KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or(0) as u32;
    let text = error.to_string();
    port.send(peer, &head, &text.as_bytes()[..text.len().min(LONGEST_TEXT)]);
}

impl Collectives {
    /// Fails a started operation, unless it has failed, and tells `witness` too. It ends in a later pass.
    #[cold]
    pub(super) fn fail(&mut self, port: &mut Port, id: usize, error: &Error, witness: Option<Rank>) {
        let operation = &mut self.operations.slots[id];
        let (Some(schedule), None) = (&operation.schedule, &operation.error) else { return };
        operation.error = Some(error.clone());
        self.has_failed = true;
        let open = schedule.transfers.iter().zip(&operation.transfers).filter(|(_, it)| it.stage != Stage::Done);
        let holds_offer =
            open.map(|(it, progress)| (it.peer, !it.sends && !it.eager && progress.stage == Stage::Started));
        let mut peers: Vec<_> = holds_offer.collect();
        peers.extend(schedule.partners.iter().copied().chain(witness).map(|peer| (peer, false)));
        peers.sort_unstable_by_key(|&(peer, holds_offer)| (peer, !holds_offer));
        peers.dedup_by_key(|(peer, _)| *peer);
        for (peer, holds_offer) in peers {
            if port.check(peer).is_ok() {
                abort(port, peer, Head::new(0, operation.key, schedule.signature, 0), error, holds_offer);
                operation.unanswered.extend(holds_offer.then_some(peer));
            } else if holds_offer {
                operation.memory.abandon();
            }
        }
        self.stop_polling(id);
        self.operations.wake(id);
    }

    /// Fails an operation that could not be bound, that a peer has aborted, or one of whose ranks is lost.
    #[cold]
    pub(super) fn fail_at_start(&mut self, port: &mut Port, id: usize, schedule: &Schedule) {
        let loss = self.lost.iter().find(|(peer, _)| schedule.members.contains(*peer)).map(|(_, error)| error.clone());
        if let Some(error) = self.operations.slots[id].error.take().or(loss) {
            self.fail(port, id, &error, None);
        }
    }

    #[cold]
    pub(super) fn end_if_drained(&mut self, port: &mut Port, id: usize) {
        let operation = &self.operations.slots[id];
        if operation.unanswered.is_empty() && operation.transfers.iter().all(|it| it.stage != Stage::Writing) {
            self.end(port, id);
        }
    }

    #[cold]
    pub(super) fn receive_abort(&mut self, port: &mut Port, from: Rank, head: &Head, text: &[u8]) {
        if head.flags & wire::WANTS_ANSWER != 0 {
            head.answer(port, from, wire::ABORTED);
        }
        if !self.operations.by_key.contains_key(&head.key) && self.is_past(head.key) {
            return;
        }
        let kind = KINDS.get(head.ordinal as usize).unwrap_or(&KINDS[0]);
        let error = Error::new(*kind, String::from_utf8_lossy(text));
        let operation = self.operations.find_or_add(head.key);
        match operation.schedule {
            Some(_) => {
                let id = operation.id;
                self.fail(port, id, &error, None);
            }
            None => _ = operation.error.get_or_insert(error),
        }
    }

    #[cold]
    pub(super) fn receive_aborted(&mut self, from: Rank, head: &Head) {
        if let Some(&id) = self.operations.by_key.get(&head.key) {
            self.operations.slots[id].unanswered.retain(|&peer| peer != from);
            self.operations.wake(id);
        }
    }

    /// Takes a message for a call that has ended here: it failed, or the sender's is another.
    #[cold]
    pub(super) fn receive_late(&mut self, port: &mut Port, from: Rank, head: &Head, len: usize) {
        let own = self.ledgers.get(&head.key.context).and_then(|ledger| ledger.recall(head.key.sequence));
        let error = match own.filter(|&own| own != head.signature) {
            Some(own) => mismatch(head.key, (port.rank(), own), (from, head.signature)),
            None => {
                let (own, call) = (port.rank(), head.signature);
                Error::new(ErrorKind::Count, format_args!("{own} has left {call}, where {from} expects more of it"))
            }
        };
        if error.kind() == ErrorKind::Mismatch && head.ordinal == 0 && !self.has_failed {
            log::warn!("{error}");
        }
        abort(port, from, *head, &error, false);
        self.shared.credit.take(port, from, head, len);
    }

    #[cold]
    pub(super) fn lose(&mut self, port: &mut Port, peer: Rank, error: &Error) {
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
            self.fail(port, id, error, None);
            let operation = &mut self.operations.slots[id];
            if operation.unanswered.contains(&peer) {
                operation.unanswered.retain(|&other| other != peer);
                operation.memory.abandon();
            }
            // There may be no further pass, if the engine is closing.
            self.end_if_drained(port, id);
        }
        self.fail_rounds_with(port, peer, error);
    }
}
