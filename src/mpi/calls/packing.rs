//! Packing.

#![allow(unsafe_code)]

use crate::mpi::prelude::*;

/// Takes the next `length` bytes of a packed buffer of `size`, and moves `position` past them.
fn advance<P: Int>(buffer: Buffer, size: P, position: InOut<P>, length: usize) -> Result<Buffer> {
    let (start, size) = (position.get()?.natural("the position")?, size.natural("the size of the buffer")?);
    let fits = size.checked_sub(start).is_some_and(|room| length <= room);
    ensure!(fits, MPI_ERR_TRUNCATE, "{length} bytes from position {start} do not fit in a buffer of {size}");
    ensure!(length == 0 || buffer != MPI_BOTTOM, MPI_ERR_BUFFER, "the packed buffer is a null pointer");
    position.set(P::fit(start + length)?)?;
    Ok(buffer.offset(start as isize))
}

pub fn pack<N: Int>(
    inbuf: Input,
    incount: N,
    datatype: Datatype,
    outbuf: Buffer,
    outsize: N,
    position: InOut<N>,
    comm: Comm,
) -> Result {
    comm.get()?;
    let source = inbuf.source(incount, datatype)?;
    let packed = advance(outbuf, outsize, position, source.len())?.bytes_mut(source.len())?;
    // SAFETY: the program leaves both buffers to this call, and they are distinct.
    unsafe { source.read(0, packed) };
    Ok(())
}

pub fn unpack<N: Int>(
    inbuf: Input,
    insize: N,
    position: InOut<N>,
    outbuf: Buffer,
    outcount: N,
    datatype: Datatype,
    comm: Comm,
) -> Result {
    comm.get()?;
    let sink = outbuf.sink(outcount, datatype)?;
    let packed = advance(inbuf, insize, position, sink.len())?.bytes(sink.len())?;
    // SAFETY: the program leaves both buffers to this call, and they are distinct.
    unsafe { sink.write(0, packed) };
    Ok(())
}

pub fn pack_size<N: Int>(incount: N, datatype: Datatype, comm: Comm, size: Out<N>) -> Result {
    comm.get()?;
    size.set(N::or_undefined(incount.count()?.checked_mul(datatype.layout()?.size())))
}

fn external_bytes(datarep: Text, layout: &Layout, count: usize) -> Result<usize> {
    let datarep = datarep.get()?;
    ensure!(datarep == "external32", MPI_ERR_UNSUPPORTED_DATAREP, "the representation {datarep:?} is not external32");
    Ok(count.saturating_mul(layout.external_size()))
}

pub fn pack_external<N: Int, W: Int>(
    datarep: Text,
    inbuf: Input,
    incount: N,
    datatype: Datatype,
    outbuf: Buffer,
    outsize: W,
    position: InOut<W>,
) -> Result {
    let (layout, count) = datatype.elements(incount)?;
    inbuf.check(layout, count)?;
    let length = external_bytes(datarep, layout, count)?;
    let packed = advance(outbuf, outsize, position, length)?.bytes_mut(length)?;
    // SAFETY: the program vouches for the elements.
    unsafe { layout.pack_external(inbuf.0, count, packed) };
    Ok(())
}

pub fn unpack_external<N: Int, W: Int>(
    datarep: Text,
    inbuf: Input,
    insize: W,
    position: InOut<W>,
    outbuf: Buffer,
    outcount: N,
    datatype: Datatype,
) -> Result {
    let (layout, count) = datatype.elements(outcount)?;
    outbuf.check(layout, count)?;
    let length = external_bytes(datarep, layout, count)?;
    let packed = advance(inbuf, insize, position, length)?.bytes(length)?;
    // SAFETY: the program vouches for the elements.
    unsafe { layout.unpack_external(outbuf.0, count, packed) };
    Ok(())
}

pub fn pack_external_size<N: Int, W: Int>(datarep: Text, incount: N, datatype: Datatype, size: Out<W>) -> Result {
    size.set(W::or_undefined(Some(external_bytes(datarep, datatype.layout()?, incount.count()?)?)))
}
