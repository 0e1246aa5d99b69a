//! What goes to a cluster.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use http::HeaderName;

use crate::body::Body;
use crate::config::Limits;
use crate::flink::{Class, Operation};
use crate::http1::RequestHead;

pub struct Call<'a> {
    pub head: RequestHead,
    pub body: Body,
    pub operation: Operation,
    pub jar: Option<&'a str>,
    pub limits: &'a Limits,
    /// Reads are shared only within one caller. Absent: never shared.
    pub caller: Option<&'a str>,
    /// Asked after every wait, so that a call nobody wants any more is not sent.
    pub client_left: &'a (dyn Fn() -> bool + Sync),
    /// How long the client may leave a streaming answer unread.
    pub client_stall: Duration,
    /// Which of the answer's headers are wanted.
    pub keeps: fn(&HeaderName) -> bool,
    /// A large answer may come as `Body::Unread`.
    pub may_splice: bool,
    /// Raised before the first byte can go out.
    pub sent: &'a AtomicBool,
}

impl Call<'_> {
    pub(super) fn answer_timeout(&self) -> Duration {
        match self.operation.class() {
            Class::Deploy if self.operation.is_long() => self.limits.deploy_timeout.0,
            _ => self.limits.read_timeout.0,
        }
    }
}
