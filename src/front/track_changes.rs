//! Tells the fleet of a request that reached a cluster, however it ended, so that the next list shows its effect.

use super::record::Record;
use crate::fleet::Fleet;
use crate::service::body::{Request, Response};
use crate::service::rejection::Rejection;
use crate::service::untyped::{Middleware, Next};

#[derive(Clone)]
pub(super) struct TrackChanges(pub &'static Fleet);

impl Middleware for TrackChanges {
    type Error = Rejection;

    async fn handle(&self, request: &mut Request, next: &impl Next) -> Result<Response, Rejection> {
        let change = Record::of(request)
            .call
            .as_ref()
            .filter(|call| Fleet::is_changed_by(call.operation));
        let _on_end = change.map(|call| {
            scopeguard::guard(call.clone(), |call| {
                if call.is_sent() {
                    self.0
                        .note_change(call.cluster.spec.listed_as(), call.operation);
                }
            })
        });
        next.run(request).await
    }
}
