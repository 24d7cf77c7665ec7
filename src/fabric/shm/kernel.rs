//! A long read or write that the kernel copies, by cross-memory attach. Each poll copies one piece.

#![allow(unsafe_code)]

use super::{
    cross_memory::Attachment,
    share::{Share, Turn, Work},
};
use crate::fabric::{Local, Op, Remote};
use std::{io, ops::Range};

/// The bytes of one step of a read.
const READ_STEP: usize = 256 * 1024;

/// A read or write on a peer's own memory.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub local: Local,
    pub remote: Remote,
    pub outward: bool,
}

impl Transfer {
    pub fn op(self) -> Op<'static> {
        let Self { local, remote, outward } = self;
        if outward { Op::Write { from: local, to: remote } } else { Op::Read { into: local, from: remote } }
    }
}

pub enum Step {
    Moved,
    /// The target is copying the last piece.
    Wait,
    Done,
    /// The kernel refused a copy. Any part of the data may be missing, and neither side is copying any more.
    Refused(io::Error),
}

/// How far the kernel has got with one transfer.
#[derive(Default)]
pub struct Copying {
    /// The bytes of a read that have come.
    read: usize,
    /// The piece of a write that this rank has taken and not yet copied.
    taken: Option<Range<u64>>,
    refusal: Option<io::Error>,
}

impl Copying {
    /// Begins a transfer, and lets the target help with it if it is a write. A target that `is_busy` is not expected to
    /// help, so the write is then cut into as few pieces as possible.
    pub fn begin(Transfer { local, remote, outward }: Transfer, share: Share, is_busy: bool) -> Self {
        let (source, len) = (local.ptr.expose_provenance() as u64, local.len as u64);
        let work = Work { key: remote.software.0, offset: remote.offset, source, len };
        let taken = outward.then(|| if is_busy { share.publish_if_long(work) } else { share.publish(work) });
        Self { taken, ..Self::default() }
    }

    /// # Safety
    /// The transfer is the one that was begun. It is pending, and `peer` is its peer.
    pub unsafe fn step(
        &mut self,
        Transfer { local, remote, outward }: Transfer,
        peer: Attachment,
        share: Share,
    ) -> Step {
        // SAFETY: the poster lends the local memory, and the peer its registered memory.
        let copy = |at, len| unsafe { peer.copy(local.part(at, len), remote.at(at).address(), outward) };
        if !outward {
            let len = (local.len - self.read).min(READ_STEP);
            if let Err(cause) = copy(self.read, len) {
                return Step::Refused(cause);
            }
            self.read += len;
            return if self.read == local.len { Step::Done } else { Step::Moved };
        }
        if let Some(piece) = self.taken.take().filter(|_| self.refusal.is_none()) {
            self.refusal = copy(piece.start as usize, (piece.end - piece.start) as usize).err();
        }
        match share.turn(local.len as u64) {
            Turn::Copy(piece) => {
                self.taken = Some(piece);
                Step::Moved
            }
            Turn::Wait => Step::Wait,
            Turn::Done => self.refusal.take().map_or(Step::Done, Step::Refused),
        }
    }
}
