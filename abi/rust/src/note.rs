//! Shows `libmpi_abi.so.1` the program's functions. `abi/src/host.rs` is the reader.
//!
//! An ELF note needs no linker flag, unlike an exported symbol, and is there before any constructor has run.

/// The loader runs it as the process exits. Being `used`, it also keeps the linker from leaving this file out.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = partita::raw::mpi::lifecycle::at_exit;

// The lengths of the name and of the content, the type, the name, and the distance to the table.
std::arch::global_asm!(
    ".pushsection .note.partita,\"a\",%note",
    ".balign 4",
    ".long 8, 4, 1",
    ".asciz \"Partita\"",
    ".long {table} - .",
    ".popsection",
    table = sym crate::exports::TABLE,
);
