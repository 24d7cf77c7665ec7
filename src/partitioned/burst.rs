//! Tells when large partitions are marked so close together that a transfer for each would cost more than it gains.

use crate::{engine::Engine, fabric::Capabilities};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// A mark that follows the start or another mark within this many nanoseconds is part of a burst.
const GAP: u64 = 2000;
/// Where each transfer takes the marking thread through the kernel, for some ten microseconds, partitions are held over
/// longer gaps too. That ends once they add up to these bytes, whose copying outweighs the call.
const GAP_IN_KERNEL: u64 = 100_000;
const WORTH_A_CALL: usize = 256 << 10;

/// The recent marks of one send. All of it is only a hint.
pub struct Burst {
    /// When the last start or mark returned, in nanoseconds.
    last_call: AtomicU64,
    /// The marks that are held, and how many may be held over the longer gaps.
    held: AtomicUsize,
    most_held: usize,
}

impl Burst {
    /// For partitions of `size > 0` bytes. `None` if a transfer costs so little that each may leave at once.
    pub fn new(capabilities: &Capabilities, size: usize) -> Option<Self> {
        let most_held = if capabilities.cpu_per_packet { (WORTH_A_CALL - 1) / size } else { 0 };
        let is_costly = capabilities.mapped_memory || capabilities.cpu_per_packet;
        is_costly.then(|| Self { last_call: 0.into(), held: 0.into(), most_held })
    }

    /// Whether this mark is held. If the program then stays away, the progress thread sends it.
    #[inline]
    pub fn holds(&self, engine: &Engine) -> bool {
        let held = self.held.load(Relaxed);
        self.held.store(held + 1, Relaxed);
        let gap = if held < self.most_held { GAP_IN_KERNEL } else { GAP };
        (engine.now().as_nanos() as u64) < self.last_call.load(Relaxed) + gap
    }

    /// Notes that a start or a mark returns, and whether anything is still held.
    #[inline]
    pub fn note_call(&self, engine: &Engine, is_holding: bool) {
        self.last_call.store(engine.now().as_nanos() as u64, Relaxed);
        if !is_holding {
            self.held.store(0, Relaxed);
        }
    }
}
