//! Which of a job's routes to read, and how often. Only time and the job itself make a read
//! due, never a client.

use std::time::Duration;

use tokio::time::Instant;

use super::facts::{CACHED, Checkpointing, Facts};
use super::problem::JobProblem;
use crate::flink::wire::JobState;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    CheckpointConfig,
    Checkpoints,
    Exceptions,
    /// Costly: it makes the JobManager collect every metric of every TaskManager.
    Restarts,
}

impl Facts {
    /// With the time since which each has been due; `None` is a first one.
    pub(super) fn due_checks(
        &self,
        now: Instant,
    ) -> impl Iterator<Item = (Option<Instant>, Check)> {
        let all = [
            Check::CheckpointConfig,
            Check::Checkpoints,
            Check::Exceptions,
            Check::Restarts,
        ]
        .into_iter();
        let wanted = all
            .filter(|check| self.wants(*check))
            .map(|check| (self.due[check as usize], check));
        wanted.filter(move |(due, _)| *due <= Some(now))
    }

    fn wants(&self, check: Check) -> bool {
        let is_live = self.state.is_live();
        match (check, self.checkpointing) {
            _ if self.state == JobState::Initializing => false,
            (Check::CheckpointConfig, Checkpointing::Unknown) => is_live,
            (Check::CheckpointConfig, _) | (Check::Checkpoints, Checkpointing::Batch) => false,
            // Once more after its end, for the savepoint that it was stopped with.
            (Check::Checkpoints, _) if !is_live => {
                self.checkpoints_read < Some(self.modified + CACHED)
            }
            (Check::Checkpoints, checkpointing) => !matches!(checkpointing, Checkpointing::Unknown),
            (Check::Exceptions, _) => self.may_have_new_exceptions(),
            (Check::Restarts, _) => self.has_lost_count && is_live,
        }
    }

    /// Call it when the checkpoints have been read.
    pub(super) fn hasten_if_suspect(&mut self) {
        if self.checkpoint_failure.is_some() || self.problems.has(JobProblem::CheckpointsStalled) {
            self.due[Check::Checkpoints as usize] = Some(Instant::now() + Duration::from_secs(25));
        }
    }

    /// Checks follow polls, so each pause is a little under a whole number of the usual poll
    /// intervals.
    pub(super) fn postpone(&mut self, check: Check, now: Instant) {
        let seconds = match check {
            Check::Restarts => 295,
            // This spreads the fleet's checks over the minute.
            Check::Checkpoints if self.due[check as usize].is_none() => fastrand::u64(1..56),
            Check::Checkpoints => 55,
            Check::CheckpointConfig | Check::Exceptions => 25,
        };
        self.due[check as usize] = Some(now + Duration::from_secs(seconds));
    }
}
