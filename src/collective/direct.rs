//! The fast path of a short blocking collective among the ranks of one host.
//!
//! The caller takes the steps of the schedule itself, and polls the ring of the peer that it waits for. So the call needs no
//! operation, no request and no pass of the engine. It sends the same packets as an operation would. At anything unusual,
//! or if a peer is late, it pauses, and an operation goes on from that step.

#![allow(unsafe_code)]

use super::{
    call::Call,
    memory::Lent,
    operation::{Paused, Shared},
    schedule::{Direction, LocalStep, Schedule, Span, Step},
    signature::CallId,
    wire::{self, Header, Packet},
    work::combine_received,
};
use crate::{
    datatype::{FloatMode, copy_bytes, move_bytes},
    engine::Worker,
    fabric::split,
    transfer::eager,
};

/// A call on the fast path.
struct Run<'a> {
    schedule: &'a Schedule,
    call: Lent<&'a Call>,
    id: CallId,
    polls: u32,
    state: Paused,
}

/// Runs a call whose schedule [is direct](Schedule::is_direct), and for which no packet has come yet. Unless the call has
/// ended, the result says how far it has got.
#[inline(always)]
pub(super) fn run(
    worker: &mut Worker,
    shared: &mut Shared,
    (id, schedule): (CallId, &Schedule),
    call: Lent<&Call>,
    polls: u32,
) -> Option<Paused> {
    let mut run = Run { schedule, call, id, polls, state: Paused::default() };
    if schedule.scratch > 0 {
        // The operation reports the lack of memory.
        let Ok(scratch) = shared.pool.take(worker, schedule.scratch) else { return Some(run.state) };
        run.state.scratch = Some(scratch);
    }
    if run.take_steps(worker, shared).is_none() {
        return Some(run.state);
    }
    run.state.scratch.into_iter().for_each(|scratch| shared.pool.give(worker, scratch));
    None
}

