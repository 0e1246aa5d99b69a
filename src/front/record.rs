//! How far a request got, for the layers that speak of it afterwards: the logs, the metrics and
//! the error page. A request can end anywhere, so every part is optional. No decision about access
//! reads this.

use std::sync::Arc;

use http::HeaderValue;

use super::target::{Route, Target};
use crate::auth::Identity;
use crate::clusters::registry::Cluster;
use crate::upstream::Call;

#[derive(Default)]
pub(super) struct Record {
    pub request_id: Option<HeaderValue>,
    pub route: Option<Arc<Route>>,
    pub identity: Option<Arc<Identity>>,
    /// `Set-Cookie` lines, which must reach the browser whatever the outcome.
    pub cookies: Vec<HeaderValue>,
    /// The cluster that has the id in the path.
    pub located: Option<Arc<Cluster>>,
    pub call: Option<Arc<Call>>,
}

impl Record {
    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        match &self.route.as_ref()?.target {
            Target::Cluster(cluster) => Some(cluster),
            _ => self.located.as_ref(),
        }
    }
}
