//! Grids and graphs on a communicator (MPI 5.0, chapter 8). Ranks keep their order.

mod cartesian;
mod graph;

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
pub use cartesian::{Axis, Cartesian, dims_create};
use graph::check_ranks;
pub use graph::{Adjacency, Edge, Graph, Neighbour};

use super::Comm;
use crate::error::error;
use crate::group::Group;
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    Cartesian(Cartesian),
    Graph(Graph),
    Distributed(Adjacency),
}

/// Whom the blocks of a neighbourhood collective come from and go to. `None` is no rank, as beyond the edge of a grid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Neighbours {
    pub sources: Vec<Option<usize>>,
    pub destinations: Vec<Option<usize>>,
    /// Each axis has the neighbour before and then the one after, so what is sent as block `i` arrives as block `i ^ 1`.
    /// In a graph, several blocks between two ranks keep their order.
    pub cartesian: bool,
}

/// A topology, and this rank's place in it.
pub(super) struct Placed {
    topology: Topology,
    neighbours: Neighbours,
}

/// One end of an edge, on its way to the rank at that end.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct End {
    owner: u32,
    /// [`NO_RANK`] or a rank.
    other: u32,
    weight: u32,
    is_source: u32,
}

const NO_RANK: u32 = u32::MAX;

impl Comm {
    /// The first ranks as a grid. The ranks that are left over get nothing.
    pub fn cartesian(&self, axes: &[Axis]) -> Result<Option<Self>> {
        let grid = Cartesian::new(axes, self.size())?;
        self.arrange(0..grid.size(), Topology::Cartesian(grid))
    }

    /// The grid of the kept axes that holds this rank.
    pub fn cartesian_sub(&self, keep: &[bool]) -> Result<Self> {
        let (grid, ranks) = self.as_cartesian()?.slice(self.rank, keep)?;
        Ok(self.arrange(ranks, Topology::Cartesian(grid))?.expect("a rank is in its own slice of a grid"))
    }

    /// The first ranks as a graph, as [`Graph::new`] takes it. The ranks that are left over get nothing.
    pub fn graph(&self, ends: &[usize], edges: &[usize]) -> Result<Option<Self>> {
        let graph = Graph::new(ends, edges, self.size())?;
        self.arrange(0..graph.size(), Topology::Graph(graph))
    }

    /// The graph in which each rank names its own edges.
    pub fn adjacent_graph(&self, adjacency: Adjacency) -> Result<Self> {
        self.check_intra("a topology")?;
        check_ranks(adjacency.sources.iter().chain(&adjacency.destinations).filter_map(|end| end.rank), self.size())?;
        Ok(self.dup()?.placed(Topology::Distributed(adjacency)))
    }

    /// The graph of the edges that the ranks name between them.
    pub fn distributed_graph(&self, edges: &[Edge], weighted: bool) -> Result<Self> {
        self.check_intra("a topology")?;
        check_ranks(edges.iter().flat_map(|edge| [edge.source, edge.destination]).flatten(), self.size())?;
        let number = |rank: Option<usize>| rank.map_or(NO_RANK, |rank| rank as u32);
        let ends = edges.iter().flat_map(|&Edge { source, destination, weight }| {
            let (source, destination) = (number(source), number(destination));
            [
                End { owner: source, other: destination, weight, is_source: 1 },
                End { owner: destination, other: source, weight, is_source: 0 },
            ]
        });
        let ends = ends.filter(|end| end.owner != NO_RANK).collect();
        let mut ends = self.founders(&self.group).route(ends, |end| end.owner as usize)?;
        // Both ranks of several edges then list them in the same order.
        ends.sort_unstable_by_key(|end| (end.other, end.weight));
        let far_ends = |is_source| {
            let ends = ends.iter().filter(|end| end.is_source == is_source);
            ends.map(|end| Neighbour { rank: (end.other != NO_RANK).then_some(end.other as usize), weight: end.weight })
                .collect()
        };
        self.adjacent_graph(Adjacency { sources: far_ends(0), destinations: far_ends(1), weighted })
    }

    fn arrange(&self, positions: impl IntoIterator<Item = usize>, topology: Topology) -> Result<Option<Self>> {
        self.check_intra("a topology")?;
        let group: Group = positions.into_iter().map(|position| self.group.member(position)).collect();
        Ok(self.create(&group)?.map(|comm| comm.placed(topology)))
    }

    fn placed(mut self, topology: Topology) -> Self {
        let ranks = |ends: &[Neighbour]| ends.iter().map(|end| end.rank).collect();
        let both = |ranks: Vec<_>| (ranks.clone(), ranks);
        let (sources, destinations) = match &topology {
            Topology::Cartesian(grid) => {
                both((0..grid.axes().len()).flat_map(|axis| grid.around(self.rank, axis, 1)).collect())
            }
            Topology::Graph(graph) => both(graph.edges_of(self.rank).iter().copied().map(Some).collect()),
            Topology::Distributed(own) => (ranks(&own.sources), ranks(&own.destinations)),
        };
        let neighbours = Neighbours { sources, destinations, cartesian: matches!(topology, Topology::Cartesian(_)) };
        self.topology = Some(Arc::new(Placed { topology, neighbours }));
        self
    }

    pub fn topology(&self) -> Option<&Topology> {
        self.topology.as_ref().map(|placed| &placed.topology)
    }

    pub fn neighbours(&self) -> Result<&Neighbours> {
        self.topology.as_ref().map(|placed| &placed.neighbours).ok_or_else(|| lacks("a"))
    }

    pub fn as_cartesian(&self) -> Result<&Cartesian> {
        if let Some(Topology::Cartesian(grid)) = self.topology() { Ok(grid) } else { Err(lacks("a Cartesian")) }
    }

    pub fn as_graph(&self) -> Result<&Graph> {
        if let Some(Topology::Graph(graph)) = self.topology() { Ok(graph) } else { Err(lacks("a graph")) }
    }

    pub fn as_adjacency(&self) -> Result<&Adjacency> {
        if let Some(Topology::Distributed(own)) = self.topology() { Ok(own) } else { Err(lacks("a distributed graph")) }
    }
}

fn lacks(kind: &str) -> Error {
    error!(Topology, "the communicator does not have {kind} topology")
}
