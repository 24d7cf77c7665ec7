//! What the libraries for other ABIs need beyond the standard ABI. `peers/front.h` and `peers/closure.h` declare it in C.
//!
//! The build script exports each public function under its name.

use std::{
    collections::BTreeMap,
    ptr,
    sync::{Mutex, PoisonError},
};

use partita::raw::mpi::{calls::processes, objects::kind::Kind, prelude::*, raise::stop_panics};

/// A function of the program, and the C function that calls it.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Closure {
    pub adapter: usize,
    pub function: usize,
}

impl Closure {
    /// Marks the address of a closure. No address of a function has this bit.
    const MARK: usize = 1 << 63;

    pub fn behind(code: Code) -> Option<Self> {
        // SAFETY: only `partita_closure` makes such a value, and it never frees a closure.
        (code.0 & Self::MARK != 0).then(|| unsafe { *ptr::with_exposed_provenance(code.0 ^ Self::MARK) })
    }
}

/// Equal arguments give the same closure, so there are only as many as the program has functions.
pub fn partita_closure(adapter: usize, function: usize) -> usize {
    static MADE: Mutex<BTreeMap<Closure, &Closure>> = Mutex::new(BTreeMap::new());
    let closure = Closure { adapter, function };
    let mut made = MADE.lock().unwrap_or_else(PoisonError::into_inner);
    ptr::from_ref(*made.entry(closure).or_insert_with(|| Box::leak(Box::new(closure)))).expose_provenance()
        | Closure::MARK
}

/// Raises an error on `comm`, or on no object if that is not a communicator, and gives the code to return.
pub fn partita_raise(comm: Comm, class: i32, call: Text, message: Text) -> i32 {
    let [call, message] = [call, message].map(|text| text.get().unwrap_or_default());
    Failure::new(class, format_args!("{message}")).raise(&call, Scope::Comm(comm))
}

/// The numbers that the lengths of a collective's arrays depend on.
#[repr(C)]
#[derive(Default)]
pub struct Shape {
    rank: i32,
    peers: i32,
    sources: i32,
    destinations: i32,
}

/// It raises no error, and gives 0 for what `comm` lacks. The call that follows reports that.
pub fn partita_shape(comm: Comm) -> Shape {
    stop_panics("a collective", || {
        let Ok(comm) = comm.comm() else { return Shape::default() };
        let degrees = comm.neighbours().map_or((0, 0), |around| (around.sources.len(), around.destinations.len()));
        let [rank, peers, sources, destinations] =
            [comm.rank(), comm.peers().size(), degrees.0, degrees.1].map(|number| number as i32);
        Shape { rank, peers, sources, destinations }
    })
}

/// How many error codes this thread's last spawn has written.
pub fn partita_last_spawned() -> usize {
    processes::CODES_WRITTEN.get()
}

/// The table of the handles whose kind has this number.
pub fn partita_table(number: i32) -> *const () {
    macro_rules! tables {
        ($($kind:ident)*) => { [$(($kind::NUMBER, ptr::from_ref($kind::table()).cast())),*] };
    }
    let tables = tables!(CommKind DatatypeKind ErrhandlerKind GroupKind InfoKind MessageKind OpKind RequestKind SessionKind WinKind);
    tables.into_iter().find(|table| table.0 == number as u64).map_or(ptr::null(), |table| table.1)
}
