//! What a file system allows, and what its system calls cost.

#![allow(unsafe_code)]

use std::{fs, os::fd::AsRawFd, path::Path};

use bytemuck::{Pod, Zeroable};

use super::options::Hints;

const NFS: u32 = 0x6969;
const LUSTRE: u32 = 0x0bd0_0bd0;
/// ext2 to ext4, XFS, Btrfs, tmpfs, OverlayFS, ZFS and F2FS.
const LOCAL: [u32; 7] = [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0x2fc1_2fc1, 0xf2f5_2010];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FileSystem {
    /// All ranks of the job reach the file through one page cache.
    Local,
    /// Its clients keep their caches coherent only under a lock.
    Nfs,
    /// Any other, such as Lustre or GPFS.
    Parallel,
}

impl FileSystem {
    pub fn of(file: &fs::File, is_job_on_one_host: bool) -> Self {
        match rustix::fs::fstatfs(file).map(|found| found.f_type as u32) {
            Ok(NFS) => Self::Nfs,
            Ok(kind) if is_job_on_one_host && LOCAL.contains(&kind) => Self::Local,
            _ => Self::Parallel,
        }
    }

    /// The bytes that take about as long to move as one more system call does.
    pub fn call_cost(self) -> usize {
        if self == Self::Local { 4 << 10 } else { 256 << 10 }
    }

    /// How much of the file a piece of an independent access spans. A local one stays in the CPU's cache.
    pub fn piece_size(self) -> usize {
        if self == Self::Local { 256 << 10 } else { 4 << 20 }
    }
}

/// Lustre's `lov_user_md_v1`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Striping {
    magic: u32,
    pattern: u32,
    object: [u64; 2],
    unit: u32,
    factor: u16,
    first_target: u16,
}

impl Striping {
    /// Makes Lustre leave the layout of a new file open: `O_LOV_DELAY_CREATE`.
    pub const OPEN_FLAGS: i32 = libc::O_NOCTTY | libc::O_ASYNC;

    /// The layout that the hints ask for, if a new file at `path` can have one.
    pub fn wanted(path: &Path, hints: &Hints) -> Option<Self> {
        let is_asked = hints.striping_unit > 0 || hints.striping_factor > 0;
        let is_lustre = || Some(rustix::fs::statfs(path.parent()?).ok()?.f_type as u32 == LUSTRE);
        (is_asked && is_lustre()?).then_some(())?;
        let (unit, factor) = (hints.striping_unit.try_into().ok()?, hints.striping_factor.try_into().ok()?);
        Some(Self { magic: 0x0bd1_0bd0, pattern: 0, object: [0; 2], unit, factor, first_target: u16::MAX })
    }

    /// A file that has a layout keeps it. One that gets none here gets its folder's when it is opened again.
    pub fn apply(mut self, file: &fs::File) {
        let request = libc::_IOW::<libc::c_long>(b'f'.into(), 154);
        // SAFETY: this is `LL_IOC_LOV_SETSTRIPE`, whose argument is this structure.
        if unsafe { libc::ioctl(file.as_raw_fd(), request, &raw mut self) } != 0 {
            log::debug!("the striping hints were not applied: {}", std::io::Error::last_os_error());
        }
    }
}
