//! The calls that a hub keeps making to one site. Each site has a task, so one that hangs delays no
//! other. It makes at most four calls at a time, however many requests wait for them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tracing::{debug, info, warn};

use super::link::{REFRESH_TIMEOUT, Site};
use super::listing::ListError;
use super::search_queue::{SearchOutcome, Waiter};
use super::wire::ExportQuery;
use crate::clusters::registry::Cluster;
use crate::fleet::fetch::TIMEOUT;
use crate::fleet::pace::Urgency;
use crate::fleet::store::Store;
use crate::fleet::task::{CRASHED, spawn_restarting, wait_until};
use crate::flink::{ClusterName, Subject};
use crate::service::budget::Priority;
use crate::upstream::Fetcher;

/// With polls off, a hub would not even know the clusters' names.
const INTERVAL_IF_OFF: Duration = Duration::from_secs(10);
/// A site that is just starting is soon tried again.
const RETRY_PAUSE: Duration = Duration::from_secs(2);
const REFRESHES_APART: Duration = Duration::from_millis(20);
/// The reads that have waited for one turn come from several threads, a moment apart.
const READS_GATHER: Duration = Duration::from_millis(20);
/// More would not fit in a request line.
const LONGEST_NAMES: usize = 2500;

pub fn start(gateway: &Arc<Cluster>, store: &Arc<Store>, fetcher: Fetcher) -> Arc<Site> {
    let site = Site::new(gateway, store, fetcher);
    let polled = site.clone();
    let run = move || {
        let site = polled.clone();
        async move {
            tokio::join!(
                keep_polling(&site),
                keep_refreshing(&site),
                keep_searching(&site, Urgency::Soon),
                keep_searching(&site, Urgency::Now),
            );
        }
    };
    let state = site.state.clone();
    let on_panic = move || state.set_error(Some(CRASHED));
    site.set_task(spawn_restarting(site.state.name.clone(), run, on_panic));
    site
}

async fn keep_polling(site: &Site) {
    let name = &site.state.name;
    let mut last_error = None;
    // The first pause is cut short at random, which spreads the sites over the interval.
    let mut part_of_interval = 0.5 + fastrand::f64() / 2.0;
    loop {
        let began = Instant::now();
        let outcome = poll(site, began).await;
        let interval = site.store.interval.read().unwrap_or(INTERVAL_IF_OFF);
        let mut pause = interval.min(RETRY_PAUSE);
        match &outcome {
            Ok(()) => {
                if site.state.is_down() && last_error.is_some() {
                    info!(site = %name, "a site is up again");
                }
                site.state.set_error(None);
                pause = interval.mul_f64(part_of_interval);
                part_of_interval = 1.0;
            }
            // Once is no news of the site. If it lasts, its list must not pass for the present.
            Err(error @ ListError::HubIsBusy(_)) if last_error.is_none() => {
                debug!(site = %name, %error, "a poll was put off");
            }
            Err(cause) => {
                let error = site.set_down(cause);
                if last_error.as_ref() == Some(cause) {
                    debug!(site = %name, error, "a poll failed");
                } else {
                    warn!(site = %name, error, "a site is down");
                }
            }
        }
        last_error = outcome.err();
        let _ = timeout_at(began + pause, site.poll_now.notified()).await;
    }
}

async fn poll(site: &Site, began: Instant) -> Result<(), ListError> {
    let query = ExportQuery {
        applications: site.store.wants_applications(),
        ..ExportQuery::default()
    };
    let listing = site.fetch(query, Priority::Poll, TIMEOUT).await?;
    // A search may have found a new cluster while this list was under way.
    site.keep_only(|member| listing.clusters.contains(&member.name) || member.joined > began);
    site.set_incomplete(listing.is_incomplete);
    let lists_nothing = listing.clusters.is_empty() && !listing.is_incomplete;
    if site.state.set_lists_nothing(lists_nothing) && lists_nothing {
        warn!(
            site = %site.state.name,
            "a site lists no clusters; if it has some, check its grant for this gateway's token"
        );
    }
    Ok(())
}

