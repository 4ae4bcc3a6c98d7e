//! The `mcp` command: the host's choices of identity, resolvers and routes.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use clap::Args;
use serde_json::{Value, json};

use super::Home;
use super::flags::{self, KeyFlag, ReceiverFlags};
use super::relay::HeldTicket;
use super::send::deliver_in_home;
use crate::error::{Code, Result};
use crate::mcp::{self, Outbox, Tools};
use crate::resolve::Limits;
use crate::transport::Transports;
use crate::{Envelope, json};

#[derive(Args)]
pub struct Mcp {
    /// The name to send as [default: the recipient's]
    #[arg(long, value_name = "NAME")]
    sender: Option<String>,
    #[command(flatten)]
    key: KeyFlag,
    /// The lifetime of what is sent
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    ttl: u64,
    /// Send this recipient's signals to this server (repeatable); the home's identities need none
    #[arg(long, value_name = "NAME=URL", value_parser = route)]
    route: Vec<(String, String)>,
    /// Send through a relay to this ticket's recipient, at its route or its domain (repeatable)
    #[arg(long, value_name = "FILE")]
    ticket_file: Vec<PathBuf>,
    #[command(flatten)]
    receiver: ReceiverFlags,
}

struct Routes<'a> {
    endpoints: BTreeMap<String, String>,
    tickets: Vec<HeldTicket>,
    home: Option<&'a dyn Home>,
}

impl Mcp {
    pub fn run(self, home: &dyn Home) -> Result<()> {
        let receiver = self.receiver.open(home)?;
        let routes = Routes {
            endpoints: self.route.into_iter().collect(),
            tickets: self
                .ticket_file
                .iter()
                .map(|path| HeldTicket::load(path))
                .collect::<Result<_>>()?,
            home: self.receiver.recipient.trust.is_none().then_some(home),
        };
        let can_sign = routes.home.is_some() || self.key.private_key.is_some();
        let outbox = can_sign.then(|| self.key.load(home)).transpose()?.map(|key| Outbox {
            sender: self.sender.unwrap_or_else(|| receiver.verifier.policy.recipient.clone()),
            key,
            ttl_seconds: self.ttl,
            deliver: Box::new(|envelope, bytes| routes.deliver(envelope, bytes)),
        });
        mcp::serve(&Tools { receiver, outbox }, io::stdin().lock(), io::stdout().lock())
            .map_err(|error| Code::Local.because(format!("the MCP client has gone: {error}")))
    }
}

impl Routes<'_> {
    fn deliver(&self, envelope: &Envelope, bytes: &[u8]) -> Result<Value> {
        let (to, timeout) = (&envelope.recipient, Limits::default().timeout);
        let ticket = self.tickets.iter().find(|ticket| ticket.recipient.as_ref() == Some(to));
        let reply = match (ticket, self.endpoints.get(to).map(String::as_str), self.home) {
            (Some(ticket), endpoint, _) => ticket.push(envelope, endpoint, timeout)?,
            (None, Some(endpoint), _) => {
                Transports::http(flags::client())?.send(envelope, endpoint, timeout)?
            }
            (None, None, Some(home)) => return Ok(json!(deliver_in_home(home, envelope, bytes)?)),
            (None, None, None) => {
                return Err(
                    Code::TransportFailed.because(format!("the host has no route to {to:?}"))
                );
            }
        };
        json::parse(&reply)
    }
}

/// A name may hold `=` too, so the split is where the URL starts.
fn route(given: &str) -> Result<(String, String), &'static str> {
    let (name, rest) = given.split_once("=http").ok_or("expected NAME=https://HOST")?;
    Ok((name.into(), format!("http{rest}")))
}
