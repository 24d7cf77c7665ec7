//! Buffers that notice a write at the wrong time or place.

use partita::raw::datatype::{Datatype, Primitive, Sink, Source};
use std::cell::{Cell, RefCell};

const POISON: u8 = 0xee;
/// Poisoned bytes on each side of a buffer.
const GUARD: usize = 16;

/// Bytes that no other operation of a program has.
pub fn pattern(name: impl std::hash::Hash, len: usize) -> Vec<u8> {
    // The period is a prime, so that a piece in the wrong place differs.
    let mut period = [0; 251];
    let seed = std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, name);
    fastrand::Rng::with_seed(seed).fill(&mut period[..len.min(251)]);
    let mut bytes = period.repeat(len.div_ceil(251));
    bytes.truncate(len);
    bytes
}

/// The memory of all buffers of a job. It outlives the job, so that a failed operation may keep its buffer.
#[derive(Default)]
pub struct Memory(RefCell<Vec<Box<[Cell<u8>]>>>);

impl Memory {
    /// A poisoned buffer of `len` bytes, with a gap after each if it is `strided`.
    pub fn buffer(&self, len: usize, strided: bool) -> Buffer<'_> {
        let step = 1 + usize::from(strided);
        let mut all = self.0.borrow_mut();
        all.push(vec![Cell::new(POISON); len * step + 2 * GUARD].into());
        // SAFETY: the box is neither freed nor moved out of before `self` is dropped.
        let cells = unsafe { std::slice::from_raw_parts(all[all.len() - 1].as_ptr(), len * step + 2 * GUARD) };
        Buffer { cells: &cells[GUARD..cells.len() - GUARD], step }
    }

    pub fn assert_guards_hold(&self) {
        let holds = |cells: &[Cell<u8>]| is_poison(&cells[..GUARD]) && is_poison(&cells[cells.len() - GUARD..]);
        assert!(self.0.borrow().iter().all(|cells| holds(cells)), "a write went past the end of a buffer");
    }

    /// Every buffer is poisoned when its last operation has ended, so any other byte was written late or out of bounds.
    pub fn assert_untouched(&self) {
        let touched = self.0.borrow().iter().position(|cells| !is_poison(cells));
        assert_eq!(touched, None, "a buffer was written outside its operation");
    }
}

fn bytes(cells: &[Cell<u8>]) -> &[u8] {
    // SAFETY: callers only compare them, and nothing else runs meanwhile.
    unsafe { std::slice::from_raw_parts(cells.as_ptr().cast(), cells.len()) }
}

fn is_poison(cells: &[Cell<u8>]) -> bool {
    bytes(cells).chunks(256).all(|chunk| chunk == &[POISON; 256][..chunk.len()])
}

#[derive(Clone, Copy)]
pub struct Buffer<'a> {
    cells: &'a [Cell<u8>],
    step: usize,
}

impl Buffer<'_> {
    pub fn len(self) -> usize {
        self.cells.len() / self.step
    }

    pub fn part(self, start: usize, len: usize) -> Self {
        Self { cells: &self.cells[start * self.step..(start + len) * self.step], ..self }
    }

    pub fn as_ptr(self) -> *mut u8 {
        self.cells.as_ptr().cast_mut().cast()
    }

    /// The type of one byte and its gap.
    pub fn datatype(self) -> Datatype {
        let byte = Datatype::of(Primitive::U8);
        if self.step == 1 { byte.clone() } else { byte.resized(0, self.step as isize).unwrap() }
    }

    pub fn source(self) -> Source {
        // SAFETY: the memory outlives the job.
        unsafe { Source::new(self.as_ptr(), self.len(), &self.datatype()) }
    }

    pub fn sink(self) -> Sink {
        // SAFETY: as above.
        unsafe { Sink::new(self.as_ptr(), self.len(), &self.datatype()) }
    }

    pub fn fill(self, bytes: &[u8]) -> Self {
        assert_eq!(bytes.len(), self.len());
        match self.step {
            // SAFETY: the lengths are equal, and nothing else runs meanwhile.
            1 => unsafe { self.as_ptr().copy_from(bytes.as_ptr(), bytes.len()) },
            step => self.cells.iter().step_by(step).zip(bytes).for_each(|(cell, &byte)| cell.set(byte)),
        }
        self
    }

    /// Leaves the gaps as they are, for the last check to see.
    pub fn poison(self) {
        self.fill(&vec![POISON; self.len()]);
    }

    pub fn is_poisoned(self) -> bool {
        is_poison(self.cells)
    }

    #[track_caller]
    pub fn assert_holds(self, expected: &[u8], what: impl std::fmt::Display) {
        assert_eq!(expected.len(), self.len(), "{what}");
        if bytes(self.cells) == expected {
            return;
        }
        let wrong = self.cells.iter().step_by(self.step).zip(expected).position(|(cell, &byte)| cell.get() != byte);
        assert!(wrong.is_none(), "{what}: wrong data at byte {} of {}", wrong.unwrap(), self.len());
    }
}
