//! Data representations, and the conversion of a buffer to or from one (MPI 5.0, section 14.5).
//!
//! A write is converted before it starts, and a read when the program completes it. So the program's conversion functions
//! run on its own threads.

#![allow(unsafe_code)]

use std::sync::{Arc, Mutex};

use super::{kind::Shared, rescale::rescale};
use crate::{
    io::{Data, Lent},
    mpi::prelude::*,
};

/// About how many bytes are converted at a time.
const STEP: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Read,
    Write,
}

/// A conversion function of the program.
#[derive(Clone, Copy)]
pub enum Converter {
    Plain(Function<DatarepConversionFunction>),
    Large(Function<DatarepConversionFunctionC>),
}

pub struct Registered {
    pub name: Vec<u8>,
    /// `None` moves the bytes as they are.
    pub read: Option<Converter>,
    pub write: Option<Converter>,
    pub extent: Function<DatarepExtentFunction>,
    pub state: Opaque,
}

static REGISTERED: Mutex<Vec<Arc<Registered>>> = Mutex::new(Vec::new());

#[derive(Clone)]
pub enum Representation {
    Native,
    /// The same as `Native`.
    Internal,
    External32,
    Registered(Arc<Registered>),
}

impl Registered {
    pub fn register(self) -> Result {
        let (mut all, name) = (lock(&REGISTERED), self.name.escape_ascii().to_string());
        let fits = (1..MPI_MAX_DATAREP_STRING as usize).contains(&self.name.len());
        ensure!(fits, MPI_ERR_ARG, "the name of a data representation has 1 to {} bytes", MPI_MAX_DATAREP_STRING - 1);
        let is_new = Representation::find(&all, &self.name).is_none();
        ensure!(is_new, MPI_ERR_DUP_DATAREP, "the data representation \"{name}\" exists already");
        all.push(Arc::new(self));
        Ok(())
    }

    fn size_of(&self, datatype: Datatype) -> Result<usize> {
        let mut extent = 0;
        let code = (self.extent.adapter)(self.extent.code, datatype, Out::to(&mut extent), self.state);
        ensure!(code == MPI_SUCCESS, MPI_ERR_CONVERSION, "the extent function returned the error code {code}");
        ensure!(extent != MPI_UNDEFINED as isize, MPI_ERR_VALUE_TOO_LARGE, "the extent function gave MPI_UNDEFINED");
        ensure!(extent > 0, MPI_ERR_CONVERSION, "the extent function gave the extent {extent}");
        Ok(extent as usize)
    }
}

impl Representation {
    fn find(registered: &[Arc<Registered>], name: &[u8]) -> Option<Self> {
        let all = [Self::Native, Self::Internal, Self::External32].into_iter();
        all.chain(registered.iter().cloned().map(Self::Registered)).find(|it| match it {
            Self::Registered(_) => it.name() == name,
            _ => it.name().eq_ignore_ascii_case(name),
        })
    }

    pub fn named(name: &[u8]) -> Result<Self> {
        let unknown = || failure!(MPI_ERR_UNSUPPORTED_DATAREP, "\"{}\" is no data representation", name.escape_ascii());
        Self::find(&lock(&REGISTERED), name).ok_or_else(unknown)
    }

    pub fn name(&self) -> &[u8] {
        match self {
            Self::Native => b"native",
            Self::Internal => b"internal",
            Self::External32 => b"external32",
            Self::Registered(registered) => &registered.name,
        }
    }

    /// The layout that a datatype has in a file.
    pub fn in_file(&self, datatype: Datatype) -> Result<Layout> {
        match self {
            Self::Native | Self::Internal => datatype.layout().cloned(),
            Self::External32 => rescale(datatype, |part| Ok(part.layout()?.external_size())),
            Self::Registered(registered) => rescale(datatype, |part| registered.size_of(part)),
        }
    }

    /// The memory that a file access moves, and its conversion if it needs one.
    pub fn prepare(
        &self,
        direction: Direction,
        buffer: Buffer,
        count: i64,
        datatype: Datatype,
    ) -> Result<(Lent, Option<Conversion>)> {
        let lend = |sink: Sink| {
            // SAFETY: the program vouches for its buffer until the access is complete, and the access keeps a converted copy.
            unsafe { Lent::new(if direction == Direction::Read { Data::Read(sink) } else { Data::Write(sink.into()) }) }
        };
        let sink = buffer.sink(count, datatype)?;
        let (converter, file_size) = match self {
            _ if sink.is_empty() => return Ok((lend(sink), None)),
            Self::Native | Self::Internal => return Ok((lend(sink), None)),
            Self::External32 => (None, datatype.layout()?.external_size()),
            Self::Registered(it) => match if direction == Direction::Read { it.read } else { it.write } {
                None => return Ok((lend(sink), None)),
                Some(converter) => (Some((converter, it.state)), self.in_file(datatype)?.size()),
            },
        };
        let count = count as usize;
        let staged = file_size.checked_mul(count).and_then(|len| bytemuck::allocation::try_zeroed_vec(len).ok());
        let mut staged: Vec<u8> =
            staged.ok_or_else(|| failure!(MPI_ERR_NO_MEM, "no memory to convert {} bytes", sink.len()))?;
        let (start, len) = (Buffer(staged.as_mut_ptr()), staged.len());
        let (datatype, owner) = (datatype.share()?, Arc::new(staged));
        let conversion = Conversion { direction, converter, buffer, datatype, file_size, staged: start, owner };
        if direction == Direction::Write {
            conversion.convert(count)?;
        }
        // SAFETY: `owner` keeps the memory.
        Ok((lend(unsafe { Sink::bytes(start.0, len) }), Some(conversion)))
    }
}

