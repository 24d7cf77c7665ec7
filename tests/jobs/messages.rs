//! Tagged messages between processes.

use std::thread::sleep;
use std::time::{Duration, Instant};

use partita::raw::datatype::{Sink, Source};
use partita::raw::engine::Request;
use partita::raw::message::{self, Mode};
use partita::{ErrorKind, Layout, World};

use crate::support::{in_world, job};

/// Lengths on both sides of each change of protocol.
const LENGTHS: [usize; 10] = [0, 1, 1024, 2049, 16 << 10, 65_537, 96 << 10, 131_073, 5, (1 << 20) + 1];

fn on_every_transport(ranks: u32, body: fn(&World)) {
    job(ranks).on_every_transport(|| in_world(body));
}

fn pattern(len: usize, seed: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

/// Returns when both of two ranks have got here.
fn meet(world: &World) {
    world.exchange(&[0u8; 0], 1 - world.rank(), &mut [], 1 - world.rank(), 99).unwrap();
}

fn start_synchronous(world: &World, data: &'static [u8], tag: i32) -> Request {
    let comm = world.raw();
    // SAFETY: the data is static.
    unsafe {
        let source = Source::bytes(data.as_ptr(), data.len());
        message::send(comm.engine(), comm.peer(1).unwrap(), comm.envelope(tag).unwrap(), &source, Mode::Synchronous)
            .unwrap()
    }
}

#[test]
fn short_and_long_messages_keep_their_order_under_wildcards() {
    job(3).on_every_path(|| {
        in_world(|world| {
            let to_all =
                (0..3).flat_map(|to| LENGTHS.into_iter().enumerate().map(move |(index, len)| (to, index, len)));
            let start =
                |(to, index, len)| world.start_send(pattern(len, index + world.rank()), to, index as i32).unwrap();
            let sends: Vec<_> = to_all.map(start).collect();
            let (mut next, mut buffer) = ([0; 3], vec![0u8; 2 << 20]);
            for _ in 0..sends.len() {
                let status = world.receive(&mut buffer, None, None).unwrap();
                let index = next[status.source];
                assert_eq!(status.tag, index as i32);
                assert!(buffer[..status.bytes] == pattern(LENGTHS[index], index + status.source));
                next[status.source] += 1;
            }
            sends.into_iter().for_each(|send| _ = send.wait().unwrap());
        });
    });
}

#[test]
fn long_messages_go_back_and_forth_whole() {
    on_every_transport(2, |world| {
        let (other, mut buffer) = (1 - world.rank(), vec![0u8; 300_001]);
        for (round, len) in [300_001, 100_000, 131_073, 5, 262_144, 98_304, 20_001, 32_767].into_iter().enumerate() {
            for sender in 0..2 {
                if world.rank() == sender {
                    world.send(&pattern(len, round), other, 0).unwrap();
                    continue;
                }
                buffer.fill(0);
                assert_eq!(world.receive(&mut buffer, other, 0).unwrap().bytes, len);
                assert!(buffer[..len] == pattern(len, round) && buffer[len..].iter().all(|&byte| byte == 0));
            }
        }
    });
}

#[test]
fn the_end_of_a_burst_arrives_while_its_sender_stays_away() {
    on_every_transport(2, |world| {
        meet(world);
        if world.rank() == 1 {
            (0..27u32).for_each(|index| assert_eq!(world.receive_vec::<u32>(0, 0).unwrap().0, [index]));
            return world.send(&[0u8; 0], 0, 1).unwrap();
        }
        let comm = world.raw();
        // SAFETY: the buffer is empty.
        let answer = unsafe { message::receive(comm.engine(), comm.pattern(Some(1), Some(1)).unwrap(), Sink::empty()) };
        let sends: Vec<_> = (0..27u32).map(|index| world.start_send(vec![index], 1, 0).unwrap()).collect();
        // `is_done` makes no progress, so without the progress thread this runs into the job's time limit.
        while !answer.as_ref().unwrap().is_done() {
            sleep(Duration::from_millis(5));
        }
        sends.into_iter().for_each(|send| _ = send.wait().unwrap());
    });
}

#[test]
fn a_short_send_does_not_wait_behind_long_ones_that_nobody_has_received() {
    job(2).env("PARTITA_MESSAGE_UNRECEIVED_LIMIT", "1MiB").on_every_transport(|| {
        in_world(|world| {
            let other = 1 - world.rank();
            // The receiver aims the first on libfabric, and the second on shared memory.
            for len in [128 << 10, 30 << 10] {
                let count = (1280 << 10) / len;
                let sends: Vec<_> =
                    (0..count).map(|index| world.start_send(pattern(len, index), other, 0).unwrap()).collect();
                world.send(b"header", other, 1).unwrap();
                assert_eq!(world.receive_vec::<u8>(other, 1).unwrap().0, b"header");
                (0..count)
                    .for_each(|index| assert!(world.receive_vec::<u8>(other, 0).unwrap().0 == pattern(len, index)));
                sends.into_iter().for_each(|send| _ = send.wait().unwrap());
            }
        });
    });
}

#[test]
fn a_message_goes_to_the_first_posted_receive_that_fits() {
    on_every_transport(2, |world| {
        let other = 1 - world.rank();
        let from_other = |tag| world.start_receive(vec![0u32], other, tag).unwrap();
        let receives = [from_other(2), world.start_receive(vec![0u32], partita::Any, 1).unwrap(), from_other(1)];
        meet(world);
        for (value, tag) in [(10u32, 1), (11, 1), (12, 2)] {
            world.send(&[value], other, tag).unwrap();
        }
        assert_eq!(receives.map(|receive| receive.wait().unwrap().0[0]), [12, 10, 11]);
    });
}

#[test]
fn a_synchronous_send_ends_only_once_it_is_matched() {
    on_every_transport(2, |world| {
        let engine = world.raw().engine();
        if world.rank() == 0 {
            let sends = [&b""[..], b"data"].map(|data| start_synchronous(world, data, 0));
            meet(world);
            assert!(sends.iter().all(|send| send.test(engine).is_none()));
            meet(world);
            sends.iter().for_each(|send| _ = send.wait(engine).into_result().unwrap());
        } else {
            meet(world);
            meet(world);
            assert_eq!([(); 2].map(|()| world.receive_vec::<u8>(0, 0).unwrap().0), [&b""[..], b"data"]);
        }
    });
}

#[test]
fn a_probe_leaves_its_message_and_a_matched_probe_takes_it() {
    on_every_transport(2, |world| {
        if world.rank() == 0 {
            meet(world);
            return [(1_100_000, 4), (6, 5)]
                .into_iter()
                .for_each(|(len, tag)| world.send(&pattern(len, 1), 1, tag).unwrap());
        }
        assert_eq!(world.probe(None, 4), Ok(None));
        meet(world);
        let (engine, any) = (world.raw().engine(), world.raw().pattern(None, None).unwrap());
        assert_eq!(message::probe(engine, &any, true).unwrap().unwrap().bytes, 1_100_000);
        let status = world.probe(0, None).unwrap().unwrap();
        assert_eq!(
            (status.source, status.tag, status.count::<u64>(), status.count::<[u8; 3]>()),
            (0, 4, Some(137_500), None)
        );
        let taken = message::take(engine, &any, false).unwrap().unwrap();
        assert_eq!(world.probe(None, None), Ok(None));
        let mut buffer = vec![0; 1_100_000];
        // SAFETY: `buffer` outlives the wait.
        let request = unsafe { message::receive_matched(engine, taken, Sink::bytes(buffer.as_mut_ptr(), 1_100_000)) };
        request.wait(engine).into_result().unwrap();
        assert!(buffer == pattern(1_100_000, 1));
        assert_eq!(world.receive_vec::<u32>(0, 5).unwrap_err().kind(), ErrorKind::Count);
    });
}

#[test]
fn a_cancelled_operation_matches_nothing() {
    on_every_transport(2, |world| {
        let engine = world.raw().engine();
        let request = match world.rank() {
            0 => start_synchronous(world, b"withdrawn", 1),
            // SAFETY: the buffer is empty.
            _ => unsafe {
                message::receive(engine, world.raw().pattern(None, Some(2)).unwrap(), Sink::empty()).unwrap()
            },
        };
        message::cancel(engine, &request);
        assert!(request.wait(engine).into_result().unwrap().cancelled);
        meet(world);
        match world.rank() {
            0 => world.send(b"kept", 1, 2).unwrap(),
            _ => assert_eq!(world.receive_vec::<u8>(None, None).unwrap().0, b"kept"),
        }
    });
}

#[test]
fn a_truncated_message_fills_its_buffer_and_no_more() {
    on_every_transport(2, |world| {
        for len in LENGTHS.into_iter().filter(|&len| len > 0) {
            if world.rank() == 0 {
                world.send(&pattern(len, len), 1, 0).unwrap();
                continue;
            }
            let (mut buffer, room) = (vec![0u8; len], len / 2);
            let error = world.receive(&mut buffer[..room], 0, 0).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Truncated);
            assert!(error.to_string().contains(&format!("{len} bytes")), "{error}");
            assert!(buffer[..room] == pattern(len, len)[..room] && buffer[room..].iter().all(|&byte| byte == 0));
        }
    });
}

