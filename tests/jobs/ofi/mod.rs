//! The libfabric backend by itself, on each provider and each major version of the library.

mod choice;
mod native;

use crate::support::{
    Path, job,
    net::{self, SECRET, is_readable, local, pattern, word},
    providers,
};
use partita::raw::{
    Rank,
    config::Settings,
    fabric::{Backend, Identity, Local, Op, Remote, RemoteKey, ofi},
};
use std::{
    env,
    ffi::{CStr, CString, c_char, c_int},
    fmt::Debug,
    fs,
    io::Write,
    mem,
    net::{TcpStream, UdpSocket},
    os::fd::BorrowedFd,
    ptr,
};

const MIB: usize = 1 << 20;

/// Runs `body` in a process of its own for each provider, with the system's libfabric and with version 2.
fn on_every_provider(body: fn()) {
    // By default only the providers on sockets move long data without a copy.
    let packets = job(1).env("PARTITA_OFI_OPERATIONS", "packets").env("PARTITA_OFI_ZERO_COPY_FROM", "64KiB");
    packets.on(&[Path::Tcp, Path::Rxm, Path::VerbsRxm], body);
    let Some(second) = providers::libfabric2() else { return };
    job(1).env("PARTITA_OFI_LIBRARY", second).on(&[Path::Tcp, Path::Rxm], || {
        assert!(ofi::probe(&Settings::load().unwrap()).version.unwrap().starts_with("2."));
        body();
    });
}

type Net = net::Net<ofi::Ofi>;

fn open(size: usize) -> Net {
    Net::open(size, |settings, identity| ofi::open(&settings, identity).unwrap())
}

#[test]
fn every_operation_keeps_its_promise() {
    on_every_provider(|| {
        let mut net = open(3);
        assert!(net.0[0].backend.capabilities().max_message > 64 << 10);
        net::messages_keep_their_order_whatever_their_size(&mut net);
        // It takes two payloads.
        let longest = if Path::in_guest() { 3 * MIB } else { 65 * MIB };
        for target in [1, 0] {
            a_signal_follows_its_write_and_a_read_brings_it_back(&mut net, target, longest);
        }
        long_transfers_cross_and_queue(&mut net);
        net::atomics_apply_in_order(&mut net);
        net::a_flood_stops_at_a_rank_that_does_not_poll(&mut net);
    });
}

#[test]
fn writes_and_reads_of_several_frames_cross_in_packets() {
    job(1).env("PARTITA_OFI_OPERATIONS", "packets").env("PARTITA_OFI_ZERO_COPY_FROM", "1GiB").on(
        &[Path::Tcp, Path::Rxm, Path::VerbsRxm],
        || {
            a_signal_follows_its_write_and_a_read_brings_it_back(&mut open(2), 1, 3 * MIB);
        },
    );
}

fn a_signal_follows_its_write_and_a_read_brings_it_back(net: &mut Net, target: u32, longest: usize) {
    let (memory, remote, _) = net.0[target as usize].region(longest + 16);
    // A frame holds 66,544 bytes of a write, and 66,560 of a reply.
    let lengths = [1, 4096, (64 << 10) - 1, 64 << 10, 66_544, 66_545, 66_560, 66_561, MIB + 1, longest];
    for (round, len) in lengths.into_iter().enumerate() {
        let (data, round) = (pattern(len, round), round as u64 + 1);
        let write = net.post(0, target, Op::Write { from: local(&data), to: remote.at(9) });
        net.post(0, target, native::flag(net, remote, round));
        net.until(|_| word(memory) == round);
        assert!(memory[9..][..len] == data && memory[8] == 0 && memory[9 + len] == 0, "{len} bytes");
        net.until(|nodes| write.is_none_or(|sequence| nodes[0].events.completed.contains(&(Rank(target), sequence))));

        let mut back = vec![0; len];
        net.complete(0, target, Op::Read { into: Local::new(back.as_mut_ptr(), len), from: remote.at(9) });
        assert!(back == data, "{len} bytes");
    }
    net.settle();
}

