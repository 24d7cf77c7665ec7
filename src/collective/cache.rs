//! The latest schedules of a communicator, by the shapes of their calls.

use super::{
    call::{Call, Detail, Shape},
    compile::compile,
    members::Members,
    schedule::Schedule,
};
use crate::{Result, engine::Worker};
use std::{rc::Rc, sync::Arc};

/// How many schedules are kept for calls with lists, and how many for the others.
const CACHED: usize = 8;
/// A call with more blocks than this is compiled each time, which costs little beside its transfers.
const MOST_BLOCKS: usize = 1024;

/// The call of a schedule has this shape, these [blocks](Call::blocks) and this detail.
struct Listed(Shape, Vec<usize>, Detail);

/// The newest schedule comes first. Calls whose counts keep changing do not displace the others.
#[derive(Default)]
pub(super) struct Cache {
    plain: Vec<(Shape, Rc<Schedule>)>,
    listed: Vec<(Listed, Rc<Schedule>)>,
}

fn add<K>(list: &mut Vec<(K, Rc<Schedule>)>, key: K, schedule: &Rc<Schedule>) {
    list.truncate(CACHED - 1);
    list.insert(0, (key, schedule.clone()));
}

impl Cache {
    /// The schedule of a call, which is compiled unless it is known.
    #[inline(always)]
    pub fn schedule(&mut self, worker: &Worker, members: &Arc<Members>, call: &Call) -> Result<Rc<Schedule>> {
        let shape = call.shape();
        let is_same = |Listed(known, blocks, detail): &Listed| {
            *known == shape && call.has_blocks(blocks) && *detail == call.detail
        };
        let found = match call.has_lists() {
            true => self.listed.iter().find(|(known, _)| is_same(known)).map(|(_, schedule)| schedule),
            false => self.plain.iter().find(|(known, _)| *known == shape).map(|(_, schedule)| schedule),
        };
        match found {
            Some(schedule) => Ok(schedule.clone()),
            None => self.compile(worker, members, call),
        }
    }

    /// Gives an unused schedule the lengths of this call, if it would differ in nothing else. The counts of an alltoallv
    /// change with nearly every step of many programs.
    fn refit(&mut self, call: &Call) -> Option<Rc<Schedule>> {
        let shape = call.swaps_listed_blocks().then(|| call.shape())?;
        let is_alike = |Listed(known, _, detail): &Listed| *known == shape && *detail == call.detail;
        let (Listed(_, blocks, _), schedule) = self.listed.iter_mut().find(|(known, _)| is_alike(known))?;
        // A block is 1 if it is empty, and odd if it is contiguous.
        call.blocks().zip(&*blocks).all(|(new, &old)| new % 2 == 1 && (new == 1) == (old == 1)).then_some(())?;
        Rc::get_mut(schedule)?.refit(call).then_some(())?;
        blocks.iter_mut().zip(call.blocks()).for_each(|(old, new)| *old = new);
        Some(schedule.clone())
    }

    #[inline(never)]
    fn compile(&mut self, worker: &Worker, members: &Arc<Members>, call: &Call) -> Result<Rc<Schedule>> {
        if let Some(schedule) = self.refit(call) {
            return Ok(schedule);
        }
        let schedule = Rc::new(compile(worker, members, call, None)?);
        if !call.has_lists() {
            add(&mut self.plain, call.shape(), &schedule);
        } else if schedule.transfers.len().max(schedule.usage.len()) <= MOST_BLOCKS {
            add(&mut self.listed, Listed(call.shape(), call.blocks().collect(), call.detail.clone()), &schedule);
        }
        Ok(schedule)
    }
}
