//! The ways in which a job can be sick.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use crate::flink::job_details::millis;
use crate::flink::wire::{Job, JobState};

pub(super) const SECOND: i64 = 1000;
pub(super) const MINUTE: i64 = 60 * SECOND;

/// The one that best explains the others comes first.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum JobProblem {
    RestartLoop,
    TasksNotRunning,
    CheckpointsStalled,
    Failed,
}

impl JobProblem {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct JobProblems([bool; JobProblem::VARIANTS.len()]);

impl JobProblems {
    pub const NONE: Self = Self([false; JobProblem::VARIANTS.len()]);

    pub fn has(self, problem: JobProblem) -> bool {
        self.0[problem as usize]
    }

    pub fn set(&mut self, problem: JobProblem, has: bool) {
        self.0[problem as usize] = has;
    }

    pub fn iter(self) -> impl Iterator<Item = JobProblem> {
        JobProblem::VARIANTS
            .iter()
            .copied()
            .filter(move |problem| self.has(*problem))
    }
}

pub fn unix_millis() -> i64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis() as i64
}

pub(super) fn has_failed_recently(job: &Job) -> bool {
    job.state == JobState::Failed && unix_millis() - millis(job.end_time) < 60 * MINUTE
}
