//! The promises of the fabric interface.

use super::{net, on_the_device};
use crate::support::{Path, net::*};
use partita::raw::{
    Rank,
    config::{Settings, Size},
    fabric::{
        Backend, Local, LocalKey, Op, Posted,
        verbs::{self, GidKind, Verbs},
    },
};

fn every_operation(mut net: Net<Verbs>, longest: usize) -> Net<Verbs> {
    messages_keep_their_order_whatever_their_size(&mut net);
    for target in [1, 0] {
        a_flag_follows_its_write_and_a_read_brings_it_back(&mut net, target, longest);
    }
    atomics_apply_in_order(&mut net);
    net
}

pub fn a_flag_follows_its_write_and_a_read_brings_it_back(net: &mut Net<Verbs>, target: u32, longest: usize) {
    let (memory, remote, _) = net.0[target as usize].region(longest + 16);
    let (near, _, registered) = net.0[0].region(longest);
    let mut round = 0;
    for len in [1, 220, 221, 1025, 8449, 64 << 10, (64 << 10) + 1, longest] {
        for key in [LocalKey::NONE, registered] {
            round += 1;
            let data = pattern(len, round);
            near[..len].copy_from_slice(&data);
            let here = Local { ptr: near.as_mut_ptr(), len, key };
            let write = net.post(0, target, Op::Write { from: here, to: remote.at(9) });
            net.post(0, target, Op::Add { at: remote, value: 1 });
            net.until(|_| word(memory) == round as u64);
            assert!(memory[9..][..len] == data && memory[8] == 0 && memory[9 + len] == 0, "{len} bytes");
            net.until(|nodes| {
                write.is_none_or(|sequence| nodes[0].events.completed.contains(&(Rank(target), sequence)))
            });

            near[..len].fill(0);
            net.complete(0, target, Op::Read { into: here, from: remote.at(9) });
            assert!(near[..len] == data, "{len} bytes");
        }
    }
    net.settle();
    let mut reported = net.0[0].events.completed.clone();
    reported.sort_unstable();
    assert!(reported.windows(2).all(|pair| pair[0] != pair[1]), "an operation is reported twice");
}

#[test]
fn every_operation_keeps_its_promise() {
    on_the_device(|| {
        let mut net = every_operation(net(3, |_, _| ()), 1 << 20);
        a_flood_stops_at_a_rank_that_does_not_poll(&mut net);
        let backend = &net.0[0].backend;
        assert!(
            backend.capabilities().offload
                && backend.capabilities().nic_atomics
                && backend.capabilities().max_message >= 8 << 10
        );
        assert_eq!(backend.counts().connections, 3);
    });
}

#[test]
fn the_promises_hold_on_a_poor_device() {
    on_the_device(|| {
        let net = net(3, |options, rank| {
            (options.atomics, options.inline, options.max_request) = (false, Size(0), Size(5000));
            (options.send_depth, options.receive_depth) = (8, 64);
            (options.mtu, options.ring_size) = (1024 << rank, Size((32 << 10) + 1000 * rank as usize));
        });
        let net = every_operation(net, 200_000);
        assert!(!net.0[0].backend.capabilities().offload && !net.0[0].backend.capabilities().nic_atomics);
    });
}

#[test]
fn a_connected_target_never_has_to_poll() {
    on_the_device(|| {
        let mut net = net(2, |_, _| ());
        let (memory, at, _) = net.0[1].region(64);
        net.complete(0, 1, Op::Flush);
        let _absent = net.0.pop();
        let (mut old, mut back) = (1, [0; 5]);
        net.complete(0, 1, Op::CompareSwap { at, expected: 0, value: 9, result: &raw mut old });
        net.post(0, 1, Op::Write { from: local(b"hello"), to: at.at(8) });
        // The second flush adds no read, and still waits for the first.
        let flushes = [(); 2].map(|()| net.0[0].try_post(1, Op::Flush));
        assert_eq!(flushes, [Posted::Pending; 2]);
        net.until(|nodes| nodes[0].events.completed.len() == 3);
        assert_eq!((old, word(memory), &memory[8..13]), (0, 9, &b"hello"[..]));
        assert_eq!(net.0[0].try_post(1, Op::Flush), Posted::Done);
        net.complete(0, 1, Op::Read { into: Local::new(back.as_mut_ptr(), 5), from: at.at(8) });
        assert_eq!(&back, b"hello");
    });
}

#[test]
fn only_wake_ups_requests_for_a_connection_and_a_low_queue_wake_a_rank() {
    on_the_device(|| {
        let mut net = net(3, |options, _| options.receive_depth = 64);
        let mut wake_source = net.0[1].backend.wake_source().unwrap();
        let mut expect = |net: &mut Net<Verbs>, is_woken: bool| {
            assert_eq!(is_readable(wake_source.fd(), if is_woken { 30_000 } else { 0 }), is_woken);
            net.complete(0, 1, Op::Send { head: b"last", body: &[] });
            net.until(|nodes| nodes[1].messages.pop().is_some_and(|(_, bytes)| bytes == b"last"));
            wake_source.clear();
        };
        assert_eq!(net.0[0].try_post(1, Op::Flush), Posted::Retry);
        expect(&mut net, true);
        expect(&mut net, false);
        expect(&mut net, false);
        for ringer in [0, 2, 0] {
            net.0[ringer].backend.wake_peer(Rank(1));
            expect(&mut net, true);
            expect(&mut net, false);
        }
        assert_eq!((net.0[0].backend.counts().wake_ups, net.0[2].backend.counts().connections), (2, 0));
        for _ in 0..80 {
            assert_eq!(net.0[0].try_post(1, Op::Send { head: b"flood", body: &[] }), Posted::Done);
        }
        net.0[0].step();
        expect(&mut net, true);
    });
}

#[test]
fn the_probe_finds_the_roce_v2_address() {
    on_the_device(|| {
        let probe = verbs::probe(&Settings::default());
        let choice = probe.choice.as_ref().expect("there is a usable port");
        assert!(choice.gid.kind == GidKind::RoceV2 && choice.gid.address.to_ipv4_mapped().is_some(), "{probe}");
        // The host's memlock limit may be low.
        assert!(probe.diagnoses.iter().all(|line| !Path::in_guest() && line.contains("memlock")), "{probe:?}");
        assert_eq!(serde_json::to_value(&probe).unwrap()["choice"]["gid"]["kind"], "RoCE v2");
    });
}
