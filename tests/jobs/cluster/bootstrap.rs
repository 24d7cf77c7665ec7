//! The PMI-1 client against `partita run`.

use partita::raw::{Rank, bootstrap::join, config::Settings};

use crate::support::job;

/// Exchanges cards of 0 to 1,500 bytes, and fetches them while another thread waits in the barrier.
pub fn exchange_cards() {
    let launcher = join(&Settings::load().unwrap()).unwrap();
    let card = |rank: u32| (0..rank % 4 * 500).map(|index| (index * 7 + rank) as u8).collect::<Vec<_>>();
    launcher.exchange(&card(launcher.rank().0)).unwrap();
    std::thread::scope(|scope| {
        if launcher.rank() == Rank(0) {
            scope.spawn(|| launcher.barrier().unwrap());
        }
        for peer in 0..launcher.hosts().len() as u32 {
            assert_eq!(launcher.card(Rank(peer)).unwrap(), card(peer));
        }
        if launcher.rank() != Rank(0) {
            launcher.barrier().unwrap();
        }
    });
    println!("hosts {:?} secret {}", launcher.hosts(), launcher.secret());
    launcher.finalize().unwrap();
}

#[test]
fn ranks_share_cards_hosts_and_one_secret() {
    job(4).env("PARTITA_PRETEND_HOSTS", "2").inspect(exchange_cards, |outcome| {
        outcome.assert_success();
        let lines: Vec<_> = outcome.stdout.lines().filter(|line| line.contains("hosts [0, 0, 1, 1] secret")).collect();
        assert!(lines.len() == 4 && lines.iter().all(|line| *line == lines[0]), "{outcome}");
    });
}
