//! Reading and writing files.

use crate::{
    io::{
        self, Lent,
        Party::{self, Collective, Independent},
        Position,
    },
    mpi::{
        objects::{
            file::{FileObject, together},
            file_request::{FileRequest, report_bytes},
            representation::{
                Conversion,
                Direction::{self, Read, Write},
            },
        },
        prelude::*,
    },
};
use Start::{At, Individual, Shared};

/// Where an access starts, as the program has given it.
#[derive(Clone, Copy)]
enum Start {
    At(Offset),
    Individual,
    Shared,
}

/// The arguments of a read or a write.
struct Call {
    file: File,
    kind: (Direction, Party, Start),
    buffer: Buffer,
    count: i64,
    datatype: Datatype,
}

fn call(file: File, kind: (Direction, Party, Start), buffer: Buffer, count: impl Int, datatype: Datatype) -> Call {
    Call { file, kind, buffer, count: count.wide(), datatype }
}

impl Call {
    /// Checks the arguments and converts the data. `access` runs even if that fails, so that no rank waits for this one.
    fn run<R>(
        &self,
        object: &FileObject,
        checked: Result,
        access: impl FnOnce(Party, Position, crate::Result<Lent>, Option<&Conversion>) -> crate::Result<R>,
    ) -> Result<(R, Option<Conversion>)> {
        let (direction, party, start) = self.kind;
        let (position, checked) = match start {
            At(offset) => (Position::At(offset as u64), checked.and(offset.natural("the offset").map(drop))),
            Individual => (Position::Individual, checked),
            Shared => (Position::Shared, checked),
        };
        let prepare = |()| object.representation().prepare(direction, self.buffer, self.count, self.datatype);
        let mut conversion = None;
        let data = checked.and_then(prepare).map(|(data, converted)| {
            conversion = converted;
            data
        });
        Ok((together(data, |data| access(party, position, data, conversion.as_ref()))?, conversion))
    }

    fn blocking(self, status: Out<Status>) -> Result {
        report_bytes(0, status)?;
        self.file.with(|file, object| {
            let (moved, conversion) =
                self.run(object, Ok(()), |party, position, data, _| file.transfer(party, position, data))?;
            report_bytes(conversion.map_or(Ok(moved), |conversion| conversion.finish(moved))?, status)
        })
    }

    fn start(&self, file: &io::File, object: &FileObject, checked: Result) -> Result<FileRequest> {
        let (started, conversion) = self.run(object, checked, |party, position, data, conversion| {
            file.start(party, position, data, conversion.map(|conversion| conversion.owner.clone()))
        })?;
        Ok(FileRequest::new(started, conversion))
    }

    fn nonblocking(self, request: Out<Request>) -> Result {
        let checked = request.set(MPI_REQUEST_NULL);
        self.file.with(|file, object| {
            request.set(Request::file(object.handler.origin(), self.start(file, object, checked)?))
        })
    }

    /// Begins a split collective, which the call `end` ends.
    fn begin(self, end: &'static str) -> Result {
        self.file.with(|file, object| {
            let active = lock(&object.split).as_ref().map(|(end, _)| *end);
            let refusal = active.map(|end| failure!(MPI_ERR_IO, "a split collective is active until {end} is called"));
            let started = self.start(file, object, refusal.map_or(Ok(()), Err))?;
            *lock(&object.split) = Some((end, started));
            Ok(())
        })
    }
}

fn end(file: File, call: &str, status: Out<Status>) -> Result {
    file.with(|file, object| {
        let active = lock(&object.split).take_if(|(end, _)| *end == call);
        let (_, access) = active.ok_or_else(|| failure!(MPI_ERR_IO, "no split collective of this kind has begun"))?;
        access.started.wait(file.engine());
        access.report(status)
    })
}

pub fn file_read_at<N: Int>(
    file: File,
    offset: Offset,
    buf: Buffer,
    count: N,
    datatype: Datatype,
    status: Out<Status>,
) -> Result {
    call(file, (Read, Independent, At(offset)), buf, count, datatype).blocking(status)
}

