//! Lets identical harmless reads that have to wait anyway share one request to the cluster.
//!
//! A read follows a leader only while the leader's request is unsent, so nobody gets a response
//! that was begun before they asked.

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
use tracing::debug;

use super::buffer_response::SMALL_RESPONSE;
use super::call::{Call, Caller};
use crate::service::body::{Body, Request, Response, buffered};
use crate::service::failure::Failure;
use crate::service::layer::{Middleware, Next, leak};

/// How long reads gather behind an identical shared request, which may hang.
const GATHER: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct ShareReads(&'static Groups);

impl ShareReads {
    pub fn new(shared_reads: IntCounter) -> Self {
        Self(leak(Groups {
            by_key: Mutex::default(),
            followers: 0.into(),
            shared_reads,
        }))
    }
}

impl Middleware for ShareReads {
    type Needs = Arc<Call>;
    type Gives = Arc<Call>;
    type Error = Failure;

    async fn handle(
        &self,
        request: &mut Request,
        call: &Arc<Call>,
        next: &impl Next<Arc<Call>, Failure>,
    ) -> Result<Response, Failure> {
        match self.0.key_if_worth_sharing(request, call) {
            None => next.run(request, call).await,
            // Boxed, since it is large and most reads need not wait.
            Some(key) => Box::pin(self.0.share(key, request, call, next)).await,
        }
    }
}

/// The cluster, the caller, and everything that could make two responses differ.
fn key_of(request: &Request, call: &Call) -> Option<Bytes> {
    let Caller::Client { name: caller, .. } = &call.caller else {
        return None;
    };
    if !call.operation.is_harmless() {
        return None;
    }
    let mut key = Vec::with_capacity(256);
    let mut add = |part: &[u8]| {
        key.extend_from_slice(&(part.len() as u32).to_le_bytes());
        key.extend_from_slice(part);
    };
    let [_, _, target] = call.target(request);
    add(call.cluster.spec.name.as_str().as_bytes());
    add(caller.as_bytes());
    // A leader waits in its own place, which must not be that of another of a hub's callers.
    add(&call.payer.caller_id().named.unwrap_or(0).to_le_bytes());
    add(request.method().as_str().as_bytes());
    add(target.as_bytes());
    add(request.body().as_full()?);
    for (name, value) in request.headers() {
        if !matches!(name.as_str(), "x-request-id" | "traceparent") {
            add(name.as_ref());
            add(value.as_bytes());
        }
    }
    Some(key.into())
}

struct Groups {
    /// The newest group for each read.
    by_key: Mutex<HashMap<Bytes, Arc<Group>>>,
    /// While there are none, a read that need not wait skips the key and the lock.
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

enum Role<'a> {
    Leader {
        leadership: Leadership<'a>,
        /// The identical request that is already under way, if any.
        ahead: Option<Arc<Group>>,
    },
    Follower(Arc<Group>),
}

/// Dropping it ends the group. Followers that have no outcome by then start over.
struct Leadership<'a> {
    groups: &'a Groups,
    key: &'a Bytes,
    group: Arc<Group>,
}

impl Groups {
    /// A read shares if it would have to wait, or if an identical one has a group.
    fn key_if_worth_sharing(&self, request: &Request, call: &Call) -> Option<Bytes> {
        if !call.cluster.backend.pool.is_wait_short(call.ticket()) {
            return key_of(request, call);
        }
        if self.followers.load(Relaxed) == 0 {
            return None;
        }
        key_of(request, call).filter(|key| self.by_key.lock().contains_key(key))
    }

    async fn share(
        &self,
        key: Bytes,
        request: &mut Request,
        call: &Arc<Call>,
        next: &impl Next<Arc<Call>, Failure>,
    ) -> Result<Response, Failure> {
        let mut is_starting_over = false;
        loop {
            let group = match self.join(&key, call) {
                Role::Follower(group) => group,
                Role::Leader { leadership, ahead } => {
                    gather_followers(ahead, is_starting_over).await;
                    let outcome = next.run(request, call).await;
                    return leadership.publish(outcome).await;
                }
            };
            match self.follow(&group).await {
                GroupOutcome::Shared(outcome) => {
                    let cluster = &call.cluster.spec.name;
                    let operation = call.operation.name();
                    debug!(%cluster, operation, "a read shares the response to an identical one");
                    self.shared_reads.inc();
                    return outcome.clone().map(|response| response.map(Body::full));
                }
                GroupOutcome::TooLarge => return next.run(request, call).await,
                GroupOutcome::LeaderLeft => is_starting_over = true,
            }
        }
    }

