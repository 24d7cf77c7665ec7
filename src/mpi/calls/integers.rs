//! Handles as integers.

use crate::mpi::prelude::*;

pub fn comm_toint(comm: Comm) -> i32 {
    comm.to_int()
}

pub fn comm_fromint(comm: i32) -> Comm {
    Handle::from_int(comm)
}

pub fn type_toint(datatype: Datatype) -> i32 {
    datatype.to_int()
}

pub fn type_fromint(datatype: i32) -> Datatype {
    Handle::from_int(datatype)
}

pub fn errhandler_toint(errhandler: Errhandler) -> i32 {
    errhandler.to_int()
}

pub fn errhandler_fromint(errhandler: i32) -> Errhandler {
    Handle::from_int(errhandler)
}

pub fn file_toint(file: File) -> i32 {
    file.to_int()
}

pub fn file_fromint(file: i32) -> File {
    Handle::from_int(file)
}

pub fn group_toint(group: Group) -> i32 {
    group.to_int()
}

pub fn group_fromint(group: i32) -> Group {
    Handle::from_int(group)
}

pub fn info_toint(info: Info) -> i32 {
    info.to_int()
}

pub fn info_fromint(info: i32) -> Info {
    Handle::from_int(info)
}

pub fn message_toint(message: Message) -> i32 {
    message.to_int()
}

pub fn message_fromint(message: i32) -> Message {
    Handle::from_int(message)
}

pub fn op_toint(op: Op) -> i32 {
    op.to_int()
}

pub fn op_fromint(op: i32) -> Op {
    Handle::from_int(op)
}

pub fn request_toint(request: Request) -> i32 {
    request.to_int()
}

pub fn request_fromint(request: i32) -> Request {
    Handle::from_int(request)
}

pub fn session_toint(session: Session) -> i32 {
    session.to_int()
}

pub fn session_fromint(session: i32) -> Session {
    Handle::from_int(session)
}

pub fn win_toint(win: Win) -> i32 {
    win.to_int()
}

pub fn win_fromint(win: i32) -> Win {
    Handle::from_int(win)
}
