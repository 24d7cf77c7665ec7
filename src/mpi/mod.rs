//! MPI's objects and calls. A front end, such as `abi/`, exports them under one ABI.
//!
//! Each row uses only the rows below it.
//!
//! | Module | Job |
//! |---|---|
//! | `calls` | One plain function for each MPI call. Their signatures are the table that front ends are generated from. |
//! | `raise`, `observe`, `lifecycle`, `parent` | Taking a failure to its error handler; timing a call for the profiler; `MPI_Init`, `MPI_Finalize` and sessions; the parents of a spawned job. |
//! | `objects` | Communicators, datatypes, requests and all else that a handle refers to. |
//! | `process`, `error_codes`, `file_log` | What is known of the process once it has joined its job; error classes and codes; file errors that nobody looks at. |
//! | `prelude` | The types and values of a signature. It gathers the modules of the next row. |
//! | `predefined`, `callbacks`, `status`, `arguments`, `failure`, `handle`, `constants` | What crosses the boundary to a program. |
//! | `table` | The lock-free table behind handles. |
//!
//! A front end converts four things, and nothing here knows which front end has called:
//!
//! - **Handles** have 64 bits and are never addresses. `to_int` and `from_int` give a 32-bit form without a lock.
//! - **Constants** and **statuses** have the values and the layout that MPI 5.0 gives them in its standard ABI, so that
//!   front end passes them through. Another one translates them.
//! - **Callbacks** arrive with an adapter from the front end, which knows their calling convention.
//!
//! The functions here trust the pointers in their arguments as a C function does, so only a front end may call them.

#![deny(unsafe_code)]
// The standard fixes the signatures.
#![allow(clippy::too_many_arguments)]

mod arguments;
mod callbacks;
pub mod calls;
mod constants;
mod error_codes;
mod failure;
mod file_log;
mod handle;
pub mod lifecycle;
pub mod objects;
pub mod observe;
mod ordered_map;
mod parent;
mod predefined;
pub mod prelude;
mod process;
pub mod raise;
mod status;
mod table;
