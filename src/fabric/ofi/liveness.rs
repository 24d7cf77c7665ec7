//! Asks the kernel of a silent peer's host whether the peer is still there.
//!
//! To libfabric a dead peer and a connection in progress look alike. But a host accepts TCP connections and answers
//! keepalive packets for a process that is stopped, and refuses them for one that has ended. So a probe is an idle connection
//! to the port of the peer's provider. With a provider that has no such port it is a datagram to the peer's wake-up socket, which
//! shows only that the process has ended.

use crate::{Rank, Result, error::error};
use rustix::{
    io::Errno,
    net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt},
};
use std::{
    net::SocketAddr,
    os::fd::OwnedFd,
    time::{Duration, Instant},
};

pub struct Liveness {
    address: SocketAddr,
    kind: SocketType,
    socket: Option<OwnedFd>,
    /// The time of the first check in a row that did not reach the host.
    unreached: Option<Instant>,
}

impl Liveness {
    pub fn new(address: SocketAddr, kind: SocketType) -> Self {
        Self { address, kind, socket: None, unreached: None }
    }

    /// Fails if the peer's process has ended, or its host has not answered for `timeout`. Zero means no limit.
    pub fn check(&mut self, peer: Rank, timeout: Duration) -> Result<()> {
        let answer = self.ask(timeout);
        if answer.is_err() {
            self.socket = None;
        }
        let address = self.address;
        match answer {
            Err(Errno::CONNREFUSED) => return Err(error!(PeerLost, "{peer} has ended: nothing listens at {address}")),
            // The connection was established, so the kernel has already waited for the whole timeout.
            Err(Errno::TIMEDOUT) if self.unreached.is_none() => {}
            Ok(false)
            | Err(Errno::TIMEDOUT | Errno::HOSTUNREACH | Errno::NETUNREACH | Errno::HOSTDOWN | Errno::NETDOWN) => {
                if self.unreached.get_or_insert_with(Instant::now).elapsed() < timeout {
                    return Ok(());
                }
            }
            // A closed connection is made again, and a lack of descriptors here says nothing about the peer.
            Ok(true) | Err(_) => {
                self.unreached = None;
                return Ok(());
            }
        }
        match timeout {
            Duration::ZERO => Ok(()),
            _ => Err(error!(
                PeerLost,
                "the host of {peer} has not answered at {address} for {timeout:?}: it is down, cut off or behind a firewall"
            )),
        }
    }

    /// Whether the probe's socket is connected. It is not while the TCP handshake is in progress.
    fn ask(&mut self, timeout: Duration) -> rustix::io::Result<bool> {
        let socket = match &self.socket {
            Some(socket) => socket,
            None => self.socket.insert(self.open(timeout)?),
        };
        if self.kind == SocketType::DGRAM {
            net::send(socket, &[0], SendFlags::empty())?;
        }
        match net::recv(socket, &mut [0], RecvFlags::empty()) {
            Err(Errno::AGAIN) => Ok(net::getpeername(socket).is_ok()),
            Err(cause) => Err(cause),
            Ok(_) => Err(Errno::CONNRESET),
        }
    }

    fn open(&self, timeout: Duration) -> rustix::io::Result<OwnedFd> {
        let family = if self.address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket = net::socket_with(family, self.kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
        if self.kind == SocketType::STREAM && !timeout.is_zero() {
            let interval = (timeout / 12).clamp(Duration::from_secs(1), Duration::from_secs(60));
            sockopt::set_socket_keepalive(&socket, true)?;
            sockopt::set_tcp_keepidle(&socket, interval)?;
            sockopt::set_tcp_keepintvl(&socket, interval)?;
            sockopt::set_tcp_user_timeout(&socket, timeout.as_millis().min(i32::MAX as u128) as u32)?;
        }
        match net::connect(&socket, &self.address) {
            Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
            Err(cause) => Err(cause),
        }
    }
}
