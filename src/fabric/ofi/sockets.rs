//! The TCP sockets of a provider. libfabric hands out no descriptor, so a socket is found by its address.

#![allow(unsafe_code)]

use rustix::net::{self, Shutdown, SocketType};
use std::{
    fs,
    net::{IpAddr, SocketAddr},
    os::fd::{AsRawFd, BorrowedFd, RawFd},
};

/// A provider may accept this many connections in the call that makes one.
const ACCEPTED_MEANWHILE: RawFd = 8;

fn stream<'a>(number: RawFd) -> Option<BorrowedFd<'a>> {
    // SAFETY: another thread may close or reuse the descriptor, but asking for a type or an address is harmless on any
    // descriptor. Callers change only a socket that has one of the provider's addresses, and that stays open.
    let socket = unsafe { BorrowedFd::borrow_raw(number) };
    (net::sockopt::socket_type(socket) == Ok(SocketType::STREAM)).then_some(socket)
}

/// The stream sockets of this process.
pub fn streams<'a>() -> impl Iterator<Item = BorrowedFd<'a>> {
    let open = fs::read_dir("/proc/self/fd").into_iter().flatten();
    open.filter_map(|entry| stream(entry.ok()?.file_name().to_str()?.parse().ok()?))
}

/// Whether the socket is connected to `peer`, or is connecting to it.
fn leads_to(socket: BorrowedFd<'_>, peer: SocketAddr) -> bool {
    let mut name = [0_u8; size_of::<libc::sockaddr_in6>()];
    let mut len = if peer.is_ipv4() { size_of::<libc::sockaddr_in>() } else { name.len() } as libc::socklen_t;
    // SAFETY: the buffer has that length. Unlike `getpeername`, this option answers during the handshake too.
    let code = unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERNAME, name.as_mut_ptr().cast(), &mut len)
    };
    let is = |family: i32, place: usize, address: &[u8]| {
        name.starts_with(&(family as u16).to_ne_bytes()) && name[place..].starts_with(address)
    };
    let has_address = match peer.ip() {
        IpAddr::V4(address) => is(libc::AF_INET, 4, &address.octets()),
        IpAddr::V6(address) => is(libc::AF_INET6, 8, &address.octets()),
    };
    code == 0 && has_address && name[2..4] == peer.port().to_be_bytes()
}

/// The descriptor that the next socket is likely to get. `open` is any descriptor.
pub fn next_descriptor(open: BorrowedFd<'_>) -> Option<RawFd> {
    rustix::io::fcntl_dupfd_cloexec(open, 0).ok().map(|copy| copy.as_raw_fd())
}

/// The local port of the connection to `peer` that was begun after [`next_descriptor`] had answered `first`.
pub fn local_port(first: RawFd, peer: SocketAddr) -> Option<u16> {
    let socket = (first..=first + ACCEPTED_MEANWHILE).filter_map(stream).find(|&socket| leads_to(socket, peer))?;
    Some(SocketAddr::try_from(net::getsockname(socket).ok()?).ok()?.port())
}

/// Breaks the connections between a peer that listens at `listener` and this rank, which listens at `own`. If the peer
/// has connected, it did so from the port `source`. The provider then fails their transfers, and keeps all others.
pub fn break_connections(own: SocketAddr, listener: SocketAddr, source: u16) {
    for socket in streams() {
        let is_accepted = || net::getsockname(socket).is_ok_and(|name| name == own.into());
        if leads_to(socket, listener) || leads_to(socket, SocketAddr::new(listener.ip(), source)) && is_accepted() {
            // It fails only if the connection is broken already.
            let _ = net::shutdown(socket, Shutdown::Both);
        }
    }
}
