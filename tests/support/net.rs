//! Backends by themselves, and the checks that any of them passes.
//!
//! One thread drives several backends, so a test decides who polls.

use partita::raw::{
    Rank,
    config::Settings,
    fabric::{Access, Backend, Events, Identity, Local, LocalKey, Op, Posted, Regions, Remote},
};
use rustix::event::{PollFd, PollFlags, Timespec};
use std::{
    os::fd::BorrowedFd,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

pub const SECRET: u128 = 0x0123_4567_89ab_cdef_1357_9bdf_2468_ace0;

pub struct Node<B> {
    pub backend: B,
    pub regions: Regions,
    pub events: Events,
    pub messages: Vec<(Rank, Vec<u8>)>,
    pub sequence: u64,
}

impl<B: Backend> Node<B> {
    pub fn step(&mut self) {
        self.backend.poll(&self.regions, &mut self.events);
        while let Some(message) = self.backend.receive(&self.regions, &mut self.events) {
            // SAFETY: a message is valid until the next receive.
            self.messages.push((message.from, unsafe { &*message.bytes }.to_vec()));
        }
        self.backend.push(&mut self.events);
    }

    /// Registers zeroes that are never freed.
    pub fn region(&mut self, len: usize) -> (&'static mut [u8], Remote, LocalKey) {
        let memory: &mut [u8] = bytemuck::cast_slice_mut(vec![0_u64; len.div_ceil(8)].leak());
        let base = memory.as_mut_ptr();
        // SAFETY: the memory is leaked.
        let ((key, network), software) =
            unsafe { (self.backend.register(base, len, Access::Target).unwrap(), self.regions.insert(base, len)) };
        (memory, Remote { base: base.addr() as u64, offset: 0, network, software, shared: Remote::PRIVATE }, key)
    }

    pub fn try_post(&mut self, to: u32, op: Op<'_>) -> Posted {
        // SAFETY: the tests keep their buffers until the operations are complete.
        let posted = unsafe { self.backend.post(Rank(to), &op, self.sequence) }.unwrap();
        self.sequence += u64::from(posted != Posted::Retry);
        posted
    }
}

pub struct Net<B>(pub Vec<Node<B>>);

impl<B: Backend> Net<B> {
    pub fn open(size: usize, mut open: impl FnMut(Settings, Identity) -> B) -> Self {
        let cards = Arc::new(Mutex::new(Vec::<Vec<u8>>::new()));
        let settings = Settings::load().unwrap();
        let node = |rank| {
            let known = cards.clone();
            let directory = Box::new(move |rank: Rank| Ok(known.lock().unwrap()[rank.index()].clone()));
            let mut backend = open(
                settings.clone(),
                Identity {
                    rank: Rank(rank),
                    size,
                    one_machine: true,
                    local: partita::raw::fabric::LocalRanks::ALONE,
                    is_link: false,
                    directory,
                },
            );
            cards.lock().unwrap().push(backend.address());
            backend.start(SECRET).unwrap();
            Node { backend, regions: Regions::default(), events: Events::default(), messages: Vec::new(), sequence: 0 }
        };
        Self((0..size as u32).map(node).collect())
    }

    /// Polls every rank until `holds`.
    pub fn until(&mut self, mut holds: impl FnMut(&mut [Node<B>]) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(40);
        while !holds(&mut self.0) {
            let failed: Vec<_> = self.0.iter().map(|node| &node.events.failed).collect();
            assert!(Instant::now() < deadline, "no end; failures: {failed:?}");
            self.0.iter_mut().for_each(Node::step);
            thread::yield_now();
        }
    }

    /// Gives the sequence number, if the operation is pending.
    pub fn post(&mut self, from: usize, to: u32, op: Op<'_>) -> Option<u64> {
        let mut posted = Posted::Retry;
        self.until(|nodes| {
            posted = nodes[from].try_post(to, op);
            posted != Posted::Retry
        });
        (posted == Posted::Pending).then(|| self.0[from].sequence - 1)
    }

    pub fn complete(&mut self, from: usize, to: u32, op: Op<'_>) {
        if let Some(sequence) = self.post(from, to, op) {
            self.until(|nodes| nodes[from].events.completed.contains(&(Rank(to), sequence)));
        }
    }

    pub fn settle(&mut self) {
        self.until(|nodes| nodes.iter().all(|node| !node.backend.is_busy()));
        for node in &self.0 {
            assert!(node.events.failed.is_empty(), "{:?}", node.events.failed);
            node.backend.awaited(&mut |peer| panic!("{peer} is still awaited"));
        }
    }
}

pub fn pattern(len: usize, seed: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).map(|index| (index * 7 + seed) as u8).collect();
    let mut bytes = period.repeat(len.div_ceil(251));
    bytes.truncate(len);
    bytes
}

