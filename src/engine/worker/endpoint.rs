//! The table of endpoints. Each numbers the operations to one peer, and queues those that its backend has no room for.

#![allow(unsafe_code)]

use crate::{
    Error, Rank,
    engine::PeerMap,
    fabric::{Fabric, NO_SEQUENCE, Op, Posted, TransportId},
};
use std::{collections::VecDeque, ops::Range};

/// Names a posted operation. It is complete once that operation and all before it on its route are. The default value is
/// always complete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SequenceNumber {
    pub(super) endpoint: u32,
    pub(super) sequence: u64,
}

/// An entry of a backlog.
enum Queued {
    Message(Box<[u8]>),
    /// A control message that has jumped the queue, and so has no sequence number.
    Control(Box<[u8]>),
    Other(Op<'static>),
}

// SAFETY: the pointers in an operation are lent until it is complete, whichever thread drives it.
unsafe impl Send for Queued {}

pub enum EndpointState {
    /// The state of endpoint 0, which stands for every peer that has not been used.
    Unused,
    Open(TransportId),
    Lost(Error),
}

pub struct Endpoint {
    pub peer: Rank,
    pub state: EndpointState,
    /// A local peer's second endpoint, which goes through the NIC, or 0 if there is none yet.
    nic_endpoint: u32,
    /// The last sequence number given out. The backlog holds the latest ones.
    pub issued: u64,
    /// The operations that the backend has taken and not completed, in ascending order.
    pending: VecDeque<u64>,
    backlog: VecDeque<Queued>,
    /// The entries of the backlog that have no sequence number.
    unnumbered: u32,
    /// The latest run of control messages. Their completion is no progress, or pings would hide a stall.
    control: Range<u64>,
}

impl Endpoint {
    fn new(peer: Rank, state: EndpointState) -> Self {
        let (pending, backlog) = Default::default();
        Self { peer, state, nic_endpoint: 0, issued: 0, pending, backlog, unnumbered: 0, control: 0..0 }
    }

    /// `None` unless it is open.
    #[inline(always)]
    pub fn transport(&self) -> Option<TransportId> {
        if let EndpointState::Open(transport) = self.state { Some(transport) } else { None }
    }

    #[inline(always)]
    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    #[inline]
    pub fn backlog_len(&self) -> usize {
        self.backlog.len()
    }

    /// The last sequence number that the backend has taken.
    #[inline]
    fn taken(&self) -> u64 {
        self.issued + u64::from(self.unnumbered) - self.backlog.len() as u64
    }

    #[inline]
    pub fn is_complete(&self, sequence: u64) -> bool {
        sequence <= self.taken() && self.pending.front().is_none_or(|&oldest| oldest > sequence)
    }

    /// Removes an operation from the pending ones, if it is among them. It is nearly always the oldest.
    #[inline(always)]
    fn complete(&mut self, sequence: u64) -> bool {
        self.pending.pop_front_if(|oldest| *oldest == sequence).is_some()
            || self.pending.binary_search(&sequence).is_ok_and(|place| self.pending.remove(place).is_some())
    }

    fn is_progress(&self, sequence: u64) -> bool {
        sequence != NO_SEQUENCE && !self.control.contains(&sequence)
    }

    /// Records that the last operation was a control message.
    pub fn note_control(&mut self) {
        let start = if self.control.end == self.issued { self.control.start } else { self.issued };
        self.control = start..self.issued + 1;
    }

    /// Puts a control message near the front of a backlog that is not empty.
    pub fn jump_backlog(&mut self, message: Box<[u8]>) {
        // The backend has refused the first entry, and must see that one next.
        self.backlog.insert(1, Queued::Control(message));
        self.unnumbered += 1;
    }
}

/// The endpoints that a rank has used, by a number that never changes.
pub struct Endpoints {
    /// The number of each peer's usual endpoint, or 0 for a peer that has not been used.
    ids: PeerMap<u32>,
    list: Vec<Endpoint>,
    backlogged: Vec<u32>,
    /// The pending operations of all open endpoints.
    pending: usize,
}

impl Endpoints {
    pub fn new(own: Rank, size: usize) -> Self {
        let list = vec![Endpoint::new(own, EndpointState::Unused)];
        Self { ids: PeerMap::new(size), list, backlogged: Vec::new(), pending: 0 }
    }

