//! Derives the exported symbols, the C headers, the coverage page and the libraries for other ABIs from the declarations in `src/mpi/`.
//!
//! Every `pub fn` under `src/mpi/calls/` is one entry point, named after it: `comm_rank` is `MPI_Comm_rank`, and has a
//! `PMPI_` twin. Its signature says the rest:
//!
//! | In the signature | Yields |
//! |---|---|
//! | type parameters `N`, `D`, `W` | a `_c` form, in which they are wider (see [`c::widen`]) |
//! | a last parameter of type `Form` | blocking, nonblocking and persistent forms of a collective |
//! | a last parameter of type `SendForm` | the same three forms of a send |
//! | a last parameter of type `AccessForm` | a one-sided operation and its form with a request, such as `MPI_Rput` |
//! | the result `Result` | an `int` error code, raised on the first handle that has an error handler |

mod audit;
mod c;
mod coverage;
mod entry;
mod exports;
mod fortran;
mod library;
mod peer;
mod syntax;

use std::{env, fs, path::Path};

use syntax::{parse, summary};

fn main() {
    println!("cargo::rerun-if-changed=declarations");
    println!("cargo::rerun-if-changed=peers");
    println!("cargo::rerun-if-changed=src/front.rs");
    println!("cargo::rerun-if-changed=fortran");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmpi_abi.so.1");
    // The thread that watches for unmapping never ends, so `dlclose` must leave its code in place.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");

    let areas = entry::read_areas();
    let out = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    for (name, text) in [
        ("exports.rs", exports::source(&areas, exports::Role::Library)),
        ("mpi.h", c::standard_header(&areas)),
        ("mpi_ext.h", c::extension_header(&areas)),
        ("mpi-coverage.md", coverage::page(&areas)),
    ] {
        fs::write(Path::new(&out).join(name), text).expect("OUT_DIR is writable");
    }

    let mut libraries = peer::libraries(&areas);
    libraries.extend(fortran::libraries(&areas));
    library::build(libraries);
    audit::build();
    library::link("libpartita_fortran.so", "libpartita_fortran.so.1");
    library::link("mpich/libmpi.so", "libmpi.so.12");
    library::link("openmpi/libmpi.so", "libmpi.so.40");
}
