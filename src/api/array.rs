//! The views of `ndarray` as buffers.

#![allow(unsafe_code)]

use super::{
    Buffer, BufferMut, Data,
    buffer::sealed::{Read, Write},
    data::{datatype, sink, source},
};
use crate::{
    Result,
    datatype::{Datatype, Sink, Source},
};
use ndarray::{ArrayView, ArrayViewMut, Dimension};

/// The elements of a view with the last index running fastest, at offsets from the first of them.
fn strided<T: Data>(shape: &[usize], strides: &[isize]) -> Result<Datatype> {
    // The stride of an axis that has no second element may be anything.
    let bytes = |len, stride: isize| if len > 1 { stride * size_of::<T>() as isize } else { 0 };
    let mut axes = shape.iter().zip(strides).rev();
    axes.try_fold(datatype::<T>().clone(), |inner, (&len, &stride)| inner.hvector(len, 1, bytes(len, stride)))
}

impl<T: Data, D: Dimension> Buffer<T> for ArrayView<'_, T, D> {}
impl<T: Data, D: Dimension> Read<T> for ArrayView<'_, T, D> {
    fn source(&self) -> Result<Source> {
        if let Some(slice) = self.as_slice() {
            return Ok(source(slice));
        }
        let chosen = strided::<T>(self.shape(), self.strides())?;
        // SAFETY: these are the view's elements, which it borrows.
        Ok(unsafe { Source::new(self.as_ptr().cast(), 1, &chosen) })
    }
}

impl<T: Data, D: Dimension> Buffer<T> for ArrayViewMut<'_, T, D> {}
impl<T: Data, D: Dimension> Read<T> for ArrayViewMut<'_, T, D> {
    fn source(&self) -> Result<Source> {
        self.view().source()
    }
}

impl<T: Data, D: Dimension> BufferMut<T> for ArrayViewMut<'_, T, D> {}
impl<T: Data, D: Dimension> Write<T> for ArrayViewMut<'_, T, D> {
    fn sink(&mut self) -> Result<Sink> {
        if let Some(slice) = self.as_slice_mut() {
            return Ok(sink(slice));
        }
        let chosen = strided::<T>(self.shape(), self.strides())?;
        // SAFETY: these are the view's elements, which it borrows alone, and any bytes make a `T`.
        Ok(unsafe { Sink::new(self.as_mut_ptr().cast(), 1, &chosen) })
    }
}
