//! The model of one domain and its endpoint: regions, posted transfers, matching and completions.
//!
//! Memory is named by addresses, which the entry points have checked. The caller keeps it valid, as on a real NIC.

use crate::{
    number,
    profile::{Profile, Target},
    wire::{self, Header, Link},
};
use partita_libfabric_sys::*;
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ffi::c_int,
    mem,
    os::unix::net::UnixDatagram,
    slice,
    time::{Duration, Instant},
};

/// How often a NIC that waits for replies checks that its peers exist.
const PROBE_INTERVAL: Duration = Duration::from_millis(50);

/// The posts to a new peer that are refused while the "connection" is made.
const FIRST_REFUSALS: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd)]
pub enum RegionState {
    Unbound,
    Bound,
    Enabled,
}

pub struct Region {
    pub memory: Span,
    pub access: u32,
    pub key: u64,
    pub state: RegionState,
}

#[derive(Clone, Copy, Default)]
pub struct Span {
    pub start: usize,
    pub len: usize,
}

impl Span {
    pub fn contains(self, inner: Self) -> bool {
        inner.start >= self.start && inner.start.checked_add(inner.len).is_some_and(|end| end <= self.start + self.len)
    }

    fn bytes<'a>(self) -> &'a [u8] {
        // SAFETY: see the module's comment.
        if self.len == 0 { &[] } else { unsafe { slice::from_raw_parts(self.start as *const u8, self.len) } }
    }

    fn fill(self, offset: u64, data: &[u8]) {
        assert!(offset as usize + data.len() <= self.len);
        // SAFETY: see the module's comment.
        unsafe { ((self.start + offset as usize) as *mut u8).copy_from(data.as_ptr(), data.len()) };
    }
}

/// A send, a write, a read or an atomic.
pub struct Transfer {
    pub peer: u64,
    pub header: Header,
    pub source: Span,
    pub sink: Span,
    /// The region of the local memory, or 0.
    pub region: usize,
    pub context: usize,
    pub awaits_delivery: bool,
}

pub struct Receive {
    pub tag: u64,
    pub sink: Span,
    pub context: usize,
}

pub struct Completion {
    pub context: usize,
    pub len: usize,
    /// 0 for a success.
    pub error: c_int,
}

#[derive(Debug, Default)]
pub struct Counts {
    pub sends: u64,
    pub writes: u64,
    pub reads: u64,
    pub atomics: u64,
    pub registrations: u64,
    /// Transfers whose memory came without a descriptor.
    pub unregistered: u64,
}

pub struct Nic {
    pub profile: &'static Profile,
    pub target: Target,
    pub mr_mode: u32,
    pub name: u64,
    /// It exists while the endpoint is enabled.
    pub socket: Option<UnixDatagram>,
    /// By descriptor.
    pub regions: BTreeMap<usize, Region>,
    pub addresses: Vec<u64>,
    pub receives: VecDeque<Receive>,
    pub completions: VecDeque<Completion>,
    /// The contexts of all that has been posted, and whose completion has not been read.
    pub contexts: BTreeSet<usize>,
    pub counts: Counts,
    pub random: fastrand::Rng,
    posted: Vec<Transfer>,
    started: BTreeMap<u64, Transfer>,
    /// Writes and adds that were reported complete, and have yet to leave.
    lingering: Vec<(u64, Header, Vec<u8>)>,
    next_transfer: u64,
    attempts: BTreeMap<u64, u32>,
    links: BTreeMap<u64, Link>,
    /// The datagrams that wait for the CPU, and the peers that the CPU has heard from.
    backlog: VecDeque<Vec<u8>>,
    known: BTreeSet<u64>,
    /// The sends that are arriving, by origin and number, and those that have arrived and match no receive yet.
    partial: BTreeMap<(u64, u64), Vec<u8>>,
    unexpected: VecDeque<(Header, Vec<u8>)>,
    buffer: Vec<u8>,
    last_probe: Instant,
}

impl Nic {
    pub fn new(profile: &'static Profile, target: Target, mr_mode: u32) -> Self {
        Self {
            profile,
            target,
            mr_mode,
            name: u64::from(std::process::id()) << 32 | u64::from(fastrand::u32(..)),
            socket: None,
            regions: BTreeMap::new(),
            addresses: Vec::new(),
            receives: VecDeque::new(),
            completions: VecDeque::new(),
            contexts: BTreeSet::new(),
            counts: Counts::default(),
            random: fastrand::Rng::with_seed(number("STANDIN_SEED").unwrap_or(1)),
            posted: Vec::new(),
            started: BTreeMap::new(),
            lingering: Vec::new(),
            next_transfer: 0,
            attempts: BTreeMap::new(),
            links: BTreeMap::new(),
            backlog: VecDeque::new(),
            known: BTreeSet::new(),
            partial: BTreeMap::new(),
            unexpected: VecDeque::new(),
            buffer: vec![0; size_of::<Header>() + wire::PIECE],
            last_probe: Instant::now(),
        }
    }

