//! Which clusters have a job or an application with a given id.

use std::collections::BTreeMap;

use super::choice::Occurrence;
use super::status::Status;
use crate::flink::{ClusterName, JobId, Subject};

/// Whether each copy is live. Every stored key has a cluster. A key with none sorts before all
/// others of its id, and so serves as the start of a range.
type Copies = BTreeMap<(JobId, Option<ClusterName>), bool>;

/// Trees, since clusters choose the ids, and a hash table would stall every lookup while it grows.
#[derive(Default)]
pub(super) struct Index {
    jobs: Copies,
    applications: Copies,
}

impl Index {
    pub fn copies(&self, subject: Subject) -> Vec<Occurrence> {
        let all = match subject {
            Subject::Job(_) => &self.jobs,
            Subject::Application(_) => &self.applications,
        };
        all.range((subject.id(), None)..)
            .take_while(|((id, _), _)| *id == subject.id())
            .filter_map(|((_, cluster), is_live)| {
                Some(Occurrence {
                    cluster: cluster.clone()?,
                    is_live: *is_live,
                })
            })
            .collect()
    }

    pub fn replace(&mut self, cluster: &ClusterName, before: &Status, after: &Status) {
        replace(&mut self.jobs, cluster, jobs(before), jobs(after));
        let all = &mut self.applications;
        replace(all, cluster, applications(before), applications(after));
    }
}

/// An id, and whether it is live.
type Id = (JobId, bool);

fn jobs(status: &Status) -> impl Iterator<Item = Id> + Clone {
    let jobs = status.current_jobs().iter();
    jobs.map(|job| (job.jid, job.state.is_live()))
}

fn applications(status: &Status) -> impl Iterator<Item = Id> + Clone {
    let applications = status.applications.iter();
    applications.map(|application| (application.id, application.is_live()))
}

fn replace<I>(all: &mut Copies, cluster: &ClusterName, before: I, after: I)
where
    I: Iterator<Item = Id> + Clone,
{
    if before.clone().eq(after.clone()) {
        return;
    }
    for (id, _) in before {
        all.remove(&(id, Some(cluster.clone())));
    }
    for (id, is_live) in after {
        // A job that was run again under its old id is listed twice.
        *all.entry((id, Some(cluster.clone()))).or_default() |= is_live;
    }
}
