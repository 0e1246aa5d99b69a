//! Paces the refusals of wrong credentials, by address. Right ones never wait, so nobody is locked
//! out.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::Duration;

use ipnet::{IpNet, Ipv6Net};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

const APART: Duration = Duration::from_millis(40);
/// This many in a row are refused at once.
const BURST: u32 = 20;
const LONGEST_DELAY: Duration = Duration::from_secs(5);
/// Addresses share this many slots, so that their number costs no memory.
const SLOTS: usize = 4096;

/// What stands for a caller who has no identity yet. One IPv6 host has a whole /64.
pub fn network_of(address: IpAddr) -> IpNet {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Net::new_assert(address, 64).trunc().into(),
        address => address.into(),
    }
}

pub struct Guesses {
    hasher: RandomState,
    /// When each slot will have paid for its guesses so far.
    paid_at: Mutex<Vec<Instant>>,
}

impl Default for Guesses {
    fn default() -> Self {
        Self {
            hasher: RandomState::new(),
            paid_at: vec![Instant::now(); SLOTS].into(),
        }
    }
}

impl Guesses {
    fn slot_of(&self, address: IpAddr) -> usize {
        self.hasher.hash_one(network_of(address)) as usize % SLOTS
    }

    /// Counts a wrong guess, and says how long its refusal is to wait.
    pub fn delay_for(&self, address: IpAddr) -> Option<Duration> {
        let now = Instant::now();
        let paid_at = &mut self.paid_at.lock()[self.slot_of(address)];
        *paid_at = (now.max(*paid_at) + APART).min(now + BURST * APART + LONGEST_DELAY);
        (*paid_at - now)
            .checked_sub(BURST * APART)
            .filter(|delay| !delay.is_zero())
    }

    /// Counts a wrong guess, and waits until it may be refused.
    pub async fn pace(&self, address: IpAddr) {
        sleep(self.delay_for(address).unwrap_or_default()).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn after_a_burst_each_guess_waits_longer_and_a_pause_forgives_them() {
        let guesses = Guesses::default();
        let address = |host: u16| IpAddr::from([0xfd00, 0, 0, 0, 0, 0, 0, host]);
        let delays: Vec<_> = (0..1000)
            .map(|host| guesses.delay_for(address(host)))
            .collect();
        assert_eq!(
            [delays[19], delays[20], delays[21], delays[999]],
            [None, Some(APART), Some(2 * APART), Some(LONGEST_DELAY)]
        );
        tokio::time::advance(2 * LONGEST_DELAY).await;
        assert_eq!(guesses.delay_for(address(0)), None);
    }
}
