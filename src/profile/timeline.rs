//! The timeline, in the JSON of the Trace Event Format. A rank is a process there, and each of its logs a thread.

use super::record::{Logs, Span};
use crate::Rank;
use std::time::Duration;

/// The file is this, the pieces of all ranks in any order, and [`END`].
pub const START: &str = "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n";
/// Each event of a piece is followed by a comma, so one more closes the list.
pub const END: &str = "{\"ph\":\"M\",\"pid\":0,\"name\":\"process_sort_index\",\"args\":{\"sort_index\":0}}\n]}\n";

/// The most calls in one piece.
const PIECE: usize = 8192;

/// The text of one rank, in pieces that are not empty. Times count from `origin`, by the system's clock.
pub fn pieces<'a>(logs: &'a Logs, rank: Rank, host: &str, origin: Duration) -> impl Iterator<Item = String> + use<'a> {
    let (pid, shift) = (rank.0, logs.epoch.saturating_sub(origin).as_nanos() as u64);
    // Nothing that JSON would have to escape belongs in a host's name, and the names of calls are the library's own.
    let host = host.replace(|letter: char| letter.is_control() || "\"\\".contains(letter), "?");
    let title = format!(r#"{{"ph":"M","pid":{pid},"name":"process_name","args":{{"name":"{rank} on {host}"}}}}"#);
    let micros = |nanoseconds: u64| format!("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000);
    // Viewers take the threads of all processes from one range of numbers, and give thread 0 a meaning.
    let event = move |thread: usize, &Span { name, start, duration, bytes }: &Span| {
        let (tid, ts, dur) = ((pid as usize + 1) * 1000 + thread, micros(start + shift), micros(duration));
        let args = bytes.map(|bytes| format!(",\"args\":{{\"bytes\":{bytes}}}")).unwrap_or_default();
        format!(r#"{{"ph":"X","pid":{pid},"tid":{tid},"ts":{ts},"dur":{dur},"name":"{name}"{args}}},"#) + "\n"
    };
    let threads = logs.threads.iter().enumerate();
    let calls = threads.flat_map(move |(thread, spans)| {
        spans.chunks(PIECE).map(move |spans| spans.iter().map(|span| event(thread, span)).collect())
    });
    [format!("{title},\n")].into_iter().chain(calls)
}
