//! Links that lose packets, are cut or are badly set up, between Soft-RoCE devices.

use super::{
    backend::a_flag_follows_its_write_and_a_read_brings_it_back, faults::failure, net, protocols::count_together,
};
use crate::support::{Path, c_program, is_rank, job, net::*, partita, run};
use partita::{
    ErrorKind, Partition,
    raw::{
        Rank,
        config::Size,
        fabric::{Backend, Events, Local, Op, Posted, verbs::Verbs},
    },
};
use std::{env, fs, process::Command};

/// Soft-RoCE then repeats a packet for ever. With a limit, random loss now and then fails a connection: each gap in a
/// long write takes a try, and only the acknowledgement of the write's end gives the tries back.
const ENDLESS_RETRIES: u32 = 7;

/// Runs `body` in a process of its own, if this is the guest.
fn on_soft_roce(body: fn()) {
    if Path::in_guest() {
        job(1).on(&[Path::Verbs], body);
    }
}

/// Two more devices in the guest, at the ends of a cable that loses packets.
struct Cable;

impl Cable {
    fn shell(script: &str) {
        run(Command::new("sh").args(["-ec", &format!("PATH=$PATH:/usr/sbin:/sbin; {script}")])).assert_success();
    }

    fn new() -> Self {
        assert_eq!(rustix::system::uname().nodename(), c"softroce", "this test changes the network of the guest");
        fs::write("/proc/sys/net/ipv4/conf/all/accept_local", "1").unwrap();
        Self::shell(
            "ip link add cable0 type veth peer name cable1
             for end in 0 1; do
                 ip address add 198.18.1.$((end + 1))/24 dev cable$end
                 ip link set cable$end up
                 rdma link add lossy$end type rxe netdev cable$end
             done",
        );
        Self
    }

    fn lose(percent: u32) {
        Self::shell(&format!("for end in 0 1; do tc qdisc replace dev cable$end root netem loss {percent}%; done"));
    }

    fn has_counted(event: &str) -> bool {
        let counter = |end| format!("/sys/class/infiniband/lossy{end}/ports/1/hw_counters/{event}");
        (0..2).any(|end| fs::read_to_string(counter(end)).unwrap().trim() != "0")
    }

    fn has_lost_packets() -> bool {
        Self::has_counted("out_of_seq_request")
    }
}

impl Drop for Cable {
    fn drop(&mut self) {
        Self::shell("rdma link delete lossy0; rdma link delete lossy1; ip link delete cable0");
    }
}

#[test]
fn packet_loss_loses_nothing() {
    on_soft_roce(|| {
        let _cable = Cable::new();
        let mut net = net(3, |options, rank| {
            (options.device, options.ack_timeout, options.retries) =
                (format!("lossy{}", rank % 2), 14, ENDLESS_RETRIES);
        });
        // The neighbours are found first, or the kernel would give up on the path.
        for (from, to) in [(0, 1), (1, 0), (2, 1), (1, 2)] {
            net.0[from].backend.wake_peer(Rank(to));
        }
        Cable::lose(100);
        assert_eq!(net.0[0].try_post(1, Op::Flush), Posted::Retry);
        Cable::lose(2);
        messages_keep_their_order_whatever_their_size(&mut net);
        a_flag_follows_its_write_and_a_read_brings_it_back(&mut net, 1, 100_000);
        let (memory, at, _) = net.0[1].region(8);
        for _ in 0..300 {
            net.post(0, 1, Op::Add { at, value: 1 });
        }
        net.complete(0, 1, Op::Flush);
        assert_eq!(word(memory), 300);
        assert!(Cable::has_lost_packets());
    });
}

#[test]
fn long_transfers_are_striped_over_two_devices() {
    on_soft_roce(|| {
        // Both ranks choose the same two of the guest's three devices.
        let _cable = Cable::new();
        let mut net = net(2, |options, _| options.stripe_from = Size(128 << 10));
        super::sites::start_striping(&mut net, 128 << 10);
        let before = net.0[0].backend.counts().striped;
        a_flag_follows_its_write_and_a_read_brings_it_back(&mut net, 1, 200_001);
        assert_eq!(net.0[0].backend.counts().striped, before + 2);
    });
}

#[test]
fn a_cut_link_is_an_error() {
    on_soft_roce(|| {
        let _cable = Cable::new();
        let mut net = net(2, |options, rank| (options.device, options.ack_timeout) = (format!("lossy{rank}"), 16));
        let (_, at, _) = net.0[1].region(8);
        net.complete(0, 1, Op::Flush);
        Cable::lose(100);
        net.post(0, 1, Op::Add { at, value: 0 });
        let (peer, message) = failure(&mut net, 0);
        assert!(peer == Rank(1) && message.contains("cut off"), "{message}");
    });
}

