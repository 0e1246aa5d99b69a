//! What the gateway keeps for each cluster: its connections, the queue for them, and its replicas.

mod backend;
mod connection;
mod dial;
mod leases;
mod names;
mod queue;
mod replicas;
mod resolver;

pub use backend::Backend;
pub use connection::{Connection, Transport};
pub use leases::Lease;
pub use queue::Lane;
pub use replicas::{Destination, Origin, Replica, Via};
pub use resolver::Resolver;
