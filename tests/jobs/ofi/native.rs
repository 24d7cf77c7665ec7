//! The providers' own writes, reads and atomics, on real providers and on the stand-in's profiles.

use super::{MIB, Net, a_signal_follows_its_write_and_a_read_brings_it_back, long_transfers_cross_and_queue, open};
use crate::support::{
    Job, Outcome, Path, in_world, job,
    net::{self, local, pattern, word},
    providers::{REAL, STANDINS},
};
use partita::{
    Partition,
    raw::{
        Rank,
        fabric::{Backend, Local, Op, Remote},
    },
};

/// A job on this provider, whichever the test would get.
pub fn job_on(ranks: u32, provider: &str) -> Job {
    job(ranks).provider(provider).env("STANDIN_REPORT", "1")
}

/// One of the stand-in's counts, over all ranks.
fn count(outcome: &Outcome, name: &str) -> u64 {
    let numbers = outcome
        .assert_success()
        .stderr
        .split(&format!(" {name}: "))
        .skip(1)
        .map(|rest| rest.split([',', ' ']).next().unwrap().parse::<u64>().unwrap())
        .collect::<Vec<_>>();
    assert!(!numbers.is_empty(), "{outcome}");
    numbers.iter().sum()
}

/// Raises a flag by one, in the way that the backend's capabilities ask for.
pub fn flag(net: &Net, at: Remote, value: u64) -> Op<'static> {
    if net.0[0].backend.capabilities().nic_atomics { Op::Add { at, value: 1 } } else { Op::Signal { at, value } }
}

/// Posts without waiting, so that many writes and flags are under way together.
fn flags_and_messages_never_overtake_their_writes(net: &mut Net) {
    const ROUNDS: usize = 60;
    const STRIDE: usize = 40_000;
    let (memory, remote, _) = net.0[1].region(8 + ROUNDS * STRIDE);
    let data = pattern(ROUNDS * STRIDE, 3);
    let range = |round: usize| round * STRIDE..round * STRIDE + [8, 300, STRIDE][round % 3];
    let (mut posted, mut flags_checked, mut messages_checked) = (0, 0, 0);
    let flags: Vec<_> = (0..ROUNDS as u64).map(|round| flag(net, remote, round + 1)).collect();
    net.until(|nodes| {
        while posted < 3 * ROUNDS {
            let round = posted / 3;
            let write = Op::Write { from: local(&data[range(round)]), to: remote.at(8 + range(round).start) };
            let op = [write, Op::Send { head: b"written", body: &[] }, flags[round]][posted % 3];
            if nodes[0].try_post(1, op) == partita::raw::fabric::Posted::Retry {
                break;
            }
            posted += 1;
        }
        for (checked, seen) in
            [(&mut flags_checked, word(memory) as usize), (&mut messages_checked, nodes[1].messages.len())]
        {
            assert!((*checked..seen).all(|round| memory[8..][range(round)] == data[range(round)]), "before {seen}");
            *checked = seen;
        }
        flags_checked.min(messages_checked) == ROUNDS
    });
    net.0[1].messages.clear();
    net.settle();
}

fn all_promises(net: &mut Net) {
    net::messages_keep_their_order_whatever_their_size(net);
    flags_and_messages_never_overtake_their_writes(net);
    for target in [1, 0] {
        a_signal_follows_its_write_and_a_read_brings_it_back(net, target, 3 * MIB);
    }
    long_transfers_cross_and_queue(net);
    net::atomics_apply_in_order(net);
}

#[test]
fn every_native_operation_keeps_its_promise() {
    for provider in REAL.into_iter().chain(STANDINS) {
        job_on(1, provider).on(&[Path::Ofi], || {
            let mut net = open(3);
            let capabilities = net.0[0].backend.capabilities();
            assert_eq!(net.0[0].backend.registrar().is_some(), provider != "opx");
            assert_eq!(capabilities.offload, ["efa", "cxi"].contains(&provider));
            assert_eq!(capabilities.nic_atomics, provider == "cxi");
            all_promises(&mut net);
        });
    }
    job(1).on(&[Path::VerbsRxm], || {
        let mut net = open(3);
        assert!(net.0[0].backend.capabilities().offload);
        all_promises(&mut net);
    });
}

#[test]
fn memory_that_cannot_be_registered_is_copied() {
    for provider in ["efa", "cxi"] {
        // The backend's own memory fits, and so does the first region. The other regions do not.
        let job = job_on(1, provider).env("STANDIN_MEMLOCK", (17 * MIB / 4).to_string());
        job.inspect_on(&[Path::Ofi], || all_promises(&mut open(3)), |outcome| assert!(count(outcome, "writes") > 0));
    }
}

