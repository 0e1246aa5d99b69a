//! What a provider last said of a user, and the means to ask it again.

use serde::{Deserialize, Serialize};

use crate::auth::clock::Timestamp;

#[derive(Clone, Deserialize, Serialize)]
pub struct User {
    pub(super) sub: String,
    pub groups: Vec<String>,
    /// False if no grant needed them, and the provider did not say.
    pub are_groups_known: bool,
    /// A digest of the provider's settings.
    pub provider: u64,
    /// When the provider last said that the user may go on.
    pub checked_at: Timestamp,
    /// When it last gave a token. That is later if it then failed to say the rest.
    pub(super) token_at: Timestamp,
    pub(super) token: Token,
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) enum Token {
    /// It may work only once.
    Refresh(String),
    /// From a provider that gave no refresh token.
    Access(String),
}

impl User {
    pub fn token(&self) -> &str {
        let (Token::Refresh(token) | Token::Access(token)) = &self.token;
        token
    }

    /// False if the last recheck failed half-way.
    pub fn is_confirmed(&self) -> bool {
        self.checked_at >= self.token_at
    }

    pub fn has_refresh_token(&self) -> bool {
        matches!(self.token, Token::Refresh(_))
    }
}
