//! What the polls have learned of one cluster.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use super::health::{Report, Summary, Tracker};
use crate::flink::Subject;
use crate::flink::operator::Managed;
use crate::flink::wire::{Application, Job, JobState, Overview};

/// The outcome of the last poll, with the entries of the last one that worked.
#[derive(Clone, Default)]
pub struct Status {
    pub jobs: Arc<[Job]>,
    pub overview: Overview,
    pub error: Option<Arc<str>>,
    pub is_history_server: bool,
    /// The operator has a resource for it, but there is no Service.
    pub(super) is_absent: bool,
    pub(super) health: Arc<Tracker>,
    /// In place of `health` for a site's cluster: one for each job.
    pub(super) summaries: Arc<[Option<Summary>]>,
    /// What a site says of the operator's resources.
    pub(super) managed: Option<Arc<Managed>>,
    pub(super) applications: Arc<[Application]>,
    /// The last poll listed the applications too.
    pub(super) has_applications: bool,
    /// The memory that the two lists take.
    pub(super) size: usize,
    pub(super) overview_asked: Option<Instant>,
    pub(super) began: Option<Instant>,
    pub(super) took: Duration,
    pub(super) responded: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Reachability {
    Down,
    Unknown,
    Absent,
    Up,
}

/// A job as the fleet shows it.
pub struct Listed<'a> {
    pub job: &'a Job,
    /// Never `Running` while its cluster does not respond.
    pub state: JobState,
    pub health: Report,
}

impl Status {
    pub fn reachability(&self) -> Reachability {
        match (&self.error, self.began) {
            _ if self.is_absent => Reachability::Absent,
            (Some(_), _) => Reachability::Down,
            (None, Some(_)) => Reachability::Up,
            (None, None) => Reachability::Unknown,
        }
    }

    pub fn is_up(&self) -> bool {
        self.reachability() == Reachability::Up
    }

    /// A History Server has none: what it lists may be an earlier run of a job that is live again.
    pub fn current_jobs(&self) -> &[Job] {
        if self.is_history_server {
            &[]
        } else {
            &self.jobs
        }
    }

    pub fn listed<'a>(&self, job: &'a Job) -> Listed<'a> {
        let silence = (!self.is_up()).then(|| self.age().unwrap_or(Duration::MAX));
        let told = || {
            Some(
                self.summaries
                    .get(self.jobs.element_offset(job)?)?
                    .as_ref()?
                    .to_facts(job),
            )
        };
        let facts = || told().or_else(|| self.health.facts(job));
        let health = if self.is_history_server {
            Report::ARCHIVED
        } else {
            Report::of(job, facts(), silence)
        };
        Listed {
            job,
            state: self.state_of(job),
            health,
        }
    }

    fn state_of(&self, job: &Job) -> JobState {
        if job.state.is_live() && !self.is_up() {
            JobState::Reconciling
        } else {
            job.state
        }
    }

    /// How old the entries are.
    pub fn age(&self) -> Option<Duration> {
        self.responded.map(|responded| responded.elapsed())
    }

    /// The states that have jobs, trouble first.
    pub fn job_counts(&self) -> impl Iterator<Item = (JobState, usize)> + use<> {
        let mut counts = [0; JobState::ALL.len()];
        self.current_jobs()
            .iter()
            .for_each(|job| counts[self.state_of(job) as usize] += 1);
        JobState::ALL
            .iter()
            .copied()
            .zip(counts)
            .filter(|(_, count)| *count > 0)
    }

    pub(super) fn may_run_jobs(&self) -> bool {
        !self.is_history_server && !self.is_absent
    }

    /// Whether a poll since then would have shown this job or application.
    pub(super) fn has_listed(&self, subject: Subject, since: Instant) -> bool {
        self.began_since(since)
            && self.is_up()
            && (self.has_applications || matches!(subject, Subject::Job(_)))
    }

    pub(super) fn began_since(&self, since: Instant) -> bool {
        self.began >= Some(since)
    }
}
