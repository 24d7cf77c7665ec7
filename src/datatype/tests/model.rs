//! Random datatypes against MPI's definition of a type map, written out entry by entry.

use fastrand::Rng;

use crate::datatype::{Datatype, Distribution, Order, Primitive, Sink, Source, copy};

#[derive(Clone, Debug, Default)]
struct TypeMap {
    entries: Vec<(Primitive, isize)>,
    lower: isize,
    upper: isize,
    markers: bool,
}

impl TypeMap {
    fn of(kind: Primitive) -> Self {
        let entries = match kind.halves() {
            Some([value, location]) => vec![(value, 0), (location, value.size().max(4) as isize)],
            None => vec![(kind, 0)],
        };
        Self { entries, lower: 0, upper: Datatype::of(kind).extent(), markers: false }
    }

    fn extent(&self) -> isize {
        self.upper - self.lower
    }

    fn join<'a>(copies: impl IntoIterator<Item = (&'a Self, isize)>) -> Self {
        let copies: Vec<_> = copies.into_iter().collect();
        let markers = copies.iter().any(|(map, _)| map.markers);
        let bounding = || copies.iter().filter(|(map, _)| if markers { map.markers } else { !map.entries.is_empty() });
        Self {
            entries: copies.iter().flat_map(|(map, at)| map.entries.iter().map(move |&(k, o)| (k, o + at))).collect(),
            lower: bounding().map(|(map, at)| map.lower + at).min().unwrap_or(0),
            upper: bounding().map(|(map, at)| map.upper + at).max().unwrap_or(0),
            markers,
        }
    }

    fn block(&self, count: usize, at: isize) -> impl Iterator<Item = (&Self, isize)> {
        (0..count as isize).map(move |index| (self, at + index * self.extent()))
    }

    /// The elements of an array for whose indices `wanted` holds.
    fn select(&self, sizes: &[usize], order: Order, wanted: impl Fn(usize, usize) -> bool) -> Self {
        let total: usize = sizes.iter().product();
        let chosen = (0..total).filter(|&element| {
            (0..sizes.len()).all(|d| {
                let faster = if order == Order::C { &sizes[d + 1..] } else { &sizes[..d] };
                wanted(d, element / faster.iter().product::<usize>() % sizes[d])
            })
        });
        let map = Self::join(chosen.map(|element| (self, element as isize * self.extent())));
        Self { lower: 0, upper: total as isize * self.extent(), markers: true, ..map }
    }

    /// The offset of each packed byte.
    fn bytes(&self, count: usize) -> Vec<isize> {
        Self::join(self.block(count, 0)).entries.iter().flat_map(|&(kind, at)| at..at + kind.size() as isize).collect()
    }
}

fn random(rng: &mut Rng, depth: usize) -> (Datatype, TypeMap) {
    if depth == 0 {
        let kind = *rng.choice(Primitive::ALL).unwrap();
        return (Datatype::of(kind).clone(), TypeMap::of(kind));
    }
    let (old, map) = random(rng, depth - 1);
    let small = |rng: &mut Rng| if rng.u8(..12) == 0 { 0 } else { rng.usize(1..4) };
    let (count, block) = (small(rng), small(rng));
    let blocks: Vec<_> = (0..count).map(|_| (small(rng), rng.isize(-4..9))).collect();
    let sizes: Vec<_> = (0..rng.usize(1..3)).map(|_| rng.usize(1..6)).collect();
    let order = if rng.bool() { Order::C } else { Order::Fortran };
    let strided = |stride: isize| TypeMap::join((0..count as isize).flat_map(|index| map.block(block, index * stride)));
    let listed = |unit: isize| TypeMap::join(blocks.iter().flat_map(|&(count, at)| map.block(count, at * unit)));
    let (new, map) = match rng.u8(..9) {
        0 => (old.repeated(count), TypeMap::join(map.block(count, 0))),
        1 => {
            let stride = rng.isize(-3..5);
            (old.vector(count, block, stride), strided(stride * map.extent()))
        }
        2 => {
            let stride = rng.isize(-70..70);
            (old.hvector(count, block, stride), strided(stride))
        }
        3 => (old.indexed(blocks.clone()), listed(map.extent())),
        4 => (old.hindexed(blocks.iter().map(|&(count, at)| (count, at * 12))), listed(12)),
        5 => {
            let (lower, extent) = (rng.isize(-9..9), rng.isize(-20..80));
            (old.resized(lower, extent), TypeMap { lower, upper: lower + extent, markers: true, ..map.clone() })
        }
        6 => {
            let types: Vec<_> = blocks.iter().map(|_| random(rng, depth - 1)).collect();
            let fields = || blocks.iter().zip(&types);
            let mut map = TypeMap::join(fields().flat_map(|(&(count, at), (_, map))| map.block(count, at * 8)));
            let alignment = map.entries.iter().map(|(kind, _)| kind.alignment()).max().unwrap_or(1);
            while !map.markers && map.extent() % alignment as isize != 0 {
                map.upper += 1;
            }
            (Datatype::structure(fields().map(|(&(count, at), (field, _))| (count, at * 8, field))), map)
        }
        7 => {
            let starts: Vec<_> = sizes.iter().map(|&size| rng.usize(..size)).collect();
            let lengths: Vec<_> = sizes.iter().zip(&starts).map(|(size, start)| rng.usize(1..=size - start)).collect();
            let inside = |d: usize, index| (starts[d]..starts[d] + lengths[d]).contains(&index);
            (old.subarray(&sizes, &lengths, &starts, order), map.select(&sizes, order, inside))
        }
        _ => {
            let grid: Vec<_> = sizes.iter().map(|_| rng.usize(1..4)).collect();
            let place: Vec<_> = grid.iter().map(|&side| rng.usize(..side)).collect();
            let rank = grid.iter().zip(&place).fold(0, |rank, (side, at)| rank * side + at);
            let deal = |(size, side): (&usize, &usize)| match rng.usize(..4) {
                0 => (Distribution::Block(None), size.div_ceil(*side)),
                1 => (Distribution::Cyclic(None), 1),
                block => (Distribution::Cyclic(Some(block)), block),
            };
            let (deals, lengths): (Vec<_>, Vec<_>) = sizes.iter().zip(&grid).map(deal).unzip();
            let own = |d: usize, index: usize| index / lengths[d] % grid[d] == place[d];
            (old.darray(grid.iter().product(), rank, &sizes, &deals, &grid, order), map.select(&sizes, order, own))
        }
    };
    (new.unwrap(), map)
}

