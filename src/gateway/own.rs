//! The routes that the gateway answers itself.

use http::{Method, Response, StatusCode};

use crate::api::{self, Filter};
use crate::auth::Identity;
use crate::body::{self, Body};
use crate::fleet::Fleet;
use crate::rejection::Rejection;
use crate::ui;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OwnRoute {
    Page,
    Clusters,
    JobDetails,
    JobIds,
    Overview,
    OpenApi,
    /// Browsers ask for it unbidden.
    Icon,
}

impl OwnRoute {
    pub const ALL: [(&str, Self); 7] = [
        ("/", Self::Page),
        ("/clusters", Self::Clusters),
        ("/jobs/overview", Self::JobDetails),
        ("/jobs", Self::JobIds),
        ("/overview", Self::Overview),
        ("/openapi.json", Self::OpenApi),
        ("/favicon.ico", Self::Icon),
    ];

    pub(super) fn of(method: &Method, path: &str) -> Option<Self> {
        let path = path.trim_matches('/');
        let path = path.strip_prefix("v1/").unwrap_or(path);
        let (_, route) = Self::ALL.into_iter().find(|(known, _)| known[1..] == *path)?;
        matches!(*method, Method::GET | Method::HEAD).then_some(route)
    }

    pub(super) async fn answer(
        self,
        fleet: &Fleet,
        identity: &Identity,
        query: Option<&str>,
    ) -> Result<Response<Body>, Rejection> {
        let filter = Filter::parse(query)?;
        let view = || fleet.view(|cluster| identity.sees(cluster) && filter.takes_cluster(cluster));
        let json = match self {
            Self::Page => return Ok(ui::fleet_page(&view().await, &filter)),
            Self::Icon => return Ok(body::response(StatusCode::NO_CONTENT, "image/x-icon", "")),
            Self::Clusters => api::clusters(&view().await),
            Self::JobDetails => api::job_details(&view().await, &filter),
            Self::JobIds => api::job_ids(&view().await, &filter),
            Self::Overview => api::overview(&view().await, &filter),
            Self::OpenApi => api::OPENAPI.into(),
        };
        Ok(body::response(StatusCode::OK, body::JSON, json))
    }
}
