//! Safe Rust stays sound on every way out of a call.
