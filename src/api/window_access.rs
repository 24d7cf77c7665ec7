//! Windows: put, get and the accumulates.

#![allow(unsafe_code)]

use super::{
    Layout, Number, Request, Window,
    data::{sink, source},
    message::Lent,
};
use crate::{
    Result,
    datatype::{Datatype, Operator, Sink, Source},
    profile::profiled,
    window::Place,
};
use bytemuck::Pod;

/// What an accumulate does with each element of the target. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Update {
    /// Adds the operand.
    Sum,
    /// Multiplies by the operand.
    Product,
    /// Keeps the lesser.
    Min,
    /// Keeps the greater.
    Max,
    /// Bitwise, for integers.
    BitAnd,
    /// Bitwise, for integers.
    BitOr,
    /// Bitwise, for integers.
    BitXor,
    /// Stores the operand.
    Replace,
    /// Ignores the operand, which makes a fetch an atomic load.
    Keep,
}

impl Update {
    #[inline]
    fn operator(self) -> Operator {
        match self {
            Self::Sum => Operator::Sum,
            Self::Product => Operator::Product,
            Self::Min => Operator::Min,
            Self::Max => Operator::Max,
            Self::BitAnd => Operator::BitAnd,
            Self::BitOr => Operator::BitOr,
            Self::BitXor => Operator::BitXor,
            Self::Replace => Operator::Replace,
            Self::Keep => Operator::NoOp,
        }
    }
}

/// # Put and get
///
/// A call that borrows a buffer returns once it is done with it, so a get waits for its data. The `start_` calls own
/// their buffers and do not wait. Written data is at the target after a flush or the end of the epoch.
///
/// ```
/// let world = partita::init()?;
/// let window = partita::Window::from_vec(&world, vec![world.rank() as u32; 4])?;
/// let lock = window.lock_all()?;
/// let gets = (0..world.size()).map(|rank| window.start_get(vec![0; 4], rank, 0));
/// for (rank, get) in gets.collect::<Result<Vec<_>, _>>()?.into_iter().enumerate() {
///     assert_eq!(get.wait()?, [rank as u32; 4]);
/// }
/// lock.unlock()?;
/// # world.finalize()?;
/// # Ok::<(), partita::Error>(())
/// ```
impl<T: Pod> Window<T> {
    #[inline]
    fn bytes(&self, like: &[T], target: usize, index: usize) -> Place<'static> {
        let displacement = self.displacement(index) as isize;
        Place { target, displacement, count: size_of_val(like), datatype: Datatype::bytes() }
    }

    /// Runs an operation on borrowed buffers until it has given them back. A failed one has too.
    #[inline]
    fn lend(&self, target: usize, start: impl FnOnce() -> Result<()>) -> Result<()> {
        let lent = Lent(&self.job);
        lent.end(self.access(target, start).and_then(|()| self.raw.finish_locally(target)))
    }

    /// Starts an operation on buffers that the request then owns.
    fn request<B: Send + 'static>(
        &self,
        target: usize,
        buffers: B,
        start: impl FnOnce() -> Result<()>,
    ) -> Result<Request<B>> {
        let lent = Lent(&self.job);
        let raw = lent.end(self.access(target, start).and_then(|()| self.raw.request(target)))?;
        Ok(Request::new(self.raw.engine(), raw, move |_| buffers))
    }

    /// Copies `data` to the elements of `target` from `index` on.
    #[inline]
    pub fn put(&self, data: &[T], target: usize, index: usize) -> Result<()> {
        profiled!("Window::put", Some(size_of_val(data)), self.put(data, target, index));
        // SAFETY: `lend` outlasts the operation.
        self.lend(target, || unsafe { self.raw.put(&source(data), self.bytes(data, target, index)) })
    }

    /// Fills `into` with the elements of `target` from `index` on.
    #[inline]
    pub fn get(&self, into: &mut [T], target: usize, index: usize) -> Result<()> {
        profiled!("Window::get", Some(size_of_val(into)), self.get(into, target, index));
        let place = self.bytes(into, target, index);
        // SAFETY: `lend` outlasts the operation.
        self.lend(target, || unsafe { self.raw.get(&sink(into), place) })
    }

    /// [`put`](Self::put) from the `chosen` elements of `data` to a `place` in the target's part.
    pub fn put_layout(&self, data: &[T], chosen: &Layout<T>, target: usize, place: &Layout<T>) -> Result<()> {
        profiled!("Window::put_layout", None, self.put_layout(data, chosen, target, place));
        // SAFETY: `lend` outlasts the operation.
        self.lend(target, || unsafe { self.raw.put(&chosen.source(data)?, place.in_window(target)) })
    }

    /// [`get`](Self::get) from a `place` in the target's part to the `chosen` elements of `into`.
    pub fn get_layout(&self, into: &mut [T], chosen: &Layout<T>, target: usize, place: &Layout<T>) -> Result<()> {
        profiled!("Window::get_layout", None, self.get_layout(into, chosen, target, place));
        // SAFETY: `lend` outlasts the operation.
        self.lend(target, || unsafe { self.raw.get(&chosen.sink(into)?, place.in_window(target)) })
    }

    /// Starts a [`put`](Self::put). The request gives `data` back.
    pub fn start_put(&self, data: Vec<T>, target: usize, index: usize) -> Result<Request<Vec<T>>>
    where
        T: Send,
    {
        profiled!("Window::start_put", Some(size_of_val(&data[..])), self.start_put(data, target, index));
        let (from, place) = (source(&data), self.bytes(&data, target, index));
        // SAFETY: the request owns the elements.
        self.request(target, data, || unsafe { self.raw.put(&from, place) })
    }

    /// Starts a [`get`](Self::get). The request gives `buffer` back, filled.
    pub fn start_get(&self, mut buffer: Vec<T>, target: usize, index: usize) -> Result<Request<Vec<T>>>
    where
        T: Send,
    {
        profiled!("Window::start_get", Some(size_of_val(&buffer[..])), self.start_get(buffer, target, index));
        let (place, into) = (self.bytes(&buffer, target, index), sink(&mut buffer));
        // SAFETY: the request owns the elements.
        self.request(target, buffer, || unsafe { self.raw.get(&into, place) })
    }
}

