//! The client of Cray's PMI, under PALS's `mpiexec` and `srun --mpi=cray_shasta`.
//!
//! Its wire protocol is private, so it is reached through the PMI-2 calls of Cray's `libpmi2`, opened at run time.

#![allow(unsafe_code)]

use std::{
    env,
    ffi::{CStr, CString, c_char, c_int, c_void},
    mem, ptr,
    sync::{Mutex, OnceLock, PoisonError},
};

use super::{
    hosts::Hosts,
    launcher::{JobInfo, Launcher, abort_status, announce_abort},
    store::Store,
    streams,
};
use crate::{
    Rank, Result,
    config::Settings,
    error::{ensure, error},
};

const PATHS: [&CStr; 2] = [c"libpmi2.so.0", c"/opt/cray/pe/lib64/libpmi2.so.0"];

/// Only Cray's library has this symbol. Slurm's has the same file name, and would make each process a job of its own.
const MARK: &CStr = c"PMI_CRAY_Get_app_size";

/// PMI-2's `PMI2_MAX_VALLEN` and `PMI2_ID_NULL`.
const MAX_VALUE: usize = 1024;
const ANY_RANK: c_int = -1;

struct Library {
    init: unsafe extern "C" fn(*mut c_int, *mut c_int, *mut c_int, *mut c_int) -> c_int,
    job_attribute: unsafe extern "C" fn(*const c_char, *mut c_char, c_int, *mut c_int) -> c_int,
    put: unsafe extern "C" fn(*const c_char, *const c_char) -> c_int,
    fence: unsafe extern "C" fn() -> c_int,
    get: unsafe extern "C" fn(*const c_char, c_int, *const c_char, *mut c_char, c_int, *mut c_int) -> c_int,
    finalize: unsafe extern "C" fn() -> c_int,
    abort: unsafe extern "C" fn(c_int, *const c_char) -> c_int,
}

impl Library {
    /// The library is never closed.
    fn open() -> Option<Self> {
        /// # Safety
        /// The library is open, and `F` is the function's type.
        unsafe fn find<F>(library: *mut c_void, name: &CStr) -> Option<F> {
            // SAFETY: by this function's contract.
            unsafe { ptr::NonNull::new(libc::dlsym(library, name.as_ptr())).map(|symbol| mem::transmute_copy(&symbol)) }
        }
        // SAFETY: the names are C strings, and the functions have the types that PMI-2 gives them.
        PATHS.iter().find_map(|path| unsafe {
            let library = ptr::NonNull::new(libc::dlopen(path.as_ptr(), libc::RTLD_NOW))?.as_ptr();
            find::<*mut c_void>(library, MARK)?;
            Some(Self {
                init: find(library, c"PMI2_Init")?,
                job_attribute: find(library, c"PMI2_Info_GetJobAttr")?,
                put: find(library, c"PMI2_KVS_Put")?,
                fence: find(library, c"PMI2_KVS_Fence")?,
                get: find(library, c"PMI2_KVS_Get")?,
                finalize: find(library, c"PMI2_Finalize")?,
                abort: find(library, c"PMI2_Abort")?,
            })
        })
    }
}

struct Client {
    library: Library,
    /// The library is not thread-safe.
    turn: Mutex<()>,
}

impl Client {
    fn call(&self, what: &str, call: impl FnOnce(&Library) -> c_int) -> Result<()> {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let status = call(&self.library);
        ensure!(status == 0, Launcher, "Cray's PMI cannot {what}: error {status}");
        Ok(())
    }

    /// Runs a call that fills a buffer of [`MAX_VALUE`] bytes with a C string.
    fn text(&self, what: &str, call: impl FnOnce(&Library, *mut c_char) -> c_int) -> Result<String> {
        let mut buffer = [0_u8; MAX_VALUE + 1];
        self.call(what, |library| call(library, buffer.as_mut_ptr().cast()))?;
        Ok(CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_string_lossy().into_owned())
    }

    /// It is empty if the launcher has none.
    fn process_mapping(&self) -> Result<String> {
        // SAFETY: the name is a C string, and the buffer has this length.
        self.text("describe the job", |library, value| unsafe {
            (library.job_attribute)(c"PMI_process_mapping".as_ptr(), value, MAX_VALUE as c_int, &mut 0)
        })
    }
}

fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

impl Store for Client {
    fn piece(&self) -> usize {
        (MAX_VALUE - 2) / 2
    }

