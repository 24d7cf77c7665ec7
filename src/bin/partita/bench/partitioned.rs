//! Partitioned rounds beside one bulk send. Each step ends when the target's acknowledgement is back.

#![allow(unsafe_code)]

use super::harness::{End, Harness, Pair, Words};
use anyhow::Result;
use partita::raw::{
    engine::Completion,
    partitioned::{Receive, Send},
};

const COUNTS: [usize; 5] = [1, 16, 256, 4096, 65536];

/// This rank's side of a partitioned transfer from the origin to the target.
pub enum Side {
    Send(Send),
    Receive(Receive),
    Neither,
}

impl Side {
    pub fn new(pair: Pair<'_>, buffer: &Words, partitions: usize) -> Result<Self> {
        let Pair { comm, peer, .. } = pair;
        // SAFETY: every row drops its side before its buffer.
        Ok(unsafe {
            match pair.end {
                End::Origin => Self::Send(Send::new(comm, Some(peer), 0, buffer.source(), partitions)?),
                End::Target => Self::Receive(Receive::new(comm, Some(peer), 0, buffer.sink(), partitions)?),
                End::Neither => Self::Neither,
            }
        })
    }

    /// One acknowledged round, in which the origin runs `mark` and the target `watch`.
    pub fn round(
        &self,
        pair: Pair<'_>,
        mark: impl FnOnce(&Send) -> Result<()>,
        watch: impl FnOnce(&Receive) -> Result<()>,
    ) -> Result<()> {
        // SAFETY: there is one thread.
        let completion: &Completion = unsafe {
            match self {
                Self::Send(send) => mark(send.start().map(|()| send)?).map(|()| send.completion())?,
                Self::Receive(receive) => watch(receive.start().map(|()| receive)?).map(|()| receive.completion())?,
                Self::Neither => return Ok(()),
            }
        };
        pair.comm.engine().wait(completion).into_result()?;
        pair.acknowledge()
    }
}

pub fn mark_in_order(send: &Send) -> Result<()> {
    Ok((0..send.partitions()).try_for_each(|partition| send.ready(partition))?)
}

/// A buffer that holds the origin's pattern there, and zeros at the other ranks.
pub fn buffer(pair: Pair<'_>, bytes: usize) -> Words {
    if pair.end == End::Origin { Words::of(0, bytes) } else { Words::new(bytes) }
}

pub fn check(pair: Pair<'_>, buffer: &Words, series: &str) -> Result<()> {
    if pair.end == End::Target { buffer.check(series, |index| Words::pattern(0, index)) } else { Ok(()) }
}

pub fn run(harness: &mut Harness<'_>) -> Result<()> {
    let pair = harness.pair();
    for bytes in harness.sizes.clone() {
        let words = buffer(pair, bytes);
        harness.time("bulk send", bytes, 1, || {
            match pair.end {
                End::Origin => pair.send(&words.source())?,
                End::Target => pair.receive(words.sink())?,
                End::Neither => {}
            }
            pair.acknowledge()
        })?;
        check(pair, &words, "bulk send")?;

        for count in COUNTS.into_iter().filter(|count| bytes.is_multiple_of(8 * count)) {
            let (words, series) =
                (buffer(pair, bytes), format!("{count} partition{}", if count > 1 { "s" } else { "" }));
            let side = Side::new(pair, &words, count)?;
            harness.time(&series, bytes, count, || side.round(pair, mark_in_order, |_| Ok(())))?;
            check(pair, &words, &series)?;
        }
    }
    Ok(())
}
