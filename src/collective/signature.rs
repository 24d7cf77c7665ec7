//! What all ranks of a call agree on. It travels in every packet, so that calls that differ are noticed.

use crate::{
    Error, Rank,
    datatype::{Class, Operator, Primitive, Reducer},
    error::error,
    group::Context,
};
use bytemuck::{Pod, Zeroable};
use std::fmt;

/// Identifies an operation, in the same way on all its ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(C)]
pub(super) struct CallId {
    pub context: Context,
    /// The number of the call on its communicator. The rounds of a plan have that of the call that made the plan.
    pub sequence: u64,
    /// 0 without a plan. A plan counts its rounds, or the partitions of all its rounds, from 1 on.
    pub instance: u64,
}

macro_rules! kinds {
    ($($kind:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub(super) enum Kind { $($kind,)* }

        pub(super) const NAMES: &[&str] = &[$($name,)*];
    };
}

kinds! {
    Barrier "barrier",
    Broadcast "broadcast",
    Gather "gather",
    Gatherv "gatherv",
    Scatter "scatter",
    Scatterv "scatterv",
    Reduce "reduce",
    Allgather "allgather",
    Allgatherv "allgatherv",
    Alltoall "alltoall",
    Alltoallv "alltoallv",
    Allreduce "allreduce",
    ReduceScatter "reduce-scatter",
    Scan "scan",
    ExclusiveScan "exclusive scan",
    NeighbourAllgather "neighbourhood allgather",
    NeighbourAlltoall "neighbourhood alltoall",
}

impl Kind {
    pub fn is_rooted(self) -> bool {
        (Self::Broadcast as u8..=Self::Reduce as u8).contains(&(self as u8))
    }
}

/// The kind of the elements and the operation on them, as far as they are known.
///
/// Bits 0 to 5 are the kind's code plus 1, bit 6 says that the kind is exact, and bits 7 to 10 are a predefined
/// operation's code plus 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Operands(pub u16);

const _: () = assert!(Primitive::ALL.len() < 64 && Operator::ALL.len() < 16);

impl Operands {
    pub const BITS: u32 = 11;
    const EXACT: u16 = 1 << 6;

    #[inline(always)]
    pub fn new(operator: Option<Operator>, element: Option<Primitive>, is_exact: bool) -> Self {
        let [operator, element] = [operator.map(Operator::code), element.map(Primitive::code)]
            .map(|code| code.map_or(0, |code| u16::from(code) + 1));
        Self(operator << 7 | if is_exact { Self::EXACT } else { 0 } | element)
    }

    #[inline(always)]
    pub fn of(reducer: &Reducer) -> Self {
        Self::new(reducer.operator(), reducer.element(), reducer.is_exact())
    }

    fn operator(self) -> Option<Operator> {
        Operator::from_code(((self.0 >> 7) as u8).checked_sub(1)?)
    }

    /// `None` for bytes, which stand for any kind. C's other names for a kind count as that kind.
    fn element(self) -> Option<Primitive> {
        match Primitive::from_code((self.0 as u8 & 63).checked_sub(1)?)? {
            Primitive::Byte => None,
            Primitive::Long => Some(Primitive::I64),
            Primitive::UnsignedLong => Some(Primitive::U64),
            Primitive::WideChar => Some(Primitive::U32),
            kind => Some(kind),
        }
    }

    /// Kinds that differ agree if one is not exact, and the operation gives the same bits on both.
    fn agree_with(self, other: Self) -> bool {
        use Operator::*;
        let same_bits = |a: Primitive, b: Primitive| {
            let are_integers = [a, b].iter().all(|kind| kind.is_integer() || kind.class() == Class::Logical);
            match self.operator() {
                Some(BitAnd | BitOr | BitXor) => true,
                Some(Min | Max) => false,
                _ => are_integers && a.size() == b.size(),
            }
        };
        let are_exact = self.0 & other.0 & Self::EXACT != 0;
        self.operator() == other.operator()
            && self.element().zip(other.element()).is_none_or(|(a, b)| a == b || !are_exact && same_bits(a, b))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Signature {
    kind: u8,
    /// [`SPARE_ROOM`], [`RELAYED`] and [`PARTITIONED`].
    pub form: u8,
    pub operands: Operands,
    /// `u32::MAX` if the call has no root.
    root: u32,
    /// The length of the data or of one block. It is 0 where ranks may differ, and `u32::MAX` for that many or more.
    bytes: u32,
    /// The number of partitions, or a digest of the counts that every rank knows, or 0.
    pub counts: u32,
}

/// Blocks go straight to their receivers, and this rank accepts blocks that are shorter than its buffers for them.
pub(super) const SPARE_ROOM: u8 = 1;
/// Short blocks pass through other ranks, where long ones would not.
pub(super) const RELAYED: u8 = 2;
pub(super) const PARTITIONED: u8 = 4;

impl Signature {
    #[inline]
    pub fn new(kind: Kind, root: Option<usize>, bytes: usize) -> Self {
        let root = root.map_or(u32::MAX, |root| root as u32);
        Self { kind: kind as u8, root, bytes: bytes.try_into().unwrap_or(u32::MAX), ..Self::default() }
    }

    /// Whether ranks that agree on it also agree on the length of each transfer.
    #[inline]
    pub fn has_length(self) -> bool {
        self.bytes != 0 && !self.has_spare_room()
    }

    #[inline]
    pub fn has_spare_room(self) -> bool {
        self.form & SPARE_ROOM != 0
    }

    #[inline]
    pub fn is_partitioned(self) -> bool {
        self.form & PARTITIONED != 0
    }

    #[inline(always)]
    pub fn agrees_with(self, other: Self) -> bool {
        bytemuck::cast::<_, u128>(self) == bytemuck::cast::<_, u128>(other) || self.is_compatible(other)
    }

    #[inline(never)]
    fn is_compatible(self, other: Self) -> bool {
        let fixed = |it: Self| (it.kind, it.form & !SPARE_ROOM, it.root, it.counts);
        fixed(self) == fixed(other)
            && self.operands.agree_with(other.operands)
            && (self.bytes == other.bytes || self.has_spare_room() || other.has_spare_room())
    }

    /// On an intercommunicator only the kind is compared, because not every rank knows the root and the length.
    pub fn differs_from(self, other: Self, between_groups: bool) -> bool {
        if between_groups { self.kind != other.kind } else { !self.agrees_with(other) }
    }

    /// Describes the call, with whatever else sets it apart from `other`.
    fn contrast(self, other: Self) -> String {
        let mut text = self.to_string();
        if self.is_partitioned() {
            text += &format!(" in each of {} partitions", self.counts);
        }
        if self.kind == other.kind && !self.operands.agree_with(other.operands) {
            text.extend(self.operands.element().map(|kind| format!(" of type {kind:?}")));
            match self.operands.operator() {
                Some(operator) => text += &format!(" with the operation {operator:?}"),
                None if other.operands.operator().is_some() => text += " with an operation of the program's",
                None => {}
            }
        }
        text
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, root, bytes, .. } = *self;
        f.write_str(NAMES.get(usize::from(kind)).unwrap_or(&"an unknown collective"))?;
        match bytes {
            0 => {}
            u32::MAX => f.write_str(" of 4 GiB or more")?,
            _ => write!(f, " of {bytes} bytes")?,
        }
        if root == u32::MAX { Ok(()) } else { write!(f, " with root {root}") }
    }
}

#[cold]
pub(super) fn mismatch(id: CallId, here: (Rank, Signature), there: (Rank, Signature)) -> Error {
    let [(a, first), (b, second)] = if here.0 < there.0 { [here, there] } else { [there, here] };
    let (first, second, number) = (first.contrast(second), second.contrast(first), id.sequence.wrapping_add(1));
    let second = if first == second { "it with other counts" } else { &second };
    error!(
        Mismatch,
        "mismatched collectives: {a} calls {first}, but {b} calls {second} (call {number} on the communicator)"
    )
}
