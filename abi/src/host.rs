//! Finds a Rust program that holds MPI's functions itself, so that a process has one engine.
//!
//! Such a program uses the crate in `rust/`, whose ELF note leads to a table of names and functions. If there is one, every
//! exported function takes the slow path that it has for the profiler, and calls the program's function from there.

use std::{
    collections::HashMap,
    ffi::{CStr, c_int, c_void},
    slice,
    sync::OnceLock,
};

use partita::raw::{mpi::observe, runtime::Runtime};

use crate::exports::{NAMES, Row};

/// The lengths of the note's name and content, its type, and its name.
const HEAD: [[u8; 4]; 5] = [8u32.to_ne_bytes(), 4u32.to_ne_bytes(), 1u32.to_ne_bytes(), *b"Part", *b"ita\0"];

/// The address of the program's function for each of [`NAMES`], where it has one.
static FUNCTIONS: OnceLock<Vec<Option<usize>>> = OnceLock::new();

/// The loader runs it before any code that could call this library.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = find;

extern "C" fn find() {
    // SAFETY: the callback has the declared type, and ignores its last argument.
    unsafe { libc::dl_iterate_phdr(Some(search), std::ptr::null_mut()) };
}

/// Looks at one loaded object. An answer other than 0 ends the search.
unsafe extern "C" fn search(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
    // SAFETY: the loader describes an object whose headers and notes are mapped, and notes are made of aligned words.
    // What follows this head is the distance to rows that end with a null name.
    unsafe {
        let libc::dl_phdr_info { dlpi_addr, dlpi_phdr, dlpi_phnum, .. } = *object;
        let notes = slice::from_raw_parts(dlpi_phdr, dlpi_phnum.into()).iter().filter(|it| it.p_type == libc::PT_NOTE);
        let words = notes.map(|it| {
            let start = std::ptr::with_exposed_provenance::<[u8; 4]>(dlpi_addr.wrapping_add(it.p_vaddr) as usize);
            slice::from_raw_parts(start, it.p_memsz as usize / 4)
        });
        let Some(note) = words.flat_map(|words| words.windows(6)).find(|note| note[..5] == HEAD) else { return 0 };
        let table = (&raw const note[5]).addr().wrapping_add_signed(i32::from_ne_bytes(note[5]) as isize);
        let rows = (0..).map(|index| &*std::ptr::with_exposed_provenance::<Row>(table).add(index));
        let named =
            rows.take_while(|row| !row.0.is_null()).map(|row| (CStr::from_ptr(row.0), row.1.expose_provenance()));
        let by_name: HashMap<_, _> = named.collect();
        FUNCTIONS.get_or_init(|| NAMES.iter().map(|name| by_name.get(name).copied()).collect());
    }
    observe::divert_calls();
    1
}

/// The program's function for this index of [`NAMES`], if the program has MPI's functions.
#[inline(never)]
pub fn function(index: usize) -> Option<*const ()> {
    let address = FUNCTIONS.get()?[index].unwrap_or_else(|| {
        let reason = "build it with the version of partita-mpi that this libmpi_abi.so.1 has";
        Runtime::abort(1, &format!("the Rust program lacks {:?}; {reason}", NAMES[index]))
    });
    Some(std::ptr::with_exposed_provenance(address))
}
