//! One peer's two rings, for a caller that handles a short message itself.

#![allow(unsafe_code)]

use super::{
    peer::Peer,
    ring::{Frame, Writer},
    ring_pair::RingPair,
};
use crate::fabric::{NextCells, software::MESSAGE};

/// A run of messages gives the room of longer ones back at once, and that of others when the ring is empty.
const SHORT: usize = 1024;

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
        self.try_write(
            #[inline(always)]
            |writer| writer.send(MESSAGE, head, body),
        )
    }

    /// As [`LocalPeer::try_send`], for a body of `len` bytes that `fill` writes in its place.
    #[inline(always)]
    pub fn try_send_with(&mut self, head: &[u8], len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        self.try_write(|writer| writer.send_with(MESSAGE, head, len, fill))
    }

    #[inline(always)]
    fn try_write(&mut self, write: impl FnOnce(&mut Writer) -> bool) -> bool {
        let peer = &mut *self.peer;
        let sent = !peer.is_streaming() && write(&mut peer.rings.writer);
        self.next_cells.note(peer.rings.rank, peer.rings.writer.next_cell());
        peer.wake_if_asleep();
        sent
    }

    /// Polls up to `polls` times for the next frame, and consumes it if it is a message for which `take` returns a value.
    #[inline(always)]
    pub fn try_receive<R>(&mut self, polls: u32, take: impl FnOnce(&[u8]) -> Option<R>) -> Option<R> {
        let RingPair { reader: Some(reader), writer, .. } = &mut self.peer.rings else { return None };
        let mut after = reader.poll(polls).then(|| reader.clone())?;
        let Ok(Frame { kind: MESSAGE, bytes, units }) = after.take(writer) else { return None };
        // SAFETY: the frame stays in place until it is released.
        let answer = take(unsafe { &*bytes })?;
        *reader = after;
        reader.release();
        writer.inherit(units);
        Some(answer)
    }

    /// Consumes messages for as long as `take` accepts them. When the ring is empty, it polls `patience()` more times.
    #[inline(always)]
    pub fn receive_while(&mut self, mut patience: impl FnMut() -> u32, mut take: impl FnMut(&[u8]) -> Option<()>) {
        let RingPair { reader: Some(reader), writer, .. } = &mut self.peer.rings else { return };
        let mut at = reader.clone();
        while at.is_ready() || {
            at.release();
            at.poll(patience())
        } {
            let mut after = at.clone();
            let Ok(Frame { kind: MESSAGE, bytes, units }) = after.take(writer) else { break };
            // SAFETY: the frame stays in place until it is released.
            let Some(()) = take(unsafe { &*bytes }) else { break };
            at = after;
            writer.inherit(units);
            if bytes.len() > SHORT {
                at.release();
            }
        }
        at.release();
        *reader = at;
    }
}
