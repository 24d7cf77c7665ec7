//! Logs the first file error that the program has not looked at, because file errors return by default.
//!
//! `crate::io` logs a failed system call at once. A call that was refused for its arguments is held here, and logged at
//! the next file call or at the end, unless the program asks for its class or its text first. An open that only shows
//! whether a file exists is logged if the program goes on to use the handle.

use std::{
    path::Path,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use super::prelude::*;

struct Unseen {
    refusal: Option<(i32, String)>,
    failed_open: Option<String>,
    has_logged: bool,
}

static UNSEEN: Mutex<Unseen> = Mutex::new(Unseen { refusal: None, failed_open: None, has_logged: false });
/// Spares the calls that succeed the lock. It guards no data.
static MAY_HOLD: AtomicBool = AtomicBool::new(false);

/// Hears of a failure that returns to the program. `path` is that of the file, if it is open.
pub fn note(code: i32, message: &str, path: Option<&Path>) {
    flush();
    let mut unseen = lock(&UNSEEN);
    let message = match (code, path, &unseen.failed_open) {
        (MPI_ERR_NO_SUCH_FILE | MPI_ERR_FILE_EXISTS, ..) => return unseen.failed_open = Some(message.into()),
        // The rank that met these has logged them.
        (MPI_ERR_NO_SPACE | MPI_ERR_QUOTA, ..) => return,
        (MPI_ERR_FILE, _, Some(open)) => format!("{message}, after {open}"),
        (_, Some(path), _) if !message.contains(&format!("{path:?}")) => format!("{message} (file {path:?})"),
        _ => message.into(),
    };
    if !unseen.has_logged && !crate::io::has_logged() {
        unseen.refusal = Some((code, message));
        MAY_HOLD.store(true, Relaxed);
    }
}

/// The program has looked at an error code.
pub fn dismiss(code: i32) {
    if MAY_HOLD.load(Relaxed) {
        lock(&UNSEEN).refusal.take_if(|(held, _)| *held == code);
    }
}

/// Logs the refusal that is held.
pub fn flush() {
    if MAY_HOLD.load(Relaxed) {
        let mut unseen = lock(&UNSEEN);
        MAY_HOLD.store(false, Relaxed);
        if let Some((_, message)) = unseen.refusal.take() {
            unseen.has_logged = true;
            drop(unseen);
            log::warn!("{message}");
        }
    }
}