pub fn file_iread_at<N: Int>(
    file: File,
    offset: Offset,
    buf: Buffer,
    count: N,
    datatype: Datatype,
    request: Out<Request>,
) -> Result {
    call(file, (Read, Independent, At(offset)), buf, count, datatype).nonblocking(request)
}

pub fn file_write_at<N: Int>(
    file: File,
    offset: Offset,
    buf: Input,
    count: N,
    datatype: Datatype,
    status: Out<Status>,
) -> Result {
    call(file, (Write, Independent, At(offset)), buf, count, datatype).blocking(status)
}

pub fn file_iwrite_at<N: Int>(
    file: File,
    offset: Offset,
    buf: Input,
    count: N,
    datatype: Datatype,
    request: Out<Request>,
) -> Result {
    call(file, (Write, Independent, At(offset)), buf, count, datatype).nonblocking(request)
}

pub fn file_read_at_all<N: Int>(
    file: File,
    offset: Offset,
    buf: Buffer,
    count: N,
    datatype: Datatype,
    status: Out<Status>,
) -> Result {
    call(file, (Read, Collective, At(offset)), buf, count, datatype).blocking(status)
}

pub fn file_iread_at_all<N: Int>(
    file: File,
    offset: Offset,
    buf: Buffer,
    count: N,
    datatype: Datatype,
    request: Out<Request>,
) -> Result {
    call(file, (Read, Collective, At(offset)), buf, count, datatype).nonblocking(request)
}

pub fn file_read_at_all_begin<N: Int>(file: File, offset: Offset, buf: Buffer, count: N, datatype: Datatype) -> Result {
    call(file, (Read, Collective, At(offset)), buf, count, datatype).begin("MPI_File_read_at_all_end")
}

pub fn file_read_at_all_end(file: File, _buf: Buffer, status: Out<Status>) -> Result {
    end(file, "MPI_File_read_at_all_end", status)
}

pub fn file_write_at_all<N: Int>(
    file: File,
    offset: Offset,
    buf: Input,
    count: N,
    datatype: Datatype,
    status: Out<Status>,
) -> Result {
    call(file, (Write, Collective, At(offset)), buf, count, datatype).blocking(status)
}

pub fn file_iwrite_at_all<N: Int>(
    file: File,
    offset: Offset,
    buf: Input,
    count: N,
    datatype: Datatype,
    request: Out<Request>,
) -> Result {
    call(file, (Write, Collective, At(offset)), buf, count, datatype).nonblocking(request)
}

pub fn file_write_at_all_begin<N: Int>(file: File, offset: Offset, buf: Input, count: N, datatype: Datatype) -> Result {
    call(file, (Write, Collective, At(offset)), buf, count, datatype).begin("MPI_File_write_at_all_end")
}

pub fn file_write_at_all_end(file: File, _buf: Input, status: Out<Status>) -> Result {
    end(file, "MPI_File_write_at_all_end", status)
}

pub fn file_read<N: Int>(file: File, buf: Buffer, count: N, datatype: Datatype, status: Out<Status>) -> Result {
    call(file, (Read, Independent, Individual), buf, count, datatype).blocking(status)
}

pub fn file_iread<N: Int>(file: File, buf: Buffer, count: N, datatype: Datatype, request: Out<Request>) -> Result {
    call(file, (Read, Independent, Individual), buf, count, datatype).nonblocking(request)
}

pub fn file_write<N: Int>(file: File, buf: Input, count: N, datatype: Datatype, status: Out<Status>) -> Result {
    call(file, (Write, Independent, Individual), buf, count, datatype).blocking(status)
}

pub fn file_iwrite<N: Int>(file: File, buf: Input, count: N, datatype: Datatype, request: Out<Request>) -> Result {
    call(file, (Write, Independent, Individual), buf, count, datatype).nonblocking(request)
}

