//! Reduce, allreduce and reduce-scatter. They work first within hosts and then between them, and all combine the ranks
//! in the order that [`Doubling`] defines.
//!
//! Short data is exchanged whole in each step. Long data is halved in each step, so that every rank reduces a share, and
//! the shares are then gathered (Rabenseifner's algorithm).

use super::{
    distribute::broadcast_among,
    pattern::{Doubling, Role, distances},
};
use crate::{
    Rank,
    collective::{
        members::{Levels, Subgroup},
        schedule::{Builder, Span},
    },
};
use std::ops::Range;

/// `output` may be `input`.
pub fn allreduce(b: &mut Builder, levels: &Levels, input: Span, output: Span) {
    b.in_segments([Some(input), Some(output)], b.tuning.segment.0, |b, input, output| {
        let [input, output] = [input, output].map(|span| span.unwrap_or(Span::EMPTY));
        let partial = reduce_among(b, &levels.host, input, output);
        if let Some(leaders) = &levels.leaders {
            allreduce_among(b, leaders, partial, output);
        }
        broadcast_among(b, &levels.host, output);
    });
}

/// The root alone has an `output`, which may be `input`.
pub fn reduce(b: &mut Builder, levels: &Levels, input: Span, output: Option<Span>) {
    b.in_segments([Some(input), output], b.tuning.segment.0, |b, input, output| {
        let input = input.unwrap_or(Span::EMPTY);
        let work = output.unwrap_or_else(|| b.scratch(input.len));
        let Levels { host, leader, leaders } = levels;
        let mut partial = reduce_among(b, &host.rooted_at(*leader), input, work);
        if let Some(leaders) = leaders {
            partial = reduce_among(b, leaders, partial, work);
        }
        match (output.is_some(), host.rank == *leader) {
            (true, true) => b.copy(partial, work),
            (true, false) => _ = b.receive(host.world_rank(*leader), work),
            (false, true) if host.root != *leader => b.send(host.world_rank(host.root), partial),
            (false, _) => {}
        }
    });
}

/// Rank `i` gets the bytes from `bounds[i]` to `bounds[i + 1]`.
pub fn reduce_scatter(b: &mut Builder, group: &Subgroup, input: Span, bounds: &[usize], output: Span) {
    let (doubling, work) = (Doubling::new(group), b.scratch(input.len));
    let reduced = pair_up(b, &doubling, input, work).map(|partial| halve(b, &doubling, partial, work));
    let common = |a: Range<usize>, rank: usize| a.start.max(bounds[rank])..a.end.min(bounds[rank + 1]);
    let start = bounds[group.rank];
    for virtual_rank in 0..doubling.size {
        let bytes = common(share(b, input.len, virtual_rank, doubling.size), group.rank);
        if !bytes.is_empty() {
            let to = output.part(bytes.start - start..bytes.end - start);
            match reduced.filter(|_| virtual_rank == doubling.virtual_rank) {
                Some(reduced) => b.copy(reduced.part(bytes), to),
                None => _ = b.receive(doubling.world_rank(virtual_rank), to),
            }
        }
    }
    let own = share(b, input.len, doubling.virtual_rank, doubling.size);
    for rank in (0..group.size()).filter(|&rank| rank != group.rank) {
        if let (Some(reduced), false) = (reduced, common(own.clone(), rank).is_empty()) {
            b.send(group.world_rank(rank), reduced.part(common(own.clone(), rank)));
        }
    }
    // A rank with no share must still learn that everyone has entered.
    match doubling.role {
        Role::Proxy(rank) if bounds[rank] == bounds[rank + 1] => b.send(group.world_rank(rank), Span::EMPTY),
        Role::Extra(other) if output.len == 0 => _ = b.receive(other, Span::EMPTY),
        _ => {}
    }
}

/// This rank's share of the input of some adjacent ranks, reduced.
struct Operand {
    span: Span,
    /// The receive of each piece, if it is one peer's input.
    receives: Vec<usize>,
    includes_own: bool,
}

/// As [`reduce_scatter`], for few ranks. Each gets its share straight from all others, which takes one step.
pub fn reduce_scatter_directly(b: &mut Builder, group: &Subgroup, input: Span, bounds: &[usize], output: Span) {
    let (size, me) = (group.size(), group.rank);
    let share = |rank: usize| input.part(bounds[rank]..bounds[rank + 1]);
    let operand = |rank| {
        let span = if rank == me { share(me) } else { b.scratch(output.len) };
        let pieces = b.pieces(span.len).filter(|_| rank != me);
        let receives = pieces.map(|piece| b.receive(group.world_rank(rank), span.part(piece))).collect();
        Operand { span, receives, includes_own: rank == me }
    };
    let mut operands: Vec<_> = (0..size).map(operand).collect();
    (1..size).map(|shift| (me + shift) % size).for_each(|rank| send_pieces(b, group.world_rank(rank), share(rank)));
    // In place, the result would overwrite input that is still needed.
    let result = if input.buffer == output.buffer { b.scratch(output.len) } else { output };
    while operands.len() > 1 {
        for pair in 0..operands.len() - operands.len().next_power_of_two() / 2 {
            let right = operands.remove(pair + 1);
            operands[pair] = merge(b, [&operands[pair], &right], result);
        }
    }
    b.copy(operands[0].span, output);
}

/// Combines two operands. What includes this rank's own input goes to `result`.
fn merge(b: &mut Builder, [left, right]: [&Operand; 2], result: Span) -> Operand {
    let includes_own = left.includes_own || right.includes_own;
    let span = if includes_own { result } else { left.span };
    let (arriving, other) = if right.includes_own { (left, right) } else { (right, left) };
    for (index, piece) in b.pieces(span.len).enumerate() {
        let part = |span: Span| span.part(piece.clone());
        match arriving.receives.get(index) {
            Some(&receive) => b.combine_received(receive, right.includes_own, part(other.span), part(span)),
            None => b.combine(part(left.span), part(right.span), part(span)),
        }
    }
    Operand { span, receives: Vec::new(), includes_own }
}

