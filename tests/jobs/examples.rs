//! Every example runs, and its own check holds.

use crate::support::{Path, Running, build_library, job, partita, repository, run, scratch};
use std::{ffi::OsString, fs, path::PathBuf};

fn sources(extension: &str) -> Vec<PathBuf> {
    let files = fs::read_dir(repository().join("examples")).unwrap().map(|file| file.unwrap().path());
    let sources: Vec<_> = files.filter(|file| file.extension() == Some(extension.as_ref())).collect();
    assert!(!sources.is_empty());
    sources
}

fn runs(path: Path, program: PathBuf, arguments: &[&str]) {
    let command: Vec<OsString> = [program.into()].into_iter().chain(arguments.iter().map(Into::into)).collect();
    assert_ne!(job(3).launch(path, &command).assert_success().stdout, "");
}

#[test]
fn the_rust_examples_run() {
    let folder = std::path::Path::new(env!("CARGO_BIN_EXE_partita")).with_file_name("examples");
    for source in sources("rs") {
        let program = folder.join(source.file_stem().unwrap());
        assert!(program.exists(), "{} is not built: run `cargo build --examples`", program.display());
        let (paths, arguments): (&[_], &[_]) =
            if program.ends_with("stencil") { (&Path::MAIN, &["4096", "3", "10"]) } else { (&[Path::Shm], &[]) };
        paths.iter().filter(|path| path.enabled()).for_each(|&path| runs(path, program.clone(), arguments));
    }
}

#[test]
fn the_c_examples_run() {
    let folder = scratch();
    for source in sources("c").into_iter().filter(|_| Path::Shm.enabled()) {
        build_library();
        let program = folder.path().join(source.file_stem().unwrap());
        let flags = ["cc", "-O2", "-Wall", "-Werror", "-pthread"];
        run(partita().args(flags).arg(&source).args(["-lm", "-o"]).arg(&program)).assert_success();
        if fs::read_to_string(&source).unwrap().contains("bulk|partitioned") {
            ["bulk", "partitioned"].into_iter().for_each(|halos| runs(Path::Shm, program.clone(), &[halos]));
        } else {
            runs(Path::Shm, program, &[]);
        }
    }
}

#[test]
fn the_tutorial_shows_what_its_program_prints() {
    if !Path::Shm.enabled() {
        return;
    }
    let (page, folder) = (fs::read_to_string(repository().join("docs/tutorial.md")).unwrap(), scratch());
    let source = page.split_once("```c\n").unwrap().1.split_once("```").unwrap().0;
    // The line that the page shows after a command.
    let shown = |command: &str| page.lines().skip_while(|line| *line != command).nth(1).unwrap();
    let start = |source: &str, ranks: &str| {
        fs::write(folder.path().join("first.c"), source).unwrap();
        run(partita().current_dir(&folder).args(["cc", "-Wall", "-Werror", "first.c", "-o", "first"])).assert_success();
        let mut command = partita();
        command.current_dir(&folder).args(["run", "-n", ranks, "sh", "-c", "exec ./first 2>&1"]);
        command
    };
    build_library();
    assert_eq!(run(&mut start(source, "2")).assert_success().stdout.trim(), shown("$ partita run -n 2 ./first"));
    run(&mut start(source, "1")).assert_failure(shown("$ partita run -n 1 ./first"));

    let mut stalling = start(&source.replace("part = 0", "part = 1"), "2");
    let mut job = Running::start(stalling.env("PARTITA_STALL_SECONDS", "1"));
    job.await_output(shown("$ PARTITA_STALL_SECONDS=1 partita run -n 2 ./first"), 1);
}
