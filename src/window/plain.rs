//! The accesses that programs make most: bytes without gaps, and one integer of a counter or a flag.
//!
//! They need no datatype and no reduction. On a mapped target they are inlined and take no lock of the engine. Whatever
//! fails a check here goes to [`super::access`], which finds the reason.

use super::{
    Epoch, Place, Target, Window,
    copy::copy,
    link::Link,
    transfer::{SHORT, transfer},
    update::Operands,
};
use crate::{
    Result,
    datatype::{Datatype, Operator, Primitive, Sink, Source},
    engine::Worker,
    fabric::Local,
};
use std::sync::atomic::{AtomicU64, Ordering};

/// What an integer of 4 or 8 bytes becomes.
#[derive(Clone, Copy)]
pub(super) enum Change {
    Add,
    Swap,
    Keep,
    /// Swaps if it equals the integer there.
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
    /// All pointers that the change uses lead to a `T`, and no other accumulate runs on `memory`.
    #[inline(always)]
    unsafe fn apply<T: Copy + PartialEq>(self, memory: *mut u8, io: Operands, add: impl Fn(T, T) -> T) {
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

    /// # Safety
    /// All pointers that the change uses lead to a `u64`.
    #[inline(always)]
    unsafe fn apply_atomically(self, word: &AtomicU64, io: Operands) {
        use Ordering::SeqCst;
        // SAFETY: by this function's contract. All updates are `SeqCst`, so all ranks see one order.
        unsafe {
            let read = |at: *const u8| at.cast::<u64>().read_unaligned();
            let (Ok(before) | Err(before)) = match self {
                Self::Add => Ok(word.fetch_add(read(io.operand), SeqCst)),
                Self::Swap => Ok(word.swap(read(io.operand), SeqCst)),
                Self::Keep => Ok(word.load(SeqCst)),
                Self::SwapIf(expected) => word.compare_exchange(read(expected), read(io.operand), SeqCst, SeqCst),
            };
            io.result.cast::<u64>().write_unaligned(before);
        }
    }
}

impl Window {
    /// The target, if an epoch allows access to it.
    #[inline(always)]
    pub(super) fn accessible(&self, index: usize) -> Option<&Target> {
        let target = self.members.targets.get(index)?;
        match self.everyone.get() {
            everyone if everyone.allows_access() || target.epoch().allows_access() => {}
            Epoch::Fenced if self.everyone.replace(Epoch::Fenced, Epoch::Fence) => {}
            // Another thread has just made the first access, or has begun another epoch.
            Epoch::Fenced if matches!(self.everyone.get(), Epoch::Fence | Epoch::Fencing | Epoch::Fenced) => {}
            _ => return None,
        }
        Some(target)
    }

    /// The offset of `len > 0` bytes, if they lie in the target's part and may be accessed.
    #[inline(always)]
    fn offset(&self, index: usize, displacement: isize, len: usize) -> Option<(&Target, usize)> {
        let target = self.accessible(index)?;
        let start = (displacement as u64).checked_mul(target.card.unit)?;
        ((len as u64).wrapping_sub(1) < target.card.size.checked_sub(start)?).then_some((target, start as usize))
    }

    /// The address of such bytes, if they are mapped.
    #[inline(always)]
    pub(super) fn mapped(&self, index: usize, displacement: isize, len: usize) -> Option<(&Target, *mut u8)> {
        let (target, start) = self.offset(index, displacement, len)?;
        let data = target.data();
        (!data.is_null()).then(|| (target, data.wrapping_add(start)))
    }

    /// [`Window::put`] of `len` bytes without gaps on either side.
    ///
    /// # Safety
    /// As there.
    #[inline(always)]
    pub unsafe fn put_bytes(&self, from: *const u8, len: usize, target: usize, displacement: isize) -> Result<()> {
        // SAFETY: by this function's contract, and mapped bytes are checked.
        unsafe {
            match self.mapped(target, displacement, len) {
                Some((_, memory)) => copy(from, memory, len),
                None => return self.move_bytes::<true>(from.cast_mut(), len, target, displacement),
            }
        }
        Ok(())
    }

