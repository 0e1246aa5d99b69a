//! The cap on one cluster's sockets, and the waiting for them, shared by all threads.
//!
//! Invariants:
//! - `leased + idle.len() <= max_connections`. A lease is the right to one socket, which it closes
//!   or hands back before the right passes on. After the cap is lowered, old leases run out first.
//! - No waiter could be admitted: every change that frees a lease ends in `admit_waiters`.
//!
//! Races: a lease sent to a waiter that has just left is dropped, which passes it on. A lease may lock its pool, but
//! never the reverse, so leases are sent, read and dropped only while the pool's lock is free.

use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::connection::{Connection, this_thread};
use super::queue::{Lane, Queue, Ticket};
use super::replicas::{Replica, Replicas};
use crate::config::Limits;
use crate::server::Client;
use crate::service::failure::NotSent;

/// Another thread's connection is taken over, rather than a new one made, once it has been idle this long.
const ABANDONED: Duration = Duration::from_millis(100);
const QUICK: Duration = Duration::from_millis(2);
/// A waiter checks this often for a download to cut off, and spares those that are younger than this.
const PATIENCE: Duration = Duration::from_secs(1);
/// A download whose client has taken nothing for this long gives way to any other.
const STALLED: Duration = Duration::from_secs(5);

pub struct Pool(Mutex<PoolState>);

struct PoolState {
    limits: Limits,
    replicas: Replicas,
    queue: Queue<oneshot::Sender<Result<Lease, NotSent>>>,
    /// Most recently used last.
    #[expect(clippy::vec_box, reason = "connections are large and move in and out")]
    idle: Vec<Box<Connection>>,
    /// The leases that may be revoked, since when, and whose they are.
    downloads: Vec<(Weak<Lease>, Instant, Weak<Client>)>,
    /// When the last request ended, if it took less than `QUICK`.
    last_quick_request: Option<Instant>,
    is_closed: bool,
}

pub struct Usage {
    pub active: usize,
    pub idle: usize,
    pub queued: usize,
}

impl Pool {
    pub fn new(limits: Limits) -> Arc<Self> {
        let (replicas, idle, downloads) = Default::default();
        let queue = Queue::new(limits.max_connections.0);
        Arc::new(Self(Mutex::new(PoolState {
            limits,
            replicas,
            queue,
            idle,
            downloads,
            last_quick_request: None,
            is_closed: false,
        })))
    }

    /// Whether a request would get a connection at once, or behind a short queue to a cluster that responds quickly.
    pub fn is_wait_short(&self, lane: Lane) -> bool {
        let state = self.0.lock();
        let is_moving = || {
            state
                .last_quick_request
                .is_some_and(|ended| ended.elapsed() < QUICK)
        };
        state.queue.has_room(lane)
            || state.queue.queued() < 2 * state.limits.max_connections.0 && is_moving()
    }

    pub fn try_lease(self: &Arc<Self>, ticket: Ticket) -> Option<Lease> {
        let mut state = self.0.lock();
        (state.queue.has_room(ticket.0) && !state.is_closed).then(|| state.lease(self, ticket))
    }

    pub async fn lease(
        self: &Arc<Self>,
        ticket: Ticket,
        limit: Duration,
    ) -> Result<Lease, NotSent> {
        let (sender, mut receiver) = oneshot::channel();
        let (number, pushed_out) = {
            let mut state = self.0.lock();
            if state.is_closed {
                return Err(NotSent::Removed);
            }
            if state.queue.has_room(ticket.0) {
                return Ok(state.lease(self, ticket));
            }
            let max_queue = state.limits.max_queue.0;
            state.queue.enqueue(ticket, sender, max_queue)
        };
        let place = scopeguard::guard((), |()| drop(self.0.lock().queue.remove(ticket, number)));
        pushed_out.map(|waiter| waiter.send(Err(NotSent::QueueFull)));
        let mut now = Instant::now();
        let deadline = now + limit;
        while now < deadline {
            if let Ok(outcome) = timeout_at(deadline.min(now + PATIENCE), &mut receiver).await {
                scopeguard::ScopeGuard::into_inner(place);
                return outcome.unwrap_or(Err(NotSent::Removed));
            }
            self.revoke_a_download_for(ticket);
            now = Instant::now();
        }
        Err(NotSent::QueueTimeout)
    }

