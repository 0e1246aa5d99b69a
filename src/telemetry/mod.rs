//! Logs, spans, and the metrics that belong to no cluster.

mod log;
mod log_queue;
mod metrics;
mod spans;

pub use log::{LogThrottle, init_log};
pub use log_queue::{MUST_KEEP, dropped_log_lines, flush_log, log_is_flowing};
pub use metrics::{Metrics, StatusCounts};
pub use spans::Spans;
