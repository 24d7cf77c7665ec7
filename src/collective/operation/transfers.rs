//! The transfers of an operation: starting them, and taking their packets.

use super::{Operation, Owner, Progress, Shared, TransferState};
use crate::{
    Error, Rank, Result,
    collective::{
        schedule::{Direction, Schedule, Transfer},
        signature::mismatch,
        slot::{Record, Watch},
        wire::{self, Header, Packet},
        work::combine_received,
    },
    datatype::{Source, copy_bytes},
    engine::Worker,
    error::{ensure, error},
    fabric::split,
    transfer::{ClearToSend, Method, SendBuffer, SendBytes, eager, rendezvous},
};
use std::sync::atomic::Ordering;

const OTHER_SETTINGS: &str = "have different `collective` settings, or differ on the length of a block";

#[cold]
fn wrong_length(schedule: &Schedule, sender: Rank, sent: usize, receiver: Rank, expected: usize) -> Error {
    let call = schedule.signature;
    if sent > expected {
        return error!(
            Truncated,
            "in {call}, {sender} sends {receiver} more than the {expected} bytes that it expects"
        );
    }
    error!(Count, "in {call}, {sender} sends {sent} bytes, but {receiver} expects {expected}")
}

impl Operation {
    /// Ends a transfer that has received `len` bytes.
    #[inline]
    fn complete_receive(&mut self, id: usize, transfer: &Transfer, len: usize) {
        if len < transfer.span.len
            && let Some(work) = self.memory.preserve(transfer.span.part(len..transfer.span.len))
        {
            // SAFETY: the span is this transfer's, and the peer has finished writing to it.
            unsafe { work.run(None, self.starter.float_mode) };
        }
        self.complete(id);
    }

    #[inline]
    fn header(&self, packet: Packet, schedule: &Schedule, transfer: &Transfer) -> Header {
        Header::new(packet, self.call, schedule.signature, transfer.index)
    }

    #[inline]
    pub(super) fn start(
        &mut self,
        worker: &mut Worker,
        shared: &mut Shared,
        schedule: &Schedule,
        id: usize,
    ) -> Result<()> {
        use {Direction::*, Method::Eager, TransferState::*};
        let transfer = &schedule.transfers[id];
        let (Progress { state, received, stored_at }, len) = (self.transfers[id], transfer.span.len as u64);
        self.transfers[id].state = Started;
        match (transfer.direction, transfer.method, state) {
            (Send, Eager, _) => self.send_eagerly(worker, shared, schedule, id),
            (Send, _, Stored) => self.write(worker, shared, schedule, id, split(&self.stored[stored_at..])?.0),
            // If the receiver expects a short transfer by mistake, it sends no clear-to-send, and both would wait.
            (Send, _, _) if !schedule.signature.has_length() => {
                let header = self.header(Packet::ReadyToSend, schedule, transfer);
                worker.send(transfer.peer, &header, bytemuck::bytes_of(&len));
            }
            (Receive, _, Stored | StoredWhole) => {
                // SAFETY: no more than the span's length is ever stored, and nothing else uses the span now.
                unsafe {
                    copy_bytes(self.stored[stored_at..].as_ptr(), self.memory.local(transfer.span).ptr, received)
                };
                if state == StoredWhole {
                    self.complete_receive(id, transfer, received);
                }
            }
            (Send, _, _) | (Receive, Eager, _) => {}
            (Receive, _, _)
                if transfer.suits_stream && self.starter.thread.is_none() && self.owner == Owner::Nobody =>
            {
                let header = self.header(Packet::ClearToSend, schedule, transfer);
                worker.send(transfer.peer, &header, bytemuck::bytes_of(&ClearToSend::stream(transfer.span.len)));
            }
            (Receive, _, _) => {
                // If registering fails, no peer knows the buffer, and the abort need not wait for a reply.
                self.transfers[id].state = Idle;
                let body = ClearToSend::whole(
                    self.memory.expose(worker, transfer.span, schedule.registers)?,
                    transfer.span.len,
                );
                let header = self.header(Packet::ClearToSend, schedule, transfer);
                worker.send(transfer.peer, &header, bytemuck::bytes_of(&body));
                self.transfers[id].state = Started;
            }
        }
        Ok(())
    }

