//! Sends a request once more, if the connection that it met was stale and repeating is safe.

use super::call::Call;
use crate::service::body::{Request, Response};
use crate::service::failure::{Failure, MaybeSent};
use crate::service::untyped::{Middleware, Next};

/// The extension of a request that failed on a stale connection, or on a standby while another replica is up.
#[derive(Clone)]
pub(super) struct MayGoBetter;

#[derive(Clone)]
pub(super) struct Retry;

impl Middleware for Retry {
    type Error = Failure;

    async fn handle(
        &self,
        request: &mut Request,
        next: &impl Next<Failure>,
    ) -> Result<Response, Failure> {
        let mut is_first = true;
        loop {
            let outcome = next.run(request).await;
            let Err(failure) = outcome else {
                return outcome;
            };
            let may_go_better = request.extensions_mut().remove::<MayGoBetter>().is_some()
                && std::mem::take(&mut is_first);
            if !may_go_better
                || request.body().as_full().is_none()
                || !is_safe_to_repeat(failure, Call::of(request))
            {
                return outcome;
            }
        }
    }
}

fn is_safe_to_repeat(failure: Failure, call: &Call) -> bool {
    match failure {
        Failure::NotSent(_) => true,
        Failure::MaybeSent(MaybeSent::Broken(_)) => call.operation.is_harmless(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;
    use crate::flink::Operation::{Job, RunJar};
    use crate::service::failure::NotSent;
    use crate::service::untyped::NextFn;
    use crate::upstream::call::test_request;

    #[tokio::test]
    async fn only_what_is_unsent_or_harmless_is_repeated_and_only_once() {
        let (unsent, broken, late) = (
            NotSent::Unreachable("").into(),
            MaybeSent::CUT_OFF.into(),
            MaybeSent::TimedOut.into(),
        );
        for (operation, failure, expected) in [
            (RunJar, unsent, 2),
            (RunJar, broken, 1),
            (Job, broken, 2),
            (Job, late, 1),
        ] {
            let attempts = AtomicUsize::new(0);
            let next = NextFn(|request: &mut Request| {
                attempts.fetch_add(1, SeqCst);
                request.extensions_mut().insert(MayGoBetter);
                std::future::ready(Err(failure))
            });
            let outcome = Retry
                .handle(&mut test_request(operation, Default::default()), &next)
                .await;
            assert_eq!(
                (outcome.err(), attempts.load(SeqCst)),
                (Some(failure), expected),
                "{operation:?} {failure:?}"
            );
        }
    }
}
