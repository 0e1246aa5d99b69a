//! Asks Kubernetes whose a ServiceAccount token is.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use kube::Api;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::{Instant, timeout};
use tracing::warn;

use super::credentials::BAD_CREDENTIALS;
use super::fingerprint::{Fingerprint, fingerprint};
use crate::kubernetes;
use crate::service::rejection::{Reason, Rejection};
use crate::telemetry::Occasional;

/// Also how long a revoked token may go on working.
const REMEMBERED_FOR: Duration = Duration::from_secs(30);
/// How long a token that was valid is reviewed ahead of unknown ones.
const RECOGNISED_FOR: Duration = Duration::from_secs(3600);
const REMEMBERED_TOKENS: usize = 1024;
const REVIEWS_AT_ONCE: usize = 8;
const REVIEW_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct ServiceAccount {
    pub subject: String,
    pub groups: Vec<String>,
}

/// Empty while under way, so that concurrent calls with one token share a review. `None`: not valid.
type Review = Arc<OnceCell<Option<Arc<ServiceAccount>>>>;

pub struct Reviewer {
    control_thread: Handle,
    verdicts: Mutex<HashMap<Fingerprint, (Instant, Review)>>,
    /// For new tokens, and for those that were valid before, which a flood of wrong ones must not delay.
    turns: [Arc<Semaphore>; 2],
}

impl Reviewer {
    pub fn new(control_thread: Handle) -> Self {
        let turns = [(); 2].map(|()| Arc::new(Semaphore::new(REVIEWS_AT_ONCE)));
        Self {
            control_thread,
            verdicts: Mutex::default(),
            turns,
        }
    }

    pub(super) async fn review(
        &self,
        token: &[u8],
        audience: &str,
    ) -> Result<Arc<ServiceAccount>, Rejection> {
        static WARNING: Occasional = Occasional::new();
        // Only a JWT goes to Kubernetes, not a mistyped token of another kind.
        let token = str::from_utf8(token)
            .ok()
            .filter(|token| token.split('.').count() == 3)
            .ok_or(BAD_CREDENTIALS)?;
        let (verdict, was_valid) =
            self.verdict_for(fingerprint(format!("{audience} {token}").as_bytes()));
        let ask = || async {
            let turn = self.turns[usize::from(was_valid)]
                .clone()
                .acquire_owned()
                .await?;
            let (token, audience) = (token.to_owned(), audience.to_owned());
            let review = self.control_thread.spawn(async move {
                let _turn = turn;
                timeout(REVIEW_TIMEOUT, ask_kubernetes(token, audience)).await?
            });
            review.await?
        };
        match timeout(REVIEW_TIMEOUT, verdict.get_or_try_init(ask))
            .await
            .unwrap_or_else(|late| Err(late.into()))
        {
            Ok(account) => account.clone().ok_or(BAD_CREDENTIALS),
            Err(error) => {
                if WARNING.is_due() {
                    warn!(
                        error = format!("{error:#}"),
                        "a ServiceAccount token could not be reviewed"
                    );
                }
                let text =
                    "Kubernetes could not check the token; try again, or see the gateway's log";
                Err(Rejection::fixed(503, Reason::ReviewUnavailable, text))
            }
        }
    }

    /// Also says whether the token's last verdict was good.
    fn verdict_for(&self, key: Fingerprint) -> (Review, bool) {
        let mut verdicts = self.verdicts.lock();
        let is_valid = |verdict: &Review| matches!(verdict.get(), Some(Some(_)));
        let was_valid = match verdicts.get(&key) {
            Some((asked, verdict)) if asked.elapsed() < REMEMBERED_FOR => {
                return (verdict.clone(), false);
            }
            earlier => earlier.is_some_and(|(_, verdict)| is_valid(verdict)),
        };
        if verdicts.len().is_multiple_of(REMEMBERED_TOKENS) {
            // A flood of wrong tokens pushes out only its own kind, and no review that a caller waits for.
            let mut room = REMEMBERED_TOKENS;
            verdicts.retain(|_, (asked, verdict)| {
                let is_kept = room > 0 && is_valid(verdict) && asked.elapsed() < RECOGNISED_FOR;
                room -= usize::from(is_kept);
                is_kept || Arc::strong_count(verdict) > 1
            });
        }
        let verdict = Review::default();
        verdicts.insert(key, (Instant::now(), verdict.clone()));
        (verdict, was_valid)
    }
}

async fn ask_kubernetes(token: String, audience: String) -> Result<Option<Arc<ServiceAccount>>> {
    let spec = TokenReviewSpec {
        token: token.into(),
        audiences: Some(vec![audience.clone()]),
    };
    let question = TokenReview {
        spec,
        ..TokenReview::default()
    };
    let response = match Api::all(kubernetes::client().await?)
        .create(&Default::default(), &question)
        .await
    {
        Ok(response) => response.status.unwrap_or_default(),
        Err(error) if kubernetes::is_refusal(&error) => {
            return Err(anyhow!(
                "refused; add the RBAC rule {{apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}}"
            ));
        }
        Err(error) => return Err(error.into()),
    };
    // An authenticator that knows nothing of audiences says yes, but without ours.
    let valid = response.authenticated == Some(true)
        && response
            .audiences
            .is_some_and(|audiences| audiences.contains(&audience));
    Ok(response.user.filter(|_| valid).and_then(|user| {
        let subject = format!(
            "serviceaccount:{}",
            user.username?.strip_prefix("system:serviceaccount:")?
        );
        Some(Arc::new(ServiceAccount {
            subject,
            groups: user.groups.unwrap_or_default(),
        }))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_flood_of_wrong_tokens_evicts_no_review_under_way_and_delays_no_known_token() {
        let reviewer = Reviewer::new(Handle::current());
        let [(under_way, _), (good, _)] =
            [b"under way", &b"good"[..]].map(|token| reviewer.verdict_for(fingerprint(token)));
        good.set(Some(Arc::new(ServiceAccount {
            subject: String::new(),
            groups: Vec::new(),
        })))
        .ok();
        drop(good);
        (0..10 * REMEMBERED_TOKENS).for_each(|n| {
            drop(
                reviewer
                    .verdict_for(fingerprint(&n.to_le_bytes()))
                    .0
                    .set(None),
            )
        });
        assert!(Arc::ptr_eq(
            &under_way,
            &reviewer.verdict_for(fingerprint(b"under way")).0
        ));
        assert!(reviewer.verdicts.lock().len() <= REMEMBERED_TOKENS);

        tokio::time::advance(REMEMBERED_FOR).await;
        let (verdict, was_valid) = reviewer.verdict_for(fingerprint(b"good"));
        assert!(verdict.get().is_none() && was_valid);
    }
}
