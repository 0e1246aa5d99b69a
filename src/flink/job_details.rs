//! The JSON of a job's checkpoints, exceptions and metrics: only what its health needs, and of
//! bounded size.

use serde::{Deserialize, Deserializer, Serialize};

use super::wire::{lenient, shortened, text};

/// Milliseconds, as a time or a span, in a range where sums cannot overflow.
pub fn millis(raw: i64) -> i64 {
    raw.clamp(0, 1 << 50)
}

pub fn bounded<'de, D: Deserializer<'de>>(from: D) -> Result<i64, D::Error> {
    lenient(from).map(millis)
}

/// `GET /jobs/ID/checkpoints/config`
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct CheckpointConfig {
    #[serde(deserialize_with = "bounded")]
    interval: i64,
    #[serde(default, deserialize_with = "bounded")]
    min_pause: i64,
    #[serde(default, deserialize_with = "bounded")]
    pub timeout: i64,
    #[serde(default, deserialize_with = "lenient")]
    pub checkpoints_after_tasks_finish: bool,
}

impl CheckpointConfig {
    /// Without checkpointing, the interval is the largest number that Java has.
    pub fn is_on(&self) -> bool {
        (1..millis(i64::MAX)).contains(&self.interval)
    }

    /// The time from one checkpoint to the next, if each takes none.
    pub fn period(&self) -> i64 {
        self.interval.max(self.min_pause)
    }
}

/// `GET /jobs/ID/checkpoints`
#[derive(Deserialize)]
pub struct CheckpointStats {
    pub latest: LatestCheckpoints,
    #[serde(default)]
    pub history: Vec<Attempt>,
}

#[derive(Deserialize)]
pub struct LatestCheckpoints {
    pub completed: Option<Checkpoint>,
    pub savepoint: Option<Savepoint>,
    pub failed: Option<CheckpointFailure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub id: i64,
    #[serde(
        rename(deserialize = "latest_ack_timestamp"),
        alias = "timestamp",
        deserialize_with = "bounded"
    )]
    pub timestamp: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Savepoint {
    #[serde(
        rename(deserialize = "latest_ack_timestamp"),
        alias = "timestamp",
        deserialize_with = "bounded"
    )]
    pub timestamp: i64,
    #[serde(
        rename(deserialize = "external_path"),
        alias = "path",
        default,
        deserialize_with = "text::<_, 2048>"
    )]
    pub path: Box<str>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckpointFailure {
    #[serde(rename = "failure_timestamp", deserialize_with = "bounded")]
    pub timestamp: i64,
    #[serde(
        rename = "failure_message",
        default,
        deserialize_with = "text::<_, 200>"
    )]
    pub message: Box<str>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Attempt {
    #[serde(rename = "trigger_timestamp", deserialize_with = "bounded")]
    pub began: i64,
    #[serde(rename = "end_to_end_duration", deserialize_with = "bounded")]
    pub took: i64,
    #[serde(deserialize_with = "lenient")]
    pub status: AttemptStatus,
    #[serde(default)]
    pub is_savepoint: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum AttemptStatus {
    #[default]
    InProgress,
    Completed,
    Failed,
}

/// `GET /jobs/ID/exceptions`
#[derive(Deserialize)]
pub struct Exceptions {
    #[serde(rename = "exceptionHistory")]
    pub history: ExceptionHistory,
}

#[derive(Deserialize)]
pub struct ExceptionHistory {
    /// Newest first.
    pub entries: Vec<Exception>,
    #[serde(default)]
    pub truncated: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exception {
    #[serde(deserialize_with = "bounded")]
    pub timestamp: i64,
    #[serde(default, deserialize_with = "trace")]
    pub stacktrace: Box<str>,
    #[serde(rename = "taskName", default, deserialize_with = "text::<_, 200>")]
    pub task: Box<str>,
}

/// Shortens the root cause apart from its wrappers, so that its first line is kept.
fn trace<'de, D: Deserializer<'de>>(from: D) -> Result<Box<str>, D::Error> {
    let all: String = lenient(from)?;
    let (wrappers, cause) = all.split_at(all.rfind("\nCaused by: ").unwrap_or(0));
    Ok([shortened(wrappers, 1000), shortened(cause, 2000)]
        .concat()
        .into())
}

impl Exception {
    /// The innermost cause, since Flink wraps a job's own exception in ones that say little.
    pub fn message(&self) -> String {
        let cause = self
            .stacktrace
            .lines()
            .rev()
            .find_map(|line| line.strip_prefix("Caused by: "));
        shortened(
            cause.or(self.stacktrace.lines().next()).unwrap_or_default(),
            300,
        )
        .into()
    }
}

/// An entry of `GET /jobs/ID/metrics`
#[derive(Deserialize)]
pub struct Metric {
    pub value: String,
}
