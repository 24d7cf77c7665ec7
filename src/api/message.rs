//! Tagged messages.

#![allow(unsafe_code)]

use std::mem::ManuallyDrop;

use super::data::{dense_bytes, is_dense, packed_size, sink, source, zeroed};
use super::{Communicator, Data, Layout, Request, Sender};
use crate::datatype::{Sink, Source};
use crate::error::error;
use crate::message::{self, Mode};
use crate::profile::profiled;
use crate::{Result, engine};

/// What is known of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The rank that sent it.
    pub source: usize,
    /// The tag that it was sent with.
    pub tag: i32,
    /// Its length in bytes, without the padding of its elements.
    pub bytes: usize,
}

impl Status {
    /// Its length in elements of `T`, unless it ends within one.
    pub fn count<T: Data>(&self) -> Option<usize> {
        self.bytes.is_multiple_of(packed_size::<T>()).then(|| self.bytes / packed_size::<T>().max(1))
    }

    pub(super) fn new(status: engine::Status) -> Self {
        Self { source: status.source as usize, tag: status.tag, bytes: status.bytes }
    }
}

/// Stands between an operation on a borrowed buffer and its end. Progress may run a program's reduction or waker, and a
/// panic in one must not free a buffer that is still in use.
pub(super) struct Lent<'a>(pub &'a crate::comm::Job);

impl Lent<'_> {
    pub fn end<T>(self, result: T) -> T {
        std::mem::forget(self);
        result
    }
}

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        self.0.abort(101, "a panic interrupted an operation that was using a borrowed buffer")
    }
}

/// # Messages
///
/// A receive takes the first message from the rank `from` with the `tag`; either may be [`Any`](crate::Any). Tags are
/// not negative. Messages from one rank that a receive could take arrive in the order in which they were sent. A message
/// may be shorter than the buffer. A longer one fills the buffer, and is an error of the kind
/// [`Truncated`](crate::ErrorKind::Truncated).
///
/// ```
/// let world = partita::init()?;
/// let next = (world.rank() + 1) % world.size();
/// let sent = world.start_send(vec![1u64, 2, 3], next, 7)?;
/// let mut buffer = [0u64; 8];
/// let status = world.receive(&mut buffer, partita::Any, 7)?;
/// assert_eq!(status.count::<u64>(), Some(3));
/// let reusable: Vec<u64> = sent.wait()?;
/// # world.finalize()?;
/// # Ok::<(), partita::Error>(())
/// ```
impl Communicator {
    /// Sends `data`. This may wait for the receive, so ranks that send to each other use [`exchange`](Self::exchange).
    #[inline]
    pub fn send<T: Data>(&self, data: &[T], to: usize, tag: i32) -> Result<()> {
        profiled!("Communicator::send", Some(size_of_val(data)), self.send(data, to, tag));
        if self.send_at_once(data, to, tag)? {
            return Ok(());
        }
        self.send_borrowed(&source(data), to, tag)
    }

    /// Waits for a message, and puts it at the start of `buffer`.
    #[inline]
    pub fn receive<T: Data>(&self, buffer: &mut [T], from: impl Sender, tag: impl Into<Option<i32>>) -> Result<Status> {
        profiled!("Communicator::receive", None, self.receive(buffer, from, tag));
        let (comm, from, tag) = (self.raw(), from.rank(), tag.into());
        if let Some(from) = from.filter(|_| is_dense::<T>() && tag.is_none_or(|tag| tag >= 0)) {
            let (wanted, room) = ((comm.peer(from)?, comm.context(), tag), size_of_val(buffer));
            // SAFETY: the buffer is borrowed alone, and any bytes make a `T`.
            let received = unsafe { message::direct::receive(comm.engine(), wanted, buffer.as_mut_ptr().cast(), room) };
            if let Some(status) = received {
                return Ok(Status::new(status));
            }
        }
        self.receive_borrowed(sink(buffer), from, tag)
    }

