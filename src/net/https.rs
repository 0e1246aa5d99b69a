//! The HTTP client for identity providers and the collector of spans.
//!
//! It follows no redirect, and repeats a request only if no byte of it was written: a refresh token
//! that is sent twice may end the user's session.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use http::header::{ACCEPT, USER_AGENT};
use http::{HeaderValue, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tower::util::BoxCloneSyncService;
use tower::{ServiceExt, service_fn};
use tracing::debug;

use super::proxy;
use super::tls::Connector;

const TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_RESPONSE: usize = 512 * 1024;
/// Under the 5 s after which Node and Apache close a connection. A request that meets such a close
/// fails, since it may have been received.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const IDLE_PER_HOST: usize = 4;

type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;

/// Gives all the calls of one task, such as a sign-in, one deadline together.
pub async fn in_time<T>(calls: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(TIMEOUT, calls)
        .await
        .context("no response within 10 s")?
}

/// Clones share their connections. Those are tasks on the runtime that opened them.
#[derive(Clone, Debug)]
pub struct Https {
    tls: Connector,
    client: Client<BoxCloneSyncService<Uri, Stream, anyhow::Error>, Full<Bytes>>,
}

/// Equal when they trust the same certificates.
impl PartialEq for Https {
    fn eq(&self, other: &Self) -> bool {
        self.tls == other.tls
    }
}

impl Https {
    pub fn new(tls: Connector) -> Self {
        let for_connections = tls.clone();
        // The pool may go on connecting after the caller has left, so this has its own deadline.
        let connector = service_fn(move |url| in_time(connect(url, for_connections.clone())));
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(IDLE_PER_HOST)
            .build(BoxCloneSyncService::new(connector));
        Self { tls, client }
    }

    pub async fn get<T: DeserializeOwned>(&self, url: &str) -> Result<T> {
        let response = self.send(http::Request::get(url).body(Vec::new())?).await?;
        ensure!(
            response.status().is_success(),
            "{url} responded with {}",
            response.status()
        );
        serde_json::from_slice(response.body())
            .with_context(|| format!("{url} did not give the expected JSON"))
    }

    pub fn send(
        &self,
        request: http::Request<Vec<u8>>,
    ) -> BoxFuture<'_, Result<http::Response<Vec<u8>>>> {
        let url = request.uri().to_string();
        self.exchange(request)
            .map_err(|error| error.context(url))
            .boxed()
    }

    async fn exchange(
        &self,
        mut request: http::Request<Vec<u8>>,
    ) -> Result<http::Response<Vec<u8>>> {
        let url = request.uri().clone();
        let headers = request.headers_mut();
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        headers.insert(USER_AGENT, HeaderValue::from_static(env!("CARGO_PKG_NAME")));
        let response = self.client.request(request.map(Full::from)).await?;
        let (head, body) = response.into_parts();
        // Without the query, which may hold a secret.
        debug!(
            host = url.host(),
            path = url.path(),
            status = head.status.as_u16(),
            "a provider or collector responded"
        );
        let body = Limited::new(body, LARGEST_RESPONSE)
            .collect()
            .await
            .map_err(anyhow::Error::from_boxed)?;
        Ok(http::Response::from_parts(head, body.to_bytes().into()))
    }
}

async fn connect(url: Uri, tls: Connector) -> Result<Stream> {
    let connector = HttpsConnector::from((service_fn(connect_tcp), tls.config()));
    connector.oneshot(url).await.map_err(|error| {
        // hyper-rustls reports the handshake as an `io::Error`, and passes on those of TCP.
        if error.is::<io::Error>() {
            anyhow!(error).context("TLS failed; see ca_file")
        } else {
            anyhow!(error)
        }
    })
}

async fn connect_tcp(url: Uri) -> Result<TokioIo<TcpStream>> {
    let tcp = proxy::tcp_connector();
    let Some(proxy) = proxy::from_environment(&url)? else {
        return Ok(tcp.oneshot(url).await?);
    };
    ensure!(
        proxy.uri().scheme_str() == Some("http"),
        "HTTPS_PROXY needs an http:// URL to reach this server"
    );
    Ok(proxy::tunnel(&proxy, tcp).oneshot(url).await?)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;
    use crate::config::Files;

    /// Each request's connection, by number, and its first line.
    type Seen = Arc<Mutex<Vec<String>>>;

    /// Takes requests without a body, and hangs up on one for `/drop`.
    async fn serve(listener: TcpListener, seen: Seen) {
        for connection in 1.. {
            let (stream, _) = listener.accept().await.unwrap();
            let mut lines = BufReader::new(stream).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                if let Some(request) = line.strip_suffix(" HTTP/1.1") {
                    seen.lock().push(format!("{connection} {request}"));
                }
                if line.contains("/drop") {
                    break;
                }
                if line.is_empty() {
                    let response = b"HTTP/1.1 200 OK\r\ncontent-length: 1\r\n\r\n7";
                    lines.get_mut().write_all(response).await.unwrap();
                }
            }
        }
    }

    fn client() -> Https {
        Https::new(Connector::trusting(None, &mut Files::default()).unwrap())
    }

    #[tokio::test]
    async fn a_connection_is_reused_and_a_post_that_may_have_arrived_is_not_repeated() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base = format!("http://{}", listener.local_addr().unwrap());
        let seen = Seen::default();
        tokio::spawn(serve(listener, seen.clone()));
        let https = client();

        assert_eq!(https.get::<u8>(&format!("{base}/a")).await.unwrap(), 7);
        let post = http::Request::post(format!("{base}/drop")).body(Vec::new());
        assert!(https.send(post.unwrap()).await.is_err());
        assert_eq!(https.get::<u8>(&format!("{base}/b")).await.unwrap(), 7);
        assert_eq!(*seen.lock(), ["1 GET /a", "1 POST /drop", "2 GET /b"]);
    }

    #[tokio::test]
    async fn only_a_failed_handshake_is_blamed_on_tls() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let error = async || format!("{:#}", client().get::<u8>(&url).await.unwrap_err());

        let hang_up = async move { drop(listener.accept().await) };
        let (handshake, ()) = tokio::join!(error(), hang_up);
        assert!(handshake.contains("see ca_file"), "{handshake}");
        let refused = error().await;
        assert!(
            refused.contains("refused") && !refused.contains("TLS"),
            "{refused}"
        );
    }
}
