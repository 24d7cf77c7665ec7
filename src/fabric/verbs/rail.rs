//! A second NIC, which carries half of each long write or read.
//!
//! Each connection has one more queue pair there, which is set up by the same handshake. It is used only after a read
//! has shown that the two ports reach each other.
//!
//! Nothing orders two queue pairs. So a read follows each write on the rail, and shows that the write has landed. Until
//! then the connection takes only writes and reads, so a signal, a message or a flush covers the writes on both NICs.

#![allow(unsafe_code)]

use super::{
    adapter::Adapter,
    failure::Attempt,
    ibv::{Domain, Memory, QueuePair, Queues},
    wire::{QueuePairInfo, RailInfo, RemoteAddress},
};
use crate::{
    Rank, Result,
    fabric::{Events, lent::Lent},
};
use partita_ibverbs_sys::*;
use std::{collections::VecDeque, ptr, sync::Arc};

/// The most outstanding stripes of one connection, and the most chains of all. A chain has at most two requests.
const MAX_STRIPES: usize = 16;
const MAX_CHAINS: u32 = 256;

/// The bytes that the reads behind writes fetch. They land in the word after their source.
const WORD: usize = 8;

pub struct Rail {
    pub adapter: Adapter,
    pub queues: Arc<Queues>,
    scratch: Memory,
    /// The chains whose completion has not been taken.
    pub outstanding: u32,
    /// Completions that have left the queue. The `wr_id` of each is the peer.
    pub completions: Vec<ibv_wc>,
}

impl Rail {
    pub fn new(adapter: Adapter, domain: Arc<Domain>) -> Attempt<Self> {
        let scratch = domain.allocate(2 * WORD, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ)?;
        let queues = Queues::new(domain, 2 * MAX_CHAINS, 1, 0)?;
        Ok(Self { adapter, queues, scratch, outstanding: 0, completions: Vec::new() })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The queue pair is in INIT.
    Init,
    Connected,
    /// The first read is outstanding.
    Probing,
    Usable,
    Unusable,
}

/// One connection's use of the rail.
pub struct Stripes {
    pair: QueuePair,
    peer: Rank,
    state: State,
    pub info: RailInfo,
    peer_scratch: RemoteAddress,
    /// Each unreported operation: its sequence number, and the request on the first NIC that carries its other half.
    pending: VecDeque<(u64, u64)>,
    /// The chains whose completion has not been taken. They belong to the last of the pending operations.
    outstanding: u32,
}

impl Stripes {
    pub fn new(rail: &Rail, peer: Rank) -> Attempt<Self> {
        let cap = ibv_qp_cap { max_send_wr: 2 * MAX_STRIPES as u32, max_send_sge: 1, ..Default::default() };
        let pair = rail.queues.queue_pair(IBV_QPT_RC, cap)?;
        let access = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
        let info = RailInfo::new(rail.adapter.address, rail.adapter.bind(&pair, access, &rail.scratch, WORD)?);
        let peer_scratch = RemoteAddress { address: 0, rkey: 0 };
        let pending = VecDeque::with_capacity(MAX_STRIPES);
        Ok(Self { pair, peer, state: State::Init, info, peer_scratch, pending, outstanding: 0 })
    }

    /// Connects the queue pair. If that fails, or the peer has no rail, the first NIC carries everything.
    pub fn connect(&mut self, Rail { adapter, .. }: &Rail, theirs: &RailInfo) {
        let Self { pair, info, peer, .. } = self;
        let connect = |their_pair: &QueuePairInfo| {
            let connected = adapter.start_receiving(pair, &info.pair, theirs.port, their_pair);
            let connected = connected.and_then(|()| adapter.start_sending(pair, &info.pair, their_pair));
            connected.inspect_err(|it| log::info!("transfers to {peer} are not striped: {}", it.error)).is_ok()
        };
        self.state = if theirs.exists() && connect(&theirs.pair) { State::Connected } else { State::Unusable };
        self.peer_scratch = RemoteAddress { address: theirs.pair.ring, rkey: theirs.pair.rkey };
    }

    /// Whether an operation is unreported. Then nothing may be posted that must follow earlier writes.
    pub fn is_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Whether [`Stripes::resume`] has something to do.
    pub fn has_work(&self) -> bool {
        self.state == State::Connected || self.is_pending()
    }

