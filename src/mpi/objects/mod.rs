//! What handles refer to.

pub mod attributes;
pub mod buffer;
pub mod comm;
pub mod datatype;
pub mod errhandler;
pub mod file;
pub mod file_request;
pub mod generalized;
pub mod group;
pub mod info;
pub mod kind;
pub mod message;
pub mod op;
pub mod outcome;
pub mod partitioned;
pub mod representation;
pub mod request;
mod rescale;
pub mod session;
pub mod tools;
pub mod window;
