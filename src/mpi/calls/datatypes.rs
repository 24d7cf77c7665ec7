//! Datatypes.

use std::{
    collections::BTreeMap,
    sync::{Mutex, atomic::Ordering::Relaxed},
};

use crate::datatype::{Distribution, Order};

use crate::mpi::{
    objects::{
        attributes,
        datatype::{Ingredient, Recipe},
        kind::Shared,
    },
    prelude::*,
};

fn offset(value: impl Int) -> isize {
    value.wide() as isize
}

pub fn type_contiguous<N: Int>(count: N, oldtype: Datatype, newtype: Out<Datatype>) -> Result {
    let layout = oldtype.layout()?.repeated(count.count()?)?;
    newtype.create(Recipe::new(MPI_COMBINER_CONTIGUOUS).counts(&[count]).make(&[oldtype], layout)?)
}

pub fn type_vector<N: Int>(count: N, blocklength: N, stride: N, oldtype: Datatype, newtype: Out<Datatype>) -> Result {
    let layout = oldtype.layout()?.vector(count.count()?, blocklength.count()?, offset(stride))?;
    newtype.create(Recipe::new(MPI_COMBINER_VECTOR).counts(&[count, blocklength, stride]).make(&[oldtype], layout)?)
}

pub fn type_create_hvector<N: Int, W: Int>(
    count: N,
    blocklength: N,
    stride: W,
    oldtype: Datatype,
    newtype: Out<Datatype>,
) -> Result {
    let layout = oldtype.layout()?.hvector(count.count()?, blocklength.count()?, offset(stride))?;
    let recipe = Recipe::new(MPI_COMBINER_HVECTOR).counts(&[count, blocklength]).widths(&[stride]);
    newtype.create(recipe.make(&[oldtype], layout)?)
}

pub fn type_indexed<N: Int>(
    count: N,
    blocklengths: In<N>,
    displacements: In<N>,
    oldtype: Datatype,
    newtype: Out<Datatype>,
) -> Result {
    let n = count.count()?;
    let layout = oldtype.layout()?.indexed(blocklengths.counts(n)?.into_iter().zip(displacements.offsets(n)?))?;
    let recipe = Recipe::new(MPI_COMBINER_INDEXED).counts(&[count]).counts(blocklengths.slice(n)?);
    newtype.create(recipe.counts(displacements.slice(n)?).make(&[oldtype], layout)?)
}

pub fn type_create_hindexed<N: Int, W: Int>(
    count: N,
    blocklengths: In<N>,
    displacements: In<W>,
    oldtype: Datatype,
    newtype: Out<Datatype>,
) -> Result {
    let n = count.count()?;
    let layout = oldtype.layout()?.hindexed(blocklengths.counts(n)?.into_iter().zip(displacements.offsets(n)?))?;
    let recipe = Recipe::new(MPI_COMBINER_HINDEXED).counts(&[count]).counts(blocklengths.slice(n)?);
    newtype.create(recipe.widths(displacements.slice(n)?).make(&[oldtype], layout)?)
}

pub fn type_create_indexed_block<N: Int>(
    count: N,
    blocklength: N,
    displacements: In<N>,
    oldtype: Datatype,
    newtype: Out<Datatype>,
) -> Result {
    let (block, displacements) = (blocklength.count()?, displacements.slice(count.count()?)?);
    let layout = oldtype.layout()?.indexed(displacements.iter().map(|&at| (block, offset(at))))?;
    let recipe = Recipe::new(MPI_COMBINER_INDEXED_BLOCK).counts(&[count, blocklength]).counts(displacements);
    newtype.create(recipe.make(&[oldtype], layout)?)
}