    /// Whether a stripe of this length can be posted now.
    pub fn takes(&self, rail: &Rail, len: usize) -> bool {
        let has_room = self.pending.len() < MAX_STRIPES && rail.outstanding < MAX_CHAINS;
        self.state == State::Usable && has_room && len <= rail.adapter.max_request
    }

    /// Posts a stripe that the rail [`Stripes::takes`]. Its operation is reported once request `twin` is complete too.
    pub fn post(
        &mut self,
        rail: &mut Rail,
        (bytes, lkey): (Lent, u32),
        at: RemoteAddress,
        sequence: u64,
        twin: u64,
    ) -> Result<()> {
        self.pending.push_back((sequence, twin));
        let sge = ibv_sge { addr: bytes.local().ptr as u64, length: bytes.len() as u32, lkey };
        match bytes.is_writable() {
            true => self.post_chain(rail, None, Some((sge, at))),
            false => self.post_chain(rail, Some((sge, at)), None),
        }
    }

    /// Posts a write if there is one, and then a signalled read, which by default is of the peer's scratch word.
    fn post_chain(
        &mut self,
        rail: &mut Rail,
        write: Option<(ibv_sge, RemoteAddress)>,
        read: Option<(ibv_sge, RemoteAddress)>,
    ) -> Result<()> {
        let request = |opcode, sge: &mut ibv_sge, at: RemoteAddress, send_flags, next| {
            let wr_id = self.peer.0.into();
            let mut wr =
                ibv_send_wr { wr_id, next, sg_list: sge, num_sge: 1, opcode, send_flags, ..Default::default() };
            (wr.wr.rdma.remote_addr, wr.wr.rdma.rkey) = (at.address, at.rkey);
            wr
        };
        let (mut into, from) = read.unwrap_or((rail.scratch.sge(WORD..2 * WORD), self.peer_scratch));
        let (mut source, to) = write.unwrap_or((into, from));
        let mut last = request(IBV_WR_RDMA_READ, &mut into, from, IBV_SEND_SIGNALED, ptr::null_mut());
        let mut first = request(IBV_WR_RDMA_WRITE, &mut source, to, 0, &raw mut last);
        self.outstanding += 1;
        rail.outstanding += 1;
        // SAFETY: the chain is well formed. Its bytes are the rail's, or are lent until their operation is reported.
        unsafe { self.pair.post_send(if write.is_some() { &raw mut first } else { &raw mut last }) }
    }

    /// Takes a completion. Returns false if an operation has failed.
    pub fn complete(&mut self, rail: &mut Rail, status: ibv_wc_status) -> bool {
        let is_success = status == IBV_WC_SUCCESS;
        match self.state {
            State::Probing if is_success => self.state = State::Usable,
            State::Probing => {
                let (device, peer) = (&rail.adapter.choice.device, self.peer);
                log::info!("transfers to {peer} are not striped, because {device} does not reach its second NIC");
                self.state = State::Unusable;
            }
            _ if !is_success => return false,
            _ => {}
        }
        self.outstanding -= 1;
        rail.outstanding -= 1;
        true
    }

    /// Probes the rail of an established connection, and reports the operations whose halves are both complete.
    pub fn resume(&mut self, rail: &mut Rail, is_complete: impl Fn(u64) -> bool, events: &mut Events) -> Result<()> {
        if self.state == State::Connected && rail.outstanding < MAX_CHAINS {
            self.state = State::Probing;
            self.post_chain(rail, None, None)?;
        }
        while self.pending.len() > self.outstanding as usize
            && let Some((sequence, _)) = self.pending.pop_front_if(|&mut (_, twin)| is_complete(twin))
        {
            events.completed.push((self.peer, sequence));
        }
        Ok(())
    }

    /// Destroys the queue pair, and discards its completions.
    pub fn close(self, rail: &mut Rail) {
        drop(self.pair);
        rail.outstanding -= self.outstanding;
        // A failure of the queue shows when it is next polled.
        let _ = rail.queues.drain(&mut rail.completions);
        rail.completions.retain(|completion| completion.wr_id != u64::from(self.peer.0));
    }
}
