//! `webhook`: where holds are announced.

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use paraph::Name;
use paraph_console::{Form, Settings, Webhook};
use serde_json::json;

use super::console::{configure, settings_home};
use super::session::Session;
use super::{Exit, Usage};

/// Announce each hold to a URL, to Slack or to ntfy, with a link to the console
#[derive(Args)]
#[command(after_help = "\
Examples:
  paraph webhook add https://ntfy.sh/YOUR-TOPIC --form ntfy
  paraph webhook test 1")]
pub struct WebhookArgs {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    session: Session,
}

#[derive(Subcommand)]
enum Command {
    /// Add one, and print the secret that signs its messages
    #[command(after_help = "Example:\n  paraph webhook add https://example.org/holds")]
    Add {
        /// Where to post each hold
        #[arg(value_name = "URL")]
        target: String,
        /// json, slack or ntfy
        #[arg(long, default_value = "json")]
        form: Form,
    },
    /// List them, by host
    #[command(after_help = "Example:\n  paraph webhook list")]
    List,
    /// Send one a message now
    #[command(after_help = "Example:\n  paraph webhook test 1")]
    Test(Which),
    /// Remove one. Those after it move up
    #[command(after_help = "Example:\n  paraph webhook remove 1")]
    Remove(Which),
}

#[derive(Args)]
struct Which {
    /// Its number in `paraph webhook list`
    number: usize,
}

pub fn run(WebhookArgs { command, session }: WebhookArgs) -> Exit {
    let client = session.client(&Name::OWNER)?;
    let settings = Settings::read(settings_home(&session, &client)?.path())?;
    match command {
        Command::Add { target, form } => {
            let webhook = Webhook::new(&target, form).map_err(|why| Usage(why.to_string()))?;
            let add = |settings: &mut Settings| settings.webhooks.push(webhook.clone());
            let number = configure(&session, &client, false, add)?.webhooks.len();
            let words = format!(
                "Holds are now announced to {}. To try it: paraph webhook test {number}\nMessages are signed with {}",
                webhook.host(),
                webhook.secret
            );
            session.format.done(&json!({"number": number, "secret": webhook.secret}), words)
        }
        Command::List => {
            let view =
                |(number, it): (usize, &Webhook)| View { number, form: it.form, host: it.host() };
            let views: Vec<_> = (1..).zip(&settings.webhooks).map(view).collect();
            let row = |it: &View| [it.number.to_string(), it.form.to_string(), it.host.clone()];
            session.format.list(&views, ["NUMBER", "FORM", "HOST"], row)
        }
        Command::Test(Which { number }) => {
            let webhook = numbered(&settings, number)?;
            let sent = webhook.test(settings.site(false).as_ref());
            sent.with_context(|| format!("the webhook at {} failed", webhook.host()))?;
            session.format.done(&json!({"delivered": true}), "Delivered.")
        }
        Command::Remove(Which { number }) => {
            let webhook = numbered(&settings, number)?;
            configure(&session, &client, false, |settings| {
                settings.webhooks.retain(|it| it != webhook);
            })?;
            let words = format!("Removed the webhook at {}.", webhook.host());
            session.format.done(&json!({"removed": number}), words)
        }
    }
}

#[derive(serde::Serialize)]
struct View {
    number: usize,
    form: Form,
    host: String,
}

fn numbered(settings: &Settings, number: usize) -> Result<&Webhook> {
    let found = number.checked_sub(1).and_then(|place| settings.webhooks.get(place));
    found.with_context(|| format!("there is no webhook {number}; `paraph webhook list` shows them"))
}
