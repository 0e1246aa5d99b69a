//! The picture in a job's panel: its checkpoints and failures over time.

use super::time::span;
use crate::fleet::Summary;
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
    pub fn of(summary: &Summary) -> Option<Self> {
        let times = || {
            summary
                .attempts()
                .map(|attempt| attempt.began)
                .chain(summary.failures())
        };
        let end = times().max()?.max(summary.now);
        // One old failure must not squeeze all the checkpoints into a line.
        let reach = summary
            .attempts()
            .next()
            .map_or(i64::MAX, |first| (8 * (end - first.began)).max(30 * 60_000));
        let length = times()
            .map(|time| end - time)
            .filter(|age| *age <= reach)
            .max()?
            .max(60_000);
        let longest = summary
            .attempts()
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
        let checkpoints = summary.attempts().map(|attempt| {
            let kind = if attempt.is_savepoint {
                "savepoint"
            } else {
                "checkpoint"
            };
            let is_completed = attempt.status == AttemptStatus::Completed;
            let tone = if is_completed { "good" } else { "bad" };
            let outcome = if is_completed { "completed" } else { "failed" };
            let what = format!("{kind} {outcome} after {} ms", attempt.took);
            bar(
                attempt.began,
                (attempt.took * TALLEST / longest).max(6),
                tone,
                what,
            )
        });
        let failures = summary.failures().filter(|time| end - *time <= length);
        Some(Self {
            checkpoints: checkpoints.collect(),
            failures: failures
                .map(|time| bar(time, 0, "bad", "the job failed".into()))
                .collect(),
            start: format!("{} ago", span(length)),
        })
    }
}
