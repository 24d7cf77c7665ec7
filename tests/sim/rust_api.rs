//! Scopes, halos, requests, derived types and the collectives that return their results.

use crate::harness::{Sim, block_on, compute, dawdle, die, seeds, threads};
use partita::{
    Any, Cancellation, Collective, Data, ErrorKind, Halo, Layout, Located, Lock, Pending, Reduction, Window, World,
    wait_any, wait_some,
};
use std::{
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    time::Duration,
};

/// Runs `body` on a ring of three ranks, with the next and the previous rank and a short or a long length.
fn on_a_ring(body: &dyn Fn(&World, usize, usize, usize) -> partita::Result<()>) {
    seeds(8, |seed| {
        crate::messages::with_either_way(seed).ranks(3).run(|world| {
            dawdle();
            body(world, (world.rank() + 1) % 3, (world.rank() + 2) % 3, [4, 5000][seed as usize / 2 % 2]).unwrap();
        });
    });
}

/// Unwinds without printing.
fn quiet_panic() -> ! {
    resume_unwind(Box::new(()))
}

#[test]
fn a_scope_outlasts_operations_whose_handles_are_forgotten() {
    on_a_ring(&|world, next, previous, len| {
        let (data, mut room, mut sums) = (vec![world.rank(); 20 * len], vec![9; 20 * len], vec![0; len]);
        world.scope(|scope| {
            threads(data.chunks(len).zip(0..), |(part, tag)| drop(scope.send(part, next, tag).unwrap()));
            for (part, tag) in room.chunks_mut(len).zip(0..) {
                std::mem::forget(scope.receive(part, previous, tag)?);
            }
            scope.collective_into(&Collective::Allreduce(Reduction::sum()), &data[..len], &mut sums).map(drop)
        })?;
        assert!(room == vec![previous; 20 * len] && sums == vec![3; len]);
        Ok(())
    });
}

#[test]
fn a_scope_that_fails_or_panics_leaves_its_buffers_alone() {
    on_a_ring(&|world, next, previous, len| {
        for panics in [false, true] {
            let (data, mut room, mut sum) = (vec![1usize; len], vec![0usize; len], [1usize]);
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                world.scope(|scope| {
                    scope.receive(&mut room, previous, 0)?;
                    scope.send(&data, next, 1)?;
                    scope.collective(&Collective::Allreduce(Reduction::sum()), &mut sum)?;
                    if panics { quiet_panic() } else { scope.send(&data, 3, 0).map(drop) }
                })
            }));
            assert_eq!(outcome.ok().map(|it| it.unwrap_err().kind()), (!panics).then_some(ErrorKind::Rank));
            world.barrier()?;
            let mut later = vec![0; len];
            world.exchange(&data, next, &mut later, previous, 0)?;
            assert!(sum == [3] && later == data && room == vec![0; len]);
        }
        Ok(())
    });
}

#[test]
fn a_scope_reports_an_error_once() {
    seeds(8, |seed| {
        Sim::new(seed).run(|world| {
            if world.rank() == 1 {
                (0..2).for_each(|_| world.send(&[0usize; 2], 0, 0).unwrap());
                world.receive::<usize>(&mut [], 0, 0).unwrap();
                die();
            }
            let mut room = [0usize];
            let seen = world.scope(|scope| Ok(scope.receive(&mut room, 1, 0)?.wait().unwrap_err().kind()));
            assert_eq!(seen, Ok(ErrorKind::Truncated));
            let mut unseen = || world.scope(|scope| scope.receive(&mut room, 1, 0).map(drop)).unwrap_err().kind();
            assert_eq!(unseen(), ErrorKind::Truncated);
            let probe = world.start_probe(1, Any).unwrap();
            _ = world.send::<usize>(&[], 1, 0);
            assert_eq!((unseen(), probe.wait().unwrap_err().kind()), (ErrorKind::PeerLost, ErrorKind::PeerLost));
        });
    });
}

