//! The name server that leads the operator's `{id}-rest.{namespace}` to its sidecar. It forwards nothing.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use http::StatusCode;
use tokio::net::UdpSocket;
use tokio::time::{Instant, timeout};

use crate::clusters::registry::{Cluster, Probe};
use crate::clusters::router::operator_name;
use crate::config::{HostName, Scheme};
use crate::front::Gateway;
use crate::upstream::Fetcher;

const TTL_SECONDS: u32 = 5;
/// How long a probe's result holds. Responses to the operator's requests extend a good one, up to a minute.
const GOOD_FOR: Duration = Duration::from_secs(5);
const BAD_FOR: Duration = Duration::from_secs(1);

pub struct NameServer {
    pub suffix: HostName,
    /// The gateway's listeners: DNS cannot change the port or scheme that the operator uses.
    pub listeners: Vec<(SocketAddr, Scheme)>,
    pub gateway: &'static Gateway,
    pub fetcher: Fetcher,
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
        let answering =
            packets.for_each_concurrent(QUERIES_AT_ONCE, |(packet, asker)| async move {
                if let Some(answer) = this.respond(&packet).await {
                    let _ = socket.send_to(&answer, asker).await;
                }
            });
        answering.await;
    }

    async fn respond(&self, packet: &[u8]) -> Option<Vec<u8>> {
        let asked = Message::from_vec(packet)
            .ok()
            .filter(|asked| asked.metadata.message_type == MessageType::Query)?;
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
        let host = name
            .trim_end_matches('.')
            .strip_suffix(self.suffix.as_str())
            .and_then(|host| host.strip_suffix('.'));
        // REFUSED sends the resolver to its next server, and NXDOMAIN to its next search domain.
        let Some(host) = host else {
            return ResponseCode::Refused;
        };
        let Some(address) = self.address_for(host).await else {
            return ResponseCode::NXDomain;
        };
        let data = match (query.query_type(), address) {
            (RecordType::A, IpAddr::V4(address)) => Some(RData::A(address.into())),
            (RecordType::AAAA, IpAddr::V6(address)) => Some(RData::AAAA(address.into())),
            _ => None,
        };
        answers
            .extend(data.map(|data| Record::from_rdata(query.name().clone(), TTL_SECONDS, data)));
        ResponseCode::NoError
    }

    /// Only for a cluster that the gateway can reach: any other the operator may still reach through its Service.
    async fn address_for(&self, host: &str) -> Option<IpAddr> {
        let cluster = self
            .gateway
            .snapshot
            .load()
            .registry
            .get(&operator_name(host)?)?
            .clone();
        let wanted = (cluster.spec.operator_port?, cluster.spec.settings.scheme);
        let (address, _) = self
            .listeners
            .iter()
            .find(|(address, scheme)| (address.port(), *scheme) == wanted)?;
        let ip = if address.ip().is_unspecified() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            address.ip()
        };
        self.can_reach(&cluster).await.then_some(ip)
    }

    /// A Service shows neither TLS nor a mesh, so only a request tells. `/config` costs a JobManager the least.
    async fn can_reach(&self, cluster: &Arc<Cluster>) -> bool {
        let (pool, last) = (&cluster.backend.pool, cluster.probe.borrow().last);
        let is_up =
            pool.replicas(|replicas| replicas.current().is_some_and(|replica| !replica.is_down()));
        let patience = match last.map(|(probed, is_good)| (probed.elapsed(), is_good)) {
            Some((age, true))
                if is_up
                    && (age < GOOD_FOR
                        || age < 12 * GOOD_FOR && pool.was_used_within(GOOD_FOR)) =>
            {
                return true;
            }
            Some((age, false)) if age < BAD_FOR => return false,
            // The operator's every request to an unreachable cluster waits this long.
            Some((_, false)) => Duration::from_millis(100),
            // The pod's resolver waits 2 s.
            _ => Duration::from_millis(1500),
        };
        if cluster
            .probe
            .send_if_modified(|probe| !std::mem::replace(&mut probe.is_running, true))
        {
            let (fetcher, cluster) = (self.fetcher, cluster.clone());
            tokio::spawn(async move {
                let is_good = matches!(
                    fetcher.get(&cluster, "/config", GOOD_FOR).await,
                    Ok((StatusCode::OK, _))
                );
                cluster.probe.send_replace(Probe {
                    is_running: false,
                    last: Some((Instant::now(), is_good)),
                });
            });
        }
        let mut probe = cluster.probe.subscribe();
        let done = timeout(patience, probe.wait_for(|probe| !probe.is_running)).await;
        matches!(done, Ok(Ok(probe)) if matches!(probe.last, Some((_, true))))
    }
}
