//! One cluster in the fleet: what is known of it, and who wants to know more.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout_at};

use super::site_state::SiteState;
use super::status::Status;
use crate::clusters::registry::Cluster;
use crate::flink::ClusterName;

pub(super) struct Member {
    pub name: ClusterName,
    pub joined: Instant,
    /// What is polled: the cluster itself, or else its site.
    pub cluster: ArcSwap<Cluster>,
    pub site: Option<Arc<SiteState>>,
    status: watch::Sender<Arc<Status>>,
    demand: Mutex<Demand>,
    /// Tells the polling task to plan again.
    pub replan: Notify,
    task: OnceLock<AbortHandle>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Urgency {
    Soon,
    /// A mutating request waits for it.
    Now,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Demand {
    /// Someone wants a poll that begins at or after this.
    pub asked: Option<Instant>,
    /// The last of those that were urgent.
    pub urgent: Option<Instant>,
    /// The last change made through the gateway.
    pub touched: Option<Instant>,
    /// The last of those that may have started a job.
    pub deployed: Option<Instant>,
    /// When the latest poll began, which may still be under way.
    pub begun: Option<Instant>,
}

impl Member {
    pub fn new(
        name: ClusterName,
        cluster: Arc<Cluster>,
        site: Option<Arc<SiteState>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            name,
            site,
            joined: Instant::now(),
            cluster: cluster.into(),
            status: watch::Sender::default(),
            demand: Mutex::default(),
            replan: Notify::new(),
            task: OnceLock::new(),
        })
    }

    pub fn run_as(&self, task: AbortHandle) {
        self.task.get_or_init(|| task);
    }

    pub fn stop_polling(&self) {
        self.task.get().inspect(|task| task.abort());
    }

    pub fn update(&self, cluster: &Arc<Cluster>, polling: bool, new_interval: bool) {
        if !Arc::ptr_eq(&self.cluster.load(), cluster) {
            let moved =
                self.cluster.swap(cluster.clone()).spec.destination != cluster.spec.destination;
            if moved {
                self.touch(true);
            }
            if moved && polling {
                self.ask(Instant::now(), Urgency::Soon);
            }
        }
        if new_interval {
            self.replan.notify_one();
        }
    }

    /// While its site is away, it is as if it had just failed a poll.
    pub fn status(&self) -> Arc<Status> {
        let mut status = self.last_poll();
        if let Some(site) = self
            .site
            .as_ref()
            .filter(|site| site.error.lock().is_some())
        {
            let away = Arc::make_mut(&mut status);
            (away.error, away.began) = (Some(site.is_away.clone()), Some(Instant::now()));
        }
        status
    }

    pub fn last_poll(&self) -> Arc<Status> {
        self.status.borrow().clone()
    }

    pub fn polls(&self) -> watch::Receiver<Arc<Status>> {
        self.status.subscribe()
    }

    pub fn publish(&self, status: Status) {
        self.status.send_replace(Arc::new(status));
    }

    pub fn demand(&self) -> Demand {
        *self.demand.lock()
    }

    pub fn touch(&self, may_start_a_job: bool) {
        let mut demand = self.demand.lock();
        demand.touched = Some(Instant::now());
        if may_start_a_job {
            demand.deployed = demand.touched;
        }
    }

    pub fn touched(&self) -> Option<Instant> {
        self.demand().touched
    }

    pub fn begin_poll(&self) -> Instant {
        *self.demand.lock().begun.insert(Instant::now())
    }

    /// How long the last poll took, or the one under way if that is longer.
    pub fn latency(&self) -> Duration {
        let status = self.status();
        let under_way = self
            .demand()
            .begun
            .filter(|begun| !status.began_since(*begun));
        under_way.map_or(status.took, |begun| status.took.max(begun.elapsed()))
    }

    pub fn ask(&self, since: Instant, urgency: Urgency) {
        let mut demand = self.demand.lock();
        // A flood of requests must not keep waking a task whose next poll will serve them all.
        let is_planned = match urgency {
            Urgency::Soon => demand.asked > demand.begun && demand.asked >= demand.touched,
            Urgency::Now => demand.urgent > demand.begun,
        };
        let is_new =
            demand.asked < Some(since) || urgency == Urgency::Now && demand.urgent < Some(since);
        demand.asked = demand.asked.max(Some(since));
        if urgency == Urgency::Now {
            demand.urgent = demand.urgent.max(Some(since));
        }
        match &self.site {
            _ if !is_new => {}
            Some(site) if !self.last_poll().began_since(since) => {
                site.asked.lock().insert(self.name.clone());
                site.on_ask.notify_one();
            }
            None if !is_planned => self.replan.notify_one(),
            _ => {}
        }
    }

    /// Waits for the end of a poll that began at or after `since`, or for the deadline.
    pub async fn wait_for_poll(&self, since: Instant, deadline: Instant) {
        if !self.status().began_since(since) && Instant::now() < deadline {
            let _ = timeout_at(
                deadline,
                self.status
                    .subscribe()
                    .wait_for(|status| status.began_since(since)),
            )
            .await;
        }
    }
}
