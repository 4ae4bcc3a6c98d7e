//! Store-and-forward for recipients that are not always listening.
//!
//! A relay is not trusted and checks only structure: the recipient verifies what it pulls.

mod client;
mod config;
mod federation;
mod queue;
mod service;
mod tickets;

pub use self::client::{Mailbox, Page, push};
pub use self::config::{Config, MailboxConfig};
pub use self::federation::{Discovery, discover, recipient_domain};
pub use self::queue::Store;
pub use self::service::Relay;
pub use self::tickets::{Ticket, TicketRecord};

const PROFILE: &str = "ithuriel-relay/1";
const FEDERATION_PATH: &str = "/.well-known/ithuriel-relay";
const PUSH_PATH: &str = "/.well-known/ithuriel/relay/v1/envelopes";
const PULL_PATH: &str = "/.well-known/ithuriel/relay/v1/inbox";
const ACK_PATH: &str = "/.well-known/ithuriel/relay/v1/ack";
const TICKET_SCHEME: &str = "Ithuriel-Ticket";
