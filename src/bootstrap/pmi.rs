//! The client of PMI-1, as `partita run`, Hydra and `srun --mpi=pmi2` speak it.
//!
//! The launcher hands over a socket in `PMI_FD`. Each rank puts its card under `card-RANK-PIECE`, in hexadecimal;
//! every piece but the last ends in `+`. Rank 0 adds the job's secret. A barrier publishes them.
//!
//! If the launcher does not say which ranks share a machine, each rank first puts its machine's identity in the same way.
//! Rank 0 numbers them and publishes the list.

use std::{
    io::{BufRead, BufReader, Read},
    os::{
        fd::{AsRawFd, BorrowedFd},
        unix::net::UnixStream,
    },
    sync::{
        Condvar, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use rustix::net::SendFlags;

use super::{
    Hosts, Launcher, Rejoin, abort_status, announce_abort, detect,
    line::{Line, MAX_LINE, MAX_REPLY, MAX_VALUE},
    new_secret, streams,
};
use crate::{
    Rank, Result,
    config::Settings,
    error::{ensure, error},
};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The socket. One request and one barrier may be outstanding at once, so that a rank that waits in the last
/// barrier can still fetch the card of a peer that needs it.
struct Connection {
    socket: UnixStream,
    asking: Mutex<()>,
    writing: Mutex<()>,
    inbox: Mutex<Inbox>,
    delivered: Condvar,
}

struct Inbox {
    /// Taken by the thread that reads for both.
    reader: Option<BufReader<UnixStream>>,
    /// The reply to the request, then the one to the barrier.
    replies: [Option<Line>; 2],
}

impl Connection {
    fn new(socket: UnixStream) -> Result<Self> {
        let reader = socket.try_clone().map_err(|cause| error!(Launcher, "cannot use PMI_FD: {cause}"))?;
        let inbox = Mutex::new(Inbox { reader: Some(BufReader::new(reader)), replies: [None, None] });
        Ok(Self { socket, asking: Mutex::new(()), writing: Mutex::new(()), inbox, delivered: Condvar::new() })
    }

    fn send(&self, line: &str) -> Result<()> {
        let _writing = lock(&self.writing);
        // Slurm takes whatever one read returns for one command, so the line before must have been read.
        let mut unread: libc::c_int = 0;
        // SAFETY: TIOCOUTQ stores one int.
        while unsafe { libc::ioctl(self.socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut unread) } == 0 && unread > 0 {
            std::thread::sleep(Duration::from_micros(50));
        }
        let line = format!("{line}\n");
        let mut rest = line.as_bytes();
        while !rest.is_empty() {
            let sent = rustix::io::retry_on_intr(|| rustix::net::send(&self.socket, rest, SendFlags::NOSIGNAL));
            rest = &rest[sent.map_err(|cause| error!(Launcher, "the launcher is gone: {cause}"))?..];
        }
        Ok(())
    }

    fn receive(&self, barrier: bool) -> Result<Line> {
        let mut inbox = lock(&self.inbox);
        loop {
            if let Some(reply) = inbox.replies[usize::from(barrier)].take() {
                return Ok(reply);
            }
            let Some(mut reader) = inbox.reader.take() else {
                inbox = self.delivered.wait(inbox).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            drop(inbox);
            let mut bytes = Vec::new();
            let read = (&mut reader).take(MAX_REPLY as u64 + 1).read_until(b'\n', &mut bytes);
            inbox = lock(&self.inbox);
            inbox.reader = Some(reader);
            self.delivered.notify_all();
            ensure!(read.is_ok_and(|length| length > 0), Launcher, "the launcher is gone");
            let reply = Line::parse(&bytes, MAX_REPLY)?;
            let slot = usize::from(reply.command() == "barrier_out");
            inbox.replies[slot] = Some(reply);
        }
    }

    fn ask(&self, request: &str) -> Result<Line> {
        let _asking = lock(&self.asking);
        self.send(request)?;
        let reply = self.receive(false)?;
        // Not the value, which may be the secret.
        let request = request.split(" value=").next().unwrap_or_default();
        ensure!(reply.succeeded(), Launcher, "the launcher refused `{request}`: {}", reply.message());
        Ok(reply)
    }

    /// Asks a launcher other than `partita run` to end the job, and gives it time to.
    fn abort(&self, status: u8) {
        let _ = self.send(&format!("cmd=abort exitcode={status}"));
        std::thread::sleep(Duration::from_millis(50));
    }

    fn barrier(&self, request: &str) -> Result<()> {
        self.send(request)?;
        let reply = self.receive(true)?;
        ensure!(reply.succeeded(), PeerLost, "{}", reply.message());
        Ok(())
    }
}

const INIT: &str = "cmd=init pmi_version=1 pmi_subversion=1";

/// What two ranks have in common if they can share memory.
fn machine_identity() -> String {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let processes = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    format!("{:?} {} {}", rustix::system::uname().nodename(), boot.trim(), processes.display())
}

/// Whether this process has begun to talk to the launcher.
static TAKEN: AtomicBool = AtomicBool::new(false);

/// Makes a process that fails before joining known to the launcher. Hydra would take it for a program without MPI, and
/// leave the other ranks waiting. With a `status`, it also asks any launcher but `partita run` to end the job.
pub(super) fn fail_before_joining(status: Option<u8>) -> Option<()> {
    // Relaxed: the flag guards no memory.
    let fd = std::env::var("PMI_FD").ok().filter(|fd| !TAKEN.load(Ordering::Relaxed) && detect::is_socket(fd))?;
    // SAFETY: the descriptor is open.
    let socket = unsafe { BorrowedFd::borrow_raw(fd.parse().ok()?) }.try_clone_to_owned().ok()?;
    let connection = Connection::new(socket.into()).ok()?;
    if connection.ask(INIT).ok()?.get("launcher") != Some("partita") {
        connection.abort(status?);
    }
    Some(())
}

pub(super) struct Pmi {
    connection: Connection,
    rank: Rank,
    hosts: Hosts,
    program_number: Option<u32>,
    universe_size: usize,
    /// The name of the job's key-value space.
    space: String,
    /// How many bytes of a card fit in one value.
    piece: usize,
    /// Whether the launcher is `partita run`, which takes a few more requests and prints the reason of an abort.
    native: bool,
    secret: OnceLock<u128>,
}

impl Pmi {
    /// Takes over the socket that the launcher left in `PMI_FD`.
    pub(super) fn inherit(settings: &Settings) -> Result<Self> {
        // Relaxed: the flag guards no memory.
        ensure!(!TAKEN.swap(true, Ordering::Relaxed), Launcher, "a process can join its job only once");
        let number = |name| {
            let number = std::env::var(name).ok().and_then(|text| text.parse::<i32>().ok()).filter(|&n| n >= 0);
            number.ok_or_else(|| error!(Launcher, "PMI_FD is set, but {name} is not a valid number"))
        };
        let (fd, rank, size) = (number("PMI_FD")?, number("PMI_RANK")?, number("PMI_SIZE")?);
        ensure!(rank < size, Launcher, "PMI_RANK is {rank}, but PMI_SIZE is {size}");
        ensure!(
            detect::is_socket(&fd.to_string()),
            Launcher,
            "PMI_FD={fd} is not an open socket: a wrapper must not close it; to run this program as a job of its own, \
             put `partita run -n 1` before it"
        );
        // The descriptor stays open until the process ends, and only its copy is ever closed: Hydra kills a rank whose
        // socket closes, before the rank can say what went wrong.
        // SAFETY: the descriptor is open, and the launcher made it for this library.
        let inherited = unsafe { BorrowedFd::borrow_raw(fd) };
        let socket = rustix::io::fcntl_setfd(inherited, rustix::io::FdFlags::CLOEXEC)
            .and_then(|()| rustix::io::fcntl_dupfd_cloexec(inherited, 0))
            .map_err(|cause| error!(Launcher, "cannot use PMI_FD: {cause}"))?;
        Self::greet(Connection::new(socket.into())?, Rank(rank as u32), size as usize, settings)
    }

    fn greet(connection: Connection, rank: Rank, size: usize, settings: &Settings) -> Result<Self> {
        let native = connection.ask(INIT)?.get("launcher") == Some("partita");
        let limit: usize = connection.ask("cmd=get_maxes")?.field("vallen_max")?;
        ensure!(limit >= 64, Launcher, "the launcher stores values of only {limit} bytes");
        let space: String = connection.ask("cmd=get_my_kvsname")?.field("kvsname")?;
        // A launcher that does not know these two answers -1.
        let program_number = connection.ask("cmd=get_appnum").and_then(|reply| reply.field("appnum")).ok();
        let universe = connection.ask("cmd=get_universe_size").and_then(|reply| reply.field("size"));
        let mut pmi = Self {
            connection,
            rank,
            hosts: Hosts { of_rank: Vec::new(), one_machine: true },
            program_number,
            universe_size: universe.unwrap_or(size).max(size),
            space,
            // Slurm's limit of 1024 holds for the whole line too, so the value leaves room for the other fields.
            piece: (limit.min(MAX_VALUE - 256) - 2) / 2,
            native,
            secret: OnceLock::new(),
        };
        let mapping = pmi.get("PMI_process_mapping").and_then(|reply| reply.field::<String>("value"));
        let machines = mapping.and_then(|mapping| Hosts::parse_mapping(&mapping, size)).or_else(|cause| {
            log::debug!("the ranks compare their machines: {cause}");
            pmi.compare_machines(size)
        })?;
        pmi.hosts = Hosts::new(&machines, settings)?;
        Ok(pmi)
    }

    /// The machine of each rank, found without the launcher's knowledge. Every rank calls it.
    fn compare_machines(&self, size: usize) -> Result<Vec<u32>> {
        self.put_bytes(&format!("machine-{}", self.rank.0), machine_identity().as_bytes())?;
        self.barrier()?;
        if self.rank == Rank(0) {
            let identities = (0..size).map(|rank| self.get_bytes(&format!("machine-{rank}")));
            let machines = Hosts::new(&identities.collect::<Result<Vec<_>>>()?, &Settings::default())?.of_rank;
            self.put_bytes("machines", &machines.into_iter().flat_map(u32::to_le_bytes).collect::<Vec<_>>())?;
        }
        self.barrier()?;
        let list = self.get_bytes("machines")?;
        ensure!(list.len() == 4 * size, Launcher, "the list of the job's machines is damaged");
        Ok(list.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect())
    }

    fn put(&self, key: &str, value: &str) -> Result<()> {
        self.connection.ask(&format!("cmd=put kvsname={} key={key} value={value}", self.space)).map(drop)
    }

    fn get(&self, key: &str) -> Result<Line> {
        self.connection.ask(&format!("cmd=get kvsname={} key={key}", self.space))
    }

    fn put_bytes(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let pieces = bytes.len().div_ceil(self.piece).max(1);
        for index in 0..pieces {
            let piece = bytes.chunks(self.piece).nth(index).unwrap_or_default();
            let end = if index + 1 < pieces { '+' } else { '.' };
            self.put(&format!("{name}-{index}"), &format!("{}{end}", hex::encode(piece)))?;
        }
        Ok(())
    }

    fn get_bytes(&self, name: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for index in 0.. {
            let value: String = self.get(&format!("{name}-{index}"))?.field("value")?;
            let piece = hex::decode(value.trim_end_matches(['+', '.']));
            bytes.extend(piece.map_err(|cause| error!(Launcher, "the launcher's copy of {name} is damaged: {cause}"))?);
            if !value.ends_with('+') {
                break;
            }
        }
        Ok(bytes)
    }
}

impl Launcher for Pmi {
    fn rank(&self) -> Rank {
        self.rank
    }

    fn hosts(&self) -> &[u32] {
        &self.hosts.of_rank
    }

    fn one_machine(&self) -> bool {
        self.hosts.one_machine
    }

    fn program_number(&self) -> Option<u32> {
        self.program_number
    }

    fn universe_size(&self) -> usize {
        self.universe_size
    }

    fn secret(&self) -> u128 {
        *self.secret.get().expect("the secret is asked for after the exchange")
    }

    fn exchange(&self, card: &[u8]) -> Result<()> {
        self.put_bytes(&format!("card-{}", self.rank.0), card)?;
        if self.rank == Rank(0) {
            self.put("secret", &new_secret()?.to_string())?;
        }
        self.barrier()?;
        let secret = self.get("secret")?.field("value")?;
        self.secret.get_or_init(|| secret);
        Ok(())
    }

    fn address(&self, peer: Rank) -> Result<Vec<u8>> {
        // A connection follows, and the program may have closed a standard descriptor since it joined.
        streams::reserve_standard_descriptors();
        self.get_bytes(&format!("card-{}", peer.0))
    }

    fn barrier(&self) -> Result<()> {
        self.connection.barrier("cmd=barrier_in")
    }

    fn lost(&self, peer: Rank) {
        if self.native {
            // Without a launcher there is nobody to tell.
            let _ = self.connection.ask(&format!("cmd=lost rank={}", peer.0));
        }
    }

    fn finalize(&self) -> Result<()> {
        self.connection.ask("cmd=finalize").map(drop)
    }

    fn rejoin(&self) -> Option<&dyn Rejoin> {
        // Hydra and Slurm close the socket when a rank finalizes.
        self.native.then_some(self)
    }

    fn abort(&self, status: i32, reason: &str) -> ! {
        let announce = || {
            if !self.native {
                announce_abort(status, reason);
            }
        };
        let end_job = || {
            if self.native {
                let line = reason[..reason.floor_char_boundary(MAX_LINE - 64)].replace('\n', " ");
                if self.connection.send(&format!("cmd=abort exitcode={status} msg={line}")).is_err() {
                    announce_abort(status, reason);
                }
            } else {
                streams::await_launcher();
                self.connection.abort(abort_status(status));
            }
        };
        streams::flush_and_end(announce, end_job, abort_status(status))
    }
}

impl Rejoin for Pmi {
    fn set_active(&self) -> Result<()> {
        self.connection.ask(INIT).map(drop)
    }

    fn set_idle(&self) -> Result<()> {
        self.connection.ask("cmd=idle").map(drop)
    }

    fn exit_barrier(&self) -> Result<()> {
        self.connection.barrier("cmd=exit_barrier_in")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::{cases, mangled};
    use std::{io::Write, net::Shutdown};

    /// Joins a job of 4 ranks whose launcher gives these replies, whatever it is asked.
    fn join(replies: &[u8]) -> Result<(Vec<u32>, Vec<u8>)> {
        let (own, mut launcher) = UnixStream::pair().unwrap();
        launcher.write_all(replies).and(launcher.shutdown(Shutdown::Write)).unwrap();
        std::thread::spawn(move || std::io::copy(&mut launcher, &mut std::io::sink()));
        let pmi = Pmi::greet(Connection::new(own)?, Rank(1), 4, &Settings::default())?;
        pmi.exchange(&[7])?;
        Ok((pmi.hosts().to_vec(), pmi.address(Rank(0))?))
    }

    #[test]
    fn a_mapping_may_be_longer_than_any_request() {
        let blocks: String = (0..2000).map(|machine| format!(",({machine},1,{})", 1 + machine % 2)).collect();
        let replies = format!(
            "cmd=response_to_init\ncmd=maxes vallen_max=1024\ncmd=my_kvsname kvsname=a\ncmd=appnum appnum=-1\n\
             cmd=universe_size size=4\ncmd=get_result value=(vector{blocks})\ncmd=put_result\ncmd=barrier_out\n\
             cmd=get_result value=99\ncmd=get_result value=ff.\n"
        );
        assert_eq!(join(replies.as_bytes()).unwrap().0, [0, 1, 1, 2]);
    }

    #[test]
    fn without_a_mapping_the_ranks_ask_rank_0_for_their_machines() {
        let replies =
            b"cmd=response_to_init\ncmd=maxes vallen_max=1024\ncmd=my_kvsname kvsname=a\ncmd=appnum appnum=0\n\
            cmd=universe_size size=4\ncmd=get_result rc=-1\ncmd=put_result\ncmd=barrier_out\ncmd=barrier_out\n\
            cmd=get_result value=0000000001000000+\ncmd=get_result value=0100000000000000.\ncmd=put_result\n\
            cmd=barrier_out\ncmd=get_result value=99\ncmd=get_result value=ff.\n";
        assert_eq!(join(replies).unwrap().0, [0, 1, 1, 0]);
    }

    #[test]
    fn without_a_mapping_rank_0_numbers_the_machines() {
        let (own, mut launcher) = UnixStream::pair().unwrap();
        let replies =
            b"cmd=response_to_init\ncmd=maxes vallen_max=1024\ncmd=my_kvsname kvsname=a\ncmd=appnum appnum=0\n\
            cmd=universe_size size=3\ncmd=get_result rc=-1\ncmd=put_result\ncmd=barrier_out\ncmd=get_result value=aa.\n\
            cmd=get_result value=bb.\ncmd=get_result value=aa.\ncmd=put_result\n";
        launcher.write_all(replies).and(launcher.shutdown(Shutdown::Write)).unwrap();
        let requests = std::thread::spawn(move || std::io::read_to_string(launcher).unwrap());
        // The launcher is gone before the second barrier.
        assert!(Pmi::greet(Connection::new(own).unwrap(), Rank(0), 3, &Settings::default()).is_err());
        assert!(requests.join().unwrap().contains("key=machines-0 value=000000000100000000000000.\n"));
    }

    #[test]
    fn mangled_replies_are_an_error_or_another_job() {
        let replies = b"cmd=response_to_init rc=0\ncmd=maxes vallen_max=1024\ncmd=my_kvsname kvsname=a\n\
            cmd=appnum appnum=-1\ncmd=universe_size size=-1\n\
            cmd=get_result value=(vector,(0,1,3),(1,1,1))\ncmd=put_result rc=0 msg=fine\ncmd=barrier_out\n\
            cmd=get_result value=99\ncmd=get_result value=01ab+\ncmd=get_result value=ff.\n";
        assert_eq!(join(replies).unwrap(), (vec![0, 0, 0, 1], vec![1, 0xab, 0xff]));
        let random = &mut fastrand::Rng::with_seed(1);
        for _ in 0..cases(300) {
            match join(&mangled(replies, random)) {
                Ok((hosts, _)) => assert!(hosts.len() == 4 && hosts.iter().all(|&host| host < 4)),
                Err(error) => assert_ne!(error.kind(), crate::ErrorKind::Internal, "{error}"),
            }
        }
    }
}
