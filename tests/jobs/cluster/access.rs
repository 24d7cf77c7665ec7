//! Who can reach a job.

use std::{fs, os::unix::process::CommandExt, process::Command};

use crate::support::{Path, cannot_run, job};

/// This process's descriptors, as paths under `/proc`, with what each leads to.
fn descriptors() -> Vec<(std::path::PathBuf, String)> {
    let paths = fs::read_dir(format!("/proc/{}/fd", std::process::id())).unwrap().map(|entry| entry.unwrap().path());
    paths.filter_map(|path| Some((path.clone(), fs::read_link(path).ok()?.display().to_string()))).collect()
}

#[test]
fn shared_memory_has_no_name_and_other_users_cannot_open_it() {
    if !rustix::process::geteuid().is_root() {
        return cannot_run("only root can act as another user");
    }
    job(2).run(|| {
        let world = partita::init().unwrap();
        assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains("/dev/shm"));
        let (heap, _) = descriptors().into_iter().find(|(_, target)| target.contains("memfd:partita")).unwrap();
        let opens_as =
            |user| Command::new("head").arg("-c1").arg(&heap).uid(user).gid(user).output().unwrap().status.success();
        assert!(opens_as(0) && !opens_as(65534));
        world.finalize().unwrap();
    });
}

#[test]
fn a_job_on_one_machine_listens_on_loopback_alone() {
    job(2).on(&[Path::Tcp, Path::Rxm, Path::Mixed], || {
        let world = partita::init().unwrap();
        let own: Vec<_> = descriptors().into_iter().map(|(_, target)| target).collect();
        let tables = ["tcp", "udp", "tcp6", "udp6"]
            .map(|table| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default());
        let rows =
            tables.iter().flat_map(|table| table.lines().skip(1)).map(|row| row.split_whitespace().collect::<Vec<_>>());
        let addresses: Vec<_> =
            rows.filter(|row| own.contains(&format!("socket:[{}]", row[9]))).map(|row| row[1]).collect();
        assert!(
            !addresses.is_empty() && addresses.iter().all(|address| address.starts_with("0100007F:")),
            "{addresses:?}"
        );
        world.finalize().unwrap();
    });
}
