//! A signed-in browser. All of a session is in its cookies, encrypted, so any replica can read it.

mod contents;
mod cookies;
mod keys;
mod store;

pub(super) use contents::{Credential, Delegation, Session};
pub(super) use cookies::A_YEAR;
pub use cookies::Cookies;
pub(super) use keys::Keys;
pub(super) use store::Sessions;
