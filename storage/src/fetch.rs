//! [`Fetch`]: the result of a storage operation, which is either ready or pending.
//!
//! A pending fetch alternates between two kinds of step. Requests run on the async runtime, where
//! no thread waits for them. Everything else, such as the disk cache, runs in a [`Continuation`] on
//! the caller's threads, so the runtime never waits for a disk.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tilecache_protocol::Result;

use crate::runtime::Runtime;

/// The result of a storage operation. Nothing is requested until a pending one is awaited.
#[must_use]
pub enum Fetch<T> {
    /// The operation has ended.
    Ready(Result<T>),
    /// The operation needs a round trip to a server.
    Pending(Pending<T>),
}

/// The work that follows a round trip. It may block on a disk, and may need another round trip.
pub type Continuation<T> = Box<dyn FnOnce() -> Fetch<T> + Send>;

/// Requests that have not been sent yet.
pub struct Pending<T> {
    runtime: Arc<Runtime>,
    requests: BoxFuture<'static, Continuation<T>>,
}

impl<T: 'static> Pending<T> {
    /// Sends the requests, and passes their continuation to `on_done`, which must not block.
    pub fn spawn(self, on_done: impl FnOnce(Continuation<T>) + Send + 'static) {
        let fail = |error| Box::new(move || Fetch::Ready(Err(error))) as Continuation<T>;
        self.runtime.spawn(self.requests, move |result| on_done(result.unwrap_or_else(fail)));
    }
}

impl<T> From<Result<T>> for Fetch<T> {
    fn from(result: Result<T>) -> Self {
        Self::Ready(result)
    }
}

impl<T: Send + 'static> Fetch<T> {
    pub(crate) fn pending(
        runtime: &Arc<Runtime>,
        request: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Self {
        let ready = |result| Box::new(move || Self::Ready(result)) as Continuation<T>;
        Self::Pending(Pending { runtime: runtime.clone(), requests: request.map(ready).boxed() })
    }

    /// Continues with `next` once the result is known.
    pub fn then<U: 'static>(
        self,
        next: impl FnOnce(Result<T>) -> Fetch<U> + Send + 'static,
    ) -> Fetch<U> {
        match self {
            Self::Ready(result) => next(result),
            Self::Pending(Pending { runtime, requests }) => {
                let chain = |first: Continuation<T>| {
                    Box::new(move || first().then(next)) as Continuation<U>
                };
                Fetch::Pending(Pending { runtime, requests: requests.map(chain).boxed() })
            }
        }
    }

    /// Continues with `next` if the operation succeeds.
    pub fn and_then<U: 'static>(
        self,
        next: impl FnOnce(T) -> Fetch<U> + Send + 'static,
    ) -> Fetch<U> {
        self.then(|result| result.map_or_else(|error| Fetch::Ready(Err(error)), next))
    }

    /// Converts the value if the operation succeeds.
    pub fn map<U: 'static>(self, convert: impl FnOnce(T) -> U + Send + 'static) -> Fetch<U> {
        self.then(|result| Fetch::Ready(result.map(convert)))
    }

    /// Runs `fetches` concurrently, and gives their results in the same order.
    pub fn all(fetches: impl IntoIterator<Item = Self>) -> Fetch<Vec<Result<T>>> {
        let (mut results, mut requests, mut runtime) = (Vec::new(), Vec::new(), None);
        for fetch in fetches {
            results.push(match fetch {
                Self::Ready(result) => Some(result),
                Self::Pending(pending) => {
                    requests.push(pending.requests);
                    runtime = Some(pending.runtime);
                    None
                }
            });
        }
        let Some(runtime) = runtime else {
            return Fetch::Ready(Ok(results.into_iter().flatten().collect()));
        };
        let resume = |continuations: Vec<Continuation<T>>| {
            let mut resumed = continuations.into_iter().map(|continuation| continuation());
            let next = move |result: Option<_>| result.map(Self::Ready).or_else(|| resumed.next());
            Box::new(move || Self::all(results.into_iter().filter_map(next).collect::<Vec<_>>()))
                as Continuation<_>
        };
        Fetch::Pending(Pending { runtime, requests: join_all(requests).map(resume).boxed() })
    }

    /// Blocks until the operation ends.
    pub fn wait(self) -> Result<T> {
        self.wait_checking(|| Ok(()))
    }

    /// Like [`Self::wait`], but calls `check` every 50 ms, and gives up with its error if it fails.
    pub(crate) fn wait_checking(mut self, check: fn() -> Result<()>) -> Result<T> {
        loop {
            match self {
                Self::Ready(result) => return result,
                Self::Pending(Pending { runtime, requests }) => {
                    self = runtime.wait(requests, check)?();
                }
            }
        }
    }
}
