//! Identity providers. Every call to one runs on the control thread, and is bounded in number,
//! time and size.

mod calls;
mod claims;
mod client;
mod denial;
mod issuer;
mod oidc;
mod rechecks;
mod user;

pub(super) use claims::Claims;
pub(super) use client::{Challenge, Prompt};
pub(super) use denial::Denial;
pub(super) use issuer::Issuer;
pub(super) use oidc::{NeededClaims, Oidc};
pub(super) use user::User;
