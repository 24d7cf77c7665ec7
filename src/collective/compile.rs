//! From a call to its schedule: checks the lengths and picks the algorithm.

use super::{
    algorithm::{barrier::Barrier, by_host, distribute, exchange, reduce, scan::scan},
    call::{Blocks, Call, Detail, Neighbourhood, Root},
    members::{Leader, Levels, Members},
    schedule::{Builder, Schedule, Span, bounds},
    signature::{self, Kind, Operands, Signature},
    slot,
};
use crate::{
    Result,
    datatype::{Sink, Source},
    engine::Worker,
    error::{ensure, error},
};
use std::{hash::BuildHasher, sync::Arc};

/// With fewer ranks than this, relaying blocks through other ranks saves too few steps to pay for the copies.
const FEW_RANKS: usize = 8;
/// Among this many ranks or fewer, each exchanges its part of an allgather or a reduce-scatter with every other.
const ALL_PAIRS: usize = 4;

/// For a partitioned collective, `call` is that of one of the `partitions`.
pub(super) fn compile(
    worker: &Worker,
    members: &Arc<Members>,
    call: &Call,
    partitions: Option<usize>,
) -> Result<Schedule> {
    call.check(members)?;
    let mut b = Builder::new(worker, members, call);
    let receive = Side::new(&call.receive, 1, Sink::len);
    let send = Side::new(&call.send, 1 + receive.spans.len(), Source::len);
    b.is_partition = partitions.is_some();
    if b.tuning.synchronize {
        Barrier::new(members, worker.hosts()).by_packets(&mut b, 0);
    }
    let root = match call.root {
        Root::At(root) => root,
        Root::ThisRank | Root::ProcNull => members.rank,
    };
    let mut compiler = Compiler { b, members, call, send, receive, root, is_relayed: false, counts: 0 };
    let bytes = match call.root {
        Root::ProcNull => 0,
        _ if members.remote.is_some() => compiler.between_groups()?,
        _ => compiler.within_group()?,
    };
    if call.kind == Kind::Broadcast && members.has_data_flags && (1..=slot::LONGEST).contains(&bytes) {
        compiler.b.offer_slots(bytes);
    }
    // On an intercommunicator, the other ranks of the root's group know neither the root nor the length. They exchange
    // packets only when every collective synchronizes, and then the signature must leave out what they do not know.
    let omits_details = members.remote.is_some() && compiler.b.tuning.synchronize;
    let root = Some(root).filter(|_| call.kind.is_rooted() && !omits_details);
    let mut signature = Signature::new(call.kind, root, if omits_details { 0 } else { bytes });
    signature.operands = if omits_details { Operands::default() } else { call.operands };
    (signature.form, signature.counts) = match partitions {
        Some(partitions) => (signature::PARTITIONED, partitions as u32),
        None if compiler.is_relayed => (signature::RELAYED, 0),
        None if call.has_spare_room && compiler.moves_blocks_straight() => (signature::SPARE_ROOM, 0),
        None => (0, compiler.counts),
    };
    Ok(compiler.b.finish(signature))
}

/// The buffers that a call sends from, or receives into.
struct Side {
    spans: Vec<Span>,
    is_varying: bool,
}

impl Side {
    fn new<B>(blocks: &Blocks<B>, first: usize, len: fn(&B) -> usize) -> Self {
        let spans = blocks.buffers().iter().zip(first..).map(|(it, buffer)| Span { buffer, offset: 0, len: len(it) });
        Self { spans: spans.collect(), is_varying: blocks.is_varying() }
    }

    /// The one buffer of a side whose blocks are even.
    fn whole(&self) -> Span {
        self.spans[0]
    }

    fn blocks(&self, count: usize) -> Result<Vec<Span>> {
        if self.is_varying {
            ensure!(self.spans.len() == count, Count, "{} blocks are listed for {count} ranks", self.spans.len());
            return Ok(self.spans.clone());
        }
        let (whole, block) = (self.whole(), self.block(count)?);
        Ok((0..count).map(|index| whole.part(index * block..(index + 1) * block)).collect())
    }

