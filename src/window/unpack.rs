//! The places that wait for fetched data, and the unpacking of a long piece without the engine's lock.

#![allow(unsafe_code)]

use crate::datatype::Sink;
use std::{
    ops::Range,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

/// Some packed bytes of a caller's buffer that wait for data.
pub(super) struct Destination {
    sink: Sink,
    bytes: Range<usize>,
}

impl Destination {
    /// # Safety
    /// The buffer is lent until the operation is complete, or the connection has failed.
    pub unsafe fn new(sink: Sink, bytes: Range<usize>) -> Self {
        Self { sink, bytes }
    }

    #[inline]
    pub fn nothing() -> Self {
        Self { sink: Sink::empty(), bytes: 0..0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn fill(&self, data: &[u8]) {
        // SAFETY: by the contract of `new`.
        unsafe { self.sink.write(self.bytes.start, data) };
    }
}

type Piece = (Destination, Vec<u8>);

/// A piece that has arrived. A task of the engine unpacks it, unless its connection fails first.
#[derive(Clone)]
pub(super) struct Unpack(Arc<Mutex<Option<Piece>>>);

impl Unpack {
    pub fn new(destination: Destination, data: Vec<u8>) -> Self {
        Self(Arc::new(Mutex::new(Some((destination, data)))))
    }

    pub fn run(&self) {
        let mut piece = self.lock();
        if let Some((destination, data)) = piece.take() {
            destination.fill(&data);
        }
    }

    /// Once it returns, nothing touches the caller's buffer. It waits if the task is running.
    pub fn cancel(&self) {
        *self.lock() = None;
    }

    fn lock(&self) -> MutexGuard<'_, Option<Piece>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cancelled_piece_leaves_the_buffer_alone() {
        for is_cancelled in [false, true] {
            let mut buffer = [0; 4];
            // SAFETY: the buffer outlives the piece.
            let destination = unsafe { Destination::new(Sink::bytes(buffer.as_mut_ptr(), 4), 1..3) };
            let unpack = Unpack::new(destination, vec![7, 8]);
            if is_cancelled {
                unpack.cancel();
            }
            unpack.run();
            assert_eq!(buffer, if is_cancelled { [0; 4] } else { [0, 7, 8, 0] });
        }
    }
}
