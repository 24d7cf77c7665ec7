//! The table from the length of the data to the method that moves it.

use crate::{
    Rank,
    config::Settings,
    engine::{PeerMap, Worker},
    fabric::Capabilities,
};
use std::{
    fmt,
    ops::{Range, RangeInclusive},
};

/// The longest data that travels inline. With any header, it fits one packet on every endpoint.
pub const INLINE: usize = 1024;

/// The length of the header of a tagged message.
pub const MESSAGE_HEADER: usize = 24;

/// A message of up to this length is eager even if it takes several packets, which costs less than a round trip.
const FRAGMENTED: usize = 16 << 10;
/// The same through shared memory, where the data of a rendezvous would take the same way as those packets.
const FRAGMENTED_IF_MAPPED: usize = 64 << 10;
/// The same on a network that has long packets, and where a round trip takes four system calls.
pub const LONGEST_FRAGMENTED: usize = 256 << 10;
/// From this length on, a message through shared memory is placed rather than copied into a backlog.
const PLACED_BEHIND_BACKLOG: usize = (4 << 10) + 1;
/// The longest message that travels by direct placement, whatever the settings.
pub const LONGEST_PLACED: usize = 4 << 20;

/// A shorter run of partitions is copied from its slot in less time than announcing it would take.
const SHORTEST_PLACED_RUN: usize = 16 << 10;

/// A collective of many ranks lowers its eager limit, so that what all of them send to one rank stays near this.
const COLLECTIVE_FAN_IN: usize = 16 << 20;
/// The same through shared memory, where eager data should stay in the cache.
const MAPPED_FAN_IN: usize = 512 << 10;
/// The usual eager limit of collectives, and the highest through shared memory.
const COLLECTIVE_EAGER: [usize; 2] = [16 << 10, 128 << 10];

/// A way to move data to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// The data follows the header in one short packet, and the sender allocates nothing.
    Inline,
    /// The data is copied through library memory, without waiting for the receiver.
    Eager,
    /// The sender writes without waiting, and the receiver chooses where the write goes as it arrives.
    DirectPlacement,
    /// After a rendezvous, the data is packed, written and unpacked piece by piece.
    PipelinedCopy,
    /// After a rendezvous, the data is written from one buffer straight into the other.
    ZeroCopy,
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Inline => "inline",
            Self::Eager => "eager",
            Self::DirectPlacement => "direct placement",
            Self::PipelinedCopy => "pipelined copy",
            Self::ZeroCopy => "zero copy",
        })
    }
}

/// The methods for a range of lengths.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub lengths: RangeInclusive<usize>,
    pub contiguous: Method,
    pub with_gaps: Method,
}

/// The method for each length, for one protocol on one kind of endpoint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MethodTable {
    inline_below: usize,
    eager_limit: usize,
    /// Contiguous data of these lengths travels by direct placement, even if it is below the eager limit.
    placed: Range<usize>,
    /// Where that range begins while earlier posts wait for room. An eager packet would then be copied into the backlog.
    placed_behind_backlog: usize,
    batches: bool,
}

const NEVER: Range<usize> = usize::MAX..usize::MAX;

impl MethodTable {
    fn new(eager_limit: usize, placed: Range<usize>) -> Self {
        Self { inline_below: 0, eager_limit, placed_behind_backlog: placed.start, placed, batches: false }
    }

    /// The table for a message in the standard mode. A synchronous send, or one without credit, takes a rendezvous.
    pub fn for_messages(capabilities: &Capabilities, settings: &Settings) -> Self {
        let limit = settings.message.eager_limit.0;
        let (behind_backlog, placed, fragmented) = match capabilities.places_from {
            _ if capabilities.mapped_memory => {
                (PLACED_BEHIND_BACKLOG, FRAGMENTED_IF_MAPPED + 1..FRAGMENTED_IF_MAPPED + 1, FRAGMENTED_IF_MAPPED)
            }
            Some(least) if capabilities.streams_packets() => (least, least..usize::MAX, LONGEST_FRAGMENTED),
            Some(least) => (least, least..usize::MAX, FRAGMENTED),
            None => (usize::MAX, NEVER, FRAGMENTED),
        };
        Self {
            inline_below: limit.min(INLINE) + 1,
            eager_limit: limit.min(fragmented.max(capabilities.max_message - MESSAGE_HEADER)),
            placed: placed.start..placed.end.min(limit.min(LONGEST_PLACED) + 1),
            placed_behind_backlog: behind_backlog,
            batches: capabilities.cpu_per_packet,
        }
    }

    /// The table for one transfer of a collective among so many ranks. Its eager data may take several packets.
    pub fn for_collectives(capabilities: &Capabilities, settings: &Settings, ranks: usize) -> Self {
        let ([usual, highest], chosen) = (COLLECTIVE_EAGER, settings.collective.eager_limit.map(|limit| limit.0));
        let limit = if capabilities.cpu_per_packet {
            let share = chosen.unwrap_or(usual).max(COLLECTIVE_FAN_IN / ranks.max(1));
            settings.collective.eager_limit_tcp.0.min(share)
        } else if capabilities.mapped_memory {
            chosen.unwrap_or_else(|| (MAPPED_FAN_IN / ranks.max(1)).clamp(usual, highest))
        } else {
            chosen.unwrap_or(usual)
        };
        Self::new(limit, NEVER)
    }