    /// Drops every transfer, as closing the endpoint does.
    pub fn stop(&mut self) {
        self.socket = None;
        self.links.clear();
        self.posted.clear();
        self.started.clear();
        self.receives.clear();
    }

    pub fn is_busy(&self) -> bool {
        !self.posted.is_empty() || !self.lingering.is_empty() || !self.links.values().all(Link::is_idle)
    }

    pub fn is_in_use(&self, region: usize) -> bool {
        self.posted.iter().chain(self.started.values()).any(|transfer| transfer.region == region)
    }

    /// Whether a post to `peer` is answered with `FI_EAGAIN`.
    pub fn refuses(&mut self, peer: u64) -> bool {
        let attempts = self.attempts.entry(peer).or_default();
        *attempts = attempts.saturating_add(1);
        let is_full = self.posted.len() + self.started.len() >= self.profile.queue_depth;
        *attempts <= FIRST_REFUSALS || is_full || self.random.u8(..32) == 0
    }

    pub fn post(&mut self, transfer: Transfer) {
        let is_confirmed = transfer.awaits_delivery && self.profile.confirms_delivery;
        if transfer.header.kind != wire::SEND && transfer.sink.len == 0 && !is_confirmed {
            let header = Header { from: self.name, transfer: u64::MAX, ..transfer.header };
            self.lingering.push((transfer.peer, header, transfer.source.bytes().to_vec()));
            return self.complete(transfer.context, 0, 0);
        }
        self.posted.push(transfer);
    }

    pub fn complete(&mut self, context: usize, len: usize, error: c_int) {
        let place = self.random.usize(..=self.completions.len());
        self.completions.insert(place, Completion { context, len, error });
    }

    fn finish(&mut self, transfer: u64, error: c_int) {
        if let Some(transfer) = self.started.remove(&transfer) {
            // The length is defined for receives alone.
            self.complete(transfer.context, usize::MAX, error);
        }
    }

    fn link(&mut self, peer: u64) -> &mut Link {
        self.links.entry(peer).or_insert_with(|| Link::new(peer))
    }

    /// Moves everything along, or without `on_cpu` only what the hardware does by itself.
    pub fn progress(&mut self, on_cpu: bool) {
        if self.socket.is_none() {
            return;
        }
        self.start_some();
        self.take_datagrams();
        if on_cpu {
            while let Some(datagram) = self.backlog.pop_front() {
                self.handle(&datagram);
            }
            self.match_sends();
        }
        if self.last_probe.elapsed() > PROBE_INTERVAL {
            self.last_probe = Instant::now();
            self.probe();
        }
        let mut sent = Vec::new();
        self.links.values_mut().for_each(|link| link.flush(&mut sent));
        sent.into_iter().for_each(|transfer| self.finish(transfer, 0));
    }

    fn start_some(&mut self) {
        let mut blocked = BTreeSet::new();
        for transfer in mem::take(&mut self.posted) {
            let is_send = transfer.header.kind == wire::SEND;
            // Sends are quicker than the rest, so that they overtake it.
            let waits = if is_send { self.random.u8(..4) == 0 } else { self.random.u8(..4) != 0 };
            if waits || is_send && blocked.contains(&transfer.peer) {
                blocked.extend((is_send && self.profile.orders_sends).then_some(transfer.peer));
                self.posted.push(transfer);
                continue;
            }
            self.next_transfer += 1;
            let header = Header { from: self.name, transfer: self.next_transfer, ..transfer.header };
            let is_eager = is_send && transfer.source.len <= self.profile.eager_limit;
            self.link(transfer.peer).push(header, transfer.source.bytes(), is_eager.then_some(header.transfer));
            self.started.insert(header.transfer, transfer);
        }
        for (peer, header, data) in mem::take(&mut self.lingering) {
            match self.random.u8(..16) {
                0 => self.link(peer).push(header, &data, None),
                _ => self.lingering.push((peer, header, data)),
            }
        }
    }

    fn probe(&mut self) {
        let waiting: Vec<_> = self.started.iter().map(|(&number, transfer)| (number, transfer.peer)).collect();
        let (probe, reports_death) = (Header { kind: wire::PROBE, ..Header::default() }, self.profile.reports_death);
        for (number, peer) in waiting {
            match self.link(peer) {
                link if link.is_dead() && reports_death => self.finish(number, libc::EHOSTUNREACH),
                link if link.is_idle() => link.push(probe, &[], None),
                _ => {}
            }
        }
    }

