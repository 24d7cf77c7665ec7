//! The exchanges between two groups that have no communicator in common. Only their leaders talk to each other.

use super::exchange::Exchange;
use crate::{Error, ErrorKind, Result, error::error, group::Group};
use serde::{Serialize, de::DeserializeOwned};

/// Sends bytes to the other leader, and returns what that has sent.
pub(super) type Swap<'a> = &'a mut dyn FnMut(&[u8]) -> Result<Vec<u8>>;

/// The last byte of what a leader passes on: the other leader's bytes, or the text of its own error.
const SWAPPED: u8 = 0;
const FAILED: u8 = 1;

pub(super) struct Meeting<'a> {
    pub exchange: Exchange<'a>,
    pub local: &'a Group,
    pub leader: usize,
    /// Only the leader calls it.
    pub swap: Swap<'a>,
}

impl Meeting<'_> {
    /// Gives the other group the bytes that `ours` makes on the leader, and gives every member theirs.
    pub fn swap(&mut self, ours: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        let outcome = match self.exchange.rank == self.leader {
            true => ours().and_then(|ours| (self.swap)(&ours)),
            false => Ok(Vec::new()),
        };
        let news = match &outcome {
            Ok(theirs) => [theirs, &[SWAPPED][..]].concat(),
            Err(error) => [error.to_string().as_bytes(), &[FAILED]].concat(),
        };
        let mut told = outcome.and(self.exchange.broadcast(self.leader, news))?;
        if told.pop() == Some(SWAPPED) {
            return Ok(told);
        }
        let (leader, cause) = (self.local.member(self.leader), String::from_utf8_lossy(&told));
        Err(error!(Communicator, "the leader, {leader}, could not reach the other group: {cause}"))
    }

    /// Gives every member the `item` of each member of this group, and of each of the `others` in the other group.
    pub fn gather<T: Serialize + DeserializeOwned>(&mut self, item: &T, others: usize) -> Result<[Vec<T>; 2]> {
        let ours = self.exchange.concatenate(encode(item));
        let theirs = self.swap(|| ours.clone())?;
        Ok([decode(&ours?, self.local.size())?, decode(&theirs, others)?])
    }
}

/// One line of JSON.
pub(super) fn encode(item: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(item).expect("the items are plain data");
    line.push(b'\n');
    line
}

/// The `count` items in the lines of [`encode`].
pub(super) fn decode<T: DeserializeOwned>(lines: &[u8], count: usize) -> Result<Vec<T>> {
    let items = serde_json::Deserializer::from_slice(lines).into_iter().collect::<Result<Vec<T>, _>>();
    let mismatch = "the processes make different calls, or run different versions of Partita";
    items.ok().filter(|items| items.len() == count).ok_or_else(|| Error::new(ErrorKind::Mismatch, mismatch))
}
