//! The fleet page. The server filters, sorts and renders; names are other people's text, which
//! the templates escape.

mod build;
mod links;
mod natural;
mod panel;
mod rows;
mod search;
mod sort;
mod time;

pub use build::respond;
