//! Whole fleets on a paused clock, with stand-ins in place of the network.

mod faults;
mod freshness;
mod rig;