    /// The length of each of `count` even blocks.
    fn block(&self, count: usize) -> Result<usize> {
        let len = self.whole().len;
        ensure!(count == 0 || len.is_multiple_of(count), Count, "{len} bytes do not make {count} equal blocks");
        Ok(len.checked_div(count).unwrap_or(0))
    }
}

fn same_length(sent: usize, received: usize) -> Result<()> {
    ensure!(sent <= received, Truncated, "this rank sends itself {sent} bytes, but has room for {received}");
    ensure!(sent == received, Count, "this rank sends itself {sent} bytes, but expects {received}");
    Ok(())
}

fn digest(bounds: &[usize]) -> u32 {
    (rustc_hash::FxBuildHasher.hash_one(bounds) >> 16) as u32
}

/// Its methods return the length for the call's signature, which is 0 where the ranks need not agree on one.
struct Compiler<'a> {
    b: Builder<'a>,
    members: &'a Members,
    call: &'a Call,
    send: Side,
    receive: Side,
    root: usize,
    /// Short blocks pass through other ranks.
    is_relayed: bool,
    /// A digest of the counts that every rank knows.
    counts: u32,
}

impl Compiler<'_> {
    /// Whether each transfer is one block that goes to its place, unless the blocks are relayed.
    fn moves_blocks_straight(&self) -> bool {
        match self.call.kind {
            Kind::Allgather | Kind::Allgatherv => self.members.remote.is_some(),
            kind => kind != Kind::Broadcast && self.call.reducer.is_none(),
        }
    }

    /// Checks the block that this rank sends itself.
    fn fits(&self, sent: usize, room: usize) -> Result<()> {
        if self.call.has_spare_room && sent < room { Ok(()) } else { same_length(sent, room) }
    }

    fn within_group(&mut self) -> Result<usize> {
        match self.call.kind {
            Kind::Barrier => unreachable!("a barrier is a flag collective"),
            Kind::Broadcast => Ok(self.broadcast(self.root, self.receive.whole())),
            Kind::Gather | Kind::Gatherv => self.rooted_blocks(true),
            Kind::Scatter | Kind::Scatterv => self.rooted_blocks(false),
            Kind::Allgather | Kind::Allgatherv => self.allgather(),
            Kind::Alltoall | Kind::Alltoallv => self.alltoall(),
            Kind::ReduceScatter => self.reduce_scatter(),
            Kind::Reduce | Kind::Allreduce | Kind::Scan | Kind::ExclusiveScan => self.reduction(),
            Kind::NeighbourAllgather | Kind::NeighbourAlltoall => match &self.call.detail {
                Detail::Neighbourhood(neighbourhood) => self.neighbours(neighbourhood),
                _ => Err(error!(Topology, "a neighbourhood collective needs neighbours")),
            },
        }
    }

    /// The stages for data of this length.
    fn levels(&self, root: usize, len: usize) -> Levels {
        let leader = if len < self.b.tuning.large_from.0 { Leader::First } else { Leader::Root };
        self.b.levels(root, leader, self.call.reducer.as_ref().is_some_and(|reducer| !reducer.is_commutative()))
    }

    fn input(&self) -> Span {
        if self.call.in_place { self.receive.whole() } else { self.send.whole() }
    }

    fn broadcast(&mut self, root: usize, data: Span) -> usize {
        if data.len > 0 {
            let levels = self.levels(root, data.len);
            distribute::broadcast(&mut self.b, &levels, data, self.members.rank == root);
        }
        data.len
    }

    /// A gather or a scatter.
    fn rooted_blocks(&mut self, gathers: bool) -> Result<usize> {
        let (size, me) = (self.members.group.size(), self.members.rank);
        let (all, own) = if gathers { (&self.receive, &self.send) } else { (&self.send, &self.receive) };
        let blocks = if me == self.root { all.blocks(size)? } else { Vec::new() };
        let own = if self.call.in_place { blocks[me] } else { own.whole() };
        match blocks.get(me) {
            Some(block) if gathers => self.fits(own.len, block.len)?,
            Some(block) => self.fits(block.len, own.len)?,
            None => {}
        }
        let (b, group) = (&mut self.b, self.members.whole_group(self.root));
        let len = blocks.get(me).unwrap_or(&own).len;
        self.is_relayed = !all.is_varying && size >= FEW_RANKS && (1..=b.tuning.small_block.0).contains(&len);
        // The root copies its own block apart, because that may be shorter than the room for it.
        match (gathers, blocks.get(me)) {
            _ if !self.is_relayed => linear(b, gathers, all.is_varying, self.root, Some(own), &blocks),
            (true, Some(&block)) => {
                b.copy_into(own, block);
                distribute::gather(b, &group, block, all.whole());
            }
            (false, Some(&block)) => {
                distribute::scatter(b, &group, all.whole(), block);
                b.copy_into(block, own);
            }
            (true, None) => distribute::gather(b, &group, own, all.whole()),
            (false, None) => distribute::scatter(b, &group, all.whole(), own),
        }
        Ok(if all.is_varying { 0 } else { len })
    }

    fn allgather(&mut self) -> Result<usize> {
        let (size, me) = (self.members.group.size(), self.members.rank);
        let blocks = self.receive.blocks(size)?;
        let mut own = if self.call.in_place { blocks[me] } else { self.send.whole() };
        self.fits(own.len, blocks[me].len)?;
        let b = &mut self.b;
        if own.len < blocks[me].len {
            // The other ranks do not know that it is short, and get the whole block as it is here.
            b.copy_into(own, blocks[me]);
            own = blocks[me];
        }
        let bounds = bounds(blocks.iter().map(|block| block.len));
        self.counts = digest(&bounds);
        let total = bounds[size];
        if total == 0 {
            return Ok(0);
        }
        b.schedule.synchronizes = true;
        if size <= ALL_PAIRS && b.by_host().is_none() {
            exchange::pairwise(b, |_| Some(own), |rank| Some(blocks[rank]));
            return Ok(total);
        }
        if self.receive.is_varying && reduce::is_large(b, total / size) {
            b.copy(own, blocks[me]);
            distribute::ring_allgather(b, &self.members.whole_group(0), &blocks);
            return Ok(total);
        }
        let flat = if self.receive.is_varying { b.scratch(total) } else { self.receive.whole() };
        let layout = |run: std::ops::Range<usize>| flat.part(bounds[run.start]..bounds[run.end]);
        b.copy(own, layout(me..me + 1));
        distribute::allgather(b, &layout);
        blocks.iter().enumerate().for_each(|(rank, &block)| b.copy(layout(rank..rank + 1), block));
        Ok(total)
    }

    fn alltoall(&mut self) -> Result<usize> {
        let (size, me) = (self.members.group.size(), self.members.rank);
        let is_even = !self.receive.is_varying && !self.send.is_varying;
        if is_even && size >= FEW_RANKS {
            let (block, input) = (self.receive.block(size)?, self.input());
            if (1..=self.b.tuning.small_block.0).contains(&block) && input.len == self.receive.whole().len {
                self.relayed_alltoall(input);
                return Ok(block);
            }
        }
        let receive = self.receive.blocks(size)?;
        let mut send = if self.call.in_place { receive.clone() } else { self.send.blocks(size)? };
        self.fits(send[me].len, receive[me].len)?;
        let b = &mut self.b;
        let block = if is_even { send[me].len } else { 0 };
        b.schedule.synchronizes |= block > 0;
        for rank in (0..size).filter(|&rank| self.call.in_place && rank != me) {
            send[rank] = b.scratch(receive[rank].len);
            b.copy(receive[rank], send[rank]);
        }
        exchange::varying(b, &send, &receive);
        Ok(block)
    }

    fn relayed_alltoall(&mut self, mut input: Span) {
        let (b, output) = (&mut self.b, self.receive.whole());
        (self.is_relayed, b.schedule.synchronizes) = (true, true);
        let Some(hosts) = b.by_host().filter(|hosts| by_host::suits(hosts, self.members.group.size())) else {
            return exchange::bruck(b, &self.members.whole_group(0), input, output);
        };
        if self.call.in_place {
            input = b.scratch(output.len);
            b.copy(output, input);
        }
        by_host::alltoall(b, &hosts, input, output);
    }

    fn whole_elements(&self, len: usize) -> Result<()> {
        let element = self.b.element;
        ensure!(len.is_multiple_of(element), Count, "{len} bytes are not whole elements of {element} bytes");
        Ok(())
    }

    fn reduction(&mut self) -> Result<usize> {
        let (input, output, me) = (self.input(), self.receive.whole(), self.members.rank);
        let has_output = match self.call.kind {
            Kind::Reduce => me == self.root,
            Kind::ExclusiveScan => me > 0,
            _ => true,
        };
        self.whole_elements(input.len)?;
        if has_output {
            same_length(input.len, output.len)?;
        }
        if input.len == 0 {
            return Ok(0);
        }
        match self.call.kind {
            Kind::Reduce => {
                let levels = self.levels(self.root, input.len);
                reduce::reduce(&mut self.b, &levels, input, has_output.then_some(output));
            }
            Kind::Allreduce => self.allreduce(input, output),
            kind => scan(&mut self.b, &self.members.whole_group(0), input, output, kind == Kind::Scan),
        }
        Ok(input.len)
    }

    fn allreduce(&mut self, input: Span, output: Span) {
        let levels = self.levels(0, input.len);
        reduce::allreduce(&mut self.b, &levels, input, output);
        self.b.schedule.synchronizes = true;
    }

    /// Where each rank's share of a reduce-scatter starts, and where this rank's goes.
    fn shares(&self) -> Result<(Vec<usize>, Span)> {
        let (size, me, len) = (self.members.group.size(), self.members.rank, self.input().len);
        let bounds = match &self.call.detail {
            Detail::Shares(shares) => bounds(shares.iter().copied()),
            _ => bounds(std::iter::repeat_n(len / size, size)),
        };
        ensure!(bounds.len() == size + 1, Count, "{} shares are listed for {size} ranks", bounds.len() - 1);
        ensure!(bounds[size] == len, Count, "the shares come to {} bytes, but the data has {len}", bounds[size]);
        bounds.iter().try_for_each(|&bound| self.whole_elements(bound))?;
        let share = bounds[me + 1] - bounds[me];
        if !self.call.in_place {
            same_length(share, self.receive.whole().len)?;
        }
        Ok((bounds, self.receive.whole().part(0..share)))
    }

    fn reduce_scatter(&mut self) -> Result<usize> {
        let ((bounds, output), input, me) = (self.shares()?, self.input(), self.members.rank);
        self.counts = digest(&bounds);
        if input.len == 0 {
        } else if bounds.len() <= ALL_PAIRS + 1 && !self.b.whole_buffers && self.b.by_host().is_none() {
            reduce::reduce_scatter_directly(&mut self.b, &self.members.whole_group(0), input, &bounds, output);
            self.b.schedule.synchronizes = true;
        } else if reduce::is_large(&self.b, input.len) {
            reduce::reduce_scatter(&mut self.b, &self.members.whole_group(0), input, &bounds, output);
            self.b.schedule.synchronizes = true;
        } else {
            let all = self.b.scratch(input.len);
            self.allreduce(input, all);
            self.b.copy(all.part(bounds[me]..bounds[me + 1]), output);
        }
        Ok(input.len)
    }

    fn neighbours(&mut self, neighbourhood: &Neighbourhood) -> Result<usize> {
        let Neighbourhood { sources, destinations, cartesian } = neighbourhood;
        let size = self.members.group.size();
        let is_valid = sources.iter().chain(destinations).flatten().all(|&rank| rank < size);
        ensure!(is_valid && (!cartesian || destinations.len().is_multiple_of(2)), Topology, "bad list of neighbours");
        let send = match self.call.kind {
            Kind::NeighbourAllgather => vec![self.send.whole(); destinations.len()],
            _ => self.send.blocks(destinations.len())?,
        };
        exchange::neighbours(&mut self.b, neighbourhood, &send, &self.receive.blocks(sources.len())?);
        self.b.reads_receive_buffers = true;
        Ok(0)
    }

    /// Broadcasts and reductions cross between the groups through their first ranks, and blocks go straight.
    fn between_groups(&mut self) -> Result<usize> {
        let (kind, peers, is_first) = (self.call.kind, self.members.peers(), self.members.rank == 0);
        let is_root = self.call.root == Root::ThisRank;
        let remote_peer = peers.member(if is_root || !kind.is_rooted() { 0 } else { self.root });
        match kind {
            Kind::Barrier => unreachable!("a barrier is a flag collective"),
            Kind::Broadcast => {
                let data = self.receive.whole();
                match data.len {
                    0 => {}
                    _ if is_root => self.b.send(remote_peer, data),
                    _ if is_first => _ = self.b.receive(remote_peer, data),
                    _ => {}
                }
                Ok(if is_root { data.len } else { self.broadcast(0, data) })
            }
            Kind::Gather | Kind::Gatherv | Kind::Scatter | Kind::Scatterv => {
                let gathers = matches!(kind, Kind::Gather | Kind::Gatherv);
                let (all, own) = if gathers { (&self.receive, &self.send) } else { (&self.send, &self.receive) };
                let blocks = if is_root { all.blocks(peers.size())? } else { Vec::new() };
                linear(&mut self.b, gathers, all.is_varying, self.root, (!is_root).then(|| own.whole()), &blocks);
                Ok(0)
            }
            Kind::Allgather | Kind::Allgatherv | Kind::Alltoall | Kind::Alltoallv => {
                let send = match kind {
                    Kind::Allgather | Kind::Allgatherv => vec![self.send.whole(); peers.size()],
                    _ => self.send.blocks(peers.size())?,
                };
                exchange::varying(&mut self.b, &send, &self.receive.blocks(peers.size())?);
                Ok(0)
            }
            Kind::Reduce if is_root => {
                let output = self.receive.whole();
                if output.len > 0 {
                    self.b.receive(remote_peer, output);
                }
                Ok(output.len)
            }
            Kind::Reduce | Kind::Allreduce | Kind::ReduceScatter => self.reduction_between_groups(remote_peer),
            _ => Err(error!(Communicator, "an intercommunicator has no {}", Signature::new(kind, None, 0))),
        }
    }

    fn reduction_between_groups(&mut self, remote_peer: crate::Rank) -> Result<usize> {
        let (kind, input, is_first) = (self.call.kind, self.input(), self.members.rank == 0);
        self.whole_elements(input.len)?;
        let shares = (kind == Kind::ReduceScatter).then(|| self.shares()).transpose()?;
        if kind == Kind::Allreduce {
            same_length(input.len, self.receive.whole().len)?;
        }
        if input.len == 0 {
            return Ok(0);
        }
        let levels = self.levels(0, input.len);
        let b = &mut self.b;
        let ours = is_first.then(|| b.scratch(input.len));
        reduce::reduce(b, &levels, input, ours);
        let theirs = if is_first && shares.is_some() { b.scratch(input.len) } else { self.receive.whole() };
        if let Some(ours) = ours {
            if kind != Kind::Reduce {
                b.receive(remote_peer, theirs);
            }
            b.send(remote_peer, ours);
        }
        match shares {
            Some((bounds, output)) if is_first => {
                for (rank, share) in bounds.windows(2).enumerate().skip(1).filter(|(_, share)| share[0] < share[1]) {
                    b.send(self.members.group.member(rank), theirs.part(share[0]..share[1]));
                }
                b.copy(theirs.part(0..output.len), output);
            }
            Some((_, output)) if output.len > 0 => _ = b.receive(self.members.group.member(0), output),
            None if kind == Kind::Allreduce => _ = self.broadcast(0, theirs),
            _ => {}
        }
        Ok(input.len)
    }
}

/// A linear gather or scatter between the root's `blocks` and each rank's `own`. In a v-variant the empty blocks travel
/// too, because only the sender knows for sure that a block is empty.
fn linear(b: &mut Builder, gathers: bool, are_varying: bool, root: usize, own: Option<Span>, blocks: &[Span]) {
    let travels = |block: &Span| are_varying || block.len > 0;
    if blocks.is_empty() {
        let root = b.members.peers().member(root);
        match own.filter(travels) {
            Some(own) if gathers => b.send(root, own),
            Some(own) => _ = b.receive(root, own),
            None => {}
        }
        return;
    }
    let (own, blocks) = (|rank| own.filter(|_| rank == root), |rank: usize| blocks.get(rank).copied().filter(travels));
    if gathers { exchange::pairwise(b, own, blocks) } else { exchange::pairwise(b, blocks, own) }
}
