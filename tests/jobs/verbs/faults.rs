//! Dead peers, strangers and limits.

use super::{backend::a_signal_follows_its_write_and_a_read_brings_it_back, net, on_the_device};
use crate::support::net::*;
use partita::{
    ErrorKind,
    raw::{
        Rank,
        config::Settings,
        fabric::{
            Access, Backend, Identity, Local, Op, Posted,
            verbs::{self, Verbs},
        },
    },
};
use rustix::{
    process::{Resource, Rlimit, setrlimit},
    thread::{CapabilitySet, capabilities, set_capabilities},
};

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

        net.0[0].backend.ring(Rank(3));
        assert_eq!(failure(&mut net, 0).0, Rank(3));

        assert_eq!(net.0[0].try_post(4, Op::Flush), Posted::Retry);
        assert!(failure(&mut net, 0).1.contains("rank 4 has not answered"));

        // SAFETY: a flush names no memory.
        assert_eq!(unsafe { net.0[0].backend.post(Rank(2), &Op::Flush, 99) }.unwrap_err().kind(), ErrorKind::PeerLost);
        a_signal_follows_its_write_and_a_read_brings_it_back(&mut net, 1, 100_000);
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
        let card = net.0[1].backend.card();
        let directory = Box::new(move |_| Ok(card.clone()));
        let identity = Identity { rank: Rank(0), size: 2, one_machine: true, directory };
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
fn past_the_memlock_limit_registration_names_the_cure_and_transfers_are_copied() {
    on_the_device(|| {
        let mut rights = capabilities(None).unwrap();
        rights.effective.remove(CapabilitySet::IPC_LOCK);
        set_capabilities(None, rights).unwrap();
        let mut net = net(2, |_, _| ());
        let (memory, remote, _) = net.0[1].region(2 << 20);
        net.complete(0, 1, Op::Flush);
        setrlimit(Resource::Memlock, Rlimit { current: Some(1 << 20), maximum: None }).unwrap();

        let mut data = pattern(2 << 20, 3);
        // SAFETY: the memory outlives the backend's use of it.
        let error = unsafe { net.0[0].backend.register(data.as_mut_ptr(), data.len(), Access::Source) }.unwrap_err();
        let expected = "cannot register 2048 KiB: the memlock limit is 1024 KiB; raise it with `ulimit -l";
        assert!(error.kind() == ErrorKind::Resources && error.to_string().starts_with(expected), "{error}");
        assert!(verbs::probe(&Settings::default()).diagnoses[0].contains("ulimit -l"));

        net.complete(0, 1, Op::Write { from: local(&data), to: remote });
        net.complete(0, 1, Op::Flush);
        assert!(memory == data && net.0[0].backend.counts().passing_registrations == 0);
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
        net.post(0, 1, Op::Signal { at, value: 42 });
        net.complete(0, 1, Op::Flush);
        // SAFETY: the process is this test's child.
        unsafe { libc::kill(child, libc::SIGKILL) };
        assert_eq!(word(memory), 42);
    });
}
