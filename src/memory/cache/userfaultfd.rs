//! The kernel's reports of unmapping. See userfaultfd(2) and ioctl_userfaultfd(2).
//!
//! Memory is registered in write-protect mode, but nothing is ever protected, so no page fault comes here. A thread that
//! unmaps, moves or discards watched pages sleeps until its event has been read.

#![allow(unsafe_code)]

use rustix::{
    event::{PollFd, PollFlags, poll},
    io::{Errno, Result},
    mm::{self, MapFlags, ProtFlags, UserfaultfdFlags},
    param::page_size,
};
use std::{
    ops::Range,
    os::fd::{AsRawFd, OwnedFd},
};

const USER_MODE_ONLY: UserfaultfdFlags = UserfaultfdFlags::from_bits_retain(1);
const API: u64 = 0xaa;
const UFFDIO_API: u32 = 0xc018_aa3f;
const UFFDIO_REGISTER: u32 = 0xc020_aa00;
const UFFDIO_WRITEPROTECT: u32 = 0xc018_aa06;
const REGISTER_MODE_WP: u64 = 1 << 1;
const FEATURE_EVENT_REMAP: u64 = 1 << 2;
const FEATURE_EVENT_REMOVE: u64 = 1 << 3;
const FEATURE_EVENT_UNMAP: u64 = 1 << 6;
const FEATURE_EXACT_ADDRESS: u64 = 1 << 11;
const EVENT_REMAP: u8 = 0x14;
const EVENT_REMOVE: u8 = 0x15;
const EVENT_UNMAP: u8 = 0x16;

pub struct Userfaultfd {
    fd: OwnedFd,
    /// A watched page that stays mapped for good.
    own_page: Range<usize>,
}

/// Before Linux 5.15, the first of two pending events to be read hid the other from [`Userfaultfd::has_unread`]. Vendors'
/// kernels with an older number are known by a feature of 5.18.
fn counts_pending_events(features: u64) -> bool {
    let name = rustix::system::uname();
    let release = name.release().to_string_lossy();
    let mut numbers = release.split(['.', '-']).map(|number| number.parse::<u32>().ok());
    features & FEATURE_EXACT_ADDRESS != 0 || (numbers.next().flatten(), numbers.next().flatten()) >= (Some(5), Some(15))
}

impl Userfaultfd {
    /// The error says what the kernel lacks or forbids.
    pub fn open() -> std::result::Result<Self, String> {
        // SAFETY: the descriptor is never used to fill or protect pages.
        let fd = unsafe { mm::userfaultfd(UserfaultfdFlags::CLOEXEC | UserfaultfdFlags::NONBLOCK | USER_MODE_ONLY) };
        let mut this = Self { fd: fd.map_err(|cause| format!("userfaultfd fails: {cause}"))?, own_page: 0..0 };
        let [_, features, _] = this
            .control(UFFDIO_API, [API, FEATURE_EVENT_REMAP | FEATURE_EVENT_REMOVE | FEATURE_EVENT_UNMAP, 0])
            .map_err(|cause| format!("userfaultfd does not report unmapping: {cause}"))?;
        if !counts_pending_events(features) {
            return Err("the kernel is older than Linux 5.15".into());
        }
        // SAFETY: a new mapping overlaps nothing.
        let page = unsafe { mm::mmap_anonymous(std::ptr::null_mut(), page_size(), ProtFlags::READ, MapFlags::PRIVATE) };
        let page = page.map_err(|cause| format!("cannot map a page: {cause}"))?.addr();
        this.own_page = page..page + page_size();
        this.watch(&this.own_page).map_err(|cause| format!("userfaultfd has no write-protect mode: {cause}"))?;
        Ok(this)
    }

    /// Makes a request whose argument is a structure of `N` words, and returns that as the kernel has left it.
    fn control<const N: usize>(&self, request: u32, mut words: [u64; N]) -> Result<[u64; N]> {
        assert_eq!(request as usize >> 16 & 0xff, size_of_val(&words));
        // SAFETY: the argument has the size that the request names, and none of this file's requests changes any page.
        match unsafe { libc::ioctl(self.fd.as_raw_fd(), request as _, words.as_mut_ptr()) } {
            0 => Ok(words),
            _ => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
        }
    }

    /// Asks for the events of some pages, for as long as they are mapped. It fails if another descriptor watches them.
    pub fn watch(&self, pages: &Range<usize>) -> Result<()> {
        self.control(UFFDIO_REGISTER, [pages.start as u64, pages.len() as u64, REGISTER_MODE_WP, 0]).map(drop)
    }

    /// Whether an event may be unread. The kernel frees addresses before it queues their event, so `poll` cannot tell. But
    /// it refuses to change any protection from the moment that it frees them until the event has been read.
    pub fn has_unread(&self) -> bool {
        self.control(UFFDIO_WRITEPROTECT, [self.own_page.start as u64, self.own_page.len() as u64, 0]).is_err()
    }

    /// Sleeps until there is an event.
    pub fn wait(&self) -> Result<()> {
        poll(&mut [PollFd::new(&self.fd, PollFlags::IN)], None).map(drop)
    }

    /// Reads some events, and visits the addresses that have lost their pages. It does not block or allocate.
    pub fn read(&self, mut visit: impl FnMut(Range<u64>)) -> Result<()> {
        let mut messages = [[0_u64; 4]; 16];
        let len = rustix::io::read(&self.fd, bytemuck::bytes_of_mut(&mut messages))?;
        for &[kind, first, second, third] in &messages[..len / size_of::<[u64; 4]>()] {
            match kind.to_ne_bytes()[0] {
                EVENT_UNMAP | EVENT_REMOVE => visit(first..second),
                // What lay at the destination has an event of its own.
                EVENT_REMAP => visit(first..first.saturating_add(third)),
                _ => visit(0..u64::MAX),
            }
        }
        Ok(())
    }
}
