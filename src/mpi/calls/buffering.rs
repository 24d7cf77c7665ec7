//! Buffers for buffered sends.

use crate::mpi::{
    lifecycle::process_buffer,
    objects::{buffer::Attachment, request::Compound},
    prelude::*,
};

fn flush(buffer: &Attachment) -> Result {
    buffer.flush();
    Ok(())
}

fn iflush(buffer: &Attachment, origin: Origin, request: Out<Request>) -> Result {
    request.required()?.set(Request::compound(origin, Compound { receive: None, sends: buffer.sends() }))
}

pub fn buffer_attach<N: Int>(buffer: Buffer, size: N) -> Result {
    process_buffer()?.attach(buffer, size)
}

pub fn buffer_detach<N: Int>(buffer_addr: OpaqueOut, size: Out<N>) -> Result {
    process_buffer()?.detach(buffer_addr, size)
}

pub fn buffer_flush() -> Result {
    flush(process_buffer()?)
}

pub fn buffer_iflush(request: Out<Request>) -> Result {
    iflush(process_buffer()?, Origin::NONE, request)
}

pub fn comm_attach_buffer<N: Int>(comm: Comm, buffer: Buffer, size: N) -> Result {
    comm.get()?.buffer.attach(buffer, size)
}

pub fn comm_detach_buffer<N: Int>(comm: Comm, buffer_addr: OpaqueOut, size: Out<N>) -> Result {
    comm.get()?.buffer.detach(buffer_addr, size)
}

pub fn comm_flush_buffer(comm: Comm) -> Result {
    flush(&comm.get()?.buffer)
}

pub fn comm_iflush_buffer(comm: Comm, request: Out<Request>) -> Result {
    iflush(&comm.get()?.buffer, comm.get()?.handler.origin(), request)
}

pub fn session_attach_buffer<N: Int>(session: Session, buffer: Buffer, size: N) -> Result {
    session.get()?.buffer.attach(buffer, size)
}

pub fn session_detach_buffer<N: Int>(session: Session, buffer_addr: OpaqueOut, size: Out<N>) -> Result {
    session.get()?.buffer.detach(buffer_addr, size)
}

pub fn session_flush_buffer(session: Session) -> Result {
    flush(&session.get()?.buffer)
}

pub fn session_iflush_buffer(session: Session, request: Out<Request>) -> Result {
    iflush(&session.get()?.buffer, Origin::NONE, request)
}
