//! The kinds of work request, and which of them need a fence.
//!
//! InfiniBand lets plain writes land in any order. Their data is valid once a later atomic or write with immediate data
//! has arrived (rule o9-20). Any request may overtake an atomic unless it is fenced, which costs up to a round trip. So a
//! frame is fenced behind any outstanding atomic, but an atomic only if a fetched value could reveal the wrong order.

/// What the NIC does at the peer.
#[derive(Clone, Copy)]
pub enum Opcode {
    Write,
    /// A write of no meaning, which fails if the peer is dead.
    Probe,
    /// A write of a frame, with its immediate data. It takes effect after all earlier atomics.
    Frame(u32),
    /// A frame that is solicited, and so wakes the peer. It may overtake atomics.
    WakeUp(u32),
    /// A write that only carries its immediate data.
    Credit(u32),
    Read,
    /// A fetch-add whose result nobody reads.
    Add(u64),
    FetchAdd(u64),
    CompareSwap {
        expected: u64,
        value: u64,
    },
}

/// The atomics that have no fence behind them.
#[derive(Default)]
pub struct Unfenced {
    /// The numbers of the latest add, and of the latest atomic that fetches.
    add: u64,
    fetch: u64,
    /// The words that outstanding atomics fetch, as a bit set of their index modulo 128. A collision costs only a fence.
    fetched: u128,
}

impl Unfenced {
    /// Records request `number`, and returns whether it needs a fence. The requests up to `retired` are complete.
    #[inline]
    pub fn needs_fence(&mut self, opcode: Opcode, address: u64, number: u64, retired: u64) -> bool {
        let word = || 1 << (address / 8 % 128);
        let (is_adding, is_fetching) = (self.add > retired, self.fetch > retired);
        let needs_fence = match opcode {
            Opcode::Frame(_) => is_adding || is_fetching,
            // Adds commute.
            Opcode::Add(_) => is_fetching && self.fetched & word() != 0,
            Opcode::FetchAdd(_) | Opcode::CompareSwap { .. } => is_adding || is_fetching && self.fetched & word() != 0,
            _ => return false,
        };
        if needs_fence {
            (self.add, self.fetch) = (0, 0);
        }
        match opcode {
            Opcode::Frame(_) => {}
            Opcode::Add(_) => self.add = number,
            _ if self.fetch > retired => (self.fetch, self.fetched) = (number, self.fetched | word()),
            _ => (self.fetch, self.fetched) = (number, word()),
        }
        needs_fence
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_must_follow_an_unfinished_atomic_goes_without_a_fence() {
        let random = &mut fastrand::Rng::with_seed(1);
        let (mut unfenced, mut retired, mut fences) = (Unfenced::default(), 0, 0);
        // The atomics that a request could overtake: their numbers and words, and whether they fetch.
        let mut open = Vec::<(u64, u64, bool)>::new();
        for number in 1..20_000 {
            let swap = Opcode::CompareSwap { expected: 0, value: 1 };
            let opcode =
                [Opcode::Frame(0), Opcode::Write, Opcode::Add(1), Opcode::FetchAdd(1), swap][random.usize(..5)];
            let (address, fetches) =
                (8 * random.u64(..6), matches!(opcode, Opcode::FetchAdd(_) | Opcode::CompareSwap { .. }));
            if unfenced.needs_fence(opcode, address, number, retired) {
                assert!(!open.is_empty(), "request {number} is fenced behind nothing");
                open.clear();
                fences += 1;
            }
            match opcode {
                Opcode::Write => {}
                Opcode::Frame(_) => assert!(open.is_empty()),
                _ => {
                    assert!(open.iter().all(|other| other.1 != address || !(other.2 || fetches)));
                    open.push((number, address, fetches));
                }
            }
            if random.u8(..4) == 0 {
                retired = random.u64(retired..=number);
                open.retain(|other| other.0 > retired);
            }
        }
        assert!(fences > 0);
    }
}
