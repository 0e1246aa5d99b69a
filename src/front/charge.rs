//! Charges a request to its caller before anything is buffered or waited for, or refuses it with
//! the limit's name.

use http::Version;

use super::stages::{Authorized, Charged};
use crate::flink::Class;
use crate::server::memory_of;
use crate::service::body::{Request, Response};
use crate::service::budget::{Budget, Priority};
use crate::service::layer::{Middleware, Next};
use crate::service::rejection::Rejection;

#[derive(Clone)]
pub(super) struct ChargeCaller(pub &'static Budget);

impl Middleware for ChargeCaller {
    type Needs = Authorized;
    type Gives = Charged;
    type Error = Rejection;

    async fn handle(
        &self,
        request: &mut Request,
        Authorized(caller): &Authorized,
        next: &impl Next<Charged>,
    ) -> Result<Response, Rejection> {
        let route = &caller.route;
        let is_control =
            route.classification.operation.class() == Class::Control && !route.is_the_gateways();
        let priority = if is_control {
            Priority::Control
        } else {
            Priority::Ordinary
        };
        let identity = &caller.identity;
        let account = identity
            .account
            .get_or_init(|| self.0.account_of(&identity.name));
        let charged = Charged {
            caller: caller.clone(),
            payer: self
                .0
                .request(account.clone(), priority, memory_of(request))?,
        };
        let is_http2 = request.version() == Version::HTTP_2;

        let mut response = next.run(request, &charged).await?;
        if is_http2 {
            // One connection can leave a hundred responses unread. The server keeps each one's
            // extensions until it is written.
            response.extensions_mut().insert(charged.payer);
        }
        Ok(response)
    }
}
