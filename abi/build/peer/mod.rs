//! MPICH's ABI and Open MPI's: C libraries that convert the arguments of each call, and hand it to `libmpi_abi.so.1`.
//!
//! Each is one translation unit:
//!
//! | Part | Holds |
//! |---|---|
//! | generated | The standard ABI's types and constants; the peer's constants; `core`, the table of the standard ABI's functions |
//! | `peers/PEER.h` | The peer's handles and status |
//! | `peers/convert.h` | The conversions that the two share |
//! | generated | An adapter for each type of callback, and a wrapper for each call |
//! | `peers/calls.c`, `peers/PEER.c` | Calls that need more than their signature says, calls that only the peer has, and data |
//!
//! Where those last files define `ENTRY(int, MPI_X, ...)`, the generated wrapper is the private `plain_MPI_X`.

pub mod constants;
mod wrapper;

use std::fs;

use crate::{
    c,
    entry::{Area, Entry, read_callbacks},
    library::Library,
};

#[derive(Clone, Copy, PartialEq)]
enum Peer {
    Mpich,
    OpenMpi,
}

pub fn libraries(areas: &[Area]) -> Vec<Library> {
    let front_end = |peer, folder, soname: &str| Library {
        folder,
        soname: soname.into(),
        source: source(peer, folder, areas),
        needs: vec!["libmpi_abi.so.1"],
    };
    vec![
        front_end(Peer::Mpich, "mpich", "libmpi.so.12"),
        front_end(Peer::OpenMpi, "openmpi", "libmpi.so.40"),
        // Debian's name. The loader matches a preloaded library by its soname, so a symbolic link would not do.
        Library {
            folder: "mpich",
            soname: "libmpich.so.12".into(),
            source: String::new(),
            needs: vec!["libmpi.so.12"],
        },
    ]
}

/// Defines `EACH_Set(X)` as `X(standard, peer)` for each row, and `PEER_NAME` for each number.
/// For a handle of Open MPI's, it is `X(standard, object, fortran)`.
fn constants(peer: Peer) -> String {
    let mut text = String::new();
    for set in constants::read() {
        let mut list = String::new();
        for row in &set.rows {
            let (name, value) = (&row.name, if peer == Peer::Mpich { row.mpich } else { row.openmpi });
            let Some(value) = value else { continue };
            if let (Peer::OpenMpi, Some(object)) = (peer, &row.object) {
                list += &format!(" X({name}, {object}, {value})");
            } else {
                list += &format!(" X({name}, {value})");
                text += &format!("#define PEER_{name} ({value})\n");
            }
        }
        text += &format!("#define EACH_{}(X){list}\n", set.name);
    }
    text
}

/// The table `core`, and the names to fill it from.
fn core(entries: &[(&Area, &Entry)]) -> String {
    let fields: String = entries.iter().map(|(_, entry)| c::prototype(entry, &format!("(*{})", entry.name))).collect();
    let names: String = entries.iter().map(|(_, entry)| format!(" X({})", entry.name)).collect();
    format!("static struct {{\n{fields}}} core;\n#define EACH_CALL(X){names}\n")
}

fn source(peer: Peer, name: &str, areas: &[Area]) -> String {
    let by_hand = ["calls", name].map(|file| format!("peers/{file}.c"));
    let written = by_hand.iter().map(|file| fs::read_to_string(file).expect("it is part of the crate"));
    let written: String = written.collect();
    let entries: Vec<_> = areas.iter().flat_map(|area| area.entries.iter().map(move |entry| (area, entry))).collect();

    let mut text = c::header_of_types() + &constants(peer) + &core(&entries);
    text += &format!("#include \"peers/front.h\"\n#include \"peers/{name}.h\"\n#include \"peers/convert.h\"\n");
    text.extend(read_callbacks().map(|callback| wrapper::adapter(&callback)));
    // `calls.c` has the calls that turn handles into integers.
    for (area, entry) in entries.iter().filter(|(area, _)| !["integers", "conversions"].contains(&&*area.module)) {
        let name = &entry.name;
        text += &wrapper::entry(area, entry, written.contains(&format!("\nENTRY(int, {name},")));
        // Open MPI 4 has the persistent collectives as an extension.
        if peer == Peer::OpenMpi && area.module == "collectives" && name.ends_with("_init") {
            text += &format!("ALIAS({}, {name})\n", name.replace("MPI_", "MPIX_"));
        }
    }
    text.extend(by_hand.map(|file| format!("#include \"{file}\"\n")));
    text
}
