//! The types of the functions that a program hands to the library. `mpi.h` gets a `typedef` of each.
//!
//! They may throw a C++ exception, which unwinds through the library to the program's `catch`.

use crate::mpi::prelude::*;

pub type UserFunction = unsafe extern "C-unwind" fn(Buffer, Buffer, Out<i32>, Out<Datatype>);
pub type UserFunctionC = unsafe extern "C-unwind" fn(Buffer, Buffer, Out<i64>, Out<Datatype>);

pub type GrequestQueryFunction = unsafe extern "C-unwind" fn(Opaque, Out<Status>) -> i32;
pub type GrequestFreeFunction = unsafe extern "C-unwind" fn(Opaque) -> i32;
pub type GrequestCancelFunction = unsafe extern "C-unwind" fn(Opaque, i32) -> i32;

pub type CopyFunction = unsafe extern "C-unwind" fn(Comm, i32, Opaque, Opaque, OpaqueOut, Out<i32>) -> i32;
pub type DeleteFunction = unsafe extern "C-unwind" fn(Comm, i32, Opaque, Opaque) -> i32;
pub type CommCopyAttrFunction = unsafe extern "C-unwind" fn(Comm, i32, Opaque, Opaque, OpaqueOut, Out<i32>) -> i32;
pub type CommDeleteAttrFunction = unsafe extern "C-unwind" fn(Comm, i32, Opaque, Opaque) -> i32;
pub type TypeCopyAttrFunction = unsafe extern "C-unwind" fn(Datatype, i32, Opaque, Opaque, OpaqueOut, Out<i32>) -> i32;
pub type TypeDeleteAttrFunction = unsafe extern "C-unwind" fn(Datatype, i32, Opaque, Opaque) -> i32;
pub type WinCopyAttrFunction = unsafe extern "C-unwind" fn(Win, i32, Opaque, Opaque, OpaqueOut, Out<i32>) -> i32;
pub type WinDeleteAttrFunction = unsafe extern "C-unwind" fn(Win, i32, Opaque, Opaque) -> i32;

pub type CommErrhandlerFunction = unsafe extern "C-unwind" fn(Out<Comm>, Out<i32>, ...);
pub type FileErrhandlerFunction = unsafe extern "C-unwind" fn(Out<File>, Out<i32>, ...);
pub type SessionErrhandlerFunction = unsafe extern "C-unwind" fn(Out<Session>, Out<i32>, ...);
pub type WinErrhandlerFunction = unsafe extern "C-unwind" fn(Out<Win>, Out<i32>, ...);

pub type DatarepExtentFunction = unsafe extern "C-unwind" fn(Datatype, Out<isize>, Opaque) -> i32;
pub type DatarepConversionFunction = unsafe extern "C-unwind" fn(Buffer, Datatype, i32, Buffer, Offset, Opaque) -> i32;
pub type DatarepConversionFunctionC = unsafe extern "C-unwind" fn(Buffer, Datatype, i64, Buffer, Offset, Opaque) -> i32;

pub type TEventCbFunction = unsafe extern "C-unwind" fn(TEventInstance, TEventRegistration, TCbSafety, Opaque);
pub type TEventFreeCbFunction = unsafe extern "C-unwind" fn(TEventRegistration, TCbSafety, Opaque);
pub type TEventDroppedCbFunction = unsafe extern "C-unwind" fn(i64, TEventRegistration, i32, TCbSafety, Opaque);
