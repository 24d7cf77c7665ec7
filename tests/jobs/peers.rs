//! MPICH's ABI and Open MPI's, checked against installations of those libraries.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    path::{Path as FilePath, PathBuf},
    process::Command,
};

use crate::support::{Path, build_library, cannot_run, job, repository, run, scratch};

struct Peer {
    /// Our folder for its ABI.
    abi: &'static str,
    soname: &'static str,
    wrapper: PathBuf,
    library: PathBuf,
}

/// Debian's two, conda-forge's MPICH, and the Open MPI in `PARTITA_TEST_OPENMPI` if that is set.
fn peers() -> Vec<Peer> {
    if !Path::Shm.enabled() {
        return Vec::new();
    }
    build_library();
    let mut peers = Vec::new();
    for (abi, soname, linked) in
        [("mpich", "libmpich.so.12", "libmpich.so"), ("openmpi", "libmpi.so.40", "openmpi/include")]
    {
        let find = |name| PathBuf::from(run(Command::new("cc").arg(format!("-print-file-name={name}"))).stdout.trim());
        if find(linked).is_absolute() {
            peers.push(Peer { abi, soname, wrapper: format!("mpicc.{abi}").into(), library: find(soname) });
        } else {
            cannot_run(&format!("lib{abi}-dev is not installed"));
        }
    }
    let openmpi = env::var_os("PARTITA_TEST_OPENMPI").map(PathBuf::from);
    for (abi, soname, prefix) in [("mpich", "libmpi.so.12", crate::abi::mpich()), ("openmpi", "libmpi.so.40", openmpi)]
    {
        let peer =
            |at: PathBuf| Peer { abi, soname, wrapper: at.join("bin/mpicc"), library: at.join("lib").join(soname) };
        peers.extend(prefix.map(peer));
    }
    peers
}

impl Peer {
    fn compiler(&self) -> Command {
        let mut command = Command::new(&self.wrapper);
        command.env("MPICH_CC", "cc").env("OMPI_CC", "cc").arg("-w");
        command
    }

    fn ours(&self, soname: &str) -> PathBuf {
        FilePath::new(env!("CARGO_BIN_EXE_partita")).with_file_name(self.abi).join(soname)
    }

    /// The program checks that the library is Partita.
    fn build_and_run(&self, compiler: &mut Command, source: &str) {
        let folder = scratch();
        let (binary, file) = (folder.path().join("program"), folder.path().join("file"));
        run(compiler.arg(repository().join("tests/c").join(source)).arg("-o").arg(&binary)).assert_success();
        let preload = format!("LD_PRELOAD={}", self.ours(self.soname).display());
        let outcome = job(2).launch(Path::Shm, &["env".into(), preload.into(), binary.into(), file.into()]);
        assert!(outcome.assert_success().stdout.contains("ok"), "{}: {outcome}", self.wrapper.display());
    }

    /// The words in its `mpi.h`, with the names that MPI 3.0 removed.
    fn words(&self) -> BTreeSet<String> {
        let folder = scratch();
        let source = folder.path().join("header.c");
        fs::write(&source, HEADER).unwrap();
        words(&run(self.compiler().args(["-E", "-dD", "-P"]).arg(source)).assert_success().stdout)
    }
}

const HEADER: &str = "#define OMPI_OMIT_MPI1_COMPAT_DECLS 0\n#include <mpi.h>\n#include <stdio.h>\n";

fn words(text: &str) -> BTreeSet<String> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').map(String::from).collect()
}

#[test]
fn a_binary_built_for_either_peer_runs() {
    for peer in peers() {
        peer.build_and_run(&mut peer.compiler(), "abi_peer.c");
    }
}

/// A C++ program needs the library of its peer's C++ bindings, and that needs private names of the peer's.
#[test]
fn a_cxx_binary_built_by_debians_wrappers_runs() {
    for peer in peers().iter().filter(|peer| peer.wrapper.is_relative()) {
        let mut compiler = Command::new(format!("mpicxx.{}", peer.abi));
        peer.build_and_run(compiler.arg("-Wl,-z,now"), "abi_peer.cpp");
    }
}

