//! One peer's two rings, for a caller that handles a short message itself.

#![allow(unsafe_code)]

use super::peer::Peer;
use crate::fabric::{
    NextCells, Posted,
    software::{self, Software},
};

/// A connected peer on this host. Messages that pass through here keep their order with all others on its endpoint.
pub struct LocalPeer<'a> {
    pub(super) peer: &'a mut Peer,
    pub(super) next_cells: &'a NextCells,
}

impl LocalPeer<'_> {
    /// Says that this rank's next long copy goes to these mapped bytes, so that they can be prefetched while it waits.
    pub fn prefetch_when_idle(&mut self, start: *const u8, len: usize) {
        self.peer.to_prefetch = start.addr() as u64..(start.addr() + len) as u64;
    }

    /// Sends a message, unless it would have to wait.
    #[inline(always)]
    pub fn try_send(&mut self, head: &[u8], body: &[u8]) -> bool {
        let peer = &mut *self.peer;
        let sent = !peer.is_streaming() && Software::send(&mut peer.rings.writer, head, body) == Posted::Done;
        self.next_cells.note(peer.rings.rank, peer.rings.writer.next_cell());
        peer.wake_if_asleep();
        sent
    }

    /// Polls up to `polls` times for the next frame, and consumes it if it is a message for which `take` returns a value.
    #[inline(always)]
    pub fn try_receive<R>(&mut self, polls: u32, take: impl FnOnce(&[u8]) -> Option<R>) -> Option<R> {
        let reader = self.peer.rings.reader.as_mut()?;
        (0..polls).find(|_| reader.is_ready())?;
        let mut after = reader.clone();
        let (_, bytes) = after.take().ok().filter(|&(kind, _)| kind == software::MESSAGE)?;
        // SAFETY: the frame stays in place until it is released.
        let answer = take(unsafe { &*bytes })?;
        *reader = after;
        reader.release();
        Some(answer)
    }

    /// Consumes messages for as long as `take` accepts them. When the ring is empty, it polls `patience()` more times.
    #[inline(always)]
    pub fn receive_while(&mut self, mut patience: impl FnMut() -> u32, mut take: impl FnMut(&[u8]) -> Option<()>) {
        let Some(reader) = self.peer.rings.reader.as_mut() else { return };
        let mut at = reader.clone();
        while at.is_ready() || {
            at.release();
            (0..patience()).any(|_| at.is_ready())
        } {
            let mut after = at.clone();
            let Ok((software::MESSAGE, bytes)) = after.take() else { break };
            // SAFETY: the frame stays in place until it is released.
            let Some(()) = take(unsafe { &*bytes }) else { break };
            at = after;
        }
        at.release();
        *reader = at;
    }
}
