//! The description of one collective call, and the checks that need no peer.

use super::{
    members::Members,
    signature::{Kind, NAMES, Operands},
};
use crate::{
    Result,
    datatype::{Primitive, Reducer, Sink, Source},
    error::ensure,
};
use std::{slice, sync::Arc};

/// The root of a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// A rank of the communicator. On an intercommunicator it is a rank of the remote group.
    At(usize),
    /// This rank, on an intercommunicator: `MPI_ROOT`.
    ThisRank,
    /// Another rank of this rank's group, on an intercommunicator: `MPI_PROC_NULL`.
    ProcNull,
}

impl From<usize> for Root {
    #[inline]
    fn from(rank: usize) -> Self {
        Self::At(rank)
    }
}

/// One block for each rank or neighbour.
///
/// In a gather, scatter, allgather or alltoall every rank uses the same variant. A rank for which the blocks are not
/// significant passes an empty buffer or an empty list.
#[derive(Clone, Debug)]
pub enum Blocks<B> {
    /// The blocks have one size, and lie back to back in one buffer.
    Even(B),
    /// Each block is a buffer of its own, as in MPI's v-variants and w-variants.
    Varying(Vec<B>),
}

impl<B> Blocks<B> {
    #[inline]
    pub(super) fn buffers(&self) -> &[B] {
        match self {
            Self::Even(whole) => slice::from_ref(whole),
            Self::Varying(blocks) => blocks,
        }
    }

    #[inline]
    pub(super) fn is_varying(&self) -> bool {
        matches!(self, Self::Varying(_))
    }
}

impl<B: AsRef<Source>> Blocks<B> {
    #[inline(always)]
    fn side(&self) -> usize {
        match self {
            Self::Even(whole) => block(whole.as_ref()),
            Self::Varying(blocks) => blocks.len(),
        }
    }

    #[inline(always)]
    fn are(&self, blocks: &[usize]) -> bool {
        self.buffers().iter().zip(blocks).all(|(buffer, &known)| block(buffer.as_ref()) == known)
    }
}

/// The ranks that a neighbourhood collective exchanges blocks with. `None` is `MPI_PROC_NULL`, whose block is skipped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Neighbourhood {
    pub sources: Vec<Option<usize>>,
    pub destinations: Vec<Option<usize>>,
    /// The lists hold the two directions of each axis, so what is sent as block `i` arrives as block `i ^ 1`. In a
    /// graph, several blocks between two ranks keep their order instead.
    pub cartesian: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Detail {
    None,
    /// The bytes that each rank gets from a reduce-scatter.
    Shares(Vec<usize>),
    Neighbourhood(Arc<Neighbourhood>),
}

/// A collective, to be started once or planned.
///
/// A `send` or `receive` of `None` is `MPI_IN_PLACE`. A buffer that is not significant on this rank is empty.
#[derive(Clone, Debug)]
pub struct Call {
    pub(super) kind: Kind,
    pub(super) root: Root,
    pub(super) in_place: bool,
    pub(super) send: Blocks<Source>,
    pub(super) receive: Blocks<Sink>,
    pub(super) reducer: Option<Reducer>,
    pub(super) detail: Detail,
    pub(super) operands: Operands,
    pub(super) has_spare_room: bool,
}

/// All that the schedule of a call depends on, except for its lists of blocks, shares or neighbours.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Shape {
    /// The kind, the operands, and a bit for each property.
    form: u64,
    root: Root,
    element: usize,
    /// For each side, the [`block`] that is all of it, or else the number of its blocks.
    sides: [usize; 2],
}

/// The length of a block, and whether it is contiguous.
#[inline(always)]
fn block(buffer: &Source) -> usize {
    2 * buffer.len() + usize::from(buffer.as_contiguous().is_some())
}

impl Call {
    #[inline]
    fn new(kind: Kind, send: Option<Blocks<Source>>, receive: Blocks<Sink>) -> Self {
        let (in_place, send) = (send.is_none(), send.unwrap_or(Blocks::Even(Source::empty())));
        let (root, detail, operands) = (Root::At(0), Detail::None, Operands::default());
        Self { kind, root, in_place, send, receive, reducer: None, detail, operands, has_spare_room: false }
    }

