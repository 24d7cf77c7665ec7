//! A rank as a process of this host: how peers open its heap and its doorbell, and how they see that it has ended.
//!
//! Peers open the two files through `/proc`, which needs nothing of their owner. The kernel refuses that if the owner is not
//! dumpable, as a setgid program is. They then ask the owner, whose progress thread sends the descriptors over a socket.
//!
//! The owner holds a record lock on its doorbell. The kernel releases it when the process ends, and no child inherits it.

use crate::{
    Rank, Result,
    error::{ensure, error},
    fabric::{WakeSource, heap::Heap},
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

/// What peers need to open a rank's heap and doorbell.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Card {
    pub pid: u32,
    /// The PID namespace, in which alone that number means this process.
    namespace: u32,
    heap: u32,
    bell: u32,
    /// The doorbell's inode, which tells it from a file of a later process with the same number.
    inode: u32,
    /// The random name of the socket that takes requests for the descriptors, and the secret that a request must hold.
    socket: [u8; 8],
    secret: [u8; 16],
}

impl Card {
    fn address(&self) -> rustix::io::Result<SocketAddrUnix> {
        SocketAddrUnix::new_abstract_name(format!("partita-{}", hex::encode(self.socket)).as_bytes())
    }
}

/// This rank's process.
pub struct Process {
    pub card: Card,
    bell: OwnedFd,
    socket: OwnedFd,
    _heap: Arc<Heap>,
}

/// The files of another rank.
pub struct Files {
    pub heap: OwnedFd,
    pub bell: OwnedFd,
}

impl Process {
    pub fn new(heap: Arc<Heap>) -> Result<Arc<Self>> {
        let open = || {
            let (read, _write) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
            let bell = rustix::fs::open(format!("/proc/self/fd/{}", read.as_raw_fd()), BOTH_WAYS, Mode::empty())?;
            let mut card = Card {
                pid: std::process::id(),
                namespace: rustix::fs::stat("/proc/self/ns/pid")?.st_ino as u32,
                heap: heap.fd().ok_or(Errno::BADF)? as u32,
                bell: bell.as_raw_fd() as u32,
                inode: rustix::fs::fstat(&bell)?.st_ino as u32,
                ..Card::zeroed()
            };
            for random in [&mut card.socket[..], &mut card.secret] {
                rustix::rand::getrandom(random, rustix::rand::GetRandomFlags::empty())?;
            }
            let socket = net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
            net::bind(&socket, &card.address()?)?;
            Ok(Self { card, bell, socket, _heap: heap })
        };
        // Closing any descriptor of a file releases its locks, so the pipe's first two are gone by now.
        let locked = open().and_then(|this| {
            rustix::fs::fcntl_lock(&this.bell, FlockOperation::NonBlockingLockExclusive).map(|()| Arc::new(this))
        });
        locked.map_err(|cause: Errno| {
            error!(Resources, "cannot make a doorbell: {cause}; see `ulimit -n`, and mount /proc")
        })
    }

    pub fn wake_sources(self: &Arc<Self>) -> [Box<dyn WakeSource>; 2] {
        [Box::new(Bell(self.clone())), Box::new(Requests(self.clone()))]
    }

    /// Opens the files of a rank of this host.
    pub fn open(&self, rank: Rank, card: &Card) -> Result<Files> {
        ensure!(
            card.namespace == self.card.namespace,
            PeerLost,
            "cannot open the shared memory of {rank}: process {} here is another one; give the ranks of a host one PID \
             namespace, or use `--transport tcp`",
            card.pid
        );
        let open = |fd: u32| rustix::fs::open(format!("/proc/{}/fd/{fd}", card.pid), BOTH_WAYS, Mode::empty());
        let files = match open(card.heap).and_then(|heap| Ok(Files { heap, bell: open(card.bell)? })) {
            // With `hidepid`, a process that is not dumpable is not even listed.
            Err(Errno::ACCESS | Errno::PERM | Errno::NOENT) => self.request(card),
            opened => opened,
        };
        let is_theirs =
            |files: &Files| rustix::fs::fstat(&files.bell).is_ok_and(|bell| bell.st_ino as u32 == card.inode);
        files.and_then(|files| Some(files).filter(is_theirs).ok_or(Errno::SRCH)).map_err(|cause| match cause {
            Errno::MFILE | Errno::NFILE => {
                error!(Resources, "cannot open the shared memory of {rank}: {cause}; raise `ulimit -n`")
            }
            _ => error!(PeerLost, "cannot open the shared memory of {rank}: process {} has ended ({cause})", card.pid),
        })
    }

    /// Asks a rank for its files, and waits for them. Requests to this rank are served meanwhile, since they may cross.
    fn request(&self, card: &Card) -> rustix::io::Result<Files> {
        let wait = |socket: &OwnedFd, ready| {
            let mut both = [PollFd::new(socket, ready), PollFd::new(&self.socket, PollFlags::IN)];
            // An interrupted wait is only a short one.
            let _ = rustix::event::poll(&mut both, Some(&Timespec { tv_sec: 1, tv_nsec: 0 }));
            self.serve();
        };
        let asking = net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
        net::connect(&asking, &card.address()?)?;
        // If the owner ends, the kernel drops the request with its half of the pair, and that ends the wait.
        let (ours, theirs) = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        while again(send(&asking, &card.secret, &[theirs.as_fd()]))?.is_none() {
            wait(&asking, PollFlags::OUT);
        }
        drop(theirs);
        loop {
            match again(receive(&ours))?.map(|(_, files)| <[_; 2]>::try_from(files)) {
                None => wait(&ours, PollFlags::IN),
                Some(Ok([heap, bell])) => return Ok(Files { heap, bell }),
                Some(Err(_)) => return Err(Errno::CONNRESET),
            }
        }
    }

    /// Answers the requests that have come.
    pub fn serve(&self) {
        // SAFETY: the heap keeps its file open.
        let files = [unsafe { BorrowedFd::borrow_raw(self.card.heap as RawFd) }, self.bell.as_fd()];
        while let Ok((secret, reply)) = receive(&self.socket) {
            if let ([reply], true) = (&reply[..], secret == self.card.secret) {
                // If this fails, the peer sees its socket close.
                let _ = send(reply, &[0], &files);
            }
        }
    }

    /// Whether the process of a rank of this host still exists, or `None` if it is in another PID namespace.
    pub fn sees(&self, card: &Card) -> Option<bool> {
        let pid = Pid::from_raw(card.pid as i32).filter(|_| card.namespace == self.card.namespace)?;
        Some(rustix::process::test_kill_process(pid) != Err(Errno::SRCH))
    }
}

/// Whether the other process that owns this doorbell has ended. Unlike its number, this is never taken for another's.
pub fn has_ended(bell: &OwnedFd) -> bool {
    matches!(rustix::process::fcntl_getlk(bell, &FlockType::WriteLock.into()), Ok(None))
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

struct Bell(Arc<Process>);

impl WakeSource for Bell {
    fn fd(&self) -> BorrowedFd<'_> {
        self.0.bell.as_fd()
    }

    fn clear(&mut self) {
        // Whatever is left rings again.
        let _ = rustix::io::read(&self.0.bell, &mut [0; 256]);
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
