//! Looks up host names through the system's resolver, so that a name means here what it means to
//! curl. Lookups block, so they have threads of their own, and no other work waits behind them.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};
use std::{fs, io, vec};

use dns_lookup::{AddrFamily, AddrInfoHints, LookupErrorKind, SockType, getaddrinfo};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use hyper_util::client::legacy::connect::dns::Name;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tower::Service;
use tracing::debug;

/// A thread starts when the others are busy, and ends when it has been idle for 10 s.
pub const THREADS: usize = 8;

/// Runs a lookup on one of the lookup threads. `None` if the system refused a thread.
pub async fn on_thread<T: Send + 'static>(
    lookup: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    /// Only its pool of blocking threads is used.
    static POOL: LazyLock<Runtime> = LazyLock::new(|| {
        Builder::new_current_thread()
            .max_blocking_threads(THREADS)
            .thread_name("lookup")
            .build()
            .expect("a runtime without drivers needs nothing from the system")
    });
    // Tokio panics if it gets no thread. In a task of its own, that is one failed lookup.
    let task = tokio::spawn(async { POOL.spawn_blocking(lookup).await });
    task.await.flatten().ok()
}

type Addresses = Result<Vec<SocketAddr>, Arc<io::Error>>;

/// Resolves names for hyper's connector. Callers share the lookup in progress, so a name that
/// hangs holds one thread however often it is tried.
#[derive(Clone)]
pub struct HttpResolver {
    resolve: fn(&str) -> io::Result<Vec<SocketAddr>>,
    running: Arc<Mutex<HashMap<Name, Shared<BoxFuture<'static, Addresses>>>>>,
}

impl HttpResolver {
    pub fn system() -> Self {
        static SYSTEM: LazyLock<HttpResolver> =
            LazyLock::new(|| HttpResolver::new(|host| Ok((host, 0).to_socket_addrs()?.collect())));
        SYSTEM.clone()
    }

    fn new(resolve: fn(&str) -> io::Result<Vec<SocketAddr>>) -> Self {
        Self {
            resolve,
            running: Arc::default(),
        }
    }

    /// The lookup is a task, so that it ends and is forgotten even if every caller has left.
    fn start(&self, name: Name) -> Shared<BoxFuture<'static, Addresses>> {
        let Self { resolve, running } = self.clone();
        let task = tokio::spawn(async move {
            let host = name.clone();
            let found = on_thread(move || resolve(host.as_str())).await;
            debug!(host = %name, ?found, "a host name was looked up");
            running.lock().remove(&name);
            found
        });
        async {
            let found = task.await.ok().flatten();
            let no_thread = || Err(io::Error::other("the system gave no thread for the lookup"));
            found.unwrap_or_else(no_thread).map_err(Arc::new)
        }
        .boxed()
        .shared()
    }
}

impl Service<Name> for HttpResolver {
    type Response = vec::IntoIter<SocketAddr>;
    type Error = Arc<io::Error>;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        let mut running = self.running.lock();
        let lookup = running
            .entry(name)
            .or_insert_with_key(|name| self.start(name.clone()))
            .clone();
        async { Ok(lookup.await?.into_iter()) }.boxed()
    }
}

/// The outcome of looking up a cluster's name.
#[derive(Debug, PartialEq)]
pub enum Lookup {
    Found(Vec<IpAddr>),
    NoSuchName,
    /// A name server failed or was silent, or the process was out of descriptors. The name may well
    /// exist.
    Failed,
}

