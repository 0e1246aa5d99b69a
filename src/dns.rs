//! The name server that leads the operator's `{id}-rest.{namespace}` to its sidecar. It forwards nothing.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use tokio::net::UdpSocket;

use crate::config::{HostName, Scheme};
use crate::registry::Registry;
use crate::route::operator_name;

const TTL_SECONDS: u32 = 5;

pub struct NameServer {
    pub suffix: HostName,
    /// The gateway's listeners: DNS cannot change the port or scheme that the operator uses.
    pub listeners: Vec<(SocketAddr, Scheme)>,
}

impl NameServer {
    pub async fn serve(self, socket: UdpSocket, registry: impl Fn() -> Arc<Registry>) {
        let mut packet = [0; 1500];
        loop {
            let Ok((length, asker)) = socket.recv_from(&mut packet).await else { continue };
            if let Some(answer) = self.respond(&packet[..length], &registry()) {
                let _ = socket.send_to(&answer, asker).await;
            }
        }
    }

    fn respond(&self, packet: &[u8], registry: &Registry) -> Option<Vec<u8>> {
        let asked = Message::from_vec(packet).ok().filter(|asked| asked.metadata.message_type == MessageType::Query)?;
        let mut answer = Message::response(asked.metadata.id, asked.metadata.op_code);
        answer.metadata.recursion_desired = asked.metadata.recursion_desired;
        answer.metadata.response_code = match (asked.metadata.op_code, &asked.queries[..]) {
            (OpCode::Query, [query]) => self.look_up(query, registry, &mut answer.answers),
            _ => ResponseCode::Refused,
        };
        answer.metadata.authoritative = answer.metadata.response_code != ResponseCode::Refused;
        answer.queries = asked.queries;
        answer.to_vec().ok()
    }

    fn look_up(&self, query: &Query, registry: &Registry, answers: &mut Vec<Record>) -> ResponseCode {
        let name = query.name().to_lowercase().to_ascii();
        let host =
            name.trim_end_matches('.').strip_suffix(self.suffix.as_str()).and_then(|host| host.strip_suffix('.'));
        // REFUSED sends the resolver to its next server, and NXDOMAIN to its next search domain.
        let Some(host) = host else { return ResponseCode::Refused };
        let Some(address) = self.address_for(host, registry) else { return ResponseCode::NXDomain };
        let data = match (query.query_type(), address) {
            (RecordType::A, IpAddr::V4(address)) => Some(RData::A(address.into())),
            (RecordType::AAAA, IpAddr::V6(address)) => Some(RData::AAAA(address.into())),
            _ => None,
        };
        answers.extend(data.map(|data| Record::from_rdata(query.name().clone(), TTL_SECONDS, data)));
        ResponseCode::NoError
    }

    fn address_for(&self, host: &str, registry: &Registry) -> Option<IpAddr> {
        let spec = &registry.get(&operator_name(host)?)?.spec;
        let port = spec.operator_port.filter(|_| !spec.destination.origins.is_empty())?;
        let (address, _) = self
            .listeners
            .iter()
            .find(|(address, scheme)| address.port() == port && *scheme == spec.settings.scheme)?;
        Some(if address.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { address.ip() })
    }
}
