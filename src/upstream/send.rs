//! The way of one call: wait for a connection, dial if need be, send, and repeat only when that is safe.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Method, StatusCode};
use prometheus::IntCounter;
use tokio::time::timeout;

use super::dial::dial;
use super::download::{Download, Hold};
use super::exchange;
use super::names::Names;
use super::pool::{Lane, Lease, Pool};
use super::replicas::Replica;
use super::share::{self, Role, Shares};
use super::{Call, Destination, Failure, MaybeSent, NotSent, Reply, Resolver, Usage};
use crate::body::{Body, ClientFault};
use crate::config::Limits;
use crate::flink::Operation;
use crate::flink::wire::Uploaded;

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

    pub async fn send(&self, call: &mut Call<'_>) -> Result<Reply, Failure> {
        self.resolve(call.limits).await;
        let streams = matches!(call.body, Body::Stream(_));
        let lane = if streams || call.operation.is_long() { Lane::Long } else { Lane::Short };
        let mut hold = match (call.operation.is_harmless(), lane) {
            (false, _) => Hold::UpTo(ANSWER_TO_A_CHANGE),
            (true, Lane::Short) => Hold::IfDeclared(SMALL_ANSWER),
            (true, Lane::Long) => Hold::Nothing,
        };

        let mut leader = None;
        let at_once = if self.shares.is_in_demand(call) { None } else { self.pool.try_lease(lane) };
        let lease = match at_once {
            Some(lease) => lease,
            None => {
                let mut deadline = Instant::now() + call.limits.queue_timeout.0;
                let mut key = share::key_of(call);
                while let Some(role) = key.clone().map(|key| self.shares.join(key)) {
                    match role {
                        Role::Leader(role, ahead) => {
                            if let Some(mut ahead) = ahead {
                                let _ = Box::pin(timeout(GATHER, ahead.changed())).await;
                            }
                            leader = Some(role);
                            break;
                        }
                        Role::Follower(mut group) => {
                            if Box::pin(group.changed()).await.is_ok() {
                                if let Some(outcome) = group.borrow().clone() {
                                    self.shared_reads.inc();
                                    return outcome.map(|(head, body)| (head, Body::Whole(body)));
                                }
                                key = None;
                            }
                            deadline = Instant::now() + call.limits.queue_timeout.0;
                        }
                    }
                }
                let lease = self.pool.lease(lane, deadline).await;
                if leader.as_mut().is_some_and(share::Leader::close) {
                    hold = Hold::UpTo(SMALL_ANSWER);
                }
                if (call.client_left)() {
                    return Err(ClientFault::Left.into());
                }
                match lease {
                    Ok(lease) => lease,
                    Err(refusal) => {
                        leader.into_iter().for_each(|leader| leader.tell(|| Some(Err(refusal.into()))));
                        return Err(refusal.into());
                    }
                }
            }
        };

        let holder = call.jar.and_then(|jar| self.pool.replicas(|replicas| replicas.holder_of(jar)));
        let reply = self.exchange(lease, call, hold, holder, &mut None).await;
        match (leader, &reply) {
            (Some(leader), Ok((head, Body::Whole(body)))) => leader.tell(|| Some(Ok((head.clone(), body.clone())))),
            (Some(leader), Ok(_)) => leader.tell(|| None),
            (None, _) | (_, Err(Failure::Client(_))) => {}
            (Some(leader), Err(failure)) => leader.tell(|| Some(Err(*failure))),
        }
        reply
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
    ) -> Result<Reply, Failure> {
        // A stream cannot be sent again, so it does not risk a connection that may have gone stale.
        let replayable = matches!(call.body, Body::Whole(_));
        lease.connection.take_if(|connection| {
            !replayable || only.as_ref().is_some_and(|only| !Arc::ptr_eq(only, &connection.replica))
        });
        let (response, replica) = loop {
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
                Ok(response) => break (response, replica),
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
        if !response.status().is_server_error() {
            replica.set_down(false);
        }

        let (head, download) = Download::of(response, lease, call.limits.read_timeout.0);
        let reply =
            download.into_reply(head, hold, call.may_splice && call.operation.is_harmless(), call.client_stall).await?;
        if let (Operation::UploadJar, (_, Body::Whole(body))) = (call.operation, &reply)
            && let Ok(uploaded) = serde_json::from_slice::<Uploaded>(body)
        {
            self.pool.replicas(|replicas| replicas.remember_jar(uploaded.jar_id(), replica.clone()));
        }
        Ok(reply)
    }

    /// A read of the gateway's own, of at most `most` bytes. `limit` covers all of it.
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
        let lease = self.pool.lease(Lane::Short, Instant::now() + limit).await?;
        let mut call = Call {
            method: Method::GET,
            target: target.parse().map_err(|_| NotSent::Unreachable("its URL has a malformed path"))?,
            headers: Vec::new(),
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
        match timeout(limit, self.exchange(lease, &mut call, Hold::UpTo(most), only, &mut used)).await {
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
