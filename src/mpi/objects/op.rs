//! Reduction operations.

mod exception;

use super::kind::{Kind, kind};
use crate::datatype::{Operator, Reducer, Reduction};
pub use exception::rethrow;

use crate::mpi::prelude::*;

#[derive(Clone, Copy)]
pub enum OpObject {
    Builtin(Operator),
    User { function: Function<UserFunction>, commutative: bool },
    LargeUser { function: Function<UserFunctionC>, commutative: bool },
}

/// The predefined operations, from `MPI_OP_NULL` on.
static PREDEFINED: [Option<OpObject>; 32] = {
    use Operator::*;
    let named = [
        (MPI_SUM, Sum),
        (MPI_MIN, Min),
        (MPI_MAX, Max),
        (MPI_PROD, Product),
        (MPI_BAND, BitAnd),
        (MPI_BOR, BitOr),
        (MPI_BXOR, BitXor),
        (MPI_LAND, LogicalAnd),
        (MPI_LOR, LogicalOr),
        (MPI_LXOR, LogicalXor),
        (MPI_MINLOC, MinLoc),
        (MPI_MAXLOC, MaxLoc),
        (MPI_REPLACE, Replace),
        (MPI_NO_OP, NoOp),
    ];
    let mut table = [None; 32];
    let mut index = 0;
    while index < named.len() {
        table[named[index].0.value() - MPI_OP_NULL.value()] = Some(OpObject::Builtin(named[index].1));
        index += 1;
    }
    table
};

impl Kind for OpKind {
    kind!(OpObject, "operation", MPI_ERR_OP, MPI_OP_NULL, OpKind);

    #[inline(always)]
    fn predefined(handle: Op) -> Option<&'static OpObject> {
        PREDEFINED.get(handle.value().wrapping_sub(MPI_OP_NULL.value()))?.as_ref()
    }
}

impl Op {
    /// The operation of a one-sided call.
    #[inline(always)]
    pub fn operator(self) -> Result<Operator> {
        match self.get()? {
            OpObject::Builtin(operator) => Ok(*operator),
            _ => Err(failure!(MPI_ERR_OP, "a one-sided call takes only predefined operations")),
        }
    }

    /// The operation of a reduction of elements of `datatype`.
    #[inline(always)]
    pub fn reduction(self, datatype: Datatype) -> Result<Reduction> {
        match *self.get()? {
            OpObject::Builtin(Operator::Replace | Operator::NoOp) => {
                Err(failure!(MPI_ERR_OP, "MPI_REPLACE and MPI_NO_OP are only for one-sided calls"))
            }
            OpObject::Builtin(operator) => Ok(operator.into()),
            OpObject::User { function, commutative } => user(function, commutative, datatype, i32::MAX as usize),
            OpObject::LargeUser { function, commutative } => user(function, commutative, datatype, usize::MAX),
        }
    }

    #[inline(always)]
    pub fn reducer(self, datatype: Datatype) -> Result<Reducer> {
        let reduction = match self.reduction(datatype)? {
            Reduction::User { function, commutative } => catching(function, commutative),
            builtin => builtin,
        };
        Ok(Reducer::new(&reduction, datatype.committed()?)?)
    }
}

/// Turns an exception from `function` into a failure of its collective. See [`rethrow`].
#[inline(never)]
fn catching(function: std::sync::Arc<crate::datatype::UserFunction>, commutative: bool) -> Reduction {
    let apply = move |input, inout, count| {
        if exception::catch(&mut || function(input, inout, count)) {
            // The collective catches this, and no panic message is printed.
            std::panic::resume_unwind(Box::new(()));
        }
    };
    Reduction::user(apply, commutative)
}

/// [`UserFunction`] or [`UserFunctionC`].
type UserFunctionOf<N> = fn(Code, Buffer, Buffer, Out<N>, Out<Datatype>);

/// A reduction that calls `function` on at most `most` elements at a time. It passes the program's own handle of the
/// datatype, and keeps that valid even if the program frees it.
#[inline(never)]
fn user<N: Int>(
    function: Function<UserFunctionOf<N>>,
    commutative: bool,
    datatype: Datatype,
    most: usize,
) -> Result<Reduction> {
    let (extent, datatype) = (datatype.layout()?.extent(), datatype.share()?);
    let apply = move |input: *const u8, inout: *mut u8, count: usize| {
        for done in (0..count).step_by(most) {
            let [input, inout] = [input.cast_mut(), inout].map(|base| Buffer(base).offset(done as isize * extent));
            let mut length = N::or_undefined(Some(most.min(count - done)));
            (function.adapter)(function.code, input, inout, Out::to(&mut length), Out::to(&mut datatype.handle()));
        }
    };
    Ok(Reduction::user(apply, commutative))
}
