//! Takes a connection back from a download, which goes at its client's pace and might never end.
//!
//! A body whose client does not read is never polled, so it cannot give way by itself. Its
//! connection therefore sits where a waiter on any thread can close it.

use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::debug;

use super::connection::Connection;
use super::lanes::{Lane, Ticket};
use super::leases::{Checkout, Pool};
use crate::server::Client;

/// A waiter looks this often for a download to cut off, and spares those that are younger.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);
/// A download whose client has taken nothing for this long gives way to any other.
const STALLED: Duration = Duration::from_secs(5);

/// A connection with a response's body on it.
pub struct Revocable(Mutex<Option<Reading>>);

struct Reading {
    checkout: Checkout,
    waits_for: WaitsFor,
}

enum WaitsFor {
    Cluster(Waker),
    ClientSince(Instant),
}

impl Revocable {
    /// Only one that `Downloads` knows is ever revoked.
    pub fn new(checkout: Checkout) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Some(Reading {
            checkout,
            waits_for: WaitsFor::ClientSince(Instant::now()),
        }))))
    }

    /// `None` if the connection has been taken away.
    pub fn poll<T>(
        &self,
        cx: &mut Context<'_>,
        read: impl FnOnce(&mut Connection, &mut Context<'_>) -> Poll<T>,
    ) -> Poll<Option<T>> {
        let Some(reading) = &mut *self.0.lock() else {
            return Poll::Ready(None);
        };
        let polled = read(&mut reading.checkout.connection, cx);
        reading.waits_for = match polled {
            Poll::Ready(_) => WaitsFor::ClientSince(Instant::now()),
            Poll::Pending => WaitsFor::Cluster(cx.waker().clone()),
        };
        polled.map(Some)
    }

    /// Takes the connection out, and tells a reader that waits on it.
    pub fn take(&self) -> Option<Checkout> {
        let reading = self.0.lock().take()?;
        if let WaitsFor::Cluster(reader) = reading.waits_for {
            reader.wake();
        }
        Some(reading.checkout)
    }

    /// `None` if it has ended.
    fn time_since_last_read(&self) -> Option<Duration> {
        Some(match self.0.lock().as_ref()?.waits_for {
            WaitsFor::ClientSince(since) => since.elapsed(),
            WaitsFor::Cluster(_) => Duration::ZERO,
        })
    }
}

/// One cluster's responses that may be cut off.
#[derive(Default)]
pub struct Downloads(Mutex<Vec<Download>>);

#[derive(Clone)]
struct Download {
    connection: Weak<Revocable>,
    client: Weak<Client>,
    ticket: Ticket,
    began: Instant,
}

impl Downloads {
    /// Also moves the connection to the download lane, if that has room.
    pub fn add(&self, mut checkout: Checkout, client: &Arc<Client>) -> Arc<Revocable> {
        let ticket = checkout.lease.switch_to_download();
        let connection = Revocable::new(checkout);
        let mut downloads = self.0.lock();
        downloads.retain(|download| download.connection.strong_count() > 0);
        downloads.push(Download {
            connection: Arc::downgrade(&connection),
            client: Arc::downgrade(client),
            ticket,
            began: Instant::now(),
        });
        connection
    }

    /// Cuts off the most stalled of those that must give way to this waiter, if there is one.
    pub(super) fn revoke_one_for(&self, waiter: Ticket, pool: &Pool) {
        let downloads = self.0.lock().clone();
        let in_the_way = downloads.iter().filter_map(|download| {
            let connection = download.connection.upgrade()?;
            let waited = connection.time_since_last_read()?;
            let stalled_for = download.client.upgrade()?.stalled_for(waited);
            let gives_way = download.gives_way_to(waiter, stalled_for, pool);
            gives_way.then_some((stalled_for, connection))
        });
        if let Some((stalled_for, connection)) = in_the_way.max_by_key(|(time, _)| *time) {
            debug!(?stalled_for, lane = ?waiter.lane, "a download gives way to a waiter");
            drop(connection.take());
        }
    }
}

impl Download {
    fn gives_way_to(&self, waiter: Ticket, stalled_for: Duration, pool: &Pool) -> bool {
        if self.began.elapsed() < PATIENCE {
            return false;
        }
        match (self.ticket.lane, waiter.lane) {
            (Lane::Download, Lane::Download) => {
                stalled_for >= STALLED || pool.should_give_way(self.ticket.caller, waiter.caller)
            }
            (Lane::Download, _) | (_, Lane::Download) => false,
            // It found the download lane full, and may stay in a quicker one only while that is
            // idle.
            _ => true,
        }
    }
}
