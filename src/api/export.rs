//! `/export`: this gateway's clusters and jobs for a hub, as one JSON value a line.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderValue, StatusCode};
use http_body::Frame;
use http_body_util::StreamBody;
use tokio::task::coop::consume_budget;

use super::lists::{PIECE, UNREAD};
use super::query::bad_query;
use crate::auth::Identity;
use crate::config::Role;
use crate::fleet::{ExportQuery, Fleet, Urgency};
use crate::service::body::{self, Body, Response};
use crate::service::budget::{Payer, Resource};
use crate::service::rejection::{Reason, Rejection};

pub(super) async fn respond(
    fleet: &Fleet,
    identity: &Identity,
    payer: &Arc<Payer>,
    query: Option<&str>,
) -> Result<Response, Rejection> {
    let mut query: ExportQuery = serde_urlencoded::from_str(query.unwrap_or_default())
        .map_err(|_| bad_query("this route is for another gateway's use".into()))?;
    // The hub is a replica of this gateway, and would see each cluster twice.
    if fleet.has_site_at(&query.url) {
        return Err(Rejection::fixed(
            503,
            Reason::Loop,
            "this gateway is among its own sites; remove it from `sites`",
        ));
    }
    // Urgent polls skip the gap between polls, so they are for callers who may change a job.
    if identity.best_role() < Some(Role::Editor) {
        query.refresh = query.refresh.map(|_| Urgency::Soon);
    }
    let export = fleet.export(&query, |cluster| identity.sees(cluster), payer);
    let lines = export.await?.into_lines()?;
    let unread = payer.charge(Resource::Memory, UNREAD)?;
    let pieces = stream::unfold((lines, unread), |(mut lines, unread)| async move {
        let mut piece = Vec::with_capacity(PIECE + 1024);
        while piece.len() < PIECE
            && let Some(line) = lines.next()
        {
            serde_json::to_writer(&mut piece, &line).expect("these types have only string keys");
            piece.push(b'\n');
            consume_budget().await;
        }
        (!piece.is_empty()).then(|| (Bytes::from(piece), (lines, unread)))
    });
    let mut response = body::response(StatusCode::OK, "application/x-ndjson", "");
    response
        .headers_mut()
        .insert("x-flink-gateway-export", HeaderValue::from_static("1"));
    *response.body_mut() = Body::stream(
        Bytes::new(),
        StreamBody::new(pieces.map(Frame::data).map(Ok)),
    );
    Ok(response)
}
