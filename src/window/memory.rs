//! The memory that this rank exposes in a window. It checks the accesses that arrive as messages, and applies them.

#![allow(unsafe_code)]

use super::{
    copy::copy,
    method::Atomicity,
    regions::{Entry, Log, Regions},
    targets::Targets,
    update::{Operands, Update, each_run},
    wire::{Head, Kind, Runs},
};
use crate::{
    Rank, Result,
    engine::Worker,
    error::{ensure, error},
    memory::{Block, Memory, Region},
};
use rustc_hash::FxHashMap;
use std::{
    any::Any,
    ptr,
    sync::{Mutex, PoisonError},
};

/// Keeps some memory alive.
pub(super) type Owner = Box<dyn Any + Send>;

pub(super) struct ExposedMemory {
    control: Block,
    regions: Regions,
    log: Log,
    /// By address: the window's memory, or what is attached. An empty attachment has no registration.
    owned: FxHashMap<u64, (Option<Region>, Owner)>,
    /// Other things that live until the window has closed.
    pub kept: Vec<Owner>,
    /// A local peer may write to this memory by cross-memory attach, which deregistering does not stop.
    is_irrevocable: bool,
    reply: Vec<u8>,
}

impl ExposedMemory {
    /// Exposes the control words, and the memory of a window that is not dynamic.
    pub fn new(control: Block, part: Option<(Region, Owner)>, is_irrevocable: bool) -> Self {
        let (regions, log, owned, kept, reply) = Default::default();
        let mut memory = Self { control, regions, log, owned, kept, is_irrevocable, reply };
        if let Some((region, owner)) = part {
            memory.regions.apply(Entry { region: region.remote, len: region.local.len as u64 });
            memory.owned.insert(region.remote.base, (Some(region), owner));
        }
        memory
    }

    pub fn regions(&self) -> &Regions {
        &self.regions
    }

    /// Fails if any of the bytes are attached.
    pub fn check_unattached(&self, start: u64, len: usize) -> Result<()> {
        match (len > 0).then(|| self.regions.overlapping(start, start + len as u64 - 1)).flatten() {
            Some(Entry { region, len: bytes }) => {
                Err(error!(Attach, "{len} bytes at {start:#x} overlap the {bytes} attached at {:#x}", region.base))
            }
            None => Ok(()),
        }
    }

    /// Attaches the memory at `start`. It takes the registration out of `region` only if it succeeds.
    pub fn attach(&mut self, worker: &mut Worker, start: u64, region: &mut Option<Region>, owner: Owner) -> Result<()> {
        let Some(Region { local, remote, .. }) = region else {
            self.owned.entry(start).or_insert((None, owner));
            return Ok(());
        };
        self.check_unattached(start, local.len)?;
        self.log.reserve(worker, &self.regions)?;
        self.log.publish(Entry { region: *remote, len: local.len as u64 }, &mut self.regions, &self.control);
        self.owned.insert(start, (region.take(), owner));
        Ok(())
    }

    /// Detaches the memory at `start`. The caller ends the registration.
    pub fn detach(&mut self, start: u64) -> Result<(Option<Region>, Owner)> {
        let owned = self.owned.remove(&start).ok_or_else(|| error!(Attach, "nothing is attached at {start:#x}"))?;
        if let Some(region) = &owned.0 {
            self.log.publish(Entry { region: region.remote, len: 0 }, &mut self.regions, &self.control);
        }
        Ok(owned)
    }

    /// The first step of closing. Returns the slow part, which unpins and frees the memory and needs no lock.
    pub fn withdraw(&mut self, worker: &mut Worker) -> impl FnOnce() + Send + use<> {
        let Memory { registry, fabric, .. } = worker.memory();
        let (regions, mut owners): (Vec<_>, Vec<_>) = self.owned.drain().map(|(_, owned)| owned).unzip();
        let keys = Vec::from_iter(regions.into_iter().filter_map(|region| registry.withdraw(fabric, region?)));
        let registry = registry.clone();
        owners.append(&mut self.kept);
        self.regions = Regions::default();
        move || {
            keys.into_iter().for_each(|key| registry.unpin(key));
            drop(owners);
        }
    }

