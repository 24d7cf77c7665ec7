//! A rank as a process of this host: how peers open its heap and its wake-up pipe, and how they see that it has ended.
//!
//! Peers open the two files through `/proc`, which needs nothing of their owner. The kernel refuses that if the owner is not
//! dumpable, as a setgid program is. They then ask the owner, whose progress thread sends the descriptors over a socket.
//!
//! The owner holds a record lock on its wake-up pipe. The kernel releases it when the process ends, and no child inherits it.

#![allow(unsafe_code)]

use super::host::{Host, PeerProcess};
use crate::{
    Rank, Result,
    error::{ensure, error},
    fabric::{
        Directory, WakeSource,
        heap::{FileView, Heap, View},
        split,
    },
};
use bytemuck::{Pod, Zeroable};
use rustix::{
    event::{PollFd, PollFlags, Timespec},
    fs::{FlockOperation, Mode, OFlags},
    io::Errno,
    net::{
        self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
    },
    pipe::PipeFlags,
    process::{FlockType, Pid},
};
use std::{
    io::{IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
    sync::Arc,
};

/// Opened for reading too, a pipe never reports a hang-up or raises SIGPIPE.
const BOTH_WAYS: OFlags = OFlags::RDWR.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

/// What peers need to open a rank's heap and wake-up pipe.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    pid: u32,
    /// The PID namespace, in which alone that number means this process.
    namespace: u32,
    heap: u32,
    pipe: u32,
    /// The wake-up pipe's inode, which tells it from a file of a later process with the same number.
    inode: u32,
    /// The random name of the socket that takes requests for the descriptors, and the secret that a request must hold.
    socket: [u8; 8],
    secret: [u8; 16],
}

impl Address {
    fn socket_name(&self) -> rustix::io::Result<SocketAddrUnix> {
        SocketAddrUnix::new_abstract_name(format!("partita-{}", hex::encode(self.socket)).as_bytes())
    }
}

/// This rank's process.
struct Process {
    address: Address,
    pipe: OwnedFd,
    socket: OwnedFd,
    /// Keeps the heap's file open, for peers that ask for it.
    _heap: Arc<Heap>,
}

/// The files of another rank.
struct Files {
    heap: OwnedFd,
    pipe: OwnedFd,
}

/// The host of a rank that is a process of its own.
pub struct Linux {
    rank: Rank,
    own: Arc<Process>,
    directory: Directory,
}

impl Linux {
    /// `directory` gives bytes that start with a peer's [`Address`].
    pub fn new(rank: Rank, heap: Arc<Heap>, directory: Directory) -> Result<Self> {
        Ok(Self { rank, own: Process::new(heap)?, directory })
    }

    fn address_of(&self, rank: Rank) -> Result<Address> {
        Ok(if rank == self.rank { self.own.address } else { split(&(self.directory)(rank)?)?.0 })
    }
}

impl Host for Linux {
    fn address(&self) -> Vec<u8> {
        bytemuck::bytes_of(&self.own.address).to_vec()
    }

    fn open(&self, rank: Rank) -> Result<(View, Box<dyn PeerProcess>)> {
        let address = self.address_of(rank)?;
        let Files { heap, pipe } = self.own.open(rank, &address)?;
        Ok((View::File(FileView::new(heap)), Box::new(Other { pid: address.pid, pipe })))
    }

    fn exists(&self, rank: Rank) -> Option<bool> {
        let address = self.address_of(rank).ok().filter(|address| address.namespace == self.own.address.namespace)?;
        Some(rustix::process::test_kill_process(Pid::from_raw(address.pid as i32)?) != Err(Errno::SRCH))
    }

    fn serve_requests(&self) {
        self.own.serve();
    }

    fn wake_sources(&self) -> Vec<Box<dyn WakeSource>> {
        vec![Box::new(WakeUps(self.own.clone())), Box::new(Requests(self.own.clone()))]
    }
}

/// The process of a connected peer.
struct Other {
    pid: u32,
    pipe: OwnedFd,
}

impl PeerProcess for Other {
    fn pid(&self) -> Option<u32> {
        Some(self.pid)
    }

    fn wake(&self) {
        // If the pipe is full, the peer has been woken already.
        let _ = rustix::io::write(&self.pipe, &[0]);
    }

    /// The lock on the pipe tells, since the kernel may give the process's number to another.
    fn has_ended(&self) -> bool {
        matches!(rustix::process::fcntl_getlk(&self.pipe, &FlockType::WriteLock.into()), Ok(None))
    }
}

impl Process {
    fn new(heap: Arc<Heap>) -> Result<Arc<Self>> {
        let open = || {
            let (read, _write) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
            let pipe = rustix::fs::open(format!("/proc/self/fd/{}", read.as_raw_fd()), BOTH_WAYS, Mode::empty())?;
            let mut address = Address {
                pid: std::process::id(),
                namespace: rustix::fs::stat("/proc/self/ns/pid")?.st_ino as u32,
                heap: heap.fd().ok_or(Errno::BADF)? as u32,
                pipe: pipe.as_raw_fd() as u32,
                inode: rustix::fs::fstat(&pipe)?.st_ino as u32,
                ..Address::zeroed()
            };
            for random in [&mut address.socket[..], &mut address.secret] {
                rustix::rand::getrandom(random, rustix::rand::GetRandomFlags::empty())?;
            }
            let socket = net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
            net::bind(&socket, &address.socket_name()?)?;
            Ok(Self { address, pipe, socket, _heap: heap })
        };
        // Closing any descriptor of a file releases its locks, so the pipe's first two are gone by now.
        let locked = open().and_then(|this| {
            rustix::fs::fcntl_lock(&this.pipe, FlockOperation::NonBlockingLockExclusive).map(|()| Arc::new(this))
        });
        locked.map_err(|cause: Errno| {
            error!(Resources, "cannot make a wake-up pipe: {cause}; see `ulimit -n`, and mount /proc")
        })
    }

