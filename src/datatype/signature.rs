//! What a datatype's bytes mean, without regard to where they lie.

use std::sync::Arc;

use super::Primitive;

/// The kinds of the packed stream. The pattern repeats for as long as the stream lasts, so repeating a datatype keeps
/// its signature.
#[derive(Clone, Debug)]
pub(super) enum Signature {
    Uniform(Primitive),
    Mixed(Arc<Mixed>),
}

#[derive(Debug)]
pub(super) struct Mixed {
    /// Each stretch, with its bytes.
    stretches: Vec<(Signature, usize)>,
    /// The bytes of all stretches.
    period: usize,
}

impl Signature {
    /// These stretches in a row, of which none is empty. The caller has checked that their size fits.
    pub fn sequence<'a>(parts: impl IntoIterator<Item = (&'a Self, usize)>) -> Self {
        let mut stretches = Vec::<(Self, usize)>::new();
        for (signature, bytes) in parts {
            match stretches.last_mut() {
                Some((last, total)) if last.is(signature) => *total += bytes,
                _ => stretches.push((signature.clone(), bytes)),
            }
        }
        match &stretches[..] {
            [] => Self::Uniform(Primitive::Byte),
            [(only, _)] => only.clone(),
            _ => Self::Mixed(Arc::new(Mixed { period: stretches.iter().map(|(_, bytes)| bytes).sum(), stretches })),
        }
    }

    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Uniform(one), Self::Uniform(other)) => one == other,
            (Self::Mixed(one), Self::Mixed(other)) => Arc::ptr_eq(one, other),
            _ => false,
        }
    }

    /// Walks the stream's elements until `limit`, counted by the measure `from`, and counts them by the measure `to`.
    /// Nothing comes back if the limit lies within an element. A pair is two elements.
    pub fn convert(&self, limit: usize, from: Measure, to: Measure) -> Option<usize> {
        let (period_from, period_to) = (self.period(from), self.period(to));
        let (mut total, mut rest) = ((limit / period_from).checked_mul(period_to)?, limit % period_from);
        match self {
            _ if rest == 0 => {}
            Self::Uniform(kind) => {
                total += kind.halves().filter(|[value, _]| from(*value) == rest).map(|[value, _]| to(value))?
            }
            Self::Mixed(mixed) => {
                for (signature, bytes) in &mixed.stretches {
                    let step = rest.min(signature.measure(*bytes, from));
                    total = total.checked_add(signature.convert(step, from, to)?)?;
                    rest -= step;
                }
            }
        }
        Some(total)
    }

    /// The measure of a stream of `bytes`, which are whole periods.
    pub fn measure(&self, bytes: usize, measure: Measure) -> usize {
        bytes / self.period_bytes() * self.period(measure)
    }

    fn period_bytes(&self) -> usize {
        match self {
            Self::Uniform(kind) => kind.size(),
            Self::Mixed(mixed) => mixed.period,
        }
    }

    fn period(&self, measure: Measure) -> usize {
        match self {
            Self::Uniform(kind) => {
                kind.halves().map_or_else(|| measure(*kind), |halves| halves.map(measure).iter().sum())
            }
            Self::Mixed(mixed) => mixed.stretches.iter().map(|(inner, bytes)| inner.measure(*bytes, measure)).sum(),
        }
    }

    /// Tells the kind of each element in a stream of `bytes`, which are whole periods. A pair is two elements.
    pub fn for_each(&self, bytes: usize, visit: &mut impl FnMut(Primitive)) {
        for _ in 0..bytes / self.period_bytes() {
            match self {
                Self::Uniform(kind) => match kind.halves() {
                    Some(halves) => halves.into_iter().for_each(&mut *visit),
                    None => visit(*kind),
                },
                Self::Mixed(mixed) => mixed.stretches.iter().for_each(|(inner, bytes)| inner.for_each(*bytes, visit)),
            }
        }
    }
}

/// How much one element, which is no pair, counts for. Never 0, and never more than its size.
pub(super) type Measure = fn(Primitive) -> usize;