pub fn type_create_hindexed_block<N: Int, W: Int>(
    count: N,
    blocklength: N,
    displacements: In<W>,
    oldtype: Datatype,
    newtype: Out<Datatype>,
) -> Result {
    let (block, displacements) = (blocklength.count()?, displacements.slice(count.count()?)?);
    let layout = oldtype.layout()?.hindexed(displacements.iter().map(|&at| (block, offset(at))))?;
    let recipe = Recipe::new(MPI_COMBINER_HINDEXED_BLOCK).counts(&[count, blocklength]).widths(displacements);
    newtype.create(recipe.make(&[oldtype], layout)?)
}

pub fn type_create_struct<N: Int, W: Int>(
    count: N,
    blocklengths: In<N>,
    displacements: In<W>,
    types: In<Datatype>,
    newtype: Out<Datatype>,
) -> Result {
    let n = count.count()?;
    let (blocks, displacements, types) = (blocklengths.slice(n)?, displacements.slice(n)?, types.slice(n)?);
    let fields = (0..n).map(|field| Ok((blocks[field].count()?, offset(displacements[field]), types[field].layout()?)));
    let layout = Layout::structure(fields.collect::<Result<Vec<_>>>()?)?;
    let recipe = Recipe::new(MPI_COMBINER_STRUCT).counts(&[count]).counts(blocks).widths(displacements);
    newtype.create(recipe.make(types, layout)?)
}

fn storage_order(order: i32) -> Result<Order> {
    match order {
        MPI_ORDER_C => Ok(Order::C),
        MPI_ORDER_FORTRAN => Ok(Order::Fortran),
        _ => Err(failure!(MPI_ERR_ARG, "{order} is neither MPI_ORDER_C nor MPI_ORDER_FORTRAN")),
    }
}

pub fn type_create_subarray<N: Int>(
    ndims: i32,
    sizes: In<N>,
    subsizes: In<N>,
    starts: In<N>,
    order: i32,
    oldtype: Datatype,
    newtype: Out<Datatype>,
) -> Result {
    let n = ndims.natural("the number of dimensions")?;
    let layout = oldtype.layout()?.subarray(
        &sizes.counts(n)?,
        &subsizes.counts(n)?,
        &starts.counts(n)?,
        storage_order(order)?,
    )?;
    let recipe = Recipe::new(MPI_COMBINER_SUBARRAY).integers(&[ndims]).counts(sizes.slice(n)?);
    let recipe = recipe.counts(subsizes.slice(n)?).counts(starts.slice(n)?).integers(&[order]);
    newtype.create(recipe.make(&[oldtype], layout)?)
}

/// The standard ABI spends a valid block length on its default. A front end for another ABI passes this for that length.
const LENGTH_OF_DEFAULT: i32 = i32::MIN + MPI_DISTRIBUTE_DFLT_DARG;

fn distribution((&kind, &block): (&i32, &i32)) -> Result<Distribution> {
    let length = if block == LENGTH_OF_DEFAULT { MPI_DISTRIBUTE_DFLT_DARG } else { block };
    let block = || (block != MPI_DISTRIBUTE_DFLT_DARG).then(|| length.natural("a block length")).transpose();
    match kind {
        MPI_DISTRIBUTE_NONE => Ok(Distribution::None),
        MPI_DISTRIBUTE_BLOCK => Ok(Distribution::Block(block()?)),
        MPI_DISTRIBUTE_CYCLIC => Ok(Distribution::Cyclic(block()?)),
        _ => Err(failure!(MPI_ERR_ARG, "{kind} is not a distribution")),
    }
}

pub fn type_create_darray<N: Int>(
    size: i32,
    rank: i32,
    ndims: i32,
    gsizes: In<N>,
    distribs: In<i32>,
    dargs: In<i32>,
    psizes: In<i32>,
    order: i32,
    oldtype: Datatype,
    newtype: Out<Datatype>,
) -> Result {
    let n = ndims.natural("the number of dimensions")?;
    let (distribs, dargs) = (distribs.slice(n)?, dargs.slice(n)?);
    let dealt = distribs.iter().zip(dargs).map(distribution).collect::<Result<Vec<_>>>()?;
    let (ranks, own) = (size.natural("the size")?, rank.natural("the rank")?);
    let layout =
        oldtype.layout()?.darray(ranks, own, &gsizes.counts(n)?, &dealt, &psizes.counts(n)?, storage_order(order)?)?;
    let recipe = Recipe::new(MPI_COMBINER_DARRAY).integers(&[size, rank, ndims]).counts(gsizes.slice(n)?);
    let recipe = recipe.integers(distribs).integers(dargs).integers(psizes.slice(n)?).integers(&[order]);
    newtype.create(recipe.make(&[oldtype], layout)?)
}

