//! Handles.
//!
//! A handle below 4096 is a constant of the ABI. Any other is the address of an [`Object`], so using
//! one takes a comparison and no table or lock. A table serves only `toint` and `fromint`.

use std::{
    marker::PhantomData,
    ops::{Deref, DerefMut},
    ptr,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicI32, Ordering::Relaxed},
    },
};

use slab::Slab;

use crate::mpi::prelude::*;

pub type Comm = Handle<CommObject>;
pub type Datatype = Handle<DatatypeObject>;
pub type Errhandler = Handle<ErrhandlerObject>;
pub type File = Handle<FileObject>;
pub type Group = Handle<SessionGroup>;
pub type Info = Handle<InfoObject>;
pub type Message = Handle<MessageObject>;
pub type Op = Handle<OpObject>;
pub type Request = Handle<RequestObject>;
pub type Session = Handle<SessionObject>;
pub type Win = Handle<WinObject>;

// The tool interface has no objects behind its handles.
pub type TCvarHandle = Handle<()>;
pub type TEnum = Handle<()>;
pub type TEventInstance = Handle<()>;
pub type TEventRegistration = Handle<()>;
pub type TPvarHandle = Handle<()>;
pub type TPvarSession = Handle<()>;
pub type TCbSafety = i32;
pub type TSourceOrder = i32;

/// The first value that the ABI does not reserve for constants.
const FIRST_FREE: usize = 4096;

/// The address of each object that has been given an integer, which is its index plus [`FIRST_FREE`].
static NUMBERED: Mutex<Slab<usize>> = Mutex::new(Slab::new());

/// Locks a table of this crate. None is held while the program's code runs.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What a kind of handle refers to.
pub trait Kind: Sized + 'static {
    const NAME: &str;
    /// The error class for an invalid handle.
    const CLASS: i32;
    const NULL: Handle<Self>;

    fn predefined(_handle: Handle<Self>) -> Option<&'static Self> {
        None
    }
}

pub struct Object<T> {
    value: T,
    /// The answer of `toint`, or 0 before the first. Changes under the lock of `NUMBERED`.
    number: AtomicI32,
}

impl<T> Object<T> {
    pub const fn new(value: T) -> Self {
        Self { value, number: AtomicI32::new(0) }
    }
}

impl<T> Deref for Object<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Object<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        if let number @ 1.. = *self.number.get_mut() {
            lock(&NUMBERED).remove(number as usize - FIRST_FREE);
        }
    }
}

/// A handle as the program holds it. The program promises not to use one that it has freed.
#[repr(transparent)]
pub struct Handle<T>(usize, PhantomData<fn() -> T>);

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Handle<T> {
    pub const fn at(value: usize) -> Self {
        Self(value, PhantomData)
    }

    #[inline(always)]
    pub const fn value(self) -> usize {
        self.0
    }

    #[inline(always)]
    pub fn is_constant(self) -> bool {
        self.0 < FIRST_FREE
    }

    #[inline(always)]
    fn pointer(self) -> *const Object<T> {
        ptr::with_exposed_provenance(self.0)
    }
}

impl<T: Kind> Handle<T> {
    /// Makes an object with one reference, which the handle holds.
    pub fn new(value: T) -> Self {
        Self::at(Arc::into_raw(Arc::new(Object::new(value))).expose_provenance())
    }

    /// The handle of an object that has one owner and no reference count. It ends in [`Handle::into_box`].
    #[inline(always)]
    pub fn of_box(object: Box<Object<T>>) -> Self {
        Self::at(Box::into_raw(object).expose_provenance())
    }

    /// # Safety
    /// The handle came from [`Handle::of_box`], and is not used again.
    #[inline(always)]
    pub unsafe fn into_box(self) -> Box<Object<T>> {
        // SAFETY: the caller's promise.
        unsafe { Box::from_raw(self.pointer().cast_mut()) }
    }

    /// A handle that is never released.
    #[inline(always)]
    pub fn of_static(object: &'static Object<T>) -> Self {
        Self::at(ptr::from_ref(object).expose_provenance())
    }

    #[inline(always)]
    pub fn get<'call>(self) -> Result<&'call T> {
        if self.is_constant() {
            return T::predefined(self).ok_or_else(|| self.invalid());
        }
        // SAFETY: the handle came from one of the functions above, and the program has not freed it.
        Ok(unsafe { &(*self.pointer()).value })
    }

    #[cold]
    #[inline(never)]
    fn invalid(self) -> Failure {
        let name = T::NAME;
        match self.0 {
            _ if self == T::NULL => failure!(T::CLASS, "the {name} is the null handle"),
            _ if T::NULL.0 == MPI_COMM_NULL.0 && [MPI_COMM_WORLD.0, MPI_COMM_SELF.0].contains(&self.0) => {
                failure!(T::CLASS, "a predefined communicator exists only between MPI_Init and MPI_Finalize")
            }
            value => failure!(T::CLASS, "{value:#x} is not a valid {name}"),
        }
    }

    /// Takes a further reference.
    pub fn share(self) -> Result<Shared<T>> {
        self.get()?;
        if !self.is_constant() {
            // SAFETY: the handle came from `Arc::into_raw`, and still holds its reference.
            unsafe { Arc::increment_strong_count(self.pointer()) };
        }
        Ok(Shared(self))
    }

    /// Takes over the reference that this handle holds, when the program gives it up.
    pub fn adopt(self) -> Result<Shared<T>> {
        self.get().map(|_| Shared(self))
    }

    pub fn to_int(self) -> i32 {
        if self.is_constant() {
            return self.0 as i32;
        }
        // SAFETY: as in `get`.
        let number = unsafe { &(*self.pointer()).number };
        let mut numbered = lock(&NUMBERED);
        if number.load(Relaxed) == 0 {
            number.store((numbered.insert(self.0) + FIRST_FREE) as i32, Relaxed);
        }
        number.load(Relaxed)
    }

    /// An integer that names nothing gives a handle that every call refuses.
    pub fn from_int(number: i32) -> Self {
        Self::at(match (number as usize).checked_sub(FIRST_FREE) {
            Some(index) => lock(&NUMBERED).get(index).copied().unwrap_or(0),
            None => number as usize,
        })
    }
}

impl<T: Kind> InOut<Handle<T>> {
    /// Ends the program's reference, and leaves it the null handle.
    pub fn free(self) -> Result {
        let handle = self.get()?;
        drop(handle.adopt()?);
        self.set(T::NULL)
    }

    /// Gives the program a new object.
    pub fn create(self, value: T) -> Result {
        self.required()?.set(Handle::new(value))
    }
}

/// A valid handle with a reference of its own.
pub struct Shared<T: Kind>(Handle<T>);

impl<T: Kind> Shared<T> {
    pub const fn constant(handle: Handle<T>) -> Self {
        assert!(handle.0 < FIRST_FREE);
        Self(handle)
    }

    pub fn handle(&self) -> Handle<T> {
        self.0
    }

    /// Hands the reference to the program.
    pub fn into_handle(self) -> Handle<T> {
        std::mem::ManuallyDrop::new(self).0
    }
}

impl<T: Kind> Clone for Shared<T> {
    fn clone(&self) -> Self {
        // Only a constant can have become invalid, and it has no count.
        self.0.share().unwrap_or_else(|_| Self(self.0))
    }
}

impl<T: Kind> Drop for Shared<T> {
    fn drop(&mut self) {
        if !self.0.is_constant() {
            // SAFETY: the handle came from `Arc::into_raw`, and this gives up the one reference that it holds.
            unsafe { Arc::decrement_strong_count(self.0.pointer()) };
        }
    }
}