fn long_transfers_cross_and_queue(net: &mut Net) {
    const PIECE: usize = 100_000;
    const PIECES: usize = 40;
    let data = pattern(PIECES * PIECE, 5);
    let regions = [1, 2].map(|rank| net.0[rank].region(data.len()));
    let mut copies = [(); 2].map(|()| vec![0_u8; data.len()]);
    let mut pending = Vec::new();
    for reading in [false, true] {
        for at in (0..data.len()).step_by(PIECE) {
            for (from, to) in [(1, 2), (2, 1)] {
                let remote = regions[to - 1].1.at(at);
                let op = match reading {
                    false => Op::Write { from: local(&data[at..][..PIECE]), to: remote },
                    true => Op::Read { into: Local::new(&raw mut copies[to - 1][at], PIECE), from: remote },
                };
                pending.extend(net.post(from, to as u32, op).map(|sequence| (from, (Rank(to as u32), sequence))));
            }
        }
        net.complete(1, 2, Op::Flush);
        net.complete(2, 1, Op::Flush);
        assert!(regions.iter().all(|(memory, ..)| **memory == data));
    }
    net.until(|nodes| pending.iter().all(|(from, operation)| nodes[*from].events.completed.contains(operation)));
    net.settle();
    assert!(copies.iter().all(|copy| *copy == data));
    for (from, operation) in pending {
        assert_eq!(net.0[from].events.completed.iter().filter(|&&done| done == operation).count(), 1);
    }
}

#[test]
fn faults_are_reported_and_touch_no_memory() {
    on_every_provider(|| {
        let mut net = open(6);
        let data = pattern(MIB, 1);
        let (memory, remote, key) = net.0[0].region(MIB);
        let stale = Remote { network: RemoteKey(remote.network.0 + (1 << 32)), ..remote };
        let mut back = vec![0; MIB];
        let into = Local::new(back.as_mut_ptr(), MIB);
        net.post(1, 0, Op::Write { from: local(&data), to: remote.at(1) });
        net.post(2, 0, Op::Read { into, from: stale });
        net.post(3, 0, Op::Write { from: local(&data[..8]), to: remote.at(MIB - 7) });
        net.until(|nodes| nodes[0].events.failed.len() == 3);
        net.0[0].backend.deregister(key);
        net.post(4, 0, Op::Write { from: local(&data), to: remote });
        net.until(|nodes| nodes[0].events.failed.len() == 4);
        assert!(
            net.0[0].events.failed.iter().all(|(_, error)| error.to_string().contains("outside registered memory"))
        );
        assert!(memory.iter().all(|&byte| byte == 0));

        // A read that is given up stays unanswered, and costs no other connection.
        let (source, remote, _) = net.0[5].region(MIB);
        source.fill(1);
        net.complete(2, 5, Op::Flush);
        net.0[2].backend.disconnect(Rank(0));
        net.post(2, 5, Op::Read { into, from: remote });
        net.0[2].step();
        net.0[2].backend.disconnect(Rank(5));
        net.0[2].events.completed.clear();
        net.complete(2, 3, Op::Flush);
        net.complete(5, 3, Op::Flush);
        assert!(back.iter().all(|&byte| byte == 0));
        assert!(
            net.0[2].events.completed.iter().all(|&(peer, _)| peer == Rank(3)) && net.0[2].events.failed.is_empty()
        );
    });
}

#[test]
fn a_transfer_that_has_begun_stops_when_its_peer_is_given_up() {
    job(1).on(&[Path::Tcp], || {
        // The connection is the reader's own, and then one that it has accepted.
        for (from, to) in [(0, 1), (1, 0)] {
            let mut net = open(3);
            net.complete(from, to, Op::Flush);
            net.complete(0, 2, Op::Flush);
            let (source, remote, _) = net.0[1].region(60 * MIB);
            source.fill(1);
            let mut back = vec![0_u8; source.len()];
            net.0[0].events.completed.clear();
            net.post(0, 1, Op::Read { into: Local::new(back.as_mut_ptr(), back.len()), from: remote });
            net.until(|_| word(&back) != 0);
            net.0[0].backend.disconnect(Rank(1));
            back.fill(0);
            // The other end learns of it, too.
            net.until(|nodes| !nodes[1].events.failed.is_empty());
            assert!(back == vec![0; back.len()] && net.0[0].events.completed.is_empty());
            // The third rank is not lost.
            net.complete(0, 2, Op::Flush);
            assert!(net.0[0].events.failed.is_empty() && !net.0[0].backend.is_busy());
        }
    });
}

