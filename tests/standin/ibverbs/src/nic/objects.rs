//! Creating and destroying objects, within the device's limits and the memlock limit.

use super::{
    Nic,
    memory::{Region, pages},
    pair::Pair,
};
use crate::{
    Call, Device,
    completions::{Entry, Ring},
    protocol::{Answer, Blueprint, Created, Id, Path, Receive},
};
use libc::{EINVAL, ENOMEM};
use partita_ibverbs_sys::*;
use rustix::param::page_size;
use std::{collections::VecDeque, fs::File, io::Write, rc::Rc};

const REMOTE_CHANGES: u32 = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
const KNOWN_ACCESS: u32 =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | REMOTE_CHANGES | IBV_ACCESS_RELAXED_ORDERING;

pub struct Object {
    pub context: Id,
    /// The objects that must outlive it.
    parents: Vec<Id>,
    children: u32,
    locked: u64,
}

pub struct CompletionQueue {
    ring: Ring,
    channel: Option<File>,
    cookie: u64,
}

#[derive(Default)]
pub struct ReceiveQueue {
    pub receives: VecDeque<Receive>,
    /// An event is due when fewer receives than this are posted.
    pub limit: u32,
    pub cookie: u64,
    depth: u32,
}

pub fn require(holds: bool, errno: i32) -> Answer<()> {
    if holds { Ok(()) } else { Err(errno) }
}

pub fn check_path(device: &Device, path: &Path) -> Answer<()> {
    let has_source = usize::from(path.gid_index) < device.gids(0).len();
    let is_addressed =
        if path.is_global { has_source && path.hop_limit > 0 } else { !device.ethernet && path.lid != 0 };
    require(path.port == 1 && path.service_level < 16 && is_addressed, EINVAL)
}

/// The memory that a driver locks for a queue, as mlx5 does.
fn queue_bytes(depth: u32, entry: u64) -> u64 {
    (u64::from(depth).next_power_of_two() * entry).next_multiple_of(page_size() as u64)
}

impl Nic {
    pub(super) fn create(&mut self, context: Id, blueprint: Blueprint, memlock: Option<u64>) -> Answer<Created> {
        let is_region = matches!(blueprint, Blueprint::Region { .. });
        let created = self.admit(context, &blueprint, memlock).and_then(|object| {
            let id = self.new_id();
            let number = self.build(id, context, blueprint)?;
            object.parents.iter().for_each(|parent| self.objects.get_mut(parent).unwrap().children += 1);
            self.contexts[&context].process.locked.update(|locked| locked + object.locked);
            self.objects.insert(id, object);
            Ok(Created { id, number })
        });
        self.report(context).counts.refused_registrations += u64::from(is_region && created.is_err());
        created
    }

    /// Checks whether an object may be created.
    fn admit(&mut self, context: Id, blueprint: &Blueprint, memlock: Option<u64>) -> Answer<Object> {
        let index = self.contexts[&context].device;
        let (device, usage) = (&self.setup.devices[index], &self.usage[index]);
        let (call, parents, locked) = match *blueprint {
            Blueprint::Domain => (Call::AllocPd, vec![], 0),
            Blueprint::Region { domain, address, len, access, .. } => {
                require(len > 0 && len <= device.max_mr_size && access & !KNOWN_ACCESS == 0, EINVAL)?;
                require(access & REMOTE_CHANGES == 0 || access & IBV_ACCESS_LOCAL_WRITE != 0, EINVAL)?;
                require(access & IBV_ACCESS_REMOTE_ATOMIC == 0 || device.atomics, EINVAL)?;
                require(usage.regions < device.max_mr, ENOMEM)?;
                let pages = pages(address, len);
                (Call::RegMr(access), vec![domain], (pages.end - pages.start) * page_size() as u64)
            }
            Blueprint::CompletionQueue { depth, vector, .. } => {
                require((1..=device.max_cqe).contains(&depth) && vector < device.completion_vectors, EINVAL)?;
                (Call::CreateCq, vec![], queue_bytes(depth + 1, 64))
            }
            Blueprint::SharedQueue { domain, depth, sges, .. } => {
                require((1..=device.max_srq_wr).contains(&depth) && sges <= device.max_sge, EINVAL)?;
                (Call::CreateSrq, vec![domain], queue_bytes(depth + 1, 32))
            }
            Blueprint::Pair(it) => {
                require(matches!(it.kind, IBV_QPT_RC | IBV_QPT_UD) && it.inline <= device.max_inline_data, EINVAL)?;
                require(it.send_depth.max(it.receive_depth) <= device.max_qp_wr && it.sges <= device.max_sge, EINVAL)?;
                require(usage.pairs.len() < device.max_qp as usize, ENOMEM)?;
                let parents = [it.domain, it.send_cq, it.receive_cq].into_iter().chain(it.shared_queue).collect();
                let request = (u64::from(it.inline) + 96).next_power_of_two();
                (Call::CreateQp, parents, queue_bytes(it.send_depth, request) + queue_bytes(it.receive_depth, 32))
            }
            Blueprint::AddressHandle { domain, ref path } => {
                check_path(device, path)?;
                (Call::CreateAh, vec![domain], 0)
            }
        };
        require(parents.iter().all(|id| self.objects.get(id).is_some_and(|it| it.context == context)), EINVAL)?;
        require(
            memlock.is_none_or(|limit| locked == 0 || self.contexts[&context].process.locked.get() + locked <= limit),
            ENOMEM,
        )?;
        self.fail_on_demand(context, call)?;
        Ok(Object { context, parents, children: 0, locked })
    }

