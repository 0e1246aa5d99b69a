//! How one request went, in the words that the logs and the trace share.

use std::time::{Duration, Instant};

use http::Method;
use opentelemetry_sdk::trace::Span;

use crate::auth::sign_in::Signed;
use crate::flink::{ClusterName, Created, JobId, Operation, Subject};
use crate::front::record::Record;
use crate::front::stages::Arrival;
use crate::front::target::Target;
use crate::service::rejection::Reason;
use crate::upstream::Timings;

/// The status that nginx made customary for a client that left before its response.
pub(super) const CLIENT_LEFT: u16 = 499;

/// The query is left out: a jar's arguments may be secrets.
pub(super) struct RequestLine {
    pub method: Method,
    pub path: String,
}

/// What `observe` itself sees of a request.
pub(super) struct Observation {
    pub span: Option<Box<Span>>,
    /// Only for the access log and the trace.
    pub line: Option<Box<RequestLine>>,
    /// Whom a hub says that it is calling for.
    pub on_behalf_of: Option<Box<str>>,
    pub began: Instant,
    /// To the start of the response.
    pub latency: Option<Duration>,
    pub status: u16,
    pub reason: Option<Reason>,
    pub signed: Option<Signed>,
    pub created: Option<Box<Created>>,
}

pub(super) struct Outcome<'a> {
    pub seen: &'a Observation,
    pub arrival: &'a Arrival,
    pub record: &'a Record,
}

impl Outcome<'_> {
    pub fn latency(&self) -> Duration {
        self.seen
            .latency
            .unwrap_or_else(|| self.seen.began.elapsed())
    }

    pub fn is_sent(&self) -> bool {
        self.record.call.as_ref().is_some_and(|call| call.is_sent())
    }

    /// `None` for the gateway's own routes.
    pub fn operation(&self) -> Option<Operation> {
        self.record
            .route
            .as_ref()
            .map_or(Some(Operation::Unknown), |route| {
                (!route.is_the_gateways()).then_some(route.classification.operation)
            })
    }

    pub fn operation_name(&self) -> &'static str {
        match self.record.route.as_ref().map(|route| &route.target) {
            Some(Target::SignIn(route, _)) => route.operation(),
            Some(Target::WhoAmI(_)) => "whoami",
            Some(Target::Probe(_)) => "probe",
            _ => self.operation().map_or("fleet", Operation::name),
        }
    }

    pub fn word(&self) -> &'static str {
        match (self.seen.reason, self.seen.status) {
            (Some(reason), _) => reason.as_str(),
            (None, CLIENT_LEFT) if self.is_sent() => "client-left-after-sending",
            (None, CLIENT_LEFT) => "client-left",
            (None, ..400) => "ok",
            (None, _) => "flink-error",
        }
    }

    pub fn who(&self) -> &str {
        let signed = self.seen.signed.as_ref().map(|Signed(name)| name);
        signed
            .or(self.record.identity.as_ref().map(|identity| &identity.name))
            .map_or("unknown", |name| name)
    }

    pub fn cluster(&self) -> Option<&str> {
        match self.record.route.as_ref().map(|route| &route.target) {
            Some(Target::UnknownCluster(name)) => {
                Some(&**name).filter(|name| ClusterName::is_valid(name))
            }
            _ => self
                .record
                .cluster()
                .map(|cluster| cluster.spec.listed_as().as_str()),
        }
    }

    pub fn job(&self) -> Option<JobId> {
        let named = self
            .record
            .route
            .as_ref()
            .and_then(|route| route.classification.subject);
        named
            .map(Subject::id)
            .or_else(|| self.seen.created.as_ref()?.job)
    }

    pub fn request_id(&self) -> Option<&str> {
        self.record.request_id.as_ref()?.to_str().ok()
    }

    pub fn timings(&self) -> Option<Timings> {
        Some(*self.record.call.as_ref()?.timings.as_ref()?.lock())
    }
}

pub(super) fn ms(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}
