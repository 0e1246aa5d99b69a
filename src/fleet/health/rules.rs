//! When a problem begins and when it ends. Each ends only on a sign of recovery, so that a verdict
//! does not flap.

use super::facts::{Checkpointing, Facts};
use super::problem::{JobProblem, MINUTE, SECOND};
use crate::flink::job_details::{AttemptStatus, CheckpointStats, ExceptionHistory};
use crate::flink::wire::{Job, JobState};

/// Three failures within this time are a loop.
const LOOP_WINDOW: i64 = 15 * MINUTE;
/// A TaskManager's pod usually starts within this time.
const WAIT_FOR_SLOTS: i64 = 90 * SECOND;
/// Restoring a large state takes long.
const WAIT_FOR_START: i64 = 15 * MINUTE;
const STEADY: i64 = 30 * SECOND;
const SHORTEST_STALL: i64 = 45 * SECOND;
/// Older facts say nothing of the present.
const OUTDATED: i64 = 10 * MINUTE;

impl Facts {
    pub(super) fn judge_poll(&mut self, job: &Job) {
        if self.state.is_live() && !job.state.is_live() {
            // Its savepoint or its exception is wanted now, and a run ends only once.
            self.due = Default::default();
        }
        self.note_poll(job);
        if !job.state.is_live() {
            self.problems = Default::default();
            return;
        }
        self.judge_tasks();
        self.judge_restarts();
    }

    pub fn judge_exceptions(&mut self, history: ExceptionHistory) {
        self.note_exceptions(history);
        self.judge_restarts();
    }

    pub fn judge_checkpoints(&mut self, stats: CheckpointStats) {
        let before = self.last_checkpoint;
        self.note_checkpoints(stats);
        let goes_on =
            self.problems.has(JobProblem::CheckpointsStalled) && self.last_checkpoint == before;
        self.problems.set(
            JobProblem::CheckpointsStalled,
            goes_on || self.state.is_live() && self.has_stalled(),
        );
        self.hasten_if_suspect();
    }

    fn judge_restarts(&mut self) {
        let mut until = i64::MIN;
        for three in self.failures.windows(3) {
            if three[2] - three[0] <= LOOP_WINDOW || three[2] <= until {
                // Flink's pauses grow, so the quiet has to outlast them well.
                let longest_gap = (three[1] - three[0]).max(three[2] - three[1]);
                until = until.max(three[2] + (4 * longest_gap).clamp(MINUTE, LOOP_WINDOW));
            }
        }
        // Flink lists a failure only once the job has started again.
        let may_go_on = self.running_since.is_none() || self.may_have_new_exceptions();
        let is_looping =
            self.now < until || self.problems.has(JobProblem::RestartLoop) && may_go_on;
        self.problems
            .set(JobProblem::RestartLoop, is_looping && self.state.is_live());
    }

    fn judge_tasks(&mut self) {
        let was_named = self.problems.has(JobProblem::TasksNotRunning);
        if self
            .running_since
            .is_some_and(|since| !was_named || self.now - since >= STEADY)
        {
            self.not_running_since = None;
        }
        let waits_for_slots = match self.state {
            JobState::Created | JobState::Restarting => true,
            JobState::Running => self.tasks.created > 0 || self.tasks.scheduled > 0,
            _ => false,
        };
        if !waits_for_slots && (self.tasks.deploying > 0 || self.tasks.initializing > 0) {
            self.last_starting = self.now;
        }
        // Time spent restoring state was no wait for slots.
        let waits_for_slots = waits_for_slots && self.now - self.last_starting >= WAIT_FOR_SLOTS;
        let has_waited = |limit| {
            self.not_running_since
                .is_some_and(|since| was_named || self.now - since >= limit)
        };
        let is_named = match self.checkpointing {
            // Its stages run one after another.
            Checkpointing::Batch => false,
            Checkpointing::Unknown => {
                self.state == JobState::Initializing && has_waited(WAIT_FOR_START)
            }
            _ => has_waited(if waits_for_slots {
                WAIT_FOR_SLOTS
            } else {
                WAIT_FOR_START
            }),
        };
        self.problems.set(JobProblem::TasksNotRunning, is_named);
    }

    fn has_stalled(&self) -> bool {
        let Checkpointing::On(config) = self.checkpointing else {
            return false;
        };
        if self.tasks.finished > 0 && !config.checkpoints_after_tasks_finish {
            return false;
        }
        let progress = self.last_progress();
        let is_older = |time: i64, limit: i64| self.now - time > limit.max(SHORTEST_STALL);
        let overdue = 2 * config.period() + config.timeout;
        // Time spent starting or rescaling does not count.
        let expected_since = self.running_since.map(|since| since.max(progress));
        let failed = self.attempts.iter().filter(|attempt| {
            attempt.status == AttemptStatus::Failed
                && !attempt.is_savepoint
                && attempt.began > progress
        });
        let failing_since = failed
            .clone()
            .map(|attempt| attempt.began)
            .chain(expected_since)
            .min();
        // By default a timeout restarts the job, which must not start the wait anew.
        let has_timed_out = self
            .checkpoint_failure
            .as_ref()
            .is_some_and(|failure| failure.message.contains("expired"));

        expected_since.is_some_and(|since| is_older(since, overdue))
            || has_timed_out && is_older(progress, overdue)
            || failed.count() >= 3
                && failing_since.is_some_and(|since| is_older(since, 2 * config.period()))
    }

    /// Whether enough has been read, and lately enough, to say that a job with no problem is well.
    pub(super) fn is_known(&self) -> bool {
        let is_recent = |time: Option<i64>| time.is_some_and(|time| self.now - time < OUTDATED);
        let has_checkpoints = match self.checkpointing {
            Checkpointing::Unknown => false,
            Checkpointing::Batch | Checkpointing::Off => true,
            Checkpointing::On(_) => {
                is_recent(self.checkpoints_read) && self.failed_checkpoint_reads < 2
            }
        };
        // A change of state is followed up within half a minute.
        let has_exceptions = !self.may_have_new_exceptions()
            || self.exceptions_read.is_some()
                && self.now - self.modified < 2 * MINUTE
                && !self.has_failed_to_read;
        has_checkpoints
            && has_exceptions
            && !matches!(self.state, JobState::Reconciling | JobState::Suspended)
    }
}
