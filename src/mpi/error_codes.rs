//! The predefined error classes, and the classes and codes that the program adds.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex,
        atomic::{AtomicI32, Ordering::Relaxed},
    },
};

use super::prelude::*;

macro_rules! classes {
    ($($class:ident $meaning:literal)*) => { &[$(($class, stringify!($class), $meaning)),*] };
}

const CLASSES: &[(i32, &str, &str)] = classes! {
    MPI_SUCCESS "no error"
    MPI_ERR_BUFFER "invalid buffer"
    MPI_ERR_COUNT "invalid count"
    MPI_ERR_TYPE "invalid datatype"
    MPI_ERR_TAG "invalid tag"
    MPI_ERR_COMM "invalid communicator"
    MPI_ERR_RANK "invalid rank"
    MPI_ERR_REQUEST "invalid request"
    MPI_ERR_ROOT "invalid root"
    MPI_ERR_GROUP "invalid group"
    MPI_ERR_OP "invalid operation"
    MPI_ERR_TOPOLOGY "invalid topology"
    MPI_ERR_DIMS "invalid dimensions"
    MPI_ERR_ARG "invalid argument"
    MPI_ERR_UNKNOWN "unknown error"
    MPI_ERR_TRUNCATE "the message is longer than the buffer"
    MPI_ERR_OTHER "an error of no other class"
    MPI_ERR_INTERN "a fault in the library"
    MPI_ERR_PENDING "the request is still pending"
    MPI_ERR_IN_STATUS "the error is in a status"
    MPI_ERR_ACCESS "permission denied"
    MPI_ERR_AMODE "invalid access mode"
    MPI_ERR_ASSERT "invalid assertion"
    MPI_ERR_BAD_FILE "invalid file name"
    MPI_ERR_BASE "invalid base address"
    MPI_ERR_CONVERSION "a conversion function failed"
    MPI_ERR_DISP "invalid displacement"
    MPI_ERR_DUP_DATAREP "the data representation exists already"
    MPI_ERR_FILE_EXISTS "the file exists"
    MPI_ERR_FILE_IN_USE "the file is in use"
    MPI_ERR_FILE "invalid file"
    MPI_ERR_INFO_KEY "invalid info key"
    MPI_ERR_INFO_NOKEY "no such info key"
    MPI_ERR_INFO_VALUE "invalid info value"
    MPI_ERR_INFO "invalid info object"
    MPI_ERR_IO "input or output failed"
    MPI_ERR_KEYVAL "invalid attribute key"
    MPI_ERR_LOCKTYPE "invalid lock type"
    MPI_ERR_NAME "no such service name"
    MPI_ERR_NO_MEM "out of memory"
    MPI_ERR_NOT_SAME "the ranks made different calls"
    MPI_ERR_NO_SPACE "out of space"
    MPI_ERR_NO_SUCH_FILE "no such file"
    MPI_ERR_PORT "invalid port name"
    MPI_ERR_QUOTA "quota exceeded"
    MPI_ERR_READ_ONLY "the file is read-only"
    MPI_ERR_RMA_ATTACH "the memory cannot be attached"
    MPI_ERR_RMA_CONFLICT "conflicting accesses to a window"
    MPI_ERR_RMA_RANGE "the access lies outside the window"
    MPI_ERR_RMA_SHARED "the memory cannot be shared"
    MPI_ERR_RMA_SYNC "the call breaks the rules of epochs"
    MPI_ERR_SERVICE "invalid service name"
    MPI_ERR_SIZE "invalid size"
    MPI_ERR_SPAWN "processes cannot be spawned"
    MPI_ERR_UNSUPPORTED_DATAREP "unsupported data representation"
    MPI_ERR_UNSUPPORTED_OPERATION "unsupported operation"
    MPI_ERR_WIN "invalid window"
    MPI_ERR_RMA_FLAVOR "the window is of the wrong flavour"
    MPI_ERR_PROC_ABORTED "a peer is lost"
    MPI_ERR_VALUE_TOO_LARGE "the value is too large for its type"
    MPI_ERR_SESSION "invalid session"
    MPI_ERR_ERRHANDLER "invalid error handler"
    MPI_ERR_ABI "ABI mismatch"
    MPI_T_ERR_CANNOT_INIT "the tool interface cannot start"
    MPI_T_ERR_NOT_ACCESSIBLE "not accessible now"
    MPI_T_ERR_NOT_INITIALIZED "the tool interface is not started"
    MPI_T_ERR_NOT_SUPPORTED "not supported"
    MPI_T_ERR_MEMORY "out of memory"
    MPI_T_ERR_INVALID "invalid use of the tool interface"
    MPI_T_ERR_INVALID_INDEX "invalid index"
    MPI_T_ERR_INVALID_ITEM "invalid item"
    MPI_T_ERR_INVALID_SESSION "invalid session"
    MPI_T_ERR_INVALID_HANDLE "invalid handle"
    MPI_T_ERR_INVALID_NAME "invalid name"
    MPI_T_ERR_OUT_OF_HANDLES "out of handles"
    MPI_T_ERR_OUT_OF_SESSIONS "out of sessions"
    MPI_T_ERR_CVAR_SET_NOT_NOW "the variable cannot be set now"
    MPI_T_ERR_CVAR_SET_NEVER "the variable cannot be set"
    MPI_T_ERR_PVAR_NO_WRITE "the variable cannot be written"
    MPI_T_ERR_PVAR_NO_STARTSTOP "the variable cannot be started or stopped"
    MPI_T_ERR_PVAR_NO_ATOMIC "the variable cannot be read and reset at once"
    MPI_ERR_LASTCODE "the last predefined error code"
};

