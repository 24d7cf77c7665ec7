//! Error handlers, and the choice of the one that hears of a failure.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use crate::{calls::errors, lifecycle, prelude::*};

#[derive(Clone, Copy)]
pub enum ErrhandlerObject {
    Fatal,
    Return,
    Comm(CommErrhandlerFunction),
    File(FileErrhandlerFunction),
    Session(SessionErrhandlerFunction),
    Win(WinErrhandlerFunction),
}

impl Kind for ErrhandlerObject {
    const NAME: &str = "error handler";
    const CLASS: i32 = MPI_ERR_ERRHANDLER;
    const NULL: Errhandler = MPI_ERRHANDLER_NULL;

    fn predefined(handle: Errhandler) -> Option<&'static Self> {
        // A job does not outlive any of its ranks, so to abort a communicator is to abort the job.
        if handle == MPI_ERRORS_ARE_FATAL || handle == MPI_ERRORS_ABORT {
            return Some(&Self::Fatal);
        }
        (handle == MPI_ERRORS_RETURN).then_some(&Self::Return)
    }
}

/// There are no files, but the null handle has an error handler.
pub enum FileObject {}

impl Kind for FileObject {
    const NAME: &str = "file";
    const CLASS: i32 = MPI_ERR_FILE;
    const NULL: File = MPI_FILE_NULL;
}

static FILES: Handler = Handler::new(MPI_ERRORS_RETURN);

/// Where a failure is raised.
#[derive(Clone, Copy)]
pub enum Scope {
    /// The call has no object with a handler.
    Process,
    Comm(Comm),
    File(File),
    Session(Session),
    Win(Win),
    /// The call was given a handler for the object that it failed to make.
    Given(Errhandler),
    /// The object that a request came from.
    Origin(Origin),
}

/// Names a communicator or a window without keeping it alive, so that a request needs no reference count.
///
/// It holds a serial number and, in the lowest bit, whether errors were fatal: that decides once the object is gone.
#[derive(Clone, Copy)]
pub struct Origin(u64);

impl Origin {
    pub const NONE: Self = Self(0);
}

/// The live objects that have a serial number.
static ORIGINS: Mutex<BTreeMap<u64, Scope>> = Mutex::new(BTreeMap::new());

/// The error handler of one object.
pub struct Handler {
    /// With whether the program chose it.
    current: Mutex<(Shared<ErrhandlerObject>, bool)>,
    /// An [`Origin`]. It guards no other data.
    origin: AtomicU64,
}

impl Handler {
    pub const fn new(predefined: Errhandler) -> Self {
        let fatal = predefined.value() != MPI_ERRORS_RETURN.value();
        Self { current: Mutex::new((Shared::constant(predefined), false)), origin: AtomicU64::new(fatal as u64) }
    }

    /// Makes the handler's owner, `scope`, known to the requests that will come from it.
    pub fn register(&self, scope: Scope) {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        let serial = SERIAL.fetch_add(1, Relaxed);
        self.origin.fetch_or(serial << 1, Relaxed);
        lock(&ORIGINS).insert(serial, scope);
    }

    #[inline(always)]
    pub fn origin(&self) -> Origin {
        Origin(self.origin.load(Relaxed))
    }

    pub fn get(&self) -> Shared<ErrhandlerObject> {
        lock(&self.current).0.clone()
    }

    pub fn set(&self, errhandler: Errhandler) -> Result {
        let fatal = matches!(errhandler.get()?, ErrhandlerObject::Fatal);
        let mut current = lock(&self.current);
        *current = (errhandler.share()?, true);
        self.origin.store(self.origin.load(Relaxed) & !1 | u64::from(fatal), Relaxed);
        Ok(())
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        lock(&ORIGINS).remove(&(*self.origin.get_mut() >> 1));
    }
}

impl Scope {
    pub fn handler<'call>(self) -> Result<&'call Handler> {
        match self {
            Self::Comm(comm) => Ok(&comm.get()?.handler),
            Self::Win(win) => Ok(&win.get()?.handler),
            Self::Session(session) => Ok(&session.get()?.handler),
            Self::File(file) if file == MPI_FILE_NULL => Ok(&FILES),
            _ => Err(failure!(MPI_ERR_FILE, "no file is open")),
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
    fn resolve(self) -> (Shared<ErrhandlerObject>, Option<usize>) {
        let constant = |fatal| (Shared::constant(if fatal { MPI_ERRORS_ARE_FATAL } else { MPI_ERRORS_RETURN }), None);
        let owned = |handle: usize| self.handler().ok().map(|handler| (handler.get(), Some(handle)));
        let found = match self {
            Self::Comm(comm) => owned(comm.value()),
            Self::Win(win) => owned(win.value()),
            Self::Session(session) => owned(session.value()),
            Self::File(_) => Some((FILES.get(), None)),
            Self::Given(errhandler) => errhandler.share().ok().map(|errhandler| (errhandler, None)),
            Self::Origin(Origin(0)) => None,
            Self::Origin(Origin(word)) => {
                let owner = lock(&ORIGINS).get(&(word >> 1)).copied();
                Some(owner.map_or_else(|| constant(word & 1 == 1), Self::resolve))
            }
            // Since MPI 4.0 this is MPI_COMM_SELF. Older programs choose a handler for MPI_COMM_WORLD alone.
            Self::Process => Some(match MPI_COMM_SELF.get() {
                Ok(own) if lock(&own.handler.current).1 => Self::Comm(MPI_COMM_SELF).resolve(),
                Ok(_) if MPI_COMM_WORLD.get().is_ok() => Self::Comm(MPI_COMM_WORLD).resolve(),
                _ => constant(true),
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
    let (errhandler, handle) = scope.resolve();
    match errhandler.handle().get() {
        Ok(ErrhandlerObject::Fatal) | Err(_) => {
            let class = errors::class_of(code).filter(|class| (1..256).contains(class));
            lifecycle::abort(class.unwrap_or(1), &format!("{message} ({})", errors::class_name(code)))
        }
        Ok(handler) => Chosen(*handler, handle),
    }
}

impl Chosen {
    pub fn call(self, code: i32) {
        match self.0 {
            ErrhandlerObject::Fatal | ErrhandlerObject::Return => {}
            ErrhandlerObject::Comm(function) => self.run(function, code),
            ErrhandlerObject::File(function) => self.run(function, code),
            ErrhandlerObject::Session(function) => self.run(function, code),
            ErrhandlerObject::Win(function) => self.run(function, code),
        }
    }

    fn run<T: Kind>(self, function: unsafe extern "C-unwind" fn(Out<Handle<T>>, Out<i32>, ...), mut code: i32) {
        // SAFETY: the program gave this function as an error handler, and both pointers are to locals.
        unsafe { function(Out::to(&mut self.1.map_or(T::NULL, Handle::at)), Out::to(&mut code)) }
    }
}
