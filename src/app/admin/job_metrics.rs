//! The series of single jobs. They are written straight as text, as there may be tens of thousands.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::sync::Arc;

use crate::fleet::{Listed, Status, Verdict};
use crate::flink::ClusterName;
use crate::flink::wire::shortened;

/// Sick jobs come first.
const MOST_JOBS: usize = 10_000;
const LONGEST_NAME: usize = 100;

pub(super) fn write(text: &mut String, statuses: &[(ClusterName, Arc<Status>)]) -> fmt::Result {
    let (mut jobs, mut omitted) = (BTreeMap::new(), 0);
    for (cluster, status) in statuses {
        for listed in status.current_jobs().iter().map(|job| status.listed(job)) {
            let is_sick = listed.health.verdict == Verdict::Sick;
            if is_sick || listed.state.is_live() && status.is_up() {
                // An id that is listed twice must not give the same series twice.
                jobs.insert((!is_sick, cluster, listed.job.jid), listed);
                omitted += usize::from(jobs.len() > MOST_JOBS && jobs.pop_last().is_some());
            }
        }
    }
    let mut gauge = |name: &str, help: &str, series: fn(&Listed<'_>) -> Vec<(String, i64)>| {
        writeln!(
            text,
            "# HELP flink_gateway_{name} {help}\n# TYPE flink_gateway_{name} gauge"
        )?;
        for ((_, cluster, id), listed) in &jobs {
            for (labels, value) in series(listed) {
                let job_name = shortened(&listed.job.name, LONGEST_NAME);
                let job_name = job_name
                    .replace('\\', r"\\")
                    .replace('"', "\\\"")
                    .replace(char::is_control, " ");
                writeln!(
                    text,
                    r#"flink_gateway_{name}{{cluster="{cluster}",job_id="{id}",job_name="{job_name}"{labels}}} {value}"#
                )?;
            }
        }
        Ok::<_, fmt::Error>(())
    };
    gauge("job_problem", "1 while a job has this problem.", |listed| {
        listed
            .health
            .problems()
            .map(|problem| (format!(r#",problem="{}""#, problem.name()), 1))
            .collect()
    })?;
    gauge(
        "job_checkpoint_age_seconds",
        "Since the last good checkpoint, or the job's start.",
        |listed| {
            Vec::from_iter(
                listed
                    .health
                    .checkpoint_age()
                    .map(|age| (String::new(), age / 1000)),
            )
        },
    )?;
    gauge(
        "job_restarts",
        "Restarts of a live job after failures.",
        |listed| {
            Vec::from_iter(
                listed
                    .health
                    .restarts()
                    .filter(|_| listed.state.is_live())
                    .map(|n| (String::new(), n.into())),
            )
        },
    )?;
    let name = "flink_gateway_jobs_without_series";
    writeln!(
        text,
        "# HELP {name} Jobs beyond the cap on series.\n# TYPE {name} gauge\n{name} {omitted}"
    )
}
