//! The requests whose round is under way, and which of them one pass of the engine looks at.
//!
//! Nothing announces that a log entry or a credit has arrived, so each request has to be looked at. A pass looks at all
//! of them while they are few. Otherwise it takes the oldest and the newest, which programs tend to wait for, and the
//! next stretch of a sweep through the rest. So the cost of a pass does not grow with their number.

use crate::{Rank, engine::Need};
use rustc_hash::FxHashMap;
use std::iter::successors;

/// A pass looks at this many waiting requests at each end of the list.
const ENDS: usize = 16;
/// A pass moves the sweep on by this many requests.
const STRETCH: usize = 256;

/// A node of a circular, doubly linked list. A request's place is its number plus one, and place 0 is the list's head.
#[derive(Clone, Copy, Default)]
struct Node {
    older: u32,
    newer: u32,
}

/// Request numbers in the order of their starts.
pub struct Active {
    nodes: Vec<Node>,
    len: usize,
    /// The place that the sweep looks at next.
    sweep: u32,
    /// The peers that this sweep and the last have seen awaited.
    seen: [FxHashMap<Rank, Need>; 2],
}

impl Active {
    pub fn new() -> Self {
        Self { nodes: vec![Node::default()], len: 0, sweep: 0, seen: Default::default() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Adds a request that is not in the list.
    #[inline]
    pub fn push(&mut self, number: usize) {
        let place = number + 1;
        if place >= self.nodes.len() {
            self.nodes.resize(place + 1, Node::default());
        }
        let older = std::mem::replace(&mut self.nodes[0].older, place as u32);
        self.nodes[older as usize].newer = place as u32;
        self.nodes[place] = Node { older, newer: 0 };
        self.len += 1;
    }

    /// Takes out a request that is in the list.
    #[inline]
    pub fn remove(&mut self, number: usize) {
        let Node { older, newer } = self.nodes[number + 1];
        self.nodes[older as usize].newer = newer;
        self.nodes[newer as usize].older = older;
        if self.sweep as usize == number + 1 {
            self.sweep = newer;
        }
        self.len -= 1;
    }

    /// All requests, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.walk(|node| node.newer)
    }

    fn walk(&self, step: fn(&Node) -> u32) -> impl Iterator<Item = usize> {
        let next = move |place: usize| (step(&self.nodes[place]) as usize).checked_sub(1);
        successors(next(0), move |number| next(number + 1))
    }

    /// Makes one pass. `advance` gives what a request still waits for, or `None` to take it out.
    #[inline]
    pub fn pass(&mut self, mut advance: impl FnMut(usize) -> Option<(Rank, Need)>) {
        if self.len > STRETCH {
            return self.pass_in_part(&mut advance);
        }
        let mut place = self.nodes[0].newer as usize;
        while let Some(number) = place.checked_sub(1) {
            place = self.nodes[place].newer as usize;
            if advance(number).is_none() {
                self.remove(number);
            }
        }
    }

    #[inline(never)]
    fn pass_in_part(&mut self, advance: &mut dyn FnMut(usize) -> Option<(Rank, Need)>) {
        for step in [|node: &Node| node.newer, |node: &Node| node.older] {
            let (mut place, mut waiting) = (step(&self.nodes[0]) as usize, 0);
            while let Some(number) = place.checked_sub(1).filter(|_| waiting < ENDS) {
                place = step(&self.nodes[place]) as usize;
                match advance(number) {
                    Some(_) => waiting += 1,
                    None => self.remove(number),
                }
            }
        }
        let mut last = None;
        for _ in 0..STRETCH {
            let place = self.sweep as usize;
            self.sweep = self.nodes[place].newer;
            let Some(number) = place.checked_sub(1) else {
                self.seen.swap(0, 1);
                self.seen[0].clear();
                break;
            };
            match advance(number) {
                None => self.remove(number),
                same if same == last => {}
                Some((peer, need)) => {
                    last = Some((peer, need));
                    let seen = self.seen[0].entry(peer).or_insert(need);
                    if need == Need::Service {
                        *seen = need;
                    }
                }
            }
        }
    }

    /// Names the peers that requests wait for. Where those are many, the answer is as old as the last sweep.
    pub fn awaited(&self, awaits: impl Fn(usize) -> (Rank, Need), visit: &mut dyn FnMut(Rank, Need)) {
        let mut name = |(peer, need)| visit(peer, need);
        if self.len <= STRETCH {
            return self.iter().map(awaits).for_each(name);
        }
        self.iter().take(ENDS).chain(self.walk(|node| node.older).take(ENDS)).map(awaits).for_each(&mut name);
        self.seen.iter().flatten().map(|(&peer, &need)| (peer, need)).for_each(name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_is_short_and_a_sweep_reaches_every_request_and_names_every_peer() {
        const COUNT: usize = 10_000;
        let awaits = |number: usize| (Rank(number as u32 / 1000), Need::Arrival);
        let (mut active, mut looks) = (Active::new(), vec![0; COUNT]);
        (0..COUNT).for_each(|number| active.push(number));
        for _ in 0..COUNT / STRETCH + 2 {
            let mut waiting = 0;
            active.pass(|number| {
                looks[number] += 1;
                waiting += usize::from(number % 3 > 0);
                (number % 3 > 0).then(|| awaits(number))
            });
            assert!(waiting <= 2 * ENDS + STRETCH);
        }
        assert!(looks.iter().enumerate().all(|(number, &looks)| if number % 3 > 0 { looks > 0 } else { looks == 1 }));
        assert!(active.iter().eq((0..COUNT).filter(|number| number % 3 > 0)));

        let mut named = Vec::new();
        active.awaited(awaits, &mut |peer, _| named.push(peer.0));
        assert!(named.len() < 100 && (0..10).all(|peer| named.contains(&peer)));

        active.iter().collect::<Vec<_>>().into_iter().for_each(|number| active.remove(number));
        active.push(7);
        assert!(active.iter().eq([7]));
    }
}
