//! Handles that are dropped, forgotten or unwound past in mid-operation. The operation still ends, its peers get the
//! right data or an error, and no memory is used after it is freed.

use crate::harness::{Sim, compute, dawdle, random, seeds};
use partita::{Collective, Contribution, ErrorKind, Layout, Lock, Partition, Reduction, Window, World};
use std::{
    cell::RefCell,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    pin::Pin,
    task::{Context, Waker},
    time::Duration,
};

const DECOY: u8 = 0xdc;

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Drop,
    Panic,
    Forget,
}

struct Case {
    way: Way,
    /// The bytes of each buffer.
    len: usize,
    /// Allocations that take the place of a buffer that is freed too early, and so show any later use of it.
    decoys: RefCell<Vec<Vec<u8>>>,
}

impl Case {
    fn abandon<T>(&self, handle: T) {
        match self.way {
            Way::Drop => drop(handle),
            Way::Forget => std::mem::forget(handle),
            Way::Panic => drop(catch_unwind(AssertUnwindSafe(move || {
                let _held = handle;
                resume_unwind(Box::new(()))
            }))),
        }
        self.decoys.borrow_mut().extend([(); 2].map(|()| vec![DECOY; self.len]));
    }

    /// Abandons it with a task waiting for it.
    fn abandon_polled(&self, mut future: impl Future + Unpin) {
        drop(Pin::new(&mut future).poll(&mut Context::from_waker(Waker::noop())));
        self.abandon(future);
    }

    fn bytes(&self, value: u8) -> Vec<u8> {
        vec![value; self.len]
    }
}

/// Runs on two ranks, in each of the `ways`, with short and long buffers on both kinds of NIC.
fn in_each(ways: &[Way], body: impl Fn(&World, &Case)) {
    seeds(8, |seed| {
        for &way in ways {
            let case = Case { way, len: [64, 100_000][seed as usize / 2 % 2], decoys: RefCell::default() };
            Sim::new(seed).run(|world| {
                dawdle();
                body(world, &case);
                world.barrier().unwrap();
            });
            assert!(case.decoys.take().iter().all(|decoy| *decoy == case.bytes(DECOY)), "freed memory was written");
        }
    });
}

const EVERY_WAY: &[Way] = &[Way::Drop, Way::Panic, Way::Forget];
const DROPPING: &[Way] = &[Way::Drop, Way::Panic];

#[test]
fn a_message_outlives_its_requests() {
    in_each(EVERY_WAY, |world, case| {
        if world.rank() == 0 {
            case.abandon(world.start_send(case.bytes(1), 1, 0).unwrap());
            case.abandon_polled(world.start_send(case.bytes(2), 1, 0).unwrap());
        } else {
            let request = world.start_receive(case.bytes(0), 0, 0).unwrap();
            request.test();
            case.abandon(request);
            // A forgotten receive takes its message, and a dropped one leaves it.
            for value in if case.way == Way::Forget { 2..=2 } else { 1..=2 } {
                assert!(world.receive_vec::<u8>(0, 0).unwrap().0 == case.bytes(value));
            }
        }
    });
}

/// The dropped receives are unmatched, under way or done, as chance has it.
#[test]
fn dropped_receives_lose_no_message_and_keep_the_order() {
    const MESSAGES: usize = 12;
    seeds(48, |seed| {
        let len = [2, 3000, 40_000][seed as usize / 4 % 3];
        let message = |index: usize| Vec::from_iter((0..len).map(|at| (index * len + at) as u32));
        crate::messages::with_either_way(seed).run(|world| {
            if world.rank() == 0 {
                let sends = (0..MESSAGES).map(|index| {
                    dawdle();
                    world.start_send(message(index), 1, index as i32 % 2).unwrap()
                });
                return sends.collect::<Vec<_>>().into_iter().for_each(|send| drop(send.wait().unwrap()));
            }
            let start = || match random(3) {
                0 => world.start_receive_layout(vec![0u32; 2 * len], &Layout::strided(1, len, 1, 2).unwrap(), 0, None),
                1 => world.start_receive(vec![0; len + 1], None, None),
                _ => world.start_receive(vec![0; len], 0, random(2) as i32),
            };
            for index in 0..MESSAGES {
                let mut doomed = Vec::from_iter((0..random(4)).map(|_| start().unwrap()));
                while !doomed.is_empty() {
                    dawdle();
                    doomed[0].test();
                    drop(doomed.swap_remove(random(doomed.len() as u64) as usize));
                }
                let (data, status) = match random(2) {
                    0 => world.receive_vec(None, None).unwrap(),
                    _ => world.start_receive(vec![0; len], 0, None).unwrap().wait().unwrap(),
                };
                assert!(data == message(index) && status.tag == index as i32 % 2, "message {index} is {}", data[0]);
            }
            assert_eq!(world.probe(None, None).unwrap(), None);
        });
    });
}

