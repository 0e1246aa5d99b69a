//! Identity providers. Every call to one runs on the control thread, and is bounded in number, time and size.

mod calls;
mod claims;
mod issuer;
mod oidc;
mod rechecks;

pub(super) use claims::Claims;
pub(super) use issuer::Issuer;
pub use oidc::{Challenge, Oidc, Standing};
pub(super) use rechecks::Rechecks;

/// Why a provider vouches for nobody. The gateway's log has the details.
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
    fn unavailable(issuer: &str, error: &anyhow::Error) -> Self {
        static WARNING: crate::telemetry::Occasional = crate::telemetry::Occasional::new();
        if WARNING.is_due() {
            tracing::warn!(
                issuer,
                error = format!("{error:#}"),
                "a call to an identity provider failed"
            );
        }
        Self::Unavailable
    }
}
