//! The C ABI: its calls, its headers, and binaries that were built for another implementation.

use std::{
    collections::BTreeSet,
    env,
    ffi::CString,
    fs,
    path::{Path as FilePath, PathBuf},
    process::Command,
};

use crate::support::{
    Path, build_library, c_program, cannot_run, in_world, is_rank, job, partita, repository, run, scratch,
};

#[test]
fn local_objects_behave() {
    c_program("abi_objects").run();
}

#[test]
fn freed_and_invented_handles_are_errors() {
    c_program("abi_handles").run();
}

#[test]
fn every_send_mode_and_every_completion_call_works() {
    c_program("abi_messages").on_every_transport();
}

#[test]
fn every_collective_has_three_forms() {
    c_program("abi_collectives").on_every_transport();
}

#[test]
fn windows_have_attributes_hints_and_requests() {
    c_program("abi_windows").on_every_transport();
}

#[test]
fn the_extensions_work_from_c() {
    c_program("abi_extensions").on_every_transport();
}

#[test]
fn sessions_work_without_init() {
    c_program("abi_sessions").on_every_transport();
}

#[test]
fn a_second_copy_of_the_library_in_a_process_refuses_to_start() {
    if !is_rank() {
        build_library();
    }
    let load_and_init = || {
        in_world(|_| {
            let library = FilePath::new(env!("CARGO_BIN_EXE_partita")).with_file_name("libmpi_abi.so");
            let library = CString::new(library.into_os_string().into_encoded_bytes()).unwrap();
            // SAFETY: the library is this project's, and `MPI_Init` takes two pointers that may be null.
            unsafe {
                let init = libc::dlsym(libc::dlopen(library.as_ptr(), libc::RTLD_NOW), c"MPI_Init".as_ptr());
                let init: Option<unsafe extern "C" fn(usize, usize) -> i32> = std::mem::transmute(init);
                init.unwrap()(0, 0);
            }
        });
    };
    job(1).inspect(load_and_init, |outcome| _ = outcome.assert_failure("another copy of Partita has already started"));
}

#[test]
fn a_profiler_sees_only_the_programs_calls() {
    c_program("abi_profiler").run();
}

#[test]
fn a_fatal_error_names_the_rank_the_call_and_the_cause() {
    c_program("abi_fatal").inspect_on(&[Path::Shm], |outcome| {
        outcome.assert_failure("rank 1").assert_failure("MPI_Send: there is no rank 7").assert_failure("MPI_ERR_RANK");
    });
}

/// Builds `source` with `compiler`, and runs it on two ranks.
fn build_and_run(compiler: &mut Command, source: &str) {
    build_library();
    let folder = scratch();
    let binary = folder.path().join("program");
    run(compiler.arg(repository().join("tests/c").join(source)).arg("-o").arg(&binary)).assert_success();
    let outcome = job(2).launch(Path::Shm, &[binary.into()]);
    assert!(outcome.assert_success().stdout.contains("ok"), "{outcome}");
}

#[test]
fn cxx_programs_can_include_the_headers() {
    if Path::Shm.enabled() {
        build_and_run(partita().args(["cxx", "-Wall", "-Wextra", "-pedantic", "-Werror"]), "abi_cxx.cpp");
    }
}

#[test]
fn exceptions_from_callbacks_reach_the_caller() {
    if Path::Shm.enabled() {
        build_and_run(partita().args(["cxx", "-Wall", "-Werror"]), "abi_throwing.cpp");
    }
}

/// The prefix of an MPICH that has the standard ABI. `make test` installs one.
pub fn mpich() -> Option<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let prefix = env::var_os("PARTITA_TEST_MPICH").map(PathBuf::from).or_else(|| Some(cache?.join("partita/mpich")));
    let prefix = prefix.filter(|prefix| prefix.join("include/mpi_abi.h").exists());
    if prefix.is_none() && Path::Shm.enabled() {
        cannot_run("no MPICH with mpi_abi.h; set PARTITA_TEST_MPICH to its prefix");
    }
    prefix.filter(|_| Path::Shm.enabled())
}

#[test]
fn a_binary_built_by_mpich_runs() {
    if let Some(prefix) = mpich() {
        // The program checks that the library is Partita.
        build_and_run(Command::new(prefix.join("bin/mpicc_abi")).env("MPICH_CC", "cc"), "abi_foreign.c");
    }
}

