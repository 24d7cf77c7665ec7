//! Long messages that travel at once and straight from their buffers, on a route that lets the receiver aim a write.
//!
//! ```text
//! sender    ANNOUNCE, write, LANDED ->
//! ```
//!
//! The receiver aims the write when it sees the announcement: at the buffer of the receive that matches, or else at
//! memory of its own, from where the message is delivered like a short one.

use super::{
    Envelope,
    matching::{Posted, Queues},
};
use crate::{
    Error, Rank, Result,
    engine::{Need, Stall, Worker},
    error::{ensure, error},
    fabric::{Local, Region},
};
use rustc_hash::FxHashMap;

/// The longest such message, whatever the settings.
const LONGEST: usize = 4 << 20;

/// Where a message lands.
pub(super) enum Place {
    Receive(Posted),
    Aside(Vec<u8>),
}

pub(super) struct Landing {
    pub envelope: Envelope,
    pub len: usize,
    pub place: Place,
}

/// The message that each peer has announced.
#[derive(Default)]
pub(super) struct Landings(FxHashMap<Rank, (Landing, Region)>);

/// Whether `len` bytes for `peer` can travel this way.
#[inline]
pub(super) fn suits(worker: &Worker, peer: Rank, len: usize) -> bool {
    len <= LONGEST && worker.places(peer, len)
}

impl Landings {
    pub fn begin(
        &mut self,
        worker: &mut Worker,
        queues: &mut Queues,
        from: Rank,
        envelope: Envelope,
        len: u64,
    ) -> Result<()> {
        let is_sound = (1..=LONGEST as u64).contains(&len) && !self.0.contains_key(&from);
        ensure!(is_sound, Internal, "a message of {len} bytes cannot land now");
        let len = len as usize;
        let mut aside = Vec::new();
        let straight = queues.find_posted(from, &envelope).filter(|receive| len <= receive.buffer.len());
        let base = match straight.and_then(|receive| receive.buffer.as_contiguous()) {
            Some(base) => base,
            None => {
                aside = bytemuck::allocation::try_zeroed_vec(len).map_err(|()| {
                    error!(
                        Resources,
                        "no memory for {len} bytes that wait for their receive; lower message.eager_limit"
                    )
                })?;
                aside.as_mut_ptr()
            }
        };
        // SAFETY: the entry keeps the receive, which lends its buffer, or `aside`, until the region is gone.
        let region = unsafe { worker.place(from, Local::new(base, len)) }?;
        let receive = aside.is_empty().then(|| queues.take_posted(from, &envelope, len)).flatten();
        let place = receive.map_or(Place::Aside(aside), Place::Receive);
        self.0.insert(from, (Landing { envelope, len, place }, region));
        Ok(())
    }

    pub fn end(&mut self, worker: &mut Worker, from: Rank) -> Result<Landing> {
        let (landing, region) = self.0.remove(&from).ok_or_else(|| error!(Internal, "no message was announced"))?;
        worker.deregister(region);
        Ok(landing)
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn awaited(&self, visit: &mut dyn FnMut(Rank, Need)) {
        self.0.keys().for_each(|&peer| visit(peer, Need::Service));
    }

    pub fn describe(&self, stall: &mut Stall) {
        for (peer, (Landing { envelope, len, .. }, _)) in &self.0 {
            stall.waits(format!("message from {peer}, tag {}: its {len} bytes have not come", envelope.tag));
        }
    }

    pub fn peer_lost(&mut self, worker: &mut Worker, peer: Rank, error: &Error) {
        if let Ok(Landing { place: Place::Receive(receive), .. }) = self.end(worker, peer) {
            receive.completion.finish(worker, error.clone());
        }
    }
}
