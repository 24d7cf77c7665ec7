//! What each operation costs in work requests, doorbells and packets. docs/verbs.md has the same table.

use super::{Packets, net, on_the_device, packets};
use crate::support::net::*;
use partita::raw::fabric::{Backend, Local, Op, Posted, verbs::Verbs};

/// Posts `ops` with one push and waits for them. Gives the work requests, doorbells, completions and fences.
fn cost(net: &mut Net<Verbs>, ops: &[Op<'_>]) -> [u64; 4] {
    let node = &mut net.0[0];
    node.events.completed.clear();
    let before = node.backend.counts();
    let answers: Vec<_> = ops.iter().map(|&op| node.try_post(1, op)).collect();
    assert!(!answers.contains(&Posted::Retry));
    node.backend.push(&mut node.events);
    let pending = answers.iter().filter(|&&answer| answer == Posted::Pending).count();
    net.until(|nodes| nodes[0].events.completed.len() == pending);
    let after = net.0[0].backend.counts();
    [
        after.work_requests - before.work_requests,
        after.doorbells - before.doorbells,
        after.signalled - before.signalled,
        after.fenced - before.fenced,
    ]
}

#[test]
fn each_operation_is_one_work_request_and_a_batch_is_one_doorbell() {
    on_the_device(|| {
        let mut net = net(2, |_, _| ());
        let (_, at, _) = net.0[1].region(1 << 20);
        let (near, _, key) = net.0[0].region(1 << 20);
        let (ptr, mut fetched) = (near.as_mut_ptr(), 0);
        let write = |len| Op::Write { from: Local { ptr, len, key }, to: at.at(8) };
        let (add, result) = (Op::Add { at, value: 1 }, &raw mut fetched);
        let fetch = |offset| Op::FetchAdd { at: at.at(offset), value: 1, result };
        let send = Op::Send { head: &[1; 64], body: &[] };
        net.complete(0, 1, Op::Flush);

        let counted = packets(|| {
            for (ops, expected) in [
                (&[write(8)][..], [1, 1, 0, 0]),
                (&[write(8), add], [2, 1, 0, 0]),
                (&[write(1 << 19), add], [2, 1, 1, 0]),
                (&[write(4096); 16], [16, 1, 1, 0]),
                (&[Op::Write { from: Local::new(ptr, 4096), to: at.at(8) }], [1, 1, 1, 0]),
                (&[Op::Flush], [1, 1, 1, 0]),
                (&[Op::Flush], [0, 0, 0, 0]),
                (&[write(8), Op::Flush], [2, 1, 1, 0]),
                (&[Op::Read { into: Local { ptr, len: 4096, key }, from: at }], [1, 1, 1, 0]),
                (&[send], [1, 1, 0, 0]),
                (&[add], [1, 1, 0, 0]),
                (&[add, send, send], [3, 1, 0, 1]),
                (&[fetch(0)], [1, 1, 1, 0]),
                (&[add, fetch(0), fetch(8)], [3, 1, 1, 1]),
                (&[fetch(0), fetch(0), add], [3, 1, 1, 2]),
                (&[Op::CompareSwap { at, expected: 0, value: 1, result }], [1, 1, 1, 0]),
            ] {
                assert_eq!(cost(&mut net, ops), expected, "{ops:?}");
            }
        });
        assert_eq!(counted, Packets { send: 0, write: 21, write_imm: 3, read: 3, cmp_swap: 1, fetch_add: 11 });

        let before = [0, 1].map(|rank| net.0[rank].backend.counts());
        let counted = packets(|| {
            for count in 4..=323 {
                net.post(0, 1, send);
                net.until(|nodes| nodes[1].messages.len() == count);
            }
        });
        // Credit comes back as immediate data.
        assert_eq!(counted, Packets { write_imm: 320 + 320 / 32, ..Packets::default() });
        assert_eq!(net.0[0].backend.counts().signalled - before[0].signalled, 320 / 32);
        assert_eq!(net.0[1].backend.counts().credits - before[1].credits, 320 / 32);
    });
}
