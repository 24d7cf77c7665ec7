//! The [`Backend`] interface on verbs: posting, polling, and the loss of peers.

// The interface has two unsafe methods, which only pass their contracts on.
#![allow(unsafe_code)]

use super::{
    connection::CLOSE_FRAME,
    connections::Connections,
    connector::Connector,
    device,
    ibv::{self, Memory},
    nic::{Counts, Nic, RequestId},
    survey,
    wake::DeviceEvents,
};
use crate::{
    Error, Rank, Result,
    config::Settings,
    error::error,
    fabric::{
        Access, Backend, Capabilities, Events, Identity, LocalKey, Message, Op, Posted, Regions, Registrar, RemoteKey,
        WakeSource, lent::LentOp,
    },
};
use partita_ibverbs_sys::*;
use std::{collections::VecDeque, sync::Arc};

/// The verbs backend of one rank.
pub struct Verbs {
    connections: Connections,
    connector: Connector,
    /// The ring buffers of ended connections. They are kept until the next poll, since the engine may be reading a message in one.
    orphans: Vec<Memory>,
    wake_source: Option<DeviceEvents>,
    nic: Nic,
    /// Lost peers that the engine has not been told of yet.
    failed: Vec<(Rank, Error)>,
    completions: Vec<ibv_wc>,
    /// The sender and the immediate data of each frame that has arrived and has not been taken.
    arrivals: VecDeque<(Rank, u32)>,
    /// The sender of the frame that was taken last, until that is released.
    unreleased: Option<Rank>,
}

/// Opens the port that the settings select. If there is none, the error says why, and what to do.
pub fn open(settings: &Settings, identity: Identity) -> Result<Verbs> {
    let nic = Nic::open(&settings.verbs, &identity)?;
    log::info!("verbs uses {}", nic.adapter.choice);
    nic.rail.iter().for_each(|rail| log::info!("verbs also stripes over {}", rail.adapter.choice));
    if identity.rank == Rank(0) && !identity.is_link {
        device::drawbacks(&nic.adapter.choice, nic.atomics).for_each(|drawback| log::warn!("{drawback}"));
    }
    Ok(Verbs {
        connections: Connections::new(identity.size),
        wake_source: Some(DeviceEvents::new(&nic)?),
        connector: Connector::new(&nic, settings, identity)?,
        orphans: Vec::new(),
        nic,
        failed: Vec::new(),
        completions: Vec::new(),
        arrivals: VecDeque::new(),
        unreleased: None,
    })
}

impl Verbs {
    /// What has been asked of the NIC so far.
    pub fn counts(&self) -> Counts {
        Counts { refused_registrations: self.nic.registry.refusals(), ..self.nic.counts }
    }

    /// Ends a connection at once, so that no more of its operations are reported. The next push tells the engine.
    #[cold]
    fn lose(&mut self, peer: Rank, error: Error) {
        if !self.connections.lost.contains(&peer) {
            self.disconnect(peer);
            self.failed.push((peer, error));
        }
    }

    /// Handles one completion. An error means that the device itself has failed.
    #[inline]
    fn complete(&mut self, completion: &ibv_wc, events: &mut Events) -> Result<()> {
        let is_success = completion.status == IBV_WC_SUCCESS;
        match RequestId::decode(completion.wr_id) {
            RequestId::Chain { peer, .. } if !is_success => self.fail(peer, completion.status),
            RequestId::Chain { peer, count } => {
                if let Some(connection) = self.connections.get_mut(peer) {
                    connection.queue().retire(&mut self.nic, count, events);
                }
            }
            RequestId::SharedReceive => {
                self.nic.consumed_receives += 1;
                match self.connections.peers.get(&completion.qp_num) {
                    Some(&peer) if is_success => self.arrivals.push_back((peer, ibv::immediate_data(completion))),
                    Some(&peer) => self.fail(peer, completion.status),
                    None => {}
                }
            }
            RequestId::StaleChain => {}
            RequestId::StaleReceive => self.nic.consumed_receives += 1,
            RequestId::DatagramSend => self.connector.datagrams.complete_send(completion),
            RequestId::DatagramReceive(slot) => {
                let hello = self.connector.datagrams.complete_receive(slot, completion)?;
                if let Some(hello) = hello.filter(|hello| self.connector.is_handshake(hello)) {
                    events.served = true;
                    let outcome = self.connector.receive(&mut self.nic, &mut self.connections, &hello);
                    outcome.unwrap_or_else(|error| self.lose(hello.from, error));
                }
            }
        }
        Ok(())
    }

