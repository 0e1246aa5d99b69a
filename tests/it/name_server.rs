use std::net::{Ipv4Addr, UdpSocket};

use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::RecordType;

use crate::support::{Flink, Gateway, PATIENCE, wait_until};

#[test]
fn only_clusters_that_can_be_served_on_their_port_and_scheme_are_answered() {
    let gateway = Gateway::start("dns: {listen: '127.0.0.1:0'}\nclusters: {a: {url: x}}");
    let port = gateway.address.port();
    let plain = Flink::start_at(
        (Ipv4Addr::new(127, 0, 0, 2), gateway.address.port()).into(),
        None,
        |_, peer| peer.json(200, "{}"),
    );
    let tls_unannounced =
        Flink::start(|_, peer| peer.respond(301, &["location: https://jm:8081/"], ""));
    let mapped = Flink::echo();
    let jm = plain.address;
    let secret = tls_unannounced.address;
    gateway.reload("success", |folder| {
        folder.configure(&format!(
            "dns: {{listen: '127.0.0.1:0'}}\nclusters:\n  orders.prod: {{url: '{jm}'}}\n  mapped.prod: {{url: '{}', service_port: {port}}}\n  meshed.prod: {{url: '127.0.0.1:1', service_port: {port}}}\n  \
             port.prod: {{url: 'jm:1'}}\n  tls.prod: {{url: 'https://{jm}'}}\n  secret.prod: {{url: '{secret}', service_port: {port}}}",
            mapped.address
        ));
    });
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket
        .connect(gateway.addresses("dns listening")[0])
        .unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.send(b"not DNS").unwrap();
    let ask = |name: &str, kind| {
        let mut question = Message::query();
        let mut packet = [0; 512];
        question.add_query(Query::query(name.parse().unwrap(), kind));
        socket.send(&question.to_vec().unwrap()).unwrap();
        let length = socket.recv(&mut packet).unwrap();
        let answer = Message::from_vec(&packet[..length]).unwrap();
        (
            answer.metadata.response_code,
            answer
                .answers
                .iter()
                .map(|record| record.data.to_string())
                .collect::<String>(),
        )
    };

    for served in ["orders-rest.prod", "Orders-Rest.PROD", "mapped-rest.prod"] {
        let name = format!("{served}.flink-gateway.internal.");
        assert_eq!(
            ask(&name, RecordType::A),
            (ResponseCode::NoError, "127.0.0.1".into())
        );
        assert_eq!(
            ask(&name, RecordType::AAAA),
            (ResponseCode::NoError, String::new())
        );
    }
    for direct in [
        "meshed-rest.prod",
        "port-rest.prod",
        "tls-rest.prod",
        "secret-rest.prod",
        "gone-rest.prod",
        "orders.prod",
        "s3.example.com",
    ] {
        assert_eq!(
            ask(&format!("{direct}.flink-gateway.internal."), RecordType::A).0,
            ResponseCode::NXDomain,
            "{direct}"
        );
    }
    // One failed request is enough to send the operator around the gateway, and a probe brings it
    // back.
    let mapped_name = "mapped-rest.prod.flink-gateway.internal.";
    mapped.stop();
    gateway
        .get("/clusters/mapped.prod/jobs")
        .refusal(503, "unreachable");
    assert_eq!(ask(mapped_name, RecordType::A).0, ResponseCode::NXDomain);
    mapped.resume();
    wait_until("it is served again", || {
        ask(mapped_name, RecordType::A).0 == ResponseCode::NoError
    });
    for foreign in [
        "orders-rest.prod.",
        "example.com.",
        "orders-rest.prod.not-flink-gateway.internal.",
    ] {
        assert_eq!(
            ask(foreign, RecordType::A).0,
            ResponseCode::Refused,
            "{foreign}"
        );
    }
}
