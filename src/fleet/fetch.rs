//! Reads one of Flink's JSON routes. Errors never repeat the cluster's own text.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, oneshot};

use crate::clusters::registry::Cluster;
use crate::upstream::Fetcher;

/// For a connection, and again for the response's head and for its body.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);

/// `None` if the cluster has no such route.
pub(super) async fn poll<T: DeserializeOwned + Send + 'static>(
    fetcher: Fetcher,
    cluster: &Arc<Cluster>,
    path: &str,
) -> Result<Option<T>, String> {
    let fetched = fetcher.poll(cluster, path, TIMEOUT).await;
    match fetched.map_err(|failure| failure.to_string())? {
        (StatusCode::OK, body) => match parse(body).await {
            Some(value) => Ok(Some(value)),
            None => Err("its response is not a Flink job list; check its URL".into()),
        },
        (StatusCode::NOT_FOUND, _) => Ok(None),
        (status, _) => Err(explain_status(status)),
    }
}

/// A large body gets a thread of its own, so that it neither holds up probes and other polls nor
/// waits behind unrelated work. Large bodies take turns, which bounds their memory and CPU.
pub(super) async fn parse<T: DeserializeOwned + Send + 'static>(body: Bytes) -> Option<T> {
    const SMALL: usize = 64 * 1024;
    static TURN: Semaphore = Semaphore::const_new(1);
    let parse = |body: Bytes| serde_json::from_str(&String::from_utf8_lossy(&body)).ok();
    if body.len() <= SMALL {
        return parse(body);
    }
    let turn = TURN.acquire().await.ok()?;
    let (sender, receiver) = oneshot::channel();
    let thread = thread::Builder::new().name("parse".into());
    let parsing = move || {
        let _ = sender.send(parse(body));
        drop(turn);
    };
    thread.spawn(parsing).ok()?;
    receiver.await.ok()?
}

pub(super) fn explain_status(status: StatusCode) -> String {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_body_is_parsed_while_the_blocking_thread_is_taken() {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .max_blocking_threads(1)
            .enable_time()
            .build()
            .unwrap();
        let (release, held) = std::sync::mpsc::channel::<()>();
        runtime.spawn_blocking(move || held.recv());
        let body = serde_json::to_vec(&vec![0; 100_000]).unwrap();
        let parsing = async { tokio::time::timeout(6 * TIMEOUT, parse(body.into())).await };
        let parsed: Result<Option<Vec<u8>>, _> = runtime.block_on(parsing);
        drop(release);
        assert_eq!(parsed.unwrap().unwrap().len(), 100_000);
    }
}
