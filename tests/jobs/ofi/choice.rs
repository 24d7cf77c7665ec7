//! The provider and the device that a job takes by default, on hosts that a folder in place of `/sys` describes.

use crate::support::{Job, Path, in_world, job, partita, providers, repository, run, scratch};
use partita::raw::{
    Rank,
    config::{Settings, Transport},
    fabric::{Identity, LocalRanks, ofi},
};
use std::{fs, os::unix::fs::symlink};
use tempfile::TempDir;

/// The profile in `cluster-configs/`, the provider, and the class, the driver and the names of the devices.
const FABRICS: [(&str, &str, &str, &str, [&str; 2]); 3] = [
    ("efa", "efa", "infiniband", "efa", ["rdmap0s6", "rdmap0s7"]),
    ("slingshot", "cxi", "cxi", "cxi_ss1", ["cxi0", "cxi1"]),
    ("omni-path", "opx", "infiniband", "hfi1", ["hfi1_0", "hfi1_1"]),
];

fn host(class: &str, driver: &str, devices: [&str; 2]) -> TempDir {
    let sysfs = scratch();
    for name in devices {
        let device = sysfs.path().join("class").join(class).join(name).join("device");
        fs::create_dir_all(&device).unwrap();
        symlink(format!("../bus/pci/drivers/{driver}"), device.join("driver")).unwrap();
    }
    sysfs
}

fn standin_host(provider: &str, sysfs: &TempDir) -> [(&'static str, String); 4] {
    [
        ("PARTITA_OFI_SYSFS", sysfs.path().display().to_string()),
        ("PARTITA_OFI_LIBRARY", providers::standin().display().to_string()),
        ("STANDIN_PROVIDER", provider.into()),
        ("STANDIN_REPORT", "1".into()),
    ]
}

fn with(job: Job, variables: [(&str, String); 4]) -> Job {
    variables.into_iter().fold(job, |job, (name, value)| job.env(name, value))
}

fn talk() {
    in_world(|world| world.barrier().unwrap());
}

#[test]
fn auto_takes_the_provider_of_the_hosts_nics_and_spreads_the_ranks() {
    for (profile, provider, class, driver, devices) in FABRICS {
        let (sysfs, profile) =
            (host(class, driver, devices), repository().join(format!("cluster-configs/{profile}.toml")));
        let job = with(job(4), standin_host(provider, &sysfs)).env("PARTITA_CONFIG", profile);
        job.inspect_on(&[Path::Mixed], talk, |outcome| {
            let stderr = &outcome.assert_success().stderr;
            assert!(!stderr.contains("warning") && !stderr.contains("asked for tcp"), "{outcome}");
            assert_eq!(
                devices.map(|device| stderr.matches(&format!("stand-in: {device}")).count()),
                [2, 2],
                "{outcome}"
            );
        });
    }
}

#[test]
fn info_names_the_provider_and_asks_for_none_without_its_device() {
    let asked = |provider, sysfs: &TempDir| run(partita().arg("info").envs(standin_host(provider, sysfs)));
    for (_, provider, class, driver, devices) in FABRICS {
        let outcome = asked(provider, &host(class, driver, devices));
        let route = format!("libfabric has {provider} on {}", devices[0]);
        assert!(outcome.assert_success().stdout.contains(&route), "{outcome}");
        assert_eq!(outcome.stdout.contains("native writes and reads, by the NIC"), provider != "opx", "{outcome}");
    }
    let outcome = asked("efa", &scratch());
    assert!(outcome.stderr.contains("asked for tcp"), "{outcome}");
    for provider in ["any provider", "efa", "cxi", "opx", "psm3", "verbs"] {
        assert!(!outcome.stderr.contains(&format!("asked for {provider}")), "{outcome}");
    }
}

#[test]
fn a_job_that_falls_back_to_tcp_beside_a_fast_nic_says_so_once() {
    // The system's libfabric has no cxi.
    let sysfs = host("cxi", "cxi_ss1", ["cxi0", "cxi1"]);
    let job = job(4).env("PARTITA_OFI_SYSFS", sysfs.path()).env("PARTITA_VERBS_ENABLED", "false");
    job.inspect_on(&[Path::Mixed], talk, |outcome| {
        let warnings: Vec<_> = outcome.assert_success().stderr.lines().collect();
        let says = |text| warnings[0].contains(text);
        assert!(warnings.len() == 1 && says("over TCP") && says("cxi0 cannot be used") && says("`cxi`"), "{outcome}");
    });
    job.env("PARTITA_OFI_PROVIDER", "tcp;ofi_rxm")
        .inspect_on(&[Path::Mixed], talk, |outcome| assert_eq!(outcome.assert_success().stderr, ""));
}

#[test]
fn wake_ups_between_hosts_need_no_tcp_provider() {
    super::native::job_on(1, "cxi").env("FI_PROVIDER", "cxi").on(&[Path::Ofi], || {
        let open = |interface: &str| {
            let mut settings = Settings { transport: Transport::Ofi, ..Settings::load().unwrap() };
            settings.ofi.wake_interface = Some(interface.into());
            let directory = Box::new(|_| unreachable!());
            ofi::open(
                &settings,
                Identity {
                    rank: Rank(0),
                    size: 2,
                    one_machine: false,
                    local: LocalRanks::ALONE,
                    is_link: false,
                    directory,
                },
            )
            .map(drop)
        };
        open("lo").unwrap();
        assert!(open("nic9").unwrap_err().to_string().contains("set ofi.wake_interface to one of"));
    });
}
