//! Listening, the IO threads, and the life of a client's connection.

mod accept;
mod client;
mod connection;
mod direct;
mod drain;
mod listen;
mod payload;
mod respond;
mod stream;
mod threads;
mod watchdog;

use std::convert::Infallible;
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use http::{Request, Response};
use prometheus::IntGauge;
use rustls::ServerConfig;

pub use client::Client;
pub use drain::Drain;
pub use listen::{Listener, bind};
pub use threads::IoThreads;

use crate::body::{Body, ClientFault};
use crate::config::Clients;

/// A request, and the client that it came from.
pub struct Arrival {
    pub request: Request<Body>,
    pub client: Arc<Client>,
}

/// Any tower service that always has an answer. It is always ready: back-pressure is the pools' job.
pub trait Handler:
    tower::Service<Arrival, Response = Response<Body>, Error = Infallible, Future: Send> + Clone + Send + Sync + 'static
{
}

impl<S> Handler for S where
    S: tower::Service<Arrival, Response = Response<Body>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static
{
}

pub struct Server<S> {
    pub handler: S,
    /// Answers a client that never gets as far as the handler.
    pub refuse: Box<dyn Fn(ClientFault) -> Response<Body> + Send + Sync>,
    pub limits: Clients,
    /// For listeners that serve TLS; swapped when the certificate is renewed.
    pub tls: Arc<ArcSwapOption<ServerConfig>>,
    pub drain: Arc<Drain>,
    pub open_connections: Option<IntGauge>,
}
