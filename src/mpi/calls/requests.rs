//! Requests.
//!
//! A program may call `MPI_Waitany` or `MPI_Testall` on one long array until all of it is done. So that this is not
//! quadratic, a call on a long array starts where the last call on it ended.

use std::cell::Cell;

use crate::message;

use crate::mpi::{
    objects::{generalized::Generalized, outcome::Phase, request::RequestObject},
    prelude::*,
    process,
};

/// How a call treats the requests that it looks at.
#[derive(Clone, Copy, PartialEq)]
enum Manner {
    /// Blocks, and completes them.
    Wait,
    /// Makes one pass, and completes them.
    Test,
    /// Makes one pass, and leaves them as they are.
    Peek,
}

use Manner::*;

impl Manner {
    /// Makes progress towards `ready`, and gives its last answer.
    #[inline(always)]
    fn drive(self, mut ready: impl FnMut() -> bool) -> Result<bool> {
        if ready() {
            return Ok(true);
        }
        let engine = process::engine()?;
        if self == Wait {
            engine.wait_until(ready);
            return Ok(true);
        }
        engine.progress();
        Ok(ready())
    }

    /// Gives the result of a request that is not pending.
    #[inline(always)]
    fn collect(self, request: InOut<Request>, status: Out<Status>) -> Result {
        if self == Peek { request.get()?.peek(status) } else { request.complete(status) }
    }
}

/// The longest array that is always searched from its start.
const SHORT: usize = 64;

/// Searching this many handles takes about as long as a pass of the engine.
const HANDLES_PER_PASS: usize = 256;

thread_local! {
    /// The addresses of this thread's latest long arrays, each with the index to look at next. They are only hints.
    static BOOKMARKS: Cell<[(usize, usize); 4]> = const { Cell::new([(0, 0); 4]) };
}

/// An array of handles.
#[derive(Clone, Copy)]
struct Requests {
    first: InOut<Request>,
    count: usize,
}

impl Requests {
    #[inline(always)]
    fn new(count: i32, first: InOut<Request>) -> Result<Self> {
        let count = count.count()?;
        first.input().slice(count)?;
        Ok(Self { first, count })
    }

    /// Refuses an array with a handle that is neither valid nor null.
    #[inline(always)]
    fn checked(self) -> Result<Self> {
        self.first.input().slice(self.count)?.iter().try_for_each(|request| request.check())?;
        Ok(self)
    }

    #[inline(always)]
    fn phase(self, index: usize) -> Phase {
        self.first.nth(index).get().map_or(Phase::Inactive, Request::phase)
    }

    fn bookmark(self) -> usize {
        let found = BOOKMARKS.get().into_iter().find(|mark| mark.0 == self.first.address() && mark.1 < self.count);
        found.map_or(0, |mark| mark.1)
    }

    fn set_bookmark(self, index: usize) {
        let mut marks = BOOKMARKS.get();
        let replaced = marks.iter().position(|mark| mark.0 == self.first.address()).unwrap_or(marks.len() - 1);
        marks[..=replaced].rotate_right(1);
        marks[0] = (self.first.address(), index);
        BOOKMARKS.set(marks);
    }

    /// Makes progress until one is done, and gives the first such. If none is, `Err` says whether any is pending.
    fn find_done(self, manner: Manner) -> Result<Result<usize, Phase>> {
        let mut found = Err(Phase::Inactive);
        manner.drive(|| {
            found = Err(Phase::Inactive);
            for index in 0..self.count {
                match self.phase(index) {
                    Phase::Done => {
                        found = Ok(index);
                        break;
                    }
                    Phase::Pending => found = Err(Phase::Pending),
                    Phase::Inactive => {}
                }
            }
            found != Err(Phase::Pending)
        })?;
        Ok(found)
    }

