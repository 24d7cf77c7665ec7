//! The variables that make a program load Partita, whichever MPI library it was built for.
//!
//! The work is done by `libpartita_audit.so`, which the dynamic loader consults: see `abi/audit/audit.c`. A library that
//! is linked into the program's own file never passes the loader, so that case is refused here.

#![allow(unsafe_code)]

use std::{
    ffi::{CStr, OsString},
    fs::File,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use elf::{ElfStream, abi, endian::AnyEndian};

use crate::installation::{Installation, SONAME};

const MODULE: &str = "libpartita_audit.so";
const TLS_TUNABLE: &str = "glibc.rtld.optional_static_tls=";
/// glibc's default for that tunable.
const DEFAULT_TLS: u64 = 512;
/// Under an audit module, the libraries that a program starts with take their thread-local storage from the room that
/// is meant for `dlopen`. This much is added for them. The module restarts a program that needs more.
const ADDED_TLS: u64 = 2048;

/// What a program's own file says about MPI.
#[derive(Clone, Copy, PartialEq)]
pub enum Linkage {
    /// It needs the standard ABI's library, and the library path decides which.
    Standard,
    /// It needs the library of another ABI.
    OtherAbi,
    /// It holds an MPI library.
    Static,
    /// It is a script, or may load anything.
    Unknown,
}

/// A Rust program needs neither file, and `cargo install` brings neither.
pub struct Redirection {
    library: Option<PathBuf>,
    module: Option<PathBuf>,
}

impl Redirection {
    pub fn find() -> Self {
        let library = Installation::find().ok().map(|installation| installation.library);
        let places = library.iter().flat_map(|folder| [folder.join("partita").join(MODULE), folder.join(MODULE)]);
        Self { module: { places }.find(|file| file.is_file()), library }
    }

    /// Refuses a program that is sure to run on another MPI library.
    pub fn inspect(&self, program: &Path) -> Result<Linkage> {
        let name = program.display();
        match linkage(program).unwrap_or(Linkage::Unknown) {
            Linkage::Static => bail!(
                "{name} has another MPI library linked into it, which Partita cannot replace; link it with a shared \
                 one, or with Partita's mpicc"
            ),
            Linkage::OtherAbi if self.module.is_none() => bail!(
                "{name} is built for another MPI library, and {MODULE}, which replaces that, is missing; `make build` \
                 builds it and `make install` installs it"
            ),
            linkage => Ok(linkage),
        }
    }

    /// The variables to set, given their values so far. Applying them twice changes nothing.
    pub fn variables(
        &self,
        inherited: impl Fn(&str) -> Option<OsString>,
        linkage: Option<Linkage>,
    ) -> Vec<(OsString, OsString)> {
        let entries = |name| -> Vec<Vec<u8>> {
            let list = inherited(name).unwrap_or_default();
            if list.is_empty() { Vec::new() } else { list.as_bytes().split(|&it| it == b':').map(Vec::from).collect() }
        };
        let (mut lists, mut valgrind) = (Vec::new(), None);
        if let Some(library) = self.library.as_ref().map(|folder| folder.as_os_str().as_bytes()) {
            let others = entries("LD_LIBRARY_PATH").into_iter().filter(|entry| entry != library);
            lists.push(("LD_LIBRARY_PATH", [library.into()].into_iter().chain(others).collect()));
        }
        if let Some(module) = &self.module {
            // The module of another installation would send the program elsewhere.
            let (ours, mut modules): (Vec<_>, Vec<_>) =
                entries("LD_AUDIT").into_iter().partition(|entry| entry.ends_with(MODULE.as_bytes()));
            if linkage != Some(Linkage::Standard) || !auditing_slows_calls() {
                modules.push(module.as_os_str().as_bytes().into());
            }
            lists.push(("LD_AUDIT", modules));
            if ours.is_empty() {
                let (rooms, mut tunables): (Vec<_>, Vec<_>) =
                    entries("GLIBC_TUNABLES").into_iter().partition(|entry| entry.starts_with(TLS_TUNABLE.as_bytes()));
                let given = rooms.last().map(|entry| String::from_utf8_lossy(&entry[TLS_TUNABLE.len()..]));
                let room = given.map_or(Some(DEFAULT_TLS), |text| match text.strip_prefix("0x") {
                    Some(digits) => u64::from_str_radix(digits, 16).ok(),
                    None => text.parse().ok(),
                });
                tunables.push(format!("{TLS_TUNABLE}{}", room.unwrap_or(DEFAULT_TLS).saturating_add(ADDED_TLS)).into());
                lists.push(("GLIBC_TUNABLES", tunables));
                // Under an audit module, glibc's clean-up for Valgrind frees memory that did not come from `malloc`.
                let options = ["--run-libc-freeres=no".into()].into_iter().chain(inherited("VALGRIND_OPTS"));
                valgrind = Some(("VALGRIND_OPTS".into(), options.collect::<Vec<_>>().join(" ".as_ref())));
            }
        }
        let lists = lists.into_iter().map(|(name, list)| (name.into(), OsString::from_vec(list.join(&b':'))));
        lists.chain(valgrind).collect()
    }
}

/// Before 2.35, glibc sends every call of a lazily bound function through the loader if there is an audit module.
fn auditing_slows_calls() -> bool {
    // SAFETY: the function returns a constant C string.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy();
    version.split('.').map(|part| part.parse().unwrap_or(0)).lt([2u32, 35])
}

/// `None` for a file that is not ELF or cannot be read.
fn linkage(program: &Path) -> Option<Linkage> {
    let mut file = ElfStream::<AnyEndian, _>::open_stream(File::open(program).ok()?).ok()?;
    let entries: Vec<_> = file.dynamic().ok()?.into_iter().flatten().collect();
    if let Some((_, strings)) = file.dynamic_symbol_table().ok()? {
        let needed = entries.iter().filter(|entry| entry.d_tag == abi::DT_NEEDED);
        let needed: Vec<_> = needed.filter_map(|entry| strings.get(entry.d_val() as usize).ok()).collect();
        if needed.iter().any(|name| name.starts_with("libmpi.so") || name.starts_with("libmpich.so")) {
            return Some(Linkage::OtherAbi);
        }
        if needed.contains(&SONAME) {
            let beats_library_path = entries.iter().any(|entry| entry.d_tag == abi::DT_RPATH);
            return Some(if beats_library_path { Linkage::Unknown } else { Linkage::Standard });
        }
    }
    let (symbols, strings) = file.symbol_table().ok()??;
    // Profilers define the `MPI_` names, and a few define `PMPI_Init`.
    let is_of_a_library = |name: u32| strings.get_raw(name as usize).is_ok_and(|name| name == b"PMPI_Comm_rank");
    symbols.iter().any(|symbol| !symbol.is_undefined() && is_of_a_library(symbol.st_name)).then_some(Linkage::Static)
}
