//! Messages.

#![allow(unsafe_code)]

use std::sync::{Arc, Mutex};

use crate::{
    Rank,
    engine::{self, Engine},
    message::{self, Envelope, Mode, Pattern},
};

use crate::mpi::{
    lifecycle,
    objects::{
        buffer::Attachment,
        message::MessageObject,
        outcome::{Class, FROM_NOBODY, conclude},
        request::{Compound, Started},
    },
    prelude::*,
    process,
};

/// Which of `MPI_Send`, `MPI_Isend` and `MPI_Send_init` was called.
pub enum SendForm {
    Blocking,
    Nonblocking(Out<Request>),
    Persistent(Out<Request>),
}

/// A checked send. It has no destination if that is `MPI_PROC_NULL`.
struct Outgoing {
    to: Option<(Rank, Envelope)>,
    data: Source,
}

impl Outgoing {
    #[inline(always)]
    fn new(data: Source, dest: i32, tag: i32, comm: Comm) -> Result<Self> {
        let comm = comm.comm()?;
        let to = if dest == MPI_PROC_NULL { None } else { Some((comm.peer(dest as usize)?, comm.envelope(tag)?)) };
        Ok(Self { to, data })
    }

    #[inline(always)]
    fn start(&self, engine: &Engine, mode: Mode) -> Result<Started> {
        let Some((peer, envelope)) = self.to else { return Ok(Started::DONE) };
        // SAFETY: the program leaves a send buffer alone until the send is complete.
        Ok(unsafe { message::send(engine, peer, envelope, &self.data, mode) }?)
    }

    /// Sends a copy, which leaves the program's buffer free at once.
    fn start_copy(&self, engine: &Engine) -> Result<Started> {
        // SAFETY: the program leaves a send buffer alone during the call.
        let copy = unsafe { self.data.to_vec() };
        // SAFETY: the copy is kept until the send has ended.
        let data = unsafe { Source::bytes(copy.as_ptr(), copy.len()) };
        let started = Self { to: self.to, data }.start(engine, Mode::Standard)?;
        if let Started::Pending(completion) = &started {
            engine.keep(completion, Box::new(copy));
        }
        Ok(started)
    }

    fn start_buffered(&self, engine: &Engine, buffers: &[Arc<Attachment>; 2]) -> Result<Started> {
        if self.to.is_some() {
            let buffer = buffers.iter().find(|buffer| buffer.is_attached()).unwrap_or(lifecycle::process_buffer()?);
            buffer.admit(self.data.len(), || self.start_copy(engine))?;
        }
        Ok(Started::DONE)
    }
}

/// A checked receive. It has no pattern if the source is `MPI_PROC_NULL`.
#[derive(Clone)]
struct Incoming {
    pattern: Option<Pattern>,
    buffer: Sink,
}

#[inline(always)]
fn pattern(source: i32, tag: i32, comm: Comm) -> Result<Option<Pattern>> {
    let comm = comm.comm()?;
    if source == MPI_PROC_NULL {
        return Ok(None);
    }
    Ok(Some(comm.pattern((source != MPI_ANY_SOURCE).then_some(source as usize), (tag != MPI_ANY_TAG).then_some(tag))?))
}

impl Incoming {
    #[inline(always)]
    fn new(buffer: Sink, source: i32, tag: i32, comm: Comm) -> Result<Self> {
        Ok(Self { pattern: pattern(source, tag, comm)?, buffer })
    }

    #[inline(always)]
    fn start(self, engine: &Engine) -> Result<Started> {
        let Some(pattern) = self.pattern else { return Ok(Started::Done(FROM_NOBODY)) };
        // SAFETY: the program leaves a receive buffer alone until the receive is complete.
        Ok(unsafe { message::receive(engine, pattern, self.buffer) }?)
    }
}

#[inline(always)]
fn finish_send(engine: &Engine, started: Started) -> Result {
    if let Started::Pending(_) = started {
        started.wait(engine).into_result()?;
    }
    Ok(())
}

