//! One task for each cluster, so that one that hangs delays no other.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::StatusCode;
use tokio::time::{Instant, timeout_at};
use tracing::{info, warn};

use super::allowance::Holding;
use super::fetch;
use super::index::Index;
use super::member::Member;
use super::shared::{REFRESH_GAP, Shared};
use super::status::{Reachability, Status};
use crate::clusters::registry::Cluster;
use crate::flink::wire::{
    Application, ApplicationList, Job, JobList, MOST_ENTRIES, Overview, UiConfig,
};
use crate::upstream::Fetcher;

/// In place of `REFRESH_GAP`, right after a change.
const REFRESH_GAP_AFTER_CHANGE: Duration = Duration::from_millis(100);
const OVERVIEW_KEPT_FOR: Duration = Duration::from_secs(60);
/// Urgent polls in a row that need no gap. After those there is one for each `REFRESH_GAP`.
const URGENT_BURST: u32 = 20;

struct Poller {
    shared: Arc<Shared>,
    member: Arc<Member>,
    fetcher: Fetcher,
    memory: Holding,
}

pub(super) async fn run(
    shared: Arc<Shared>,
    member: Arc<Member>,
    fetcher: Fetcher,
    first: Instant,
) {
    let memory = shared.allowance.open(fetcher.budget);
    let mut poller = Poller {
        shared: shared.clone(),
        member: member.clone(),
        fetcher,
        memory,
    };
    let (mut planned, mut planned_for, mut urgent_paid_until) = (first, None, Instant::now());
    loop {
        let (interval, demand) = (*shared.interval.read(), member.demand());
        if let Some(interval) = interval.filter(|interval| planned > Instant::now() + *interval) {
            planned = Instant::now() + interval.mul_f64(fastrand::f64());
        }
        let (is_urgent, is_changed) = (demand.urgent > demand.begun, demand.touched > demand.begun);
        let is_in_burst = urgent_paid_until < Instant::now() + URGENT_BURST * REFRESH_GAP;
        let asked = demand
            .asked
            .filter(|asked| demand.begun < Some(*asked))
            .map(|asked| match demand.begun {
                _ if is_urgent && (is_changed || is_in_burst) => asked,
                Some(begun) if !is_changed => begun + REFRESH_GAP,
                Some(begun) => begun + REFRESH_GAP_AFTER_CHANGE,
                None => asked,
            });
        let Some(due) = [interval.map(|_| planned), asked]
            .into_iter()
            .flatten()
            .min()
        else {
            member.replan.notified().await;
            continue;
        };
        if due > Instant::now() && timeout_at(due, member.replan.notified()).await.is_ok() {
            continue;
        }

        let now = Instant::now();
        if is_urgent && !is_changed && is_in_burst {
            urgent_paid_until = urgent_paid_until.max(now) + REFRESH_GAP;
        }
        if let Some(interval) = interval.filter(|_| planned <= now) {
            // A random point spreads the fleet over the interval. Each cluster keeps its point even after a late poll.
            planned = match planned_for.replace(interval) == Some(interval) {
                true => {
                    now + interval.mul_f64(1.0 - (now - planned).div_duration_f64(interval).fract())
                }
                false => now + interval.mul_f64(fastrand::f64()),
            };
        }
        Box::pin(poller.poll()).await;
    }
}

impl Poller {
    async fn poll(&mut self) {
        let (began, before) = (self.member.begin_poll(), self.member.status());
        let mut status = Status {
            began: Some(began),
            error: None,
            has_applications: false,
            ..Status::clone(&before)
        };
        status.error = self
            .refresh(&before, &mut status)
            .await
            .err()
            .map(Arc::from);
        status.took = began.elapsed();

        let Self { shared, member, .. } = self;
        match (before.reachability(), status.error.as_deref()) {
            (Reachability::Down, None) => info!(cluster = %member.name, "a cluster responds again"),
            (Reachability::Up | Reachability::Unknown, Some(error)) => {
                warn!(cluster = %member.name, error, "a cluster does not respond")
            }
            _ => {}
        }
        shared.record(member, status);
    }

