//! Whether a job is sick, and why. No IO: `health_checks` makes the requests.

mod facts;
mod problem;
mod report;
mod rules;
mod schedule;
mod summary;
#[cfg(test)]
mod tests;
mod tracker;

pub use facts::{Checkpointing, Facts};
pub use problem::{JobProblem, unix_millis};
pub use report::{Report, Verdict};
pub use schedule::Check;
pub use summary::{CheckpointMode, Detail, Summary};
pub use tracker::{Run, Tracker};
