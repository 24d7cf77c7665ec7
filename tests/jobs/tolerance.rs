//! What real programs rely on beyond the letter of the standard.

use crate::support::{Path, c_program};

#[test]
fn text_in_any_encoding_comes_back_unchanged() {
    c_program("abi_text").run();
}

#[test]
fn alloc_mem_is_like_malloc_and_windows_fit_under_resource_limits() {
    c_program("abi_memory").on(&[Path::Shm, Path::Tcp]);
}

#[test]
fn a_buffered_send_uses_the_buffer_of_its_own_session_or_else_that_of_the_process() {
    c_program("abi_session_buffers").run();
}

#[test]
fn datatypes_nest_to_any_depth() {
    c_program("abi_deep_types").on(&[Path::Shm, Path::Tcp]);
}

#[test]
fn long_arrays_of_requests_and_long_tables_give_right_answers() {
    c_program("abi_long_lists").run();
}