    /// Searches a long array once, outwards from its bookmark, for one that is done. It makes progress on the way, since
    /// the requests next to the bookmark are the likeliest to end.
    fn find_near(self) -> Result<Option<usize>> {
        let start = self.bookmark() + self.count;
        let index = |step: usize| {
            (if step.is_multiple_of(2) { start + step / 2 } else { start - step.div_ceil(2) }) % self.count
        };
        let search = |steps: std::ops::Range<usize>| steps.map(index).find(|&index| self.phase(index) == Phase::Done);
        for step in (0..self.count).step_by(HANDLES_PER_PASS) {
            let mut found = search(step..self.count.min(step + HANDLES_PER_PASS));
            if found.is_none() && process::engine()?.progress() {
                found = search(0..SHORT);
            }
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// Collects the requests at `indices`, with each one's error in its status.
    #[inline(always)]
    fn collect(self, manner: Manner, indices: impl Iterator<Item = usize>, statuses: Out<Status>) -> Result {
        let mut result = Ok(());
        for (place, index) in indices.enumerate() {
            let outcome = manner.collect(self.first.nth(index), statuses.nth(place));
            if let Some(status) = statuses.nth(place).optional() {
                status.update(|status| status.error = outcome.as_ref().err().map_or(MPI_SUCCESS, Failure::code))?;
            }
            result = result.and(outcome);
        }
        result.map_err(Failure::in_status)
    }

    /// Completes the leading requests by the fast path for as long as they succeed quickly, and returns how many did.
    #[inline(always)]
    fn complete_usual(self, statuses: Out<Status>) -> usize {
        let mut next = 0;
        let take = |next: &mut usize| {
            while *next < self.count
                && let Some(status) = self.first.nth(*next).complete_usual()
            {
                _ = statuses.nth(*next).optional().map(|out| out.set(status));
                *next += 1;
            }
            (*next < self.count).then(|| self.first.nth(*next).get().ok()?.sender()).flatten()
        };
        let mut goes_on = true;
        while let Some(peer) = take(&mut next).filter(|_| goes_on)
            && let Ok(engine) = process::engine()
        {
            goes_on = message::direct::drain(engine, peer, || take(&mut next) != Some(peer));
        }
        next
    }

    #[inline(always)]
    fn all(self, manner: Manner, flag: Out<i32>, statuses: Out<Status>) -> Result {
        let mut next = 0;
        let done = manner.drive(|| {
            while next < self.count && self.phase(next) != Phase::Pending {
                next += 1;
            }
            next == self.count
        })?;
        flag.set(done.into())?;
        if done { self.collect(manner, 0..self.count, statuses) } else { Ok(()) }
    }

    /// Like [`Requests::all`], for a call that does not block. It stops at the first pending request of a long array.
    #[inline(always)]
    fn poll_all(self, manner: Manner, flag: Out<i32>, statuses: Out<Status>) -> Result {
        if self.count > SHORT && self.has_pending()? {
            flag.set(0)
        } else {
            self.checked()?.all(manner, flag, statuses)
        }
    }

    /// Makes progress, and says whether a request of a long array is still pending.
    #[inline(never)]
    fn has_pending(self) -> Result<bool> {
        let mut next = self.bookmark();
        let mut order = (next..self.count).chain(0..next).peekable();
        let is_done = Test.drive(|| {
            while order.next_if(|&index| self.phase(index) != Phase::Pending).is_some() {}
            order.peek().inspect(|&&index| next = index).is_none()
        })?;
        self.set_bookmark(if is_done { 0 } else { next });
        Ok(!is_done)
    }

    fn any(self, manner: Manner, index: Out<i32>, flag: Out<i32>, status: Out<Status>) -> Result {
        let near = if self.count > SHORT { self.find_near()? } else { None };
        let found = near.map_or_else(|| self.checked()?.find_done(manner), |index| Ok(Ok(index)))?;
        if let (true, Ok(index)) = (self.count > SHORT, found) {
            self.set_bookmark(index + 1);
        }
        index.set(Int::or_undefined(found.ok()))?;
        flag.set((found != Err(Phase::Pending)).into())?;
        match found {
            Ok(index) => manner.collect(self.first.nth(index), status),
            Err(Phase::Inactive) => status.report_empty(),
            Err(_) => Ok(()),
        }
    }

    fn some(self, manner: Manner, outcount: Out<i32>, indices: Out<i32>, statuses: Out<Status>) -> Result {
        // Make progress even if a request is done already. Otherwise one that is always done would starve the others.
        if (0..self.count).any(|index| self.phase(index) == Phase::Done) {
            process::engine()?.progress();
        }
        // The call has to search the whole array, so it makes progress in proportion.
        for _ in 0..self.count / HANDLES_PER_PASS {
            process::engine()?.progress();
        }
        let first = match self.find_done(manner)? {
            Ok(first) => first,
            Err(all) => return outcount.set(if all == Phase::Inactive { MPI_UNDEFINED } else { 0 }),
        };
        let mut done = 0;
        for index in (first..self.count).filter(|&index| self.phase(index) == Phase::Done) {
            indices.nth(done).set(index as i32)?;
            done += 1;
        }
        outcount.set(done as i32)?;
        self.collect(manner, indices.input().slice(done)?.iter().map(|&index| index as usize), statuses)
    }
}

#[inline(always)]
fn one(manner: Manner, request: InOut<Request>, flag: Out<i32>, status: Out<Status>) -> Result {
    let handle = request.get()?;
    handle.check()?;
    let done = manner.drive(|| handle.phase() != Phase::Pending)?;
    flag.set(done.into())?;
    if done { manner.collect(request, status) } else { Ok(()) }
}

#[inline(always)]
pub fn wait(request: InOut<Request>, status: Out<Status>) -> Result {
    one(Wait, request, Out::to(&mut 0), status)
}

#[inline(always)]
pub fn test(request: InOut<Request>, flag: Out<i32>, status: Out<Status>) -> Result {
    one(Test, request, flag, status)
}

pub fn request_get_status(mut request: Request, flag: Out<i32>, status: Out<Status>) -> Result {
    one(Peek, Out::to(&mut request), flag, status)
}

pub fn waitall(count: i32, requests: InOut<Request>, statuses: Out<Status>) -> Result {
    let all = Requests::new(count, requests)?.checked()?;
    let done = all.complete_usual(statuses);
    Requests { first: requests.nth(done), count: all.count - done }.all(Wait, Out::to(&mut 0), statuses.nth(done))
}

pub fn testall(count: i32, requests: InOut<Request>, flag: Out<i32>, statuses: Out<Status>) -> Result {
    Requests::new(count, requests)?.poll_all(Test, flag, statuses)
}

pub fn request_get_status_all(count: i32, requests: In<Request>, flag: Out<i32>, statuses: Out<Status>) -> Result {
    Requests::new(count, requests.unwritten())?.poll_all(Peek, flag, statuses)
}

pub fn waitany(count: i32, requests: InOut<Request>, index: Out<i32>, status: Out<Status>) -> Result {
    Requests::new(count, requests)?.any(Wait, index, Out::to(&mut 0), status)
}

pub fn testany(count: i32, requests: InOut<Request>, index: Out<i32>, flag: Out<i32>, status: Out<Status>) -> Result {
    Requests::new(count, requests)?.any(Test, index, flag, status)
}

pub fn request_get_status_any(
    count: i32,
    requests: In<Request>,
    index: Out<i32>,
    flag: Out<i32>,
    status: Out<Status>,
) -> Result {
    Requests::new(count, requests.unwritten())?.any(Peek, index, flag, status)
}

pub fn waitsome(
    incount: i32,
    requests: InOut<Request>,
    outcount: Out<i32>,
    indices: Out<i32>,
    statuses: Out<Status>,
) -> Result {
    Requests::new(incount, requests)?.checked()?.some(Wait, outcount, indices, statuses)
}

pub fn testsome(
    incount: i32,
    requests: InOut<Request>,
    outcount: Out<i32>,
    indices: Out<i32>,
    statuses: Out<Status>,
) -> Result {
    Requests::new(incount, requests)?.checked()?.some(Test, outcount, indices, statuses)
}

pub fn request_get_status_some(
    incount: i32,
    requests: In<Request>,
    outcount: Out<i32>,
    indices: Out<i32>,
    statuses: Out<Status>,
) -> Result {
    Requests::new(incount, requests.unwritten())?.checked()?.some(Peek, outcount, indices, statuses)
}

#[inline(always)]
pub fn start(request: InOut<Request>) -> Result {
    request.get()?.with(RequestObject::start)
}

pub fn startall(count: i32, requests: InOut<Request>) -> Result {
    (0..count.count()?).try_for_each(|index| start(requests.nth(index)))
}

pub fn cancel(request: InOut<Request>) -> Result {
    request.get()?.with(RequestObject::cancel)
}

/// Any request may be freed while it is pending, and its operation then runs to its end.
pub fn request_free(request: InOut<Request>) -> Result {
    request.abandon()
}

pub fn grequest_start(
    query_fn: Callback<GrequestQueryFunction>,
    free_fn: Callback<GrequestFreeFunction>,
    cancel_fn: Callback<GrequestCancelFunction>,
    extra_state: Opaque,
    request: Out<Request>,
) -> Result {
    request.required()?.set(Request::generalized(Generalized::new(query_fn, free_fn, cancel_fn, extra_state)))
}

pub fn grequest_complete(request: Request) -> Result {
    request.mark_complete()
}