#[test]
fn a_halo_fills_the_ghost_columns_that_have_a_neighbour() {
    on_a_ring(&|world, _, _, rows| {
        let (west, east) = world.grid([0], [false])?.shift(0, 1);
        let column = |column| Layout::subarray([rows, 4], [0..rows, column..column + 1]).unwrap();
        let mut halo = Halo::new(world);
        halo.add(column(1), west, column(3), east, 0)?;
        halo.add(column(2), east, column(0), west, 1)?;
        for step in [10, 20] {
            let own = step + world.rank();
            let mut tile = [0, own, 2 * own, 0].repeat(rows);
            let ghost = 4 * rows - if east.is_some() { 1 } else { 4 };
            halo.exchange_while(&mut tile, |interior| {
                assert_eq!(interior[5..7], [own, 2 * own]);
                assert!(step == 20 || rows > 4 || catch_unwind(AssertUnwindSafe(|| interior[ghost])).is_err());
            })?;
            let row = [west.map_or(0, |_| 2 * own - 2), own, 2 * own, east.map_or(0, |_| own + 1)];
            assert!(tile == row.repeat(rows));
        }
        assert_eq!(halo.exchange(&mut [0; 8]).unwrap_err().kind(), ErrorKind::Buffer);
        Ok(())
    });
}

#[test]
fn a_halo_refuses_to_receive_into_another_of_its_parts() {
    Sim::new(0).ranks(1).run(|world| {
        let mut halo = Halo::<usize>::new(world);
        halo.add(2..4, 0, 6..8, 0, 0).unwrap();
        for (data, ghost) in [(0..1, 3..5), (0..1, 7..9), (5..7, 9..10), (10..12, 11..12)] {
            assert_eq!(halo.add(data, 0, ghost, 0, 1).unwrap_err().kind(), ErrorKind::Buffer);
        }
        halo.add(3..5, 0, 8..10, 0, 1).unwrap();
        let mut line = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9];
        halo.exchange(&mut line).unwrap();
        assert_eq!(line, [0, 1, 2, 3, 4, 5, 2, 3, 3, 4]);
        halo.add(usize::MAX - 1..usize::MAX, 0, 0..0, None, 2).unwrap();
        assert_eq!(halo.exchange(&mut line).unwrap_err().kind(), ErrorKind::Buffer);
    });
}

#[test]
fn a_cancelled_message_is_not_delivered() {
    on_a_ring(&|world, next, previous, len| {
        let unmatched = world.start_receive(vec![7usize], Any, 0)?.cancel()?;
        assert!(matches!(unmatched, Cancellation::Cancelled((buffer, _)) if buffer == [7]));
        let was_sent = matches!(world.start_send(vec![1usize; len], next, 1)?.cancel()?, Cancellation::Completed(_));
        world.send(&[usize::from(was_sent)], next, 2)?;
        let (told, _) = world.receive_vec::<usize>(previous, 2)?;
        assert_eq!(world.probe(previous, 1)?.is_some(), told == [1]);
        let barrier = world.start_barrier()?.cancel()?;
        assert_eq!(barrier, Cancellation::Completed(()));
        let mut room = [0usize];
        world.scope(|scope| {
            assert!(matches!(scope.receive(&mut room, Any, 0)?.cancel()?, Cancellation::Cancelled(_)));
            Ok(())
        })
    });
}

#[test]
fn a_mixed_set_gives_the_operations_that_have_ended() {
    on_a_ring(&|world, next, previous, len| {
        let (never, probe) = (world.start_probe(Any, 9)?, world.start_probe(previous, Any)?);
        let barrier = world.start_barrier()?;
        assert_eq!(wait_any(&[&never as &dyn Pending, &barrier]), Some(1));
        let send = world.start_send(vec![1usize; len], next, 3)?;
        let mut set = [Some(&never as &dyn Pending), Some(&probe), None, Some(&barrier)];
        while set.iter().flatten().count() > 1 {
            wait_some(&set).into_iter().for_each(|index| assert!(set[index].take().is_some() && index > 0));
        }
        assert_eq!(wait_any(&set[1..]), None);
        let status = block_on(probe)?;
        assert_eq!((status.source, status.tag, status.count::<usize>()), (previous, 3, Some(len)));
        assert_eq!(world.receive_vec::<usize>(previous, 3)?.0, send.wait().unwrap_or_default());
        Ok(())
    });
}

