//! The origin's side of accumulates. It applies them itself to mapped memory, and else uses the NIC or sends messages.
//!
//! One integer, and then any contiguous data, has a short path to mapped memory. Whatever fails a check on those paths
//! takes the general one, which finds the reason.

#![allow(unsafe_code)]

use super::{
    access::{Access, Buffers, Place},
    control::{Control, spin},
    copy::copy,
    handle::Handle,
    method::Atomicity,
    nic,
    state::Wait,
    update::{Change, Operands, Update},
    wire::Elements,
};
use crate::{
    Result,
    datatype::{Datatype, Operator, Primitive, Sink, Source},
    error::{ensure, error},
};
use smallvec::SmallVec;
use std::{ops::Range, ptr};

/// The most bytes that an accumulate changes before it lets go of the target's mutex.
const MOST_AT_ONCE: usize = 256 << 10;

/// A target, and a displacement in its part.
type At = (usize, isize);

/// Changes and fetches one mapped integer. Returns false if it has done nothing.
///
/// # Safety
/// Each buffer that the change uses is one element.
#[inline(always)]
pub(super) unsafe fn try_word(handle: &Handle, change: Change, primitive: Primitive, at: At, io: Operands) -> bool {
    use Primitive::{I32, I64, Long, U32, U64, UnsignedLong};
    let size = match primitive {
        I64 | U64 | Long | UnsignedLong => 8,
        I32 | U32 => 4,
        _ => return false,
    };
    let Some((target, memory)) = handle.mapped(at.0, at.1, size) else { return false };
    // SAFETY: by this function's contract, and the integer lies in the window.
    unsafe {
        match handle.targets.methods.atomicity {
            Atomicity::Mutex if let Some(control) = target.control() => control.try_alone(
                #[inline(always)]
                || match size {
                    8 => change.apply(memory, io, u64::wrapping_add),
                    _ => change.apply(memory, io, u32::wrapping_add),
                },
            ),
            Atomicity::CpuAtomics if size == 8 && memory.cast::<u64>().is_aligned() => {
                io.result.cast::<u64>().write_unaligned(change.apply_atomically(memory, io.operand));
                true
            }
            _ => false,
        }
    }
}

/// # Safety
/// Each buffer that the operator uses is one element, and is lent until the operation is locally complete.
#[inline(never)]
pub(super) unsafe fn fetch_and_op(handle: &Handle, op: Operator, kind: Primitive, at: At, io: Operands) -> Result<()> {
    let datatype = Datatype::of(kind);
    // SAFETY: by this function's contract.
    unsafe {
        let from = if op == Operator::NoOp { Source::empty() } else { Source::new(io.operand, 1, datatype) };
        let buffers = Buffers { from: &from, into: Some(&Sink::new(io.result, 1, datatype)) };
        apply(handle, &Update::new(op, kind)?, buffers, &Place { target: at.0, displacement: at.1, count: 1, datatype })
    }
}

/// # Safety
/// As for [`fetch_and_op`].
pub(super) unsafe fn compare_and_swap(
    handle: &Handle,
    expected: *const u8,
    kind: Primitive,
    at: At,
    io: Operands,
) -> Result<()> {
    let (update, size, mut both) = (Update::compare_swap(kind)?, kind.size(), [0u8; 32]);
    let place = Place { target: at.0, displacement: at.1, count: 1, datatype: Datatype::of(kind) };
    // SAFETY: by this function's contract. No integer has more than 16 bytes, and an accumulate copies its operand.
    unsafe {
        copy(io.operand, both.as_mut_ptr(), size);
        copy(expected, both.as_mut_ptr().add(size), size);
        let (from, into) = (Source::bytes(both.as_ptr(), 2 * size), Sink::bytes(io.result, size));
        apply(handle, &update, Buffers { from: &from, into: Some(&into) }, &place)
    }
}

/// The update that an operator stands for on the elements of a place.
#[inline]
pub(super) fn update_for(operator: Operator, place: &Place<'_>) -> Result<Update> {
    match place.datatype.primitive() {
        _ if place.len() == 0 => Update::new(Operator::NoOp, Primitive::Byte),
        Some(primitive) => Update::new(operator, primitive),
        None if matches!(operator, Operator::Replace | Operator::NoOp) => Update::new(operator, Primitive::Byte),
        None => Err(error!(Datatype, "an accumulate needs a datatype whose elements are all of one kind")),
    }
}

/// # Safety
/// The buffers are lent until the operation is locally complete.
#[inline(always)]
pub(super) unsafe fn apply(handle: &Handle, update: &Update, buffers: Buffers<'_>, place: &Place<'_>) -> Result<()> {
    let (len, Buffers { from, into }) = (place.len(), buffers);
    let result = into.map_or(Some(ptr::null_mut()), |into| into.as_contiguous().filter(|_| into.len() == len));
    // SAFETY: by this function's contract, and the lengths and the place are checked.
    unsafe {
        if let (Some(operand), Some(result)) = (from.as_contiguous(), result)
            && len <= MOST_AT_ONCE
            && from.len() == update.operand_len(len)
            && place.is_plain(len)
            && let Some((target, memory)) = handle.mapped(place.target, place.displacement, len)
        {
            let io = Operands { operand, result };
            match (handle.targets.methods.atomicity, target.control()) {
                (Atomicity::NicOrMutex, _) if update.is_on_integers() => {}
                (Atomicity::Mutex | Atomicity::NicOrMutex, Some(control)) => {
                    return under_mutex(handle, place.target, control, || {
                        control.try_alone(|| update.apply(memory, len, io))
                    });
                }
                (Atomicity::CpuAtomics, _) if update.is_on_integers() && memory.cast::<u64>().is_aligned() => {
                    update.apply_atomically(memory, len, io);
                    return Ok(());
                }
                _ => {}
            }
        }
        apply_slowly(handle, update, buffers, place)
    }
}

