//! What a watch covers, how far it has come, and how it retries.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use kube::runtime::watcher;
use kube::{Client, Resource};
use parking_lot::Mutex;
use prometheus::IntGauge;
use tokio::sync::Notify;
use tracing::{info, warn};

use crate::kubernetes::api_server::is_refusal;

#[derive(Clone)]
pub(super) struct Scope {
    pub client: Client,
    pub namespace: Option<String>,
    pub selector: String,
    pub changed: Arc<Notify>,
    /// Counts the failing watches. `None` for an optional kind, which may be absent or forbidden.
    pub failing: Option<IntGauge>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    pub has_listed: bool,
    pub is_failing: bool,
    /// At any time, for want of an RBAC rule.
    pub was_refused: bool,
}

/// Reports a watch's failure once for each cause, and paces its retries.
pub(super) struct Retries {
    name: String,
    rule: String,
    scope: Scope,
    progress: Arc<Mutex<Progress>>,
    cause: Option<String>,
    failures: u32,
    was_unavailable: bool,
}

impl Retries {
    /// A watch that has run this long with no error is taken to work: a quiet one gives no other
    /// sign.
    const SETTLED: Duration = Duration::from_secs(5);
    const PAUSE: Duration = Duration::from_millis(250);

    pub fn of<K: Resource<DynamicType = ()>>(
        scope: &Scope,
        progress: Arc<Mutex<Progress>>,
    ) -> Self {
        let group = K::group(&());
        let plural = K::plural(&());
        let place = scope
            .namespace
            .as_ref()
            .map_or("all namespaces".into(), |namespace| {
                format!("namespace {namespace}")
            });
        Self {
            name: format!("{plural} in {place} with labels {}", scope.selector),
            rule: format!(
                "{{apiGroups: ['{group}'], resources: [{plural}], verbs: [list, watch]}} for \
                 {place}"
            ),
            scope: scope.clone(),
            progress,
            cause: None,
            failures: 0,
            was_unavailable: false,
        }
    }

    /// Waits for the next event, and notices meanwhile that a failing watch has recovered.
    pub async fn next<E>(&mut self, event: impl Future<Output = E>) -> E {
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

    pub async fn failed(&mut self, error: &watcher::Error) {
        use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};
        let cause = match error {
            // The watch was too old to resume; a new list follows.
            WatchError(status) if status.code == 410 => None,
            InitialListFailed(error) | WatchStartFailed(error) if is_refusal(error) => {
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
        let jitter = 1.0 + fastrand::f64() / 2.0;
        tokio::time::sleep(Self::PAUSE.mul_f64(jitter) * self.failures.min(8)).await;
    }

    /// Waits, since the operator or the rule may be installed later.
    pub async fn wait_until_installed(&mut self) {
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
        if let Some(gauge) = &self.scope.failing {
            gauge.add(i64::from(is_failing) - i64::from(was_failing));
        }
        self.scope.changed.notify_one();
    }

    fn refusal(&self) -> String {
        format!("refused; add the RBAC rule {}", self.rule)
    }
}

/// kube's own text ends at "client error (Connect)", short of what a proxy, TLS or the network had
/// to say.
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
pub(super) fn is_unavailable(error: &watcher::Error) -> bool {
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