#[inline(always)]
fn finish_receive(engine: &Engine, started: Started, status: Out<Status>) -> Result {
    conclude(started.wait(engine), Class::Receive, status)
}

/// A persistent request. It may outlive `comm`, so it holds the group, which keeps processes of other jobs connected.
fn persistent(comm: Comm, class: Class, start: impl Fn(&Engine) -> Result<Started> + 'static) -> Result<Request> {
    let peers = comm.comm()?.peers().clone();
    Ok(Request::persistent(comm.get()?.handler.origin(), class, move |engine| {
        let _held = &peers;
        start(engine)
    }))
}

#[inline(always)]
fn launch(comm: Comm, form: SendForm, start: impl Fn(&Engine) -> Result<Started> + 'static) -> Result {
    let object = comm.get()?;
    let (engine, origin) = (&**object.comm()?.engine(), object.handler.origin());
    match form {
        SendForm::Blocking => finish_send(engine, start(engine)?),
        SendForm::Nonblocking(request) => request.required()?.set(Request::once(origin, Class::Send, start(engine)?)),
        SendForm::Persistent(request) => request.required()?.set(persistent(comm, Class::Send, start)?),
    }
}

#[inline(always)]
pub fn send<N: Int>(
    buf: Input,
    count: N,
    datatype: Datatype,
    dest: i32,
    tag: i32,
    comm: Comm,
    form: SendForm,
) -> Result {
    let is_sent = || send_directly(buf, count, datatype, dest, tag, comm).is_some();
    match form {
        SendForm::Blocking if is_sent() => Ok(()),
        SendForm::Nonblocking(request) if request.optional().is_some() && is_sent() => {
            request.set(Request::once(Origin::NONE, Class::Send, Started::DONE))
        }
        _ => send_generally(buf, count.wide(), datatype, dest, tag, comm, form),
    }
}

/// The fast path, for a plain buffer and valid arguments. After `None`, [`send_generally`] sends or reports the error.
#[inline(always)]
fn send_directly(buf: Input, count: impl Int, datatype: Datatype, dest: i32, tag: i32, comm: Comm) -> Option<()> {
    let ((data, len), comm) = (buf.plain(count, datatype)?, comm.comm().ok().filter(|_| dest >= 0)?);
    // SAFETY: the program leaves a send buffer alone during the call, and a plain one is not null.
    let data = unsafe { std::slice::from_raw_parts(data, len) };
    message::direct::send(comm.engine(), comm.peer(dest as usize).ok()?, comm.envelope(tag).ok()?, data).then_some(())
}

#[inline(never)]
fn send_generally(
    buf: Input,
    count: i64,
    datatype: Datatype,
    dest: i32,
    tag: i32,
    comm: Comm,
    form: SendForm,
) -> Result {
    let send = Outgoing::new(buf.source(count, datatype)?, dest, tag, comm)?;
    launch(
        comm,
        form,
        #[inline(always)]
        move |engine| send.start(engine, Mode::Standard),
    )
}

#[inline(never)]
pub fn rsend<N: Int>(
    buf: Input,
    count: N,
    datatype: Datatype,
    dest: i32,
    tag: i32,
    comm: Comm,
    form: SendForm,
) -> Result {
    send(buf, count, datatype, dest, tag, comm, form)
}

pub fn ssend<N: Int>(
    buf: Input,
    count: N,
    datatype: Datatype,
    dest: i32,
    tag: i32,
    comm: Comm,
    form: SendForm,
) -> Result {
    let send = Outgoing::new(buf.source(count, datatype)?, dest, tag, comm)?;
    launch(comm, form, move |engine| send.start(engine, Mode::Synchronous))
}

