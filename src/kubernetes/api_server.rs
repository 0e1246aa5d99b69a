//! Connections to the API server, and the credentials for it, which are renewed when it refuses them.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, ptr};

use anyhow::{Context, Result};
use arc_swap::ArcSwap;
use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode, Uri};
use http_body_util::Empty;
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::middleware::BaseUriLayer;
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt, service_fn};
use tracing::warn;

use crate::net::proxy::{self, Dialer, Stream};

/// An exec plugin may open a browser, so it is not run for each refused request.
const RENEWALS_APART: Duration = Duration::from_secs(10);

const KEPT_FOR: Duration = Duration::from_secs(3);

pub struct ApiServer {
    pub url: Uri,
    /// That of the kubeconfig's context.
    pub namespace: String,
    access: ArcSwap<Connected>,
    renewed: Mutex<Option<Instant>>,
    control: Handle,
}

struct Connected {
    connector: Dialer,
    http: legacy::Client<Dialer, Body>,
    /// Gives back a request's headers with the credentials among them.
    sign: BoxCloneSyncService<Request<Empty<Bytes>>, HeaderMap, BoxError>,
    signed: tokio::sync::Mutex<Option<(Instant, HeaderMap)>>,
}

impl Connected {
    /// Blocks while the kubeconfig's exec plugin runs.
    fn new(mut config: Config) -> Result<Self> {
        let auth = config.auth_layer()?;
        // A plugin that gives a token need not be asked for a certificate too.
        config.auth_info.exec.take_if(|_| auth.is_some());
        let reflect = async |request: Request<Empty<Bytes>>| {
            Ok::<_, BoxError>(Response::new(request.into_parts().0.headers))
        };
        let sign = ServiceBuilder::new()
            .map_response(Response::into_body)
            .option_layer(auth)
            .layer(config.extra_headers_layer()?)
            .service_fn(reflect);
        let connector = proxy::connector(&config)?;
        let http = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build(connector.clone());
        Ok(Self {
            connector,
            http,
            sign: BoxCloneSyncService::new(sign),
            signed: None.into(),
        })
    }
}

impl ApiServer {
    /// Call this on the control thread, where its tasks then run. After a failure, the next call tries again.
    pub async fn get() -> Result<&'static Self> {
        static SERVER: OnceCell<ApiServer> = OnceCell::const_new();
        SERVER.get_or_try_init(Self::new).await
    }

    async fn new() -> Result<Self> {
        let missing =
            "no way to reach Kubernetes; run in a pod with a ServiceAccount, or set KUBECONFIG";
        let config = Config::infer().await.context(missing)?;
        let (url, namespace) = (config.cluster_url.clone(), config.default_namespace.clone());
        let access = spawn_blocking(|| Connected::new(config))
            .await?
            .context("the kubeconfig cannot be used")?;
        Ok(Self {
            url,
            namespace,
            access: Arc::new(access).into(),
            renewed: None.into(),
            control: Handle::current(),
        })
    }

    pub fn client(&'static self) -> Client {
        let send = move |mut request: Request<Body>| async move {
            request.headers_mut().extend(self.credentials().await?);
            let responding = self.access.load().http.request(request);
            let response = responding.await?;
            if response.status() == StatusCode::UNAUTHORIZED {
                self.renew();
            }
            Ok::<_, BoxError>(response)
        };
        Client::new(
            BaseUriLayer::new(self.url.clone()).layer(service_fn(send)),
            &self.namespace,
        )
    }

    /// The headers that say who is calling.
    pub async fn credentials(&'static self) -> Result<HeaderMap, BoxError> {
        let access = self.access.load_full();
        let mut signed = access.signed.lock().await;
        // In a token's last minute, kube would run the plugin for each request.
        if let Some((_, headers)) = signed.as_ref().filter(|(at, _)| at.elapsed() < KEPT_FOR) {
            return Ok(headers.clone());
        }
        let signing = access.sign.clone().oneshot(Request::default());
        let headers = self
            .on_the_control_thread(signing)
            .await
            .inspect_err(|_| self.renew())?;
        Ok(signed.insert((Instant::now(), headers)).1.clone())
    }

    /// A connection for HTTP/1.1, past any proxy and with its TLS handshake done.
    pub async fn connect(&self) -> Result<Box<dyn Stream>, BoxError> {
        let connecting = self
            .access
            .load()
            .connector
            .clone()
            .oneshot(self.url.clone());
        Ok(self.on_the_control_thread(connecting).await?.into_inner())
    }

    /// Lookups and plugins block, and only that thread has a helper for such work.
    async fn on_the_control_thread<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, BoxError>> + Send + 'static,
    ) -> Result<T, BoxError> {
        AbortOnDropHandle::new(self.control.spawn(work)).await?
    }

    /// Reads the kubeconfig again, in the background: its user may have logged in anew.
    pub fn renew(&'static self) {
        let mut renewed = self.renewed.lock();
        if renewed.is_some_and(|renewed| renewed.elapsed() < RENEWALS_APART) {
            return;
        }
        *renewed = Some(Instant::now());
        let renewing = async {
            let config = Config::infer().await?;
            anyhow::ensure!(
                config.cluster_url == self.url,
                "its context is now another cluster's; switch back, or restart"
            );
            self.access
                .store(spawn_blocking(|| Connected::new(config)).await??.into());
            Ok(())
        };
        self.control.spawn(async {
            if let Err(error) = renewing.await {
                warn!(
                    error = format!("{error:#}"),
                    "the kubeconfig gives no new credentials"
                );
            }
        });
    }
}

/// A process has one.
impl PartialEq for ApiServer {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self, other)
    }
}

impl fmt::Debug for ApiServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.url.fmt(f)
    }
}
