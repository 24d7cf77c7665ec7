//! TCP's congestion control for the provider's sockets.

use super::sockets;
use crate::{Result, error::error};
use rustix::{io::Errno, net};
use std::{net::SocketAddr, os::fd::BorrowedFd};

/// An algorithm, by the kernel's name for it.
pub struct Congestion(String);

impl Congestion {
    /// Sets the algorithm that the setting selects on the socket that listens at `own`. The connections that it accepts
    /// inherit it. `None` means that the system's default stays.
    pub fn choose(setting: &str, own: SocketAddr) -> Result<Option<Self>> {
        let this = match setting {
            // Loopback is never congested, and an algorithm that paces its packets only delays them.
            "auto" if own.ip().is_loopback() => Self("reno".into()),
            "auto" | "system" => return Ok(None),
            name => Self(name.into()),
        };
        match this.set(|socket| net::getsockname(socket).ok(), own) {
            Ok(()) => Ok(Some(this)),
            Err(_) if setting == "auto" => Ok(None),
            Err(cause) => {
                let cure = "set ofi.congestion_control to one of those in net.ipv4.tcp_allowed_congestion_control";
                Err(error!(Settings, "TCP refuses the congestion control `{setting}`: {cause}; {cure}"))
            }
        }
    }

    /// Sets the algorithm on the socket that this rank has connected to `peer`.
    pub fn connected(&self, peer: SocketAddr) {
        // The kernel has already accepted the name for the listener, and a connection works with any algorithm.
        let _ = self.set(|socket| net::getpeername(socket).ok()?, peer);
    }

    fn set(&self, end: fn(BorrowedFd<'_>) -> Option<net::SocketAddrAny>, address: SocketAddr) -> Result<(), Errno> {
        let wanted = address.into();
        for socket in sockets::streams().filter(|&socket| end(socket).as_ref() == Some(&wanted)) {
            net::sockopt::set_tcp_congestion(socket, &self.0)?;
        }
        Ok(())
    }
}
