//! A long read or write on memory that a local peer's program owns, through the ring or by cross-memory attach.
//!
//! 1. A write takes the method that its selector names, and a read starts with the ring.
//! 2. The ring needs the target's CPU. If the target does not poll within [`GRACE`], the kernel copies instead.
//! 3. If the kernel refuses, this transfer and all later ones take the ring.

#![allow(unsafe_code)]

use super::{
    cross_memory::{self, Attachment},
    header::Pulse,
    kernel::{Copying, Step, Transfer},
    method::{LONG_FROM, Method, Selectors},
    ring_pair::RingPair,
};
use crate::{
    Rank,
    fabric::{Events, Local, Op, Posted, Regions, Remote, RemoteKey},
};
use std::time::{Duration, Instant};

/// From this size on, the kernel copies a write whose target is not polling. A shorter write is in the ring sooner than
/// this rank could find out whether the target polls.
const WRITE_ALONE_FROM: usize = 128 * 1024;
/// How long the target has to show that it is polling.
const GRACE: Duration = Duration::from_micros(3);
/// Waiting for the target's last copy counts as progress for this long. A caller that polls while things move then stays
/// to post the signal behind the write.
const STAY: Duration = Duration::from_micros(100);

enum Stage {
    /// It takes the ring if the target's pulse changes from this value in time.
    Asking(Pulse),
    Kernel(Copying, Attachment),
    /// It waits for room in the ring.
    Ring,
    /// It has been posted to the ring, and is only being timed.
    Draining,
}

struct Long {
    transfer: Transfer,
    sequence: u64,
    stage: Stage,
    since: Instant,
    is_timed: bool,
    /// Since when this rank has only been waiting for the target.
    waiting_since: Option<Instant>,
}

impl Long {
    fn is_worth_waiting(&mut self) -> bool {
        self.waiting_since.get_or_insert_with(Instant::now).elapsed() < STAY
    }
}

/// A rank's long transfers with one peer.
pub struct LongTransfers {
    current: Option<Long>,
    /// `None` if cross-memory attach is not allowed, or has failed.
    attachment: Option<Attachment>,
    /// The peer was copying in the other direction during the kernel's last copy, so it is likely to be busy again.
    was_crossed: bool,
    selectors: Box<Selectors>,
}

impl LongTransfers {
    pub fn new(attachment: Option<Attachment>) -> Self {
        Self { current: None, attachment, was_crossed: false, selectors: Box::default() }
    }

    #[inline(always)]
    pub fn is_under_way(&self) -> bool {
        self.current.is_some()
    }

    pub fn awaits_room(&self) -> bool {
        matches!(self.current, Some(Long { stage: Stage::Ring, .. }))
    }

    /// Takes `op` over for [`LongTransfers::advance`]. Returns false if the caller should simply put it in the ring.
    #[inline(always)]
    pub fn begin(&mut self, rings: &mut RingPair, op: &Op<'_>, sequence: u64) -> bool {
        let transfer = match *op {
            Op::Write { from, to } if from.len >= LONG_FROM => Transfer { local: from, remote: to, outward: true },
            Op::Read { into, from } if into.len >= LONG_FROM => Transfer { local: into, remote: from, outward: false },
            _ => return false,
        };
        self.attachment.is_some() && transfer.remote != Remote::PLACED && self.choose_method(rings, transfer, sequence)
    }

    #[inline(never)]
    fn choose_method(&mut self, rings: &mut RingPair, transfer: Transfer, sequence: u64) -> bool {
        let selector = self.selectors.of(transfer.local.len);
        if selector.is_ring_starting() {
            rings.writer.retime_copies();
        }
        let (method, is_timed) = if transfer.outward { selector.next() } else { (Method::Ring, false) };
        let stage = if method == Method::Kernel {
            self.begin_copying(rings, transfer)
        } else {
            let pulse = rings.header.pulse();
            match pulse.is_polling() {
                true if is_timed => Stage::Ring,
                false if !transfer.outward || transfer.local.len >= WRITE_ALONE_FROM => Stage::Asking(pulse),
                _ => return false,
            }
        };
        let since = Instant::now();
        self.current = Some(Long { transfer, sequence, stage, since, is_timed, waiting_since: None });
        true
    }

