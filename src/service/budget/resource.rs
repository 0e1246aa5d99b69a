//! What can run out, and who gets the last of it.

/// As an error, the resource that has run out. As a string, its label in the metrics.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    thiserror::Error,
    strum::EnumCount,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Resource {
    /// For requests in flight, their bodies, and the fleet's job lists.
    #[error(
        "the gateway has no memory to spare for this caller or cluster; try again, or raise \
         memory_limit"
    )]
    Memory,
    #[error(
        "the gateway has too many requests in flight for this caller or cluster; try again, or \
         raise clients.max_connections and the limit on open files"
    )]
    Requests,
    /// Connections to clusters that are in use.
    #[error(
        "the gateway has no file descriptors to spare; try again, or raise its limit on open files"
    )]
    Sockets,
    /// What clients' connections hold for being open. No caller pays, since none is known yet.
    #[error("the gateway has no memory to spare for this connection; raise memory_limit")]
    ClientMemory,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumCount)]
pub enum Priority {
    Ordinary,
    /// The gateway's polls, and a hub's polls of this gateway.
    Poll,
    /// Cancels, stops, savepoints and rescales.
    Control,
}

impl Priority {
    /// How much of a resource may be in use once work of this priority has taken its part.
    pub(super) fn ceiling(self, capacity: usize) -> usize {
        let eighth = capacity / 8;
        match self {
            Self::Ordinary => capacity - 2 * eighth,
            Self::Poll => capacity - eighth,
            Self::Control => capacity,
        }
    }
}
