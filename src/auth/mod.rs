//! Who is calling, and what they may do.
//!
//! `authenticator` knows tokens, JWTs and certificates, and `resume` knows browsers' sessions.
//! `sign_in` has the routes by which a browser gets one.

mod authenticator;
mod clock;
mod credentials;
mod grants;
mod guesses;
mod identity;
mod jwt;
mod provider;
mod resume;
mod review;
mod secrets;
mod session;
pub mod sign_in;
mod tokens;
mod verified;

pub use authenticator::Auth;
pub use guesses::{Guesses, network_of};
pub use identity::{Identity, Visitor};
pub use resume::RequestKind;
pub use review::Reviewer;
pub use session::Cookies;
