//! What goes to one peer: the open packet, the payloads behind it, and the credit for both.

use super::{
    endpoint::AvIndex,
    network::{Network, Route},
    packet::Packet,
    plan::Order,
    sockets,
    transfer::{Action, Native, Payload, Piece},
    wire::{Header, MAX_FRAME, Place, WINDOW},
};
use crate::{
    Rank, Result,
    fabric::{WakeSource, software::Wire},
};
use std::collections::VecDeque;

/// The next packet to a peer waits while the provider holds this many sends to it.
const MAX_SENDING: u32 = 16;

/// The state of the provider's connection. It refuses sends until it is connected, and tells nothing else.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Connection {
    #[default]
    Untried,
    Requested,
    Established,
}

#[derive(Default)]
pub struct Outbox {
    pub rank: Rank,
    route: Option<Route>,
    connection: Connection,
    /// The TCP ports from which this rank has connected to the peer, and the peer to this rank. 0 means that none is known.
    source_port: u32,
    pub peer_source_port: u32,
    /// The open packet. It has at least one frame.
    packet: Option<Packet>,
    /// The payloads that `packet` announces.
    pub announced: Vec<Payload>,
    /// Payloads that leave before any further packet. The receiver's provider may stop reading at a payload until its
    /// receive is posted, so a payload must never be sent before the packet that announces it.
    pub ready: VecDeque<Payload>,
    /// The sends of packets and payloads that the provider holds.
    pub sending: u32,
    sequence: u32,
    /// The credits that this rank has spent, and those that the peer has returned. These counts and the next two wrap.
    spent: u32,
    returned: u32,
    /// The peer's packets and payloads that this rank has consumed, and those whose credit it has returned.
    pub consumed: u32,
    reported: u32,
}

impl Outbox {
    pub fn new(rank: Rank) -> Self {
        Self { rank, ..Self::default() }
    }

    /// An empty outbox that still knows where the peer's connections are.
    pub fn emptied(&self) -> Self {
        Self { route: self.route, peer_source_port: self.peer_source_port, ..Self::new(self.rank) }
    }

    /// Breaks the TCP connections with the peer, so that the provider ends their transfers.
    pub fn break_connections(&mut self, network: &mut Network) {
        if let Some(own) = network.listener()
            && let Ok(Route { listener: Some(listener), .. }) = self.route(network)
        {
            sockets::break_connections(own, listener, self.peer_source_port as u16);
        }
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        self.packet.is_some() || !self.ready.is_empty()
    }

    #[inline]
    pub fn owes_credit(&self) -> bool {
        self.consumed.wrapping_sub(self.reported) >= WINDOW / 2
    }

    /// Takes the credit in a packet's header, unless a later packet has overtaken that one.
    #[inline]
    pub fn take_credit(&mut self, consumed: u32) {
        if consumed.wrapping_sub(self.returned) <= self.spent.wrapping_sub(self.returned) {
            self.returned = consumed;
        }
    }

    pub fn route(&mut self, network: &mut Network) -> Result<Route> {
        match self.route {
            Some(route) => Ok(route),
            None => Ok(*self.route.insert(network.resolve(self.rank)?)),
        }
    }

    #[inline(always)]
    fn av_index(&mut self, network: &mut Network) -> Result<AvIndex> {
        match &self.route {
            Some(route) => Ok(route.index),
            None => self.route(network).map(|route| route.index),
        }
    }

    #[inline(always)]
    fn fits(&self, len: usize) -> bool {
        self.packet.as_ref().is_none_or(|packet| packet.fits(len))
    }

    /// Makes room in the open packet for a frame of `len` bytes, if it can.
    #[inline(always)]
    pub fn make_room(&mut self, network: &mut Network, len: usize) -> Result<bool> {
        if self.fits(len) { Ok(true) } else { self.flush(network).map(|()| self.fits(len)) }
    }

    /// Adds a frame, for which there is room.
    #[inline(always)]
    pub fn append(&mut self, network: &mut Network, kind: u8, head: &[u8], body: &[u8]) {
        let packet = match &mut self.packet {
            Some(packet) => packet,
            none => none.insert(network.buffers.open()),
        };
        packet.append(kind, head, body);
    }

    /// Sends the ready payloads and the open packet, as far as the provider has room and there is credit.
    #[inline(never)]
    pub fn flush(&mut self, network: &mut Network) -> Result<()> {
        let may_send = (self.ready.is_empty() || self.send_payloads(network)?)
            && self.sending < MAX_SENDING
            && self.spent.wrapping_sub(self.returned) < WINDOW;
        let Some(packet) = self.packet.take_if(|_| may_send) else {
            return if self.owes_credit() { self.send_credit(network) } else { Ok(()) };
        };
        self.packet = self.send_packet(network, packet)?;
        if self.packet.is_none() {
            self.sequence = self.sequence.wrapping_add(1);
            self.spent = self.spent.wrapping_add(1 + self.announced.len() as u32);
            if !self.announced.is_empty() {
                self.ready.extend(self.announced.drain(..));
                self.send_payloads(network)?;
            }
        }
        Ok(())
    }

