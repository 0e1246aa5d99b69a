//! The view that the page's URL holds, and links to other views. All are relative, so any
//! sub-path works.

use super::sort::Sort;
use crate::api::filter::{CLUSTER_KEYS, JOB_KEYS};
use crate::api::query::{Query, bad_query};
use crate::service::rejection::Rejection;

/// Beside the filters of the lists.
const OWN_FILTERS: &[&str] = &["q", "show"];
const LAYOUT: &[&str] = &["sort", "cluster-sort", "page", "open", "on"];
pub const PAGE_SIZE: usize = 50;
const LAST_PAGE: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum Show {
    Jobs,
    Problems,
    Clusters,
    TroubledClusters,
}

pub struct Links<'a> {
    pub query: &'a Query,
    pub show: Show,
    pub job_sort: Sort,
    pub cluster_sort: Sort,
    /// From 1.
    pub page: usize,
}

pub struct Link {
    pub text: String,
    pub href: String,
}

pub struct Pager {
    pub text: String,
    pub previous: Option<String>,
    pub next: Option<String>,
}

/// A link from outside opens a panel with `job=ID&on=CLUSTER`. The page's own links say `open=ID`,
/// which leaves `job` free to be the filter that it is in the lists.
pub fn parse_query(query: Option<&str>) -> Result<Query, Rejection> {
    let query = Query::parse(query, &[JOB_KEYS, OWN_FILTERS, LAYOUT].concat())?;
    let job_is_to_open = !query.get("on").is_empty() && query.get("open").is_empty();
    Ok(if job_is_to_open {
        query.with_key_renamed("job", "open")
    } else {
        query
    })
}

impl<'a> Links<'a> {
    pub fn of(query: &'a Query) -> Result<Self, Rejection> {
        let show = match query.get("show") {
            "" => Show::Jobs,
            "problems" => Show::Problems,
            "clusters" => Show::Clusters,
            "trouble" => Show::TroubledClusters,
            _ => return Err(bad_query("show is problems, clusters or trouble".into())),
        };
        let page = match query.get("page") {
            "" => 1,
            page => (page
                .parse()
                .ok()
                .filter(|page| (1..=LAST_PAGE).contains(page)))
            .ok_or_else(|| bad_query(format!("page is a number from 1 to {LAST_PAGE}")))?,
        };
        // Where the clusters are the only table, `sort` is theirs too.
        let cluster_order = match query.get("cluster-sort") {
            "" if show != Show::Jobs => query.get("sort"),
            order => order,
        };
        Ok(Self {
            query,
            show,
            job_sort: Sort::parse("sort", query.get("sort"))?,
            cluster_sort: Sort::parse("cluster-sort", cluster_order)?,
            page,
        })
    }

    /// Each filter that is on, with the link that takes it off.
    pub fn filters(&self) -> Vec<Link> {
        let link = |(key, value): (&str, &str)| Link {
            text: format!("{}: {value}", if key == "q" { "search" } else { key }),
            href: self.query.link_with(&[(key, ""), ("page", "")]),
        };
        self.query
            .pairs()
            .filter(|(key, _)| !LAYOUT.contains(key))
            .map(link)
            .collect()
    }

    /// What a search keeps of the view.
    pub fn kept_by_search(&self) -> Vec<(&str, &str)> {
        self.query
            .pairs()
            .filter(|(key, _)| !matches!(*key, "q" | "page"))
            .collect()
    }

    pub fn chooses_clusters(&self) -> bool {
        let mut pairs = self.query.pairs();
        pairs.any(|(key, _)| CLUSTER_KEYS.contains(&key))
    }

    /// To one filter in place of all but those that choose clusters, which the totals follow too.
    pub fn only(&self, key: &str, value: &str) -> String {
        let pairs = self.query.pairs();
        let kept = pairs.filter(|(key, _)| CLUSTER_KEYS.contains(key));
        Query::default().link_with(&kept.chain([(key, value)]).collect::<Vec<_>>())
    }

    pub fn is_on(&self, key: &str, value: &str) -> bool {
        self.query.get(key).eq_ignore_ascii_case(value)
    }

    pub fn narrowed(&self, key: &str, value: &str) -> String {
        self.query.link_with(&[(key, value), ("page", "")])
    }

    pub fn sorted(&self, sort: &Sort, column: &str) -> String {
        self.narrowed(sort.parameter, &sort.after_click_on(column))
    }

    pub fn panel(&self, cluster: &str, job: &str) -> String {
        self.query.link_with(&[("open", job), ("on", cluster)])
    }

    /// In the whole fleet, whatever filters are on.
    pub fn search_for_open_job(&self) -> String {
        Query::default().link_with(&[("q", self.query.get("open"))])
    }

    /// The page that is shown: a list may have shrunk since the link to it was made.
    pub fn page_of(&self, count: usize) -> usize {
        self.page.min(count.div_ceil(PAGE_SIZE)).max(1)
    }

    pub fn pager(&self, count: usize) -> Option<Pager> {
        let page = self.page_of(count);
        let link = |page: usize| self.query.link_with(&[("page", &page.to_string())]);
        (count > PAGE_SIZE).then(|| Pager {
            text: format!(
                "{}–{} of {count}",
                (page - 1) * PAGE_SIZE + 1,
                count.min(page * PAGE_SIZE)
            ),
            previous: (page > 1).then(|| link(page - 1)),
            next: (page * PAGE_SIZE < count && page < LAST_PAGE).then(|| link(page + 1)),
        })
    }
}
