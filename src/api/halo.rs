//! Exchanges between parts of one array, set up once.

#![allow(unsafe_code)]

use super::{Communicator, Data, Layout};
use crate::{Result, error::ensure, profile::profiled};
use std::{
    fmt,
    marker::PhantomData,
    ops::{Index, Range},
};

/// The messages that fill the ghost cells of an array from its neighbours, straight from and into that array.
///
/// It holds no array, so it serves any with the same shape, such as both of a stencil's.
///
/// ```
/// let world = partita::init()?;
/// let line = world.grid([0], [true])?;
/// let (left, right) = line.shift(0, 1);
/// let mut halo = partita::Halo::new(&line);
/// halo.add(4..5, right, 0..1, left, 0)?;
/// halo.add(1..2, left, 5..6, right, 1)?;
///
/// let mut cells = [0, 1, 2, 3, 4, 0];
/// let sum: i32 = halo.exchange_while(&mut cells, |interior| interior[1..5].iter().sum())?;
/// assert_eq!((cells, sum), ([4, 1, 2, 3, 4, 1], 10));
/// # world.finalize()?;
/// # Ok::<(), partita::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Halo<'a, T> {
    communicator: &'a Communicator,
    sends: Vec<Part<T>>,
    receives: Vec<Part<T>>,
    /// The elements of all sends, and of all receives. No element is received twice, or both sent and received.
    sent: Runs,
    received: Runs,
}

#[derive(Clone, Debug)]
struct Part<T> {
    layout: Layout<T>,
    peer: usize,
    tag: i32,
}

/// A set of indices, as ranges that are in order and do not touch.
#[derive(Clone, Debug, Default)]
struct Runs(Vec<Range<usize>>);

impl Runs {
    fn with(&self, more: &[Range<usize>]) -> Self {
        let mut all = [&self.0, more].concat();
        all.sort_by_key(|run| run.start);
        all.dedup_by(|next, run| {
            let touches = next.start <= run.end;
            if touches {
                run.end = run.end.max(next.end);
            }
            touches
        });
        Self(all)
    }

    /// The first of its indices within `range`.
    #[inline]
    fn first_in(&self, range: &Range<usize>) -> Option<usize> {
        let run = self.0.get(self.0.partition_point(|run| run.end <= range.start))?;
        Some(run.start.max(range.start)).filter(|&index| index < range.end)
    }
}

impl<'a, T: Data> Halo<'a, T> {
    /// A halo without messages. It involves no other rank.
    pub fn new(communicator: &'a Communicator) -> Self {
        Self { communicator, sends: Vec::new(), receives: Vec::new(), sent: Runs::default(), received: Runs::default() }
    }

    /// Adds what [`Communicator::exchange`] would do with two parts of the array, each a range or a [`Layout`]. `None`
    /// for a rank leaves that half out.
    ///
    /// All messages travel at once, so an element that is received must be in no other part. To pass corners on, use one
    /// halo for each axis.
    pub fn add(
        &mut self,
        data: impl Into<Layout<T>>,
        to: impl Into<Option<usize>>,
        ghost: impl Into<Layout<T>>,
        from: impl Into<Option<usize>>,
        tag: i32,
    ) -> Result<()> {
        let part = |layout: Layout<T>, peer: Option<usize>| -> Result<_> {
            let Some(peer) = peer else { return Ok((None, Vec::new())) };
            self.communicator.raw().pattern(Some(peer), Some(tag))?;
            let runs = layout.runs();
            Ok((Some(Part { layout, peer, tag }), runs))
        };
        let ((send, outgoing), (receive, incoming)) = (part(data.into(), to.into())?, part(ghost.into(), from.into())?);
        let sent = self.sent.with(&outgoing);
        let clash = (outgoing.iter().chain(&incoming).find_map(|run| self.received.first_in(run)))
            .or_else(|| incoming.iter().find_map(|run| sent.first_in(run)));
        ensure!(
            clash.is_none(),
            Buffer,
            "element {} of the halo is received, and is in another part too",
            clash.unwrap_or(0)
        );
        (self.sent, self.received) = (sent, self.received.with(&incoming));
        self.sends.extend(send);
        self.receives.extend(receive);
        Ok(())
    }

    /// Sends and receives all parts of `array`.
    pub fn exchange(&self, array: &mut [T]) -> Result<()> {
        profiled!("Halo::exchange", None, self.exchange(array));
        self.exchange_while(array, |_| ())
    }

    /// As [`exchange`](Self::exchange), and runs `work` meanwhile, which may read all that is not being received.
    pub fn exchange_while<R>(&self, array: &mut [T], work: impl FnOnce(Interior<'_, T>) -> R) -> Result<R> {
        let (communicator, len, base) = (self.communicator, array.len(), array.as_mut_ptr());
        self.sends.iter().chain(&self.receives).try_for_each(|part| part.layout.check(len))?;
        communicator.scope(|scope| {
            // SAFETY: the array is borrowed alone until the scope has ended, and the parts lie within it. What is received
            // is in no other part, and the interior does not show it.
            unsafe {
                for Part { layout, peer, tag } in &self.receives {
                    scope.adopt(&communicator.post_receive(layout.sink_at(base), Some(*peer), Some(*tag))?);
                }
                for Part { layout, peer, tag } in &self.sends {
                    scope.adopt(&communicator.post_send(&layout.sink_at(base).into(), *peer, *tag)?);
                }
            }
            Ok(work(Interior { base, len, received: &self.received, array: PhantomData }))
        })
    }
}

/// An array during [`Halo::exchange_while`]. It is indexed like a slice, and panics for an element that is being received.
///
/// Each use searches the halo's parts, so take a row at a time.
#[derive(Clone, Copy)]
pub struct Interior<'a, T> {
    base: *const T,
    len: usize,
    received: &'a Runs,
    array: PhantomData<&'a [T]>,
}

// SAFETY: it gives only what a shared slice would.
unsafe impl<T: Sync> Send for Interior<'_, T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Sync> Sync for Interior<'_, T> {}

impl<T> Index<Range<usize>> for Interior<'_, T> {
    type Output = [T];

    #[track_caller]
    fn index(&self, range: Range<usize>) -> &[T] {
        assert!(range.start <= range.end && range.end <= self.len, "{range:?} is no range of {} elements", self.len);
        if let Some(index) = self.received.first_in(&range) {
            panic!("element {index} is being received");
        }
        // SAFETY: the elements lie in the array, and nothing writes them while it is lent.
        unsafe { std::slice::from_raw_parts(self.base.add(range.start), range.len()) }
    }
}

impl<T> Index<usize> for Interior<'_, T> {
    type Output = T;

    #[track_caller]
    fn index(&self, index: usize) -> &T {
        &self[index..index.saturating_add(1)][0]
    }
}

impl<T> fmt::Debug for Interior<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Interior").field("len", &self.len).finish_non_exhaustive()
    }
}
