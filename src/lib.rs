//! One address for a whole fleet of Apache Flink clusters.
//!
//! The product is the `flink-rest-gateway` program. This library exists for it and its tests, and
//! has no stable API. `docs/architecture.md` says which module may import which.

mod admin;
mod api;
mod app;
mod auth;
mod body;
pub mod cli;
pub mod config;
mod discovery;
mod dns;
mod fleet;
pub mod flink;
pub mod gateway;
pub mod http1;
mod kubernetes;
mod proxy;
pub mod registry;
mod rejection;
pub mod route;
mod server;
mod splice;
mod telemetry;
mod tls;
mod ui;
mod upstream;
