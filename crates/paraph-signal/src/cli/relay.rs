//! The `relay-*` commands.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use serde::Deserialize;
use serde_json::{Value, json};

use super::flags::{self, ListenFlags, ReceiverFlags, SecretFlags, seconds};
use super::receive::with_entry;
use super::{Home, output};
use crate::error::{Code, Result, ensure};
use crate::http::Client;
use crate::relay::{self, Config, Mailbox, Relay, Store};
use crate::{Envelope, Missing, Receiver, files, json};

/// What a sender needs of a ticket.
#[derive(Deserialize)]
pub struct HeldTicket {
    token: String,
    pub recipient: Option<String>,
}

impl HeldTicket {
    pub fn load(path: &Path) -> Result<Self> {
        files::load(path, Self::from_json)
    }

    /// Pushes to the endpoint, or else to the relay of the recipient's domain.
    pub fn push(
        &self,
        envelope: &Envelope,
        endpoint: Option<&str>,
        timeout: Duration,
    ) -> Result<Vec<u8>> {
        let (client, endpoint) = match endpoint {
            Some(endpoint) => (flags::client(), endpoint.to_owned()),
            None => {
                let client = Client::default();
                let found = relay::discover(&client, &envelope.recipient, timeout)?;
                (client, found.push_endpoint)
            }
        };
        relay::push(&client, &endpoint, envelope, &self.token, timeout)
    }

    fn from_stdin() -> Result<Self> {
        let stdin = io::stdin();
        ensure!(!stdin.is_terminal(), Code::DeliveryTicketRequired, "pass --ticket-file FILE");
        let (bytes, name) =
            (files::read_from(stdin, "standard input".as_ref())?, "the ticket on standard input");
        json::parse(files::unmarked(&bytes))
            .and_then(Self::from_json)
            .map_err(|error| error.in_file(name.as_ref()))
    }

    fn from_json(ticket: Value) -> Result<Self> {
        json::shape(ticket, Code::InvalidDeliveryTicket)
    }
}

#[derive(Args)]
pub struct Send {
    /// A file that `create` wrote
    envelope: PathBuf,
    /// The relay [default: that of the recipient's domain]
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// Your ticket [default: standard input]
    #[arg(long, value_name = "FILE")]
    ticket_file: Option<PathBuf>,
    #[arg(long, hide = true, allow_hyphen_values = true)]
    ticket: Option<String>,
    /// How long to wait for an answer
    #[arg(long, value_name = "SECONDS", default_value = "15", value_parser = seconds)]
    timeout: Duration,
}

impl Send {
    pub fn run(self) -> Result<()> {
        let envelope = Envelope::load(&self.envelope)?;
        ensure!(
            self.ticket.is_none(),
            Code::TicketArgvForbidden,
            "other users can read a command line; pass --ticket-file FILE"
        );
        let ticket =
            self.ticket_file.as_deref().map_or_else(HeldTicket::from_stdin, HeldTicket::load)?;
        output::reply(&ticket.push(&envelope, self.endpoint.as_deref(), self.timeout)?)
    }
}

#[derive(Args)]
struct MailboxFlags {
    /// The relay
    #[arg(long, value_name = "URL")]
    endpoint: String,
    /// A file that holds the mailbox's pull token
    #[arg(long, value_name = "FILE")]
    token_file: PathBuf,
    /// How long to wait for an answer
    #[arg(long, value_name = "SECONDS", default_value = "15", value_parser = seconds)]
    timeout: Duration,
}

impl MailboxFlags {
    fn open(&self, recipient: &str) -> Result<Mailbox> {
        let token = files::read(&self.token_file)?;
        let token = String::from_utf8_lossy(files::unmarked(&token));
        Mailbox::new(flags::client(), &self.endpoint, recipient, token.trim(), self.timeout)
    }
}

#[derive(Args)]
pub struct Pull {
    #[command(flatten)]
    mailbox: MailboxFlags,
    /// Start after this `next_cursor` of an earlier pull
    #[arg(long, allow_hyphen_values = true)]
    cursor: Option<String>,
    /// Verify each envelope into the inbox, and acknowledge those accepted; --trust implies it
    #[arg(long)]
    receive: bool,
    #[command(flatten)]
    receiver: ReceiverFlags,
}

impl Pull {
    pub fn run(self, home: &dyn Home) -> Result<()> {
        let recipient = self.receiver.recipient.name(home)?;
        let mailbox = self.mailbox.open(&recipient)?;
        if self.receive || self.receiver.recipient.trust.is_some() {
            let receiver = self.receiver.open(home)?;
            return output::sorted(drain(&mailbox, self.cursor, &receiver)?);
        }
        let (envelopes, next_cursor) = (Vec::new(), self.cursor.clone());
        let mut all = relay::Page { recipient, envelopes, more: false, next_cursor };
        for page in mailbox.pages(self.cursor) {
            let page = page?;
            all.envelopes.extend(page.envelopes);
            (all.more, all.next_cursor) = (page.more, page.next_cursor.or(all.next_cursor));
        }
        output::sorted(all)
    }
}