    /// A download goes at its client's pace, so waiting for one to end could take for ever.
    fn revoke_a_download_for(&self, (lane, caller): Ticket) {
        let downloads = self.0.lock().downloads.clone();
        let held_by = |caller| self.0.lock().queue.held_by(caller);
        let old_enough = downloads
            .iter()
            .filter(|(_, since, _)| since.elapsed() >= PATIENCE);
        let in_the_way = old_enough.filter_map(|(lease, _, client)| {
            let (lease, client) = (lease.upgrade()?, client.upgrade()?);
            let (own_lane, waited) = lease.progress()?;
            let stalled_for = client.stalled_for(waited);
            let gives_way = match (own_lane, lane) {
                (Lane::Download, Lane::Download) => {
                    stalled_for >= STALLED || held_by(lease.caller) > held_by(caller) + 1
                }
                (Lane::Download, _) => false,
                // It found the download lane full, and stayed in the read lane only while nobody needed that.
                _ => lane != Lane::Download,
            };
            gives_way.then_some((stalled_for, lease))
        });
        if let Some((_, lease)) = in_the_way.max_by_key(|(stalled_for, _)| *stalled_for) {
            lease.release();
        }
    }

    fn admit_waiters<'a>(self: &'a Arc<Self>, mut state: MutexGuard<'a, PoolState>) {
        while let Some((ticket, waiter)) = state.queue.next() {
            let lease = state.lease(self, ticket);
            MutexGuard::unlocked(&mut state, || drop(waiter.send(Ok(lease))));
        }
    }

    pub fn set_limits(self: &Arc<Self>, limits: Limits) {
        let mut state = self.0.lock();
        state.limits = limits;
        state.queue.set_cap(limits.max_connections.0);
        let room = limits
            .max_connections
            .0
            .saturating_sub(state.queue.leased());
        state.idle.truncate(room);
        self.admit_waiters(state);
    }

    pub fn replicas<T>(&self, with: impl FnOnce(&mut Replicas) -> T) -> T {
        with(&mut self.0.lock().replicas)
    }

    /// Closes the idle connections that are dead, old, unused or to the wrong address.
    pub fn sweep(&self) {
        let now = Instant::now();
        let mut state = self.0.lock();
        let mut idle = std::mem::take(&mut state.idle);
        idle.retain_mut(|connection| state.wants(connection, now));
        state.idle = idle;
    }

    /// The cluster is gone. Requests that were sent finish, and those that wait are never sent.
    pub fn close(&self) {
        let mut state = self.0.lock();
        state.is_closed = true;
        state.idle.clear();
        state.queue.remove_all();
    }

    pub fn is_closed(&self) -> bool {
        self.0.lock().is_closed
    }

    /// Whether a response came whole within this time.
    pub fn was_used_within(&self, time: Duration) -> bool {
        self.0
            .lock()
            .idle
            .last()
            .is_some_and(|connection| connection.idle_since.elapsed() < time)
    }

    pub fn usage(&self) -> Usage {
        let state = self.0.lock();
        Usage {
            active: state.queue.leased(),
            idle: state.idle.len(),
            queued: state.queue.queued(),
        }
    }
}

impl PoolState {
    fn lease(&mut self, pool: &Arc<Pool>, (lane, caller): Ticket) -> Lease {
        let granted = Instant::now();
        let ready = self.take_idle(granted);
        self.queue.grant((lane, caller));
        Lease {
            pool: pool.clone(),
            caller,
            granted,
            state: Mutex::new(LeaseState {
                lane: Some(lane),
                ready,
                streaming: None,
            }),
        }
    }

