//! Long data that travels in packets, as fast as its endpoint takes them.
//!
//! Where CPUs copy all data anyway, this is the quickest way for data that has to be worked on. The sender packs each piece
//! into its packet, and the receiver unpacks or reduces it from there. So nothing is staged, and both ranks work at once.

use super::{buffer::SendBuffer, eager};
use crate::{Rank, engine::Worker};
use bytemuck::NoUninit;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// One pass of the engine looks at this many peers at most, and begins no packet after so many bytes.
const PEERS_PER_PASS: usize = 64;
const BYTES_PER_PASS: usize = 64 << 10;
/// The most data in a packet. With its headers, it fills two of TCP's longest segments and no third.
const LONGEST_PIECE: usize = 127 << 10;

struct Stream<H, T> {
    head: H,
    data: SendBuffer,
    sent: usize,
    len: usize,
    token: T,
}

/// The streams that a protocol sends, with headers of the type `H`. Each has a token, which the protocol gets back when the
/// buffer is free again.
pub struct Streams<H, T> {
    /// The streams to each peer, which leave one after another. An emptied queue keeps its memory.
    queues: FxHashMap<Rank, VecDeque<Stream<H, T>>>,
    /// The peers that have a stream, in the order of their turns.
    busy: VecDeque<Rank>,
}

impl<H, T> Default for Streams<H, T> {
    fn default() -> Self {
        Self { queues: FxHashMap::default(), busy: VecDeque::new() }
    }
}

impl<H: NoUninit, T> Streams<H, T> {
    /// Has later passes send the first `len > 0` bytes of `data`, each piece behind `head`.
    pub fn start(&mut self, peer: Rank, head: H, (data, len): (SendBuffer, usize), token: T) {
        let queue = self.queues.entry(peer).or_default();
        self.busy.extend(queue.is_empty().then_some(peer));
        queue.push_back(Stream { head, data, sent: 0, len, token });
    }

    /// Sends some packets, and hands back the tokens of the streams that have ended. True if any packet left.
    #[inline(never)]
    pub fn advance(&mut self, worker: &mut Worker, mut complete: impl FnMut(&mut Worker, T)) -> bool {
        let mut bytes = 0;
        for _ in 0..self.busy.len().min(PEERS_PER_PASS) {
            let Some(peer) = self.busy.pop_front_if(|_| bytes < BYTES_PER_PASS) else { break };
            let queue = self.queues.entry(peer).or_default();
            // Pieces are whole cache lines, and so whole elements of nearly every type.
            let room = (worker.capabilities(peer).max_message - size_of::<H>()).min(LONGEST_PIECE) / 64 * 64;
            while let Some(Stream { head, data, sent, len, .. }) = queue.front_mut().filter(|_| bytes < BYTES_PER_PASS)
            {
                let piece = *sent..(*sent + room).min(*len);
                // If the peer is lost, the protocol ends its streams.
                if !eager::try_send(worker, peer, head, data, piece.clone()) || worker.check(peer).is_err() {
                    break;
                }
                (*sent, bytes) = (piece.end, bytes + piece.len());
                if let Some(stream) = queue.pop_front_if(|stream| stream.sent == stream.len) {
                    complete(worker, stream.token);
                }
            }
            self.busy.extend((!queue.is_empty()).then_some(peer));
        }
        bytes > 0
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.busy.is_empty()
    }

    /// The peers that have a stream.
    pub fn peers(&self) -> impl Iterator<Item = Rank> {
        self.busy.iter().copied()
    }

    /// Hands back the tokens of the streams to a peer that is lost.
    pub fn remove_peer(&mut self, peer: Rank) -> impl Iterator<Item = T> + use<H, T> {
        self.busy.retain(|&other| other != peer);
        self.queues.remove(&peer).into_iter().flatten().map(|stream| stream.token)
    }
}
