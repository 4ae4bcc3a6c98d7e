//! `hub`: serving as a remote hub, and what hubs and toolchains there are.

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use paraph::{ClientError, EntryId, Home, HubView, Kind, Name, Printable, Query};
use paraph_effects::Context;
use paraph_hub::{Hub, HubOffer, Served, Starting, Toolchain, is_present};
use serde_json::{Value, json};

use super::doctor::{Finding, Level};
use super::session::Session;
use super::{DENIED, Exit, invites, output};

/// Serve as a hub for another machine; list hubs and toolchains
#[derive(Args)]
#[command(after_help = "\
Examples:
  paraph id invite builder --kind hub                              Where the kernel is
  paraph hub serve --invite INVITE --url https://a.example:7341    In a project elsewhere
  paraph run --hub builder -- cargo test")]
pub struct HubArgs {
    #[command(subcommand)]
    command: HubCommand,
    #[command(flatten)]
    session: Session,
}

#[derive(Subcommand)]
enum HubCommand {
    /// Run the grants that are addressed to this hub, in the current project
    Serve {
        /// Pair first, with what `id invite NAME --kind hub` printed, or - to read it from stdin
        #[arg(long)]
        invite: Option<String>,
    },
    /// Check one grant as this hub, and run it or refuse it
    Take {
        /// The entry of the grant's action
        entry: EntryId,
    },
    /// List the hubs that have sent a heartbeat
    List,
    /// List this machine's toolchains, or print one's manifest
    Toolchains {
        /// Print this one's manifest
        name: Option<Name>,
    },
}

pub fn run(HubArgs { command, mut session }: HubArgs) -> Exit {
    let home = Home::locate()?;
    match command {
        HubCommand::Serve { invite } => {
            if let Some(invite) = invite {
                session.signer = match invites::join(&session, &home, &invite) {
                    Err(error) if let Some(ClientError::KeyExists(_)) = error.downcast_ref() => {
                        bail!("this home has that hub's key already; leave out --invite")
                    }
                    joined => Some(joined?.0),
                };
            }
            let hub = hub(&session, &home)?;
            hub.serve(|news| announce(&session, &hub, &news))?;
            Ok(0)
        }
        HubCommand::Take { entry } => {
            let hub = hub(&session, &home)?;
            let taken = hub.take(entry);
            let status = match &taken {
                Ok(_) => 0,
                Err(error) if error.refusal().is_some() => DENIED,
                Err(_) => super::FAILED,
            };
            announce(&session, &hub, &Served::Grant(entry, taken));
            Ok(status)
        }
        HubCommand::List => list(&session),
        HubCommand::Toolchains { name: Some(name) } => {
            let toolchain = Toolchain::load(home.path(), &name)?;
            session.format.done(&described(&toolchain), toolchain.source.trim_end())
        }
        HubCommand::Toolchains { name: None } => {
            let all = Toolchain::all(home.path())?;
            if session.format.json {
                all.iter().try_for_each(|toolchain| output::json(&described(toolchain)))?;
            } else {
                let row = |it: &Toolchain| {
                    [
                        it.name.to_string(),
                        it.digest().short(),
                        Printable(&it.manifest.about).to_string(),
                    ]
                };
                output::table(["NAME", "DIGEST", "ABOUT"], all.iter().map(row))?;
            }
            Ok(0)
        }
    }
}

/// For `doctor`.
pub fn confinement() -> Finding {
    match Starting::new().and_then(Starting::means) {
        Ok((means, None)) => Level::Ok.says(format!(
            "`run` confines with Landlock {}, seccomp and namespaces ({})",
            means.landlock,
            means.namespaces.join(", ")
        )),
        Ok((_, Some(shortfall))) => Level::Warn.says(shortfall),
        Err(error) => Level::Warn.says(format!("`run` will refuse: {error}")),
    }
}

fn hub(session: &Session, home: &Home) -> Result<Hub> {
    let client = session.client(&Name::HUB)?;
    let name = &client.credential().identity;
    if client.credential().kind != Kind::Hub {
        bail!("{name} is not a hub; pair one with `paraph id invite NAME --kind hub`");
    }
    if *name == Name::HUB {
        bail!("`paraph run` takes the grants of `hub` itself; serve another with --invite or --as");
    }
    Ok(Hub::new(client, Context::current(home.path())?))
}

fn announce(session: &Session, hub: &Hub, news: &Served) {
    let (value, words) = match news {
        Served::Connected(HubOffer { workspace, .. }) => (
            json!({"hub": hub.name(), "workspace": workspace}),
            format!("{} is serving in {}", hub.name(), Printable(workspace)),
        ),
        Served::Disconnected(error) => {
            (json!({"error": error.to_string()}), format!("{error}; trying again"))
        }
        Served::Grant(entry, Ok(finished)) => (
            json!({"entry": entry, "exit": finished.status}),
            format!("entry {entry} exited with status {}", finished.status),
        ),
        Served::Grant(entry, Err(error)) => (
            json!({"entry": entry, "error": error.to_string(), "denial": error.refusal().and_then(|it| it.1)}),
            format!("entry {entry} did not run: {error}"),
        ),
    };
    // A hub goes on serving when no one reads what it says.
    let _ = session.format.done(&value, words);
}

fn list(session: &Session) -> Exit {
    let client = session.client(&Name::OWNER)?;
    let hubs: Vec<HubView> = client.query(Query::Hubs {})?;
    let now = client.now();
    let seen = |hub: &HubView| {
        let workspace = HubOffer::of(hub).map(|offer| offer.workspace);
        json!({"name": hub.name, "present": is_present(hub, now), "heard": hub.heard, "workspace": workspace})
    };
    if session.format.json {
        hubs.iter().try_for_each(|hub| output::json(&seen(hub)))?;
        return Ok(0);
    }
    let row = |hub: &HubView| {
        let state = if is_present(hub, now) { "present" } else { "absent" };
        let workspace = HubOffer::of(hub).map(|offer| Printable(offer.workspace).to_string());
        [
            hub.name.to_string(),
            state.into(),
            output::local_time(hub.heard),
            workspace.unwrap_or_default(),
        ]
    };
    output::table(["NAME", "STATE", "LAST HEARD", "WORKSPACE"], hubs.iter().map(row))?;
    Ok(0)
}

fn described(toolchain: &Toolchain) -> Value {
    json!({"name": toolchain.name, "digest": toolchain.digest(), "manifest": toolchain.manifest})
}