#[test]
fn layouts_choose_elements_on_either_side() {
    on_every_transport(2, |world| {
        for rows in [3, 30_000, 140_000] {
            let matrix: Vec<u32> = (0..rows as u32 * 4).collect();
            let middle = Layout::subarray([rows, 4], [0..rows, 1..3]).unwrap();
            let sparse = Layout::strided(1, 2 * rows, 1, 3).unwrap();
            if world.rank() == 0 {
                world.send_layout(&matrix, &middle, 1, 0).unwrap();
                continue;
            }
            let (got, _) = world.start_receive_layout(vec![0; 6 * rows], &sparse, 0, 0).unwrap().wait().unwrap();
            assert!(got.into_iter().eq(matrix.chunks(4).flat_map(|row| [0, row[1], 0, 0, row[2], 0])));
        }
    });
}

#[test]
fn bad_arguments_are_refused_before_anything_starts() {
    job(1).run(|| {
        in_world(|world| {
            assert_eq!(world.send(&[0u8], 1, 0).unwrap_err().kind(), ErrorKind::Rank);
            assert_eq!(world.receive(&mut [0u8], 0, -1).unwrap_err().kind(), ErrorKind::Tag);
            assert_eq!(world.exchange(&[0u8], 0, &mut [0], 1, 0).unwrap_err().kind(), ErrorKind::Rank);
            let layout = Layout::strided(1, 2, 2, 3).unwrap();
            let error = world.receive_layout(&mut [0u16; 5], &layout, 0, 0).unwrap_err();
            assert_eq!(error.to_string(), "the layout needs a slice of 6 elements, but this one has 5");
            assert!(Layout::<u16>::strided(usize::MAX, 2, 1, 2).is_err());
            assert!(Layout::<u16>::strided(0, 2, 3, 2).is_err());
            assert!(Layout::<u16>::subarray([2, 2], [0..2, 1..3]).is_err());
            assert_eq!(world.probe(None, None), Ok(None));
        });
    });
}

