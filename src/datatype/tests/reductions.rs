//! Reductions against plain Rust.

use bytemuck::{Pod, cast_slice, pod_collect_to_vec};
use fastrand::Rng;

use crate::ErrorKind;
use crate::datatype::{Datatype, Operator, Operator::*, Primitive, Primitive::*, Reducer, Reduction, reduce_local};

/// Reduces at odd and even addresses, into each operand and into a third buffer, and checks that all agree.
fn reduce<T: Pod>(reduction: impl Into<Reduction>, datatype: &Datatype, left: &[T], right: &[T]) -> Vec<T> {
    let reducer = Reducer::new(&reduction.into(), datatype).unwrap();
    let bytes = size_of_val(left);
    let results = [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2)].map(|(skew, out)| {
        let mut memory = [&[0][..skew], cast_slice(left), cast_slice(right), &vec![0; bytes]].concat();
        let base = memory[skew..].as_mut_ptr();
        // SAFETY: three buffers of `bytes` lie in a row.
        unsafe { reducer.combine(base, base.add(bytes), base.add(out * bytes), bytes) };
        memory[skew + out * bytes..][..bytes].to_vec()
    });
    assert!(results.iter().all(|result| *result == results[0]));
    pod_collect_to_vec(&results[0])
}

fn compare<T: Pod + PartialEq + std::fmt::Debug>(
    kind: Primitive,
    make: fn(i64) -> T,
    operator: Operator,
    op: fn(T, T) -> T,
) {
    let mut rng = Rng::with_seed(1);
    let [left, right] =
        [(); 2].map(|()| (0..139).map(|_| make(rng.i64(-2..3) * rng.i64(..1 << 61).max(1))).collect::<Vec<_>>());
    let expected: Vec<_> = left.iter().zip(&right).map(|(a, b)| op(*a, *b)).collect();
    assert_eq!(reduce(operator, Datatype::of(kind), &left, &right), expected, "{operator:?} on {kind:?}");
}

#[test]
fn integers_and_floats_reduce_like_rust() {
    macro_rules! integers {
        ($($kind:ident $type:ty),*) => {$(
            let check = |operator, op: fn($type, $type) -> $type| compare::<$type>($kind, |value| value as $type, operator, op);
            check(Sum, <$type>::wrapping_add);
            check(Product, <$type>::wrapping_mul);
            check(Min, Ord::min);
            check(Max, Ord::max);
            check(LogicalAnd, |a, b| (a != 0 && b != 0).into());
            check(LogicalOr, |a, b| (a != 0 || b != 0).into());
            check(LogicalXor, |a, b| ((a != 0) != (b != 0)).into());
            check(BitAnd, |a, b| a & b);
            check(BitOr, |a, b| a | b);
            check(BitXor, |a, b| a ^ b);
            check(Replace, |a, _| a);
            check(NoOp, |_, b| b);
        )*};
    }
    macro_rules! floats {
        ($($kind:ident $type:ty),*) => {$(
            let check = |operator, op: fn($type, $type) -> $type| compare::<$type>($kind, |value| value as $type / 7.0, operator, op);
            check(Sum, |a, b| a + b);
            check(Product, |a, b| a * b);
            check(Min, <$type>::min);
            check(Max, <$type>::max);
        )*};
    }
    integers!(I8 i8, I16 i16, I32 i32, I64 i64, I128 i128, Long i64, U8 u8, U16 u16, U32 u32, U64 u64, UnsignedLong u64);
    floats!(F32 f32, F64 f64);
}

#[test]
fn complex_numbers_and_formats_that_rust_lacks_reduce() {
    assert_eq!(reduce(Product, Datatype::of(ComplexF64), &[1.0, 2.0], &[3.0, 4.0]), [-5.0, 10.0]);
    assert_eq!(reduce(Sum, Datatype::of(ComplexF32), &[1f32, 2.0], &[3.0, 4.0]), [4.0, 6.0]);
    // One and two make three.
    assert_eq!(reduce(Sum, Datatype::of(F16), &[0x3c00u16], &[0x4000]), [0x4200]);
    assert_eq!(reduce(Sum, Datatype::of(F128), &[0x3fffu128 << 112], &[0x4000 << 112]), [0x4000_8000 << 96]);
    if cfg!(target_arch = "x86_64") {
        let (one, two) = (0xdead_3fff_8000u128 << 48, 0xbeef_4000_8000 << 48);
        assert_eq!(reduce(Sum, Datatype::of(LongDouble), &[one], &[two]), [0x4000_c000 << 48]);
        assert_eq!(reduce(Max, Datatype::of(LongDouble), &[two], &[one]), [two]);
    }
}

#[test]
fn of_equal_values_the_lower_location_wins() {
    let pairs = |pairs: [(f64, i32); 3]| -> Vec<u8> {
        pairs.iter().flat_map(|(value, at)| [&value.to_ne_bytes()[..], &at.to_ne_bytes()].concat()).collect()
    };
    let (left, right) = (pairs([(1.0, 5), (2.0, 5), (3.0, 1)]), pairs([(2.0, 3), (2.0, 3), (3.0, 3)]));
    assert_eq!(reduce(MinLoc, Datatype::of(DoubleInt), &left, &right), pairs([(1.0, 5), (2.0, 3), (3.0, 1)]));
    assert_eq!(reduce(MaxLoc, Datatype::of(DoubleInt), &left, &right), pairs([(2.0, 3), (2.0, 3), (3.0, 1)]));
}

#[test]
fn undefined_reductions_are_refused() {
    let mixed = Datatype::structure([(1, 0, Datatype::of(I32)), (1, 4, Datatype::of(F32))]).unwrap();
    let kinds = [(BitOr, F64), (Sum, Byte), (Sum, Bool), (Max, ComplexF32), (MinLoc, I32), (Sum, IntInt)];
    for (operator, datatype) in kinds.map(|(op, kind)| (op, Datatype::of(kind))).into_iter().chain([(Sum, &mixed)]) {
        assert_eq!(Reducer::new(&operator.into(), datatype).unwrap_err().kind(), ErrorKind::Operation);
    }
}

#[test]
fn a_users_function_sees_aligned_elements_in_their_own_layout() {
    for (first, stride) in [(0, 1), (2, 1), (-1, 3), (0, -2)] {
        let datatype = Datatype::of(I32).indexed([(1, first)]).unwrap().resized(4 * first, 4 * stride).unwrap();
        let subtract = move |input: *const u8, inout: *mut u8, count: usize| {
            for at in (0..count as isize).map(|index| first + index * stride) {
                let (input, inout) = (input.cast::<i32>().wrapping_offset(at), inout.cast::<i32>().wrapping_offset(at));
                assert!(input.is_aligned() && inout.is_aligned());
                // SAFETY: these are the elements that the type describes.
                unsafe { *inout = *input - *inout };
            }
        };
        let (left, right): (Vec<i32>, Vec<i32>) = (0..10_000).map(|index| (3 * index, index)).unzip();
        let result = reduce(Reduction::user(subtract, false), &datatype, &left, &right);
        assert!(result.into_iter().eq((0..20_000).step_by(2)));
    }
}

#[test]
fn a_local_reduction_leaves_gaps_alone() {
    let (input, mut inout) = ([1, 2, 3], [10, 20, 30]);
    let ends = Datatype::of(I32).vector(2, 1, 2).unwrap();
    // SAFETY: both arrays hold one element of the type.
    unsafe { reduce_local(input.as_ptr().cast(), inout.as_mut_ptr().cast(), 1, &ends, &Sum.into()).unwrap() };
    assert_eq!(inout, [11, 20, 33]);
}
