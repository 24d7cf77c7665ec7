//! What differs between sites: partitions, traffic classes, interrupts, and hosts with several NICs.

use super::{backend::a_flag_follows_its_write_and_a_read_brings_it_back, faults::failure, net, on_the_device};
use crate::support::{
    Job, Outcome, Path,
    ibverbs::{self, Device, Route},
    in_world, job,
    net::*,
};
use partita::raw::{
    Rank,
    fabric::{Backend, Local, Op, Posted, Remote, RemoteKey, verbs::Verbs},
};

/// Sends 2 MiB there and back a few times.
fn bounce(job: Job, check: impl FnMut(&Outcome)) {
    let ranks = |world: &partita::World| {
        let (other, mut data) = (1 - world.rank(), vec![0; 2 << 20]);
        for round in 0..6 {
            let expected = pattern(data.len(), round);
            if round % 2 == world.rank() {
                world.send(&expected, other, 0).unwrap();
            } else {
                world.receive(&mut data, other, 0).unwrap();
                assert!(data == expected);
            }
        }
    };
    job.standin(|_| ()).inspect_on(&[Path::Verbs], || in_world(ranks), check);
}

#[test]
fn packets_carry_the_right_partition_key_and_class_by_default_and_by_setting() {
    for (device, settings, [pkey, service_level, traffic_class]) in [
        ("connectx5", &[][..], [0x8012, 0, 0]),
        ("connectx5", &[("PKEY", "0x13"), ("SERVICE_LEVEL", "5")], [0x8013, 5, 0]),
        ("connectx7", &[], [0x8012, 0, 106]),
        ("connectx7,traffic_class=162", &[], [0x8012, 0, 162]),
        ("connectx7,traffic_class=162", &[("TRAFFIC_CLASS", "0")], [0x8012, 0, 0]),
    ] {
        // Two limited members of the first partition would never reach each other.
        let job = job(2).profile(device).standin(|setup| setup.devices[0].pkeys = vec![0x7fff, 0x8012, 0x8013]);
        let job = settings.iter().fold(job, |job, (name, value)| job.env(&format!("PARTITA_VERBS_{name}"), value));
        let route = Route { pkey, service_level: service_level as u8, traffic_class: traffic_class as u8 };
        job.inspect_on(
            &[Path::Verbs],
            || in_world(|world| world.barrier().unwrap()),
            |outcome| {
                let routes: Vec<_> =
                    outcome.assert_success().reports.iter().flat_map(|report| &report.routes).collect();
                assert_eq!(routes, [&route; 2]);
            },
        );
    }
}

#[test]
fn the_completion_vector_follows_the_cpu_unless_it_is_set() {
    let cpus = partita::raw::topology::own_cpus();
    for (setting, mut expected) in [("auto", [cpus[0], cpus[1 % cpus.len()]].map(|cpu| cpu as u32 % 8)), ("13", [5; 2])]
    {
        let job = job(2).env("PARTITA_VERBS_COMPLETION_VECTOR", setting).profile("broadcom").standin(|_| ());
        job.inspect_on(
            &[Path::Verbs],
            || in_world(|_| ()),
            |outcome| {
                let reports = &outcome.assert_success().reports;
                let mut vectors: Vec<_> = reports.iter().flat_map(|report| report.completion_vectors.clone()).collect();
                vectors.sort_unstable();
                expected.sort_unstable();
                assert_eq!(vectors, expected);
            },
        );
    }
}

#[test]
fn only_data_is_registered_with_relaxed_ordering() {
    for is_relaxed in [true, false] {
        bounce(job(2).env("PARTITA_VERBS_RELAXED_ORDERING", is_relaxed.to_string()), |outcome| {
            for counts in outcome.assert_success().reports.iter().map(|report| report.counts) {
                assert!((counts.relaxed_registrations > 0) == is_relaxed, "{counts:?}");
            }
        });
    }
    // The stand-in lets atomics and reads on such memory overtake writes, so the whole suite checks the other half.
    let job = job(3).env("PARTITA_VERBS_RELAXED_ORDERING", "true");
    job.on(&[Path::Verbs], || in_world(|world| super::protocols::count_together(world, 20)));
}

