//! A datatype as it lies in a file whose representation has other sizes than memory (MPI 5.0, section 14.5.1).
//!
//! The type is built again from its recipe. Displacements in elements follow the new sizes, and those in bytes stay.

use std::{collections::HashMap, sync::Arc};

use super::datatype::{Definition, Ingredient, Recipe};
use crate::{
    datatype::{Distribution, Order},
    mpi::prelude::*,
};

/// The layout of `datatype`, if each predefined type takes the bytes that `size_of` gives.
pub fn rescale(datatype: Datatype, size_of: impl Fn(Datatype) -> Result<usize>) -> Result<Layout> {
    let mut built = HashMap::<*const Definition, Layout>::new();
    let layout_of = |ingredient: &Ingredient, built: &HashMap<_, Layout>| match ingredient {
        Ingredient::Predefined(handle) => Ok(Layout::bytes().repeated(size_of(*handle)?)?),
        Ingredient::Derived(definition) => Ok(built[&Arc::as_ptr(definition)].clone()),
    };
    // Types nest too deeply for a recursion.
    let whole = Ingredient::of(datatype)?;
    let mut waiting = vec![&whole];
    while let Some(ingredient) = waiting.pop() {
        let is_missing =
            |part: &&Ingredient| matches!(part, Ingredient::Derived(it) if !built.contains_key(&Arc::as_ptr(it)));
        let (Ingredient::Derived(definition), true) = (ingredient, is_missing(&ingredient)) else { continue };
        let parts = &definition.recipe.datatypes;
        if parts.iter().any(|part| is_missing(&part)) {
            waiting.extend([ingredient].into_iter().chain(parts));
        } else {
            let parts = parts.iter().map(|part| layout_of(part, &built)).collect::<Result<Vec<_>>>()?;
            built.insert(Arc::as_ptr(definition), build(&definition.recipe, &parts)?);
        }
    }
    layout_of(&whole, &built)
}

/// Reads the arguments of a recipe in the order in which its constructor took them, and has checked them.
struct Arguments<'a> {
    recipe: &'a Recipe,
    integers: usize,
    addresses: usize,
    large_counts: usize,
}

fn take<T: Int>(values: &[T], next: &mut usize, count: usize) -> Vec<isize> {
    *next += count;
    values[*next - count..*next].iter().map(|value| value.wide() as isize).collect()
}

impl Arguments<'_> {
    fn integers(&mut self, count: usize) -> Vec<isize> {
        take(&self.recipe.integers, &mut self.integers, count)
    }

    /// See [`Recipe::counts`].
    fn counts(&mut self, count: usize) -> Vec<isize> {
        match self.recipe.large_counts.is_empty() {
            true => self.integers(count),
            false => take(&self.recipe.large_counts, &mut self.large_counts, count),
        }
    }

    fn lengths(&mut self, count: usize) -> Vec<usize> {
        self.counts(count).into_iter().map(|length| length as usize).collect()
    }

    fn length(&mut self) -> usize {
        self.lengths(1)[0]
    }

    /// See [`Recipe::widths`].
    fn widths(&mut self, count: usize) -> Vec<isize> {
        match self.recipe.large_counts.is_empty() {
            true => take(&self.recipe.addresses, &mut self.addresses, count),
            false => self.counts(count),
        }
    }

    fn order(&mut self) -> Order {
        if self.integers(1)[0] == MPI_ORDER_C as isize { Order::C } else { Order::Fortran }
    }
}

fn distribution((kind, block): (isize, isize)) -> Distribution {
    let block = (block != MPI_DISTRIBUTE_DFLT_DARG as isize).then_some(block as usize);
    match kind as i32 {
        MPI_DISTRIBUTE_BLOCK => Distribution::Block(block),
        MPI_DISTRIBUTE_CYCLIC => Distribution::Cyclic(block),
        _ => Distribution::None,
    }
}

fn build(recipe: &Recipe, parts: &[Layout]) -> Result<Layout> {
    let (mut it, old) = (Arguments { recipe, integers: 0, addresses: 0, large_counts: 0 }, parts.first());
    let old = old.unwrap_or(Layout::bytes());
    Ok(match recipe.combiner {
        MPI_COMBINER_DUP => old.clone(),
        MPI_COMBINER_CONTIGUOUS => old.repeated(it.length())?,
        MPI_COMBINER_VECTOR => old.vector(it.length(), it.length(), it.counts(1)[0])?,
        MPI_COMBINER_HVECTOR => old.hvector(it.length(), it.length(), it.widths(1)[0])?,
        MPI_COMBINER_RESIZED => old.resized(it.widths(1)[0], it.widths(1)[0])?,
        MPI_COMBINER_INDEXED | MPI_COMBINER_INDEXED_BLOCK | MPI_COMBINER_HINDEXED | MPI_COMBINER_HINDEXED_BLOCK => {
            let count = it.length();
            let blocks = match recipe.combiner {
                MPI_COMBINER_INDEXED | MPI_COMBINER_HINDEXED => it.lengths(count),
                _ => vec![it.length(); count],
            };
            match recipe.combiner {
                MPI_COMBINER_INDEXED | MPI_COMBINER_INDEXED_BLOCK => {
                    old.indexed(blocks.into_iter().zip(it.counts(count)))
                }
                _ => old.hindexed(blocks.into_iter().zip(it.widths(count))),
            }?
        }
        MPI_COMBINER_STRUCT => {
            let count = it.length();
            let (blocks, displacements) = (it.lengths(count), it.widths(count));
            Layout::structure((0..count).map(|field| (blocks[field], displacements[field], &parts[field])))?
        }
        MPI_COMBINER_SUBARRAY => {
            let count = it.integers(1)[0] as usize;
            old.subarray(&it.lengths(count), &it.lengths(count), &it.lengths(count), it.order())?
        }
        MPI_COMBINER_DARRAY => {
            let [size, rank, count] = [(); 3].map(|()| it.integers(1)[0] as usize);
            let sizes = it.lengths(count);
            let dealt = Vec::from_iter(it.integers(count).into_iter().zip(it.integers(count)).map(distribution));
            let grid = Vec::from_iter(it.integers(count).into_iter().map(|side| side as usize));
            old.darray(size, rank, &sizes, &dealt, &grid, it.order())?
        }
        other => return Err(failure!(MPI_ERR_TYPE, "a datatype with the combiner {other} cannot be converted")),
    })
}
