//! The operations that collectives combine elements with.

#![allow(unsafe_code)]

use super::{Data, Integer, Number, Shape, Summable, data, number::sealed::Sealed};
use crate::{
    Result,
    datatype::{self, Datatype, Operator, Primitive, Reducer},
};
use std::{any::TypeId, cmp::Ordering, fmt, marker::PhantomData, mem::offset_of};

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

impl<T: Summable> Reduction<T> {
    #[inline]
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
}

impl<T: Number> Reduction<T> {
    /// Keeps the least.
    pub fn min() -> Self {
        Self::predefined(Operator::Min)
    }

    /// Keeps the greatest.
    pub fn max() -> Self {
        Self::predefined(Operator::Max)
    }
}

impl<T: Integer> Reduction<T> {
    /// Keeps the bits that are set in all.
    pub fn bit_and() -> Self {
        Self::predefined(Operator::BitAnd)
    }

    /// Keeps the bits that are set in any.
    pub fn bit_or() -> Self {
        Self::predefined(Operator::BitOr)
    }

    /// Keeps the bits that are set in an odd number.
    pub fn bit_xor() -> Self {
        Self::predefined(Operator::BitXor)
    }

    /// Gives 0 if any is 0, and else something other than 0.
    pub fn logical_and() -> Self {
        Self::predefined(Operator::LogicalAnd)
    }

    /// Gives 0 if all are 0, and else something other than 0.
    pub fn logical_or() -> Self {
        Self::predefined(Operator::LogicalOr)
    }

    /// Gives 0 if an even number are not 0, and else something other than 0.
    pub fn logical_xor() -> Self {
        Self::predefined(Operator::LogicalXor)
    }
}

/// A value and where it is, such as a rank or a global index.
///
/// ```
/// use partita::{Located, Reduction};
///
/// let world = partita::init()?;
/// let own = Located { value: 1.5 - world.rank() as f64, location: world.rank() };
/// assert_eq!(world.allreduce_one(own, Reduction::max_location())?, Located { value: 1.5, location: 0 });
/// # world.finalize()?;
/// # Ok::<(), partita::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Located<T> {
    /// What is compared.
    pub value: T,
    /// Among equal values, the least location wins.
    pub location: usize,
}

// SAFETY: these are all its fields, and any bytes make each.
unsafe impl<T: Number> Data for Located<T> {
    const SHAPE: Shape = Shape::fields::<Self>(
        const { &[(offset_of!(Self, value), T::SHAPE), (offset_of!(Self, location), usize::SHAPE)] },
    );
}

/// These run as a closure from [`Reduction::new`] does. A NaN loses against every number.
impl<T: Number> Reduction<Located<T>> {
    /// Keeps the least value, with its location.
    pub fn min_location() -> Self {
        Self::keeping(Ordering::Less)
    }

    /// Keeps the greatest value, with its location.
    pub fn max_location() -> Self {
        Self::keeping(Ordering::Greater)
    }

    fn keeping(better: Ordering) -> Self {
        let is_nan = |it: Located<T>| it.value.partial_cmp(&it.value).is_none();
        Self::new(move |a, b| match b.value.partial_cmp(&a.value) {
            Some(order) if order == better => b,
            Some(Ordering::Less | Ordering::Greater) => a,
            _ => std::cmp::min_by_key(a, b, |&it| (is_nan(it), it.location)),
        })
    }
}

impl<T: Data> Reduction<T> {
    /// An operation of the program's own. It need not be commutative: its left operand comes from lower ranks.
    ///
    /// It runs on a thread of the program that tests, waits or polls, with no lock held, so it may block or call Partita. In a
    /// blocking collective that is the calling thread. If it panics, the collective fails.
    /// [`Communicator::allreduce_with`](crate::Communicator::allreduce_with) takes a closure that borrows.
    ///
    /// ```
    /// use partita::Reduction;
    ///
    /// let world = partita::init()?;
    /// let widest = Reduction::new(|a: [f64; 2], b| [a[0].min(b[0]), a[1].max(b[1])]);
    /// let own = world.rank() as f64;
    /// assert_eq!(world.allreduce_one([own, own + 1.0], widest)?, [0.0, world.size() as f64]);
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
        let reducer = Reducer::new(&datatype::Reduction::user(function, false), data::datatype::<T>());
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
