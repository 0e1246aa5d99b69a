//! The one Kubernetes client, shared by discovery and token reviews.

use anyhow::{Context, Result};
use kube::Client;
use tokio::sync::OnceCell;

/// Call this on the control thread, where the client's own tasks then run.
pub async fn client() -> Result<Client> {
    static CLIENT: OnceCell<Client> = OnceCell::const_new();
    let client = CLIENT.get_or_try_init(Client::try_default).await;
    client.cloned().context("no way to reach Kubernetes; run in a pod with a ServiceAccount, or set KUBECONFIG")
}

pub fn is_refusal(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 403)
}