pub fn bsend<N: Int>(
    buf: Input,
    count: N,
    datatype: Datatype,
    dest: i32,
    tag: i32,
    comm: Comm,
    form: SendForm,
) -> Result {
    let send = Outgoing::new(buf.source(count, datatype)?, dest, tag, comm)?;
    let buffers = [comm.get()?.buffer.clone(), comm.get()?.outer_buffer.clone()];
    launch(comm, form, move |engine| send.start_buffered(engine, &buffers))
}

#[inline(always)]
pub fn recv<N: Int>(
    buf: Buffer,
    count: N,
    datatype: Datatype,
    source: i32,
    tag: i32,
    comm: Comm,
    status: Out<Status>,
) -> Result {
    match receive_directly(buf, count, datatype, source, tag, comm) {
        Some(received) => conclude(received.into(), Class::Receive, status),
        None => receive_generally(buf, count.wide(), datatype, source, tag, comm, status),
    }
}

/// The arguments for the fast path, if this is a valid receive into a plain buffer from one named rank.
#[inline(always)]
fn usual_receive<'call>(
    buf: Buffer,
    count: impl Int,
    datatype: Datatype,
    source: i32,
    tag: i32,
    comm: Comm,
) -> Option<(&'call Engine, message::direct::Wanted, *mut u8, usize)> {
    let is_usual = source >= 0 && (tag >= 0 || tag == MPI_ANY_TAG);
    let ((buffer, room), comm) = (buf.plain(count, datatype)?, comm.comm().ok().filter(|_| is_usual)?);
    let wanted = (comm.peer(source as usize).ok()?, comm.context(), (tag >= 0).then_some(tag));
    Some((comm.engine(), wanted, buffer, room))
}

/// The fast path. After `None`, [`receive_generally`] receives or reports the error.
#[inline(always)]
fn receive_directly(
    buf: Buffer,
    count: impl Int,
    datatype: Datatype,
    source: i32,
    tag: i32,
    comm: Comm,
) -> Option<engine::Status> {
    let (engine, wanted, buffer, room) = usual_receive(buf, count, datatype, source, tag, comm)?;
    // SAFETY: the program leaves the buffer alone during the call.
    unsafe { message::direct::receive(engine, wanted, buffer, room) }
}

#[inline(never)]
fn receive_generally(
    buf: Buffer,
    count: i64,
    datatype: Datatype,
    source: i32,
    tag: i32,
    comm: Comm,
    status: Out<Status>,
) -> Result {
    let engine = comm.comm()?.engine();
    let outcome = match Incoming::new(buf.sink(count, datatype)?, source, tag, comm)? {
        // SAFETY: the program leaves the buffer alone during the call.
        Incoming { pattern: Some(pattern), buffer } => unsafe { message::receive_blocking(engine, pattern, buffer) },
        _ => FROM_NOBODY.into(),
    };
    conclude(outcome, Class::Receive, status)
}

#[inline(always)]
pub fn irecv<N: Int>(
    buf: Buffer,
    count: N,
    datatype: Datatype,
    source: i32,
    tag: i32,
    comm: Comm,
    request: Out<Request>,
) -> Result {
    let (origin, request) = (comm.get()?.handler.origin(), request.required()?);
    if let Some((engine, wanted, buffer, room)) = usual_receive(buf, count, datatype, source, tag, comm)
        && let Some(posted) = Request::posted(
            origin,
            wanted.0,
            // SAFETY: the program leaves the buffer alone until the receive is complete, and the request lasts as long.
            #[inline(always)]
            |completion| unsafe { message::direct::post(engine, wanted, buffer, room, completion) },
        )
    {
        return request.set(posted);
    }
    irecv_generally(buf, count.wide(), datatype, source, tag, comm, request)
}

#[inline(never)]
fn irecv_generally(
    buf: Buffer,
    count: i64,
    datatype: Datatype,
    source: i32,
    tag: i32,
    comm: Comm,
    request: Out<Request>,
) -> Result {
    let object = comm.get()?;
    let started = Incoming::new(buf.sink(count, datatype)?, source, tag, comm)?.start(object.comm()?.engine())?;
    request.set(Request::once(object.handler.origin(), Class::Receive, started))
}

