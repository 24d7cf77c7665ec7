//! The functions that a program hands to the library.
//!
//! Only a front end knows how to call one: in C or in Fortran, and with which form of handles. So it passes the function's
//! address together with an *adapter*, which takes that address and the arguments. The types here are those of the
//! adapters. `mpi.h` gets a `typedef` for each.
//!
//! A function may throw a C++ exception, which unwinds through the library to the program's `catch`.

use super::{arguments::*, constants::*, failure::*, handle::*, status::Status};

/// The address of a function of the program.
#[derive(Clone, Copy, PartialEq)]
pub struct Code(pub usize);

/// A function of the program, and the adapter that calls it.
#[derive(Clone, Copy)]
pub struct Function<F> {
    pub code: Code,
    pub adapter: F,
}

/// An argument that names a function.
#[derive(Clone, Copy)]
pub enum Callback<F> {
    /// 0 is the function that does nothing, and 1 the one that copies an attribute's value.
    Predefined(usize),
    Given(Function<F>),
}

impl<F> Callback<F> {
    /// `None` for a predefined callback.
    pub fn function(self) -> Option<Function<F>> {
        if let Self::Given(function) = self { Some(function) } else { None }
    }

    pub fn required(self) -> Result<Function<F>> {
        self.function().ok_or_else(|| failure!(MPI_ERR_ARG, "the function pointer is null"))
    }
}

pub type UserFunction = fn(Code, Buffer, Buffer, Out<i32>, Out<Datatype>);
pub type UserFunctionC = fn(Code, Buffer, Buffer, Out<i64>, Out<Datatype>);

pub type GrequestQueryFunction = fn(Code, Opaque, Out<Status>) -> i32;
pub type GrequestFreeFunction = fn(Code, Opaque) -> i32;
pub type GrequestCancelFunction = fn(Code, Opaque, i32) -> i32;

pub type CopyFunction = fn(Code, Comm, i32, Opaque, Opaque, OpaqueOut, Out<i32>) -> i32;
pub type DeleteFunction = fn(Code, Comm, i32, Opaque, Opaque) -> i32;
pub type CommCopyAttrFunction = fn(Code, Comm, i32, Opaque, Opaque, OpaqueOut, Out<i32>) -> i32;
pub type CommDeleteAttrFunction = fn(Code, Comm, i32, Opaque, Opaque) -> i32;
pub type TypeCopyAttrFunction = fn(Code, Datatype, i32, Opaque, Opaque, OpaqueOut, Out<i32>) -> i32;
pub type TypeDeleteAttrFunction = fn(Code, Datatype, i32, Opaque, Opaque) -> i32;
pub type WinCopyAttrFunction = fn(Code, Win, i32, Opaque, Opaque, OpaqueOut, Out<i32>) -> i32;
pub type WinDeleteAttrFunction = fn(Code, Win, i32, Opaque, Opaque) -> i32;

pub type CommErrhandlerFunction = fn(Code, Out<Comm>, Out<i32>);
pub type FileErrhandlerFunction = fn(Code, Out<File>, Out<i32>);
pub type SessionErrhandlerFunction = fn(Code, Out<Session>, Out<i32>);
pub type WinErrhandlerFunction = fn(Code, Out<Win>, Out<i32>);

pub type DatarepExtentFunction = fn(Code, Datatype, Out<isize>, Opaque) -> i32;
pub type DatarepConversionFunction = fn(Code, Buffer, Datatype, i32, Buffer, Offset, Opaque) -> i32;
pub type DatarepConversionFunctionC = fn(Code, Buffer, Datatype, i64, Buffer, Offset, Opaque) -> i32;

pub type TEventCbFunction = fn(Code, TEventInstance, TEventRegistration, TCbSafety, Opaque);
pub type TEventFreeCbFunction = fn(Code, TEventRegistration, TCbSafety, Opaque);
pub type TEventDroppedCbFunction = fn(Code, i64, TEventRegistration, i32, TCbSafety, Opaque);
