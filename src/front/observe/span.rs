//! A request's span. The names without `flink.` are OpenTelemetry's for an HTTP server.

use opentelemetry::KeyValue;
use opentelemetry::trace::{Span as _, Status};
use opentelemetry_sdk::trace::Span;

use super::outcome::{Outcome, RequestLine, ms};
use crate::flink::wire::shortened;

pub(super) fn end(mut span: Span, this: &Outcome<'_>) {
    let (true, Some(RequestLine { method, path })) =
        (span.is_recording(), this.seen.line.as_deref())
    else {
        return;
    };
    span.update_name(this.operation_name());
    // Spans wait in a queue that counts them, so each must be small.
    let texts = [
        (
            "http.request.method",
            Some(shortened(method.as_str(), 16).into()),
        ),
        ("url.path", Some(shortened(path, 256).into())),
        (
            "client.address",
            Some(this.arrival.address.to_canonical().to_string()),
        ),
        ("flink.outcome", Some(this.word().into())),
        ("flink.cluster", this.cluster().map(String::from)),
        ("flink.job", this.job().map(|job| job.to_string())),
        ("flink.request_id", this.request_id().map(String::from)),
        (
            "flink.upstream",
            this.timings()
                .and_then(|timings| timings.address)
                .map(|address| address.to_string()),
        ),
    ];
    span.set_attributes(
        texts
            .into_iter()
            .filter_map(|(key, text)| Some(KeyValue::new(key, text?))),
    );
    span.set_attribute(KeyValue::new(
        "http.response.status_code",
        i64::from(this.seen.status),
    ));
    if let Some(timings) = this.timings() {
        let phases = ["flink.queued_ms", "flink.connect_ms", "flink.flink_ms"]
            .into_iter()
            .zip(timings.spent());
        span.set_attributes(phases.map(|(key, time)| KeyValue::new(key, ms(time))));
    }
    if this.seen.status >= 500 {
        span.set_status(Status::error(this.word()));
    }
}
