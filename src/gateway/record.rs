//! What is noted of each request: metrics, the access log and the audit log.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use http::{HeaderName, HeaderValue, Method, Request, Response};
use tracing::field::display;
use tracing::info;

use super::Gateway;
use crate::auth::Identity;
use crate::body::Body;
use crate::config::Log;
use crate::flink::{Class, ClusterName, Meaning, Operation, Subject};
use crate::registry::Cluster;
use crate::rejection::{REASON, Rejection};
use crate::server::Client;
use crate::ui;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// The status that nginx made customary for a client that left before its answer.
const CLIENT_LEFT: u16 = 499;

pub(super) struct Record<'a> {
    gateway: &'a Gateway,
    client: &'a Client,
    began: Instant,
    audit: bool,
    /// Only for the access log. The query is left out: a jar's arguments may be secrets.
    line: Option<Box<(Method, String)>>,
    request_id: Option<HeaderValue>,
    /// `None` for the gateway's own routes.
    operation: Option<Operation>,
    subject: Option<Subject>,
    cluster: Option<Arc<Cluster>>,
    unknown_cluster: Option<ClusterName>,
    pub identity: Option<Arc<Identity>>,
    pub sent: AtomicBool,
    status: u16,
    reason: Option<&'static str>,
    refused: bool,
}

impl<'a> Record<'a> {
    pub fn begin(gateway: &'a Gateway, log: Log, request: &mut Request<Body>, client: &'a Client) -> Self {
        Self {
            gateway,
            client,
            began: Instant::now(),
            audit: log.audit,
            line: log.access.then(|| Box::new((request.method().clone(), request.uri().path().into()))),
            request_id: log.request_ids.unwrap_or(log.access).then(|| request_id(request)),
            operation: Some(Operation::Unknown),
            subject: None,
            cluster: None,
            unknown_cluster: None,
            identity: None,
            sent: false.into(),
            status: CLIENT_LEFT,
            reason: None,
            refused: false,
        }
    }

    pub fn routed(&mut self, meaning: Option<&Meaning>, name: Option<&str>, cluster: Option<&Arc<Cluster>>) {
        self.operation = meaning.map(|meaning| meaning.operation);
        self.subject = meaning.and_then(|meaning| meaning.subject);
        self.cluster = cluster.cloned();
        self.unknown_cluster = name.filter(|_| cluster.is_none()).and_then(|name| name.parse().ok());
    }

    pub fn cluster_name(&self) -> Option<&ClusterName> {
        self.cluster.as_ref().map(|cluster| &cluster.spec.name).or(self.unknown_cluster.as_ref())
    }

    pub fn conclude(mut self, outcome: Result<Response<Body>, Rejection>) -> Response<Body> {
        let mut response = outcome.unwrap_or_else(|rejection| {
            let (status, reason) = rejection.verdict();
            self.reason = Some(reason);
            self.refused = matches!(rejection, Rejection::Denied(_)) || status == 403;
            match rejection {
                // Only a browser that is opening a page gets this one.
                Rejection::UntrustedPage => {
                    let mut page = ui::untrusted_page();
                    page.headers_mut().insert(REASON, HeaderValue::from_static(reason));
                    page
                }
                other => other.into_response(),
            }
        });
        self.status = response.status().as_u16();
        if let Some(id) = &self.request_id {
            response.headers_mut().insert(REQUEST_ID, id.clone());
        }
        response
    }

    fn outcome(&self) -> &'static str {
        match (self.reason, self.status) {
            (Some(reason), _) => reason,
            (None, CLIENT_LEFT) if self.sent.load(Relaxed) => "client-left-after-sending",
            (None, CLIENT_LEFT) => "client-left",
            (None, ..400) => "ok",
            (None, _) => "flink-error",
        }
    }
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        let (metrics, took) = (&self.gateway.metrics, self.began.elapsed());
        metrics.observe(self.operation, took);
        self.cluster.as_ref().map_or(&metrics.unrouted, |cluster| &cluster.answers).count(self.status);
        if let Some(reason) = self.reason {
            metrics.rejections.with_label_values(&[reason]).inc();
        }
        if let (Some(cluster), Some(operation), true) = (&self.cluster, self.operation, self.sent.load(Relaxed)) {
            self.gateway.fleet.note(&cluster.spec.name, operation, self.subject);
        }

        let class = self.operation.map_or(Class::Read, Operation::class);
        let audited = self.audit && (self.refused || class > Class::Read);
        if !audited && self.line.is_none() {
            return;
        }
        let who = self.identity.as_ref().map_or("unknown", |identity| &identity.name);
        let operation = self.operation.map_or("fleet", Operation::name);
        let cluster = self.cluster_name().map(ClusterName::as_str);
        let request_id = self.request_id.as_ref().and_then(|id| id.to_str().ok());
        let (status, outcome, peer) = (self.status, self.outcome(), display(self.client.peer));
        if audited {
            let job = self.subject.map(|subject| display(subject.id()));
            info!(target: "audit", who, operation, class = class.name(), cluster, job, status, outcome, peer, request_id);
        }
        if let Some((method, path)) = self.line.as_deref() {
            let (method, ms) = (method.as_str(), took.as_micros() as f64 / 1000.0);
            info!(target: "access", method, path, status, outcome, ms, cluster, operation, who, peer, request_id);
        }
    }
}

/// Keeps the client's id if it is a plain one, and otherwise makes one.
fn request_id(request: &mut Request<Body>) -> HeaderValue {
    let plain = |id: &&HeaderValue| {
        (1..=128).contains(&id.len()) && id.as_bytes().iter().all(|b| b.is_ascii_alphanumeric() || b"-_.:".contains(b))
    };
    let made = || format!("{:032x}", fastrand::u128(..)).try_into().expect("hex digits are a valid header");
    let id = request.headers().get(REQUEST_ID).filter(plain).cloned().unwrap_or_else(made);
    request.headers_mut().insert(REQUEST_ID, id.clone());
    id
}
