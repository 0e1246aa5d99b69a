//! The facts of one cluster's jobs.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::facts::Facts;
use super::problem::{JobProblem, has_failed_recently};
use super::schedule::Check;
use crate::flink::JobId;
use crate::flink::wire::Job;

/// More could not be checked often enough at the pace that a JobManager is asked.
const MOST_JOBS: usize = 1000;

/// A job's id and start time: an id may be used again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Run(pub JobId, i64);

impl Run {
    fn of(job: &Job) -> Self {
        Self(job.jid, job.start_time)
    }
}

#[derive(Default)]
pub struct Tracker(Mutex<BTreeMap<Run, Arc<Facts>>>);

impl Tracker {
    /// Follows the live jobs, those that failed recently, and those that it saw end.
    pub fn follow(&self, jobs: &[Job]) {
        let mut runs = self.0.lock();
        let (mut before, mut started) = (std::mem::take(&mut *runs), HashMap::new());
        for job in jobs {
            let latest = started.entry(&job.name).or_insert(job.start_time);
            *latest = job.start_time.max(*latest);
        }
        let (live, ended) = (
            jobs.iter().filter(|job| job.state.is_live()),
            jobs.iter().filter(|job| !job.state.is_live()),
        );
        for job in live.chain(ended) {
            let (known, has_failed) = (before.remove(&Run::of(job)), has_failed_recently(job));
            let Some(mut facts) =
                known.or_else(|| (job.state.is_live() || has_failed).then(Arc::default))
            else {
                continue;
            };
            let judged = Arc::make_mut(&mut facts);
            judged.judge_poll(job);
            // A failure is dealt with once a job of that name has been started after it.
            let is_replaced = started
                .get(&job.name)
                .is_some_and(|start| *start >= job.end_time && *start > job.start_time);
            judged
                .problems
                .set(JobProblem::Failed, has_failed && !is_replaced);
            runs.insert(Run::of(job), facts);
            if runs.len() == MOST_JOBS {
                break;
            }
        }
    }

    pub fn facts(&self, job: &Job) -> Option<Arc<Facts>> {
        self.0.lock().get(&Run::of(job)).cloned()
    }

    /// The check that has been due for longest, which then is not due again for a while.
    pub fn take_due(&self) -> Option<(Run, Check)> {
        let (mut runs, now) = (self.0.lock(), Instant::now());
        let due = runs.iter().flat_map(|(run, facts)| {
            facts
                .due_checks(now)
                .map(|(since, check)| (since, *run, check))
        });
        let (_, run, check) = due.min()?;
        Arc::make_mut(runs.get_mut(&run)?).postpone(check, now);
        Some((run, check))
    }

    pub fn update<T>(&self, run: Run, change: impl FnOnce(&mut Facts) -> T) -> Option<T> {
        self.0
            .lock()
            .get_mut(&run)
            .map(|facts| change(Arc::make_mut(facts)))
    }

    pub fn size(&self) -> usize {
        self.0
            .lock()
            .values()
            .map(|facts| 2 * size_of::<(Run, Arc<Facts>)>() + facts.size())
            .sum()
    }
}
