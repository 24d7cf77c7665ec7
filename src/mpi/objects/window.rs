//! Windows.

#![allow(unsafe_code)]

use std::{
    cell::UnsafeCell,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use crate::window::{Flavor, Window};

use super::{
    attributes::{Labels, Owner},
    errhandler::Handler,
    info::{InfoObject, MEMORY_KINDS},
    kind::{Kind, kind},
};
use crate::mpi::prelude::*;

/// The info key that promises accumulates on 8-byte integers alone.
pub const INTEGERS_ONLY: &str = "partita_integers_only";

pub struct WinObject {
    /// Borrowed mutably only by `MPI_Win_free`.
    window: UnsafeCell<Window>,
    /// Set once the window is freed. If a delete callback then fails, the handle stays valid and may be freed again.
    is_freed: AtomicBool,
    pub handler: Handler,
    hints: InfoObject,
    labels: Labels,
    /// The predefined attributes, which the program reads in place.
    base: Buffer,
    size: isize,
    unit: i32,
    flavor: i32,
}

impl Kind for WinKind {
    kind!(WinObject, "window", MPI_ERR_WIN, MPI_WIN_NULL, WinKind);
}

impl Owner for WinKind {
    fn labels(object: &WinObject) -> &Labels {
        &object.labels
    }

    fn predefined_attribute(object: &WinObject, keyval: i32) -> Option<Option<Opaque>> {
        Some(Some(match keyval {
            MPI_WIN_BASE => object.base,
            MPI_WIN_SIZE => Opaque::of(&object.size),
            MPI_WIN_DISP_UNIT => Opaque::of(&object.unit),
            MPI_WIN_CREATE_FLAVOR => Opaque::of(&object.flavor),
            MPI_WIN_MODEL => Opaque::of(&MPI_WIN_UNIFIED),
            _ => return None,
        }))
    }

    fn default_name(handle: Win) -> &'static str {
        if handle == MPI_WIN_NULL { "MPI_WIN_NULL" } else { "" }
    }
}

impl WinObject {
    /// Makes the handle of a window whose own part is `size` bytes at `base`.
    pub fn make(window: Window, base: Buffer, size: usize, unit: usize, hints: &InfoObject) -> Result<Win> {
        let defaults = [
            ("no_locks", "false"),
            ("accumulate_ordering", "rar,raw,war,waw"),
            ("accumulate_ops", "same_op_no_op"),
            ("mpi_accumulate_granularity", "0"),
            ("same_size", "false"),
            ("same_disp_unit", "false"),
            ("alloc_shared_noncontig", "false"),
            MEMORY_KINDS,
        ];
        let flavor = match window.flavor() {
            Flavor::Created => MPI_WIN_FLAVOR_CREATE,
            Flavor::Allocated => MPI_WIN_FLAVOR_ALLOCATE,
            Flavor::Shared => MPI_WIN_FLAVOR_SHARED,
            Flavor::Dynamic => MPI_WIN_FLAVOR_DYNAMIC,
        };
        let handle = Win::new(Self {
            window: window.into(),
            is_freed: AtomicBool::new(false),
            handler: Handler::new(MPI_ERRORS_ARE_FATAL),
            hints: defaults.into_iter().collect(),
            labels: Labels::default(),
            base,
            size: size as isize,
            unit: Int::or_undefined(Some(unit)),
            flavor,
        });
        handle.get()?.hint(hints);
        handle.get()?.handler.register(Scope::Win(handle));
        Ok(handle)
    }

    #[inline(always)]
    pub fn window(&self) -> &Window {
        // SAFETY: the program makes no other call on a window while it frees it.
        unsafe { &*self.window.get() }
    }

    pub fn free(&self) -> Result {
        if !self.is_freed.load(Relaxed) {
            // SAFETY: as in `window`.
            unsafe { &mut *self.window.get() }.free()?;
            self.is_freed.store(true, Relaxed);
        }
        Ok(())
    }

    pub fn hint(&self, hints: &InfoObject) {
        self.hints.update(hints);
    }

    /// `partita_integers_only` is reported as it was when the window was made, since it cannot change.
    pub fn hints(&self) -> InfoObject {
        let hints = self.hints.clone();
        hints.set(INTEGERS_ONLY, self.window().has_integers_only().to_string());
        hints
    }
}

impl Win {
    #[inline(always)]
    pub fn window<'call>(self) -> Result<&'call Window> {
        Ok(self.get()?.window())
    }
}
