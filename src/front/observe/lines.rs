//! A request's lines in the audit log and the access log.

use opentelemetry::trace::Span as _;
use opentelemetry_sdk::trace::Span;
use tracing::field::display;
use tracing::info;

use super::outcome::{Outcome, RequestLine, ms};
use crate::flink::{Class, Operation};
use crate::telemetry::MUST_KEEP;

/// A jar's id is the name of a file.
const LONGEST_JAR: usize = 255;

pub(super) fn audit(this: &Outcome<'_>) {
    let (record, status, class) = (
        &this.record,
        this.seen.status,
        this.operation().map_or(Class::Read, Operation::class),
    );
    let is_refused =
        this.seen.reason.is_some() && (matches!(status, 401 | 403) || record.identity.is_none());
    if !is_refused && class == Class::Read && this.seen.signed.is_none() {
        return;
    }
    let (who, on_behalf_of, operation, cluster) = (
        this.who(),
        this.seen.on_behalf_of.as_deref(),
        this.operation_name(),
        this.cluster(),
    );
    let (job, outcome, request_id) = (this.job().map(display), this.word(), this.request_id());
    let (address, peer) = (
        display(record.address.to_canonical()),
        display(this.seen.peer),
    );
    let named = record
        .route
        .as_ref()
        .and_then(|route| route.classification.jar.as_deref());
    let jar = named
        .or_else(|| this.seen.created.as_ref()?.jar.as_deref())
        .filter(|jar| jar.len() <= LONGEST_JAR);
    let class: &str = class.into();
    if this.is_sent() {
        info!(name: MUST_KEEP, target: "audit", { who, on_behalf_of, operation, class, cluster, job, jar, status, outcome, address, peer, request_id }, "sent");
    } else {
        info!(target: "audit", { who, on_behalf_of, operation, class, cluster, job, jar, status, outcome, address, peer, request_id }, "not sent");
    }
}

pub(super) fn access(this: &Outcome<'_>, span: Option<&Span>) {
    let Some(RequestLine { method, path }) = this.seen.line.as_deref() else {
        return;
    };
    let timings = this.timings();
    let [queued_ms, connect_ms, flink_ms] =
        timings.map_or([None; 3], |timings| timings.spent().map(ms).map(Some));
    info!(
        target: "access",
        method = method.as_str(),
        path,
        status = this.seen.status,
        outcome = this.word(),
        ms = ms(this.latency()),
        queued_ms,
        connect_ms,
        flink_ms,
        cluster = this.cluster(),
        upstream = timings.and_then(|timings| timings.address).map(display),
        operation = this.operation_name(),
        who = this.who(),
        on_behalf_of = this.seen.on_behalf_of.as_deref(),
        address = %this.record.address.to_canonical(),
        peer = %this.seen.peer,
        request_id = this.request_id(),
        trace_id = span.map(|span| display(span.span_context().trace_id())),
    );
}