    /// Handles a failed completion.
    #[cold]
    fn fail(&mut self, peer: Rank, status: ibv_wc_status) {
        match self.connections.get_mut(peer).filter(|connection| connection.is_closing()) {
            Some(connection) if connection.peer_has_left() && status == IBV_WC_WR_FLUSH_ERR => {}
            Some(connection) if status == IBV_WC_RETRY_EXC_ERR => {
                if connection.peer_is_closing() || self.arrivals.contains(&(peer, CLOSE_FRAME)) {
                    connection.note_peer_has_left();
                } else {
                    // No operation is lost, and the peer may have left the job in order. The next post is an error.
                    self.disconnect(peer);
                }
            }
            _ => self.lose(peer, self.explain(peer, status)),
        }
    }

    /// Destroys a connection, and sees to it that nothing of it is taken for a later one.
    #[cold]
    fn end_connection(&mut self, peer: Rank) {
        let Some(mut connection) = self.connections.remove(peer) else { return };
        let number = connection.info.qpn;
        // Some drivers erase the completions of a destroyed queue pair, and the shared receives that it has consumed would
        // then never be posted again. So the pair is stopped and drained first. A failure here shows at the next poll.
        let _ = connection.queue().pair.modify(IBV_QPS_ERR, 0, Default::default());
        let _ = self.nic.queues.drain(&mut self.completions);
        self.orphans.push(connection.close(&mut self.nic));
        // Other drivers keep them. They must leave the completion queue now, since their budget has been given back.
        let _ = self.nic.queues.drain(&mut self.completions);
        for completion in self.completions.iter_mut().filter(|completion| completion.qp_num == number) {
            completion.wr_id = match RequestId::decode(completion.wr_id) {
                RequestId::Chain { .. } => RequestId::StaleChain.encode(),
                RequestId::SharedReceive => RequestId::StaleReceive.encode(),
                _ => completion.wr_id,
            };
        }
        self.arrivals.retain(|&(from, _)| from != peer);
    }

    /// Makes room for the peers that wait for a connection, and connects those that fit.
    ///
    /// It runs first in a poll, so the engine has had a pass to use each connection before that can be closed.
    #[cold]
    fn serve_waiting(&mut self, events: &mut Events) {
        self.connector.budget.make_room(&mut self.connections);
        while let Some((peer, request)) = self.connector.budget.next(&self.connections) {
            events.served = true;
            let outcome = self.connector.open(&mut self.nic, &mut self.connections, peer, request.as_ref());
            outcome.unwrap_or_else(|error| self.lose(peer, error));
        }
    }

    /// Takes the completions of the second NIC.
    #[inline(never)]
    fn poll_rail(&mut self) -> Result<()> {
        let Some(rail) = &mut self.nic.rail else { return Ok(()) };
        rail.queues.drain(&mut rail.completions)?;
        let mut failed = Vec::new();
        for index in 0..rail.completions.len() {
            let ibv_wc { wr_id, status, .. } = rail.completions[index];
            let peer = Rank(wr_id as u32);
            let stripes = self.connections.get_mut(peer).and_then(|connection| connection.stripes.as_mut());
            if stripes.is_some_and(|stripes| !stripes.complete(rail, status)) {
                failed.push((peer, status));
            }
        }
        rail.completions.clear();
        failed.into_iter().for_each(|(peer, status)| self.lose(peer, self.explain(peer, status)));
        Ok(())
    }