/// Repeats an `attempt` that needs a target's mutex until it succeeds.
#[inline(always)]
fn under_mutex(handle: &Handle, rank: usize, control: Control, mut attempt: impl FnMut() -> bool) -> Result<()> {
    while !attempt() {
        await_mutex(handle, rank, control)?;
    }
    Ok(())
}

#[cold]
fn await_mutex(handle: &Handle, rank: usize, control: Control) -> Result<()> {
    if spin(|| !control.is_busy()) {
        return Ok(());
    }
    handle.wait(Wait::Accumulate(handle.targets.peer(rank)), |state, _| state.check().map(|()| !control.is_busy()))
}

/// # Safety
/// As for [`apply`].
#[inline(never)]
unsafe fn apply_slowly(handle: &Handle, update: &Update, buffers: Buffers<'_>, place: &Place<'_>) -> Result<()> {
    let has_operand = update.operator.is_some_and(|operator| operator != Operator::NoOp);
    let (len, size) = (if has_operand { buffers.from.len() } else { place.len() }, update.primitive.size());
    // SAFETY: by this function's contract.
    let Some(access) = (unsafe { Access::new(handle, "an accumulate", place, len, buffers)? }) else { return Ok(()) };
    ensure!(len.is_multiple_of(size), Datatype, "an accumulate of {len} bytes does not suit elements of {size} bytes");
    if !handle.targets.methods.atomicity.uses_mutex() {
        let (mut is_aligned, primitive, Place { target, displacement, .. }) = (true, update.primitive, place);
        access.elements.each_run(0..place.len(), |address, _| is_aligned &= address.is_multiple_of(8));
        ensure!(
            is_aligned && update.is_on_integers(),
            Datatype,
            "an accumulate on {primitive:?} at displacement {displacement} of rank {target}: \
             the window promises aligned 8-byte integers"
        );
    }
    apply_part(&access, update, 0..len)?;
    if buffers.into.is_some() && len < place.len() {
        // The elements beyond the operand are only fetched.
        apply_part(&access, &Update::new(Operator::NoOp, update.primitive)?, len..place.len())?;
    }
    Ok(())
}

fn apply_part(access: &Access<'_>, update: &Update, bytes: Range<usize>) -> Result<()> {
    match access.handle.targets.methods.atomicity {
        Atomicity::NicAtomics => nic::accumulate(access, update, bytes),
        Atomicity::NicOrMutex if update.is_on_integers() => by_alignment(access, update, bytes),
        _ => by_cpu(access, update, bytes),
    }
}

/// Gives the aligned integers to the NIC, and the others to a CPU. So only its address decides how one is changed.
fn by_alignment(access: &Access<'_>, update: &Update, bytes: Range<usize>) -> Result<()> {
    let (mut parts, mut end) = (SmallVec::<[(bool, Range<usize>); 1]>::new(), bytes.start);
    access.elements.each_run(bytes, |address, len| {
        end += len;
        match parts.last_mut() {
            Some((is_aligned, part)) if *is_aligned == address.is_multiple_of(8) => part.end = end,
            _ => parts.push((address.is_multiple_of(8), end - len..end)),
        }
    });
    parts.into_iter().try_for_each(|(is_aligned, part)| match is_aligned {
        true => nic::accumulate(access, update, part),
        false => by_cpu(access, update, part),
    })
}

fn by_cpu(access: &Access<'_>, update: &Update, mut bytes: Range<usize>) -> Result<()> {
    let (handle, into, size) = (access.handle, access.buffers.into, update.primitive.size());
    let atomicity = handle.targets.methods.atomicity;
    let (Some(base), Some(control)) = (access.location.mapped, handle.targets.all[access.rank].control()) else {
        return access.send(update.head(into.is_some()), bytes, size, update.operand_len(1));
    };
    let elements = Elements { address: base.expose_provenance() as u64, ..access.elements };
    let (mut list, mut scratch, mut packed) = (Vec::new(), Vec::new(), Vec::new());
    let in_place = into.map_or(Some(ptr::null_mut()), Sink::as_contiguous);
    while !bytes.is_empty() {
        let (skip, len) = (bytes.start, elements.cut(bytes.clone(), size, MOST_AT_ONCE, &mut list));
        let operand = access.operand(skip, update.operand_len(len), &mut scratch).as_ptr();
        packed.resize(if in_place.is_none() { len } else { 0 }, 0);
        let offset = |first: *mut u8| if into.is_some() { first.wrapping_add(skip) } else { first };
        let io = Operands { operand, result: in_place.map_or(packed.as_mut_ptr(), offset) };
        // SAFETY: the buffers hold these bytes, and the list lies in the window.
        under_mutex(handle, access.rank, control, || unsafe { update.try_list(atomicity, control, &list, io) })?;
        if in_place.is_none() {
            access.destination(skip, len).inspect(|destination| destination.fill(&packed));
        }
        bytes.start += len;
    }
    Ok(())
}
