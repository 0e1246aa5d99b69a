//! Reads one of Flink's JSON routes. Errors never repeat the cluster's own text.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use crate::clusters::registry::Cluster;
use crate::upstream::Fetcher;

pub(super) const TIMEOUT: Duration = Duration::from_secs(5);

/// `None` if the cluster has no such route.
pub(super) async fn poll<T: DeserializeOwned + Send + 'static>(
    fetcher: Fetcher,
    cluster: &Arc<Cluster>,
    path: &str,
) -> Result<Option<T>, String> {
    match fetcher
        .poll(cluster, path, TIMEOUT)
        .await
        .map_err(|failure| failure.to_string())?
    {
        (StatusCode::OK, body) => parse(body)
            .await
            .map(Some)
            .ok_or_else(|| "its response is not a Flink job list; check its URL".into()),
        (StatusCode::NOT_FOUND, _) => Ok(None),
        (status, _) => Err(not_flink(status)),
    }
}

/// Large bodies go to the helper thread, one at a time, so that probes and the other polls are not held up.
pub(super) async fn parse<T: DeserializeOwned + Send + 'static>(body: Bytes) -> Option<T> {
    const SMALL: usize = 64 * 1024;
    static TURN: Semaphore = Semaphore::const_new(1);
    let is_small = body.len() <= SMALL;
    let parse = move || serde_json::from_str(&String::from_utf8_lossy(&body)).ok();
    if is_small {
        return parse();
    }
    let _turn = TURN.acquire().await.ok()?;
    tokio::task::spawn_blocking(parse).await.ok()?
}

pub(super) fn not_flink(status: StatusCode) -> String {
    match status {
        StatusCode::MOVED_PERMANENTLY => {
            "it redirects, as Flink does on a TLS port; use https:// for this cluster".into()
        }
        StatusCode::SERVICE_UNAVAILABLE => {
            "it responded with 503, as Flink does while it elects a leader".into()
        }
        other => format!(
            "it responded with {} when asked for its jobs; check its URL and its log",
            other.as_u16()
        ),
    }
}
