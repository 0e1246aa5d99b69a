//! One client's connection: its socket, what it is charged, and the signals that end it.

use std::net::SocketAddr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, SetOnce};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use super::socket::Socket;
use super::splice::Splicer;
use crate::config::Scheme;
use crate::service::budget::{ClientMemory, ConnectionCharge};

/// An idle plain connection, with hyper's first buffer.
const LEAST_MEMORY: usize = 16 * 1024;

pub(super) struct Connection {
    pub peer: SocketAddr,
    pub scheme: Scheme,
    pub socket: Socket,
    pub splicer: Splicer,
    pub memory: ConnectionCharge,
    /// Asks the connection to close once its requests are done.
    pub drain: Notify,
    /// Set when the shutdown waits no longer.
    pub deadline: SetOnce<()>,
    /// Whether the socket carries one streamed response and nothing else.
    pub is_streaming: AtomicBool,
    /// `None` while it has a request in flight.
    idle_since: Mutex<Option<Instant>>,
    is_evicted: AtomicBool,
    on_eviction: Notify,
    /// The requests that Flink is still working on, although their client has left.
    orphans: OnceLock<TaskTracker>,
}

impl Connection {
    pub fn new(socket: Socket, peer: SocketAddr, scheme: Scheme, memory: ClientMemory) -> Self {
        Self {
            peer: SocketAddr::new(peer.ip().to_canonical(), peer.port()),
            scheme,
            socket,
            splicer: Splicer::default(),
            memory: memory.charge(LEAST_MEMORY),
            drain: Notify::new(),
            deadline: SetOnce::new(),
            is_streaming: false.into(),
            idle_since: Some(Instant::now()).into(),
            is_evicted: false.into(),
            on_eviction: Notify::new(),
            orphans: OnceLock::new(),
        }
    }

    /// For how long the client has taken nothing, given that our write has `waited`.
    /// With megabytes in the kernel, a write waits long for a reader that is merely slow.
    pub fn stalled_for(&self, waited: Duration) -> Duration {
        if !self.is_streaming.load(Relaxed) {
            return waited;
        }
        let since_delivery = self.socket.since_delivery();
        since_delivery.map_or(waited, |since| since.min(waited))
    }

    pub fn set_busy(&self, is_busy: bool) {
        *self.idle_since.lock() = (!is_busy).then(Instant::now);
    }

    pub fn idle_since(&self) -> Option<Instant> {
        *self.idle_since.lock()
    }

    pub fn is_evicted(&self) -> bool {
        self.is_evicted.load(Relaxed)
    }

    pub fn evict(&self) {
        self.is_evicted.store(true, Relaxed);
        self.on_eviction.notify_one();
    }

    /// Ends when the connection is to make room for others. Its own task checks that it is still
    /// idle, so no request can begin in between.
    pub async fn evicted(&self) {
        loop {
            self.on_eviction.notified().await;
            if self.idle_since().is_some() {
                return;
            }
            self.is_evicted.store(false, Relaxed);
        }
    }

    /// Runs a request to its end for nobody.
    pub fn adopt(&self, request: impl Future<Output = ()> + Send + 'static) {
        if let Ok(runtime) = Handle::try_current() {
            let orphans = self.orphans.get_or_init(TaskTracker::new);
            orphans.spawn_on(request, &runtime);
        }
    }

    /// Orphans hold the descriptor, so the connection must count as open until they are done.
    /// That also makes a shutdown wait for them.
    pub async fn wait_for_orphans(&self) {
        let Some(orphans) = self.orphans.get().filter(|orphans| !orphans.is_empty()) else {
            return;
        };
        self.socket.hang_up();
        self.set_busy(true);
        orphans.close();
        orphans.wait().await;
    }
}

#[cfg(test)]
pub(super) fn test_connection(host: u8) -> std::sync::Arc<Connection> {
    use crate::service::budget::{Budget, Plan};

    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::DGRAM, None).unwrap();
    socket.set_nonblocking(true).unwrap();
    let budget = crate::service::layer::leak(Budget::new(Plan::new(1 << 30, 1024, 100)));
    let peer = ([127, 0, 0, host], 1).into();
    Connection::new(socket.into(), peer, Scheme::Http, ClientMemory(budget)).into()
}
