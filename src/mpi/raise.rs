//! Takes a failure to the error handler of its scope, and stops panics before they reach the program.

use std::cell::RefCell;

use super::{
    error_codes, file_log,
    objects::{
        errhandler::{ErrhandlerObject, Handler},
        kind::Kind,
        op,
    },
    prelude::*,
};
use crate::runtime::Runtime;

/// The error handler of `MPI_FILE_NULL`.
static FILES: Handler = Handler::new(MPI_ERRORS_RETURN);

thread_local! {
    /// The codes that this thread's last failing call raised and returned, and its message.
    static LAST: RefCell<([i32; 2], String)> = const { RefCell::new(([MPI_SUCCESS; 2], String::new())) };
}

/// The message behind `code`, if this thread's last failing call raised it.
pub fn last_message(code: i32) -> Option<String> {
    let message =
        LAST.try_with(|last| Some(last.borrow().clone()).filter(|last| last.0.contains(&code) && code != MPI_SUCCESS));
    Some(message.ok()??.1)
}

impl Failure {
    /// Calls the error handler, and gives the code for `call` to return.
    ///
    /// The library holds no lock and owns nothing while the handler runs, so the handler may leave by `longjmp`.
    #[cold]
    #[inline(never)]
    pub fn raise(self, call: &str, scope: Scope) -> i32 {
        let (code, returned) = (self.code(), self.returned_code());
        if code == MPI_ERR_OP {
            op::rethrow();
        }
        let handler = stop_panics(call, move || {
            let message = format!("{call}: {self}");
            let scope = self.scope().unwrap_or(scope);
            let handler = choose(scope, code, &message);
            if let (Scope::File(file), ErrhandlerObject::Return) = (scope, handler.0) {
                file_log::note(code, &message, file.get().ok().map(|file| &*file.path));
            }
            // A thread that is ending has no storage left, and loses only the detail in `MPI_Error_string`.
            let _ = LAST.try_with(|last| last.replace(([code, returned], message)));
            handler
        });
        let left = handler.call(code);
        // As in MPICH, a file's handler may change the code that the call returns.
        if matches!(handler.0, ErrhandlerObject::File(_)) && returned == code { left } else { returned }
    }
}

/// Runs the body of `call`. A panic ends the job here, while an exception from the program's code unwinds on.
///
/// `catch_unwind` cannot tell the two apart: it aborts the process on an exception of another language.
#[inline(always)]
pub fn stop_panics<R>(call: &str, body: impl FnOnce() -> R) -> R {
    struct Guard<'a>(&'a str);

    impl Drop for Guard<'_> {
        #[inline(always)]
        fn drop(&mut self) {
            abort_if_panicking(self.0);
        }
    }

    let guard = Guard(call);
    let result = body();
    std::mem::forget(guard);
    result
}

#[cold]
#[inline(never)]
fn abort_if_panicking(call: &str) {
    if std::thread::panicking() {
        Runtime::abort(MPI_ERR_INTERN, &format!("{call}: a fault in Partita (MPI_ERR_INTERN)"));
    }
}

impl Scope {
    pub fn handler<'call>(self) -> Result<&'call Handler> {
        match self {
            Self::Comm(comm) => Ok(&comm.get()?.handler),
            Self::Win(win) => Ok(&win.get()?.handler),
            Self::Session(session) => Ok(&session.get()?.handler),
            Self::File(file) if file == MPI_FILE_NULL => Ok(&FILES),
            Self::File(file) => Ok(&file.get()?.handler),
            _ => Err(failure!(MPI_ERR_ARG, "the call has no object with an error handler")),
        }
    }

    /// Whether `errhandler` is predefined or made for this kind of object.
    pub fn check(self, errhandler: Errhandler) -> Result {
        use ErrhandlerObject as Made;
        let fits = matches!(
            (errhandler.get()?, self),
            (Made::Fatal | Made::Return, _)
                | (Made::Comm(_), Self::Comm(_))
                | (Made::File(_), Self::File(_))
                | (Made::Session(_), Self::Session(_))
                | (Made::Win(_), Self::Win(_))
        );
        ensure!(fits, MPI_ERR_ERRHANDLER, "the error handler was made for another kind of object");
        Ok(())
    }

    /// The handler, and the value of the handle to call it with.
    fn resolve(self) -> Chosen {
        let current = |handler: &Handler, handle| Some(Chosen(*handler.get().handle().get().ok()?, handle));
        let owned = |handle: usize| current(self.handler().ok()?, Some(handle));
        let found = match self {
            Self::Comm(comm) => owned(comm.value()),
            Self::Win(win) => owned(win.value()),
            Self::Session(session) => owned(session.value()),
            Self::File(file) if file.get().is_ok() => owned(file.value()),
            Self::File(_) => current(&FILES, None),
            Self::Given(errhandler) => errhandler.get().ok().map(|errhandler| Chosen(*errhandler, None)),
            Self::Origin(Origin(0)) => None,
            Self::Origin(origin) => Some(match origin.owner() {
                Some(owner) => owner.resolve(),
                None => Chosen(origin.last_handler(), None),
            }),
            // Since MPI 4.0 this is MPI_COMM_SELF. Older programs choose a handler for MPI_COMM_WORLD alone.
            Self::Process => Some(match MPI_COMM_SELF.get() {
                Ok(own) if own.handler.was_set() => Self::Comm(MPI_COMM_SELF).resolve(),
                Ok(_) if MPI_COMM_WORLD.get().is_ok() => Self::Comm(MPI_COMM_WORLD).resolve(),
                _ => Chosen(ErrhandlerObject::Fatal, None),
            }),
        };
        found.unwrap_or_else(|| Self::Process.resolve())
    }
}

/// An error handler that is ready to be called, with the value of the handle to pass to it.
#[derive(Clone, Copy)]
pub struct Chosen(ErrhandlerObject, Option<usize>);

/// Finds the handler of `scope`. If that is a fatal one, this ends the job with `message`.
pub fn choose(scope: Scope, code: i32, message: &str) -> Chosen {
    match scope.resolve() {
        Chosen(ErrhandlerObject::Fatal, _) => {
            let class = error_codes::class_of(code).filter(|class| (1..256).contains(class));
            Runtime::abort(class.unwrap_or(1), &format!("{message} ({})", error_codes::class_name(code)))
        }
        chosen => chosen,
    }
}

type HandlerOf<K> = fn(Code, Out<Handle<K>>, Out<i32>);

impl Chosen {
    /// Returns the code as the handler has left it.
    pub fn call(self, code: i32) -> i32 {
        match self.0 {
            ErrhandlerObject::Fatal | ErrhandlerObject::Return => code,
            ErrhandlerObject::Comm(function) => self.run(function, code),
            ErrhandlerObject::File(function) => self.run(function, code),
            ErrhandlerObject::Session(function) => self.run(function, code),
            ErrhandlerObject::Win(function) => self.run(function, code),
        }
    }

    fn run<K: Kind>(self, function: Function<HandlerOf<K>>, mut code: i32) -> i32 {
        (function.adapter)(function.code, Out::to(&mut self.1.map_or(K::NULL, Handle::at)), Out::to(&mut code));
        code
    }
}
