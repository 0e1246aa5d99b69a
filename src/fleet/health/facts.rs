//! What is known of one run of a job. Times are milliseconds on its JobManager's clock.

use tokio::time::Instant;

use super::problem::{JobProblems, SECOND, unix_millis};
use crate::flink::job_details::{
    Attempt, AttemptStatus, Checkpoint, CheckpointConfig, CheckpointFailure, CheckpointStats,
    Exception, ExceptionHistory, Savepoint, millis,
};
use crate::flink::wire::{Job, JobState, JobType, Tasks};

/// Of checkpoint attempts, and of failures.
pub(super) const REMEMBERED: usize = 30;
/// Flink keeps this many exceptions.
const EXCEPTIONS_KEPT: usize = 16;
/// Flink may respond from a cache of this age.
pub(super) const CACHED: i64 = 3 * SECOND;

#[derive(Clone, Copy, Debug, Default)]
pub enum Checkpointing {
    #[default]
    Unknown,
    Batch,
    Off,
    On(CheckpointConfig),
}

#[derive(Clone, Default)]
pub struct Facts {
    pub(super) problems: JobProblems,

    /// At the last poll.
    pub now: i64,
    pub(super) state: JobState,
    pub(super) tasks: Tasks,
    pub(super) started: i64,
    pub(super) modified: i64,
    /// Since when all tasks have run without a break.
    pub(super) running_since: Option<i64>,
    /// Since when they have not, short spells aside.
    pub not_running_since: Option<i64>,
    /// When it last had its slots and was starting its tasks.
    pub(super) last_starting: i64,

    pub checkpointing: Checkpointing,
    pub last_checkpoint: Option<Checkpoint>,
    pub last_savepoint: Option<Savepoint>,
    /// Unless a checkpoint has completed since.
    pub checkpoint_failure: Option<CheckpointFailure>,
    /// Those that have ended, oldest first.
    pub attempts: Vec<Attempt>,
    pub checkpoints_read: Option<i64>,
    /// In a row.
    pub(super) failed_checkpoint_reads: u8,

    pub last_exception: Option<Exception>,
    /// Oldest first.
    pub failures: Vec<i64>,
    pub(super) failure_count: u32,
    /// More failures happened between two reads than Flink lists.
    pub(super) has_lost_count: bool,
    /// The last time at which no exception can have been missing.
    pub(super) exceptions_read: Option<i64>,
    /// The whole history could not be read, as when each entry lists hundreds of tasks.
    pub(super) wants_one_exception: bool,
    pub(super) has_failed_to_read: bool,

    /// For each kind of check, when it may next be made.
    pub(super) due: [Option<Instant>; 4],
}

impl Facts {
    pub(super) fn note_poll(&mut self, job: &Job) {
        let modified = millis(job.last_modification);
        // The change came after the poll before this one. A job with no tasks yet has no time of
        // change at all.
        let since = Some(modified.max(self.now)).filter(|since| *since > 0);
        let are_running = job.state == JobState::Running
            && job.tasks.total > 0
            && job.tasks.running.saturating_add(job.tasks.finished) >= job.tasks.total;
        self.started = millis(job.start_time);
        let is_first = self.now == 0;
        self.now = if job.state.is_live() && job.duration > 0 {
            self.started + millis(job.duration)
        } else {
            unix_millis()
        };
        if are_running {
            let unbroken = self.running_since.filter(|_| modified == self.modified);
            self.running_since = unbroken.or(Some(if is_first { modified } else { self.now }));
        } else {
            self.running_since = None;
            let first_seen = if job.state == JobState::Initializing {
                self.started
            } else {
                self.now
            };
            self.not_running_since
                .get_or_insert(since.unwrap_or(first_seen));
        }
        self.state = job.state;
        self.tasks = job.tasks.clone();
        self.modified = modified;
        if matches!(job.job_type, Some(JobType::Batch)) {
            self.checkpointing = Checkpointing::Batch;
        }
    }