    /// Only missing acknowledgements show that the peer is gone, which the engine passes on to other ranks. Any other
    /// failure, such as a late write into memory that its owner has deregistered, ends just this connection.
    #[cold]
    fn explain(&self, peer: Rank, status: ibv_wc_status) -> Error {
        let what = self.nic.queues.domain.describe_status(status);
        match status {
            IBV_WC_RETRY_EXC_ERR => error!(
                PeerLost,
                "{peer} does not acknowledge packets: it has died or is cut off; on a congested fabric, raise \
                 verbs.ack_timeout"
            ),
            IBV_WC_REM_ACCESS_ERR => error!(
                Transport,
                "{peer} refused an access to its memory: it has given the operation up, or is exiting"
            ),
            _ => error!(Transport, "the verbs connection to {peer} broke: {what}"),
        }
    }

    /// Lets the sender of the frame that was taken last overwrite it.
    #[inline]
    fn release_frame(&mut self) {
        if let Some(peer) = self.unreleased.take()
            && let Some(connection) = self.connections.get_mut(peer)
        {
            connection.release_frames(&mut self.nic);
            self.connections.schedule(peer);
        }
    }

    /// Resumes each connection that has unfinished work. One that still has some goes to the end of the list.
    fn resume(&mut self, regions: &Regions, events: &mut Events) {
        let count = self.connections.to_resume.len();
        for index in 0..count {
            let peer = self.connections.to_resume[index];
            let Some(connection) = self.connections.get_mut(peer) else { continue };
            connection.is_on_resume_list = false;
            let resumed = connection.resume(&mut self.nic, regions, events);
            match resumed.and_then(|()| self.connector.request(&mut self.nic, connection, peer)) {
                Ok(()) if connection.is_closed() => {
                    self.end_connection(peer);
                    self.nic.counts.closed_connections += 1;
                    events.served = true;
                }
                Ok(()) => self.connections.schedule(peer),
                Err(error) => self.lose(peer, error),
            }
        }
        self.connections.to_resume.drain(..count);
    }
}

impl Drop for Verbs {
    fn drop(&mut self) {
        log::debug!("verbs closes after {:?}", self.counts());
    }
}

impl Backend for Verbs {
    fn address(&self) -> Vec<u8> {
        bytemuck::bytes_of(&self.connector.datagrams.address).to_vec()
    }

    fn start(&mut self, secret: u128) -> Result<()> {
        self.connector.secret = Some(secret);
        Ok(())
    }

    fn capabilities(&self) -> Capabilities {
        survey::capabilities(self.nic.atomics)
    }

    fn registrar(&self) -> Option<Arc<dyn Registrar>> {
        Some(self.nic.registry.clone())
    }

    unsafe fn register(&mut self, base: *mut u8, len: usize, access: Access) -> Result<(LocalKey, RemoteKey)> {
        // SAFETY: both functions have the same contract.
        unsafe { self.nic.registry.register(base, len, access) }
    }

    fn deregister(&mut self, key: LocalKey) {
        self.nic.registry.deregister(key);
    }

    #[inline]
    unsafe fn post(&mut self, peer: Rank, op: &Op<'_>, sequence: u64) -> Result<Posted> {
        // SAFETY: the caller lends the operation's memory until the operation is complete.
        let op = unsafe { LentOp::new(op) };
        if !self.connections.get_mut(peer).is_some_and(|connection| connection.is_established()) {
            self.connector.connect(&mut self.nic, &mut self.connections, peer)?;
        }
        let Some(connection) = self.connections.get_mut(peer).filter(|connection| connection.is_established()) else {
            return Ok(Posted::Retry);
        };
        let posted = connection.post(&mut self.nic, op, sequence);
        self.connections.schedule(peer);
        Ok(posted)
    }

