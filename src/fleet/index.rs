//! Which clusters have a job or application with a given id.

use std::collections::BTreeMap;

use super::status::Status;
use crate::flink::{ClusterName, JobId, Subject};

/// Whether each copy is live. No key lacks its cluster: `None` is where the search for an id starts.
type Copies = BTreeMap<(JobId, Option<ClusterName>), bool>;

/// Trees, since clusters choose the ids, and since a hash table would stall every lookup while it grows.
#[derive(Default)]
pub(super) struct Index {
    jobs: Copies,
    applications: Copies,
}

pub(super) struct Occurrence<'a> {
    pub cluster: &'a ClusterName,
    pub live: bool,
}

impl Index {
    pub const MEMORY_PER_ENTRY: usize = 64;

    pub fn copies(&self, subject: Subject) -> impl Iterator<Item = Occurrence<'_>> {
        let (all, id) = match subject {
            Subject::Job(id) => (&self.jobs, id),
            Subject::Application(id) => (&self.applications, id),
        };
        all.range((id, None)..)
            .map_while(move |((found, cluster), live)| {
                Some(Occurrence {
                    cluster: cluster.as_ref().filter(|_| *found == id)?,
                    live: *live,
                })
            })
    }

    pub fn replace(&mut self, cluster: &ClusterName, before: &Status, after: &Status) {
        let [old, new] = [before, after].map(|status| {
            status
                .current_jobs()
                .iter()
                .map(|job| (job.jid, job.state.is_live()))
        });
        replace(&mut self.jobs, cluster, old, new);
        let [old, new] = [before, after].map(|status| {
            status
                .applications
                .iter()
                .map(|one| (one.id, one.is_live()))
        });
        replace(&mut self.applications, cluster, old, new);
    }
}

fn replace<I: Iterator<Item = (JobId, bool)> + Clone>(
    all: &mut Copies,
    cluster: &ClusterName,
    before: I,
    after: I,
) {
    if before.clone().eq(after.clone()) {
        return;
    }
    for (id, _) in before {
        all.remove(&(id, Some(cluster.clone())));
    }
    for (id, live) in after {
        // A job that was run again under its old id is listed twice.
        *all.entry((id, Some(cluster.clone()))).or_default() |= live;
    }
}
