//! Merges the output of several ranks into one stream, without mixing their lines.
//!
//! Bytes leave as soon as they come, so a prompt needs no newline. While the stream ends in the middle of one rank's
//! line, the output of the others is held. If that lasts too long, or too much is held, the line is broken off.

use std::{
    collections::VecDeque,
    io::{self, Write},
};

/// How much output may be held behind an unfinished line.
const MAX_HELD: usize = 256 << 20;

#[derive(Clone, Default)]
struct Rank {
    held: Vec<u8>,
    /// How much of `held` need not wait for a newline.
    complete: usize,
    /// It has written a NUL byte. Its output is not treated as lines, and no newline is added to it.
    is_binary: bool,
    has_ended: bool,
}

pub struct Lines<W> {
    sink: W,
    ranks: Vec<Rank>,
    /// The ranks that have output held, oldest first.
    queue: VecDeque<usize>,
    held: usize,
    /// The rank whose unfinished line the stream ends in.
    unfinished: Option<usize>,
}

impl<W: Write> Lines<W> {
    pub fn new(sink: W, ranks: usize) -> Self {
        Self { sink, ranks: vec![Rank::default(); ranks], queue: VecDeque::new(), held: 0, unfinished: None }
    }

    /// Takes output of `rank`. No bytes mean that its output has ended.
    pub fn add(&mut self, rank: usize, bytes: &[u8]) -> io::Result<()> {
        let is_alone = self.ranks.len() == 1;
        let own = &mut self.ranks[rank];
        own.has_ended = bytes.is_empty();
        own.is_binary = own.is_binary || is_alone || bytes.contains(&0);
        if own.held.is_empty() && !bytes.is_empty() {
            self.queue.push_back(rank);
        }
        if own.is_binary || own.has_ended {
            own.complete = own.held.len() + bytes.len();
        } else if let Some(end) = bytes.iter().rposition(|&byte| byte == b'\n') {
            own.complete = own.held.len() + end + 1;
        }
        own.held.extend(bytes);
        self.held += bytes.len();
        if self.held > MAX_HELD { self.flush() } else { self.advance() }
    }

    /// Whether something is held that a reader may be waiting for: whole lines, or a prompt of the rank that has input.
    pub fn holds_up_reader(&self) -> bool {
        self.queue.iter().any(|&rank| rank == 0 || self.ranks[rank].complete > 0)
    }

    /// Whether the stream ends in the middle of a line.
    pub fn is_mid_line(&self) -> bool {
        self.unfinished.is_some()
    }

    /// Breaks off the unfinished line, and writes the output that [`Lines::holds_up_reader`] found.
    pub fn break_line(&mut self) -> io::Result<()> {
        self.write_complete()?;
        self.write(0, self.ranks[0].held.len())?;
        self.advance()
    }

    /// Writes all that is held.
    pub fn flush(&mut self) -> io::Result<()> {
        self.advance()?;
        self.write_complete()?;
        while let Some(&rank) = self.queue.front() {
            self.write(rank, self.ranks[rank].held.len())?;
        }
        Ok(())
    }

    fn advance(&mut self) -> io::Result<()> {
        if let Some(rank) = self.unfinished {
            let Rank { ref held, complete, is_binary, has_ended } = self.ranks[rank];
            self.write(rank, if complete > 0 { complete } else { held.len() })?;
            if self.unfinished.is_some() && !is_binary && !has_ended {
                return Ok(());
            }
        }
        self.write_complete()?;
        self.queue.front().copied().map_or(Ok(()), |rank| self.write(rank, self.ranks[rank].held.len()))
    }

    fn write_complete(&mut self) -> io::Result<()> {
        let ready: Vec<_> = self.queue.iter().copied().filter(|&rank| self.ranks[rank].complete > 0).collect();
        ready.into_iter().try_for_each(|rank| self.write(rank, self.ranks[rank].complete))
    }

    /// Writes the first `length` bytes that are held for `rank`.
    fn write(&mut self, rank: usize, length: usize) -> io::Result<()> {
        if length == 0 {
            return Ok(());
        }
        let follows_other_text = self.unfinished.is_some_and(|other| other != rank && !self.ranks[other].is_binary);
        let own = &mut self.ranks[rank];
        let rest = own.held.split_off(length);
        let bytes = std::mem::replace(&mut own.held, rest);
        own.complete = own.complete.saturating_sub(length);
        self.held -= length;
        if own.held.is_empty() {
            self.queue.retain(|&other| other != rank);
        }
        self.unfinished = (bytes.last() != Some(&b'\n')).then_some(rank);
        // A whole line starts at the margin, even if another rank has left its own unfinished.
        if follows_other_text && !own.is_binary && bytes[0] != b'\n' && bytes.contains(&b'\n') {
            self.sink.write_all(b"\n")?;
        }
        self.sink.write_all(&bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(pieces: &[(usize, &str)]) -> Lines<Vec<u8>> {
        let mut lines = Lines::new(Vec::new(), 3);
        pieces.iter().for_each(|(rank, text)| lines.add(*rank, text.as_bytes()).unwrap());
        lines
    }

    #[test]
    fn lines_stay_whole_however_they_are_cut() {
        let random = &mut fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let texts = ["a", "b", "c"].map(|letter| (0..20).map(|n| letter.repeat(n + 1) + "\n").collect::<String>());
            let (mut rests, mut lines) = (texts.each_ref().map(String::as_bytes), Lines::new(Vec::new(), 3));
            while rests.iter().any(|rest| !rest.is_empty()) {
                let rank = random.usize(..3);
                let length = random.usize(1..30).min(rests[rank].len());
                lines.add(rank, rests[rank].split_off(..length).unwrap()).unwrap();
            }
            let output = String::from_utf8(lines.sink).unwrap();
            for text in &texts {
                let own = output.split_inclusive('\n').filter(|line| line[..1] == text[..1]);
                assert_eq!(&own.collect::<String>(), text);
            }
        }
    }

    #[test]
    fn a_prompt_leaves_at_once_and_gives_way_to_whole_lines_only() {
        let mut lines = merged(&[(0, "name? "), (1, "half")]);
        assert_eq!((&lines.sink[..], lines.holds_up_reader()), (&b"name? "[..], false));
        lines.add(2, b"whole\n").unwrap();
        assert!(lines.holds_up_reader());
        lines.break_line().unwrap();
        assert_eq!(lines.sink, b"name? \nwhole\nhalf");
    }

    #[test]
    fn the_last_bytes_of_a_rank_tear_no_line() {
        assert_eq!(merged(&[(0, "cut"), (1, "whole\n"), (0, "")]).sink, b"cut\nwhole\n");
        assert_eq!(merged(&[(0, "a"), (1, "b"), (1, ""), (0, "")]).sink, b"ab");
    }

    #[test]
    fn binary_output_keeps_its_bytes_and_its_order() {
        assert_eq!(merged(&[(0, "a\0\nb"), (1, "\0c\nd"), (0, "e\nf")]).sink, b"a\0\nb\0c\nde\nf");
    }
}