    /// The last step of closing.
    pub fn free_blocks(self, worker: &mut Worker) {
        self.log.blocks.into_iter().chain([self.control]).for_each(|block| worker.memory().free(block));
    }

    /// Leaks the memory of a window that never closed, if a peer can still write to it. That peer may have been given
    /// up for lost, or may have threads that run on while it leaves the job.
    pub fn abandon(self) {
        static ABANDONED: Mutex<Vec<Owner>> = Mutex::new(Vec::new());
        if self.is_irrevocable {
            let owners = self.kept.into_iter().chain(self.owned.into_values().map(|(_, owner)| owner));
            ABANDONED.lock().unwrap_or_else(PoisonError::into_inner).extend(owners);
        }
    }

    /// Applies an access and sends its reply. Returns false, and does nothing, while another CPU accumulates here.
    pub fn serve(
        &mut self,
        worker: &mut Worker,
        targets: &Targets,
        from: Rank,
        head: &Head,
        body: &[u8],
    ) -> Result<bool> {
        let (kind, (list, operand)) = (head.kind()?, Runs::split(body, head.runs)?);
        let len = self.check_runs(list, worker.capabilities(from).max_message - size_of::<Head>())?;
        let update = if matches!(kind, Kind::Put | Kind::Get) { None } else { Some(Update::from_head(head)?) };
        let expected = update.as_ref().map_or(if kind == Kind::Put { len } else { 0 }, |it| it.operand_len(len));
        ensure!(operand.len() == expected, Internal, "an access to {len} bytes comes with {}", operand.len());
        let (has_reply, atomicity) = (!matches!(kind, Kind::Put | Kind::Accumulate), targets.methods.atomicity);
        if has_reply && self.reply.len() < len {
            self.reply.resize(len, 0);
        }
        let (operand, result) = (operand.as_ptr(), if has_reply { self.reply.as_mut_ptr() } else { ptr::null_mut() });
        // SAFETY: the runs lie in the window, and the operand and the reply are as long as they need.
        unsafe {
            match update {
                None if kind == Kind::Put => each_run(list, |memory, at, len| copy(operand.add(at), memory, len)),
                None => each_run(list, |memory, at, len| copy(memory, result.add(at), len)),
                Some(update) => {
                    check_elements(&update, atomicity, list, len)?;
                    if !update.try_list(atomicity, targets.own_control, list, Operands { operand, result }) {
                        return Ok(false);
                    }
                }
            }
        }
        if has_reply {
            worker.send(from, &head.reply(), &self.reply[..len]);
        }
        Ok(true)
    }

    /// Checks that all runs lie in the window, and returns their bytes.
    fn check_runs(&self, list: &[Runs], most: usize) -> Result<usize> {
        let mut total = 0usize;
        for &runs in list {
            total = total.saturating_add(runs.bytes());
            ensure!(total <= most, Internal, "an access to more than {most} bytes in one message");
            let each_fits = || runs.addresses().all(|at| self.regions.contains(at..at + u64::from(runs.len)));
            let fits = runs.span().is_some_and(|span| self.regions.contains(span) || each_fits());
            ensure!(fits, Range, "an access at address {:#x} lies outside the window", { runs.address });
        }
        ensure!(total > 0, Internal, "an access to no bytes");
        Ok(total)
    }
}

fn check_elements(update: &Update, atomicity: Atomicity, list: &[Runs], len: usize) -> Result<()> {
    let size = update.primitive.size();
    let is_whole = len.is_multiple_of(size) && (update.operator.is_some() || list.len() == 1 && len == size);
    let is_aligned = |runs: &Runs| (runs.address | runs.stride as u64 | u64::from(runs.len)).is_multiple_of(8);
    let is_for_cpu = match atomicity {
        Atomicity::Mutex => true,
        Atomicity::CpuAtomics => update.is_on_integers() && list.iter().all(is_aligned),
        Atomicity::NicAtomics => false,
        Atomicity::NicOrMutex => !update.is_on_integers() || !list.iter().any(is_aligned),
    };
    ensure!(is_whole && is_for_cpu, Internal, "an accumulate of {len} bytes does not suit its elements");
    Ok(())
}
