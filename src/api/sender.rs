//! Whom a receive takes a message from.

use std::convert::Infallible;

/// Any rank, or any tag, in a receive or a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Any;

impl From<Any> for Option<i32> {
    fn from(_: Any) -> Self {
        None
    }
}

/// A rank, or [`Any`].
///
/// An `Option<usize>` is not one, because a neighbour that is missing at the edge of a grid must not match everyone's
/// messages. Only the word `None` itself is still taken for `Any`.
#[diagnostic::on_unimplemented(
    message = "a receive takes a message from a rank (`usize`) or from `partita::Any`, not from `{Self}`",
    note = "for a neighbour that may be missing, write `if let Some(rank) = neighbour`, or use `exchange` or a `Halo`"
)]
pub trait Sender: sealed::Sealed {}

pub(super) mod sealed {
    pub trait Sealed {
        /// `None` for any.
        fn rank(self) -> Option<usize>;
    }
}

impl Sender for usize {}
impl sealed::Sealed for usize {
    #[inline(always)]
    fn rank(self) -> Option<usize> {
        Some(self)
    }
}

impl Sender for Any {}
impl sealed::Sealed for Any {
    fn rank(self) -> Option<usize> {
        None
    }
}

#[diagnostic::do_not_recommend]
impl Sender for Option<Infallible> {}
impl sealed::Sealed for Option<Infallible> {
    fn rank(self) -> Option<usize> {
        None
    }
}