#[test]
fn a_probe_wakes_its_task() {
    on_a_ring(&|world, next, previous, _| {
        if world.rank() == 0 {
            compute(Duration::from_millis(1));
        } else {
            assert_eq!(block_on(world.start_probe(Any, 5)?)?.source, previous);
        }
        world.send(&[0usize], next, 5)?;
        world.receive_vec::<usize>(previous, 5).map(drop)
    });
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Data)]
struct Cell<T>(u8, T);

#[derive(Clone, Copy, Debug, Default, PartialEq, Data)]
struct Particle {
    kind: u8,
    mass: f64,
    links: [(u16, Cell<u32>); 2],
}

#[test]
fn a_derived_type_travels_without_its_padding() {
    let particle =
        |n: usize| Particle { kind: n as u8, mass: n as f64, links: [(1, Cell(2, 3)), (4, Cell(5, n as u32))] };
    on_a_ring(&|world, next, previous, len| {
        let of = |rank| (rank..rank + len / 4).map(particle).collect::<Vec<_>>();
        let sends = [world.start_send(of(world.rank()), next, 0)?, world.start_send(vec![particle(6)], next, 1)?];
        let (data, status) = world.receive_vec::<Particle>(previous, 0)?;
        assert!(data == of(previous) && status.count::<Particle>() == Some(len / 4));
        let packed = [&[6][..], &6f64.to_ne_bytes(), &[1, 0, 2, 3, 0, 0, 0, 4, 0, 5, 6, 0, 0, 0]].concat();
        assert_eq!(world.receive_vec::<u8>(previous, 1)?.0, packed);
        sends.into_iter().try_for_each(|send| send.wait().map(drop))?;

        assert!(world.allgather_vec(&of(world.rank()))?.0 == [of(0), of(1), of(2)].concat());
        let (mut heaviest, calls) = (of(world.rank()), std::sync::Mutex::new(0));
        world.allreduce_with(&mut heaviest, |a, b| {
            *calls.lock().unwrap() += 1;
            if a.mass < b.mass { b } else { a }
        })?;
        assert!(heaviest == of(2) && world.sum::<usize>(*calls.lock().unwrap())? >= 2 * (len / 4));
        Ok(())
    });
}

#[test]
fn collectives_on_one_value() {
    on_a_ring(&|world, _, _, _| {
        let rank = world.rank();
        assert_eq!([world.sum(rank)?, world.min(rank)?, world.max(rank)?, world.broadcast_one(rank, 1)?], [3, 0, 2, 1]);
        assert_eq!(
            [world.all(rank > 0)?, world.all(true)?, world.any(rank > 1)?, world.any(false)?],
            [false, true, true, false]
        );
        assert_eq!(world.scan_one(rank + 1, Reduction::product())?, [1, 2, 6][rank]);
        assert_eq!(world.exclusive_scan_one(rank + 1, Reduction::sum())?, [None, Some(1), Some(3)][rank]);
        let of_bits = |reduction| world.allreduce_one([0b0111usize, 0b0110, 0b1100][rank], reduction).unwrap();
        assert_eq!(
            [Reduction::bit_and(), Reduction::bit_or(), Reduction::bit_xor()].map(of_bits),
            [0b0100, 0b1111, 0b1101]
        );
        assert_eq!(world.allreduce_one(rank, Reduction::logical_xor())?, 0);
        let mut best =
            [[f32::NAN, 2.0, 1.0], [5.0, 5.0, 5.0]].map(|values| Located { value: values[rank], location: 9 - rank });
        let mut least = best;
        world.allreduce_into(&best, &mut least, Reduction::min_location())?;
        world.allreduce(&mut best, Reduction::max_location())?;
        assert_eq!([least, best].map(|all| all.map(|it| it.location)), [[7, 7], [8, 7]]);
        Ok(())
    });
}

