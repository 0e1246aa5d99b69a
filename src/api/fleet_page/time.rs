//! Times as the page says them.

pub use crate::fleet::span;
use crate::fleet::unix_millis;
use crate::flink::job_details::millis;

pub fn since(time: i64) -> String {
    span(unix_millis() - millis(time))
}
