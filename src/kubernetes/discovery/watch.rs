//! One watch, which keeps only the little that the gateway needs of each object.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use prometheus::IntGauge;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tracing::{info, warn};

use crate::kubernetes;

/// Pages are parsed whole, so small ones keep the peak of memory low.
const PAGE: u32 = 250;

#[derive(Clone)]
pub(super) struct Scope {
    pub client: Client,
    pub namespace: Option<String>,
    pub selector: String,
    pub changed: Arc<Notify>,
    /// `None` for a kind that may be absent, or closed to the gateway.
    pub failing: Option<IntGauge>,
}

type Items<T> = BTreeMap<(Option<String>, String), Arc<T>>;

#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    pub has_listed: bool,
    pub is_failing: bool,
    /// At any time, for want of an RBAC rule.
    pub was_refused: bool,
}

pub(super) struct Watch<T> {
    items: Arc<Mutex<Items<T>>>,
    progress: Arc<Mutex<Progress>>,
}

impl<T: PartialEq + Send + Sync + 'static> Watch<T> {
    pub fn start<K>(scope: Scope, keep: fn(&K) -> Option<T>) -> Self
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
            + Clone
            + DeserializeOwned
            + Debug
            + Send
            + 'static,
    {
        let this = Self {
            items: Arc::default(),
            progress: Arc::default(),
        };
        let (items, progress) = (this.items.clone(), this.progress.clone());
        tokio::spawn(async move {
            let api: Api<K> = match &scope.namespace {
                Some(namespace) => Api::namespaced(scope.client.clone(), namespace),
                None => Api::all(scope.client.clone()),
            };
            // The operator's resources are several times the size of a Service.
            let page = if scope.failing.is_some() {
                PAGE
            } else {
                PAGE / 5
            };
            let config = watcher::Config::default()
                .labels(&scope.selector)
                .page_size(page);
            let watch = || watcher::watcher(api.clone(), config.clone());
            let mut events = pin!(watch());
            let key = |object: &K| (object.namespace(), object.name_any());
            // A new list replaces the old only when it is whole, which also applies missed deletions.
            let mut listing = Items::new();
            let mut retries = Retries::of::<K>(&scope, progress.clone());
            loop {
                let event = match retries.next(events.next()).await {
                    Some(Ok(event)) => event,
                    Some(Err(error)) if scope.failing.is_none() && is_unavailable(&error) => {
                        items.lock().clear();
                        scope.changed.notify_one();
                        retries.do_without().await;
                        events.set(watch());
                        continue;
                    }
                    Some(Err(error)) => {
                        retries.failed(&error).await;
                        continue;
                    }
                    None => return,
                };
                match event {
                    Event::Init => {
                        listing.clear();
                        continue;
                    }
                    Event::InitApply(object) => {
                        listing.extend(keep(&object).map(|kept| (key(&object), Arc::new(kept))));
                        continue;
                    }
                    Event::InitDone => {
                        *items.lock() = std::mem::take(&mut listing);
                        progress.lock().has_listed = true;
                    }
                    Event::Apply(object) => {
                        let (mut items, kept) = (items.lock(), keep(&object));
                        // The operator rewrites a status often, mostly in fields that are not kept.
                        if items.get(&key(&object)).map(|known| &**known) == kept.as_ref() {
                            continue;
                        }
                        items.remove(&key(&object));
                        items.extend(kept.map(|kept| (key(&object), Arc::new(kept))));
                    }
                    Event::Delete(object) => drop(items.lock().remove(&key(&object))),
                }
                scope.changed.notify_one();
            }
        });
        this
    }

    pub fn progress(&self) -> Progress {
        *self.progress.lock()
    }

    pub fn items(&self) -> Vec<Arc<T>> {
        self.items.lock().values().cloned().collect()
    }
}

/// Reports a watch's failure once for each cause, and paces its retries.
struct Retries {
    name: String,
    rule: String,
    scope: Scope,
    progress: Arc<Mutex<Progress>>,
    cause: Option<String>,
    failures: u32,
    was_unavailable: bool,
}