#[test]
fn collectives_out_of_place_and_on_unequal_lengths() {
    on_a_ring(&|world, _, _, len| {
        let (rank, sum) = (world.rank(), Reduction::<usize>::sum);
        let block = |rank| vec![rank; rank * len];
        let (all, counts) = ([0, 1, 2].map(block).concat(), vec![0, len, 2 * len]);
        assert!(world.allgather_vec(&block(rank))? == (all.clone(), counts.clone()));
        let gathered = world.gather_vec(&block(rank), 1)?;
        assert!(gathered == if rank == 1 { (all.clone(), counts.clone()) } else { Default::default() });
        assert!(world.scatter_vec(&gathered.0, &gathered.1, 1)? == block(rank));
        assert_eq!(world.alltoall_vec(&all, &[1, 2, 3]).unwrap_err().kind(), ErrorKind::Count);
        assert!(world.alltoall_vec(&all, &counts)? == (block(rank).repeat(3), vec![rank * len; 3]));

        let input = [rank, 10 + rank, 20 + rank];
        for (collective, expected) in [
            (Collective::Broadcast { root: 2 }, vec![2, 12, 22]),
            (Collective::Alltoall, vec![10 * rank, 10 * rank + 1, 10 * rank + 2]),
            (Collective::Reduce { reduction: sum(), root: 1 }, if rank == 1 { vec![3, 33, 63] } else { vec![] }),
            (Collective::ReduceScatter { reduction: sum(), counts: None }, vec![30 * rank + 3]),
            (
                Collective::ReduceScatter { reduction: sum(), counts: Some(&[2, 0, 1]) },
                [&[3, 33][..], &[], &[63]][rank].to_vec(),
            ),
            (Collective::ExclusiveScan(sum()), [&[][..], &[0, 10, 20], &[1, 21, 41]][rank].to_vec()),
        ] {
            let mut output = vec![99; expected.len()];
            world.collective_into(&collective, &input, &mut output)?;
            assert_eq!(output, expected, "{collective:?}");
        }
        Ok(())
    });
}

#[test]
fn a_rank_that_has_its_part_as_a_slice_is_alone_with_it() {
    on_a_ring(&|world, next, previous, len| {
        for mut window in [Window::allocate(world, len)?, Window::from_vec(world, vec![0usize; len])?] {
            for step in 1..4 {
                window.fence_with(|own| {
                    assert!(own.iter().all(|&it| it == if step == 1 { 0 } else { step - 1 + previous }));
                    own.fill(7);
                    dawdle();
                    assert!(own.iter().all(|&it| it == 7));
                })?;
                window.put(&vec![step + world.rank(); len], next, 0)?;
            }
            window.fence_with(|own| own.fill(0))?;
            for _ in 0..3 {
                let lock = window.lock(next, Lock::Shared)?;
                window.accumulate(&[1], next, 0, partita::Update::Sum)?;
                lock.unlock()?;
                let slowly_add = |own: &mut [usize]| {
                    let before = own[0];
                    dawdle();
                    own[0] = before + 10;
                };
                // SAFETY: the other ranks use locks alone, each from one thread.
                unsafe { window.lock_with(slowly_add) }?;
            }
            assert_eq!(window.fence_with(|own| own[0])?, 33);
            window.free()?;
        }
        Ok(())
    });
}

#[test]
fn no_slice_is_lent_while_a_peer_is_in_a_plain_fence() {
    let outcome = Sim::new(0).deadline(Duration::from_secs(1)).try_run(|world| {
        let mut window = Window::<usize>::allocate(world, 1).unwrap();
        match world.rank() {
            0 => window.fence_with(|_| panic!("lent")).unwrap(),
            _ => window.fence().and_then(|()| window.put(&[1], 0, 0)).and_then(|()| window.fence()).unwrap(),
        }
    });
    assert!(outcome.failure.is_some_and(|failure| !failure.contains("lent")));
}