#[test]
fn dropped_and_forgotten_sends_still_arrive() {
    on_every_transport(2, |world| {
        if world.rank() == 0 {
            drop(world.start_send(pattern(1_100_000, 0), 1, 0).unwrap());
            std::mem::forget(world.start_send(pattern(1_100_000, 1), 1, 0).unwrap());
            drop(std::hint::black_box(pattern(1_100_000, 2)));
        }
        meet(world);
        if world.rank() == 1 {
            (0..2).for_each(|seed| assert!(world.receive_vec::<u8>(0, 0).unwrap().0 == pattern(1_100_000, seed)));
        }
    });
}

fn heap_in_use() -> usize {
    // SAFETY: it only reads the allocator's counters.
    let heap = unsafe { libc::mallinfo2() };
    heap.uordblks + heap.hblkhd
}

#[test]
fn a_truncated_receive_frees_the_buffer_that_it_owned() {
    job(1).run(|| {
        in_world(|world| {
            let before = heap_in_use();
            for _ in 0..8 {
                let receive = world.start_receive(vec![0u8; 1 << 20], 0, 0).unwrap();
                world.send(&vec![1u8; 2 << 20], 0, 0).unwrap();
                assert_eq!(receive.wait().unwrap_err().kind(), ErrorKind::Truncated);
            }
            assert!(heap_in_use() < before + (4 << 20));
        });
    });
}

#[test]
fn a_flood_of_unexpected_messages_takes_bounded_memory() {
    const MESSAGES: u64 = 4000;
    job(2).env("PARTITA_MESSAGE_UNRECEIVED_LIMIT", "256KiB").on_every_transport(|| {
        in_world(|world| {
            meet(world);
            if world.rank() == 0 {
                return (0..MESSAGES).for_each(|index| world.send(&[index; 256], 1, 0).unwrap());
            }
            let (before, start) = (heap_in_use(), Instant::now());
            while start.elapsed() < Duration::from_millis(300) {
                assert_eq!(world.probe(0, 1), Ok(None));
            }
            let grown = heap_in_use().saturating_sub(before);
            assert!(grown < 2 << 20, "8 MB of messages took {grown} bytes");
            (0..MESSAGES).for_each(|index| assert!(world.receive_vec::<u64>(0, 0).unwrap().0 == [index; 256]));
        });
    });
}

#[test]
fn a_long_message_moves_while_either_side_sleeps() {
    on_every_transport(2, |world| {
        let (comm, data) = (world.raw(), pattern(2 << 20, 3));
        for sleeper in [0, 1] {
            let mut buffer = vec![0u8; data.len()];
            meet(world);
            // SAFETY: both buffers outlive the wait.
            let request = unsafe {
                let (source, sink) =
                    (Source::bytes(data.as_ptr(), data.len()), Sink::bytes(buffer.as_mut_ptr(), data.len()));
                match world.rank() {
                    0 => message::send(
                        comm.engine(),
                        comm.peer(1).unwrap(),
                        comm.envelope(0).unwrap(),
                        &source,
                        Mode::Standard,
                    ),
                    _ => message::receive(comm.engine(), comm.pattern(Some(0), Some(0)).unwrap(), sink),
                }
            };
            let request = request.unwrap();
            // `is_done` makes no progress, so without the progress thread this runs into the job's time limit.
            while world.rank() == sleeper && !request.is_done() {
                sleep(Duration::from_millis(5));
            }
            request.wait(comm.engine()).into_result().unwrap();
            assert!(world.rank() == 0 || buffer == data);
        }
    });
}