#[test]
fn only_wake_ups_and_first_packets_wake_a_rank() {
    on_every_provider(|| {
        let mut net = open(2);
        let mut wake_source = net.0[1].backend.wake_source().unwrap();
        net.post(0, 1, Op::Send { head: b"first", body: &[] });
        net.0[0].step();
        assert!(is_readable(wake_source.fd(), 10_000));
        net.complete(0, 1, Op::Flush);
        wake_source.clear();
        net.complete(0, 1, Op::Flush);
        assert!(!is_readable(wake_source.fd(), 0));
        // The engine's checks for life are messages, and must not pass for progress.
        net.0.iter_mut().for_each(|node| node.events.served = false);
        net.post(0, 1, Op::Send { head: b"second", body: &[] });
        net.until(|nodes| nodes[1].messages.len() == 2);
        assert!(net.0.iter().all(|node| !node.events.served));
        net.0[0].backend.wake_peer(Rank(1));
        assert!(is_readable(wake_source.fd(), 10_000));
    });
}

/// The local ends of this process's listening sockets, from a table of `/proc/net`.
fn own_listeners(table: &str, state: &str) -> Vec<(String, u16)> {
    let links = fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    let own: Vec<_> = links.collect();
    let table = fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default();
    let rows = table.lines().skip(1).map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.filter(|row| row[3] == state && own.contains(&format!("socket:[{}]", row[9]).into()))
        .map(|row| row[1].split_once(':').unwrap())
        .map(|(address, port)| (address.into(), u16::from_str_radix(port, 16).unwrap()))
        .collect()
}

#[test]
fn the_backend_keeps_to_itself_and_ignores_strangers() {
    let status = |field: &str| {
        fs::read_to_string("/proc/self/status")
            .unwrap()
            .lines()
            .find(|line| line.starts_with(field))
            .unwrap()
            .to_owned()
    };
    job(1).on(&[Path::Tcp, Path::Rxm], || {
        let before = ["Threads", "SigCgt"].map(status);
        let mut net = open(3);
        net.complete(0, 1, Op::Flush);
        assert_eq!(["Threads", "SigCgt"].map(status), before);

        let (streams, datagrams) = (own_listeners("tcp", "0A"), own_listeners("udp", "07"));
        assert_eq!((streams.len(), datagrams.len()), (3, 3));
        assert!(streams.iter().chain(&datagrams).all(|(address, _)| address == "0100007F"));
        assert!(own_listeners("tcp6", "0A").is_empty());

        let wake_source = net.0[0].backend.wake_source().unwrap();
        let stranger = UdpSocket::bind("127.0.0.1:0").unwrap();
        for (_, port) in datagrams {
            stranger.send_to(&(SECRET ^ 1 << 127).to_le_bytes(), ("127.0.0.1", port)).unwrap();
            stranger.send_to(b"short", ("127.0.0.1", port)).unwrap();
        }
        let connect = |&(_, port): &(String, u16)| TcpStream::connect(("127.0.0.1", port)).unwrap();
        let _silent: Vec<_> = streams.iter().map(connect).collect();
        streams.iter().map(connect).for_each(|mut stream| stream.write_all(&pattern(1000, 0)).unwrap());

        // A rank of another job.
        let address = net.0[1].backend.address();
        let directory = Box::new(move |_| Ok(address.clone()));
        let identity = Identity {
            rank: Rank(0),
            size: 2,
            one_machine: true,
            local: partita::raw::fabric::LocalRanks::ALONE,
            is_link: false,
            directory,
        };
        net.0[2].backend = ofi::open(&Settings::load().unwrap(), identity).unwrap();
        net.0[2].backend.start(SECRET + 1).unwrap();
        net.post(2, 1, Op::Send { head: b"intruder", body: &[] });
        net.until(|nodes| !nodes[2].backend.is_busy());

        net.post(0, 1, Op::Send { head: b"member", body: &[] });
        net.complete(0, 1, Op::Flush);
        assert_eq!(net.0[1].messages, [(Rank(0), b"member".to_vec())]);
        assert!(!is_readable(wake_source.fd(), 0));
        net.settle();
    });
}

#[test]
fn both_ends_of_a_connection_get_the_congestion_control() {
    job(1).on(&[Path::Tcp, Path::Rxm], || {
        let mut net = open(2);
        net.complete(0, 1, Op::Flush);
        // SAFETY: asking a descriptor that is closed, or no TCP socket, only fails.
        let ask = |number| rustix::net::sockopt::tcp_congestion(unsafe { BorrowedFd::borrow_raw(number) }).ok();
        assert_eq!((3..100).filter_map(ask).collect::<Vec<_>>(), ["reno"; 4], "two listeners and two ends");

        let mut settings = Settings::load().unwrap();
        settings.ofi.congestion_control = "fastest".into();
        let identity = Identity {
            rank: Rank(0),
            size: 1,
            one_machine: true,
            local: partita::raw::fabric::LocalRanks::ALONE,
            is_link: false,
            directory: Box::new(|_| unreachable!()),
        };
        assert!(ofi::open(&settings, identity).err().unwrap().to_string().contains("set ofi.congestion_control"));
    });
}

