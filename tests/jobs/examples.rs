//! Every example runs, and its own check holds.

use crate::support::{Path, build_library, job, partita, repository, run, scratch};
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
