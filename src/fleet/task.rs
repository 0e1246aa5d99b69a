//! The fleet's background tasks.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::error;

/// What a cluster or a site shows from a panic until its next poll.
pub(super) const CRASHED: &str = "the gateway's poll of it crashed; see the gateway's log";
const RESTART_DELAY: Duration = Duration::from_secs(1);

/// Runs the polls of a cluster or a site, and starts them again after a panic. `on_panic` must see
/// to it that the last list does not pass for the present meanwhile.
pub(super) fn spawn_restarting<F: Future<Output = ()> + Send>(
    name: impl Display + Send + Sync + 'static,
    run: impl Fn() -> F + Send + 'static,
    on_panic: impl Fn() + Send + 'static,
) -> AbortHandle {
    let restarting = async move {
        while AssertUnwindSafe(run()).catch_unwind().await.is_err() {
            error!(of = %name, "a poll crashed and will be restarted; please report this bug");
            on_panic();
            sleep(RESTART_DELAY).await;
        }
    };
    tokio::spawn(restarting).abort_handle()
}

/// Unlike `sleep_until`, it does not wait for the timer's next tick if the time has come.
pub(super) async fn wait_until(time: Instant) {
    if time > Instant::now() {
        sleep_until(time).await;
    }
}
