//! HTTP to a log's kernel: the home's own, or whichever of several nodes answers.
//!
//! A request that gets no answer is sent again as the very same bytes, which are decided only once.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use paraph_core::{Answer, Fault, Op, Request};

use crate::address::{Address, Scheme};
use crate::connection::{Connection, Response, is_silence};
use crate::detour::Detour;
use crate::node::Node;
use crate::tls::Tls;
use crate::{Error, Home, Reply, Transport};

/// How long a request may go unanswered. It is longer than a kernel ever makes a query wait.
const TIMEOUT: Duration = Duration::from_secs(60);
/// How long one of several nodes may say nothing before the next is asked too.
const SILENCE: Duration = Duration::from_millis(1200);
/// Short enough that a node which waits is not taken for one that hangs.
const LONGEST_WAIT: Duration = Duration::from_millis(800);
/// How long nodes that fail or turn a request away are tried again.
const PATIENCE: Duration = Duration::from_secs(3);
const LOCAL_PATIENCE: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub struct Http {
    nodes: Vec<Node>,
    detour: Detour,
}

/// One request on its way round the nodes.
struct Delivery<'a> {
    request: &'a Request,
    silence: Duration,
    silences: u32,
    /// Some node may have heard it, and has not said what came of it.
    is_in_doubt: bool,
}

/// Why a node has given no answer.
enum Miss {
    /// It may only be slow, so it is listened to again in its next turn.
    Silent(Connection),
    Failed(io::Error),
    /// With 429 or 503.
    TurnedAway(Response),
}

impl Http {
    /// To the home's kernel. If none is running, `program` is asked to serve in the background.
    pub fn local(home: Home, program: Option<PathBuf>) -> Self {
        Self { nodes: vec![Node::local(home, program)], detour: Detour::default() }
    }

    /// Connects now to a home's kernel that is running, so that it has taken the connection by the
    /// time that the first request is signed.
    #[must_use]
    pub fn connected(self) -> Self {
        self.nodes.iter().for_each(|node| node.connect_ahead(TIMEOUT));
        self
    }

    /// To the nodes of one log: URLs with commas between them, in the order to try them. `home` may
    /// have their CA file, and remembers which of them to avoid.
    pub fn remote(urls: &str, home: Option<&Home>) -> Result<Self, Error> {
        let addresses = Address::list(urls)?;
        let is_secure = |address: &Address| address.scheme == Scheme::Https;
        let tls = addresses.iter().any(is_secure).then(|| Tls::new(home).map(Arc::new));
        let tls = tls.transpose()?;
        let node = |address| {
            let tls = tls.clone().filter(|_| is_secure(&address));
            Node::remote(address, tls)
        };
        let detour = Detour::new(urls, home.filter(|_| addresses.len() > 1));
        Ok(Self { nodes: addresses.into_iter().map(node).collect(), detour })
    }