pub fn type_create_resized<W: Int>(oldtype: Datatype, lb: W, extent: W, newtype: Out<Datatype>) -> Result {
    let layout = oldtype.layout()?.resized(offset(lb), offset(extent))?;
    newtype.create(Recipe::new(MPI_COMBINER_RESIZED).widths(&[lb, extent]).make(&[oldtype], layout)?)
}

pub fn type_dup(oldtype: Datatype, newtype: Out<Datatype>) -> Result {
    let copy = Recipe::new(MPI_COMBINER_DUP).make(&[oldtype], oldtype.layout()?.clone())?;
    copy.committed.store(oldtype.committed().is_ok(), Relaxed);
    let copy = Shared::new(copy);
    newtype.set(MPI_DATATYPE_NULL)?;
    attributes::copy(oldtype, copy.handle())?;
    newtype.set(copy.into_handle())
}

pub fn type_commit(datatype: InOut<Datatype>) -> Result {
    datatype.get()?.get()?.committed.store(true, Relaxed);
    Ok(())
}

pub fn type_free(datatype: InOut<Datatype>) -> Result {
    ensure!(!datatype.get()?.get()?.is_predefined(), MPI_ERR_TYPE, "a predefined datatype cannot be freed");
    attributes::delete_all(datatype.get()?)?;
    datatype.free()
}

pub fn type_size<N: Int>(datatype: Datatype, size: Out<N>) -> Result {
    size.set(N::or_undefined(Some(datatype.layout()?.size())))
}

pub fn type_size_x(datatype: Datatype, size: Out<i64>) -> Result {
    type_size(datatype, size)
}

pub fn type_get_extent<W: Int>(datatype: Datatype, lb: Out<W>, extent: Out<W>) -> Result {
    lb.set(W::fit(datatype.layout()?.lower_bound())?)?;
    extent.set(W::fit(datatype.layout()?.extent())?)
}

pub fn type_get_extent_x(datatype: Datatype, lb: Out<i64>, extent: Out<i64>) -> Result {
    type_get_extent(datatype, lb, extent)
}

pub fn type_get_true_extent<W: Int>(datatype: Datatype, true_lb: Out<W>, true_extent: Out<W>) -> Result {
    let span = datatype.layout()?.span(1);
    true_lb.set(W::fit(span.start)?)?;
    true_extent.set(W::fit(span.len())?)
}

pub fn type_get_true_extent_x(datatype: Datatype, true_lb: Out<i64>, true_extent: Out<i64>) -> Result {
    type_get_true_extent(datatype, true_lb, true_extent)
}

fn recipe<'call>(datatype: Datatype, large: bool) -> Result<&'call Recipe> {
    let recipe = &datatype.get()?.definition.recipe;
    let fits = large || recipe.large_counts.is_empty();
    ensure!(fits, MPI_ERR_TYPE, "the datatype was made with large counts: use the _c form of this call");
    Ok(recipe)
}

pub fn type_get_envelope(
    datatype: Datatype,
    num_integers: Out<i32>,
    num_addresses: Out<i32>,
    num_datatypes: Out<i32>,
    combiner: Out<i32>,
) -> Result {
    let recipe = recipe(datatype, false)?;
    num_integers.set(Int::fit(recipe.integers.len())?)?;
    num_addresses.set(Int::fit(recipe.addresses.len())?)?;
    num_datatypes.set(Int::fit(recipe.datatypes.len())?)?;
    combiner.set(recipe.combiner)
}

