//! A stand-in JobManager that can stall, reset, close and restart.

use std::collections::HashMap;
use std::io::{BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};
use socket2::SockRef;

use super::{Gate, Message, wait_until};

trait Stream: Read + Write {}
impl<S: Read + Write> Stream for S {}

/// The gateway's end of one connection.
pub struct Peer {
    stream: BufReader<Box<dyn Stream>>,
    socket: Arc<TcpStream>,
    done: bool,
}

impl Peer {
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.done |= self.stream.get_mut().write_all(bytes.as_ref()).is_err();
    }

    pub fn respond(&mut self, status: u16, headers: &[&str], body: &str) {
        let headers: String = headers
            .iter()
            .map(|header| format!("{header}\r\n"))
            .collect();
        self.write(format!(
            "HTTP/1.1 {status} Flink\r\nconnection: keep-alive\r\ncontent-length: {}\r\n{headers}\r\n{body}",
            body.len()
        ));
    }

    pub fn json(&mut self, status: u16, body: &str) {
        self.respond(
            status,
            &[
                "content-type: application/json; charset=UTF-8",
                "access-control-allow-origin: *",
            ],
            body,
        );
    }

    /// Sends a body of this many megabytes, for as long as it is taken.
    pub fn megabytes(&mut self, count: usize) {
        let chunk = vec![b'x'; 1_000_000];
        self.write(format!(
            "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n",
            count * chunk.len()
        ));
        (0..count).for_each(|_| self.write(&chunk));
    }

    /// Writes these bytes, and then ends the exchange with `end`.
    pub fn write_then(&mut self, bytes: impl AsRef<[u8]>, end: fn(&mut Self)) {
        self.write(bytes);
        end(self);
    }

    pub fn close(&mut self) {
        self.done = true;
    }

    pub fn reset(&mut self) {
        let _ = SockRef::from(&*self.socket).set_linger(Some(Duration::ZERO));
        self.done = true;
    }

    /// Says nothing until the gateway gives up.
    pub fn stall(&mut self) {
        let _ = self.stream.read(&mut [0]);
        self.done = true;
    }
}

#[derive(Default)]
struct State {
    seen: Vec<Message>,
    heads: usize,
    open: HashMap<usize, Arc<TcpStream>>,
    accepted: usize,
    listener: Option<Arc<TcpListener>>,
}

type Behaviour = dyn Fn(&Message, &mut Peer) + Send + Sync;

pub struct Flink {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
    behaviour: Arc<Behaviour>,
    tls: Option<Arc<ServerConfig>>,
}

impl Flink {
    pub fn start(behaviour: impl Fn(&Message, &mut Peer) + Send + Sync + 'static) -> Self {
        // An address of its own, so that no other test takes the port while it is stopped.
        Self::start_at(
            (
                [
                    127,
                    fastrand::u8(1..),
                    fastrand::u8(..),
                    fastrand::u8(1..255),
                ],
                0,
            )
                .into(),
            None,
            behaviour,
        )
    }

    pub fn start_at(
        address: SocketAddr,
        tls: Option<ServerConfig>,
        behaviour: impl Fn(&Message, &mut Peer) + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let this = Self {
            address: listener.local_addr().unwrap(),
            state: Arc::default(),
            behaviour: Arc::new(behaviour),
            tls: tls.map(Arc::new),
        };
        this.serve(listener);
        this
    }

    /// Answers every request with its target.
    pub fn echo() -> Self {
        Self::start(|request, peer| peer.json(200, request.target()))
    }

    /// Like `echo`, but targets with "held" in them wait for the gate.
    pub fn gated() -> (Self, Gate) {
        let gate = Gate::default();
        let held = gate.clone();
        let flink = Self::start(move |request, peer| {
            if request.target().contains("held") {
                held.wait();
            }
            peer.json(200, request.target());
        });
        (flink, gate)
    }

