//! Reading and writing the elements of a file.

#![allow(unsafe_code)]

use std::{fmt, marker::PhantomData};

use bytemuck::Pod;

use super::{Layout, Request};
use crate::{
    Result,
    datatype::{Datatype, Sink, Source},
    io::{self, Data, Hints, Lent, Party, Position},
};

/// The elements of a [`File`](crate::File) that this rank sees. An index counts those elements alone.
///
/// A read returns how many elements it got, which is fewer than the buffer has only at the end of the file. Calls that
/// end in `_all` or `_ordered` are collective. They are much faster than independent ones when the ranks' elements are
/// interleaved. Another rank sees a write after [`File::sync`](crate::File::sync), or at once in atomic mode.
pub struct FileView<'file, T> {
    file: &'file io::File,
    element: PhantomData<fn(T) -> T>,
}

fn source<T: Pod>(data: &[T]) -> Result<Data> {
    // SAFETY: each caller keeps `data` until its access has ended.
    Ok(Data::Write(unsafe { Source::bytes(data.as_ptr().cast(), size_of_val(data)) }))
}

fn sink<T: Pod>(buffer: &mut [T]) -> Result<Data> {
    // SAFETY: as in `source`, and any bytes make a `T`.
    Ok(Data::Read(unsafe { Sink::bytes(buffer.as_mut_ptr().cast(), size_of_val(buffer)) }))
}

impl<'file, T: Pod> FileView<'file, T> {
    pub(super) fn new(file: &'file io::File, displacement: u64, layout: Option<&Layout<T>>) -> Result<Self> {
        let arguments = Datatype::bytes().repeated(size_of::<T>()).map(|etype| {
            let filetype = layout.map_or_else(|| etype.clone(), Layout::as_filetype);
            (Some(displacement), etype, filetype)
        });
        file.set_view(arguments, Hints::default()).map(|()| Self { file, element: PhantomData })
    }

    /// Returns the elements moved. `data` describes memory that the calling method has borrowed.
    fn transfer(&self, party: Party, position: Position, data: Result<Data>) -> Result<usize> {
        // SAFETY: the borrow lasts until this returns.
        let data = data.map(|data| unsafe { Lent::new(data) });
        self.file.transfer(party, position, data).map(|bytes| bytes / size_of::<T>())
    }

    /// The result is `buffer`, cut to the elements moved. `data` describes its memory.
    fn start(&self, party: Party, index: u64, data: Result<Data>, mut buffer: Vec<T>) -> Result<Request<Vec<T>>>
    where
        T: Send,
    {
        // SAFETY: the request owns the buffer until the access has ended. After an error here, no access uses it.
        let data = data.map(|data| unsafe { Lent::new(data) });
        let started = self.file.start(party, Position::At(index), data, ())?;
        Ok(Request::new(self.file.engine(), started, move |status| {
            buffer.truncate(status.bytes / size_of::<T>());
            buffer
        }))
    }

    /// Reads the elements from `index` on.
    pub fn read_at(&self, index: u64, buffer: &mut [T]) -> Result<usize> {
        self.transfer(Party::Independent, Position::At(index), sink(buffer))
    }

    /// Writes the elements from `index` on.
    pub fn write_at(&self, index: u64, data: &[T]) -> Result<()> {
        self.transfer(Party::Independent, Position::At(index), source(data)).map(drop)
    }

    /// As [`read_at`](Self::read_at). Collective.
    pub fn read_at_all(&mut self, index: u64, buffer: &mut [T]) -> Result<usize> {
        self.transfer(Party::Collective, Position::At(index), sink(buffer))
    }

    /// As [`write_at`](Self::write_at). Collective.
    pub fn write_at_all(&mut self, index: u64, data: &[T]) -> Result<()> {
        self.transfer(Party::Collective, Position::At(index), source(data)).map(drop)
    }

    /// Reads into the elements that `layout` chooses of `buffer`, such as all but a halo. Collective.
    pub fn read_layout_at_all(&mut self, index: u64, buffer: &mut [T], layout: &Layout<T>) -> Result<usize> {
        self.transfer(Party::Collective, Position::At(index), layout.sink(buffer).map(Data::Read))
    }

    /// Writes the elements that `layout` chooses of `data`. Collective.
    pub fn write_layout_at_all(&mut self, index: u64, data: &[T], layout: &Layout<T>) -> Result<()> {
        self.transfer(Party::Collective, Position::At(index), layout.source(data).map(Data::Write)).map(drop)
    }

    /// Reads at the pointer that all ranks share, and moves it on. It starts at 0, and all ranks must have the same view.
    pub fn read_shared(&self, buffer: &mut [T]) -> Result<usize> {
        self.transfer(Party::Independent, Position::Shared, sink(buffer))
    }

    /// Writes at the shared pointer, and moves it on.
    pub fn write_shared(&self, data: &[T]) -> Result<()> {
        self.transfer(Party::Independent, Position::Shared, source(data)).map(drop)
    }

    /// As [`read_shared`](Self::read_shared), in the order of the ranks. Collective.
    pub fn read_ordered(&mut self, buffer: &mut [T]) -> Result<usize> {
        self.transfer(Party::Collective, Position::Shared, sink(buffer))
    }

    /// As [`write_shared`](Self::write_shared), in the order of the ranks. Collective.
    pub fn write_ordered(&mut self, data: &[T]) -> Result<()> {
        self.transfer(Party::Collective, Position::Shared, source(data)).map(drop)
    }
}

impl<T: Pod + Send> FileView<'_, T> {
    /// Starts [`read_at`](Self::read_at). The request gives the buffer back, cut to the elements that were read.
    pub fn start_read_at(&self, index: u64, mut buffer: Vec<T>) -> Result<Request<Vec<T>>> {
        self.start(Party::Independent, index, sink(&mut buffer), buffer)
    }

    /// Starts [`write_at`](Self::write_at). The request gives the data back.
    pub fn start_write_at(&self, index: u64, data: Vec<T>) -> Result<Request<Vec<T>>> {
        self.start(Party::Independent, index, source(&data), data)
    }

    /// As [`start_read_at`](Self::start_read_at). Collective.
    pub fn start_read_at_all(&mut self, index: u64, mut buffer: Vec<T>) -> Result<Request<Vec<T>>> {
        self.start(Party::Collective, index, sink(&mut buffer), buffer)
    }

    /// As [`start_write_at`](Self::start_write_at). Collective.
    pub fn start_write_at_all(&mut self, index: u64, data: Vec<T>) -> Result<Request<Vec<T>>> {
        self.start(Party::Collective, index, source(&data), data)
    }
}

impl<T> fmt::Debug for FileView<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileView").field("path", &self.file.path()).finish_non_exhaustive()
    }
}
