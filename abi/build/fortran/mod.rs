//! The Fortran bindings: `mpif.h`, the source of the modules, and a library of C for each ABI.
//!
//! | Module | Job |
//! |---|---|
//! | `procedure` | The table of calls in Fortran's terms. |
//! | `constants` | The values of the constants in each ABI. |
//! | `modules` | `mpif.h`, and the modules `mpi` and `mpi_f08`. `partita fort` compiles them for the user's compiler. |
//! | `glue` | A C function for each procedure, which converts the arguments and calls the ABI's `PMPI_` function. |
//! | `symbols` | The names under which each ABI exports those functions. |
//!
//! What cannot be generated is in `abi/fortran/`. The three bindings share one function, since a handle of `mpi_f08` is passed
//! like an integer. Only a buffer of `mpi_f08` needs a second one, which reads its descriptor.

mod constants;
mod glue;
mod modules;
mod procedure;
mod symbols;

use crate::{
    entry::Area,
    library::{self, Library},
};

#[derive(Clone, Copy, PartialEq)]
enum Abi {
    Standard,
    Mpich,
    OpenMpi,
}

/// What a program uses: `mpif.h` or `mpi`, or else `mpi_f08`.
#[derive(Clone, Copy, PartialEq)]
enum Binding {
    F90,
    F08,
}

const HANDLES: [&str; 11] =
    ["Comm", "Datatype", "Errhandler", "File", "Group", "Info", "Message", "Op", "Request", "Session", "Win"];

/// Also writes the Fortran sources, to the folder `fortran` beside the libraries.
pub fn libraries(areas: &[Area]) -> Vec<Library> {
    let procedures = procedure::all(areas);
    library::write("fortran/mpif.h", &modules::include_file());
    library::write("fortran/mpi.F90", &modules::source(&procedures));

    let code = |abi, folder, soname: &str, below| Library {
        folder,
        soname: soname.into(),
        source: glue::source(areas, &procedures, abi) + &symbols::source(&procedures, abi),
        needs: vec![below, "libmpi_abi.so.1"],
    };
    let alias = |folder, soname: &str, code| Library {
        folder,
        soname: soname.into(),
        source: String::new(),
        needs: vec![code],
    };
    let mut standard = code(Abi::Standard, "", "libpartita_fortran.so.1", "libmpi_abi.so.1");
    standard.needs.dedup();
    vec![
        standard,
        code(Abi::Mpich, "mpich", "libmpifort.so.12", "libmpi.so.12"),
        alias("mpich", "libmpichfort.so.12", "libmpifort.so.12"),
        code(Abi::OpenMpi, "openmpi", "libmpi_mpifh.so.40", "libmpi.so.40"),
        alias("openmpi", "libmpi_usempi_ignore_tkr.so.40", "libmpi_mpifh.so.40"),
        alias("openmpi", "libmpi_usempif08.so.40", "libmpi_mpifh.so.40"),
    ]
}