    fn take_idle(&mut self, now: Instant) -> Option<Box<Connection>> {
        let here = this_thread();
        loop {
            let oldest = self.idle.first()?;
            let at_cap = self.queue.leased() + self.idle.len() >= self.limits.max_connections.0;
            let own = self
                .idle
                .iter()
                .rposition(|connection| connection.home == here);
            let index =
                own.or_else(|| (at_cap || now - oldest.idle_since >= ABANDONED).then_some(0))?;
            let mut connection = self.idle.remove(index);
            if self.wants(&mut connection, now) {
                return Some(connection);
            }
        }
    }

    fn wants(&self, connection: &mut Connection, now: Instant) -> bool {
        connection.is_quiet()
            && now < connection.idle_since + self.limits.idle_timeout.0
            && now < connection.born + self.limits.max_connection_age.0
            && self
                .replicas
                .current()
                .is_some_and(|current| Arc::ptr_eq(current, &connection.replica))
    }
}

pub struct Lease {
    pool: Arc<Pool>,
    caller: usize,
    granted: Instant,
    state: Mutex<LeaseState>,
}

struct LeaseState {
    /// `None` once it has been given back.
    lane: Option<Lane>,
    /// A connection that can take a request.
    ready: Option<Box<Connection>>,
    /// A connection with a response's body on it. It stays here so that another thread can close it.
    streaming: Option<(Box<Connection>, WaitsFor)>,
}

enum WaitsFor {
    Cluster(Waker),
    ClientSince(Instant),
}

impl Lease {
    /// The replica of its connection, if it has one that suits. Any other connection is closed.
    pub fn keep_connection_if(
        &self,
        suits: impl FnOnce(&Arc<Replica>) -> bool,
    ) -> Option<Arc<Replica>> {
        let ready = &mut self.state.lock().ready;
        ready.take_if(|connection| !suits(&connection.replica) || connection.move_here().is_err());
        ready.as_ref().map(|connection| connection.replica.clone())
    }

    /// That of the connection that is ready.
    pub fn replica(&self) -> Option<Arc<Replica>> {
        self.state
            .lock()
            .ready
            .as_ref()
            .map(|connection| connection.replica.clone())
    }

    /// The taker closes it before the lease is dropped, or hands it to `put` or `begin_stream`.
    pub fn take(&self) -> Option<Box<Connection>> {
        self.state.lock().ready.take()
    }

    pub fn put(&self, connection: Box<Connection>) {
        self.state.lock().ready = Some(connection);
    }

    pub fn begin_stream(&self, connection: Box<Connection>) {
        self.state.lock().streaming = Some((connection, WaitsFor::ClientSince(Instant::now())));
    }

    /// `None` if the lease has been revoked.
    pub fn poll_stream<T>(
        &self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Connection, &mut Context<'_>) -> Poll<T>,
    ) -> Poll<Option<T>> {
        let Some((connection, waits_for)) = &mut self.state.lock().streaming else {
            return Poll::Ready(None);
        };
        let polled = poll(connection, cx);
        *waits_for = if polled.is_ready() {
            WaitsFor::ClientSince(Instant::now())
        } else {
            WaitsFor::Cluster(cx.waker().clone())
        };
        polled.map(Some)
    }

    pub fn end_stream(&self, is_reusable: bool) {
        let mut state = self.state.lock();
        state.ready = state
            .streaming
            .take()
            .filter(|_| is_reusable)
            .map(|(connection, _)| connection);
    }

    /// Its response goes on at the client's pace: it moves to the download lane if it can, and may be revoked.
    pub fn become_download(self: &Arc<Self>, client: &Arc<Client>) {
        let mut state = self.state.lock();
        let mut pool = self.pool.0.lock();
        state.lane = state
            .lane
            .map(|lane| pool.queue.switch(lane, Lane::Download));
        pool.downloads
            .retain(|(lease, ..)| lease.strong_count() > 0);
        pool.downloads
            .push((Arc::downgrade(self), Instant::now(), Arc::downgrade(client)));
    }

