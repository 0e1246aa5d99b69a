//! Lets identical harmless reads that have to wait anyway share one request to the cluster.
//!
//! A read follows a leader only while the leader's request is unsent, so nobody gets a response that was begun
//! before they asked.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::sync::SetOnce;
use tokio::time::timeout;

use super::buffer_response::SMALL_RESPONSE;
use super::call::{Call, Caller};
use crate::service::body::{Body, Request, Response, buffered};
use crate::service::failure::Failure;
use crate::service::untyped::{Middleware, Next};

/// How long reads gather behind an identical shared request, which may hang.
const GATHER: Duration = Duration::from_secs(1);

pub(super) struct Groups {
    /// The newest group for each read.
    by_key: Mutex<HashMap<Bytes, Arc<Group>>>,
    /// Saves a read that need not wait the lock, unless some read is in demand.
    followers: AtomicUsize,
    shared_reads: IntCounter,
}

struct Group {
    leader: Arc<Call>,
    has_followers: AtomicBool,
    outcome: SetOnce<GroupOutcome>,
}

enum GroupOutcome {
    Shared(Result<Box<http::Response<Bytes>>, Failure>),
    TooLarge,
    LeaderLeft,
}

#[derive(Clone)]
pub(super) struct ShareReads(pub &'static Groups);

impl Middleware for ShareReads {
    type Error = Failure;

    async fn handle(
        &self,
        request: &mut Request,
        next: &impl Next<Failure>,
    ) -> Result<Response, Failure> {
        let (groups, call) = (self.0, Call::of(request));
        let is_quick = call.cluster.backend.pool.is_wait_short(call.lane());
        let key = (!is_quick || groups.followers.load(Relaxed) > 0)
            .then(|| key_of(request))
            .flatten();
        match key.filter(|key| !is_quick || groups.by_key.lock().contains_key(key)) {
            None => next.run(request).await,
            Some(key) => Box::pin(groups.share(key, request, next)).await,
        }
    }
}

/// The cluster, the caller, and everything that could make two responses differ.
fn key_of(request: &Request) -> Option<Bytes> {
    let call = Call::of(request);
    let (Caller::Client { name, .. }, true) = (&call.caller, call.operation.is_harmless()) else {
        return None;
    };
    let [_, _, target] = call.target(request);
    let headers = request
        .headers()
        .iter()
        .filter(|(name, _)| !matches!(name.as_str(), "x-request-id" | "traceparent"));
    let parts = [
        call.cluster.spec.name.as_str(),
        name,
        request.method().as_str(),
        target,
    ]
    .map(str::as_bytes)
    .into_iter();
    let parts = parts.chain([&request.body().as_full()?[..]]);
    let mut key = Vec::with_capacity(256);
    for part in parts.chain(headers.flat_map(|(name, value)| [name.as_ref(), value.as_bytes()])) {
        key.extend_from_slice(&(part.len() as u32).to_le_bytes());
        key.extend_from_slice(part);
    }
    Some(key.into())
}

impl Groups {
    pub fn new(shared_reads: IntCounter) -> Self {
        Self {
            by_key: Mutex::default(),
            followers: 0.into(),
            shared_reads,
        }
    }

    async fn share(
        &self,
        key: Bytes,
        request: &mut Request,
        next: &impl Next<Failure>,
    ) -> Result<Response, Failure> {
        let call = Call::of(request);
        let (mut leader, mut is_starting_over) = (None, false);
        loop {
            let (group, ahead) = self.join(&key, call);
            if Arc::ptr_eq(&group.leader, call) {
                leader = Some(scopeguard::guard(group, |group| {
                    self.finish(&key, &group, GroupOutcome::LeaderLeft)
                }));
                if let Some(ahead) = ahead.filter(|ahead| ahead.has_followers.load(Relaxed)) {
                    let _ = Box::pin(timeout(GATHER, ahead.outcome.wait())).await;
                }
                if is_starting_over {
                    // The other followers of the leader that left are about to join.
                    tokio::task::yield_now().await;
                }
                break;
            }
            self.followers.fetch_add(1, Relaxed);
            scopeguard::defer!(self.followers.fetch_sub(1, Relaxed););
            match group.outcome.wait().await {
                GroupOutcome::Shared(outcome) => {
                    self.shared_reads.inc();
                    return outcome
                        .clone()
                        .map(|response| response.map(Body::full).into());
                }
                GroupOutcome::TooLarge => break,
                GroupOutcome::LeaderLeft => is_starting_over = true,
            }
        }

        let outcome = next.run(request).await;
        let Some(group) = leader
            .as_deref()
            .filter(|group| group.has_followers.load(Relaxed))
        else {
            return outcome;
        };
        let (outcome, shared) = Box::pin(copy_of(outcome, &group.leader)).await;
        self.finish(&key, group, shared);
        outcome
    }

    /// The group that this read follows or leads, and the one under way that a new group comes after.
    fn join(&self, key: &Bytes, call: &Arc<Call>) -> (Arc<Group>, Option<Arc<Group>>) {
        let mut by_key = self.by_key.lock();
        if let Some(group) = by_key.get(key).filter(|group| !group.leader.is_sent()) {
            group.has_followers.store(true, Relaxed);
            return (group.clone(), None);
        }
        let group = Arc::new(Group {
            leader: call.clone(),
            has_followers: false.into(),
            outcome: SetOnce::new(),
        });
        (group.clone(), by_key.insert(key.clone(), group))
    }

    fn finish(&self, key: &Bytes, group: &Arc<Group>, outcome: GroupOutcome) {
        let mut by_key = self.by_key.lock();
        if by_key
            .get(key)
            .is_some_and(|newest| Arc::ptr_eq(newest, group))
        {
            by_key.remove(key);
        }
        let _ = group.outcome.set(outcome);
    }
}

/// The leader's outcome, and the followers'.
async fn copy_of(
    outcome: Result<Response, Failure>,
    call: &Call,
) -> (Result<Response, Failure>, GroupOutcome) {
    let outcome = async { buffered(outcome?, SMALL_RESPONSE, &call.payer).await }.await;
    let copy = |response: &Response| {
        let mut copy = http::Response::new(response.body().as_full()?.clone());
        (*copy.status_mut(), *copy.headers_mut()) = (response.status(), response.headers().clone());
        Some(GroupOutcome::Shared(Ok(Box::new(copy))))
    };
    let shared = match &outcome {
        Ok(response) => copy(response).unwrap_or(GroupOutcome::TooLarge),
        Err(Failure::Client(_)) => GroupOutcome::LeaderLeft,
        Err(failure) => GroupOutcome::Shared(Err(*failure)),
    };
    (outcome, shared)
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::flink::Operation;
    use crate::service::untyped::NextFn;
    use crate::upstream::call::test_request;

    const MS: Duration = Duration::from_millis(1);

    /// Starts a read at each of these times. Each waits 100 ms for a connection, and the cluster then takes `latency`.
    /// Gives the times at which the requests behind their responses were sent.
    async fn sent_at(latency: Duration, arrivals: &[u32]) -> Vec<u32> {
        let (groups, began) = (
            Groups::new(IntCounter::new("shared", "shared").unwrap()),
            Instant::now(),
        );
        let next = NextFn(|request: &mut Request| {
            let call = Call::of(request).clone();
            async move {
                sleep(100 * MS).await;
                call.set_sent();
                let response =
                    http::Response::new(Body::full(began.elapsed().as_millis().to_string()));
                sleep(latency).await;
                Ok(response)
            }
        });
        let read = async |arrival: &u32| {
            sleep(*arrival * MS).await;
            let response = groups
                .share(
                    "key".into(),
                    &mut test_request(Operation::Job, Body::default()),
                    &next,
                )
                .await;
            str::from_utf8(response.unwrap().body().as_full().unwrap())
                .unwrap()
                .parse()
                .unwrap()
        };
        let times = futures_util::future::join_all(arrivals.iter().map(read)).await;
        assert!(groups.by_key.lock().is_empty() && groups.followers.load(Relaxed) == 0);
        times
    }

    #[tokio::test(start_paused = true)]
    async fn a_read_never_gets_the_response_to_a_request_that_was_sent_before_it_came() {
        assert_eq!(sent_at(500 * MS, &[0, 101]).await, [100, 201]);
        assert_eq!(
            sent_at(500 * MS, &[0, 99, 101, 400]).await,
            [100, 100, 700, 700]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn reads_gather_behind_a_shared_request_that_hangs_for_a_second_at_most() {
        assert_eq!(sent_at(60_000 * MS, &[0, 50, 200]).await, [100, 100, 1300]);
    }
}
