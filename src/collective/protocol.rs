//! The protocol that the engine drives. It passes each packet, pass and loss to the part that it concerns.

use super::{
    executor::{Executor, Unlocked},
    flag::FlagCollectives,
    inquiry::{Inquiries, Pending, Progress},
    memory::Unleased,
    operation::{Ended, Owner},
    persistent::Plans,
    signature::CallId,
    wire::{self, Header, Packet},
    work::Returned,
};
use crate::{
    Error, Rank, Result,
    engine::{Activity, Callback, Channel, Installed, Need, Protocol, Stall, Worker},
    fabric::split,
};
use std::collections::VecDeque;

/// The collective protocol of one rank.
pub struct Collectives {
    pub(super) executor: Executor,
    pub(super) flags: FlagCollectives,
    pub(super) plans: Plans,
    /// The calls in a row that have ended at once.
    pub(super) streak: u32,
    inquiries: Inquiries,
    /// The user-defined reductions that the engine has yet to fetch.
    callbacks: VecDeque<Callback>,
}

#[allow(unsafe_code)]
// SAFETY: no `Rc` leaves it, and the buffers that it points to are lent to it, whichever thread drives it.
unsafe impl Send for Collectives {}

impl Collectives {
    /// Runs the operations that can move. True if anything moved.
    #[inline(never)]
    fn run_operations(&mut self, worker: &mut Worker) -> bool {
        let (ready, streamed) = self.executor.begin_pass(worker);
        for _ in 0..ready {
            let Some(slot) = self.executor.next_ready() else { break };
            if let Some(ended) = self.executor.resume(worker, slot) {
                self.tell_owner(worker, ended);
            }
        }
        ready > 0 || streamed
    }

    fn tell_owner(&mut self, worker: &mut Worker, ended: Ended) {
        match ended.owner {
            Owner::Nobody => {}
            Owner::FlagQueue(id) => self.flags.finish_setup(worker, &mut self.executor, id, ended.error),
            Owner::Plan(id) => self.plans.note_end(worker, &mut self.executor, id, ended),
        }
    }

    /// Hands the engine the steps that run outside the lock. Any thread may run the library's own, but a user-defined
    /// reduction needs a thread of the program.
    #[inline(never)]
    fn hand_over_steps(&mut self, worker: &mut Worker) {
        while let Some((slot, work)) = self.executor.unlocked.pop_front() {
            let step = match work {
                Unlocked::Step(step) => step,
                Unlocked::Register(buffers) => {
                    Self::register_in_task(worker, slot, buffers);
                    continue;
                }
            };
            let then = move |this: &mut Self, worker: &mut Worker, returned: Returned| {
                if let Some(ended) = this.executor.relock(worker, slot, returned) {
                    this.tell_owner(worker, ended);
                }
            };
            if !step.calls_program() {
                worker.run_unlocked(move || step.run(), then);
                continue;
            }
            let operation = self.executor.operation(slot);
            let round = if let Owner::Plan(id) = operation.owner { self.plans.open_round(id) } else { None };
            let request = round.unwrap_or(&operation.completion).clone();
            self.callbacks.push_back(Callback::new(request, operation.starter.thread, move || step.run(), then));
        }
    }

    fn register_in_task(worker: &mut Worker, slot: usize, buffers: Unleased) {
        let registry = worker.memory().registry.clone();
        worker.run_unlocked(
            move || buffers.lease(&registry),
            move |this: &mut Self, worker, leased| {
                if let Some(ended) = this.executor.take_leases(worker, slot, leased) {
                    this.tell_owner(worker, ended);
                }
            },
        );
    }

    /// Whether this rank has started a call for which it has no operation now.
    fn has_started(&self, call: CallId) -> bool {
        self.executor.history.has_made(call) || self.plans.has_started(call)
    }

    #[inline]
    fn receive_transfer(&mut self, worker: &mut Worker, from: Rank, header: &Header, packet: &[u8]) {
        let slot = match self.executor.find(header.call) {
            Some(operation) => operation.slot,
            // The sender of a late partition learns of its round's failure from the partition that failed.
            None if !header.signature.is_partitioned() && self.has_started(header.call) => {
                return self.receive_late(worker, from, header, packet.len() - size_of::<Header>());
            }
            None => self.executor.find_or_add(header.call).slot,
        };
        self.executor.receive(worker, slot, from, header, packet);
    }

    /// Takes a packet for a call that has ended on this rank, or that is a flag collective here.
    #[cold]
    fn receive_late(&mut self, worker: &mut Worker, from: Rank, header: &Header, len: usize) {
        let agrees = self.executor.history.recall(header.call).is_none_or(|own| own.agrees_with(header.signature));
        if agrees && header.packet() == Ok(Packet::ClearToSend) && header.signature.has_spare_room() {
            return header.reply(worker, from, Packet::Ended);
        }
        let queued = self.flags.find(header.call);
        let error = self.executor.refuse(worker, from, header, len, queued.map(|(_, signature)| signature));
        if let Some((queue, _)) = queued {
            self.flags.fail(worker, &mut self.executor, queue, &error);
        }
    }