    /// The number of a peer's usual endpoint, or 0.
    #[inline(always)]
    pub fn id_of(&self, peer: Rank) -> u32 {
        self.ids.get(peer).map_or(0, |&id| id)
    }

    #[inline(always)]
    pub fn of(&self, peer: Rank) -> &Endpoint {
        self.get(self.id_of(peer))
    }

    #[inline(always)]
    pub fn get(&self, id: u32) -> &Endpoint {
        &self.list[id as usize]
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: u32) -> &mut Endpoint {
        &mut self.list[id as usize]
    }

    /// Adds the usual endpoint of a peer that has none.
    pub fn add(&mut self, peer: Rank, state: EndpointState) -> u32 {
        *self.ids.entry(peer) = self.list.len() as u32;
        self.list.push(Endpoint::new(peer, state));
        self.id_of(peer)
    }

    /// The endpoint that reaches a used peer through the NIC. For a local peer it is added on first use.
    pub fn through_nic(&mut self, peer: Rank) -> u32 {
        let (usual, next) = (self.id_of(peer), self.list.len() as u32);
        if self.get(usual).transport() != Some(TransportId::Local) {
            return usual;
        }
        if self.get(usual).nic_endpoint == 0 {
            self.get_mut(usual).nic_endpoint = next;
            self.list.push(Endpoint::new(peer, EndpointState::Open(TransportId::Network)));
        }
        self.get(usual).nic_endpoint
    }

    /// Numbers an operation, and hands it to the backend unless others wait before it. Anything but `Ok` means that the
    /// caller must [`Endpoints::enqueue`] it, and an error that it must first give the peer up.
    ///
    /// # Safety
    /// See [`Op`].
    #[inline(always)]
    pub unsafe fn post(&mut self, fabric: &mut Fabric, id: u32, op: &Op<'_>) -> (u64, Result<(), Option<Error>>) {
        let endpoint = &mut self.list[id as usize];
        endpoint.issued += 1;
        let sequence = endpoint.issued;
        let posted = match endpoint.transport() {
            // SAFETY: by this function's contract.
            Some(transport) if !endpoint.has_backlog() => unsafe {
                fabric.post(transport, endpoint.peer, op, sequence)
            },
            _ => Ok(Posted::Retry),
        };
        match posted {
            Ok(Posted::Done) => {}
            Ok(Posted::Pending) => {
                endpoint.pending.push_back(sequence);
                self.pending += 1;
            }
            _ => return (sequence, Err(posted.err())),
        }
        (sequence, Ok(()))
    }

    /// Adds the operation that was last numbered to the backlog. Returns false if the peer is lost, in which case the
    /// operation never completes.
    ///
    /// # Safety
    /// See [`Op`].
    pub unsafe fn enqueue(&mut self, id: u32, op: &Op<'_>) -> bool {
        let endpoint = &mut self.list[id as usize];
        if endpoint.transport().is_none() {
            endpoint.pending.push_back(endpoint.issued);
            endpoint.pending.truncate(1);
            return false;
        }
        if !endpoint.has_backlog() {
            self.backlogged.push(id);
        }
        endpoint.backlog.push_back(match *op {
            Op::Send { head, body } => Queued::Message([head, body].concat().into()),
            // SAFETY: only `Send` borrows anything.
            other => Queued::Other(unsafe { std::mem::transmute::<Op<'_>, Op<'static>>(other) }),
        });
        true
    }

