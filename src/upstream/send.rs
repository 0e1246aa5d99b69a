//! The way of one call: wait for a connection, dial if need be, send, and repeat only when that is safe.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, Response, StatusCode};
use prometheus::IntCounter;
use tokio::time::timeout;

use super::dial::dial;
use super::download::{self, Hold};
use super::exchange;
use super::names::Names;
use super::pool::{Lane, Lease, Pool};
use super::replicas::Replica;
use super::share::{self, Role, Shares};
use super::{Call, Destination, Failure, MaybeSent, NotSent, Resolver, Usage};
use crate::body::{Body, ClientFault};
use crate::config::Limits;
use crate::flink::Operation;
use crate::flink::wire::Uploaded;
use crate::http1::RequestHead;

/// The largest answer to a read that is held whole, and so can be shared.
const SMALL_ANSWER: usize = 256 * 1024;
/// A cut-off answer would make Flink's client repeat a state-changing call, so those are held whole.
const ANSWER_TO_A_CHANGE: usize = 8 * 1024 * 1024;
/// How long reads gather behind an identical shared call, which may hang.
const GATHER: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// Lives as long as its cluster's name does, so the cap holds across reloads.
pub struct Upstream {
    pool: Arc<Pool>,
    names: Names,
    shares: Shares,
    shared_reads: IntCounter,
    connects: AtomicU64,
    probing: AtomicBool,
}

enum Turn<'a> {
    /// With the duty to tell others the answer, if any follow.
    Own(Result<Lease, NotSent>, Option<share::Leader<'a>>),
    Shared(Result<Response<Bytes>, Failure>),
}

impl Upstream {
    pub fn new(limits: Limits, resolver: Arc<Resolver>, shared_reads: IntCounter) -> Self {
        Self {
            pool: Pool::new(limits),
            names: Names::new(resolver),
            shares: Shares::default(),
            shared_reads,
            connects: 0.into(),
            probing: false.into(),
        }
    }

    pub fn configure(&self, limits: Limits, destination: &Destination) {
        self.names.set(&destination.origins, &self.pool);
        self.pool.set_limits(limits);
        self.pool.sweep();
    }

    pub async fn send(&self, call: &mut Call<'_>) -> Result<Response<Body>, Failure> {
        self.resolve(call.limits).await;
        let is_long = call.operation.is_long() || !matches!(call.body, Body::Whole(_));
        let lane = if is_long { Lane::Long } else { Lane::Short };
        let at_once = if self.shares.is_in_demand(call) { None } else { self.pool.try_lease(lane) };
        let (lease, leader) = match at_once {
            // It may have waited to be accepted.
            Some(_) if !call.operation.is_harmless() && (call.client_left)() => return Err(ClientFault::Left.into()),
            Some(lease) => (Ok(lease), None),
            None => match self.wait(share::key_of(call), lane, call.limits.queue_timeout.0).await {
                Turn::Own(..) if (call.client_left)() => return Err(ClientFault::Left.into()),
                Turn::Own(lease, leader) => (lease, leader),
                Turn::Shared(answer) => return answer.map(|answer| answer.map(Body::Whole)),
            },
        };

        let hold = match call.operation.is_harmless() {
            false => Hold::UpTo(ANSWER_TO_A_CHANGE),
            true if leader.is_some() => Hold::UpTo(SMALL_ANSWER),
            true if is_long => Hold::Nothing,
            true => Hold::IfDeclared(SMALL_ANSWER),
        };
        let holder = call.jar.and_then(|jar| self.pool.replicas(|replicas| replicas.holder_of(jar)));
        let answer = match lease {
            Ok(lease) => self.exchange(lease, call, hold, holder, &mut None).await,
            Err(refusal) => Err(refusal.into()),
        };
        if let Some(leader) = leader {
            leader.tell(&answer);
        }
        answer
    }

