//! Why a provider vouches for nobody.

use tracing::warn;

use crate::telemetry::LogThrottle;

/// The gateway's log has the details.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Denial {
    /// It, or its keys, said no, for this reason.
    #[error("the token {0}")]
    Refused(&'static str),
    /// It could not be asked.
    #[error("the provider could not be asked")]
    Unavailable,
}

impl Denial {
    /// A code or a refresh token is no good any more. Signing in again mends that.
    pub const INVALID_GRANT: Self = Self::Refused("was used before, has expired or was withdrawn");

    /// Any error but a `Denial` is logged, and counts as unavailable.
    pub(super) fn of(issuer: &str, error: &anyhow::Error) -> Self {
        static WARNING: LogThrottle = LogThrottle::new();
        if let Some(denial) = error.downcast_ref() {
            return *denial;
        }
        if WARNING.is_due() {
            warn!(
                issuer,
                error = format!("{error:#}"),
                "a call to an identity provider failed"
            );
        }
        Self::Unavailable
    }
}
