//! Long runs of a round that has slots, on a network whose receiver aims writes.
//!
//! ```text
//! sender    AIM, write, LANDED ->
//! ```
//!
//! If the receiver has started the round, it aims the write at the program's buffer, which saves the copy from the slot.
//! It makes the log's entry itself, because only a message is sure to follow an aimed write.

use super::wire::{self, Entry, Run, tell};
use crate::{
    Rank, Result,
    engine::{Block, SequenceNumber, Worker},
    error::{ensure, error},
    fabric::{Local, Region, Remote},
};
use std::{collections::VecDeque, sync::atomic::Ordering};

/// A shorter run is copied sooner than it is announced.
const SHORTEST: usize = 16 << 10;

/// Whether a run of `len` bytes for `peer` travels this way.
#[inline]
pub(super) fn suits(worker: &Worker, peer: Rank, len: usize) -> bool {
    len >= SHORTEST && worker.capabilities(peer).places_from.is_some()
}

/// Sends a run to the request that `peer` knows by `number`.
///
/// # Safety
/// The bytes stay readable until the sequence number is complete.
#[inline(never)]
pub(super) unsafe fn send(
    worker: &mut Worker,
    (peer, number): (Rank, u32),
    run: Run,
    from: Local,
    entry: Entry,
) -> SequenceNumber {
    tell(worker, peer, wire::AIM, number as usize, bytemuck::bytes_of(&run));
    // SAFETY: by this function's contract; the receiver aims at as many bytes.
    unsafe { worker.write(peer, from, Remote::PLACED) };
    tell(worker, peer, wire::LANDED, number as usize, bytemuck::bytes_of(&entry))
}

/// The receiver's side.
#[derive(Default)]
pub(super) struct Landings {
    /// Where the announced run goes, and its first partition if that is in the program's buffer.
    current: Option<(Region, Option<u32>)>,
    /// The first partitions of the runs that lie in the buffer and have yet to be read from the log.
    in_place: VecDeque<u32>,
}

impl Landings {
    /// Aims the peer's next write at `to`.
    ///
    /// # Safety
    /// `to` stays writable until [`Landings::end`] or [`Landings::stop`], and if `in_place` names the run, only until
    /// [`Landings::release_buffer`].
    pub unsafe fn begin(&mut self, worker: &mut Worker, peer: Rank, to: Local, in_place: Option<u32>) -> Result<()> {
        ensure!(self.current.is_none(), Internal, "a run of partitions is announced before the last has landed");
        // SAFETY: by this function's contract.
        self.current = Some((unsafe { worker.place(peer, to) }?, in_place));
        Ok(())
    }

    /// Enters the run that has landed in the log in `block`.
    pub fn end(&mut self, worker: &mut Worker, block: &Block, Entry { offset, value }: Entry) -> Result<()> {
        let (region, in_place) = self.current.take().ok_or_else(|| error!(Internal, "no run was announced"))?;
        worker.deregister(region);
        ensure!(offset.is_multiple_of(8) && offset < block.local().len as u64, Internal, "a log has no entry {offset}");
        self.in_place.extend(in_place);
        // Only the engine reads the log.
        block.word(offset as usize).store(value, Ordering::Relaxed);
        Ok(())
    }

    /// Whether the log's next run, which begins at partition `start`, is in the buffer already.
    #[inline]
    pub fn take_in_place(&mut self, start: usize) -> bool {
        self.in_place.pop_front_if(|first| *first as usize == start).is_some()
    }

    /// Stops a run that is on its way into the program's buffer.
    pub fn release_buffer(&mut self, worker: &mut Worker) {
        if matches!(self.current, Some((_, Some(_)))) {
            self.stop(worker);
        }
    }

    /// Stops any run that is on its way.
    pub fn stop(&mut self, worker: &mut Worker) {
        self.current.take().into_iter().for_each(|(region, _)| worker.deregister(region));
    }
}
