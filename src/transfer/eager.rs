//! Sends data in packets, each behind a header of the protocol. The data is copied before the call returns.

use super::buffer::SendBuffer;
use crate::{Rank, engine::Worker};
use bytemuck::NoUninit;
use std::ops::Range;

/// Bytes that can be sent eagerly.
pub trait Data {
    /// Sends a range of the packed bytes that fits one packet together with `head`.
    fn send(&self, worker: &mut Worker, peer: Rank, head: &impl NoUninit, range: Range<usize>);
}

impl Data for [u8] {
    #[inline(always)]
    fn send(&self, worker: &mut Worker, peer: Rank, head: &impl NoUninit, range: Range<usize>) {
        worker.send(peer, head, &self[range]);
    }
}

impl Data for SendBuffer {
    #[inline(always)]
    fn send(&self, worker: &mut Worker, peer: Rank, head: &impl NoUninit, range: Range<usize>) {
        match self.contiguous() {
            Some(bytes) => _ = worker.send(peer, head, bytes.part(range).as_slice()),
            None => send_packed(worker, peer, head, self, range),
        }
    }
}

#[inline(never)]
fn send_packed(worker: &mut Worker, peer: Rank, head: &impl NoUninit, data: &SendBuffer, range: Range<usize>) {
    worker.send_with(peer, head, range.len(), |body| data.pack(range.start, body));
}

/// As [`Data::send`], unless the endpoint is known to have no room. Says whether it has sent the packet.
pub fn try_send(worker: &mut Worker, peer: Rank, head: &impl NoUninit, data: &SendBuffer, range: Range<usize>) -> bool {
    if let Some(mut local) = worker.local_peer(peer) {
        return local.try_send_with(bytemuck::bytes_of(head), range.len(), |body| data.pack(range.start, body));
    }
    let has_room = !worker.has_backlog(peer) && worker.check(peer).is_ok();
    has_room.then(|| data.send(worker, peer, head, range)).is_some()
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
        data.send(worker, peer, &head, start..stop);
        if stop == end {
            return;
        }
        start = stop;
    }
}