    pub fn note_checkpoint_config(&mut self, config: CheckpointConfig) {
        self.checkpointing = if config.is_on() {
            Checkpointing::On(config)
        } else {
            Checkpointing::Off
        };
    }

    pub(super) fn note_checkpoints(
        &mut self,
        CheckpointStats { latest, history }: CheckpointStats,
    ) {
        // A job that waits for resources reports none at all.
        self.last_checkpoint = latest.completed.or(self.last_checkpoint);
        self.last_savepoint = latest.savepoint.or(self.last_savepoint.take());
        self.checkpoint_failure = latest
            .failed
            .filter(|failure| failure.timestamp > self.last_progress());
        let ended = history
            .into_iter()
            .filter(|attempt| attempt.status != AttemptStatus::InProgress);
        let mut attempts: Vec<_> = ended
            .take(REMEMBERED)
            .chain(self.attempts.iter().copied())
            .collect();
        attempts.sort_by_key(|attempt| attempt.began);
        attempts.dedup_by_key(|attempt| attempt.began);
        self.attempts = attempts[attempts.len().saturating_sub(REMEMBERED)..].to_vec();
        self.checkpoints_read = Some(self.now);
        self.failed_checkpoint_reads = 0;
    }

    pub fn note_unreadable_checkpoints(&mut self) {
        self.failed_checkpoint_reads = self.failed_checkpoint_reads.saturating_add(1);
    }

    pub(super) fn note_exceptions(
        &mut self,
        ExceptionHistory { entries, truncated }: ExceptionHistory,
    ) {
        /// Tasks that fail this close together have one cause.
        const ONE_INCIDENT: i64 = 2 * SECOND;
        let known = self
            .last_exception
            .as_ref()
            .map(|exception| exception.timestamp);
        let new: Vec<_> = entries
            .iter()
            .map(|entry| entry.timestamp)
            .filter(|time| Some(*time) > known)
            .collect();
        self.has_lost_count |=
            new.len() == entries.len() && (truncated || new.len() >= EXCEPTIONS_KEPT);
        self.failure_count = self.failure_count.saturating_add(new.len() as u32);
        for time in new.into_iter().take(REMEMBERED).rev() {
            if self
                .failures
                .last()
                .is_none_or(|last| time - last >= ONE_INCIDENT)
            {
                self.failures.push(time);
            }
        }
        self.failures
            .drain(..self.failures.len().saturating_sub(REMEMBERED));
        self.last_exception = entries.into_iter().next().or(self.last_exception.take());
        self.exceptions_read = Some(self.now - CACHED);
        self.has_failed_to_read = false;
    }

    pub fn note_unreadable_exceptions(&mut self, may_be_too_large: bool) {
        // Once may be an accident.
        self.wants_one_exception |= may_be_too_large && self.has_failed_to_read;
        self.has_failed_to_read = true;
    }

    pub fn exceptions_wanted(&self) -> usize {
        if self.wants_one_exception {
            1
        } else {
            EXCEPTIONS_KEPT
        }
    }

    pub fn note_restarts(&mut self, restarts: u32) {
        self.failure_count = self.failure_count.max(restarts);
        self.has_lost_count = false;
    }

    /// After failures. A failed job's last one was followed by none.
    pub fn restarts(&self) -> Option<u32> {
        self.exceptions_read.map(|_| {
            self.failure_count
                .saturating_sub(u32::from(self.state == JobState::Failed))
        })
    }

    /// The time of the last good checkpoint, or else of the job's start.
    pub fn last_progress(&self) -> i64 {
        self.last_checkpoint
            .map_or(self.started, |checkpoint| checkpoint.timestamp)
    }

    /// Whether the job's state has changed since its exceptions were read.
    pub(super) fn may_have_new_exceptions(&self) -> bool {
        self.exceptions_read < Some(self.modified)
    }
}
