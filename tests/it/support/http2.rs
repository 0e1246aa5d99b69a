//! An HTTP/2 client with the blocking calls of the HTTP/1 one.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use rcgen::{CertifiedKey, KeyPair};
use tokio::runtime::Handle;

use super::{Flink, Folder, Gateway, Message, PATIENCE};

static PAIR: LazyLock<CertifiedKey<KeyPair>> =
    LazyLock::new(|| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());

static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let handle = runtime.handle().clone();
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    handle
});

fn wait<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(async {
        tokio::time::timeout(PATIENCE, future)
            .await
            .expect("waited in vain")
    })
}

impl Gateway {
    /// Like `before`, with a TLS port beside the plain one.
    pub fn with_http2(flink: &Flink, yaml: &str) -> Self {
        let folder = Folder::with(&[(
            "own.pem",
            &(PAIR.cert.pem() + &PAIR.signing_key.serialize_pem()),
        )]);
        let tls = "tls: {listen: '127.0.0.1:0', cert_file: own.pem, key_file: own.pem}";
        Self::start_in(
            folder,
            &format!(
                "clusters: {{a: {{url: '{}', hosts: a.test}}}}\n{tls}\n{yaml}",
                flink.address
            ),
        )
    }

    pub fn http2(&self) -> Http2 {
        self.http2_with_window(65_535)
    }

    #[allow(
        deprecated,
        reason = "the builder that takes the process's only crypto provider is the short one"
    )]
    pub fn http2_with_window(&self, window: u32) -> Http2 {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(PAIR.cert.der().clone()).unwrap();
        let mut config = rustls::ClientConfig::builder()
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = vec![b"h2".into()];
        wait(async {
            let socket = tokio::net::TcpStream::connect(self.addresses("listening")[1])
                .await
                .unwrap();
            socket.set_nodelay(true).unwrap();
            let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
            let stream = connector
                .connect("localhost".try_into().unwrap(), socket)
                .await
                .unwrap();
            let handshake = h2::client::Builder::new()
                .initial_window_size(window)
                .initial_connection_window_size(1 << 30)
                .handshake(stream);
            let (sender, mut connection) = handshake.await.unwrap();
            Http2 {
                sender,
                pings: connection.ping_pong().unwrap(),
                connection: tokio::spawn(connection),
            }
        })
    }
}

pub struct Http2 {
    sender: SendRequest<Bytes>,
    pings: h2::PingPong,
    connection: tokio::task::JoinHandle<Result<(), h2::Error>>,
}

/// Dropping it resets the stream.
pub struct Http2Stream {
    response: ResponseFuture,
    body: h2::SendStream<Bytes>,
}

impl Http2 {
    /// Sends the head alone. A target without a scheme is for `localhost`.
    pub fn open(&mut self, line: &str, headers: &[&str]) -> Http2Stream {
        let (method, target) = line.split_once(' ').unwrap();
        let uri = if target.starts_with('/') {
            format!("https://localhost{target}")
        } else {
            target.into()
        };
        let fields = headers
            .iter()
            .map(|header| header.split_once(": ").unwrap());
        let request = fields.fold(http::Request::builder(), |request, (name, value)| {
            request.header(name, value)
        });
        wait(std::future::poll_fn(|cx| self.sender.poll_ready(cx))).unwrap();
        let (response, body) = self
            .sender
            .send_request(request.method(method).uri(uri).body(()).unwrap(), false)
            .unwrap();
        Http2Stream { response, body }
    }

    pub fn begin(&mut self, line: &str) -> Http2Stream {
        self.open(line, &["content-length: 2"]).send("{}")
    }

    #[track_caller]
    pub fn call(&mut self, line: &str) -> Message {
        self.begin(line).read().unwrap()
    }

    /// False once the gateway has closed the connection.
    pub fn ping(&mut self) -> bool {
        wait(self.pings.ping(h2::Ping::opaque())).is_ok()
    }
}

impl Drop for Http2 {
    fn drop(&mut self) {
        self.connection.abort();
    }
}

impl Http2Stream {
    /// Sends the whole body.
    pub fn send(mut self, body: impl Into<Bytes>) -> Self {
        // It fails if the gateway has responded already.
        let _ = self.body.send_data(body.into(), true);
        self
    }

    pub fn send_part(mut self, part: impl Into<Bytes>) -> Self {
        let _ = self.body.send_data(part.into(), false);
        self
    }

    pub fn read(self) -> Result<Message, h2::Error> {
        wait(async {
            let (head, mut stream) = self.response.await?.into_parts();
            let fields = head
                .headers
                .iter()
                .map(|(name, value)| format!("{name}: {}\r\n", value.to_str().unwrap()));
            let mut body = Vec::new();
            while let Some(data) = stream.data().await.transpose()? {
                body.extend_from_slice(&data);
                stream.flow_control().release_capacity(data.len())?;
            }
            Ok(Message {
                head: format!(
                    "HTTP/2 {} \r\n{}",
                    head.status.as_u16(),
                    String::from_iter(fields)
                ),
                length: body.len(),
                body,
            })
        })
    }
}
