//! `console`, and what the passkey and webhook commands share with it.

use std::io::IsTerminal;
use std::net::{Ipv4Addr, TcpListener};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use clap::Args;
use paraph::{Client, ConsoleAsk, ConsoleLink, Digest, Home, Name, Printable, Query, Site};
use paraph_console::Settings;
use qrcodegen::{QrCode, QrCodeEcc};
use serde_json::json;

use super::session::Session;
use super::{Exit, Usage};

/// Below the ports that systems hand out for connections, so the one that is chosen stays free.
const PORTS: std::ops::Range<u16> = 20_000..30_000;

/// Open the web console: approve with a passkey, and see what your agents did
#[derive(Args)]
#[command(after_help = "\
Examples:
  paraph console
  paraph console --public-url https://paraph.example.org")]
pub struct ConsoleArgs {
    #[command(flatten)]
    link: LinkArgs,
    /// From now on, also answer at this address, where a proxy with TLS leads to the console's port
    #[arg(long, value_name = "URL", value_parser = public_url)]
    public_url: Option<Site>,
    /// From now on, listen on this port. Passkeys made on another port of localhost stop working
    #[arg(long, value_parser = clap::value_parser!(u16).range(1024..))]
    port: Option<u16>,
    /// Sign everyone out, forget the public URL, and stop listening unless a webhook is set
    #[arg(long, conflicts_with_all = ["public_url", "port", "local", "no_open"])]
    stop: bool,
    #[command(flatten)]
    session: Session,
}

#[derive(Args)]
pub struct LinkArgs {
    /// Print the link, and open no browser
    #[arg(long)]
    no_open: bool,
    /// Give a link on localhost, though a public URL is set
    #[arg(long)]
    pub local: bool,
}

pub fn run(args: ConsoleArgs) -> Exit {
    let ConsoleArgs { link, public_url, port, stop, session } = args;
    let client = session.client(&Name::OWNER)?;
    if stop || public_url.is_some() || port.is_some() {
        let settings = configure(&session, &client, stop, |settings| {
            settings.public_url = public_url.or(settings.public_url.take()).filter(|_| !stop);
            settings.port = port.or(settings.port);
        })?;
        if stop {
            let words = match settings.webhooks.is_empty() {
                true => "Everyone is signed out, and the console has stopped.",
                false => "Everyone is signed out. It still listens, for the links in webhooks.",
            };
            return session
                .format
                .done(&json!({"listening": !settings.webhooks.is_empty()}), words);
        }
        if let Some((site, port)) = settings.public_url.zip(settings.port) {
            note!("have your proxy pass {site} to 127.0.0.1:{port}, with its Host header kept");
        }
    }
    let ask = ConsoleAsk::SignIn { local: link.local };
    link.offer(&session, &client, ask, "This link signs you in, once").map(|_| 0)
}

impl LinkArgs {
    /// Gets a link, prints it and opens it.
    pub fn offer(
        &self,
        session: &Session,
        client: &Client,
        ask: ConsoleAsk,
        lead: &str,
    ) -> Result<ConsoleLink> {
        if let Some(home) = own_home(session, client)? {
            let mut settings = Settings::read(home.path())?;
            if settings.port.is_none() {
                save(&home, client, &mut settings)?;
            }
        }
        let link: ConsoleLink = client.query(Query::Console(ask))?;
        let (url, is_public) = (&link.url, link.url.starts_with("https://"));
        // It goes to a browser's command line, and came from a kernel that may be anywhere.
        let site = url.strip_suffix(&format!("/link/{}", link.link));
        site.and_then(|site| site.parse::<Site>().ok())
            .context("the kernel's link is not one to a console")?;
        let code = Some(url).filter(|_| is_public && std::io::stdout().is_terminal());
        let words = format!(
            "{lead}, within {}:\n{}{}",
            link.until.since(client.now()),
            Printable(url),
            code.and_then(|url| qr_code(url)).unwrap_or_default()
        );
        session.format.done(&json!({"url": url, "expires": link.until.to_string()}), words)?;
        // A public link is most likely for a phone, and opening it here would spend it.
        if !self.no_open && !is_public {
            open(url);
        }
        Ok(link)
    }
}

/// Changes the home's settings, and has the kernel follow them.
pub fn configure(
    session: &Session,
    client: &Client,
    close: bool,
    change: impl FnOnce(&mut Settings),
) -> Result<Settings> {
    let home = settings_home(session, client)?;
    let reload = |close| client.query::<()>(Query::Console(ConsoleAsk::Reload { close }));
    let mut before = Settings::read(home.path())?;
    let mut settings = before.clone();
    change(&mut settings);
    save(&home, client, &mut settings)?;
    if let Err(refusal) = reload(close) {
        save(&home, client, &mut before)?;
        // The first failure is the one to tell of.
        let _ = reload(false);
        return Err(refusal.into());
    }
    Ok(settings)
}

pub fn settings_home(session: &Session, client: &Client) -> Result<Home> {
    let why = "the console is set up on its kernel's own machine; run this there, without --url";
    Ok(own_home(session, client)?.ok_or_else(|| Usage(why.to_owned()))?)
}

/// The home, if the client's kernel is that home's.
fn own_home(session: &Session, client: &Client) -> Result<Option<Home>> {
    let is_remote = session.url().is_some() || client.credential().url.is_some();
    Ok(Some(Home::locate()?).filter(|home| !is_remote && paraph::has_log(home)))
}

/// The first time, this also picks the port: a free one, from a start that differs for each log.
fn save(home: &Home, client: &Client, settings: &mut Settings) -> Result<()> {
    if settings.port.is_none() {
        let [high, low, ..] = Digest::of(client.credential().origin().as_str()).0;
        let start = usize::from(u16::from_be_bytes([high, low])) % PORTS.len();
        let mut ports = PORTS.cycle().skip(start).take(PORTS.len());
        let free = ports.find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok());
        settings.port = Some(free.context("no port on localhost can be opened for the console")?);
    }
    let text = serde_json::to_string_pretty(settings)? + "\n";
    Ok(paraph_client::write_private(&Settings::path(home.path()), text.as_bytes(), true)?)
}

/// As a browser would send it in `Origin`.
fn public_url(text: &str) -> Result<Site, String> {
    let text = text.to_lowercase();
    let text = text.trim_end_matches('/').trim_end_matches(":443");
    let site = text.parse().ok().filter(|_| text.starts_with("https://"));
    site.ok_or_else(|| "passkeys need https:// and a host name, with no path".to_owned())
}

fn open(url: &str) {
    let mut opener = Command::new(if cfg!(target_os = "macos") { "open" } else { "xdg-open" });
    // The link is printed, for where there is no browser.
    let _ =
        opener.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
}

/// Black on white whatever the terminal's colours, with two rows of modules to a line.
fn qr_code(text: &str) -> Option<String> {
    const MARGIN: i32 = 4;
    let code = QrCode::encode_text(text, QrCodeEcc::Low).ok()?;
    let across = || -MARGIN..code.size() + MARGIN;
    let cell = |x, y| match (code.get_module(x, y), code.get_module(x, y + 1)) {
        (true, true) => '█',
        (true, false) => '▀',
        (false, true) => '▄',
        (false, false) => ' ',
    };
    let line =
        |y| format!("\n\x1b[30;107m{}\x1b[0m", across().map(|x| cell(x, y)).collect::<String>());
    Some(across().step_by(2).map(line).collect())
}
