//! Broadcast, gather, scatter and allgather.

use super::pattern::{BinomialTree, distances};
use crate::{
    collective::{
        members::{Leader, Levels, Subgroup},
        schedule::{Builder, Span, bounds},
    },
    group::locate,
};
use std::ops::Range;

/// Where the blocks of a run of ranks lie.
pub type Layout<'a> = &'a dyn Fn(Range<usize>) -> Span;

pub fn broadcast(b: &mut Builder, levels: &Levels, data: Span, is_root: bool) {
    let mut stages = [levels.leaders.as_ref(), Some(&levels.host)];
    if levels.leader != levels.host.root {
        // The leader gets the data from a root on its own host.
        stages.reverse();
    }
    b.in_segments([is_root.then_some(data), (!is_root).then_some(data)], b.tuning.segment.0, |b, input, output| {
        for group in stages.into_iter().flatten() {
            broadcast_among(b, group, input.or(output).unwrap_or(Span::EMPTY));
        }
    });
}

/// Short data goes down a tree. Long data is scattered and then gathered by all, so that no rank sends it more than twice.
pub fn broadcast_among(b: &mut Builder, group: &Subgroup, data: Span) {
    let (tree, size) = (BinomialTree::new(group), group.size());
    if size <= 3 || data.len < b.tuning.large_from.0.max(size) {
        return down(b, &tree, &|_| data);
    }
    let shares = |run: Range<usize>| data.part(data.len * run.start / size..data.len * run.end / size);
    down(b, &tree, &shares);
    bruck(b, group, &shares, Some(group.root));
}

fn down(b: &mut Builder, tree: &BinomialTree, layout: Layout) {
    if let Some(parent) = tree.parent {
        b.receive(parent, layout(tree.below.clone()));
    }
    tree.children.iter().rev().for_each(|(child, run)| b.send(*child, layout(run.clone())));
}

fn up(b: &mut Builder, tree: &BinomialTree, layout: Layout) {
    let receives: Vec<_> = tree.children.iter().map(|(child, run)| b.receive(*child, layout(run.clone()))).collect();
    // It waits for empty blocks too, because an allgather implies that every rank has entered.
    receives.into_iter().for_each(|receive| b.wait(receive));
    if let Some(parent) = tree.parent {
        b.send(parent, layout(tree.below.clone()));
    }
}

/// Where the blocks of this rank's subtree lie: in `all` on the root, in `own` on a leaf, and else in scratch memory.
fn subtree(b: &mut Builder, tree: &BinomialTree, own: Span, all: Span) -> impl Fn(Range<usize>) -> Span + use<> {
    let room = match tree.below.len() {
        _ if tree.parent.is_none() => all,
        1 => own,
        blocks => b.scratch(blocks * own.len),
    };
    let first = tree.below.start;
    move |run| room.part((run.start - first) * own.len..(run.end - first) * own.len)
}

/// Gathers equal blocks up a tree. `all` is significant only on the root.
pub fn gather(b: &mut Builder, group: &Subgroup, own: Span, all: Span) {
    let tree = BinomialTree::new(group);
    let layout = subtree(b, &tree, own, all);
    b.copy(own, layout(group.rank..group.rank + 1));
    up(b, &tree, &layout);
}

/// Scatters equal blocks down a tree. `all` is significant only on the root.
pub fn scatter(b: &mut Builder, group: &Subgroup, all: Span, own: Span) {
    let tree = BinomialTree::new(group);
    let layout = subtree(b, &tree, own, all);
    down(b, &tree, &layout);
    b.copy(layout(group.rank..group.rank + 1), own);
}

/// An allgather of blocks that lie back to back. This rank's own block is already there.
pub fn allgather(b: &mut Builder, layout: Layout) {
    let (size, Levels { host, leaders, .. }) = (b.members.group.size(), b.levels(0, Leader::First, false));
    let Some(mut hosts) = b.by_host() else { return bruck(b, &b.members.whole_group(0), layout, None) };
    let (me, mut home) = (b.members.rank, locate(&hosts, b.members.rank).0);
    let is_in_order = hosts.iter().flatten().copied().eq(0..size);
    if !is_in_order && leaders.is_none() {
        (hosts, home) = (vec![hosts.swap_remove(home)], 0);
    }
    let starts = bounds(hosts.iter().map(Vec::len));
    let gather = |b: &mut Builder, by_host: Layout| {
        up(b, &BinomialTree::new(&host), &|run| by_host(starts[home] + run.start..starts[home] + run.end));
        leaders.iter().for_each(|leaders| bruck(b, leaders, &|run| by_host(starts[run.start]..starts[run.end]), None));
    };
    if is_in_order {
        gather(b, layout);
    } else {
        // The blocks are gathered host by host in scratch memory, and each leader then sorts them by rank.
        let order = hosts.concat();
        let ends = bounds(order.iter().map(|&rank| layout(rank..rank + 1).len));
        let (room, own) = (b.scratch(ends[order.len()]), starts[home] + host.rank);
        let by_host = |run: Range<usize>| room.part(ends[run.start]..ends[run.end]);
        b.copy(layout(me..me + 1), by_host(own..own + 1));
        gather(b, &by_host);
        for (index, &rank) in order.iter().enumerate().filter(|_| leaders.is_some()) {
            b.copy(by_host(index..index + 1), layout(rank..rank + 1));
        }
    }
    if host.size() > 1 {
        broadcast_among(b, &host, layout(0..size));
    }
}

/// Bruck's allgather, in which what a rank has doubles each round. The rank `complete` has all blocks from the start.
fn bruck(b: &mut Builder, group: &Subgroup, layout: Layout, complete: Option<usize>) {
    let (size, me) = (group.size(), group.rank);
    // A run of ranks that wraps around takes two transfers.
    let runs = |first: usize, count: usize| {
        [first..size.min(first + count), 0..(first + count).saturating_sub(size)].into_iter().filter(|r| !r.is_empty())
    };
    for distance in distances(size) {
        let (from, to, count) = ((me + distance) % size, (me + size - distance) % size, distance.min(size - distance));
        let wanted = runs(from, count).filter(|_| complete != Some(me));
        let receives: Vec<_> = wanted.map(|run| b.receive(group.world_rank(from), layout(run))).collect();
        runs(me, count).filter(|_| complete != Some(to)).for_each(|run| b.send(group.world_rank(to), layout(run)));
        receives.into_iter().for_each(|receive| b.wait(receive));
    }
}

/// An allgather of long blocks that may lie anywhere. Each block travels around a ring.
pub fn ring_allgather(b: &mut Builder, group: &Subgroup, blocks: &[Span]) {
    let (size, me) = (group.size(), group.rank);
    for round in 1..size {
        b.next_batch();
        let receive = b.receive(group.world_rank((me + size - 1) % size), blocks[(me + size - round) % size]);
        b.send(group.world_rank((me + 1) % size), blocks[(me + size + 1 - round) % size]);
        b.wait(receive);
    }
}