pub fn recv_init<N: Int>(
    buf: Buffer,
    count: N,
    datatype: Datatype,
    source: i32,
    tag: i32,
    comm: Comm,
    request: Out<Request>,
) -> Result {
    let receive = Incoming::new(buf.sink(count, datatype)?, source, tag, comm)?;
    request.required()?.set(persistent(comm, Class::Receive, move |engine| receive.clone().start(engine))?)
}

/// Starts both halves of an exchange. The send goes first: it must be copied before a receive can replace it.
#[inline(always)]
fn exchange(engine: &Engine, send: &Outgoing, receive: Incoming, replace: bool) -> Result<[Started; 2]> {
    let sending = if replace { send.start_copy(engine)? } else { send.start(engine, Mode::Standard)? };
    Ok([sending, receive.start(engine)?])
}

#[inline(always)]
fn exchange_now(comm: Comm, send: &Outgoing, receive: Incoming, replace: bool, status: Out<Status>) -> Result {
    let engine = comm.comm()?.engine();
    let [sending, receiving] = exchange(engine, send, receive, replace)?;
    finish_receive(engine, receiving, status).and(finish_send(engine, sending))
}

fn exchange_later(comm: Comm, send: &Outgoing, receive: Incoming, replace: bool, request: Out<Request>) -> Result {
    let (object, request) = (comm.get()?, request.required()?);
    let [sending, receiving] = exchange(object.comm()?.engine(), send, receive, replace)?;
    request.set(Request::compound(object.handler.origin(), Compound { receive: Some(receiving), sends: vec![sending] }))
}

pub fn sendrecv<N: Int>(
    sendbuf: Input,
    sendcount: N,
    sendtype: Datatype,
    dest: i32,
    sendtag: i32,
    recvbuf: Buffer,
    recvcount: N,
    recvtype: Datatype,
    source: i32,
    recvtag: i32,
    comm: Comm,
    status: Out<Status>,
) -> Result {
    let send = Outgoing::new(sendbuf.source(sendcount, sendtype)?, dest, sendtag, comm)?;
    exchange_now(comm, &send, Incoming::new(recvbuf.sink(recvcount, recvtype)?, source, recvtag, comm)?, false, status)
}

pub fn isendrecv<N: Int>(
    sendbuf: Input,
    sendcount: N,
    sendtype: Datatype,
    dest: i32,
    sendtag: i32,
    recvbuf: Buffer,
    recvcount: N,
    recvtype: Datatype,
    source: i32,
    recvtag: i32,
    comm: Comm,
    request: Out<Request>,
) -> Result {
    let send = Outgoing::new(sendbuf.source(sendcount, sendtype)?, dest, sendtag, comm)?;
    exchange_later(
        comm,
        &send,
        Incoming::new(recvbuf.sink(recvcount, recvtype)?, source, recvtag, comm)?,
        false,
        request,
    )
}

pub fn sendrecv_replace<N: Int>(
    buf: Buffer,
    count: N,
    datatype: Datatype,
    dest: i32,
    sendtag: i32,
    source: i32,
    recvtag: i32,
    comm: Comm,
    status: Out<Status>,
) -> Result {
    let send = Outgoing::new(buf.source(count, datatype)?, dest, sendtag, comm)?;
    exchange_now(comm, &send, Incoming::new(buf.sink(count, datatype)?, source, recvtag, comm)?, true, status)
}

pub fn isendrecv_replace<N: Int>(
    buf: Buffer,
    count: N,
    datatype: Datatype,
    dest: i32,
    sendtag: i32,
    source: i32,
    recvtag: i32,
    comm: Comm,
    request: Out<Request>,
) -> Result {
    let send = Outgoing::new(buf.source(count, datatype)?, dest, sendtag, comm)?;
    exchange_later(comm, &send, Incoming::new(buf.sink(count, datatype)?, source, recvtag, comm)?, true, request)
}

