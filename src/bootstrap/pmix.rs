//! The client of PMIx, as Open MPI's `mpirun` and `srun --mpi=pmix` speak it.
//!
//! The fence collects no data, so the launcher fetches an address only when a rank asks for it.

#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString, OsStr, c_char},
    mem::ManuallyDrop,
    os::unix::ffi::OsStrExt,
    ptr,
    sync::OnceLock,
};

use partita_pmix_sys::{self as sys, Library, pmix_info_t, pmix_proc_t, pmix_status_t, pmix_value_t};

use super::{
    hosts::Hosts,
    launcher::{JobInfo, Launcher, abort_status, announce_abort, new_secret},
    spawn::{NameService, SpawnRequest, SpawnedJob},
    streams,
};
use crate::{
    Rank, Result,
    config::Settings,
    error::{ensure, error},
};

const ADDRESS: &CStr = c"partita.address";
const SECRET: &CStr = c"partita.secret";
/// The standard's `PMIX_APPNUM` and `PMIX_UNIV_SIZE`.
const PROGRAM_NUMBER: &CStr = c"pmix.appnum";
const UNIVERSE_SIZE: &CStr = c"pmix.univ.size";
/// The standard's `PMIX_ANL_MAP`, `PMIX_OPTIONAL` and `PMIX_BOOL`.
const PROCESS_MAPPING: &CStr = c"pmix.anlmap";
const OPTIONAL: &CStr = c"pmix.optional";
const BOOL: u16 = 1;

fn posted_key(key: &str) -> CString {
    CString::new(format!("partita.{key}")).unwrap_or_default()
}

/// The standard's `PMIX_HOST`.
const HOST: &str = "pmix.host";
/// The variable that holds [`SpawnRequest::parent`] in a spawned job.
const PARENT: &str = "MPI_PARTITA_PARENT";

/// Opens the PMIx client library.
pub fn open_pmix() -> Result<ManuallyDrop<Library>> {
    // SAFETY: this is the library that the bindings describe. It is never closed, since it runs a thread.
    unsafe { Library::new("libpmix.so.2") }.map(ManuallyDrop::new).map_err(|cause| {
        error!(Launcher, "cannot open PMIx: {cause}; install libpmix2, or add its folder to LD_LIBRARY_PATH")
    })
}

/// A directive that is switched on.
fn flag(key: &CStr) -> sys::pmix_info_t {
    let mut directive = sys::pmix_info_t::default();
    directive.key.iter_mut().zip(key.to_bytes()).for_each(|(place, &byte)| *place = byte as _);
    (directive.value.type_, directive.value.data.flag) = (BOOL, true);
    directive
}

/// An initialized client. The library is thread-safe.
struct Client {
    library: ManuallyDrop<Library>,
    this: pmix_proc_t,
}

impl Client {
    fn check(&self, what: &str, status: pmix_status_t) -> Result<()> {
        // SAFETY: the library has a static string for any status.
        let name = unsafe { CStr::from_ptr(self.library.PMIx_Error_string(status)) };
        ensure!(
            status == sys::PMIX_SUCCESS as pmix_status_t,
            Launcher,
            "PMIx cannot {what}: {}",
            name.to_string_lossy()
        );
        Ok(())
    }

    fn put(&self, key: &CStr, bytes: &[u8]) -> Result<()> {
        let mut value = pmix_value_t { type_: sys::PMIX_BYTE_OBJECT as _, ..Default::default() };
        value.data.bo = sys::pmix_byte_object_t { bytes: bytes.as_ptr().cast_mut().cast(), size: bytes.len() };
        // SAFETY: the library copies the key and the value, and changes neither.
        self.check("store an address", unsafe {
            self.library.PMIx_Put(sys::PMIX_GLOBAL as _, key.as_ptr(), &raw mut value)
        })
    }

