//! What the ranks do in the tests of communicators and topologies, on real transports and on the simulator alike.
//! Each works for any number of ranks.

use partita::raw::Rank;
use partita::raw::comm::{Axis, Comm, Edge};
use partita::raw::datatype::{Sink, Source};
use partita::raw::group::{Group, Similarity};
use partita::raw::message::{self, Mode};
use partita::{ErrorKind, World};

fn ranks(ranks: impl IntoIterator<Item = usize>) -> Group {
    ranks.into_iter().map(|rank| Rank(rank as u32)).collect()
}

/// Checks the members, and that each of them answers under the right number, with the same context.
fn check(comm: &Comm, local: &Group, remote: Option<&Group>) {
    assert_eq!((comm.group(), comm.remote_group()), (local, remote));
    let engine = comm.engine();
    let own = engine.rank();
    // SAFETY: `own` outlives the waits below.
    let send = |peer| unsafe {
        message::send(
            engine,
            peer,
            comm.envelope(3).unwrap(),
            &Source::bytes((&raw const own).cast(), 4),
            Mode::Standard,
        )
    };
    let sends: Vec<_> = comm.peers().iter().map(send).collect();
    for (rank, peer) in comm.peers().iter().enumerate() {
        let mut heard = Rank(u32::MAX);
        let pattern = comm.pattern(Some(rank), None).unwrap();
        // SAFETY: `heard` outlives the wait.
        let request = unsafe { message::receive(engine, pattern, Sink::bytes((&raw mut heard).cast(), 4)) };
        let status = request.unwrap().wait(engine).into_result().unwrap();
        assert_eq!((heard, status.source as usize, status.tag), (peer, rank, 3));
    }
    sends.into_iter().for_each(|send| _ = send.unwrap().wait(engine).into_result().unwrap());
}

fn duplicates_keep_their_traffic_apart(world: &World) {
    let (me, size) = (world.rank(), world.size());
    // No constructor may feed this receive.
    let stray = world.start_receive(vec![0u8], None, None).unwrap();
    let (first, second) = (world.duplicate().unwrap(), world.duplicate().unwrap());
    let sends = [(&first, 1u8), (&second, 2)].map(|(comm, value)| comm.start_send(vec![value], (me + 1) % size, 0));
    assert_eq!(second.receive_vec::<u8>(None, None).unwrap().0, [2]);
    assert_eq!(first.receive_vec::<u8>(None, None).unwrap().0, [1]);
    assert_eq!(first.raw().compare(first.raw()), Similarity::Identical);
    assert_eq!(first.raw().compare(second.raw()), Similarity::Congruent);
    drop((first, second));
    sends.into_iter().for_each(|send| _ = send.unwrap().wait().unwrap());
    assert!(!stray.test());
    world.send(&[9u8], me, 0).unwrap();
    assert_eq!(stray.wait().unwrap().0, [9]);
    // A split needs everyone, so no later message can meet another rank's wildcard.
    world.split(0, 0).unwrap();
}

fn a_nonblocking_duplicate_waits_for_nobody(world: &World) {
    let (me, size, comm) = (world.rank(), world.size(), world.raw());
    // The last rank starts first, and each lets the next one start only when its own calls have returned.
    if me + 1 < size {
        world.receive(&mut [0u8; 0], me + 1, 0).unwrap();
    }
    let started = [(); 3].map(|()| comm.idup().unwrap());
    if me > 0 {
        assert!(started[0].0.get().is_none());
        world.send(&[0u8; 0], me - 1, 0).unwrap();
    }
    for (pending, request) in started.iter().rev() {
        request.wait(comm.engine()).into_result().unwrap();
        check(pending.get().unwrap(), comm.group(), None);
    }
}

