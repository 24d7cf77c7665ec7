//! The operations that collectives combine elements with.

#![allow(unsafe_code)]

use super::{Number, number::sealed::Sealed};
use crate::{
    Result,
    datatype::{self, Datatype, Operator, Primitive, Reducer},
};
use bytemuck::Pod;
use std::{any::TypeId, fmt, marker::PhantomData};

/// An associative operation on elements.
///
/// The order in which the ranks' elements are combined depends only on the communicator and its hosts. So every rank gets
/// the same bits, run after run.
pub struct Reduction<T> {
    pub(super) reducer: Result<Reducer>,
    elements: PhantomData<fn(T) -> T>,
}

/// The kind of an element that is a [`Number`].
#[inline(always)]
pub(super) fn number_kind<T: 'static>() -> Option<Primitive> {
    macro_rules! among {
        ($($number:ty)*) => { None$(.or((TypeId::of::<T>() == TypeId::of::<$number>()).then_some(<$number>::PRIMITIVE)))* };
    }
    among!(i8 i16 i32 i64 isize u8 u16 u32 u64 usize f32 f64)
}

impl<T: Number> Reduction<T> {
    fn predefined(operator: Operator) -> Self {
        let reducer = Reducer::new(&operator.into(), Datatype::of(T::PRIMITIVE));
        Self { reducer: reducer.map(|reducer| reducer.exactly(Some(T::PRIMITIVE))), elements: PhantomData }
    }

    /// Adds. Integers wrap.
    pub fn sum() -> Self {
        Self::predefined(Operator::Sum)
    }

    /// Multiplies. Integers wrap.
    pub fn product() -> Self {
        Self::predefined(Operator::Product)
    }

    /// Keeps the least.
    pub fn min() -> Self {
        Self::predefined(Operator::Min)
    }

    /// Keeps the greatest.
    pub fn max() -> Self {
        Self::predefined(Operator::Max)
    }
}

impl<T: Pod> Reduction<T> {
    /// An operation of the program's own. It need not be commutative: its left operand comes from lower ranks.
    ///
    /// It runs on a thread of the program that tests, waits or polls, with no lock held, so it may block or call Partita. In a
    /// blocking collective that is the calling thread. If it panics, the collective fails.
    ///
    /// ```
    /// use partita::Reduction;
    ///
    /// let world = partita::init()?;
    /// // The least value, and the first rank that has it.
    /// let least = Reduction::new(|a: [u64; 2], b| if b[0] < a[0] { b } else { a });
    /// let mut best = [[7, world.rank() as u64]];
    /// world.allreduce(&mut best, least)?;
    /// assert_eq!(best, [[7, 0]]);
    /// # world.finalize()?;
    /// # Ok::<(), partita::Error>(())
    /// ```
    pub fn new(operation: impl Fn(T, T) -> T + Copy + Send + Sync + 'static) -> Self {
        let function = move |left: *const u8, right: *mut u8, count: usize| {
            for index in 0..count {
                // SAFETY: both point to `count` elements, and any bytes make a `T`.
                unsafe {
                    let (left, right) = (left.cast::<T>().add(index), right.cast::<T>().add(index));
                    right.write_unaligned(operation(left.read_unaligned(), right.read_unaligned()));
                }
            }
        };
        let element = Datatype::bytes().repeated(size_of::<T>());
        let reducer = element.and_then(|element| Reducer::new(&datatype::Reduction::user(function, false), &element));
        Self { reducer: reducer.map(|reducer| reducer.exactly(number_kind::<T>())), elements: PhantomData }
    }
}

impl<T> Clone for Reduction<T> {
    fn clone(&self) -> Self {
        Self { reducer: self.reducer.clone(), elements: PhantomData }
    }
}

impl<T> fmt::Debug for Reduction<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reduction").finish_non_exhaustive()
    }
}
