//! Why a call failed, and above all whether Flink may have seen it.

use std::error::Error;
use std::io;

use crate::body::ClientFault;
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

/// The first error of this type in the chain of causes.
pub(super) fn cause_of_type<'a, T: Error + 'static>(error: &'a (dyn Error + 'static)) -> Option<&'a T> {
    std::iter::successors(Some(error), |error| (*error).source()).find_map(|error| error.downcast_ref())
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

pub(super) fn explain_exchange(error: &hyper::Error) -> &'static str {
    if error.is_parse() {
        return "its answer is not HTTP; check the port and scheme in its URL";
    }
    // With TLS 1.3, a refused client certificate shows only after the handshake.
    cause_of_type(error)
        .and_then(tls::explain_cluster_failure)
        .unwrap_or("the connection broke before the answer was complete; see the JobManager's log")
}