/// The library's only variables. They are not part of the ABI.
const FORTRAN_VARIABLES: [&str; 4] =
    ["MPI_F_STATUS_IGNORE", "MPI_F_STATUSES_IGNORE", "MPI_F08_STATUS_IGNORE", "MPI_F08_STATUSES_IGNORE"];

/// The standard names in a header: its constants, and its functions and types.
fn names(header: &FilePath) -> (BTreeSet<String>, BTreeSet<String>) {
    let text = fs::read_to_string(header).unwrap();
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    let standard = words.filter(|word| word.starts_with("MPI_") || word.starts_with("PMPI_"));
    // Fields, the include guard, and the tags of structures.
    let is_part = |word: &str| {
        ["MPI_SOURCE", "MPI_TAG", "MPI_ERROR", "MPI_internal", "MPI_H_ABI", "MPI_T", "PMPI_T"].contains(&word)
            || word.ends_with("_t")
            || FORTRAN_VARIABLES.contains(&word)
            || word.starts_with("MPI_ABI_") && !word.ends_with("VERSION")
    };
    standard.filter(|word| !is_part(word)).map(String::from).partition(|word| !word.contains(char::is_lowercase))
}

#[test]
fn every_constant_layout_and_signature_equals_mpichs() {
    let Some(prefix) = mpich() else { return };
    let headers = [prefix.join("include/mpi_abi.h"), repository().join("abi/include/mpi.h")];
    let (constants, others) = names(&headers[0]);
    assert!(constants.len() > 350 && others.len() > 1300, "{} and {}", constants.len(), others.len());
    assert_eq!(names(&headers[1]).0, constants);

    let mut program = String::from("#include <cstddef>\n#include <cstdio>\n#include <typeinfo>\nint main() {\n");
    let mut show = |name: &str, kind: &str, value: &str| {
        program += &format!("std::printf(\"{name} %s %ld\\n\", typeid({kind}).name(), (long)({value}));\n");
    };
    constants.iter().for_each(|name| show(name, &format!("+{name}"), name));
    others.iter().for_each(|name| show(name, name, "0"));
    for measure in ["sizeof(MPI_Status)", "alignof(MPI_Status)", "sizeof(MPI_T_cb_safety)"] {
        show(measure, "int", measure);
    }
    for field in ["MPI_SOURCE", "MPI_TAG", "MPI_ERROR", "MPI_internal"] {
        show(field, &format!("MPI_Status().{field}"), &format!("offsetof(MPI_Status, {field})"));
    }
    let folder = scratch();
    let (source, binary) = (folder.path().join("show.cpp"), folder.path().join("show"));
    fs::write(&source, program + "}\n").unwrap();
    let [theirs, ours] = headers.map(|header| {
        run(Command::new("c++").arg("-include").args([&header, &source]).arg("-o").arg(&binary)).assert_success();
        run(&mut Command::new(&binary)).assert_success().stdout.clone()
    });
    assert_eq!(theirs.lines().count(), ours.lines().count());
    theirs.lines().zip(ours.lines()).for_each(|(theirs, ours)| assert_eq!(theirs, ours));
}

#[test]
fn the_library_exports_all_that_the_headers_declare_and_nothing_else() {
    if !Path::Shm.enabled() {
        return;
    }
    build_library();
    let library = FilePath::new(env!("CARGO_BIN_EXE_partita")).with_file_name("libmpi_abi.so");
    let symbols = run(Command::new("nm").args(["--dynamic", "--defined-only", "--format=just-symbols"]).arg(&library));
    let headers =
        ["mpi.h", "mpi_ext.h"].map(|name| fs::read_to_string(repository().join("abi/include").join(name)).unwrap());
    let prototypes = headers
        .iter()
        .flat_map(|text| text.lines())
        .filter(|line| line.ends_with(");") && !line.starts_with("typedef"));
    let declared: BTreeSet<_> =
        prototypes.filter_map(|line| line.split([' ', '(']).nth(1)).chain(FORTRAN_VARIABLES).collect();
    // The libraries for other ABIs use those with our prefix.
    let exported = symbols.assert_success().stdout.lines().filter(|name| !name.starts_with("partita_"));
    assert_eq!(exported.collect::<BTreeSet<_>>(), declared);
    assert!(run(Command::new("readelf").arg("--dynamic").arg(&library)).stdout.contains("[libmpi_abi.so.1]"));
}