    fn put(&self, key: &str, value: &str) -> Result<()> {
        let (key, value) = (c_string(key), c_string(value));
        // SAFETY: both are C strings.
        self.call("store a value", |library| unsafe { (library.put)(key.as_ptr(), value.as_ptr()) })
    }

    fn value(&self, key: &str) -> Result<String> {
        let name = c_string(key);
        // SAFETY: null stands for this job, the key is a C string, and the buffer has this length.
        self.text(&format!("fetch {key}"), |library, value| unsafe {
            (library.get)(ptr::null(), ANY_RANK, name.as_ptr(), value, MAX_VALUE as c_int, &mut 0)
        })
    }

    fn publish(&self) -> Result<()> {
        // SAFETY: the call has no arguments.
        self.call("wait for the other ranks", |library| unsafe { (library.fence)() })
    }
}

pub(super) struct Pmi2 {
    client: Client,
    job: JobInfo,
    /// Every rank's address, from the first barrier on. A barrier occupies the library while this rank goes on serving
    /// its peers, which may be new.
    addresses: OnceLock<Vec<Vec<u8>>>,
}

impl Pmi2 {
    pub(super) fn connect(settings: &Settings) -> Result<Self> {
        let library = Library::open().ok_or_else(|| {
            let cure = "run `module load cray-pmi`, or add --pmi=pmix to Cray's mpiexec or --mpi=pmix to srun";
            error!(Launcher, "a Cray launcher started this process, but Cray's libpmi2.so.0 is not to be found; {cure}")
        })?;
        let client = Client { library, turn: Mutex::new(()) };
        let (mut size, mut rank, mut program) = (0, 0, -1);
        // SAFETY: the pointers are valid.
        client.call("reach the launcher", |library| unsafe {
            (library.init)(&mut 0, &mut size, &mut rank, &mut program)
        })?;
        let announced = env::var("PALS_RANKID").unwrap_or_default();
        let is_valid = (0..size).contains(&rank) && announced.parse() == Ok(rank);
        ensure!(
            is_valid,
            Launcher,
            "Cray's PMI says that this is rank {rank} of {size}, but PALS_RANKID is {announced}"
        );
        let (rank, size) = (Rank(rank as u32), size as usize);
        let hosts = Hosts::new(&client.machines(client.process_mapping(), rank, size)?, settings)?;
        let program_number = program.try_into().ok();
        let job = JobInfo { rank, hosts, program_number, universe_size: size, secret: OnceLock::new() };
        Ok(Self { client, job, addresses: OnceLock::new() })
    }
}

impl Launcher for Pmi2 {
    fn job(&self) -> &JobInfo {
        &self.job
    }

    fn exchange(&self, address: &[u8]) -> Result<()> {
        self.client.exchange_addresses(&self.job, address)
    }

    fn address(&self, peer: Rank) -> Result<Vec<u8>> {
        let known = self.addresses.get().and_then(|addresses| addresses.get(peer.index()));
        known.map_or_else(|| self.client.address_of(peer), |address| Ok(address.clone()))
    }

    fn barrier(&self) -> Result<()> {
        if self.addresses.get().is_none() && self.job.secret.get().is_some() {
            let ranks = 0..self.hosts().len() as u32;
            let addresses = ranks.map(|rank| self.client.address_of(Rank(rank))).collect::<Result<_>>()?;
            self.addresses.get_or_init(|| addresses);
        }
        self.client.publish()
    }

    fn post(&self, key: &str, bytes: &[u8]) -> Result<()> {
        self.client.put_bytes(&format!("{key}-{}", self.job.rank.0), bytes)
    }

    fn read(&self, author: Rank, key: &str) -> Result<Vec<u8>> {
        self.client.get_bytes(&format!("{key}-{}", author.0))
    }

    fn finalize(&self) -> Result<()> {
        // SAFETY: the call has no arguments.
        self.client.call("leave the job", |library| unsafe { (library.finalize)() })
    }

    fn abort(&self, status: i32, reason: &str) -> ! {
        let end_job = || {
            streams::await_launcher();
            // SAFETY: the reason is a C string. Another thread may be in a barrier, so this does not wait for its turn.
            unsafe { (self.client.library.abort)(abort_status(status).into(), c_string(reason).as_ptr()) };
        };
        streams::flush_and_end(|| announce_abort(status, reason), end_job, abort_status(status))
    }
}
