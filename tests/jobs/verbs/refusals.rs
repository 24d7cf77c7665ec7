//! A device that refuses to register memory, and calls that fail for the moment.

use super::{net, on_the_device};
use crate::support::{
    Job, Path, c_program,
    ibverbs::{self, Call, Fault},
    job,
    net::*,
};
use partita::raw::{
    Rank,
    fabric::{Access, Backend, Local, LocalKey, Op, Posted, Remote, RemoteKey, verbs},
};
use partita_ibverbs_sys::*;
use rustix::{
    process::{Resource, Rlimit, setrlimit},
    thread::{CapabilitySet, capabilities, set_capabilities},
};

/// Runs the program with the KiB of its buffers, on a device with faults that must strike.
fn succeeds_despite(kib: &str, paths: &[Path], faults: Vec<Fault>, least: u64) {
    let job = |job: Job| job.profile("connectx5").standin(move |setup| setup.faults = faults.clone());
    c_program("unregistrable_memory").arg(kib).with(job).inspect_on(paths, |outcome| {
        assert!(outcome.assert_success().stdout.lines().any(|line| line == "ok"), "{outcome}");
        assert!(outcome.counts().injected >= least, "{:?}", outcome.counts());
    });
}

/// Call it before the device is opened: Soft-RoCE refuses a process whose rights have changed since.
fn obey_the_memlock_limit() {
    let mut rights = capabilities(None).unwrap();
    rights.effective.remove(CapabilitySet::IPC_LOCK);
    set_capabilities(None, rights).unwrap();
}

fn limit_locked_memory(bytes: u64) {
    setrlimit(Resource::Memlock, Rlimit { current: Some(bytes), maximum: Some(bytes) }).unwrap();
}

#[test]
fn a_job_connects_although_each_step_fails_three_times() {
    let thrice = |call, errno| Fault { fail: 3, pass: 1, ..Fault::always(call, errno) };
    let faults = vec![
        // A pair is made again whenever its first step fails, so only the first few calls fail here.
        Fault { most: 9, ..thrice(Call::CreateQp, libc::EAGAIN) },
        thrice(Call::ModifyQp(IBV_QPS_INIT), libc::EINTR),
        thrice(Call::ModifyQp(IBV_QPS_RTR), libc::ETIMEDOUT),
        thrice(Call::ModifyQp(IBV_QPS_RTS), libc::EAGAIN),
        thrice(Call::CreateAh, libc::ETIMEDOUT),
        Fault { pass: 2, ..Fault::always(Call::Datagram, 0) },
    ];
    succeeds_despite("16", &[Path::Verbs], faults, 3 * 5 * 3);
}

#[test]
fn a_job_is_right_when_the_device_refuses_all_or_half_of_its_memory() {
    // The backend's own memory is neither open to atomics nor relaxed, and all other memory is one of the two.
    let kinds = [IBV_ACCESS_REMOTE_ATOMIC, IBV_ACCESS_RELAXED_ORDERING].map(Call::RegMr);
    let refuse = |pass| kinds.map(|call| Fault { pass, ..Fault::always(call, libc::EFAULT) }).to_vec();
    succeeds_despite("128", &[Path::Verbs], refuse(0), 3);
    succeeds_despite("128", &[Path::Verbs, Path::VerbsMixed], refuse(1), 3);
}

#[test]
fn file_mappings_and_buffers_beyond_the_memlock_limit_carry_the_right_data() {
    // Unlike Soft-RoCE, a NIC also locks its queues.
    c_program("unregistrable_memory").arg("1600").arg(if ibverbs::is_used() { "4096" } else { "1536" }).inspect_on(
        &[Path::Shm, Path::Tcp, Path::Verbs],
        |outcome| {
            assert!(outcome.assert_success().stdout.lines().any(|line| line == "ok"), "{outcome}");
            let pins_memory = ["PARTITA_TEST_PATH=\"verbs\"", "PROVIDER=\"efa\"", "PROVIDER=\"verbs;ofi_rxm\""]
                .iter()
                .any(|variable| outcome.command.contains(variable));
            assert_eq!(
                outcome.stderr.matches("some memory is copied by the CPU").count(),
                usize::from(pins_memory),
                "{outcome}"
            );
            assert!(!Path::in_guest() || outcome.stderr.contains("ulimit -l"), "{outcome}");
        },
    );
}

#[test]
fn past_the_memlock_limit_both_sides_copy_and_flags_still_follow_their_data() {
    on_the_device(|| {
        obey_the_memlock_limit();
        let mut net = net(2, |_, _| ());
        let (flag, at, _) = net.0[1].region(8);
        net.complete(0, 1, Op::Flush);
        limit_locked_memory(1 << 20);
        assert!(verbs::probe(&Default::default()).diagnoses[0].contains("ulimit -l"));
        let (memory, to, key) = net.0[1].region(200_000);
        let mut data = pattern(200_000, 3);
        // SAFETY: the memory outlives the backend's use of it.
        let keys = unsafe { net.0[0].backend.register(data.as_mut_ptr(), data.len(), Access::Source) }.unwrap();
        assert_eq!([keys, (key, to.network)], [(LocalKey::NONE, RemoteKey::NONE); 2]);

        // While the target does not poll, the NIC's add is held back behind the frame of the write.
        assert_eq!(net.0[0].try_post(1, Op::Write { from: local(b"early"), to }), Posted::Done);
        for _ in 0..20 {
            assert_eq!(net.0[0].try_post(1, Op::Add { at, value: 1 }), Posted::Retry);
            net.0[0].step();
        }
        let mut awaited = Vec::new();
        net.0[0].backend.awaited(&mut |peer| awaited.push(peer));
        assert_eq!(awaited, [Rank(1)]);
        net.post(0, 1, Op::Add { at, value: 1 });
        assert_eq!(&memory[..5], b"early");

        net.post(0, 1, Op::Write { from: local(&data), to });
        net.complete(0, 1, Op::Flush);
        assert!(memory == data && word(flag) == 1);
        let (mut back, mut old) = (vec![0; data.len()], 0);
        net.complete(0, 1, Op::Read { into: Local::new(back.as_mut_ptr(), back.len()), from: to });
        net.complete(0, 1, Op::FetchAdd { at: to, value: 1, result: &raw mut old });
        assert!(back == data && old.to_ne_bytes() == data[..8] && word(memory) == old + 1);
        net.settle();
    });
}

#[test]
fn registrations_leave_room_for_later_connections() {
    // Both ranks' queues count against the limit of this one process, so they are short.
    job(1).profile("connectx7,max_cqe=1023").on(&[Path::Verbs], || {
        obey_the_memlock_limit();
        limit_locked_memory(if ibverbs::is_used() { 5 << 20 } else { 3 << 20 });
        let mut net = net(2, |_, _| ());
        let keyed = |remote: &Remote| remote.network != RemoteKey::NONE;
        let regions: Vec<_> = std::iter::repeat_with(|| net.0[1].region(8 << 10).1).take_while(keyed).collect();
        assert!(regions.len() > 64);
        net.post(0, 1, Op::Write { from: local(b"late"), to: regions[0] });
        net.complete(0, 1, Op::Flush);
        net.settle();
    });
}
