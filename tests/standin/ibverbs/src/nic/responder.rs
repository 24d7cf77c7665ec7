//! What a request does when it arrives.
//!
//! A piece of most plain writes lands up to a millisecond late. Only a later send, write with immediate data, read or
//! atomic of the same queue pair makes it land sooner. A read or an atomic on a region with relaxed ordering does not.
//!
//! An atomic is a read and then a write. It is atomic among those of the NIC, and loses updates of the CPU.

use super::{
    Nic,
    memory::{Region, Unreachable},
    pair::{LateWrite, Pair},
    requester::{Refusal, is_fetch},
};
use crate::{
    Call,
    completions::{Entry, WorkQueue},
    protocol::{Id, Path, Receive, Sge, Target, Work, local_key, remote_key},
};
use partita_ibverbs_sys::*;
use std::{
    rc::Rc,
    time::{Duration, Instant},
};

/// The most bytes that are copied at once.
const CHUNK: u64 = 256 << 10;

/// The room for a global route header before a datagram.
const GRH: usize = 40;

type Outcome<T> = Result<T, Refusal>;

/// Checked pieces of registered memory: each with its address and length.
type Buffer = Vec<(Rc<Region>, u64, u64)>;

impl Nic {
    /// The device that a path from another one leads to.
    pub(super) fn device_at(&self, from: usize, path: &Path) -> Option<usize> {
        let devices = &self.setup.devices;
        (0..devices.len()).find(|&index| {
            let has_gid = || devices[index].gids(index).contains(&path.gid);
            devices[index].ethernet == devices[from].ethernet
                && (devices[index].ethernet || usize::from(path.lid) == index + 1)
                && (!path.is_global || has_gid())
        })
    }

    /// The queue pair that takes a packet. Both ends need the same partition key, and one must be a full member.
    fn receiver(&self, from: &Pair, path: &Path, number: u32) -> Option<Id> {
        let id = *self.usage[self.device_at(from.device, path)?].pairs.get(&number)?;
        let to = &self.pairs[&id];
        let [ours, theirs] = [from, to].map(|pair| {
            let device = &self.setup.devices[pair.device];
            device.pkeys.get(usize::from(pair.attributes.pkey_index)).filter(|_| !device.down && !device.cut)
        });
        let is_member = (ours? ^ theirs?) << 1 == 0 && (ours? | theirs?) >> 15 == 1;
        let is_ready = matches!(to.attributes.state, IBV_QPS_RTR | IBV_QPS_RTS | IBV_QPS_SQE);
        (is_member && is_ready && to.blueprint.kind == from.blueprint.kind).then_some(id)
    }

    fn buffer(&self, pair: Id, sges: &[Sge], access: u32) -> Outcome<Buffer> {
        let domain = self.pairs[&pair].blueprint.domain;
        let piece = |&Sge { address, len, key }: &Sge| {
            let region = self.regions.get(&(key / 2)).filter(|region| local_key(region.id) == key);
            let region = region.filter(|region| region.allows(domain, address, len.into(), access));
            Ok((region.ok_or(Refusal::Error(IBV_WC_LOC_PROT_ERR))?.clone(), address, len.into()))
        };
        sges.iter().map(piece).collect()
    }

    /// The responder's memory that a request names. An empty request is not checked.
    fn target(&mut self, responder: Id, work: &Work) -> Outcome<Buffer> {
        let (Target::Memory { address, key, .. }, len @ 1..) = (work.target, work.len()) else { return Ok(Vec::new()) };
        let access = match work.opcode {
            IBV_WR_RDMA_WRITE | IBV_WR_RDMA_WRITE_WITH_IMM => IBV_ACCESS_REMOTE_WRITE,
            IBV_WR_RDMA_READ => IBV_ACCESS_REMOTE_READ,
            _ if address % 8 == 0 => IBV_ACCESS_REMOTE_ATOMIC,
            _ => return Err(self.reject(responder, IBV_WC_REM_INV_REQ_ERR)),
        };
        let Pair { blueprint, attributes, .. } = &self.pairs[&responder];
        let region = self.regions.get(&(key / 2)).filter(|region| remote_key(region.id) == key);
        match region.filter(|it| it.allows(blueprint.domain, address, len, access) && attributes.access & access != 0) {
            Some(region) => Ok(vec![(region.clone(), address, len)]),
            None => Err(self.reject(responder, IBV_WC_REM_ACCESS_ERR)),
        }
    }

