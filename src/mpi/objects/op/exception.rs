//! Holding a C++ exception from a reduction until its collective has ended.
//!
//! The reduction may run inside any call that waits, and peers write into the buffers of both that call and the collective.
//! So the exception must not unwind from there. It is caught, the collective fails, and the call that reports the failure
//! throws it again.
//!
//! Rust cannot catch a foreign exception, so one frame has a personality routine of its own, which takes every exception
//! (Itanium C++ ABI, exception handling, level I).

#![allow(unsafe_code)]

use std::{
    cell::Cell,
    ffi::{c_int, c_void},
    ptr::null_mut,
};

type Exception = *mut c_void;

const SEARCH_PHASE: c_int = 1;
const HANDLER_FRAME: c_int = 4;
const HANDLER_FOUND: c_int = 6;
const INSTALL_CONTEXT: c_int = 7;
const CONTINUE_UNWIND: c_int = 8;

unsafe extern "C-unwind" {
    fn _Unwind_SetGR(context: *mut c_void, register: c_int, value: usize);
    fn _Unwind_RaiseException(exception: Exception) -> c_int;
    fn _Unwind_DeleteException(exception: Exception);
    /// Calls `call(work)`, and gives what that returns or throws.
    fn partita_catch(work: *mut c_void, call: unsafe extern "C-unwind" fn(*mut c_void) -> Exception) -> Exception;
}

/// Makes the call that threw return the exception: register 0 holds results on both processors.
unsafe extern "C" fn personality(_: c_int, actions: c_int, _: u64, thrown: Exception, context: *mut c_void) -> c_int {
    if actions & SEARCH_PHASE != 0 {
        return HANDLER_FOUND;
    }
    if actions & HANDLER_FRAME == 0 {
        // The thread is being cancelled.
        return CONTINUE_UNWIND;
    }
    // SAFETY: the unwinder has passed this context.
    unsafe { _Unwind_SetGR(context, 0, thrown.expose_provenance()) };
    INSTALL_CONTEXT
}

macro_rules! define_catch {
    ($($instruction:literal)*) => {
        std::arch::global_asm!(
            ".pushsection .text.partita_catch,\"ax\",%progbits",
            ".p2align 4",
            ".globl partita_catch",
            ".hidden partita_catch",
            ".type partita_catch,%function",
            "partita_catch:",
            ".cfi_startproc",
            // The routine's address as a signed 32-bit distance.
            ".cfi_personality 0x1b, {personality}",
            $($instruction,)*
            ".cfi_endproc",
            ".size partita_catch, . - partita_catch",
            ".popsection",
            personality = sym personality,
        );
    };
}

#[cfg(target_arch = "x86_64")]
define_catch! {
    "push rax"
    ".cfi_def_cfa_offset 16"
    "call rsi"
    "pop rcx"
    ".cfi_def_cfa_offset 8"
    "ret"
}

#[cfg(target_arch = "aarch64")]
define_catch! {
    "stp x29, x30, [sp, #-16]!"
    ".cfi_def_cfa_offset 16"
    ".cfi_offset x29, -16"
    ".cfi_offset x30, -8"
    "mov x29, sp"
    "blr x1"
    "ldp x29, x30, [sp], #16"
    ".cfi_def_cfa_offset 0"
    ".cfi_restore x29"
    ".cfi_restore x30"
    "ret"
}

thread_local! {
    /// The latest exception that a reduction has thrown on this thread, or null.
    static CAUGHT: Cell<Exception> = const { Cell::new(null_mut()) };
}

/// Runs `work`. True if it threw an exception, which is kept for [`rethrow`].
pub fn catch(mut work: &mut dyn FnMut()) -> bool {
    unsafe extern "C-unwind" fn call(work: *mut c_void) -> Exception {
        // SAFETY: `catch` passes the address of its argument.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        null_mut()
    }
    // SAFETY: `call` gets the pointer that it expects, and an exception that was caught is this function's to delete.
    unsafe {
        let thrown = partita_catch((&raw mut work).cast(), call);
        let earlier = if thrown.is_null() { null_mut() } else { CAUGHT.replace(thrown) };
        if !earlier.is_null() {
            _Unwind_DeleteException(earlier);
        }
        !thrown.is_null()
    }
}

/// Throws the exception that a reduction has thrown on this thread, if there is one. It returns if nothing would catch it.
#[cold]
pub fn rethrow() {
    let thrown = CAUGHT.replace(null_mut());
    if !thrown.is_null() {
        // SAFETY: the exception was caught on this thread, and nothing else holds it.
        unsafe {
            _Unwind_RaiseException(thrown);
            _Unwind_DeleteException(thrown);
        }
    }
}
