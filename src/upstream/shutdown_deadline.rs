//! Gives a mutating request a response before the process exits. A dropped connection would make Flink's client repeat it.

use tokio_util::sync::CancellationToken;

use super::call::Call;
use crate::service::body::{Request, Response};
use crate::service::failure::{Failure, MaybeSent, NotSent};
use crate::service::untyped::{Middleware, Next};

#[derive(Clone)]
pub(super) struct ShutdownDeadline(pub CancellationToken);

impl Middleware for ShutdownDeadline {
    type Error = Failure;

    async fn handle(
        &self,
        request: &mut Request,
        next: &impl Next<Failure>,
    ) -> Result<Response, Failure> {
        let Some(call) = Some(Call::of(request))
            .filter(|call| !call.operation.is_harmless())
            .cloned()
        else {
            return next.run(request).await;
        };
        let racing = async {
            tokio::select! {
                biased;
                () = self.0.cancelled() => Err(if call.is_sent() { MaybeSent::ShuttingDown.into() } else { NotSent::ShuttingDown.into() }),
                outcome = next.run(request) => outcome,
            }
        };
        Box::pin(racing).await
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::flink::Operation;
    use crate::service::untyped::NextFn;
    use crate::upstream::call::test_request;

    #[tokio::test]
    async fn the_failure_says_whether_the_request_was_sent_and_nothing_is_sent_afterwards() {
        let deadline = ShutdownDeadline(CancellationToken::new());
        let hanging = NextFn(|request: &mut Request| {
            let call = Call::of(request).clone();
            async move {
                call.set_sent();
                std::future::pending().await
            }
        });
        let run = async || {
            deadline
                .handle(
                    &mut test_request(Operation::RunJar, Default::default()),
                    &hanging,
                )
                .await
        };
        let (mut sent, late) = (Box::pin(run()), run());
        assert!(sent.as_mut().now_or_never().is_none());
        deadline.0.cancel();
        assert_eq!(
            (sent.await.err(), late.await.err()),
            (
                Some(MaybeSent::ShuttingDown.into()),
                Some(NotSent::ShuttingDown.into())
            )
        );
    }
}
