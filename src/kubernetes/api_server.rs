//! Connections to the API server, and the credentials for it, which are renewed when it refuses
//! them.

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
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::spawn_blocking;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt, service_fn};
use tracing::{debug, warn};

use super::dial::{self, Dialer};
use crate::net::proxy::Stream;

/// An exec plugin may open a browser, so it is not run for each refused request.
const RENEWALS_APART: Duration = Duration::from_secs(10);

/// In a token's last minute kube would run the plugin for each request, so headers are reused.
const HEADERS_KEPT_FOR: Duration = Duration::from_secs(3);

/// One read of the kubeconfig at a time, so that a plugin that hangs holds one thread.
static LOADING: Semaphore = Semaphore::const_new(1);

pub struct ApiServer {
    pub url: Uri,
    /// That of the kubeconfig's context.
    pub namespace: String,
    login: ArcSwap<Login>,
    renewed: Mutex<Option<Instant>>,
    control: Handle,
}

/// What one read of the kubeconfig gave.
struct Login {
    url: Uri,
    namespace: String,
    connector: Dialer,
    http: legacy::Client<Dialer, Body>,
    /// Gives back a request's headers with the credentials among them.
    sign: BoxCloneSyncService<Request<Empty<Bytes>>, HeaderMap, BoxError>,
    /// The last headers from `sign`, and when it gave them.
    signed: Arc<tokio::sync::Mutex<Option<(Instant, HeaderMap)>>>,
}

impl Login {
    /// Runs no plugin if the kubeconfig now leads to another server than `expected`.
    async fn load(expected: Option<Uri>) -> Result<Self> {
        let turn = LOADING.acquire().await?;
        let load = move || {
            let _turn = turn;
            // Despite its signature, this reads files without yielding.
            let config = Handle::current().block_on(Config::infer()).context(
                "no way to reach Kubernetes; run in a pod with a ServiceAccount, or set KUBECONFIG",
            )?;
            anyhow::ensure!(
                expected.is_none_or(|url| url == config.cluster_url),
                "its context is now another cluster's; switch back, or restart"
            );
            Self::new(config).context("the kubeconfig cannot be used")
        };
        spawn_blocking(load).await?
    }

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
        let connector = dial::connector(&config)?;
        let http = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build(connector.clone());
        Ok(Self {
            connector,
            http,
            sign: BoxCloneSyncService::new(sign),
            signed: Arc::default(),
            url: config.cluster_url,
            namespace: config.default_namespace,
        })
    }
}

impl ApiServer {
    /// Call this on the control thread, where its tasks then run. After a failure, the next call
    /// tries again.
    pub async fn get() -> Result<&'static Self> {
        static SERVER: OnceCell<ApiServer> = OnceCell::const_new();
        SERVER.get_or_try_init(Self::new).await
    }

    async fn new() -> Result<Self> {
        let login = Login::load(None).await?;
        debug!(url = %login.url, namespace = login.namespace, "the API server was chosen");
        Ok(Self {
            url: login.url.clone(),
            namespace: login.namespace.clone(),
            login: Arc::new(login).into(),
            renewed: None.into(),
            control: Handle::current(),
        })
    }

    pub fn client(&'static self) -> Client {
        let send = move |mut request: Request<Body>| async move {
            request.headers_mut().extend(self.credentials().await?);
            let responding = self.login.load().http.request(request);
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
        let login = self.login.load_full();
        let mut signed = login.signed.clone().lock_owned().await;
        if let Some((at, headers)) = &*signed
            && at.elapsed() < HEADERS_KEPT_FOR
        {
            return Ok(headers.clone());
        }
        // The task keeps the lock if the caller leaves, so that a plugin that hangs is not started
        // again by the next one.
        let signing = self.control.spawn(async move {
            let signing = login.sign.clone().oneshot(Request::default());
            let headers = signing.await.inspect_err(|_| self.renew())?;
            *signed = Some((Instant::now(), headers.clone()));
            Ok(headers)
        });
        signing.await?
    }

    /// A connection for HTTP/1.1, past any proxy and with its TLS handshake done.
    pub async fn connect(&self) -> Result<Box<dyn Stream>, BoxError> {
        let connector = self.login.load().connector.clone();
        // Handshakes with a proxy and the API server stay off the IO threads.
        let connecting = self.control.spawn(connector.oneshot(self.url.clone()));
        Ok(AbortOnDropHandle::new(connecting).await??.into_inner())
    }

    /// Reads the kubeconfig again, in the background: its user may have logged in anew.
    pub fn renew(&'static self) {
        let mut renewed = self.renewed.lock();
        let is_recent = renewed.is_some_and(|renewed| renewed.elapsed() < RENEWALS_APART);
        if is_recent || LOADING.available_permits() == 0 {
            return;
        }
        *renewed = Some(Instant::now());
        debug!("the credentials for Kubernetes failed, so the kubeconfig is read again");
        let renewing = async {
            let login = Login::load(Some(self.url.clone())).await?;
            self.login.store(login.into());
            anyhow::Ok(())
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

pub async fn client() -> Result<Client> {
    Ok(ApiServer::get().await?.client())
}

pub fn is_refusal(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 403)
}

pub fn is_in_a_pod() -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}
