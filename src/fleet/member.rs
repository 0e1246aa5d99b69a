//! One cluster in the fleet: its last poll, and the requests that want a newer one.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout, timeout_at};

use super::freshness::{ListState, Purpose, refresh_for};
use super::pace::{Activity, Urgency};
use super::site_state::SiteState;
use super::status::{Reachability, Status};
use crate::clusters::registry::Cluster;
use crate::flink::{Class, ClusterName, JobId, Operation};

pub(super) struct Member {
    pub name: ClusterName,
    pub joined: Instant,
    /// What is polled: the cluster itself, or else its site.
    pub cluster: ArcSwap<Cluster>,
    pub site: Option<Arc<SiteState>>,
    /// `None` while polls are off. A site's clusters are listed regularly even then.
    interval: Mutex<Option<Duration>>,
    status: watch::Sender<Arc<Status>>,
    activity: Mutex<Activity>,
    /// Tells the polling task to work out its next poll again.
    pub replan: Notify,
    task: OnceLock<AbortHandle>,
}

/// A poll that a request has asked for.
pub(super) struct PendingPoll {
    member: Arc<Member>,
    since: Instant,
    deadline: Instant,
    pub outdated_before: Instant,
}

impl PendingPoll {
    /// Ends when the poll has ended, however it went, or when the request has waited enough.
    pub async fn wait(self) {
        let is_done = |status: &Arc<Status>| status.is_polled_since(self.since);
        if !is_done(&self.member.status()) && Instant::now() < self.deadline {
            let _ = timeout_at(self.deadline, self.member.polls().wait_for(is_done)).await;
        }
    }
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
            interval: Mutex::default(),
            status: watch::Sender::default(),
            activity: Mutex::default(),
            replan: Notify::new(),
            task: OnceLock::new(),
        })
    }

    pub fn set_task(&self, task: AbortHandle) {
        self.task.get_or_init(|| task);
    }

    pub fn stop_polling(&self) {
        if let Some(task) = self.task.get() {
            task.abort();
        }
    }

    /// Applies a reload, or a change that discovery has seen.
    pub fn configure(&self, cluster: &Arc<Cluster>, interval: Option<Duration>) {
        if std::mem::replace(&mut *self.interval.lock(), interval) != interval {
            self.replan.notify_one();
        }
        if Arc::ptr_eq(&self.cluster.load(), cluster) {
            return;
        }
        let before = self.cluster.swap(cluster.clone());
        if before.spec.destination != cluster.spec.destination {
            // Another JobManager may have any jobs, just as after a submission.
            self.note_change(Operation::Submit);
            if interval.is_some() {
                self.request_poll(Instant::now(), Urgency::Soon);
            }
        }
    }

    pub fn interval(&self) -> Option<Duration> {
        *self.interval.lock()
    }

    /// While its site is down, it is as if the cluster had just failed a poll.
    pub fn status(&self) -> Arc<Status> {
        let mut status = self.last_poll();
        if let Some(error) = self.site.as_ref().and_then(|site| site.cluster_error()) {
            let status = Arc::make_mut(&mut status);
            status.error = Some(error);
            status.polled = Some(Instant::now());
        }
        status
    }

    /// As it was recorded, whatever has become of its site.
    pub fn last_poll(&self) -> Arc<Status> {
        self.status.borrow().clone()
    }

    /// Has the job's checkpoints and exceptions read now. If that is slow, the last read must do.
    pub async fn read_now(&self, job: JobId) {
        const LONGEST_WAIT: Duration = Duration::from_millis(700);
        let status = self.last_poll();
        if let Some(tracker) = status.tracker().filter(|_| status.is_up()) {
            let _ = timeout(LONGEST_WAIT, tracker.read_now(job)).await;
        }
    }

    pub fn polls(&self) -> watch::Receiver<Arc<Status>> {
        self.status.subscribe()
    }

    pub fn publish(&self, status: Status) {
        self.status.send_replace(Arc::new(status));
    }

    pub fn activity(&self) -> Activity {
        *self.activity.lock()
    }

    pub fn note_change(&self, operation: Operation) {
        let mut activity = self.activity.lock();
        activity.changed = Some(Instant::now());
        if !operation.is_harmless() {
            activity.mutated = activity.changed;
        }
        if operation.class() == Class::Deploy {
            activity.deployed = activity.changed;
        }
    }

    pub fn begin_poll(&self) -> Instant {
        *self.activity.lock().poll_began.insert(Instant::now())
    }

    /// Asks for a poll, if the list is not fresh enough. The wait for it counts from `now`.
    pub fn refresh(
        self: &Arc<Self>,
        purpose: Purpose,
        urgency: Urgency,
        now: Instant,
    ) -> Option<PendingPoll> {
        let refresh = refresh_for(purpose, &self.list_state(), now)?;
        self.request_poll(refresh.since, urgency);
        Some(PendingPoll {
            member: self.clone(),
            since: refresh.since,
            deadline: now + refresh.wait,
            outdated_before: refresh.outdated_before,
        })
    }

    fn list_state(&self) -> ListState {
        let status = self.status();
        let activity = self.activity();
        let under_way = match activity.poll_began {
            Some(began) if !status.is_polled_since(began) => began.elapsed(),
            _ => Duration::ZERO,
        };
        ListState {
            joined: self.joined,
            polled: status.polled,
            is_down: status.reachability() == Reachability::Down,
            latency: status.took.max(under_way),
            has_regular_polls: self.site.is_some() || self.interval().is_some(),
            changed: activity.changed,
            deployed: activity.deployed,
        }
    }

    fn request_poll(&self, since: Instant, urgency: Urgency) {
        if self.last_poll().is_polled_since(since) {
            return;
        }
        let is_news = self.activity.lock().request(since, urgency);
        match &self.site {
            Some(site) if is_news => site.request_refresh(&self.name),
            None if is_news => self.replan.notify_one(),
            _ => {}
        }
    }
}