    fn take_datagrams(&mut self) {
        while let Some(Ok(len)) = self.socket.as_ref().map(|socket| socket.recv(&mut self.buffer)) {
            let datagram = self.buffer[..len].to_vec();
            let header: Header = bytemuck::pod_read_unaligned(&datagram[..size_of::<Header>()]);
            let is_hardware = match self.target {
                Target::Nic => true,
                Target::NicAfterHandshake => self.known.contains(&header.from),
                Target::Cpu => false,
            };
            if is_hardware && header.kind != wire::SEND {
                self.handle(&datagram);
            } else {
                self.backlog.push_back(datagram);
            }
        }
    }

    fn handle(&mut self, datagram: &[u8]) {
        let (header, data) = datagram.split_at(size_of::<Header>());
        let header: Header = bytemuck::pod_read_unaligned(header);
        self.known.insert(header.from);
        match header.kind {
            wire::PROBE => {}
            wire::SEND => {
                let key = (header.from, header.transfer);
                let whole = self.partial.entry(key).or_insert_with(|| vec![0; header.len as usize]);
                whole[header.offset as usize..][..data.len()].copy_from_slice(data);
                if header.is_last == 1 {
                    self.unexpected.extend(self.partial.remove(&key).map(|whole| (header, whole)));
                }
            }
            wire::REPLY => {
                if let Some(transfer) = self.started.get(&header.transfer).filter(|_| !data.is_empty()) {
                    transfer.sink.fill(header.offset, data);
                }
                if header.is_last == 1 {
                    self.finish(header.transfer, 0);
                }
            }
            wire::REFUSAL => self.finish(header.transfer, libc::EACCES),
            _ => self.serve(header, data),
        }
    }

    fn reply(&mut self, request: Header, kind: u64, data: &[u8]) {
        let header = Header { kind, from: self.name, ..request };
        self.link(request.from).push(header, data, None);
    }

    /// Carries out a peer's write, read or atomic.
    fn serve(&mut self, header: Header, data: &[u8]) {
        let needed = match header.kind {
            wire::WRITE => FI_REMOTE_WRITE,
            wire::READ => FI_REMOTE_READ,
            _ => FI_REMOTE_READ | FI_REMOTE_WRITE,
        };
        let region = self.regions.values().find(|region| region.key == header.key && region.access & needed == needed);
        let span = region.filter(|region| region.state == RegionState::Enabled).and_then(|region| {
            let origin = if self.mr_mode & FI_MR_VIRT_ADDR == 0 { region.memory.start } else { 0 };
            let span = Span { start: origin.wrapping_add(header.address as usize), len: header.len as usize };
            region.memory.contains(span).then_some(span)
        });
        let Some(span) = span else { return self.reply(header, wire::REFUSAL, &[]) };
        match header.kind {
            wire::WRITE => {
                span.fill(header.offset, data);
                if header.is_last == 1 {
                    self.reply(header, wire::REPLY, &[]);
                }
            }
            wire::READ => self.reply(header, wire::REPLY, span.bytes()),
            kind => {
                require!(span.start.is_multiple_of(8), "an atomic word is not aligned");
                // A NIC's atomics are not atomic against the CPU's, so this is a load and then a store.
                let word = span.start as *mut u64;
                // SAFETY: the word is registered.
                let before = unsafe { word.read_volatile() };
                let after = match kind {
                    wire::ADD => before.wrapping_add(header.operand),
                    _ if before == header.expected => header.operand,
                    _ => before,
                };
                // SAFETY: as above.
                unsafe { word.write_volatile(after) };
                let fetches = kind == wire::COMPARE_SWAP || header.expected == 1;
                self.reply(header, wire::REPLY, &before.to_ne_bytes()[..if fetches { 8 } else { 0 }]);
            }
        }
    }

    fn match_sends(&mut self) {
        for (header, data) in mem::take(&mut self.unexpected) {
            let place = self.receives.iter().position(|receive| receive.tag == header.key);
            let Some(Receive { sink, context, .. }) = place.and_then(|place| self.receives.remove(place)) else {
                self.unexpected.push_back((header, data));
                continue;
            };
            sink.fill(0, &data[..data.len().min(sink.len)]);
            self.complete(context, data.len(), if data.len() > sink.len { FI_ETRUNC as c_int } else { 0 });
            if data.len() > self.profile.eager_limit {
                self.reply(header, wire::REPLY, &[]);
            }
        }
    }
}
