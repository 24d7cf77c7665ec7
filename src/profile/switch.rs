//! The one byte that calls test. It guards no data, so all accesses are relaxed.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

#[derive(Clone, Copy)]
pub(super) enum Use {
    Timing = 1,
    Events = 2,
    Forwarding = 4,
}

static USES: AtomicU8 = AtomicU8::new(0);

/// Whether calls are timed or forwarded, or events are kept.
#[inline(always)]
pub fn is_on() -> bool {
    USES.load(Relaxed) != 0
}

/// Sends every call of a front end to its slow path, where it forwards them to another copy of the library.
pub fn divert_calls() {
    set(Use::Forwarding, true);
}

#[inline(always)]
pub fn is_timing() -> bool {
    has(Use::Timing)
}

#[inline(always)]
pub(super) fn has(what: Use) -> bool {
    USES.load(Relaxed) & what as u8 != 0
}

pub(super) fn set(what: Use, is_on: bool) {
    if is_on {
        USES.fetch_or(what as u8, Relaxed);
    } else {
        USES.fetch_and(!(what as u8), Relaxed);
    }
}
