//! What handles refer to.

pub mod attributes;
pub mod buffer;
pub mod comm;
pub mod datatype;
pub mod errhandler;
pub mod group;
pub mod info;
pub mod op;
pub mod request;
pub mod session;
pub mod window;

pub use crate::group::Group as GroupObject;
pub use comm::CommObject;
pub use datatype::DatatypeObject;
pub use errhandler::{ErrhandlerObject, FileObject, Scope};
pub use group::SessionGroup;
pub use info::InfoObject;
pub use op::OpObject;
pub use request::RequestObject;
pub use session::SessionObject;
pub use window::WinObject;

pub use crate::mpi::calls::messages::MessageObject;