    #[inline]
    fn reduction(kind: Kind, send: Option<Source>, receive: Sink, reducer: Reducer) -> Self {
        let mut call = Self::new(kind, send.map(Blocks::Even), Blocks::Even(receive));
        (call.operands, call.reducer) = (Operands::of(&reducer), Some(reducer));
        call
    }

    /// Lets a block be shorter than the room that this rank has for it, which is otherwise an error.
    #[inline(always)]
    pub fn allow_spare_room(&mut self) {
        self.has_spare_room = true;
    }

    /// Names the type of the elements, so that ranks with different types get an error. A reduction names it itself.
    #[inline]
    pub fn of_elements(mut self, element: Option<Primitive>) -> Self {
        if self.reducer.is_none() {
            self.operands = Operands::new(None, element, true);
        }
        self
    }

    #[inline]
    fn rooted(mut self, root: impl Into<Root>) -> Self {
        self.root = root.into();
        self
    }

    #[inline]
    pub fn barrier() -> Self {
        Self::new(Kind::Barrier, None, Blocks::Even(Sink::empty()))
    }

    /// The root's buffer is only read.
    #[inline]
    pub fn broadcast(buffer: Sink, root: impl Into<Root>) -> Self {
        Self::new(Kind::Broadcast, None, Blocks::Even(buffer)).rooted(root)
    }

    pub fn gather(send: Option<Source>, receive: Blocks<Sink>, root: impl Into<Root>) -> Self {
        let kind = if receive.is_varying() { Kind::Gatherv } else { Kind::Gather };
        Self::new(kind, send.map(Blocks::Even), receive).rooted(root)
    }

    pub fn scatter(send: Blocks<Source>, receive: Option<Sink>, root: impl Into<Root>) -> Self {
        let kind = if send.is_varying() { Kind::Scatterv } else { Kind::Scatter };
        let in_place = receive.is_none();
        Self { in_place, ..Self::new(kind, Some(send), Blocks::Even(receive.unwrap_or(Sink::empty()))) }.rooted(root)
    }

    #[inline]
    pub fn allgather(send: Option<Source>, receive: Blocks<Sink>) -> Self {
        let kind = if receive.is_varying() { Kind::Allgatherv } else { Kind::Allgather };
        Self::new(kind, send.map(Blocks::Even), receive)
    }

    #[inline]
    pub fn alltoall(send: Option<Blocks<Source>>, receive: Blocks<Sink>) -> Self {
        Self::new(if receive.is_varying() { Kind::Alltoallv } else { Kind::Alltoall }, send, receive)
    }

    #[inline]
    pub fn reduce(send: Option<Source>, receive: Sink, reducer: Reducer, root: impl Into<Root>) -> Self {
        Self::reduction(Kind::Reduce, send, receive, reducer).rooted(root)
    }

    #[inline]
    pub fn allreduce(send: Option<Source>, receive: Sink, reducer: Reducer) -> Self {
        Self::reduction(Kind::Allreduce, send, receive, reducer)
    }

    /// `shares` are the packed bytes that each rank of this rank's group gets; without them all get the same. In place,
    /// `receive` holds the whole input, and this rank's share ends up at its start.
    pub fn reduce_scatter(send: Option<Source>, receive: Sink, shares: Option<Vec<usize>>, reducer: Reducer) -> Self {
        let detail = shares.map_or(Detail::None, Detail::Shares);
        Self { detail, ..Self::reduction(Kind::ReduceScatter, send, receive, reducer) }
    }

    pub fn scan(send: Option<Source>, receive: Sink, reducer: Reducer) -> Self {
        Self::reduction(Kind::Scan, send, receive, reducer)
    }

    /// The first rank's `receive` is left as it is, and may be empty unless the call is in place.
    pub fn exclusive_scan(send: Option<Source>, receive: Sink, reducer: Reducer) -> Self {
        Self::reduction(Kind::ExclusiveScan, send, receive, reducer)
    }