#[test]
fn a_waiting_receive_gets_the_message_of_a_dropped_one() {
    in_each(DROPPING, |world, case| {
        if world.rank() == 0 {
            return world.send(&case.bytes(1), 1, 0).unwrap();
        }
        let [first, second] = [(); 2].map(|()| world.start_receive(case.bytes(0), 0, 0).unwrap());
        dawdle();
        first.test();
        case.abandon(first);
        assert!(second.wait().unwrap().0 == case.bytes(1));
    });
}

#[test]
fn a_collective_outlives_its_request_or_plan() {
    in_each(EVERY_WAY, |world, case| {
        let sum = Collective::Allreduce(Reduction::sum());
        let request = world.start_collective(&sum, case.bytes(1)).unwrap();
        let mut plan = world.plan_collective(&sum, case.bytes(2)).unwrap();
        plan.start().unwrap();
        if world.rank() == 0 {
            case.abandon_polled(request);
            case.abandon(plan);
        } else {
            assert!(request.wait().unwrap() == case.bytes(2) && plan.wait().unwrap() == case.bytes(4));
        }
    });
}

#[test]
fn a_collective_outlives_its_communicator() {
    in_each(EVERY_WAY, |world, case| {
        let own = world.duplicate().unwrap();
        let request = own.start_collective(&Collective::Allreduce(Reduction::sum()), case.bytes(1)).unwrap();
        case.abandon(own);
        assert!(request.wait().unwrap() == case.bytes(2));
    });
}

#[test]
fn tokens_outlive_their_request() {
    in_each(EVERY_WAY, |world, case| {
        if world.rank() == 1 {
            let mut receive = world.partitioned_receive::<u8>(1, case.len, 0, 0).unwrap();
            return assert!(receive.start().unwrap().wait().unwrap() == case.bytes(5));
        }
        let mut send = world.partitioned_send::<u8>(2, case.len / 2, 1, 0).unwrap();
        let mut partitions = send.start().unwrap();
        case.abandon_polled(send);
        partitions.iter_mut().for_each(|partition| partition.fill(5));
        partitions.into_iter().for_each(Partition::ready);
        case.abandon(());
    });
}

#[test]
fn contributions_outlive_their_collective() {
    in_each(EVERY_WAY, |world, case| {
        let mut sum = world.partitioned_allreduce(2, case.len / 2, Reduction::<u8>::sum()).unwrap();
        let mut tokens = sum.start().unwrap();
        let mut kept = Some(sum);
        case.abandon(kept.take_if(|_| world.rank() == 0));
        tokens.iter_mut().for_each(|token| token.fill(1));
        tokens.into_iter().for_each(Contribution::ready);
        case.abandon(());
        assert!(kept.is_none_or(|sum| sum.wait().unwrap() == case.bytes(2)));
    });
}

#[test]
fn a_receive_and_its_round_may_go_before_the_data_comes() {
    in_each(EVERY_WAY, |world, case| {
        if world.rank() == 0 {
            let mut send = world.partitioned_send::<u8>(1, case.len, 1, 0).unwrap();
            for value in 1..=4 {
                dawdle();
                let mut partition = send.start().unwrap().remove(0);
                partition.fill(value);
                partition.ready();
                send.wait().unwrap();
            }
            return;
        }
        let mut receive = world.partitioned_receive::<u8>(1, case.len, 0, 0).unwrap();
        let mut round = receive.start().unwrap();
        if Pin::new(&mut round).poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            case.abandon(round);
            assert!(receive.start().unwrap().wait().unwrap() == case.bytes(1), "an interrupted round was lost");
        }
        case.abandon(receive.start().unwrap());
        assert!(receive.start().unwrap().wait().unwrap() == case.bytes(3));
        case.abandon(receive.start().unwrap());
        case.abandon(receive);
    });
}

#[test]
fn a_token_that_is_dropped_unmarked_fails_the_round_on_both_sides() {
    in_each(DROPPING, |world, case| {
        let error = if world.rank() == 0 {
            let mut send = world.partitioned_send::<u8>(2, case.len / 2, 1, 0).unwrap();
            let mut partitions = send.start().unwrap();
            case.abandon(partitions.pop());
            partitions.into_iter().for_each(Partition::ready);
            send.wait().unwrap_err()
        } else {
            let mut receive = world.partitioned_receive::<u8>(2, case.len / 2, 0, 0).unwrap();
            receive.start().and_then(|round| round.wait()).unwrap_err()
        };
        assert!(error.to_string().contains("partition 1 of 2 was given up"), "{error}");
    });
}

