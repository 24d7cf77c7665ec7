//! Reduction operations.

#![allow(unsafe_code)]

use crate::datatype::{self, Reduction};

use crate::mpi::{objects::op::OpObject, prelude::*};

pub fn op_create(user_fn: Callback<UserFunction>, commute: i32, op: Out<Op>) -> Result {
    op.create(OpObject::User { function: user_fn.required()?, commutative: commute != 0 })
}

pub fn op_create_c(user_fn: Callback<UserFunctionC>, commute: i32, op: Out<Op>) -> Result {
    op.create(OpObject::LargeUser { function: user_fn.required()?, commutative: commute != 0 })
}

pub fn op_free(op: InOut<Op>) -> Result {
    ensure!(!matches!(op.get()?.get()?, OpObject::Builtin(_)), MPI_ERR_OP, "a predefined operation cannot be freed");
    op.free()
}

pub fn op_commutative(op: Op, commute: Out<i32>) -> Result {
    commute.set(i32::from(match *op.get()? {
        OpObject::Builtin(operator) => Reduction::from(operator).is_commutative(),
        OpObject::User { commutative, .. } | OpObject::LargeUser { commutative, .. } => commutative,
    }))
}

pub fn reduce_local<N: Int>(inbuf: Input, inoutbuf: Buffer, count: N, datatype: Datatype, op: Op) -> Result {
    let (layout, count) = datatype.elements(count)?;
    inbuf.check(layout, count).and(inoutbuf.check(layout, count))?;
    let is_aliased = inbuf == inoutbuf && count > 0 && layout.size() > 0;
    ensure!(!is_aliased, MPI_ERR_BUFFER, "the two buffers are the same");
    let reduction = op.operator().map(Reduction::from).or_else(|_| op.reduction(datatype))?;
    // SAFETY: the program vouches for both buffers, and that they do not overlap.
    Ok(unsafe { datatype::reduce_local(inbuf.0, inoutbuf.0, count, layout, &reduction) }?)
}
