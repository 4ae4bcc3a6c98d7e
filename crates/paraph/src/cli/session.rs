//! The options that commands share, and the client that they come to.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use paraph::describe::clause;
use paraph::{
    Client, ClientError, Credential, DelegationView, Digest, EntryId, Home, Name, Offer,
    Passphrase, Printable, Query, Storage, Under,
};
use serde::Serialize;

use super::{Exit, input, output};

const NO_PASSPHRASE: &str =
    "the owner's key has no passphrase until you run `paraph id rotate owner` on a terminal";

#[derive(Args, Clone, Copy, Default)]
pub struct Format {
    /// Print JSON
    #[arg(long, global = true, display_order = 900, action = clap::ArgAction::SetTrue, value_parser = note_json)]
    pub json: bool,
}

#[derive(Args, Clone, Default)]
pub struct Session {
    #[command(flatten)]
    pub format: Format,
    /// Sign as this identity, with its key in the home
    #[arg(long = "as", value_name = "NAME", id = "as", global = true, display_order = 901)]
    pub signer: Option<Name>,
    /// Use the kernel at https://HOST:PORT, or any of several with commas
    #[arg(long, env = "PARAPH_URL", global = true, display_order = 902, hide_env_values = true)]
    pub url: Option<String>,
}

/// Which chain and mission a request rests on.
#[derive(Args, Clone, Default)]
pub struct UnderArgs {
    /// Act in this scope
    #[arg(long, value_name = "NAME", display_order = 800)]
    pub scope: Option<Name>,
    /// Rest on this delegation, not your newest: its id, or a file that was signed offline
    #[arg(long, value_name = "ID|FILE", display_order = 801)]
    pub delegation: Option<String>,
    /// As part of this mission
    #[arg(long, value_name = "ENTRY", display_order = 802)]
    pub mission: Option<EntryId>,
}

fn note_json(text: &str) -> Result<bool, std::str::ParseBoolError> {
    text.parse().inspect(|wanted| {
        if *wanted {
            output::want_json();
        }
    })
}

impl Format {
    /// Prints a command's result in the form that was asked for.
    pub fn done(self, value: &impl Serialize, words: impl std::fmt::Display) -> Exit {
        if self.json { output::json(value) } else { say!("{words}") }?;
        Ok(0)
    }

    /// One object a line, or a table.
    pub fn list<T: Serialize, const N: usize>(
        self,
        items: &[T],
        head: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Exit {
        if self.json {
            items.iter().try_for_each(output::json)
        } else if items.is_empty() {
            say!("There are none.")
        } else {
            output::table(head, items.iter().map(row))
        }?;
        Ok(0)
    }
}

impl Session {
    /// As if no option were given.
    #[cfg(target_os = "linux")]
    pub fn without_options() -> Self {
        Self { url: std::env::var("PARAPH_URL").ok(), ..Self::default() }
    }

    /// Sets up the home on first use. The kernel is started when the client first needs it.
    pub fn client(&self, default: &Name) -> Result<Client> {
        if let Some(client) = super::run::client_inside(self)? {
            return Ok(client);
        }
        let home = Home::locate()?;
        let credential = self.credential(&home, default)?;
        ensure!(
            self.url().is_some() || credential.url.is_some() || paraph::has_log(&home),
            "there is no log in {}, only keys; name their kernel with --url or PARAPH_URL",
            Printable(home.path().display())
        );
        self.connect(&home, credential)
    }

    /// The name of the key that signs.
    pub fn key_name(&self, home: &Home, default: &Name) -> Name {
        // A home that has only joined another log has neither `owner` nor `agent`.
        let only_key = || match home.key_names().as_slice() {
            [only] if !paraph::has_log(home) => Some(only.clone()),
            _ => None,
        };
        let default = || {
            if home.key(default).exists() {
                default.clone()
            } else {
                only_key().unwrap_or_else(|| default.clone())
            }
        };
        self.signer.clone().unwrap_or_else(default)
    }

    pub fn credential(&self, home: &Home, default: &Name) -> Result<Credential> {
        let name = self.key_name(home, default);
        match home.credential(&name) {
            Err(ClientError::NoKey { .. })
                if self.url().is_none()
                    && (paraph::has_log(home) || home.key_names().is_empty()) =>
            {
                set_up(home)?;
                Ok(home.credential(&name)?)
            }
            credential => Ok(credential?),
        }
    }

    pub fn connect(&self, home: &Home, credential: Credential) -> Result<Client> {
        let program = paraph_effects::main_program().context("cannot find the paraph program")?;
        Ok(home.client(credential, self.url(), program)?)
    }

    pub fn url(&self) -> Option<&str> {
        self.url.as_deref().filter(|url| !url.is_empty())
    }
}

/// First use. Says whether that is what this was.
pub fn set_up(home: &Home) -> Result<bool> {
    set_up_in(home, &Storage::Sqlite)
}

pub fn set_up_in(home: &Home, storage: &Storage) -> Result<bool> {
    let mut has_chosen = false;
    let choose = || Passphrase::choose(&Name::OWNER).inspect(|it| has_chosen = it.is_some());
    let is_new = paraph::set_up_in(home, storage, choose)?;
    let is_sealed = || home.credential(&Name::OWNER).is_ok_and(|key| key.is_sealed());
    if is_new {
        let path = Printable(home.path().display());
        let unsealed = (!has_chosen).then_some(NO_PASSPHRASE);
        note!("set up a new home in {path}, with the starter policy{}", clause("; ", unsealed));
    } else if has_chosen {
        let instead = if is_sealed() { "the one given there counts" } else { NO_PASSPHRASE };
        note!(
            "another command has just set up this home, so that passphrase is not used; {instead}"
        );
    }
    Ok(is_new)
}

/// For a command that works on the home's own files, whatever kernel the others talk to.
pub fn local_home() -> Result<Home> {
    let home = Home::locate()?;
    if std::env::var_os("PARAPH_URL").is_some_and(|url| !url.is_empty()) {
        let path = Printable(home.path().display());
        ensure!(
            Storage::of(&home)?.is_shared(),
            "PARAPH_URL names a kernel, and this command works only on the log in {path}; run it on that kernel's machine, or unset PARAPH_URL"
        );
    }
    Ok(home)
}

impl UnderArgs {
    /// A delegation in a file is presented here.
    pub fn resolve(&self, client: &Client) -> Result<Under> {
        let delegation = self.delegation.as_deref().map(|text| {
            if !Path::new(text).is_file() {
                return delegation_id(client, text);
            }
            let offer = read_offer(Path::new(text))?;
            client.present(&offer)?;
            Ok(offer.id(client.credential().origin()))
        });
        Ok(Under {
            scope: self.scope.clone(),
            delegation: delegation.transpose()?,
            mission: self.mission,
        })
    }
}

pub fn read_offer(path: &Path) -> Result<Offer> {
    input::json(path, "a signed delegation")
}

/// A whole id, or the start of one that the log has.
pub fn delegation_id(client: &Client, text: &str) -> Result<Digest> {
    if let Ok(id) = text.parse() {
        return Ok(id);
    }
    let found: Vec<DelegationView> =
        client.query(Query::Delegations { holder: None, prefix: Some(text.to_owned()) })?;
    match found.as_slice() {
        [only] if text.len() >= 6 => Ok(only.id),
        [] => bail!(
            "no file or delegation is called `{}`; `paraph delegations` lists them",
            Printable(text)
        ),
        _ => {
            bail!("`{}` is too short to name one delegation; give more of its id", Printable(text))
        }
    }
}