#[test]
fn a_request_for_the_target_s_cpu_wakes_it_without_a_further_packet() {
    on_the_device(|| {
        for wakes in [true, false] {
            let mut net = net(2, |options, _| options.wake_target = wakes);
            let mut wake_source = net.0[1].backend.wake_source().unwrap();
            let (_, at, _) = net.0[1].region(8);
            net.complete(0, 1, Op::Flush);
            let requests = [
                Op::Add { at: Remote { network: RemoteKey::NONE, ..at }, value: 1 },
                Op::Send { head: b"ask", body: &[] },
            ];
            for request in requests {
                net.settle();
                std::thread::sleep(std::time::Duration::from_millis(20));
                wake_source.clear();
                let before = net.0[0].backend.counts().work_requests;
                assert_eq!(net.0[0].try_post(1, request), Posted::Done);
                if matches!(request, Op::Send { .. }) {
                    net.0[0].backend.expedite(Rank(1));
                }
                net.0[0].step();
                assert!(!wakes || is_readable(wake_source.fd(), 30_000));
                assert_eq!(net.0[0].backend.counts().work_requests, before + 1);
            }
            // Only the first round marks its two requests.
            assert!(!ibverbs::is_used() || ibverbs::counts().solicited == 2);
        }
    });
}

fn on_two_nics(ranks: u32, second: &str) -> Job {
    let second = Device::parse(second).unwrap();
    job(ranks).profile("connectx5").standin(move |setup| setup.devices.push(second.clone()))
}

#[test]
fn long_messages_use_both_nics_of_each_rank_unless_one_is_asked_for() {
    for (rails, used) in [("auto", 4), ("1", 2)] {
        bounce(on_two_nics(2, "connectx5").env("PARTITA_VERBS_RAILS", rails), |outcome| {
            let bytes: Vec<_> = outcome.assert_success().reports.iter().map(|report| report.counts.bytes).collect();
            assert_eq!(bytes.iter().filter(|&&bytes| bytes >= 2 << 20).count(), used, "{bytes:?}");
        });
    }
}

/// Connects rank 0 to rank 1, and writes until a write is striped.
pub fn start_striping(net: &mut Net<Verbs>, len: usize) -> (Local, Remote) {
    let ((_, to, _), (source, _, key)) = (net.0[1].region(len + 8), net.0[0].region(len));
    let from = Local { ptr: source.as_mut_ptr(), len, key };
    let start = std::time::Instant::now();
    while net.0[0].backend.counts().striped == 0 {
        assert!(start.elapsed().as_secs() < 30, "no write is striped");
        net.complete(0, 1, Op::Write { from, to: to.at(8) });
    }
    (from, to)
}

#[test]
fn a_signal_covers_the_writes_on_both_nics_although_one_is_slow() {
    on_two_nics(1, "connectx5,delay_us=3000").on(&[Path::Verbs], || {
        let mut net = net(2, |_, _| ());
        start_striping(&mut net, 1 << 20);
        let before = net.0[0].backend.counts().striped;
        a_flag_follows_its_write_and_a_read_brings_it_back(&mut net, 1, (1 << 20) + 77);
        assert_eq!(net.0[0].backend.counts().striped, before + 2);
    });
}

#[test]
fn a_second_nic_that_reaches_nobody_is_not_used_and_one_that_fails_later_is_an_error() {
    on_two_nics(1, "connectx5,cut=true").on(&[Path::Verbs], || {
        let mut net = net(3, |options, _| options.ack_timeout = 12);
        a_flag_follows_its_write_and_a_read_brings_it_back(&mut net, 2, 1 << 20);
        assert_eq!(net.0[0].backend.counts().striped, 0);

        ibverbs::change_device(1, |device| device.cut = false);
        let (from, to) = start_striping(&mut net, 1 << 20);
        ibverbs::change_device(1, |device| device.cut = true);
        let write = net.post(0, 1, Op::Write { from, to }).unwrap();
        assert!(failure(&mut net, 0).1.contains("rank 1 does not acknowledge"));
        assert!(!net.0[0].events.completed.contains(&(Rank(1), write)));
    });
}