pub fn file_read_all<N: Int>(file: File, buf: Buffer, count: N, datatype: Datatype, status: Out<Status>) -> Result {
    call(file, (Read, Collective, Individual), buf, count, datatype).blocking(status)
}

pub fn file_iread_all<N: Int>(file: File, buf: Buffer, count: N, datatype: Datatype, request: Out<Request>) -> Result {
    call(file, (Read, Collective, Individual), buf, count, datatype).nonblocking(request)
}

pub fn file_read_all_begin<N: Int>(file: File, buf: Buffer, count: N, datatype: Datatype) -> Result {
    call(file, (Read, Collective, Individual), buf, count, datatype).begin("MPI_File_read_all_end")
}

pub fn file_read_all_end(file: File, _buf: Buffer, status: Out<Status>) -> Result {
    end(file, "MPI_File_read_all_end", status)
}

pub fn file_write_all<N: Int>(file: File, buf: Input, count: N, datatype: Datatype, status: Out<Status>) -> Result {
    call(file, (Write, Collective, Individual), buf, count, datatype).blocking(status)
}

pub fn file_iwrite_all<N: Int>(file: File, buf: Input, count: N, datatype: Datatype, request: Out<Request>) -> Result {
    call(file, (Write, Collective, Individual), buf, count, datatype).nonblocking(request)
}

pub fn file_write_all_begin<N: Int>(file: File, buf: Input, count: N, datatype: Datatype) -> Result {
    call(file, (Write, Collective, Individual), buf, count, datatype).begin("MPI_File_write_all_end")
}

pub fn file_write_all_end(file: File, _buf: Input, status: Out<Status>) -> Result {
    end(file, "MPI_File_write_all_end", status)
}

pub fn file_read_shared<N: Int>(file: File, buf: Buffer, count: N, datatype: Datatype, status: Out<Status>) -> Result {
    call(file, (Read, Independent, Shared), buf, count, datatype).blocking(status)
}

pub fn file_iread_shared<N: Int>(
    file: File,
    buf: Buffer,
    count: N,
    datatype: Datatype,
    request: Out<Request>,
) -> Result {
    call(file, (Read, Independent, Shared), buf, count, datatype).nonblocking(request)
}

pub fn file_write_shared<N: Int>(file: File, buf: Input, count: N, datatype: Datatype, status: Out<Status>) -> Result {
    call(file, (Write, Independent, Shared), buf, count, datatype).blocking(status)
}

pub fn file_iwrite_shared<N: Int>(
    file: File,
    buf: Input,
    count: N,
    datatype: Datatype,
    request: Out<Request>,
) -> Result {
    call(file, (Write, Independent, Shared), buf, count, datatype).nonblocking(request)
}

pub fn file_read_ordered<N: Int>(file: File, buf: Buffer, count: N, datatype: Datatype, status: Out<Status>) -> Result {
    call(file, (Read, Collective, Shared), buf, count, datatype).blocking(status)
}

pub fn file_read_ordered_begin<N: Int>(file: File, buf: Buffer, count: N, datatype: Datatype) -> Result {
    call(file, (Read, Collective, Shared), buf, count, datatype).begin("MPI_File_read_ordered_end")
}

pub fn file_read_ordered_end(file: File, _buf: Buffer, status: Out<Status>) -> Result {
    end(file, "MPI_File_read_ordered_end", status)
}

pub fn file_write_ordered<N: Int>(file: File, buf: Input, count: N, datatype: Datatype, status: Out<Status>) -> Result {
    call(file, (Write, Collective, Shared), buf, count, datatype).blocking(status)
}

pub fn file_write_ordered_begin<N: Int>(file: File, buf: Input, count: N, datatype: Datatype) -> Result {
    call(file, (Write, Collective, Shared), buf, count, datatype).begin("MPI_File_write_ordered_end")
}

pub fn file_write_ordered_end(file: File, _buf: Input, status: Out<Status>) -> Result {
    end(file, "MPI_File_write_ordered_end", status)
}
