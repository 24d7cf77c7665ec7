//! What all operations of a rank share.

use crate::{
    Rank,
    collective::{
        memory::Pool,
        slot::Slots,
        wire::{self, Header, Packet},
    },
    engine::Worker,
    transfer::{Credits, Streams, Writes},
};

/// The bytes of shorter local steps after which a pass takes no further one.
const PASS_BUDGET: usize = 256 << 10;

pub(in crate::collective) struct Shared {
    pub pool: Pool,
    pub credits: Credits,
    /// The token of a write or a stream is the slot of its operation and the number of its transfer.
    pub writes: Writes<(usize, usize)>,
    pub streams: Streams<Header, (usize, usize)>,
    pub slots: Slots,
    /// The bytes of the local steps that have run since the lock was taken.
    pub worked: usize,
}

impl Shared {
    pub fn new(worker: &Worker) -> Self {
        let credits = Credits::for_collectives(worker.settings());
        Self {
            pool: Pool::default(),
            credits,
            writes: Writes::default(),
            streams: Streams::default(),
            slots: Slots::default(),
            worked: 0,
        }
    }

    #[inline(always)]
    pub fn is_over_budget(&self) -> bool {
        self.worked >= PASS_BUDGET
    }

    /// Tells the sender of a packet with `len` bytes of data, if need be, that the packet no longer waits here.
    #[inline]
    pub fn consume(&mut self, worker: &mut Worker, from: Rank, header: &Header, len: usize) {
        if header.flags & wire::WANTS_REPLY != 0 {
            header.reply(worker, from, Packet::Acknowledge);
        } else if header.flags & wire::ON_CREDIT != 0
            && let Some(bytes) = self.credits.consume(from, 1, len)
        {
            worker.send(from, &Header::new(Packet::Credit, header.call, header.signature, bytes), &[]);
        }
    }
}
