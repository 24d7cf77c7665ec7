//! Starts the profile, and brings the ranks' results to rank 0 at the end of the job.
//!
//! They travel up a tree. A launcher may have given the setting to some ranks only, and a rank must not wait for one that
//! lacks it. So before the job's last barrier each rank greets its neighbours in the tree, and afterwards it deals only
//! with those that have greeted it:
//!
//! ```text
//! parent    greeting ->   | barrier |   the timeline's origin ->
//! child     <- greeting   |         |                              <- summary, pieces of the timeline, an empty piece
//! ```

use crate::{
    Rank, Result,
    config::Settings,
    datatype::Source,
    engine::Engine,
    error::error,
    group::Context,
    message::{self, Envelope, Mode, Pattern, Sender},
    profile::{self, Logs, Summary, timeline},
};
use std::{
    fs::File,
    io::{self, Write},
    time::Duration,
};

/// The children of a rank in the tree.
const FAN_OUT: u32 = 16;

/// The timeline begins this long before rank 0 has joined, so that ranks that joined earlier keep their places.
const LEAD: Duration = Duration::from_secs(1);

pub struct Profiler {
    /// The file of the timeline and its name, on rank 0.
    timeline: Option<(File, String)>,
}

/// Messages that no receive of the program can match.
#[derive(Clone, Copy)]
struct Tree<'a>(&'a Engine);

impl Tree<'_> {
    const ENVELOPE: Envelope = Envelope { context: Context::PROFILE, source: 0, tag: 0 };

    fn parent(self) -> Option<Rank> {
        self.0.rank().0.checked_sub(1).map(|place| Rank(place / FAN_OUT))
    }

    fn children(self) -> impl Iterator<Item = Rank> {
        (self.0.rank().0 * FAN_OUT + 1..self.0.hosts().len() as u32).take(FAN_OUT as usize).map(Rank)
    }

    fn send(self, to: Rank, bytes: &[u8], mode: Mode) -> Result<()> {
        #[allow(unsafe_code)]
        // SAFETY: `bytes` is borrowed until the wait has ended.
        let request =
            unsafe { message::send(self.0, to, Self::ENVELOPE, &Source::bytes(bytes.as_ptr(), bytes.len()), mode)? };
        request.wait(self.0).into_result().map(drop)
    }

    fn greet(self, to: Rank) -> Result<()> {
        #[allow(unsafe_code)]
        // SAFETY: the buffer is static. Nothing waits for the send, since its receiver may never take it.
        unsafe { message::send(self.0, to, Self::ENVELOPE, &Source::bytes([].as_ptr(), 0), Mode::Standard) }.map(drop)
    }

    fn pattern(from: Rank) -> Pattern {
        Pattern { context: Context::PROFILE, sender: Sender::One(from), tag: Some(0) }
    }

    fn receive(self, from: Rank) -> Result<Vec<u8>> {
        Ok(message::receive_vec(self.0, &Self::pattern(from))?.0)
    }

    fn has_greeted(self, from: Rank) -> bool {
        message::probe(self.0, &Self::pattern(from), false).is_ok_and(|found| found.is_some())
            && self.receive(from).is_ok()
    }
}

impl Profiler {
    /// Opens the timeline's file, so that a bad path fails before the job has run. `None` if no profile is wanted.
    pub fn new(settings: &Settings, rank: Rank) -> Result<Option<Self>> {
        let open = |path: &String| match File::options().append(true).create(true).open(path) {
            Ok(file) => Ok((file, path.clone())),
            Err(cause) => Err(error!(Settings, "cannot write the timeline to {path}: {cause}")),
        };
        let timeline = settings.timeline.as_ref().filter(|_| rank == Rank(0)).map(open).transpose()?;
        Ok((settings.profile || settings.timeline.is_some()).then_some(Self { timeline }))
    }

    pub fn start(&self, engine: &Engine) {
        let settings = engine.settings();
        message::count_inline_bytes(engine);
        profile::start(settings.timeline.as_ref().map(|_| settings.timeline_calls));
    }

