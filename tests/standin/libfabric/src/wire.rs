//! The datagrams between NICs. A NIC's name is that of its socket, in the abstract namespace.

use bytemuck::{Pod, Zeroable};
use std::{
    collections::VecDeque,
    io::ErrorKind,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
};

/// The most data in one datagram.
pub const PIECE: usize = 32 << 10;

pub const SEND: u64 = 0;
pub const WRITE: u64 = 1;
pub const READ: u64 = 2;
pub const ADD: u64 = 3;
pub const COMPARE_SWAP: u64 = 4;
/// The end of a transfer, with the data that it fetched.
pub const REPLY: u64 = 5;
pub const REFUSAL: u64 = 6;
/// It only shows whether the socket is still there.
pub const PROBE: u64 = 7;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub kind: u64,
    pub from: u64,
    /// The origin's number for the transfer.
    pub transfer: u64,
    /// The key of a region, or the tag of a send.
    pub key: u64,
    pub address: u64,
    pub len: u64,
    pub operand: u64,
    pub expected: u64,
    /// Where this datagram's data belongs.
    pub offset: u64,
    /// 1 in the last datagram of a transfer.
    pub is_last: u64,
}

fn address(name: u64) -> SocketAddr {
    SocketAddr::from_abstract_name(format!("partita-libfabric-standin-{name:x}")).unwrap()
}

pub fn listen(name: u64) -> UnixDatagram {
    let socket = UnixDatagram::bind_addr(&address(name)).unwrap();
    socket.set_nonblocking(true).unwrap();
    socket
}

/// The datagrams on their way to one NIC.
pub struct Link {
    /// `None` once the other NIC is gone.
    socket: Option<UnixDatagram>,
    /// Each with the transfer that is complete when it has left, if any is.
    queue: VecDeque<(Vec<u8>, Option<u64>)>,
}

impl Link {
    pub fn new(name: u64) -> Self {
        let socket = UnixDatagram::unbound().unwrap();
        socket.set_nonblocking(true).unwrap();
        Self { socket: socket.connect_addr(&address(name)).ok().map(|()| socket), queue: VecDeque::new() }
    }

    pub fn is_dead(&self) -> bool {
        self.socket.is_none()
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    /// Queues `data` in pieces, the last piece first.
    pub fn push(&mut self, header: Header, data: &[u8], completes: Option<u64>) {
        for index in (0..data.len().div_ceil(PIECE).max(1)).rev() {
            let header = Header { offset: (index * PIECE) as u64, is_last: (index == 0).into(), ..header };
            let piece = &data[index * PIECE..data.len().min((index + 1) * PIECE)];
            self.queue.push_back(([bytemuck::bytes_of(&header), piece].concat(), completes.filter(|_| index == 0)));
        }
    }

    /// Sends what the other socket has room for, and adds the transfers that this completes to `sent`.
    pub fn flush(&mut self, sent: &mut Vec<u64>) {
        while let (Some(socket), Some((datagram, completes))) = (&self.socket, self.queue.front()) {
            match socket.send(datagram) {
                Ok(_) => sent.extend(*completes),
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => return,
                Err(_) => self.socket = None,
            }
            self.queue.pop_front();
        }
        self.queue.clear();
    }
}
