//! The part of libfabric that Partita uses.
//!
//! The types come from the headers of libfabric 1.17. The library is opened at run time, and each symbol is asked for
//! at the version that has those layouts, so any later libfabric serves too. All other calls go through the tables of
//! function pointers in each object.

#[allow(non_camel_case_types, non_upper_case_globals, missing_docs, clippy::type_complexity)]
#[rustfmt::skip]
mod bindings;

mod isolation;

pub use bindings::*;

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    mem,
};

/// Any source address.
pub const FI_ADDR_UNSPEC: fi_addr_t = u64::MAX;

/// Types that appear only in calls that Partita never makes.
#[allow(non_camel_case_types)]
mod unused {
    macro_rules! alias {
        ($type:ty: $($name:ident)*) => { $(pub type $name = $type;)* };
    }
    alias!(std::ffi::c_uint: fi_collective_op);
    alias!(std::ffi::c_void: fi_msg_tagged fi_mr_attr fi_ops_collective fi_ops_msg fid_av_set fid_cntr fid_eq fid_mc
        fid_nic fid_pep fid_poll fid_stx fid_wait fi_av_set_attr fi_cntr_attr fi_collective_attr fi_eq_attr
        fi_poll_attr fi_wait_attr);
}

macro_rules! library {
    ($($name:ident @ $version:literal ($($argument:ty),*) $(-> $result:ty)?;)*) => {
        /// The library's exported functions. It is never closed.
        pub struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Library {
            /// Opens the library, or gives the loader's message.
            ///
            /// # Safety
            /// `path` names a libfabric, whose constructors run.
            pub unsafe fn open(path: &CStr) -> Result<Self, String> {
                // SAFETY: the strings end in NUL, and each symbol has the declared type at its pinned version.
                unsafe {
                    let handle = isolation::keeping_signal_handlers(|| {
                        found(libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL))
                    })?;
                    Ok(Self {
                        $($name: {
                            let name = concat!(stringify!($name), "\0").as_ptr().cast();
                            let symbol = found(libc::dlvsym(handle, name, $version.as_ptr()))?;
                            mem::transmute::<*mut c_void, unsafe extern "C" fn($($argument),*) $(-> $result)?>(symbol)
                        },)*
                    })
                }
            }
        }
    };
}

library! {
    fi_version @ c"FABRIC_1.0" () -> u32;
    fi_strerror @ c"FABRIC_1.0" (c_int) -> *const c_char;
    fi_fabric @ c"FABRIC_1.1" (*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int;
    fi_getinfo @ c"FABRIC_1.3" (u32, *const c_char, *const c_char, u64, *const fi_info, *mut *mut fi_info) -> c_int;
    fi_freeinfo @ c"FABRIC_1.3" (*mut fi_info);
}

/// The result of a loader call, or the loader's message if it is null.
fn found(pointer: *mut c_void) -> Result<*mut c_void, String> {
    if !pointer.is_null() {
        return Ok(pointer);
    }
    // SAFETY: the loader keeps its message for this thread until the next call.
    let message = unsafe { libc::dlerror().as_ref().map(|message| CStr::from_ptr(message)) };
    Err(message.map_or_else(|| "a symbol is null".into(), |message| message.to_string_lossy().into_owned()))
}