    /// Waits for a message of any length. One that is no whole number of elements is an error.
    pub fn receive_vec<T: Data>(&self, from: impl Sender, tag: impl Into<Option<i32>>) -> Result<(Vec<T>, Status)> {
        profiled!("Communicator::receive_vec", None, self.receive_vec(from, tag));
        let (engine, pattern) = (self.raw().engine(), self.raw().pattern(from.rank(), tag.into())?);
        let message = message::take(engine, &pattern, true)?.expect("a probe that waits finds a message");
        let (status, size) = (Status::new(message.status()), packed_size::<T>());
        let torn =
            || error!(Count, "the message {pattern} has {} bytes, which are no whole elements of {size}", status.bytes);
        // It is leaked if a panic leaves the receive running. Without room, the message is received into nothing.
        let mut data = ManuallyDrop::new(status.count::<T>().ok_or_else(torn).and_then(zeroed));
        let room = data.as_mut().map_or(Sink::empty(), |data| sink(data));
        // SAFETY: `data` outlives the receive.
        let received = unsafe { message::receive_matched(engine, message, room) }.wait(engine).into_result();
        let data = ManuallyDrop::into_inner(data)?;
        received.map(|_| (data, status))
    }

    /// Sends and receives at once, which cannot deadlock. Here `None` means no rank, as at the edge of a
    /// [`Grid`](crate::Grid): that half is left out.
    pub fn exchange<T: Data>(
        &self,
        data: &[T],
        to: impl Into<Option<usize>>,
        buffer: &mut [T],
        from: impl Into<Option<usize>>,
        tag: i32,
    ) -> Result<Option<Status>> {
        profiled!("Communicator::exchange", Some(size_of_val(data)), self.exchange(data, to, buffer, from, tag));
        let (to, from, engine) = (to.into(), from.into(), self.raw().engine());
        from.map(|from| self.raw().peer(from)).transpose()?;
        // SAFETY: `data` is borrowed until the wait below has ended.
        let sending = to.map(|to| unsafe { self.post_send(&source(data), to, tag) }).transpose()?;
        let lent = Lent(self.raw().job());
        let received = from.map(|from| self.receive(buffer, from, tag)).transpose();
        lent.end(sending.map(|request| request.wait(engine).into_result())).transpose().and(received)
    }

    /// Starts a send. The request gives `data` back.
    pub fn start_send<T: Data + Send>(&self, data: Vec<T>, to: usize, tag: i32) -> Result<Request<Vec<T>>> {
        profiled!("Communicator::start_send", Some(size_of_val(&data[..])), self.start_send(data, to, tag));
        if self.send_at_once(&data, to, tag)? {
            return Ok(Request::new(self.raw().engine(), engine::Request::DONE, move |_| data));
        }
        self.send_owned(&source(&data), data, to, tag)
    }

    /// Starts a receive. The request gives `buffer` back with its length unchanged, and the message at its start.
    /// Dropping the request leaves the message for the next receive.
    pub fn start_receive<T: Data + Send>(
        &self,
        mut buffer: Vec<T>,
        from: impl Sender,
        tag: impl Into<Option<i32>>,
    ) -> Result<Request<(Vec<T>, Status)>> {
        profiled!("Communicator::start_receive", None, self.start_receive(buffer, from, tag));
        self.receive_owned(sink(&mut buffer), buffer, from.rank(), tag.into())
    }

    /// Like [`send`](Self::send), for the elements that `layout` chooses.
    pub fn send_layout<T: Data>(&self, data: &[T], layout: &Layout<T>, to: usize, tag: i32) -> Result<()> {
        profiled!("Communicator::send_layout", None, self.send_layout(data, layout, to, tag));
        self.send_borrowed(&layout.source(data)?, to, tag)
    }

    /// Like [`receive`](Self::receive), into the elements that `layout` chooses.
    pub fn receive_layout<T: Data>(
        &self,
        buffer: &mut [T],
        layout: &Layout<T>,
        from: impl Sender,
        tag: impl Into<Option<i32>>,
    ) -> Result<Status> {
        profiled!("Communicator::receive_layout", None, self.receive_layout(buffer, layout, from, tag));
        self.receive_borrowed(layout.sink(buffer)?, from.rank(), tag.into())
    }

    /// Like [`start_send`](Self::start_send), for the elements that `layout` chooses.
    pub fn start_send_layout<T: Data + Send>(
        &self,
        data: Vec<T>,
        layout: &Layout<T>,
        to: usize,
        tag: i32,
    ) -> Result<Request<Vec<T>>> {
        profiled!("Communicator::start_send_layout", None, self.start_send_layout(data, layout, to, tag));
        self.send_owned(&layout.source(&data)?, data, to, tag)
    }

