//! A job's health as it is shown: its summary, judged against the state of its cluster.

use std::borrow::Cow;
use std::time::Duration;

use serde::Serialize;
use strum::EnumString;

use super::problem::{JobProblem, JobProblems, has_failed_recently};
use super::summary::{CheckpointMode, Summary};
use crate::flink::job_details::millis;
use crate::flink::wire::Job;

/// A missed poll or two does not take back a problem.
const PROBLEMS_OUTLAST_SILENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Sick,
    Unknown,
    Ok,
}

pub struct Report<'a> {
    pub verdict: Verdict,
    /// Milliseconds since the last good checkpoint, or else since the job's start. `None` unless
    /// the job should be making checkpoints.
    pub checkpoint_age: Option<i64>,
    problems: JobProblems,
    summary: Option<Cow<'a, Summary>>,
}

impl<'a> Report<'a> {
    pub const ARCHIVED: Self = Self {
        verdict: Verdict::Ok,
        checkpoint_age: None,
        problems: JobProblems::NONE,
        summary: None,
    };

    /// `silence` is for how long the cluster has been down, if it is.
    pub fn of(job: &Job, summary: Option<Cow<'a, Summary>>, silence: Option<Duration>) -> Self {
        let is_live = job.state.is_live();
        let is_outdated = is_live && silence.is_some_and(|time| time > PROBLEMS_OUTLAST_SILENCE);
        let mut problems = match &summary {
            Some(summary) if !is_outdated => summary.problems(),
            _ => JobProblems::NONE,
        };
        // A summary leaves out a failure that has been dealt with. Without one, any failure counts.
        let may_have_failed = summary.is_none() || problems.has(JobProblem::Failed);
        let has_failed = may_have_failed && has_failed_recently(job);
        problems.set(JobProblem::Failed, has_failed);

        let is_known = silence.is_none() && summary.as_deref().is_some_and(Summary::is_known);
        let verdict = if problems != JobProblems::NONE {
            Verdict::Sick
        } else if is_known || !is_live {
            Verdict::Ok
        } else {
            Verdict::Unknown
        };
        Self {
            verdict,
            checkpoint_age: summary.as_deref().and_then(|it| checkpoint_age(job, it)),
            problems,
            summary,
        }
    }

    /// `None` if the job's checkpoints and exceptions are not being read.
    pub fn summary(&self) -> Option<&Summary> {
        self.summary.as_deref()
    }

    pub fn problems(&self) -> impl Iterator<Item = JobProblem> + use<> {
        self.problems.iter()
    }

    pub fn restarts(&self) -> Option<u32> {
        self.summary()?.restarts
    }
}

fn checkpoint_age(job: &Job, summary: &Summary) -> Option<i64> {
    let is_expected = job.state.is_live()
        && summary.checkpointing == CheckpointMode::On
        && summary.checkpoints_read().is_some();
    let progress = match summary.last_checkpoint {
        Some(checkpoint) => checkpoint.timestamp,
        None => millis(job.start_time),
    };
    is_expected.then(|| (summary.now - progress).max(0))
}
