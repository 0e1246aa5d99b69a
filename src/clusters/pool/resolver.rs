//! Keeps the addresses of host names fresh in the background, with one lookup at a time for each
//! name.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{Instant, sleep};

use crate::config::{Dns, HostName};
use crate::net::lookup::{self, Lookup};

/// Names whose last lookup took this long share half of the threads, and leave the rest to the
/// others.
const SLOW: Duration = Duration::from_secs(1);
/// The system gives no TTL. A request that finds a result older than this starts a refresh.
const FRESH: Duration = Duration::from_secs(1);
/// No request waits for a refresh, so an idle name is refreshed too: its old address may go to
/// another cluster.
const IDLE_REFRESH: Duration = Duration::from_secs(30);

static SLOW_PERMITS: Semaphore = Semaphore::const_new(lookup::THREADS / 2);

pub struct Resolver {
    /// The domain of the gateway's own name server.
    own_suffix: Option<HostName>,
    names: Arc<Mutex<HashMap<Arc<str>, Weak<Name>>>>,
}

/// A host name, shared by the clusters that have it. It is refreshed until the last of them drops
/// it.
pub(super) struct Name {
    resolution: watch::Receiver<Resolution>,
    wanted: Arc<Notify>,
}

/// What the lookups of a name have found so far.
#[derive(Clone, Default)]
pub(super) struct Resolution {
    pub addresses: Vec<IpAddr>,
    /// The last lookup was told that there is no such name.
    pub is_missing: bool,
    /// Absent until the first lookup has ended.
    pub fresh_until: Option<Instant>,
    /// When the lookup in progress began.
    began: Option<Instant>,
}

impl Resolver {
    pub fn new(own: Option<Dns>) -> Self {
        Self {
            own_suffix: own.map(|dns| dns.suffix),
            names: Arc::default(),
        }
    }

    /// Nothing is looked up before the first `refresh`. The refreshing is a task on the caller's
    /// runtime.
    pub(super) fn name(&self, host: &str) -> Arc<Name> {
        let mut names = self.names.lock();
        if let Some(name) = names.get(host).and_then(Weak::upgrade) {
            return name;
        }
        let (sender, resolution) = watch::channel(Resolution::default());
        let name = Arc::new(Name {
            resolution,
            wanted: Arc::default(),
        });
        let host: Arc<str> = host.into();
        names.insert(host.clone(), Arc::downgrade(&name));

        let all = self.names.clone();
        let wanted = name.wanted.clone();
        let own_suffix = self.own_suffix.clone();
        tokio::spawn(async move {
            keep_fresh(&host, own_suffix, &wanted, &sender).await;
            let mut all = all.lock();
            if all.get(&host).is_some_and(|name| name.strong_count() == 0) {
                all.remove(&host);
            }
        });
        name
    }
}

impl Name {
    pub fn resolution(&self) -> Resolution {
        self.resolution.borrow().clone()
    }

    /// Starts a lookup, unless the result is fresh or one is in progress.
    pub fn refresh(&self) {
        let resolution = self.resolution.borrow();
        if resolution.began.is_none() && !resolution.is_fresh() {
            self.wanted.notify_one();
        }
    }

    /// Waits for the lookup that `refresh` asked for, until it has taken `limit`.
    pub async fn refreshed(&self, limit: Duration) {
        let mut resolution = self.resolution.clone();
        let began = resolution.borrow().began.unwrap_or_else(Instant::now);
        let _ =
            tokio::time::timeout_at(began + limit, resolution.wait_for(Resolution::is_fresh)).await;
    }
}

impl Resolution {
    fn is_fresh(&self) -> bool {
        self.fresh_until.is_some_and(|until| Instant::now() < until)
    }

    fn record(&mut self, lookup: Lookup) {
        self.is_missing = lookup == Lookup::NoSuchName;
        match lookup {
            Lookup::Found(addresses) => self.addresses = addresses,
            // Another cluster may have the old addresses by now.
            Lookup::NoSuchName => self.addresses.clear(),
            Lookup::Failed => {}
        }
        self.began = None;
        self.fresh_until = Some(Instant::now() + FRESH);
    }
}

async fn keep_fresh(
    host: &Arc<str>,
    own_suffix: Option<HostName>,
    wanted: &Notify,
    sender: &watch::Sender<Resolution>,
) {
    let mut was_slow = false;
    loop {
        let is_in_use = sender.borrow().fresh_until.is_some();
        tokio::select! {
            biased;
            () = sender.closed() => return,
            () = wanted.notified() => {}
            () = sleep(IDLE_REFRESH.mul_f64(1.0 - fastrand::f64() / 4.0)), if is_in_use => {}
        }
        if sender.borrow().is_fresh() {
            continue;
        }
        sender.send_modify(|resolution| resolution.began = Some(Instant::now()));
        let _permit = if was_slow {
            SLOW_PERMITS.acquire().await.ok()
        } else {
            None
        };
        let host = host.clone();
        let own_suffix = own_suffix.clone();
        let timed = move || {
            let began = Instant::now();
            (
                lookup::look_up(&host, own_suffix.as_ref().map(HostName::as_str)),
                began.elapsed() >= SLOW,
            )
        };
        let outcome = lookup::on_thread(timed).await;
        let (lookup, is_slow) = outcome.unwrap_or((Lookup::Failed, was_slow));
        was_slow = is_slow;
        sender.send_modify(|resolution| resolution.record(lookup));
    }
}