    /// Fetches a value that must be of type `kind`. The caller owns what it points to.
    fn get(&self, rank: u32, key: &CStr, kind: u32) -> Result<pmix_value_t> {
        let (process, mut found) = (pmix_proc_t { rank, ..self.this }, ptr::null_mut());
        // A launcher may have no mapping, and must not be left to search the other hosts for one.
        let (optional, count) = (flag(OPTIONAL), usize::from(key == PROCESS_MAPPING));
        let directives = if count == 0 { ptr::null() } else { &raw const optional };
        // SAFETY: the pointers are valid, and there are that many directives.
        let status =
            unsafe { self.library.PMIx_Get(&raw const process, key.as_ptr(), directives, count, &raw mut found) };
        let whose = if rank == sys::PMIX_RANK_WILDCARD { "the job".into() } else { Rank(rank).to_string() };
        self.check(&format!("fetch {key:?} of {whose}"), status)?;
        ensure!(!found.is_null(), Launcher, "PMIx has no {key:?} of {whose}");
        // SAFETY: the library has allocated the value with malloc, for the caller to free.
        let value = unsafe {
            let value = found.read();
            libc::free(found.cast());
            value
        };
        ensure!(u32::from(value.type_) == kind, Launcher, "PMIx gives {key:?} the unexpected type {}", value.type_);
        Ok(value)
    }

    fn number(&self, rank: u32, key: &CStr) -> Result<u32> {
        // SAFETY: `get` has checked the type.
        self.get(rank, key, sys::PMIX_UINT32).map(|value| unsafe { value.data.uint32 })
    }

    fn text(&self, rank: u32, key: &CStr) -> Result<CString> {
        let value = self.get(rank, key, sys::PMIX_STRING)?;
        // SAFETY: `get` has checked the type. The string comes from malloc, or is null.
        unsafe {
            let string = value.data.string;
            ensure!(!string.is_null(), Launcher, "PMIx gives an empty {key:?}");
            let text = CStr::from_ptr(string).to_owned();
            libc::free(string.cast());
            Ok(text)
        }
    }

    fn bytes(&self, rank: u32, key: &CStr) -> Result<Vec<u8>> {
        let value = self.get(rank, key, sys::PMIX_BYTE_OBJECT)?;
        // SAFETY: `get` has checked the type. The bytes come from malloc, and are null if there are none.
        unsafe {
            let object = value.data.bo;
            let bytes =
                ptr::slice_from_raw_parts(object.bytes.cast::<u8>(), object.size).as_ref().unwrap_or_default().to_vec();
            libc::free(object.bytes.cast());
            Ok(bytes)
        }
    }
}

pub(super) struct Pmix {
    client: Client,
    job: JobInfo,
}

impl Pmix {
    pub(super) fn connect(settings: &Settings) -> Result<Self> {
        let mut client = Client { library: open_pmix()?, this: pmix_proc_t::default() };
        // SAFETY: the pointer is valid, and there are no directives.
        let status = unsafe { client.library.PMIx_Init(&raw mut client.this, ptr::null_mut(), 0) };
        client.check("reach the launcher", status).map_err(|cause| {
            error!(Launcher, "{cause}; put the folder of the launcher's own libpmix.so.2 first in LD_LIBRARY_PATH")
        })?;
        let size = client.number(sys::PMIX_RANK_WILDCARD, sys::PMIX_JOB_SIZE)?;
        ensure!(client.this.rank < size, Launcher, "PMIx says that this is rank {} of {size}", client.this.rank);
        let mapping = client.text(sys::PMIX_RANK_WILDCARD, PROCESS_MAPPING);
        let hosts = match mapping.and_then(|mapping| Hosts::parse_mapping(&mapping.to_string_lossy(), size as usize)) {
            Ok(machines) => Hosts::new(&machines, settings)?,
            // Host names come with the job's description, so no peer is asked. Open MPI 4 gives no node numbers for other
            // nodes, and `PMIx_Resolve_peers` can hang under it.
            Err(cause) => {
                log::debug!("the host of each rank is looked up: {cause}");
                let names = (0..size).map(|rank| client.text(rank, sys::PMIX_HOSTNAME));
                Hosts::new(&names.collect::<Result<Vec<_>>>()?, settings)?
            }
        };
        let program_number = client.number(client.this.rank, PROGRAM_NUMBER).ok();
        let universe_size = client.number(sys::PMIX_RANK_WILDCARD, UNIVERSE_SIZE).unwrap_or(size).max(size) as usize;
        let rank = Rank(client.this.rank);
        Ok(Self { client, job: JobInfo { rank, hosts, program_number, universe_size, secret: OnceLock::new() } })
    }
}

