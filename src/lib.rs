//! One address for a whole fleet of Apache Flink clusters.
//!
//! The product is the `flink-rest-gateway` program. This library exists for it and its tests, and
//! has no stable API.
//!
//! A folder imports only from the rows below its own, which a test checks.
//!
//! | Folders | Job |
//! |---|---|
//! | `app` | Flags, wiring, reloads, the admin port and shutdown |
//! | `front` | The layers from a client's request to its cluster |
//! | `api` | The fleet as JSON and as a page |
//! | `fleet`, `auth` | Polls, job health and the job index; identities, sessions and grants |
//! | `upstream` | The layers of a call to one cluster |
//! | `clusters` | The known clusters, their names and their connections |
//! | `server` | Connections from clients |
//! | `service`, `kubernetes`, `telemetry` | What layers share; discovery; logs, metrics and spans |
//! | `net` | HTTP/1.1 as bytes, TLS, name lookups and proxies |
//! | `config` | The file, the flags, and each cluster's settings |
//! | `flink` | Ids, the table of operations, and Flink's JSON |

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
