//! Dead peers, stopped peers and strangers.

use super::{backend::a_flag_follows_its_write_and_a_read_brings_it_back, net, on_the_device};
use crate::support::net::*;
use partita::{
    ErrorKind,
    raw::{
        Rank,
        config::Settings,
        fabric::{
            Backend, Identity, Local, Op, Posted,
            verbs::{self, Verbs},
        },
    },
};
use std::time::{Duration, Instant};

pub fn failure(net: &mut Net<Verbs>, rank: usize) -> (Rank, String) {
    net.until(|nodes| !nodes[rank].events.failed.is_empty());
    let (peer, error) = net.0[rank].events.failed.remove(0);
    net.0[rank].backend.disconnect(peer);
    (peer, error.to_string())
}

#[test]
fn a_dead_peer_is_named_and_costs_no_other_connection() {
    on_the_device(|| {
        let mut net = Net::open(5, |mut settings, identity| {
            (settings.verbs.ack_timeout, settings.peer_timeout_seconds) = (14, 3.0);
            verbs::open(&settings, identity).unwrap()
        });
        let (_, gone, _) = net.0[2].region(1 << 20);
        for peer in [2, 3] {
            net.complete(0, peer, Op::Flush);
        }
        net.0.truncate(2);

        // The reads take every staging slot with them.
        let mut back = vec![7_u8; 1 << 20];
        for piece in back.chunks_mut(64 << 10).take(6) {
            net.post(0, 2, Op::Read { into: Local::new(piece.as_mut_ptr(), piece.len()), from: gone });
        }
        let (peer, message) = failure(&mut net, 0);
        assert!(peer == Rank(2) && message.contains("rank 2 does not acknowledge"), "{message}");
        assert!(net.0[0].events.completed.is_empty() && back == vec![7; 1 << 20]);

        net.0[0].backend.wake_peer(Rank(3));
        assert_eq!(failure(&mut net, 0).0, Rank(3));

        assert_eq!(net.0[0].try_post(4, Op::Flush), Posted::Retry);
        assert!(failure(&mut net, 0).1.contains("rank 4 has not answered"));

        // SAFETY: a flush names no memory.
        assert_eq!(unsafe { net.0[0].backend.post(Rank(2), &Op::Flush, 99) }.unwrap_err().kind(), ErrorKind::PeerLost);
        a_flag_follows_its_write_and_a_read_brings_it_back(&mut net, 1, 100_000);
    });
}

/// Sends messages until the target's ring has no room, and gives their number.
fn fill_ring(node: &mut Node<Verbs>, target: u32) -> usize {
    let mut sent = 0;
    let mut is_awaited = false;
    while !is_awaited {
        sent += usize::from(node.try_post(target, Op::Send { head: b"unread", body: &[] }) != Posted::Retry);
        node.step();
        node.backend.awaited(&mut |peer| is_awaited |= peer == Rank(target));
    }
    sent
}

#[test]
fn a_killed_peer_is_found_although_its_ring_has_no_credit() {
    on_the_device(|| {
        let mut net = net(2, |options, _| options.ack_timeout = 14);
        let (_, at, _) = net.0[1].region(8);
        net.complete(0, 1, Op::Flush);
        let target = net.0.pop();
        fill_ring(&mut net.0[0], 1);
        // All that was sent has been acknowledged before the peer dies.
        net.post(0, 1, Op::Add { at, value: 1 });
        net.complete(0, 1, Op::Flush);
        drop(target);
        net.0[0].backend.wake_peer(Rank(1));
        assert!(failure(&mut net, 0).1.contains("rank 1 does not acknowledge"));
    });
}

#[test]
fn a_stopped_peer_is_never_lost_whether_it_is_connected_or_not() {
    on_the_device(|| {
        let mut net = Net::open(3, |mut settings, identity| {
            // The receives run out before the ring's credit does, and a dead peer would be named after 0.5 s.
            (settings.verbs.ack_timeout, settings.verbs.receive_depth, settings.peer_timeout_seconds) = (14, 64, 0.0);
            settings.stall_seconds = 0.1;
            verbs::open(&settings, identity).unwrap()
        });
        net.complete(0, 1, Op::Flush);
        let stopped = net.0.split_off(1);
        let sent = fill_ring(&mut net.0[0], 1);
        assert_eq!(net.0[0].try_post(2, Op::Flush), Posted::Retry);
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(1500) {
            [1, 2].into_iter().for_each(|peer| net.0[0].backend.wake_peer(Rank(peer)));
            net.0[0].step();
            std::thread::sleep(Duration::from_millis(20));
        }
        net.0.extend(stopped);
        net.complete(0, 2, Op::Flush);
        net.until(|nodes| nodes[1].messages.len() == sent);
        net.settle();
    });
}

