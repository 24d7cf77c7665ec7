//! `libmpi_abi.so.1`: the MPI 5.0 standard ABI.
//!
//! This crate converts handles, checks arguments and calls `partita::raw`. It holds no protocol.
//!
//! - `calls/` has one plain function for each entry point. The build script derives the exported symbols, the headers
//!   and the coverage page from them: see `build/main.rs`.
//! - `arguments`, `handle`, `status`, `callbacks` and `constants` are the C types and values.
//! - `objects/` is what handles refer to, and `lifecycle` joins and leaves the job.
//! - `failure` takes an error to its handler.

// The standard fixes the signatures.
#![allow(clippy::too_many_arguments)]

#[cfg(not(target_pointer_width = "64"))]
compile_error!("the C ABI is built for 64-bit targets only");

// A call that is not offered ignores its arguments.
#[allow(non_snake_case, unused_variables, clippy::redundant_closure, clippy::unnecessary_cast)]
mod exports {
    use partita::raw::mpi::{
        calls::{self, collectives::Form, messages::SendForm},
        failure::stop_panics,
        prelude::*,
    };

    include!(concat!(env!("OUT_DIR"), "/exports.rs"));
}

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
            let cure = "UPDATE_GENERATED=1 cargo test -p partita-abi";
            assert!(env::var_os("UPDATE_GENERATED").is_some(), "{} is stale; run `{cure}`", committed.display());
            fs::write(committed, fresh).unwrap();
        }
    }
}
