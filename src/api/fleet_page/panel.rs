//! The picture in a job's panel: its checkpoints and failures over time.

use super::time::span;
use crate::fleet::Facts;
use crate::flink::job_details::AttemptStatus;

/// Of the SVG's coordinates.
const WIDTH: i64 = 400;
const TALLEST: i64 = 40;

pub struct Timeline {
    pub checkpoints: Vec<Bar>,
    pub failures: Vec<Bar>,
    pub start: String,
}

pub struct Bar {
    pub x: i64,
    /// For a checkpoint, in proportion to the time that it took.
    pub height: i64,
    pub tone: &'static str,
    pub title: String,
}

impl Timeline {
    pub fn of(facts: &Facts) -> Option<Self> {
        let times = || {
            facts
                .attempts
                .iter()
                .map(|attempt| attempt.began)
                .chain(facts.failures.iter().copied())
        };
        let end = times().max()?.max(facts.now);
        // One old failure must not squeeze all the checkpoints into a line.
        let reach = facts
            .attempts
            .first()
            .map_or(i64::MAX, |first| (8 * (end - first.began)).max(30 * 60_000));
        let length = times()
            .map(|time| end - time)
            .filter(|age| *age <= reach)
            .max()?
            .max(60_000);
        let longest = facts
            .attempts
            .iter()
            .map(|attempt| attempt.took)
            .max()
            .unwrap_or_default()
            .max(1);
        let bar = |time: i64, height, tone, what: String| Bar {
            x: WIDTH - (end - time) * WIDTH / length,
            height,
            tone,
            title: format!("{} ago: {what}", span(end - time)),
        };
        let checkpoints = facts.attempts.iter().map(|attempt| {
            let kind = if attempt.is_savepoint {
                "savepoint"
            } else {
                "checkpoint"
            };
            let (tone, outcome) = if attempt.status == AttemptStatus::Completed {
                ("good", "completed")
            } else {
                ("bad", "failed")
            };
            let what = format!("{kind} {outcome} after {} ms", attempt.took);
            bar(
                attempt.began,
                (attempt.took * TALLEST / longest).max(6),
                tone,
                what,
            )
        });
        let failures = facts.failures.iter().filter(|time| end - **time <= length);
        Some(Self {
            checkpoints: checkpoints.collect(),
            failures: failures
                .map(|time| bar(*time, 0, "bad", "the job failed".into()))
                .collect(),
            start: format!("{} ago", span(length)),
        })
    }
}