    /// Ends the profile, and reports it. `barrier` delivers this rank's messages and waits for all ranks.
    pub fn finish(self, engine: &Engine, barrier: impl FnOnce() -> Result<()>) -> Result<()> {
        let Some(mut logs) = Logs::take(engine.rank()) else { return barrier() };
        describe_traffic(engine, &mut logs.summary);
        let tree = Tree(engine);
        // A send fails only if its peer is lost, and the barrier reports that.
        tree.parent().into_iter().chain(tree.children()).for_each(|peer| drop(tree.greet(peer)));
        barrier()?;
        if let Err(error) = self.gather(tree, logs) {
            log::warn!("the profile is incomplete: {error}");
        }
        // The children wait until this rank has confirmed their last messages.
        engine.settle();
        Ok(())
    }

    fn gather(self, tree: Tree<'_>, mut logs: Logs) -> Result<()> {
        let damaged = || error!(Internal, "a rank has sent a damaged profile");
        let parent = tree.parent().filter(|&parent| tree.has_greeted(parent));
        let children: Vec<_> = tree.children().filter(|&child| tree.has_greeted(child)).collect();
        let origin = match parent {
            Some(parent) => u64::from_le_bytes(tree.receive(parent)?.try_into().map_err(|_| damaged())?),
            None => logs.epoch.saturating_sub(LEAD).as_nanos() as u64,
        };
        children.iter().try_for_each(|&child| tree.send(child, &origin.to_le_bytes(), Mode::Standard))?;

        let mut summary = std::mem::take(&mut logs.summary);
        for &child in &children {
            summary.merge(postcard::from_bytes(&tree.receive(child)?).map_err(|_| damaged())?);
        }
        // Synchronous sends bound the memory at the parent, and the last keeps this rank in the job until all has arrived.
        let up = |bytes: &[u8]| parent.map_or(Ok(()), |parent| tree.send(parent, bytes, Mode::Synchronous));
        up(&postcard::to_allocvec(&summary).map_err(|_| damaged())?)?;
        if tree.parent().is_none() {
            let _ = io::stderr().write_all(summary.to_string().as_bytes());
        }

        let mut file = self.timeline.map(|(file, path)| TimelineFile::begin(file, path));
        let mut pass_on = |piece: &[u8]| {
            file.iter_mut().for_each(|file| file.write(piece));
            up(piece)
        };
        if tree.0.settings().timeline.is_some() {
            let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
            let mut pieces = timeline::pieces(&logs, tree.0.rank(), &host, Duration::from_nanos(origin));
            pieces.try_for_each(|piece| pass_on(piece.as_bytes()))?;
        }
        for &child in &children {
            while let piece @ [_, ..] = &tree.receive(child)?[..] {
                pass_on(piece)?;
            }
        }
        file.into_iter().for_each(TimelineFile::end);
        // The parent may leave as soon as it has this, and an error then means nothing.
        drop(up(&[]));
        Ok(())
    }
}

fn describe_traffic(engine: &Engine, summary: &mut Summary) {
    summary.job_size = engine.hosts().len() as u64;
    let peers: Vec<_> = engine.with_worker(|worker| worker.connected().collect());
    for peer in peers.into_iter().filter(|&peer| peer != engine.rank()) {
        *summary.connections.entry(engine.transport(peer).to_string()).or_default() += 1;
    }
    let message::SentBytes { inline, eager, placed, rendezvous } = message::statistics(engine).sent;
    let methods = [("inline", inline), ("eager", eager), ("direct placement", placed), ("rendezvous", rendezvous)];
    summary.methods = methods.map(|(method, bytes)| (method.into(), bytes)).into();
}

/// A failed write ends the writing but not the gathering, since the other ranks wait for that.
struct TimelineFile {
    file: io::Result<File>,
    path: String,
}

impl TimelineFile {
    fn begin(file: File, path: String) -> Self {
        let emptied = file.metadata().and_then(|about| if about.is_file() { file.set_len(0) } else { Ok(()) });
        let mut this = Self { file: emptied.map(|()| file), path };
        this.write(timeline::START.as_bytes());
        this
    }

    fn write(&mut self, bytes: &[u8]) {
        if let Ok(Err(cause)) = self.file.as_mut().map(|file| file.write_all(bytes)) {
            self.file = Err(cause);
        }
    }

    fn end(mut self) {
        self.write(timeline::END.as_bytes());
        match self.file {
            Ok(_) => _ = writeln!(io::stderr(), "Timeline: {}", self.path),
            Err(cause) => log::error!("cannot write the timeline to {}: {cause}", self.path),
        }
    }
}
