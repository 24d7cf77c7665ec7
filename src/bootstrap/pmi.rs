//! The client of PMI-1, as `partita run`, Hydra and `srun --mpi=pmi2` speak it.
//!
//! The launcher hands over a socket in `PMI_FD`. What the ranks put in its key-value space is described in `store`.

use std::sync::OnceLock;

use super::{
    hosts::Hosts,
    launcher::{JobInfo, Launcher, Rejoin, abort_status, announce_abort},
    line::{MAX_LINE, MAX_VALUE},
    pmi_socket::{INIT, Socket},
    pmi_spawn,
    spawn::{NameService, PARENT_KEY, SpawnRequest, SpawnedJob},
    store::Store,
    streams,
};
use crate::{
    Rank, Result,
    config::Settings,
    error::{ensure, error},
};

pub(super) struct Pmi {
    socket: Socket,
    job: JobInfo,
    /// The name of the job's key-value space.
    space: String,
    /// How many bytes of an address fit in one value.
    piece: usize,
    /// Whether the launcher is `partita run`, which takes a few more requests and prints the reason of an abort.
    native: bool,
}

impl Pmi {
    /// Takes over the socket that the launcher left in `PMI_FD`.
    pub(super) fn inherit(settings: &Settings) -> Result<Self> {
        let number = |name| {
            let number = std::env::var(name).ok().and_then(|text| text.parse::<i32>().ok()).filter(|&n| n >= 0);
            number.ok_or_else(|| error!(Launcher, "PMI_FD is set, but {name} is not a valid number"))
        };
        let (fd, rank, size) = (number("PMI_FD")?, number("PMI_RANK")?, number("PMI_SIZE")?);
        ensure!(rank < size, Launcher, "PMI_RANK is {rank}, but PMI_SIZE is {size}");
        Self::greet(Socket::inherit(fd)?, Rank(rank as u32), size as usize, settings)
    }

    fn greet(socket: Socket, rank: Rank, size: usize, settings: &Settings) -> Result<Self> {
        let native = socket.ask(INIT)?.get("launcher") == Some("partita");
        let limit: usize = socket.ask("cmd=get_maxes")?.field("vallen_max")?;
        ensure!(limit >= 64, Launcher, "the launcher stores values of only {limit} bytes");
        let space: String = socket.ask("cmd=get_my_kvsname")?.field("kvsname")?;
        // A launcher that does not know these two answers -1.
        let program_number = socket.ask("cmd=get_appnum").and_then(|reply| reply.field("appnum")).ok();
        let universe = socket.ask("cmd=get_universe_size").and_then(|reply| reply.field("size"));
        let (universe_size, hosts) = (universe.unwrap_or(size).max(size), Hosts::single());
        let mut pmi = Self {
            socket,
            job: JobInfo { rank, hosts, program_number, universe_size, secret: OnceLock::new() },
            space,
            // Slurm's limit of 1024 holds for the whole line too, so the value leaves room for the other fields.
            piece: (limit.min(MAX_VALUE - 256) - 2) / 2,
            native,
        };
        let machines = pmi.machines(pmi.value("PMI_process_mapping"), rank, size)?;
        pmi.job.hosts = Hosts::new(&machines, settings)?;
        Ok(pmi)
    }
}

impl Store for Pmi {
    fn piece(&self) -> usize {
        self.piece
    }

    fn put(&self, key: &str, value: &str) -> Result<()> {
        self.socket.ask(&format!("cmd=put kvsname={} key={key} value={value}", self.space)).map(drop)
    }

    fn value(&self, key: &str) -> Result<String> {
        self.socket.ask(&format!("cmd=get kvsname={} key={key}", self.space))?.field("value")
    }

    fn publish(&self) -> Result<()> {
        self.barrier()
    }
}

impl Launcher for Pmi {
    fn job(&self) -> &JobInfo {
        &self.job
    }

    fn exchange(&self, address: &[u8]) -> Result<()> {
        self.exchange_addresses(&self.job, address)
    }

    fn address(&self, peer: Rank) -> Result<Vec<u8>> {
        self.address_of(peer)
    }

    fn barrier(&self) -> Result<()> {
        self.socket.barrier("cmd=barrier_in")
    }

    fn lost(&self, peer: Rank) {
        if self.native {
            // If this fails the launcher is gone, and there is nobody to tell.
            let _ = self.socket.ask(&format!("cmd=lost rank={}", peer.0));
        }
    }

    fn post(&self, key: &str, bytes: &[u8]) -> Result<()> {
        self.put_bytes(&format!("{key}-{}", self.job.rank.0), bytes)
    }

    fn read(&self, author: Rank, key: &str) -> Result<Vec<u8>> {
        self.get_bytes(&format!("{key}-{}", author.0))
    }

    fn finalize(&self) -> Result<()> {
        self.socket.ask("cmd=finalize").map(drop)
    }

    fn rejoin(&self) -> Option<&dyn Rejoin> {
        // Hydra and Slurm close the socket when a rank finalizes.
        self.native.then_some(self)
    }

    fn spawn(&self, request: &SpawnRequest) -> Result<Option<Box<dyn SpawnedJob + '_>>> {
        match self.native {
            true => pmi_spawn::spawn_natively(&self.socket, request).map(Some),
            false => pmi_spawn::spawn(&self.socket, request).map(|()| None),
        }
    }

    fn parent(&self) -> Option<String> {
        std::env::var_os("PMI_SPAWNED").filter(|flag| flag == "1")?;
        self.socket.ask(&format!("cmd=get kvsname={} key={PARENT_KEY}", self.space)).ok()?.field("value").ok()
    }

    fn names(&self) -> Option<&dyn NameService> {
        (!self.native).then_some(&self.socket)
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
                if self.socket.send(&format!("cmd=abort exitcode={status} msg={line}")).is_err() {
                    announce_abort(status, reason);
                }
            } else {
                streams::await_launcher();
                self.socket.abort(abort_status(status));
            }
        };
        streams::flush_and_end(announce, end_job, abort_status(status))
    }
}

impl Rejoin for Pmi {
    fn set_active(&self) -> Result<()> {
        self.socket.ask(INIT).map(drop)
    }

    fn set_idle(&self) -> Result<()> {
        self.socket.ask("cmd=idle").map(drop)
    }

    fn exit_barrier(&self) -> Result<()> {
        self.socket.barrier("cmd=exit_barrier_in")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::{cases, mangled};
    use std::{io::Write, net::Shutdown, os::unix::net::UnixStream};

    /// Joins a job of 4 ranks whose launcher gives these replies, whatever it is asked.
    fn join(replies: &[u8]) -> Result<(Vec<u32>, Vec<u8>)> {
        let (own, mut launcher) = UnixStream::pair().unwrap();
        launcher.write_all(replies).and(launcher.shutdown(Shutdown::Write)).unwrap();
        std::thread::spawn(move || std::io::copy(&mut launcher, &mut std::io::sink()));
        let pmi = Pmi::greet(Socket::new(own)?, Rank(1), 4, &Settings::default())?;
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
        assert!(Pmi::greet(Socket::new(own).unwrap(), Rank(0), 3, &Settings::default()).is_err());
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
