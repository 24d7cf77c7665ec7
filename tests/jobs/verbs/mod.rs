//! The verbs backend, on the stand-in for libibverbs and in the Soft-RoCE guest. In the guest, packet counts and pretend
//! cables need the tests to run one at a time.

mod backend;
mod budget;
mod cables;
mod costs;
mod faults;
mod memory;
mod protocols;
mod refusals;
mod sites;
mod standin;

use crate::support::{Path, ibverbs, job, net::Net, repository};
use partita::raw::{
    config::sections::verbs::Verbs as Options,
    fabric::verbs::{self, Verbs},
};
use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

/// Runs `body` in a process of its own, on a device that has atomics.
fn on_the_device(body: fn()) {
    job(1).profile("connectx7").on(&[Path::Verbs], body);
}

/// Opens a backend for each of `size` ranks, with settings that `change` adjusts by rank.
fn net(size: usize, change: impl Fn(&mut Options, u32)) -> Net<Verbs> {
    Net::open(size, |mut settings, identity| {
        change(&mut settings.verbs, identity.rank.0);
        verbs::open(&settings, identity).unwrap()
    })
}

/// The operations that left all connections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Packets {
    send: u64,
    write: u64,
    write_imm: u64,
    read: u64,
    cmp_swap: u64,
    fetch_add: u64,
}

/// Counts the packets that leave while `work` runs.
fn packets(work: impl FnOnce()) -> Packets {
    if ibverbs::is_used() {
        let all = || ibverbs::reports().iter().map(|report| report.counts).sum::<ibverbs::Counts>();
        let before = all();
        work();
        let ibverbs::Counts { send, write, write_imm, read, cmp_swap, fetch_add, .. } = all() - before;
        return Packets { send, write, write_imm, read, cmp_swap, fetch_add };
    }
    let mut counter = Command::new(repository().join("tests/softroce/count-packets"));
    counter.args(["sh", "-c", "echo; read -r _ || :"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut counter = counter.spawn().unwrap();
    let mut lines = BufReader::new(counter.stdout.take().unwrap()).lines().map(Result::unwrap);
    lines.next().expect("the counter starts");
    work();
    assert!(counter.wait().unwrap().success());
    let line = lines.next().unwrap();
    let counts: Vec<u64> = line.split([' ', '=']).filter_map(|word| word.parse().ok()).collect();
    let [send, write, write_imm, read, cmp_swap, fetch_add] = counts[..] else { panic!("{line}") };
    Packets { send, write, write_imm, read, cmp_swap, fetch_add }
}
