//! Graphs of ranks. Every rank knows all of a [`Graph`], but only its own edges of a distributed graph.

use crate::{Result, error::ensure};

/// A graph that every rank has a copy of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph {
    ends: Box<[usize]>,
    edges: Box<[usize]>,
}

impl Graph {
    /// The graph whose node `n` leads to `edges[ends[n - 1]..ends[n]]`. The nodes must fit in `ranks`.
    pub fn new(ends: &[usize], edges: &[usize], ranks: usize) -> Result<Self> {
        let nodes = ends.len();
        ensure!(nodes <= ranks, Argument, "a graph of {nodes} nodes does not fit in a communicator of {ranks}");
        ensure!(
            ends.is_sorted() && *ends.last().unwrap_or(&0) == edges.len(),
            Argument,
            "the index of a graph must rise to its number of edges, {}",
            edges.len()
        );
        check_ranks(edges.iter().copied(), nodes)?;
        Ok(Self { ends: ends.into(), edges: edges.into() })
    }

    pub fn size(&self) -> usize {
        self.ends.len()
    }

    /// MPI's `index`: where each node's edges end.
    pub fn ends(&self) -> &[usize] {
        &self.ends
    }

    pub fn edges(&self) -> &[usize] {
        &self.edges
    }

    pub fn neighbours(&self, node: usize) -> Result<&[usize]> {
        check_ranks([node], self.size())?;
        Ok(self.edges_of(node))
    }

    pub(super) fn edges_of(&self, node: usize) -> &[usize] {
        &self.edges[node.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[node]]
    }
}

/// The far end of an edge. The weight means nothing in a graph without weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neighbour {
    /// `None` is `MPI_PROC_NULL`.
    pub rank: Option<usize>,
    pub weight: u32,
}

/// An edge that any rank may declare. An end that is `None` is `MPI_PROC_NULL`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub source: Option<usize>,
    pub destination: Option<usize>,
    pub weight: u32,
}

/// One rank's edges in a distributed graph.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Adjacency {
    pub sources: Vec<Neighbour>,
    pub destinations: Vec<Neighbour>,
    pub weighted: bool,
}

pub fn check_ranks(ranks: impl IntoIterator<Item = usize>, size: usize) -> Result<()> {
    for rank in ranks {
        ensure!(rank < size, Rank, "rank {} is not in a graph of {size}", rank as isize);
    }
    Ok(())
}