    /// Opens the files of a rank of this host.
    fn open(&self, rank: Rank, address: &Address) -> Result<Files> {
        ensure!(
            address.namespace == self.address.namespace,
            PeerLost,
            "cannot open the shared memory of {rank}: process {} here is another one; give the ranks of a host one PID \
             namespace, or use `--transport tcp`",
            address.pid
        );
        let open = |fd: u32| rustix::fs::open(format!("/proc/{}/fd/{fd}", address.pid), BOTH_WAYS, Mode::empty());
        let files = match open(address.heap).and_then(|heap| Ok(Files { heap, pipe: open(address.pipe)? })) {
            // With `hidepid`, a process that is not dumpable is not even listed.
            Err(Errno::ACCESS | Errno::PERM | Errno::NOENT) => self.request(address),
            opened => opened,
        };
        let is_theirs =
            |files: &Files| rustix::fs::fstat(&files.pipe).is_ok_and(|pipe| pipe.st_ino as u32 == address.inode);
        files.and_then(|files| Some(files).filter(is_theirs).ok_or(Errno::SRCH)).map_err(|cause| match cause {
            Errno::MFILE | Errno::NFILE => {
                error!(Resources, "cannot open the shared memory of {rank}: {cause}; raise `ulimit -n`")
            }
            _ => {
                error!(PeerLost, "cannot open the shared memory of {rank}: process {} has ended ({cause})", address.pid)
            }
        })
    }

    /// Asks a rank for its files, and waits for them. Requests to this rank are served meanwhile, since they may cross.
    fn request(&self, address: &Address) -> rustix::io::Result<Files> {
        let wait = |socket: &OwnedFd, ready| {
            let mut both = [PollFd::new(socket, ready), PollFd::new(&self.socket, PollFlags::IN)];
            // An interrupted wait is only a short one.
            let _ = rustix::event::poll(&mut both, Some(&Timespec { tv_sec: 1, tv_nsec: 0 }));
            self.serve();
        };
        let asking = net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
        net::connect(&asking, &address.socket_name()?)?;
        // If the owner ends, the kernel drops the request with its half of the pair, and that ends the wait.
        let (ours, theirs) = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        while again(send(&asking, &address.secret, &[theirs.as_fd()]))?.is_none() {
            wait(&asking, PollFlags::OUT);
        }
        drop(theirs);
        loop {
            match again(receive(&ours))?.map(|(_, files)| <[_; 2]>::try_from(files)) {
                None => wait(&ours, PollFlags::IN),
                Some(Ok([heap, pipe])) => return Ok(Files { heap, pipe }),
                Some(Err(_)) => return Err(Errno::CONNRESET),
            }
        }
    }

    /// Answers the requests that have come.
    fn serve(&self) {
        // SAFETY: the heap keeps its file open.
        let files = [unsafe { BorrowedFd::borrow_raw(self.address.heap as RawFd) }, self.pipe.as_fd()];
        while let Ok((secret, reply)) = receive(&self.socket) {
            if let ([reply], true) = (&reply[..], secret == self.address.secret) {
                // If this fails, the peer sees its socket close.
                let _ = send(reply, &[0], &files);
            }
        }
    }
}

/// `None` for a call that has to be made again.
fn again<T>(result: rustix::io::Result<T>) -> rustix::io::Result<Option<T>> {
    match result {
        Err(Errno::AGAIN | Errno::INTR) => Ok(None),
        other => other.map(Some),
    }
}

fn send(socket: &OwnedFd, bytes: &[u8], files: &[BorrowedFd<'_>]) -> rustix::io::Result<usize> {
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut room);
    control.push(SendAncillaryMessage::ScmRights(files));
    net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
}

fn receive(socket: &OwnedFd) -> rustix::io::Result<([u8; 16], Vec<OwnedFd>)> {
    let (mut bytes, mut room) = ([0; 16], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))]);
    let mut control = RecvAncillaryBuffer::new(&mut room);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    net::recvmsg(socket, &mut [IoSliceMut::new(&mut bytes)], &mut control, flags)?;
    let files = control.drain().filter_map(|message| match message {
        RecvAncillaryMessage::ScmRights(files) => Some(files),
        _ => None,
    });
    Ok((bytes, files.flatten().collect()))
}

struct WakeUps(Arc<Process>);

impl WakeSource for WakeUps {
    fn fd(&self) -> BorrowedFd<'_> {
        self.0.pipe.as_fd()
    }

    fn clear(&mut self) {
        // Any bytes that are left end the next sleep too.
        let _ = rustix::io::read(&self.0.pipe, &mut [0; 256]);
    }
}

/// Wakes the progress thread for a request, which it answers without the engine's lock.
struct Requests(Arc<Process>);

impl WakeSource for Requests {
    fn fd(&self) -> BorrowedFd<'_> {
        self.0.socket.as_fd()
    }

    fn clear(&mut self) {
        self.0.serve();
    }
}
