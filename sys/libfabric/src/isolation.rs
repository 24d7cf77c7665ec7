//! Loads and configures libfabric without changing the process's environment or signal handlers.
//!
//! libfabric has no call that sets a parameter: `fi_param_get` reads each one with `getenv`. But `setenv` races with
//! `getenv` on other threads, and child processes inherit what it sets. So libfabric's own import of `getenv`, a pointer
//! in its global offset table, is redirected to a function that adds defaults. No other code sees them.

use crate::Library;
use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Rela, Elf64_Sym};
use std::{
    ffi::{CStr, CString, c_char, c_void},
    io, mem, ptr, slice,
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
};

/// The tags in an ELF dynamic section: the string table, the symbol table, and the address and size of both tables of
/// relocations.
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELOCATIONS: [(usize, usize); 2] = [(7, 8), (23, 2)];

static DEFAULTS: OnceLock<Vec<(&'static str, CString)>> = OnceLock::new();

impl Library {
    /// Gives libfabric values for variables that the environment does not set. Call it before the first `fi_getinfo`.
    /// Only the first call's values are kept.
    pub fn set_defaults(&self, defaults: impl Iterator<Item = (&'static str, String)>) -> io::Result<()> {
        let defaults = defaults.map(|(name, value)| Ok((name, CString::new(value)?))).collect::<io::Result<_>>()?;
        DEFAULTS.get_or_init(|| defaults);
        let replacement = getenv_or_default as *const c_void;
        let (Some(libfabric), Some(own)) = (object_at(self.fi_version as *const c_void), object_at(replacement)) else {
            return Err(io::Error::other("the loader does not know the library"));
        };
        // SAFETY: the name comes from the loader, and the call only keeps the replacement's code from being unloaded.
        // libfabric is a shared object that is never closed, and the replacement has the type of `getenv`.
        unsafe {
            libc::dlopen(own.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
            redirect_import(libfabric.dli_fbase as usize, c"getenv", replacement)
        }
    }
}

/// # Safety
/// As `getenv`.
unsafe extern "C" fn getenv_or_default(name: *const c_char) -> *const c_char {
    // SAFETY: by this function's contract.
    let (value, name) = unsafe { (libc::getenv(name), CStr::from_ptr(name).to_bytes()) };
    match DEFAULTS.get().into_iter().flatten().find(|(known, _)| known.as_bytes() == name) {
        Some((_, default)) if value.is_null() => default.as_ptr(),
        _ => value,
    }
}

/// The loaded object that contains an address.
fn object_at(address: *const c_void) -> Option<libc::Dl_info> {
    // SAFETY: zeroes are a valid `Dl_info`, and the call takes any address.
    unsafe {
        let mut object = mem::zeroed();
        (libc::dladdr(address, &mut object) != 0).then_some(object)
    }
}

/// Makes one shared object call `replacement` in place of the function `name`.
///
/// # Safety
/// A 64-bit shared object is loaded at `base` and stays so. `replacement` has the function's type, and stays loaded.
unsafe fn redirect_import(base: usize, name: &CStr, replacement: *const c_void) -> io::Result<()> {
    // SAFETY: the loader has mapped the object's headers and the tables that they name. A slot is an aligned pointer.
    unsafe {
        let header = &*(base as *const Elf64_Ehdr);
        let segments =
            slice::from_raw_parts((base + header.e_phoff as usize) as *const Elf64_Phdr, header.e_phnum.into());
        let segment = |kind| {
            let segment = segments.iter().find(|segment| segment.p_type == kind)?;
            Some(base + segment.p_vaddr as usize..base + (segment.p_vaddr + segment.p_memsz) as usize)
        };
        let dynamic = segment(libc::PT_DYNAMIC).ok_or(io::ErrorKind::InvalidData)?;
        let entries =
            slice::from_raw_parts(dynamic.start as *const [usize; 2], dynamic.len() / size_of::<[usize; 2]>());
        let value = |tag| entries.iter().find(|entry| entry[0] == tag).map(|entry| entry[1]);
        // On most architectures the loader has already added the base to these addresses.
        let address = |tag| value(tag).map(|at| if at < base { base + at } else { at });
        let (strings, symbols) = address(DT_STRTAB).zip(address(DT_SYMTAB)).ok_or(io::ErrorKind::InvalidData)?;

        let page_size = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let page_of = |address| address / page_size * page_size;
        let read_only = segment(libc::PT_GNU_RELRO).map_or(0..0, |range| page_of(range.start)..page_of(range.end));
        for (table, size) in DT_RELOCATIONS.into_iter().filter_map(|(table, size)| address(table).zip(value(size))) {
            for relocation in slice::from_raw_parts(table as *const Elf64_Rela, size / size_of::<Elf64_Rela>()) {
                let symbol = &*(symbols as *const Elf64_Sym).add((relocation.r_info >> 32) as usize);
                if CStr::from_ptr((strings + symbol.st_name as usize) as *const c_char) != name {
                    continue;
                }
                let slot = base + relocation.r_offset as usize;
                let protect = |protection| {
                    let page = page_of(slot) as *mut c_void;
                    let is_done = !read_only.contains(&slot) || libc::mprotect(page, page_size, protection) == 0;
                    if is_done { Ok(()) } else { Err(io::Error::last_os_error()) }
                };
                protect(libc::PROT_READ | libc::PROT_WRITE)?;
                // Another thread may call through the slot. Either function will do, so no ordering is needed.
                AtomicUsize::from_ptr(slot as *mut usize).store(replacement as usize, Ordering::Relaxed);
                protect(libc::PROT_READ)?;
            }
        }
    }
    Ok(())
}

/// Runs `load`, and then restores the signal handlers that libinfinipath has replaced. Some builds of libfabric link to
/// that library, whose constructor takes over these signals unless `IPATH_NO_BACKTRACE` is set.
pub fn keeping_signal_handlers<T>(load: impl FnOnce() -> T) -> T {
    let current = |signal| {
        // SAFETY: zeroes are a valid action, and the call only fills it in.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            action
        }
    };
    let signals = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGABRT, libc::SIGINT, libc::SIGTERM];
    let before = signals.map(current);
    let loaded = load();
    for (signal, action) in signals.into_iter().zip(before) {
        let Some(owner) = object_at(current(signal).sa_sigaction as *const c_void) else { continue };
        // SAFETY: the name comes from the loader, and the action is the one that the process had before.
        unsafe {
            if CStr::from_ptr(owner.dli_fname).to_string_lossy().contains("libinfinipath") {
                libc::sigaction(signal, &action, ptr::null_mut());
            }
        }
    }
    loaded
}
