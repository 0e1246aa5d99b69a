//! The name server that leads the operator's `{id}-rest.{namespace}` to its sidecar. It forwards nothing.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use tokio::net::UdpSocket;

use crate::config::{HostName, Scheme};
use crate::fleet::{Fleet, Health};
use crate::registry::Registry;
use crate::route::operator_name;

const TTL_SECONDS: u32 = 5;
/// A resolver waits 5 s for an answer.
const LOOK_TIMEOUT: Duration = Duration::from_millis(500);

pub struct NameServer {
    pub suffix: HostName,
    /// The gateway's listeners: DNS cannot change the port or scheme that the operator uses.
    pub listeners: Vec<(SocketAddr, Scheme)>,
    pub registry: Box<dyn Fn() -> Arc<Registry> + Send + Sync>,
    pub fleet: Arc<Fleet>,
}

impl NameServer {
    pub async fn serve(self, socket: UdpSocket) {
        const QUERIES_AT_ONCE: usize = 256;
        let (this, socket) = (&self, &socket);
        let packets = stream::repeat(()).filter_map(|()| async move {
            let mut packet = Vec::with_capacity(1500);
            let (_, asker) = socket.recv_buf_from(&mut packet).await.ok()?;
            Some((packet, asker))
        });
        let answering = packets.for_each_concurrent(QUERIES_AT_ONCE, |(packet, asker)| async move {
            if let Some(answer) = this.respond(&packet).await {
                let _ = socket.send_to(&answer, asker).await;
            }
        });
        answering.await;
    }

    async fn respond(&self, packet: &[u8]) -> Option<Vec<u8>> {
        let asked = Message::from_vec(packet).ok().filter(|asked| asked.metadata.message_type == MessageType::Query)?;
        let mut answer = Message::response(asked.metadata.id, asked.metadata.op_code);
        answer.metadata.recursion_desired = asked.metadata.recursion_desired;
        answer.metadata.response_code = match (asked.metadata.op_code, &asked.queries[..]) {
            (OpCode::Query, [query]) => self.look_up(query, &mut answer.answers).await,
            _ => ResponseCode::Refused,
        };
        answer.metadata.authoritative = answer.metadata.response_code != ResponseCode::Refused;
        answer.queries = asked.queries;
        answer.to_vec().ok()
    }

    async fn look_up(&self, query: &Query, answers: &mut Vec<Record>) -> ResponseCode {
        let name = query.name().to_lowercase().to_ascii();
        let host =
            name.trim_end_matches('.').strip_suffix(self.suffix.as_str()).and_then(|host| host.strip_suffix('.'));
        // REFUSED sends the resolver to its next server, and NXDOMAIN to its next search domain.
        let Some(host) = host else { return ResponseCode::Refused };
        let Some(address) = self.address_for(host).await else { return ResponseCode::NXDomain };
        let data = match (query.query_type(), address) {
            (RecordType::A, IpAddr::V4(address)) => Some(RData::A(address.into())),
            (RecordType::AAAA, IpAddr::V6(address)) => Some(RData::AAAA(address.into())),
            _ => None,
        };
        answers.extend(data.map(|data| Record::from_rdata(query.name().clone(), TTL_SECONDS, data)));
        ResponseCode::NoError
    }

    async fn address_for(&self, host: &str) -> Option<IpAddr> {
        let cluster = (self.registry)().get(&operator_name(host)?)?.clone();
        let spec = &cluster.spec;
        let port = spec.operator_port.filter(|_| !spec.destination.origins.is_empty())?;
        let (address, _) = self
            .listeners
            .iter()
            .find(|(address, scheme)| address.port() == port && *scheme == spec.settings.scheme)?;
        // A Service does not show TLS, so only a call tells whether the scheme and the trust are right.
        let status = self.fleet.status_of(&spec.name, LOOK_TIMEOUT).await?;
        if status.wants_tls() || spec.settings.scheme == Scheme::Https && status.health() != Health::Up {
            return None;
        }
        Some(if address.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { address.ip() })
    }
}
