//! Tells the fleet of a request that reached a cluster, however it ended, so that the next list
//! shows its effect.

use super::stages::Located;
use crate::fleet::Fleet;
use crate::service::body::{Request, Response};
use crate::service::layer::{Middleware, Next};
use crate::service::rejection::Rejection;

#[derive(Clone)]
pub(super) struct TrackChanges(pub &'static Fleet);

impl Middleware for TrackChanges {
    type Needs = Located;
    type Gives = Located;
    type Error = Rejection;

    async fn handle(
        &self,
        request: &mut Request,
        located: &Located,
        next: &impl Next<Located>,
    ) -> Result<Response, Rejection> {
        let _on_end = scopeguard::guard(&located.call, |call| {
            if Fleet::is_changed_by(call.operation) && call.is_sent() {
                self.0
                    .note_change(call.cluster.spec.listed_as(), call.operation);
            }
        });
        next.run(request, located).await
    }
}
