//! The picture in a job's panel: its checkpoints and failures over the time that was observed.

use super::job_row::RECENT;
use crate::fleet::{CheckpointMode, Summary, span};
use crate::flink::job_details::{Attempt, AttemptStatus};

/// Of the SVG's coordinates.
const WIDTH: i64 = 400;
const TALLEST: i64 = 40;
const SHORTEST: i64 = 6;
const MINUTE: i64 = 60_000;

pub struct Timeline {
    pub checkpoints: Vec<Bar>,
    pub failures: Vec<Bar>,
    /// For the time before this place, not every checkpoint is known, and none is drawn.
    observed_from: i64,
    /// From this place on, the same.
    observed_to: i64,
    pub start: String,
    pub end: String,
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
        // Flink remembers only a few checkpoints, so some may be missing between two reads. That
        // would look like a stall, so the picture has only the last unbroken stretch.
        let observed = summary.observed().last();
        let (from, to) = observed.unwrap_or((0, summary.checkpoints_read().unwrap_or(summary.now)));
        let attempts: Vec<_> = summary.attempts().filter(|it| it.began >= from).collect();
        let times = || attempts.iter().map(|it| it.began).chain(summary.failures());
        let end = times().max()?.max(to);
        // One old failure must not squeeze all the checkpoints into a line.
        let reach = |first: &&Attempt| (8 * (end - first.began)).max(30 * MINUTE);
        let reach = attempts.first().map_or(i64::MAX, reach);
        let ages = times().map(|time| end - time);
        let length = ages.filter(|age| *age <= reach).max()?.max(RECENT);

        let present = summary.present();
        let place = |time: i64| (WIDTH - (end - time) * WIDTH / length).clamp(0, WIDTH);
        let ago = |time: i64| format!("{} ago", span(present - time));
        let longest = attempts.iter().map(|it| it.took).fold(1, i64::max);
        let checkpoint = |attempt: &&Attempt| Bar {
            x: place(attempt.began),
            height: (attempt.took * TALLEST / longest).max(SHORTEST),
            tone: match attempt.status {
                AttemptStatus::Completed => "good",
                _ => "bad",
            },
            title: format!("{}: {}", ago(attempt.began), outcome_of(attempt)),
        };
        let failure = |time| Bar {
            x: place(time),
            height: 0,
            tone: "bad",
            title: format!("{}: the job failed", ago(time)),
        };
        let failures = summary.failures().filter(|time| end - *time <= length);
        let has_checkpoints = summary.checkpointing == CheckpointMode::On;
        Some(Self {
            checkpoints: attempts.iter().map(checkpoint).collect(),
            failures: failures.map(failure).collect(),
            observed_from: if has_checkpoints { place(from) } else { 0 },
            observed_to: if has_checkpoints { place(to) } else { WIDTH },
            start: ago(end - length),
            end: if present - end > RECENT {
                ago(end)
            } else {
                "now".into()
            },
        })
    }

    /// The place and width of each stretch that was not observed. A sliver is left out.
    pub fn unobserved(&self) -> Vec<(i64, i64)> {
        let before = (0, self.observed_from);
        let after = (self.observed_to, WIDTH - self.observed_to);
        let is_visible = |(_, width): &(i64, i64)| *width > WIDTH / 40;
        [before, after].into_iter().filter(is_visible).collect()
    }
}

fn outcome_of(attempt: &Attempt) -> String {
    let kind = if attempt.is_savepoint {
        "savepoint"
    } else {
        "checkpoint"
    };
    let outcome = match attempt.status {
        AttemptStatus::Completed => "completed",
        _ => "failed",
    };
    format!("{kind} {outcome} after {} ms", attempt.took)
}
