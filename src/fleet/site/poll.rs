//! A hub's side: keeps one site's clusters in the fleet. Each site has a task, so one that is away delays no other.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::future::join;
use http::header::ACCEPT_ENCODING;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tracing::{info, warn};

use super::listing;
use super::wire::ExportQuery;
use crate::clusters::registry::Cluster;
use crate::fleet::allowance::Holding;
use crate::fleet::fetch::TIMEOUT;
use crate::fleet::member::{Member, Urgency};
use crate::fleet::misses::Misses;
use crate::fleet::shared::{REFRESH_GAP, REFRESH_TIMEOUT, Shared};
use crate::fleet::site_state::SiteState;
use crate::fleet::status::Status;
use crate::flink::{ClusterName, JobId, Subject};
use crate::service::body::Body;
use crate::service::budget::Priority;
use crate::telemetry::Occasional;
use crate::upstream::Fetcher;

/// With polls off, a hub would not even know the clusters' names.
const INTERVAL_IF_OFF: Duration = Duration::from_secs(10);
const LISTING_TIMEOUT: Duration = Duration::from_secs(60);
/// The site itself waits `REFRESH_TIMEOUT` for a slow cluster.
const SEARCH_TIMEOUT: Duration = REFRESH_TIMEOUT.saturating_add(Duration::from_secs(1));
const ASKS_APART: Duration = Duration::from_millis(20);
/// More would not fit a request line, and all clusters are asked for instead.
const LONGEST_NAMES: usize = 2500;

pub struct Site {
    pub state: Arc<SiteState>,
    /// The site's gateway, as something to send requests to.
    link: ArcSwap<Cluster>,
    shared: Arc<Shared>,
    fetcher: Fetcher,
    /// Also held while a cluster's status is replaced, which a poll and a search may do at once.
    memory: Mutex<Holding>,
    searched: Misses,
    /// Held for a search on behalf of reads, with the time at which the last one for every id began.
    search_turn: tokio::sync::Mutex<Option<Instant>>,
    searches_waiting: AtomicUsize,
    is_incomplete: AtomicBool,
    is_retired: AtomicBool,
    poll_now: Notify,
    task: OnceLock<AbortHandle>,
}

impl Site {
    pub fn start(link: &Arc<Cluster>, shared: &Arc<Shared>, fetcher: Fetcher) -> Arc<Self> {
        let this = Arc::new(Self {
            state: SiteState::new(link.spec.name.clone()),
            link: link.clone().into(),
            shared: shared.clone(),
            fetcher,
            memory: shared.allowance.open(fetcher.budget).into(),
            searched: Misses::default(),
            search_turn: None.into(),
            searches_waiting: 0.into(),
            is_incomplete: true.into(),
            is_retired: false.into(),
            poll_now: Notify::new(),
            task: OnceLock::new(),
        });
        let site = this.clone();
        let task =
            tokio::spawn(async move { join(site.keep_polling(), site.keep_refreshing()).await });
        this.task.get_or_init(|| task.abort_handle());
        this
    }

    pub fn update(&self, link: &Arc<Cluster>, has_new_interval: bool) {
        if !Arc::ptr_eq(&self.link.swap(link.clone()), link) || has_new_interval {
            self.poll_now.notify_one();
        }
    }

    pub fn retire(&self) {
        self.task.get().inspect(|task| task.abort());
        self.is_retired.store(true, Relaxed);
        self.keep_only(|_| false);
    }

    /// Whether it may have clusters that the hub does not know.
    pub fn is_incomplete(&self) -> bool {
        self.is_incomplete.load(Relaxed) || self.is_empty() && self.state.error().is_some()
    }

    /// Whether it concerns someone who sees these clusters. One that has none may get one for anybody.
    pub fn concerns(&self, members: &[Arc<Member>]) -> bool {
        self.is_empty() || members.iter().any(|member| self.owns(member))
    }

    fn is_empty(&self) -> bool {
        self.memory.lock().size() == 0
    }

    pub fn url(&self) -> String {
        self.link.load().spec.destination.to_string()
    }

    pub fn owns(&self, member: &Member) -> bool {
        member
            .site
            .as_ref()
            .is_some_and(|site| Arc::ptr_eq(site, &self.state))
    }

    async fn keep_polling(&self) {
        let (mut last_error, mut spread) = (None, 0.5 + fastrand::f64() / 2.0);
        loop {
            let began = Instant::now();
            let error = self.poll(began).await.err();
            match &error {
                Some(cause) if error != last_error => {
                    warn!(site = %self.state.name, error = cause, "a site is away")
                }
                None if last_error.is_some() => {
                    info!(site = %self.state.name, "a site responds again")
                }
                _ => {}
            }
            *self.state.error.lock() = error.as_deref().map(Arc::from);
            let interval = self.shared.interval.read().unwrap_or(INTERVAL_IF_OFF);
            // One that is just starting is soon tried again.
            let pause = if error.is_some() {
                interval.min(2 * REFRESH_GAP)
            } else {
                interval.mul_f64(std::mem::replace(&mut spread, 1.0))
            };
            last_error = error;
            let _ = timeout_at(began + pause, self.poll_now.notified()).await;
        }
    }

