//! One address for a whole fleet of Apache Flink clusters.
//!
//! The product is the `flink-rest-gateway` program. This library exists for it and its tests, and
//! has no stable API. `docs/architecture.md` says which module may import which.

// The two lists of layers nest their futures deeper than the compiler follows by default.
#![recursion_limit = "256"]

pub mod api;
pub mod app;
mod auth;
pub mod clusters;
pub mod config;
mod fleet;
pub mod flink;
mod front;
mod kubernetes;
pub mod net;
mod server;
mod service;
mod telemetry;
mod upstream;
