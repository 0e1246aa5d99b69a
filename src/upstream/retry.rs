//! Sends a request once more, if it met a stale connection or a standby and repeating is safe.

use std::sync::Arc;

use tracing::debug;

use super::attempt::{Attempt, AttemptError};
use super::call::Call;
use crate::service::body::{Request, Response};
use crate::service::failure::{Failure, MaybeSent};
use crate::service::layer::Next;

/// Not a `Middleware`, since what it wraps fails with another type than it does itself.
pub(super) struct Retry<S>(pub S);

impl<S: Next<Attempt, AttemptError>> Next<Arc<Call>, Failure> for Retry<S> {
    async fn run(&self, request: &mut Request, call: &Arc<Call>) -> Result<Response, Failure> {
        let mut attempt = Attempt {
            call: call.clone(),
            is_retry: false,
        };
        loop {
            let error = match self.0.run(request, &attempt).await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            let cluster = &call.cluster.spec.name;
            let operation = call.operation.name();
            let failure = error.failure;
            if let Some(why) = reason_not_to_repeat(request, &attempt, &error) {
                debug!(%cluster, operation, %failure, why, "a request failed, and is not repeated");
                return Err(failure);
            }
            let why = error.transient.map(tracing::field::debug);
            debug!(%cluster, operation, %failure, why, "a request failed, and is repeated");
            attempt.is_retry = true;
        }
    }
}

fn reason_not_to_repeat(
    request: &Request,
    attempt: &Attempt,
    error: &AttemptError,
) -> Option<&'static str> {
    let is_safe = match error.failure {
        Failure::NotSent(_) => true,
        Failure::MaybeSent(MaybeSent::Broken(_)) => attempt.call.operation.is_harmless(),
        _ => false,
    };
    if attempt.is_retry {
        Some("this was its second attempt")
    } else if error.transient.is_none() {
        Some("another attempt would fare no better")
    } else if request.body().as_full().is_none() {
        Some("its body was a stream")
    } else if !is_safe {
        Some("it may have taken effect")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;
    use crate::flink::Operation::{Job, RunJar};
    use crate::service::failure::NotSent;
    use crate::service::layer::NextFn;
    use crate::upstream::attempt::Transient;
    use crate::upstream::call::test_call;

    #[tokio::test]
    async fn only_what_is_unsent_or_harmless_is_repeated_and_only_once() {
        let unsent = Failure::from(NotSent::Unreachable(""));
        let broken = Failure::from(MaybeSent::CUT_OFF);
        let late = Failure::from(MaybeSent::TimedOut);
        let stale = Some(Transient::StaleConnection);
        for (operation, failure, transient, expected) in [
            (RunJar, unsent, stale, 2),
            (RunJar, unsent, None, 1),
            (RunJar, broken, stale, 1),
            (Job, broken, stale, 2),
            (Job, late, stale, 1),
        ] {
            let attempts = AtomicUsize::new(0);
            let retry = Retry(NextFn(|_: &mut Request, _: &Attempt| {
                attempts.fetch_add(1, SeqCst);
                std::future::ready(Err(AttemptError { failure, transient }))
            }));
            let call = test_call(operation);
            let outcome = retry.run(&mut Request::default(), &call).await;
            assert_eq!(outcome.err(), Some(failure));
            assert_eq!(attempts.load(SeqCst), expected, "{operation:?} {failure:?}");
        }
    }
}
