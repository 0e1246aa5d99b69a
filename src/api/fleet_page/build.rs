//! Walks the fleet once, keeps the rows of one page, and renders them.

use std::sync::{Arc, LazyLock};

use askama::Template;
use http::HeaderValue;
use tokio::task::coop::consume_budget;

use super::links::{Links, PAGE_SIZE, Pager, Show, parse_query};
use super::panel::Timeline;
use super::rows::{ClusterRow, JobRow, note_on};
use super::search::{self, Term};
use super::sort::SortKey;
use super::time::since;
use crate::api::filter::Filter;
use crate::api::ranking::Ranking;
use crate::auth::{Identity, Visitor};
use crate::fleet::{Fleet, Verdict};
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
const MEMORY_PER_ROW: usize = 512;

#[derive(Template)]
#[template(path = "fleet.html")]
struct FleetPage<'a> {
    visitor: Visitor,
    links: &'a Links<'a>,
    is_incomplete: bool,
    /// Each with the cause.
    sites_down: Vec<(&'a ClusterName, Arc<str>)>,
    site_warnings: Vec<(&'a ClusterName, &'static str)>,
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
        let word = |count, one, many| if count == 1 { one } else { many };
        let sick = word(self.sick, "sick job", "sick jobs");
        let troubled = word(self.troubled, "cluster in trouble", "clusters in trouble");
        let clusters = word(self.clusters, "cluster", "clusters");
        vec![
            tile("health", "sick", self.sick, sick, "bad"),
            tile("health", "unknown", self.unknown, "unknown", "wary"),
            tile("state", "running", self.running, "running", ""),
            tile("show", "trouble", self.troubled, troubled, "bad"),
            tile("show", "clusters", self.clusters, clusters, ""),
        ]
    }

    fn count_job(&mut self, row: &JobRow<'_>) {
        let verdict = row.listed.health.verdict;
        self.running += usize::from(row.listed.state == JobState::Running);
        self.sick += usize::from(verdict == Verdict::Sick);
        self.unknown += usize::from(verdict == Verdict::Unknown);
    }
}

/// The totals, and the rows up to the end of the page that is shown.
struct Selection<'a> {
    links: &'a Links<'a>,
    filter: &'a Filter,
    terms: Vec<Term>,
    shows_archive: bool,
    totals: Totals,
    jobs: Ranking<SortKey<'a>, JobRow<'a>>,
    clusters: Ranking<SortKey<'a>, &'a ClusterRow<'a>>,
    troubled: Vec<&'a ClusterRow<'a>>,
}

impl<'a> Selection<'a> {
    fn new(
        links: &'a Links<'a>,
        filter: &'a Filter,
        cluster_count: usize,
    ) -> Result<Self, Rejection> {
        let terms = search::terms(links.query.get("q"))?;
        let is_searching = !terms.is_empty() || !links.query.get("name").is_empty();
        let rows = links.page * PAGE_SIZE;
        let shows_jobs = links.show == Show::Jobs;
        Ok(Self {
            links,
            filter,
            terms,
            shows_archive: is_searching || cluster_count == 1,
            totals: Totals::default(),
            jobs: Ranking::new(if shows_jobs { rows } else { 0 }),
            clusters: Ranking::new(if shows_jobs { SIDE_CLUSTERS } else { rows }),
            troubled: Vec::new(),
        })
    }

    async fn add(&mut self, cluster: &'a ClusterRow<'a>) {
        // A term that matches the cluster need not match its jobs.
        let terms = self.terms.iter();
        let job_terms: Vec<_> = terms.filter(|term| !term.finds_cluster(cluster)).collect();
        let jobs = if self.shows_archive {
            &cluster.status.jobs
        } else {
            cluster.status.current_jobs()
        };
        let found_before = self.jobs.count();
        let sick_before = self.totals.sick;
        for job in jobs {
            consume_budget().await;
            let listed = cluster.status.listed(job);
            let row = JobRow { cluster, listed };
            self.totals.count_job(&row);
            if self.filter.takes_job(&row.listed) && search::finds_job(&job_terms, &row) {
                self.jobs.offer(self.links.job_sort.of_job(&row), row);
            }
        }

        let is_troubled = cluster.is_in_trouble();
        self.totals.clusters += 1;
        self.totals.troubled += usize::from(is_troubled);
        let matches_itself = job_terms.is_empty() && !self.filter.is_for_jobs();
        let is_found = matches_itself || self.jobs.count() > found_before;
        if !is_found || self.links.show == Show::TroubledClusters && !is_troubled {
            return;
        }
        let sick_jobs = self.totals.sick - sick_before;
        let key = self.links.cluster_sort.of_cluster(cluster, sick_jobs);
        self.clusters.offer(key, cluster);
        if is_troubled && self.links.show == Show::Jobs && self.troubled.len() < TROUBLED_CLUSTERS {
            self.troubled.push(cluster);
        }
    }
}

