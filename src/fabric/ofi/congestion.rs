//! TCP's congestion control for the provider's sockets.
//!
//! libfabric has no option for it and hands out no descriptor, so a socket is found by its address.

use crate::{Result, error::error};
use rustix::{io::Errno, net};
use std::{fs, net::SocketAddr, os::fd::BorrowedFd};

/// An algorithm, by the kernel's name for it.
pub struct Congestion(String);

impl Congestion {
    /// Chooses by the setting, and gives the algorithm to the socket that listens at `own`, and so to those that it
    /// accepts. `None` leaves the sockets alone.
    pub fn choose(setting: &str, own: SocketAddr) -> Result<Option<Self>> {
        let this = match setting {
            // Nothing is congested there, and an algorithm that paces its packets only delays them.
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

    /// Gives it to the socket that this rank has connected to `peer`.
    pub fn connected(&self, peer: SocketAddr) {
        // The listener has taken it, and a connection works without.
        let _ = self.set(|socket| net::getpeername(socket).ok()?, peer);
    }

    fn set(&self, end: fn(BorrowedFd<'_>) -> Option<net::SocketAddrAny>, address: SocketAddr) -> Result<(), Errno> {
        let wanted = address.into();
        let open = fs::read_dir("/proc/self/fd").into_iter().flatten();
        for number in open.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()) {
            // SAFETY: another thread may close the descriptor, but it is only asked for its address, which harms no
            // file, unless it is the provider's, which stays open.
            let socket = unsafe { BorrowedFd::borrow_raw(number) };
            if end(socket).as_ref() == Some(&wanted) && net::sockopt::socket_type(socket) == Ok(net::SocketType::STREAM)
            {
                net::sockopt::set_tcp_congestion(socket, &self.0)?;
            }
        }
        Ok(())
    }
}
