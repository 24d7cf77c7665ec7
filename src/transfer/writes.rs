//! Writes that still read their source.

#![allow(unsafe_code)]

use super::buffer::{SendBuffer, SendBytes};
use crate::{
    Rank,
    engine::{SequenceNumber, Worker},
    fabric::Local,
};
use rustc_hash::FxHashMap;
use std::{collections::VecDeque, mem::ManuallyDrop, ops::Range};

/// One pass of the engine looks at the oldest write to at most this many peers.
const PEERS_PER_PASS: usize = 64;

struct Write<T> {
    sequence_number: SequenceNumber,
    token: T,
    /// The packed copy of data with gaps. It is leaked unless the write completes.
    packed: ManuallyDrop<Vec<u8>>,
}

impl<T> Write<T> {
    /// Ends a write that is complete.
    fn finish(self) -> T {
        drop(ManuallyDrop::into_inner(self.packed));
        self.token
    }
}

/// The pending writes of a protocol. Each has a token, which the protocol gets back when the source is free again.
pub struct Writes<T> {
    /// The writes to each peer, oldest first. An emptied queue keeps its memory.
    queues: FxHashMap<Rank, VecDeque<Write<T>>>,
    /// Each peer with a pending write, and the sequence number of its oldest.
    busy: VecDeque<(Rank, SequenceNumber)>,
}

impl<T> Default for Writes<T> {
    fn default() -> Self {
        Self { queues: FxHashMap::default(), busy: VecDeque::new() }
    }
}

impl<T> Writes<T> {
    /// Waits for a sequence number of `peer`. If it is complete already, the token comes back at once.
    #[inline]
    pub fn track(&mut self, worker: &Worker, peer: Rank, sequence_number: SequenceNumber, token: T) -> Option<T> {
        self.add(worker, peer, Write { sequence_number, token, packed: ManuallyDrop::default() })
    }

    /// Lets `write` post a range of `data` to `peer`, and tracks all that it posts. A range with gaps is packed first.
    pub(super) fn post(
        &mut self,
        worker: &mut Worker,
        peer: Rank,
        (data, range): (&SendBuffer, Range<usize>),
        token: T,
        write: impl FnOnce(&mut Worker, SendBytes<'_>) -> SequenceNumber,
    ) -> Option<T> {
        let Some(bytes) = data.contiguous() else {
            return self.post_packed(worker, peer, data.packed(range), token, write);
        };
        let sequence_number = write(worker, bytes.part(range));
        self.track(worker, peer, sequence_number, token)
    }

    /// As [`Writes::post`], for data that has been packed.
    pub fn post_packed(
        &mut self,
        worker: &mut Worker,
        peer: Rank,
        packed: Vec<u8>,
        token: T,
        write: impl FnOnce(&mut Worker, SendBytes<'_>) -> SequenceNumber,
    ) -> Option<T> {
        let packed = ManuallyDrop::new(packed);
        // SAFETY: the entry keeps the copy until the sequence number is complete.
        let sequence_number = write(worker, unsafe { SendBytes::new(Local::new(packed.as_ptr(), packed.len())) });
        self.add(worker, peer, Write { sequence_number, token, packed })
    }

    #[inline]
    fn add(&mut self, worker: &Worker, peer: Rank, write: Write<T>) -> Option<T> {
        if worker.is_complete(write.sequence_number) {
            return Some(write.finish());
        }
        let queue = self.queues.entry(peer).or_default();
        if queue.is_empty() {
            self.busy.push_back((peer, write.sequence_number));
        }
        queue.push_back(write);
        None
    }

    /// Hands back the tokens of complete writes. True if there were any.
    pub fn poll(&mut self, worker: &mut Worker, mut complete: impl FnMut(&mut Worker, T)) -> bool {
        let mut moved = false;
        for _ in 0..self.busy.len().min(PEERS_PER_PASS) {
            let Some((peer, _)) = self.busy.pop_front_if(|(_, oldest)| worker.is_complete(*oldest)) else {
                self.busy.rotate_left(1);
                continue;
            };
            let queue = self.queues.entry(peer).or_default();
            while let Some(write) = queue.pop_front_if(|write| worker.is_complete(write.sequence_number)) {
                complete(worker, write.finish());
            }
            self.busy.extend(queue.front().map(|write| (peer, write.sequence_number)));
            moved = true;
        }
        moved
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.busy.is_empty()
    }

    /// The peers with a pending write.
    pub fn peers(&self) -> impl Iterator<Item = Rank> {
        self.busy.iter().map(|&(peer, _)| peer)
    }

    /// Hands back the tokens of the writes to a peer that is lost, which will never complete.
    pub fn remove_peer(&mut self, peer: Rank) -> impl Iterator<Item = T> + use<T> {
        self.busy.retain(|&(other, _)| other != peer);
        self.queues.remove(&peer).into_iter().flatten().map(|write| write.token)
    }
}
