//! Topologies.
//!
//! No constructor reorders ranks.

use crate::comm::{self, Adjacency, Axis, Cartesian, Edge, Graph, Neighbour, Topology};

use super::groups::{index, indices};
use crate::mpi::prelude::*;

/// Writes as many of `values` as there is room for.
fn give(out: Out<i32>, room: i32, values: impl IntoIterator<Item = usize>) -> Result {
    out.fill(values.into_iter().take(room.natural("the length of the array")?).map(|value| value as i32))
}

fn lengths(ndims: i32, dims: In<i32>) -> Result<Vec<usize>> {
    ensure!(ndims >= 0, MPI_ERR_DIMS, "the number of dimensions is negative: {ndims}");
    dims.counts(ndims as usize).map_err(|failure| failure.with_code(MPI_ERR_DIMS))
}

fn axes(ndims: i32, dims: In<i32>, periods: In<i32>) -> Result<Vec<Axis>> {
    let lengths = lengths(ndims, dims)?;
    let periods = periods.slice(lengths.len())?;
    Ok(lengths.into_iter().zip(periods).map(|(length, &periodic)| Axis { length, periodic: periodic != 0 }).collect())
}

/// The rank of this process in a topology of `size` nodes, or `MPI_UNDEFINED` if it is left out.
fn place(comm: &comm::Comm, size: usize) -> i32 {
    Int::or_undefined((comm.rank() < size).then(|| comm.rank()))
}

pub fn topo_test(comm: Comm, status: Out<i32>) -> Result {
    status.set(match comm.comm()?.topology() {
        Some(Topology::Cartesian(_)) => MPI_CART,
        Some(Topology::Graph(_)) => MPI_GRAPH,
        Some(Topology::Distributed(_)) => MPI_DIST_GRAPH,
        None => MPI_UNDEFINED,
    })
}

pub fn dims_create(nnodes: i32, ndims: i32, dims: InOut<i32>) -> Result {
    let mut lengths = lengths(ndims, dims.input())?;
    comm::dims_create(nnodes.natural("the number of nodes")?, &mut lengths)?;
    give(dims, ndims, lengths)
}

pub fn cart_create(
    comm_old: Comm,
    ndims: i32,
    dims: In<i32>,
    periods: In<i32>,
    _reorder: i32,
    comm_cart: Out<Comm>,
) -> Result {
    comm_cart.set(MPI_COMM_NULL)?;
    comm_old.give(comm_old.comm()?.cartesian(&axes(ndims, dims, periods)?)?, comm_cart)
}

pub fn cart_map(comm: Comm, ndims: i32, dims: In<i32>, periods: In<i32>, newrank: Out<i32>) -> Result {
    let comm = comm.comm()?;
    newrank.set(place(comm, Cartesian::new(&axes(ndims, dims, periods)?, comm.group().size())?.size()))
}

pub fn cart_sub(comm: Comm, remain_dims: In<i32>, newcomm: Out<Comm>) -> Result {
    let remain = remain_dims.slice(comm.comm()?.as_cartesian()?.axes().len())?;
    comm.give(comm.comm()?.cartesian_sub(&remain.iter().map(|&keep| keep != 0).collect::<Vec<_>>())?, newcomm)
}

pub fn cartdim_get(comm: Comm, ndims: Out<i32>) -> Result {
    ndims.set(comm.comm()?.as_cartesian()?.axes().len() as i32)
}

pub fn cart_get(comm: Comm, maxdims: i32, dims: Out<i32>, periods: Out<i32>, coords: Out<i32>) -> Result {
    let axes = comm.comm()?.as_cartesian()?.axes();
    give(dims, maxdims, axes.iter().map(|axis| axis.length))?;
    give(periods, maxdims, axes.iter().map(|axis| axis.periodic.into()))?;
    cart_coords(comm, comm.comm()?.rank() as i32, maxdims, coords)
}

pub fn cart_coords(comm: Comm, rank: i32, maxdims: i32, coords: Out<i32>) -> Result {
    give(coords, maxdims, comm.comm()?.as_cartesian()?.coordinates(index(rank)?)?)
}

pub fn cart_rank(comm: Comm, coords: In<i32>, rank: Out<i32>) -> Result {
    let grid = comm.comm()?.as_cartesian()?;
    rank.set(grid.rank(&coords.offsets(grid.axes().len())?)? as i32)
}

pub fn cart_shift(comm: Comm, direction: i32, disp: i32, rank_source: Out<i32>, rank_dest: Out<i32>) -> Result {
    let comm = comm.comm()?;
    let ends = comm.as_cartesian()?.shift(comm.rank(), direction as usize, disp as isize)?;
    let [source, dest] = ends.map(|end| end.map_or(MPI_PROC_NULL, |rank| rank as i32));
    rank_source.set(source).and(rank_dest.set(dest))
}

/// The end of each node's edges, and the edges.
fn graph(nnodes: i32, index: In<i32>, edges: In<i32>) -> Result<(Vec<usize>, Vec<usize>)> {
    let ends = index.counts(nnodes.natural("the number of nodes")?)?;
    let edges = indices(ends.last().map_or(0, |&end| end as i32), edges)?;
    Ok((ends, edges))
}

pub fn graph_create(
    comm_old: Comm,
    nnodes: i32,
    index: In<i32>,
    edges: In<i32>,
    _reorder: i32,
    comm_graph: Out<Comm>,
) -> Result {
    let (ends, edges) = graph(nnodes, index, edges)?;
    comm_old.give(comm_old.comm()?.graph(&ends, &edges)?, comm_graph)
}

