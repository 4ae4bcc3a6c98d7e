//! `passkey`: adding, listing and revoking.

use anyhow::bail;
use clap::{Args, Subcommand};
use paraph::{
    AddPasskey, Body, Client, ConsoleAsk, EntryId, Name, PasskeyView, Printable, Query, Revoke,
};
use serde_json::json;

use super::console::LinkArgs;
use super::session::Session;
use super::{Exit, output};

/// Add, list and revoke the passkeys that approve in the console
#[derive(Args)]
#[command(after_help = "\
Examples:
  paraph passkey add --label laptop
  paraph passkey revoke 12")]
pub struct PasskeyArgs {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    session: Session,
}

#[derive(Subcommand)]
enum Command {
    /// Give a one-time link that makes a passkey, wait for it, and sign it into the log
    #[command(after_help = "Example:\n  paraph passkey add --as finance --label phone")]
    Add {
        /// What to call it in lists
        #[arg(long, default_value = "passkey", value_parser = label)]
        label: String,
        #[command(flatten)]
        link: LinkArgs,
    },
    /// List your passkeys; the owner sees everyone's
    #[command(after_help = "Example:\n  paraph passkey list --json")]
    List,
    /// End a passkey, with its waivers, its unspent approvals and its sessions
    #[command(after_help = "Example:\n  paraph passkey revoke 12")]
    Revoke {
        /// The entry that added it
        #[arg(value_name = "ID")]
        entry: EntryId,
    },
}

pub fn run(PasskeyArgs { command, session }: PasskeyArgs) -> Exit {
    let client = session.client(&Name::OWNER)?;
    let passkeys = || client.query::<Vec<PasskeyView>>(Query::Passkeys {});
    match command {
        Command::Add { label, link } => add(&session, &client, label, &link),
        Command::List => {
            let row = |it: &PasskeyView| {
                [
                    it.entry.to_string(),
                    it.holder.to_string(),
                    it.revoked_by.map_or(it.passkey.grade.as_str(), |_| "revoked").to_owned(),
                    it.passkey.site.to_string(),
                    it.last_used.map_or("never".to_owned(), output::local_time),
                    Printable(&it.passkey.label).to_string(),
                ]
            };
            let head = ["ID", "WHO", "KIND", "SITE", "LAST SIGNED", "LABEL"];
            session.format.list(&passkeys()?, head, row)
        }
        Command::Revoke { entry } => {
            if !passkeys()?.iter().any(|known| known.entry == entry) {
                bail!("entry {entry} is not a passkey of yours; `paraph passkey list` shows them");
            }
            let by = client.carry_out(&Body::Revoke(Revoke::Entry(entry)))?;
            let words = format!("Passkey {entry} is revoked.");
            session.format.done(&json!({"entry": by, "passkey": entry}), words)
        }
    }
}

fn add(session: &Session, client: &Client, label: String, args: &LinkArgs) -> Exit {
    // Any passphrase is asked for now, and not while a browser waits.
    client.credential().signer()?;
    let ask = ConsoleAsk::MakePasskey { local: args.local, label: label.clone() };
    let lead = "Open this link on the device that is to keep the passkey";
    let link = args.offer(session, client, ask, lead)?.link;
    note!("waiting for the browser");
    let passkey = loop {
        if let Some(made) = client.query(Query::Console(ConsoleAsk::Collect { link }))? {
            break AddPasskey { label, ..made };
        }
    };
    let (grade, site) = (passkey.grade, passkey.site.clone());
    let added = client.carry_out(&Body::AddPasskey(passkey));
    let entry = added.as_ref().ok().copied();
    // The log has the last word, whether or not the page is still there to hear it.
    let _ = client.query::<()>(Query::Console(ConsoleAsk::Added { link, entry }));
    let entry = added?;
    let words = format!(
        "Added {} for {site}. If that was not you: paraph passkey revoke {entry}",
        grade.in_words(),
    );
    session.format.done(&json!({"entry": entry, "grade": grade, "site": site}), words)
}

fn label(text: &str) -> Result<String, &'static str> {
    let fits = (1..=100).contains(&text.trim().chars().count());
    fits.then(|| text.trim().to_owned()).ok_or("a label has 1 to 100 characters")
}
