//! Handles and statuses for Fortran.
//!
//! These calls are in MPI, but not in its standard ABI. A status has the same bytes in both languages.

use crate::mpi::prelude::*;

pub fn comm_c2f(comm: Comm) -> Fint {
    comm.to_int()
}

pub fn comm_f2c(comm: Fint) -> Comm {
    Handle::from_int(comm)
}

pub fn type_c2f(datatype: Datatype) -> Fint {
    datatype.to_int()
}

pub fn type_f2c(datatype: Fint) -> Datatype {
    Handle::from_int(datatype)
}

pub fn errhandler_c2f(errhandler: Errhandler) -> Fint {
    errhandler.to_int()
}

pub fn errhandler_f2c(errhandler: Fint) -> Errhandler {
    Handle::from_int(errhandler)
}

pub fn file_c2f(file: File) -> Fint {
    file.to_int()
}

pub fn file_f2c(file: Fint) -> File {
    Handle::from_int(file)
}

pub fn group_c2f(group: Group) -> Fint {
    group.to_int()
}

pub fn group_f2c(group: Fint) -> Group {
    Handle::from_int(group)
}

pub fn info_c2f(info: Info) -> Fint {
    info.to_int()
}

pub fn info_f2c(info: Fint) -> Info {
    Handle::from_int(info)
}

pub fn message_c2f(message: Message) -> Fint {
    message.to_int()
}

pub fn message_f2c(message: Fint) -> Message {
    Handle::from_int(message)
}

pub fn op_c2f(op: Op) -> Fint {
    op.to_int()
}

pub fn op_f2c(op: Fint) -> Op {
    Handle::from_int(op)
}

pub fn request_c2f(request: Request) -> Fint {
    request.to_int()
}

pub fn request_f2c(request: Fint) -> Request {
    Handle::from_int(request)
}

pub fn session_c2f(session: Session) -> Fint {
    session.to_int()
}

pub fn session_f2c(session: Fint) -> Session {
    Handle::from_int(session)
}

pub fn win_c2f(win: Win) -> Fint {
    win.to_int()
}

pub fn win_f2c(win: Fint) -> Win {
    Handle::from_int(win)
}

fn copy<From: Copy, To>(from: In<From>, to: Out<To>) -> Result {
    to.cast().set(from.cast::<Status>().get()?)
}

pub fn status_c2f(c_status: In<Status>, f_status: Out<Fint>) -> Result {
    copy(c_status, f_status)
}

pub fn status_f2c(f_status: In<Fint>, c_status: Out<Status>) -> Result {
    copy(f_status, c_status)
}

pub fn status_c2f08(c_status: In<Status>, f08_status: Out<F08Status>) -> Result {
    copy(c_status, f08_status)
}

pub fn status_f082c(f08_status: In<F08Status>, c_status: Out<Status>) -> Result {
    copy(f08_status, c_status)
}

pub fn status_f2f08(f_status: In<Fint>, f08_status: Out<F08Status>) -> Result {
    copy(f_status, f08_status)
}

pub fn status_f082f(f08_status: In<F08Status>, f_status: Out<Fint>) -> Result {
    copy(f08_status, f_status)
}
