//! Why a call failed, and above all whether Flink may have seen it.

use std::io;

use tokio::time::error::Elapsed;

use crate::body::ClientFault;
use crate::http1::Malformed;
use crate::tls;

/// The texts are fixed: the operator acts on phrases, so none may come from a client or a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    NotSent(#[from] NotSent),
    #[error(transparent)]
    MaybeSent(#[from] MaybeSent),
    /// The request never reached its end, so Flink cannot have acted on it.
    #[error(transparent)]
    Client(#[from] ClientFault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotSent {
    #[error("{0}")]
    Unreachable(&'static str),
    #[error("too many calls are waiting for it; raise max_connections or max_queue if it can take more")]
    QueueFull,
    #[error("no connection came free within queue_timeout; raise max_connections if it can take more")]
    QueueTimeout,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MaybeSent {
    #[error("{0}")]
    Broken(&'static str),
    #[error("it stayed silent for too long; check the JobManager, or raise read_timeout or deploy_timeout")]
    TimedOut,
}

pub(super) const BROKE: &str = "the connection broke before the answer was complete; see the JobManager's log";

impl From<io::Error> for MaybeSent {
    fn from(error: io::Error) -> Self {
        Self::Broken(explain_io(&error))
    }
}

impl From<Elapsed> for MaybeSent {
    fn from(_: Elapsed) -> Self {
        Self::TimedOut
    }
}

impl From<Malformed> for MaybeSent {
    fn from(_: Malformed) -> Self {
        Self::Broken("its answer is not HTTP; check the port and scheme in its URL")
    }
}

pub(super) fn explain_connect(error: &io::Error) -> &'static str {
    match (error.kind(), error.raw_os_error()) {
        (io::ErrorKind::ConnectionRefused, _) => {
            "connection refused; check that its JobManager runs at the configured address"
        }
        (_, Some(libc::EMFILE | libc::ENFILE)) => "the gateway is out of file descriptors; raise its limit",
        _ => "no connection could be made; check its address and the network",
    }
}

/// With TLS 1.3, a refused client certificate shows only after the handshake.
pub(super) fn explain_io(error: &io::Error) -> &'static str {
    tls::explain_cluster_failure(error).unwrap_or(BROKE)
}
