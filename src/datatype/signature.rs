//! What a datatype's bytes mean, without regard to where they lie.
//!
//! Signatures nest as deeply as the program's structures do, so nothing here is recursive.

use std::{fmt, sync::Arc};

use super::Primitive;

/// The kinds of the packed stream. The pattern repeats for as long as the stream lasts, so repeating a datatype keeps
/// its signature.
#[derive(Clone, Debug)]
pub(super) enum Signature {
    Uniform(Primitive),
    Mixed(Arc<Mixed>),
}

pub(super) struct Mixed {
    /// The signature and the bytes of each stretch of the pattern.
    stretches: Vec<(Signature, usize)>,
    /// All stretches together, by each [`Measure`].
    periods: [usize; 3],
}

/// A way to count a stream.
#[derive(Clone, Copy)]
pub(super) enum Measure {
    Bytes,
    /// A pair is two elements.
    Elements,
    /// Bytes in external32.
    External,
}

impl Measure {
    /// The measure of one element that is not a pair. It is never 0, and never more than the size.
    pub fn of(self, kind: Primitive) -> usize {
        match (self, kind) {
            (Self::Elements, _) => 1,
            (Self::External, Primitive::Long | Primitive::UnsignedLong) => 4,
            (Self::External, Primitive::WideChar) => 2,
            _ => kind.size(),
        }
    }
}

impl Signature {
    /// The signature of these stretches, one after another. None is empty. The caller has checked that their size fits.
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
            _ => {
                let period = |measure| stretches.iter().map(|(inner, bytes)| inner.measure(*bytes, measure)).sum();
                let periods = [Measure::Bytes, Measure::Elements, Measure::External].map(period);
                Self::Mixed(Arc::new(Mixed { stretches, periods }))
            }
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
    /// The result is `None` if the limit lies within an element.
    pub fn convert(&self, limit: usize, from: Measure, to: Measure) -> Option<usize> {
        let (mut signature, mut rest, mut total) = (self, limit, 0usize);
        loop {
            total = total.checked_add((rest / signature.period(from)).checked_mul(signature.period(to))?)?;
            rest %= signature.period(from);
            match signature {
                _ if rest == 0 => return Some(total),
                Self::Uniform(kind) => {
                    let [value, _] = kind.halves().filter(|[value, _]| from.of(*value) == rest)?;
                    return total.checked_add(to.of(value));
                }
                Self::Mixed(mixed) => {
                    for (inner, bytes) in &mixed.stretches {
                        signature = inner;
                        let Some(beyond) = rest.checked_sub(inner.measure(*bytes, from)) else { break };
                        (rest, total) = (beyond, total.checked_add(inner.measure(*bytes, to))?);
                    }
                }
            }
        }
    }

    /// The measure of a stream of `bytes`, which are whole periods.
    pub fn measure(&self, bytes: usize, measure: Measure) -> usize {
        bytes / self.period(Measure::Bytes) * self.period(measure)
    }

    fn period(&self, measure: Measure) -> usize {
        match self {
            Self::Uniform(kind) => {
                kind.halves().map_or_else(|| measure.of(*kind), |[value, place]| measure.of(value) + measure.of(place))
            }
            Self::Mixed(mixed) => mixed.periods[measure as usize],
        }
    }

    /// Visits the kind of each element in a stream of `bytes`, which are whole periods. A pair is two elements.
    pub fn for_each(&self, bytes: usize, visit: &mut impl FnMut(Primitive)) {
        // The stretches that are still to come, the next one last.
        let mut ahead = vec![(self, bytes)];
        while let Some((signature, bytes)) = ahead.pop() {
            match signature {
                Self::Uniform(kind) => (0..bytes / kind.size()).for_each(|_| match kind.halves() {
                    Some(halves) => halves.into_iter().for_each(&mut *visit),
                    None => visit(*kind),
                }),
                Self::Mixed(mixed) => {
                    if let Some(rest) = bytes.checked_sub(signature.period(Measure::Bytes)) {
                        ahead.push((signature, rest));
                        ahead.extend(mixed.stretches.iter().rev().map(|(inner, bytes)| (inner, *bytes)));
                    }
                }
            }
        }
    }
}

impl Drop for Mixed {
    fn drop(&mut self) {
        while let Some((signature, _)) = self.stretches.pop() {
            if let Signature::Mixed(inner) = signature
                && let Some(mut inner) = Arc::into_inner(inner)
            {
                self.stretches.append(&mut inner.stretches);
            }
        }
    }
}

impl fmt::Debug for Mixed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mixed").field("periods", &self.periods).finish_non_exhaustive()
    }
}
