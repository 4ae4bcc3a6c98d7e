//! The agent's socket: how a confined program reaches the kernel with no key, and has the hub
//! outside run a command under a grant of its own.

mod signer;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use paraph_client::{Client, Credential, Reply, Transport};
use paraph_core::{Answer, Decision, Fault, Op, Request, Time};

use rustix::event::PollFlags;
use serde::{Deserialize, Serialize};

pub(crate) use self::signer::serve_agent;
use crate::Error;
use crate::channel::Channel;
use crate::error::Refusal;
use crate::hub::Finished;
use crate::job::Job;
use crate::sandbox::AGENT_SOCKET;
use crate::signals::Signals;
use crate::streams::{Over, wait_for};

/// The hub, as a program in its sandbox sees it.
pub struct Outside(Channel);

#[derive(Serialize, Deserialize)]
enum Wish {
    /// Answered with the text of a key file that has the agent's name and a worthless key.
    StandIn,
    /// Answered with [`Relayed`].
    Request { op: Op, body: String },
    /// With the standard streams. Signals follow, and it is answered with [`Ended`].
    Run { job: Box<Job>, wait: Duration },
}

/// The kernel's time, and its answer as JSON.
type Relayed = (Time, Result<String, Fault>);
/// The error has a message.
type Ended = Result<Finished, (String, Option<Refusal>)>;

impl Outside {
    /// `None` unless this process is in a sandbox.
    pub fn connect() -> Option<io::Result<Self>> {
        let connect = || UnixStream::connect(AGENT_SOCKET).map(|it| Self(it.into()));
        Path::new(AGENT_SOCKET).exists().then(connect)
    }

    /// A client of the agent that the sandbox was granted to. The hub signs for it.
    pub fn client(self) -> Result<Client, Error> {
        let stand_in = self.exchange::<Result<String, String>>(&Wish::StandIn)?;
        let stand_in = stand_in
            .map_err(|message| Error::Outside { message, refusal: Some((Decision::Deny, None)) })?;
        Ok(Client::new(Credential::parse(&stand_in).map_err(io::Error::other)?, Arc::new(self)))
    }

    /// Has the hub run a job with this process's standard streams and signals.
    pub fn run(self, job: Job, wait: Duration) -> Result<Finished, Error> {
        let (channel, signals) = (self.0, Signals::terminating()?);
        let streams = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
        channel.send(&Wish::Run { job: job.into(), wait }, &streams)?;
        while wait_for(signals.as_fd(), PollFlags::IN, Some(Over(channel.as_fd()))).is_some() {
            let _ = channel.send(&signals.next()?.as_raw(), &[]);
        }
        let ended: Ended = channel.receive()?.0;
        ended.map_err(|(message, refusal)| Error::Outside { message, refusal })
    }

    fn exchange<T: serde::de::DeserializeOwned>(&self, wish: &Wish) -> io::Result<T> {
        self.0.send(wish, &[])?;
        Ok(self.0.receive()?.0)
    }
}

impl Transport for Outside {
    fn submit(&self, request: Request) -> Result<Reply<Answer>, paraph_client::Error> {
        let Reply { time, result, .. } = self.query(request)?;
        let parse = |body: Vec<u8>| {
            serde_json::from_slice(&body).map_err(|error| Fault::Unavailable(error.to_string()))
        };
        Ok(Reply::new(time, result.and_then(parse)))
    }

    /// Each request has a connection of its own, so that one which waits holds up no other.
    fn query(&self, request: Request) -> Result<Reply<Vec<u8>>, paraph_client::Error> {
        let body = String::from_utf8_lossy(&request.body).into();
        let wish = Wish::Request { op: request.header.op, body };
        let own = Self::connect().unwrap_or_else(|| Err(io::ErrorKind::NotFound.into()));
        let (time, result): Relayed = own.and_then(|own| own.exchange(&wish)).map_err(|cause| {
            paraph_client::Error::Unreachable { address: AGENT_SOCKET.into(), cause }
        })?;
        Ok(Reply::new(time, result.map(String::into_bytes)))
    }

    fn is_private(&self) -> bool {
        true
    }
}
