//! Error handlers, and the choice of the one that hears of a failure.

use std::{
    collections::BTreeMap,
    mem::discriminant,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use crate::mpi::{calls::errors, lifecycle, prelude::*};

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
/// It holds a serial number and, in the lowest bits, the place of the object's handler in [`KNOWN`]: that handler hears of
/// a failure once the object is gone.
#[derive(Clone, Copy)]
pub struct Origin(u64);

impl Origin {
    pub const NONE: Self = Self(0);
}

const HANDLER_BITS: u32 = 16;
const HANDLER_MASK: u64 = (1 << HANDLER_BITS) - 1;

/// Each function that has been an object's handler, from place 2 on. Place 0 returns errors, and place 1 is fatal.
static KNOWN: Mutex<Vec<ErrhandlerObject>> = Mutex::new(Vec::new());

impl ErrhandlerObject {
    fn address(self) -> usize {
        match self {
            Self::Return => 0,
            Self::Fatal => 1,
            Self::Comm(function) => function as usize,
            Self::File(function) => function as usize,
            Self::Session(function) => function as usize,
            Self::Win(function) => function as usize,
        }
    }

    /// Past the last place, a function counts as returning errors.
    fn place(self) -> u64 {
        if let predefined @ 0..2 = self.address() {
            return predefined as u64;
        }
        let mut known = lock(&KNOWN);
        let is_same = |other: &Self| other.address() == self.address() && discriminant(other) == discriminant(&self);
        let index = known.iter().position(is_same).unwrap_or(known.len());
        if index as u64 + 2 > HANDLER_MASK {
            return 0;
        }
        if index == known.len() {
            known.push(self);
        }
        index as u64 + 2
    }

    fn at_place(place: u64) -> Self {
        match place {
            0 => Self::Return,
            1 => Self::Fatal,
            _ => lock(&KNOWN)[place as usize - 2],
        }
    }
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
        self.origin.fetch_or(serial << HANDLER_BITS, Relaxed);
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
        let place = errhandler.get()?.place();
        let mut current = lock(&self.current);
        *current = (errhandler.share()?, true);
        self.origin.store(self.origin.load(Relaxed) & !HANDLER_MASK | place, Relaxed);
        Ok(())
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        lock(&ORIGINS).remove(&(*self.origin.get_mut() >> HANDLER_BITS));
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
    fn resolve(self) -> Chosen {
        let current = |handler: &Handler, handle| Some(Chosen(*handler.get().handle().get().ok()?, handle));
        let owned = |handle: usize| current(self.handler().ok()?, Some(handle));
        let found = match self {
            Self::Comm(comm) => owned(comm.value()),
            Self::Win(win) => owned(win.value()),
            Self::Session(session) => owned(session.value()),
            Self::File(_) => current(&FILES, None),
            Self::Given(errhandler) => errhandler.get().ok().map(|errhandler| Chosen(*errhandler, None)),
            Self::Origin(Origin(0)) => None,
            Self::Origin(Origin(word)) => {
                let owner = lock(&ORIGINS).get(&(word >> HANDLER_BITS)).copied();
                Some(owner.map_or_else(|| Chosen(ErrhandlerObject::at_place(word & HANDLER_MASK), None), Self::resolve))
            }
            // Since MPI 4.0 this is MPI_COMM_SELF. Older programs choose a handler for MPI_COMM_WORLD alone.
            Self::Process => Some(match MPI_COMM_SELF.get() {
                Ok(own) if lock(&own.handler.current).1 => Self::Comm(MPI_COMM_SELF).resolve(),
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
            let class = errors::class_of(code).filter(|class| (1..256).contains(class));
            lifecycle::abort(class.unwrap_or(1), &format!("{message} ({})", errors::class_name(code)))
        }
        chosen => chosen,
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