impl Launcher for Pmix {
    fn job(&self) -> &JobInfo {
        &self.job
    }

    fn exchange(&self, address: &[u8]) -> Result<()> {
        self.client.put(ADDRESS, address)?;
        if self.rank() == Rank(0) {
            self.client.put(SECRET, &new_secret()?.to_le_bytes())?;
        }
        // SAFETY: the client is initialized.
        self.client.check("publish an address", unsafe { self.client.library.PMIx_Commit() })?;
        self.barrier()?;
        let secret =
            self.client.bytes(0, SECRET)?.try_into().map_err(|_| error!(Launcher, "the job's secret is damaged"))?;
        self.job.secret.get_or_init(|| u128::from_le_bytes(secret));
        Ok(())
    }

    fn address(&self, peer: Rank) -> Result<Vec<u8>> {
        // A connection follows, and the program may have closed a standard descriptor since it joined.
        streams::reserve_standard_descriptors();
        self.client.bytes(peer.0, ADDRESS)
    }

    fn barrier(&self) -> Result<()> {
        let all = pmix_proc_t { rank: sys::PMIX_RANK_WILDCARD, ..self.client.this };
        // SAFETY: the list holds one valid entry, and there are no directives.
        self.client.check("wait for the other ranks", unsafe {
            self.client.library.PMIx_Fence(&raw const all, 1, ptr::null(), 0)
        })
    }

    fn post(&self, key: &str, bytes: &[u8]) -> Result<()> {
        self.client.put(&posted_key(key), bytes)?;
        // SAFETY: the client is initialized.
        self.client.check("publish a value", unsafe { self.client.library.PMIx_Commit() })
    }

    fn read(&self, author: Rank, key: &str) -> Result<Vec<u8>> {
        self.client.bytes(author.0, &posted_key(key))
    }

    fn finalize(&self) -> Result<()> {
        // SAFETY: the client is initialized; calls after this one fail with a status.
        self.client.check("leave the job", unsafe { self.client.library.PMIx_Finalize(ptr::null(), 0) })
    }

