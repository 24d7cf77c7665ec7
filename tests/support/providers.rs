//! The libfabric providers of [`Path::Ofi`](super::Path::Ofi): real ones with native operations forced, and the profiles
//! of the stand-in in `tests/standin/libfabric`.
//!
//! Each test takes one of them, which depends only on its name. `PARTITA_TEST_PROVIDER` names one for all tests,
//! or in the guest `verbs`.

use std::{
    env,
    hash::{DefaultHasher, Hash, Hasher},
    path::PathBuf,
};

/// A `2` stands for libfabric 2 in place of the system's.
pub const REAL: [&str; 8] = ["tcp", "rxm", "shm", "rxd", "tcp2", "rxm2", "shm2", "rxd2"];
pub const STANDINS: [&str; 4] = ["efa", "cxi", "opx", "psm3"];

/// The stand-in, which `make test-build` builds.
pub fn standin() -> PathBuf {
    PathBuf::from(env!("CARGO_BIN_EXE_partita")).with_file_name("libfabric_standin.so")
}

/// libfabric 2, if it is installed.
pub fn libfabric2() -> Option<PathBuf> {
    let found = env::var_os("PARTITA_TEST_LIBFABRIC2").map(PathBuf::from).filter(|path| path.exists());
    if found.is_none() {
        super::cannot_run("PARTITA_TEST_LIBFABRIC2 does not name a libfabric 2, such as conda-forge's");
    }
    found
}

/// The provider of the running test.
pub fn of_this_test() -> String {
    env::var("PARTITA_TEST_PROVIDER").unwrap_or_else(|_| {
        let mut hasher = DefaultHasher::new();
        std::thread::current().name().hash(&mut hasher);
        // The stand-ins are stricter and start faster, so they get most of the tests.
        let all = [&REAL[..], &STANDINS.repeat(4)].concat();
        all[hasher.finish() as usize % all.len()].into()
    })
}

/// The variables that select a provider.
pub fn variables(name: &str) -> Vec<(&'static str, String)> {
    let text = |path: PathBuf| path.to_str().unwrap().to_owned();
    let mut variables = vec![("PARTITA_TRANSPORT", if name.starts_with("tcp") { "tcp" } else { "ofi" }.into())];
    if STANDINS.contains(&name) {
        assert!(standin().exists(), "build the stand-in with `cargo build --workspace`");
        variables.push(("PARTITA_OFI_LIBRARY", text(standin())));
        variables.extend(["STANDIN_PROVIDER", "PARTITA_OFI_PROVIDER"].map(|variable| (variable, name.into())));
        return variables;
    }
    assert!(REAL.contains(&name) || name == "verbs", "no provider `{name}` among {REAL:?} and {STANDINS:?}");
    let provider = match name.trim_end_matches('2') {
        "rxm" => "tcp;ofi_rxm",
        "rxd" => "udp;ofi_rxd",
        "shm" => "shm",
        "verbs" => "verbs;ofi_rxm",
        _ => "",
    };
    variables.extend([("PARTITA_OFI_OPERATIONS", "native".into()), ("PARTITA_OFI_PROVIDER", provider.into())]);
    variables.extend(name.ends_with('2').then(libfabric2).flatten().map(|path| ("PARTITA_OFI_LIBRARY", text(path))));
    variables
}
