//! Opens the link by which the members of two groups reach those of other jobs.
//!
//! 1. All tell each other where they are, and whether they lack a link to any member. If none does, that is all.
//! 2. They open backends as if they were a job, and exchange the addresses.
//! 3. They add the link to their engines, and tell each other whether that has worked.
//!
//! A member that fails still takes part in each exchange, so that all get its error.

use super::{job::Job, meeting::Meeting};
use crate::{
    Error, Rank, Result,
    bootstrap::{Launcher, Roster, machine, new_secret, reserve_standard_descriptors},
    config::{Settings, Transport},
    error::error,
    fabric::Fabric,
    group::Group,
    rank::JobId,
};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::sync::Arc;

/// What a member says in the first step.
#[derive(Serialize, Deserialize)]
struct Member {
    machine: u64,
    /// Members of one machine can share memory if they agree in their PID namespace and their pretend host.
    namespace: String,
    pretend_host: u32,
    /// The transport that its settings force, if they do.
    transport: Option<String>,
    lacks_link: bool,
    /// Its share of the link's secret.
    random: u128,
}

/// The members of both groups, in the order that they agree on.
struct Everyone<'a, 'b> {
    meeting: &'a mut Meeting<'b>,
    members: Group,
}

impl Everyone<'_, '_> {
    /// Gives the value of every member, or else the first error.
    fn gather<T: Serialize + DeserializeOwned>(&mut self, own: Result<T>) -> Result<Vec<T>> {
        let (own, others) = (own.map_err(|error| error.to_string()), self.members.size() - self.meeting.local.size());
        let mut sides = self.meeting.gather(&own, others)?;
        if self.members.member(0) != self.meeting.local.member(0) {
            sides.reverse();
        }
        let explain = |rank, cause| error!(Transport, "{rank} cannot open a link to another job: {cause}");
        self.members
            .iter()
            .zip(sides.into_iter().flatten())
            .map(|(rank, it)| it.map_err(|it| explain(rank, it)))
            .collect()
    }
}

/// Makes all members of the two groups of a meeting reach each other.
pub(super) fn open(job: &Job, meeting: &mut Meeting<'_>, remote: &Group) -> Result<()> {
    let (engine, members) = (job.engine(), job.both(meeting.local, remote));
    let linked: FxHashSet<_> = engine.linked_peers().into_iter().map(|(peer, _)| peer).collect();
    let new: Vec<_> = members.of_other_jobs().filter(|peer| !linked.contains(peer)).collect();
    let mut everyone = Everyone { meeting, members };
    let all = everyone.gather(job.expect_other_jobs().and_then(|()| describe(job, !new.is_empty())))?;
    if !all.iter().any(|member| member.lacks_link) {
        return Ok(());
    }
    let mut settings = engine.settings().clone();
    if let Some(transport) = all.iter().find_map(|member| member.transport.as_ref()?.parse().ok()) {
        settings.transport = transport;
    }
    // No memory is registered with a link, so the target's CPU applies every atomic.
    settings.verbs.atomics = false;
    let added = add(job, &settings, &mut everyone, &all)?;
    everyone.gather(added).map(drop).inspect_err(|_| {
        // A peer that another thread has begun to use stays.
        let others = job.others();
        let used = others.in_use(engine, Some(remote));
        engine.remove_peers(&Vec::from_iter(new.iter().copied().filter(|peer| !used.contains(peer))));
    })
}

fn describe(job: &Job, lacks_link: bool) -> Result<Member> {
    let (engine, transport) = (job.engine(), job.engine().settings().transport);
    let is_one_machine = job.launcher.as_ref().is_none_or(|launcher| launcher.one_machine());
    Ok(Member {
        machine: machine(),
        namespace: std::fs::read_link("/proc/self/ns/pid").unwrap_or_default().display().to_string(),
        pretend_host: if is_one_machine { engine.hosts()[engine.rank().index()] } else { 0 },
        transport: (!matches!(transport, Transport::Auto | Transport::Shm)).then(|| transport.to_string()),
        lacks_link,
        random: new_secret()?,
    })
}

/// The second step. The outer error is one that all members have, and the inner one is this rank's alone.
fn add(job: &Job, settings: &Settings, everyone: &mut Everyone<'_, '_>, all: &[Member]) -> Result<Result<()>> {
    let engine = job.engine();
    let own = Rank(everyone.members.rank_of(engine.rank()).expect("a rank is in its own group") as u32);
    let hosts: Vec<_> = all.iter().map(|it| (it.machine, &it.namespace, it.pretend_host)).collect();
    let is_one_machine = all.iter().all(|member| member.machine == all[0].machine);
    let secret = all.iter().fold(0, |secret, member| secret ^ member.random);
    let roster = Arc::new(Roster::new(own, &hosts, is_one_machine, secret)?);
    let mut exchanged = None;
    reserve_standard_descriptors();
    let opened = Fabric::open_for_link(settings, &(roster.clone() as Arc<dyn Launcher>), |address| {
        let addresses = everyone.gather(Ok(address.to_vec()));
        exchanged.insert(addresses.map(|addresses| roster.set_addresses(addresses))).clone()
    });
    let failure = |error: &Error| Err::<Vec<u8>, _>(error.clone());
    match (exchanged, &opened) {
        (None, Err(error)) => drop(everyone.gather(failure(error))?),
        (exchanged, _) => exchanged.unwrap_or(Ok(()))?,
    }
    Ok(opened.and_then(|mut fabric| {
        let wake_sources = fabric.wake_sources();
        let peers = everyone.members.iter().map(|rank| (rank.job() != JobId::OWN).then_some(rank)).collect();
        let link = fabric.into_link(peers)?;
        let _others = job.others();
        engine.add_link(link, wake_sources);
        Ok(())
    }))
}
