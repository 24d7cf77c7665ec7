//! The server of PMI-1: a key-value space and a barrier.
//!
//! Beyond the standard commands, `lost rank=R` tells whom a rank would blame, and `abort` carries a reason. For sessions,
//! `idle` says that a rank may exit, `init` may follow `idle` or `finalize`, and `exit_barrier_in` waits until every rank
//! has sent it or has ended.
//!
//! To spawn, a rank sends its request in lines of `spawn_data`, which have no reply, and then `spawn`. It asks with
//! `spawn_status` whether the job has ended, until it sends `spawn_adopt` or `spawn_cancel`.

use std::{
    collections::HashMap,
    io::{ErrorKind, Read, Write},
    os::unix::net::UnixStream,
};

use anyhow::{Result, bail, ensure};
use partita::raw::bootstrap::{
    line::{Line, MAX_LINE, MAX_VALUE},
    spawn::{PARENT_KEY, describe_end},
};

use super::{
    blame::{Cause, Conduct, Phase},
    spawned::SpawnedJobs,
};

struct Client {
    socket: Option<UnixStream>,
    input: Vec<u8>,
    /// The number of its program.
    program: usize,
    in_barrier: bool,
    in_exit_barrier: bool,
    /// What has come of its next request for a job.
    spawn_request: Vec<u8>,
}

pub struct Server {
    clients: Vec<Client>,
    values: HashMap<String, String>,
    /// How many clients are in the barrier.
    waiting: usize,
    /// What each rank has said about itself.
    pub conduct: Vec<Conduct>,
    pub spawned: SpawnedJobs,
}

impl Server {
    /// Takes the socket of each rank, and the number of its program.
    pub fn new(ranks: impl ExactSizeIterator<Item = (UnixStream, usize)>) -> Self {
        let size = ranks.len();
        let client = |(socket, program)| Client {
            socket: Some(socket),
            input: Vec::new(),
            program,
            in_barrier: false,
            in_exit_barrier: false,
            spawn_request: Vec::new(),
        };
        Self {
            clients: ranks.map(client).collect(),
            values: HashMap::from([("PMI_process_mapping".into(), format!("(vector,(0,1,{size}))"))]),
            waiting: 0,
            conduct: vec![Conduct::default(); size],
            spawned: SpawnedJobs::default(),
        }
    }

    /// Keeps the text by which a spawned job finds its parent.
    pub fn set_parent(&mut self, parent: &str) {
        self.values.insert(PARENT_KEY.into(), parent.into());
    }

    /// The sockets that are still open, with their ranks.
    pub fn sockets(&self) -> impl Iterator<Item = (usize, &UnixStream)> {
        self.clients.iter().enumerate().filter_map(|(rank, client)| Some((rank, client.socket.as_ref()?)))
    }

    /// Answers all that `rank` has sent, and returns its failure if it has aborted or broken the protocol.
    pub fn serve(&mut self, rank: usize) -> Option<Cause> {
        self.read(rank).unwrap_or_else(|cause| {
            self.disconnect(rank);
            Some(Cause::Protocol(cause.to_string()))
        })
    }

    /// Stops listening to a rank. Its socket does not close by itself while a child of the rank holds it.
    pub fn disconnect(&mut self, rank: usize) {
        self.clients[rank].socket = None;
        self.spawned.cancel_unadopted(rank);
        self.check_exit_barrier();
    }

    fn check_exit_barrier(&mut self) {
        if self.clients.iter().all(|client| client.in_exit_barrier || client.socket.is_none()) {
            for rank in 0..self.clients.len() {
                if std::mem::take(&mut self.clients[rank].in_exit_barrier) {
                    self.reply(rank, "cmd=barrier_out rc=0");
                }
            }
        }
    }

    /// Opens the barrier once all ranks are in it. A rank in the exit barrier counts, since it will never call Finalize.
    fn check_barrier(&mut self) {
        if self.clients.iter().all(|client| client.in_barrier || client.in_exit_barrier) {
            self.release("cmd=barrier_out rc=0");
        }
    }

    pub fn barrier_is_waiting(&self) -> bool {
        self.waiting > 0
    }

    /// Fails the barrier for the ranks that wait in it, because `absent` will never enter.
    pub fn break_barrier(&mut self, absent: usize) {
        for (client, conduct) in self.clients.iter().zip(&mut self.conduct) {
            if client.in_barrier {
                conduct.lost.get_or_insert(absent);
            }
        }
        self.release(&format!("cmd=barrier_out rc=-1 msg=rank {absent} has ended"));
    }

    fn release(&mut self, reply: &str) {
        self.waiting = 0;
        for rank in 0..self.clients.len() {
            if std::mem::take(&mut self.clients[rank].in_barrier) {
                self.reply(rank, reply);
            }
        }
    }

    fn reply(&mut self, rank: usize, line: &str) {
        if let Some(socket) = &mut self.clients[rank].socket {
            // A rank awaits at most two replies, so this fails only if it has ended, which its status tells.
            let _ = socket.write_all(format!("{line}\n").as_bytes());
        }
    }