/// Blocks, so call it through `on_thread`.
///
/// `own_suffix` is the domain of the gateway's own name server, which leads `{id}-rest.{namespace}`
/// to the gateway.
pub fn look_up(host: &str, own_suffix: Option<&str>) -> Lookup {
    if own_suffix.is_none() || !host.contains("-rest.") {
        // glibc also says "no such name" when it has no descriptor, and when a search domain fails
        // after the bare name was not found. Each full name, asked on its own, tells the
        // difference.
        match ask_system(host) {
            Lookup::NoSuchName => {}
            lookup => return lookup,
        }
    }
    let Ok(full_names) = full_names(host) else {
        return Lookup::Failed;
    };
    let is_own =
        |name: &str| own_suffix.is_some_and(|suffix| name.ends_with(&format!(".{suffix}.")));
    let mut outcome = Lookup::NoSuchName;
    for name in full_names.iter().filter(|name| !is_own(name)) {
        match ask_system(name) {
            Lookup::NoSuchName => {}
            Lookup::Failed => outcome = Lookup::Failed,
            found => return found,
        }
    }
    outcome
}

/// What the system's search list makes of a name, in the order in which it tries them.
fn full_names(host: &str) -> io::Result<Vec<String>> {
    if host.ends_with('.') {
        return Ok(vec![host.into()]);
    }
    let text = match fs::read("/etc/resolv.conf") {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        text => text?,
    };
    let (config, _) = resolv_conf::Config::parse_with_errors(&text);
    let domains = config
        .get_last_search_or_domain()
        .map(|domain| domain.trim_matches('.').to_lowercase());
    let mut names: Vec<_> = domains
        .filter(|domain| !domain.is_empty())
        .map(|domain| format!("{host}.{domain}."))
        .collect();
    let is_tried_first = host.matches('.').count() >= config.ndots as usize;
    names.insert(
        if is_tried_first { 0 } else { names.len() },
        format!("{host}."),
    );
    Ok(names)
}

/// IPv6 only for a name without IPv4 addresses: one JobManager must not count as two replicas.
fn ask_system(name: &str) -> Lookup {
    for family in [AddrFamily::Inet, AddrFamily::Inet6] {
        let hints = AddrInfoHints {
            address: family.into(),
            socktype: SockType::Stream.into(),
            ..Default::default()
        };
        match getaddrinfo(Some(name), None, Some(hints)) {
            Ok(found) => {
                return Lookup::Found(found.flatten().map(|info| info.sockaddr.ip()).collect());
            }
            Err(error)
                if matches!(
                    error.kind(),
                    LookupErrorKind::NoName | LookupErrorKind::NoData
                ) => {}
            Err(_) => return Lookup::Failed,
        }
    }
    Lookup::NoSuchName
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;
    use std::time::Duration;

    use tokio::time::timeout;
    use tower::ServiceExt;

    use super::*;

    #[test]
    fn a_name_that_hangs_holds_one_lookup_thread_and_delays_nothing_else() {
        static HANG: Mutex<()> = Mutex::new(());
        static LOOKUPS: AtomicUsize = AtomicUsize::new(0);
        let resolver = HttpResolver::new(|host| {
            if host == "collector" {
                drop(HANG.lock());
                LOOKUPS.fetch_add(1, SeqCst);
            }
            Ok(vec![([127, 0, 0, 1], 0).into()])
        });
        let resolve = |host: &str| resolver.clone().oneshot(host.parse().unwrap());
        let hang = HANG.lock();
        let test = async {
            for _ in 0..2 * THREADS {
                let attempt = timeout(Duration::from_millis(1), resolve("collector"));
                assert!(attempt.await.is_err());
            }
            assert_eq!(resolve("provider").await.unwrap().len(), 1);
            tokio::task::spawn_blocking(|| ()).await.unwrap();

            let waiting = resolver.clone().call("collector".parse().unwrap());
            drop(hang);
            assert_eq!(waiting.await.unwrap().len(), 1);
            assert_eq!(LOOKUPS.load(SeqCst), 1);
            assert_eq!(resolve("collector").await.unwrap().len(), 1);
            assert_eq!(LOOKUPS.load(SeqCst), 2);
        };
        let runtime = Builder::new_current_thread()
            .enable_time()
            .max_blocking_threads(1)
            .build()
            .unwrap();
        runtime.block_on(async { timeout(Duration::from_secs(30), test).await.unwrap() });
    }
}