    /// Posts what has waited for room, and returns whether that was progress. Errors go to the local transport's events.
    pub fn drain_backlogs(&mut self, fabric: &mut Fabric) -> bool {
        let mut moved = false;
        self.backlogged.retain(|&id| {
            let endpoint = &mut self.list[id as usize];
            while let (Some(transport), Some(queued)) = (endpoint.transport(), endpoint.backlog.front()) {
                let (op, sequence) = match queued {
                    Queued::Message(bytes) => (Op::Send { head: bytes, body: &[] }, endpoint.taken() + 1),
                    Queued::Control(bytes) => (Op::Send { head: bytes, body: &[] }, NO_SEQUENCE),
                    Queued::Other(op) => (*op, endpoint.taken() + 1),
                };
                // SAFETY: its poster lends the memory until it is complete.
                match unsafe { fabric.post(transport, endpoint.peer, &op, sequence) } {
                    Ok(Posted::Done | Posted::Pending) if sequence == NO_SEQUENCE => endpoint.unnumbered -= 1,
                    Ok(Posted::Done) => {}
                    Ok(Posted::Pending) => {
                        endpoint.pending.push_back(sequence);
                        self.pending += 1;
                    }
                    Ok(Posted::Retry) => return true,
                    Err(error) => {
                        fabric.events(TransportId::Local).failed.push((endpoint.peer, error));
                        return true;
                    }
                }
                endpoint.backlog.pop_front();
                moved |= endpoint.is_progress(sequence);
            }
            false
        });
        moved
    }

    /// Takes a completion that a backend has reported, and returns whether it is progress.
    #[inline(always)]
    pub fn complete(&mut self, transport: TransportId, peer: Rank, sequence: u64) -> bool {
        let usual = self.id_of(peer);
        let nic = self.get(usual).nic_endpoint;
        let endpoint = &mut self.list[if transport == TransportId::Network && nic != 0 { nic } else { usual } as usize];
        self.pending -= usize::from(endpoint.transport().is_some() && endpoint.complete(sequence));
        endpoint.is_progress(sequence)
    }

    /// Marks the endpoints of a peer as lost. Their first incomplete operation and all after it stay incomplete for good.
    pub fn fail(&mut self, peer: Rank, error: &Error) {
        let usual = match self.id_of(peer) {
            0 => self.add(peer, EndpointState::Unused),
            id => id,
        };
        for id in [usual, self.get(usual).nic_endpoint].into_iter().filter(|&id| id != 0) {
            let endpoint = &mut self.list[id as usize];
            self.pending -= endpoint.pending.len();
            if endpoint.has_backlog() {
                endpoint.pending.push_back(endpoint.taken() + 1);
            }
            endpoint.pending.truncate(1);
            (endpoint.backlog, endpoint.unnumbered) = (VecDeque::new(), 0);
            endpoint.state = EndpointState::Lost(error.clone());
            self.backlogged.retain(|&other| other != id);
        }
    }

    /// Drops all that is posted to a peer of another job that is no longer needed. It then counts as complete.
    pub fn clear(&mut self, peer: Rank) {
        let id = self.id_of(peer);
        let endpoint = &mut self.list[id as usize];
        if endpoint.transport().is_some() {
            self.pending -= endpoint.pending.len();
            (endpoint.pending, endpoint.backlog, endpoint.unnumbered) = Default::default();
            self.backlogged.retain(|&other| other != id);
        }
    }

    #[inline]
    pub fn has_backlog(&self) -> bool {
        !self.backlogged.is_empty()
    }

    /// Whether anything posted has yet to complete.
    pub fn is_busy(&self) -> bool {
        self.pending > 0 || self.has_backlog()
    }

    pub fn backlogged(&self) -> impl Iterator<Item = &Endpoint> {
        self.backlogged.iter().map(|&id| self.get(id))
    }

    /// The peers that have an open endpoint.
    pub fn connected(&self) -> impl Iterator<Item = Rank> {
        let open = self.list.iter().zip(0..).filter(|(endpoint, _)| endpoint.transport().is_some());
        open.filter(|(endpoint, id)| self.id_of(endpoint.peer) == *id).map(|(endpoint, _)| endpoint.peer)
    }

    /// The peers to which something posted is not complete. It never will be, if they are dead.
    pub fn unfinished(&self) -> impl Iterator<Item = Rank> {
        let open = self.list.iter().filter(|endpoint| endpoint.transport().is_some());
        open.filter(|endpoint| !endpoint.pending.is_empty() || endpoint.has_backlog()).map(|endpoint| endpoint.peer)
    }
}
