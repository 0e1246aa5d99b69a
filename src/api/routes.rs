//! The routes that the gateway serves itself.

use std::sync::Arc;

use http::{Method, StatusCode};

use super::filter::Filter;
use super::lists::List;
use super::query::Query;
use super::{export, fleet_page};
use crate::auth::Identity;
use crate::fleet::Fleet;
use crate::flink::JobId;
use crate::service::body::{self, Response};
use crate::service::budget::Payer;
use crate::service::rejection::Rejection;

const OPENAPI: &str = include_str!("../../docs/openapi.json");
const JOB_FILTERS: &[&str] = &["cluster", "state", "name", "health"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OwnRoute {
    Page,
    Clusters,
    JobDetails,
    JobIds,
    Overview,
    Export,
    OpenApi,
    /// Browsers ask for it unbidden.
    Icon,
}

impl OwnRoute {
    pub const ALL: [(&str, Self); 8] = [
        ("/", Self::Page),
        ("/clusters", Self::Clusters),
        ("/jobs/overview", Self::JobDetails),
        ("/jobs", Self::JobIds),
        ("/overview", Self::Overview),
        ("/export", Self::Export),
        ("/openapi.json", Self::OpenApi),
        ("/favicon.ico", Self::Icon),
    ];

    pub fn of(method: &Method, path: &str) -> Option<Self> {
        let path = path.trim_matches('/');
        let path = path.strip_prefix("v1/").unwrap_or(path);
        let (_, route) = Self::ALL
            .into_iter()
            .find(|(known, _)| known[1..] == *path)?;
        matches!(*method, Method::GET | Method::HEAD).then_some(route)
    }

    pub async fn respond(
        self,
        fleet: &Fleet,
        identity: &Identity,
        payer: &Arc<Payer>,
        base_path: &str,
        query: Option<&str>,
    ) -> Result<Response, Rejection> {
        let (keys, list): (&[_], _) = match self {
            Self::Icon => return Ok(body::response(StatusCode::NO_CONTENT, "image/x-icon", "")),
            Self::OpenApi => return Ok(body::response(StatusCode::OK, body::JSON, OPENAPI)),
            Self::Export => return export::respond(fleet, identity, payer, query).await,
            Self::Page => (fleet_page::KEYS, None),
            Self::Clusters => (&["cluster"], Some(List::Clusters)),
            Self::JobDetails => (JOB_FILTERS, Some(List::JobDetails)),
            Self::JobIds => (JOB_FILTERS, Some(List::JobIds)),
            Self::Overview => (JOB_FILTERS, Some(List::Overview)),
        };
        let query = Query::parse(query, keys)?;
        let filter = Filter::of(&query)?;
        if let Some(job) = JobId::parse(query.get("job")).filter(|_| identity.sees(query.get("on")))
        {
            fleet.fetch_details(query.get("on"), job).await;
        }
        let view = fleet
            .view(
                |cluster| identity.sees(cluster) && filter.takes_cluster(cluster),
                payer,
            )
            .await?;
        match list {
            Some(list) => Ok(list.respond(view, filter, base_path, payer).await?),
            None => {
                fleet_page::respond(&view, &filter, &query, identity.as_visitor(""), payer).await
            }
        }
    }
}
