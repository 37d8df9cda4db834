//! Two small tools for concurrent code.

use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};

use futures_util::future::maybe_done;

/// A panic ends a measured process, so no one works on with poisoned data.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts all requests, in order, and only then waits for their replies. A client that sends on
/// the first poll thus keeps the order, which `join_all` does not promise.
pub async fn pipeline<F: Future + Unpin>(requests: Vec<F>) -> Vec<F::Output> {
    let mut started: Vec<_> = requests.into_iter().map(maybe_done).collect();
    for request in &mut started {
        // Unconstrained, or tokio would make a request yield before it has sent.
        _ = futures_util::poll!(tokio::task::unconstrained(request));
    }
    let mut replies = Vec::with_capacity(started.len());
    for mut request in started {
        (&mut request).await;
        replies.extend(Pin::new(&mut request).take_output());
    }
    replies
}
