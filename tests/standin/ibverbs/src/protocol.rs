//! The messages between a process and the NIC. Each open device has a socket of its own.

use crate::{Device, Fault};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    path::PathBuf,
};

/// The variable that names the fabric's folder. That holds the socket, the library and each device's sysfs files.
pub const FOLDER: &str = "STANDIN_IBVERBS";
pub const SOCKET: &str = "socket";

/// Names an object. No two objects of a fabric ever have the same.
pub type Id = u32;

/// The result of a call, or its error number.
pub type Answer<T> = Result<T, i32>;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// It is answered with a `Vec<Device>`.
    Devices,
    /// It is answered with an `Answer<Vec<Fault>>`. `events` is the pipe for asynchronous events.
    Open {
        device: usize,
        events: i32,
    },
    /// It is answered with an `Answer<Created>`. `memlock` is the limit of the calling thread, if one applies.
    Create {
        object: Blueprint,
        memlock: Option<u64>,
    },
    /// These five are answered with an `Answer<()>`.
    Destroy(Id),
    Modify {
        pair: Id,
        mask: u32,
        attributes: Attributes,
    },
    ArmLimit {
        queue: Id,
        limit: u32,
    },
    Inject(Fault),
    Change(usize, Device),
    /// It is answered with a `Vec<Report>`.
    Reports,
    /// The rest get no answer.
    PostSend {
        pair: Id,
        chain: Vec<Work>,
    },
    PostReceive {
        queue: Id,
        chain: Vec<Receive>,
    },
    Injected,
    Violation(String),
}

/// What to create. A `cookie` is the object's address in its process, which events name.
#[derive(Serialize, Deserialize)]
pub enum Blueprint {
    Domain,
    Region { domain: Id, address: u64, len: u64, access: u32, pinning: Pinning },
    CompletionQueue { depth: u32, vector: u32, ring: i32, channel: Option<i32>, cookie: u64 },
    SharedQueue { domain: Id, depth: u32, sges: u32, cookie: u64 },
    Pair(PairBlueprint),
    AddressHandle { domain: Id, path: Path },
}

/// What became of the pages of a region.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pinning {
    /// Some are not mapped, or not with the access that was asked for.
    Faulted,
    /// They exist, but the kernel may move them.
    Present,
    Pinned,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct PairBlueprint {
    pub domain: Id,
    pub kind: u32,
    pub send_cq: Id,
    pub receive_cq: Id,
    pub shared_queue: Option<Id>,
    pub send_depth: u32,
    pub receive_depth: u32,
    pub sges: u32,
    pub inline: u32,
    pub cookie: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Created {
    pub id: Id,
    /// The number of a queue pair.
    pub number: u32,
}

/// A region's two keys differ, so that taking one for the other shows.
pub fn local_key(region: Id) -> u32 {
    2 * region
}

pub fn remote_key(region: Id) -> u32 {
    2 * region + 1
}

/// `ibv_ah_attr`.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Path {
    pub port: u8,
    pub lid: u16,
    pub service_level: u8,
    pub is_global: bool,
    pub gid: [u8; 16],
    pub gid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

/// `ibv_qp_attr`.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Attributes {
    pub state: u32,
    pub access: u32,
    pub pkey_index: u16,
    pub port: u8,
    pub qkey: u32,
    pub path: Path,
    pub mtu: u32,
    pub timeout: u8,
    pub retries: u8,
    pub rnr_retries: u8,
    pub rnr_timer: u8,
    pub receive_psn: u32,
    pub send_psn: u32,
    pub reads_out: u8,
    pub reads_in: u8,
    pub destination: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Sge {
    pub address: u64,
    pub len: u32,
    pub key: u32,
}

/// `ibv_send_wr`.
#[derive(Serialize, Deserialize)]
pub struct Work {
    pub id: u64,
    pub opcode: u32,
    pub flags: u32,
    pub immediate: u32,
    pub sges: Vec<Sge>,
    pub inline: Option<Vec<u8>>,
    pub target: Target,
}

impl Work {
    pub fn len(&self) -> u64 {
        self.sges.iter().map(|sge| u64::from(sge.len)).sum()
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Target {
    Memory { address: u64, key: u32, compare_add: u64, swap: u64 },
    Datagram { handle: Id, number: u32, qkey: u32 },
}

/// `ibv_recv_wr`.
#[derive(Serialize, Deserialize)]
pub struct Receive {
    pub id: u64,
    pub sges: Vec<Sge>,
}

/// Writes a message behind its length.
pub fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut bytes = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let len = bytes.len() as u32 - 4;
    bytes[..4].copy_from_slice(&len.to_ne_bytes());
    socket.write_all(&bytes)
}

/// Takes the first message off `bytes`, if it is whole.
pub fn take(bytes: &mut &[u8]) -> Option<Request> {
    let (len, rest) = bytes.split_first_chunk()?;
    let (message, rest) = rest.split_at_checked(u32::from_ne_bytes(*len) as usize)?;
    *bytes = rest;
    Some(postcard::from_bytes(message).expect("the library and the NIC come from one build"))
}

pub fn call<T: DeserializeOwned>(mut socket: &UnixStream, request: &Request) -> io::Result<T> {
    send(socket, request)?;
    let mut len = [0; 4];
    socket.read_exact(&mut len)?;
    let mut bytes = vec![0; u32::from_ne_bytes(len) as usize];
    socket.read_exact(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

/// The folder of the fabric that this process was started on.
pub fn folder() -> io::Result<PathBuf> {
    std::env::var_os(FOLDER).map(PathBuf::from).ok_or_else(|| io::Error::other("this process has no stand-in"))
}

pub fn connect() -> io::Result<UnixStream> {
    UnixStream::connect(folder()?.join(SOCKET))
}
