//! What all parts of the tool interface use: its error codes, its count of starts, and its tables of handles.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::mpi::prelude::*;

/// An error code of the tool interface, which has no error handlers and no messages.
pub struct Refusal(pub i32);

pub type Answer<T = ()> = std::result::Result<T, Refusal>;

/// A null pointer, a negative length or a bad info object.
impl From<Failure> for Refusal {
    fn from(_: Failure) -> Self {
        Self(MPI_T_ERR_INVALID)
    }
}

/// How many calls of `MPI_T_init_thread` have not been finalized. It guards no other data.
pub static STARTS: AtomicUsize = AtomicUsize::new(0);

/// Runs the body of a call, unless the interface is not started, and gives the code to return.
pub fn answer(body: impl FnOnce() -> Answer) -> i32 {
    match STARTS.load(Relaxed) {
        0 => MPI_T_ERR_NOT_INITIALIZED,
        _ => body().map_or_else(|Refusal(code)| code, |()| MPI_SUCCESS),
    }
}

pub fn item<T>(items: &[T], index: i32) -> Answer<&T> {
    usize::try_from(index).ok().and_then(|index| items.get(index)).ok_or(Refusal(MPI_T_ERR_INVALID_INDEX))
}

/// The objects of one kind.
pub struct Handles<T> {
    objects: BTreeMap<usize, T>,
    /// The error for a handle that is not here.
    invalid: i32,
}

impl<T> Handles<T> {
    pub const fn new(invalid: i32) -> Self {
        Self { objects: BTreeMap::new(), invalid }
    }

    pub fn insert(&mut self, object: T) -> Handle<()> {
        /// The predefined handles lie below the first number.
        static NEXT: AtomicUsize = AtomicUsize::new(1 << 12);
        let number = NEXT.fetch_add(1, Relaxed);
        self.objects.insert(number, object);
        Handle::at(number)
    }

    pub fn get(&mut self, handle: Handle<()>) -> Answer<&mut T> {
        self.objects.get_mut(&handle.value()).ok_or(Refusal(self.invalid))
    }

    pub fn remove(&mut self, handle: Handle<()>) -> Answer<T> {
        self.objects.remove(&handle.value()).ok_or(Refusal(self.invalid))
    }

    pub fn iter(&mut self) -> impl Iterator<Item = (Handle<()>, &mut T)> {
        self.objects.iter_mut().map(|(&number, object)| (Handle::at(number), object))
    }

    /// Takes all objects out.
    pub fn clear(&mut self) -> impl Sized + use<T> {
        std::mem::take(&mut self.objects)
    }
}
