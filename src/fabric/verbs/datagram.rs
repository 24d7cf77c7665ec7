//! The one UD queue pair. It carries the requests for connections, and the wake-ups that cannot go over a connection.
//!
//! Its memory holds the receive slots, the send slots, and one overflow area. A stray datagram that did not fit its
//! receive would break the queue pair, so every receive scatters its excess into that area.

use super::{
    failure::{Attempt, random, with_retries},
    ibv::{AddressHandle, Memory, QueuePair},
    nic::{DATAGRAM_RECEIVES as RECEIVES, DATAGRAM_SENDS as SENDS, Nic, RequestId},
    wire::{Address, Hello, VERSION},
};
use crate::{Rank, Result, fabric::Directory};
use partita_ibverbs_sys::*;
use rustc_hash::FxHashMap;
use std::{collections::hash_map::Entry, ops::Range};

/// A datagram is received behind room for a global route header.
const GRH: usize = 40;
const RECEIVE_SLOT: usize = GRH + size_of::<Hello>();
const FIRST_SEND: usize = RECEIVES as usize * RECEIVE_SLOT;
const FIRST_OVERFLOW: usize = FIRST_SEND + SENDS as usize * size_of::<Hello>();
/// It is as long as the largest MTU.
const OVERFLOW: Range<usize> = FIRST_OVERFLOW..FIRST_OVERFLOW + 4096;

pub struct Datagrams {
    pair: QueuePair,
    peers: FxHashMap<Rank, (Address, AddressHandle)>,
    memory: Memory,
    directory: Directory,
    /// This rank's own address.
    pub address: Address,
    sent: u32,
    completed: u32,
}

impl Datagrams {
    pub fn new(nic: &Nic, directory: Directory) -> Result<Self> {
        let memory = with_retries(|| nic.queues.domain.allocate(OVERFLOW.end, IBV_ACCESS_LOCAL_WRITE))?;
        let cap = ibv_qp_cap {
            max_send_wr: SENDS,
            max_recv_wr: RECEIVES,
            max_send_sge: 1,
            max_recv_sge: 2,
            max_inline_data: 0,
        };
        let pair = with_retries(|| nic.queues.queue_pair(IBV_QPT_UD, cap))?;
        // Keys with the top bit set are reserved for the kernel.
        let qkey = random()? >> 1;
        let modify = |state, mask, attributes| with_retries(|| pair.modify(state, mask, attributes));
        modify(
            IBV_QPS_INIT,
            IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
            ibv_qp_attr { qkey, ..nic.adapter.binding() },
        )?;
        modify(IBV_QPS_RTR, 0, Default::default())?;
        modify(IBV_QPS_RTS, IBV_QP_SQ_PSN, Default::default())?;
        let address = Address {
            version: VERSION,
            qpn: pair.number,
            qkey,
            port: nic.adapter.address,
            ethernet: nic.is_ethernet.into(),
            atomics: nic.atomics.into(),
        };
        let this = Self { pair, peers: FxHashMap::default(), memory, directory, address, sent: 0, completed: 0 };
        (0..RECEIVES as usize).try_for_each(|slot| this.post_receive(slot))?;
        Ok(this)
    }

    fn post_receive(&self, slot: usize) -> Result<()> {
        let ranges = [slot * RECEIVE_SLOT..(slot + 1) * RECEIVE_SLOT, OVERFLOW];
        self.pair.post_receive(RequestId::DatagramReceive(slot).encode(), &self.memory, ranges)
    }

    /// Sends a datagram, or drops it if the send queue is full: whoever needs one to arrive repeats it. The launcher is
    /// asked for the receiver's address only if that is neither `known` nor remembered.
    pub fn send(&mut self, nic: &mut Nic, hello: &Hello, known: Option<Address>) -> Attempt<()> {
        let peer = hello.to;
        let (address, path) = match self.peers.entry(peer) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let address = known.map_or_else(|| Address::parse(&(self.directory)(peer)?, peer), Ok)?;
                self.address.check_compatible(&address, peer)?;
                entry.insert((address, nic.queues.domain.address_handle(nic.adapter.path(address.port), peer)?))
            }
        };
        if self.sent.wrapping_sub(self.completed) == SENDS {
            return Ok(());
        }
        // Sends complete in order, so this slot is free.
        let start = FIRST_SEND + (self.sent % SENDS) as usize * size_of::<Hello>();
        let slot = start..start + size_of::<Hello>();
        self.memory.bytes_mut(slot.clone()).copy_from_slice(bytemuck::bytes_of(hello));
        let to = (&*path, address.qpn, address.qkey);
        self.pair.send_datagram(RequestId::DatagramSend.encode(), &self.memory, slot, to)?;
        self.sent = self.sent.wrapping_add(1);
        nic.counts.datagrams += 1;
        Ok(())
    }

    pub fn complete_send(&mut self, completion: &ibv_wc) {
        self.completed = self.completed.wrapping_add(1);
        if completion.status != IBV_WC_SUCCESS {
            // A failed UD send halts only the send queue, which a move back to RTS restarts.
            let resumed = self.pair.modify(IBV_QPS_RTS, 0, Default::default());
            log::debug!("a datagram failed with status {}; resuming gave {resumed:?}", completion.status);
        }
    }

    /// Returns the datagram in a receive slot, unchecked, if it has the right length. The slot is posted again.
    pub fn complete_receive(&self, slot: usize, completion: &ibv_wc) -> Result<Option<Hello>> {
        if completion.status == IBV_WC_WR_FLUSH_ERR {
            return Ok(None);
        }
        let is_whole = completion.status == IBV_WC_SUCCESS && completion.byte_len as usize == RECEIVE_SLOT;
        let bytes = self.memory.bytes(slot * RECEIVE_SLOT + GRH..(slot + 1) * RECEIVE_SLOT);
        let hello = is_whole.then(|| bytemuck::pod_read_unaligned(bytes));
        self.post_receive(slot).map(|()| hello)
    }
}
