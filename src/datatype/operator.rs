//! The operations that a reduction can apply: MPI's predefined ones, and the program's own.

use std::{fmt, sync::Arc};

/// A predefined reduction. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Operator {
    Sum,
    Product,
    Min,
    Max,
    LogicalAnd,
    LogicalOr,
    LogicalXor,
    BitAnd,
    BitOr,
    BitXor,
    MinLoc,
    MaxLoc,
    /// Gives the left operand, so that `fold(origin, target)` replaces the target.
    Replace,
    /// Gives the right operand.
    NoOp,
}

impl Operator {
    /// Every operator, in the order of their codes.
    pub const ALL: &[Self] = {
        use Operator::*;
        &[
            Sum, Product, Min, Max, LogicalAnd, LogicalOr, LogicalXor, BitAnd, BitOr, BitXor, MinLoc, MaxLoc, Replace,
            NoOp,
        ]
    };

    /// The operator's number on the wire.
    #[inline]
    pub const fn code(self) -> u8 {
        self as u8
    }

    #[inline]
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code)).copied()
    }
}

/// Called as `(input, inout, count)`, on aligned elements in the datatype's own layout: `inout = input op inout`.
pub type UserFunction = dyn Fn(*const u8, *mut u8, usize) + Send + Sync;

/// An associative operation.
#[derive(Clone)]
pub enum Reduction {
    Builtin(Operator),
    User { function: Arc<UserFunction>, commutative: bool },
}

impl Reduction {
    pub fn user(function: impl Fn(*const u8, *mut u8, usize) + Send + Sync + 'static, commutative: bool) -> Self {
        Self::User { function: Arc::new(function), commutative }
    }

    #[inline]
    pub fn is_commutative(&self) -> bool {
        match self {
            Self::Builtin(operator) => !matches!(operator, Operator::Replace | Operator::NoOp),
            Self::User { commutative, .. } => *commutative,
        }
    }
}

impl From<Operator> for Reduction {
    fn from(operator: Operator) -> Self {
        Self::Builtin(operator)
    }
}

impl fmt::Debug for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Builtin(operator) => operator.fmt(f),
            Self::User { .. } => f.write_str("User"),
        }
    }
}
