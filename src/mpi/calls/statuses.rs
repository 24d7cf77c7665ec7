//! Statuses.

use crate::mpi::prelude::*;

pub fn get_count<N: Int>(status: In<Status>, datatype: Datatype, count: Out<N>) -> Result {
    let (bytes, size) = (status.get()?.bytes(), datatype.layout()?.size());
    count.set(N::or_undefined(bytes.is_multiple_of(size).then(|| bytes / size.max(1))))
}

pub fn get_elements<N: Int>(status: In<Status>, datatype: Datatype, count: Out<N>) -> Result {
    count.set(N::or_undefined(datatype.layout()?.elements_in(status.get()?.bytes())))
}

pub fn get_elements_x(status: In<Status>, datatype: Datatype, count: Out<i64>) -> Result {
    get_elements(status, datatype, count)
}

pub fn status_set_elements<N: Int>(status: InOut<Status>, datatype: Datatype, count: N) -> Result {
    let bytes = datatype.layout()?.bytes_of_elements(count.count()?);
    let bytes = bytes.ok_or_else(|| failure!(MPI_ERR_COUNT, "{count} elements are more than 2^64 bytes"))?;
    status.update(|status| status.set_bytes(bytes))
}

pub fn status_set_elements_x(status: InOut<Status>, datatype: Datatype, count: i64) -> Result {
    status_set_elements(status, datatype, count)
}

pub fn test_cancelled(status: In<Status>, flag: Out<i32>) -> Result {
    flag.set(status.get()?.cancelled)
}

pub fn status_set_cancelled(status: InOut<Status>, flag: i32) -> Result {
    status.update(|status| status.cancelled = (flag != 0).into())
}

pub fn status_get_source(status: In<Status>, source: Out<i32>) -> Result {
    source.set(status.get()?.source)
}

pub fn status_set_source(status: InOut<Status>, source: i32) -> Result {
    status.update(|status| status.source = source)
}

pub fn status_get_tag(status: In<Status>, tag: Out<i32>) -> Result {
    tag.set(status.get()?.tag)
}

pub fn status_set_tag(status: InOut<Status>, tag: i32) -> Result {
    status.update(|status| status.tag = tag)
}

pub fn status_get_error(status: In<Status>, error: Out<i32>) -> Result {
    error.set(status.get()?.error)
}

pub fn status_set_error(status: InOut<Status>, error: i32) -> Result {
    status.update(|status| status.error = error)
}
