//! Gives a mutating request a response before the process exits. A dropped connection would make
//! Flink's client repeat it.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::call::Call;
use crate::service::body::{Request, Response};
use crate::service::failure::{Failure, MaybeSent, NotSent};
use crate::service::layer::{Middleware, Next};

#[derive(Clone)]
pub(super) struct ShutdownDeadline(pub CancellationToken);

impl Middleware for ShutdownDeadline {
    type Needs = Arc<Call>;
    type Gives = Arc<Call>;
    type Error = Failure;

    async fn handle(
        &self,
        request: &mut Request,
        call: &Arc<Call>,
        next: &impl Next<Arc<Call>, Failure>,
    ) -> Result<Response, Failure> {
        // All threads share the token's lock, so reads stay away from it.
        if call.operation.is_harmless() {
            return next.run(request, call).await;
        }
        tokio::select! {
            // The deadline comes first, so that nothing is sent after it.
            biased;
            () = self.0.cancelled() => Err(if call.is_sent() {
                MaybeSent::ShuttingDown.into()
            } else {
                NotSent::ShuttingDown.into()
            }),
            outcome = next.run(request, call) => outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::flink::Operation;
    use crate::service::layer::NextFn;
    use crate::upstream::call::test_call;

    #[tokio::test]
    async fn the_failure_says_whether_the_request_was_sent_and_nothing_is_sent_afterwards() {
        let deadline = ShutdownDeadline(CancellationToken::new());
        let hanging = NextFn(|_: &mut Request, call: &Arc<Call>| {
            let call = call.clone();
            async move {
                call.set_sent();
                std::future::pending().await
            }
        });
        let run = async || {
            let call = test_call(Operation::RunJar);
            let mut request = Request::default();
            deadline.handle(&mut request, &call, &hanging).await
        };
        let mut sent = Box::pin(run());
        assert!(sent.as_mut().now_or_never().is_none());
        deadline.0.cancel();
        assert_eq!(sent.await.err(), Some(MaybeSent::ShuttingDown.into()));
        assert_eq!(run().await.err(), Some(NotSent::ShuttingDown.into()));
    }
}
