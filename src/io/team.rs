//! The ranks that have opened a file together, and how they agree on values and on errors.

#![allow(unsafe_code)]

use bytemuck::Pod;

use crate::{
    Error, ErrorKind, Result,
    collective::Call,
    comm::Comm,
    datatype::{Datatype, Operator, Primitive, Reducer, Sink},
};

/// The kinds that an error keeps on its way to the other ranks. Any other becomes the first.
const KINDS: &[ErrorKind] = {
    use ErrorKind::*;
    &[
        Io,
        NotFound,
        AlreadyExists,
        PermissionDenied,
        ReadOnly,
        NoSpace,
        Quota,
        FileInUse,
        FileName,
        Argument,
        Count,
        Datatype,
        Mismatch,
        Resources,
        PeerLost,
        Unsupported,
    ]
};

/// The most bytes of an error's message that the other ranks get.
const MESSAGE_LIMIT: usize = 1024;

/// It has a communicator of its own.
pub(super) struct Team(pub Comm);

impl Team {
    fn run<T: Pod>(&self, mut value: T, call: impl FnOnce(Sink) -> Call) -> Result<T> {
        // SAFETY: `value` outlives the call, and any bytes make a `T`.
        unsafe { self.0.collectives().run(&call(Sink::bytes((&raw mut value).cast(), size_of::<T>()))) }?;
        Ok(value)
    }

    /// The `value` of `root`.
    pub fn broadcast<T: Pod>(&self, root: usize, value: T) -> Result<T> {
        self.run(value, |buffer| Call::broadcast(buffer, root))
    }

    /// The largest value that any rank has for each word.
    pub fn max<const N: usize>(&self, words: [u64; N]) -> Result<[u64; N]> {
        let reducer = Reducer::new(&Operator::Max.into(), Datatype::of(Primitive::U64))?;
        self.run(words, |buffer| Call::allreduce(None, buffer, reducer))
    }

    /// Whether all ranks pass the same value.
    pub fn is_same(&self, value: u64) -> Result<bool> {
        self.max([value, !value]).map(|[largest, inverse]| largest == !inverse)
    }

    /// Waits for all ranks, and fails on all if any has failed. A rank without an error gets that of the lowest rank.
    pub fn agree<T>(&self, own: Result<T>) -> Result<T> {
        let first_failure = || {
            let [distance] = self.max([if own.is_err() { (self.0.size() - self.0.rank()) as u64 } else { 0 }])?;
            if distance == 0 {
                return Ok(());
            }
            let rank = self.0.size().saturating_sub(distance as usize);
            let mut text = [0; MESSAGE_LIMIT];
            if let Err(error) = &own {
                let kind = KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or(0) as u8;
                let bytes = [kind].into_iter().chain(error.to_string().into_bytes());
                text.iter_mut().zip(bytes).for_each(|(place, byte)| *place = byte);
            }
            let [kind, text @ ..] = self.broadcast(rank, text)?;
            let (kind, text) = (*KINDS.get(usize::from(kind)).unwrap_or(&KINDS[0]), String::from_utf8_lossy(&text));
            Err(Error::new(kind, format_args!("on rank {rank} of the file: {}", text.trim_end_matches('\0'))))
        };
        let others = first_failure();
        own.and_then(|value| others.map(|()| value))
    }

    /// Runs `work` on rank 0, and then agrees.
    pub fn on_first(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.agree(if self.0.rank() == 0 { work() } else { Ok(()) })
    }
}
