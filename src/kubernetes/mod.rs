//! Kubernetes: the one way to the API server, and the discovery of clusters through it.

mod api_server;
mod dial;
pub mod discovery;

pub use api_server::{ApiServer, client, is_in_a_pod, is_refusal};
