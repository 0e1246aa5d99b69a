//! A job's health as a site tells it: what the lists and the page show, and nothing that judging needs.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::facts::{Checkpointing, Facts, REMEMBERED};
use super::problem::{JobProblem, JobProblems};
use crate::flink::job_details::{
    Attempt, Checkpoint, CheckpointFailure, Exception, Savepoint, bounded, millis,
};
use crate::flink::wire::{Job, JobState, lenient};

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Summary {
    #[serde(deserialize_with = "bounded")]
    now: i64,
    known: bool,
    /// `None` if a newer site names one that this gateway does not know.
    #[serde(deserialize_with = "lenient")]
    problems: Option<Box<[JobProblem]>>,
    restarts: Option<u32>,
    #[serde(deserialize_with = "lenient")]
    checkpointing: Mode,
    checkpoints_read: Option<i64>,
    last_checkpoint: Option<Checkpoint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_savepoint: Option<Savepoint>,
    /// Apart, since a hub keeps this for every job and most have none of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    trouble: Option<Box<Trouble>>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    #[default]
    Unknown,
    Batch,
    Off,
    On,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Trouble {
    not_running_since: Option<i64>,
    checkpoint_failure: Option<CheckpointFailure>,
    last_exception: Option<Exception>,
    attempts: Vec<Attempt>,
    failures: Vec<i64>,
}

impl Summary {
    /// Only the details have the stack trace and the history.
    pub fn of(facts: &Facts, with_details: bool) -> Self {
        let brief = |last: &Exception| Exception {
            timestamp: last.timestamp,
            stacktrace: last.message().into(),
            task: "".into(),
        };
        let not_running_since = facts
            .not_running_since
            .filter(|_| facts.problems.has(JobProblem::TasksNotRunning));
        let has_trouble = not_running_since.is_some()
            || facts.checkpoint_failure.is_some()
            || facts.last_exception.is_some();
        let trouble = || Trouble {
            not_running_since,
            checkpoint_failure: facts.checkpoint_failure.clone(),
            last_exception: facts.last_exception.as_ref().map(|last| {
                if with_details {
                    last.clone()
                } else {
                    brief(last)
                }
            }),
            attempts: if with_details {
                facts.attempts.clone()
            } else {
                Vec::new()
            },
            failures: if with_details {
                facts.failures.clone()
            } else {
                Vec::new()
            },
        };
        Self {
            now: facts.now,
            known: facts.is_known(),
            problems: Some(facts.problems.iter().collect()),
            restarts: facts.restarts(),
            checkpointing: match facts.checkpointing {
                Checkpointing::Unknown => Mode::Unknown,
                Checkpointing::Batch => Mode::Batch,
                Checkpointing::Off => Mode::Off,
                Checkpointing::On(_) => Mode::On,
            },
            checkpoints_read: facts.checkpoints_read,
            last_checkpoint: facts.last_checkpoint,
            last_savepoint: facts.last_savepoint.clone(),
            trouble: (has_trouble || with_details).then(|| trouble().into()),
        }
    }

    pub fn to_facts(&self, job: &Job) -> Arc<Facts> {
        let mut problems = JobProblems::NONE;
        self.problems
            .iter()
            .flatten()
            .for_each(|problem| problems.set(*problem, true));
        let mut facts = Facts {
            problems,
            is_known_at_site: Some(self.known && self.problems.is_some()),
            now: self.now,
            state: job.state,
            started: millis(job.start_time),
            checkpointing: match self.checkpointing {
                Mode::Unknown => Checkpointing::Unknown,
                Mode::Batch => Checkpointing::Batch,
                Mode::Off => Checkpointing::Off,
                Mode::On => Checkpointing::On(Default::default()),
            },
            checkpoints_read: self.checkpoints_read.map(millis),
            last_checkpoint: self.last_checkpoint,
            last_savepoint: self.last_savepoint.clone(),
            failure_count: self
                .restarts
                .unwrap_or(0)
                .saturating_add(u32::from(job.state == JobState::Failed)),
            exceptions_read: self.restarts.map(|_| self.now),
            ..Facts::default()
        };
        if let Some(trouble) = &self.trouble {
            facts.not_running_since = trouble.not_running_since.map(millis);
            facts
                .checkpoint_failure
                .clone_from(&trouble.checkpoint_failure);
            facts.last_exception.clone_from(&trouble.last_exception);
            facts.attempts = trouble.attempts.iter().take(REMEMBERED).copied().collect();
            facts.failures = trouble
                .failures
                .iter()
                .take(REMEMBERED)
                .copied()
                .map(millis)
                .collect();
        }
        facts.into()
    }

    /// The memory that it points to.
    pub fn extra_size(&self) -> usize {
        let trouble = self.trouble.as_deref().map_or(0, |trouble| {
            let exception = trouble
                .last_exception
                .as_ref()
                .map_or(0, |last| last.stacktrace.len() + last.task.len());
            let failure = trouble
                .checkpoint_failure
                .as_ref()
                .map_or(0, |last| last.message.len());
            size_of::<Trouble>()
                + exception
                + failure
                + size_of_val(&*trouble.attempts)
                + size_of_val(&*trouble.failures)
        });
        trouble
            + self
                .last_savepoint
                .as_ref()
                .map_or(0, |last| last.path.len())
            + self.problems.as_ref().map_or(0, |all| all.len())
    }
}
