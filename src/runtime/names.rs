//! Published names.
//!
//! Hydra and PMIx keep them. `partita run` and a process without a launcher have one host, so there the publisher itself
//! answers on an abstract Unix socket, whose address is a hash of the user, a scope and the name. A name therefore ends
//! with its process, and leaves no file. Each side checks that the other is of the same user.

use super::{process::Runtime, progress_thread::spawn_thread};
use crate::{
    Result,
    bootstrap::{reserve_standard_descriptors, spawn::NameService},
    error::{ensure, error},
};
use std::{
    collections::BTreeMap,
    hash::BuildHasher,
    io::{self, Read},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
    sync::{Arc, Mutex, PoisonError},
    thread::JoinHandle,
};

/// The longest name. In hexadecimal it fits a key of PMIx.
const LONGEST: usize = 255;

/// Where names are kept.
pub(super) enum Table<'a> {
    Launcher(&'a dyn NameService),
    /// On this host, within a scope.
    Local(String),
}

/// A name that is published until this is dropped.
pub(super) enum Publication<'a> {
    Launcher(&'a dyn NameService, String),
    Local(Arc<UnixListener>, Option<JoinHandle<()>>),
}

impl Drop for Publication<'_> {
    fn drop(&mut self) {
        match self {
            // If this fails, the name ends with the launcher.
            Self::Launcher(service, key) => _ = service.unpublish(key),
            // Shutting the socket down ends the thread's accept.
            Self::Local(listener, thread) => {
                if rustix::net::shutdown(&**listener, rustix::net::Shutdown::Both).is_ok() {
                    thread.take().map(JoinHandle::join);
                }
            }
        }
    }
}

fn address_of(scope: &str, name: &[u8]) -> io::Result<(SocketAddr, Vec<u8>)> {
    let key = format!("{} {} {} ", rustix::process::geteuid().as_raw(), hex::encode(scope), hex::encode(name));
    let address = format!("partita-name-{:x}", rustc_hash::FxBuildHasher.hash_one(&key));
    Ok((SocketAddr::from_abstract_name(address)?, key.into_bytes()))
}

fn is_same_user(stream: &UnixStream) -> bool {
    rustix::net::sockopt::socket_peercred(stream).is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}

/// Sends `answer` to everyone who connects, until the socket is shut down.
fn serve(listener: &UnixListener, answer: &[u8]) {
    loop {
        match listener.accept() {
            // The answer fits an empty socket, so this fails only if the other side has gone.
            Ok((stream, _)) if is_same_user(&stream) => {
                let _ = rustix::net::send(&stream, answer, rustix::net::SendFlags::NOSIGNAL);
            }
            Err(cause) if cause.kind() == io::ErrorKind::InvalidInput => return,
            // Descriptors may become free again.
            Err(_) => std::thread::sleep(std::time::Duration::from_millis(10)),
            Ok(_) => {}
        }
    }
}

impl<'a> Table<'a> {
    /// The table that a job shares with those that it has spawned or was spawned by.
    pub fn of_family(runtime: &'a Runtime) -> Self {
        runtime.launcher().names().map_or_else(|| Self::Local(family(runtime)), Self::Launcher)
    }

    /// The table of the program's names.
    fn of_program(runtime: &'a Runtime) -> Self {
        let scope = runtime.engine().settings().processes.name_scope.clone().filter(|scope| !scope.is_empty());
        scope.map_or_else(|| Self::of_family(runtime), Self::Local)
    }

    pub fn publish(&self, name: &[u8], port: &[u8]) -> Result<Publication<'a>> {
        ensure!((1..=LONGEST).contains(&name.len()), Argument, "a published name has from 1 to {LONGEST} bytes");
        ensure!(self.look_up(name).is_none(), Argument, "the name `{}` is published already", name.escape_ascii());
        let scope = match self {
            &Self::Launcher(service) => {
                // The dot keeps an empty port from being an empty value.
                let (key, port) = (hex::encode(name), format!("{}.", hex::encode(port)));
                return service.publish(&key, &port).map(|()| Publication::Launcher(service, key));
            }
            Self::Local(scope) => scope,
        };
        let listen = || {
            let (address, key) = address_of(scope, name)?;
            let (listener, answer) = (Arc::new(UnixListener::bind_addr(&address)?), [&key, port].concat());
            let served = listener.clone();
            let thread = spawn_thread("partita-name", move || serve(&served, &answer))?;
            Ok(Publication::Local(listener, Some(thread)))
        };
        listen().map_err(|cause: io::Error| error!(Resources, "cannot publish `{}`: {cause}", name.escape_ascii()))
    }

    pub fn look_up(&self, name: &[u8]) -> Option<Vec<u8>> {
        let scope = match self {
            _ if !(1..=LONGEST).contains(&name.len()) => return None,
            Self::Launcher(service) => {
                return hex::decode(service.look_up(&hex::encode(name))?.strip_suffix('.')?).ok();
            }
            Self::Local(scope) => scope,
        };
        reserve_standard_descriptors();
        let ((address, key), mut answer) = (address_of(scope, name).ok()?, Vec::new());
        UnixStream::connect_addr(&address).ok().filter(is_same_user)?.read_to_end(&mut answer).ok()?;
        answer.strip_prefix(&key[..]).map(<[u8]>::to_vec)
    }
}

/// The number of the first job in this one's line of parents. The text from a parent begins with it.
pub(super) fn family(runtime: &Runtime) -> String {
    let inherited = runtime.launcher().parent().and_then(|parent| Some(parent.split_once('.')?.0.to_owned()));
    inherited.unwrap_or_else(|| format!("{:x}", runtime.job().number()))
}

/// The names that this process has published, with their ports.
type Published = BTreeMap<Vec<u8>, (Vec<u8>, Publication<'static>)>;
static PUBLISHED: Mutex<Published> = Mutex::new(BTreeMap::new());

pub fn publish(runtime: &'static Runtime, name: &[u8], port: &[u8]) -> Result<()> {
    let publication = Table::of_program(runtime).publish(name, port)?;
    PUBLISHED.lock().unwrap_or_else(PoisonError::into_inner).insert(name.into(), (port.into(), publication));
    Ok(())
}

pub fn unpublish(name: &[u8], port: &[u8]) -> Result<()> {
    let mut published = PUBLISHED.lock().unwrap_or_else(PoisonError::into_inner);
    let is_ours = published.get(name).is_some_and(|(known, _)| known == port);
    ensure!(is_ours, Argument, "this process has not published the name `{}` for that port", name.escape_ascii());
    published.remove(name);
    Ok(())
}

pub fn look_up(runtime: &Runtime, name: &[u8]) -> Result<Vec<u8>> {
    Table::of_program(runtime).look_up(name).ok_or_else(|| {
        let hint = "jobs that were started apart share names through processes.name_scope";
        error!(Argument, "the name `{}` is not published; {hint}", name.escape_ascii())
    })
}
