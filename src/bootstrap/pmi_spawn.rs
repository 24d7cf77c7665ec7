//! Spawning and published names over PMI-1.
//!
//! The standard's request is lines of text, so it cannot carry every argument, and it tells nothing of the new job's end.
//! `partita run` therefore has requests of its own, which its server describes.

use super::{
    pmi_socket::Socket,
    spawn::{NameService, PARENT_KEY, SpawnRequest, SpawnedJob},
};
use crate::{Result, error::error};
use std::ffi::OsStr;

/// The bytes of a request to `partita run` that travel in one line.
const PIECE: usize = 1024;

/// A job that `partita run` has started.
struct Native<'a> {
    socket: &'a Socket,
    /// `None` once it is adopted.
    number: Option<u64>,
}

pub(super) fn spawn_natively<'a>(socket: &'a Socket, request: &SpawnRequest) -> Result<Box<dyn SpawnedJob + 'a>> {
    let bytes = serde_json::to_vec(request).map_err(|cause| error!(Internal, "{cause}"))?;
    let pieces: String =
        bytes.chunks(PIECE).map(|piece| format!("cmd=spawn_data hex={}\n", hex::encode(piece))).collect();
    let number = socket.ask_as("cmd=spawn", &format!("{pieces}cmd=spawn"))?.field("job")?;
    Ok(Box::new(Native { socket, number: Some(number) }))
}

impl SpawnedJob for Native<'_> {
    fn end(&mut self) -> Result<Option<String>> {
        let reply = self.socket.ask(&format!("cmd=spawn_status job={}", self.number.unwrap_or_default()))?;
        Ok(Some(reply.message().to_owned()).filter(|end| !end.is_empty()))
    }

    fn adopt(mut self: Box<Self>) -> Result<()> {
        self.socket.ask(&format!("cmd=spawn_adopt job={}", self.number.take().unwrap_or_default())).map(drop)
    }
}

impl Drop for Native<'_> {
    fn drop(&mut self) {
        // If this fails the launcher is gone, and so is the job.
        let _ = self.number.map(|number| self.socket.ask(&format!("cmd=spawn_cancel job={number}")));
    }
}

/// Spawns with the standard's request, which has one block for each program.
pub(super) fn spawn(socket: &Socket, request: &SpawnRequest) -> Result<()> {
    let text = |word: &OsStr| {
        let text = word.to_str().filter(|text| !text.contains('\n')).map(str::to_owned);
        text.ok_or_else(|| error!(Argument, "this launcher takes only lines of UTF-8, and not {word:?}"))
    };
    let mut lines = Vec::new();
    for (done, program) in (1..).zip(&request.programs) {
        lines.push(format!("mcmd=spawn\nnprocs={}\nexecname={}", program.ranks, text(&program.command[0])?));
        lines.push(format!("totspawns={}\nspawnssofar={done}", request.programs.len()));
        for (index, word) in program.command.iter().enumerate().skip(1) {
            lines.push(format!("arg{index}={}", text(word)?));
        }
        lines.push(format!("argcnt={}", program.command.len() - 1));
        lines.push(format!("preput_num=1\npreput_key_0={PARENT_KEY}\npreput_val_0={}", request.parent));
        lines.push(format!("info_num={}", 1 + usize::from(program.host.is_some())));
        lines.push(format!("info_key_0=wdir\ninfo_val_0={}", text(&program.folder)?));
        if let Some(host) = &program.host {
            lines.push(format!("info_key_1=host\ninfo_val_1={}", text(host.as_ref())?));
        }
        lines.push("endcmd".into());
    }
    socket.ask_as("mcmd=spawn", &lines.join("\n")).map(drop)
}

impl NameService for Socket {
    fn publish(&self, name: &str, port: &str) -> Result<()> {
        self.ask_as("cmd=publish_name", &format!("cmd=publish_name service={name} port={port}")).map(drop)
    }

    fn look_up(&self, name: &str) -> Option<String> {
        self.ask(&format!("cmd=lookup_name service={name}")).ok()?.field("port").ok()
    }

    fn unpublish(&self, name: &str) -> Result<()> {
        self.ask(&format!("cmd=unpublish_name service={name}")).map(drop)
    }
}
