//! `connect` and `disconnect`, and what `status` and `doctor` say of the hosts.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use clap::Args;
use paraph::describe::clause;
use paraph::{Client, Duration, Home, Name, Printable};
use paraph_effects::HOOK_PROGRAM;
use paraph_gate::Host;
use paraph_gate::hook::Hook;
use paraph_gate::setup::{self, Diagnosis, HookCommand};
use serde::Serialize;
use serde_json::json;

use super::doctor::{Finding, Level};
use super::session::Session;
use super::{Exit, Usage};

/// Put paraph before every tool call of an agent host
#[derive(Args)]
#[command(after_help = "\
Examples:
  paraph connect claude-code
  paraph connect codex --observe")]
pub struct ConnectArgs {
    /// claude-code, codex, gemini, cursor or copilot
    host: Host,
    /// Record what would be decided, and block nothing
    #[arg(long)]
    observe: bool,
    /// How long a held call waits for approval before the agent is told to try later
    #[arg(long, value_name = "DURATION", default_value = "90s")]
    wait: Duration,
    #[command(flatten)]
    session: Session,
}

/// Take paraph's hook out of a host's settings, and revoke the host's delegation
#[derive(Args)]
#[command(after_help = "Example:\n  paraph disconnect claude-code")]
pub struct DisconnectArgs {
    /// claude-code, codex, gemini, cursor or copilot
    host: Host,
    #[command(flatten)]
    session: Session,
}

#[derive(Serialize)]
pub struct HostView {
    host: Host,
    observes: bool,
}

pub fn connect(ConnectArgs { host, observe, wait, session }: ConnectArgs) -> Exit {
    // Hosts keep a timeout as milliseconds in 32 bits, and one that overflows ends at once.
    if wait > Duration::seconds(86_400) {
        return Err(Usage("a hook can wait for at most 1d; a retry joins its hold".into()).into());
    }
    let (home, owner) = (Home::locate()?, session.client(&Name::OWNER)?);
    let hook = Hook { host, wait: wait.into(), observes: observe };
    let url = session.url().map(str::to_owned);
    let command =
        HookCommand { program: program()?, home: Some(home.path().to_owned()), url, hook };
    let connected = setup::connect(&owner, &home, &command)?;
    let effect = match observe {
        true => format!(
            "paraph only observes it: calls are recorded, and nothing is blocked.\n\
             To enforce the policy, run: paraph connect {host}"
        ),
        false => "The hook decides and records every tool call. To answer holds as they come, run: paraph watch".into(),
    };
    let settings = connected.settings.display().to_string();
    let words = format!(
        "{} is connected as the agent {host}, by a hook in {}.\n{effect}{}",
        host.title(),
        Printable(&settings),
        clause("\nOne step remains: ", host.remaining_step())
    );
    let value = json!({
        "host": host, "settings": settings, "delegation": connected.delegation,
        "observes": observe, "remaining": host.remaining_step(),
    });
    session.format.done(&value, words)
}

pub fn disconnect(DisconnectArgs { host, session }: DisconnectArgs) -> Exit {
    let undone = setup::disconnect(&session.client(&Name::OWNER)?, host)?;
    let settings = undone.settings.map(|path| path.display().to_string());
    let words = match (&settings, undone.revoked.as_slice()) {
        (None, []) => format!("{} was not connected.", host.title()),
        (settings, revoked) => format!(
            "{} is disconnected.{}{} Its history stays.",
            host.title(),
            settings
                .as_ref()
                .map(|it| format!(" Its hook is gone from {}.", Printable(it)))
                .unwrap_or_default(),
            if revoked.is_empty() { "" } else { " Its delegation is revoked." },
        ),
    };
    session
        .format
        .done(&json!({"host": host, "settings": settings, "revoked": undone.revoked}), words)
}

/// `paraph-hook` if it is beside this program, and otherwise this one. A package manager's link on
/// `PATH` outlives an upgrade, and what it leads to may not.
fn program() -> Result<PathBuf> {
    let this =
        env::current_exe().and_then(fs::canonicalize).context("cannot find the paraph program")?;
    let folders = env::var_os("PATH").unwrap_or_default();
    let mut on_path = env::split_paths(&folders).map(|it| it.join("paraph"));
    let leads_to = |link: &Path, real: &Path| fs::canonicalize(link).is_ok_and(|it| it == real);
    let program =
        on_path.find(|it| it.is_absolute() && leads_to(it, &this)).unwrap_or(this.clone());
    let hook = program.with_file_name(HOOK_PROGRAM);
    Ok(if leads_to(&hook, &this.with_file_name(HOOK_PROGRAM)) { hook } else { program })
}

/// The hosts whose settings have a hook for this home, and the lines that `status` gives them.
pub fn connected(home: &Home) -> (Vec<HostView>, String) {
    let view = |host| {
        Some(HostView { host, observes: setup::registered(host, home).ok()??.hook.observes })
    };
    let views: Vec<_> = Host::EVERY.into_iter().filter_map(view).collect();
    let line = |HostView { host, observes }: &HostView| {
        format!(
            "\nhost     {host}: {}",
            if *observes {
                "only observed; nothing is blocked"
            } else {
                "gated, if it runs its hook; `paraph doctor` tells"
            }
        )
    };
    let lines = views.iter().map(line).collect();
    (views, lines)
}

pub fn findings(home: &Home, client: &Client) -> Vec<Finding> {
    let of = |host: Host| match setup::diagnose(client, home, host) {
        Err(error) => vec![Level::Fail.says(format!("{host}: {error}"))],
        Ok(None) => vec![],
        Ok(Some(Diagnosis { faults, observes, last_heard })) => {
            let heard = match last_heard {
                Some(time) => Level::Ok
                    .says(format!("{host} was last heard from {} ago", client.now().since(time))),
                None => Level::Warn.says(format!(
                    "{host} has never been heard from{}",
                    clause("; ", host.remaining_step())
                )),
            };
            let works = faults.is_empty().then(|| match observes {
                true => Level::Warn.says(format!("{host} is only observed, and nothing is blocked; to enforce, run: paraph connect {host}")),
                false => Level::Ok.says(format!("{host}: its hook denied a sample call, as it should")),
            });
            faults
                .iter()
                .map(|fault| Level::Fail.says(format!("{host}: {fault}")))
                .chain(works)
                .chain([heard])
                .collect()
        }
    };
    Host::EVERY.into_iter().flat_map(of).collect()
}
