//! The facts of one cluster's jobs.

use std::collections::{BTreeMap, HashMap};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::facts::Facts;
use super::problem::{JobProblem, has_failed_recently};
use super::schedule::Check;
use super::summary::{Detail, Summary};
use crate::fleet::memory::cost;
use crate::flink::JobId;
use crate::flink::wire::Job;

/// More could not be checked often enough at the pace that a JobManager is asked.
const MOST_JOBS: usize = 1000;

/// One run of a job. An id may be used again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Run {
    pub job: JobId,
    started: i64,
}

impl Run {
    fn of(job: &Job) -> Self {
        Self {
            job: job.jid,
            started: job.start_time,
        }
    }
}

/// The facts are boxed, since a node of the tree has room for more jobs than most clusters have.
#[derive(Default)]
pub struct Tracker(Mutex<BTreeMap<Run, Box<Facts>>>);

impl Tracker {
    /// Follows the live jobs, those that failed recently, and those that it saw end.
    pub fn follow(&self, jobs: &[Job]) {
        let mut latest_starts = HashMap::new();
        for job in jobs {
            let latest = latest_starts.entry(&job.name).or_insert(job.start_time);
            *latest = job.start_time.max(*latest);
        }
        let mut runs = self.0.lock();
        let mut before = std::mem::take(&mut *runs);
        let live = jobs.iter().filter(|job| job.state.is_live());
        let ended = jobs.iter().filter(|job| !job.state.is_live());
        for job in live.chain(ended) {
            let has_failed = has_failed_recently(job);
            let mut facts = match before.remove(&Run::of(job)) {
                Some(known) => known,
                None if job.state.is_live() || has_failed => Box::default(),
                None => continue,
            };
            facts.judge_poll(job);
            // A failure is dealt with once a job of that name has been started after it.
            let is_replaced = latest_starts
                .get(&job.name)
                .is_some_and(|start| *start >= job.end_time && *start > job.start_time);
            let is_named = has_failed && !is_replaced;
            facts.problems.set(JobProblem::Failed, is_named);
            runs.insert(Run::of(job), facts);
            if runs.len() == MOST_JOBS {
                break;
            }
        }
    }

    pub fn summary(&self, job: &Job, detail: Detail) -> Option<Summary> {
        let runs = self.0.lock();
        Some(Summary::of(runs.get(&Run::of(job))?, detail))
    }

    /// The check that has been due for longest, which then is not due again for a while.
    pub fn take_due(&self) -> Option<(Run, Check)> {
        let mut runs = self.0.lock();
        let now = Instant::now();
        let due = runs.iter().flat_map(|(run, facts)| {
            let checks = facts.due_checks(now);
            checks.map(|(since, check)| (since, *run, check))
        });
        let (_, run, check) = due.min()?;
        runs.get_mut(&run)?.postpone(check, now);
        Some((run, check))
    }

    /// `None` if the run is no longer followed.
    pub fn update<T>(&self, run: Run, change: impl FnOnce(&mut Facts) -> T) -> Option<T> {
        self.0.lock().get_mut(&run).map(|facts| change(facts))
    }

    /// A full summary has all of the texts and lists that the facts have.
    pub fn cost(&self) -> usize {
        let runs = self.0.lock();
        let summaries = runs.values().map(|facts| Summary::of(facts, Detail::Full));
        summaries.map(|it| size_of::<Facts>() + cost(&it)).sum()
    }
}