/// # Notified put
///
/// Each rank has 32 counters in a window, which start at 0 and only rise.
///
/// ```
/// let world = partita::init()?;
/// let window = partita::Window::<u32>::allocate(&world, 1)?;
/// let lock = window.lock_all()?;
/// window.put_notify(&[42], (world.rank() + 1) % world.size(), 0, 5)?;
/// window.wait_notifications(5, 1)?;
/// let mut landed = [0];
/// window.read(&mut landed, 0)?;
/// assert_eq!(landed, [42]);
/// lock.unlock()?;
/// # world.finalize()?;
/// # Ok::<(), partita::Error>(())
/// ```
impl<T: Pod> Window<T> {
    /// As [`put`](Self::put), and adds 1 to a `counter` of the target once the data is there. It needs no flush.
    pub fn put_notify(&self, data: &[T], target: usize, index: usize, counter: usize) -> Result<()> {
        profiled!("Window::put_notify", Some(size_of_val(data)), self.put_notify(data, target, index, counter));
        // SAFETY: `lend` outlasts the operation.
        self.lend(target, || unsafe { self.raw.put_notify(&source(data), self.bytes(data, target, index), counter) })
    }

    /// Makes progress, and returns the value of a counter of this rank. The data of that many puts is here.
    pub fn notifications(&self, counter: usize) -> Result<u64> {
        self.raw.notifications(counter)
    }