    pub fn neighbour_allgather(
        send: Source,
        receive: Blocks<Sink>,
        neighbourhood: impl Into<Arc<Neighbourhood>>,
    ) -> Self {
        let detail = Detail::Neighbourhood(neighbourhood.into());
        Self { detail, ..Self::new(Kind::NeighbourAllgather, Some(Blocks::Even(send)), receive) }
    }

    pub fn neighbour_alltoall(
        send: Blocks<Source>,
        receive: Blocks<Sink>,
        neighbourhood: impl Into<Arc<Neighbourhood>>,
    ) -> Self {
        let detail = Detail::Neighbourhood(neighbourhood.into());
        Self { detail, ..Self::new(Kind::NeighbourAlltoall, Some(send), receive) }
    }

    #[inline(always)]
    pub(super) fn shape(&self) -> Shape {
        let (element, commutative, whole_buffers) = self
            .reducer
            .as_ref()
            .map_or((1, true, false), |r| (r.element_size(), r.is_commutative(), r.needs_whole_buffers()));
        let (send, receive) = (&self.send, &self.receive);
        let bits =
            [self.in_place, self.has_spare_room, commutative, whole_buffers, send.is_varying(), receive.is_varying()];
        let start = u64::from(self.operands.0) << 8 | self.kind as u64;
        let form = bits.into_iter().fold(start, |form, bit| form << 1 | u64::from(bit));
        Shape { form, root: self.root, element, sides: [send.side(), receive.side()] }
    }

    #[inline(always)]
    pub(super) fn has_lists(&self) -> bool {
        self.send.is_varying() || self.receive.is_varying() || !matches!(self.detail, Detail::None)
    }

    /// Whether it only moves listed blocks, each whole and straight to its place.
    pub(super) fn swaps_listed_blocks(&self) -> bool {
        let is_alltoall = matches!(self.kind, Kind::Alltoallv | Kind::NeighbourAlltoall);
        is_alltoall && self.send.is_varying() && self.receive.is_varying() && !self.in_place
    }

    /// A buffer by its number in a schedule, from 1 on.
    #[inline(always)]
    pub(super) fn buffer(&self, number: usize) -> &Source {
        let receives = self.receive.buffers();
        receives.get(number - 1).map_or_else(|| &self.send.buffers()[number - 1 - receives.len()], Sink::as_ref)
    }

    /// The lengths of the buffers, and which of them are contiguous.
    #[inline(always)]
    pub(super) fn blocks(&self) -> impl Iterator<Item = usize> {
        self.send.buffers().iter().chain(self.receive.buffers().iter().map(Sink::as_ref)).map(block)
    }

    /// Whether these are its [`Call::blocks`], given that their number is right.
    #[inline(always)]
    pub(super) fn has_blocks(&self, blocks: &[usize]) -> bool {
        let (send, receive) = blocks.split_at(self.send.buffers().len());
        self.send.are(send) && self.receive.are(receive)
    }

    /// Checks the root and the use of `MPI_IN_PLACE`. The lengths are checked when the call is compiled.
    pub(super) fn check(&self, members: &Members) -> Result<()> {
        let name = NAMES[self.kind as usize];
        let size = members.peers().size();
        match self.root {
            _ if !self.kind.is_rooted() => {}
            Root::At(root) => {
                ensure!(root < size, Root, "the root of the {name} is {root}, but there are {size} ranks")
            }
            _ => ensure!(members.remote.is_some(), Root, "the root of the {name} must be one of the {size} ranks"),
        }
        if self.in_place && !matches!(self.kind, Kind::Barrier | Kind::Broadcast) {
            ensure!(members.remote.is_none(), Buffer, "no {name} on an intercommunicator is in place");
            let is_root = !self.kind.is_rooted() || self.root == Root::At(members.rank);
            ensure!(is_root, Buffer, "only the root of a {name} may work in place");
        }
        Ok(())
    }
}