    #[inline]
    fn push(&mut self, events: &mut Events) {
        while let Some(peer) = self.connections.to_push.pop() {
            let Some(connection) = self.connections.get_mut(peer) else { continue };
            connection.is_on_push_list = false;
            connection.queue().post_chain(&mut self.nic);
            if let Some(error) = connection.queue().fault.take() {
                self.lose(peer, error);
            }
        }
        if !self.failed.is_empty() {
            events.failed.append(&mut self.failed);
        }
    }

    fn poll(&mut self, regions: &Regions, events: &mut Events) {
        self.release_frame();
        self.orphans.clear();
        if self.connector.budget.has_waiting() {
            self.serve_waiting(events);
        }
        let mut outcome = self.nic.queues.drain(&mut self.completions);
        if self.nic.rail.as_ref().is_some_and(|rail| rail.outstanding > 0) {
            outcome = outcome.and(self.poll_rail());
        }
        // Losing a peer appends to the list, so this cannot be an iterator.
        let mut next = 0;
        while let Some(&completion) = self.completions.get(next) {
            outcome = outcome.and(self.complete(&completion, events));
            next += 1;
        }
        self.completions.clear();
        if let Err(error) = outcome.and(self.nic.repost_receives()) {
            let peers: Vec<_> = self.connections.peers.values().copied().collect();
            peers.into_iter().for_each(|peer| self.lose(peer, error.clone()));
        }
        if !self.connections.to_resume.is_empty() {
            self.resume(regions, events);
        }
        self.push(events);
    }

    fn receive(&mut self, regions: &Regions, events: &mut Events) -> Option<Message> {
        loop {
            self.release_frame();
            let (from, immediate) = self.arrivals.pop_front()?;
            let Some(connection) = self.connections.get_mut(from) else { continue };
            self.unreleased = Some(from);
            match connection.take_frame(immediate, regions, events) {
                Ok(Some(bytes)) => return Some(Message { from, bytes }),
                Ok(None) => {}
                Err(error) => self.lose(from, error),
            }
        }
    }

    fn devices(&self) -> Vec<String> {
        let adapters = [&self.nic.adapter].into_iter().chain(self.nic.rail.iter().map(|rail| &rail.adapter));
        let mut ports: Vec<_> = adapters.map(|it| format!("{}:{}", it.choice.device, it.choice.port)).collect();
        ports.sort();
        ports
    }

    fn is_busy(&self) -> bool {
        !(self.connections.to_push.is_empty()
            && self.connections.to_resume.is_empty()
            && self.failed.is_empty()
            && self.completions.is_empty())
            || self.connector.budget.has_waiting()
    }

    fn awaited(&self, visit: &mut dyn FnMut(Rank)) {
        let awaits = |&peer: &Rank| self.connections.get(peer).is_some_and(|connection| connection.awaits_peer());
        self.connections.to_resume.iter().copied().filter(awaits).for_each(visit);
    }

    fn wake_peer(&mut self, peer: Rank) {
        let is_woken = self.connections.get_mut(peer).is_some_and(|connection| connection.wake_peer(&mut self.nic));
        self.connections.schedule(peer);
        if !is_woken && !self.connections.lost.contains(&peer) {
            self.connector.wake_peer(&mut self.nic, peer).unwrap_or_else(|error| self.lose(peer, error));
        }
    }

    fn expedite(&mut self, peer: Rank) {
        self.connections.get_mut(peer).into_iter().for_each(|connection| connection.expedite(&self.nic));
    }

    fn wake_source(&mut self) -> Option<Box<dyn WakeSource>> {
        Some(Box::new(self.wake_source.take()?))
    }

    fn disconnect(&mut self, peer: Rank) {
        self.connections.lost.insert(peer);
        self.connector.budget.forget(peer);
        self.end_connection(peer);
    }
}