#[test]
fn a_contribution_that_is_dropped_unmarked_fails_the_round_on_every_rank() {
    in_each(DROPPING, |world, case| {
        let mut sum = world.partitioned_allreduce(2, case.len / 2, Reduction::<u8>::sum()).unwrap();
        let mut tokens = sum.start().unwrap();
        if world.rank() == 0 {
            case.abandon(tokens.pop());
        }
        tokens.into_iter().for_each(Contribution::ready);
        let error = sum.wait().unwrap_err();
        assert!(error.to_string().contains("rank 0 gave up partition 1"), "{error}");
    });
}

#[test]
fn a_forgotten_token_gets_no_twin_and_is_named_in_the_stall_report() {
    let outcome = Sim::new(0).ranks(1).deadline(Duration::from_secs(4)).try_run(|world| {
        let mut send = world.partitioned_send::<u8>(1, 8, 0, 0).unwrap();
        std::mem::forget(send.start().unwrap());
        assert_eq!(send.start().err().unwrap().kind(), ErrorKind::Request);
        send.wait()
    });
    assert!(outcome.failure.unwrap().contains("the job hangs"));
    assert!(outcome.reports.concat().contains("partition 0 of 1 was never marked ready"), "{:?}", outcome.reports);
}

#[test]
fn accesses_outlive_their_requests() {
    in_each(EVERY_WAY, |world, case| {
        let (window, other) = (Window::from_vec(world, vec![9u8; 2 * case.len]).unwrap(), 1 - world.rank());
        window.fence().unwrap();
        case.abandon(window.start_put(case.bytes(4), other, 0).unwrap());
        case.abandon_polled(window.start_get(case.bytes(0), other, case.len).unwrap());
        window.fence().unwrap();
        let mut landed = case.bytes(0);
        window.read(&mut landed, 0).unwrap();
        assert!(landed == case.bytes(4));
    });
}

#[test]
fn a_window_outlives_its_owners_handle() {
    in_each(EVERY_WAY, |world, case| {
        let window = Window::from_vec(world, case.bytes(3)).unwrap();
        if world.rank() == 0 {
            return case.abandon(window);
        }
        compute(Duration::from_millis(5));
        let lock = window.lock(0, Lock::Exclusive).unwrap();
        assert!(window.start_get(case.bytes(0), 0, 0).unwrap().wait().unwrap() == case.bytes(3));
        window.put(&case.bytes(4), 0, 0).unwrap();
        lock.unlock().unwrap();
    });
}

#[test]
fn a_dropped_guard_completes_its_epoch_and_unlocks() {
    in_each(DROPPING, |world, case| {
        let window = Window::<u8>::allocate(world, case.len).unwrap();
        let lock = window.lock(0, Lock::Exclusive).unwrap();
        let count = window.start_get(case.bytes(0), 0, 0).unwrap().wait().unwrap()[case.len - 1];
        window.put(&case.bytes(count + 1), 0, 0).unwrap();
        case.abandon(lock);
        world.barrier().unwrap();
        let mut own = case.bytes(0);
        window.read(&mut own, 0).unwrap();
        assert!(world.rank() == 1 || own == case.bytes(2));
    });
}

#[test]
fn a_window_may_go_with_its_guard_forgotten_and_a_get_under_way() {
    in_each(EVERY_WAY, |world, case| {
        let (window, other) = (Window::from_vec(world, case.bytes(6)).unwrap(), 1 - world.rank());
        std::mem::forget(window.lock(other, Lock::Shared).unwrap());
        assert_eq!(window.lock(other, Lock::Shared).unwrap_err().kind(), ErrorKind::Epoch);
        let get = window.start_get(case.bytes(0), other, 0).unwrap();
        case.abandon(window);
        assert!(get.wait().unwrap() == case.bytes(6));
    });
}

#[test]
fn a_reduction_that_panics_fails_the_collective_and_nothing_else() {
    in_each(&[Way::Panic], |world, case| {
        let (own, panics) = (world.duplicate().unwrap(), Reduction::new(|_: u8, _| resume_unwind(Box::new(()))));
        let error = own.allreduce(&mut case.bytes(1), panics).unwrap_err();
        assert!(error.to_string().contains("panic"), "{error}");
    });
}
