//! The one budget: how memory and descriptors are divided, and who has taken how much.

mod account;
mod client_memory;
mod ledger;
mod payer;
mod plan;
mod resource;

pub use account::{Account, CallerId};
pub use client_memory::{ClientMemory, ConnectionCharge};
pub use ledger::{Budget, IdleSocket};
pub use payer::{Charge, Payer};
pub use plan::{ClientLimits, Plan};
pub use resource::{Priority, Resource};
