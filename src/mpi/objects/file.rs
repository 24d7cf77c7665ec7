//! Files, with their modes and hints in MPI's terms.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError, RwLock},
};

use super::{
    datatype::Ingredient,
    errhandler::Handler,
    file_request::FileRequest,
    info::{InfoObject, MEMORY_KINDS},
    kind::{Kind, kind},
    representation::Representation,
};
use crate::{
    ErrorKind,
    io::{self, Creation, Hints, Mode, Permission},
    mpi::{file_log, prelude::*},
};

/// The view as the program has given it.
#[derive(Clone)]
pub struct GivenView {
    pub etype: Ingredient,
    pub filetype: Ingredient,
    pub representation: Representation,
}

pub struct FileObject {
    /// Only `MPI_File_close` takes it out. The handle is valid while it does.
    file: RwLock<Option<io::File>>,
    pub path: PathBuf,
    /// The name and the mode as the program has given them.
    name: Vec<u8>,
    pub amode: i32,
    pub handler: Handler,
    pub view: Mutex<GivenView>,
    /// The split collective that has begun, and the call that ends it.
    pub split: Mutex<Option<(&'static str, FileRequest)>>,
}

impl Kind for FileKind {
    kind!(FileObject, "file", MPI_ERR_FILE, MPI_FILE_NULL, FileKind);
}

impl FileObject {
    pub fn make(file: io::File, name: &[u8], amode: i32, errhandler: Errhandler) -> Result<File> {
        let bytes = Ingredient::Predefined(MPI_BYTE);
        let handle = File::new(Self {
            path: file.path().into(),
            file: Some(file).into(),
            name: name.into(),
            amode,
            handler: Handler::new(MPI_ERRORS_RETURN),
            view: GivenView { etype: bytes.clone(), filetype: bytes, representation: Representation::Native }.into(),
            split: Mutex::new(None),
        });
        handle.get()?.handler.set(errhandler)?;
        handle.get()?.handler.register(Scope::File(handle));
        Ok(handle)
    }

    pub fn close(&self) -> Result {
        let file = self.file.write().unwrap_or_else(PoisonError::into_inner).take();
        Ok(file.ok_or_else(closed)?.close()?)
    }

    pub fn representation(&self) -> Representation {
        lock(&self.view).representation.clone()
    }

    /// The info object that reports `hints`.
    pub fn describe(&self, hints: Hints) -> InfoObject {
        let buffering = hints.buffering().map_or("automatic".into(), |always| always.to_string());
        let info = InfoObject::from_iter([MEMORY_KINDS, (BUFFERING, &buffering)]);
        for (key, &mut value) in numbers(&mut { hints }) {
            if value > 0 {
                info.set(key, value.to_string());
            }
        }
        if hints.permissions > 0 {
            info.set(PERMISSIONS, format!("{:04o}", hints.permissions));
        }
        if self.name.len() < MPI_MAX_INFO_VAL as usize {
            info.set("filename", &self.name);
        }
        info
    }
}

fn closed() -> Failure {
    failure!(MPI_ERR_FILE, "the file is being closed")
}

impl File {
    /// Runs `work` on the open file.
    pub fn with<R>(self, work: impl FnOnce(&io::File, &FileObject) -> Result<R>) -> Result<R> {
        file_log::flush();
        let object = self.get()?;
        let file = object.file.read().unwrap_or_else(PoisonError::into_inner);
        work(file.as_ref().ok_or_else(closed)?, object)
    }
}

/// Makes a collective call even if this rank's arguments are wrong, so that the other ranks fail too and do not wait.
pub fn together<T, R>(arguments: Result<T>, call: impl FnOnce(crate::Result<T>) -> crate::Result<R>) -> Result<R> {
    match arguments {
        Ok(arguments) => Ok(call(Ok(arguments))?),
        Err(failure) => {
            let _ = call(Err(crate::Error::new(ErrorKind::Argument, &failure)));
            Err(failure)
        }
    }
}

/// The path in a file name, which may start with a file system's name as it does for other MPI libraries.
pub fn path_of(name: &[u8]) -> &Path {
    let prefixes = ["ufs:", "nfs:", "lustre:", "gpfs:", "xfs:", "panfs:"];
    OsStr::from_bytes(prefixes.iter().find_map(|prefix| name.strip_prefix(prefix.as_bytes())).unwrap_or(name)).as_ref()
}

pub fn mode_of(amode: i32) -> Result<Mode> {
    let has = |bit: i32| amode & bit != 0;
    let optional = MPI_MODE_CREATE
        | MPI_MODE_EXCL
        | MPI_MODE_APPEND
        | MPI_MODE_SEQUENTIAL
        | MPI_MODE_DELETE_ON_CLOSE
        | MPI_MODE_UNIQUE_OPEN;
    let refuse = |rule: &str| Err(failure!(MPI_ERR_AMODE, "the access mode {amode:#x} is invalid: {rule}"));
    let permission = match amode & !optional {
        MPI_MODE_RDONLY if has(MPI_MODE_CREATE | MPI_MODE_EXCL) => {
            return refuse("MPI_MODE_RDONLY cannot create a file");
        }
        MPI_MODE_RDWR if has(MPI_MODE_SEQUENTIAL) => return refuse("a sequential file is either read or written"),
        MPI_MODE_RDONLY => Permission::Read,
        MPI_MODE_WRONLY => Permission::Write,
        MPI_MODE_RDWR => Permission::ReadWrite,
        _ => return refuse("it needs one of MPI_MODE_RDONLY, _WRONLY and _RDWR, and no unknown bit"),
    };
    let creation = match (has(MPI_MODE_CREATE), has(MPI_MODE_EXCL)) {
        (true, true) => Creation::Exclusive,
        (true, false) => Creation::IfMissing,
        (false, _) => Creation::Never,
    };
    let (append, sequential) = (has(MPI_MODE_APPEND), has(MPI_MODE_SEQUENTIAL));
    Ok(Mode { permission, creation, append, sequential, delete_on_close: has(MPI_MODE_DELETE_ON_CLOSE) })
}

const BUFFERING: &str = "collective_buffering";
const PERMISSIONS: &str = "file_perm";

/// The hints that are decimal numbers.
fn numbers(hints: &mut Hints) -> [(&'static str, &mut u64); 4] {
    [
        ("cb_nodes", &mut hints.aggregators),
        ("cb_buffer_size", &mut hints.buffer_size),
        ("striping_factor", &mut hints.striping_factor),
        ("striping_unit", &mut hints.striping_unit),
    ]
}

/// A value that makes no sense is ignored, as the standard allows.
pub fn hints_of(info: Info) -> Result<Hints> {
    let (info, mut hints) = (info.hints()?, Hints::default());
    let number =
        |key, radix| info.get(key).and_then(|value| u64::from_str_radix(value.trim(), radix).ok()).unwrap_or(0);
    numbers(&mut hints).into_iter().for_each(|(key, value)| *value = number(key, 10));
    hints.permissions = number(PERMISSIONS, 8);
    if let Some(value) = info.get(BUFFERING) {
        hints.set_buffering(value.trim().parse().ok());
    }
    Ok(hints)
}
