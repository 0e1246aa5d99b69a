//! A client's connection, as the layers see it in each request's extensions.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http_body::Body as _;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::socket::Socket;
use super::splice::Splicer;
use crate::config::Scheme;
use crate::net::tls::ClientCertificate;
use crate::service::body::Request;
use crate::service::untyped::extension;

/// An idle plain connection, with hyper's first buffer.
pub(super) const CONNECTION_MEMORY: usize = 16 * 1024;

/// What all the clients of a port hold for being connected.
pub struct ClientMemory {
    used: AtomicUsize,
    limit: usize,
}

impl ClientMemory {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            used: 0.into(),
            limit,
        }
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }
}

pub struct Client {
    pub peer: SocketAddr,
    pub scheme: Scheme,
    pub certificate: OnceLock<ClientCertificate>,
    pub(super) socket: Socket,
    pub(super) splicer: Splicer,
    /// The response's body goes to the socket as it is, and a failure would reset the connection.
    pub(super) takes_bulk: AtomicBool,
    /// Asks the connection to close once its requests are done.
    pub(super) drain: Notify,
    /// A mutating request has been sent, so a client that stops sending is still owed its response.
    pub(super) is_owed_a_response: AtomicBool,
    /// `None` while it has a request in flight.
    idle_since: Mutex<Option<Instant>>,
    eviction: (AtomicBool, Notify),
    memory: (AtomicUsize, &'static ClientMemory),
}

impl Client {
    pub(super) fn new(
        socket: socket2::Socket,
        peer: SocketAddr,
        scheme: Scheme,
        memory: &'static ClientMemory,
    ) -> Self {
        memory.used.fetch_add(CONNECTION_MEMORY, Relaxed);
        Self {
            peer: SocketAddr::new(peer.ip().to_canonical(), peer.port()),
            scheme,
            certificate: OnceLock::new(),
            socket: Socket::new(socket),
            splicer: Splicer::default(),
            takes_bulk: false.into(),
            drain: Notify::new(),
            is_owed_a_response: false.into(),
            idle_since: Some(Instant::now()).into(),
            eviction: Default::default(),
            memory: (CONNECTION_MEMORY.into(), memory),
        }
    }

    /// Cheap, and may miss a close that has only just arrived.
    pub fn seems_gone(&self) -> bool {
        self.socket.seems_closed()
    }

    /// Costs nothing, and misses a close in a connection's first 50 ms.
    pub fn is_known_gone(&self) -> bool {
        self.socket.is_registered() && self.seems_gone()
    }

    /// The exact test, for a mutating request.
    pub fn is_gone(&self) -> bool {
        self.socket.is_closed()
    }

    pub fn owe_a_response(&self) {
        self.is_owed_a_response.store(true, Relaxed);
    }

    /// For how long it has taken nothing, when our write has waited this long. With megabytes in the kernel, a write
    /// waits long for a reader that is merely slow.
    pub fn stalled_for(&self, waited: Duration) -> Duration {
        let since_delivery = self
            .takes_bulk
            .load(Relaxed)
            .then(|| self.socket.since_delivery())
            .flatten();
        since_delivery.map_or(waited, |since| since.min(waited))
    }

    pub(super) fn memory(&self) -> usize {
        self.memory.0.load(Relaxed)
    }

    /// Counts the connection as holding this much. False if it has grown, and the clients are now over their limit.
    pub(super) fn set_memory(&self, bytes: usize) -> bool {
        let (own, all) = &self.memory;
        let before = own.swap(bytes, Relaxed);
        let total = all
            .used
            .fetch_add(bytes.wrapping_sub(before), Relaxed)
            .wrapping_add(bytes.wrapping_sub(before));
        bytes <= before || total <= all.limit
    }

    pub(super) fn set_busy(&self, is_busy: bool) {
        *self.idle_since.lock() = (!is_busy).then(Instant::now);
    }

    pub(super) fn idle_since(&self) -> Option<Instant> {
        *self.idle_since.lock()
    }

    pub(super) fn is_evicted(&self) -> bool {
        self.eviction.0.load(Relaxed)
    }

    pub(super) fn evict(&self) {
        self.eviction.0.store(true, Relaxed);
        self.eviction.1.notify_one();
    }

    /// Ends when the connection is to make room for others. Its own task asks, so no request can begin in between.
    pub(super) async fn evicted(&self) {
        loop {
            self.eviction.1.notified().await;
            if self.idle_since().is_some() {
                return;
            }
            self.eviction.0.store(false, Relaxed);
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.set_memory(0);
    }
}

/// What a request holds while it waits, in the process and in the kernel. Its connection counts again, so that busy
/// connections, which cannot be evicted, never fill the clients' memory.
pub fn memory_of(request: &Request) -> usize {
    /// The layers' state, and a response that is too small to be charged by itself.
    const BASE: usize = 16 * 1024;
    const UNREAD_BODY: u64 = 1024 * 1024;
    let headers: usize = request
        .headers()
        .values()
        .map(|value| value.len() + 128)
        .sum();
    let target = request
        .uri()
        .path_and_query()
        .map_or(0, |target| target.as_str().len());
    let body = request
        .body()
        .size_hint()
        .exact()
        .map_or(UNREAD_BODY, |length| length.min(UNREAD_BODY));
    BASE + extension::<Arc<Client>>(request).memory() + headers + 2 * (target + body as usize)
}

#[cfg(test)]
pub fn test_client(host: u8) -> Arc<Client> {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::DGRAM, None).unwrap();
    Arc::new(Client::new(
        socket,
        ([127, 0, 0, host], 1).into(),
        Scheme::Http,
        crate::service::layer::leak(ClientMemory::new(usize::MAX)),
    ))
}
