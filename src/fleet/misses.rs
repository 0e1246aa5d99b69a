//! The ids that a refresh has lately failed to place, so that asking again costs the fleet nothing.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::flink::Subject;

const REMEMBERED: usize = 1024;

#[derive(Default)]
pub(super) struct Misses(Mutex<HashMap<Subject, Instant>>);

impl Misses {
    /// When that refresh began, if it was less than this long ago.
    pub fn within(&self, subject: Subject, time: Duration) -> Option<Instant> {
        self.0
            .lock()
            .get(&subject)
            .copied()
            .filter(|began| began.elapsed() < time)
    }

    pub fn note(&self, subject: Subject, began: Instant) {
        let mut all = self.0.lock();
        if all.len() == REMEMBERED {
            all.clear();
        }
        all.insert(subject, began);
    }
}
