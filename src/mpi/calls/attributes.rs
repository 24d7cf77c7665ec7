//! Attributes and names.

use crate::mpi::{
    objects::attributes::{self, get_name, set_name},
    prelude::*,
};

pub fn comm_create_keyval(
    copy_fn: Callback<CommCopyAttrFunction>,
    delete_fn: Callback<CommDeleteAttrFunction>,
    keyval: Out<i32>,
    extra_state: Opaque,
) -> Result {
    keyval.required()?.set(attributes::create_key(copy_fn, delete_fn, extra_state))
}

pub fn comm_free_keyval(keyval: InOut<i32>) -> Result {
    attributes::free_key::<CommKind>(keyval)
}

pub fn comm_set_attr(comm: Comm, keyval: i32, value: Opaque) -> Result {
    attributes::set(comm, keyval, value)
}

pub fn comm_get_attr(comm: Comm, keyval: i32, value: OpaqueOut, flag: Out<i32>) -> Result {
    attributes::get(comm, keyval, value, flag)
}

pub fn comm_delete_attr(comm: Comm, keyval: i32) -> Result {
    attributes::delete(comm, keyval)
}

pub fn comm_set_name(comm: Comm, name: Text) -> Result {
    set_name(comm, name)
}

pub fn comm_get_name(comm: Comm, name: TextOut, resultlen: Out<i32>) -> Result {
    get_name(comm, name, resultlen)
}

pub fn type_create_keyval(
    copy_fn: Callback<TypeCopyAttrFunction>,
    delete_fn: Callback<TypeDeleteAttrFunction>,
    keyval: Out<i32>,
    extra_state: Opaque,
) -> Result {
    keyval.required()?.set(attributes::create_key(copy_fn, delete_fn, extra_state))
}

pub fn type_free_keyval(keyval: InOut<i32>) -> Result {
    attributes::free_key::<DatatypeKind>(keyval)
}

pub fn type_set_attr(datatype: Datatype, keyval: i32, value: Opaque) -> Result {
    attributes::set(datatype, keyval, value)
}

pub fn type_get_attr(datatype: Datatype, keyval: i32, value: OpaqueOut, flag: Out<i32>) -> Result {
    attributes::get(datatype, keyval, value, flag)
}

pub fn type_delete_attr(datatype: Datatype, keyval: i32) -> Result {
    attributes::delete(datatype, keyval)
}

pub fn type_set_name(datatype: Datatype, name: Text) -> Result {
    set_name(datatype, name)
}

pub fn type_get_name(datatype: Datatype, name: TextOut, resultlen: Out<i32>) -> Result {
    get_name(datatype, name, resultlen)
}

pub fn win_create_keyval(
    copy_fn: Callback<WinCopyAttrFunction>,
    delete_fn: Callback<WinDeleteAttrFunction>,
    keyval: Out<i32>,
    extra_state: Opaque,
) -> Result {
    keyval.required()?.set(attributes::create_key(copy_fn, delete_fn, extra_state))
}

pub fn win_free_keyval(keyval: InOut<i32>) -> Result {
    attributes::free_key::<WinKind>(keyval)
}

pub fn win_set_attr(win: Win, keyval: i32, value: Opaque) -> Result {
    attributes::set(win, keyval, value)
}

pub fn win_get_attr(win: Win, keyval: i32, value: OpaqueOut, flag: Out<i32>) -> Result {
    attributes::get(win, keyval, value, flag)
}

pub fn win_delete_attr(win: Win, keyval: i32) -> Result {
    attributes::delete(win, keyval)
}

pub fn win_set_name(win: Win, name: Text) -> Result {
    set_name(win, name)
}

pub fn win_get_name(win: Win, name: TextOut, resultlen: Out<i32>) -> Result {
    get_name(win, name, resultlen)
}

pub fn keyval_create(
    copy_fn: Callback<CopyFunction>,
    delete_fn: Callback<DeleteFunction>,
    keyval: Out<i32>,
    extra_state: Opaque,
) -> Result {
    comm_create_keyval(copy_fn, delete_fn, keyval, extra_state)
}

pub fn keyval_free(keyval: InOut<i32>) -> Result {
    comm_free_keyval(keyval)
}

pub fn attr_put(comm: Comm, keyval: i32, value: Opaque) -> Result {
    comm_set_attr(comm, keyval, value)
}

pub fn attr_get(comm: Comm, keyval: i32, value: OpaqueOut, flag: Out<i32>) -> Result {
    comm_get_attr(comm, keyval, value, flag)
}

pub fn attr_delete(comm: Comm, keyval: i32) -> Result {
    comm_delete_attr(comm, keyval)
}