    /// Whether a caller who holds fewer connections waits for one like this.
    pub fn is_wanted(&self) -> bool {
        let lane = self.state.lock().lane;
        lane.is_some_and(|lane| self.pool.0.lock().queue.is_wanted_from((lane, self.caller)))
    }

    /// Its lane, and for how long it has waited for its client.
    fn progress(&self) -> Option<(Lane, Duration)> {
        let state = self.state.lock();
        let stalled_for = if let WaitsFor::ClientSince(since) = state.streaming.as_ref()?.1 {
            since.elapsed()
        } else {
            Duration::ZERO
        };
        Some((state.lane?, stalled_for))
    }

    /// Gives it back, as dropping it does.
    pub fn release(&self) {
        let (lane, ready, streaming) = {
            let mut state = self.state.lock();
            (
                state.lane.take(),
                state.ready.take(),
                state.streaming.take().map(|(_closed, waits_for)| waits_for),
            )
        };
        if let Some(WaitsFor::Cluster(reader)) = streaming {
            reader.wake();
        }
        let Some(lane) = lane else { return };
        let (now, mut pool) = (Instant::now(), self.pool.0.lock());
        pool.queue.release((lane, self.caller));
        pool.last_quick_request = Some(now).filter(|now| *now < self.granted + QUICK);
        let has_room = !pool.is_closed
            && pool.queue.leased() + pool.idle.len() < pool.limits.max_connections.0;
        if let Some(mut connection) =
            ready.filter(|connection| has_room && connection.idle_permit.is_some())
        {
            connection.idle_since = now;
            pool.idle.push(connection);
        }
        self.pool.admit_waiters(pool);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.state.get_mut().lane.is_some() {
            self.release();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::config::{Config, Count, Effective};

    const LIMIT: Duration = Duration::from_secs(10);

    const READ: Ticket = (Lane::Read, 0);

    fn limits(max_connections: usize) -> Limits {
        Limits {
            max_connections: Count(max_connections),
            ..Effective::inherited(&Config::default(), None).limits
        }
    }

    /// A request that has joined the queue.
    fn waiter(
        pool: &Arc<Pool>,
        lane: Lane,
    ) -> impl Future<Output = Result<Lease, NotSent>> + Unpin {
        let mut waiter = Box::pin(pool.lease((lane, 0), LIMIT));
        assert!(waiter.as_mut().now_or_never().is_none());
        waiter
    }

    #[tokio::test(start_paused = true)]
    async fn a_waiter_times_out_and_leaves_the_queue() {
        let pool = Pool::new(limits(1));
        let (_held, began) = (pool.try_lease(READ), Instant::now());
        assert_eq!(
            pool.lease(READ, LIMIT).await.err(),
            Some(NotSent::QueueTimeout)
        );
        assert_eq!((began.elapsed(), pool.usage().queued), (LIMIT, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_lease_for_a_waiter_that_has_just_left_passes_to_the_next() {
        let pool = Pool::new(limits(1));
        let held = pool.try_lease(READ);
        let (first, second) = (waiter(&pool, Lane::Read), waiter(&pool, Lane::Deploy));
        drop(held);
        drop(first);
        drop(second.await.unwrap());
        assert_eq!((pool.usage().active, pool.usage().queued), (0, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn after_the_cap_is_lowered_old_leases_run_out_first() {
        let pool = Pool::new(limits(2));
        let mut held = vec![pool.try_lease(READ), pool.try_lease(READ)];
        let mut next = waiter(&pool, Lane::Read);
        pool.set_limits(limits(1));
        held.pop();
        assert!((&mut next).now_or_never().is_none());
        held.pop();
        assert!(next.await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn closing_the_pool_refuses_those_who_wait_and_those_who_come() {
        let pool = Pool::new(limits(1));
        let (held, waiting) = (pool.try_lease(READ), waiter(&pool, Lane::Control));
        pool.close();
        drop(held);
        assert_eq!(
            [waiting.await.err(), pool.lease(READ, LIMIT).await.err()],
            [Some(NotSent::Removed); 2]
        );
    }
}
