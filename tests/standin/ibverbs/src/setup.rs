//! What a test chooses: the devices, the seed, and the calls that fail.

use serde::{Deserialize, Serialize};

/// The names that [`Device::profile`] knows.
pub const PROFILES: [&str; 4] = ["connectx5", "connectx7", "broadcom", "no-atomics"];

/// A fabric. Every process sees all of its devices, as the ranks of one host do.
#[derive(Clone, Debug)]
pub struct Setup {
    /// They are named `standin0`, `standin1` and so on.
    pub devices: Vec<Device>,
    /// It chooses the delays and the order of effects. The timing of the processes also has a say.
    pub seed: u64,
    pub faults: Vec<Fault>,
}

/// A device with one port. The limits have the names of `ibv_device_attr`, and count for all processes together.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Device {
    /// RoCE, as opposed to InfiniBand.
    pub ethernet: bool,
    pub atomics: bool,
    pub mtu: u32,
    pub pkeys: Vec<u16>,
    /// The traffic class that the administrator has set for the port in sysfs.
    pub traffic_class: Option<u8>,
    pub completion_vectors: u32,
    pub max_qp: u32,
    pub max_qp_wr: u32,
    pub max_sge: u32,
    pub max_inline_data: u32,
    pub max_cqe: u32,
    pub max_mr: u32,
    pub max_mr_size: u64,
    pub max_srq_wr: u32,
    pub max_qp_rd_atom: u32,
    pub max_msg_sz: u32,
    /// Whether destroying a queue pair removes its completions from the completion queue.
    pub erases_completions: bool,

    // The rest makes a device that is wrong.
    /// The port reports that it is down, and no packet passes.
    pub down: bool,
    /// The port looks active, but no packet passes.
    pub cut: bool,
    /// Each chain of work requests from or to the device takes this many microseconds longer.
    pub delay_us: u64,
    /// One byte is wrong in every so many plain writes to the device; 0 means in none.
    pub corrupt_every: u32,
    /// Atomics at the device do not wait for earlier writes.
    pub unordered: bool,
}

impl Device {
    /// One of [`PROFILES`]. The limits resemble those of the real device, which also depend on its firmware.
    pub fn profile(name: &str) -> Result<Self, String> {
        let connectx5 = Self {
            ethernet: false,
            atomics: true,
            mtu: 4096,
            pkeys: vec![0xffff],
            traffic_class: None,
            completion_vectors: 63,
            max_qp: 262_144,
            max_qp_wr: 32_768,
            max_sge: 30,
            max_inline_data: 828,
            max_cqe: 4_194_303,
            max_mr: 1 << 24,
            max_mr_size: u64::MAX,
            max_srq_wr: 32_767,
            max_qp_rd_atom: 16,
            max_msg_sz: 1 << 30,
            erases_completions: true,
            down: false,
            cut: false,
            delay_us: 0,
            corrupt_every: 0,
            unordered: false,
        };
        Ok(match name {
            "connectx5" => connectx5,
            "connectx7" => Self { ethernet: true, max_qp: 131_072, ..connectx5 },
            "broadcom" => Self {
                ethernet: true,
                mtu: 1024,
                completion_vectors: 8,
                max_qp: 65_536,
                max_sge: 6,
                max_inline_data: 96,
                max_cqe: 1_048_575,
                max_mr: 262_144,
                max_mr_size: 1 << 39,
                max_qp_rd_atom: 126,
                ..connectx5
            },
            // It is poor in other ways too.
            "no-atomics" => Self {
                atomics: false,
                mtu: 2048,
                completion_vectors: 1,
                max_qp: 8192,
                max_sge: 2,
                max_inline_data: 32,
                max_cqe: 4095,
                max_mr: 32_640,
                max_srq_wr: 1023,
                max_qp_rd_atom: 4,
                max_msg_sz: 1 << 20,
                erases_completions: false,
                ..connectx5
            },
            _ => return Err(format!("there is no profile `{name}` among {PROFILES:?}")),
        })
    }

    /// Reads a profile with changed fields, such as `connectx5,max_qp=28,cut=true`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut words = text.split(',');
        let mut fields = serde_json::to_value(Self::profile(words.next().unwrap_or_default())?).unwrap();
        for word in words {
            let (name, value) = word.split_once('=').ok_or_else(|| format!("`{word}` is not NAME=VALUE"))?;
            fields[name] = value.parse().map_err(|cause| format!("`{word}`: {cause}"))?;
        }
        serde_json::from_value(fields).map_err(|cause| cause.to_string())
    }

    /// The GID table of the device with this index. On RoCE it has a link-local and an IPv4 address, each as v1 and v2.
    pub(crate) fn gids(&self, index: usize) -> Vec<[u8; 16]> {
        let (local, routable) = (0xfe80 << 112 | (index as u128 + 1), 0xffff_c612_0000 | (index as u128 + 1));
        let table = if self.ethernet { vec![local, local, routable, routable] } else { vec![local] };
        table.into_iter().map(u128::to_be_bytes).collect()
    }
}

/// What can be made to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Call {
    OpenDevice,
    AllocPd,
    /// A registration that asks for at least these access flags.
    RegMr(u32),
    CreateCq,
    CreateSrq,
    CreateQp,
    /// A move to this state.
    ModifyQp(u32),
    CreateAh,
    /// `ibv_post_send` on a connection. Only the faults that are there when the device is opened count.
    PostSend,
    /// A work request on a connection completes with a general error.
    WorkRequest,
    /// A datagram is lost.
    Datagram,
}

/// A pattern of failures. Each process goes through it on its own, from an offset of 0.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    pub call: Call,
    pub errno: i32,
    /// So many calls succeed first. Then `fail` calls fail and `pass` calls succeed, in turn.
    pub skip: u64,
    pub fail: u64,
    pub pass: u64,
    /// All calls succeed after so many failures.
    pub most: u64,
}

impl Fault {
    /// Every call fails.
    pub fn always(call: Call, errno: i32) -> Self {
        Self { call, errno, skip: 0, fail: 1, pass: 0, most: u64::MAX }
    }

    /// Only the call after the first `skip` fails.
    pub fn once(call: Call, errno: i32, skip: u64) -> Self {
        Self { skip, most: 1, ..Self::always(call, errno) }
    }

    /// Counts a call if it is of this kind, and returns whether it fails.
    pub(crate) fn strikes(&self, call: Call, calls: &mut u64) -> bool {
        let is_meant = match (self.call, call) {
            (Call::RegMr(wanted), Call::RegMr(access)) => access & wanted == wanted,
            (wanted, call) => wanted == call,
        };
        *calls += u64::from(is_meant);
        let Some(number) = calls.checked_sub(self.skip + 1).filter(|_| is_meant) else { return false };
        let (cycle, step) = (number / (self.fail + self.pass), number % (self.fail + self.pass));
        step < self.fail && cycle * self.fail + step < self.most
    }
}