pub fn graph_map(comm: Comm, nnodes: i32, index: In<i32>, edges: In<i32>, newrank: Out<i32>) -> Result {
    let (comm, (ends, edges)) = (comm.comm()?, graph(nnodes, index, edges)?);
    newrank.set(place(comm, Graph::new(&ends, &edges, comm.group().size())?.size()))
}

pub fn graphdims_get(comm: Comm, nnodes: Out<i32>, nedges: Out<i32>) -> Result {
    let graph = comm.comm()?.as_graph()?;
    nnodes.set(graph.size() as i32).and(nedges.set(graph.edges().len() as i32))
}

pub fn graph_get(comm: Comm, maxindex: i32, maxedges: i32, index: Out<i32>, edges: Out<i32>) -> Result {
    let graph = comm.comm()?.as_graph()?;
    give(index, maxindex, graph.ends().iter().copied())?;
    give(edges, maxedges, graph.edges().iter().copied())
}

pub fn graph_neighbors_count(comm: Comm, rank: i32, nneighbors: Out<i32>) -> Result {
    nneighbors.set(comm.comm()?.as_graph()?.neighbours(index(rank)?)?.len() as i32)
}

pub fn graph_neighbors(comm: Comm, rank: i32, maxneighbors: i32, neighbors: Out<i32>) -> Result {
    give(neighbors, maxneighbors, comm.comm()?.as_graph()?.neighbours(index(rank)?)?.iter().copied())
}

fn is_weighted(weights: In<i32>) -> bool {
    weights.address() != MPI_UNWEIGHTED.address()
}

/// The ends of edges in a distributed graph, where `MPI_PROC_NULL` stands for a missing neighbour.
fn ends(count: i32, ranks: In<i32>) -> Result<Vec<Option<usize>>> {
    let ranks = ranks.slice(count.natural("the number of ranks")?)?;
    ranks.iter().map(|&rank| (rank != MPI_PROC_NULL).then(|| index(rank)).transpose()).collect()
}

fn neighbours(degree: i32, ranks: In<i32>, weights: In<i32>) -> Result<Vec<Neighbour>> {
    let ranks = ends(degree, ranks)?;
    let missing = weights.address() == MPI_WEIGHTS_EMPTY.address() && degree > 0;
    ensure!(!missing, MPI_ERR_ARG, "MPI_WEIGHTS_EMPTY is for a rank without edges, but this has {degree}");
    let weight = |at: usize| if is_weighted(weights) { weights.slice(at + 1)?[at].natural("a weight") } else { Ok(1) };
    ranks.into_iter().enumerate().map(|(at, rank)| Ok(Neighbour { rank, weight: weight(at)? as u32 })).collect()
}

pub fn dist_graph_create_adjacent(
    comm_old: Comm,
    indegree: i32,
    sources: In<i32>,
    sourceweights: In<i32>,
    outdegree: i32,
    destinations: In<i32>,
    destweights: In<i32>,
    info: Info,
    _reorder: i32,
    comm_dist_graph: Out<Comm>,
) -> Result {
    info.hints()?;
    let adjacency = Adjacency {
        sources: neighbours(indegree, sources, sourceweights)?,
        destinations: neighbours(outdegree, destinations, destweights)?,
        weighted: is_weighted(sourceweights) && is_weighted(destweights),
    };
    comm_old.give(comm_old.comm()?.adjacent_graph(adjacency)?, comm_dist_graph)
}

pub fn dist_graph_create(
    comm_old: Comm,
    n: i32,
    sources: In<i32>,
    degrees: In<i32>,
    destinations: In<i32>,
    weights: In<i32>,
    info: Info,
    _reorder: i32,
    comm_dist_graph: Out<Comm>,
) -> Result {
    info.hints()?;
    let sources = ends(n, sources)?;
    let degrees = degrees.counts(sources.len())?;
    let ends = neighbours(Int::fit(degrees.iter().sum::<usize>())?, destinations, weights)?;
    let starts = sources.into_iter().zip(degrees).flat_map(|(source, degree)| std::iter::repeat_n(source, degree));
    let edges: Vec<_> =
        starts.zip(ends).map(|(source, end)| Edge { source, destination: end.rank, weight: end.weight }).collect();
    comm_old.give(comm_old.comm()?.distributed_graph(&edges, is_weighted(weights))?, comm_dist_graph)
}

pub fn dist_graph_neighbors_count(comm: Comm, indegree: Out<i32>, outdegree: Out<i32>, weighted: Out<i32>) -> Result {
    let graph = comm.comm()?.as_adjacency()?;
    indegree.set(graph.sources.len() as i32)?;
    outdegree.set(graph.destinations.len() as i32)?;
    weighted.set(graph.weighted.into())
}

pub fn dist_graph_neighbors(
    comm: Comm,
    maxindegree: i32,
    sources: Out<i32>,
    sourceweights: Out<i32>,
    maxoutdegree: i32,
    destinations: Out<i32>,
    destweights: Out<i32>,
) -> Result {
    let graph = comm.comm()?.as_adjacency()?;
    for (list, room, ranks, weights) in [
        (&graph.sources, maxindegree, sources, sourceweights),
        (&graph.destinations, maxoutdegree, destinations, destweights),
    ] {
        let numbers = list.iter().map(|neighbour| neighbour.rank.map_or(MPI_PROC_NULL, |rank| rank as i32));
        ranks.fill(numbers.take(room.natural("the length of the array")?))?;
        if graph.weighted && weights.address() > MPI_WEIGHTS_EMPTY.address() {
            give(weights, room, list.iter().map(|neighbour| neighbour.weight as usize))?;
        }
    }
    Ok(())
}