/// A buffer of the program, and its copy in the file's representation.
pub struct Conversion {
    direction: Direction,
    /// `None` for external32.
    converter: Option<(Converter, Opaque)>,
    buffer: Buffer,
    datatype: Shared<DatatypeKind>,
    /// The bytes of one element in the file.
    file_size: usize,
    staged: Buffer,
    /// Keeps `staged` valid.
    pub owner: Arc<Vec<u8>>,
}

impl Conversion {
    /// Converts the first `count` elements.
    fn convert(&self, count: usize) -> Result {
        let layout = self.datatype.handle().layout()?;
        let (step, items) = ((STEP / self.file_size).max(1), layout.elements_in(layout.size()).unwrap_or(0));
        for first in (0..count).step_by(step) {
            let (count, staged) = (step.min(count - first), self.staged.offset((first * self.file_size) as isize));
            if let Some(converter) = self.converter {
                self.call(converter, first * items, count * items, staged)?;
                continue;
            }
            let (base, staged) = (
                self.buffer.offset(layout.extent().wrapping_mul(first as isize)),
                staged.bytes_mut(count * self.file_size)?,
            );
            // SAFETY: the program vouches for its buffer until the access is complete.
            unsafe {
                match self.direction {
                    Direction::Read => layout.unpack_external(base.0, count, staged),
                    Direction::Write => layout.pack_external(base.0, count, staged),
                }
            }
        }
        Ok(())
    }

    /// Lets the program convert `items` basic elements, from the one at `position` on.
    fn call(&self, (converter, state): (Converter, Opaque), position: usize, items: usize, staged: Buffer) -> Result {
        let (buffer, datatype, position) = (self.buffer, self.datatype.handle(), position as Offset);
        let code = match converter {
            Converter::Plain(it) => (it.adapter)(it.code, buffer, datatype, Int::fit(items)?, staged, position, state),
            Converter::Large(it) => (it.adapter)(it.code, buffer, datatype, items as i64, staged, position, state),
        };
        ensure!(code == MPI_SUCCESS, MPI_ERR_CONVERSION, "the conversion function returned the error code {code}");
        Ok(())
    }

    /// Ends an access that has moved `file_bytes`. Returns the bytes of the program's buffer that they stand for.
    pub fn finish(&self, file_bytes: usize) -> Result<usize> {
        let (whole, rest) = (file_bytes / self.file_size, file_bytes % self.file_size);
        if self.direction == Direction::Read {
            self.convert(whole)?;
        }
        let layout = self.datatype.handle().layout()?;
        Ok(whole * layout.size() + if rest > 0 { self.finish_part(layout, whole, rest)? } else { 0 })
    }

    /// Converts what a read has got of the element in which the file ends, which is `rest` bytes.
    fn finish_part(&self, layout: &Layout, index: usize, rest: usize) -> Result<usize> {
        let staged = self.staged.offset((index * self.file_size) as isize);
        let Some(converter) = self.converter else {
            let (base, valid) =
                (self.buffer.offset(layout.extent().wrapping_mul(index as isize)), layout.bytes_of_external(rest));
            let mut kept = vec![0; layout.size() - valid];
            // SAFETY: as in `convert`.
            unsafe {
                layout.pack(base.0, 1, valid, &mut kept);
                layout.unpack_external(base.0, 1, staged.bytes(self.file_size)?);
                layout.unpack(base.0, 1, valid, &kept);
            }
            return Ok(valid);
        };
        // Where the basic elements lie in the file is known only if they are all alike.
        let items = layout.elements_in(layout.size()).unwrap_or(0);
        let is_uniform = layout.primitive().is_some_and(|kind| kind.halves().is_none());
        let found = if is_uniform { rest / (self.file_size / items).max(1) } else { 0 };
        if found > 0 {
            self.call(converter, index * items, found, staged)?;
        }
        Ok(layout.bytes_of_elements(found).unwrap_or(0))
    }
}