/// The classes and codes that the program added. A class is its own class.
static ADDED: Mutex<BTreeMap<i32, Added>> = Mutex::new(BTreeMap::new());

/// How many codes each added class has. Changes under the lock of `ADDED`.
static CLASS_SIZES: Mutex<BTreeMap<i32, usize>> = Mutex::new(BTreeMap::new());

/// The attribute `MPI_LASTUSEDCODE`, which the program reads in place. Changes under the lock of `ADDED`.
pub static LAST_USED: AtomicI32 = AtomicI32::new(MPI_ERR_LASTCODE);

struct Added {
    class: i32,
    text: Option<Vec<u8>>,
}

fn predefined(code: i32) -> Option<&'static (i32, &'static str, &'static str)> {
    CLASSES.iter().find(|class| class.0 == code)
}

pub fn class_of(code: i32) -> Option<i32> {
    predefined(code).map(|_| code).or_else(|| Some(lock(&ADDED).get(&code)?.class))
}

pub fn class_name(code: i32) -> String {
    let name = predefined(code).map(|class| class.1.to_owned());
    let added = || Some(String::from_utf8_lossy(lock(&ADDED).get(&code)?.text.as_ref()?).into_owned());
    name.or_else(added).unwrap_or_else(|| format!("error code {code}"))
}

pub fn unknown(code: i32) -> Failure {
    failure!(MPI_ERR_ARG, "{code} is not an error code that this call can take")
}

fn change_added(change: impl FnOnce(&mut BTreeMap<i32, Added>, &mut BTreeMap<i32, usize>) -> Result) -> Result {
    let (mut added, mut sizes) = (lock(&ADDED), lock(&CLASS_SIZES));
    change(&mut added, &mut sizes)?;
    LAST_USED.store(sizes.last_key_value().map_or(MPI_ERR_LASTCODE, |(class, _)| *class), Relaxed);
    Ok(())
}

/// Adds a code of `class`, or else a new class.
pub fn add(class: Option<i32>, out: Out<i32>) -> Result {
    change_added(|added, sizes| {
        let code = added.last_key_value().map_or(MPI_ERR_LASTCODE, |(code, _)| *code) + 1;
        out.set(code)?;
        added.insert(code, Added { class: class.unwrap_or(code), text: None });
        match class {
            Some(class) => _ = sizes.entry(class).and_modify(|size| *size += 1),
            None => _ = sizes.insert(code, 0),
        }
        Ok(())
    })
}

pub fn remove(code: i32, is_class: bool) -> Result {
    change_added(|added, sizes| {
        let entry = added.get(&code).filter(|entry| (entry.class == code) == is_class).ok_or_else(|| unknown(code))?;
        ensure!(entry.text.is_none(), MPI_ERR_ARG, "error code {code} still has a string; remove that first");
        let is_empty = sizes.get(&code).is_none_or(|&size| size == 0);
        ensure!(is_empty, MPI_ERR_ARG, "error class {code} still has codes; remove those first");
        sizes.remove(&code);
        sizes.entry(entry.class).and_modify(|size| *size -= 1);
        added.remove(&code);
        Ok(())
    })
}

/// The error string of `code`. For a predefined code, `cause` replaces the general meaning.
pub fn text(code: i32, cause: Option<&str>) -> Result<Vec<u8>> {
    Ok(match predefined(code) {
        Some((_, name, meaning)) => format!("{name}: {}", cause.unwrap_or(meaning)).into_bytes(),
        None => lock(&ADDED).get(&code).ok_or_else(|| unknown(code))?.text.clone().unwrap_or_default(),
    })
}

/// Sets or removes the error string of a code that the program added.
pub fn set_text(code: i32, text: Option<&[u8]>) -> Result {
    lock(&ADDED).get_mut(&code).ok_or_else(|| unknown(code))?.text = text.map(Vec::from);
    Ok(())
}
