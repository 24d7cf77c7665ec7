//! What shared memory needs from the operating system. The simulator supplies its own, and so runs the same backend.

use crate::{
    Rank, Result,
    fabric::{WakeSource, heap::View},
};

/// The host of a rank, on which it finds its local peers.
pub trait Host: Send {
    /// What peers need to open this rank's heap.
    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    /// Opens the heap of a rank of this host, which may be this rank.
    fn open(&self, rank: Rank) -> Result<(View, Box<dyn PeerProcess>)>;

    /// Whether the process of a rank that has not been opened still exists, if that can be told.
    fn exists(&self, rank: Rank) -> Option<bool>;

    /// Answers peers that need this rank's help to open its heap, in case there is no progress thread to do it.
    fn serve_requests(&self) {}

    /// The descriptors on which this rank's progress thread sleeps.
    fn wake_sources(&self) -> Vec<Box<dyn WakeSource>> {
        Vec::new()
    }
}

/// The process of a local peer whose heap is open.
pub trait PeerProcess: Send {
    /// Its number for cross-memory attach, or `None` if the peer is simulated.
    fn pid(&self) -> Option<u32>;

    /// Ends the sleep of its progress thread.
    fn wake(&self);

    fn has_ended(&self) -> bool;
}