/// Says whether there is a matching message.
fn look(source: i32, tag: i32, comm: Comm, wait: bool, status: Out<Status>) -> Result<bool> {
    let found = match pattern(source, tag, comm)? {
        Some(pattern) => message::probe(comm.comm()?.engine(), &pattern, wait)?,
        None => Some(FROM_NOBODY),
    };
    found.map_or(Ok(false), |found| status.report(found.into()).map(|()| true))
}

pub fn probe(source: i32, tag: i32, comm: Comm, status: Out<Status>) -> Result {
    match probe_directly(source, tag, comm) {
        Some(found) => status.report(found.into()),
        None => look(source, tag, comm, true, status).map(drop),
    }
}

/// The fast path. After `None`, [`look`] probes or reports the error.
#[inline(always)]
fn probe_directly(source: i32, tag: i32, comm: Comm) -> Option<engine::Status> {
    let comm = comm.comm().ok().filter(|_| tag >= 0 || tag == MPI_ANY_TAG)?;
    let peer = if source == MPI_ANY_SOURCE { None } else { Some(comm.peer(source.try_into().ok()?).ok()?) };
    message::direct::probe(comm.engine(), (peer, comm.context(), (tag >= 0).then_some(tag)))
}

pub fn iprobe(source: i32, tag: i32, comm: Comm, flag: Out<i32>, status: Out<Status>) -> Result {
    flag.set(look(source, tag, comm, false, status)?.into())
}

/// Takes a matching message, and says whether there was one.
fn take(source: i32, tag: i32, comm: Comm, wait: bool, out: Out<Message>, status: Out<Status>) -> Result<bool> {
    let Some(pattern) = pattern(source, tag, comm)? else {
        return out.set(MPI_MESSAGE_NO_PROC).and(status.report(FROM_NOBODY.into())).map(|()| true);
    };
    out.set(MPI_MESSAGE_NULL)?;
    let Some(matched) = message::take(comm.comm()?.engine(), &pattern, wait)? else { return Ok(false) };
    status.report(matched.status().into())?;
    out.create(MessageObject { matched: Mutex::new(Some(matched)), origin: comm.get()?.handler.origin() })?;
    Ok(true)
}

pub fn mprobe(source: i32, tag: i32, comm: Comm, message: Out<Message>, status: Out<Status>) -> Result {
    take(source, tag, comm, true, message, status).map(drop)
}

pub fn improbe(
    source: i32,
    tag: i32,
    comm: Comm,
    flag: Out<i32>,
    message: Out<Message>,
    status: Out<Status>,
) -> Result {
    flag.required()?.set(take(source, tag, comm, false, message, status)?.into())
}

pub fn imrecv<N: Int>(
    buf: Buffer,
    count: N,
    datatype: Datatype,
    message: InOut<Message>,
    request: Out<Request>,
) -> Result {
    let (object, request) = (message.get()?.get()?, request.required()?);
    let buffer = buf.sink(count, datatype).map_err(|failure| failure.on(Scope::Origin(object.origin)))?;
    let started = match lock(&object.matched).take() {
        // SAFETY: the program leaves a receive buffer alone until the receive is complete.
        Some(matched) => unsafe { message::receive_matched(process::engine()?, matched, buffer) },
        None => Started::Done(FROM_NOBODY),
    };
    request.set(Request::once(object.origin, Class::Receive, started))?;
    message.free()
}

pub fn mrecv<N: Int>(
    buf: Buffer,
    count: N,
    datatype: Datatype,
    message: InOut<Message>,
    status: Out<Status>,
) -> Result {
    let mut request = MPI_REQUEST_NULL;
    imrecv(buf, count, datatype, message, Out::to(&mut request))?;
    super::requests::wait(Out::to(&mut request), status)
}
