//! The arguments of a flag collective, and the label by which partners notice that their calls differ.

use super::mailbox;
use crate::{
    Rank, Result,
    collective::{
        call::{Blocks, Call},
        members::Members,
        signature::{CallId, Kind, Operands, Signature, mismatch},
    },
    datatype::{Reducer, Sink, Source},
    error::ensure,
};

/// A label holds the call's [`Operands`], its length from this bit on, and then the low bits of its sequence number.
const LENGTH_AT: u32 = Operands::BITS;
const SEQUENCE_AT: u32 = LENGTH_AT + mailbox::LONGEST.ilog2() + 1;

/// The arguments are borrowed, because moving them would cost more than the allreduce does.
#[derive(Clone, Copy)]
pub struct ShortAllreduce<'a> {
    /// `None` in place.
    pub input: Option<&'a Source>,
    pub output: &'a Sink,
    pub reducer: &'a Reducer,
}

impl<'a> ShortAllreduce<'a> {
    /// The allreduce as a flag collective, if it can be one. All ranks of a correct program give the same answer.
    #[inline(always)]
    pub fn on_flags(self, members: &Members) -> Option<FlagCall<'a>> {
        let (len, element) = (self.output.len(), self.reducer.element_size());
        let fits = (1..=mailbox::LONGEST).contains(&len)
            && self.input.is_none_or(|input| input.len() == len)
            && (len == element || len.is_multiple_of(element))
            && members.has_data_flags
            && !self.reducer.is_user();
        fits.then_some(FlagCall(Some(self)))
    }
}

/// A barrier, or an allreduce that fits a mailbox.
#[derive(Clone, Copy)]
pub struct FlagCall<'a>(Option<ShortAllreduce<'a>>);

impl<'a> FlagCall<'a> {
    pub const BARRIER: Self = Self(None);

    /// A call as a flag collective, if it can be one.
    #[inline]
    pub(in crate::collective) fn of(call: &'a Call, members: &Members) -> Option<Self> {
        match (call.kind, &call.send, &call.receive, &call.reducer) {
            (Kind::Barrier, ..) => Some(Self::BARRIER),
            (Kind::Allreduce, Blocks::Even(send), Blocks::Even(output), Some(reducer)) => {
                ShortAllreduce { input: (!call.in_place).then_some(send), output, reducer }.on_flags(members)
            }
            _ => None,
        }
    }

    /// `None` for a barrier.
    #[inline(always)]
    pub fn allreduce(self) -> Option<ShortAllreduce<'a>> {
        self.0
    }

    #[inline(always)]
    pub fn bytes(self) -> usize {
        self.0.map_or(0, |call| call.output.len())
    }

    #[inline(always)]
    fn operands(self) -> Operands {
        self.0.map_or(Operands::default(), |call| Operands::of(call.reducer))
    }

    #[inline(always)]
    pub fn signature(self) -> Signature {
        signature(self.bytes(), self.operands())
    }

    /// The call's signature and sequence number, shortened to fit a mailbox.
    #[inline(always)]
    pub fn label(self, id: CallId) -> u32 {
        (id.sequence as u32) << SEQUENCE_AT | (self.bytes() as u32) << LENGTH_AT | u32::from(self.operands().0)
    }

    #[inline(always)]
    pub fn store(self) -> StoredCall {
        StoredCall(self.0.map(|call| (call.input.cloned(), call.output.clone(), call.reducer.clone())))
    }
}

/// A [`FlagCall`] that owns its arguments.
pub struct StoredCall(Option<(Option<Source>, Sink, Reducer)>);

impl StoredCall {
    #[inline(always)]
    pub fn get(&self) -> FlagCall<'_> {
        FlagCall(self.0.as_ref().map(|(input, output, reducer)| ShortAllreduce {
            input: input.as_ref(),
            output,
            reducer,
        }))
    }
}

#[inline(always)]
fn signature(len: usize, operands: Operands) -> Signature {
    let mut signature = Signature::new(if len == 0 { Kind::Barrier } else { Kind::Allreduce }, None, len);
    signature.operands = operands;
    signature
}

/// Fails unless the labels of this rank and of a partner differ only in ways that do no harm.
#[cold]
pub fn compare_labels(id: CallId, here: (Rank, u32), there: (Rank, u32)) -> Result<()> {
    let [own, theirs] = [here, there].map(|(rank, label)| {
        let (len, operands) = ((label % (1 << SEQUENCE_AT)) >> LENGTH_AT, label % (1 << LENGTH_AT));
        (rank, signature(len as usize, Operands(operands as u16)))
    });
    if !own.1.agrees_with(theirs.1) {
        return Err(mismatch(id, own, theirs));
    }
    let ((rank, call), peer, number) = (own, there.0, id.sequence + 1);
    ensure!(
        here.1 >> SEQUENCE_AT == there.1 >> SEQUENCE_AT,
        Mismatch,
        "mismatched collectives: {call} is call {number} on the communicator for {rank}, but not for {peer}"
    );
    Ok(())
}
