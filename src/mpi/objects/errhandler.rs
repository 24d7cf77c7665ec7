//! Error handlers, and how an object holds one.

use std::{
    collections::BTreeMap,
    mem::discriminant,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::kind::{Kind, Shared, kind};
use crate::mpi::prelude::*;

#[derive(Clone, Copy)]
pub enum ErrhandlerObject {
    Fatal,
    Return,
    Comm(Function<CommErrhandlerFunction>),
    File(Function<FileErrhandlerFunction>),
    Session(Function<SessionErrhandlerFunction>),
    Win(Function<WinErrhandlerFunction>),
}

impl Kind for ErrhandlerKind {
    kind!(ErrhandlerObject, "error handler", MPI_ERR_ERRHANDLER, MPI_ERRHANDLER_NULL, ErrhandlerKind);

    fn predefined(handle: Errhandler) -> Option<&'static ErrhandlerObject> {
        // The job ends when any rank aborts, so `MPI_ERRORS_ABORT` has the same effect as the fatal handler.
        if handle == MPI_ERRORS_ARE_FATAL || handle == MPI_ERRORS_ABORT {
            return Some(&ErrhandlerObject::Fatal);
        }
        (handle == MPI_ERRORS_RETURN).then_some(&ErrhandlerObject::Return)
    }
}

// An `Origin` holds an object's serial number and, in its lowest bits, the place of the object's handler in `KNOWN`. That
// handler is called for a request's failure once the object is gone.
const HANDLER_BITS: u32 = 16;
const HANDLER_MASK: u64 = (1 << HANDLER_BITS) - 1;

/// Each function that has been an object's handler, from place 2 on. Place 0 returns errors, and place 1 is fatal.
static KNOWN: Mutex<Vec<ErrhandlerObject>> = Mutex::new(Vec::new());

impl ErrhandlerObject {
    fn address(self) -> usize {
        match self {
            Self::Return => 0,
            Self::Fatal => 1,
            Self::Comm(function) => function.code.0,
            Self::File(function) => function.code.0,
            Self::Session(function) => function.code.0,
            Self::Win(function) => function.code.0,
        }
    }

    /// Its place in [`KNOWN`]. If that list is full, the function gets the place of `MPI_ERRORS_RETURN`.
    fn place(self) -> u64 {
        if let predefined @ 0..2 = self.address() {
            return predefined as u64;
        }
        let mut known = lock(&KNOWN);
        let is_same = |other: &Self| other.address() == self.address() && discriminant(other) == discriminant(&self);
        let index = known.iter().position(is_same).unwrap_or(known.len());
        if index as u64 + 2 > HANDLER_MASK {
            return 0;
        }
        if index == known.len() {
            known.push(self);
        }
        index as u64 + 2
    }

    fn at_place(place: u64) -> Self {
        match place {
            0 => Self::Return,
            1 => Self::Fatal,
            _ => lock(&KNOWN)[place as usize - 2],
        }
    }
}

/// The live objects that have a serial number.
static ORIGINS: Mutex<BTreeMap<u64, Scope>> = Mutex::new(BTreeMap::new());

impl Origin {
    /// The communicator or window, if it still exists.
    pub fn owner(self) -> Option<Scope> {
        lock(&ORIGINS).get(&(self.0 >> HANDLER_BITS)).copied()
    }

    /// The handler that the object had when the request was made.
    pub fn last_handler(self) -> ErrhandlerObject {
        ErrhandlerObject::at_place(self.0 & HANDLER_MASK)
    }
}

/// The error handler of one object.
pub struct Handler {
    /// The handler, and whether the program has set it.
    current: Mutex<(Shared<ErrhandlerKind>, bool)>,
    /// An [`Origin`]. It guards no other data.
    origin: AtomicU64,
}

impl Handler {
    pub const fn new(predefined: Errhandler) -> Self {
        let fatal = predefined.value() != MPI_ERRORS_RETURN.value();
        Self { current: Mutex::new((Shared::constant(predefined), false)), origin: AtomicU64::new(fatal as u64) }
    }

    /// Gives the handler's owner a serial number, by which the failures of its requests find `scope`.
    pub fn register(&self, scope: Scope) {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        let serial = SERIAL.fetch_add(1, Relaxed);
        self.origin.fetch_or(serial << HANDLER_BITS, Relaxed);
        lock(&ORIGINS).insert(serial, scope);
    }

    #[inline(always)]
    pub fn origin(&self) -> Origin {
        Origin(self.origin.load(Relaxed))
    }

    pub fn was_set(&self) -> bool {
        lock(&self.current).1
    }

    pub fn get(&self) -> Shared<ErrhandlerKind> {
        lock(&self.current).0.clone()
    }

    pub fn set(&self, errhandler: Errhandler) -> Result {
        let place = errhandler.get()?.place();
        let mut current = lock(&self.current);
        *current = (errhandler.share()?, true);
        self.origin.store(self.origin.load(Relaxed) & !HANDLER_MASK | place, Relaxed);
        Ok(())
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        lock(&ORIGINS).remove(&(*self.origin.get_mut() >> HANDLER_BITS));
    }
}
