//! Grids and graphs of ranks (MPI 5.0, chapter 8).

mod cartesian;
mod graph;

pub use cartesian::{Axis, Cartesian, dims_create};
pub(super) use graph::check_ranks;
pub use graph::{Adjacency, Edge, Graph, Neighbour};

use crate::collective::Neighbourhood;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    Cartesian(Cartesian),
    Graph(Graph),
    Distributed(Adjacency),
}

impl Topology {
    /// The neighbours of `rank`, which is this process's own in a distributed graph.
    pub(super) fn neighbours(&self, rank: usize) -> Neighbourhood {
        let ranks = |ends: &[Neighbour]| ends.iter().map(|end| end.rank).collect();
        let both = |ranks: Vec<_>| (ranks.clone(), ranks);
        let (sources, destinations) = match self {
            Self::Cartesian(grid) => both((0..grid.axes().len()).flat_map(|axis| grid.around(rank, axis, 1)).collect()),
            Self::Graph(graph) => both(graph.edges_of(rank).iter().copied().map(Some).collect()),
            Self::Distributed(own) => (ranks(&own.sources), ranks(&own.destinations)),
        };
        Neighbourhood { sources, destinations, cartesian: matches!(self, Self::Cartesian(_)) }
    }
}