    /// The table for a round of a partitioned transfer. An eager round goes into the receiver's slots, except for those
    /// of its runs that are long enough for direct placement.
    pub fn for_partitions(capabilities: &Capabilities, settings: &Settings) -> Self {
        // The more it costs to wait for the receiver's start, the longer the copy that is worth making instead.
        let usual = match capabilities {
            Capabilities { mapped_memory: true, .. } => 16 << 10,
            Capabilities { cpu_per_packet: true, .. } => 256 << 10,
            _ => 4 << 10,
        };
        let limit = settings.partitioned.slot_limit.map_or(usual, |limit| limit.0);
        let places = capabilities.places_from.is_some();
        Self::new(limit, if places { SHORTEST_PLACED_RUN..limit.saturating_add(1) } else { NEVER })
    }

    #[inline(always)]
    pub fn choose(&self, len: usize, is_contiguous: bool) -> Method {
        self.choose_for(len, is_contiguous, || false)
    }

    /// As [`MethodTable::choose`], for an endpoint that may have a backlog.
    #[inline(always)]
    pub fn choose_for(&self, len: usize, is_contiguous: bool, has_backlog: impl FnOnce() -> bool) -> Method {
        let may_place = is_contiguous && (self.placed_behind_backlog..self.placed.end).contains(&len);
        if may_place && (len >= self.placed.start || has_backlog()) {
            Method::DirectPlacement
        } else if len < self.inline_below {
            Method::Inline
        } else if len <= self.eager_limit {
            Method::Eager
        } else if is_contiguous {
            Method::ZeroCopy
        } else {
            Method::PipelinedCopy
        }
    }

    /// No longer data travels eagerly.
    #[inline]
    pub fn eager_limit(&self) -> usize {
        self.eager_limit
    }

    /// Whether sends that follow each other closely should share packets. See [`super::Batch`].
    #[inline(always)]
    pub fn batches(&self) -> bool {
        self.batches
    }

    /// The choices on an endpoint without a backlog, by rising length. They cover all lengths.
    pub fn rows(&self) -> Vec<Row> {
        let mut starts = [0, self.inline_below, self.eager_limit.saturating_add(1), self.placed.start, self.placed.end];
        starts.sort_unstable();
        let mut rows: Vec<Row> = Vec::new();
        for start in starts {
            let (contiguous, with_gaps) = (self.choose(start, true), self.choose(start, false));
            match rows.last_mut() {
                Some(last) if (last.contiguous, last.with_gaps) == (contiguous, with_gaps) => continue,
                Some(last) => last.lengths = *last.lengths.start()..=start - 1,
                None => {}
            }
            rows.push(Row { lengths: start..=usize::MAX, contiguous, with_gaps });
        }
        rows
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.lengths.start(), self.lengths.end()) {
            (start, &usize::MAX) => write!(f, "{start} bytes and more: {}", self.contiguous)?,
            (start, end) => write!(f, "{start} to {end} bytes: {}", self.contiguous)?,
        }
        if self.with_gaps == self.contiguous { Ok(()) } else { write!(f, ", or {} with gaps", self.with_gaps) }
    }
}

/// One line for each row.
impl fmt::Display for MethodTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rows().iter().try_for_each(|row| writeln!(f, "{row}"))
    }
}

/// The message table of each peer, which is computed when the peer is first used. Endpoints of one kind share a table.
#[derive(Default)]
pub struct MethodTables {
    kinds: Vec<MethodTable>,
    kind_of: PeerMap<Option<u8>>,
}

impl MethodTables {
    #[inline(always)]
    pub fn get(&mut self, worker: &Worker, peer: Rank) -> &MethodTable {
        let kind = self.kind_of.entry(peer).get_or_insert_with(|| find_kind(&mut self.kinds, worker, peer));
        &self.kinds[usize::from(*kind)]
    }
}

#[cold]
fn find_kind(kinds: &mut Vec<MethodTable>, worker: &Worker, peer: Rank) -> u8 {
    let mut table = MethodTable::for_messages(worker.capabilities(peer), worker.settings());
    if peer == worker.rank() {
        // A rank carries out a write to itself at once, before it has seen the announcement.
        (table.placed, table.placed_behind_backlog) = (NEVER, usize::MAX);
    }
    if !kinds.contains(&table) {
        kinds.push(table.clone());
    }
    kinds.iter().position(|kind| *kind == table).and_then(|kind| kind.try_into().ok()).expect("there are few kinds")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fabric::shm;

    #[test]
    fn the_table_of_shared_memory_prints_each_method_once() {
        assert_eq!(
            MethodTable::for_messages(&shm::CAPABILITIES, &Settings::default()).to_string(),
            "0 to 1024 bytes: inline\n1025 to 65536 bytes: eager\n\
             65537 bytes and more: zero copy, or pipelined copy with gaps\n"
        );
    }

    #[test]
    fn the_rows_cover_all_lengths_and_agree_with_the_choice() {
        let kinds = [shm::CAPABILITIES, Capabilities::software(8192, Some(700)), Capabilities::offloaded(8448)];
        for (capabilities, limit) in kinds.iter().flat_map(|kind| [0, 900, 20_000, usize::MAX].map(|it| (kind, it))) {
            let mut settings = Settings::default();
            settings.message.eager_limit.0 = limit;
            settings.collective.eager_limit = Some(settings.message.eager_limit);
            for table in [
                MethodTable::for_messages(capabilities, &settings),
                MethodTable::for_collectives(capabilities, &settings, 4),
                MethodTable::for_partitions(capabilities, &settings),
            ] {
                let mut next = Some(0);
                for Row { lengths, contiguous, with_gaps } in table.rows() {
                    assert_eq!(Some(*lengths.start()), next, "{table}");
                    for len in [*lengths.start(), *lengths.end()] {
                        assert_eq!((table.choose(len, true), table.choose(len, false)), (contiguous, with_gaps));
                    }
                    next = lengths.end().checked_add(1);
                }
                assert_eq!(next, None, "{table}");
            }
        }
    }
}
