//! The stand-in is as strict as it says.

use super::net;
use crate::support::{
    Job, Path, Running, cannot_run,
    ibverbs::{self, Call, Device, Fabric, Fault, Setup},
    job,
    net::*,
};
use partita::raw::fabric::{Access, Backend, Local, Op};
use rustix::mm::{self, MapFlags, ProtFlags};
use std::{process::Command, ptr, time::Duration};

fn on_the_standin(body: fn()) {
    job(1).profile("connectx5").standin(|_| ()).on(&[Path::Verbs], body);
}

#[test]
fn a_complete_write_may_not_have_landed_and_writes_pass_each_other() {
    on_the_standin(|| {
        let mut net = net(2, |_, _| ());
        let ((memory, to, _), (source, _, key)) = (net.0[1].region(2048), net.0[0].region(1024));
        let (mut late, mut passed) = (false, false);
        for mark in (1..=255).cycle().take(20_000) {
            source.fill(mark);
            for offset in [0, 1024] {
                net.complete(
                    0,
                    1,
                    Op::Write { from: Local { ptr: source.as_mut_ptr(), len: 1024, key }, to: to.at(offset) },
                );
            }
            let [second, first] = [1024, 0].map(|offset| word(&memory[offset..]) as u8 == mark);
            (late, passed) = (late || !second, passed || second && !first);
            net.complete(0, 1, Op::Flush);
            assert_eq!(memory, [mark; 2048]);
            if late && passed {
                return;
            }
        }
        panic!("late: {late}, passed: {passed}");
    });
}

#[test]
fn a_failed_post_or_work_request_ends_only_its_own_connection() {
    for call in [Call::PostSend, Call::WorkRequest] {
        let job = job(1).standin(move |setup| setup.faults.push(Fault::once(call, libc::ENOMEM, 0)));
        job.on(&[Path::Verbs], || {
            let mut net = net(3, |_, _| ());
            net.post(0, 1, Op::Send { head: b"lost", body: &[] });
            assert_eq!(super::faults::failure(&mut net, 0).0.0, 1);
            net.post(0, 2, Op::Send { head: b"kept", body: &[] });
            net.until(|nodes| !nodes[2].messages.is_empty());
            assert!(net.0[1].messages.is_empty() && ibverbs::counts().injected == 1);
        });
    }
}

#[test]
fn a_stale_registration_is_a_violation() {
    let Some(program) = Job::program(|| {
        let mut net = net(2, |_, _| ());
        let (_, to, _) = net.0[1].region(8192);
        let map = |address, flags| {
            // SAFETY: the pages are new, or this test's own.
            unsafe { mm::mmap_anonymous(address, 8192, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | flags) }
        };
        let base = map(ptr::null_mut(), MapFlags::POPULATE).unwrap();
        // SAFETY: the addresses stay mapped.
        let (key, _) = unsafe { net.0[0].backend.register(base.cast(), 8192, Access::Source) }.unwrap();
        let write = Op::Write { from: Local { ptr: base.cast(), len: 8192, key }, to };
        net.complete(0, 1, write);
        map(base, MapFlags::FIXED | MapFlags::POPULATE).unwrap();
        net.post(0, 1, write);
        super::faults::failure(&mut net, 0);
    }) else {
        return;
    };
    if !(Path::Verbs.enabled() && ibverbs::is_used()) {
        return;
    }
    if !ibverbs::can_find_stale_registrations() {
        return cannot_run("finding stale registrations needs root and io_uring");
    }
    let setup = Setup { devices: vec![Device::profile("connectx5").unwrap()], seed: 1, faults: Vec::new() };
    let (fabric, mut command) = (Fabric::start(setup).unwrap(), Command::new(&program[0]));
    fabric.attach(command.args(&program[1..]));
    Running::start(&mut command).finish(Duration::from_secs(60)).assert_success();
    let (_, violations) = fabric.finish();
    assert!(violations.len() == 1 && violations[0].contains("stale"), "{violations:?}");
}
