//! From a call to its schedule: checks the lengths and picks the algorithm.

use super::{
    algorithm::{barrier::Barrier, exchange, reduce, scan::scan, spread},
    call::{Blocks, Call, Detail, Kind, Neighbourhood, Root},
    members::{Levels, Members},
    schedule::{Builder, Schedule, Span},
    signature::{self, Operands, Signature},
};
use crate::{
    Result,
    datatype::{Reducer, Sink, Source},
    engine::Worker,
    error::{ensure, error},
};
use std::{hash::BuildHasher, sync::Arc};

/// With fewer ranks, going through others saves no steps worth its copies.
const FEW_RANKS: usize = 8;

/// With a number of `partitions`, the call is that of one of them.
pub(super) fn compile(
    worker: &Worker,
    members: &Arc<Members>,
    call: &Call,
    partitions: Option<usize>,
) -> Result<Schedule> {
    call.check(members)?;
    let mut b = Builder::new(worker, members, call.reducer.as_ref().map_or(1, Reducer::element_size));
    let receive = Side::new(&call.receive, 1, Sink::len);
    let send = Side::new(&call.send, 1 + receive.spans.len(), Source::len);
    (b.schedule.preloads, b.is_partition) = (call.in_place, partitions.is_some());
    b.whole_buffers = call.reducer.as_ref().is_some_and(Reducer::needs_whole_buffers);
    if b.tuning.synchronize {
        Barrier::new(members, worker.fabric().hosts()).by_messages(&mut b, 0);
    }
    let root = match call.root {
        Root::At(root) => root,
        Root::Here | Root::Beside => members.position,
    };
    let mut compiler = Compiler { b, members, call, send, receive, root, is_relayed: false, counts: 0 };
    let bytes = match call.root {
        Root::Beside => 0,
        _ if members.remote.is_some() => compiler.between_groups()?,
        _ => compiler.within_group()?,
    };
    // The ranks beside the root of an intercommunicator know neither it nor the length, and meet others only here.
    let is_vague = members.remote.is_some() && compiler.b.tuning.synchronize;
    let root = Some(root).filter(|_| call.kind.is_rooted() && !is_vague);
    let mut signature = Signature::new(call.kind, root, if is_vague { 0 } else { bytes });
    signature.operands = if is_vague { Operands::default() } else { call.operands };
    (signature.form, signature.counts) = match partitions {
        Some(partitions) => (signature::PARTITIONED, partitions as u32),
        None if compiler.is_relayed => (signature::RELAYED, 0),
        None if call.is_roomy && compiler.moves_blocks_straight() => (signature::ROOMY, 0),
        None => (0, compiler.counts),
    };
    compiler.b.schedule.signature = signature;
    Ok(compiler.b.finish())
}

/// The buffers that a call sends from, or receives into.
struct Side {
    spans: Vec<Span>,
    is_listed: bool,
}

impl Side {
    fn new<B>(blocks: &Blocks<B>, first: usize, len: fn(&B) -> usize) -> Self {
        let spans = blocks.buffers().iter().zip(first..).map(|(it, buffer)| Span { buffer, offset: 0, len: len(it) });
        Self { spans: spans.collect(), is_listed: matches!(blocks, Blocks::Listed(_)) }
    }

    /// The buffer of a side that is not listed.
    fn whole(&self) -> Span {
        self.spans[0]
    }

    fn blocks(&self, count: usize) -> Result<Vec<Span>> {
        if self.is_listed {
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

/// The running totals of lengths, from 0 on.
fn bounds(lengths: impl Iterator<Item = usize>) -> Vec<usize> {
    let totals = lengths.scan(0usize, |total, len| {
        *total = total.saturating_add(len);
        Some(*total)
    });
    std::iter::once(0).chain(totals).collect()
}

fn digest(bounds: &[usize]) -> u32 {
    (rustc_hash::FxBuildHasher.hash_one(bounds) >> 16) as u32
}

/// Its methods return the length that all ranks agree on, or 0.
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
            Kind::Allgather | Kind::AllgatherListed => self.members.remote.is_some(),
            kind => kind != Kind::Broadcast && self.call.reducer.is_none(),
        }
    }

