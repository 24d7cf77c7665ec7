//! The devices and the network between them, on one thread.
//!
//! This file serves the sockets. `objects` and `pair` are the control path, `requester` and `responder` carry work
//! requests out, and `memory` reaches the processes.

mod memory;
mod objects;
mod pair;
mod requester;
mod responder;

use crate::{
    Call, Report, Setup,
    protocol::{self, Answer, Id, Request},
};
use memory::{Process, Region};
use objects::{CompletionQueue, Object, ReceiveQueue};
use pair::Pair;
use partita_ibverbs_sys::*;
use rustc_hash::FxHashMap;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    net::{RecvFlags, recv, sockopt::socket_peercred},
};
use serde::Serialize;
use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::Write,
    mem,
    num::NonZero,
    os::unix::net::{UnixListener, UnixStream},
    rc::Rc,
    time::Instant,
};

/// A connection from a process, and the device that it has opened over it.
struct Context {
    socket: UnixStream,
    unread: Vec<u8>,
    process: Rc<Process>,
    device: usize,
    events: Option<File>,
}

/// The numbers of the queue pairs and regions that exist on a device.
#[derive(Default)]
struct Usage {
    pairs: BTreeMap<u32, Id>,
    regions: u32,
}

struct Nic {
    setup: Setup,
    random: fastrand::Rng,
    last_id: Id,
    contexts: BTreeMap<Id, Context>,
    usage: Vec<Usage>,
    /// What all objects have in common. The next five tables hold the rest.
    objects: BTreeMap<Id, Object>,
    regions: FxHashMap<Id, Rc<Region>>,
    completion_queues: FxHashMap<Id, CompletionQueue>,
    /// The shared queues, and the queue pairs' own.
    receive_queues: FxHashMap<Id, ReceiveQueue>,
    pairs: FxHashMap<Id, Pair>,
    paths: FxHashMap<Id, protocol::Path>,
    /// The queue pairs that have unfinished requests, or writes that have not landed.
    active: BTreeSet<Id>,
    /// By process and index of the fault.
    calls: FxHashMap<(i32, usize), u64>,
    /// By process and device.
    reports: BTreeMap<(i32, usize), Report>,
    violations: Vec<String>,
}

/// Serves until `lifeline` closes.
pub fn run(setup: Setup, listener: UnixListener, lifeline: UnixStream) -> (Vec<Report>, Vec<String>) {
    let _ = rustix::thread::set_current_timer_slack(NonZero::new(1000));
    let (usage, random) =
        (setup.devices.iter().map(|_| Usage::default()).collect(), fastrand::Rng::with_seed(setup.seed));
    let (contexts, objects, regions, completion_queues, receive_queues, pairs) = Default::default();
    let (paths, active, calls, reports, violations) = Default::default();
    let mut nic = Nic {
        setup,
        random,
        last_id: 0,
        contexts,
        usage,
        objects,
        regions,
        completion_queues,
        receive_queues,
        pairs,
        paths,
        active,
        calls,
        reports,
        violations,
    };
    loop {
        let timeout =
            nic.advance().map(|due| Timespec::try_from(due.saturating_duration_since(Instant::now())).unwrap());
        let mut sockets = vec![PollFd::new(&lifeline, PollFlags::IN), PollFd::new(&listener, PollFlags::IN)];
        sockets.extend(nic.contexts.values().map(|context| PollFd::new(&context.socket, PollFlags::IN)));
        let _ = poll(&mut sockets, timeout.as_ref());
        let is_ready: Vec<_> = sockets.iter().map(|socket| !socket.revents().is_empty()).collect();
        let ready: Vec<_> = nic.contexts.keys().zip(&is_ready[2..]).filter(|it| *it.1).map(|it| *it.0).collect();
        ready.into_iter().for_each(|context| nic.serve(context));
        if is_ready[0] {
            return (nic.reports.into_values().collect(), nic.violations);
        }
        if is_ready[1] {
            nic.accept(listener.accept().expect("the NIC has a descriptor left").0);
        }
    }
}

