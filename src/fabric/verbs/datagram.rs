//! The one unreliable queue pair, over which ranks ask for connections and wake those they have none to.

use super::{
    nic::Nic,
    objects::{Attempt, Memory, Owned, QueuePair, check, with_retries},
    random,
    wire::{Card, Hello, VERSION},
};
use crate::{Rank, Result, fabric::Directory};
use partita_ibverbs_sys::*;
use rustc_hash::FxHashMap;
use std::{collections::hash_map::Entry, ptr, slice};

const SENDS: u32 = 128;
const RECEIVES: u32 = 256;

/// This queue pair's share of the completion queue.
pub const COMPLETIONS: u32 = SENDS + RECEIVES;

/// The identifier of a send. A receive's is its slot, above [`RECEIVE`].
pub const SEND: u64 = u64::MAX - 1;
pub const RECEIVE: u64 = 1 << 63;

/// Every datagram lands behind room for a global route header.
const HEADER: usize = 40;
const SLOT: usize = HEADER + size_of::<Hello>();

/// The memory holds the receive slots, the send slots, and a place where the excess of any stray datagram lands, since
/// one that does not fit would break the queue pair.
const FIRST_SEND: usize = RECEIVES as usize * SLOT;
const SPILL: usize = FIRST_SEND + SENDS as usize * size_of::<Hello>();
const MAX_MTU: usize = 4096;

pub struct Datagrams {
    pair: QueuePair,
    addresses: FxHashMap<Rank, (Card, Owned<ibv_ah>)>,
    memory: Memory,
    directory: Directory,
    pub card: Card,
    sent: u32,
    completed: u32,
}

impl Datagrams {
    pub fn new(nic: &Nic, directory: Directory) -> Result<Self> {
        let memory = with_retries(|| nic.domain.allocate(SPILL + MAX_MTU, IBV_ACCESS_LOCAL_WRITE))?;
        let cap = ibv_qp_cap {
            max_send_wr: SENDS,
            max_recv_wr: RECEIVES,
            max_send_sge: 1,
            max_recv_sge: 2,
            max_inline_data: 0,
        };
        let pair = with_retries(|| nic.queue_pair(IBV_QPT_UD, cap, ptr::null_mut()))?;
        // Keys with the top bit are reserved for the kernel.
        let qkey = random()? >> 1;
        let enter = |state, mask, attributes| with_retries(|| pair.enter(state, mask, attributes));
        enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, ibv_qp_attr { qkey, ..nic.binding() })?;
        enter(IBV_QPS_RTR, 0, Default::default())?;
        enter(IBV_QPS_RTS, IBV_QP_SQ_PSN, Default::default())?;
        let card = Card {
            version: VERSION,
            qpn: pair.number,
            qkey,
            gid: nic.choice.gid.address.octets(),
            lid: nic.port.lid,
            ethernet: nic.port.ethernet.into(),
            atomics: nic.atomics.into(),
        };
        let this = Self { pair, addresses: FxHashMap::default(), memory, directory, card, sent: 0, completed: 0 };
        (0..RECEIVES as usize).try_for_each(|slot| this.listen(nic, slot))?;
        Ok(this)
    }

    fn listen(&self, nic: &Nic, slot: usize) -> Result<()> {
        let mut pieces = [self.memory.piece(slot * SLOT, SLOT), self.memory.piece(SPILL, MAX_MTU)];
        let mut request = ibv_recv_wr {
            wr_id: RECEIVE | slot as u64,
            next: ptr::null_mut(),
            sg_list: pieces.as_mut_ptr(),
            num_sge: 2,
        };
        // SAFETY: the memory outlives the queue pair, and `Nic::open` saw that the call exists.
        let status = unsafe {
            let post = (*nic.context.as_ptr()).ops.post_recv.unwrap_unchecked();
            post(self.pair.qp.as_ptr(), &mut request, &mut ptr::null_mut())
        };
        check(status, "post a receive")
    }

    /// Sends a datagram, unless the queue is full: whoever needs one to arrive repeats it. The receiver's card is
    /// `known`, remembered or looked up.
    pub fn send(&mut self, nic: &mut Nic, hello: &Hello, known: Option<Card>) -> Attempt<()> {
        let peer = hello.to;
        let (card, ah) = match self.addresses.entry(peer) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let card = known.map_or_else(|| Card::parse(&(self.directory)(peer)?, peer), Ok)?;
                self.card.suits(&card, peer)?;
                let library = nic.domain.library;
                // SAFETY: the handle is new, and `Verbs` drops it before the domain.
                let ah = unsafe {
                    let ah = (library.ibv_create_ah)(nic.domain.pd.as_ptr(), &mut nic.path(&card));
                    Owned::attempt(ah, library.ibv_destroy_ah, format_args!("find a path to {peer}"))?
                };
                entry.insert((card, ah))
            }
        };
        if self.sent.wrapping_sub(self.completed) == SENDS {
            return Ok(());
        }
        let offset = FIRST_SEND + (self.sent % SENDS) as usize * size_of::<Hello>();
        let mut piece = self.memory.piece(offset, size_of::<Hello>());
        let mut request = ibv_send_wr {
            wr_id: SEND,
            sg_list: &mut piece,
            num_sge: 1,
            opcode: IBV_WR_SEND,
            send_flags: IBV_SEND_SIGNALED | IBV_SEND_SOLICITED,
            ..Default::default()
        };
        request.wr.ud.ah = ah.as_ptr();
        request.wr.ud.remote_qpn = card.qpn;
        request.wr.ud.remote_qkey = card.qkey;
        // SAFETY: sends complete in order, so the slot is free; it and the handle outlive the queue pair.
        unsafe {
            self.memory.at(offset).cast::<Hello>().write_unaligned(*hello);
            nic.post(&self.pair, &mut request)?;
        }
        self.sent = self.sent.wrapping_add(1);
        nic.counts.datagrams += 1;
        Ok(())
    }

    /// Takes the completion of a send.
    pub fn sent(&mut self, completion: &ibv_wc) {
        self.completed = self.completed.wrapping_add(1);
        if completion.status != IBV_WC_SUCCESS {
            // A failed send halts the send queue alone, until it is told to go on.
            let resumed = self.pair.enter(IBV_QPS_RTS, 0, Default::default());
            log::debug!("a datagram failed with status {}; resuming gave {resumed:?}", completion.status);
        }
    }

    /// Takes the completion of a receive, and gives what `parse` makes of the datagram.
    pub fn received(
        &self,
        nic: &Nic,
        completion: &ibv_wc,
        parse: impl FnOnce(&[u8]) -> Option<Hello>,
    ) -> Result<Option<Hello>> {
        if completion.status == IBV_WC_WR_FLUSH_ERR {
            return Ok(None);
        }
        let slot = (completion.wr_id - RECEIVE) as usize;
        let is_whole = completion.status == IBV_WC_SUCCESS && completion.byte_len as usize == SLOT;
        // SAFETY: the NIC is done with the slot until `listen`.
        let bytes = unsafe { slice::from_raw_parts(self.memory.at(slot * SLOT + HEADER), SLOT - HEADER) };
        let hello = if is_whole { parse(bytes) } else { None };
        self.listen(nic, slot)?;
        Ok(hello)
    }
}
