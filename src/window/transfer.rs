//! Accesses to memory that is not mapped: by the fabric's writes and reads, or by messages.

use super::{
    Window, Windows,
    access::{Spot, packed},
    link::{Destination, Link},
    update::Update,
    wire::{Head, Kind, Runs, Single},
};
use crate::{
    Result,
    datatype::{Sink, Source},
    engine::Worker,
    fabric::{Local, Op, Remote},
};
use std::ops::Range;

/// Shorter accesses may wait for the next call, to share its packet.
pub(super) const SHORT: usize = 16 << 10;
/// Behind messages that they must not overtake, shorter accesses travel as messages too: their extra copies cost less
/// than the round trip of a flush.
const GATED: usize = 128 << 10;
/// The most bytes of one packed copy for the NIC.
const STAGE: usize = 512 << 10;
/// The NIC takes a scattered place run by run if its runs are this few, or this long on average. Finer data costs less
/// as messages.
const FEW_RUNS: usize = 256;
const LONG_RUN: usize = 512;

/// The bytes that an access takes from the origin, and those that it gives.
#[derive(Clone, Copy)]
struct Buffers<'a> {
    from: &'a Source,
    /// The operand's bytes for each byte of the window.
    share: usize,
    into: Option<&'a Sink>,
}

impl Spot<'_> {
    pub(super) fn remote(&self, address: u64) -> Remote {
        let region = self.region.expect("the fabric reaches one region");
        Remote { offset: address.wrapping_sub(region.base), ..region }
    }

    /// The address of the first byte, if there are no gaps.
    fn contiguous(&self) -> Option<u64> {
        let offset = self.elements.datatype.contiguous(self.elements.count)?;
        Some(self.elements.address.wrapping_add_signed(offset as i64))
    }
}

#[inline(always)]
pub(super) fn transfer(local: Local, remote: Remote, outward: bool) -> Op<'static> {
    if outward { Op::Write { from: local, to: remote } } else { Op::Read { into: local, from: remote } }
}

/// Starts long operations, which the progress thread takes over if the caller leaves.
fn start_now(worker: &mut Worker) {
    worker.push();
    worker.arm_handover();
}

impl Window {
    /// # Safety
    /// As for [`Window::put`], and the spot holds the bytes, which are not 0.
    #[inline]
    pub(super) unsafe fn write(&self, from: &Source, spot: &Spot<'_>) -> Result<()> {
        // SAFETY: by this function's contract.
        unsafe { self.transfer(Buffers { from, share: 1, into: None }, from.len(), spot) }
    }

    /// # Safety
    /// As for [`Window::get`], and both the buffer and the spot hold `len > 0` bytes.
    #[inline]
    pub(super) unsafe fn read(&self, into: &Sink, len: usize, spot: &Spot<'_>) -> Result<()> {
        // SAFETY: by this function's contract.
        unsafe { self.transfer(Buffers { from: &into.as_source(), share: 0, into: Some(into) }, len, spot) }
    }

    unsafe fn transfer(&self, buffers: Buffers<'_>, len: usize, spot: &Spot<'_>) -> Result<()> {
        let (target, outward) = (spot.target, buffers.into.is_none());
        let head = Head::new(if outward { Kind::Put } else { Kind::Get });
        // SAFETY: the caller vouches for the buffer, and the spot lies in a registered region.
        unsafe {
            if let (Some(first), Some(address), Some(_)) =
                (buffers.from.as_contiguous(), spot.contiguous(), spot.region)
            {
                let op = transfer(Local::new(first, len), spot.remote(address), outward);
                let span = address..address.wrapping_add(len as u64);
                let post = |link: &mut Link, worker: &mut Worker| {
                    link.post_transfer(worker, op, span.clone());
                    if len > SHORT {
                        start_now(worker);
                    }
                };
                // If the access cannot go at once, the answer says whether the target's CPU is involved anyway.
                let held_back = self.with_link(target, |link, worker| {
                    if link.may_go_directly(worker, &span) {
                        post(link, worker);
                        return None;
                    }
                    Some(!link.is_open() || self.needs_target_cpu(link, worker))
                })?;
                match held_back {
                    None => return Ok(()),
                    Some(true) if len <= GATED => {}
                    Some(_) => return self.reach(target, Link::flush).and_then(|()| self.with_link(target, post)),
                }
            } else if self.suits_nic(len, spot) {
                if !self.with_link(target, |link, worker| link.may_go_directly(worker, &spot.elements.span()))? {
                    self.reach(target, Link::flush)?;
                }
                return self.transfer_runs(buffers, len, spot);
            }
            self.send(head, buffers, 0..len, 1, spot)
        }
    }

