//! The collective by which the members agree to make a window.
//!
//! A few ranks, or the ranks of one host, gather each other's proposals. Any other group combines them in one short
//! allreduce, so that no rank hears of every other. It gathers them only to explain an error.

#![allow(unsafe_code)]

use super::{
    method::{Flavor, MOST_IN_CACHE_LINE, Traits},
    wire::Address,
};
use crate::{
    Result,
    collective::Call,
    comm::Comm,
    datatype::{Datatype, Operator, Primitive, Reducer, Sink},
    element::Element,
    error::{ensure, error},
};
use bytemuck::{Pod, Zeroable};

/// What a rank tells the others while a window is made.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Proposal {
    pub address: Address,
    pub element: Element,
    /// The bytes of memory that the rank has brought.
    pub len: u64,
    /// One of the steps below. The values are unlikely data for any other collective that is mismatched with this one.
    pub step: u32,
    pub is_padded: u32,
}

const MAKE: u32 = u32::from_le_bytes(*b"winM");
const MAKE_DYNAMIC: u32 = u32::from_le_bytes(*b"winD");
pub(super) const MEASURE_SHARED: u32 = u32::from_le_bytes(*b"winL");
const MAKE_SHARED: u32 = u32::from_le_bytes(*b"winS");

pub(super) fn step_of(flavor: Flavor) -> u32 {
    match flavor {
        Flavor::Created | Flavor::Allocated => MAKE,
        Flavor::Dynamic => MAKE_DYNAMIC,
        Flavor::Shared => MAKE_SHARED,
    }
}

/// The bitwise or of all proposals. The ranks differ on a value if it shares a bit with its complement.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Survey {
    /// The step, and the element type of the ranks that name one.
    values: [u64; 3],
    complements: [u64; 3],
    has_failed: u64,
    /// The window's number at rank 0.
    number: u64,
    traits: Traits,
}

impl Survey {
    fn of(own: &Proposal, rank: usize) -> Self {
        let key = own.element.key();
        let ([scalar, size], [no_scalar, no_size]) = key.map_or(([0; 2], [0; 2]), |key| (key, key.map(|word| !word)));
        Self {
            values: [own.step.into(), scalar, size],
            complements: [(!own.step).into(), no_scalar, no_size],
            has_failed: (own.address.unit == 0).into(),
            number: if rank == 0 { own.address.window.into() } else { 0 },
            traits: Traits::of(&own.address),
        }
    }

    fn is_unanimous(&self) -> bool {
        self.has_failed == 0 && self.values.iter().zip(self.complements).all(|(value, other)| value & other == 0)
    }
}

/// What a rank has heard from the others.
pub(super) enum Heard {
    All(Vec<Proposal>),
    /// All ranks have made their parts of the same window.
    Unanimous(Survey),
}

/// A window that all members make.
pub(super) struct Agreement {
    /// The window's number at rank 0.
    pub number: u64,
    pub traits: Traits,
    /// The addresses of all members, or of none.
    pub addresses: Vec<Address>,
}

pub(super) fn exchange(comm: &Comm, own: &Proposal) -> Result<Heard> {
    let is_local = || comm.group().iter().all(|peer| comm.engine().capabilities(peer).mapped_memory);
    if comm.size() > MOST_IN_CACHE_LINE && own.step != MAKE_SHARED && !is_local() {
        let (mut survey, words) = (Survey::of(own, comm.rank()), Datatype::of(Primitive::U64));
        let or = Reducer::new(&Operator::BitOr.into(), words)?;
        // SAFETY: the survey consists of words, and outlives the call.
        unsafe {
            let sink = Sink::new((&raw mut survey).cast(), size_of::<Survey>() / 8, words);
            comm.collectives().run(&Call::allreduce(None, sink, or))?;
        }
        if survey.is_unanimous() {
            return Ok(Heard::Unanimous(survey));
        }
    }
    comm.collectives().allgather_value(own).map(Heard::All)
}

impl Heard {
    /// Fails, on every rank alike, unless all can make the window.
    pub fn agree(self, step: u32) -> Result<Agreement> {
        let all = match self {
            Self::All(all) => all,
            Self::Unanimous(Survey { number, traits, .. }) => {
                return Ok(Agreement { number, traits, addresses: Vec::new() });
            }
        };
        check_same_window(&all, step)?;
        let mut addresses = Vec::from_iter(all.iter().map(|proposal| proposal.address));
        if let Some(failed) = addresses.iter().position(|address| address.unit == 0) {
            return Err(error!(Window, "rank {failed} could not make its part of the window"));
        }
        if step == MAKE_SHARED {
            let ((starts, total), memory) = (lay_out(&all), addresses[0].data);
            ensure!(total as u64 == all[0].len, Mismatch, "the ranks make their shared windows in different orders");
            addresses.iter_mut().zip(starts).for_each(|(address, start)| address.data = memory.at(start));
        }
        let traits = addresses.iter().map(Traits::of).fold(Traits::zeroed(), Traits::union);
        Ok(Agreement { number: addresses[0].window.into(), traits, addresses })
    }
}

/// Fails, on every rank alike, unless all ranks make the same window.
pub(super) fn check_same_window(all: &[Proposal], step: u32) -> Result<()> {
    if let Some(rank) = all.iter().position(|other| other.step != step) {
        return Err(error!(Mismatch, "rank {rank} makes another kind of window, or another collective call"));
    }
    let mut typed = all.iter().map(|proposal| &proposal.element).enumerate().filter(|(_, it)| it.is_typed());
    let Some((first, element)) = typed.next() else { return Ok(()) };
    typed.find(|(_, other)| !other.agrees_with(element)).map_or(Ok(()), |(rank, other)| {
        Err(error!(Mismatch, "the elements of the window are {element} on rank {first}, but {other} on rank {rank}"))
    })
}

/// Where each part of a shared window starts, and the bytes of them all.
pub(super) fn lay_out(all: &[Proposal]) -> (Vec<usize>, usize) {
    let align = if all.iter().all(|proposal| proposal.is_padded != 0) { rustix::param::page_size() } else { 1 };
    let mut end = 0usize;
    let starts = all.iter().map(|proposal| {
        let size = proposal.address.size as usize;
        let start = if size == 0 { end } else { end.checked_next_multiple_of(align).unwrap_or(usize::MAX) };
        end = start.saturating_add(size);
        start
    });
    (starts.collect(), end)
}
