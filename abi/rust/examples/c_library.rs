//! Calls a C library that uses MPI, on the program's own communicators.
//!
//! ```sh
//! mpicc -shared -fPIC abi/rust/examples/c_library.c -o library.so
//! cargo build --release -p partita-mpi --example c_library
//! partita run -n 4 target/release/examples/c_library ./library.so [c-first]
//! ```
//!
//! It opens the library at run time, so that building it needs no C compiler. One that is linked in works alike.

use libloading::{Library, Symbol};
use std::ffi::c_void;

type MpiComm = *mut c_void;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: c_library LIBRARY [c-first]")?;
    // SAFETY: the library is built from c_library.c, whose functions have these types.
    let library = unsafe { Library::new(path) }?;
    let start: Symbol<extern "C" fn()> = function(&library, "library_start")?;
    let stop: Symbol<extern "C" fn()> = function(&library, "library_stop")?;
    let sum: Symbol<extern "C" fn(MpiComm) -> f64> = function(&library, "library_sum")?;
    let reversed: Symbol<extern "C" fn() -> MpiComm> = function(&library, "library_reversed")?;
    let free: Symbol<extern "C" fn(MpiComm)> = function(&library, "library_free")?;

    if std::env::args().nth(2).is_some_and(|word| word == "c-first") {
        start();
    }
    let world = partita::init()?;
    let mpi = partita_mpi::init()?;

    // Rust sends on its communicator, and C receives and reduces on the same one.
    let half = world.split(world.rank() as u32 % 2, 0)?;
    let sending = half.start_send(vec![world.rank() as f64], (half.rank() + 1) % half.size(), 0)?;
    assert_eq!(sum(mpi.handle(&half)?.as_ptr()), half.sum(world.rank() as f64)?);
    sending.wait()?;

    // A communicator from C outlives its handle.
    let handle = reversed();
    let backwards = mpi.communicator(handle)?;
    free(handle);
    assert!(mpi.communicator(handle).is_err());
    assert_eq!(backwards.broadcast_one(world.rank(), 0)?, world.size() - 1);

    if world.rank() == 0 {
        println!("ok: {} ranks share their engines with C", world.size());
    }
    mpi.finalize()?;
    world.finalize()?;
    stop();
    Ok(())
}

fn function<'a, F>(library: &'a Library, name: &str) -> Result<Symbol<'a, F>, libloading::Error> {
    // SAFETY: as where the library is opened.
    unsafe { library.get(name.as_bytes()) }
}