impl Run<'_> {
    #[inline(always)]
    fn address(&self, Span { buffer, offset, .. }: Span) -> *mut u8 {
        let base = match buffer {
            0 => Some(self.state.scratch.as_ref().map_or(std::ptr::dangling_mut(), |block| block.local().ptr)),
            _ => self.call.buffer(buffer).as_contiguous().map(<*const u8>::cast_mut),
        };
        base.expect("a direct schedule has no buffer with gaps").wrapping_add(offset)
    }

    /// `None` pauses the call, here and below.
    #[inline(always)]
    fn take_steps(&mut self, worker: &mut Worker, shared: &mut Shared) -> Option<()> {
        loop {
            let awaited = match self.schedule.steps.get(self.state.next_step) {
                Some(&(Step::Wait(id) | Step::WaitToCombine(id))) if self.state.open >> id & 1 == 1 => id,
                Some(&step) => {
                    self.take(worker, shared, step)?;
                    self.state.next_step += 1;
                    continue;
                }
                None if self.state.open == 0 => return Some(()),
                None => self.state.open.trailing_zeros() as usize,
            };
            self.receive(worker, shared, awaited)?;
        }
    }

    /// Takes a step that need not wait.
    #[inline(always)]
    fn take(&mut self, worker: &mut Worker, shared: &mut Shared, step: Step) -> Option<()> {
        match step {
            Step::Start(id) => {
                match self.schedule.transfers[id].direction {
                    Direction::Send => self.send(worker, shared, id)?,
                    Direction::Receive => self.state.open |= 1 << id,
                }
                self.state.started = id + 1;
            }
            Step::Wait(_) | Step::WaitToCombine(_) => {}
            // SAFETY: the spans lie in the call's buffers, and the schedule has waited for the transfers that use them.
            Step::Local(LocalStep::Copy { from, to }) => unsafe {
                move_bytes(self.address(from), self.address(to), to.len);
            },
            Step::Local(LocalStep::Combine { out, .. }) if self.state.combined == out.len => self.state.combined = 0,
            Step::Local(LocalStep::Combine { left, right, out }) => {
                let (reducer, done) = (self.call.reducer.as_ref()?, std::mem::take(&mut self.state.combined));
                let [left, right, to] = [left, right, out].map(|span| self.address(span).wrapping_add(done));
                // SAFETY: as for a copy. Whole elements have been combined, and whole ones are left.
                FloatMode::current().run(|| unsafe { reducer.combine(left, right, to, out.len - done) });
            }
            _ => return None,
        }
        Some(())
    }

    #[inline(always)]
    fn send(&mut self, worker: &mut Worker, shared: &mut Shared, id: usize) -> Option<()> {
        let transfer = &self.schedule.transfers[id];
        let (peer, len, is_on_credit) = (transfer.peer, transfer.span.len, !self.schedule.synchronizes);
        // The margin pays for the overhead of all packets but the first.
        (!is_on_credit || shared.credits.covers(peer, len + len / 16)).then_some(())?;
        // SAFETY: the span lies in one of the call's buffers, and nothing writes it during this call.
        let data = if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.address(transfer.span), len) } };
        let mut header = Header::new(Packet::Data, self.id, self.schedule.signature, transfer.index);
        eager::send_fragments(worker, peer, data, 0..len, |_, len, is_last| {
            header.flags = (wire::LAST * u8::from(is_last)) | (wire::ON_CREDIT * u8::from(is_on_credit));
            if is_on_credit {
                shared.credits.spend(peer, len);
            }
            header
        });
        Some(())
    }

    /// Takes the next packet from the peer of an open receive. A peer sends its transfers one after another.
    #[inline(always)]
    fn receive(&mut self, worker: &mut Worker, shared: &mut Shared, awaited: usize) -> Option<()> {
        let (transfers, mut earlier) = (&self.schedule.transfers, self.state.open);
        let peer = transfers[awaited].peer;
        while transfers[earlier.trailing_zeros() as usize].peer != peer {
            earlier &= earlier - 1;
        }
        let (header, len) = worker.local_peer(peer)?.try_receive(
            1 + self.polls,
            #[inline(always)]
            |packet| {
                let (header, body) = split::<Header>(packet).ok()?;
                if header.is(Packet::Credit) {
                    shared.credits.refund(peer, header.index);
                } else {
                    self.accept(earlier.trailing_zeros() as usize, &header, body)?;
                }
                Some((header, body.len()))
            },
        )?;
        shared.consume(worker, peer, &header, len);
        Some(())
    }

    /// Takes a packet if it is the next of this receive, and its length is as expected.
    #[inline(always)]
    fn accept(&mut self, id: usize, header: &Header, body: &[u8]) -> Option<()> {
        let (transfer, start) = (&self.schedule.transfers[id], self.state.partial.1);
        let (end, is_last) = (start + body.len(), header.flags & wire::LAST != 0);
        let is_expected = header.is(Packet::Data)
            && (header.call, header.index) == (self.id, transfer.index)
            && header.signature.agrees_with(self.schedule.signature)
            && if is_last { end == transfer.span.len } else { end < transfer.span.len };
        is_expected.then_some(())?;
        let combination = self.schedule.combination(self.state.next_step, id).filter(|_| self.state.combined == start);
        // SAFETY: the bytes lie within the span, which is this transfer's. The schedule has waited for whatever uses the
        // other spans of a combination.
        unsafe {
            if let (Some((other, out, is_left)), Some(reducer)) = (combination, &self.call.reducer)
                && let [other, out] = [other, out].map(|span| self.address(span).wrapping_add(start))
                && FloatMode::current().run(|| combine_received(reducer, (body, is_left), other, out))
            {
                self.state.combined = end;
            } else {
                copy_bytes(body.as_ptr(), self.address(transfer.span).wrapping_add(start), body.len());
            }
        }
        self.state.partial = (id, if is_last { 0 } else { end });
        self.state.open &= !(u64::from(is_last) << id);
        Some(())
    }
}
