//! From a handle to its object, for every kind of object.

#![allow(unsafe_code)]

use std::{
    ptr,
    sync::atomic::{AtomicPtr, AtomicU64},
};

use crate::mpi::{
    prelude::*,
    table::{Holder, NotHeld, RESERVED_STAMPS, Slot, Table},
};

/// Ties a kind of handle to its objects. `kind!` writes the required items.
pub trait Kind: Sized + 'static {
    type Object: 'static;
    const NAME: &str;
    /// The error class for an invalid handle.
    const CLASS: i32;
    const NULL: Handle<Self>;
    /// Whether a lookup tries the predefined objects before the table.
    const PREDEFINED_FIRST: bool = true;

    fn table() -> &'static Table<Self::Object>;

    #[inline(always)]
    fn predefined(_handle: Handle<Self>) -> Option<&'static Self::Object> {
        None
    }
}

/// Writes the required items of [`Kind`]: `kind!(WinObject, "window", MPI_ERR_WIN, MPI_WIN_NULL, WinKind)`.
macro_rules! kind {
    ($object:ty, $name:literal, $class:ident, $null:ident, $kind:ident) => {
        type Object = $object;
        const NAME: &str = $name;
        const CLASS: i32 = $class;
        const NULL: Handle<Self> = $null;

        #[inline(always)]
        fn table() -> &'static $crate::mpi::table::Table<$object> {
            static TABLE: $crate::mpi::table::Table<$object> = $crate::mpi::objects::kind::empty_table($kind::NUMBER);
            &TABLE
        }
    };
}

pub(super) use kind;

pub const fn empty_table<T>(kind: u64) -> Table<T> {
    static STAMPS: [AtomicU64; 2] = [AtomicU64::new(RESERVED_STAMPS[0]), AtomicU64::new(RESERVED_STAMPS[1])];
    static DIRECTORY: [&AtomicU64; 2] = [&STAMPS[0], &STAMPS[1]];
    // SAFETY: the directory and its stamps are statics, and a reference has the layout of a pointer.
    unsafe { Table::new(kind, AtomicU64::new(1), AtomicPtr::new(ptr::from_ref(&DIRECTORY).cast_mut().cast())) }
}

impl<K: Kind> Handle<K> {
    /// Makes an object with one reference, which the program holds.
    pub fn new(object: K::Object) -> Self {
        Self::of(K::table().reserve().fill(Holder::Program, || object))
    }

    #[inline(always)]
    pub(super) fn of(slot: &Slot<K::Object>) -> Self {
        Self::at(slot.id() as usize)
    }

    /// `None` for a handle that is predefined or invalid.
    #[inline(always)]
    pub(super) fn slot(self) -> Option<&'static Slot<K::Object>> {
        K::table().find(self.value() as u64)
    }

    #[inline(always)]
    pub fn find<'call>(self) -> Option<&'call K::Object> {
        if K::PREDEFINED_FIRST
            && let Some(object) = K::predefined(self)
        {
            return Some(object);
        }
        if let Some(slot) = self.slot() {
            return Some(slot.value());
        }
        std::hint::cold_path();
        if K::PREDEFINED_FIRST { None } else { K::predefined(self) }
    }

    /// The object, which lasts for the call that was given the handle.
    #[inline(always)]
    pub fn get<'call>(self) -> Result<&'call K::Object> {
        match self.find() {
            Some(object) => Ok(object),
            None => Err(self.invalid()),
        }
    }

    #[cold]
    #[inline(never)]
    pub fn invalid(self) -> Failure {
        let name = K::NAME;
        match self.value() {
            _ if self == K::NULL => failure!(K::CLASS, "the {name} is the null handle"),
            value if K::CLASS == MPI_ERR_COMM && [MPI_COMM_WORLD, MPI_COMM_SELF].contains(&Comm::at(value)) => {
                failure!(K::CLASS, "a predefined communicator exists only between MPI_Init and MPI_Finalize")
            }
            value => failure!(K::CLASS, "{value:#x} is not a valid {name}: it has been freed, or was never made"),
        }
    }

    /// Takes a reference for the library.
    pub fn share(self) -> Result<Shared<K>> {
        self.get()?;
        self.retain(Holder::Library);
        Ok(Shared(self))
    }

    /// Does nothing for a predefined object, which has no count.
    fn retain(self, holder: Holder) {
        self.slot().inspect(|slot| slot.retain(holder));
    }

    fn release(self, holder: Holder) -> Result<(), NotHeld> {
        if let Some(vacant) = self.slot().map_or(Ok(None), |slot| slot.release(holder))? {
            K::table().recycle(vacant);
        }
        Ok(())
    }

    /// The handle as an `int`, for Fortran and for ABIs with 32-bit handles. An invalid one gives an invalid one.
    pub fn to_int(self) -> i32 {
        if self.is_constant() { self.value() as i32 } else { self.slot().map_or(0, Slot::short_id) }
    }

    /// An integer that names nothing gives a handle that every call refuses.
    pub fn from_int(number: i32) -> Self {
        let handle = Self::at(number as usize);
        if handle.is_constant() { handle } else { K::table().find_short(number).map_or(Self::at(0), Self::of) }
    }
}

impl<K: Kind> InOut<Handle<K>> {
    /// Ends the program's reference, and leaves it the null handle.
    pub fn free(self) -> Result {
        let handle = self.get()?;
        handle.get()?;
        handle.release(Holder::Program).map_err(|NotHeld| handle.invalid())?;
        self.set(K::NULL)
    }

    /// Gives the program a new object.
    pub fn create(self, object: K::Object) -> Result {
        self.required()?.set(Handle::new(object))
    }
}

/// A handle that stays valid, because the library holds a reference to its object.
pub struct Shared<K: Kind>(Handle<K>);

impl<K: Kind> Shared<K> {
    pub fn new(object: K::Object) -> Self {
        Self(Handle::of(K::table().reserve().fill(Holder::Library, || object)))
    }

    pub const fn constant(handle: Handle<K>) -> Self {
        assert!(handle.is_constant());
        Self(handle)
    }

    pub fn handle(&self) -> Handle<K> {
        self.0
    }

    /// Hands the reference to the program.
    pub fn into_handle(self) -> Handle<K> {
        self.0.retain(Holder::Program);
        self.0
    }
}

impl<K: Kind> Clone for Shared<K> {
    fn clone(&self) -> Self {
        self.0.retain(Holder::Library);
        Self(self.0)
    }
}

impl<K: Kind> Drop for Shared<K> {
    fn drop(&mut self) {
        self.0.release(Holder::Library).expect("this value holds a reference");
    }
}