    fn serve(&self, listener: TcpListener) {
        let listener = Arc::new(listener);
        self.state.lock().unwrap().listener = Some(listener.clone());
        let state = self.state.clone();
        let behaviour = self.behaviour.clone();
        let tls = self.tls.clone();
        thread::spawn(move || {
            while let Ok((socket, _)) = listener.accept() {
                let _ = socket.set_nodelay(true);
                let state = state.clone();
                let behaviour = behaviour.clone();
                let tls = tls.clone();
                let socket = Arc::new(socket);
                let number = {
                    let mut state = state.lock().unwrap();
                    state.accepted += 1;
                    let number = state.accepted;
                    state.open.insert(number, socket.clone());
                    number
                };
                thread::spawn(move || {
                    let plain = socket.try_clone().unwrap();
                    let stream: Box<dyn Stream> = match tls {
                        Some(tls) => {
                            Box::new(StreamOwned::new(ServerConnection::new(tls).unwrap(), plain))
                        }
                        None => Box::new(plain),
                    };
                    let mut peer = Peer {
                        stream: BufReader::with_capacity(64 << 10, stream),
                        socket,
                        done: false,
                    };
                    while let (false, Ok(mut request)) = (
                        peer.done,
                        if peer.done {
                            Ok(Message::default())
                        } else {
                            Message::read_head(&mut peer.stream)
                        },
                    ) {
                        state.lock().unwrap().heads += 1;
                        if request.target().contains("unread") {
                            behaviour(&request, &mut peer);
                            break;
                        }
                        if request.read_body(&mut peer.stream).is_err() {
                            break;
                        }
                        state.lock().unwrap().seen.push(request.clone());
                        behaviour(&request, &mut peer);
                    }
                    state.lock().unwrap().open.remove(&number);
                });
            }
        });
    }

    /// Refuses new connections and cuts the open ones.
    pub fn stop(&self) {
        let listener = self.state.lock().unwrap().listener.take();
        if let Some(listener) = listener {
            let _ = SockRef::from(&*listener).shutdown(Shutdown::Both);
            wait_until("the listener is closed", || {
                Arc::strong_count(&listener) == 1
            });
        }
        self.close_connections();
    }

    pub fn resume(&self) {
        self.serve(TcpListener::bind(self.address).unwrap());
    }

    pub fn close_connections(&self) {
        self.state
            .lock()
            .unwrap()
            .open
            .values()
            .for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }

    /// The requests that arrived whole. A target with "unread" in it is answered before its body, and not listed.
    pub fn seen(&self) -> Vec<Message> {
        self.state.lock().unwrap().seen.clone()
    }

    pub fn take_seen(&self) -> Vec<Message> {
        std::mem::take(&mut self.state.lock().unwrap().seen)
    }

    pub fn count(&self, target: &str) -> usize {
        self.state
            .lock()
            .unwrap()
            .seen
            .iter()
            .filter(|request| request.target().contains(target))
            .count()
    }

    /// The requests of which at least the head arrived.
    pub fn heads(&self) -> usize {
        self.state.lock().unwrap().heads
    }

    pub fn accepted(&self) -> usize {
        self.state.lock().unwrap().accepted
    }

    pub fn open(&self) -> usize {
        self.state.lock().unwrap().open.len()
    }
}

impl Drop for Flink {
    fn drop(&mut self) {
        self.stop();
    }
}

/// The jobs of a stand-in that lists them.
#[derive(Clone, Default)]
pub struct Jobs(Arc<Mutex<Vec<Value>>>);

impl Jobs {
    pub fn set(&self, id: &str, name: &str, state: &str) {
        let mut jobs = self.0.lock().unwrap();
        jobs.retain(|job| job["jid"] != id);
        jobs.push(
            json!({"jid": id, "name": name, "state": state, "start-time": 1, "end-time": -1, "tasks": {"total": 1}}),
        );
    }

    /// Each job is also an application with the same id. A PATCH cancels.
    pub fn serve(jobs: &[(&str, &str, &str)]) -> (Flink, Self) {
        let this = Self::default();
        jobs.iter()
            .for_each(|(id, name, state)| this.set(id, name, state));
        let jobs = this.clone();
        let flink = Flink::start(move |request, peer| {
            let list = jobs.0.lock().unwrap().clone();
            let body = match request.target() {
                "/jobs/overview" => json!({"jobs": list}),
                "/applications/overview" => {
                    json!({"applications": list.iter().map(|job| json!({"id": job["jid"], "status": job["state"]})).collect::<Value>()})
                }
                "/overview" => {
                    json!({"taskmanagers": 1, "slots-total": 4, "slots-available": 3, "flink-version": "2.3.0"})
                }
                target => {
                    if let ("PATCH", Some(id)) = (request.method(), target.strip_prefix("/jobs/")) {
                        jobs.set(id, "cancelled", "CANCELED");
                    }
                    json!(target)
                }
            };
            peer.json(200, &body.to_string());
        });
        (flink, this)
    }
}
