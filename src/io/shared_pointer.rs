//! The shared file pointer: one word in a window at rank 0, so it needs neither a file nor a lock.

#![allow(unsafe_code)]

use crate::{
    Result,
    comm::Comm,
    datatype::{Operator, Primitive},
    window::{Options, Window},
};

pub(super) struct SharedPointer(Window);

impl SharedPointer {
    /// Makes a pointer at 0. Collective.
    pub fn new(comm: &Comm) -> Result<Self> {
        let size = if comm.rank() == 0 { size_of::<u64>() } else { 0 };
        let window = Window::allocate(comm, Options { size, unit: 1, integers_only: true })?;
        window.lock_all(true)?;
        Ok(Self(window))
    }

    fn update(&self, operator: Operator, operand: u64) -> Result<u64> {
        let mut before = 0u64;
        let (from, into) = ((&raw const operand).cast(), (&raw mut before).cast());
        // SAFETY: both words live until the flush has completed or failed the operation.
        unsafe { self.0.fetch_and_op(from, into, Primitive::U64, 0, 0, operator) }?;
        self.0.flush(0)?;
        Ok(before)
    }

    /// Moves the pointer on, and returns where it was.
    pub fn advance(&self, etypes: u64) -> Result<u64> {
        self.update(Operator::Sum, etypes)
    }

    pub fn get(&self) -> Result<u64> {
        self.advance(0)
    }

    pub fn set(&self, etype: u64) -> Result<()> {
        self.update(Operator::Replace, etype).map(drop)
    }

    /// Collective.
    pub fn free(mut self) -> Result<()> {
        self.0.unlock_all().and_then(|()| self.0.free())
    }
}
