//! A file access that has been started.

use std::cell::OnceCell;

use super::representation::Conversion;
use crate::{engine::Request as Started, mpi::prelude::*};

pub struct FileRequest {
    pub started: Started,
    conversion: Option<Conversion>,
    /// The bytes that have reached the program's buffer. A read is converted only once, however often it is looked at.
    converted: OnceCell<usize>,
}

/// The status of a file access has only a count.
pub fn report_bytes(bytes: usize, status: Out<Status>) -> Result {
    status.report(Status::new(MPI_ANY_SOURCE, MPI_ANY_TAG, bytes))
}

impl FileRequest {
    pub fn new(started: Started, conversion: Option<Conversion>) -> Self {
        Self { started, conversion, converted: OnceCell::new() }
    }

    pub fn is_done(&self) -> bool {
        self.started.is_done()
    }

    /// The result of an access that has ended.
    pub fn report(&self, status: Out<Status>) -> Result {
        report_bytes(0, status)?;
        let moved = self.started.outcome().unwrap_or_default().into_result()?.bytes;
        let bytes = match (self.converted.get(), &self.conversion) {
            (None, Some(conversion)) => conversion.finish(moved)?,
            (converted, _) => converted.copied().unwrap_or(moved),
        };
        report_bytes(*self.converted.get_or_init(|| bytes), status)
    }
}