#[test]
fn a_read_is_repeated_behind_a_wake_up_or_an_empty_message() {
    on_soft_roce(|| {
        let _cable = Cable::new();
        let mut net = net(2, |options, rank| (options.device, options.ack_timeout) = (format!("lossy{rank}"), 18));
        let (memory, from, _) = net.0[1].region(8);
        net.complete(0, 1, Op::Flush);
        let followers: [fn(&mut Node<Verbs>); 2] = [
            |node| node.backend.wake_peer(Rank(1)),
            |node| assert_eq!(node.try_post(1, Op::Send { head: &[], body: &[] }), Posted::Done),
        ];
        for (mark, follow) in (1..).zip(followers) {
            memory.fill(mark);
            let mut back = [0_u8; 8];
            // The requests arrive, and their answers are lost.
            Cable::shell("tc qdisc replace dev cable1 root netem loss 100%");
            let read = net.post(0, 1, Op::Read { into: Local::new(back.as_mut_ptr(), 8), from }).unwrap();
            follow(&mut net.0[0]);
            net.0[0].step();
            Cable::lose(0);
            let is_read = |events: &Events| events.completed.contains(&(Rank(1), read));
            net.until(|nodes| is_read(&nodes[0].events) || !nodes[0].events.failed.is_empty());
            net.settle();
            assert_eq!(back, [mark; 8]);
        }
        net.until(|nodes| nodes[1].messages == [(Rank(0), Vec::new())]);
        assert!(Cable::has_counted("duplicate_request"));
    });
}

#[test]
fn a_job_outlasts_packet_loss_and_names_the_peer_behind_a_cut() {
    if !Path::in_guest() {
        return;
    }
    let _cable = (Path::Verbs.enabled() && !is_rank()).then(Cable::new);
    let ranks = || {
        // SAFETY: the only other thread is the test harness's, which waits for this one.
        unsafe { env::set_var("PARTITA_VERBS_DEVICE", format!("lossy{}", env::var("PMI_RANK").unwrap())) };
        let world = partita::init().unwrap();
        let other = 1 - world.rank();
        let lose = |percent| (world.rank() == 0).then(|| Cable::lose(percent));
        world.barrier().unwrap();
        lose(2);
        count_together(&world, 8);
        let mut send = world.partitioned_send::<u32>(4, 8 << 10, other, 0).unwrap();
        let mut receive = world.partitioned_receive::<u32>(4, 8 << 10, other, 0).unwrap();
        let mut round = |mark| {
            let round = receive.start()?;
            let mut partitions = send.start()?;
            partitions.iter_mut().for_each(|partition| partition.fill(mark));
            partitions.into_iter().for_each(Partition::ready);
            assert!(round.wait()?.iter().all(|&word| word == mark));
            send.wait()
        };
        (1..=6).try_for_each(&mut round).unwrap();
        // Once rank 0 is through a further round, rank 1 is through those.
        let further = round(7);
        assert!(Cable::has_lost_packets());
        lose(100);
        let error = further.and_then(|()| (8..).try_for_each(round)).unwrap_err();
        assert!(error.kind() == ErrorKind::PeerLost && error.to_string().contains(&format!("rank {other}")), "{error}");
        println!("the peer is named");
    };
    let job = job(2).env("PARTITA_VERBS_ACK_TIMEOUT", "16").env("PARTITA_PEER_TIMEOUT_SECONDS", "10");
    let job = job.env("PARTITA_VERBS_RETRIES", ENDLESS_RETRIES.to_string());
    job.keep_going().inspect_on(&[Path::Verbs], ranks, |outcome| {
        assert_eq!(outcome.stdout.matches("the peer is named").count(), 2, "{outcome}");
    });
}

#[test]
fn info_and_a_job_say_the_same_of_a_port_that_is_down_or_has_no_address() {
    if !(Path::Verbs.enabled() && Path::in_guest()) {
        return;
    }
    let (_cable, program) = (Cable::new(), c_program("cluster_job").compile());
    for (change, message, runs) in [
        ("ip -4 address flush cable0", "port 1 of lossy0 uses a link-local GID", true),
        ("ip link set cable0 down", "port 1 of lossy0 is not active", false),
    ] {
        Cable::shell(change);
        let with = |arguments: &[&str]| {
            let mut command = partita();
            command.env("PARTITA_TRANSPORT", "verbs").env("PARTITA_VERBS_DEVICE", "lossy0").args(arguments);
            command
        };
        assert!(run(&mut with(&["info"])).assert_success().stdout.contains(message));
        let outcome = run(with(&["run", "-n", "1"]).arg(&program));
        assert!(outcome.stderr.contains(message) && (outcome.status == 0) == runs, "{outcome}");
    }
}