#[test]
fn a_rank_that_panics_with_its_slice_cannot_reach_the_others() {
    Sim::new(0).ranks(1).run(|world| {
        let mut window = Window::<usize>::allocate(world, 1).unwrap();
        assert!(catch_unwind(AssertUnwindSafe(|| window.fence_with(|_| quiet_panic()))).is_err());
        let refusals = [
            window.put(&[1], 0, 0),
            window.lock_all().map(drop),
            window.lock(0, Lock::Shared).map(drop),
            window.fence(),
        ];
        assert!(refusals.into_iter().all(|refusal| refusal.unwrap_err().kind() == ErrorKind::Epoch));
    });
}

#[cfg(feature = "ndarray")]
#[test]
fn strided_views_are_buffers() {
    use ndarray::{Array2, s};
    on_a_ring(&|world, next, previous, rows| {
        let of = |rank| Array2::from_shape_fn((rows, 4), |(row, column)| 100 * row + 10 * column + rank);
        let (mut tile, mut turned) = (of(world.rank()), Array2::zeros((2, rows)));
        let (ghost, edge, middle) = tile.multi_slice_mut((s![..;-1, 0], s![.., 3], s![.., 1..3]));
        world.scope(|scope| {
            scope.receive(ghost, previous, 0)?;
            scope.send(edge, next, 0)?;
            scope
                .collective_into(&Collective::Allreduce(Reduction::max()), middle.t(), turned.view_mut())?
                .wait()
                .map(drop)
        })?;
        assert!(tile.slice(s![..;-1, 0]) == of(previous).column(3) && turned == of(2).slice(s![.., 1..3]).t());
        assert!(tile.slice(s![.., 1..]) == of(world.rank()).slice(s![.., 1..]));
        Ok(())
    });
}

#[cfg(feature = "num-complex")]
#[test]
fn complex_numbers_multiply() {
    use num_complex::Complex64;
    on_a_ring(&|world, _, _, _| {
        assert_eq!(world.allreduce_one(Complex64::I, Reduction::product())?, -Complex64::I);
        assert_eq!(world.broadcast_one(Cell(1, Complex64::I * world.rank() as f64), 1)?, Cell(1, Complex64::I));
        Ok(())
    });
}

#[cfg(feature = "serde")]
#[test]
fn a_serialized_value_arrives_or_is_an_error_on_every_rank() {
    #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    enum Task {
        Run(String, bool),
        #[serde(skip)]
        Local,
    }
    on_a_ring(&|world, next, previous, len| {
        let (rank, task) = (world.rank(), |rank| Task::Run("x".repeat(len * rank), true));
        assert_eq!(world.broadcast_serialized((rank == 1).then(|| task(1)), 1)?, task(1));
        assert_eq!(world.allgather_serialized(&task(rank))?, [0, 1, 2].map(task));
        assert_eq!(world.gather_serialized(&task(rank), 0)?, [0, 1, 2].map(task)[..if rank == 0 { 3 } else { 0 }]);

        let unsendable = if rank == 1 { Task::Local } else { task(0) };
        assert!(world.allgather_serialized(&unsendable).unwrap_err().to_string().contains("rank 1 has sent no value"));
        assert_eq!(world.gather_serialized(&unsendable, 0).is_err(), rank < 2);
        assert!(world.broadcast_serialized(Some(unsendable), 1).is_err());
        assert!(world.broadcast_serialized(None::<Task>, 1).is_err());

        if rank == 0 {
            [&(0u8, "", 1u8), &(0, "", 2), &(7, "", 0)]
                .into_iter()
                .try_for_each(|it| world.send_serialized(it, next, 0))?;
        } else if rank == 1 {
            assert_eq!(world.receive_serialized::<Task>(previous, 0)?.0, task(0));
            (0..2).for_each(|_| {
                assert_eq!(world.receive_serialized::<Task>(Any, 0).unwrap_err().kind(), ErrorKind::Datatype)
            });
        }
        Ok(())
    });
}
