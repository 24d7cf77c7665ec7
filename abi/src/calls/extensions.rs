//! Beyond MPI 5.0.

use partita::raw::partitioned::Next;

use crate::prelude::*;

/// Hands out an arrived partition, each once a round. After the last, *flag is true and *partition is MPI_UNDEFINED.
pub fn parrived_any(request: Request, partition: Out<i32>, flag: Out<i32>) -> Result {
    let (partition, flag) = (partition.required()?, flag.required()?);
    let next = match request == MPI_REQUEST_NULL {
        true => Next::Exhausted,
        false => request.with(|object| Ok(object.partitioned()?.as_receive()?.next(false)?))?,
    };
    flag.set((next != Next::NotYet).into())?;
    partition.set(if let Next::Partition(index) = next { index as i32 } else { MPI_UNDEFINED })
}

/// Gives a word per partition, and the round last started. Storing the round in a word marks its partition ready.
pub fn pready_flags(request: Request, flags: Out<Out<u64>>, round: Out<u64>) -> Result {
    request.with(|object| {
        let send = object.partitioned()?.as_send()?;
        flags.set(Out::at(send.flags()?.as_ptr().expose_provenance()))?;
        round.set(send.round())
    })
}