    async fn poll(&self, began: Instant) -> Result<(), String> {
        let query = ExportQuery {
            applications: self.shared.wants_applications(),
            ..ExportQuery::default()
        };
        let (seen, is_incomplete) = self.fetch(query, Priority::Poll, LISTING_TIMEOUT).await?;
        self.keep_only(|member| seen.contains(&member.name) || member.joined > began);
        self.is_incomplete.store(is_incomplete, Relaxed);
        Ok(())
    }

    /// Serves all who have asked for a fresh poll of one of its clusters, with one call at a time.
    async fn keep_refreshing(&self) {
        loop {
            self.state.on_ask.notified().await;
            let (began, names) = (
                Instant::now(),
                std::mem::take(&mut *self.state.asked.lock()),
            );
            if names.is_empty() || self.state.error().is_some() {
                continue;
            }
            let members: Vec<_> = names
                .iter()
                .filter_map(|name| self.shared.member(name.as_str()))
                .collect();
            let is_urgent = members
                .iter()
                .any(|member| member.demand().urgent > member.demand().begun);
            members.iter().for_each(|member| _ = member.begin_poll());
            let refresh = Some(if is_urgent {
                Urgency::Now
            } else {
                Urgency::Soon
            });
            let query = ExportQuery {
                clusters: self.list_of(names.iter()),
                refresh,
                ..ExportQuery::default()
            };
            if self
                .fetch(query, Priority::Poll, SEARCH_TIMEOUT)
                .await
                .is_err()
            {
                self.poll_now.notify_one();
            }
            sleep(ASKS_APART.saturating_sub(began.elapsed())).await;
        }
    }

    /// Has the site refresh its fleet, unless it has done so for this id since then. False if it does not respond.
    pub async fn search(&self, subject: Subject, since: Instant, urgency: Urgency) -> bool {
        // Reads take turns, and those that have gathered meanwhile share one call for the whole list.
        let mut turn = None;
        if urgency == Urgency::Soon {
            self.searches_waiting.fetch_add(1, Relaxed);
            scopeguard::defer!(self.searches_waiting.fetch_sub(1, Relaxed););
            turn = Some(self.search_turn.lock().await);
        }
        let is_a_job = matches!(subject, Subject::Job(_));
        let last_whole = turn.as_deref().copied().flatten();
        if self.state.error().is_some() {
            return false;
        }
        if self
            .searched
            .within(subject, Duration::MAX)
            .max(last_whole.filter(|_| is_a_job))
            >= Some(since)
        {
            return true;
        }
        let mut query = ExportQuery {
            refresh: Some(urgency),
            ..ExportQuery::default()
        };
        match subject {
            Subject::Job(id) => query.job = Some(id),
            Subject::Application(id) => query.application = Some(id),
        }
        let is_whole = turn.is_some() && self.searches_waiting.load(Relaxed) > 0;
        if !is_whole {
            // Those that had it must say whether they still do.
            let holders: Vec<_> = self
                .shared
                .holders(subject)
                .filter(|member| self.owns(member))
                .collect();
            query.clusters = self.list_of(holders.iter().map(|member| &member.name));
        } else if let Some(last_whole) = last_whole {
            sleep_until(last_whole + REFRESH_GAP).await;
        }
        let began = Instant::now();
        match self.fetch(query, Priority::Ordinary, SEARCH_TIMEOUT).await {
            Ok((_, is_incomplete)) => _ = self.is_incomplete.fetch_or(is_incomplete, Relaxed),
            // So that the next request does not wait for it too.
            Err(error) => {
                *self.state.error.lock() = Some(error.into());
                self.poll_now.notify_one();
                return false;
            }
        }
        self.searched.note(subject, began);
        if let Some(mut turn) = turn.filter(|_| is_whole) {
            *turn = Some(began);
        }
        true
    }

    /// Until the next poll, the job's health has its stack trace and its history.
    pub async fn fetch_details(&self, cluster: &ClusterName, job: JobId) {
        if self.state.error().is_none() {
            let query = ExportQuery {
                clusters: self.list_of([cluster]),
                details: Some(job),
                ..ExportQuery::default()
            };
            let _ = self.fetch(query, Priority::Ordinary, REFRESH_GAP).await;
        }
    }