pub fn is_large(b: &Builder, len: usize) -> bool {
    len >= b.tuning.large_from.0 && !b.whole_buffers
}

fn allreduce_among(b: &mut Builder, group: &Subgroup, input: Span, output: Span) {
    let doubling = Doubling::new(group);
    let Some(mut partial) = pair_up(b, &doubling, input, output) else {
        b.receive(doubling.world_rank(doubling.virtual_rank), output);
        return;
    };
    // Between two ranks, halving moves as much in twice the steps. It only saves half the arithmetic.
    if is_large(b, input.len) && (doubling.size > 2 || !b.is_partition) {
        partial = halve(b, &doubling, partial, output);
        for distance in distances(doubling.size).rev() {
            let shares = [doubling.virtual_rank ^ distance, doubling.virtual_rank]
                .map(|at| share(b, input.len, at, 2 * distance));
            let [theirs, mine] = shares.map(|bytes| output.part(bytes));
            for piece in b.pieces(theirs.len) {
                b.receive(doubling.partner(distance), theirs.part(piece));
            }
            b.pieces(mine.len).for_each(|piece| b.send(doubling.partner(distance), mine.part(piece)));
        }
    } else {
        for distance in distances(doubling.size) {
            receive_and_combine(
                b,
                doubling.partner(distance),
                doubling.virtual_rank & distance != 0,
                Some(partial),
                partial,
                output,
            );
            partial = output;
        }
    }
    b.copy(partial, output);
    if let Role::Proxy(rank) = doubling.role {
        b.send(group.world_rank(rank), output);
    }
}

/// Returns where the root has the result: in `work`, or still in `input` if it is alone.
fn reduce_among(b: &mut Builder, group: &Subgroup, input: Span, work: Span) -> Span {
    let doubling = Doubling::new(group);
    let Some(mut partial) = pair_up(b, &doubling, input, work) else { return work };
    let drops_out = |distance: usize| (doubling.virtual_rank ^ doubling.virtual_rank_of(group.root)) & distance != 0;
    if doubling.size > 2 && is_large(b, input.len) {
        partial = halve(b, &doubling, partial, work);
        for distance in distances(doubling.size).rev() {
            if drops_out(distance) {
                b.send(doubling.partner(distance), work.part(share(b, input.len, doubling.virtual_rank, 2 * distance)));
                break;
            }
            b.receive(
                doubling.partner(distance),
                work.part(share(b, input.len, doubling.virtual_rank ^ distance, 2 * distance)),
            );
        }
    } else {
        for distance in distances(doubling.size) {
            if drops_out(distance) {
                send_pieces(b, doubling.partner(distance), partial);
                break;
            }
            receive_and_combine(
                b,
                doubling.partner(distance),
                doubling.virtual_rank & distance != 0,
                None,
                partial,
                work,
            );
            partial = work;
        }
    }
    partial
}

/// Reduces within pairs, and returns where the result is. The extra rank of a pair gets `None`.
fn pair_up(b: &mut Builder, doubling: &Doubling, input: Span, work: Span) -> Option<Span> {
    match doubling.role {
        Role::Unpaired => Some(input),
        Role::Proxy(rank) => {
            receive_and_combine(b, doubling.group.world_rank(rank), rank < doubling.group.rank, None, input, work);
            Some(work)
        }
        Role::Extra(other) => {
            send_pieces(b, other, input);
            None
        }
    }
}

/// Recursive halving. This rank's [`share`] of the returned span is fully reduced.
fn halve(b: &mut Builder, doubling: &Doubling, mut partial: Span, work: Span) -> Span {
    for distance in distances(doubling.size) {
        let [theirs, mine] =
            [doubling.virtual_rank ^ distance, doubling.virtual_rank].map(|at| share(b, work.len, at, 2 * distance));
        let (peer, is_left) = (doubling.partner(distance), doubling.virtual_rank & distance != 0);
        receive_and_combine(b, peer, is_left, Some(partial.part(theirs)), partial.part(mine.clone()), work.part(mine));
        partial = work;
    }
    partial
}

/// The bytes that a virtual rank keeps once the data has been halved into `shares`.
fn share(b: &Builder, len: usize, virtual_rank: usize, shares: usize) -> Range<usize> {
    let elements = distances(shares).fold(0..len / b.element, |run, distance| {
        let middle = run.start.midpoint(run.end);
        if virtual_rank & distance == 0 { run.start..middle } else { middle..run.end }
    });
    elements.start * b.element..elements.end * b.element
}

/// Sends data in the pieces that [`receive_and_combine`] expects.
fn send_pieces(b: &mut Builder, peer: Rank, data: Span) {
    b.pieces(data.len).for_each(|piece| b.send(peer, data.part(piece)));
}

/// Combines a peer's data with `mine` into `out`, piece by piece as it arrives, and sends the peer `outgoing` meanwhile.
fn receive_and_combine(b: &mut Builder, peer: Rank, peer_is_left: bool, outgoing: Option<Span>, mine: Span, out: Span) {
    b.scoped(|b| {
        let (theirs, pieces) = (b.scratch(mine.len), b.pieces(mine.len));
        let receives: Vec<_> = pieces.clone().map(|piece| b.receive(peer, theirs.part(piece))).collect();
        outgoing.into_iter().for_each(|outgoing| send_pieces(b, peer, outgoing));
        for (piece, receive) in pieces.zip(receives) {
            b.combine_received(receive, peer_is_left, mine.part(piece.clone()), out.part(piece));
        }
    });
}
