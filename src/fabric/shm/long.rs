//! The course of a long read or write on a peer's own memory: through the ring, or by the kernel.

use super::{
    Header, cross_memory,
    kernel::{Copying, Step, Transfer},
    peer::Peer,
    race::{LONG_FROM, Races, Way},
    ring::Reader,
};
use crate::fabric::{Events, Local, Op, Posted, Regions, Remote, RemoteKey};
use std::{
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

/// From this size on, a write does without a target that is not polling. A shorter one is in the ring sooner than the
/// target could be asked.
const WRITE_ALONE_FROM: usize = 128 * 1024;
/// How long the target has to show that it is polling.
const GRACE: Duration = Duration::from_micros(3);
/// For so long the target's last copying counts as progress, so that a caller who pushes a write stays for its signal.
const STAY: Duration = Duration::from_micros(100);

enum Stage {
    /// It takes the ring if the target's pulse leaves this value in time.
    Asking(u64),
    Kernel(Copying),
    /// It waits for room in the ring.
    Ring,
    /// It is in the ring's hands, and is only being timed.
    Draining,
}

struct Long {
    transfer: Transfer,
    serial: u64,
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
pub struct Longs {
    current: Option<Long>,
    /// Cross-memory attach is allowed, and has not failed.
    cross_memory: bool,
    /// The kernel's last copy met one in the other direction, so the next is likely to.
    was_crossed: bool,
    races: Box<Races>,
}

impl Longs {
    pub fn new(cross_memory: bool) -> Self {
        Self { current: None, cross_memory, was_crossed: false, races: Box::default() }
    }

    #[inline(always)]
    pub fn is_under_way(&self) -> bool {
        self.current.is_some()
    }

    pub fn awaits_room(&self) -> bool {
        matches!(self.current, Some(Long { stage: Stage::Ring, .. }))
    }
}

impl Peer {
    /// Takes `op` over for [`Peer::advance_long`], unless it is one for the ring with no more ado.
    #[inline(always)]
    pub(super) fn begin_long(&mut self, op: &Op<'_>, serial: u64) -> bool {
        let transfer = match *op {
            Op::Write { from, to } if from.len >= LONG_FROM => Transfer { local: from, remote: to, outward: true },
            Op::Read { into, from } if into.len >= LONG_FROM => Transfer { local: into, remote: from, outward: false },
            _ => return false,
        };
        self.longs.cross_memory && transfer.remote != Remote::PLACED && self.choose_way(transfer, serial)
    }

    #[inline(never)]
    fn choose_way(&mut self, transfer: Transfer, serial: u64) -> bool {
        let race = self.longs.races.of(transfer.local.len);
        if race.is_ring_starting() {
            self.writer.reconsider();
        }
        let (way, is_timed) = if transfer.outward { race.next() } else { (Way::Ring, false) };
        let stage = if way == Way::Kernel {
            self.begin_copying(transfer)
        } else {
            let pulse = self.header().pulse.load(Ordering::Relaxed);
            match Header::is_attended(pulse) {
                true if is_timed => Stage::Ring,
                false if !transfer.outward || transfer.local.len >= WRITE_ALONE_FROM => Stage::Asking(pulse),
                _ => return false,
            }
        };
        let since = Instant::now();
        self.longs.current = Some(Long { transfer, serial, stage, since, is_timed, waiting_since: None });
        true
    }

    fn begin_copying(&mut self, transfer: Transfer) -> Stage {
        let copying = Copying::begin(transfer, self.writer.share(), self.longs.was_crossed);
        self.longs.was_crossed = self.is_copying();
        Stage::Kernel(copying)
    }

    /// Whether the kernel is copying a write of the peer to this rank.
    fn is_copying(&self) -> bool {
        self.reader.as_ref().is_some_and(|reader| reader.share().is_in_use())
    }

    #[inline]
    pub(super) fn advance_long(&mut self, events: &mut Events) {
        let Some(mut long) = self.longs.current.take() else { return };
        if !self.step(&mut long, events) {
            self.longs.current = Some(long);
        } else if long.is_timed {
            let Transfer { local, remote, .. } = long.transfer;
            self.longs.races.of(local.len).record(remote.address(), local.len, long.since.elapsed());
        }
    }

    /// True when nothing is left to do here.
    fn step(&mut self, long: &mut Long, events: &mut Events) -> bool {
        match &mut long.stage {
            Stage::Asking(pulse) => {
                events.served = true;
                if self.header().pulse.load(Ordering::Relaxed) != *pulse {
                    long.stage = Stage::Ring;
                } else if long.since.elapsed() >= GRACE {
                    (long.stage, long.is_timed) = (self.begin_copying(long.transfer), false);
                }
            }
            Stage::Kernel(copying) => {
                // SAFETY: the operation is pending.
                match unsafe { copying.step(long.transfer, self.attachment, self.writer.share()) } {
                    Step::Moved => events.served = true,
                    Step::Wait => events.served |= long.stays(),
                    Step::Done => {
                        events.completed.push((self.rank, long.serial));
                        self.longs.was_crossed |= self.is_copying();
                        return true;
                    }
                    Step::Refused(cause) => {
                        (long.stage, long.is_timed, events.served) = (Stage::Ring, false, true);
                        self.give_up_cross_memory(&cause);
                    }
                }
            }
            Stage::Ring => {
                // SAFETY: as above.
                match unsafe { self.software.post(&mut self.writer, &long.transfer.op(), long.serial) } {
                    Posted::Retry => return false,
                    Posted::Done => events.completed.push((self.rank, long.serial)),
                    Posted::Pending => {}
                }
                (long.stage, events.served) = (Stage::Draining, true);
                return !long.is_timed;
            }
            Stage::Draining if self.software.is_streaming() => {}
            Stage::Draining => {
                events.served = true;
                return self.writer.is_applied() || !long.stays();
            }
        }
        false
    }

    /// The ring carries all from now on. It needs no permission, takes any kind of memory, and lets a dead peer or a bad
    /// buffer show where it does for short transfers.
    #[cold]
    fn give_up_cross_memory(&mut self, cause: &std::io::Error) {
        if std::mem::take(&mut self.longs.cross_memory) {
            log::info!("{}", cross_memory::refused(self.rank, cause));
        }
    }

    /// Copies a piece of the peer's long write to this rank, if one is free. True if it did.
    #[inline(always)]
    pub fn help(&mut self, regions: &Regions) -> bool {
        self.reader.as_ref().is_some_and(|reader| reader.share().is_open()) && self.take_piece(regions)
    }

    #[inline(never)]
    fn take_piece(&mut self, regions: &Regions) -> bool {
        let Some(share) = self.reader.as_ref().filter(|_| self.longs.cross_memory).map(Reader::share) else {
            return false;
        };
        let copied = share.help(|work| {
            let Ok(to) = regions.resolve(RemoteKey(work.key), work.offset, work.len) else { return false };
            // SAFETY: `resolve` checked the range against live registered memory, and the peer lends the source.
            let copied = unsafe { self.attachment.copy(Local::new(to, work.len as usize), work.source, false) };
            copied.inspect_err(|cause| self.give_up_cross_memory(cause)).is_ok()
        });
        copied == Some(true)
    }
}
