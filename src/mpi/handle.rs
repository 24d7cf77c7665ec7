//! Handles, as plain values. `objects::kind` finds the object behind one.
//!
//! A handle is either one of the numbers in `predefined`, or the identifier of a slot in the `table` of its kind. It is
//! never an address, so no value that a program passes is dereferenced.

use std::marker::PhantomData;

use super::table;

macro_rules! handles {
    ($($number:literal $handle:ident $kind:ident)*) => {$(
        pub enum $kind {}

        impl $kind {
            /// Part of each handle, so that one of another kind is refused.
            pub const NUMBER: u64 = $number;
        }

        pub type $handle = Handle<$kind>;
    )*};
}

handles! {
    1 Comm CommKind
    2 Datatype DatatypeKind
    3 Errhandler ErrhandlerKind
    4 File FileKind
    5 Group GroupKind
    6 Info InfoKind
    7 Message MessageKind
    8 Op OpKind
    9 Request RequestKind
    10 Session SessionKind
    11 Win WinKind
}

// The handles of the tool interface are numbers in tables of its own.
pub type TCvarHandle = Handle<()>;
pub type TEnum = Handle<()>;
pub type TEventInstance = Handle<()>;
pub type TEventRegistration = Handle<()>;
pub type TPvarHandle = Handle<()>;
pub type TPvarSession = Handle<()>;

/// A handle of kind `K` as the program holds it. It may be freed, invented or of another kind.
#[repr(transparent)]
pub struct Handle<K>(usize, PhantomData<fn() -> K>);

impl<K> Clone for Handle<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Copy for Handle<K> {}

impl<K> PartialEq for Handle<K> {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<K> Handle<K> {
    pub const fn at(value: usize) -> Self {
        Self(value, PhantomData)
    }

    #[inline(always)]
    pub const fn value(self) -> usize {
        self.0
    }

    /// Whether it lies in the range of the predefined handles, below every identifier of a table.
    #[inline(always)]
    pub const fn is_constant(self) -> bool {
        self.0 < table::CAPACITY
    }
}

/// The object whose error handler is called for a failure.
#[derive(Clone, Copy)]
pub enum Scope {
    /// The call has no object with a handler.
    Process,
    Comm(Comm),
    File(File),
    Session(Session),
    Win(Win),
    /// The call was given a handler for the object that it failed to make.
    Given(Errhandler),
    /// The object that a request came from.
    Origin(Origin),
}

/// Names a communicator or a window without keeping it alive, so that a request needs no reference count.
///
/// `objects::errhandler` defines its bits.
#[derive(Clone, Copy)]
pub struct Origin(pub(super) u64);

impl Origin {
    pub const NONE: Self = Self(0);
}
