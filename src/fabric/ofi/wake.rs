//! Wake-ups, as UDP datagrams that hold the job's secret.

#![allow(unsafe_code)]

use crate::{Result, error::error, fabric::WakeSource};
use std::{
    io,
    net::{IpAddr, SocketAddr, UdpSocket},
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    sync::Arc,
};

/// The socket on which a rank sends and receives wake-ups.
#[derive(Clone)]
pub struct WakeSocket(Arc<UdpSocket>);

impl WakeSocket {
    /// Returns the socket and its address.
    pub fn open(address: IpAddr) -> Result<(Self, SocketAddr)> {
        let open = || {
            let socket = UdpSocket::bind((address, 0))?;
            socket.set_nonblocking(true)?;
            let address = socket.local_addr()?;
            Ok((Self(Arc::new(socket)), address))
        };
        open().map_err(|cause: io::Error| error!(Transport, "cannot open a UDP socket on {address}: {cause}"))
    }

    /// Has the kernel drop every datagram that does not begin with `secret`, so that it wakes nobody.
    pub fn filter(&self, secret: [u8; 16]) -> Result<()> {
        const UDP_HEADER: u32 = 8;
        let step = |code: u32, k, skip_if_equal| libc::sock_filter { code: code as u16, jt: skip_if_equal, jf: 0, k };
        let mut program = Vec::new();
        for (word, offset) in secret.as_chunks().0.iter().zip((UDP_HEADER..).step_by(4)) {
            program.push(step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0));
            program.push(step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, u32::from_be_bytes(*word), 1));
            program.push(step(libc::BPF_RET | libc::BPF_K, 0, 0));
        }
        program.push(step(libc::BPF_RET | libc::BPF_K, u32::MAX, 0));
        let filter = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
        let (option, len) = ((&raw const filter).cast(), size_of_val(&filter) as libc::socklen_t);
        // SAFETY: the kernel copies the program during the call.
        match unsafe { libc::setsockopt(self.0.as_raw_fd(), libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, option, len) } {
            0 => Ok(()),
            _ => Err(error!(Transport, "cannot filter the socket for wake-ups: {}", io::Error::last_os_error())),
        }
    }

    pub fn wake_peer(&self, to: SocketAddr, secret: [u8; 16]) {
        // The engine repeats a wake-up that is lost, so a failure to send is ignored.
        let _ = self.0.send_to(&secret, to);
    }
}

impl WakeSource for WakeSocket {
    fn fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    fn clear(&mut self) {
        while self.0.recv(&mut [0]).is_ok() {}
    }
}