    #[cold]
    fn send_credit(&mut self, network: &mut Network) -> Result<()> {
        let packet = network.buffers.open();
        self.send_packet(network, packet)?.into_iter().for_each(|refused| network.buffers.give(refused));
        Ok(())
    }

    /// Fills in the header and sends. The packet comes back if the provider refuses it.
    #[inline(always)]
    fn send_packet(&mut self, network: &mut Network, mut packet: Packet) -> Result<Option<Packet>> {
        let (from, rank) = (network.identity.rank, self.rank);
        let (sequence, consumed, source_port) = (self.sequence, self.consumed, self.source_port);
        packet.set_header(Header { secret: network.secret, from, sequence, consumed, source_port });
        if rank == from {
            network.arrived.push_back(packet);
        } else {
            let (to, has_frames) = (self.av_index(network)?, packet.has_frames());
            let refused = if self.connection == Connection::Established {
                network.send_packet(rank, to, packet)?
            } else {
                self.connect(network, |network| network.send_packet(rank, to, packet))?
            };
            if refused.is_some() {
                return Ok(refused);
            }
            network.has_sent = true;
            network.in_flight += usize::from(has_frames);
            self.sending += u32::from(has_frames);
        }
        self.reported = consumed;
        Ok(None)
    }

    /// Starts one of the provider's own operations on `len` bytes. Returns whether the provider had room.
    pub fn post_piece(
        &mut self,
        network: &mut Network,
        action: Action,
        place: Place,
        len: usize,
        piece: Piece,
    ) -> Result<bool> {
        let (to, awaits_delivery) = (self.av_index(network)?, network.rma().plan.order == Order::ByDelivery);
        let post =
            |network: &mut Network| network.endpoint.post_piece((to, place), (action, awaits_delivery), len, piece);
        let refused =
            if self.connection == Connection::Established { post(network) } else { self.connect(network, post) }?;
        match refused {
            Some(piece) => {
                network.rma().recycle(Native::Piece(piece));
                Ok(false)
            }
            None => {
                network.in_flight += 1;
                Ok(true)
            }
        }
    }

    /// Runs a post that gives back what the provider refuses, and advances the connection's state.
    #[cold]
    fn connect<T>(
        &mut self,
        network: &mut Network,
        post: impl FnOnce(&mut Network) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let route = self.route(network)?;
        let dialled = route.listener.filter(|_| self.connection == Connection::Untried);
        let descriptor = dialled.and_then(|_| sockets::next_descriptor(network.wake_socket.fd()));
        let refused = post(network)?;
        match (self.connection, &refused, &network.congestion, route.listener) {
            (Connection::Untried, Some(_), ..) => {
                let port = descriptor.zip(dialled).and_then(|(first, peer)| sockets::local_port(first, peer));
                self.source_port = port.unwrap_or(0).into();
                // A connection needs the peer to poll.
                network.wake_socket.wake_peer(route.wake, network.secret);
            }
            (Connection::Requested, None, Some(congestion), Some(listener)) => congestion.connected(listener),
            _ => {}
        }
        self.connection = if refused.is_none() { Connection::Established } else { Connection::Requested };
        Ok(refused)
    }

    /// Sends the payloads that are ready, and returns whether that was all of them.
    #[inline(never)]
    fn send_payloads(&mut self, network: &mut Network) -> Result<bool> {
        while let Some(&payload) = self.ready.front() {
            let to = self.av_index(network)?;
            if !network.post_payload(Some(to), payload)? {
                return Ok(false);
            }
            self.ready.pop_front();
            self.sending += 1;
            network.has_sent = true;
        }
        Ok(true)
    }
}

/// An outbox as a pipe of frames.
pub struct Frames<'a>(pub &'a mut Outbox, pub &'a mut Network);

impl Wire for Frames<'_> {
    #[inline]
    fn max_frame(&self) -> usize {
        MAX_FRAME
    }

    #[inline(always)]
    fn send(&mut self, kind: u8, head: &[u8], body: &[u8]) -> bool {
        let Self(outbox, network) = self;
        match outbox.make_room(network, head.len() + body.len()) {
            Ok(true) => outbox.append(network, kind, head, body),
            Ok(false) => return false,
            Err(error) => {
                network.failed.push((outbox.rank, error));
                return false;
            }
        }
        true
    }
}