pub fn local(bytes: &[u8]) -> Local {
    Local::new(bytes.as_ptr(), bytes.len())
}

pub fn word(memory: &[u8]) -> u64 {
    // SAFETY: regions are aligned; the backend writes behind the reference's back.
    unsafe { memory.as_ptr().cast::<u64>().read_volatile() }
}

pub fn is_readable(fd: BorrowedFd<'_>, milliseconds: i64) -> bool {
    let timeout = Timespec { tv_sec: milliseconds / 1000, tv_nsec: milliseconds % 1000 * 1_000_000 };
    rustix::event::poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&timeout)).unwrap() == 1
}

pub fn messages_keep_their_order_whatever_their_size(net: &mut Net<impl Backend>) {
    let longest = net.0[0].backend.capabilities().max_message;
    let message = |index: usize| pattern([1, longest, 9, longest / 3, 8, 3, 4096][index % 7], index);
    // Everybody connects to everybody at once.
    for index in 0..42 {
        for (from, to) in (0..9).map(|pair| (pair / 3, pair as u32 % 3)) {
            let message = message(index);
            let (head, body) = message.split_at(index % 2);
            net.post(from, to, Op::Send { head, body });
            let Node { backend, events, .. } = &mut net.0[from];
            backend.push(events);
        }
    }
    net.until(|nodes| nodes.iter().all(|node| node.messages.len() == 3 * 42));
    for node in &mut net.0 {
        for sender in (0..3).map(Rank) {
            let received = node.messages.iter().filter(|(from, _)| *from == sender).map(|(_, bytes)| bytes.clone());
            assert!(received.eq((0..42).map(message)));
        }
        node.messages.clear();
    }
    net.settle();
}

pub fn atomics_apply_in_order(net: &mut Net<impl Backend>) {
    let (memory, at, _) = net.0[2].region(8);
    let mut fetched = [0; 3];
    net.post(0, 2, Op::Add { at, value: 5 });
    net.post(0, 2, Op::FetchAdd { at, value: 2, result: &raw mut fetched[0] });
    net.post(0, 2, Op::CompareSwap { at, expected: 6, value: 1, result: &raw mut fetched[1] });
    net.complete(0, 2, Op::CompareSwap { at, expected: 7, value: 40, result: &raw mut fetched[2] });
    assert_eq!((fetched, word(memory)), ([5, 7, 7], 40));
    net.settle();
}

pub fn a_flood_stops_at_a_rank_that_does_not_poll(net: &mut Net<impl Backend>) {
    let mut sent = 0_u32;
    while net.0[0].try_post(1, Op::Send { head: &sent.to_ne_bytes(), body: &[0; 500] }) != Posted::Retry {
        net.0[0].step();
        sent += 1;
        assert!(sent < 2000, "the sender is never held back");
    }
    let mut awaited = Vec::new();
    net.0[0].backend.awaited(&mut |peer| awaited.push(peer));
    assert!(net.0[0].backend.is_busy() && awaited == [Rank(1)]);
    net.until(|nodes| nodes[1].messages.len() == sent as usize);
    assert!(net.0[1].messages.iter().zip(0_u32..).all(|((_, bytes), index)| bytes[..4] == index.to_ne_bytes()));
    net.settle();
}
