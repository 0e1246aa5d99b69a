//! Walks the fleet once, keeps the rows of one page, and renders them.

use std::sync::{Arc, LazyLock};

use askama::Template;
use http::HeaderValue;
use tokio::task::coop::consume_budget;

use super::links::{Links, PAGE_SIZE, Pager, Show};
use super::panel::Timeline;
use super::rows::{ClusterRow, JobRow, note_on};
use super::search;
use super::time::since;
use crate::api::filter::Filter;
use crate::api::query::Query;
use crate::api::ranking::Ranking;
use crate::auth::Visitor;
use crate::fleet::{Verdict, View};
use crate::flink::wire::JobState;
use crate::flink::{ClusterName, JobId};
use crate::service::body::Response;
use crate::service::budget::{Payer, Resource};
use crate::service::html::{page, policy, render};
use crate::service::rejection::Rejection;

const STYLE: &str = include_str!("../../../templates/page.css");
const SCRIPT: &str = include_str!("../../../templates/fleet.js");
static POLICY: LazyLock<HeaderValue> =
    LazyLock::new(|| policy(SCRIPT, STYLE, "connect-src 'self'; form-action 'self'; "));

/// Beside the jobs, and above them.
const SIDE_CLUSTERS: usize = 20;
const TROUBLED_CLUSTERS: usize = 3;
const MEMORY_PER_ROW: usize = 256;

#[derive(Template)]
#[template(path = "fleet.html")]
struct FleetPage<'a> {
    visitor: Visitor,
    links: &'a Links<'a>,
    is_incomplete: bool,
    /// Each with the cause.
    sites_away: Vec<(&'a ClusterName, Arc<str>)>,
    totals: Totals,
    troubled: Vec<&'a ClusterRow<'a>>,
    clusters: Vec<&'a ClusterRow<'a>>,
    cluster_count: usize,
    jobs: Vec<JobRow<'a>>,
    pager: Option<Pager>,
    panel: Option<JobRow<'a>>,
    timeline: Option<Timeline>,
}

#[derive(Default)]
struct Totals {
    clusters: usize,
    troubled: usize,
    running: usize,
    sick: usize,
    unknown: usize,
}

struct Tile {
    key: &'static str,
    value: &'static str,
    count: usize,
    text: &'static str,
    tone: &'static str,
}

impl Totals {
    fn tiles(&self) -> Vec<Tile> {
        let tile = |key, value, count: usize, text, tone| Tile {
            key,
            value,
            count,
            text,
            tone: if count > 0 { tone } else { "" },
        };
        vec![
            tile(
                "health",
                "sick",
                self.sick,
                if self.sick == 1 {
                    "sick job"
                } else {
                    "sick jobs"
                },
                "bad",
            ),
            tile("health", "unknown", self.unknown, "unknown", "wary"),
            tile("state", "running", self.running, "running", ""),
            tile(
                "show",
                "trouble",
                self.troubled,
                if self.troubled == 1 {
                    "cluster in trouble"
                } else {
                    "clusters in trouble"
                },
                "bad",
            ),
            tile(
                "show",
                "clusters",
                self.clusters,
                if self.clusters == 1 {
                    "cluster"
                } else {
                    "clusters"
                },
                "",
            ),
        ]
    }
}

pub async fn respond(
    view: &View,
    filter: &Filter,
    query: &Query,
    visitor: Visitor,
    payer: &Arc<Payer>,
) -> Result<Response, Rejection> {
    let (links, words) = (Links::of(query)?, search::words(query.get("q"))?);
    let (shows_jobs, reach) = (links.show == Show::Jobs, links.page * PAGE_SIZE);
    let _rows = payer.charge(Resource::Memory, MEMORY_PER_ROW * (reach + SIDE_CLUSTERS))?;
    let all: Vec<_> = view
        .entries
        .iter()
        .map(|entry| ClusterRow {
            entry,
            status: entry.status(),
        })
        .collect();
    let is_filtered = ["state", "name", "health"]
        .iter()
        .any(|key| !query.get(key).is_empty());
    let shows_archive = !words.is_empty() || !query.get("name").is_empty() || all.len() == 1;
    let (opened, mut panel) = (JobId::parse(query.get("job")), None);

    let mut jobs = Ranking::new(if shows_jobs { reach } else { 0 });
    let mut clusters = Ranking::new(if shows_jobs { SIDE_CLUSTERS } else { reach });
    let (mut totals, mut troubled) = (
        Totals {
            clusters: all.len(),
            ..Totals::default()
        },
        Vec::new(),
    );
    for cluster in &all {
        consume_budget().await;
        let left: Vec<_> = words
            .iter()
            .filter(|word| !word.finds_cluster(cluster))
            .collect();
        let (found_before, sick_before) = (jobs.count(), totals.sick);
        for job in if shows_archive {
            &cluster.status.jobs[..]
        } else {
            cluster.status.current_jobs()
        } {
            consume_budget().await;
            let row = JobRow {
                cluster,
                listed: cluster.status.listed(job),
            };
            totals.running += usize::from(row.listed.state == JobState::Running);
            totals.sick += usize::from(row.listed.health.verdict == Verdict::Sick);
            totals.unknown += usize::from(row.listed.health.verdict == Verdict::Unknown);
            if opened == Some(job.jid)
                && query.get("on") == cluster.name()
                && (panel.is_none() || row.is_live())
            {
                panel = Some(JobRow {
                    cluster,
                    listed: cluster.status.listed(job),
                });
            }
            let name = if left.is_empty() {
                String::new()
            } else {
                job.name.to_lowercase()
            };
            if filter.takes_job(&row.listed) && left.iter().all(|word| word.finds_job(&row, &name))
            {
                jobs.offer(links.sort.of_job(&row), row);
            }
        }
        let is_troubled = cluster.is_in_trouble();
        totals.troubled += usize::from(is_troubled);
        let is_found = jobs.count() > found_before || left.is_empty() && !is_filtered;
        if is_found && (is_troubled || links.show != Show::TroubledClusters) {
            clusters.offer(
                links.sort.of_cluster(cluster, totals.sick - sick_before),
                cluster,
            );
            troubled.extend(
                (is_troubled && shows_jobs && troubled.len() < TROUBLED_CLUSTERS)
                    .then_some(cluster),
            );
        }
    }

    let count = if shows_jobs {
        jobs.count()
    } else {
        clusters.count()
    };
    let skipped = (links.page_of(count) - 1) * PAGE_SIZE;
    let html = render(&FleetPage {
        visitor,
        links: &links,
        is_incomplete: view.is_incomplete,
        sites_away: view
            .sites
            .iter()
            .filter_map(|site| Some((&site.name, site.error()?)))
            .collect(),
        totals,
        troubled,
        cluster_count: clusters.count(),
        clusters: clusters
            .into_rows()
            .into_iter()
            .skip(if shows_jobs { 0 } else { skipped })
            .collect(),
        jobs: jobs.into_rows().into_iter().skip(skipped).collect(),
        pager: links.pager(count),
        timeline: panel
            .as_ref()
            .and_then(JobRow::facts)
            .and_then(Timeline::of),
        panel,
    });
    Ok(page(
        payer
            .charge(Resource::Memory, html.capacity())?
            .attach_to(html),
        &POLICY,
    ))
}

/// For the templates, which pass a field by reference.
fn ago(time: &i64) -> String {
    format!("{} ago", since(*time))
}