    fn begin_copying(&mut self, rings: &RingPair, transfer: Transfer) -> Stage {
        let Some(attachment) = self.attachment else { return Stage::Ring };
        let copying = Copying::begin(transfer, rings.writer.share(), self.was_crossed);
        self.was_crossed = rings.is_peer_copying();
        Stage::Kernel(copying, attachment)
    }

    #[inline]
    pub fn advance(&mut self, rings: &mut RingPair, events: &mut Events) {
        let Some(mut long) = self.current.take() else { return };
        if !self.step(rings, &mut long, events) {
            self.current = Some(long);
        } else if long.is_timed {
            let Transfer { local, remote, .. } = long.transfer;
            self.selectors.of(local.len).record(remote.address(), local.len, long.since.elapsed());
        }
    }

    /// Moves the transfer on, and returns whether nothing is left to do for it here.
    fn step(&mut self, rings: &mut RingPair, long: &mut Long, events: &mut Events) -> bool {
        match &mut long.stage {
            Stage::Asking(pulse) => {
                events.served = true;
                if rings.header.pulse() != *pulse {
                    long.stage = Stage::Ring;
                } else if long.since.elapsed() >= GRACE {
                    (long.stage, long.is_timed) = (self.begin_copying(rings, long.transfer), false);
                }
            }
            Stage::Kernel(copying, attachment) => {
                // SAFETY: the operation is pending.
                match unsafe { copying.step(long.transfer, *attachment, rings.writer.share()) } {
                    Step::Moved => events.served = true,
                    Step::Wait => events.served |= long.is_worth_waiting(),
                    Step::Done => {
                        events.completed.push((rings.rank, long.sequence));
                        self.was_crossed |= rings.is_peer_copying();
                        return true;
                    }
                    Step::Refused(cause) => {
                        (long.stage, long.is_timed, events.served) = (Stage::Ring, false, true);
                        self.give_up_cross_memory(rings.rank, &cause);
                    }
                }
            }
            Stage::Ring => {
                // SAFETY: as above.
                match unsafe { rings.post(&long.transfer.op(), long.sequence) } {
                    Posted::Retry => return false,
                    Posted::Done => events.completed.push((rings.rank, long.sequence)),
                    Posted::Pending => {}
                }
                (long.stage, events.served) = (Stage::Draining, true);
                return !long.is_timed;
            }
            Stage::Draining if rings.software.is_streaming() => {}
            Stage::Draining => {
                events.served = true;
                return rings.writer.is_applied() || !long.is_worth_waiting();
            }
        }
        false
    }

    /// Sends every later transfer through the ring, which needs no permission and takes any kind of memory. A dead peer
    /// or a bad buffer then shows in the same method as for a short transfer.
    #[cold]
    fn give_up_cross_memory(&mut self, peer: Rank, cause: &std::io::Error) {
        if self.attachment.take().is_some() {
            log::info!("{}", cross_memory::refused(peer, cause));
        }
    }

    /// Copies a piece of the peer's long write to this rank, if one is free. Returns whether it did.
    #[inline(always)]
    pub fn help(&mut self, rings: &RingPair, regions: &Regions) -> bool {
        rings.reader.as_ref().is_some_and(|reader| reader.share().is_open()) && self.take_piece(rings, regions)
    }

    #[inline(never)]
    fn take_piece(&mut self, rings: &RingPair, regions: &Regions) -> bool {
        let (Some(reader), Some(attachment)) = (&rings.reader, self.attachment) else { return false };
        let copied = reader.share().help(|work| {
            let Ok(to) = regions.resolve(RemoteKey(work.key), work.offset, work.len) else { return false };
            // SAFETY: `resolve` checked the range against live registered memory, and the peer lends the source.
            let copied = unsafe { attachment.copy(Local::new(to, work.len as usize), work.source, false) };
            copied.inspect_err(|cause| self.give_up_cross_memory(rings.rank, cause)).is_ok()
        });
        copied == Some(true)
    }
}
