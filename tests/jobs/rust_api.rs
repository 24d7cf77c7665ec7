//! The parts of the Rust API that need real processes, a real executor or the compiler.

use crate::support::{Path, build_library, in_world, job, partita, repository, run, scratch};
use std::{
    fs,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

#[test]
fn an_awaiting_task_lets_the_others_run_and_then_sleeps() {
    job(2).run(|| {
        in_world(|world| {
            let (other, turns) = (1 - world.rank(), Arc::new(AtomicU32::new(0)));
            tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
                let counted = turns.clone();
                let bystander = tokio::spawn(async move {
                    loop {
                        counted.fetch_add(1, Relaxed);
                        tokio::task::yield_now().await;
                    }
                });
                for step in 0..2000 {
                    match step % 2 == world.rank() {
                        true => world.send(&[0u8], other, 0).unwrap(),
                        false => drop(world.start_receive(vec![0u8], other, 0).unwrap().await.unwrap()),
                    }
                }
                assert!(turns.load(Relaxed) >= 10, "the other task has had {turns:?} turns");
                bystander.abort();

                std::thread::sleep(Duration::from_millis(200 * world.rank() as u64));
                let (mut request, mut polls) = (world.start_barrier().unwrap(), 0);
                let counting = std::future::poll_fn(|context| {
                    polls += 1;
                    std::pin::Pin::new(&mut request).poll(context)
                });
                counting.await.unwrap();
                assert!(polls < 2000, "{polls} polls");
            });
        })
    });
}

#[test]
fn a_failed_scope_ends_the_job_if_its_collective_cannot_finish() {
    let body = || {
        in_world(|world| {
            let (mut data, sum) = ([0usize], partita::Collective::Allreduce(partita::Reduction::sum()));
            _ = world.scope(|scope| match world.rank() {
                0 => scope.collective(&sum, &mut data).and(world.send(&[0usize], 2, 0)),
                _ => scope.receive(&mut data, 0, 0).map(drop),
            });
        })
    };
    let job = job(2).env("PARTITA_STALL_SECONDS", "0.3");
    job.inspect(body, |outcome| _ = outcome.assert_failure("a scope failed or panicked"));
}

/// What a user would write. The next test runs it.
#[test]
#[ignore = "it needs the variable PARTITA"]
fn a_users_test() {
    if std::env::var_os("PARTITA").is_none() {
        return;
    }
    for ranks in [1, 3] {
        partita::test(ranks, |world| {
            println!("sum {}", world.sum(1)?);
            assert!(world.rank() < 2 || std::env::var_os("FAIL").is_none(), "on purpose");
            world.barrier()
        });
    }
}

#[test]
fn a_users_test_runs_on_several_ranks() {
    if !Path::Shm.enabled() {
        return;
    }
    let test = |launcher: &str| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["rust_api::a_users_test", "--exact", "--ignored", "--nocapture"]).env("PARTITA", launcher);
        command
    };
    let launcher = env!("CARGO_BIN_EXE_partita");
    let passed = run(&mut test(launcher));
    assert_eq!(["sum 1", "sum 3"].map(|line| passed.assert_success().stdout.matches(line).count()), [1, 3]);
    let failed = run(test(launcher).env("FAIL", "1"));
    assert!(failed.assert_failure("the job of 3 ranks has failed").stdout.contains("on purpose"));
    run(&mut test("/nonexistent")).assert_failure("put the `partita` command on the PATH");
    run(&mut test("true")).assert_failure("only 0 of 1 ranks");
}

/// `src/api/rules.rs` has the other programs that must not compile.
#[test]
fn the_derive_names_the_field_that_cannot_be_sent() {
    if !Path::Shm.enabled() {
        return;
    }
    let (folder, build) = (scratch(), std::path::Path::new(env!("CARGO_BIN_EXE_partita")).with_file_name("deps"));
    let libraries = fs::read_dir(&build).unwrap().map(|file| file.unwrap()).filter(|file| {
        file.file_name().to_str().is_some_and(|name| name.starts_with("libpartita-") && name.ends_with(".rlib"))
    });
    let library = libraries.max_by_key(|file| file.metadata().unwrap().modified().unwrap()).unwrap().path();
    let source =
        "#[derive(Clone, Copy, partita::Data)] struct Job { id: u32, name: &'static str, steps: [(u8, bool); 2] }
        #[derive(Clone, Copy, partita::Data)] enum Choice { One }
        fn edge(world: partita::World, west: Option<usize>) { world.receive(&mut [0u8], west, 0); }";
    fs::write(folder.path().join("wrong.rs"), source).unwrap();
    let mut rustc = Command::new(std::path::Path::new(env!("CARGO")).with_file_name("rustc"));
    rustc.current_dir(&folder).args(["wrong.rs", "--edition=2024", "--crate-type=lib", "--emit=metadata", "-L"]);
    let outcome = run(rustc.arg(build).arg(format!("--extern=partita={}", library.display())));
    for message in [
        "the field `name` of `Job` cannot be sent: `&'static str` is not plain data",
        "the field `steps` of `Job` cannot be sent: `bool` is not plain data",
        "only a struct can derive `Data`",
        "from `partita::Any`, not from `Option<usize>`",
    ] {
        outcome.assert_failure(message);
    }
}

#[test]
fn rust_and_c_share_one_engine_whichever_starts_first() {
    if !Path::Shm.enabled() {
        return;
    }
    build_library();
    let (folder, build) = (scratch(), std::path::Path::new(env!("CARGO_BIN_EXE_partita")));
    let (library, example) = (folder.path().join("library.so"), build.with_file_name("examples").join("c_library"));
    let source = repository().join("abi/rust/examples/c_library.c");
    run(partita().args(["cc", "-Wall", "-Werror", "-shared", "-fPIC", "-o"]).arg(&library).arg(source))
        .assert_success();
    // A preloaded library is there before `main`, as one that is linked in is.
    for (path, preloaded, order) in
        [(Path::Shm, false, "c-first"), (Path::Shm, true, "rust-first"), (Path::Tcp, true, "c-first")]
    {
        let preload = format!("LD_PRELOAD={}", if preloaded { library.to_str().unwrap() } else { "" });
        let command = ["env".into(), preload.into(), example.clone().into(), library.clone().into(), order.into()];
        if path.enabled() {
            assert!(job(3).launch(path, &command).assert_success().stdout.starts_with("ok: 3 ranks"));
        }
    }
}
