//! Errors and error handlers.

use crate::mpi::{
    error_codes::{self, add, class_of, remove, unknown},
    file_log,
    objects::errhandler::ErrhandlerObject,
    prelude::*,
    raise,
};

pub fn error_class(errorcode: i32, errorclass: Out<i32>) -> Result {
    file_log::dismiss(errorcode);
    errorclass.set(class_of(errorcode).ok_or_else(|| unknown(errorcode))?)
}

/// The code of this thread's last failure is described with its cause.
pub fn error_string(errorcode: i32, string: TextOut, resultlen: Out<i32>) -> Result {
    file_log::dismiss(errorcode);
    let text = error_codes::text(errorcode, raise::last_message(errorcode).as_deref())?;
    resultlen.set(string.set(&text, MPI_MAX_ERROR_STRING)?)
}

pub fn add_error_class(errorclass: Out<i32>) -> Result {
    add(None, errorclass)
}

pub fn add_error_code(errorclass: i32, errorcode: Out<i32>) -> Result {
    ensure!(class_of(errorclass) == Some(errorclass), MPI_ERR_ARG, "{errorclass} is not an error class");
    add(Some(errorclass), errorcode)
}

pub fn add_error_string(errorcode: i32, string: Text) -> Result {
    error_codes::set_text(errorcode, Some(string.bytes()?))
}

pub fn remove_error_class(errorclass: i32) -> Result {
    remove(errorclass, true)
}

pub fn remove_error_code(errorcode: i32) -> Result {
    remove(errorcode, false)
}

pub fn remove_error_string(errorcode: i32) -> Result {
    error_codes::set_text(errorcode, None)
}

pub fn errhandler_free(errhandler: InOut<Errhandler>) -> Result {
    errhandler.free()
}

fn set(scope: Scope, errhandler: Errhandler) -> Result {
    scope.check(errhandler)?;
    scope.handler()?.set(errhandler)
}

fn get(scope: Scope, errhandler: Out<Errhandler>) -> Result {
    errhandler.required()?.set(scope.handler()?.get().into_handle())
}

fn call(scope: Scope, errorcode: i32) -> Result {
    scope.handler()?;
    raise::choose(scope, errorcode, "the program called the error handler").call(errorcode);
    Ok(())
}

pub fn comm_create_errhandler(function: Callback<CommErrhandlerFunction>, errhandler: Out<Errhandler>) -> Result {
    errhandler.create(ErrhandlerObject::Comm(function.required()?))
}

pub fn comm_set_errhandler(comm: Comm, errhandler: Errhandler) -> Result {
    set(Scope::Comm(comm), errhandler)
}

pub fn comm_get_errhandler(comm: Comm, errhandler: Out<Errhandler>) -> Result {
    get(Scope::Comm(comm), errhandler)
}

pub fn comm_call_errhandler(comm: Comm, errorcode: i32) -> Result {
    call(Scope::Comm(comm), errorcode)
}

pub fn win_create_errhandler(function: Callback<WinErrhandlerFunction>, errhandler: Out<Errhandler>) -> Result {
    errhandler.create(ErrhandlerObject::Win(function.required()?))
}

pub fn win_set_errhandler(win: Win, errhandler: Errhandler) -> Result {
    set(Scope::Win(win), errhandler)
}

pub fn win_get_errhandler(win: Win, errhandler: Out<Errhandler>) -> Result {
    get(Scope::Win(win), errhandler)
}

pub fn win_call_errhandler(win: Win, errorcode: i32) -> Result {
    call(Scope::Win(win), errorcode)
}

pub fn session_create_errhandler(function: Callback<SessionErrhandlerFunction>, errhandler: Out<Errhandler>) -> Result {
    errhandler.create(ErrhandlerObject::Session(function.required()?))
}

pub fn session_set_errhandler(session: Session, errhandler: Errhandler) -> Result {
    set(Scope::Session(session), errhandler)
}

pub fn session_get_errhandler(session: Session, errhandler: Out<Errhandler>) -> Result {
    get(Scope::Session(session), errhandler)
}

pub fn session_call_errhandler(session: Session, errorcode: i32) -> Result {
    call(Scope::Session(session), errorcode)
}

pub fn file_create_errhandler(function: Callback<FileErrhandlerFunction>, errhandler: Out<Errhandler>) -> Result {
    errhandler.create(ErrhandlerObject::File(function.required()?))
}

pub fn file_set_errhandler(file: File, errhandler: Errhandler) -> Result {
    set(Scope::File(file), errhandler)
}

pub fn file_get_errhandler(file: File, errhandler: Out<Errhandler>) -> Result {
    get(Scope::File(file), errhandler)
}

pub fn file_call_errhandler(file: File, errorcode: i32) -> Result {
    call(Scope::File(file), errorcode)
}
