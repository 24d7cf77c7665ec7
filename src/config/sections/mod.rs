//! One file for each table of the settings file.

pub mod collective;
pub mod memory;
pub mod message;
pub mod ofi;
pub mod partitioned;
pub mod processes;
pub mod progress;
pub mod shm;
pub mod verbs;
pub mod window;