    /// A bad request breaks the responder's queue pair too.
    fn reject(&mut self, responder: Id, status: ibv_wc_status) -> Refusal {
        let Pair { context, blueprint, .. } = &self.pairs[&responder];
        let event = if status == IBV_WC_REM_ACCESS_ERR { IBV_EVENT_QP_ACCESS_ERR } else { IBV_EVENT_QP_REQ_ERR };
        self.contexts[context].announce(event, blueprint.cookie);
        self.break_pair(responder);
        Refusal::Error(status)
    }

    /// Calls `access` for each piece of the `len` bytes from `offset` on, with the piece's place among those bytes.
    fn each_piece(
        &mut self,
        buffer: &Buffer,
        mut offset: u64,
        len: usize,
        mut access: impl FnMut(&Region, u64, std::ops::Range<usize>) -> Result<(), Unreachable>,
    ) -> Outcome<()> {
        let mut done = 0;
        for (region, address, size) in buffer {
            let count = (size.saturating_sub(offset) as usize).min(len - done);
            match if count > 0 { access(region, address + offset, done..done + count) } else { Ok(()) } {
                Ok(()) => (done, offset) = (done + count, offset.saturating_sub(*size)),
                Err(Unreachable::Dead) => return Err(Refusal::Silence),
                Err(Unreachable::Stale) => {
                    let what = format!("the registration of {:#x?} is used although it is stale", region.addresses);
                    self.violation(region.context, &what);
                    return Err(Refusal::Error(IBV_WC_GENERAL_ERR));
                }
            }
        }
        Ok(())
    }

    fn gather(&mut self, buffer: &Buffer, offset: u64, len: u64) -> Outcome<Vec<u8>> {
        let mut bytes = vec![0; len as usize];
        self.each_piece(buffer, offset, bytes.len(), |region, address, place| region.read(address, &mut bytes[place]))?;
        Ok(bytes)
    }

    fn scatter(&mut self, buffer: &Buffer, offset: u64, bytes: &[u8]) -> Outcome<()> {
        self.each_piece(buffer, offset, bytes.len(), |region, address, place| region.write(address, &bytes[place]))
    }

    /// The bytes of a send or a write, from `offset` on.
    fn payload(&mut self, id: Id, work: &Work, offset: u64, len: u64) -> Outcome<Vec<u8>> {
        match &work.inline {
            Some(bytes) => Ok(bytes[offset as usize..][..len as usize].to_vec()),
            None => self.buffer(id, &work.sges, 0).and_then(|source| self.gather(&source, offset, len)),
        }
    }