#[test]
fn a_late_write_into_memory_that_was_taken_back_ends_only_its_own_connection() {
    on_the_device(|| {
        let mut net = net(3, |_, _| ());
        let (_, gone, key) = net.0[0].region(64);
        net.complete(0, 1, Op::Flush);
        net.0[0].backend.deregister(key);
        net.post(2, 0, Op::Write { from: local(&[1; 8]), to: gone });
        net.until(|nodes| !nodes[2].events.failed.is_empty());
        // The engine passes a lost peer on to all other ranks, and this one is alive.
        assert_eq!(net.0[2].events.failed[0].1.kind(), ErrorKind::Transport);
        net.0.truncate(2);
        net.0[0].events.failed.retain(|(peer, _)| *peer != Rank(2));
        a_flag_follows_its_write_and_a_read_brings_it_back(&mut net, 1, 100_000);
    });
}

#[test]
fn nothing_of_a_disconnected_peer_reaches_memory() {
    on_the_device(|| {
        let mut net = net(2, |options, _| options.ack_timeout = 14);
        let (memory, at, _) = net.0[1].region(16);
        net.complete(0, 1, Op::Flush);
        net.post(0, 1, Op::Signal { at, value: 1 });
        net.0[0].step();
        net.0[1].backend.disconnect(Rank(0));
        net.post(0, 1, Op::Write { from: local(&[1; 8]), to: at.at(8) });
        assert_eq!(failure(&mut net, 0).0, Rank(1));
        assert_eq!(memory, [0; 16]);
    });
}

#[test]
fn keys_reach_only_what_was_registered_for_peers() {
    on_the_device(|| {
        let mut net = net(3, |_, _| ());
        let (memory, remote, key) = net.0[0].region(64);
        net.post(1, 0, Op::Write { from: local(&[1; 8]), to: remote.at(57) });
        assert!(failure(&mut net, 1).1.contains("rank 0 refused an access"));
        net.0[0].backend.deregister(key);
        net.post(2, 0, Op::Write { from: local(&[1; 8]), to: remote });
        assert!(failure(&mut net, 2).1.contains("rank 0 refused an access"));
        assert_eq!(memory, [0; 64]);
    });
}

#[test]
fn a_rank_of_another_job_disturbs_nothing() {
    on_the_device(|| {
        let mut net = net(3, |_, _| ());
        let address = net.0[1].backend.address();
        let directory = Box::new(move |_| Ok(address.clone()));
        let identity = Identity {
            rank: Rank(0),
            size: 2,
            one_machine: true,
            local: partita::raw::fabric::LocalRanks::ALONE,
            is_link: false,
            directory,
        };
        net.0[2].backend = verbs::open(&Settings::default(), identity).unwrap();
        net.0[2].backend.start(SECRET + 1).unwrap();
        let intrusion = Op::Send { head: b"intruder", body: &[] };
        assert_eq!(net.0[2].try_post(1, intrusion), Posted::Retry);
        net.until(|nodes| nodes[2].backend.counts().datagrams >= 5);
        assert_eq!((net.0[2].try_post(1, intrusion), net.0[1].backend.counts().connections), (Posted::Retry, 0));

        net.post(0, 1, Op::Send { head: b"member", body: &[] });
        net.until(|nodes| !nodes[1].messages.is_empty());
        assert_eq!(net.0[1].messages, [(Rank(0), b"member".to_vec())]);
    });
}

#[test]
fn a_fork_does_not_take_registered_pages_away() {
    on_the_device(|| {
        let mut net = net(2, |_, _| ());
        let (memory, at, _) = net.0[1].region(8192);
        // SAFETY: the child only waits to be ended.
        let child = unsafe { libc::fork() };
        if child == 0 {
            loop {
                // SAFETY: the call has no argument.
                unsafe { libc::pause() };
            }
        }
        memory[8] = 1;
        net.post(0, 1, Op::Add { at, value: 42 });
        net.complete(0, 1, Op::Flush);
        // SAFETY: the process is this test's child.
        unsafe { libc::kill(child, libc::SIGKILL) };
        assert_eq!(word(memory), 42);
    });
}
