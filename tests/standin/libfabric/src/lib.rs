//! A strict stand-in for libfabric, which ranks on one machine load through `ofi.library`.
//!
//! It offers one provider, with the limits and promises of a real one (`profile`), and uses every freedom that they leave:
//! transfers start late and in any order, writes land back to front, completions are shuffled, and posts are refused at
//! random. A call that the manual forbids ends the process with a message. It checks a backend and never measures one.
//!
//! `info` answers `fi_getinfo`. `objects` and `transfers` are the C entry points, which check their arguments and pass them
//! to the model of a NIC (`nic`). NICs exchange Unix datagrams (`wire`).
//!
//! | Variable | Meaning |
//! |---|---|
//! | `STANDIN_PROVIDER` | `efa`, `cxi`, `opx` or `psm3`. |
//! | `STANDIN_SEED` | Seeds the random choices. |
//! | `STANDIN_MEMLOCK` | Registering fails beyond this many bytes in all. |
//! | `STANDIN_FAIL` | `domain`, `endpoint` or `enable`: that call fails. |
//! | `STANDIN_REPORT` | Prints each provider that is asked for, and an endpoint's counts when it closes. |

// Every function that C calls has the contract of its manual page.
#![allow(unsafe_op_in_unsafe_fn)]
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

/// Ends the process if the caller has broken a rule.
macro_rules! require {
    ($holds:expr, $($rule:tt)*) => {
        if !$holds {
            $crate::violation(format_args!($($rule)*))
        }
    };
}

mod info;
mod nic;
mod objects;
mod profile;
mod transfers;
mod wire;

use std::{
    env,
    ffi::{c_char, c_int},
    fmt,
    io::{self, Write},
};

fn violation(rule: fmt::Arguments<'_>) -> ! {
    say(format_args!("violation: {rule}"));
    std::process::abort()
}

fn report(line: fmt::Arguments<'_>) {
    if env::var_os("STANDIN_REPORT").is_some() {
        say(line);
    }
}

fn say(line: fmt::Arguments<'_>) {
    // One write keeps the line whole among those of other ranks.
    let _ = io::stderr().write_all(format!("libfabric stand-in: {line}\n").as_bytes());
}

fn number(variable: &str) -> Option<u64> {
    env::var(variable).ok().map(|text| text.parse().expect("the variable is a number"))
}

fn must_fail(call: &str) -> bool {
    env::var("STANDIN_FAIL").is_ok_and(|name| name == call)
}

extern "C" fn version() -> u32 {
    2 << 16 | 6
}

unsafe extern "C" fn strerror(code: c_int) -> *const c_char {
    libc::strerror(code)
}

/// Exports functions under libfabric's names and symbol versions.
macro_rules! export {
    ($($name:literal @ $version:literal = $function:path;)*) => {$(
        #[cfg(target_arch = "x86_64")]
        std::arch::global_asm!(
            concat!(".globl standin_", $name, "\n.type standin_", $name, ", @function\nstandin_", $name, ": jmp {}"),
            concat!(".symver standin_", $name, ", ", $name, "@@", $version),
            sym $function,
        );
    )*};
}

export! {
    "fi_version" @ "FABRIC_1.0" = version;
    "fi_strerror" @ "FABRIC_1.0" = strerror;
    "fi_fabric" @ "FABRIC_1.1" = objects::open_fabric;
    "fi_getinfo" @ "FABRIC_1.3" = info::get;
    "fi_freeinfo" @ "FABRIC_1.3" = info::free;
}
