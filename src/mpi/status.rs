//! `MPI_Status`. `abi/peers/front.h` knows where its private fields are.

use crate::engine;

use super::{arguments::Out, constants::*, failure::Result};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Status {
    pub source: i32,
    pub tag: i32,
    pub error: i32,
    /// The packed bytes received, in halves: a status is aligned only as an `int`.
    bytes: [u32; 2],
    pub cancelled: i32,
    unused: [i32; 2],
}

/// A status as the `mpi_f08` module holds it.
pub type F08Status = Status;

impl Status {
    /// The status of an operation that receives no message.
    pub const EMPTY: Self = Self::new(MPI_ANY_SOURCE, MPI_ANY_TAG, 0);

    #[inline(always)]
    pub const fn new(source: i32, tag: i32, bytes: usize) -> Self {
        Self {
            source,
            tag,
            error: MPI_SUCCESS,
            bytes: [bytes as u32, (bytes >> 32) as u32],
            cancelled: 0,
            unused: [0; 2],
        }
    }

    pub fn bytes(&self) -> usize {
        (self.bytes[1] as usize) << 32 | self.bytes[0] as usize
    }

    pub fn set_bytes(&mut self, bytes: usize) {
        self.bytes = Self::new(0, 0, bytes).bytes;
    }
}

impl From<engine::Status> for Status {
    #[inline(always)]
    fn from(status: engine::Status) -> Self {
        Self { cancelled: status.cancelled.into(), ..Self::new(status.source as i32, status.tag, status.bytes) }
    }
}

impl Out<Status> {
    /// Writes the status of a request that is null or inactive.
    pub fn report_empty(self) -> Result {
        self.optional().map_or(Ok(()), |status| status.set(Status::EMPTY))
    }

    /// Writes all but the error field, which belongs to the calls that complete several requests. Null is "ignore".
    #[inline(always)]
    pub fn report(self, new: Status) -> Result {
        match self.optional() {
            Some(out) => out.update(|status| *status = Status { error: status.error, ..new }),
            None => Ok(()),
        }
    }
}