    fn read(&mut self, rank: usize) -> Result<Option<Cause>> {
        let mut buffer = [0; MAX_LINE];
        loop {
            let client = &mut self.clients[rank];
            if let Some(end) = client.input.iter().position(|&byte| byte == b'\n') {
                let line = Line::parse(client.input.drain(..=end).as_slice(), MAX_LINE)?;
                if let Some(cause) = self.answer(rank, &line)? {
                    return Ok(Some(cause));
                }
                continue;
            }
            ensure!(client.input.len() <= MAX_LINE, "a line is longer than {MAX_LINE} bytes");
            match client.socket.as_mut().map(|socket| socket.read(&mut buffer)) {
                Some(Ok(length @ 1..)) => client.input.extend(&buffer[..length]),
                Some(Err(cause)) if cause.kind() == ErrorKind::WouldBlock => return Ok(None),
                _ => {
                    self.disconnect(rank);
                    return Ok(None);
                }
            }
        }
    }

    fn answer(&mut self, rank: usize, line: &Line) -> Result<Option<Cause>> {
        let size = self.clients.len();
        let reply = match line.command() {
            "init" => {
                let conduct = &mut self.conduct[rank];
                conduct.has_rejoined |= conduct.phase == Phase::Finalized;
                conduct.phase = Phase::Active;
                "cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1 launcher=partita".into()
            }
            "get_maxes" => format!("cmd=maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max={MAX_VALUE}"),
            "get_appnum" => format!("cmd=appnum rc=0 appnum={}", self.clients[rank].program),
            "get_universe_size" => format!("cmd=universe_size rc=0 size={size}"),
            "get_my_kvsname" => format!("cmd=my_kvsname rc=0 kvsname=partita-{}", std::process::id()),
            "put" => {
                self.values.insert(line.field("key")?, line.field("value")?);
                "cmd=put_result rc=0".into()
            }
            "get" => {
                let key: String = line.field("key")?;
                log::debug!("rank {rank} fetches {key}");
                match self.values.get(&key) {
                    Some(value) => format!("cmd=get_result rc=0 value={value}"),
                    None => "cmd=get_result rc=-1 msg=key_not_found".into(),
                }
            }
            "barrier_in" => {
                ensure!(!std::mem::replace(&mut self.clients[rank].in_barrier, true), "it entered the barrier twice");
                self.waiting += 1;
                self.check_barrier();
                return Ok(None);
            }
            "exit_barrier_in" => {
                self.clients[rank].in_exit_barrier = true;
                self.check_barrier();
                self.check_exit_barrier();
                return Ok(None);
            }
            "idle" => {
                if self.conduct[rank].phase == Phase::Active {
                    self.conduct[rank].phase = Phase::Idle;
                }
                "cmd=idle_ack rc=0".into()
            }
            "lost" => {
                let peer = line.field("rank")?;
                ensure!(peer < size, "there is no rank {peer}");
                self.conduct[rank].lost.get_or_insert(peer);
                "cmd=lost_ack rc=0".into()
            }
            "spawn_data" => {
                self.clients[rank].spawn_request.extend(hex::decode(line.field::<String>("hex")?)?);
                return Ok(None);
            }
            "spawn" => match self.spawned.start(rank, &std::mem::take(&mut self.clients[rank].spawn_request)) {
                Ok(job) => format!("cmd=spawn_result rc=0 job={job}"),
                Err(cause) => format!("cmd=spawn_result rc=-1 msg={cause}"),
            },
            "spawn_status" => {
                let end = self.spawned.status(line.field("job")?).map(describe_end);
                format!("cmd=spawn_status_result rc=0 msg={}", end.unwrap_or_default())
            }
            "spawn_adopt" => {
                self.spawned.adopt(line.field("job")?);
                "cmd=spawn_ack rc=0".into()
            }
            "spawn_cancel" => {
                self.spawned.cancel(line.field("job")?);
                "cmd=spawn_ack rc=0".into()
            }
            "finalize" => {
                self.conduct[rank].phase = Phase::Finalized;
                "cmd=finalize_ack rc=0".into()
            }
            "abort" => {
                return Ok(Some(Cause::Aborted {
                    code: line.field("exitcode").unwrap_or(1),
                    reason: line.message().into(),
                }));
            }
            other => bail!("`{other}` is not a command that this launcher knows"),
        };
        self.reply(rank, &reply);
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::{cases, mangled};

    /// What the server makes of these requests from rank 0 of 2.
    fn serve(requests: &[u8]) -> (Option<Cause>, Server) {
        let [(own, mut rank), (other, _)] = [(); 2].map(|()| UnixStream::pair().unwrap());
        own.set_nonblocking(true).and(rank.write_all(requests)).unwrap();
        let mut server = Server::new([(own, 0), (other, 0)].into_iter());
        (server.serve(0), server)
    }

    #[test]
    fn mangled_requests_are_answered_or_blamed_on_their_rank() {
        let requests = b"cmd=init pmi_version=1\ncmd=put key=a value=b\ncmd=get key=a\ncmd=lost rank=1\n\
            cmd=barrier_in\ncmd=finalize\ncmd=abort exitcode=3 msg=no more\n";
        assert!(matches!(serve(requests).0, Some(Cause::Aborted { code: 3, .. })));
        let random = &mut fastrand::Rng::with_seed(1);
        for _ in 0..cases(5000) {
            let (cause, server) = serve(&mangled(requests, random));
            assert!(server.waiting < 2 && server.conduct[0].lost.is_none_or(|peer| peer < 2));
            assert_eq!(server.clients[0].socket.is_none(), matches!(cause, Some(Cause::Protocol(_))));
        }
    }
}
