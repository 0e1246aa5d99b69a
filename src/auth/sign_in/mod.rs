//! Signing in and out, in a browser.
//!
//! Credentials are typed, and the provider is visited, only from the gateway's own origin. Only
//! there is the provider's token kept. A cluster's origin gets a session of its own by a ticket,
//! which is good for that cluster alone and lasts until the next recheck.
//!
//! ```text
//!   a cluster's origin               the gateway's origin                 the provider
//!
//!   a link, with no session
//!     /auth/login ─────────────────▶ /auth/login ── the form ───────────▶ its own form
//!                                      │   ▲                                 │
//!                                      │   └─────── /auth/callback ◀─ code ──┘
//!     /auth/callback ◀──── ticket ─────┘
//!   the link
//!
//!   an open page, by its script
//!     POST /auth/renew ────────────▶ /auth/renew ── refresh token ──────▶
//!     GET  /auth/renew ◀── ticket ─────┘
//! ```
//!
//! Every way in and out passes the gateway's `/auth/login`, which goes by the first row that fits:
//!
//! | The browser has                        | Then                                                  |
//! |----------------------------------------|-------------------------------------------------------|
//! | someone else's session on a cluster    | it goes there to end that, and comes back (`logout`)  |
//! | a session whose recheck is due         | one tab asks the provider, and the rest wait (`lock`) |
//! | a session that holds                   | the link, by a ticket if it is a cluster's (`ticket`) |
//! | a session that cannot be checked       | the form, which says that the provider is down        |
//! | the mark of a sign-out, or of a token  | the form; on a click, the provider is told to prompt  |
//! | a session that has ended               | a silent pass through the provider, or else the form  |
//! | nothing                                | the form, which goes on to the provider by itself     |
//!
//! Tabs are independent. What one needs travels in its own URLs, as a `Destination`, and in cookies
//! of its own. A step that finds its cookie gone starts over at `/auth/login`, a few times at most.
//! Only signing out, or in as someone else, removes a session.

mod check;
mod context;
mod destination;
mod home;
mod lock;
mod login;
mod logout;
mod pages;
mod prompt;
mod provider_pass;
mod renew;
mod routes;
mod ticket;

pub use context::{Context, Signed, redirect};
pub use destination::login_url;
pub use home::Home;
pub use login::LARGEST_FORM;
pub use pages::{refusal_page, sign_in_at_root, ui_bar, untrusted_page};
pub use routes::{SignInRoute, cookies_for};
