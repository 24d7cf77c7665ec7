//! Requests.

use partita::raw::message;

use crate::{
    lifecycle,
    objects::request::{Generalized, Phase},
    prelude::*,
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
        let engine = lifecycle::engine()?;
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

/// An array of valid or null handles.
#[derive(Clone, Copy)]
struct Requests {
    first: InOut<Request>,
    count: usize,
}

impl Requests {
    #[inline(always)]
    fn new(count: i32, first: InOut<Request>) -> Result<Self> {
        let count = count.count()?;
        first.input().slice(count)?.iter().try_for_each(|request| request.check())?;
        Ok(Self { first, count })
    }

    #[inline(always)]
    fn phase(self, index: usize) -> Phase {
        self.first.nth(index).get().map_or(Phase::Inactive, Request::phase)
    }

    /// Makes progress until one is done, and gives the first such. `Err` says what they all are otherwise.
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

    /// Completes the first requests while they are usual ones and succeed soon, and gives the number of those.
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
        if let Some(peer) = take(&mut next)
            && let Ok(engine) = lifecycle::engine()
        {
            message::direct::drain(engine, peer, || take(&mut next) != Some(peer));
            take(&mut next);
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

    fn any(self, manner: Manner, index: Out<i32>, flag: Out<i32>, status: Out<Status>) -> Result {
        let found = self.find_done(manner)?;
        index.set(Int::or_undefined(found.ok()))?;
        flag.set((found != Err(Phase::Pending)).into())?;
        match found {
            Ok(index) => manner.collect(self.first.nth(index), status),
            Err(Phase::Inactive) => MPI_REQUEST_NULL.peek(status),
            Err(_) => Ok(()),
        }
    }

    fn some(self, manner: Manner, outcount: Out<i32>, indices: Out<i32>, statuses: Out<Status>) -> Result {
        // A request that is always done must not keep the others from being seen.
        if (0..self.count).any(|index| self.phase(index) == Phase::Done) {
            lifecycle::engine()?.progress();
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
    let all = Requests::new(count, requests)?;
    let done = all.complete_usual(statuses);
    Requests { first: requests.nth(done), count: all.count - done }.all(Wait, Out::to(&mut 0), statuses.nth(done))
}

pub fn testall(count: i32, requests: InOut<Request>, flag: Out<i32>, statuses: Out<Status>) -> Result {
    Requests::new(count, requests)?.all(Test, flag, statuses)
}

pub fn request_get_status_all(count: i32, requests: In<Request>, flag: Out<i32>, statuses: Out<Status>) -> Result {
    Requests::new(count, requests.unwritten())?.all(Peek, flag, statuses)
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
    Requests::new(incount, requests)?.some(Wait, outcount, indices, statuses)
}

pub fn testsome(
    incount: i32,
    requests: InOut<Request>,
    outcount: Out<i32>,
    indices: Out<i32>,
    statuses: Out<Status>,
) -> Result {
    Requests::new(incount, requests)?.some(Test, outcount, indices, statuses)
}

pub fn request_get_status_some(
    incount: i32,
    requests: In<Request>,
    outcount: Out<i32>,
    indices: Out<i32>,
    statuses: Out<Status>,
) -> Result {
    Requests::new(incount, requests.unwritten())?.some(Peek, outcount, indices, statuses)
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
