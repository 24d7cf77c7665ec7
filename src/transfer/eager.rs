//! Sends data in packets, each behind a header of the protocol. The data is copied before the call returns.

use super::{buffer::SendBuffer, method::INLINE};
use crate::{Rank, engine::Worker};
use bytemuck::NoUninit;
use smallvec::{SmallVec, smallvec};
use std::ops::Range;

/// Bytes that can be sent eagerly.
pub trait Data {
    /// Shows a range of the packed bytes as one slice.
    fn with_bytes(&self, range: Range<usize>, visit: impl FnOnce(&[u8]));
}

impl Data for [u8] {
    #[inline(always)]
    fn with_bytes(&self, range: Range<usize>, visit: impl FnOnce(&[u8])) {
        visit(&self[range]);
    }
}

impl Data for SendBuffer {
    #[inline(always)]
    fn with_bytes(&self, range: Range<usize>, visit: impl FnOnce(&[u8])) {
        match self.contiguous() {
            Some(bytes) => visit(bytes.part(range).as_slice()),
            None => with_packed(self, range, visit),
        }
    }
}

#[inline(never)]
fn with_packed(data: &SendBuffer, range: Range<usize>, visit: impl FnOnce(&[u8])) {
    let mut packed: SmallVec<[u8; INLINE]> = smallvec![0; range.len()];
    data.pack(range.start, &mut packed);
    visit(&packed);
}

/// Sends a range of `data` that fits one packet together with `head`.
#[inline(always)]
pub fn send(worker: &mut Worker, peer: Rank, head: &impl NoUninit, data: &(impl Data + ?Sized), range: Range<usize>) {
    data.with_bytes(
        range,
        #[inline(always)]
        |bytes| _ = worker.send(peer, head, bytes),
    );
}

/// Sends a range of `data` in as few packets as the endpoint allows, and in at least one. `head` makes the header of each
/// from the length of its fragment and from whether it is the last.
#[inline]
pub fn send_fragments<H: NoUninit>(
    worker: &mut Worker,
    peer: Rank,
    data: &(impl Data + ?Sized),
    Range { mut start, end }: Range<usize>,
    mut head: impl FnMut(&mut Worker, usize, bool) -> H,
) {
    let room = worker.capabilities(peer).max_message - size_of::<H>();
    loop {
        let stop = end.min(start + room);
        let head = head(worker, stop - start, stop == end);
        send(worker, peer, &head, data, start..stop);
        if stop == end {
            return;
        }
        start = stop;
    }
}