    /// Sends a request over a connection, and returns the responder. A read or an atomic is only accepted.
    pub(super) fn deliver(&mut self, id: Id, work: &Work) -> Outcome<Id> {
        let (pair, len) = (&self.pairs[&id], work.len());
        let is_atomic = is_fetch(work.opcode) && work.opcode != IBV_WR_RDMA_READ;
        if len > self.setup.devices[pair.device].max_msg_sz.into() || is_atomic && len != 8 {
            return Err(Refusal::Error(IBV_WC_LOC_LEN_ERR));
        }
        if work.inline.is_none() {
            self.buffer(id, &work.sges, if is_fetch(work.opcode) { IBV_ACCESS_LOCAL_WRITE } else { 0 })?;
        }
        let ours = pair.attributes;
        let responder = self.receiver(pair, &ours.path, ours.destination).ok_or(Refusal::Silence)?;
        let Pair { attributes: theirs, device, blueprint, .. } = self.pairs[&responder];
        let answers_here =
            theirs.destination == pair.number && self.device_at(device, &theirs.path) == Some(pair.device);
        if !answers_here || theirs.receive_psn != ours.send_psn {
            return Err(Refusal::Silence);
        }
        if theirs.mtu != ours.mtu || is_fetch(work.opcode) && !(1..=theirs.reads_in).contains(&ours.reads_out) {
            return Err(self.reject(responder, IBV_WC_REM_INV_REQ_ERR));
        }
        let needs_receive = matches!(work.opcode, IBV_WR_SEND | IBV_WR_SEND_WITH_IMM | IBV_WR_RDMA_WRITE_WITH_IMM);
        if needs_receive && self.receive_queues[&blueprint.shared_queue.unwrap_or(responder)].receives.is_empty() {
            return Err(Refusal::NotReady);
        }
        match work.opcode {
            IBV_WR_SEND | IBV_WR_SEND_WITH_IMM => {
                let bytes = self.payload(id, work, 0, len)?;
                self.pair(id).land(|_| true);
                if !self.receive(id, responder, work, &bytes)? {
                    return Err(Refusal::Error(IBV_WC_REM_INV_REQ_ERR));
                }
            }
            IBV_WR_RDMA_WRITE => self.write(id, responder, work)?,
            IBV_WR_RDMA_WRITE_WITH_IMM => {
                self.pair(id).land(|_| true);
                self.write(id, responder, work)?;
                self.receive(id, responder, work, &[])?;
            }
            _ => {
                let is_relaxed =
                    self.target(responder, work)?.iter().any(|it| it.0.access & IBV_ACCESS_RELAXED_ORDERING != 0);
                if !(is_relaxed || is_atomic && self.setup.devices[device].unordered) {
                    self.pair(id).land(|_| true);
                }
            }
        }
        let next = (ours.send_psn + 1) % (1 << 24);
        self.pair(id).attributes.send_psn = next;
        self.pair(responder).attributes.receive_psn = next;
        Ok(responder)
    }

    fn write(&mut self, id: Id, responder: Id, work: &Work) -> Outcome<()> {
        let (target, len) = (self.target(responder, work)?, work.len());
        let is_plain = work.opcode == IBV_WR_RDMA_WRITE;
        let corrupt_every = self.setup.devices[self.pairs[&responder].device].corrupt_every;
        for offset in (0..len).step_by(CHUNK as usize) {
            let mut bytes = self.payload(id, work, offset, CHUNK.min(len - offset))?;
            if is_plain && offset == 0 && corrupt_every > 0 && self.random.u32(..corrupt_every) == 0 {
                let index = self.random.usize(..bytes.len());
                bytes[index] ^= 0x10;
            }
            // The late piece is empty, the start, the end, or as much as can be.
            let cut = self.random.usize(1..=bytes.len().min(4096));
            let late = match self.random.u8(..4) {
                _ if !is_plain => 0..0,
                0 => 0..0,
                1 => 0..cut,
                2 => bytes.len() - cut..bytes.len(),
                _ => 0..bytes.len().min(4096),
            };
            let (region, address) = (target[0].0.clone(), target[0].1 + offset + late.start as u64);
            if late.len() == bytes.len() {
                // Nothing lands now, so a read checks that the memory is there.
                self.gather(&target, offset, late.len() as u64)?;
            }
            self.scatter(&target, offset, &bytes[..late.start])?;
            self.scatter(&target, offset + late.end as u64, &bytes[late.end..])?;
            if !late.is_empty() {
                let due = Instant::now() + Duration::from_micros(self.random.u64(..1000));
                self.pair(id).in_flight.push(LateWrite { region, address, bytes: bytes[late].to_vec(), due });
            }
        }
        Ok(())
    }

    /// Carries out a read or an atomic that was accepted.
    pub(super) fn fetch(&mut self, id: Id, responder: Id, work: &Work) -> Outcome<()> {
        if self.pairs.get(&responder).is_none_or(|pair| pair.attributes.state == IBV_QPS_ERR) {
            return Err(Refusal::Silence);
        }
        let (target, result) = (self.target(responder, work)?, self.buffer(id, &work.sges, IBV_ACCESS_LOCAL_WRITE)?);
        for offset in (0..work.len()).step_by(CHUNK as usize) {
            let bytes = self.gather(&target, offset, CHUNK.min(work.len() - offset))?;
            if let (Target::Memory { compare_add, swap, .. }, true) = (work.target, work.opcode != IBV_WR_RDMA_READ) {
                let old = u64::from_ne_bytes(bytes[..].try_into().unwrap());
                let new = match work.opcode {
                    IBV_WR_ATOMIC_FETCH_AND_ADD => old.wrapping_add(compare_add),
                    _ if old == compare_add => swap,
                    _ => old,
                };
                self.scatter(&target, 0, &new.to_ne_bytes())?;
            }
            self.scatter(&result, offset, &bytes)?;
        }
        Ok(())
    }

