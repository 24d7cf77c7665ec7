//! Keeps a rank's buffers on its NUMA node.

#![allow(unsafe_code)]

use std::{path::Path, sync::LazyLock};

/// The node that holds all CPUs of this rank, if one does.
static HOME: LazyLock<Option<u32>> = LazyLock::new(|| {
    let mut node = 0u32;
    // SAFETY: getcpu stores one unsigned int, and takes null for what is not wanted.
    let known = unsafe { libc::syscall(libc::SYS_getcpu, 0usize, &raw mut node, 0usize) } == 0;
    let holds = |cpu| Path::new(&format!("/sys/devices/system/node/node{node}/cpu{cpu}")).exists();
    (known && node < u64::BITS && super::machine::own_cpus().into_iter().all(holds)).then_some(node)
});

/// Asks that the untouched pages of a mapping come from this rank's NUMA node, even if a peer touches them first.
///
/// Private memory needs no such call: a page lands beside the thread that first touches or registers it. Nothing
/// happens for a rank that spans nodes, or where the kernel refuses.
pub fn keep_local(start: *mut u8, length: usize) {
    if let Some(node) = *HOME {
        let nodes = 1u64 << node;
        // SAFETY: mbind reads one word of the mask; it changes where pages go and never what they hold.
        unsafe {
            libc::syscall(
                libc::SYS_mbind,
                start.addr(),
                length,
                libc::MPOL_PREFERRED,
                &raw const nodes,
                65usize,
                0usize,
            )
        };
    }
}

#[cfg(test)]
mod tests {
    use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

    use super::*;

    #[test]
    fn a_mapping_prefers_the_home_node_if_there_is_one() {
        // SAFETY: a new mapping overlaps nothing.
        let start =
            unsafe { mmap_anonymous(std::ptr::null_mut(), 1 << 16, ProtFlags::READ, MapFlags::SHARED) }.unwrap();
        keep_local(start.cast(), 1 << 16);
        let maps = std::fs::read_to_string("/proc/self/numa_maps").unwrap_or_default();
        let policy =
            maps.lines().find_map(|line| line.strip_prefix(&format!("{:x} ", start.addr()))?.split(' ').next());
        assert_eq!(policy.and_then(|policy| policy.strip_prefix("prefer:")?.parse().ok()), *HOME);
    }
}
