//! The applications of Flink 2.3 that have failed. One may fail before it has a job, and one that
//! fails later has its jobs cancelled, so no job shows it.

use super::problem::{FAILED_FOR, Problem, ProblemKind, ProblemSubject};
use super::time::Endings;
use crate::flink::job_details::Exception;
use crate::flink::wire::Application;
use crate::flink::{ClusterName, JobId};

/// On one cluster. The newest are kept.
const MOST: usize = 100;

/// They are kept when their cluster forgets them.
#[derive(Default)]
pub struct FailedApplications {
    failed: Vec<FailedApplication>,
    endings: Endings,
}

struct FailedApplication {
    application: Application,
    /// On the gateway's clock.
    since: i64,
    cause: Option<String>,
}

impl FailedApplications {
    pub fn follow(&mut self, listed: &[Application], clock_offset: i64, now: i64) {
        for application in listed {
            if application.has_failed_by_itself() && self.endings.is_news(application.end_time) {
                self.failed.push(FailedApplication {
                    application: application.clone(),
                    since: self.endings.place(application.end_time, clock_offset, now),
                    cause: None,
                });
            }
        }
        self.endings = Endings::of(listed.iter().map(|it| it.end_time), now);
        self.failed.sort_by_key(|failed| -failed.since);
        self.failed.truncate(MOST);
        self.failed.retain(|FailedApplication { application, .. }| {
            let is_rerun = |other: &Application| {
                other.start_time > application.start_time && other.name == application.name
            };
            !listed.iter().any(is_rerun)
        });
        self.expire(now);
    }

    pub fn expire(&mut self, now: i64) {
        self.failed.retain(|failed| now - failed.since < FAILED_FOR);
    }

    /// Those whose exception has not been read.
    pub fn unexplained(&self) -> impl Iterator<Item = JobId> {
        let unexplained = self.failed.iter().filter(|failed| failed.cause.is_none());
        unexplained.map(|failed| failed.application.id)
    }

    pub fn note_exception(&mut self, id: JobId, exception: Option<&Exception>) {
        if let Some(failed) = self.failed.iter_mut().find(|it| it.application.id == id) {
            failed.cause =
                Some(exception.map_or("Flink has no exception".into(), |it| it.message()));
        }
    }

    pub fn problems(&self, cluster: &ClusterName) -> impl Iterator<Item = Problem> {
        self.failed.iter().map(|failed| Problem {
            kind: ProblemKind::Failed,
            subject: ProblemSubject::Application,
            cluster: Some(cluster.clone()),
            job: None,
            name: failed.application.name.clone(),
            since: failed.since,
            reason: format!(
                "the application {} failed: {}",
                failed.application.id,
                (failed.cause.as_deref()).unwrap_or("its exception has not been read")
            ),
        })
    }
}