    /// Fails a call that runs on this rank, or has yet to start.
    #[cold]
    fn fail_call(&mut self, worker: &mut Worker, call: CallId, error: &Error) {
        let running = self.executor.find(call).filter(|operation| operation.schedule().is_some());
        match (running, self.flags.find(call)) {
            (Some(operation), _) => self.executor.fail(worker, operation.slot, error, None),
            (None, Some((queue, _))) => self.flags.fail(worker, &mut self.executor, queue, error),
            _ if self.has_started(call) => self.plans.fail_open_round(worker, &mut self.executor, call, error),
            _ => _ = self.executor.find_or_add(call).error.get_or_insert_with(|| error.clone()),
        }
    }

    /// The calls that this rank has entered and not left, as far as they are `wanted`.
    fn pending(&self, wanted: impl Fn(CallId) -> bool) -> Vec<Pending> {
        let operations = self.executor.running().filter(|(it, _)| wanted(it.call)).map(|(it, schedule)| Pending {
            call: it.call,
            signature: schedule.signature,
            members: schedule.members.clone(),
            awaited: it.awaited().collect(),
        });
        operations.chain(self.flags.pending(&wanted)).collect()
    }

    #[cold]
    fn receive_query(&self, worker: &mut Worker, from: Rank, call: CallId) {
        let progress = match (self.pending(|it| it == call).pop(), self.executor.history.recall(call)) {
            (Some(pending), _) => Progress::Entered(pending.signature, pending.awaited),
            (None, Some(signature)) if call.instance == 0 => Progress::Entered(signature, Vec::new()),
            _ if self.has_started(call) => Progress::Forgotten,
            _ => Progress::NotEntered,
        };
        progress.send(worker, from, call);
    }

    #[cold]
    fn receive_status(&mut self, worker: &mut Worker, from: Rank, header: &Header, body: &[u8]) {
        let pending = self.pending(|it| it == header.call).pop();
        if let Err(mismatch) = self.inquiries.receive(worker, pending, from, header, body) {
            self.fail_call(worker, header.call, &mismatch);
        }
    }
}

impl Installed for Collectives {
    const CHANNEL: Channel = Channel::Collective;

    fn new(worker: &Worker) -> Self {
        let (flags, plans, inquiries, callbacks) = Default::default();
        Self { executor: Executor::new(worker), flags, plans, streak: 0, inquiries, callbacks }
    }
}

impl Protocol for Collectives {
    fn receive(&mut self, worker: &mut Worker, from: Rank, packet: &[u8]) -> Result<()> {
        let (header, body): (Header, _) = split(packet)?;
        match header.packet()? {
            Packet::Data
            | Packet::Acknowledge
            | Packet::ClearToSend
            | Packet::Written
            | Packet::Piece
            | Packet::ReadyToSend => self.receive_transfer(worker, from, &header, packet),
            Packet::Ended => self.executor.receive_ended(worker, from, &header),
            Packet::Withdraw => self.executor.receive_withdraw(header.call),
            Packet::Credit => self.executor.receive_credit(from, &header),
            Packet::Abort => {
                if header.flags & wire::WANTS_REPLY != 0 {
                    header.reply(worker, from, Packet::Aborted);
                }
                self.fail_call(worker, header.call, &header.error(body));
            }
            Packet::Aborted => self.executor.receive_aborted(from, &header),
            Packet::Close => self.flags.note_closed(worker, header.call, 1),
            Packet::AskForSlots | Packet::GrantSlots | Packet::ReturnSlots | Packet::CloseSlots => {
                self.executor.receive_about_slots(worker, from, &header, body)?
            }
            Packet::Query => self.receive_query(worker, from, header.call),
            Packet::Status => self.receive_status(worker, from, &header, body),
        }
        Ok(())
    }

    fn advance(&mut self, worker: &mut Worker) -> Activity {
        let mut moved = self.executor.has_work() && self.run_operations(worker);
        moved |= self.flags.advance(worker, &mut self.executor);
        if !self.executor.unlocked.is_empty() {
            self.hand_over_steps(worker);
            moved = true;
        }
        if self.callbacks.is_empty() { Activity::new(moved, self.is_busy()) } else { Activity::Calls }
    }

    fn next_callback(&mut self) -> Option<Callback> {
        self.callbacks.pop_front()
    }

    #[inline]
    fn is_busy(&self) -> bool {
        self.executor.started + self.flags.busy_queues() + self.plans.open_rounds > 0
    }

    fn is_settled(&self) -> bool {
        self.executor.started + self.flags.busy_queues() == 0
    }

    fn awaited(&self, visit: &mut dyn FnMut(Rank, Need)) {
        self.executor.awaited(visit);
        self.flags.awaited(visit);
    }

    fn describe(&mut self, worker: &mut Worker, stall: &mut Stall) {
        self.plans.describe(stall);
        self.inquiries = Inquiries::start(worker, self.pending(|_| true), stall);
    }

    fn forget_peer(&mut self, peer: Rank) {
        self.executor.forget_credit(peer);
    }

    fn peer_lost(&mut self, worker: &mut Worker, peer: Rank, error: &Error) {
        for ended in self.executor.lose(worker, peer, error) {
            self.tell_owner(worker, ended);
        }
        self.flags.lose(worker, &mut self.executor, peer, error);
        self.plans.lose(worker, &mut self.executor, peer, error);
    }
}