    /// Waits for a connection, or for the answer to an identical read that gets one first.
    async fn wait(&self, mut key: Option<share::Key>, lane: Lane, limit: Duration) -> Turn<'_> {
        let mut leader = loop {
            match key.clone().map(|key| self.shares.join(key)) {
                None => break None,
                Some(Role::Leader(leader, ahead)) => {
                    if let Some(mut ahead) = ahead {
                        let _ = Box::pin(timeout(GATHER, ahead.changed())).await;
                    }
                    break Some(leader);
                }
                // If the leader's client leaves, the others start over. If the answer is too large, each goes alone.
                Some(Role::Follower(mut group)) => {
                    if Box::pin(group.changed()).await.is_ok() {
                        if let Some(answer) = group.borrow().clone() {
                            self.shared_reads.inc();
                            return Turn::Shared(answer);
                        }
                        key = None;
                    }
                }
            }
        };
        let lease = self.pool.lease(lane, limit).await;
        leader.take_if(|leader| !leader.close());
        Turn::Own(lease, leader)
    }

    async fn resolve(&self, limits: &Limits) {
        if self.names.are_due() {
            Box::pin(self.names.look_up(&self.pool, limits.connect_timeout.0)).await;
        }
    }

    /// `only` names the replica to use; `used` tells which one it was, even if this future is dropped.
    async fn exchange(
        &self,
        mut lease: Lease,
        call: &mut Call<'_>,
        hold: Hold,
        only: Option<Arc<Replica>>,
        used: &mut Option<Arc<Replica>>,
    ) -> Result<Response<Body>, Failure> {
        // A stream cannot be sent again, so it does not risk a connection that may have gone stale.
        let replayable = matches!(call.body, Body::Whole(_));
        lease.connection.take_if(|connection| {
            !replayable || only.as_ref().is_some_and(|only| !Arc::ptr_eq(only, &connection.replica))
        });
        let (answer, replica) = loop {
            let connection = match &mut lease.connection {
                Some(connection) => connection,
                empty @ None => {
                    let replicas = only
                        .clone()
                        .map_or_else(|| self.pool.replicas(|replicas| replicas.in_order()), |only| vec![only]);
                    let connection =
                        Box::pin(dial(replicas, call.limits.connect_timeout.0, self.names.why_none())).await?;
                    self.connects.fetch_add(1, Relaxed);
                    if (call.client_left)() {
                        return Err(ClientFault::Left.into());
                    }
                    empty.insert(connection)
                }
            };
            let replica = used.insert(connection.replica.clone());
            let failure = match exchange::start(connection, call).await {
                Ok(answer) => break (answer, replica),
                Err(failure) => failure,
            };
            // The repeat dials, so there is at most one.
            let repeat = connection.reused
                && match failure {
                    Failure::NotSent(_) => true,
                    Failure::MaybeSent(MaybeSent::Broken(_)) => call.operation.is_harmless(),
                    _ => false,
                };
            if !repeat {
                // A log may fail for a TaskManager's sake; a plain read that fails speaks of the replica.
                if !matches!(failure, Failure::Client(_)) && call.operation.is_harmless() && !call.operation.is_long() {
                    replica.set_down(true);
                }
                return Err(failure);
            }
            lease.connection = None;
        };
        if !answer.0.status.is_server_error() {
            replica.set_down(false);
        }

        let response = download::receive(answer, lease, hold, call).await?;
        if let (Operation::UploadJar, Body::Whole(body)) = (call.operation, response.body())
            && let Ok(uploaded) = serde_json::from_slice::<Uploaded>(body)
        {
            self.pool.replicas(|replicas| replicas.remember_jar(uploaded.jar_id(), replica.clone()));
        }
        Ok(response)
    }

    /// A read of the gateway's own, of at most `most` bytes. It waits `limit` for a connection, and again for the answer.
    pub async fn fetch(
        &self,
        target: &str,
        limits: &Limits,
        most: usize,
        limit: Duration,
    ) -> Result<(StatusCode, Bytes), Failure> {
        self.fetch_from(None, target, limits, most, limit).await
    }

    async fn fetch_from(
        &self,
        only: Option<Arc<Replica>>,
        target: &str,
        limits: &Limits,
        most: usize,
        limit: Duration,
    ) -> Result<(StatusCode, Bytes), Failure> {
        self.resolve(limits).await;
        let lease = self.pool.lease(Lane::Short, limit).await?;
        let mut call = Call {
            head: RequestHead::new(&Method::GET, &[target], &HeaderMap::new(), |_| false, Some(0)),
            keeps: |_| false,
            body: Body::Whole(Bytes::new()),
            operation: Operation::ClusterInfo,
            jar: None,
            limits,
            caller: None,
            client_left: &|| false,
            client_stall: limit,
            may_splice: false,
            sent: &AtomicBool::new(false),
        };
        let mut used = None;
        let answer = timeout(limit, self.exchange(lease, &mut call, Hold::UpTo(most), only, &mut used)).await;
        match answer.map(|answer| answer.map(Response::into_parts)) {
            Ok(Ok((head, Body::Whole(body)))) => {
                // To a client's call a 500 is often the client's mistake; to this one it is not.
                used.filter(|_| head.status.is_server_error()).inspect(|replica| replica.set_down(true));
                Ok((head.status, body))
            }
            Ok(Ok(_)) => {
                Err(MaybeSent::Broken("its answer is too large to list; lower Flink's jobstore.max-capacity").into())
            }
            Ok(Err(failure)) => Err(failure),
            Err(_) => {
                used.inspect(|replica| replica.set_down(true));
                Err(MaybeSent::Broken("it did not answer in time; check the JobManager").into())
            }
        }
    }

    /// Retires idle connections, and gives replicas that failed a chance to come back.
    pub fn tend(self: &Arc<Self>, destination: &Destination, limits: &Limits) {
        self.pool.sweep();
        let down = self.pool.replicas(|replicas| replicas.to_probe());
        if down.is_empty() || self.probing.swap(true, Relaxed) {
            return;
        }
        let (this, limits, target) = (self.clone(), *limits, format!("{}/overview", destination.prefix));
        tokio::spawn(async move {
            for replica in down {
                // A good answer marks the replica as up.
                let _ = this.fetch_from(Some(replica), &target, &limits, SMALL_ANSWER, PROBE_TIMEOUT).await;
            }
            this.probing.store(false, Relaxed);
        });
    }

    /// The cluster is gone.
    pub fn close(&self) {
        self.pool.close();
    }

    pub fn usage(&self) -> Usage {
        self.pool.usage()
    }

    pub fn connects(&self) -> u64 {
        self.connects.load(Relaxed)
    }
}