    /// Checks the block that this rank sends itself.
    fn fits(&self, sent: usize, room: usize) -> Result<()> {
        if self.call.is_roomy && sent < room { Ok(()) } else { same_length(sent, room) }
    }

    fn within_group(&mut self) -> Result<usize> {
        match self.call.kind {
            Kind::Barrier => unreachable!("a barrier runs on a lane"),
            Kind::Broadcast => Ok(self.broadcast(self.root, self.receive.whole())),
            Kind::Gather | Kind::GatherListed => self.rooted_blocks(true),
            Kind::Scatter | Kind::ScatterListed => self.rooted_blocks(false),
            Kind::Allgather | Kind::AllgatherListed => self.allgather(),
            Kind::Alltoall | Kind::AlltoallListed => self.alltoall(),
            Kind::ReduceScatter => self.reduce_scatter(),
            Kind::Reduce | Kind::Allreduce | Kind::Scan | Kind::ExclusiveScan => self.reduction(),
            Kind::NeighbourAllgather | Kind::NeighbourAlltoall => match &self.call.detail {
                Detail::Neighbourhood(neighbourhood) => self.neighbours(neighbourhood),
                _ => Err(error!(Topology, "a neighbourhood collective needs neighbours")),
            },
        }
    }

    fn levels(&self, root: usize) -> Levels {
        self.b.levels(root, self.call.reducer.as_ref().is_some_and(|reducer| !reducer.is_commutative()))
    }

    fn input(&self) -> Span {
        if self.call.in_place { self.receive.whole() } else { self.send.whole() }
    }

    fn broadcast(&mut self, root: usize, data: Span) -> usize {
        if data.len > 0 {
            let levels = self.b.levels(root, false);
            spread::broadcast(&mut self.b, &levels, data);
        }
        data.len
    }

    /// A gather or a scatter.
    fn rooted_blocks(&mut self, gathers: bool) -> Result<usize> {
        let (size, me) = (self.members.group.size(), self.members.position);
        let (all, own) = if gathers { (&self.receive, &self.send) } else { (&self.send, &self.receive) };
        let blocks = if me == self.root { all.blocks(size)? } else { Vec::new() };
        let own = if self.call.in_place { blocks[me] } else { own.whole() };
        match blocks.get(me) {
            Some(block) if gathers => self.fits(own.len, block.len)?,
            Some(block) => self.fits(block.len, own.len)?,
            None => {}
        }
        let (b, circle) = (&mut self.b, self.members.circle(self.root));
        let len = blocks.get(me).unwrap_or(&own).len;
        self.is_relayed = !all.is_listed && size >= FEW_RANKS && (1..=b.tuning.small_block.0).contains(&len);
        // The root's own block may be shorter than the room for it.
        match (gathers, blocks.get(me)) {
            _ if !self.is_relayed => with_root(b, gathers, all.is_listed, self.root, Some(own), &blocks),
            (true, Some(&block)) => {
                b.copy_into(own, block);
                spread::gather(b, &circle, block, all.whole());
            }
            (false, Some(&block)) => {
                spread::scatter(b, &circle, all.whole(), block);
                b.copy_into(block, own);
            }
            (true, None) => spread::gather(b, &circle, own, all.whole()),
            (false, None) => spread::scatter(b, &circle, all.whole(), own),
        }
        Ok(if all.is_listed { 0 } else { len })
    }