#[test]
fn the_table_has_every_constant_of_the_peers_headers() {
    let table = fs::read_to_string(repository().join("abi/peers/constants.txt")).unwrap();
    let rows: Vec<Vec<_>> =
        table.lines().filter(|line| line.starts_with("MPI_")).map(|line| line.split_whitespace().collect()).collect();
    let standard = fs::read_to_string(repository().join("abi/include/mpi.h")).unwrap();
    let standard = standard.lines().filter_map(|line| line.strip_prefix("#define ")?.split_once(' '));
    // An alias has no value of its own, and predefined callbacks and versions are never converted.
    let is_passed = |(name, value): &(&str, &str)| {
        !value.starts_with("MPI_") && !name.contains("_FN") && !name.ends_with("VERSION")
    };
    let standard: Vec<_> = standard.filter(is_passed).map(|(name, _)| name).collect();

    for peer in peers() {
        let known = peer.words();
        let missing: Vec<_> =
            standard.iter().filter(|&&name| known.contains(name) && !rows.iter().any(|row| row[0] == name)).collect();
        assert!(missing.is_empty(), "{missing:?} are not in the table");

        let mut checks = Vec::new();
        for row in rows.iter().filter(|row| known.contains(row[0])) {
            let (name, value) = (row[0], row[if peer.abi == "mpich" { 1 } else { 2 }]);
            let holds = match value.split_once('=') {
                // MPICH keeps these in variables.
                _ if value == "-" => format!("!__builtin_constant_p({name})"),
                Some((object, _)) => format!("(void *)({name}) == (void *)&{object}"),
                // A build without this Fortran type gives its name to the null datatype.
                None if name == "MPI_INTEGER16" => format!("{name} == {value} || {name} == MPI_DATATYPE_NULL"),
                None => format!("(long)({name}) == (int){value}"),
            };
            checks.push(format!("if (!({holds})) puts(\"{name}\");\n"));
        }
        assert!(checks.len() > 290, "{}", checks.len());
        let folder = scratch();
        let (source, binary) = (folder.path().join("compare.c"), folder.path().join("compare"));
        fs::write(&source, format!("{HEADER}int main(void) {{\n{}}}\n", checks.concat())).unwrap();
        run(peer.compiler().arg(&source).arg("-o").arg(&binary)).assert_success();
        assert_eq!(run(&mut Command::new(binary)).assert_success().stdout, "", "{}", peer.wrapper.display());

        if peer.abi == "openmpi" {
            let folders = run(Command::new(&peer.wrapper).arg("--showme:incdirs")).stdout;
            let file = FilePath::new(folders.split_whitespace().next().unwrap()).join("mpif-handles.h");
            let text = fs::read_to_string(file).unwrap();
            let fortran: BTreeMap<_, _> = text.split(['(', ')']).filter_map(|part| part.split_once('=')).collect();
            let pairs = rows.iter().filter_map(|row| Some((row[0], row[2].split_once('=')?.1, *fortran.get(row[0])?)));
            assert!(pairs.inspect(|(name, ours, theirs)| assert_eq!(ours, theirs, "{name}")).count() > 90);
        }
    }
}

/// Each exported symbol, with its size if it is data.
fn exports(library: &FilePath) -> BTreeMap<String, Option<u64>> {
    let listing =
        run(Command::new("nm").args(["--dynamic", "--defined-only", "--format=posix", "--radix=d"]).arg(library));
    let symbol = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let is_code = ["T", "W"].contains(&fields[1]);
        (fields[0].to_owned(), fields.get(3).filter(|_| !is_code).map(|size| size.parse().unwrap()))
    };
    listing.assert_success().stdout.lines().map(symbol).collect()
}

#[test]
fn our_libraries_export_all_that_the_peers_headers_declare() {
    for peer in peers() {
        let (declared, ours) = (peer.words(), exports(&peer.ours("libmpi.so")));
        let is_public = |name: &str| {
            let is_call = ["MPI_", "PMPI_", "MPIX_", "PMPIX_"].iter().any(|prefix| name.starts_with(prefix));
            // Open MPI's C library has some of Fortran's functions, and MPICH's a private interface for tools.
            if is_call {
                name.contains(char::is_lowercase) || name.ends_with("_IGNORE")
            } else {
                declared.contains(name) && !name.starts_with("QMPI")
            }
        };
        let mut public = exports(&peer.library);
        public.retain(|name, size| is_public(name) || size.is_some() && declared.contains(name));
        assert!(public.len() > 900, "{}", public.len());
        public.retain(|name, size| ours.get(name) != Some(size));
        assert!(public.is_empty(), "of {}, these are missing or have another size: {public:?}", peer.library.display());

        // A name that only the standard ABI's library had would be called with the wrong handles.
        let mut standard = exports(&peer.ours("../libmpi_abi.so"));
        standard.retain(|name, _| !name.starts_with("partita_") && !ours.contains_key(name));
        assert!(standard.is_empty(), "{standard:?}");
    }
}
