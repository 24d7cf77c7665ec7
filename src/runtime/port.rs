//! Ports: TCP listeners at which the leader of one group reaches the leader of another.
//!
//! A port's name is `partita://ADDRESS/SECRET`. Its secret has two halves, and the handshake three steps:
//!
//! 1. The client sends the first half. A connection that does not is dropped, and holds up no other.
//! 2. The server, once it is in an accept, sends the second half.
//! 3. The client confirms with one byte. One that has given up has closed its socket, and the server takes the next.

#![allow(unsafe_code)]

use super::{
    process::Runtime,
    socket::{self, Deadline},
};
use crate::{
    Result,
    bootstrap::{new_secret, reserve_standard_descriptors},
    comm::Comm,
    engine::Engine,
    error::{ensure, error},
    fabric::ofi::Provider,
};
use rustix::event::PollFlags;
use std::{
    collections::{BTreeMap, VecDeque},
    ffi::CStr,
    io::ErrorKind,
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    os::fd::{AsFd, BorrowedFd},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

const SCHEME: &str = "partita://";
/// The most connections that are kept while they have yet to send the secret.
const MOST_SILENT: usize = 64;

type Secret = [[u8; 16]; 2];

pub(super) struct Port {
    pub name: String,
    listener: TcpListener,
    secret: Secret,
    silent: Mutex<VecDeque<TcpStream>>,
}

/// The program's open ports, by name.
static PORTS: Mutex<BTreeMap<String, Arc<Port>>> = Mutex::new(BTreeMap::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Where the TCP transport would listen: on loopback if all peers are on this machine, and else on the best interface.
pub(super) fn listening_address(engine: &Engine, one_machine: bool) -> Result<IpAddr> {
    if one_machine {
        return Ok(Ipv4Addr::LOCALHOST.into());
    }
    let named = engine.settings().ofi.interface.as_deref().unwrap_or_default();
    let usable = interfaces().into_iter().filter_map(|it| Some((it.preference(named, false)?, it.address?)));
    let best = usable.min_by_key(|(preference, _)| *preference).map(|(_, address)| address);
    best.ok_or_else(|| error!(Transport, "no interface `{named}` has an IP address for a port; see ofi.interface"))
}

/// The addresses of the interfaces that are up.
fn interfaces() -> Vec<Provider> {
    let (mut first, mut all) = (std::ptr::null_mut(), Vec::new());
    // SAFETY: the list is valid until it is freed, and an address has the type that its family names.
    unsafe {
        if libc::getifaddrs(&raw mut first) != 0 {
            return all;
        }
        for entry in std::iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref()) {
            let address: IpAddr = match entry.ifa_addr.as_ref().map(|address| i32::from(address.sa_family)) {
                _ if entry.ifa_flags & libc::IFF_RUNNING as u32 == 0 => continue,
                Some(libc::AF_INET) => {
                    (*entry.ifa_addr.cast::<libc::sockaddr_in>()).sin_addr.s_addr.to_ne_bytes().into()
                }
                Some(libc::AF_INET6) => (*entry.ifa_addr.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr.into(),
                _ => continue,
            };
            let interface = CStr::from_ptr(entry.ifa_name).to_string_lossy().into_owned();
            all.push(Provider { name: "tcp".into(), interface, address: Some(address) });
        }
        libc::freeifaddrs(first);
    }
    all
}

impl Port {
    pub fn open(address: SocketAddr) -> Result<Self> {
        reserve_standard_descriptors();
        let secret = [new_secret()?, new_secret()?].map(u128::to_le_bytes);
        let listen = || {
            let listener = TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            let name = format!("{SCHEME}{}/{}", listener.local_addr()?, hex::encode(secret.as_flattened()));
            Ok(Self { name, listener, secret, silent: Mutex::default() })
        };
        listen().map_err(|cause: std::io::Error| error!(Transport, "cannot open a port at {address}: {cause}"))
    }

    /// A connection that has sent the secret, if there is one.
    fn next_client(&self) -> Result<Option<TcpStream>> {
        let mut silent = lock(&self.silent);
        match self.listener.accept().and_then(|(stream, _)| stream.set_nonblocking(true).map(|()| stream)) {
            Ok(stream) => silent.push_back(stream),
            Err(cause) if matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                return Err(error!(Resources, "cannot accept a connection: {cause}; raise `ulimit -n`"));
            }
            Err(_) => {}
        }
        for _ in 0..silent.len() {
            let (Some(stream), mut sent) = (silent.pop_front(), [0; 16]) else { break };
            match stream.peek(&mut sent) {
                Ok(16) if u128::from_le_bytes(sent) == u128::from_le_bytes(self.secret[0]) => return Ok(Some(stream)),
                Ok(1..16) => silent.push_back(stream),
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => silent.push_back(stream),
                _ => {}
            }
        }
        if silent.len() > MOST_SILENT {
            silent.pop_front();
        }
        Ok(None)
    }

    /// Waits for a client, for as long as `check` succeeds.
    pub fn accept(&self, engine: &Engine, mut check: impl FnMut() -> Result<()>) -> Result<TcpStream> {
        reserve_standard_descriptors();
        loop {
            match self.next_client()? {
                // The secret has only been peeked at, so it is read with the confirmation.
                Some(client)
                    if socket::transfer(engine, client.as_fd(), &self.secret[1], 17, Deadline::NEVER).is_ok() =>
                {
                    return Ok(without_delay(client));
                }
                Some(_) => {}
                None => check().map(|()| socket::pause(engine, self.listener.as_fd(), PollFlags::IN))?,
            }
        }
    }
}

fn without_delay(stream: TcpStream) -> TcpStream {
    // It only saves time.
    let _ = stream.set_nodelay(true);
    stream
}

/// Waits until the port with this name accepts. Errors leave the secret out.
pub(super) fn dial(engine: &Engine, name: &str, deadline: Deadline) -> Result<TcpStream> {
    let parse = || {
        let ((address, digits), mut secret) = (name.strip_prefix(SCHEME)?.split_once('/')?, Secret::default());
        hex::decode_to_slice(digits.trim_end(), secret.as_flattened_mut()).ok()?;
        Some((address.parse::<SocketAddr>().ok()?, secret))
    };
    let (address, secret) = parse().ok_or_else(|| error!(Argument, "the port's name is not from MPI_Open_port"))?;
    reserve_standard_descriptors();
    let stream = match deadline.left() {
        Some(limit) => TcpStream::connect_timeout(&address, limit),
        None => TcpStream::connect(address),
    };
    let greet = || {
        let hint = if address.ip().is_loopback() { "; it is closed, or is on another machine" } else { "" };
        let stream = without_delay(stream.map_err(|cause| error!(Transport, "{cause}{hint}"))?);
        let answer = socket::transfer(engine, stream.as_fd(), &secret[0], 16, deadline)?;
        ensure!(answer == secret[1], Transport, "another program listens there");
        socket::transfer(engine, stream.as_fd(), &[1], 0, Deadline::NEVER).map(|_| stream)
    };
    greet().map_err(|cause| error!(Transport, "cannot connect to the port at {address}: {cause}"))
}

/// Joins a group to the one whose leader is at the other end of the socket that `open` gives on this group's `root`.
pub(super) fn meet<S: AsFd>(comm: &Comm, root: usize, mut open: impl FnMut() -> Result<S>) -> Result<Comm> {
    let mut opened = None;
    comm.connect(root, |ours| {
        let stream = match &mut opened {
            Some(stream) => stream,
            none => none.insert(open()?),
        };
        socket::swap(comm.engine(), stream.as_fd(), ours)
    })
}

/// Opens a port and returns its name. A `number` of 0 lets the kernel choose.
pub fn open_port(runtime: &Runtime, address: Option<IpAddr>, number: u16) -> Result<String> {
    let address = address.map_or_else(|| listening_address(runtime.engine(), runtime.launcher().one_machine()), Ok)?;
    ensure!(!address.is_unspecified(), Argument, "a port needs the address of one interface, and not {address}");
    let port = Port::open((address, number).into())?;
    let name = port.name.clone();
    lock(&PORTS).insert(name.clone(), Arc::new(port));
    Ok(name)
}

fn not_open() -> crate::Error {
    error!(Argument, "this process has no open port of that name")
}

pub fn close_port(name: &str) -> Result<()> {
    lock(&PORTS).remove(name).map(drop).ok_or_else(not_open)
}

/// Waits for a group that connects. Only the root calls `name`, which gives a port that it has opened.
pub fn accept(comm: &Comm, root: usize, name: impl Fn() -> Result<String>) -> Result<Comm> {
    meet(comm, root, || {
        let name = name()?;
        let find = || lock(&PORTS).get(&name).cloned().ok_or_else(not_open);
        find()?.accept(comm.engine(), || find().map(drop))
    })
}

/// Connects to a group that accepts. Only the root calls `port`, which gives its name and the most seconds to wait.
pub fn connect(comm: &Comm, root: usize, port: impl Fn() -> Result<(String, Option<f64>)>) -> Result<Comm> {
    let (engine, default) = (comm.engine(), comm.engine().settings().processes.timeout_seconds);
    meet(comm, root, || port().and_then(|(name, limit)| dial(engine, &name, Deadline::after(limit.unwrap_or(default)))))
}

/// Joins a process `alone` to the one at the other end of the program's socket.
pub fn join(alone: &Comm, socket: BorrowedFd<'_>) -> Result<Comm> {
    meet(alone, 0, || Ok(socket))
}
