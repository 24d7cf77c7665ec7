//! The Fortran bindings, in each ABI. The programs are in `tests/fortran/`, and `PARTITA_FC` may name flang for them.

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path as FilePath, PathBuf},
    process::Command,
    thread,
};

use crate::support::{Path, build_library, cannot_run, job, partita, repository, run, scratch};

fn built(name: &str) -> PathBuf {
    FilePath::new(env!("CARGO_BIN_EXE_partita")).with_file_name(name)
}

fn is_ready() -> bool {
    let is_enabled = Path::Shm.enabled();
    if is_enabled {
        build_library();
    }
    is_enabled
}

/// Builds `program` with the wrappers for Fortran and for C, and runs it on two ranks.
fn build_and_run(program: &str, mut fortran: Command, mut c: Command) {
    let (folder, source) = (scratch(), repository().join("tests/fortran").join(program));
    let binary = folder.path().join("program");
    fortran.current_dir(&folder).arg("-O2").arg(&source).arg("-o").arg(&binary);
    if source.with_extension("c").exists() {
        run(c.current_dir(&folder).arg(source.with_extension("c")).args(["-c", "-o", "half.o"])).assert_success();
        fortran.arg("half.o");
    }
    run(&mut fortran).assert_success();
    // The programs check that the library is Partita.
    let outcome = job(2).launch(Path::Shm, &[binary.into()]);
    assert_eq!(outcome.assert_success().stdout, "ok\nok\n", "{program}: {outcome}");
}

fn with_our_wrapper(program: &str) {
    if is_ready() {
        let [mut fortran, mut c] = [partita(), partita()];
        fortran.arg("fort").env("XDG_CACHE_HOME", built("cache"));
        c.arg("cc");
        build_and_run(program, fortran, c);
    }
}

#[test]
fn the_include_file_works() {
    with_our_wrapper("include.f");
}

#[test]
fn the_module_mpi_shares_attributes_and_statuses_with_c() {
    with_our_wrapper("module.f90");
}

#[test]
fn the_module_mpi_f08_works() {
    with_our_wrapper("f08.f90");
}

#[test]
fn array_sections_work_in_every_kind_of_call() {
    with_our_wrapper("sections.F90");
}

/// Builds each binding's program with Debian's wrappers for `peer`.
fn with_a_peers_wrapper(peer: &str) {
    if !is_ready() {
        return;
    }
    let wrapper = |name: &str| Command::new(format!("{name}.{peer}"));
    if !wrapper("mpifort").arg("--version").output().is_ok_and(|output| output.status.success()) {
        return cannot_run(&format!("lib{peer}-dev or gfortran is not installed"));
    }
    for program in ["include.f", "module.f90", "f08.f90"] {
        build_and_run(program, wrapper("mpifort"), wrapper("mpicc"));
    }
}

#[test]
fn binaries_built_for_mpich_run() {
    with_a_peers_wrapper("mpich");
}

#[test]
fn binaries_built_for_open_mpi_run() {
    with_a_peers_wrapper("openmpi");
}

#[test]
fn parallel_compiles_make_the_modules_once() {
    if !is_ready() {
        return;
    }
    let folder = scratch();
    let compiler = folder.path().join("counting");
    let log = folder.path().join("log");
    fs::write(folder.path().join("empty.f90"), "use mpi_f08\nend\n").unwrap();
    // A shell writes the script, since a file that this process has had open for writing may be busy in another thread's child.
    let script = r#"printf '#!/bin/sh\necho "$*" >>"$LOG"\nexec gfortran "$@"\n' >counting"#;
    run(Command::new("sh").args(["-c", script]).current_dir(&folder)).assert_success();
    fs::set_permissions(&compiler, fs::Permissions::from_mode(0o755)).unwrap();
    let compile = || {
        let mut command = partita();
        command.args(["fort", "-fc=./counting", "-fsyntax-only", "empty.f90"]).current_dir(&folder).env("LOG", &log);
        // The cache cannot be made below a file, so the wrapper falls back on the temporary folder.
        run(command.env("XDG_CACHE_HOME", &compiler).env("TMPDIR", folder.path())).assert_success();
    };
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(compile)));
    let log = fs::read_to_string(&log).unwrap();
    assert_eq!((log.matches("mpi.F90").count(), log.matches("empty.f90").count()), (1, 4), "{log}");
}

#[test]
fn every_interface_is_the_standards() {
    if !is_ready() {
        return;
    }
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let packages = cache.unwrap_or_default().join("partita/python");
    if !packages.join("pympistandard").exists() {
        return cannot_run(&format!("pympistandard is not in {}; `make test-build` installs it", packages.display()));
    }
    let mut compare = Command::new(repository().join("tests/fortran/standard.py"));
    let outcome = run(compare.arg(built("fortran/mpi.F90")).env("PYTHONPATH", packages));
    let compared = outcome.assert_success().stdout.split(' ').next().and_then(|count| count.parse().ok());
    assert!(compared > Some(1800), "{outcome}");
}