/// A structure that was built one step at a time, with new fields before and after the old ones.
fn nested(rng: &mut Rng, depth: usize) -> (Datatype, TypeMap) {
    let first = random(rng, 0);
    (0..depth).fold(first, |old, _| {
        let mut types: Vec<_> = (0..rng.usize(1..3)).map(|_| random(rng, 0)).collect();
        types.insert(rng.usize(..=types.len()), old);
        let fields: Vec<_> = types.iter().map(|field| (8 * rng.isize(-40..40), field)).collect();
        let joined = Datatype::structure(fields.iter().map(|(at, field)| (1, *at, &field.0))).unwrap();
        let map = TypeMap::join(fields.iter().map(|(at, field)| (&field.1, *at)));
        (joined.resized(0, 24).unwrap(), TypeMap { lower: 0, upper: 24, markers: true, ..map })
    })
}

fn for_random_types(mut check: impl FnMut(&mut Rng, &Datatype, &TypeMap, usize)) {
    for seed in 0..1200 {
        let rng = &mut Rng::with_seed(seed);
        let (datatype, map) =
            if seed < 1000 { random(rng, seed as usize % 4) } else { nested(rng, seed as usize % 70) };
        let many = if map.entries.len() < 10 { 150 } else { 5 };
        check(rng, &datatype, &map, [0, 1, 2, 3, many][seed as usize % 5]);
    }
}

fn runs(datatype: &Datatype, count: usize) -> Vec<(isize, usize)> {
    let mut runs = Vec::new();
    datatype.for_each_run(count, |offset, len| runs.push((offset, len)));
    runs
}

#[test]
fn bounds_and_runs_follow_the_type_map() {
    for_random_types(|_, datatype, map, count| {
        let bytes = map.bytes(count);
        assert_eq!(datatype.size() * count, bytes.len());
        assert_eq!((datatype.lower_bound(), datatype.extent()), (map.lower, map.extent()), "{datatype:?}");
        assert_eq!(datatype.span(count), *bytes.iter().min().unwrap_or(&0)..bytes.iter().max().map_or(0, |at| at + 1));
        let expected: Vec<_> = bytes.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0], run.len())).collect();
        assert_eq!(runs(datatype, count), expected);
        assert_eq!(datatype.contiguous(count).is_some(), expected.len() <= 1);
        if let [(first, _)] = expected[..] {
            assert_eq!(datatype.contiguous(count), Some(first));
        }
    });
}

#[test]
fn any_piece_of_the_stream_is_packed_and_unpacked() {
    for_random_types(|rng, datatype, map, count| {
        let (bytes, span) = (map.bytes(count), datatype.span(count));
        let place = |offset: &isize| (offset - span.start) as usize;
        let mut memory = vec![0; span.len()];
        rng.fill(&mut memory);
        let skip = rng.usize(..=bytes.len());
        let piece = &bytes[skip..rng.usize(skip..=bytes.len())];
        let expected: Vec<u8> = piece.iter().map(|offset| memory[place(offset)]).collect();
        let mut written = vec![0; span.len()];
        piece.iter().for_each(|offset| written[place(offset)] = memory[place(offset)]);

        let base = memory.as_ptr().wrapping_offset(-span.start);
        let (mut packed, mut read) = (vec![0; piece.len()], vec![0; piece.len()]);
        let mut targets = [(); 3].map(|()| vec![0u8; span.len()]);
        let [first, second, third] = targets.each_mut().map(|target| target.as_mut_ptr().wrapping_offset(-span.start));
        // SAFETY: each buffer covers the span.
        unsafe {
            datatype.pack(base, count, skip, &mut packed);
            Source::new(base, count, datatype).read(skip, &mut read);
            datatype.unpack(first, count, skip, &expected);
            Sink::new(second, count, datatype).write(skip, &expected);
            copy(&Source::new(base, count, datatype), &Sink::new(third, count, datatype));
        }
        assert_eq!([&packed, &read], [&expected; 2]);
        assert_eq!([&targets[0], &targets[1]], [&written; 2]);
        bytes.iter().for_each(|offset| written[place(offset)] = memory[place(offset)]);
        assert_eq!(targets[2], written);
    });
}

#[test]
fn elements_are_counted_in_any_prefix() {
    for_random_types(|_, datatype, map, count| {
        let mut bytes = 0;
        for (index, (kind, _)) in TypeMap::join(map.block(count, 0)).entries.iter().take(200).enumerate() {
            bytes += kind.size();
            assert_eq!(datatype.elements_in(bytes), Some(index + 1));
            assert_eq!(datatype.bytes_of_elements(index + 1), Some(bytes));
            assert_eq!(datatype.elements_in(bytes - 1), (kind.size() == 1).then_some(index));
        }
    });
}
