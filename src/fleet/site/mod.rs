//! A hub's side of its sites. Each site polls its own clusters, and tells the hub about all of them
//! in one stream.

mod link;
mod listing;
mod poll;
mod search_queue;
mod wire;

pub(super) use link::Site;
pub(super) use poll::start;
pub(super) use search_queue::SearchOutcome;
pub use wire::ExportQuery;
pub(super) use wire::{ClusterLine, Line, ResourceLine};