pub fn type_get_envelope_c(
    datatype: Datatype,
    num_integers: Out<i64>,
    num_addresses: Out<i64>,
    num_large_counts: Out<i64>,
    num_datatypes: Out<i64>,
    combiner: Out<i32>,
) -> Result {
    let recipe = recipe(datatype, true)?;
    num_integers.set(recipe.integers.len() as i64)?;
    num_addresses.set(recipe.addresses.len() as i64)?;
    num_large_counts.set(recipe.large_counts.len() as i64)?;
    num_datatypes.set(recipe.datatypes.len() as i64)?;
    combiner.set(recipe.combiner)
}

pub fn type_get_contents(
    datatype: Datatype,
    max_integers: i32,
    max_addresses: i32,
    max_datatypes: i32,
    integers: Out<i32>,
    addresses: Out<isize>,
    datatypes: Out<Datatype>,
) -> Result {
    recipe(datatype, false)?;
    let [max_integers, max_addresses, max_datatypes] = [max_integers, max_addresses, max_datatypes].map(i64::from);
    type_get_contents_c(
        datatype,
        max_integers,
        max_addresses,
        0,
        max_datatypes,
        integers,
        addresses,
        Out::at(0),
        datatypes,
    )
}

pub fn type_get_contents_c(
    datatype: Datatype,
    max_integers: i64,
    max_addresses: i64,
    max_large_counts: i64,
    max_datatypes: i64,
    integers: Out<i32>,
    addresses: Out<isize>,
    large_counts: Out<i64>,
    datatypes: Out<Datatype>,
) -> Result {
    let recipe = recipe(datatype, true)?;
    ensure!(recipe.combiner != MPI_COMBINER_NAMED, MPI_ERR_TYPE, "a named datatype has no contents");
    for (what, room, needed) in [
        ("integers", max_integers, recipe.integers.len()),
        ("addresses", max_addresses, recipe.addresses.len()),
        ("large counts", max_large_counts, recipe.large_counts.len()),
        ("datatypes", max_datatypes, recipe.datatypes.len()),
    ] {
        ensure!(room >= needed as i64, MPI_ERR_ARG, "the datatype has {needed} {what}, but there is room for {room}");
    }
    integers.fill(recipe.integers.iter().copied())?;
    addresses.fill(recipe.addresses.iter().copied())?;
    large_counts.fill(recipe.large_counts.iter().copied())?;
    datatypes.fill(recipe.datatypes.iter().map(Ingredient::give))
}

/// Gives a datatype for the first of `kinds` (precision, range, type) that suffices. Equal arguments give equal handles.
fn fortran_kind(combiner: i32, arguments: &[i32], kinds: &[(i32, i32, Datatype)], newtype: Out<Datatype>) -> Result {
    static MADE: Mutex<BTreeMap<(i32, Vec<i32>), Datatype>> = Mutex::new(BTreeMap::new());
    let (range, precision) =
        (arguments[arguments.len() - 1], if let [precision, _] = *arguments { precision } else { 0 });
    let stated = arguments.iter().any(|&argument| argument != MPI_UNDEFINED);
    let Some((.., kind)) = kinds.iter().find(|kind| stated && precision <= kind.0 && range <= kind.1) else {
        return Err(failure!(MPI_ERR_ARG, "no Fortran kind has the precision and range {arguments:?}"));
    };
    let object = Recipe::new(combiner).integers(arguments).make(&[], kind.layout()?.clone())?;
    newtype.set(*lock(&MADE).entry((combiner, arguments.to_vec())).or_insert_with(|| Datatype::new(object)))
}

/// The decimal digits of Fortran's `REAL(10)`, where there is one.
const EXTENDED: i32 = if cfg!(target_arch = "x86_64") { 18 } else { 0 };

