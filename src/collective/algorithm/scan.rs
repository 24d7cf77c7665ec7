//! Scans: recursive doubling, or a pipeline through all ranks when the data has enough pieces to fill one.

use super::distances;
use crate::collective::{
    members::Circle,
    schedule::{Builder, Span},
};

/// `output` may be `input`. The first rank of an exclusive scan needs none.
pub fn scan(b: &mut Builder, circle: &Circle, input: Span, output: Span, inclusive: bool) {
    let (size, me) = (circle.size(), circle.me);
    let is_pipeline = input.len / size >= b.tuning.piece.0 && !b.whole_buffers;
    b.in_segments(input.len, b.tuning.piece.0, |b, piece| {
        let incoming = b.scratch(piece.len());
        let output = if inclusive || me > 0 { output.part(piece.clone()) } else { Span::EMPTY };
        // The reduction of a run of ranks that ends with this one.
        let partial = if inclusive { output } else { b.scratch(piece.len()) };
        b.copy(input.part(piece), partial);
        for distance in distances(size).take(if is_pipeline { 1 } else { usize::MAX }) {
            let pass_on = |b: &mut Builder, now: bool| {
                if now && me + distance < size {
                    b.send(circle.rank(me + distance), partial);
                }
            };
            if me >= distance {
                b.receive(circle.rank(me - distance), incoming);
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
