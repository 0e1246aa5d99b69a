//! A job's health as the lists, the page and the metrics show it.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use strum::EnumString;

use super::facts::Facts;
use super::problem::{JobProblem, JobProblems, has_failed_recently};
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

pub struct Report {
    pub verdict: Verdict,
    problems: JobProblems,
    pub facts: Option<Arc<Facts>>,
}

impl Report {
    pub const ARCHIVED: Self = Self {
        verdict: Verdict::Ok,
        problems: JobProblems::NONE,
        facts: None,
    };

    /// `silence` is for how long the cluster has not responded, if it does not.
    pub fn of(job: &Job, facts: Option<Arc<Facts>>, silence: Option<Duration>) -> Self {
        let mut problems = facts
            .as_ref()
            .map(|facts| facts.problems)
            .unwrap_or_default();
        if job.state.is_live() && silence.is_some_and(|silence| silence > PROBLEMS_OUTLAST_SILENCE)
        {
            problems = JobProblems::NONE;
        }
        let is_named = facts.is_none() || problems.has(JobProblem::Failed);
        problems.set(JobProblem::Failed, is_named && has_failed_recently(job));
        let is_known = !job.state.is_live()
            || silence.is_none()
                && facts.as_ref().is_some_and(|facts| {
                    facts.is_known_at_site.unwrap_or_else(|| facts.is_known())
                });
        let verdict = match problems.iter().next() {
            Some(_) => Verdict::Sick,
            None if is_known => Verdict::Ok,
            None => Verdict::Unknown,
        };
        Self {
            verdict,
            problems,
            facts,
        }
    }

    pub fn problems(&self) -> impl Iterator<Item = JobProblem> + use<> {
        self.problems.iter()
    }

    pub fn restarts(&self) -> Option<u32> {
        self.facts.as_ref()?.restarts()
    }

    /// In milliseconds.
    pub fn checkpoint_age(&self) -> Option<i64> {
        self.facts.as_ref()?.checkpoint_age()
    }
}