    /// [`Window::get`] of `len` bytes without gaps on either side.
    ///
    /// # Safety
    /// As there.
    #[inline(always)]
    pub unsafe fn get_bytes(&self, into: *mut u8, len: usize, target: usize, displacement: isize) -> Result<()> {
        // SAFETY: by this function's contract, and mapped bytes are checked.
        unsafe {
            match self.mapped(target, displacement, len) {
                Some((_, memory)) => copy(memory, into, len),
                None => return self.move_bytes::<false>(into, len, target, displacement),
            }
        }
        Ok(())
    }

    #[inline(never)]
    unsafe fn move_bytes<const OUTWARD: bool>(
        &self,
        buffer: *mut u8,
        len: usize,
        index: usize,
        displacement: isize,
    ) -> Result<()> {
        // SAFETY: the caller lends the buffer, and the offset lies in a registered region.
        unsafe {
            if let Some((target, start)) = self.offset(index, displacement, len)
                && len <= SHORT
                && self.located(index)?.data().is_null()
            {
                let place = target.card.data.at(start);
                let op = transfer(Local::new(buffer, len), place, OUTWARD);
                let span = place.address()..place.address().wrapping_add(len as u64);
                let post = |link: &mut Link, worker: &mut Worker| {
                    link.may_go_directly(worker, &span).then(|| link.post_transfer(worker, op, span))
                };
                if self.with_link(index, post)?.is_some() {
                    return Ok(());
                }
            }
            let place = Place { target: index, displacement, count: len, datatype: Datatype::bytes() };
            if OUTWARD {
                self.put_slowly(&Source::bytes(buffer, len), &place).map(drop)
            } else {
                self.get_slowly(&Sink::bytes(buffer, len), &place)
            }
        }
    }

    /// [`Window::fetch_and_op`] for the sum of 8-byte integers on mapped memory. False if it has done nothing.
    ///
    /// # Safety
    /// Each buffer has 8 bytes.
    #[inline(always)]
    pub unsafe fn try_fetch_add(&self, from: *const u8, into: *mut u8, target: usize, displacement: isize) -> bool {
        let io = Operands { operand: from, result: into };
        // SAFETY: by this function's contract.
        unsafe { self.try_word(Change::Add, Primitive::U64, target, displacement, io) }
    }

    /// Changes and fetches one mapped integer, as [`super::update`] would. False if it has done nothing.
    ///
    /// # Safety
    /// Each buffer that the change uses is one element.
    #[inline(always)]
    pub(super) unsafe fn try_word(
        &self,
        change: Change,
        primitive: Primitive,
        index: usize,
        displacement: isize,
        io: Operands,
    ) -> bool {
        use Primitive::{I32, I64, Long, U32, U64, UnsignedLong};
        let size = match primitive {
            I64 | U64 | Long | UnsignedLong => 8,
            I32 | U32 => 4,
            _ => return false,
        };
        let Some((target, memory)) = self.mapped(index, displacement, size) else { return false };
        // SAFETY: by this function's contract, and the integer lies in the window.
        unsafe {
            if self.integers {
                let is_allowed = !self.routes.nic && size == 8 && memory.cast::<u64>().is_aligned();
                if is_allowed {
                    change.apply_atomically(AtomicU64::from_ptr(memory.cast()), io);
                }
                return is_allowed;
            }
            let Some(control) = target.control() else { return false };
            // One try only: the general path waits.
            control.alone_at_once(
                #[inline(always)]
                || match size {
                    8 => change.apply(memory, io, u64::wrapping_add),
                    _ => change.apply(memory, io, u32::wrapping_add),
                },
            )
        }
    }
}
