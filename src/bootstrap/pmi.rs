//! The client of PMI-1, as `partita run`, Hydra and `srun --mpi=pmi2` speak it.
//!
//! The launcher hands over a socket in `PMI_FD`. Each rank puts its card under `card-RANK-PIECE`, in hexadecimal;
//! every piece but the last ends in `+`. Rank 0 adds the job's secret. A barrier publishes them.

use std::{
    io::{BufRead, BufReader, Read},
    os::{
        fd::{AsRawFd, FromRawFd},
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
    Hosts, Launcher, abort_status, announce_abort, exit_now, flush_output,
    line::{Line, MAX_LINE, MAX_VALUE},
    new_secret,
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
            let read = (&mut reader).take(MAX_LINE as u64 + 1).read_until(b'\n', &mut bytes);
            inbox = lock(&self.inbox);
            inbox.reader = Some(reader);
            self.delivered.notify_all();
            ensure!(read.is_ok_and(|length| length > 0), Launcher, "the launcher is gone");
            let reply = Line::parse(&bytes)?;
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
}

pub(super) struct Pmi {
    connection: Connection,
    rank: Rank,
    hosts: Hosts,
    /// The name of the job's key-value space.
    space: String,
    /// How many bytes of a card fit in one value.
    piece: usize,
    /// Whether the launcher is `partita run`, which takes `lost` and prints the reason of an abort.
    native: bool,
    secret: OnceLock<u128>,
}

impl Pmi {
    /// Takes over the socket that the launcher left in `PMI_FD`.
    pub(super) fn inherit(settings: &Settings) -> Result<Self> {
        static TAKEN: AtomicBool = AtomicBool::new(false);
        // Relaxed: the flag guards no memory.
        ensure!(!TAKEN.swap(true, Ordering::Relaxed), Launcher, "a process can join its job only once");
        let number = |name| {
            let number = std::env::var(name).ok().and_then(|text| text.parse::<i32>().ok()).filter(|&n| n >= 0);
            number.ok_or_else(|| error!(Launcher, "PMI_FD is set, but {name} is not a valid number"))
        };
        let (fd, rank, size) = (number("PMI_FD")?, number("PMI_RANK")?, number("PMI_SIZE")?);
        ensure!(rank < size, Launcher, "PMI_RANK is {rank}, but PMI_SIZE is {size}");
        ensure!(
            std::fs::read_link(format!("/proc/self/fd/{fd}"))
                .is_ok_and(|file| file.to_string_lossy().starts_with("socket:")),
            Launcher,
            "PMI_FD={fd} is not an open socket: either a wrapper closed it, or a rank started this program; \
             unset PMI_FD to run it as a job of its own"
        );
        // SAFETY: the descriptor is open, the launcher made it for this library, and `TAKEN` lets one caller have it.
        let socket = unsafe { UnixStream::from_raw_fd(fd) };
        rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)
            .map_err(|cause| error!(Launcher, "cannot use PMI_FD: {cause}"))?;
        Self::greet(Connection::new(socket)?, Rank(rank as u32), size as usize, settings)
    }

    fn greet(connection: Connection, rank: Rank, size: usize, settings: &Settings) -> Result<Self> {
        let native = connection.ask("cmd=init pmi_version=1 pmi_subversion=1")?.get("launcher") == Some("partita");
        let limit: usize = connection.ask("cmd=get_maxes")?.field("vallen_max")?;
        ensure!(limit >= 64, Launcher, "the launcher stores values of only {limit} bytes");
        let space: String = connection.ask("cmd=get_my_kvsname")?.field("kvsname")?;
        let machines = match connection.ask(&format!("cmd=get kvsname={space} key=PMI_process_mapping")) {
            Ok(reply) => Hosts::parse_mapping(&reply.field::<String>("value")?, size)?,
            Err(cause) => {
                if rank == Rank(0) && size > 1 {
                    log::warn!("every rank counts as a host of its own, and none uses shared memory: {cause}");
                }
                (0..size as u32).collect()
            }
        };
        // Slurm's limit of 1024 holds for the whole line too, so the value leaves room for the other fields.
        let piece = (limit.min(MAX_VALUE - 256) - 2) / 2;
        Ok(Self {
            connection,
            rank,
            hosts: Hosts::new(&machines, settings)?,
            space,
            piece,
            native,
            secret: OnceLock::new(),
        })
    }

    fn put(&self, key: &str, value: &str) -> Result<()> {
        self.connection.ask(&format!("cmd=put kvsname={} key={key} value={value}", self.space)).map(drop)
    }

    fn get(&self, key: &str) -> Result<Line> {
        self.connection.ask(&format!("cmd=get kvsname={} key={key}", self.space))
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

    fn secret(&self) -> u128 {
        *self.secret.get().expect("the secret is asked for after the exchange")
    }

    fn exchange(&self, card: &[u8]) -> Result<()> {
        let pieces = card.len().div_ceil(self.piece).max(1);
        for index in 0..pieces {
            let piece = card.chunks(self.piece).nth(index).unwrap_or_default();
            let end = if index + 1 < pieces { '+' } else { '.' };
            self.put(&format!("card-{}-{index}", self.rank.0), &format!("{}{end}", hex::encode(piece)))?;
        }
        if self.rank == Rank(0) {
            self.put("secret", &new_secret()?.to_string())?;
        }
        self.barrier()?;
        let secret = self.get("secret")?.field("value")?;
        self.secret.get_or_init(|| secret);
        Ok(())
    }

    fn card(&self, peer: Rank) -> Result<Vec<u8>> {
        let mut card = Vec::new();
        for index in 0.. {
            let value: String = self.get(&format!("card-{}-{index}", peer.0))?.field("value")?;
            let piece = hex::decode(value.trim_end_matches(['+', '.']));
            card.extend(piece.map_err(|cause| error!(Launcher, "the address of {peer} is damaged: {cause}"))?);
            if !value.ends_with('+') {
                break;
            }
        }
        Ok(card)
    }

    fn barrier(&self) -> Result<()> {
        self.connection.send("cmd=barrier_in")?;
        let reply = self.connection.receive(true)?;
        ensure!(reply.succeeded(), PeerLost, "{}", reply.message());
        Ok(())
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

    fn abort(&self, status: i32, reason: &str) -> ! {
        flush_output();
        let told = self.native && {
            let reason = reason[..reason.floor_char_boundary(MAX_LINE - 64)].replace('\n', " ");
            self.connection.send(&format!("cmd=abort exitcode={status} msg={reason}")).is_ok()
        };
        if !told {
            announce_abort(status, reason);
            let _ = self.connection.send(&format!("cmd=abort exitcode={}", abort_status(status)));
            std::thread::sleep(Duration::from_millis(50));
        }
        exit_now(status)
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
        Ok((pmi.hosts().to_vec(), pmi.card(Rank(0))?))
    }

    #[test]
    fn mangled_replies_are_an_error_or_another_job() {
        let replies = b"cmd=response_to_init rc=0\ncmd=maxes vallen_max=1024\ncmd=my_kvsname kvsname=a\n\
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
