//! What the lists, the page and the metrics know of a job's health, and nothing that only judging
//! needs. It is made from `Facts` for the gateway's own jobs, and a site sends it for its jobs.
//!
//! It is part of `/export`, so a field may be added but not changed. Its times are on the clock of
//! the job's JobManager, and are clamped as they are read, since a site may send any number.

use serde::{Deserialize, Serialize};

use super::facts::{Checkpointing, Facts, REMEMBERED};
use super::problem::{JobProblem, JobProblems};
use crate::flink::job_details::{
    Attempt, Checkpoint, CheckpointFailure, Exception, Savepoint, bounded, millis,
};
use crate::flink::wire::lenient;

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Of the last exception only the message, and no history.
    Brief,
    Full,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Summary {
    /// At the last poll.
    #[serde(deserialize_with = "bounded")]
    pub now: i64,
    known: bool,
    /// `None` if a newer site names one that this gateway does not know.
    #[serde(deserialize_with = "lenient")]
    problems: Option<Box<[JobProblem]>>,
    pub restarts: Option<u32>,
    #[serde(deserialize_with = "lenient")]
    pub checkpointing: CheckpointMode,
    checkpoints_read: Option<i64>,
    pub last_checkpoint: Option<Checkpoint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_savepoint: Option<Savepoint>,
    /// Apart, since a hub keeps a summary for every job and most have none of this.
    #[serde(skip_serializing_if = "Option::is_none")]
    trouble: Option<Box<Trouble>>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckpointMode {
    #[default]
    Unknown,
    Batch,
    Off,
    On,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Trouble {
    not_running_since: Option<i64>,
    checkpoint_failure: Option<CheckpointFailure>,
    last_exception: Option<Exception>,
    attempts: Box<[Attempt]>,
    failures: Box<[i64]>,
}

impl Trouble {
    fn of(facts: &Facts, detail: Detail) -> Option<Self> {
        let is_stuck = facts.problems.has(JobProblem::TasksNotRunning);
        let mut trouble = Self {
            not_running_since: facts.not_running_since.filter(|_| is_stuck),
            checkpoint_failure: facts.checkpoint_failure.clone(),
            ..Self::default()
        };
        if detail == Detail::Full {
            trouble.last_exception = facts.last_exception.clone();
            trouble.attempts = facts.attempts.as_slice().into();
            trouble.failures = facts.failures.as_slice().into();
            return Some(trouble);
        }
        trouble.last_exception = facts.last_exception.as_ref().map(|last| Exception {
            timestamp: last.timestamp,
            stacktrace: last.message().into(),
            task: Box::default(),
        });
        let has_any = trouble.not_running_since.is_some()
            || trouble.checkpoint_failure.is_some()
            || trouble.last_exception.is_some();
        has_any.then_some(trouble)
    }
}

impl Summary {
    pub(super) fn of(facts: &Facts, detail: Detail) -> Self {
        Self {
            now: facts.now,
            known: facts.is_known(),
            problems: Some(facts.problems.iter().collect()),
            restarts: facts.restarts(),
            checkpointing: match facts.checkpointing {
                Checkpointing::Unknown => CheckpointMode::Unknown,
                Checkpointing::Batch => CheckpointMode::Batch,
                Checkpointing::Off => CheckpointMode::Off,
                Checkpointing::On(_) => CheckpointMode::On,
            },
            checkpoints_read: facts.checkpoints_read,
            last_checkpoint: facts.last_checkpoint,
            last_savepoint: facts.last_savepoint.clone(),
            trouble: Trouble::of(facts, detail).map(Box::new),
        }
    }

    /// Whether enough has been read to say that a job with no problem is well.
    pub(super) fn is_known(&self) -> bool {
        self.known && self.problems.is_some()
    }

    pub(super) fn problems(&self) -> JobProblems {
        let mut problems = JobProblems::NONE;
        for problem in self.problems.iter().flatten() {
            problems.set(*problem, true);
        }
        problems
    }

    pub fn checkpoints_read(&self) -> Option<i64> {
        self.checkpoints_read.map(millis)
    }

    /// For how long its tasks have not all run, if that is one of its problems.
    pub fn not_running_for(&self) -> Option<i64> {
        let since = self.trouble.as_ref()?.not_running_since?;
        Some(self.now - millis(since))
    }

    /// Unless a checkpoint has completed since.
    pub fn checkpoint_failure(&self) -> Option<&CheckpointFailure> {
        self.trouble.as_ref()?.checkpoint_failure.as_ref()
    }

    pub fn last_exception(&self) -> Option<&Exception> {
        self.trouble.as_ref()?.last_exception.as_ref()
    }

    /// Its checkpoints and savepoints, oldest first. Empty unless it has `Detail::Full`.
    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        let all = self.trouble.iter().flat_map(|trouble| &trouble.attempts);
        all.take(REMEMBERED)
    }

    /// The times of its failures, in the same way.
    pub fn failures(&self) -> impl Iterator<Item = i64> {
        let all = self.trouble.iter().flat_map(|trouble| &trouble.failures);
        all.take(REMEMBERED).copied().map(millis)
    }
}
