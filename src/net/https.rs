//! One request to an identity provider or a collector, on a connection of its own. No redirect is followed.

use std::io;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures_util::future::{BoxFuture, Either, select};
use futures_util::{FutureExt, TryFutureExt};
use http::Uri;
use http::header::{ACCEPT, HOST, USER_AGENT};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use oauth2::{AsyncHttpClient, HttpRequest, HttpResponse};
use rustls::pki_types::ServerName;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::either::Either as Stream;
use tower::ServiceExt;

use crate::net::proxy;
use crate::net::tls::Connector;

/// For all the calls of one job together, and for the wait before them.
const TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_RESPONSE: usize = 512 * 1024;

pub async fn in_time<T>(calls: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(TIMEOUT, calls)
        .await
        .context("no response within 10 s")?
}

#[derive(Clone, Debug, PartialEq)]
pub struct Https(pub Connector);

impl Https {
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

    pub fn send(&self, request: HttpRequest) -> BoxFuture<'_, Result<HttpResponse>> {
        let url = request.uri().to_string();
        self.exchange(request)
            .map_err(|error| error.context(url))
            .boxed()
    }

    async fn exchange(&self, mut request: HttpRequest) -> Result<HttpResponse> {
        let url = request.uri().clone();
        let (host, authority) = url
            .host()
            .zip(url.authority())
            .context("the URL has no host")?;
        let tcp = connect(url.clone()).await?;
        let stream = if url.scheme_str() == Some("https") {
            let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())?;
            Stream::Left(
                self.0
                    .connector()
                    .connect(name, tcp)
                    .await
                    .context("TLS failed; see ca_file")?,
            )
        } else {
            Stream::Right(tcp)
        };
        *request.uri_mut() = url
            .path_and_query()
            .map_or("/", |target| target.as_str())
            .parse()?;
        request
            .headers_mut()
            .insert(HOST, authority.as_str().try_into()?);
        request
            .headers_mut()
            .insert(ACCEPT, "application/json".try_into()?);
        request
            .headers_mut()
            .insert(USER_AGENT, env!("CARGO_PKG_NAME").try_into()?);

        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let responding = pin!(async move {
            let (head, body) = sender
                .send_request(request.map(Full::<Bytes>::from))
                .await?
                .into_parts();
            let body = Limited::new(body, LARGEST_RESPONSE)
                .collect()
                .await
                .map_err(|error| anyhow!("{error}"))?;
            anyhow::Ok(HttpResponse::from_parts(head, body.to_bytes().into()))
        });
        match select(responding, Box::pin(connection)).await {
            Either::Left((response, _)) => response,
            Either::Right((_, responding)) => responding.await,
        }
    }
}

async fn connect(url: Uri) -> Result<TcpStream> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let stream = match proxy::from_environment(&url)? {
        None => tcp.oneshot(url).await?,
        Some(proxy) => {
            ensure!(
                proxy.uri().scheme_str() == Some("http"),
                "HTTPS_PROXY needs an http:// URL to reach this server"
            );
            proxy::tunnel(&proxy, tcp).oneshot(url).await?
        }
    };
    Ok(stream.into_inner())
}

impl<'c> AsyncHttpClient<'c> for Https {
    type Error = io::Error;
    type Future = BoxFuture<'c, io::Result<HttpResponse>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        self.send(request)
            .map_err(|error| io::Error::other(format!("{error:#}")))
            .boxed()
    }
}