    /// Waits until a counter of this rank has reached `count`.
    pub fn wait_notifications(&self, counter: usize, count: u64) -> Result<()> {
        profiled!("Window::wait_notifications", None, self.wait_notifications(counter, count));
        self.raw.wait_notifications(counter, count)
    }
}

/// # Accumulates
///
/// They are atomic for each element against each other, and those of one rank on one element happen in order. One that
/// fetches waits for its result.
///
/// ```
/// use partita::{Update, Window};
///
/// let world = partita::init()?;
/// let sums = Window::<f32>::allocate(&world, 2)?;
/// sums.fence()?;
/// sums.accumulate(&[1.0, 0.5], 0, 0, Update::Sum)?;
/// sums.fence()?;
/// assert_eq!(sums.fetch_and_update(0.0, 0, 0, Update::Keep)?, world.size() as f32);
/// sums.fence()?;
/// # world.finalize()?;
/// # Ok::<(), partita::Error>(())
/// ```
impl<T: Number> Window<T> {
    #[inline]
    fn numbers(&self, count: usize, target: usize, index: usize) -> Place<'static> {
        Place { target, displacement: self.displacement(index) as isize, count, datatype: Datatype::of(T::PRIMITIVE) }
    }

    /// Updates the elements of `target` from `index` on with `data`.
    #[inline]
    pub fn accumulate(&self, data: &[T], target: usize, index: usize, update: Update) -> Result<()> {
        profiled!("Window::accumulate", Some(size_of_val(data)), self.accumulate(data, target, index, update));
        let place = self.numbers(data.len(), target, index);
        // SAFETY: `lend` outlasts the operation.
        self.lend(target, || unsafe { self.raw.accumulate(&source(data), place, update.operator()) })
    }

    /// Starts an [`accumulate`](Self::accumulate) whose request returns what the elements held before.
    pub fn start_fetch_and_update(
        &self,
        data: &[T],
        target: usize,
        index: usize,
        update: Update,
    ) -> Result<Request<Vec<T>>> {
        profiled!(
            "Window::start_fetch_and_update",
            Some(size_of_val(data)),
            self.start_fetch_and_update(data, target, index, update)
        );
        let mut before = vec![T::zeroed(); data.len()];
        let (from, into): (Source, Sink) = (source(data), sink(&mut before));
        let place = self.numbers(data.len(), target, index);
        // SAFETY: the request owns the results, and an accumulate copies its operand before it returns.
        self.request(target, before, || unsafe { self.raw.get_accumulate(&from, &into, place, update.operator()) })
    }

    /// Updates one element, and returns what it held before.
    #[inline]
    pub fn fetch_and_update(&self, value: T, target: usize, index: usize, update: Update) -> Result<T> {
        profiled!("Window::fetch_and_update", None, self.fetch_and_update(value, target, index, update));
        let (mut before, displacement) = (T::zeroed(), self.displacement(index) as isize);
        let (from, into) = ((&raw const value).cast(), (&raw mut before).cast());
        // SAFETY: each is one element, and `lend` outlasts the operation.
        self.lend(target, || unsafe {
            self.raw.fetch_and_op(from, into, T::PRIMITIVE, target, displacement, update.operator())
        })?;
        Ok(before)
    }

    /// Stores `new` in one integer if it holds `expected`, and returns what it held before.
    #[inline]
    pub fn compare_and_swap(&self, expected: T, new: T, target: usize, index: usize) -> Result<T> {
        profiled!("Window::compare_and_swap", None, self.compare_and_swap(expected, new, target, index));
        let (mut before, displacement) = (T::zeroed(), self.displacement(index) as isize);
        let (new, expected, into) = ((&raw const new).cast(), (&raw const expected).cast(), (&raw mut before).cast());
        // SAFETY: each is one element, and `lend` outlasts the operation.
        self.lend(target, || unsafe {
            self.raw.compare_and_swap(new, expected, into, T::PRIMITIVE, target, displacement)
        })?;
        Ok(before)
    }
}
