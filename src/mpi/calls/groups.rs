//! Groups.

use std::sync::Arc;

use crate::{
    group::{Group as GroupObject, IndexRange, Similarity},
    mpi::{
        objects::{buffer::Attachment, group::SessionGroup},
        prelude::*,
        process,
    },
};

pub(super) fn give(members: GroupObject, out: Out<Group>) -> Result {
    give_in(None, members, out)
}

/// Gives the program a group that belongs to the session with the buffer `session`.
pub(super) fn give_in(session: Option<&Arc<Attachment>>, members: GroupObject, out: Out<Group>) -> Result {
    if members.size() == 0 {
        out.set(MPI_GROUP_EMPTY)
    } else {
        // A group handle does not keep processes of other jobs connected.
        out.create(SessionGroup { members: members.unwatched(), session: session.cloned() })
    }
}

/// Gives the program a group that was made from `parents`.
fn derive(parents: &[Group], members: GroupObject, out: Out<Group>) -> Result {
    give_in(parents.iter().find_map(|parent| parent.get().ok()?.session.as_ref()), members, out)
}

pub(super) fn similarity(similarity: Similarity) -> i32 {
    match similarity {
        Similarity::Identical => MPI_IDENT,
        Similarity::Congruent => MPI_CONGRUENT,
        Similarity::Similar => MPI_SIMILAR,
        Similarity::Unequal => MPI_UNEQUAL,
    }
}

/// A rank as an index. The layers below check its upper limit.
#[inline(always)]
pub(super) fn index(rank: i32) -> Result<usize> {
    ensure!(rank >= 0, MPI_ERR_RANK, "{rank} is not a valid rank here");
    Ok(rank as usize)
}

pub(super) fn indices(n: i32, ranks: In<i32>) -> Result<Vec<usize>> {
    ranks.slice(n.natural("the number of ranks")?)?.iter().map(|&rank| index(rank)).collect()
}

fn index_ranges(n: i32, ranges: Out<[i32; 3]>) -> Result<Vec<IndexRange>> {
    let ranges = ranges.input().slice(n.natural("the number of ranges")?)?.iter().map(|range| range.map(i64::from));
    Ok(ranges.map(|[first, last, stride]| IndexRange { first, last, stride }).collect())
}

pub fn group_size(group: Group, size: Out<i32>) -> Result {
    size.set(group.get()?.size() as i32)
}

pub fn group_rank(group: Group, rank: Out<i32>) -> Result {
    let group = group.get()?;
    rank.set(Int::or_undefined(process::engine().ok().and_then(|engine| group.rank_of(engine.rank()))))
}

pub fn group_translate_ranks(group1: Group, n: i32, ranks1: In<i32>, group2: Group, ranks2: Out<i32>) -> Result {
    let (from, to) = (group1.get()?, group2.get()?);
    (0..n.natural("the number of ranks")?).try_for_each(|at| {
        ranks2.nth(at).set(match ranks1.slice(at + 1)?[at] {
            MPI_PROC_NULL => MPI_PROC_NULL,
            rank => Int::or_undefined(from.translate(index(rank)?, to)?),
        })
    })
}

pub fn group_compare(group1: Group, group2: Group, result: Out<i32>) -> Result {
    result.set(similarity(group1.get()?.compare(group2.get()?)))
}

pub fn group_union(group1: Group, group2: Group, newgroup: Out<Group>) -> Result {
    derive(&[group1, group2], group1.get()?.union(group2.get()?), newgroup)
}

pub fn group_intersection(group1: Group, group2: Group, newgroup: Out<Group>) -> Result {
    derive(&[group1, group2], group1.get()?.intersection(group2.get()?), newgroup)
}

pub fn group_difference(group1: Group, group2: Group, newgroup: Out<Group>) -> Result {
    derive(&[group1, group2], group1.get()?.difference(group2.get()?), newgroup)
}

pub fn group_incl(group: Group, n: i32, ranks: In<i32>, newgroup: Out<Group>) -> Result {
    derive(&[group], group.get()?.include(&indices(n, ranks)?)?, newgroup)
}

pub fn group_excl(group: Group, n: i32, ranks: In<i32>, newgroup: Out<Group>) -> Result {
    derive(&[group], group.get()?.exclude(&indices(n, ranks)?)?, newgroup)
}

pub fn group_range_incl(group: Group, n: i32, ranges: Out<[i32; 3]>, newgroup: Out<Group>) -> Result {
    let newgroup = newgroup.required()?;
    derive(&[group], group.get()?.include_ranges(&index_ranges(n, ranges)?)?, newgroup)
}

pub fn group_range_excl(group: Group, n: i32, ranges: Out<[i32; 3]>, newgroup: Out<Group>) -> Result {
    let newgroup = newgroup.required()?;
    derive(&[group], group.get()?.exclude_ranges(&index_ranges(n, ranges)?)?, newgroup)
}

pub fn group_free(group: InOut<Group>) -> Result {
    group.free()
}
