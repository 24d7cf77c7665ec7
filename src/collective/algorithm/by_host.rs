//! The alltoall of short blocks that is gathered by host.
//!
//! All blocks from one host to another cross the network as one transfer, between one rank of each. That rank *leads* the
//! other host. The ranks of a host share this work, so a host has one connection to each other host.
//!
//! 1. Each rank gives every local peer its blocks for the hosts that the peer leads.
//! 2. The leaders swap what they have gathered.
//! 3. Each leader gives every local peer the blocks that have come for it.
//!
//! To bound the scratch memory, the hosts are taken in rounds, by their distance. A host also leads itself.

use crate::{
    collective::schedule::{Builder, Span},
    group::locate,
};
use std::ops::Range;

/// If a rank would lead more hosts than this on average, Bruck's algorithm sends so many fewer packets that it is used.
const MOST_LED: usize = 64;

/// Whether the hosts have enough ranks for this algorithm.
pub fn suits(hosts: &[Vec<usize>], ranks: usize) -> bool {
    hosts.len() <= MOST_LED * ranks / hosts.len()
}

/// `send` and `receive` do not overlap.
pub fn alltoall(b: &mut Builder, hosts: &[Vec<usize>], send: Span, receive: Span) {
    let (home, me) = locate(hosts, b.members.rank);
    let block = send.len / b.members.group.size();
    let largest = hosts.iter().map(Vec::len).max().unwrap_or(1);
    // A round has four pieces of scratch memory, which together take about a segment.
    let width = (b.tuning.segment.0 / 4 / (largest * block)).max(largest);
    let exchange = Exchange { hosts, home, me, block, send, receive };
    for first in (0..hosts.len()).step_by(width) {
        b.next_batch();
        b.scoped(|b| exchange.round(b, first..hosts.len().min(first + width)));
    }
}

struct Exchange<'a> {
    hosts: &'a [Vec<usize>],
    /// This rank's host, and its index there.
    home: usize,
    me: usize,
    block: usize,
    send: Span,
    receive: Span,
}

/// The hosts that one local rank leads in one direction of a round.
#[derive(Clone, Default)]
struct Led {
    /// Each host, and where it lies in a *row*, which has a block for each rank of these hosts.
    hosts: Vec<(usize, Range<usize>)>,
    row: usize,
}

/// The piece with this index of a span that consists of pieces of `len` bytes.
fn nth(span: Span, index: usize, len: usize) -> Span {
    span.part(index * len..(index + 1) * len)
}

/// The piece of `span` for each local rank, which has a row of that rank's hosts.
fn rows(mut span: Span, leaders: &[Led]) -> Vec<Span> {
    let take = |led: &Led| {
        let row = span.part(0..led.row);
        span = span.after(led.row);
        row
    };
    leaders.iter().map(take).collect()
}

/// Splits ascending ranks into evenly spaced runs. Gives the indices of each, and its spacing.
fn runs(ranks: &[usize]) -> impl Iterator<Item = (Range<usize>, usize)> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let rest = ranks.get(start..).filter(|rest| !rest.is_empty())?;
        let step = rest.get(1).map_or(1, |second| second - rest[0]);
        let count = 1 + rest.windows(2).take_while(|pair| pair[1] - pair[0] == step).count();
        start += count;
        Some((start - count..start, step))
    })
}

