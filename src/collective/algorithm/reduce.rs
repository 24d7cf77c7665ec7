//! Reduce, allreduce and reduce-scatter, all in the order that [`Cube`] lays down, first within hosts and then between.
//!
//! Short data crosses each dimension of the cube whole. Long data is halved in each, so that every rank reduces a share,
//! and the shares are then gathered (Rabenseifner's algorithm).

use super::{Cube, Role, distances, spread::broadcast_among};
use crate::{
    Rank,
    collective::{
        members::{Circle, Levels},
        schedule::{Builder, Span},
    },
};
use std::ops::Range;

/// `output` may be `input`.
pub fn allreduce(b: &mut Builder, levels: &Levels, input: Span, output: Span) {
    b.in_segments(input.len, b.tuning.segment.0, |b, segment| {
        let (input, output) = (input.part(segment.clone()), output.part(segment));
        let partial = reduce_among(b, &levels.host, input, output);
        if let Some(leaders) = &levels.leaders {
            allreduce_among(b, leaders, partial, output);
        }
        broadcast_among(b, &levels.host, output);
    });
}

/// The root alone has an `output`, which may be `input`.
pub fn reduce(b: &mut Builder, levels: &Levels, input: Span, output: Option<Span>) {
    b.in_segments(input.len, b.tuning.segment.0, |b, segment| {
        let work = output.map_or_else(|| b.scratch(segment.len()), |output| output.part(segment.clone()));
        let mut partial = reduce_among(b, &levels.host, input.part(segment), work);
        if let Some(leaders) = &levels.leaders {
            partial = reduce_among(b, leaders, partial, work);
        }
        if output.is_some() {
            b.copy(partial, work);
        }
    });
}

/// Rank `i` gets the bytes from `bounds[i]` to `bounds[i + 1]`.
pub fn reduce_scatter(b: &mut Builder, circle: &Circle, input: Span, bounds: &[usize], output: Span) {
    let (cube, work) = (Cube::new(circle), b.scratch(input.len));
    let reduced = pair_up(b, &cube, input, work).map(|partial| halve(b, &cube, partial, work));
    let common = |a: Range<usize>, place: usize| a.start.max(bounds[place])..a.end.min(bounds[place + 1]);
    let start = bounds[circle.me];
    for corner in 0..cube.corners {
        let bytes = common(share(b, input.len, corner, cube.corners), circle.me);
        if !bytes.is_empty() {
            let to = output.part(bytes.start - start..bytes.end - start);
            match reduced.filter(|_| corner == cube.corner) {
                Some(reduced) => b.copy(reduced.part(bytes), to),
                None => _ = b.receive(cube.rank(corner), to),
            }
        }
    }
    let own = share(b, input.len, cube.corner, cube.corners);
    for place in (0..circle.size()).filter(|&place| place != circle.me) {
        if let (Some(reduced), false) = (reduced, common(own.clone(), place).is_empty()) {
            b.send(circle.rank(place), reduced.part(common(own.clone(), place)));
        }
    }
    // A rank with no share must still learn that everyone has entered.
    match cube.role {
        Role::ActsFor(place) if bounds[place] == bounds[place + 1] => b.send(circle.rank(place), Span::EMPTY),
        Role::LeavesTo(other) if output.len == 0 => _ = b.receive(other, Span::EMPTY),
        _ => {}
    }
}

pub fn is_large(b: &Builder, len: usize) -> bool {
    len >= b.tuning.large_from.0 && !b.whole_buffers
}

fn allreduce_among(b: &mut Builder, circle: &Circle, input: Span, output: Span) {
    let cube = Cube::new(circle);
    let Some(mut partial) = pair_up(b, &cube, input, output) else {
        b.receive(cube.rank(cube.corner), output);
        return;
    };
    // Between two ranks, halving moves as much in twice the steps. It only saves half the arithmetic.
    if is_large(b, input.len) && (cube.corners > 2 || !b.is_partition) {
        partial = halve(b, &cube, partial, output);
        for distance in distances(cube.corners).rev() {
            let shares = [cube.corner ^ distance, cube.corner].map(|at| share(b, input.len, at, 2 * distance));
            let [theirs, mine] = shares.map(|bytes| output.part(bytes));
            for piece in b.pieces(theirs.len) {
                b.receive(cube.across(distance), theirs.part(piece));
            }
            b.pieces(mine.len).for_each(|piece| b.send(cube.across(distance), mine.part(piece)));
        }
    } else {
        for distance in distances(cube.corners) {
            absorb(b, cube.across(distance), cube.corner & distance != 0, Some(partial), partial, output);
            partial = output;
        }
    }
    b.copy(partial, output);
    if let Role::ActsFor(place) = cube.role {
        b.send(circle.rank(place), output);
    }
}