/// An envelope leaves the relay only once it is on disk here. A refused one stays, because the
/// cause may pass, until it expires or `relay-ack` removes it.
fn drain(mailbox: &Mailbox, cursor: Option<String>, receiver: &Receiver) -> Result<Value> {
    let (mut accepted, mut refused) = (Vec::new(), Vec::new());
    for page in mailbox.pages(cursor) {
        let mut kept = Vec::new();
        for envelope in page?.envelopes {
            let id = envelope.get("id").cloned();
            match Envelope::from_json(envelope).and_then(|envelope| receiver.receive(envelope)) {
                Ok(acceptance) => {
                    kept.push(acceptance.envelope_id.clone());
                    accepted.push(with_entry(acceptance));
                }
                Err(error) => {
                    let mut report = error.report();
                    json::set(&mut report, "envelope_id", id);
                    refused.push(report);
                }
            }
        }
        mailbox.ack(&kept)?;
    }
    Ok(json!({"accepted": accepted, "refused": refused}))
}

#[derive(Args)]
pub struct Ack {
    #[command(flatten)]
    mailbox: MailboxFlags,
    /// Whose mailbox it is [default: yours]
    #[arg(long, value_name = "NAME")]
    recipient: Option<String>,
    /// An envelope to delete (repeatable)
    #[arg(long, value_name = "ID", required = true)]
    envelope_id: Vec<String>,
}

impl Ack {
    pub fn run(self, home: &dyn Home) -> Result<()> {
        let mailbox = self.mailbox.open(&self.recipient.map_or_else(|| home.name(), Ok)?)?;
        output::sorted(json!({"acked": mailbox.ack(&self.envelope_id)?}))
    }
}

#[derive(Args)]
pub struct Discover {
    /// A name that ends in @ and a domain
    #[arg(long, value_name = "NAME")]
    recipient: String,
    /// How long to wait for an answer
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    timeout: Duration,
}

impl Discover {
    pub fn run(self) -> Result<()> {
        output::sorted(relay::discover(&Client::default(), &self.recipient, self.timeout)?)
    }
}

#[derive(Args)]
pub struct Serve {
    /// The mailboxes, in JSON
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The relay's database
    #[arg(long, value_name = "FILE")]
    store: PathBuf,
    #[command(flatten)]
    listen: ListenFlags<8790, 16, 120>,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let config = Config::load(&self.config)?;
        self.listen
            .serve("relay", Relay { config, store: Store::open(&self.store, Missing::Create)? })
    }
}

#[derive(Args)]
pub struct CreateTicket {
    /// The relay's database
    #[arg(long, value_name = "FILE")]
    store: PathBuf,
    /// The mailbox
    #[arg(long, value_name = "NAME")]
    recipient: String,
    /// Who may use it [default: anyone who holds it]
    #[arg(long, value_name = "NAME")]
    sender: Option<String>,
    /// How many envelopes it pays for
    #[arg(long, value_name = "N", default_value_t = 10)]
    uses: u32,
    /// How long it lasts
    #[arg(long, value_name = "SECONDS", default_value_t = 86_400)]
    ttl: u64,
    #[command(flatten)]
    secret: SecretFlags,
}

impl CreateTicket {
    pub fn run(self) -> Result<()> {
        self.secret.emit(|| {
            let store = Store::open(&self.store, Missing::Create)?;
            store.issue_ticket(&self.recipient, self.sender.as_deref(), self.uses, self.ttl)
        })
    }
}

#[derive(Args)]
pub struct RevokeTicket {
    /// The relay's database
    #[arg(long, value_name = "FILE")]
    store: PathBuf,
    /// The ticket, as `relay-ticket-list` shows it
    #[arg(long, value_name = "ID")]
    ticket_id: String,
}

impl RevokeTicket {
    pub fn run(self) -> Result<()> {
        let revoked = Store::open(&self.store, Missing::Refuse)?.revoke_ticket(&self.ticket_id)?;
        output::ordered(&[("ticket_id", self.ticket_id.into()), ("revoked", revoked.into())])
    }
}

#[derive(Args)]
pub struct ListTickets {
    /// The relay's database
    #[arg(long, value_name = "FILE")]
    store: PathBuf,
    /// Only this mailbox's
    #[arg(long, value_name = "NAME")]
    recipient: Option<String>,
}

impl ListTickets {
    pub fn run(self) -> Result<()> {
        output::sorted(
            Store::open(&self.store, Missing::Refuse)?.tickets(self.recipient.as_deref())?,
        )
    }
}
