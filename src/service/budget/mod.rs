//! The one budget: how memory and descriptors are divided, and who has taken how much.

mod payer;
mod plan;

pub use payer::{Account, Budget, Charge, IdleSocket, Payer, Priority, Resource};
pub use plan::{ClientLimits, Plan};
