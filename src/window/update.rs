//! Accumulates as a CPU carries them out, be it a mapped origin's or the target's.
//!
//! All of them on one rank's memory run under its `BUSY` word, or all as atomics if the window promises 8-byte
//! integers. The choice never depends on a call, so the two never meet on one word.

use super::{
    control::Control,
    copy::copy,
    wire::{Head, Kind, Runs},
};
use crate::{
    Result,
    datatype::{Class, Datatype, Operator, Primitive, Reducer},
    error::{ensure, error},
};
use std::{
    ptr, slice,
    sync::atomic::{AtomicU64, Ordering},
};

/// A change to elements of one kind.
pub(super) struct Update {
    /// `None` for a compare-and-swap of one element, whose operand is the new value and then the expected one.
    pub operator: Option<Operator>,
    pub primitive: Primitive,
    reducer: Reducer,
}

/// Tells the address, the packed offset and the length of each run.
#[inline]
fn each(list: &[Runs], mut visit: impl FnMut(*mut u8, usize, usize)) {
    let mut done = 0;
    for runs in list {
        for address in runs.addresses() {
            visit(ptr::with_exposed_provenance_mut(address as usize), done, runs.len as usize);
            done += runs.len as usize;
        }
    }
}

/// # Safety
/// The runs are readable, and `packed` holds all their bytes.
pub(super) unsafe fn gather(list: &[Runs], packed: *mut u8) {
    // SAFETY: by this function's contract.
    each(list, |memory, at, len| unsafe { copy(memory, packed.add(at), len) });
}

/// # Safety
/// The runs are writable, and `packed` holds all their bytes.
pub(super) unsafe fn scatter(list: &[Runs], packed: *const u8) {
    // SAFETY: by this function's contract.
    each(list, |memory, at, len| unsafe { copy(packed.add(at), memory, len) });
}

impl Update {
    #[inline]
    pub fn new(operator: Operator, primitive: Primitive) -> Result<Self> {
        Ok(Self {
            operator: Some(operator),
            primitive,
            reducer: Reducer::new(&operator.into(), Datatype::of(primitive))?,
        })
    }

    #[inline]
    pub fn compare_swap(primitive: Primitive) -> Result<Self> {
        ensure!(
            matches!(primitive.class(), Class::Signed | Class::Unsigned | Class::Logical | Class::Byte),
            Datatype,
            "compare-and-swap takes integers, logicals and bytes, not {primitive:?}"
        );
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

    /// Changes one run, and copies what it held to `result` unless that is null. False if the memory is busy.
    ///
    /// # Safety
    /// `memory` and `result` hold `len > 0` bytes of whole elements, and `operand` its length for that. With `integers`
    /// they are 8-byte integers, aligned in `memory`.
    #[inline(always)]
    pub unsafe fn try_run(&self, domain: Domain, memory: *mut u8, len: usize, io: Operands) -> bool {
        // SAFETY: by this function's contract.
        unsafe {
            if domain.integers {
                self.atomically(memory, len, io);
                return true;
            }
            domain.control.try_alone(|| self.plainly(memory, len, io))
        }
    }

    /// As [`Update::try_run`], for a list of runs that holds whole elements.
    ///
    /// # Safety
    /// As for [`Update::try_run`]. A compare-and-swap has one run.
    pub unsafe fn try_list(&self, domain: Domain, list: &[Runs], io: Operands) -> bool {
        // SAFETY: by this function's contract.
        unsafe {
            if domain.integers {
                each(list, |memory, at, len| self.atomically(memory, len, io.at(at)));
                true
            } else if list.iter().all(|runs| (runs.len as usize).is_multiple_of(self.primitive.size())) {
                domain.control.try_alone(|| each(list, |memory, at, len| self.plainly(memory, len, io.at(at))))
            } else {
                let mut packed = vec![0; list.iter().map(|runs| runs.bytes()).sum()];
                domain.control.try_alone(|| {
                    gather(list, packed.as_mut_ptr());
                    self.plainly(packed.as_mut_ptr(), packed.len(), io);
                    if self.operator != Some(Operator::NoOp) {
                        scatter(list, packed.as_ptr());
                    }
                })
            }
        }
    }

    #[inline(always)]
    unsafe fn plainly(&self, memory: *mut u8, len: usize, Operands { operand, result }: Operands) {
        // SAFETY: the promise of `try_run`'s caller.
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

    #[inline]
    unsafe fn atomically(&self, memory: *mut u8, len: usize, Operands { operand, result }: Operands) {
        use Ordering::SeqCst;
        for at in (0..len).step_by(8) {
            // SAFETY: the promise of `try_run`'s caller. All updates are `SeqCst`, so all ranks see one order.
            unsafe {
                let word = AtomicU64::from_ptr(memory.add(at).cast());
                let value = |at| operand.add(at).cast::<u64>().read_unaligned();
                let (Ok(before) | Err(before)) = match self.operator {
                    Some(Operator::NoOp) => Ok(word.load(SeqCst)),
                    Some(Operator::Sum) => Ok(word.fetch_add(value(at), SeqCst)),
                    Some(_) => word.fetch_update(SeqCst, SeqCst, |before| Some(self.after(value(at), before))),
                    None => word.compare_exchange(value(8), value(0), SeqCst, SeqCst),
                };
                if !result.is_null() {
                    result.add(at).cast::<u64>().write_unaligned(before);
                }
            }
        }
    }
}

/// How CPUs keep out of each other's way on one rank's memory.
#[derive(Clone, Copy)]
pub(super) struct Domain {
    pub control: Control,
    pub integers: bool,
}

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