pub fn type_create_f90_integer(r: i32, newtype: Out<Datatype>) -> Result {
    let kinds = [
        (0, 2, MPI_INTEGER1),
        (0, 4, MPI_INTEGER2),
        (0, 9, MPI_INTEGER4),
        (0, 18, MPI_INTEGER8),
        (0, 38, MPI_INTEGER16),
    ];
    fortran_kind(MPI_COMBINER_F90_INTEGER, &[r], &kinds, newtype)
}

pub fn type_create_f90_real(p: i32, r: i32, newtype: Out<Datatype>) -> Result {
    let kinds = [(6, 37, MPI_REAL4), (15, 307, MPI_REAL8), (EXTENDED, 4931, MPI_LONG_DOUBLE), (33, 4931, MPI_REAL16)];
    fortran_kind(MPI_COMBINER_F90_REAL, &[p, r], &kinds, newtype)
}

pub fn type_create_f90_complex(p: i32, r: i32, newtype: Out<Datatype>) -> Result {
    let extended = (EXTENDED, 4931, MPI_C_LONG_DOUBLE_COMPLEX);
    let kinds = [(6, 37, MPI_COMPLEX8), (15, 307, MPI_COMPLEX16), extended, (33, 4931, MPI_COMPLEX32)];
    fortran_kind(MPI_COMBINER_F90_COMPLEX, &[p, r], &kinds, newtype)
}

pub fn type_match_size(typeclass: i32, size: i32, datatype: Out<Datatype>) -> Result {
    let class: &[Datatype] = match typeclass {
        MPI_TYPECLASS_INTEGER => &[MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8, MPI_INTEGER16],
        MPI_TYPECLASS_REAL => &[MPI_REAL2, MPI_REAL4, MPI_REAL8, MPI_REAL16],
        MPI_TYPECLASS_COMPLEX => &[MPI_COMPLEX4, MPI_COMPLEX8, MPI_COMPLEX16, MPI_COMPLEX32],
        MPIX_TYPECLASS_LOGICAL => &[MPI_LOGICAL1, MPI_LOGICAL2, MPI_LOGICAL4, MPI_LOGICAL8, MPI_LOGICAL16],
        _ => &[],
    };
    let found = class.iter().find(|kind| kind.plain_bytes(1) == Some(size as usize));
    datatype.set(*found.ok_or_else(|| failure!(MPI_ERR_ARG, "the type class {typeclass} has no type of {size} bytes"))?)
}

/// Gives a named pair, or the null datatype.
pub fn type_get_value_index(value_type: Datatype, index_type: Datatype, pair_type: Out<Datatype>) -> Result {
    value_type.get().and(index_type.get())?;
    let pairs = [
        (MPI_FLOAT, MPI_INT, MPI_FLOAT_INT),
        (MPI_DOUBLE, MPI_INT, MPI_DOUBLE_INT),
        (MPI_LONG, MPI_INT, MPI_LONG_INT),
        (MPI_INT, MPI_INT, MPI_2INT),
        (MPI_SHORT, MPI_INT, MPI_SHORT_INT),
        (MPI_LONG_DOUBLE, MPI_INT, MPI_LONG_DOUBLE_INT),
        (MPI_REAL, MPI_REAL, MPI_2REAL),
        (MPI_DOUBLE_PRECISION, MPI_DOUBLE_PRECISION, MPI_2DOUBLE_PRECISION),
        (MPI_INTEGER, MPI_INTEGER, MPI_2INTEGER),
    ];
    let found = pairs.iter().find(|pair| (pair.0, pair.1) == (value_type, index_type));
    pair_type.set(found.map_or(MPI_DATATYPE_NULL, |pair| pair.2))
}

pub fn get_address(location: Input, address: Out<isize>) -> Result {
    address.set(location.0.expose_provenance() as isize)
}

pub fn aint_add(base: isize, disp: isize) -> isize {
    base.wrapping_add(disp)
}

pub fn aint_diff(addr1: isize, addr2: isize) -> isize {
    addr1.wrapping_sub(addr2)
}