impl Exchange<'_> {
    /// What each local rank leads of these hosts. The sum makes two hosts use the same pair of ranks in both directions.
    fn share_out(&self, hosts: impl Iterator<Item = usize>) -> Vec<Led> {
        let mut leaders = vec![Led::default(); self.hosts[self.home].len()];
        for host in hosts {
            let led = &mut leaders[(self.home + host) % self.hosts[self.home].len()];
            let start = led.row;
            led.row += self.hosts[host].len() * self.block;
            led.hosts.push((host, start..led.row));
        }
        leaders
    }

    /// Sends to the hosts at these distances ahead, and receives from those as far behind.
    fn round(&self, b: &mut Builder, distances: Range<usize>) {
        let Self { hosts, home, me, block, .. } = *self;
        let (group, local) = (&b.members.group, hosts[home].len());
        let to = self.share_out(distances.clone().map(|distance| (home + distance) % hosts.len()));
        let from = self.share_out(distances.map(|distance| (home + hosts.len() - distance) % hosts.len()));
        let local_peers = || (1..local).map(|shift| (me + shift) % local).map(|at| (at, group.member(hosts[home][at])));
        let leader_on = |host: usize| group.member(hosts[host][(home + host) % hosts[host].len()]);
        let total = |leaders: &[Led]| leaders.iter().map(|led| led.row).sum();
        // What travels between two hosts has, for each sender in turn, its block for each receiver.
        let between = |span: Span, place: &Range<usize>| span.part(local * place.start..local * place.end);

        let (row_out, row_in) = (to[me].row, from[me].row);
        let (gathered, incoming) = (b.scratch(local * row_out), b.scratch(local * row_in));
        let delivered = rows(b.scratch(total(&from)), &from);
        for (index, peer) in local_peers().filter(|_| row_out > 0) {
            b.receive(peer, nth(gathered, index, row_out));
        }
        for (host, place) in from[me].hosts.iter().filter(|(host, _)| *host != home) {
            b.receive(leader_on(*host), between(incoming, place));
        }
        for (index, peer) in local_peers().filter(|&(index, _)| from[index].row > 0) {
            b.receive(peer, delivered[index]);
        }

        b.scoped(|b| {
            let packed = rows(b.scratch(total(&to)), &to);
            for (index, peer) in local_peers().filter(|&(index, _)| to[index].row > 0) {
                self.pack(b, &to[index], packed[index]);
                b.send(peer, packed[index]);
            }
            self.pack(b, &to[me], nth(gathered, me, row_out));
        });
        b.scoped(|b| {
            let outgoing = b.scratch(gathered.len);
            for (host, place) in &to[me].hosts {
                let own_place = from[me].hosts.iter().find(|(other, _)| *host == home && *other == home);
                let data = own_place.map_or(between(outgoing, place), |(_, place)| between(incoming, place));
                b.copy_strided((gathered.after(place.start), row_out), (data, place.len()), place.len(), local);
                if *host != home {
                    b.send(leader_on(*host), data);
                }
            }
        });
        if row_in > 0 {
            let sorted = b.scratch(incoming.len);
            let sort = |b: &mut Builder, index: usize, row: Span| {
                b.copy_strided((incoming.after(index * block), local * block), (row, block), block, row_in / block);
            };
            for (index, peer) in local_peers() {
                sort(b, index, nth(sorted, index, row_in));
                b.send(peer, nth(sorted, index, row_in));
            }
            sort(b, me, delivered[me]);
        }
        for (led, row) in from.iter().zip(delivered) {
            self.for_runs(led, row, self.receive, |packed, spread, count| b.copy_strided(packed, spread, block, count));
        }
    }

    /// Copies this rank's blocks for the hosts of one leader into a row.
    fn pack(&self, b: &mut Builder, led: &Led, row: Span) {
        self.for_runs(led, row, self.send, |packed, spread, count| b.copy_strided(spread, packed, self.block, count));
    }

    /// Visits each run of ranks in a row: its place and stride there, the same in the call's `buffer`, and its blocks.
    fn for_runs(&self, led: &Led, row: Span, buffer: Span, mut visit: impl FnMut((Span, usize), (Span, usize), usize)) {
        for (host, place) in &led.hosts {
            let (ranks, block) = (&self.hosts[*host], self.block);
            for (run, step) in runs(ranks) {
                let spread = (buffer.after(ranks[run.start] * block), step * block);
                visit((row.after(place.start + run.start * block), block), spread, run.len());
            }
        }
    }
}