impl Retries {
    /// A watch that has run this long with no error is taken to work: a quiet one gives no other sign.
    const SETTLED: Duration = Duration::from_secs(5);
    const PAUSE: Duration = Duration::from_millis(250);

    fn of<K: Resource<DynamicType = ()>>(scope: &Scope, progress: Arc<Mutex<Progress>>) -> Self {
        let (group, plural) = (K::group(&()), K::plural(&()));
        let place = scope
            .namespace
            .as_ref()
            .map_or("all namespaces".into(), |namespace| {
                format!("namespace {namespace}")
            });
        Self {
            name: format!("{plural} in {place} with labels {}", scope.selector),
            rule: format!(
                "{{apiGroups: ['{group}'], resources: [{plural}], verbs: [list, watch]}} for {place}"
            ),
            scope: scope.clone(),
            progress,
            cause: None,
            failures: 0,
            was_unavailable: false,
        }
    }

    async fn next<E>(&mut self, event: impl Future<Output = E>) -> E {
        let mut event = pin!(event);
        if self.failures > 0 {
            if let Ok(event) = tokio::time::timeout(Self::SETTLED, &mut event).await {
                return event;
            }
            self.failures = 0;
            if self.cause.take().is_some() {
                self.set_failing(false);
                info!(watch = self.name, "a Kubernetes watch works again");
            }
        }
        event.await
    }

    async fn failed(&mut self, error: &watcher::Error) {
        use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};
        let cause = match error {
            // The watch was too old to resume; a new list follows.
            WatchError(status) if status.code == 410 => None,
            InitialListFailed(error) | WatchStartFailed(error) if kubernetes::is_refusal(error) => {
                Some(self.refusal())
            }
            WatchError(status) if status.code == 403 => Some(self.refusal()),
            other => Some(with_causes(other)),
        };
        if cause.is_some() && cause != self.cause {
            self.progress.lock().was_refused |= cause == Some(self.refusal());
            self.set_failing(true);
            warn!(
                watch = self.name,
                error = cause,
                "a Kubernetes watch is failing; known clusters are still served"
            );
            self.cause = cause;
        }
        self.failures += 1;
        tokio::time::sleep(
            Self::PAUSE.mul_f64(f64::from(self.failures.min(8)) * (1.0 + fastrand::f64() / 2.0)),
        )
        .await;
    }

    /// Waits, since the operator or the rule may be installed later.
    async fn do_without(&mut self) {
        if !std::mem::replace(&mut self.was_unavailable, true) {
            info!(
                rule = self.rule,
                "the operator's view is left out: its resources are absent, or need this RBAC rule"
            );
        }
        tokio::time::sleep(Duration::from_secs(30)).await;
    }

    fn set_failing(&self, is_failing: bool) {
        let was_failing = std::mem::replace(&mut self.progress.lock().is_failing, is_failing);
        self.scope
            .failing
            .as_ref()
            .inspect(|gauge| gauge.add(i64::from(is_failing) - i64::from(was_failing)));
        self.scope.changed.notify_one();
    }

    fn refusal(&self) -> String {
        format!("refused; add the RBAC rule {}", self.rule)
    }
}

/// kube's own text ends at "client error (Connect)", short of what a proxy, TLS or the network had to say.
fn with_causes(error: &watcher::Error) -> String {
    let causes = anyhow::Chain::new(error).skip(1).map(ToString::to_string);
    causes.fold(error.to_string(), |text, cause| {
        if text.contains(&cause) {
            text
        } else {
            format!("{text}: {cause}")
        }
    })
}

/// The kind does not exist, or no rule lets the gateway read it.
fn is_unavailable(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status)) => {
            matches!(status.code, 403 | 404)
        }
        WatchError(status) => matches!(status.code, 403 | 404),
        _ => false,
    }
}