#[test]
fn init_configures_libfabric_and_leaves_the_environment_and_the_signal_handlers_alone() {
    unsafe extern "C" {
        static environ: *const *const c_char;
    }
    /// The array's address is part of the state, so that a change that was undone shows too.
    fn state() -> impl PartialEq + Debug {
        let signals = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGABRT, libc::SIGINT, libc::SIGTERM];
        // SAFETY: no other thread changes the environment, and `sigaction` only fills in the action.
        let (array, handlers) = unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            (environ, signals.map(|signal| (libc::sigaction(signal, ptr::null(), &mut action), action.sa_sigaction)))
        };
        (array, handlers, env::vars_os().collect::<Vec<_>>())
    }
    on_every_provider(|| {
        // SAFETY: no other thread reads the environment yet.
        unsafe { env::set_var("FI_OFI_RXM_MSG_TX_SIZE", "64") };
        let before = state();
        let world = partita::init().unwrap();
        let _net = open(1);
        assert_eq!(state(), before);
        assert_eq!(parameter("FI_OFI_RXM_MSG_RX_SIZE").as_deref(), Some("128"), "Partita's default");
        assert_eq!(parameter("FI_OFI_RXM_MSG_TX_SIZE").as_deref(), Some("64"), "the user's value");
        assert_eq!(parameter("FI_OFI_RXM_BUFFER_SIZE"), None);
        world.finalize().unwrap();
    });
    // Other launchers do not set this variable.
    job(2).on(&[Path::Tcp], || {
        // SAFETY: as above.
        unsafe { env::remove_var("IPATH_NO_BACKTRACE") };
        let before = state();
        let world = partita::init().unwrap();
        world.barrier().unwrap();
        assert_eq!(state(), before);
        world.finalize().unwrap();
    });
}

/// The value that the loaded libfabric sees for one of its variables.
fn parameter(name: &str) -> Option<String> {
    /// `struct fi_param`: the name, the type, the help text and the value.
    #[repr(C)]
    struct Parameter(*const c_char, c_int, *const c_char, *const c_char);
    let path = CString::new(Settings::load().unwrap().ofi.library).unwrap();
    let (mut first, mut count) = (ptr::null(), 0);
    // SAFETY: `fi_getparams` has this type, and returns `count` entries whose strings are null or end in NUL.
    unsafe {
        let symbol = libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW), c"fi_getparams".as_ptr());
        let list: unsafe extern "C" fn(&mut *const Parameter, &mut c_int) -> c_int = mem::transmute(symbol);
        assert_eq!(list(&mut first, &mut count), 0);
        let text = |text: *const c_char| text.as_ref().map(|text| CStr::from_ptr(text).to_str().unwrap().to_owned());
        let mut all = std::slice::from_raw_parts(first, count as usize).iter();
        text(all.find(|entry| text(entry.0).unwrap() == name).unwrap().3)
    }
}

#[test]
fn wrong_settings_name_their_cure() {
    job(1).on(&[Path::Tcp], || {
        let diagnosis = |change: fn(&mut Settings)| {
            let mut settings = Settings::default();
            change(&mut settings);
            ofi::probe(&settings).diagnoses.concat()
        };
        assert!(diagnosis(|settings| settings.ofi.library = "/no/libfabric.so".into()).contains("set ofi.library"));
        assert!(diagnosis(|settings| settings.ofi.library = "libm.so.6".into()).contains("fi_version"));
        assert!(diagnosis(|settings| settings.ofi.provider = Some("tpc".into())).contains("no usable provider `tpc`"));
        assert!(diagnosis(|settings| settings.ofi.interface = Some("nic9".into())).contains("no interface `nic9`"));
        assert!(
            diagnosis(|settings| settings.ofi.interface = Some("127.0.0.1".into())).contains("no other host reaches")
        );
        assert!(
            diagnosis(|settings| settings.transport = partita::raw::config::Transport::Ofi).contains("FI_PROVIDER")
        );
    });
}
