//! One address for a whole fleet of Apache Flink clusters.
//!
//! The product is the `flink-rest-gateway` program. This library exists for it and its tests, and
//! has no stable API. A module imports only from the groups below its own.

pub mod cli;

mod app;

mod admin;
pub mod gateway;

mod api;
mod dns;
mod proxy;
mod ui;

mod rejection;

mod auth;
mod discovery;
mod fleet;
pub mod route;

pub mod registry;

mod server;
mod upstream;

mod body;
pub mod config;
mod kubernetes;
mod telemetry;
mod tls;

pub mod flink;
pub mod http1;
mod splice;
