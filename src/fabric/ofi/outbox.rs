//! What goes to one peer: the open packet, the payloads behind it, and the credit for both.

use super::{
    format::{self, Header, MAX_FRAME, MAX_PACKET},
    link::{LEAD, Link, Payload, Route, Transfer},
};
use crate::{
    Rank, Result,
    fabric::{Local, software::Wire},
};
use std::{collections::VecDeque, mem};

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
    /// Empty, or the lead, room for a header and at least one frame.
    packet: Vec<u8>,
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
        !self.packet.is_empty() || !self.ready.is_empty()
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

    #[inline]
    pub fn route(&mut self, link: &mut Link) -> Result<Route> {
        match self.route {
            Some(route) => Ok(route),
            None => Ok(*self.route.insert(link.find(self.rank)?)),
        }
    }

    /// Makes room in the open packet for a frame of `len` bytes, if it can.
    #[inline]
    pub fn make_room(&mut self, link: &mut Link, len: usize) -> Result<bool> {
        let fits = |this: &Self| this.packet.len() + format::frame_size(len) <= LEAD + MAX_PACKET;
        if !fits(self) {
            self.flush(link)?;
        }
        Ok(fits(self))
    }

    /// Adds a frame, for which there is room.
    #[inline]
    pub fn append(&mut self, link: &mut Link, kind: u8, head: &[u8], body: &[u8]) {
        if self.packet.is_empty() {
            self.packet = link.buffers.open();
        }
        format::append_frame(&mut self.packet, kind, head, body);
    }

    /// Hands the provider all that it and the window take.
    #[inline]
    pub fn flush(&mut self, link: &mut Link) -> Result<()> {
        let may_send = self.send_payloads(link)?
            && !self.packet.is_empty()
            && self.sending < MAX_SENDING
            && self.charged.wrapping_sub(self.returned) < WINDOW;
        if may_send {
            let mut packet = mem::take(&mut self.packet);
            if !self.send_packet(link, &mut packet)? {
                self.packet = packet;
                return Ok(());
            }
            self.sequence = self.sequence.wrapping_add(1);
            self.charged = self.charged.wrapping_add(1 + self.announced.len() as u32);
            if !self.announced.is_empty() {
                self.ready.extend(self.announced.drain(..));
                self.send_payloads(link)?;
            }
        } else if self.owes_credit() {
            let mut packet = link.buffers.open();
            self.send_packet(link, &mut packet)?;
            link.buffers.give(packet);
        }
        Ok(())
    }

    /// Fills in the header and sends. True means that the packet has been taken out of `packet`.
    #[inline]
    fn send_packet(&mut self, link: &mut Link, packet: &mut Vec<u8>) -> Result<bool> {
        let (from, rank) = (link.identity.rank, self.rank);
        let header = Header { secret: link.secret, from, sequence: self.sequence, consumed: self.consumed, padding: 0 };
        packet[LEAD..][..size_of::<Header>()].copy_from_slice(bytemuck::bytes_of(&header));
        if rank == from {
            packet.drain(..LEAD);
            link.arrived.push_back(mem::take(packet));
        } else {
            let route = self.route(link)?;
            let bytes = Local::new(packet[LEAD..].as_ptr(), packet.len() - LEAD);
            let has_frames = bytes.len > size_of::<Header>();
            let note = || match mem::take(packet) {
                packet if has_frames => Transfer::Packet(rank, packet),
                packet => Transfer::Credit(packet),
            };
            // SAFETY: the note owns the packet.
            let sent = unsafe { link.endpoint.send(route.address, link.tags.packet(), bytes, note) }?;
            if self.connection != Connection::Made {
                self.connect(link, route, sent);
            }
            if !sent {
                return Ok(false);
            }
            link.has_sent = true;
            link.in_flight += usize::from(has_frames);
            self.sending += u32::from(has_frames);
        }
        self.reported = self.consumed;
        Ok(true)
    }

    #[cold]
    fn connect(&mut self, link: &Link, route: Route, sent: bool) {
        match (self.connection, sent, &link.congestion, route.listener) {
            // A connection needs the peer to poll.
            (Connection::Untried, false, ..) => link.bell.ring(route.bell, link.secret),
            (Connection::Requested, true, Some(congestion), Some(listener)) => congestion.connected(listener),
            _ => {}
        }
        self.connection = if sent { Connection::Made } else { Connection::Requested };
    }

    /// Sends the payloads that are ready, and says whether that was all of them.
    #[inline]
    fn send_payloads(&mut self, link: &mut Link) -> Result<bool> {
        while let Some(&payload) = self.ready.front() {
            let (address, note) = (self.route(link)?.address, Transfer::Sent(self.rank, payload));
            // SAFETY: the bytes are lent until their operation completes, or lie in a region whose end stops them.
            if !unsafe { link.endpoint.send(address, payload.tag, payload.bytes, || note) }? {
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

    #[inline]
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
