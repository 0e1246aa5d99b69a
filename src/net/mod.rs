//! Protocols and transport, with nothing in them that is particular to Flink.

pub mod http1;
pub(crate) mod https;
pub(crate) mod lookup;
pub(crate) mod proxy;
pub(crate) mod timer;
pub(crate) mod tls;