impl Nic {
    fn new_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }

    fn accept(&mut self, socket: UnixStream) {
        let pid = socket_peercred(&socket).expect("a Unix socket knows its peer").pid.as_raw_pid();
        let known = self.contexts.values().map(|context| &context.process).find(|process| process.pid == pid);
        let process = known.cloned().unwrap_or_else(|| Rc::new(Process::new(pid)));
        let id = self.new_id();
        self.contexts.insert(id, Context { socket, unread: Vec::new(), process, device: 0, events: None });
    }

    /// Handles all that has come from a context.
    fn serve(&mut self, id: Id) {
        let Some(context) = self.contexts.get_mut(&id) else { return };
        let mut unread = mem::take(&mut context.unread);
        let is_closed = loop {
            unread.reserve(16 << 10);
            match recv(&context.socket, rustix::buffer::spare_capacity(&mut unread), RecvFlags::DONTWAIT) {
                Ok((1.., _)) if unread.len() == unread.capacity() => {}
                Ok((1.., _)) | Err(Errno::AGAIN | Errno::INTR) => break false,
                _ => break true,
            }
        };
        let mut rest = &unread[..];
        while let Some(request) = protocol::take(&mut rest) {
            self.handle(id, request);
        }
        unread.drain(..unread.len() - rest.len());
        match self.contexts.get_mut(&id) {
            Some(context) if !is_closed => context.unread = unread,
            _ => self.close(id),
        }
    }

    fn handle(&mut self, id: Id, request: Request) {
        match request {
            Request::Devices => self.reply(id, |nic| nic.setup.devices.clone()),
            Request::Open { device, events } => self.reply(id, |nic| {
                let context = nic.contexts.get_mut(&id).unwrap();
                (context.device, context.events) = (device, context.process.open(events).ok());
                nic.fail_on_demand(id, Call::OpenDevice).map(|()| nic.setup.faults.clone())
            }),
            Request::Create { object, memlock } => self.reply(id, |nic| nic.create(id, object, memlock)),
            Request::Destroy(object) => self.reply(id, |nic| nic.destroy(object)),
            Request::Modify { pair, mask, attributes } => self.reply(id, |nic| nic.modify(pair, mask, attributes)),
            Request::ArmLimit { queue, limit } => self.reply(id, |nic| nic.arm_limit(queue, limit)),
            Request::Inject(fault) => self.reply(id, |nic| {
                nic.setup.faults.push(fault);
                Answer::Ok(())
            }),
            Request::Change(index, device) => self.reply(id, |nic| {
                if device.down != nic.setup.devices[index].down {
                    let event = if device.down { IBV_EVENT_PORT_ERR } else { IBV_EVENT_PORT_ACTIVE };
                    nic.contexts.values().filter(|it| it.device == index).for_each(|it| it.announce(event, 1));
                }
                nic.setup.devices[index] = device;
                Answer::Ok(())
            }),
            Request::Reports => self.reply(id, |nic| {
                // Posts get no answer, so some that came before the question may be unread.
                let opened = nic.contexts.iter().filter(|(_, context)| context.events.is_some()).map(|(&id, _)| id);
                opened.collect::<Vec<_>>().into_iter().for_each(|other| nic.serve(other));
                nic.reports.values().cloned().collect::<Vec<_>>()
            }),
            Request::PostSend { pair, chain } => self.post_send(pair, chain),
            Request::PostReceive { queue, chain } => self.post_receive(queue, chain),
            Request::Injected => self.report(id).counts.injected += 1,
            Request::Violation(what) => self.violation(id, &what),
        }
    }

    fn reply<T: Serialize>(&mut self, id: Id, answer: impl FnOnce(&mut Self) -> T) {
        let answer = answer(self);
        // If the process has died, the next poll shows that.
        let _ = protocol::send(&self.contexts[&id].socket, &answer);
    }

    fn report(&mut self, context: Id) -> &mut Report {
        let Context { process, device, .. } = &self.contexts[&context];
        let (pid, device) = (process.pid, *device);
        self.reports.entry((pid, device)).or_insert_with(|| Report { pid, device, ..Report::default() })
    }

    fn fail_on_demand(&mut self, context: Id, call: Call) -> Answer<()> {
        let pid = self.contexts[&context].process.pid;
        let mut faults = self.setup.faults.iter().enumerate();
        let struck = faults.find(|(index, fault)| fault.strikes(call, self.calls.entry((pid, *index)).or_default()));
        let Some(errno) = struck.map(|(_, fault)| fault.errno) else { return Ok(()) };
        self.report(context).counts.injected += 1;
        Err(errno)
    }

    fn violation(&mut self, context: Id, what: &str) {
        let violation = format!("process {}: {what}", self.contexts[&context].process.pid);
        if !self.violations.contains(&violation) {
            eprintln!("the stand-in for libibverbs has found a violation in {violation}");
            self.violations.push(violation);
        }
    }
}

impl Context {
    /// Reports an asynchronous event.
    fn announce(&self, event: ibv_event_type, cookie: u64) {
        if let Some(mut events) = self.events.as_ref() {
            let _ = events.write(&[u64::from(event).to_ne_bytes(), cookie.to_ne_bytes()].concat());
        }
    }
}