/// Of two runs with the id, the live one.
fn job_in<'a>(cluster: &'a ClusterRow<'a>, id: JobId) -> Option<JobRow<'a>> {
    let runs = cluster.status.jobs.iter().filter(|job| job.jid == id);
    let job = runs.min_by_key(|job| !job.state.is_live())?;
    let listed = cluster.status.listed_in_full(job);
    Some(JobRow { cluster, listed })
}

pub async fn respond(
    fleet: &Fleet,
    identity: &Identity,
    payer: &Arc<Payer>,
    query: Option<&str>,
) -> Result<Response, Rejection> {
    let query = parse_query(query)?;
    let filter = Filter::of(&query)?;
    let links = Links::of(&query)?;
    let on = query.get("on");
    let open_job = JobId::parse(query.get("open")).filter(|_| identity.sees(on));
    if let Some(job) = open_job {
        fleet.fetch_details(on, job).await;
    }
    // The panel stays, whatever the filters leave in the lists.
    let is_open = |cluster: &str| open_job.is_some() && cluster == on;
    let is_listed = |cluster: &str| identity.sees(cluster) && filter.takes_cluster(cluster);
    let wanted = |cluster: &str| is_listed(cluster) || is_open(cluster);
    let view = fleet.view(wanted, payer).await?;

    let most_rows = links.page * PAGE_SIZE + SIDE_CLUSTERS;
    let _rows = payer.charge(Resource::Memory, MEMORY_PER_ROW * most_rows)?;
    let all: Vec<_> = view.entries.iter().map(ClusterRow::of).collect();
    let listed = || all.iter().filter(|row| filter.takes_cluster(row.name()));
    let mut selection = Selection::new(&links, &filter, listed().count())?;
    for cluster in listed() {
        consume_budget().await;
        selection.add(cluster).await;
    }

    let open_cluster = all.iter().find(|row| is_open(row.name()));
    let panel = open_cluster.and_then(|cluster| job_in(cluster, open_job?));
    let summary = panel.as_ref().and_then(JobRow::summary);
    let timeline = summary.and_then(Timeline::of);
    let shows_jobs = links.show == Show::Jobs;
    let cluster_count = selection.clusters.count();
    let row_count = if shows_jobs {
        selection.jobs.count()
    } else {
        cluster_count
    };
    let skipped = (links.page_of(row_count) - 1) * PAGE_SIZE;
    let skipped_clusters = if shows_jobs { 0 } else { skipped };
    let sites = || view.sites.iter();
    let html = render(&FleetPage {
        visitor: identity.as_visitor(""),
        links: &links,
        is_incomplete: view.is_incomplete,
        sites_down: sites()
            .filter_map(|site| Some((&site.name, site.error()?)))
            .collect(),
        site_warnings: sites()
            .filter_map(|site| Some((&site.name, site.warning()?)))
            .collect(),
        totals: selection.totals,
        troubled: selection.troubled,
        cluster_count,
        clusters: selection.clusters.into_rows_from(skipped_clusters),
        jobs: selection.jobs.into_rows_from(skipped),
        pager: links.pager(row_count),
        timeline,
        panel,
    });
    let charge = payer.charge(Resource::Memory, html.capacity())?;
    Ok(page(charge.attach_to(html), &POLICY))
}

/// For the templates, which pass a field by reference.
fn ago(time: &i64) -> String {
    format!("{} ago", since(*time))
}