    fn suits_nic(&self, len: usize, spot: &Spot<'_>) -> bool {
        let mut runs = 0;
        self.routes.offloaded && spot.region.is_some() && self.members.targets[spot.target].control().is_none() && {
            spot.elements.each_run(0..len, |_, _| runs += 1);
            runs <= FEW_RUNS.max(len / LONG_RUN)
        }
    }

    /// Whether it is the target's CPU that carries out some of the unflushed changes.
    pub(super) fn needs_target_cpu(&self, link: &mut Link, worker: &Worker) -> bool {
        link.unflushed(worker).has_messages() || !self.routes.offloaded || !worker.is_network(link.rank)
    }

    /// A write or a read for each run of the target. A scattered origin goes through packed copies.
    unsafe fn transfer_runs(&self, Buffers { from, into, .. }: Buffers<'_>, len: usize, spot: &Spot<'_>) -> Result<()> {
        let step = if spot.contiguous().is_some() || from.as_contiguous().is_none() { STAGE } else { 16 * STAGE };
        for skip in (0..len).step_by(step) {
            let len = step.min(len - skip);
            let mut copy = from.as_contiguous().is_none().then(|| vec![0; len]);
            if let (Some(copy), None) = (&mut copy, into) {
                // SAFETY: the caller lends the buffer.
                unsafe { from.read(skip, copy) };
            }
            let in_place = || from.as_contiguous().unwrap_or_default().wrapping_add(skip);
            let mut next = copy.as_mut().map_or_else(in_place, |copy| copy.as_mut_ptr().cast_const());
            self.with_link(spot.target, |link, worker| {
                if into.is_none() {
                    link.change(worker).add_range(spot.elements.span());
                }
                spot.elements.each_run(skip..skip + len, |address, len| {
                    let op = transfer(Local::new(next, len), spot.remote(address), into.is_none());
                    // SAFETY: the run is checked, and the local bytes are lent or kept by the link.
                    unsafe { link.post(worker, false, op) };
                    next = next.wrapping_add(len);
                });
                if let Some(copy) = copy {
                    link.stage(copy, into.map(|sink| Destination { sink: sink.clone(), skip, len }));
                }
                start_now(worker);
            })?;
        }
        Ok(())
    }

    /// # Safety
    /// The buffers and the spot hold these bytes, and `into` is lent until the operation is complete.
    pub(super) unsafe fn update_by_message(
        &self,
        update: &Update,
        from: &Source,
        into: Option<&Sink>,
        bytes: Range<usize>,
        spot: &Spot<'_>,
    ) -> Result<()> {
        let buffers = Buffers { from, share: update.operand_len(1), into };
        // SAFETY: by this function's contract.
        unsafe { self.send(update.head(into.is_some()), buffers, bytes, update.primitive.size(), spot) }
    }

    /// Sends an access as messages, cut at multiples of `unit`.
    unsafe fn send(
        &self,
        head: Head,
        buffers: Buffers<'_>,
        bytes: Range<usize>,
        unit: usize,
        spot: &Spot<'_>,
    ) -> Result<()> {
        let (Buffers { from, share, into }, mut skip) = (buffers, bytes.start);
        let (mut list, mut scratch, mut body) = (Vec::new(), Vec::new(), Vec::new());
        let room = self.message_room(spot.target, bytes.len());
        while skip < bytes.end {
            let (len, run) = match spot.contiguous() {
                Some(address) => {
                    let len = (bytes.end - skip).min(room / unit * unit);
                    (len, Some(Runs::one(address + skip as u64, len)))
                }
                None => (spot.elements.cut(skip..bytes.end, unit, room, &mut list), None),
            };
            // SAFETY: the caller lends the buffer.
            let mut operand = unsafe { packed(from, skip, share * len, &mut scratch) };
            if run.is_none() {
                body.clear();
                body.extend_from_slice(bytemuck::cast_slice(&list));
                body.extend_from_slice(operand);
                operand = &body;
            }
            let mut head = head;
            head.runs = list.len() as u32;
            let reply = into.map(|sink| Destination { sink: sink.clone(), skip, len });
            self.with_link(spot.target, |link, worker| {
                if reply.is_none() {
                    link.change(worker).add_message();
                }
                link.send(worker, head, run, operand, reply);
            })?;
            skip += len;
        }
        // An access to several regions of a dynamic window must not be overtaken by a later one that maps one of them.
        if spot.region.is_none() { self.reach(spot.target, Link::flush) } else { Ok(()) }
    }

    /// The bytes of a message after its head. The engine is asked only if `len` bytes may not fit.
    fn message_room(&self, target: usize, len: usize) -> usize {
        const LEAST: usize = 4096;
        let ask =
            || self.engine.with_held(|_: &mut Windows, worker| worker.capabilities(self.peer(target)).max_message);
        (if len <= LEAST / 2 { LEAST } else { ask() }) - size_of::<Single>()
    }
}