    fn join<'a>(&'a self, key: &'a Bytes, call: &Arc<Call>) -> Role<'a> {
        let mut by_key = self.by_key.lock();
        if let Some(group) = by_key.get(key).filter(|group| !group.leader.is_sent()) {
            group.has_followers.store(true, Relaxed);
            return Role::Follower(group.clone());
        }
        let group = Arc::new(Group {
            leader: call.clone(),
            has_followers: false.into(),
            outcome: SetOnce::new(),
        });
        let ahead = by_key.insert(key.clone(), group.clone());
        let leadership = Leadership {
            groups: self,
            key,
            group,
        };
        Role::Leader { leadership, ahead }
    }

    async fn follow<'a>(&self, group: &'a Group) -> &'a GroupOutcome {
        self.followers.fetch_add(1, Relaxed);
        scopeguard::defer!(self.followers.fetch_sub(1, Relaxed););
        group.outcome.wait().await
    }
}

async fn gather_followers(ahead: Option<Arc<Group>>, is_starting_over: bool) {
    if let Some(ahead) = ahead.filter(|ahead| ahead.has_followers.load(Relaxed)) {
        let _ = timeout(GATHER, ahead.outcome.wait()).await;
    }
    if is_starting_over {
        // The other followers of the leader that left are about to join.
        tokio::task::yield_now().await;
    }
}

impl Leadership<'_> {
    /// Gives the followers a copy of the leader's outcome.
    async fn publish(self, mut outcome: Result<Response, Failure>) -> Result<Response, Failure> {
        if !self.group.has_followers.load(Relaxed) {
            return outcome;
        }
        if let Ok(response) = outcome {
            outcome = buffered(response, SMALL_RESPONSE, &self.group.leader.payer).await;
        }
        self.end(match &outcome {
            Ok(response) => copy_of(response),
            Err(Failure::Client(_)) => GroupOutcome::LeaderLeft,
            Err(failure) => GroupOutcome::Shared(Err(*failure)),
        });
        outcome
    }

    /// Only the first outcome counts.
    fn end(&self, outcome: GroupOutcome) {
        let mut by_key = self.groups.by_key.lock();
        let newest = by_key.get(self.key);
        if newest.is_some_and(|newest| Arc::ptr_eq(newest, &self.group)) {
            by_key.remove(self.key);
        }
        let _ = self.group.outcome.set(outcome);
    }
}

impl Drop for Leadership<'_> {
    fn drop(&mut self) {
        self.end(GroupOutcome::LeaderLeft);
    }
}

fn copy_of(response: &Response) -> GroupOutcome {
    let Some(body) = response.body().as_full() else {
        return GroupOutcome::TooLarge;
    };
    let mut copy = http::Response::new(body.clone());
    *copy.status_mut() = response.status();
    *copy.headers_mut() = response.headers().clone();
    GroupOutcome::Shared(Ok(Box::new(copy)))
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::flink::Operation;
    use crate::service::layer::NextFn;
    use crate::upstream::call::test_call;

    const MS: Duration = Duration::from_millis(1);

    /// Starts a read at each of these times. Each waits 100 ms for a connection, and the cluster
    /// then takes `latency`. Gives the times at which the requests behind their responses were
    /// sent.
    async fn sent_at(latency: Duration, arrivals: &[u32]) -> Vec<u32> {
        let ShareReads(groups) = ShareReads::new(IntCounter::new("shared", "shared").unwrap());
        let began = Instant::now();
        let next = NextFn(|_: &mut Request, call: &Arc<Call>| {
            let call = call.clone();
            async move {
                sleep(100 * MS).await;
                call.set_sent();
                let sent_at = began.elapsed().as_millis().to_string();
                sleep(latency).await;
                Ok(Response::new(Body::full(sent_at)))
            }
        });
        let read = async |arrival: &u32| {
            sleep(*arrival * MS).await;
            let mut request = Request::default();
            let call = test_call(Operation::Job);
            let response = groups.share("key".into(), &mut request, &call, &next).await;
            serde_json::from_slice(response.unwrap().body().as_full().unwrap()).unwrap()
        };
        let times = futures_util::future::join_all(arrivals.iter().map(read)).await;
        assert!(groups.by_key.lock().is_empty());
        assert_eq!(groups.followers.load(Relaxed), 0);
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
