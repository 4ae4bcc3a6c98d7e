//! The `signal` command line: the reference implementation's commands, and what it lacks.
//!
//! Given key and trust flags, a command stands alone. Without them it asks a [`Home`].

mod enroll;
mod flags;
mod inbox;
mod learn;
mod mcp;
mod output;
mod receive;
mod relay;
mod send;
mod trust;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use clap::Subcommand;

pub use self::flags::{home_receiver, trusted_in_home};
pub use self::send::deliver_in_home;
use crate::error::{Code, Result};
use crate::trust::Trust;
use crate::{PrivateKey, Recorder, json};

/// Where a caller's identity and stores come from when no flag gives them.
/// A command that has its flags calls none of this.
pub trait Home {
    /// The caller's name.
    fn name(&self) -> Result<String>;

    /// The caller's key.
    fn key(&self) -> Result<PrivateKey>;

    /// Where it is. No signal may point into it.
    fn path(&self) -> Result<PathBuf>;

    /// The folder of an identity's inbox and stores. Fails if the home has no such identity.
    fn folder(&self, identity: &str) -> Result<PathBuf>;

    /// The home's own identities, and for any other name, `outsiders`.
    fn trust(&self, outsiders: Arc<dyn Trust>) -> Result<Arc<dyn Trust>>;

    /// Records what the caller has accepted.
    fn recorder(&self) -> Result<Arc<Recorder>>;
}

/// The subcommands.
// Deferred, so that only the one that runs has its flags built.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Send a file to another identity, or a signed envelope to an endpoint
    Send(send::Send),
    /// Make and sign an envelope
    Create(send::Create),
    /// Check an envelope's address and signature only; this accepts nothing
    Inspect(receive::Inspect),
    /// Check an envelope, fetch its object and check that too
    Verify(receive::Verify),
    /// Verify an envelope and keep it, with its object, in an inbox
    Receive(receive::Receive),
    /// Receive signals over HTTP into an inbox
    Serve(receive::Serve),
    /// List accepted signals, or show one
    Inbox(inbox::List),
    /// Take the oldest waiting signal for a while; it comes back unless consumed
    InboxLease(inbox::Lease),
    /// Mark a signal as dealt with
    InboxConsume(inbox::Consume),
    /// Give a leased signal back
    InboxRelease(inbox::Release),
    /// Free the room of old, consumed signals
    InboxGc(inbox::Gc),
    /// Make a key pair
    Keygen(trust::Keygen),
    /// Print a public key, for others to trust
    PublicKey(trust::ShowKey),
    /// Trust a sender's key
    TrustAdd(trust::Add),
    /// Revoke a sender's key
    TrustRevoke(trust::Revoke),
    /// List trusted keys
    TrustList(trust::List),
    /// Make a one-time invite for a sender to enrol a key
    EnrollInvite(enroll::MakeInvite),
    /// Turn an invite into a claim for your key
    EnrollRequest(enroll::Request),
    /// Post a claim to an enrolment server
    EnrollSend(enroll::Send),
    /// Accept a claim into a trust store
    EnrollAccept(enroll::Accept),
    /// Accept claims over HTTP
    EnrollServe(enroll::Serve),
    /// Leave an envelope at a relay
    RelaySend(relay::Send),
    /// Read a relay mailbox, or receive all of it into an inbox
    RelayPull(relay::Pull),
    /// Delete envelopes from a relay mailbox
    RelayAck(relay::Ack),
    /// Find a recipient's relay from its domain
    RelayDiscover(relay::Discover),
    /// Run a relay
    RelayServe(relay::Serve),
    /// Make a ticket that lets a sender use a mailbox
    RelayTicketCreate(relay::CreateTicket),
    /// Revoke a ticket
    RelayTicketRevoke(relay::RevokeTicket),
    /// List tickets
    RelayTicketList(relay::ListTickets),
    /// Print the digest of a file
    Hash(send::Hash),
    /// Fetch a URI, and print its digest or its bytes
    Resolve(send::Resolve),
    /// Note what accepted signals assert, and review those notes
    #[command(subcommand)]
    Learn(learn::Learn),
    /// Offer signals to an agent as MCP tools, on standard input and output
    Mcp(mcp::Mcp),
}

impl Command {
    /// Runs the command, and gives its exit status. A failure is JSON on standard error, and 2.
    ///
    /// All output is JSON already but for `hash`, which `json` changes.
    pub fn run(self, home: &dyn Home, json: bool) -> u8 {
        let Err(error) = self.dispatch(home, json) else { return 0 };
        let _ = io::stderr().write_all(json::indented(error.report()).as_bytes());
        // The reference has this one failure with status 1.
        if error.code == Code::InvalidResolverFlag { 1 } else { 2 }
    }

    fn dispatch(self, home: &dyn Home, json: bool) -> Result<()> {
        match self {
            Self::Send(command) => command.run(home),
            Self::Create(command) => command.run(home),
            Self::Inspect(command) => command.run(home),
            Self::Verify(command) => command.run(home),
            Self::Receive(command) => command.run(home),
            Self::Serve(command) => command.run(home),
            Self::Inbox(command) => command.run(home),
            Self::InboxLease(command) => command.run(home),
            Self::InboxConsume(command) => command.run(home),
            Self::InboxRelease(command) => command.run(home),
            Self::InboxGc(command) => command.run(home),
            Self::Keygen(command) => command.run(),
            Self::PublicKey(command) => command.run(home),
            Self::TrustAdd(command) => command.run(home),
            Self::TrustRevoke(command) => command.run(home),
            Self::TrustList(command) => command.run(home),
            Self::EnrollInvite(command) => command.run(home),
            Self::EnrollRequest(command) => command.run(home),
            Self::EnrollSend(command) => command.run(),
            Self::EnrollAccept(command) => command.run(home),
            Self::EnrollServe(command) => command.run(home),
            Self::RelaySend(command) => command.run(),
            Self::RelayPull(command) => command.run(home),
            Self::RelayAck(command) => command.run(home),
            Self::RelayDiscover(command) => command.run(),
            Self::RelayServe(command) => command.run(),
            Self::RelayTicketCreate(command) => command.run(),
            Self::RelayTicketRevoke(command) => command.run(),
            Self::RelayTicketList(command) => command.run(),
            Self::Hash(command) => command.run(json),
            Self::Resolve(command) => command.run(),
            Self::Learn(command) => command.run(home),
            Self::Mcp(command) => command.run(home),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Command::augment_subcommands(clap::Command::new("signal")).debug_assert();
    }
}
