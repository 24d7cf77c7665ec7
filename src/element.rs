//! The element type of a window or a partitioned transfer, in a form that ranks can compare.

use bytemuck::{Pod, Zeroable};
use std::{fmt, hash::Hasher};

/// Describes a Rust type by its name and size. Ranks may run different programs, so module paths do not count.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Element {
    /// A hash of the name and size of the type inside all arrays; 0 in [`Element::UNTYPED`].
    scalar: u64,
    size: u64,
    /// The start of the name, for error messages.
    name: [u8; 16],
}

impl Element {
    /// Agrees with every type. The MPI interface passes it, because it names a type with each access.
    pub const UNTYPED: Self = Self { scalar: 0, size: 0, name: [0; 16] };

    pub fn of<T>() -> Self {
        let pieces = std::any::type_name::<T>().split_inclusive(['[', '<', '(', ' ']);
        let whole: String = pieces.map(|piece| piece.rsplit("::").next().unwrap_or(piece)).collect();
        let (mut scalar, mut size) = (&*whole, size_of::<T>());
        while let Some((inner, len)) = scalar.strip_prefix('[').and_then(|array| array.rsplit_once("; ")) {
            (scalar, size) = (inner, size / len.trim_end_matches(']').parse().unwrap_or(1).max(1));
        }
        let mut hasher = rustc_hash::FxHasher::default();
        hasher.write(scalar.replace("usize", "u64").replace("isize", "i64").as_bytes());
        hasher.write_usize(size);
        let name = std::array::from_fn(|at| whole.as_bytes().get(at).copied().unwrap_or(0));
        Self { scalar: hasher.finish() | 1, size: size_of::<T>() as u64, name }
    }

    pub fn is_typed(&self) -> bool {
        self.scalar != 0
    }

    /// Two types agree if their keys are equal, or if either has none.
    pub fn key(&self) -> Option<[u64; 2]> {
        self.is_typed().then_some([self.scalar, self.size])
    }

    /// Whether a run of one type can be read as a run of the other, as `[f64; 3]` can be read as `f64`.
    pub fn has_scalars_of(&self, other: &Self) -> bool {
        !self.is_typed() || !other.is_typed() || self.scalar == other.scalar
    }

    /// Whether an index also means the same for both types.
    pub fn agrees_with(&self, other: &Self) -> bool {
        !self.is_typed() || !other.is_typed() || (self.scalar, self.size) == (other.scalar, other.size)
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` of size {}", String::from_utf8_lossy(&self.name).trim_end_matches('\0'), self.size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_are_compared_by_name_and_size_without_their_paths() {
        struct Cell<T>(T);
        mod other {
            pub struct Cell<T>(pub T);
        }
        assert!(Element::of::<Cell<u8>>().agrees_with(&Element::of::<other::Cell<u8>>()));
        assert!(!Element::of::<Cell<u8>>().has_scalars_of(&Element::of::<Cell<i8>>()));
        assert!(Element::of::<usize>().agrees_with(&Element::of::<u64>()));
        assert!(!Element::of::<f64>().has_scalars_of(&Element::of::<u64>()));
        let (matrix, number) = (Element::of::<[[f64; 3]; 2]>(), Element::of::<f64>());
        assert!(matrix.has_scalars_of(&number) && !matrix.agrees_with(&number));
        assert!(Element::UNTYPED.agrees_with(&matrix));
        assert_eq!(Element::of::<[Cell<u8>; 2]>().to_string(), "`[Cell<u8>; 2]` of size 2");
    }
}