    /// Like [`start_receive`](Self::start_receive), into the elements that `layout` chooses.
    pub fn start_receive_layout<T: Data + Send>(
        &self,
        mut buffer: Vec<T>,
        layout: &Layout<T>,
        from: impl Sender,
        tag: impl Into<Option<i32>>,
    ) -> Result<Request<(Vec<T>, Status)>> {
        profiled!("Communicator::start_receive_layout", None, self.start_receive_layout(buffer, layout, from, tag));
        self.receive_owned(layout.sink(&mut buffer)?, buffer, from.rank(), tag.into())
    }

    /// The message that a receive would take now, if there is one. It stays where it is.
    pub fn probe(&self, from: impl Sender, tag: impl Into<Option<i32>>) -> Result<Option<Status>> {
        profiled!("Communicator::probe", None, self.probe(from, tag));
        Ok(message::probe(self.raw().engine(), &self.raw().pattern(from.rank(), tag.into())?, false)?.map(Status::new))
    }

    /// Starts a probe that ends when there is a message for such a receive. The message stays where it is.
    ///
    /// So a task or [`wait_any`](crate::wait_any) can wait for a message of unknown length, and then receive it.
    pub fn start_probe(&self, from: impl Sender, tag: impl Into<Option<i32>>) -> Result<Request<Status>> {
        profiled!("Communicator::start_probe", None, self.start_probe(from, tag));
        let (engine, pattern) = (self.raw().engine(), self.raw().pattern(from.rank(), tag.into())?);
        Ok(Request::new(engine, message::start_probe(engine, pattern), Status::new).cancelled_by_drop())
    }

    /// Tries the fast path for short messages to a local peer.
    #[inline(always)]
    fn send_at_once<T: Data>(&self, data: &[T], to: usize, tag: i32) -> Result<bool> {
        let (comm, Some(bytes)) = (self.raw(), dense_bytes(data)) else { return Ok(false) };
        Ok(message::direct::send(comm.engine(), comm.peer(to)?, comm.envelope(tag)?, bytes))
    }

    #[inline]
    pub(super) unsafe fn post_send(&self, data: &Source, to: usize, tag: i32) -> Result<engine::Request> {
        let comm = self.raw();
        // SAFETY: the caller lends the buffer until the request is done.
        unsafe { message::send(comm.engine(), comm.peer(to)?, comm.envelope(tag)?, data, Mode::Standard) }
    }

    #[inline]
    pub(super) unsafe fn post_receive(
        &self,
        buffer: Sink,
        from: Option<usize>,
        tag: Option<i32>,
    ) -> Result<engine::Request> {
        // SAFETY: the caller lends the buffer until the request is done.
        unsafe { message::receive(self.raw().engine(), self.raw().pattern(from, tag)?, buffer) }
    }

    #[inline]
    fn see_through(&self, post: impl FnOnce() -> Result<engine::Request>) -> Result<engine::Status> {
        let lent = Lent(self.raw().job());
        lent.end(post().and_then(|request| request.wait(self.raw().engine()).into_result()))
    }

    fn send_borrowed(&self, data: &Source, to: usize, tag: i32) -> Result<()> {
        // SAFETY: the caller's borrow outlasts the operation.
        self.see_through(|| unsafe { self.post_send(data, to, tag) }).map(drop)
    }

    fn receive_borrowed(&self, buffer: Sink, from: Option<usize>, tag: Option<i32>) -> Result<Status> {
        // SAFETY: the caller's borrow outlasts the operation.
        self.see_through(|| unsafe { self.post_receive(buffer, from, tag) }).map(Status::new)
    }

    fn send_owned<T: Send>(&self, data: &Source, owner: Vec<T>, to: usize, tag: i32) -> Result<Request<Vec<T>>> {
        let lent = Lent(self.raw().job());
        // SAFETY: the request keeps `owner`, whose elements do not move with it.
        let raw = lent.end(unsafe { self.post_send(data, to, tag) })?;
        Ok(Request::new(self.raw().engine(), raw, move |_| owner))
    }

    fn receive_owned<T: Send>(
        &self,
        buffer: Sink,
        owner: Vec<T>,
        from: Option<usize>,
        tag: Option<i32>,
    ) -> Result<Request<(Vec<T>, Status)>> {
        let (engine, pattern) = (self.raw().engine(), self.raw().pattern(from, tag)?);
        let lent = Lent(self.raw().job());
        // SAFETY: the request keeps `owner`, whose elements do not move with it.
        let (raw, returnable) = lent.end(unsafe { message::receive_returnable(engine, pattern, buffer) });
        // SAFETY: the two belong together.
        Ok(unsafe { Request::new(engine, raw, move |status| (owner, Status::new(status))).returnable(returnable) })
    }
}
