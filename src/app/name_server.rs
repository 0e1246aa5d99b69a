//! The name server that leads the operator's `{id}-rest.{namespace}` to its sidecar. It forwards
//! nothing.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use http::StatusCode;
use tokio::net::UdpSocket;
use tokio::time::{Instant, timeout};
use tracing::debug;

use crate::clusters::registry::{Cluster, Probe};
use crate::clusters::router::operator_name;
use crate::config::{HostName, Scheme};
use crate::front::Gateway;
use crate::upstream::Fetcher;

const TTL_SECONDS: u32 = 5;
/// How long a successful probe holds.
const GOOD_FOR: Duration = Duration::from_secs(5);
/// And how long while the operator's own requests show that the cluster responds.
const GOOD_WHILE_USED: Duration = Duration::from_secs(60);
const BAD_FOR: Duration = Duration::from_secs(1);
/// How long a query waits for a probe. The pod's resolver gives up after 2 s.
const PROBE_WAIT: Duration = Duration::from_millis(1500);
/// After a failure, since each of the operator's requests to an unreachable cluster waits so long.
const REPEATED_PROBE_WAIT: Duration = Duration::from_millis(100);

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
        let this = &self;
        let socket = &socket;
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

    /// Only for a cluster that the gateway can reach: any other the operator may still reach
    /// through its Service.
    async fn address_for(&self, host: &str) -> Option<IpAddr> {
        let cluster = self
            .gateway
            .snapshot
            .load()
            .registry
            .get(&operator_name(host)?)?
            .clone();
        let wanted = (cluster.spec.operator_port?, cluster.spec.settings.scheme);
        let listener = self
            .listeners
            .iter()
            .find(|(address, scheme)| (address.port(), *scheme) == wanted);
        let Some((address, _)) = listener else {
            debug!(
                host,
                ?wanted,
                "no listener has this cluster's port and scheme"
            );
            return None;
        };
        let ip = if address.ip().is_unspecified() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            address.ip()
        };
        let is_reachable = self.can_reach(&cluster).await;
        debug!(
            host,
            is_reachable, "the operator asked for a cluster's address"
        );
        is_reachable.then_some(ip)
    }

    /// A Service shows neither TLS nor a mesh, so only a request tells. `/config` costs a
    /// JobManager the least.
    async fn can_reach(&self, cluster: &Arc<Cluster>) -> bool {
        let pool = &cluster.backend.pool;
        let is_up =
            pool.replicas(|replicas| replicas.current().is_some_and(|replica| !replica.is_down()));
        let good_for = if pool.was_used_within(GOOD_FOR) {
            GOOD_WHILE_USED
        } else {
            GOOD_FOR
        };
        let last = cluster.probe.borrow().last;
        let wait = match last {
            Some((probed, true)) if is_up && probed.elapsed() < good_for => return true,
            Some((probed, false)) if probed.elapsed() < BAD_FOR => return false,
            Some((_, false)) => REPEATED_PROBE_WAIT,
            _ => PROBE_WAIT,
        };
        if cluster
            .probe
            .send_if_modified(|probe| !std::mem::replace(&mut probe.is_running, true))
        {
            let fetcher = self.fetcher;
            let cluster = cluster.clone();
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
        let done = timeout(wait, probe.wait_for(|probe| !probe.is_running)).await;
        matches!(done, Ok(Ok(probe)) if matches!(probe.last, Some((_, true))))
    }
}
