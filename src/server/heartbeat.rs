//! Shows that an IO thread still runs its event loop.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

const STUCK_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Heartbeat(Arc<Mutex<Instant>>);

impl Heartbeat {
    /// Beats on the current runtime.
    pub(super) fn start() -> Self {
        let last = Arc::new(Mutex::new(Instant::now()));
        let this = Self(last.clone());
        tokio::spawn(async move {
            loop {
                sleep(Duration::from_secs(1)).await;
                *last.lock() = Instant::now();
            }
        });
        this
    }

    pub fn is_stuck(&self) -> bool {
        self.0.lock().elapsed() > STUCK_AFTER
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_runtime_that_no_longer_runs_its_tasks_is_stuck() {
        let never_driven = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()
            .unwrap();
        let stuck = {
            let _inside = never_driven.enter();
            Heartbeat::start()
        };
        let running = Heartbeat::start();
        sleep(2 * STUCK_AFTER).await;
        assert!(!running.is_stuck());
        assert!(stuck.is_stuck());
        never_driven.shutdown_background();
    }
}
