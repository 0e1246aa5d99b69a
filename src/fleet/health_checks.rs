//! Reads the routes that tell a job's health, one request at a time for each cluster.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use super::fetch::{self, TIMEOUT};
use super::health::{Check, Checkpointing, Facts, Run, Tracker};
use super::member::Member;
use crate::clusters::registry::Cluster;
use crate::flink::job_details::{CheckpointStats, Exceptions, Metric};
use crate::service::failure::{Failure, MaybeSent};
use crate::upstream::Fetcher;

/// After a poll, this many requests go at once, and the rest a pause apart.
const BURST: usize = 20;
const PAUSE: Duration = Duration::from_millis(300);

/// It follows the polls, and so finds their connection idle.
pub(super) async fn run(member: &Member, fetcher: Fetcher) {
    let mut polls = member.polls();
    while polls.changed().await.is_ok() {
        let tracker = member.status().health.clone();
        let mut made = 0;
        while member.status().is_up()
            && let Some((run, check)) = tracker.take_due()
        {
            let checker = Checker {
                fetcher,
                cluster: member.cluster.load_full(),
                tracker: &tracker,
                run,
            };
            Box::pin(checker.make(check)).await;
            made += 1;
            if made >= BURST {
                sleep(PAUSE).await;
            }
        }
    }
}

struct Checker<'a> {
    fetcher: Fetcher,
    cluster: Arc<Cluster>,
    tracker: &'a Tracker,
    run: Run,
}

enum Unread {
    /// The job is a batch job.
    NoCheckpointing,
    /// It may have been too large.
    Broken,
    Other,
}

impl Checker<'_> {
    /// A check that fails stays due, and the facts grow old meanwhile.
    async fn make(&self, check: Check) -> Option<()> {
        let outcome = match check {
            Check::CheckpointConfig => {
                self.note("checkpoints/config", Facts::note_checkpoint_config)
                    .await
            }
            Check::Checkpoints => {
                self.note::<CheckpointStats>("checkpoints", Facts::judge_checkpoints)
                    .await
            }
            Check::Exceptions => {
                let route = format!(
                    "exceptions?maxExceptions={}",
                    self.update(|facts| facts.exceptions_wanted())?
                );
                self.note(&route, |facts, all: Exceptions| {
                    facts.judge_exceptions(all.history)
                })
                .await
            }
            Check::Restarts => {
                // The first request only makes Flink collect the metrics.
                const ROUTE: &str = "metrics?get=numRestarts";
                self.read::<Vec<Metric>>(ROUTE).await.ok()?;
                sleep(Duration::from_secs(2)).await;
                let restarts = self
                    .read::<Vec<Metric>>(ROUTE)
                    .await
                    .ok()?
                    .first()?
                    .value
                    .parse()
                    .ok()?;
                return self.update(|facts| facts.note_restarts(restarts));
            }
        };
        match outcome.err()? {
            Unread::NoCheckpointing if check == Check::CheckpointConfig => {
                self.update(|facts| facts.checkpointing = Checkpointing::Batch)
            }
            unread if check == Check::Exceptions => self
                .update(|facts| facts.note_unreadable_exceptions(matches!(unread, Unread::Broken))),
            _ if check == Check::Checkpoints => self.update(Facts::note_unreadable_checkpoints),
            _ => None,
        }
    }

    fn update<T>(&self, change: impl FnOnce(&mut Facts) -> T) -> Option<T> {
        self.tracker.update(self.run, change)
    }

    async fn note<T: DeserializeOwned + Send + 'static>(
        &self,
        route: &str,
        note: impl FnOnce(&mut Facts, T),
    ) -> Result<(), Unread> {
        let value = self.read(route).await?;
        self.update(|facts| note(facts, value));
        Ok(())
    }

    async fn read<T: DeserializeOwned + Send + 'static>(&self, route: &str) -> Result<T, Unread> {
        // A 404 may also mean that a new leader does not have the job yet.
        let says_so = |body: &[u8]| {
            let text = String::from_utf8_lossy(body);
            text.contains("Checkpointing is not enabled")
                || text.contains("Checkpointing has not been enabled")
        };
        match self
            .fetcher
            .get(
                &self.cluster,
                &format!("/jobs/{}/{route}", self.run.0),
                TIMEOUT,
            )
            .await
        {
            Ok((StatusCode::OK, body)) => fetch::parse(body).await.ok_or(Unread::Other),
            Ok((StatusCode::NOT_FOUND, body)) if says_so(&body) => Err(Unread::NoCheckpointing),
            Err(Failure::MaybeSent(MaybeSent::Broken(_))) => Err(Unread::Broken),
            _ => Err(Unread::Other),
        }
    }
}
