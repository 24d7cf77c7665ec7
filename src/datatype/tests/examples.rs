//! Cases that random types do not reach.

use crate::ErrorKind;
use crate::datatype::{Datatype, Distribution, Order, Primitive::*};

#[test]
fn a_vector_of_billions_is_described_and_entered_at_once() {
    let vector = Datatype::of(F64).vector(1 << 33, 1, 2).unwrap();
    assert_eq!((vector.size(), vector.extent()), (1 << 36, (1 << 37) - 8));
    let mut runs = Vec::new();
    vector.for_each_run_in(1, (1 << 36) - 12, 12, |offset, len| runs.push((offset, len)));
    assert_eq!(runs, [((1 << 37) - 28, 4), ((1 << 37) - 16, 8)]);
    assert_eq!(vector.repeated(1 << 30).unwrap_err().kind(), ErrorKind::Count);
}

#[test]
fn addresses_count_from_a_null_base() {
    let (one, other) = (7u32, Box::new(9u32));
    let places = [&raw const one, &raw const *other].map(|place| (1, place.expose_provenance() as isize));
    let mut packed = [0u32; 2];
    // SAFETY: the type holds the addresses of two live numbers.
    unsafe {
        Datatype::of(U32).hindexed(places).unwrap().pack(std::ptr::null(), 1, 0, bytemuck::bytes_of_mut(&mut packed))
    };
    assert_eq!(packed, [7, 9]);
}

#[test]
fn impossible_arrays_are_refused() {
    let int = Datatype::of(I32);
    assert!(int.subarray(&[4], &[3], &[2], Order::C).unwrap_err().to_string().contains("do not fit"));
    assert!(int.darray(2, 0, &[5], &[Distribution::Block(Some(2))], &[2], Order::C).is_err());
    assert!(int.darray(3, 0, &[5], &[Distribution::Block(None)], &[2], Order::C).is_err());
    assert!(int.darray(2, 0, &[5], &[Distribution::Cyclic(Some(0))], &[2], Order::C).is_err());
}

#[test]
fn external32_is_big_endian_with_fixed_sizes() {
    #[repr(C)]
    #[derive(Debug, Default, PartialEq)]
    struct Record(u128, i64, [f32; 2], i16);
    let three = if cfg!(target_arch = "x86_64") { 0x4000_c000 << 48 } else { 0x4000_8000 << 96 };
    let record = Record(three, -2, [1.0, -2.0], 0x0102);
    let fields = [(0, LongDouble), (16, Long), (24, ComplexF32), (32, I16)];
    let datatype = Datatype::structure(fields.map(|(at, kind)| (1, at, Datatype::of(kind)))).unwrap();
    assert_eq!(datatype.extent() as usize, size_of::<Record>());
    let (mut external, mut back) = (vec![0; datatype.external_size()], Record::default());
    // SAFETY: the type describes a `Record`.
    unsafe {
        datatype.pack_external((&raw const record).cast(), 1, &mut external);
        datatype.unpack_external((&raw mut back).cast(), 1, &external);
    }
    assert_eq!(external[..16], (0x4000_8000u128 << 96).to_be_bytes());
    assert_eq!(external[16..], [255, 255, 255, 254, 0x3f, 0x80, 0, 0, 0xc0, 0, 0, 0, 1, 2]);
    assert_eq!(back, record);
}

#[test]
fn a_long_list_of_runs_is_copied_from_any_byte_to_any_other() {
    let mut random = fastrand::Rng::with_seed(1);
    let memory: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(40 * 1024).collect();
    // The last two have lengths that no table suits.
    for (unit, most_units) in [(1, 3), (4, 1), (8, 3), (24, 1), (100, 2), (1, 60), (8, 40)] {
        let mut runs: Vec<_> = (0..40).map(|run| (unit * random.usize(1..=most_units), run * 1024 + run % 7)).collect();
        random.shuffle(&mut runs);
        let places: Vec<usize> = runs.iter().flat_map(|&(len, at)| at..at + len).collect();
        let list = Datatype::of(U8).hindexed(runs.iter().map(|&(len, at)| (len, at as isize))).unwrap();
        for _ in 0..50 {
            let skip = random.usize(..places.len());
            let places = &places[skip..random.usize(skip..=places.len())];
            let (mut packed, mut back, mut expected) = (vec![0; places.len()], [0; 40 * 1024], [0; 40 * 1024]);
            // SAFETY: all runs lie in both arrays.
            unsafe {
                list.pack(memory.as_ptr(), 1, skip, &mut packed);
                list.unpack(back.as_mut_ptr(), 1, skip, &packed);
            }
            places.iter().for_each(|&at| expected[at] = memory[at]);
            assert!(places.iter().map(|&at| memory[at]).eq(packed) && back == expected, "units of {unit}");
        }
    }
}
