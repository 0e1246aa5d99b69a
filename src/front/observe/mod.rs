//! Counts each request, and writes its log lines and its span, when its response has ended or its client has left.

mod lines;
mod outcome;
mod span;

use std::sync::Arc;
use std::time::Instant;

use scopeguard::{ScopeGuard, guard};

use self::outcome::{CLIENT_LEFT, Observation, Outcome, RequestLine};
use super::record::Record;
use super::state::Gateway;
use crate::clusters::forwarded::client_address;
use crate::flink::{Class, Created};
use crate::server::Client;
use crate::service::body::{Ending, Request, Response, map_body};
use crate::service::rejection::{Reason, Rejection};
use crate::service::untyped::{Middleware, Next, extension};
use crate::telemetry::Metrics;
use crate::upstream::caller_named_in;

/// Stands for the status of a response whose body broke off, which the client had already been sent.
const CUT_OFF: u16 = 599;

/// Inserts the `Record`.
#[derive(Clone)]
pub(super) struct Observe(pub &'static Gateway);

impl Middleware for Observe {
    type Error = Rejection;

    async fn handle(&self, request: &mut Request, next: &impl Next) -> Result<Response, Rejection> {
        let observation = begin(self.0, request);
        let report = |observation, record: &Record| report(&self.0.metrics, observation, record);
        // A request whose client leaves is dropped wherever it waits.
        let mut pending = guard((request, observation), |(request, observation)| {
            report(observation, Record::of(request))
        });
        let response = next
            .run(pending.0)
            .await
            .unwrap_or_else(Rejection::into_response);
        let (request, mut observation) = ScopeGuard::into_inner(pending);
        note(&mut observation, Record::of(request), &response);
        if response.body().as_full().is_some() {
            report(observation, Record::of(request));
            return Ok(response);
        }
        Ok(report_at_end(
            &self.0.metrics,
            observation,
            Record::of(request).clone(),
            response,
        ))
    }
}

fn begin(gateway: &Gateway, request: &mut Request) -> Observation {
    let snapshot = gateway.snapshot.load();
    let span = gateway
        .spans
        .as_ref()
        .map(|spans| spans.begin(request.headers_mut()).into());
    let is_explained = snapshot.log.access || span.is_some();
    let record = Record::new(
        client_address(request, &snapshot.router.trusted_proxies),
        snapshot.log,
        is_explained,
    );
    request.extensions_mut().insert(record);
    let line = || RequestLine {
        method: request.method().clone(),
        path: request.uri().path().into(),
    };
    Observation {
        span,
        peer: extension::<Arc<Client>>(request).peer,
        line: is_explained.then(|| line().into()),
        on_behalf_of: caller_named_in(request.headers()),
        began: Instant::now(),
        latency: None,
        status: CLIENT_LEFT,
        reason: None,
        signed: None,
        created: None,
    }
}

fn note(seen: &mut Observation, record: &Record, response: &Response) {
    seen.status = response.status().as_u16();
    seen.reason = response.extensions().get().copied();
    match (Outcome { seen, record }).operation() {
        None => seen.signed = response.extensions().get().cloned(),
        Some(operation) if operation.class() == Class::Deploy && response.status().is_success() => {
            seen.created = response
                .body()
                .as_full()
                .and_then(|json| Created::of(operation, json));
        }
        Some(_) => {}
    }
    seen.latency = Some(seen.began.elapsed());
}

fn report_at_end(
    metrics: &'static Metrics,
    mut seen: Observation,
    record: Record,
    response: Response,
) -> Response {
    let on_end = move |ending| {
        match ending {
            Ending::Complete => {}
            Ending::Failed => (seen.status, seen.reason) = (CUT_OFF, Some(Reason::CutOff)),
            Ending::Dropped => seen.status = CLIENT_LEFT,
        }
        report(metrics, seen, &record);
    };
    map_body(response, |body| body.on_end(on_end))
}

fn report(metrics: &Metrics, mut seen: Observation, record: &Record) {
    let span = seen.span.take();
    let outcome = Outcome {
        seen: &seen,
        record,
    };
    metrics.observe(outcome.operation(), outcome.latency());
    record
        .cluster()
        .map_or(&metrics.unrouted, |cluster| &cluster.statuses)
        .count(seen.status);
    if let Some(reason) = seen.reason {
        metrics
            .rejections
            .with_label_values(&[reason.as_str()])
            .inc();
    }
    if record.log.audit {
        lines::audit(&outcome);
    }
    if record.log.access {
        lines::access(&outcome, span.as_deref());
    }
    if let Some(span) = span {
        span::end(*span, &outcome);
    }
}
