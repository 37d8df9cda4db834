//! Two small tools for concurrent code.

use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::future::maybe_done;

/// Locks a mutex and ignores poisoning, which is safe because a panic ends a measured process.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs requests together, always polling them in order. A client that sends as soon as it can thus
/// keeps their order, which `join_all` does not promise.
pub async fn pipeline<F: Future + Unpin>(requests: Vec<F>) -> Vec<F::Output> {
    let mut all: Vec<_> = requests.into_iter().map(maybe_done).collect();
    let poll_all = std::future::poll_fn(|context| {
        let open = all.iter_mut().map(|request| request.poll_unpin(context)).filter(Poll::is_pending).count();
        if open == 0 { Poll::Ready(()) } else { Poll::Pending }
    });
    // Unconstrained, or tokio would make a request yield before it has sent.
    tokio::task::unconstrained(poll_all).await;
    all.iter_mut().filter_map(|request| Pin::new(request).take_output()).collect()
}