    /// The rounds of a plan share one sequence number, so they cannot use slots.
    #[inline(never)]
    pub(super) fn start_with_slots(
        &mut self,
        worker: &mut Worker,
        shared: &mut Shared,
        schedule: &Schedule,
        id: usize,
    ) -> Result<()> {
        let (Transfer { peer, direction, span, .. }, call) = (schedule.transfers[id], self.call);
        if direction == Direction::Send && call.instance == 0 && !schedule.members.is_freed.load(Ordering::Relaxed) {
            // SAFETY: the span lies in a bound buffer, and nothing writes it during this call.
            let data = unsafe { SendBytes::new(self.memory.local(span)) }.as_slice();
            if shared.slots.send(worker, peer, call, schedule.signature, data) {
                self.complete(id);
                return Ok(());
            }
        }
        self.start(worker, shared, schedule, id)?;
        if direction == Direction::Receive
            && call.instance == 0
            && let Some(record) = shared.slots.take(worker, Watch { operation: self.slot, call, peer })
        {
            return self.receive_record(worker, shared, peer, &record);
        }
        Ok(())
    }

    /// Takes the data of a short broadcast from a slot. An error fails the operation.
    pub fn receive_record(
        &mut self,
        worker: &mut Worker,
        shared: &mut Shared,
        from: Rank,
        record: &Record,
    ) -> Result<()> {
        let Some(schedule) = self.schedule() else { return Ok(()) };
        // If the sender's length differs from this rank's, so does its signature.
        let len = schedule.find(from, Direction::Receive, 0).map_or(0, |id| schedule.transfers[id].span.len);
        let mut header = Header::new(Packet::Data, self.call, record.signature, 0);
        header.flags = wire::LAST;
        self.receive(worker, shared, from, &header, &record.data[..len])
    }

    /// A sender without credit still sends, but its transfer then lasts until the receiver has entered. So nothing
    /// deadlocks, and all that can pile up at a receiver is the credit and the data of the sender's pending operations.
    #[inline]
    fn send_eagerly(&mut self, worker: &mut Worker, shared: &mut Shared, schedule: &Schedule, id: usize) {
        let transfer = &schedule.transfers[id];
        let (peer, mut header) = (transfer.peer, self.header(Packet::Data, schedule, transfer));
        // SAFETY: the span lies in a bound buffer, and nothing writes it during this call.
        let data = unsafe { SendBytes::new(self.memory.local(transfer.span)) }.as_slice();
        let mut has_credit = true;
        eager::send_fragments(worker, peer, data, 0..data.len(), |_, len, is_last| {
            header.flags = wire::LAST * u8::from(is_last);
            if !schedule.synchronizes {
                has_credit = has_credit && shared.credits.try_spend(peer, len);
                header.flags |= if has_credit { wire::ON_CREDIT } else { wire::WANTS_REPLY * u8::from(is_last) };
            }
            header
        });
        if has_credit {
            self.complete(id);
        }
    }

    /// Writes a rendezvous transfer into a buffer whose length has been checked.
    fn write(&mut self, worker: &mut Worker, shared: &mut Shared, schedule: &Schedule, id: usize, clear: ClearToSend) {
        let transfer = &schedule.transfers[id];
        if clear.is_stream() {
            let (from, header) = (self.memory.local(transfer.span), self.header(Packet::Piece, schedule, transfer));
            // SAFETY: while the transfer is writing, the operation does not end and no step changes the span.
            let data = unsafe { SendBuffer::new(Source::bytes(from.ptr, from.len)) };
            self.transfers[id].state = TransferState::Writing;
            return shared.streams.start(transfer.peer, header, (data, from.len), (self.slot, id));
        }
        let (header, len) = (self.header(Packet::Written, schedule, transfer), transfer.span.len as u64);
        // SAFETY: while the transfer is writing, the operation does not end and no step changes the span.
        let data = unsafe { SendBytes::new(self.memory.local(transfer.span)) };
        let write = rendezvous::write(worker, transfer.peer, data, clear.to, (&header, bytemuck::bytes_of(&len)));
        match shared.writes.track(worker, transfer.peer, write, (self.slot, id)) {
            Some(_) => self.complete(id),
            None => self.transfers[id].state = TransferState::Writing,
        }
    }

