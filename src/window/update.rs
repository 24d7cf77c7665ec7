//! Accumulates as a CPU applies them, whether it is the target's or that of an origin that maps the memory.
//!
//! All of them on a window hold the target's mutex, or all are atomic instructions: see [`Atomicity`]. The choice never
//! depends on the call, so the two kinds never meet on one word.

#![allow(unsafe_code)]

use super::{
    control::Control,
    copy::copy,
    method::Atomicity,
    wire::{Head, Kind, Runs},
};
use crate::{
    Result,
    datatype::{Class, Datatype, Operator, Primitive, Reducer},
    error::{ensure, error},
};
use std::{
    ptr, slice,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
};

/// The packed operand, and the place for the old values or null.
#[derive(Clone, Copy)]
pub(super) struct Operands {
    pub operand: *const u8,
    pub result: *mut u8,
}

impl Operands {
    fn at(self, offset: usize) -> Self {
        let result = if self.result.is_null() { self.result } else { self.result.wrapping_add(offset) };
        Self { operand: self.operand.wrapping_add(offset), result }
    }
}

/// A change to one integer that a single instruction can make.
#[derive(Clone, Copy)]
pub(super) enum Change {
    Add,
    Swap,
    Keep,
    /// Swaps if the integer equals the one at this address.
    SwapIf(*const u8),
}

impl Change {
    #[inline(always)]
    pub fn of(operator: Operator) -> Option<Self> {
        match operator {
            Operator::Sum => Some(Self::Add),
            Operator::Replace => Some(Self::Swap),
            Operator::NoOp => Some(Self::Keep),
            _ => None,
        }
    }

    /// # Safety
    /// All pointers that the change uses, and the result, lead to a `T`. The caller holds the target's mutex.
    #[inline(always)]
    pub unsafe fn apply<T: Copy + PartialEq>(self, memory: *mut u8, io: Operands, add: impl Fn(T, T) -> T) {
        // SAFETY: by this function's contract.
        unsafe {
            let (read, word) = (|at: *const u8| at.cast::<T>().read_unaligned(), memory.cast::<T>());
            let before = read(memory);
            match self {
                Self::Add => word.write_unaligned(add(before, read(io.operand))),
                Self::Keep => {}
                Self::SwapIf(expected) if read(expected) != before => {}
                Self::Swap | Self::SwapIf(_) => word.write_unaligned(read(io.operand)),
            }
            io.result.cast::<T>().write_unaligned(before);
        }
    }

    /// Returns what the word held. All atomic accumulates are `SeqCst`, so all ranks see them in one order.
    ///
    /// # Safety
    /// All pointers that the change uses lead to a `u64`, and `memory` is aligned.
    #[inline(always)]
    pub unsafe fn apply_atomically(self, memory: *mut u8, operand: *const u8) -> u64 {
        // SAFETY: by this function's contract.
        unsafe {
            let (read, word) = (|at: *const u8| at.cast::<u64>().read_unaligned(), AtomicU64::from_ptr(memory.cast()));
            let (Ok(before) | Err(before)) = match self {
                Self::Add => Ok(word.fetch_add(read(operand), SeqCst)),
                Self::Swap => Ok(word.swap(read(operand), SeqCst)),
                Self::Keep => Ok(word.load(SeqCst)),
                Self::SwapIf(expected) => word.compare_exchange(read(expected), read(operand), SeqCst, SeqCst),
            };
            before
        }
    }
}

/// Visits the address, the packed offset and the length of each run.
#[inline]
pub(super) fn each_run(list: &[Runs], mut visit: impl FnMut(*mut u8, usize, usize)) {
    let mut done = 0;
    for runs in list {
        for address in runs.addresses() {
            visit(ptr::with_exposed_provenance_mut(address as usize), done, runs.len as usize);
            done += runs.len as usize;
        }
    }
}

/// A change to any number of elements of one kind.
pub(super) struct Update {
    /// `None` for a compare-and-swap of one element, whose operand is the new value and then the expected one.
    pub operator: Option<Operator>,
    pub primitive: Primitive,
    reducer: Reducer,
}

impl Update {
    #[inline]
    pub fn new(operator: Operator, primitive: Primitive) -> Result<Self> {
        let reducer = Reducer::new(&operator.into(), Datatype::of(primitive))?;
        Ok(Self { operator: Some(operator), primitive, reducer })
    }

    #[inline]
    pub fn compare_swap(primitive: Primitive) -> Result<Self> {
        let is_allowed = matches!(primitive.class(), Class::Signed | Class::Unsigned | Class::Logical | Class::Byte);
        ensure!(is_allowed, Datatype, "compare-and-swap takes integers, logicals and bytes, not {primitive:?}");
        Ok(Self { operator: None, ..Self::new(Operator::Replace, primitive)? })
    }