/// Says where the root has the result: in `work`, or still in `input` if it is alone.
fn reduce_among(b: &mut Builder, circle: &Circle, input: Span, work: Span) -> Span {
    let cube = Cube::new(circle);
    let Some(mut partial) = pair_up(b, &cube, input, work) else { return work };
    let leaves = |distance: usize| (cube.corner ^ cube.corner_of(circle.root)) & distance != 0;
    if cube.corners > 2 && is_large(b, input.len) {
        partial = halve(b, &cube, partial, work);
        for distance in distances(cube.corners).rev() {
            if leaves(distance) {
                b.send(cube.across(distance), work.part(share(b, input.len, cube.corner, 2 * distance)));
                break;
            }
            b.receive(cube.across(distance), work.part(share(b, input.len, cube.corner ^ distance, 2 * distance)));
        }
    } else {
        for distance in distances(cube.corners) {
            if leaves(distance) {
                give(b, cube.across(distance), partial);
                break;
            }
            absorb(b, cube.across(distance), cube.corner & distance != 0, None, partial, work);
            partial = work;
        }
    }
    partial
}

/// Reduces within pairs, and says where this corner's data is, unless the other rank of the pair has it.
fn pair_up(b: &mut Builder, cube: &Cube, input: Span, work: Span) -> Option<Span> {
    match cube.role {
        Role::Alone => Some(input),
        Role::ActsFor(place) => {
            absorb(b, cube.circle.rank(place), place < cube.circle.me, None, input, work);
            Some(work)
        }
        Role::LeavesTo(other) => {
            give(b, other, input);
            None
        }
    }
}

/// Leaves this corner's [`share`] fully reduced, in the span that it returns.
fn halve(b: &mut Builder, cube: &Cube, mut partial: Span, work: Span) -> Span {
    for distance in distances(cube.corners) {
        let [theirs, mine] = [cube.corner ^ distance, cube.corner].map(|at| share(b, work.len, at, 2 * distance));
        let (peer, is_left) = (cube.across(distance), cube.corner & distance != 0);
        absorb(b, peer, is_left, Some(partial.part(theirs)), partial.part(mine.clone()), work.part(mine));
        partial = work;
    }
    partial
}

/// The bytes that a corner keeps once the data has been halved into `shares`.
fn share(b: &Builder, len: usize, corner: usize, shares: usize) -> Range<usize> {
    let elements = distances(shares).fold(0..len / b.element, |run, distance| {
        let middle = run.start.midpoint(run.end);
        if corner & distance == 0 { run.start..middle } else { middle..run.end }
    });
    elements.start * b.element..elements.end * b.element
}

/// The counterpart of [`absorb`].
fn give(b: &mut Builder, peer: Rank, data: Span) {
    b.pieces(data.len).for_each(|piece| b.send(peer, data.part(piece)));
}

/// Combines a peer's data with `mine` into `out`, piece by piece as it arrives, and gives the peer `gift` meanwhile.
fn absorb(b: &mut Builder, peer: Rank, peer_is_left: bool, gift: Option<Span>, mine: Span, out: Span) {
    b.scoped(|b| {
        let (theirs, pieces) = (b.scratch(mine.len), b.pieces(mine.len));
        let receipts: Vec<_> = pieces.clone().map(|piece| b.receive(peer, theirs.part(piece))).collect();
        gift.into_iter().for_each(|gift| give(b, peer, gift));
        let (left, right) = if peer_is_left { (theirs, mine) } else { (mine, theirs) };
        for (piece, receipt) in pieces.zip(receipts) {
            b.wait(receipt);
            b.combine(left.part(piece.clone()), right.part(piece.clone()), out.part(piece));
        }
    });
}