/// Serves the requests that want a fresh poll of single clusters.
async fn keep_refreshing(site: &Site) {
    loop {
        let requested = site.state.refresh_requests().await;
        let began = Instant::now();
        let mut urgency = Urgency::Soon;
        let mut clusters = Vec::new();
        let mut length = 0;
        for name in requested {
            length += encoded_length(&name);
            if length > LONGEST_NAMES {
                site.state.request_refresh(&name);
            } else if let Some(member) = site.store.member(name.as_str()) {
                if member.activity().has_urgent_request() {
                    urgency = Urgency::Now;
                }
                member.begin_poll();
                clusters.push(name);
            }
        }
        let query = ExportQuery {
            clusters: Some(site.own_names(&clusters)),
            refresh: Some(urgency),
            ..ExportQuery::default()
        };
        if !site.state.is_down()
            && let Err(error) = site.fetch(query, Priority::Poll, REFRESH_TIMEOUT).await
        {
            debug!(site = %site.state.name, %error, "a refresh failed");
            site.poll_now.notify_one();
        }
        wait_until(began + REFRESHES_APART).await;
    }
}

/// With the comma after it, which is percent-encoded.
fn encoded_length(name: &ClusterName) -> usize {
    name.as_str().len() + "%2C".len()
}

/// Serves the requests that want the site's whole fleet searched.
async fn keep_searching(site: &Site, urgency: Urgency) {
    let gather = match urgency {
        Urgency::Soon => READS_GATHER,
        Urgency::Now => Duration::ZERO,
    };
    loop {
        let batch = site.search_queue(urgency).next_batch(gather).await;
        let outcome = search(site, search_query(site, &batch, urgency)).await;
        debug!(site = %site.state.name, requests = batch.len(), ?outcome, "a site was searched");
        for waiter in batch {
            let _ = waiter.reply.send(outcome);
        }
    }
}

/// For one id the site sends only the clusters that matter. For several it sends them all.
fn search_query(site: &Site, batch: &[Waiter], urgency: Urgency) -> ExportQuery {
    let mut query = ExportQuery {
        refresh: Some(urgency),
        ..ExportQuery::default()
    };
    for waiter in batch {
        match waiter.subject {
            Subject::Job(id) => query.job = Some(id),
            Subject::Application(id) => query.application = Some(id),
        }
    }
    if let Some(subject) = query.subject()
        && batch.iter().all(|waiter| waiter.subject == subject)
    {
        // Those that had it must say whether they still do.
        let holders = site.store.holders(subject).into_iter();
        let holders: BTreeSet<_> = holders
            .filter(|member| site.owns(member))
            .map(|member| member.name.clone())
            .collect();
        if holders.iter().map(encoded_length).sum::<usize>() <= LONGEST_NAMES {
            query.clusters = Some(site.own_names(&holders));
        }
    }
    query
}

async fn search(site: &Site, query: ExportQuery) -> SearchOutcome {
    if site.state.is_down() {
        return SearchOutcome::Incomplete;
    }
    let error = match site.fetch(query, Priority::Poll, REFRESH_TIMEOUT).await {
        Ok(listing) if listing.is_busy => return SearchOutcome::Busy,
        Ok(listing) if listing.is_incomplete => return SearchOutcome::Incomplete,
        Ok(_) => return SearchOutcome::Done,
        Err(error) => error,
    };
    debug!(site = %site.state.name, %error, "a search failed");
    if matches!(error, ListError::HubIsBusy(_) | ListError::SiteIsBusy) {
        return SearchOutcome::Busy;
    }
    // So that the next request does not wait for it too.
    site.set_down(&error);
    site.poll_now.notify_one();
    SearchOutcome::Incomplete
}
