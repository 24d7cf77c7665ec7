//! A rank's descriptor of a file. Every system call on it is completed or fails with the file's name.

#![allow(unsafe_code)]

use std::{
    fs, io,
    ops::Range,
    os::{
        fd::{AsRawFd, IntoRawFd},
        unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use super::{
    file_system::{FileSystem, Striping},
    locks::{self, Hold, Locks},
    options::{Creation, Hints, Mode, Permission},
    stage::Stages,
};
use crate::{Error, ErrorKind, Result};

/// Whether this process has logged the failure of a system call on a file.
static HAS_LOGGED: AtomicBool = AtomicBool::new(false);

pub fn has_logged() -> bool {
    HAS_LOGGED.load(Relaxed)
}

/// Logs the first failure of an open file, because file errors return by default and few programs look.
#[cold]
fn log_first(has_failed: &AtomicBool, error: Error) -> Error {
    if !has_failed.swap(true, Relaxed) {
        HAS_LOGGED.store(true, Relaxed);
        log::warn!("{error}");
    }
    error
}

/// An error that names the action, the file and the cause.
fn describe(action: &str, path: &Path, cause: &io::Error) -> Error {
    let kind = match cause.raw_os_error() {
        Some(libc::ENOENT) => ErrorKind::NotFound,
        Some(libc::EEXIST) => ErrorKind::AlreadyExists,
        Some(libc::EACCES | libc::EPERM) => ErrorKind::PermissionDenied,
        Some(libc::EROFS) => ErrorKind::ReadOnly,
        Some(libc::ENOSPC) => ErrorKind::NoSpace,
        Some(libc::EDQUOT) => ErrorKind::Quota,
        Some(libc::EBUSY | libc::ETXTBSY) => ErrorKind::FileInUse,
        Some(libc::ENAMETOOLONG | libc::ENOTDIR | libc::EISDIR | libc::ELOOP) => ErrorKind::FileName,
        None if cause.kind() == io::ErrorKind::InvalidInput => ErrorKind::FileName,
        _ => ErrorKind::Io,
    };
    Error::new(kind, format_args!("cannot {action} {path:?}: {cause}"))
}

/// As [`describe`], and logs the error unless it only answers whether the file exists.
fn complain(action: &str, path: &Path, cause: &io::Error, is_creating: bool) -> Error {
    let error = describe(action, path, cause);
    let answer = if is_creating { ErrorKind::AlreadyExists } else { ErrorKind::NotFound };
    if error.kind() != answer && !HAS_LOGGED.swap(true, Relaxed) {
        log::warn!("{error}");
    }
    error
}

/// Removes a file. It involves no other rank.
pub fn delete(path: &Path) -> Result<()> {
    fs::remove_file(path).map_err(|cause| complain("delete", path, &cause, false))
}

fn open(path: &Path, mode: Mode, hints: &Hints) -> io::Result<fs::File> {
    let mut options = fs::File::options();
    options.read(true).write(mode.permission != Permission::Read);
    options.mode(if hints.permissions == 0 { 0o666 } else { hints.permissions as u32 & 0o7777 });
    options.create(mode.creation != Creation::Never).create_new(mode.creation == Creation::Exclusive);
    options.truncate(mode.creation == Creation::Truncating);
    if mode.creation != Creation::Never
        && let Some(striping) = Striping::wanted(path, hints)
        && let Ok(file) = options.clone().create_new(true).custom_flags(Striping::OPEN_FLAGS).open(path)
    {
        striping.apply(&file);
        options.create_new(false);
    }
    // Sieving and shared locks need a descriptor that can read, which a file for writing alone may refuse.
    let file = match options.open(path) {
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied && mode.permission == Permission::Write => {
            options.read(false).open(path)
        }
        opened => opened,
    }?;
    if file.metadata()?.is_dir() { Err(io::Error::from_raw_os_error(libc::EISDIR)) } else { Ok(file) }
}

pub(super) struct Storage {
    file: fs::File,
    /// It is absolute, so that the program may change its directory.
    path: PathBuf,
    pub file_system: FileSystem,
    /// Whether every access is locked.
    needs_locks: bool,
    locks: Locks,
    pub stages: Stages,
    /// The file has changed since the last sync. Neither flag guards other data.
    is_dirty: AtomicBool,
    has_failed: AtomicBool,
}

impl Storage {
    pub fn open(path: &Path, mode: Mode, hints: &Hints, is_job_on_one_host: bool) -> Result<Self> {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let is_creating = mode.creation != Creation::Never;
        let file = open(&path, mode, hints).map_err(|cause| complain("open", &path, &cause, is_creating))?;
        let file_system = FileSystem::of(&file, is_job_on_one_host);
        let needs_locks = file_system == FileSystem::Nfs && mode.permission != Permission::Read;
        let (locks, stages, is_dirty, has_failed) = Default::default();
        Ok(Self { file, path, file_system, needs_locks, locks, stages, is_dirty, has_failed })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn failed(&self, action: &str, cause: &io::Error) -> Error {
        log_first(&self.has_failed, describe(action, &self.path, cause))
    }

    fn metadata(&self) -> Result<fs::Metadata> {
        self.file.metadata().map_err(|cause| self.failed("get the size of", &cause))
    }

    pub fn size(&self) -> Result<u64> {
        Ok(self.metadata()?.len())
    }

    /// The size of the file system's blocks or stripes.
    pub fn block_size(&self) -> Result<u64> {
        Ok(self.metadata()?.blksize().max(1))
    }

    /// Fills `buffer`, or as much of it as lies before the end of the file, and returns how much that is.
    pub fn read(&self, offset: usize, buffer: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while done < buffer.len() {
            match self.file.read_at(&mut buffer[done..], (offset + done) as u64) {
                Ok(0) => break,
                Ok(len) => done += len,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(self.failed(&format!("read at offset {} of", offset + done), &cause)),
            }
        }
        Ok(done)
    }

    /// Writes all of `data`. The caller is inside [`Storage::with_write`].
    pub fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        let written = self.file.write_all_at(data, offset as u64);
        self.is_dirty.store(true, Relaxed);
        written.map_err(|cause| self.failed(&format!("write {} bytes at offset {offset} of", data.len()), &cause))
    }

    /// Runs `write`, and tells it whether it may write back bytes that it has only read.
    pub fn with_write(&self, wants_to_sieve: bool, write: impl FnOnce(bool) -> Result<()>) -> Result<()> {
        match self.file_system {
            FileSystem::Local => self.locks.with_write(&self.file, wants_to_sieve, write),
            _ => write(false),
        }
    }

    /// See [`Locks::allow_sieving`].
    pub fn allow_sieving(&self, may_sieve: bool) {
        self.locks.allow_sieving(&self.file, may_sieve);
    }

    /// Runs an access to `span`, under a lock if it is atomic or the file system needs one.
    pub fn with_span<R>(
        &self,
        span: Range<usize>,
        is_write: bool,
        is_atomic: bool,
        access: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        if !is_atomic && !self.needs_locks {
            return access();
        }
        let hold = if is_write { Hold::Exclusive } else { Hold::Shared };
        self.locks.with_range(&self.file, hold, span, access).map_err(|cause| self.failed("lock a range of", &cause))?
    }

    pub fn check_locks(&self) -> Result<()> {
        locks::probe(&self.file).map_err(|cause| self.failed("use the locks that atomic mode needs on", &cause))
    }

    pub fn set_size(&self, size: u64) -> Result<()> {
        self.is_dirty.store(true, Relaxed);
        self.file.set_len(size).map_err(|cause| self.failed("change the size of", &cause))
    }

    pub fn preallocate(&self, size: u64) -> Result<()> {
        self.is_dirty.store(true, Relaxed);
        loop {
            // SAFETY: it takes no pointer. Unlike the system call, it works on every file system.
            match unsafe { libc::posix_fallocate(self.file.as_raw_fd(), 0, size as libc::off_t) } {
                0 => return Ok(()),
                libc::EINTR => {}
                code => return Err(self.failed("allocate space for", &io::Error::from_raw_os_error(code))),
            }
        }
    }

    /// Takes this rank's writes to the device.
    pub fn sync(&self) -> Result<()> {
        if !self.is_dirty.swap(false, Relaxed) {
            return Ok(());
        }
        match self.file.sync_data() {
            // A file such as /dev/null has nothing to sync.
            Err(cause) if cause.raw_os_error() != Some(libc::EINVAL) => {
                self.is_dirty.store(true, Relaxed);
                Err(self.failed("sync", &cause))
            }
            _ => Ok(()),
        }
    }

    /// Makes an NFS client drop what it has cached of a file that this rank only reads. Taking a lock does that.
    pub fn revalidate(&self) {
        if self.file_system == FileSystem::Nfs {
            let _ = self.locks.with_range(&self.file, Hold::Shared, 0..1, || ());
        }
    }

    /// Syncs and closes. A network file system may report only here that it has no room for earlier writes.
    pub fn close(self) -> Result<()> {
        let synced = self.sync();
        // A forked child would keep the lock.
        self.locks.release(&self.file);
        // SAFETY: the descriptor is this value's, and is not used again.
        let is_closed = unsafe { libc::close(self.file.into_raw_fd()) } == 0;
        let cause = io::Error::last_os_error();
        if is_closed || cause.kind() == io::ErrorKind::Interrupted {
            return synced;
        }
        synced.and(Err(log_first(&self.has_failed, describe("close", &self.path, &cause))))
    }
}
