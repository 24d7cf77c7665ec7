//! More peers than connections.

use super::{net, on_the_device, protocols::count_together};
use crate::support::{
    Job, Path,
    ibverbs::{self, Call, Fault},
    in_world, job,
    net::*,
};
use partita::{
    Collective, ErrorKind, World,
    raw::{
        Rank,
        fabric::{Backend, Local, Op, Posted, Remote, RemoteKey},
    },
};

/// All-to-alls of short and long blocks.
fn exchange(world: &World) {
    let (rank, size) = (world.rank(), world.size());
    for len in [1, 3000, 1, 40_000] {
        let block = |from: usize, to: usize| (0..len).map(move |index| (index * size + from) * size + to);
        let mut data: Vec<_> = (0..size).flat_map(|to| block(rank, to)).map(|word| word as u32).collect();
        world.collective(&Collective::Alltoall, &mut data).unwrap();
        assert!(data.iter().map(|&word| word as usize).eq((0..size).flat_map(|from| block(from, rank))));
    }
}

fn ends_within(job: Job, queue_pairs: u32) {
    let ranks = |world: &World| {
        exchange(world);
        count_together(world, 3);
    };
    job.inspect_on(
        &[Path::Verbs],
        || in_world(ranks),
        |outcome| {
            assert!(
                outcome.assert_success().reports.iter().all(|it| it.most_queue_pairs <= queue_pairs),
                "{:?}",
                outcome.reports
            );
            assert!(outcome.counts().queue_pairs > 7 * 8, "{:?}", outcome.counts());
        },
    );
}

#[test]
fn an_all_to_all_of_7_ranks_ends_on_a_device_that_gives_each_4_queue_pairs() {
    ends_within(job(7).standin(|setup| setup.devices[0].max_qp = 7 * 4), 4);
}

#[test]
fn two_connections_are_enough_although_datagrams_are_lost() {
    let job = job(7).env("PARTITA_VERBS_MAX_CONNECTIONS", "2").profile("no-atomics");
    ends_within(job.standin(|setup| setup.faults.push(Fault { pass: 6, ..Fault::always(Call::Datagram, 0) })), 3);
}

#[test]
fn a_device_that_runs_out_of_queue_pairs_lowers_the_budget() {
    job(1).profile("connectx5").standin(|_| ()).on(&[Path::Verbs], || {
        let mut net = net(4, |_, _| ());
        (1..=2).for_each(|peer| net.complete(0, peer, Op::Flush));
        ibverbs::inject(Fault::once(Call::CreateQp, libc::ENOMEM, 0));
        net.post(0, 3, Op::Send { head: b"third", body: &[] });
        net.until(|nodes| !nodes[3].messages.is_empty());
        net.settle();
        assert!(net.0[0].backend.counts().closed_connections > 0);
    });
}

#[test]
fn every_operation_keeps_its_order_across_closed_connections() {
    on_the_device(|| {
        const RANKS: usize = 5;
        const LEN: usize = 20_000;
        let mut net = net(RANKS, |options, _| options.max_connections = Some(2));
        let random = &mut fastrand::Rng::with_seed(1);
        // Each pair of ranks has a counter and a buffer. Those between odd ranks are reached by the target's CPU.
        let mut places: Vec<_> = (0..RANKS * RANKS).map(|pair| net.0[pair % RANKS].region(8 + LEN)).collect();
        for (pair, (_, at, _)) in places.iter_mut().enumerate() {
            if pair % RANKS % 2 == 1 && pair / RANKS % 2 == 1 {
                *at = Remote { network: RemoteKey::NONE, ..*at };
            }
        }
        let mut rounds = [0_u64; RANKS * RANKS];
        for _ in 0..40 {
            let pair = random.usize(..RANKS * RANKS);
            let (from, to, at) = (pair / RANKS, (pair % RANKS) as u32, places[pair].1);
            rounds[pair] += 1;
            let data = pattern(LEN, rounds[pair] as usize).leak();
            net.post(from, to, Op::Write { from: local(data), to: at.at(8) });
            net.post(from, to, Op::Add { at, value: 1 });
            net.post(from, to, Op::Send { head: &rounds[pair].to_ne_bytes(), body: &[] });
            if random.bool() {
                let (mut back, mut count) = (vec![0; LEN], 0);
                net.complete(from, to, Op::FetchAdd { at, value: 0, result: &raw mut count });
                net.complete(from, to, Op::Read { into: Local::new(back.as_mut_ptr(), LEN), from: at.at(8) });
                assert!(count == rounds[pair] && back == data);
            }
        }
        let sent = rounds.iter().sum::<u64>() as usize;
        net.until(|nodes| nodes.iter().map(|node| node.messages.len()).sum::<usize>() == sent);
        net.settle();
        for (pair, (memory, ..)) in places.iter().enumerate() {
            let messages = net.0[pair % RANKS].messages.iter().filter(|(from, _)| from.index() == pair / RANKS);
            assert!(messages.map(|(_, bytes)| bytes.clone()).eq((1..=rounds[pair]).map(u64::to_ne_bytes)));
            assert!(
                word(memory) == rounds[pair]
                    && (rounds[pair] == 0 || memory[8..] == pattern(LEN, rounds[pair] as usize))
            );
        }
        assert!(net.0.iter().all(|node| node.backend.counts().closed_connections > 1));
    });
}

#[test]
fn a_stopped_or_departed_peer_keeps_nobody_else_from_connecting() {
    on_the_device(|| {
        let mut net = net(5, |options, _| (options.max_connections, options.ack_timeout) = (Some(3), 14));
        [4, 3, 1].into_iter().for_each(|peer| net.complete(0, peer, Op::Flush));
        net.settle();
        drop(net.0.pop());
        let stopped = net.0.pop();
        for peer in [2, 1].repeat(3) {
            net.complete(0, peer, Op::Flush);
            net.complete(0, 0, Op::Flush);
        }
        net.0.extend(stopped);
        net.post(0, 3, Op::Send { head: b"back", body: &[] });
        net.until(|nodes| !nodes[3].messages.is_empty());
        // The departure is an error only for whoever still needs that peer.
        net.settle();
        net.until(|nodes| {
            // SAFETY: a flush names no memory.
            let posted = unsafe { nodes[0].backend.post(Rank(4), &Op::Flush, 99) };
            assert!(!matches!(posted, Ok(Posted::Done | Posted::Pending)), "the connection was never closed");
            posted.is_err_and(|error| error.kind() == ErrorKind::PeerLost)
        });
    });
}