#[test]
fn a_nic_needs_no_polling_at_the_target() {
    for provider in ["efa", "cxi"] {
        job_on(1, provider).on(&[Path::Ofi], || {
            let mut net = open(2);
            let (memory, remote, _) = net.0[1].region(MIB);
            let (data, mut back) = (pattern(MIB, 1), vec![0; MIB]);
            net.complete(0, 1, Op::Write { from: local(&data[..1]), to: remote });
            net.complete(0, 1, Op::Flush);
            let _idle = net.0.pop();
            net.post(0, 1, Op::Write { from: local(&data), to: remote });
            net.0[0].backend.awaited(&mut |peer| panic!("{peer} is woken for nothing"));
            net.complete(0, 1, Op::Flush);
            net.complete(0, 1, Op::Read { into: Local::new(back.as_mut_ptr(), MIB), from: remote });
            assert!(*memory == data && back == data);
        });
    }
}

#[test]
fn losing_one_peer_loses_no_operation_to_another() {
    for provider in ["tcp", "rxm", "tcp2", "rxm2", "efa", "cxi"] {
        job_on(1, provider).on(&[Path::Ofi], || {
            let mut net = open(3);
            let [(kept, at_kept, _), (_, at_lost, _)] = [1, 2].map(|rank| net.0[rank].region(16 * MIB));
            let (data, mut back) = (pattern(16 * MIB, 1), vec![0; 16 * MIB]);
            for (target, at) in [(1, at_kept), (2, at_lost)] {
                net.complete(0, target, Op::Write { from: local(&data[..1]), to: at });
                net.complete(0, target, Op::Flush);
            }
            // Over TCP the peer only stops polling, which leaves its connection open. A NIC would go on, so it is closed.
            let _stopped = net.0.pop().filter(|_| REAL.contains(&provider));
            net.0[0].try_post(2, Op::Read { into: Local::new(back.as_mut_ptr(), MIB), from: at_lost });
            net.0[0].try_post(2, Op::Write { from: local(&data), to: at_lost });
            net.post(0, 1, Op::Write { from: local(&data), to: at_kept });
            net.0[0].backend.disconnect(Rank(2));
            net.complete(0, 1, Op::Flush);
            assert!(*kept == data);
            net.0[0].events.failed.retain(|&(peer, _)| peer != Rank(2));
            net.settle();
        });
    }
}

#[test]
fn a_round_of_partitions_is_writes_and_registers_nothing() {
    const ROUNDS: u64 = 100;
    let body = || {
        in_world(|world| {
            if world.rank() == 0 {
                let mut send = world.partitioned_send::<u8>(4, 128 << 10, 1, 0).unwrap();
                for _ in 0..ROUNDS {
                    send.start().unwrap().into_iter().for_each(Partition::ready);
                    send.wait().unwrap();
                }
            } else {
                let mut receive = world.partitioned_receive::<u8>(4, 128 << 10, 0, 0).unwrap();
                (0..ROUNDS).for_each(|_| _ = receive.start().unwrap().wait().unwrap());
            }
        });
    };
    for provider in ["efa", "cxi", "psm3"] {
        job_on(2, provider).inspect_on(&[Path::Ofi], body, |outcome| {
            assert!(count(outcome, "writes") >= ROUNDS && count(outcome, "registrations") < 30, "{outcome}");
            assert_eq!(count(outcome, "atomics") >= ROUNDS, provider == "cxi", "{outcome}");
            assert_eq!(count(outcome, "unregistered") == 0, provider != "psm3", "{outcome}");
        });
    }
}

#[test]
fn a_provider_that_cannot_open_says_why() {
    let init = || drop(partita::init().unwrap());
    for (provider, variable, value, message) in [
        ("opx", "FI_MR_CACHE_MONITOR", "disabled", "cannot open the domain of opx"),
        ("opx", "PARTITA_OFI_OPERATIONS", "native", "unset ofi.operations"),
        ("cxi", "STANDIN_FAIL", "enable", "cannot enable an endpoint of cxi"),
        ("efa", "STANDIN_MEMLOCK", "4096", "ulimit -l"),
    ] {
        job_on(1, provider).env(variable, value).inspect_on(&[Path::Ofi], init, |outcome| {
            assert!(!outcome.assert_failure(message).stderr.contains("violation"), "{outcome}");
        });
    }
}
