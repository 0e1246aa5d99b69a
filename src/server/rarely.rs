//! Waits for a rare event in a busy task, which would otherwise take the event's lock at each of its own wake-ups.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};

struct Alarm {
    has_rung: AtomicBool,
    task: Waker,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.has_rung.store(true, SeqCst);
        self.task.wake_by_ref();
    }
}

/// Polls `event` only when it has asked for that. The future must stay in one task.
pub(super) async fn rarely<T>(event: impl Future<Output = T>) -> T {
    let (mut event, mut alarm) = (pin!(event), None::<Arc<Alarm>>);
    poll_fn(|cx| {
        if alarm
            .as_ref()
            .is_some_and(|alarm| !alarm.has_rung.load(SeqCst))
        {
            return Poll::Pending;
        }
        let alarm = alarm.insert(
            Alarm {
                has_rung: false.into(),
                task: cx.waker().clone(),
            }
            .into(),
        );
        event
            .as_mut()
            .poll(&mut Context::from_waker(&alarm.clone().into()))
    })
    .await
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_event_is_seen_on_time_and_not_polled_for_the_tasks_other_wake_ups() {
        let (mut event, mut polls, began) =
            (pin!(sleep(Duration::from_secs(60))), 0, Instant::now());
        let counted = poll_fn(|cx| {
            polls += 1;
            event.as_mut().poll(cx)
        });
        let busy = async {
            for _ in 0..10 {
                sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::join!(rarely(counted), busy);
        assert_eq!((polls, began.elapsed().as_secs()), (2, 60));
    }
}