fn splits_order_by_key_and_then_by_rank(world: &World) {
    let (me, size, comm) = (world.rank(), world.size(), world.raw());
    let color = |rank: usize| (rank != 1).then_some(rank as u32 % 2);
    let key = |rank: usize| -(rank as i64 / 4);
    let mut expected: Vec<_> = (0..size).filter(|&rank| color(rank) == color(me)).collect();
    expected.sort_by_key(|&rank| key(rank));
    let part = comm.split(color(me), key(me)).unwrap();
    assert_eq!(part.is_none(), me == 1);
    part.inspect(|part| check(part, &ranks(expected), None));

    let hosts = comm.engine().hosts();
    check(world.split_by_host().unwrap().raw(), &ranks((0..size).filter(|&rank| hosts[rank] == hosts[me])), None);
    let reversed = world.split(0, -(me as i64)).unwrap();
    assert_eq!(reversed.raw().compare(comm), if size > 1 { Similarity::Similar } else { Similarity::Congruent });
}

fn groups_become_communicators(world: &World) {
    let (me, size, comm) = (world.rank(), world.size(), world.raw());
    let alike = ranks((0..size).rev().filter(|rank| rank % 3 == me % 3));
    check(&comm.create(&alike).unwrap().unwrap(), &alike, None);
    if me % 3 != 1 {
        check(&comm.create_group(&alike, 5).unwrap().unwrap(), &alike, None);
        check(&comm.create_from_group(&alike, "thirds").unwrap().unwrap(), &alike, None);
    }
    let last = world.group().include(&[size - 1]).unwrap();
    assert_eq!(last.translate(0, &world.group()), Some(size - 1));
    assert_eq!(world.subset(&last).unwrap().map(|last| last.size()), (me == size - 1).then_some(1));
    assert_eq!(comm.create(&ranks([size])).err().unwrap().kind(), ErrorKind::Group);
}

fn intercommunicators_join_split_and_merge(world: &World) {
    let (me, size, comm) = (world.rank(), world.size(), world.raw());
    let overlapping = comm.intercomm(0, Some((comm, 0)), 0).err().unwrap();
    assert_eq!(overlapping.kind(), ErrorKind::Communicator);
    assert!(comm.intercomm(0, Some((comm, size)), 0).is_err());
    if size == 1 {
        return;
    }
    let side =
        |odd: bool, keep: fn(usize) -> bool| ranks((0..size).filter(|&rank| (rank % 2 == 1) == odd && keep(rank)));
    let odd = me % 2 == 1;
    let (ours, theirs) = (side(odd, |_| true), side(!odd, |_| true));
    let half = comm.create(&ours).unwrap().unwrap();
    let (leader, their_leader) = (ours.size() - 1, theirs.size() - 1);
    let bridge = (half.rank() == leader).then_some((comm, theirs.member(their_leader).index()));
    let inter = half.intercomm(leader, bridge, 1).unwrap();
    let named = comm.intercomm_from_groups(&ours, leader, &theirs, their_leader, "halves").unwrap().unwrap();
    let (pending, request) = inter.idup().unwrap();
    let twin = inter.dup().unwrap();
    request.wait(comm.engine()).into_result().unwrap();
    for made in [&inter, &named, &twin, pending.get().unwrap()] {
        check(made, &ours, Some(&theirs));
    }
    assert_eq!((inter.compare(&named), inter.compare(&half)), (Similarity::Congruent, Similarity::Unequal));

    check(&inter.merge(!odd).unwrap(), &side(true, |_| true).union(&side(false, |_| true)), None);
    check(&inter.merge(true).unwrap(), &side(false, |_| true).union(&side(true, |_| true)), None);
    let pair = inter.split(Some(me as u32 / 2), 0).unwrap();
    assert_eq!(pair.is_some(), me ^ 1 < size);
    pair.inspect(|pair| check(pair, &ranks([me]), Some(&ranks([me ^ 1]))));
    let few = inter.create(&side(odd, |rank| rank < 3)).unwrap();
    assert_eq!(few.is_some(), me < 3);
    few.inspect(|few| check(few, &side(odd, |rank| rank < 3), Some(&side(!odd, |rank| rank < 3))));
}