    /// Enters an object in the table of its kind. Returns the number of a queue pair.
    fn build(&mut self, id: Id, context: Id, blueprint: Blueprint) -> Answer<u32> {
        let (process, device) = (self.contexts[&context].process.clone(), self.contexts[&context].device);
        match blueprint {
            Blueprint::Domain => {}
            Blueprint::Region { domain, address, len, access, pinning } => {
                let region = Region::new([id, context, domain], process, address..address + len, access, pinning)?;
                self.regions.insert(id, Rc::new(region));
                self.usage[device].regions += 1;
                let counts = &mut self.report(context).counts;
                counts.registrations += 1;
                counts.registered_bytes += len;
                counts.relaxed_registrations += u64::from(access & IBV_ACCESS_RELAXED_ORDERING != 0);
            }
            Blueprint::CompletionQueue { depth, vector, ring, channel, cookie } => {
                let ring = process.open(ring).and_then(|file| Ring::map(file, depth)).map_err(|_| libc::EIO)?;
                let channel = channel.map(|channel| process.open(channel)).transpose().map_err(|_| libc::EIO)?;
                self.completion_queues.insert(id, CompletionQueue { ring, channel, cookie });
                self.report(context).completion_vectors.insert(vector);
            }
            Blueprint::SharedQueue { depth, cookie, .. } => {
                self.receive_queues.insert(id, ReceiveQueue { depth, cookie, ..Default::default() });
            }
            Blueprint::Pair(blueprint) => {
                // The lowest free number is taken, so a new pair often has that of an old one.
                let pairs = &mut self.usage[device].pairs;
                let number = (2..).find(|number| !pairs.contains_key(number)).unwrap();
                pairs.insert(number, id);
                self.pairs.insert(id, Pair::new(context, device, number, blueprint));
                self.receive_queues.insert(id, ReceiveQueue::default());
                let is_own =
                    |pair: &&Pair| pair.device == device && self.contexts[&pair.context].process.pid == process.pid;
                let own = self.pairs.values().filter(is_own).count() as u32;
                let report = self.report(context);
                report.counts.queue_pairs += 1;
                report.most_queue_pairs = report.most_queue_pairs.max(own);
                return Ok(number);
            }
            Blueprint::AddressHandle { path, .. } => _ = self.paths.insert(id, path),
        }
        Ok(0)
    }

    pub(super) fn destroy(&mut self, id: Id) -> Answer<()> {
        let &Object { context, children, .. } = self.objects.get(&id).ok_or(EINVAL)?;
        if children > 0 {
            self.violation(context, "an object is destroyed before those that were made from it");
            return Err(libc::EBUSY);
        }
        let Object { parents, locked, .. } = self.objects.remove(&id).unwrap();
        parents.iter().for_each(|parent| self.objects.get_mut(parent).unwrap().children -= 1);
        self.contexts[&context].process.locked.update(|all| all - locked);
        let device = self.contexts[&context].device;
        if self.regions.remove(&id).is_some() {
            self.pairs.values_mut().for_each(|pair| pair.land(|write| write.region.id == id));
            self.usage[device].regions -= 1;
            self.report(context).counts.deregistrations += 1;
        }
        // Its writes that were acknowledged still land. Its other requests are lost.
        if let Some(mut pair) = self.pairs.remove(&id) {
            pair.land(|_| true);
            self.usage[device].pairs.remove(&pair.number);
            self.active.remove(&id);
        }
        self.completion_queues.remove(&id);
        self.receive_queues.remove(&id);
        self.paths.remove(&id);
        Ok(())
    }

    /// Destroys a context and what is left in it.
    pub(super) fn close(&mut self, context: Id) {
        let left: Vec<_> = self.objects.iter().rev().filter(|(_, it)| it.context == context).map(|it| *it.0).collect();
        left.into_iter().for_each(|id| self.destroy(id).expect("an object is younger than its parents"));
        self.contexts.remove(&context);
    }

    pub(super) fn arm_limit(&mut self, queue: Id, limit: u32) -> Answer<()> {
        let queue = self.receive_queues.get_mut(&queue).filter(|queue| limit <= queue.depth).ok_or(EINVAL)?;
        queue.limit = limit;
        Ok(())
    }

    pub(super) fn post_receive(&mut self, queue: Id, chain: Vec<Receive>) {
        self.receive_queues.get_mut(&queue).expect("the library knows the queue").receives.extend(chain);
        if self.pairs.get(&queue).is_some_and(|pair| pair.attributes.state == IBV_QPS_ERR) {
            self.break_pair(queue);
        }
    }

    /// Adds a completion. In a failed one, only the fields that the specification names hold anything.
    pub(super) fn complete(&mut self, id: Id, mut entry: Entry, is_solicited: bool) {
        let (queue, context) = (&self.completion_queues[&id], self.objects[&id].context);
        let ibv_wc { wr_id, status, qp_num, .. } = entry.completion;
        if status != IBV_WC_SUCCESS {
            entry.completion = ibv_wc { wr_id, status, qp_num, opcode: !0, byte_len: !0, ..Default::default() };
        }
        if !queue.ring.push(entry) {
            self.contexts[&context].announce(IBV_EVENT_CQ_ERR, queue.cookie);
            self.violation(context, "a completion queue overflows");
        } else if queue.ring.fires(is_solicited || status != IBV_WC_SUCCESS)
            && let Some(mut channel) = queue.channel.as_ref()
        {
            let _ = channel.write(&queue.cookie.to_ne_bytes());
        }
    }
}
