//! What a session holds.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::auth::clock::Timestamp;
use crate::auth::provider::User;

#[derive(Clone, Deserialize, Serialize)]
pub struct Session {
    /// The same for one subject on every origin and in every tab.
    pub id: String,
    pub subject: Arc<str>,
    pub started_at: Timestamp,
    pub credential: Credential,
}

#[derive(Clone, Deserialize, Serialize)]
pub enum Credential {
    /// It is checked like a Bearer token each time, so the session ends with it.
    Token(String),
    /// Only on the gateway's own origin.
    Provider {
        user: User,
        /// If groups were left out, a digest of the grants that did not need them.
        groups_chosen_for: Option<u64>,
    },
    /// On a cluster's origin, in place of `Provider`.
    Delegated(Delegation),
}

/// What the provider last said, with no means to ask it again.
#[derive(Clone, Deserialize, Serialize)]
pub struct Delegation {
    pub groups: Vec<String>,
    /// A digest of the provider's settings.
    pub provider: u64,
    pub checked_at: Timestamp,
    /// When the gateway's origin tried to ask, if the provider did not respond then.
    pub provider_down_at: Option<Timestamp>,
}
