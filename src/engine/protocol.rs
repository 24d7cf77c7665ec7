//! What the engine asks of a protocol.

use super::{Callback, Worker};
use crate::{Error, Rank, Result};
use std::any::Any;

/// The first byte of every message, which names the protocol that it is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Channel {
    Engine,
    Message,
    Collective,
    Partitioned,
    Window,
}

/// The result of advancing a protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// Nothing is pending. It is not advanced again until a call or a message reaches it.
    Idle,
    /// Something is pending, and nothing moved.
    Waiting,
    /// Something moved.
    Moved,
    /// Something moved, and [`Protocol::next_callback`] has code of the program to run.
    Calls,
}

impl Activity {
    #[inline]
    pub fn new(moved: bool, busy: bool) -> Self {
        match (moved, busy) {
            (true, _) => Self::Moved,
            (false, true) => Self::Waiting,
            (false, false) => Self::Idle,
        }
    }
}

/// Why an operation waits for a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Need {
    /// The peer's engine has something to do for it now, so the peer is woken. Use this sparingly, because a wake-up
    /// takes CPU time from a rank that computes.
    Service,
    /// The peer's program has yet to make the matching call. The peer is only checked for life.
    Arrival,
}

/// The lines of a stall report.
#[derive(Debug, Default)]
pub struct Stall {
    pub(super) lines: Vec<String>,
    pub(super) is_cause: bool,
}

impl Stall {
    /// Says what this rank waits for. In a large job only a few ranks print such lines.
    pub fn waits(&mut self, line: String) {
        self.lines.push(line);
    }

    /// Says what this rank itself has failed to do. Any rank prints that.
    pub fn causes(&mut self, line: String) {
        self.lines.insert(0, line);
        self.is_cause = true;
    }
}

/// A state machine that the engine runs under its lock.
///
/// It must not block, call the engine or the program, or drop anything whose `Drop` does.
pub trait Protocol: Any + Send {
    /// Handles a message, channel byte included. An error loses the peer.
    fn receive(&mut self, worker: &mut Worker, from: Rank, message: &[u8]) -> Result<()>;

    /// Looks at flags and sequence numbers and posts what has become possible. It runs in every pass of a waiter while the
    /// protocol is busy, so its cost must not grow with the operations that cannot move.
    fn advance(&mut self, worker: &mut Worker) -> Activity;

    /// Hands over code of the program that an operation waits for.
    fn next_callback(&mut self) -> Option<Callback> {
        None
    }

    /// Whether anything is pending. The progress thread ticks while it is.
    fn is_busy(&self) -> bool;

    /// Whether this rank may leave the job. It may not while an operation whose request was freed is still running.
    fn is_settled(&self) -> bool;

    /// Names the peers that pending operations wait for. Called only when a wait grows long.
    fn awaited(&self, visit: &mut dyn FnMut(Rank, Need));

    /// Whether an operation waits for any of so many peers that [`Protocol::awaited`] does not name them. The ranks then
    /// check each other for life.
    fn awaits_anyone(&self) -> bool {
        false
    }

    /// Says what the pending operations wait for, once per stall. It may ask peers, and [`super::Health::report`] later.
    fn describe(&mut self, worker: &mut Worker, stall: &mut Stall);

    /// Fails every operation that depends on `peer`, whose sequence numbers will never complete. It is called again
    /// after any later post to that peer.
    fn peer_lost(&mut self, worker: &mut Worker, peer: Rank, error: &Error);

    /// Forgets what it has counted for a peer of another job that has disconnected. The name may be used again.
    fn forget_peer(&mut self, _peer: Rank) {}
}

/// A protocol with a place in the engine.
pub trait Installed: Protocol {
    const CHANNEL: Channel;

    fn new(worker: &Worker) -> Self;
}
