//! The memory of processes, and the regions through which the NIC reaches it.

use crate::protocol::{Answer, Id, Pinning};
use partita_ibverbs_sys::*;
use rustix::param::page_size;
use std::{
    cell::Cell,
    fs::{self, File},
    io,
    ops::Range,
    os::unix::fs::{FileExt, OpenOptionsExt},
    rc::Rc,
};

/// The bits of an entry of `/proc/PID/pagemap`.
const FRAME: u64 = (1 << 55) - 1;
const SHARED: u64 = 1 << 61;
const MOVING: u64 = 1 << 62;

pub struct Process {
    pub pid: i32,
    pagemap: Option<File>,
    /// The bytes that count against its memlock limit.
    pub locked: Cell<u64>,
}

/// Why registered memory cannot be reached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unreachable {
    /// Its process has ended.
    Dead,
    /// Its addresses no longer lead to the pages that were registered.
    Stale,
}

pub struct Region {
    pub id: Id,
    pub context: Id,
    pub domain: Id,
    pub addresses: Range<u64>,
    pub access: u32,
    process: Rc<Process>,
    /// The frames of its pages, if they are pinned.
    frames: Vec<u64>,
}

/// The numbers of the pages that `len` bytes touch.
pub fn pages(address: u64, len: u64) -> Range<u64> {
    address / page_size() as u64..(address + len).div_ceil(page_size() as u64)
}

impl Process {
    pub fn new(pid: i32) -> Self {
        Self { pid, pagemap: File::open(format!("/proc/{pid}/pagemap")).ok(), locked: Cell::new(0) }
    }

    /// Opens one of its descriptors.
    pub fn open(&self, descriptor: i32) -> io::Result<File> {
        let path = format!("/proc/{}/fd/{descriptor}", self.pid);
        File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path)
    }

    fn entries(&self, pages: Range<u64>) -> Option<Vec<u64>> {
        let mut bytes = vec![0; 8 * (pages.end - pages.start) as usize];
        self.pagemap.as_ref()?.read_exact_at(&mut bytes, 8 * pages.start).ok()?;
        Some(bytes.as_chunks().0.iter().map(|&entry| u64::from_ne_bytes(entry)).collect())
    }

    /// Whether some of the addresses lie in a shared mapping of a file on a disk.
    fn maps_a_file(&self, addresses: &Range<u64>) -> bool {
        let maps = fs::read_to_string(format!("/proc/{}/maps", self.pid)).unwrap_or_default();
        maps.lines().any(|line| {
            let [range, rights, _, device, ..] = line.split(' ').collect::<Vec<_>>()[..] else { return false };
            let (start, end) = range.split_once('-').unwrap_or_default();
            let number = |word| u64::from_str_radix(word, 16).unwrap_or(0);
            number(start) < addresses.end
                && addresses.start < number(end)
                && rights.ends_with('s')
                && !device.starts_with("00:")
        })
    }

    fn transfer(&self, is_write: bool, address: u64, bytes: *mut u8, len: usize) -> Result<(), Unreachable> {
        let here = libc::iovec { iov_base: bytes.cast(), iov_len: len };
        let there = libc::iovec { iov_base: address as *mut _, iov_len: len };
        let call = if is_write { libc::process_vm_writev } else { libc::process_vm_readv };
        // SAFETY: both callers pass a slice, which is mutable for a read.
        match unsafe { call(self.pid, &here, 1, &there, 1, 0) } {
            moved if moved == len as isize => Ok(()),
            -1 if io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH) => Err(Unreachable::Dead),
            _ => {
                let cause = io::Error::last_os_error();
                assert!(cause.raw_os_error() != Some(libc::EPERM), "the stand-in needs cross-memory attach: {cause}");
                Err(Unreachable::Stale)
            }
        }
    }
}

impl Region {
    pub fn new(
        [id, context, domain]: [Id; 3],
        process: Rc<Process>,
        addresses: Range<u64>,
        access: u32,
        pinning: Pinning,
    ) -> Answer<Self> {
        let entries = process.entries(pages(addresses.start, addresses.end - addresses.start)).unwrap_or_default();
        // The kernel does not let a device write for long to pages that it must write back to a disk.
        let is_file = access & IBV_ACCESS_LOCAL_WRITE != 0
            && entries.iter().any(|entry| entry & SHARED != 0)
            && process.maps_a_file(&addresses);
        if pinning == Pinning::Faulted || is_file {
            return Err(libc::EFAULT);
        }
        let is_watched =
            pinning == Pinning::Pinned && entries.iter().all(|entry| entry & FRAME != 0 && entry & MOVING == 0);
        let frames = entries.iter().filter(|_| is_watched).map(|entry| entry & FRAME).collect();
        Ok(Self { id, context, domain, addresses, access, process, frames })
    }

    pub fn allows(&self, domain: Id, address: u64, len: u64, access: u32) -> bool {
        let is_inside =
            self.addresses.start <= address && address.checked_add(len).is_some_and(|end| end <= self.addresses.end);
        self.domain == domain && is_inside && self.access & access == access
    }

    /// Hardware would go on using the pages that were registered, which the program no longer sees.
    fn check(&self, address: u64, len: usize) -> Result<(), Unreachable> {
        if self.frames.is_empty() {
            return Ok(());
        }
        let pages = pages(address, len as u64);
        let registered = &self.frames[(pages.start - self.addresses.start / page_size() as u64) as usize..];
        let entries = self.process.entries(pages).ok_or(Unreachable::Dead)?;
        let is_fresh =
            entries.iter().zip(registered).all(|(entry, &frame)| entry & FRAME == frame || entry & MOVING != 0);
        if is_fresh { Ok(()) } else { Err(Unreachable::Stale) }
    }

    pub fn read(&self, address: u64, into: &mut [u8]) -> Result<(), Unreachable> {
        self.check(address, into.len())?;
        self.process.transfer(false, address, into.as_mut_ptr(), into.len())
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Unreachable> {
        self.check(address, bytes.len())?;
        self.process.transfer(true, address, bytes.as_ptr().cast_mut(), bytes.len())
    }
}
