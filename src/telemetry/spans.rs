//! Exports spans over OTLP. They wait in a queue of fixed size, so an unreachable collector costs
//! only spans.

use std::env;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use http::HeaderMap;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span as _, SpanKind, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_http::{HeaderExtractor, HeaderInjector, HttpClient, HttpError};
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::resource::{EnvResourceDetector, TelemetryResourceDetector};
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, Span};
use tokio::runtime::Handle;
use tracing::warn;

use super::log::LogThrottle;
use crate::config::Tracing;
use crate::net::https::{Https, in_time};
use crate::net::tls::Connector;

const NAME: &str = env!("CARGO_PKG_NAME");
/// Kubernetes kills the process 5 s after `shutdown.timeout`, by default.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Spans {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

impl Spans {
    /// OpenTelemetry's standard switch, which its Rust SDK does not read.
    pub fn are_disabled() -> bool {
        env::var("OTEL_SDK_DISABLED").is_ok_and(|value| value.trim().eq_ignore_ascii_case("true"))
    }

    /// Call this on the control thread, which then sends the batches.
    pub fn start(section: &Tracing, tls: Connector) -> Result<Self> {
        let collector = Collector {
            https: Https::new(tls),
            control: Handle::current(),
        };
        let base = section
            .otlp_endpoint
            .0
            .as_str()
            .trim_end_matches('/')
            .trim_end_matches("/v1/traces");
        let exporter = SpanExporter::builder()
            .with_http()
            .with_http_client(collector)
            .with_endpoint(format!("{base}/v1/traces"));
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(exporter.build()?)
            .with_resource(resource())
            .build();
        Ok(Self {
            tracer: provider.tracer(NAME),
            provider,
        })
    }

    /// Continues the trace that the headers name, and makes them name the new span.
    pub fn begin(&self, headers: &mut HeaderMap) -> Span {
        let propagator = TraceContextPropagator::new();
        let parent = propagator.extract_with_context(&Context::new(), &HeaderExtractor(headers));
        let span = self
            .tracer
            .span_builder("request")
            .with_kind(SpanKind::Server)
            .start_with_context(&self.tracer, &parent);
        let own = Context::new().with_remote_span_context(span.span_context().clone());
        propagator.inject_context(&own, &mut HeaderInjector(headers));
        span
    }

    /// Waits briefly for the last spans to be sent.
    pub async fn flush(&'static self) {
        let _ = tokio::task::spawn_blocking(|| self.provider.shutdown_with_timeout(FLUSH_TIMEOUT))
            .await;
    }
}

/// Later values win: ours, then `OTEL_RESOURCE_ATTRIBUTES`, then `OTEL_SERVICE_NAME`.
fn resource() -> Resource {
    let builder = Resource::builder_empty()
        .with_service_name(NAME)
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_detector(Box::new(EnvResourceDetector::new()));
    match env::var("OTEL_SERVICE_NAME") {
        Ok(name) if !name.is_empty() => builder.with_service_name(name).build(),
        _ => builder.build(),
    }
}

/// The SDK exports from a thread without a runtime, so the requests are sent by the control thread.
#[derive(Debug)]
struct Collector {
    https: Https,
    control: Handle,
}

#[async_trait]
impl HttpClient for Collector {
    async fn send_bytes(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, HttpError> {
        static WARNING: LogThrottle = LogThrottle::new();
        let https = self.https.clone();
        let outcome = self
            .control
            .spawn(async move { in_time(https.send(request.map(Vec::from))).await })
            .await?;
        let cause = match &outcome {
            Ok(response) => (!response.status().is_success())
                .then(|| format!("it responded with {}", response.status())),
            Err(error) => Some(format!("{error:#}")),
        };
        if let Some(error) = cause.filter(|_| WARNING.is_due()) {
            warn!(
                error,
                "spans cannot be exported; tracing.otlp_endpoint takes OTLP over HTTP, usually on \
                 port 4318"
            );
        }
        Ok(outcome?.map(Bytes::from))
    }
}