    fn allgather(&mut self) -> Result<usize> {
        let (size, me) = (self.members.group.size(), self.members.position);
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
        if self.receive.is_listed && reduce::is_large(b, total / size) {
            b.copy(own, blocks[me]);
            spread::wake_peer(b, &self.members.circle(0), &blocks);
            return Ok(total);
        }
        let flat = if self.receive.is_listed { b.scratch(total) } else { self.receive.whole() };
        let layout = |run: std::ops::Range<usize>| flat.part(bounds[run.start]..bounds[run.end]);
        b.copy(own, layout(me..me + 1));
        spread::allgather(b, &layout);
        blocks.iter().enumerate().for_each(|(place, &block)| b.copy(layout(place..place + 1), block));
        Ok(total)
    }

    fn alltoall(&mut self) -> Result<usize> {
        let (size, me) = (self.members.group.size(), self.members.position);
        let receive = self.receive.blocks(size)?;
        let mut send = if self.call.in_place { receive.clone() } else { self.send.blocks(size)? };
        self.fits(send[me].len, receive[me].len)?;
        let b = &mut self.b;
        let is_even = !self.receive.is_listed && !self.send.is_listed;
        let block = if is_even { send[me].len } else { 0 };
        b.schedule.synchronizes |= block > 0;
        self.is_relayed =
            size >= FEW_RANKS && (1..=b.tuning.small_block.0).contains(&block) && block == receive[me].len;
        if self.is_relayed {
            let input = self.input();
            exchange::bruck(&mut self.b, &self.members.circle(0), input, self.receive.whole());
            return Ok(block);
        }
        for place in (0..size).filter(|&place| self.call.in_place && place != me) {
            send[place] = b.scratch(receive[place].len);
            b.copy(receive[place], send[place]);
        }
        exchange::varied(b, &send, &receive);
        Ok(block)
    }

    fn whole_elements(&self, len: usize) -> Result<()> {
        let element = self.b.element;
        ensure!(len.is_multiple_of(element), Count, "{len} bytes are not whole elements of {element} bytes");
        Ok(())
    }

