use super::*;

fn group(ranks: &[u32]) -> Group {
    ranks.iter().copied().map(Rank).collect()
}

#[test]
fn members_and_ranks_agree_with_a_list() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut ranks: Vec<u32> = (0..8).collect();
        rng.shuffle(&mut ranks);
        ranks.truncate(rng.usize(..6));
        let group = group(&ranks);
        assert!(group.iter().map(|rank| rank.0).eq(ranks.iter().copied()));
        (0..10).for_each(|rank| assert_eq!(group.rank_of(Rank(rank)), ranks.iter().position(|&own| own == rank)));
    }
}

#[test]
fn set_operations_keep_the_first_groups_order() {
    let (one, other) = (group(&[4, 1, 3]), group(&[3, 0, 4]));
    assert_eq!(one.union(&other), group(&[4, 1, 3, 0]));
    assert_eq!(one.intersection(&other), group(&[4, 3]));
    assert_eq!(one.difference(&other), Group::single(Rank(1)));
    assert_eq!(one.difference(&one), Group::empty());
    assert_eq!(one.translate(2, &other), Ok(Some(0)));
    assert_eq!(one.compare(&other), Similarity::Unequal);
    assert_eq!(one.compare(&group(&[1, 3, 4])), Similarity::Similar);
    assert_eq!(Group::world(3).compare(&group(&[0, 1, 2])), Similarity::Identical);
}

#[test]
fn ranges_select_and_bad_ranks_are_refused() {
    let world = Group::world(8);
    let range = |first, last, stride| IndexRange { first, last, stride };
    assert_eq!(world.include_ranges(&[range(7, 2, -2), range(0, 8, 6)]), Ok(group(&[7, 5, 3, 0, 6])));
    assert_eq!(world.exclude_ranges(&[range(1, 6, 1)]), Ok(group(&[0, 7])));
    for bad in [range(0, 8, 1), range(-1, 2, 1), range(0, 3, 0), range(3, 0, 1)] {
        assert!(world.include_ranges(&[bad]).is_err(), "{bad:?}");
    }
    assert!(world.include(&[1, 1]).unwrap_err().to_string().contains("twice"));
}
