//! The bytes of a domain that any rank accesses.
//!
//! Strips of one stride that touch are joined as wholes, so a regular pattern costs nothing for each of its runs.

use std::{cmp::Reverse, collections::BinaryHeap};

use crate::datatype::Strip;

/// The union of strips with rising runs, as sorted strips.
pub(super) fn union(strips: impl IntoIterator<Item = Strip>) -> Vec<Strip> {
    let mut waiting: BinaryHeap<_> = strips.into_iter().map(Reverse).collect();
    let (mut cover, mut open) = (Vec::new(), None::<Strip>);
    let after = |strip: Strip, runs: usize| {
        let offset = strip.offset + strip.stride * runs as isize;
        (strip.count > runs).then(|| Reverse(Strip { offset, count: strip.count - runs, ..strip }))
    };
    while let Some(Reverse(mut first)) = waiting.pop() {
        while first.count > 1
            && let Some(&Reverse(next)) = waiting.peek()
            && next.count > 1
            && next.stride == first.stride
            && next.offset <= first.offset + first.len as isize
        {
            waiting.pop();
            let count = first.count.min(next.count);
            waiting.extend(after(first, count).or(after(next, count)));
            first = Strip { len: first.len.max((next.offset - first.offset) as usize + next.len), count, ..first };
            if first.len as isize >= first.stride {
                first = Strip::run(first.offset, (first.end() - first.offset) as usize);
            }
        }
        waiting.extend(after(first, 1));
        match &mut open {
            Some(run) if first.offset <= run.end() => {
                run.len = run.len.max((first.offset - run.offset) as usize + first.len);
            }
            _ => {
                open.replace(Strip::run(first.offset, first.len)).into_iter().for_each(|run| run.append_to(&mut cover))
            }
        }
    }
    open.into_iter().for_each(|run| run.append_to(&mut cover));
    cover
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    fn bytes(strips: &[Strip]) -> Vec<isize> {
        strips.iter().flat_map(|strip| strip.offsets().flat_map(|at| at..at + strip.len as isize)).collect()
    }

    #[test]
    fn the_union_has_each_byte_once_and_in_order() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let strips = Vec::from_iter((0..random.usize(0..6)).map(|_| {
                let stride = [4, 6, 12][random.usize(..3)];
                let len = random.usize(1..=stride);
                Strip { offset: random.isize(0..20), len, stride: stride as isize, count: random.usize(1..8) }
            }));
            let expected = Vec::from_iter(BTreeSet::from_iter(bytes(&strips)));
            assert_eq!(bytes(&union(strips.clone())), expected, "{strips:?}");
        }
    }

    #[test]
    fn interleaved_ranks_are_joined_without_a_step_for_each_run() {
        let strips = (0..5).map(|rank| Strip { offset: 8 * rank, len: 8, stride: 40, count: 1 << 40 });
        assert_eq!(union(strips), [Strip::run(0, 40 << 40)]);
    }
}