    fn reduction(&mut self) -> Result<usize> {
        let (input, output, me) = (self.input(), self.receive.whole(), self.members.position);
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
                let levels = self.levels(self.root);
                reduce::reduce(&mut self.b, &levels, input, has_output.then_some(output));
            }
            Kind::Allreduce => self.allreduce(input, output),
            kind => scan(&mut self.b, &self.members.circle(0), input, output, kind == Kind::Scan),
        }
        Ok(input.len)
    }

    fn allreduce(&mut self, input: Span, output: Span) {
        let levels = self.levels(0);
        reduce::allreduce(&mut self.b, &levels, input, output);
        self.b.schedule.synchronizes = true;
    }

    /// Where each rank's share of a reduce-scatter starts, and where this rank's goes.
    fn shares(&self) -> Result<(Vec<usize>, Span)> {
        let (size, me, len) = (self.members.group.size(), self.members.position, self.input().len);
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
        let ((bounds, output), input, me) = (self.shares()?, self.input(), self.members.position);
        self.counts = digest(&bounds);
        if input.len == 0 {
        } else if reduce::is_large(&self.b, input.len) && bounds.len() > 2 {
            reduce::reduce_scatter(&mut self.b, &self.members.circle(0), input, &bounds, output);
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
        let is_valid = sources.iter().chain(destinations).flatten().all(|&place| place < size);
        ensure!(is_valid && (!cartesian || destinations.len().is_multiple_of(2)), Topology, "bad list of neighbours");
        let send = match self.call.kind {
            Kind::NeighbourAllgather => vec![self.send.whole(); destinations.len()],
            _ => self.send.blocks(destinations.len())?,
        };
        exchange::neighbours(&mut self.b, neighbourhood, &send, &self.receive.blocks(sources.len())?);
        self.b.schedule.preloads = true;
        Ok(0)
    }

    /// Broadcasts and reductions cross between the groups through their first ranks, and blocks go straight.
    fn between_groups(&mut self) -> Result<usize> {
        let (kind, peers, is_first) = (self.call.kind, self.members.peers(), self.members.position == 0);
        let is_root = self.call.root == Root::Here;
        let across = peers.member(if is_root || !kind.is_rooted() { 0 } else { self.root });
        match kind {
            Kind::Barrier => unreachable!("a barrier runs on a lane"),
            Kind::Broadcast => {
                let data = self.receive.whole();
                match data.len {
                    0 => {}
                    _ if is_root => self.b.send(across, data),
                    _ if is_first => _ = self.b.receive(across, data),
                    _ => {}
                }
                Ok(if is_root { data.len } else { self.broadcast(0, data) })
            }
            Kind::Gather | Kind::GatherListed | Kind::Scatter | Kind::ScatterListed => {
                let gathers = matches!(kind, Kind::Gather | Kind::GatherListed);
                let (all, own) = if gathers { (&self.receive, &self.send) } else { (&self.send, &self.receive) };
                let blocks = if is_root { all.blocks(peers.size())? } else { Vec::new() };
                with_root(&mut self.b, gathers, all.is_listed, self.root, (!is_root).then(|| own.whole()), &blocks);
                Ok(0)
            }
            Kind::Allgather | Kind::AllgatherListed | Kind::Alltoall | Kind::AlltoallListed => {
                let send = match kind {
                    Kind::Allgather | Kind::AllgatherListed => vec![self.send.whole(); peers.size()],
                    _ => self.send.blocks(peers.size())?,
                };
                exchange::varied(&mut self.b, &send, &self.receive.blocks(peers.size())?);
                Ok(0)
            }
            Kind::Reduce if is_root => {
                let output = self.receive.whole();
                if output.len > 0 {
                    self.b.receive(across, output);
                }
                Ok(output.len)
            }
            Kind::Reduce | Kind::Allreduce | Kind::ReduceScatter => self.reduction_between_groups(across),
            _ => Err(error!(Communicator, "an intercommunicator has no {}", Signature::new(kind, None, 0))),
        }
    }

    fn reduction_between_groups(&mut self, across: crate::Rank) -> Result<usize> {
        let (kind, input, is_first) = (self.call.kind, self.input(), self.members.position == 0);
        self.whole_elements(input.len)?;
        let shares = (kind == Kind::ReduceScatter).then(|| self.shares()).transpose()?;
        if kind == Kind::Allreduce {
            same_length(input.len, self.receive.whole().len)?;
        }
        if input.len == 0 {
            return Ok(0);
        }
        let levels = self.levels(0);
        let b = &mut self.b;
        let ours = is_first.then(|| b.scratch(input.len));
        reduce::reduce(b, &levels, input, ours);
        let theirs = if is_first && shares.is_some() { b.scratch(input.len) } else { self.receive.whole() };
        if let Some(ours) = ours {
            if kind != Kind::Reduce {
                b.receive(across, theirs);
            }
            b.send(across, ours);
        }
        match shares {
            Some((bounds, output)) if is_first => {
                for (place, share) in bounds.windows(2).enumerate().skip(1).filter(|(_, share)| share[0] < share[1]) {
                    b.send(self.members.group.member(place), theirs.part(share[0]..share[1]));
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

/// Moves blocks straight between a root, which has `blocks`, and each rank that has an `own`. Where blocks have lengths of
/// their own, the empty ones travel too, since only the sender knows for sure that one is empty.
fn with_root(b: &mut Builder, gathers: bool, are_listed: bool, root: usize, own: Option<Span>, blocks: &[Span]) {
    let travels = |block: &Span| are_listed || block.len > 0;
    if blocks.is_empty() {
        let root = b.members.peers().member(root);
        match own.filter(travels) {
            Some(own) if gathers => b.send(root, own),
            Some(own) => _ = b.receive(root, own),
            None => {}
        }
        return;
    }
    let (own, blocks) =
        (|place| own.filter(|_| place == root), |place: usize| blocks.get(place).copied().filter(travels));
    if gathers { exchange::pairwise(b, own, blocks) } else { exchange::pairwise(b, blocks, own) }
}
