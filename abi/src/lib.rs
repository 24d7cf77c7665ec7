//! `libmpi_abi.so.1`: the MPI 5.0 standard ABI.
//!
//! This crate is a front end to `src/mpi`, and holds no MPI logic. The build script generates its exported functions, the
//! headers and the coverage page from the signatures in `src/mpi/calls`: see `build/main.rs`. It also builds the libraries
//! for MPICH's ABI and Open MPI's, which stand on this one: see `build/peer/mod.rs`.

#[cfg(not(target_pointer_width = "64"))]
compile_error!("the C ABI is built for 64-bit targets only");

/// The loader runs it after the program's exit handlers and static destructors.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = partita::raw::mpi::lifecycle::at_exit;

mod exports;
mod front;
mod host;

macro_rules! fortran_sentinels {
    ($($name:ident)*) => {$(
        /// `libpartita_fortran.so.1` sets it when it is loaded.
        #[unsafe(no_mangle)]
        static mut $name: *mut i32 = std::ptr::null_mut();
    )*};
}

fortran_sentinels!(MPI_F_STATUS_IGNORE MPI_F_STATUSES_IGNORE MPI_F08_STATUS_IGNORE MPI_F08_STATUSES_IGNORE);

#[cfg(test)]
mod tests {
    use std::{env, fs, path::Path};

    #[test]
    fn the_headers_and_the_coverage_page_are_up_to_date() {
        for committed in ["include/mpi.h", "include/mpi_ext.h", "../docs/mpi-coverage.md"] {
            let committed = Path::new(env!("CARGO_MANIFEST_DIR")).join(committed);
            let fresh = fs::read(Path::new(env!("OUT_DIR")).join(committed.file_name().unwrap())).unwrap();
            if fs::read(&committed).is_ok_and(|text| text == fresh) {
                continue;
            }
            let command = "UPDATE_GENERATED=1 cargo test -p partita-abi";
            assert!(env::var_os("UPDATE_GENERATED").is_some(), "{} is stale; run `{command}`", committed.display());
            fs::write(committed, fresh).unwrap();
        }
    }
}
