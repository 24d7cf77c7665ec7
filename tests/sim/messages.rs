//! Tagged messages, and the progress that the engine gives them.

use crate::harness::{Nic, Sim, compute, dawdle, now, seeds, threads, traffic};
use partita::{
    Result, World,
    raw::{
        datatype::{Sink, Source},
        engine::{Request, Status},
        message::{self, Mode},
    },
};
use std::time::Duration;

/// # Safety
/// `data` outlives the request.
pub unsafe fn start_send(world: &World, to: usize, tag: i32, data: &[u8], mode: Mode) -> Result<Request> {
    let comm = world.raw();
    // SAFETY: by this function's contract.
    unsafe {
        let source = Source::bytes(data.as_ptr(), data.len());
        message::send(comm.engine(), comm.peer(to)?, comm.envelope(tag)?, &source, mode)
    }
}

/// # Safety
/// `buffer` outlives the request, and is not used meanwhile.
pub unsafe fn start_receive(
    world: &World,
    from: Option<usize>,
    tag: Option<i32>,
    buffer: &mut [u8],
) -> Result<Request> {
    let comm = world.raw();
    // SAFETY: by this function's contract.
    unsafe { message::receive(comm.engine(), comm.pattern(from, tag)?, Sink::bytes(buffer.as_mut_ptr(), buffer.len())) }
}

pub fn wait(world: &World, request: Request) -> Result<Status> {
    request.wait(world.raw().engine()).into_result()
}

pub fn send(world: &World, to: usize, tag: i32, data: &[u8]) -> Result<()> {
    // SAFETY: the request ends here.
    wait(world, unsafe { start_send(world, to, tag, data, Mode::Standard)? }).map(drop)
}

pub fn receive(world: &World, from: usize, tag: i32, len: usize) -> Result<Vec<u8>> {
    let mut buffer = vec![0; len];
    // SAFETY: the request ends here.
    let status = wait(world, unsafe { start_receive(world, Some(from), Some(tag), &mut buffer)? })?;
    buffer.truncate(status.bytes);
    Ok(buffer)
}

/// Under half the seeds, long messages wait for their receives on every network.
pub fn with_either_way(seed: u64) -> Sim {
    Sim::new(seed)
        .settings(|settings| settings.message.eager_limit.0 >>= if (seed / 4).is_multiple_of(2) { 0 } else { 8 })
}

fn ping_pong(world: &World, tag: i32) {
    for len in [0, 8, 3000, 9000, 70_000] {
        let data = vec![tag as u8 + 1; len];
        dawdle();
        if world.rank() == 0 {
            send(world, 1, tag, &data).unwrap();
        }
        assert!(receive(world, 1 - world.rank(), tag, len).unwrap() == data);
        if world.rank() == 1 {
            send(world, 0, tag, &data).unwrap();
        }
    }
}

#[test]
fn several_threads_of_a_rank_send_and_wait_at_once() {
    seeds(60, |seed| _ = with_either_way(seed).run(|world| threads(0..3, |tag| ping_pong(world, tag))));
}

#[test]
fn messages_need_no_progress_thread() {
    seeds(30, |seed| _ = with_either_way(seed).settings(|s| s.progress.agent = false).run(|world| ping_pong(world, 0)));
}

#[test]
fn a_seed_replays_exactly() {
    let course = |seed| Sim::new(seed).inspect(|world| threads(0..2, |tag| ping_pong(world, tag))).fingerprint;
    seeds(10, |seed| {
        assert_eq!(course(seed), course(seed));
        assert_ne!(course(seed), course(seed + 2));
    });
}

#[test]
fn a_long_message_arrives_while_its_sender_computes_for_longer_than_the_peer_timeout() {
    seeds(20, |seed| {
        with_either_way(seed).run(|world| {
            let data = vec![7; 50_000];
            if world.rank() == 0 {
                // SAFETY: the request ends below.
                let request = unsafe { start_send(world, 1, 0, &data, Mode::Standard).unwrap() };
                compute(Duration::from_secs(2));
                assert!(request.is_done());
                send(world, 1, 1, &[]).unwrap();
            } else {
                assert!(receive(world, 0, 0, data.len()).unwrap() == data);
                assert!(now() < Duration::from_secs(1));
                receive(world, 0, 1, 0).unwrap();
            }
        });
    });
}

#[test]
fn a_long_message_on_a_software_network_needs_no_answer() {
    for is_posted_first in [true, false] {
        Sim::calm(Nic::Software).run(|world| {
            let (data, before) = (vec![7; 200_000], traffic());
            compute(Duration::from_millis(if is_posted_first == (world.rank() == 0) { 5 } else { 0 }));
            match world.rank() {
                0 => send(world, 1, 0, &data).unwrap(),
                _ => assert!(receive(world, 0, 0, data.len()).unwrap() == data),
            }
            assert!(world.rank() == 0 || traffic().messages == before.messages);
            assert_eq!(traffic().registrations, before.registrations);
        });
    }
}

#[test]
fn a_burst_shares_packets_and_sends_with_pauses_do_not() {
    let held = |pause| {
        let sends = Sim::calm(Nic::Software).run(|world| {
            if world.rank() == 1 {
                (0..20).for_each(|index| assert_eq!(receive(world, 0, 0, 1).unwrap(), [index]));
                return Vec::new();
            }
            let start = |index| {
                if let Some(pause) = pause {
                    compute(pause);
                }
                // SAFETY: so short a message is copied in the call.
                let request = unsafe { start_send(world, 1, 0, &[index], Mode::Standard).unwrap() };
                (!request.is_done()).then_some(index + 1)
            };
            (0..20).filter_map(start).collect()
        });
        sends[0].clone()
    };
    assert_eq!(held(None), [5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 17, 18, 19, 20]);
    assert_eq!(held(Some(Duration::from_micros(40))), [0u8; 0]);
}

#[test]
fn long_messages_that_wait_at_a_late_rank_are_bounded_over_all_senders() {
    const RANKS: usize = 150;
    const LIMIT: usize = 64 << 10;
    const LEN: usize = 10 << 10;
    seeds(2, |seed| {
        let sim = Sim::new(seed).ranks(RANKS).nic(Nic::Software);
        let early = sim.settings(|settings| settings.message.unreceived_limit.0 = LIMIT).run(|world| {
            // The second round needs the credit of the first.
            [1, 2].map(|round| {
                world.barrier().unwrap();
                if world.rank() == 0 {
                    world.barrier().unwrap();
                    for from in (1..RANKS).flat_map(|from| [from; 4]) {
                        assert!(receive(world, from, 0, LEN).unwrap() == [round; LEN]);
                    }
                    compute(Duration::from_millis(50));
                    return 0;
                }
                let data = [round; LEN].to_vec();
                // SAFETY: the requests end below.
                let sends = [(); 4].map(|()| unsafe { start_send(world, 0, 0, &data, Mode::Standard) }.unwrap());
                compute(Duration::from_millis(50));
                let early = sends.iter().filter(|send| send.is_done()).count();
                world.barrier().unwrap();
                sends.into_iter().for_each(|send| _ = wait(world, send).unwrap());
                early
            })
        });
        for round in 0..2 {
            assert!(early.iter().map(|sends| sends[round] * LEN).sum::<usize>() <= 64 * LIMIT);
            assert!(early[1..].iter().all(|sends| sends[round] > 0), "round {round}: {early:?}");
        }
    });
}