fn grids_know_their_neighbours(world: &World) {
    let grid = world.grid([0, 0], [false, true]).unwrap();
    let ([rows, columns], [row, column]) = (grid.shape(), grid.coordinates());
    assert_eq!((rows * columns, row * columns + column), (world.size(), world.rank()));
    assert_eq!(grid.rank_at([row as isize, column as isize - columns as isize]), Some(grid.rank()));
    let expected = [row.checked_sub(1).map(|above| [above, column]), Some([row, (column + columns - 1) % columns])];
    for (axis, expected) in expected.into_iter().enumerate() {
        let ((before, after), mut place) = (grid.shift(axis, 1), [usize::MAX; 2]);
        let status = grid.exchange(&[row, column], after, &mut place, before, 0).unwrap();
        assert_eq!(status.map(|_| place), expected);
        assert_eq!(grid.raw().neighbours().unwrap().sources[2 * axis..][..2], [before, after]);
    }
    check(grid.slice([true, false]).unwrap().raw(), &ranks((0..rows).map(|row| row * columns + column)), None);
    assert_eq!(grid.slice([false, false]).unwrap().size(), 1);
    assert_eq!(grid.raw().dup().unwrap().topology(), grid.raw().topology());

    let single = world.raw().cartesian(&[Axis { length: 1, periodic: true }]).unwrap();
    assert_eq!(single.is_some(), world.rank() == 0);
    assert_eq!(world.grid([world.size() + 1], [false]).unwrap_err().kind(), ErrorKind::Dimensions);
    assert_eq!(world.raw().neighbours().unwrap_err().kind(), ErrorKind::Topology);
}

fn edges_reach_both_their_ends(world: &World) {
    let (me, size, comm) = (world.rank(), world.size(), world.raw());
    let named_by = |rank: usize| {
        (0..rank % 4).map(move |n| Edge {
            source: Some((rank * 3 + n / 2) % size),
            destination: Some((rank * 7 + 1) % size),
            weight: n as u32,
        })
    };
    let graph = comm.distributed_graph(&named_by(me).collect::<Vec<_>>(), true).unwrap();
    let own = graph.as_adjacency().unwrap();
    for (ends, inwards) in [(&own.sources, true), (&own.destinations, false)] {
        let oriented =
            |edge: Edge| if inwards { (edge.destination, edge.source) } else { (edge.source, edge.destination) };
        let edges = (0..size).flat_map(named_by).filter(|&edge| oriented(edge).0 == Some(me));
        let mut expected: Vec<_> = edges.map(|edge| (oriented(edge).1, edge.weight)).collect();
        expected.sort_unstable();
        assert_eq!(ends.iter().map(|end| (end.rank, end.weight)).collect::<Vec<_>>(), expected);
    }
    check(&graph, comm.group(), None);

    let (ends, edges): (Vec<_>, Vec<_>) = (0..size).map(|node| (node + 1, (node + 1) % size)).unzip();
    let ring = comm.graph(&ends, &edges).unwrap().unwrap();
    assert_eq!(ring.neighbours().unwrap().destinations, [Some((me + 1) % size)]);
    assert_eq!(comm.graph(&[1], &[1]).err().unwrap().kind(), ErrorKind::Rank);
}

pub fn all(world: &World) {
    duplicates_keep_their_traffic_apart(world);
    a_nonblocking_duplicate_waits_for_nobody(world);
    splits_order_by_key_and_then_by_rank(world);
    groups_become_communicators(world);
    intercommunicators_join_split_and_merge(world);
    grids_know_their_neighbours(world);
    edges_reach_both_their_ends(world);
}

/// The work of one of several threads: it constructs from a communicator of its own, and with its tag from the world.
pub fn construct_beside_other_threads(world: &World, own: &Comm, tag: i32) {
    for _ in 0..5 {
        check(&own.split(Some(0), 0).unwrap().unwrap(), own.group(), None);
        check(&world.raw().create_group(own.group(), tag).unwrap().unwrap(), own.group(), None);
    }
}
