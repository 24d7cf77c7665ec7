//! What goes to one peer: the open packet, the payloads behind it, and the credit for both.

use super::{
    endpoint::Address,
    format::{Header, MAX_FRAME},
    link::{Link, Payload, Route, Transfer},
    packet::Packet,
};
use crate::{
    Rank, Result,
    fabric::{Local, software::Wire},
};
use std::collections::VecDeque;

/// The packets and written payloads that a peer may have yet to consume, before the next packet has to wait.
pub const WINDOW: u32 = 128;

/// The transfers with one peer that the provider may hold, before the next packet has to wait.
const MAX_SENDING: u32 = 16;

/// The payloads that one packet may announce.
pub const MAX_ANNOUNCED: usize = 16;

/// What the provider's answers to sends tell of the connection.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Connection {
    #[default]
    Untried,
    Requested,
    Made,
}

#[derive(Default)]
pub struct Outbox {
    pub rank: Rank,
    route: Option<Route>,
    connection: Connection,
    /// It has at least one frame.
    packet: Option<Packet>,
    /// The payloads that `packet` announces.
    pub announced: Vec<Payload>,
    /// Payloads that leave before any further packet. A receiver may stop reading at a payload until it has seen the
    /// announcement, so none may overtake its packet.
    pub ready: VecDeque<Payload>,
    /// The packets and payloads that the provider holds.
    pub sending: u32,
    sequence: u32,
    /// What we have charged to the window, and how much of that the peer has returned. All four counts wrap.
    charged: u32,
    returned: u32,
    /// What we have consumed of the peer's window, and how much of that it has been told.
    pub consumed: u32,
    reported: u32,
}

impl Outbox {
    pub fn new(rank: Rank) -> Self {
        Self { rank, ..Self::default() }
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        self.packet.is_some() || !self.ready.is_empty()
    }

    #[inline]
    pub fn owes_credit(&self) -> bool {
        self.consumed.wrapping_sub(self.reported) >= WINDOW / 2
    }

    /// Takes the count from a peer's header, unless a later one has overtaken it.
    #[inline]
    pub fn take_credit(&mut self, consumed: u32) {
        if consumed.wrapping_sub(self.returned) <= self.charged.wrapping_sub(self.returned) {
            self.returned = consumed;
        }
    }

    pub fn route(&mut self, link: &mut Link) -> Result<Route> {
        match self.route {
            Some(route) => Ok(route),
            None => Ok(*self.route.insert(link.find(self.rank)?)),
        }
    }

    #[inline(always)]
    fn address(&mut self, link: &mut Link) -> Result<Address> {
        match &self.route {
            Some(route) => Ok(route.address),
            None => self.route(link).map(|route| route.address),
        }
    }

    #[inline(always)]
    fn fits(&self, len: usize) -> bool {
        self.packet.as_ref().is_none_or(|packet| packet.fits(len))
    }

    /// Makes room in the open packet for a frame of `len` bytes, if it can.
    #[inline(always)]
    pub fn make_room(&mut self, link: &mut Link, len: usize) -> Result<bool> {
        if self.fits(len) { Ok(true) } else { self.flush(link).map(|()| self.fits(len)) }
    }

    /// Adds a frame, for which there is room.
    #[inline(always)]
    pub fn append(&mut self, link: &mut Link, kind: u8, head: &[u8], body: &[u8]) {
        let packet = match &mut self.packet {
            Some(packet) => packet,
            none => none.insert(link.buffers.open()),
        };
        packet.append(kind, head, body);
    }