    fn spawn(&self, request: &SpawnRequest) -> Result<Option<Box<dyn SpawnedJob + '_>>> {
        // The new ranks get the launcher's environment, which on another host lacks the settings and the library.
        let inherited = std::env::vars_os()
            .filter(|(name, _)| name.as_bytes().starts_with(b"PARTITA_") || name == "LD_LIBRARY_PATH")
            .chain([(PARENT.into(), (&request.parent).into())]);
        let variables = Strings::new(inherited.map(|(name, value)| [name, value].join("=".as_ref())))?;
        let mut parts = Vec::new();
        for program in &request.programs {
            let (folder, host) = (Strings::new([&program.folder])?, Strings::new(&program.host)?);
            let directives = host.owned.iter().map(|host| text_info(HOST, host)).collect::<Result<Vec<_>>>()?;
            parts.push((Strings::new(&program.command)?, folder, directives, host, program.ranks));
        }
        let describe = |(words, folder, directives, _, ranks): &(Strings, Strings, Vec<_>, _, u32)| sys::pmix_app_t {
            cmd: words.pointers[0],
            argv: words.pointers.as_ptr().cast_mut(),
            env: variables.pointers.as_ptr().cast_mut(),
            cwd: folder.pointers[0],
            maxprocs: *ranks as _,
            info: directives.first().map_or(ptr::null(), ptr::from_ref::<pmix_info_t>).cast_mut(),
            ninfo: directives.len(),
        };
        let (programs, mut name) = (Vec::from_iter(parts.iter().map(describe)), self.client.this.nspace);
        // SAFETY: all that the programs point to outlives the call, which copies it. `name` has room for any job's.
        let status = unsafe {
            self.client.library.PMIx_Spawn(ptr::null(), 0, programs.as_ptr(), programs.len(), name.as_mut_ptr())
        };
        self.client.check("start the processes, for which the launcher needs free slots", status).map(|()| None)
    }

    fn parent(&self) -> Option<String> {
        std::env::var(PARENT).ok()
    }

    fn names(&self) -> Option<&dyn NameService> {
        Some(&self.client)
    }

    fn abort(&self, status: i32, reason: &str) -> ! {
        let end_job = || {
            streams::await_launcher();
            let (status, reason) = (abort_status(status).into(), CString::new(reason).unwrap_or_default());
            // SAFETY: the reason is a C string, and an empty list means the whole job.
            unsafe { self.client.library.PMIx_Abort(status, reason.as_ptr(), ptr::null_mut(), 0) };
        };
        streams::flush_and_end(|| announce_abort(status, reason), end_job, abort_status(status))
    }
}

/// C strings, and the list of their addresses that a null pointer ends.
struct Strings {
    owned: Vec<CString>,
    pointers: Vec<*mut c_char>,
}

impl Strings {
    fn new(texts: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Self> {
        let owned = texts.into_iter().map(|text| CString::new(text.as_ref().as_bytes()));
        let owned: Vec<_> = owned.collect::<Result<_, _>>().map_err(|cause| error!(Argument, "{cause}"))?;
        Ok(Self {
            pointers: owned.iter().map(|text| text.as_ptr().cast_mut()).chain([ptr::null_mut()]).collect(),
            owned,
        })
    }
}

fn key_of(name: &str) -> Result<sys::pmix_key_t> {
    let mut key: sys::pmix_key_t = [0; _];
    ensure!(name.len() < key.len(), Argument, "the name is too long for PMIx");
    key.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte as c_char);
    Ok(key)
}

/// An entry that points to `text`.
fn text_info(key: &str, text: &CStr) -> Result<pmix_info_t> {
    let mut value = pmix_value_t { type_: sys::PMIX_STRING as _, ..Default::default() };
    value.data.string = text.as_ptr().cast_mut();
    Ok(pmix_info_t { key: key_of(key)?, flags: 0, value })
}

impl NameService for Client {
    fn publish(&self, name: &str, port: &str) -> Result<()> {
        let port = Strings::new([port])?;
        let entry = text_info(name, &port.owned[0])?;
        // SAFETY: the list holds one valid entry, which the library copies.
        self.check("publish the name", unsafe { self.library.PMIx_Publish(&raw const entry, 1) })
    }

    fn look_up(&self, name: &str) -> Option<String> {
        let mut entry = sys::pmix_pdata_t { key: key_of(name).ok()?, ..Default::default() };
        // SAFETY: the list holds one valid entry. A string that it gets comes from malloc, for the caller to free.
        unsafe {
            self.library.PMIx_Lookup(&raw mut entry, 1, ptr::null(), 0);
            let string = (u32::from(entry.value.type_) == sys::PMIX_STRING).then_some(entry.value.data.string)?;
            let port = string.as_ref().map(|_| CStr::from_ptr(string).to_string_lossy().into_owned());
            libc::free(string.cast());
            port
        }
    }

    fn unpublish(&self, name: &str) -> Result<()> {
        let mut names = Strings::new([name])?;
        // SAFETY: a null pointer ends the list, and there are no directives.
        let status = unsafe { self.library.PMIx_Unpublish(names.pointers.as_mut_ptr(), ptr::null(), 0) };
        self.check("unpublish the name", status)
    }
}
