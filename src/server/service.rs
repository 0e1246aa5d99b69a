//! What HTTP/1 and HTTP/2 share: the way from a parsed request into the stack.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use futures_util::FutureExt;
use rustls::ServerConfig;
use tracing::warn;

use super::client::Client;
use super::connections::Connections;
use crate::config::Clients;
use crate::service::body::{Request, Response};
use crate::service::failure::ClientError;
use crate::service::layer::Stack;
use crate::service::rejection::Rejection;
use crate::telemetry::{Metrics, Occasional};

pub(super) const LARGEST_HEAD: usize = 64 * 1024;
/// The time given to the end of a connection.
pub(super) const GRACE: Duration = Duration::from_secs(1);

pub struct Server {
    pub service: Stack,
    pub limits: Clients,
    /// For listeners that serve TLS; swapped when the certificate is renewed.
    pub tls: Arc<ArcSwapOption<ServerConfig>>,
    pub connections: &'static Connections,
    /// Counts the requests that never reach the service.
    pub metrics: Option<Arc<Metrics>>,
}

impl Server {
    pub(super) fn call(
        &self,
        mut request: Request,
        client: &Arc<Client>,
    ) -> impl Future<Output = Response> + use<> {
        request.extensions_mut().insert(client.clone());
        (self.service)(request).map(|outcome| outcome.unwrap_or_else(Rejection::into_response))
    }

    pub(super) fn refuse(&self, error: ClientError, client: &Client) -> Response {
        static WARNING: Occasional = Occasional::new();
        let rejection = Rejection::from(error);
        if let Some(metrics) = &self.metrics {
            metrics.unrouted.count(rejection.status);
            metrics
                .rejections
                .with_label_values(&[rejection.reason.as_str()])
                .inc();
        }
        if WARNING.is_due() {
            warn!(peer = %client.peer, status = rejection.status, "a request was refused: {error}");
        }
        rejection.into_response()
    }
}
