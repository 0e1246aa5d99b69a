//! Charges a request to its caller before anything is buffered or waited for, or refuses it with the limit's name.

use http::Version;

use super::record::{Record, Target};
use crate::flink::Class;
use crate::server::memory_of;
use crate::service::body::{Request, Response};
use crate::service::budget::{Budget, Priority};
use crate::service::rejection::Rejection;
use crate::service::untyped::{Middleware, Next};

/// Sets `Record::payer`.
#[derive(Clone)]
pub(super) struct ChargeCaller(pub &'static Budget);

impl Middleware for ChargeCaller {
    type Error = Rejection;

    async fn handle(&self, request: &mut Request, next: &impl Next) -> Result<Response, Rejection> {
        let record = Record::of(request);
        let (route, identity) = (record.route(), record.identity());
        let is_control = route.classification.operation.class() == Class::Control
            && !matches!(route.target, Target::Own(_));
        let priority = if is_control {
            Priority::Control
        } else {
            Priority::Ordinary
        };
        let caller = identity
            .account
            .get_or_init(|| self.0.account_of(&identity.name))
            .clone();
        let payer = self.0.request(caller, priority, memory_of(request))?;
        Record::of_mut(request).payer = Some(payer);

        let mut response = next.run(request).await?;
        if request.version() == Version::HTTP_2 {
            // One connection can leave a hundred responses unread. The server keeps each one's extensions until it is written.
            response
                .extensions_mut()
                .insert(Record::of(request).payer().clone());
        }
        Ok(response)
    }
}
