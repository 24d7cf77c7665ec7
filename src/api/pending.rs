//! Waiting for the first of several operations.

use crate::profile::profiled;
use sealed::{Sealed, State};

/// An operation that [`wait_any`] and [`wait_some`] can wait for.
///
/// That is a [`Request`](crate::Request), a [`Scoped`](crate::Scoped), a [`Plan`](crate::Plan), a
/// [`Round`](crate::Round), a [`PartitionedSend`](crate::PartitionedSend) or a
/// [`PartitionedCollective`](crate::PartitionedCollective), or a reference to one. A mixed set is a slice of
/// `&dyn Pending`. In a slice of `Option`s, `None` is passed over.
pub trait Pending: Sealed {}

impl<P: Sealed + ?Sized> Pending for P {}

pub(super) mod sealed {
    use crate::engine::{Completion, Engine, Request};

    #[allow(missing_debug_implementations)]
    pub enum State<'a> {
        Absent,
        Done,
        Running(&'a Engine),
    }

    impl<'a> State<'a> {
        pub fn of(engine: &'a Engine, request: &Request) -> Self {
            if request.is_done() { Self::Done } else { Self::Running(engine) }
        }

        pub fn of_round(engine: &'a Engine, round: &Completion) -> Self {
            if round.is_done() { Self::Done } else { Self::Running(engine) }
        }
    }

    pub trait Sealed {
        /// It may run under the engine's lock.
        fn state(&self) -> State<'_>;
    }
}

impl<P: Sealed + ?Sized> Sealed for &P {
    fn state(&self) -> State<'_> {
        P::state(self)
    }
}

impl<P: Sealed> Sealed for Option<P> {
    fn state(&self) -> State<'_> {
        self.as_ref().map_or(State::Absent, P::state)
    }
}

fn ended<P: Pending>(operations: &[P]) -> impl Iterator<Item = usize> {
    (0..operations.len()).filter(|&index| matches!(operations[index].state(), State::Done))
}

/// Blocks until one of the operations has ended, and gives its index, or `None` if there are no operations.
///
/// The operation's own `wait` then gives its result at once. If several have ended, this is the first of them.
///
/// ```
/// let world = partita::init()?;
/// let mut requests = vec![world.start_receive(vec![0u8], world.rank(), 1)?];
/// world.send(&[7u8], world.rank(), 1)?;
/// while let Some(index) = partita::wait_any(&requests) {
///     assert_eq!(requests.swap_remove(index).wait()?.0, [7]);
/// }
/// # world.finalize()?;
/// # Ok::<(), partita::Error>(())
/// ```
pub fn wait_any<P: Pending>(operations: &[P]) -> Option<usize> {
    profiled!("wait_any", None, wait_any(operations));
    let running = |operation| if let State::Running(engine) = P::state(operation) { Some(engine) } else { None };
    if let Some(engine) = operations.iter().find_map(running) {
        engine.wait_until(|| ended(operations).next().is_some());
    }
    ended(operations).next()
}

/// As [`wait_any`], and gives the indices of all that have ended, in order. So a busy peer cannot starve the others.
pub fn wait_some<P: Pending>(operations: &[P]) -> Vec<usize> {
    profiled!("wait_some", None, wait_some(operations));
    wait_any(operations);
    ended(operations).collect()
}
