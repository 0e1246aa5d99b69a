//! What runs where: each cluster's last job list, the health of its jobs, and an index over them.

mod allowance;
mod export;
mod fetch;
mod health;
mod health_checks;
mod index;
mod locate;
mod member;
mod misses;
mod name_set;
mod poll;
mod roster;
mod shared;
mod site;
mod site_state;
mod status;
#[cfg(test)]
mod tests;
mod view;

pub use health::{Checkpointing, Facts, JobProblem, Report, Verdict, unix_millis};
pub use locate::{Care, Miss};
pub use member::Urgency;
pub use roster::{Fleet, SiteRoute};
pub use site::ExportQuery;
pub use site_state::SiteState;
pub use status::{Listed, Reachability, Status};
pub use view::{Entry, View};
