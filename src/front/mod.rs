//! The way from a client's request to a cluster or to the fleet: one list of layers, each in a file of its own.

mod authenticate;
mod authorize;
mod base_path;
mod browser_guard;
mod charge;
mod compress;
mod compressed_files;
mod dispatch;
mod find_trigger;
mod freeze;
mod history;
mod last_sent;
mod locate;
mod observe;
mod record;
mod render_errors;
mod request_id;
mod require_audit;
mod route;
mod savepoint;
mod state;
#[cfg(test)]
mod testing;
mod track_changes;
mod ui_bar;
mod ui_files;

use tower::ServiceBuilder;

pub use state::{Gateway, Snapshot};

use crate::service::failure::Failure;
use crate::service::layer::HttpService;
use crate::service::untyped::{Around, Stack, erase, leak};

pub fn stack(gateway: &'static Gateway, upstream: impl HttpService<Failure>) -> Stack {
    let Gateway {
        snapshot,
        fleet,
        budget,
        ..
    } = gateway;
    let list = ServiceBuilder::new()
        .layer(Around(observe::Observe(gateway)))
        .layer(Around(request_id::RequestId))
        .layer(Around(base_path::BasePath(snapshot)))
        .layer(Around(compress::Compress))
        .layer(Around(render_errors::RenderErrors(snapshot)))
        .layer(Around(route::FindRoute(snapshot)))
        .layer(Around(authenticate::Authenticate(gateway)))
        .layer(Around(authorize::Authorize(snapshot)))
        .layer(Around(charge::ChargeCaller(budget)))
        .layer(Around(find_trigger::FindTrigger(gateway)))
        .layer(Around(locate::Locate(gateway)))
        .layer(Around(history::GuardHistory(fleet)))
        .layer(Around(browser_guard::BrowserGuard(snapshot)))
        .layer(Around(freeze::EnforceFreeze))
        .layer(Around(ui_bar::UiBar(snapshot)))
        .layer(Around(ui_files::UiFiles::new(budget)))
        .layer(Around(require_audit::RequireAudit))
        .layer(Around(track_changes::TrackChanges(fleet)))
        .service(dispatch::Dispatch { gateway, upstream });
    erase(leak(list))
}
