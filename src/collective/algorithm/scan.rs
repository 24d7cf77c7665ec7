//! Scans: recursive doubling, or a pipeline through all ranks when the data has enough pieces to fill one.

use super::pattern::distances;
use crate::collective::{
    members::Subgroup,
    schedule::{Builder, Span},
};

/// `output` may be `input`. The first rank of an exclusive scan needs none.
pub fn scan(b: &mut Builder, group: &Subgroup, input: Span, output: Span, inclusive: bool) {
    let (size, me) = (group.size(), group.rank);
    let is_pipeline = input.len / size >= b.tuning.piece.0 && !b.whole_buffers;
    b.in_segments([Some(input), (inclusive || me > 0).then_some(output)], b.tuning.piece.0, |b, input, output| {
        let [input, output] = [input, output].map(|span| span.unwrap_or(Span::EMPTY));
        let incoming = b.scratch(input.len);
        // The reduction of a run of ranks that ends with this one.
        let partial = if inclusive { output } else { b.scratch(input.len) };
        b.copy(input, partial);
        for distance in distances(size).take(if is_pipeline { 1 } else { usize::MAX }) {
            let pass_on = |b: &mut Builder, now: bool| {
                if now && me + distance < size {
                    b.send(group.world_rank(me + distance), partial);
                }
            };
            if me >= distance {
                b.receive(group.world_rank(me - distance), incoming);
            }
            pass_on(b, !is_pipeline);
            if me >= distance {
                b.combine(incoming, partial, partial);
                match inclusive {
                    true => {}
                    false if distance == 1 => b.copy(incoming, output),
                    false => b.combine(incoming, output, output),
                }
            }
            pass_on(b, is_pipeline);
        }
    });
}
