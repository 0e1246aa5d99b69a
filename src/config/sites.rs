//! The keys of the `sites` section: other gateways, whose clusters this one serves too.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::address::ClusterUrl;
use super::tls::UpstreamTls;
use super::units::Freeze;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SiteEntry {
    /// The other gateway's address, with http:// or https://. It may have a path.
    pub url: ClusterUrl,
    /// A token that the other gateway knows. Its grants there limit what anyone can do through this
    /// one.
    pub token_file: Option<PathBuf>,
    /// Refuse deploys, cancels, stops and rescales on all of its clusters, and give this reason.
    pub frozen: Option<Freeze>,
    #[serde(default)]
    pub tls: UpstreamTls,
}