    /// A datagram that nobody takes is lost, and its send succeeds.
    pub(super) fn deliver_datagram(&mut self, id: Id, work: &Work) -> Outcome<()> {
        let (Target::Datagram { handle, number, qkey }, pair) = (work.target, &self.pairs[&id]) else { unreachable!() };
        let path = self.paths.get(&handle).ok_or(Refusal::Error(IBV_WC_LOC_QP_OP_ERR))?;
        if work.len() > self.setup.devices[pair.device].mtu.into() {
            return Err(Refusal::Error(IBV_WC_LOC_LEN_ERR));
        }
        let receiver = self.receiver(pair, path, number).filter(|receiver| {
            let Pair { attributes, blueprint, .. } = &self.pairs[receiver];
            attributes.qkey == qkey
                && !self.receive_queues[&blueprint.shared_queue.unwrap_or(*receiver)].receives.is_empty()
        });
        let context = pair.context;
        let bytes = [vec![0xa5; GRH], self.payload(id, work, 0, work.len())?].concat();
        if let Some(receiver) = receiver.filter(|_| self.fail_on_demand(context, Call::Datagram).is_ok()) {
            let _ = self.receive(id, receiver, work, &bytes);
        }
        Ok(())
    }

    /// Completes the responder's next receive with `bytes`, and returns whether they fit it.
    fn receive(&mut self, id: Id, responder: Id, work: &Work, bytes: &[u8]) -> Outcome<bool> {
        let Pair { context, number: qp_num, blueprint, .. } = self.pairs[&responder];
        let queue_id = blueprint.shared_queue.unwrap_or(responder);
        let queue = self.receive_queues.get_mut(&queue_id).unwrap();
        let Receive { id: wr_id, sges } = queue.receives.pop_front().expect("the caller has found a receive");
        if queue.receives.len() < queue.limit as usize {
            queue.limit = 0;
            self.contexts[&context].announce(IBV_EVENT_SRQ_LIMIT_REACHED, queue.cookie);
        }
        let status = match self.buffer(responder, &sges, IBV_ACCESS_LOCAL_WRITE) {
            Ok(buffer) if buffer.iter().map(|piece| piece.2).sum::<u64>() < bytes.len() as u64 => IBV_WC_LOC_LEN_ERR,
            Ok(buffer) => self.scatter(&buffer, 0, bytes).map(|()| IBV_WC_SUCCESS)?,
            Err(_) => IBV_WC_LOC_PROT_ERR,
        };
        let (opcode, byte_len) = match work.opcode {
            IBV_WR_RDMA_WRITE_WITH_IMM => (IBV_WC_RECV_RDMA_WITH_IMM, work.len() as u32),
            _ => (IBV_WC_RECV, bytes.len() as u32),
        };
        let src_qp = self.pairs[&id].number;
        let mut completion = ibv_wc { wr_id, status, opcode, byte_len, qp_num, src_qp, ..Default::default() };
        if work.opcode != IBV_WR_SEND {
            // The flag is IBV_WC_WITH_IMM.
            (completion.__bindgen_anon_1.imm_data, completion.wc_flags) = (work.immediate, 2);
        }
        let entry = Entry { completion, pair: responder, queue: WorkQueue::Receive(queue_id), freed: 1 };
        self.complete(blueprint.receive_cq, entry, work.flags & IBV_SEND_SOLICITED != 0);
        if status != IBV_WC_SUCCESS {
            self.break_pair(responder);
        }
        Ok(status == IBV_WC_SUCCESS)
    }
}
