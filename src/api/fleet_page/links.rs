//! The view that the page's URL holds, and links to other views. All are relative, so any
//! sub-path works.

use super::sort::Sort;
use crate::api::query::{Query, bad_query};
use crate::service::rejection::Rejection;

pub const KEYS: &[&str] = &[
    "cluster", "state", "name", "health", "q", "show", "sort", "page", "job", "on",
];
const FILTERS: [&str; 6] = ["cluster", "state", "name", "health", "q", "show"];
pub const PAGE_SIZE: usize = 50;
const LAST_PAGE: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum Show {
    Jobs,
    Clusters,
    TroubledClusters,
}

pub struct Links<'a> {
    pub query: &'a Query,
    pub show: Show,
    pub sort: Sort,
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

impl<'a> Links<'a> {
    pub fn of(query: &'a Query) -> Result<Self, Rejection> {
        let show = match query.get("show") {
            "" => Show::Jobs,
            "clusters" => Show::Clusters,
            "trouble" => Show::TroubledClusters,
            _ => return Err(bad_query("show is clusters or trouble".into())),
        };
        let page = match query.get("page") {
            "" => 1,
            page => (page
                .parse()
                .ok()
                .filter(|page| (1..=LAST_PAGE).contains(page)))
            .ok_or_else(|| bad_query(format!("page is a number from 1 to {LAST_PAGE}")))?,
        };
        Ok(Self {
            query,
            show,
            sort: Sort::parse(query.get("sort"))?,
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
            .filter(|(key, _)| FILTERS.contains(key))
            .map(link)
            .collect()
    }

    /// What a search keeps of the view.
    pub fn kept_by_search(&self) -> Vec<(&str, &str)> {
        self.query
            .pairs()
            .filter(|(key, _)| !matches!(*key, "q" | "page" | "job" | "on"))
            .collect()
    }

    /// To one filter in place of all but `cluster`, which the totals follow too.
    pub fn only(&self, key: &str, value: &str) -> String {
        Query::default().link_with(&[("cluster", self.query.get("cluster")), (key, value)])
    }

    pub fn is_on(&self, key: &str, value: &str) -> bool {
        self.query.get(key).eq_ignore_ascii_case(value)
    }

    pub fn narrowed(&self, key: &str, value: &str) -> String {
        self.query.link_with(&[(key, value), ("page", "")])
    }

    /// A second click reverses the order.
    pub fn sorted(&self, column: &str) -> String {
        self.narrowed(
            "sort",
            &format!(
                "{}{column}",
                if self.is_on("sort", column) { "-" } else { "" }
            ),
        )
    }

    pub fn aria_sort(&self, column: &str) -> &'static str {
        match self.query.get("sort").trim_start_matches('-') == column {
            true if self.sort.is_descending() => "descending",
            true => "ascending",
            false => "none",
        }
    }

    pub fn panel(&self, cluster: &str, job: &str) -> String {
        self.query.link_with(&[("job", job), ("on", cluster)])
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
