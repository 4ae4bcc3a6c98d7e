//! What the tests share: a sender and a recipient, and servers on loopback.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::Value;
use tempfile::TempDir;

use crate::http::{Client, Listen, Names, Running, Server, Service};
use crate::inbox::{Arrival, Inbox, Intake, Quota};
use crate::resolve::{Limits, Resolvers};
use crate::trust::Senders;
use crate::{Canonical, Code, Draft, Envelope, Members, Missing, Policy, PrivateKey};
use crate::{Receiver, Result, Verifier};

pub const SENDER: &str = "agent:a@one.test";
pub const OTHER_SENDER: &str = "agent:c@one.test";
pub const RECIPIENT: &str = "agent:b+é@two.test";
pub const LIMITS: Limits = Limits { timeout: Duration::from_secs(60), max_bytes: 1000 };

/// A way to spoil something, and the code that it should then get.
pub type Fault<T> = (Code, fn(&mut T));

pub fn folder() -> TempDir {
    tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir().unwrap()
}

#[track_caller]
pub fn code<T>(result: Result<T>) -> Code {
    result.err().expect("it should have failed").code
}

/// A sender's key, and a recipient that trusts it and resolves `text:X` to the bytes of X.
pub struct Pair {
    pub key: PrivateKey,
    pub verifier: Verifier,
}

impl Pair {
    pub fn new() -> Self {
        let key = PrivateKey::generate();
        let trust = [SENDER, OTHER_SENDER].map(|name| (name.into(), vec![key.public().into()]));
        let policy = Policy { limits: LIMITS, ..Policy::new(RECIPIENT) };
        let verifier = Verifier {
            policy,
            trust: Arc::new(Senders::from(trust)),
            resolvers: Resolvers::default(),
        };
        let mut pair = Self { key, verifier };
        pair.resolve_with(|text| Ok(text.into()));
        pair
    }

    pub fn resolve_with(
        &mut self,
        resolve: impl Fn(&str) -> Result<Vec<u8>> + Send + Sync + 'static,
    ) {
        self.verifier.resolvers = Resolvers::default();
        let resolver = move |uri: &str, _| resolve(uri.strip_prefix("text:").unwrap());
        self.verifier.resolvers.register("text", resolver).unwrap();
    }

    pub fn signal(&self, text: &str) -> Envelope {
        let draft = Draft {
            sender: SENDER.into(),
            recipient: RECIPIENT.into(),
            kind: "handoff".into(),
            canonical: Canonical::of("object", &format!("text:{text}"), text.as_bytes()),
            ttl_seconds: 600,
        };
        draft.sign(&self.key).unwrap()
    }

    pub fn signal_with(&self, text: &str, change: impl FnOnce(&mut Members)) -> Envelope {
        let mut members = Members::clone(&self.signal(text));
        change(&mut members);
        members.sign(&self.key).unwrap()
    }
}

/// A [`Pair`] whose recipient has an inbox.
pub struct Desk {
    pub pair: Pair,
    pub receiver: Receiver,
    pub inbox: Arc<Inbox>,
    pub dir: TempDir,
}

impl Desk {
    pub fn new(quota: Quota) -> Self {
        let (dir, pair) = (folder(), Pair::new());
        let inbox = Arc::new(Inbox::open(dir.path(), Missing::Create).unwrap());
        let intake = Intake::new(inbox.clone(), quota).unwrap();
        let receiver = Receiver { verifier: pair.verifier.clone(), intake, recorder: None };
        Self { pair, receiver, inbox, dir }
    }

    pub fn receive(&self, envelope: Envelope) -> Result<Arrival> {
        self.receiver.receive(envelope).map(|acceptance| acceptance.status)
    }

    pub fn deliver(&self, text: &str) -> Envelope {
        let envelope = self.pair.signal(text);
        assert_eq!(self.receive(envelope.clone()), Ok(Arrival::Accepted));
        envelope
    }
}

pub fn serve(service: impl Service) -> Running {
    Server::bind(Listen { rate_limit: 0, ..Listen::default() }, service).unwrap().spawn()
}

pub fn exchange(server: SocketAddr, line: &str, headers: &str, body: &str) -> (u16, Value) {
    let request =
        format!("{line} HTTP/1.1\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
    raw_exchange(server, request.as_bytes())
}

pub fn raw_exchange(server: SocketAddr, request: &[u8]) -> (u16, Value) {
    let reply = String::from_utf8(forward(server, request)).unwrap();
    let status = reply.split(' ').nth(1).unwrap().parse().unwrap();
    (status, serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap())
}

fn forward(server: SocketAddr, request: &[u8]) -> Vec<u8> {
    let (mut stream, mut reply) = (TcpStream::connect(server).unwrap(), Vec::new());
    stream.write_all(request).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    stream.read_to_end(&mut reply).unwrap();
    reply
}

/// Gives these addresses for every name, and lets a client reach them.
pub struct TestNames(pub Vec<SocketAddr>);

impl Names for TestNames {
    fn lookup(&self, _: &str, _: u16) -> io::Result<Vec<SocketAddr>> {
        Ok(self.0.clone())
    }

    fn may_reach(&self, address: IpAddr) -> bool {
        address.is_loopback()
    }
}

/// A TLS server on loopback, with a certificate from an authority of its own.
pub struct Site {
    pub address: SocketAddr,
    pub root: Vec<u8>,
}

impl Site {
    /// `reply` is what follows `HTTP/1.1 `.
    pub fn answering(name: &str, reply: &str) -> Self {
        let reply = format!("HTTP/1.1 {reply}");
        Self::start(&[name], move |_| reply.clone().into_bytes())
    }

    pub fn in_front_of(names: &[&str], server: SocketAddr) -> Self {
        Self::start(names, move |request| forward(server, request))
    }

    pub fn client(&self) -> Client {
        Client::default().with_names(TestNames(vec![self.address])).with_roots(&[&self.root])
    }

    fn start(names: &[&str], answer: impl Fn(&[u8]) -> Vec<u8> + Send + 'static) -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let (key, names) =
            (KeyPair::generate().unwrap(), names.iter().map(|name| name.to_string()));
        let leaf =
            CertificateParams::new(Vec::from_iter(names)).unwrap().signed_by(&key, &authority);
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let config = rustls::ServerConfig::builder_with_provider(crate::http::provider());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = Arc::new(config.with_single_cert(vec![leaf.unwrap().into()], key).unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        std::thread::spawn(move || {
            for socket in listener.incoming() {
                let session = rustls::ServerConnection::new(config.clone()).unwrap();
                let mut stream = rustls::StreamOwned::new(session, socket.unwrap());
                if let Ok(request) = read_request(&mut stream) {
                    let _ = stream.write_all(&answer(&request));
                    stream.conn.send_close_notify();
                    let _ = stream.flush();
                }
            }
        });
        Self { address, root: authority.der().to_vec() }
    }
}

fn read_request(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let (mut request, mut byte) = (Vec::new(), [0]);
    while !request.ends_with(b"\r\n\r\n") {
        stream.read_exact(&mut byte)?;
        request.extend(byte);
    }
    let head = String::from_utf8_lossy(&request).to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    stream.take(length.unwrap_or(0)).read_to_end(&mut request)?;
    Ok(request)
}
