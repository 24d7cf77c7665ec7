//! The summary of a job, for people.

use super::summary::{SIZE_CLASSES, Summary, Tally};
use crate::config::Size;
use std::{cmp::Reverse, collections::BTreeMap, fmt};

/// The most rows for calls and for ranks.
const CALLS: usize = 15;
const RANKS: usize = 5;

/// Three digits and a unit, given the unit of `value` and the next larger ones.
fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = if unit == 0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$} {}", units[unit])
}

fn time(nanoseconds: u64) -> String {
    scaled(nanoseconds as f64, 1000.0, &["ns", "µs", "ms", "s"])
}

fn bytes(bytes: u64) -> String {
    scaled(bytes as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB"])
}

fn list(numbers: &BTreeMap<String, u64>, show: fn(u64) -> String) -> String {
    let items = numbers.iter().filter(|(_, number)| **number > 0).map(|(name, &it)| format!("{name} {}", show(it)));
    Some(items.collect::<Vec<_>>().join(", ")).filter(|list| !list.is_empty()).unwrap_or("none".into())
}

impl Summary {
    fn share(&self, time: u64) -> String {
        format!("{:.1}%", 100.0 * time as f64 / self.elapsed.max(1) as f64)
    }

    fn write_calls(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows: Vec<_> = self.calls.iter().map(|(name, tally)| (name.clone(), tally.clone())).collect();
        rows.sort_by_key(|(_, tally)| Reverse(tally.time));
        if rows.len() > CALLS {
            let (name, mut rest) = (format!("{} others", rows.len() + 1 - CALLS), Tally::default());
            rows.drain(CALLS - 1..).for_each(|(_, tally)| rest.add(&tally));
            rows.push((name, Tally { calls: rest.calls, time: rest.time, ..Tally::default() }));
        }
        let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0).max(12);
        let mut row = |[name, calls, time, share, each, size, slowest]: [&str; 7]| {
            let line = format!("{name:width$} {calls:>10} {time:>9} {share:>6} {each:>9} {size:>9}  {slowest}");
            writeln!(f, "{}", line.trim_end())
        };
        row(["Call", "Calls", "Time", "Share", "Per call", "Mean size", "Most on one rank"])?;
        for (name, tally) in &rows {
            let sum = |column: usize| tally.sizes.iter().fold(0_u64, |sum, class| sum.saturating_add(class[column]));
            let size = sum(1).checked_div(sum(0)).map(bytes).unwrap_or_default();
            let (most, rank) = tally.slowest;
            let slowest = if most > 0 { format!("{} on rank {rank}", time(most)) } else { String::new() };
            let (calls, each) = (tally.calls.to_string(), time(tally.time / tally.calls.max(1)));
            row([name, &calls, &time(tally.time), &self.share(tally.time), &each, &size, &slowest])?;
        }
        Ok(())
    }

    fn write_sizes(f: &mut fmt::Formatter<'_>, all: &Tally) -> fmt::Result {
        writeln!(f, "\n{:12} {:>10} {:>9}", "Size", "Calls", "Bytes")?;
        let names = SIZE_CLASSES.map(|largest| format!("up to {}", Size(largest))).into_iter().chain(["longer".into()]);
        let mut rows = names.zip(all.sizes).filter(|(_, [calls, _])| *calls > 0);
        rows.try_for_each(|(name, [calls, sum])| writeln!(f, "{name:12} {calls:>10} {:>9}", bytes(sum)))
    }

    /// A rank that waits as long as it is waited for only passes a delay on, so the rows go by the difference.
    fn write_waits(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut ranks: Vec<_> = self.by_rank.iter().filter(|(_, times)| times.awaited > 0).collect();
        ranks.sort_by_key(|(_, times)| i128::from(times.waiting) - i128::from(times.awaited));
        if !ranks.is_empty() {
            writeln!(f, "\n{:12} {:>15} {:>15} {:>15}", "Waited for", "Others waited", "It waited", "It was in calls")?;
        }
        for (rank, times) in ranks.into_iter().take(RANKS) {
            let [awaited, waiting, in_calls] = [times.awaited, times.waiting, times.in_calls].map(time);
            writeln!(f, "{:12} {awaited:>15} {waiting:>15} {in_calls:>15}", format!("rank {rank}"))?;
        }
        Ok(())
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut all = Tally::default();
        self.calls.values().for_each(|tally| all.add(tally));
        let (ranks, longest, share) = (self.ranks, time(self.longest), self.share(all.time));
        let of = if ranks < self.job_size { format!(" of {}", self.job_size) } else { String::new() };
        writeln!(f, "partita: profile of {ranks}{of} ranks: {longest}, {share} of it in calls\n")?;
        self.write_calls(f)?;
        if all.sizes.iter().any(|[calls, _]| *calls > 0) {
            Self::write_sizes(f, &all)?;
        }
        self.write_waits(f)?;
        writeln!(f, "\nConnections: {}", list(&self.connections, |count| count.to_string()))?;
        writeln!(f, "Messages sent: {}", list(&self.methods, bytes))?;
        if self.dropped_spans > 0 {
            writeln!(f, "The timeline lacks {} calls; raise timeline_calls to keep them.", self.dropped_spans)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_have_three_digits() {
        assert_eq!(
            [999, 1000, 99_960, 999_600, 4 << 40].map(time),
            ["999 ns", "1.00 µs", "100 µs", "1.00 ms", "4398 s"]
        );
        assert_eq!([0, 1024, 12 << 20].map(bytes), ["0 B", "1.00 KiB", "12.0 MiB"]);
    }
}
