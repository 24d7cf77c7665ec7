//! The course of a long read or write on a peer's own memory: through the ring, or by the kernel.

#![allow(unsafe_code)]

use super::{
    cross_memory::{self, Attachment},
    header::Pulse,
    kernel::{Copying, Step, Transfer},
    race::{LONG_FROM, Races, Way},
    ring::Reader,
    ring_pair::RingPair,
};
use crate::{
    Rank,
    fabric::{Events, Local, Op, Posted, Regions, Remote, RemoteKey},
};
use std::time::{Duration, Instant};

/// From this size on, a write does without a target that is not polling. A shorter one is in the ring sooner than the
/// target could be asked.
const WRITE_ALONE_FROM: usize = 128 * 1024;
/// How long the target has to show that it is polling.
const GRACE: Duration = Duration::from_micros(3);
/// For so long the target's last copying counts as progress, so that a caller who pushes a write stays for its signal.
const STAY: Duration = Duration::from_micros(100);

enum Stage {
    /// It takes the ring if the target's pulse leaves this value in time.
    Asking(Pulse),
    Kernel(Copying),
    /// It waits for room in the ring.
    Ring,
    /// It is in the ring's hands, and is only being timed.
    Draining,
}

struct Long {
    transfer: Transfer,
    sequence: u64,
    stage: Stage,
    since: Instant,
    is_timed: bool,
    /// When this rank had done its part.
    waiting_since: Option<Instant>,
}

impl Long {
    fn stays(&mut self) -> bool {
        self.waiting_since.get_or_insert_with(Instant::now).elapsed() < STAY
    }
}

/// A rank's long transfers with one peer.
pub struct LongTransfers {
    current: Option<Long>,
    attachment: Attachment,
    /// Cross-memory attach is allowed, and has not failed.
    cross_memory: bool,
    /// The kernel's last copy met one in the other direction, so the next is likely to.
    was_crossed: bool,
    races: Box<Races>,
}

impl LongTransfers {
    pub fn new(attachment: Attachment, cross_memory: bool) -> Self {
        Self { current: None, attachment, cross_memory, was_crossed: false, races: Box::default() }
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
        self.cross_memory && transfer.remote != Remote::PLACED && self.choose_way(rings, transfer, sequence)
    }

    #[inline(never)]
    fn choose_way(&mut self, rings: &mut RingPair, transfer: Transfer, sequence: u64) -> bool {
        let race = self.races.of(transfer.local.len);
        if race.is_ring_starting() {
            rings.writer.reconsider();
        }
        let (way, is_timed) = if transfer.outward { race.next() } else { (Way::Ring, false) };
        let stage = if way == Way::Kernel {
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
        let copying = Copying::begin(transfer, rings.writer.share(), self.was_crossed);
        self.was_crossed = rings.is_peer_copying();
        Stage::Kernel(copying)
    }

    #[inline]
    pub fn advance(&mut self, rings: &mut RingPair, events: &mut Events) {
        let Some(mut long) = self.current.take() else { return };
        if !self.step(rings, &mut long, events) {
            self.current = Some(long);
        } else if long.is_timed {
            let Transfer { local, remote, .. } = long.transfer;
            self.races.of(local.len).record(remote.address(), local.len, long.since.elapsed());
        }
    }

    /// Moves the transfer on, and returns whether it has left this type's care.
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
            Stage::Kernel(copying) => {
                // SAFETY: the operation is pending.
                match unsafe { copying.step(long.transfer, self.attachment, rings.writer.share()) } {
                    Step::Moved => events.served = true,
                    Step::Wait => events.served |= long.stays(),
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
                match unsafe { rings.software.post(&mut rings.writer, &long.transfer.op(), long.sequence) } {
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
                return rings.writer.is_applied() || !long.stays();
            }
        }
        false
    }

    /// Sends every later transfer through the ring, which needs no permission and takes any kind of memory. A dead peer
    /// or a bad buffer then shows in the same way as for a short transfer.
    #[cold]
    fn give_up_cross_memory(&mut self, peer: Rank, cause: &std::io::Error) {
        if std::mem::take(&mut self.cross_memory) {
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
        let Some(share) = rings.reader.as_ref().filter(|_| self.cross_memory).map(Reader::share) else {
            return false;
        };
        let copied = share.help(|work| {
            let Ok(to) = regions.resolve(RemoteKey(work.key), work.offset, work.len) else { return false };
            // SAFETY: `resolve` checked the range against live registered memory, and the peer lends the source.
            let copied = unsafe { self.attachment.copy(Local::new(to, work.len as usize), work.source, false) };
            copied.inspect_err(|cause| self.give_up_cross_memory(rings.rank, cause)).is_ok()
        });
        copied == Some(true)
    }
}
