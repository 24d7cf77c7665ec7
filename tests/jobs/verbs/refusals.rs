//! A device that refuses to register memory, and calls that fail for the moment.

use super::{net, on_the_device};
use crate::support::{CProgram, Path, c_program, net::*, repository, run};
use partita::raw::{
    Rank,
    fabric::{Access, Backend, Local, LocalKey, Op, Posted, Remote, RemoteKey, verbs},
};
use rustix::{
    process::{Resource, Rlimit, setrlimit},
    thread::{CapabilitySet, capabilities, set_capabilities},
};
use std::{fs, path::PathBuf, process::Command, sync::OnceLock};

/// The program, with `flaky_device.c` preloaded. That is kept, so the guest, where compiling is slow, finds the host's.
fn on_a_flaky_device(program: &str) -> CProgram {
    static LIBRARY: OnceLock<PathBuf> = OnceLock::new();
    let library = LIBRARY.get_or_init(|| {
        let source = repository().join("tests/jobs/verbs/flaky_device.c");
        let library = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("flaky_device.so");
        let modified = |path| fs::metadata(path).and_then(|file| file.modified()).ok();
        if modified(&source) >= modified(&library) {
            let flags = ["-shared", "-fPIC", "-Wall", "-Werror", "-o"];
            run(Command::new("cc").args(flags).args([&library, &source]).arg("-ldl")).assert_success();
        }
        library
    });
    c_program(program).env("LD_PRELOAD", library)
}

fn succeeds_despite(program: &CProgram, paths: &[Path], calls: &[&str]) {
    program.inspect_on(paths, |outcome| {
        assert!(outcome.assert_success().stdout.lines().any(|line| line == "ok"), "{outcome}");
        assert!(calls.iter().all(|call| outcome.stderr.contains(&format!("injected: {call}"))), "{outcome}");
    });
}

/// Call it before the device is opened: Soft-RoCE refuses a process whose rights have changed since.
fn obey_the_memlock_limit() {
    let mut rights = capabilities(None).unwrap();
    rights.effective.remove(CapabilitySet::IPC_LOCK);
    set_capabilities(None, rights).unwrap();
}

fn limit_locked_memory(bytes: u64) {
    setrlimit(Resource::Memlock, Rlimit { current: Some(bytes), maximum: None }).unwrap();
}

#[test]
fn a_job_connects_although_each_step_fails_three_times() {
    let program = on_a_flaky_device("unregistrable_memory").arg("16").env("FLAKY_SETUP", "3");
    succeeds_despite(&program, &[Path::Verbs], &["ibv_modify_qp", "ibv_create_qp", "ibv_create_ah"]);
}

#[test]
fn a_job_is_right_when_the_device_refuses_all_or_half_of_its_memory() {
    let program = |every| on_a_flaky_device("unregistrable_memory").arg("128").env("FLAKY_MEMORY", every);
    succeeds_despite(&program("1"), &[Path::Verbs], &["ibv_reg_mr"]);
    succeeds_despite(&program("2"), &[Path::Verbs, Path::VerbsMixed], &["ibv_reg_mr"]);
}

#[test]
fn file_mappings_and_buffers_beyond_the_memlock_limit_carry_the_right_data() {
    c_program("unregistrable_memory").arg("1600").arg("1536").inspect_on(
        &[Path::Shm, Path::Tcp, Path::Verbs],
        |outcome| {
            assert!(outcome.assert_success().stdout.lines().any(|line| line == "ok"), "{outcome}");
            assert_eq!(outcome.stderr.matches("ulimit -l").count(), usize::from(Path::in_guest()), "{outcome}");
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
        assert!(memory == data && word(flag) == 1 && net.0[0].backend.counts().temporary_registrations == 0);
        let (mut back, mut old) = (vec![0; data.len()], 0);
        net.complete(0, 1, Op::Read { into: Local::new(back.as_mut_ptr(), back.len()), from: to });
        net.complete(0, 1, Op::FetchAdd { at: to, value: 1, result: &raw mut old });
        assert!(back == data && old.to_ne_bytes() == data[..8] && word(memory) == old + 1);
        net.settle();
    });
}

#[test]
fn registrations_leave_room_for_later_connections() {
    on_the_device(|| {
        obey_the_memlock_limit();
        limit_locked_memory(3 << 20);
        let mut net = net(2, |_, _| ());
        let keyed = |remote: &Remote| remote.network != RemoteKey::NONE;
        let regions: Vec<_> = std::iter::repeat_with(|| net.0[1].region(8 << 10).1).take_while(keyed).collect();
        assert!(regions.len() > 64);
        net.post(0, 1, Op::Write { from: local(b"late"), to: regions[0] });
        net.complete(0, 1, Op::Flush);
        net.settle();
    });
}
