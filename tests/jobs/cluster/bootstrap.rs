//! The PMI-1 client against `partita run`.

use partita::raw::{Rank, bootstrap::join, config::Settings};

use crate::support::{Outcome, Path, in_world, job};

/// Exchanges addresses of 0 to 1,500 bytes, and fetches them while another thread waits in the barrier.
pub fn exchange_addresses() {
    let launcher = join(&Settings::load().unwrap()).unwrap();
    let address = |rank: u32| (0..rank % 4 * 500).map(|index| (index * 7 + rank) as u8).collect::<Vec<_>>();
    launcher.exchange(&address(launcher.rank().0)).unwrap();
    std::thread::scope(|scope| {
        if launcher.rank() == Rank(0) {
            scope.spawn(|| launcher.barrier().unwrap());
        }
        for peer in 0..launcher.hosts().len() as u32 {
            assert_eq!(launcher.address(Rank(peer)).unwrap(), address(peer));
        }
        if launcher.rank() != Rank(0) {
            launcher.barrier().unwrap();
        }
    });
    println!("hosts {:?} secret {}", launcher.hosts(), launcher.secret());
    launcher.finalize().unwrap();
}

#[test]
fn ranks_share_addresses_hosts_and_one_secret() {
    job(4).env("PARTITA_PRETEND_HOSTS", "2").inspect(exchange_addresses, |outcome| {
        outcome.assert_success();
        let lines: Vec<_> = outcome.stdout.lines().filter(|line| line.contains("hosts [0, 0, 1, 1] secret")).collect();
        assert!(lines.len() == 4 && lines.iter().all(|line| *line == lines[0]), "{outcome}");
    });
}

#[test]
fn only_ranks_that_talk_fetch_each_other_s_address() {
    let one_message = |world: &partita::World| match world.rank() {
        0 => world.send(&[0_u8], 3, 0).unwrap(),
        3 => _ = world.receive(&mut [0_u8], 0, 0).unwrap(),
        _ => {}
    };
    let check = |outcome: &Outcome| {
        let fetches = outcome.assert_success().stderr.lines().filter(|line| line.contains("fetches address-"));
        let is_needed =
            |line: &str| line.contains("rank 0 fetches address-3-") || line.contains("rank 3 fetches address-0-");
        assert!(fetches.clone().count() > 0 && fetches.into_iter().all(is_needed), "{outcome}");
    };
    job(4).env("PARTITA_LOG", "debug").inspect_on(&[Path::Shm, Path::Mixed], || in_world(one_message), check);
}
