//! The process-wide metrics. A cluster's own are kept with it and read at each scrape, so they go
//! when it does.

use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, Opts, Registry,
    Result,
};

use crate::flink::Operation;

pub struct Metrics {
    registry: Registry,
    durations: HistogramVec,
    /// Saves a label lookup for each request. The last is for the gateway's own routes.
    duration_of: [OnceLock<Histogram>; Operation::COUNT + 1],
    /// The responses to requests that reached no cluster.
    pub unrouted: StatusCounts,
    pub rejections: IntCounterVec,
    pub shared_reads: IntCounter,
    pub client_connections: IntGauge,
    pub io_threads: IntGauge,
    pub failing_watches: IntGauge,
    reloads: IntCounterVec,
    last_reload: IntGauge,
}

fn register<C: Collector + Clone + 'static>(
    registry: &Registry,
    collector: Result<C>,
) -> Result<C> {
    let collector = collector?;
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}

impl Metrics {
    pub fn new() -> Result<Self> {
        const BUCKETS: [f64; 13] = [
            0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 300.0, 900.0,
        ];
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry.register(Box::new(
            prometheus::process_collector::ProcessCollector::for_self(),
        ))?;
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("flink_gateway");
        let gauge = |name, help| register(&registry, IntGauge::with_opts(opts(name, help)));
        let counters =
            |name, help, label| register(&registry, IntCounterVec::new(opts(name, help), &[label]));

        let build = opts("build_info", "The running version.")
            .const_label("version", env!("CARGO_PKG_VERSION"));
        register(&registry, IntGauge::with_opts(build))?.set(1);
        let durations = HistogramOpts::from(opts(
            "request_duration_seconds",
            "Time to the start of the response.",
        ))
        .buckets(BUCKETS.into());
        let this = Self {
            durations: register(&registry, HistogramVec::new(durations, &["operation"]))?,
            duration_of: std::array::from_fn(|_| OnceLock::new()),
            unrouted: StatusCounts::default(),
            rejections: counters(
                "rejections_total",
                "Errors that the gateway made.",
                "reason",
            )?,
            shared_reads: register(
                &registry,
                IntCounter::with_opts(opts(
                    "shared_reads_total",
                    "Reads that got another read's response.",
                )),
            )?,
            client_connections: gauge("client_connections", "Open client connections.")?,
            io_threads: gauge("io_threads", "Event loops that carry the traffic.")?,
            failing_watches: gauge(
                "discovery_failing_watches",
                "Kubernetes watches whose last attempt failed.",
            )?,
            reloads: counters(
                "config_reloads_total",
                "Reloads of the configuration.",
                "result",
            )?,
            last_reload: gauge(
                "config_last_reload_successful",
                "0 while a broken configuration is being ignored.",
            )?,
            registry,
        };
        // Present from the start, so that `increase` sees the first of each.
        for result in ["success", "failure"] {
            this.reloads.with_label_values(&[result]);
        }
        this.last_reload.set(1);
        Ok(this)
    }

    /// `None` stands for the gateway's own routes.
    pub fn observe(&self, operation: Option<Operation>, took: Duration) {
        let (index, name) = operation.map_or((Operation::COUNT, "fleet"), |operation| {
            (operation as usize, operation.name())
        });
        self.duration_of[index]
            .get_or_init(|| self.durations.with_label_values(&[name]))
            .observe(took.as_secs_f64());
    }

    pub fn reloaded(&self, succeeded: bool) {
        self.reloads
            .with_label_values(&[if succeeded { "success" } else { "failure" }])
            .inc();
        self.last_reload.set(succeeded.into());
    }

    pub fn gather(&self) -> Vec<MetricFamily> {
        self.registry.gather()
    }
}

/// How many responses had each status.
#[derive(Debug, Default)]
pub struct StatusCounts(Mutex<Vec<(u16, u64)>>);

impl StatusCounts {
    pub fn count(&self, status: u16) {
        let mut counts = self.0.lock();
        match counts.iter_mut().find(|(known, _)| *known == status) {
            Some((_, count)) => *count += 1,
            None => counts.push((status, 1)),
        }
    }

    pub fn counts(&self) -> Vec<(u16, u64)> {
        self.0.lock().clone()
    }
}
