//! Kubernetes: the one way to the API server, and the discovery of clusters through it.

mod api_server;
pub mod discovery;

use anyhow::Result;
use kube::Client;

pub use api_server::ApiServer;

pub async fn client() -> Result<Client> {
    Ok(ApiServer::get().await?.client())
}

pub fn is_refusal(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 403)
}

pub fn is_in_a_pod() -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}
