//! The series of single jobs. They are written straight as text, as there may be tens of
//! thousands.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::sync::Arc;

use crate::fleet::{Listed, Status, Verdict};
use crate::flink::wire::shortened;
use crate::flink::{ClusterName, JobId};

/// Sick jobs come first.
const MOST_JOBS: usize = 10_000;
const LONGEST_NAME: usize = 100;

/// By whether the job is well, its cluster and its id. An id that is listed twice must not give the
/// same series twice.
type Jobs<'a> = BTreeMap<(bool, &'a ClusterName, JobId), Listed<'a>>;

pub(super) fn write(text: &mut String, statuses: &[(ClusterName, Arc<Status>)]) -> fmt::Result {
    let (jobs, omitted) = select(statuses);

    let name = "flink_gateway_job_problem";
    write_header(text, name, "1 while a job has this problem.")?;
    for ((_, cluster, _), listed) in &jobs {
        for problem in listed.health.problems() {
            let labels = labels(cluster, listed);
            writeln!(text, r#"{name}{{{labels},problem="{}"}} 1"#, problem.name())?;
        }
    }

    let name = "flink_gateway_job_checkpoint_age_seconds";
    let help = "Since the last good checkpoint, or the job's start.";
    write_header(text, name, help)?;
    for ((_, cluster, _), listed) in &jobs {
        if let Some(age) = listed.health.checkpoint_age {
            writeln!(text, "{name}{{{}}} {}", labels(cluster, listed), age / 1000)?;
        }
    }

    let name = "flink_gateway_job_restarts";
    write_header(text, name, "Restarts of a live job after failures.")?;
    for ((_, cluster, _), listed) in &jobs {
        if let Some(restarts) = listed.health.restarts().filter(|_| listed.state.is_live()) {
            writeln!(text, "{name}{{{}}} {restarts}", labels(cluster, listed))?;
        }
    }

    let name = "flink_gateway_jobs_without_series";
    write_header(text, name, "Jobs beyond the cap on series.")?;
    writeln!(text, "{name} {omitted}")
}

/// The jobs that get series, and the number of those that are left out for the cap.
fn select(statuses: &[(ClusterName, Arc<Status>)]) -> (Jobs<'_>, usize) {
    let mut jobs = Jobs::new();
    let mut omitted = 0;
    for (cluster, status) in statuses {
        for job in status.current_jobs() {
            let listed = status.listed(job);
            let is_sick = listed.health.verdict == Verdict::Sick;
            if is_sick || listed.state.is_live() && status.is_up() {
                jobs.insert((!is_sick, cluster, job.jid), listed);
            }
            if jobs.len() > MOST_JOBS {
                jobs.pop_last();
                omitted += 1;
            }
        }
    }
    (jobs, omitted)
}

fn write_header(text: &mut String, name: &str, help: &str) -> fmt::Result {
    writeln!(text, "# HELP {name} {help}\n# TYPE {name} gauge")
}

fn labels(cluster: &ClusterName, listed: &Listed<'_>) -> String {
    let id = listed.job.jid;
    let name = shortened(&listed.job.name, LONGEST_NAME)
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace(char::is_control, " ");
    format!(r#"cluster="{cluster}",job_id="{id}",job_name="{name}""#)
}
