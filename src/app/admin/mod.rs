//! The admin port: metrics and probes. It shows no secret and changes nothing.

mod cluster_metrics;
mod job_metrics;
mod series;

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use http::{Method, StatusCode};
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{IntCounter, IntGaugeVec, TEXT_FORMAT, TextEncoder};
use strum::VariantArray;
use tokio_util::sync::CancellationToken;

use self::cluster_metrics::opts;
use self::series::{Polled, Series};
use crate::fleet::Entry;
use crate::front::Gateway;
use crate::server::{Connections, Heartbeat};
use crate::service::body::{self, Request, Response};
use crate::service::budget::{Priority, Resource};
use crate::service::layer::{Stack, leak};
use crate::telemetry::dropped_log_lines;

const TEXT: &str = "text/plain; charset=utf-8";

pub struct Admin {
    pub gateway: &'static Gateway,
    pub clients: &'static Connections,
    pub heartbeats: Vec<Heartbeat>,
    pub stopping: CancellationToken,
}

impl Admin {
    pub fn service(&'static self) -> Stack {
        leak(move |request: Request| {
            ready(Ok(self.respond(request.method(), request.uri().path()))).boxed()
        })
    }

    fn respond(&self, method: &Method, path: &str) -> Response {
        let unready =
            |why: &'static str| body::response(StatusCode::SERVICE_UNAVAILABLE, TEXT, why);
        match path {
            _ if !matches!(*method, Method::GET | Method::HEAD) => error(
                StatusCode::METHOD_NOT_ALLOWED,
                "the admin port only serves GET",
            ),
            "/healthz" | "/readyz" if self.heartbeats.iter().any(Heartbeat::is_stuck) => {
                unready("an IO thread is stuck\n")
            }
            "/readyz" if self.stopping.is_cancelled() => unready("shutting down\n"),
            "/readyz" if !self.gateway.snapshot.load().registry.complete => {
                unready("waiting for the first list from Kubernetes; see the log\n")
            }
            "/readyz" | "/healthz" => body::response(StatusCode::OK, TEXT, "ok\n"),
            "/metrics" => self.metrics(),
            _ => error(
                StatusCode::NOT_FOUND,
                "this is the admin port, with /metrics, /healthz and /readyz; Flink is on the \
                 `listen` port",
            ),
        }
    }

    fn metrics(&self) -> Response {
        let text = match self.scrape() {
            Ok(text) => text,
            Err(cause) => return error(StatusCode::INTERNAL_SERVER_ERROR, &cause.to_string()),
        };
        let payer = self.gateway.budget.own_work(Arc::default(), Priority::Poll);
        match payer.charge(Resource::Memory, text.capacity()) {
            Ok(charge) => body::response(StatusCode::OK, TEXT_FORMAT, charge.attach_to(text)),
            Err(exhausted) => error(StatusCode::SERVICE_UNAVAILABLE, &exhausted.to_string()),
        }
    }

    fn scrape(&self) -> prometheus::Result<String> {
        self.gateway
            .metrics
            .client_connections
            .set(self.clients.count() as i64);
        let mut families = self.gateway.metrics.gather();
        let fleet = &self.gateway.fleet;
        let with_status = |entry: Entry| Polled {
            status: entry.status(),
            entry,
        };
        let polled: Vec<_> = fleet.own_entries().into_iter().map(with_status).collect();
        families.extend(
            cluster_metrics::collect(self.gateway, &polled)?
                .into_iter()
                .filter(|family| !family.get_metric().is_empty()),
        );
        families.extend(self.budget_metrics()?);
        let mut text = TextEncoder::new().encode_to_string(&families)?;
        if !polled.is_empty() {
            let snapshot = self.gateway.snapshot.load();
            let series = Series::new(&fleet.metric_labels(), snapshot.router.public_url.as_ref());
            cluster_metrics::write_owned(&mut text, &polled, &series)
                .and_then(|()| job_metrics::write(&mut text, &polled, &series))
                .expect("writing to a string cannot fail");
        }
        Ok(text)
    }

    fn budget_metrics(&self) -> prometheus::Result<Vec<MetricFamily>> {
        let used = IntGaugeVec::new(
            opts("budget_used", "What is charged to each part of the budget."),
            &["resource"],
        )?;
        let capacity = IntGaugeVec::new(
            opts("budget_capacity", "The size of each part of the budget."),
            &["resource"],
        )?;
        let evicted = IntCounter::with_opts(opts(
            "clients_evicted_total",
            "Idle connections closed to make room.",
        ))?;
        let dropped = IntCounter::with_opts(opts(
            "log_lines_dropped_total",
            "Lines that a slow log reader missed.",
        ))?;
        let budget = self.gateway.budget;
        for part in Resource::VARIANTS {
            let name: &str = part.into();
            used.with_label_values(&[name])
                .set(budget.used(*part) as i64);
            capacity
                .with_label_values(&[name])
                .set(budget.capacity(*part) as i64);
        }
        evicted.inc_by(self.clients.evictions.load(Relaxed));
        dropped.inc_by(dropped_log_lines());
        Ok([
            used.collect(),
            capacity.collect(),
            evicted.collect(),
            dropped.collect(),
        ]
        .concat())
    }
}

fn error(status: StatusCode, text: &str) -> Response {
    body::response(
        status,
        body::JSON,
        serde_json::json!({"errors": [text]}).to_string(),
    )
}