    /// Takes a packet of one of its transfers. An error fails the operation.
    #[inline]
    pub fn receive(
        &mut self,
        worker: &mut Worker,
        shared: &mut Shared,
        from: Rank,
        header: &Header,
        body: &[u8],
    ) -> Result<()> {
        use TransferState::*;
        let (Some(schedule), None) = (&self.schedule().cloned(), &self.error) else { return Ok(()) };
        let (own, call, packet) = (worker.rank(), schedule.signature, header.packet()?);
        if !header.signature.agrees_with(call) {
            return Err(mismatch(self.call, (own, call), (from, header.signature)));
        }
        self.peer_has_entered = true;
        let is_from_receiver = matches!(packet, Packet::ClearToSend | Packet::Acknowledge);
        let direction = if is_from_receiver { Direction::Send } else { Direction::Receive };
        let differs = || error!(Count, "in {call}, {own} and {from} differ on what one sends the other");
        let id = schedule.find(from, direction, header.index).ok_or_else(differs)?;
        let (transfer, progress) = (&schedule.transfers[id], &mut self.transfers[id]);
        let (len, is_eager, allows_short) =
            (transfer.span.len, transfer.method == Method::Eager, call.has_spare_room());
        let fits = |sent: usize, room: usize, allows_short: bool| sent == room || sent < room && allows_short;
        match (packet, progress.state) {
            (Packet::Data, Idle | Stored | Started) => {
                let (start, end) = (progress.received, progress.received + body.len());
                let is_last = header.flags & wire::LAST != 0;
                let has_room = if is_last { fits(end, len, allows_short) } else { end < len };
                if !has_room {
                    return Err(wrong_length(schedule, from, end + usize::from(!is_last), own, len));
                }
                let most = len.min(schedule.eager_limit);
                ensure!(end <= most && (is_eager || allows_short), Settings, "{own} and {from} {OTHER_SETTINGS}");
                progress.received = end;
                if progress.state == Started {
                    self.store(schedule, id, start, body);
                    if is_last {
                        self.complete_receive(id, transfer, end);
                        if !is_eager {
                            header.reply(worker, from, Packet::Withdraw);
                        }
                    }
                } else {
                    if progress.state == Idle {
                        progress.stored_at = self.stored.len();
                        self.stored.resize(self.stored.len() + most, 0);
                    }
                    progress.state = if is_last { StoredWhole } else { Stored };
                    self.stored[progress.stored_at + start..][..body.len()].copy_from_slice(body);
                }
            }
            (Packet::Piece, Started) if transfer.suits_stream && body.len() <= len - progress.received => {
                let (start, end) = (progress.received, progress.received + body.len());
                progress.received = end;
                self.store(schedule, id, start, body);
                if end == len {
                    self.complete(id);
                }
            }
            (Packet::ClearToSend, state) => {
                let clear: ClearToSend = split(body)?.0;
                if !fits(len, clear.len as usize, header.signature.has_spare_room()) {
                    return Err(wrong_length(schedule, own, len, from, clear.len as usize));
                }
                ensure!(!is_eager || clear.len > len as u64, Settings, "{own} and {from} {OTHER_SETTINGS}");
                match state {
                    // The receiver has room for a long block, and takes this short one as it comes.
                    _ if is_eager => {}
                    Started => self.write(worker, shared, schedule, id, clear),
                    Idle => {
                        (progress.state, progress.stored_at) = (Stored, self.stored.len());
                        self.stored.extend_from_slice(body);
                    }
                    _ => return Err(differs()),
                }
            }
            (Packet::ReadyToSend, _) | (Packet::Written, Started) => {
                let sent = split::<u64>(body)?.0 as usize;
                if !fits(sent, len, allows_short) {
                    return Err(wrong_length(schedule, from, sent, own, len));
                }
                ensure!(!is_eager, Settings, "{own} and {from} {OTHER_SETTINGS}");
                if packet == Packet::Written {
                    self.complete_receive(id, transfer, sent);
                }
            }
            (Packet::Acknowledge, Started) if is_eager => self.complete(id),
            _ => return Err(differs()),
        }
        Ok(())
    }

    /// Puts data in the span of a started receive from `start` on, which it fits, or combines it at once.
    #[inline(always)]
    fn store(&mut self, schedule: &Schedule, id: usize, start: usize, data: &[u8]) {
        let address = |span| self.memory.local(span).ptr.wrapping_add(start);
        let combination = schedule.combination(self.next_step, id).filter(|_| self.combined == start);
        // SAFETY: the span is this transfer's until it is done. The schedule has waited for whatever uses the other spans
        // of a combination.
        unsafe {
            if let (Some((other, out, is_left)), Some(reducer)) = (combination, &self.reducer)
                && self
                    .starter
                    .float_mode
                    .run(|| combine_received(reducer, (data, is_left), address(other), address(out)))
            {
                self.combined += data.len();
                if self.combined == schedule.transfers[id].span.len {
                    // The data for the next reduction may come in the same pass.
                    (self.next_step, self.combined) = (self.next_step + 2, 0);
                }
            } else {
                copy_bytes(data.as_ptr(), address(schedule.transfers[id].span), data.len());
            }
        }
    }
}