    pub fn head(&self, fetches: bool) -> Head {
        let mut head = Head::new(match self.operator {
            None => Kind::CompareSwap,
            Some(_) if fetches => Kind::GetAccumulate,
            Some(_) => Kind::Accumulate,
        });
        (head.mode, head.primitive) = (self.operator.map_or(0, Operator::code), self.primitive.code());
        head
    }

    pub fn from_head(head: &Head) -> Result<Self> {
        match (head.kind()?, Operator::from_code(head.mode), Primitive::from_code(head.primitive)) {
            (Kind::CompareSwap, _, Some(primitive)) => Self::compare_swap(primitive),
            (_, Some(operator), Some(primitive)) => Self::new(operator, primitive),
            _ => Err(error!(Internal, "an accumulate with an unknown operator or kind of element")),
        }
    }

    /// The bytes of the operand that goes with `len` bytes of the window.
    #[inline]
    pub fn operand_len(&self, len: usize) -> usize {
        match self.operator {
            Some(Operator::NoOp) => 0,
            Some(_) => len,
            None => 2 * len,
        }
    }

    /// Whether it suits a window that promises 8-byte integers.
    #[inline]
    pub fn is_on_integers(&self) -> bool {
        self.primitive.is_integer() && self.primitive.size() == 8
    }

    /// What an 8-byte element becomes.
    pub fn after(&self, operand: u64, mut element: u64) -> u64 {
        // SAFETY: both are one element of 8 bytes.
        unsafe { self.reducer.fold((&raw const operand).cast(), (&raw mut element).cast(), 8) };
        element
    }

    /// Changes a list of runs that holds whole elements. Returns false, and does nothing, if another CPU has the mutex.
    ///
    /// # Safety
    /// Each run is as [`Update::apply`] or [`Update::apply_atomically`] needs it, by the window's `atomicity`. A
    /// compare-and-swap has one run.
    pub unsafe fn try_list(&self, atomicity: Atomicity, control: Control, list: &[Runs], io: Operands) -> bool {
        // SAFETY: by this function's contract, and `packed` has the bytes of all runs.
        unsafe {
            if !atomicity.uses_mutex() {
                each_run(list, |memory, at, len| self.apply_atomically(memory, len, io.at(at)));
                true
            } else if list.iter().all(|runs| (runs.len as usize).is_multiple_of(self.primitive.size())) {
                control.try_alone(|| each_run(list, |memory, at, len| self.apply(memory, len, io.at(at))))
            } else {
                // Some elements have a gap inside, so they are changed in a packed copy.
                let mut packed = vec![0; list.iter().map(|runs| runs.bytes()).sum()];
                control.try_alone(|| {
                    each_run(list, |memory, at, len| copy(memory, packed.as_mut_ptr().add(at), len));
                    self.apply(packed.as_mut_ptr(), packed.len(), io);
                    if self.operator != Some(Operator::NoOp) {
                        each_run(list, |memory, at, len| copy(packed.as_ptr().add(at), memory, len));
                    }
                })
            }
        }
    }

    /// Changes one run, for a caller that holds the target's mutex.
    ///
    /// # Safety
    /// `memory`, and `result` unless null, hold `len > 0` bytes of whole elements. `operand` has its length for that.
    #[inline(always)]
    pub unsafe fn apply(&self, memory: *mut u8, len: usize, Operands { operand, result }: Operands) {
        // SAFETY: by this function's contract.
        unsafe {
            if !result.is_null() {
                copy(memory, result, len);
            }
            match self.operator {
                Some(Operator::NoOp) => {}
                Some(Operator::Replace) => copy(operand, memory, len),
                Some(_) => self.reducer.fold(operand, memory, len),
                None if slice::from_raw_parts(memory, len) == slice::from_raw_parts(operand.add(len), len) => {
                    copy(operand, memory, len);
                }
                None => {}
            }
        }
    }

    /// # Safety
    /// As for [`Update::apply`], and the elements are 8-byte integers that are aligned in `memory`.
    #[inline]
    pub unsafe fn apply_atomically(&self, memory: *mut u8, len: usize, io: Operands) {
        let change = self.operator.map_or(Some(Change::SwapIf(io.operand.wrapping_add(8))), Change::of);
        for at in (0..len).step_by(8) {
            let Operands { operand, result } = io.at(at);
            // SAFETY: by this function's contract.
            unsafe {
                let fold = |before| Some(self.after(operand.cast::<u64>().read_unaligned(), before));
                let (Ok(before) | Err(before)) = match change {
                    Some(change) => Ok(change.apply_atomically(memory.add(at), operand)),
                    None => AtomicU64::from_ptr(memory.add(at).cast()).fetch_update(SeqCst, SeqCst, fold),
                };
                if !result.is_null() {
                    result.cast::<u64>().write_unaligned(before);
                }
            }
        }
    }
}