    async fn refresh(&mut self, before: &Status, status: &mut Status) -> Result<(), String> {
        let (fetcher, cluster) = (self.fetcher, self.member.cluster.load_full());
        let with_applications = self.shared.wants_applications();
        let list = fetch::poll::<JobList>(fetcher, &cluster, "/jobs/overview").await?;
        let jobs = list
            .ok_or_else(|| fetch::not_flink(StatusCode::NOT_FOUND))?
            .jobs;
        status.size = self.pay_for(&jobs, &status.applications)?;
        (status.jobs, status.responded) = (jobs.into(), Some(Instant::now()));

        // Slots and version change with the jobs, and seldom otherwise.
        let progress = |job: &Job| (job.jid, job.state, job.tasks.running);
        let is_as_before = before.is_up()
            && before
                .jobs
                .iter()
                .map(progress)
                .eq(status.jobs.iter().map(progress));
        if !is_as_before
            || before
                .overview_asked
                .is_none_or(|asked| asked.elapsed() >= OVERVIEW_KEPT_FOR)
        {
            status.overview_asked = status.began;
            self.identify(&cluster, status)
                .await
                .inspect_err(|_| status.jobs = Arc::default())?;
        }
        let is_checked = self.shared.checks_health.load(Relaxed);
        status.health.follow(if is_checked {
            status.current_jobs()
        } else {
            &[]
        });

        // Before 2.3 there is no such route, and so there are no applications.
        if status.is_history_server {
            (status.applications, status.has_applications) = (Arc::default(), true);
        } else if with_applications
            && let Ok(list) =
                fetch::poll::<ApplicationList>(fetcher, &cluster, "/applications/overview").await
        {
            let applications = list.map(|list| list.applications).unwrap_or_default();
            status.size = self.pay_for(&status.jobs, &applications)?;
            (status.applications, status.has_applications) = (applications.into(), true);
        }
        Ok(())
    }

    /// Reads a JobManager's slots and version, or finds that this is a History Server, which has no `/overview`.
    async fn identify(&self, cluster: &Arc<Cluster>, status: &mut Status) -> Result<(), String> {
        let overview = match fetch::poll::<Overview>(self.fetcher, cluster, "/overview").await {
            Ok(Some(overview)) if overview.flink_version.is_some() => {
                (status.overview, status.is_history_server) = (overview, false);
                return Ok(());
            }
            Err(_) if status.overview.flink_version.is_some() => return Ok(()),
            other => other,
        };
        match (
            fetch::poll::<UiConfig>(self.fetcher, cluster, "/config").await,
            overview,
        ) {
            (Ok(config), overview) => {
                let UiConfig {
                    flink_version,
                    features,
                } = config.unwrap_or_default();
                status.overview = Overview {
                    flink_version,
                    ..overview.ok().flatten().unwrap_or_default()
                };
                status.is_history_server = features.web_history;
            }
            // Its jobs must not be taken for a JobManager's.
            (Err(error), Ok(None)) => return Err(error),
            (Err(_), _) => status.overview_asked = None,
        }
        Ok(())
    }

    /// Gives the size of the lists.
    fn pay_for(
        &mut self,
        jobs: &[Job],
        applications: &[Application],
    ) -> Result<usize, &'static str> {
        if jobs.len().max(applications.len()) > MOST_ENTRIES {
            return Err(
                "it has over 50,000 jobs, too many to list; lower Flink's jobstore.max-capacity",
            );
        }
        let names: usize = jobs
            .iter()
            .map(|job| job.name.len().next_multiple_of(16))
            .sum();
        let size = size_of_val(jobs) + names + size_of_val(applications);
        let index = Index::MEMORY_PER_ENTRY * (jobs.len() + applications.len());
        match self
            .memory
            .resize(size + index + self.member.status().health.size())
        {
            Ok(()) => Ok(size),
            Err(_) => {
                Err("the gateway has no memory to spare for its job list; raise memory_limit")
            }
        }
    }
}
