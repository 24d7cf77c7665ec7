//! Blocks that go straight from their sender to their receiver, and the alltoall of small blocks.

use super::pattern::distances;
use crate::collective::{
    call::Neighbourhood,
    members::Subgroup,
    schedule::{Builder, Span},
};

/// The peers in one batch of transfers.
const BATCH: usize = 16;

/// The block for each peer, unless it is empty.
fn filled(blocks: &[Span]) -> impl Fn(usize) -> Option<Span> {
    |rank| blocks.get(rank).copied().filter(|block| block.len > 0)
}

/// As [`pairwise`], for blocks of any lengths. If two ranks have data in one direction only, an empty block travels in
/// the other, so that one of them notices if their counts differ. Two ranks without data exchange nothing.
pub fn varying(b: &mut Builder, send: &[Span], receive: &[Span]) {
    let has_data = |rank| filled(send)(rank).or(filled(receive)(rank));
    pairwise(b, |rank| has_data(rank).map(|_| send[rank]), |rank| has_data(rank).map(|_| receive[rank]));
}

/// Sends each peer the block that `send` gives for it, and fills the one that `receive` gives. A rank's block for itself
/// is copied last, while the others travel.
pub fn pairwise(b: &mut Builder, send: impl Fn(usize) -> Option<Span>, receive: impl Fn(usize) -> Option<Span>) {
    let (members, me) = (b.members, b.members.rank);
    let (size, is_inter) = (members.group.size().max(members.peers().size()), members.remote.is_some());
    for shift in usize::from(!is_inter)..size {
        if shift.is_multiple_of(BATCH) {
            b.next_batch();
        }
        let (from, to) = ((me + size - shift) % size, (me + shift) % size);
        if let Some(block) = receive(from) {
            b.receive(members.peers().member(from), block);
        }
        if let Some(block) = send(to) {
            b.send(members.peers().member(to), block);
        }
    }
    if let (Some(room), false) = (receive(me), is_inter) {
        b.copy_into(send(me).unwrap_or(Span::EMPTY), room);
    }
}

/// Bruck's alltoall: in step `k`, all blocks whose distance has bit `k` set move on together by `2^k` ranks.
pub fn bruck(b: &mut Builder, group: &Subgroup, send: Span, receive: Span) {
    let (size, me) = (group.size(), group.rank);
    let block = send.len / size;
    let run = |span: Span, first: usize, count: usize| span.part(first * block..(first + count) * block);
    let work = b.scratch(send.len);
    b.copy(run(send, me, size - me), run(work, 0, size - me));
    b.copy(run(send, 0, me), run(work, size - me, me));
    let (outgoing, incoming) = (b.scratch(size / 2 * block), b.scratch(size / 2 * block));
    for distance in distances(size) {
        let firsts = (distance..size).step_by(2 * distance);
        let moving: Vec<_> = firsts.map(|first| run(work, first, distance.min(size - first))).collect();
        let packed = |span: Span, index: usize| run(span, index * distance, moving[index].len / block);
        let len = moving.iter().map(|span| span.len).sum();
        b.receive(group.world_rank((me + size - distance) % size), incoming.part(0..len));
        moving.iter().enumerate().for_each(|(index, &span)| b.copy(span, packed(outgoing, index)));
        b.send(group.world_rank((me + distance) % size), outgoing.part(0..len));
        moving.iter().enumerate().for_each(|(index, &span)| b.copy(packed(incoming, index), span));
    }
    (0..size).for_each(|distance| b.copy(run(work, distance, 1), run(receive, (me + size - distance) % size, 1)));
}

/// Empty blocks travel too, since their receivers may have room for more.
pub fn neighbours(b: &mut Builder, neighbourhood: &Neighbourhood, send: &[Span], receive: &[Span]) {
    let group = &b.members.group;
    for (source, &block) in neighbourhood.sources.iter().zip(receive) {
        if let Some(source) = *source {
            b.receive(group.member(source), block);
        }
    }
    // Transfers between two ranks match in order, and on a short periodic axis both directions lead to the same rank.
    for index in (0..send.len()).map(|index| index ^ usize::from(neighbourhood.cartesian)) {
        if let Some(destination) = neighbourhood.destinations[index] {
            b.send(group.member(destination), send[index]);
        }
    }
}
