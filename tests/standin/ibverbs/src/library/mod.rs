//! The calls of libibverbs. Each has the contract of its manual page, which is what makes its `unsafe` sound.
//!
//! Every object is a box that starts with the C struct, so the caller's pointer is also the box's.

#![allow(unsafe_op_in_unsafe_fn)]

/// Exports functions under a symbol version.
macro_rules! export {
    ($($version:literal fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? $body
        std::arch::global_asm!(concat!(".symver {}, ", stringify!($name), "@IBVERBS_", $version), sym $name);
    )*};
}

mod devices;
mod objects;
mod pins;
mod posting;

pub use pins::can_find_stale_registrations;

use crate::{
    Device, Fault,
    completions::WorkQueue,
    protocol::{self, Answer, Blueprint, Created, Request},
};
use partita_ibverbs_sys::*;
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use std::{
    ffi::c_int,
    os::{fd::OwnedFd, unix::net::UnixStream},
    ptr,
    sync::Mutex,
};

#[repr(C)]
struct Context {
    raw: ibv_context,
    /// A copy, since the context outlives the list of devices.
    listed: devices::Listed,
    device: Device,
    socket: Mutex<UnixStream>,
    /// Both ends of the pipe for asynchronous events.
    events: (OwnedFd, OwnedFd),
    /// The free places of each work queue that exists.
    room: Mutex<FxHashMap<WorkQueue, u32>>,
    /// Each fault, with the number of calls that it has seen.
    faults: Mutex<Vec<(Fault, u64)>>,
}

impl Context {
    unsafe fn of<'a>(raw: *mut ibv_context) -> &'a Self {
        &*raw.cast()
    }

    fn call<T: DeserializeOwned>(&self, request: Request) -> Answer<T> {
        protocol::call(&self.socket.lock().unwrap(), &request).unwrap_or(Err(libc::EIO))
    }

    fn send(&self, request: Request) -> Answer<()> {
        protocol::send(&self.socket.lock().unwrap(), &request).map_err(|_| libc::EIO)
    }

    fn create(&self, object: Blueprint) -> Answer<Created> {
        self.call(Request::Create { object, memlock: pins::memlock_limit() })
    }

    fn violation(&self, what: impl Into<String>) {
        let _ = self.send(Request::Violation(what.into()));
    }
}

/// The result of a call that returns an object, or null and sets `errno`.
unsafe fn object<T, Raw>(make: impl FnOnce() -> Answer<Box<T>>) -> *mut Raw {
    make().map(|object| Box::into_raw(object).cast()).unwrap_or_else(|errno| {
        *libc::__errno_location() = errno;
        ptr::null_mut()
    })
}

/// The result of a call that returns an error number.
fn status(answer: Answer<()>) -> c_int {
    answer.err().unwrap_or(0)
}

fn errno(cause: rustix::io::Errno) -> i32 {
    cause.raw_os_error()
}