    /// Hands the provider all that it and the window take.
    #[inline(never)]
    pub fn flush(&mut self, link: &mut Link) -> Result<()> {
        let may_send = (self.ready.is_empty() || self.send_payloads(link)?)
            && self.sending < MAX_SENDING
            && self.charged.wrapping_sub(self.returned) < WINDOW;
        let Some(packet) = self.packet.take_if(|_| may_send) else {
            return if self.owes_credit() { self.send_credit(link) } else { Ok(()) };
        };
        self.packet = self.send_packet(link, packet)?;
        if self.packet.is_none() {
            self.sequence = self.sequence.wrapping_add(1);
            self.charged = self.charged.wrapping_add(1 + self.announced.len() as u32);
            if !self.announced.is_empty() {
                self.ready.extend(self.announced.drain(..));
                self.send_payloads(link)?;
            }
        }
        Ok(())
    }

    #[cold]
    fn send_credit(&mut self, link: &mut Link) -> Result<()> {
        let packet = link.buffers.open();
        self.send_packet(link, packet)?.into_iter().for_each(|refused| link.buffers.give(refused));
        Ok(())
    }

    /// Fills in the header and sends. The packet comes back if the provider refuses it.
    #[inline(always)]
    fn send_packet(&mut self, link: &mut Link, mut packet: Packet) -> Result<Option<Packet>> {
        let (from, rank) = (link.identity.rank, self.rank);
        let (sequence, consumed) = (self.sequence, self.consumed);
        packet.set_header(Header { secret: link.secret, from, sequence, consumed, padding: 0 });
        if rank == from {
            link.arrived.push_back(packet);
        } else {
            let (address, has_frames) = (self.address(link)?, packet.has_frames());
            let bytes = Local::new(packet.bytes().as_ptr(), packet.bytes().len());
            let note = |packet| if has_frames { Transfer::Packet(rank, packet) } else { Transfer::Credit(packet) };
            // SAFETY: the note owns the packet.
            let refused = unsafe { link.endpoint.send(address, link.tags.packet(), bytes, packet, note) }?;
            if self.connection != Connection::Made {
                self.connect(link, refused.is_none())?;
            }
            if refused.is_some() {
                return Ok(refused);
            }
            link.has_sent = true;
            link.in_flight += usize::from(has_frames);
            self.sending += u32::from(has_frames);
        }
        self.reported = consumed;
        Ok(None)
    }

    #[cold]
    fn connect(&mut self, link: &mut Link, sent: bool) -> Result<()> {
        let route = self.route(link)?;
        match (self.connection, sent, &link.congestion, route.listener) {
            // A connection needs the peer to poll.
            (Connection::Untried, false, ..) => link.bell.wake_peer(route.bell, link.secret),
            (Connection::Requested, true, Some(congestion), Some(listener)) => congestion.connected(listener),
            _ => {}
        }
        self.connection = if sent { Connection::Made } else { Connection::Requested };
        Ok(())
    }

    /// Sends the payloads that are ready, and says whether that was all of them.
    #[inline(never)]
    fn send_payloads(&mut self, link: &mut Link) -> Result<bool> {
        while let Some(&payload) = self.ready.front() {
            let (address, note) = (self.address(link)?, |payload| Transfer::Sent(self.rank, payload));
            // SAFETY: the bytes are lent until their operation completes, or lie in a region whose end stops them.
            if unsafe { link.endpoint.send(address, payload.tag, payload.bytes, payload, note) }?.is_some() {
                return Ok(false);
            }
            self.ready.pop_front();
            self.sending += 1;
            link.has_sent = true;
            link.note_payload(payload.bytes.len);
        }
        Ok(true)
    }
}

/// An outbox as a pipe of frames.
pub struct Pipe<'a> {
    pub link: &'a mut Link,
    pub outbox: &'a mut Outbox,
}

impl Wire for Pipe<'_> {
    #[inline]
    fn max_frame(&self) -> usize {
        MAX_FRAME
    }

    #[inline(always)]
    fn send(&mut self, kind: u8, head: &[u8], body: &[u8]) -> bool {
        match self.outbox.make_room(self.link, head.len() + body.len()) {
            Ok(true) => self.outbox.append(self.link, kind, head, body),
            Ok(false) => return false,
            Err(error) => {
                self.link.failed.push((self.outbox.rank, error));
                return false;
            }
        }
        true
    }
}
