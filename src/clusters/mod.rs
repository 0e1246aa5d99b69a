//! The known clusters: their names and hosts, and the connections to them.

pub(crate) mod forwarded;
pub(crate) mod pool;
pub mod registry;
pub mod router;
