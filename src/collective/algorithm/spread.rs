//! Broadcast, gather, scatter and allgather.

use super::{Tree, distances};
use crate::collective::{
    members::{Circle, Levels},
    schedule::{Builder, Span},
};
use std::ops::Range;

/// Where the blocks of a run of places lie.
pub type Layout<'a> = &'a dyn Fn(Range<usize>) -> Span;

pub fn broadcast(b: &mut Builder, levels: &Levels, data: Span) {
    b.in_segments(data.len, b.tuning.segment.0, |b, segment| {
        for circle in levels.leaders.iter().chain([&levels.host]) {
            broadcast_among(b, circle, data.part(segment.clone()));
        }
    });
}

/// A tree for short data. Long data is scattered and then gathered by all, so that no rank sends it more than twice.
pub fn broadcast_among(b: &mut Builder, circle: &Circle, data: Span) {
    let (tree, size) = (Tree::new(circle), circle.size());
    if size <= 3 || data.len < b.tuning.large_from.0.max(size) {
        return down(b, &tree, &|_| data);
    }
    let shares = |run: Range<usize>| data.part(data.len * run.start / size..data.len * run.end / size);
    down(b, &tree, &shares);
    bruck(b, circle, &shares, Some(circle.root));
}

fn down(b: &mut Builder, tree: &Tree, layout: Layout) {
    if let Some(parent) = tree.parent {
        b.receive(parent, layout(tree.below.clone()));
    }
    tree.children.iter().rev().for_each(|(child, run)| b.send(*child, layout(run.clone())));
}

fn up(b: &mut Builder, tree: &Tree, layout: Layout) {
    let receipts: Vec<_> = tree.children.iter().map(|(child, run)| b.receive(*child, layout(run.clone()))).collect();
    // Empty blocks too, since an allgather tells that everyone has entered.
    receipts.into_iter().for_each(|receipt| b.wait(receipt));
    if let Some(parent) = tree.parent {
        b.send(parent, layout(tree.below.clone()));
    }
}

/// Room for the blocks of a subtree: `all` on the root, and `own` on a leaf.
fn subtree(b: &mut Builder, tree: &Tree, own: Span, all: Span) -> impl Fn(Range<usize>) -> Span + use<> {
    let room = match tree.below.len() {
        _ if tree.parent.is_none() => all,
        1 => own,
        blocks => b.scratch(blocks * own.len),
    };
    let first = tree.below.start;
    move |run| room.part((run.start - first) * own.len..(run.end - first) * own.len)
}

/// Gathers equal blocks up a tree. `all` counts on the root alone.
pub fn gather(b: &mut Builder, circle: &Circle, own: Span, all: Span) {
    let tree = Tree::new(circle);
    let layout = subtree(b, &tree, own, all);
    b.copy(own, layout(circle.me..circle.me + 1));
    up(b, &tree, &layout);
}

/// Scatters equal blocks down a tree. `all` counts on the root alone.
pub fn scatter(b: &mut Builder, circle: &Circle, all: Span, own: Span) {
    let tree = Tree::new(circle);
    let layout = subtree(b, &tree, own, all);
    down(b, &tree, &layout);
    b.copy(layout(circle.me..circle.me + 1), own);
}

/// Completes blocks that lie back to back, of which this rank has its own.
pub fn allgather(b: &mut Builder, layout: Layout) {
    let (members, Levels { host, leaders }) = (b.members, b.levels(0, true));
    let (size, first) = (members.group.size(), members.position - host.me);
    up(b, &Tree::new(&host), &|run| layout(first + run.start..first + run.end));
    if let Some(leaders) = &leaders {
        let start = |place| (place < leaders.size()).then(|| members.group.rank_of(leaders.rank(place)));
        let start = |place| start(place).flatten().unwrap_or(size);
        bruck(b, leaders, &|run| layout(start(run.start)..start(run.end)), None);
    }
    if host.size() > 1 {
        broadcast_among(b, &host, layout(0..size));
    }
}

/// Bruck's allgather, in which what a rank has doubles each round. The rank at `complete` has it all from the start.
fn bruck(b: &mut Builder, circle: &Circle, layout: Layout, complete: Option<usize>) {
    let (size, me) = (circle.size(), circle.me);
    // A run that wraps around is two.
    let runs = |first: usize, count: usize| {
        [first..size.min(first + count), 0..(first + count).saturating_sub(size)].into_iter().filter(|r| !r.is_empty())
    };
    for distance in distances(size) {
        let (from, to, count) = ((me + distance) % size, (me + size - distance) % size, distance.min(size - distance));
        let wanted = runs(from, count).filter(|_| complete != Some(me));
        let receipts: Vec<_> = wanted.map(|run| b.receive(circle.rank(from), layout(run))).collect();
        runs(me, count).filter(|_| complete != Some(to)).for_each(|run| b.send(circle.rank(to), layout(run)));
        receipts.into_iter().for_each(|receipt| b.wait(receipt));
    }
}

/// Completes long blocks that lie anywhere, by passing each around a ring.
pub fn wake_peer(b: &mut Builder, circle: &Circle, blocks: &[Span]) {
    let (size, me) = (circle.size(), circle.me);
    for round in 1..size {
        b.next_batch();
        let receipt = b.receive(circle.rank((me + size - 1) % size), blocks[(me + size - round) % size]);
        b.send(circle.rank((me + 1) % size), blocks[(me + size + 1 - round) % size]);
        b.wait(receipt);
    }
}