    /// Only the first node to hear a query answers it. One that is just slow to answer would be given
    /// up on every time, so it gets longer the more `times` it has been asked before.
    fn send(&self, request: &Request, times: u32) -> Result<Reply<Vec<u8>>, Error> {
        let (silence, silences) = if self.nodes.len() > 1 {
            (SILENCE, 4_u32.saturating_pow(times))
        } else {
            (TIMEOUT, 1)
        };
        let patience = if self.is_private() { LOCAL_PATIENCE } else { PATIENCE };
        let mut delivery = Delivery { request, silence, silences, is_in_doubt: false };
        let mut turns: Vec<_> = self.nodes.iter().enumerate().map(|node| (node, None)).collect();
        turns.rotate_left(self.detour.first().min(self.nodes.len() - 1));
        let (started, mut troubled, mut pause) = (Instant::now(), None, FIRST_PAUSE);
        let mut refusal = None;
        loop {
            for (turn, ((index, node), miss)) in turns.iter_mut().enumerate() {
                match delivery.ask(node, miss.take())? {
                    Ok(response) => {
                        if turn > 0 {
                            self.detour.take(*index);
                        }
                        // Heard and refused once more: that says more than "heard already".
                        let refusal = refusal.filter(|_| times > 0 && response.status == 401);
                        return delivery.reply(refusal.unwrap_or(response));
                    }
                    Err(new) => {
                        if let Miss::TurnedAway(response) = &new {
                            refusal = Some(response.clone());
                        }
                        *miss = Some(new);
                    }
                }
            }
            let any = |is: fn(&Miss) -> bool| turns.iter().flat_map(|(_, miss)| miss).any(is);
            let is_refused = any(|miss| matches!(miss, Miss::TurnedAway(_)));
            let goes_on = if any(|miss| matches!(miss, Miss::Silent(_))) && !is_refused {
                started.elapsed() < TIMEOUT
            } else {
                // With no one listening on the home's socket, it is for the caller to take over.
                let is_gone = self.is_private()
                    && any(|miss| matches!(miss, Miss::Failed(cause) if is_absence(cause)));
                (is_refused || delivery.is_in_doubt && !is_gone)
                    && troubled.get_or_insert_with(Instant::now).elapsed() < patience
            };
            if !goes_on {
                let misses = turns.into_iter().filter_map(|((_, node), miss)| Some((node, miss?)));
                return delivery.give_up(misses);
            }
            if any(|miss| matches!(miss, Miss::TurnedAway(Response { status: 429, .. }))) {
                pause = LONGEST_PAUSE;
            }
            // At random, so that a crowd which was turned away together does not come back so.
            std::thread::sleep(pause.mul_f32(rand::random_range(0.5..1.0)));
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

impl Delivery<'_> {
    /// The outer error ends the delivery.
    fn ask(&mut self, node: &Node, last: Option<Miss>) -> Result<Result<Response, Miss>, Error> {
        if let Some(Miss::Silent(connection)) = last {
            return Ok(self.listen(node, connection));
        }
        match node.reuse().map(|connection| self.exchange(node, connection)) {
            // A node that has closed an idle connection is none the worse for it.
            Some(Err(Miss::Failed(cause))) if !is_silence(&cause) => {}
            Some(outcome) => return Ok(outcome),
            None => {}
        }
        let connection = node.connect(self.silence)?.map_err(Miss::Failed);
        Ok(connection.and_then(|connection| self.exchange(node, connection)))
    }

    fn exchange(&mut self, node: &Node, mut connection: Connection) -> Result<Response, Miss> {
        connection.send(node.host(), self.request).map_err(|cause| self.lose(node, cause))?;
        self.listen(node, connection)
    }

    fn listen(&mut self, node: &Node, mut connection: Connection) -> Result<Response, Miss> {
        let mut received = connection.receive();
        for _ in 1..self.silences {
            if received.as_ref().is_err_and(is_silence) {
                received = connection.receive();
            }
        }
        let response = match received {
            Ok(response) => response,
            Err(cause) => {
                return Err(match self.lose(node, cause) {
                    Miss::Failed(cause) if is_silence(&cause) => Miss::Silent(connection),
                    miss => miss,
                });
            }
        };
        if !response.is_last {
            node.keep(connection);
        }
        match response.status {
            429 => {
                // A query is heard before it is found to need a place to wait.
                self.is_in_doubt |= self.request.header.op == Op::Query;
                Err(Miss::TurnedAway(response))
            }
            // To an erasure it can mean "logged, but still on the disk", which no entry would tell.
            503 if self.request.header.op != Op::Erase => {
                self.is_in_doubt = true;
                Err(Miss::TurnedAway(response))
            }
            _ => Ok(response),
        }
    }

    fn lose(&mut self, node: &Node, cause: io::Error) -> Miss {
        self.is_in_doubt = true;
        node.forget_connections();
        Miss::Failed(cause)
    }

    fn reply(
        &self,
        Response { status, time, body, .. }: Response,
    ) -> Result<Reply<Vec<u8>>, Error> {
        let result = if status == 200 { Ok(body) } else { Err(parse::<Fault>(&body)?) };
        Ok(Reply { time, result, is_resent: self.is_in_doubt })
    }

    /// A kernel's own word on what is wrong says most. Failing that, each node's trouble is named.
    fn give_up<'a>(
        &self,
        misses: impl Iterator<Item = (&'a Node, Miss)>,
    ) -> Result<Reply<Vec<u8>>, Error> {
        let (mut names, mut causes) = (vec![], vec![]);
        for (node, miss) in misses {
            names.push(node.name());
            causes.push(match miss {
                Miss::TurnedAway(response) => return self.reply(response),
                Miss::Failed(cause) if !is_silence(&cause) => cause,
                _ => io::Error::new(ErrorKind::TimedOut, "it does not answer"),
            });
        }
        let kind = match causes.first().map(io::Error::kind) {
            _ if !self.is_in_doubt => ErrorKind::NotConnected,
            Some(ErrorKind::TimedOut) => ErrorKind::TimedOut,
            _ => ErrorKind::ConnectionAborted,
        };
        let mut causes: Vec<_> = causes.iter().map(io::Error::to_string).collect();
        causes.dedup();
        let cause = io::Error::new(kind, causes.join("; "));
        Err(Error::Unreachable { address: names.join(" or "), cause })
    }
}

impl Transport for Http {
    fn submit(&self, request: Request) -> Result<Reply<Answer>, Error> {
        let Reply { time, result, is_resent } = self.send(&request, 0)?;
        let result = match result {
            Ok(body) => Ok(parse(&body)?),
            Err(fault) => Err(fault),
        };
        Ok(Reply { time, result, is_resent })
    }

    fn query(&self, request: Request) -> Result<Reply<Vec<u8>>, Error> {
        self.send(&request, 0)
    }

    fn query_again(&self, request: Request, times: u32) -> Result<Reply<Vec<u8>>, Error> {
        self.send(&request, times)
    }

    fn is_private(&self) -> bool {
        self.nodes.iter().all(Node::is_local)
    }

    fn longest_wait(&self) -> Option<Duration> {
        (self.nodes.len() > 1).then_some(LONGEST_WAIT)
    }
}

pub(crate) fn parse<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(|error| {
        Error::BadReply(format!("{error}; if paraph was upgraded, run `paraph stop`"))
    })
}

fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound)
}
