//! The open client connections: keeps them within their limits, tells them to finish, and sees the last one go.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::client::{Client, ClientMemory};
use crate::service::budget::ClientLimits;

const GRACE: Duration = Duration::from_secs(1);

pub struct Connections {
    limits: ClientLimits,
    pub memory: ClientMemory,
    pub evictions: AtomicU64,
    open: Mutex<Open>,
    on_empty: Notify,
}

struct Open {
    clients: Slab<Arc<Client>>,
    is_draining: bool,
    next_eviction: Instant,
}

/// Counts one connection as open.
pub(super) struct Registration<'a>(&'a Connections, usize);

impl Connections {
    pub fn new(limits: ClientLimits) -> Self {
        let open = Open {
            clients: Slab::new(),
            is_draining: false,
            next_eviction: Instant::now(),
        };
        Self {
            limits,
            memory: ClientMemory::new(limits.memory),
            evictions: 0.into(),
            open: open.into(),
            on_empty: Notify::new(),
        }
    }

    /// `None` once the drain has begun: the process may be ending, and a request sent now would get no response.
    pub(super) fn register(&self, client: Arc<Client>) -> Option<Registration<'_>> {
        let mut open = self.open.lock();
        (!open.is_draining).then(|| Registration(self, open.clients.insert(client)))
    }

    pub fn count(&self) -> usize {
        self.open.lock().clients.len()
    }

    /// Near the limits it closes idle connections. False if there is no room for another until they are gone.
    pub(super) fn make_room(&self) -> bool {
        let (mut open, limits) = (self.open.lock(), &self.limits);
        let (count, memory) = (open.clients.len(), self.memory.used());
        let has_room = count < limits.count + limits.headroom && memory < limits.memory;
        if (count > limits.count || memory > limits.memory / 8 * 7)
            && Instant::now() >= open.next_eviction
        {
            let began = std::time::Instant::now();
            // While there is room, a new client has time for its handshake.
            self.evict(&open.clients, if has_room { GRACE } else { Duration::ZERO });
            // It reads every connection, so it gets a tenth of the time at most.
            open.next_eviction = Instant::now() + 10 * began.elapsed();
        }
        has_room
    }

    /// The longest idle of the address with the most, until the rest is a little within the limits.
    fn evict(&self, clients: &Slab<Arc<Client>>, least_idle: Duration) {
        let staying = || {
            clients
                .iter()
                .map(|(_, client)| client)
                .filter(|client| !client.is_evicted())
        };
        let (mut count, mut memory) = (
            staying().count(),
            staying().map(|client| client.memory()).sum::<usize>(),
        );
        let mut idle: Vec<_> = staying()
            .filter_map(|client| Some((client.idle_since()?, client)))
            .collect();
        let now = Instant::now();
        idle.retain(|(since, _)| now - *since >= least_idle);
        idle.sort_unstable_by_key(|(since, _)| Reverse(*since));
        // A connection's rank is the number of newer idle ones from its address.
        let mut newer: HashMap<_, usize> = HashMap::new();
        let rank = |(since, client): (Instant, _)| {
            let client: &Arc<Client> = client;
            (
                *newer
                    .entry(client.peer.ip())
                    .and_modify(|count| *count += 1)
                    .or_default(),
                since,
                client,
            )
        };
        let mut ranked: Vec<_> = idle.into_iter().map(rank).collect();
        ranked.sort_unstable_by_key(|(rank, since, _)| (Reverse(*rank), *since));
        for (.., client) in ranked {
            if count <= self.limits.count - self.limits.count / 32
                && memory <= self.limits.memory / 32 * 27
            {
                return;
            }
            (count, memory) = (count - 1, memory.saturating_sub(client.memory()));
            client.evict();
            self.evictions.fetch_add(1, Relaxed);
        }
    }

    /// Takes no more clients, has each connection close after its requests in flight, and waits for the last.
    pub async fn drain(&self) {
        let emptied = self.on_empty.notified();
        {
            let mut open = self.open.lock();
            open.is_draining = true;
            open.clients
                .iter()
                .for_each(|(_, client)| client.drain.notify_one());
            if open.clients.is_empty() {
                return;
            }
        }
        emptied.await;
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        let mut open = self.0.open.lock();
        let client = open.clients.remove(self.1);
        if open.is_draining && open.clients.is_empty() {
            self.0.on_empty.notify_waiters();
        }
        // The socket closes with the client, outside the lock.
        drop((open, client));
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::server::test_client;

    fn connections(count: usize) -> Connections {
        Connections::new(ClientLimits {
            count,
            headroom: 2,
            memory: 1 << 30,
        })
    }

    #[tokio::test]
    async fn the_drain_tells_each_client_waits_for_the_last_and_lets_no_other_in() {
        let (connections, first) = (connections(9), test_client(1));
        let registration = connections.register(first.clone());
        let mut drain = Box::pin(connections.drain());
        assert_eq!(
            (
                drain.as_mut().now_or_never(),
                first.drain.notified().now_or_never()
            ),
            (None, Some(()))
        );
        drop(registration);
        assert!(drain.now_or_never().is_some() && connections.register(test_client(1)).is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn the_longest_idle_of_the_most_crowded_address_goes_unless_it_has_become_busy() {
        let (connections, mut clients) = (connections(3), Vec::new());
        for host in [2, 1, 1, 1, 1] {
            clients.push(test_client(host));
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        let _open: Vec<_> = clients
            .iter()
            .map(|client| connections.register(client.clone()))
            .collect();
        clients[1].set_busy(true);
        assert!(!connections.make_room());
        clients[3].set_busy(true);
        let is_closed: Vec<_> = clients
            .iter()
            .map(|client| client.evicted().now_or_never().is_some())
            .collect();
        assert_eq!(
            (is_closed, connections.evictions.load(Relaxed)),
            (vec![false, false, true, false, false], 2)
        );
    }
}