    fn list_of<'a>(&self, clusters: impl IntoIterator<Item = &'a ClusterName>) -> Option<String> {
        let names: Vec<_> = clusters
            .into_iter()
            .map(|name| self.state.own_name(name))
            .collect();
        Some(names.join(",")).filter(|list| list.len() + 2 * names.len() <= LONGEST_NAMES)
    }

    /// Gives the clusters that it was told of, and whether the site may have more than it knows or the hub can hold.
    async fn fetch(
        &self,
        query: ExportQuery,
        priority: Priority,
        limit: Duration,
    ) -> Result<(HashSet<ClusterName>, bool), String> {
        let (link, asked) = (self.link.load_full(), Instant::now());
        let query = serde_urlencoded::to_string(ExportQuery {
            url: self.url(),
            ..query
        });
        let request = http::Request::get(format!("/export?{}", query.unwrap_or_default()))
            .header(ACCEPT_ENCODING, "gzip");
        let request = request
            .body(Body::default())
            .map_err(|error| error.to_string())?;
        let fetching = async {
            let response = self
                .fetcher
                .open(priority, &link, request, TIMEOUT)
                .await
                .map_err(|failure| failure.to_string())?;
            let (payer, mut seen, mut fits) = (
                self.fetcher.budget.own_work(Arc::default(), priority),
                HashSet::new(),
                true,
            );
            let take = |name: ClusterName, status| match self.take(&name, status) {
                true => _ = seen.insert(name),
                false => fits = false,
            };
            let is_incomplete =
                listing::read(response, &self.state.name, asked, &payer, take).await?;
            Ok((seen, is_incomplete || !fits))
        };
        timeout(limit, fetching)
            .await
            .map_err(|_| "it did not list its clusters in time; see its log")?
    }

    /// False if there is no memory for another cluster.
    fn take(&self, name: &ClusterName, mut status: Status) -> bool {
        let mut members = self.shared.members.write();
        // A request's search may outlive the site.
        if self.is_retired.load(Relaxed) {
            return true;
        }
        let known = members.get(name).cloned();
        // A name that this gateway has for a cluster of its own stays that cluster's.
        if known.as_ref().is_some_and(|member| !self.owns(member))
            || self.shared.managed.load().contains_key(name)
        {
            return true;
        }
        let before = known
            .as_ref()
            .map(|member| member.last_poll())
            .unwrap_or_default();
        // A slow list, or one from another of the site's replicas, must not undo what a request has just learned.
        let is_needed = |member: &Arc<Member>| {
            member.touched().is_some()
                || before
                    .began
                    .is_some_and(|began| began.elapsed() < 2 * SEARCH_TIMEOUT)
        };
        if status.began < before.began && !status.is_absent && known.as_ref().is_some_and(is_needed)
        {
            if !status
                .jobs
                .iter()
                .map(|job| job.jid)
                .eq(before.jobs.iter().map(|job| job.jid))
            {
                return true;
            }
            let Status {
                summaries,
                managed,
                size,
                ..
            } = status;
            status = Status {
                summaries,
                managed,
                size,
                ..Status::clone(&before)
            };
        }
        let mut memory = self.memory.lock();
        let others = memory.size().saturating_sub(before.size);
        if memory.resize(others + status.size).is_err() {
            if known.is_none() {
                static WARNING: Occasional = Occasional::new();
                if WARNING.is_due() {
                    warn!(site = %self.state.name, "some of a site's clusters are left out; raise memory_limit");
                }
                return false;
            }
            let error = Some(
                "the gateway has no memory to spare for its job list; raise memory_limit".into(),
            );
            status = Status {
                error,
                began: status.began,
                ..Status::clone(&before)
            };
        }
        let routes = |status: &Status| {
            (
                status.is_absent,
                status
                    .managed
                    .as_ref()
                    .and_then(|managed| managed.alias(name.as_str())),
            )
        };
        if known.is_none() || routes(&before) != routes(&status) {
            self.shared.on_new_routes.notify_one();
        }
        let member = known.unwrap_or_else(|| {
            Member::new(
                name.clone(),
                self.link.load_full(),
                Some(self.state.clone()),
            )
        });
        members
            .entry(name.clone())
            .or_insert_with(|| member.clone());
        self.shared.record(&member, status);
        true
    }

    fn keep_only(&self, stays: impl Fn(&Member) -> bool) {
        let (mut members, mut size) = (self.shared.members.write(), 0);
        members.retain(|_, member| {
            if self.owns(member) && !stays(member) {
                self.shared.forget(member);
                self.shared.on_new_routes.notify_one();
                return false;
            }
            size += if self.owns(member) {
                member.last_poll().size
            } else {
                0
            };
            true
        });
        let _ = self.memory.lock().resize(size);
    }
}
