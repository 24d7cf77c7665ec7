//! What a scope can borrow.

use super::{
    Data, Layout,
    data::{sink, source},
};
use crate::{
    Result,
    datatype::{Sink, Source},
};

/// Borrowed elements that a [`Scope`](crate::Scope) can read.
///
/// | Pass | For |
/// |---|---|
/// | `&data` | A slice, an array or a `Vec` |
/// | `(&data, &layout)` | The elements of it that a [`Layout`] chooses |
/// | `array.view()`, `array.column(0)` | With the `ndarray` feature, any view, in its logical order |
pub trait Buffer<T>: sealed::Read<T> {}

/// Borrowed elements that a [`Scope`](crate::Scope) can write: the mutable form of any [`Buffer`].
pub trait BufferMut<T>: sealed::Write<T> {}

/// The memory that these describe stays valid while the value is neither used nor dropped, even if it is moved.
pub(super) mod sealed {
    use super::{Result, Sink, Source};

    pub trait Read<T> {
        fn source(&self) -> Result<Source>;
    }

    pub trait Write<T> {
        fn sink(&mut self) -> Result<Sink>;
    }
}

impl<T: Data, B: AsRef<[T]> + ?Sized> Buffer<T> for &B {}
impl<T: Data, B: AsRef<[T]> + ?Sized> sealed::Read<T> for &B {
    fn source(&self) -> Result<Source> {
        Ok(source(B::as_ref(self)))
    }
}

impl<T: Data, B: AsRef<[T]> + ?Sized> Buffer<T> for &mut B {}
impl<T: Data, B: AsRef<[T]> + ?Sized> sealed::Read<T> for &mut B {
    fn source(&self) -> Result<Source> {
        Ok(source(B::as_ref(self)))
    }
}

impl<T: Data, B: AsMut<[T]> + ?Sized> BufferMut<T> for &mut B {}
impl<T: Data, B: AsMut<[T]> + ?Sized> sealed::Write<T> for &mut B {
    fn sink(&mut self) -> Result<Sink> {
        Ok(sink(B::as_mut(self)))
    }
}

impl<T: Data, B: AsRef<[T]> + ?Sized> Buffer<T> for (&B, &Layout<T>) {}
impl<T: Data, B: AsRef<[T]> + ?Sized> sealed::Read<T> for (&B, &Layout<T>) {
    fn source(&self) -> Result<Source> {
        self.1.source(B::as_ref(self.0))
    }
}

impl<T: Data, B: AsMut<[T]> + ?Sized> BufferMut<T> for (&mut B, &Layout<T>) {}
impl<T: Data, B: AsMut<[T]> + ?Sized> sealed::Write<T> for (&mut B, &Layout<T>) {
    fn sink(&mut self) -> Result<Sink> {
        self.1.sink(B::as_mut(self.0))
    }
}
