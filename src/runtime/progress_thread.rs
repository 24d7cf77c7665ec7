//! Starting and stopping the progress thread.

#![allow(unsafe_code)]

use crate::{Result, comm::Job, engine::Engine, error::error};
use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex, PoisonError},
    thread::JoinHandle,
};

/// The exit status of a Rust program that panics.
const PANICKED: i32 = 101;

#[derive(Default)]
pub(super) struct ProgressThread(Mutex<Option<JoinHandle<()>>>);

impl ProgressThread {
    /// Does nothing if the thread is running.
    pub fn start(&self, job: &Arc<Job>) -> Result<()> {
        let mut running = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if running.is_none() {
            let job = job.clone();
            let run = move || {
                if std::panic::catch_unwind(AssertUnwindSafe(|| job.engine().run_progress_thread())).is_err() {
                    job.abort(PANICKED, "the progress thread panicked");
                }
            };
            let thread = spawn_thread("partita-agent", run);
            *running = Some(thread.map_err(|cause| error!(Resources, "cannot start the progress thread: {cause}"))?);
        }
        Ok(())
    }

    pub fn stop(&self, engine: &Engine) {
        if let Some(thread) = self.0.lock().unwrap_or_else(PoisonError::into_inner).take() {
            engine.stop_progress_thread();
            // A panic there has aborted the job.
            let _ = thread.join();
        }
    }
}

/// Starts a thread of the library.
pub fn spawn_thread(name: &str, run: impl FnOnce() + Send + 'static) -> std::io::Result<JoinHandle<()>> {
    without_signals(|| std::thread::Builder::new().name(name.into()).spawn(run))
}

/// Runs `spawn` with every signal blocked, so that the new thread never runs the program's handlers.
fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    // SAFETY: both sets are local variables, and the mask is put back.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        spawned
    }
}
