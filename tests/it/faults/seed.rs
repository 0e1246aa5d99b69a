//! What follows from the seed and a request's mark, so that clients and JobManagers agree on it.

use fastrand::Rng;

/// Each purpose has dice of its own, so that a request's kind says nothing about its fault.
pub enum Purpose {
    Fault = 1,
    Request,
    Upset,
}

pub fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |value| value.parse().unwrap())
}

pub fn dice(mark: u64, purpose: Purpose) -> Rng {
    let seed = setting("FAULT_SEED", 1) << 32 | purpose as u64;
    Rng::with_seed(Rng::with_seed(seed).u64(..) ^ mark)
}

/// The only complete response to the request with this mark. A few are large.
pub fn body_for(mark: u64) -> String {
    format!("[{mark}]").repeat(match mark % 499 {
        0 => 400_000,
        1..5 => 40_000,
        _ => 3,
    })
}
