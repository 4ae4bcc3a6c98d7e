//! `witness` and `timestamp`: outsiders who vouch for the log's checkpoints.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use paraph::{Checkpoint, Duration, Home, Name, Printable, VerifierKey};
use paraph_tlog::WitnessKey;
use paraph_witness::{Authority, Listed, Outsiders, Remote, Witness};
use serde_json::json;

use super::Outcome;
use super::doctor::{Finding, Level};
use super::session::{Format, Session, set_up};
use super::trust::read_roots;

/// A round of the kernel's, and a witness that is slow to answer it.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(5);

/// Have witnesses cosign the log's checkpoints, or be one
///
/// A witness cosigns a checkpoint only if it extends the last one that it saw. So a log with
/// witnesses cannot be rolled back or forked unnoticed, even by whoever has its key.
#[derive(Args)]
#[command(after_help = "\
Examples:
  paraph witness serve --dir /var/lib/witness --listen 127.0.0.1:7380 --log \"$KEY\"
  paraph witness add http://127.0.0.1:7380 --key \"$WITNESS\"")]
pub struct WitnessArgs {
    #[command(subcommand)]
    command: WitnessCommand,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum WitnessCommand {
    /// Have the kernel send its checkpoints to a witness from now on
    Add {
        /// What /add-checkpoint is added to
        #[arg(value_parser = paraph_outbound::url)]
        url: String,
        /// The witness's key
        #[arg(long)]
        key: WitnessKey,
    },
    /// List the witnesses, and how far each has cosigned
    List,
    /// Stop asking a witness, and heeding it
    Remove {
        /// Its name, key or URL
        witness: String,
    },
    /// Be a witness for other logs, paraph's or any that follow C2SP
    Serve {
        /// Where its key and its record are kept. Keep it apart from the logs' homes
        #[arg(long, value_name = "DIR")]
        dir: PathBuf,
        /// The address to serve on
        #[arg(long, value_name = "IP:PORT")]
        listen: SocketAddr,
        /// The key of a log to witness
        #[arg(long, value_name = "KEY", required = true)]
        log: Vec<VerifierKey>,
        /// Its name, when its key is first made
        #[arg(long, default_value = "paraph-witness")]
        name: String,
    },
}

/// Have an RFC 3161 authority timestamp the log's checkpoints
#[derive(Args)]
#[command(
    after_help = "Examples:\n  paraph timestamp set https://tsa.example.org --root root.pem\n  paraph timestamp now"
)]
pub struct TimestampArgs {
    #[command(subcommand)]
    command: TimestampCommand,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum TimestampCommand {
    /// Use this authority from now on, once it has given a good timestamp
    Set {
        #[arg(value_parser = paraph_outbound::url)]
        url: String,
        /// The root certificate that its own must lead to
        #[arg(long, value_name = "PEM")]
        root: PathBuf,
        /// The least time between two timestamps
        #[arg(long, value_name = "DURATION", default_value = "10m")]
        every: Duration,
    },
    /// Timestamp the newest checkpoint now
    Now,
    /// Stop; the timestamps so far are kept
    Off,
}

pub fn witness(WitnessArgs { command, format }: WitnessArgs) -> Outcome {
    match command {
        WitnessCommand::Serve { dir, listen, log, name } => {
            let witness = Witness::open(&dir, &name, log)?;
            let listener =
                TcpListener::bind(listen).with_context(|| format!("cannot listen on {listen}"))?;
            let (url, key) =
                (format!("http://{}", listener.local_addr()?), witness.key().to_string());
            let words = format!(
                "Witnessing. A log's owner adds this witness with:\n  paraph witness add {url} --key {}",
                Printable(&key)
            );
            paraph_witness::serve(witness, listener, || {
                drop(format.done(&json!({"url": url, "key": key}), words))
            })?;
            Ok(0)
        }
        WitnessCommand::Add { url, key } => {
            let (outsiders, mut listed) = listed()?;
            listed.witnesses.retain(|known| known.key != key);
            listed.witnesses.push(Remote { url, key: key.clone() });
            outsiders.list(&listed)?;
            let cosigned =
                await_witnesses(&Session::default(), &paraph::log_key(&Home::locate()?)?)?;
            let size = cosigned
                .filter(|checkpoint| key.cosigned(checkpoint).is_ok())
                .map(|checkpoint| checkpoint.size());
            let words = size
                .map_or("It is listed, and the kernel keeps asking it.".to_owned(), |size| {
                    format!("It has cosigned all {size} entries.")
                });
            format.done(&json!({"name": key.name(), "cosigned": size}), words)
        }
        WitnessCommand::List => {
            let (outsiders, listed) = listed()?;
            let newest = cosigned(&outsiders, &paraph::log_key(&Home::locate()?)?);
            let view = |Remote { url, key }: &Remote| {
                let size = newest
                    .as_ref()
                    .filter(|newest| key.cosigned(newest).is_ok())
                    .map(Checkpoint::size);
                json!({"name": key.name(), "url": url, "key": key.to_string(), "cosigned": size})
            };
            let cell = |view: &serde_json::Value, name: &str| {
                view.get(name)
                    .map(|cell| {
                        Printable(cell.as_str().map_or_else(|| cell.to_string(), str::to_owned))
                            .to_string()
                            .replace("null", "-")
                    })
                    .unwrap_or_default()
            };
            format.list(
                &listed.witnesses.iter().map(view).collect::<Vec<_>>(),
                ["COSIGNED", "URL", "KEY"],
                |view| ["cosigned", "url", "key"].map(|name| cell(view, name)),
            )
        }
        WitnessCommand::Remove { witness } => {
            let (outsiders, mut listed) = listed()?;
            let before = listed.witnesses.len();
            listed.witnesses.retain(|known| {
                ![known.key.name(), &known.key.to_string(), &known.url].contains(&witness.as_str())
            });
            let removed = before - listed.witnesses.len();
            ensure!(removed > 0, "no such witness is listed; `paraph witness list` shows them");
            ensure!(removed == 1, "{removed} witnesses have that name; give the key or the URL");
            outsiders.list(&listed)?;
            format.done(&json!({"removed": witness}), "It is no longer listed.")
        }
    }
}

pub fn timestamp(TimestampArgs { command, format }: TimestampArgs) -> Outcome {
    let (outsiders, mut listed) = listed()?;
    match command {
        TimestampCommand::Set { url, root, every } => {
            listed.authority = Some(Authority { url, roots: read_roots(&root)?.0, every })
        }
        TimestampCommand::Now => {}
        TimestampCommand::Off => {
            listed.authority = None;
            outsiders.list(&listed)?;
            return format.done(&json!({"authority": null}), "No more timestamps are asked for.");
        }
    }
    let authority = listed
        .authority
        .as_ref()
        .context("there is no authority; name one with `paraph timestamp set`")?;
    let (_, checkpoint) = Session::default().client(&Name::OWNER)?.status()?;
    let time = outsiders
        .timestamps()
        .request(authority, &checkpoint)
        .map_err(|why| anyhow::anyhow!("there is no timestamp: {why}"))?;
    outsiders.list(&listed)?;
    format.done(
        &json!({"size": checkpoint.size(), "time": time.to_string()}),
        format!("The first {} entries are timestamped, at {time}.", checkpoint.size()),
    )
}

/// Gives the home's witnesses a moment to cosign all that the log now has. `None` if it has no
/// witnesses, or none has.
pub fn await_witnesses(session: &Session, key: &VerifierKey) -> Result<Option<Checkpoint>> {
    let home = Home::locate()?;
    let outsiders = Outsiders::of(&home);
    let witnesses = outsiders.listed()?.witnesses;
    if witnesses.is_empty() || paraph::log_key(&home).ok().as_ref() != Some(key) {
        return Ok(None);
    }
    let (size, started) = (paraph::published(&home, key)?.size(), Instant::now());
    let mut can_come = None;
    loop {
        let newest = cosigned(&outsiders, key).filter(|newest| newest.size() >= size);
        let absent: Vec<_> = witnesses
            .iter()
            .filter(|witness| {
                newest.as_ref().is_none_or(|newest| witness.key.cosigned(newest).is_err())
            })
            .collect();
        // It is the kernel that asks them, so there is no waiting for one that cannot start.
        if absent.is_empty()
            || started.elapsed() > PATIENCE
            || !*can_come.get_or_insert_with(|| {
                session.client(&Name::OWNER).is_ok_and(|client| client.status().is_ok())
            })
        {
            for witness in absent {
                note!(
                    "the witness {} has not cosigned the newest entries; `paraph doctor` tells more",
                    Printable(witness.key.name())
                );
            }
            return Ok(newest);
        }
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}

/// For `doctor`.
pub fn findings(home: &Home, key: &VerifierKey) -> Vec<Finding> {
    let outsiders = Outsiders::of(home);
    let listed = match outsiders.listed() {
        Ok(listed) => listed,
        Err(error) => return vec![Level::Fail.says(error)],
    };
    let newest = await_witnesses(&Session::default(), key).ok().flatten();
    let said = std::fs::read_to_string(home.kernel_output()).unwrap_or_default();
    let last_word = |about: &str| {
        said.lines()
            .filter_map(|line| serde_json::from_str::<paraph::Notice>(line).ok())
            .rfind(|notice| notice.message.contains(about))
            .map(|notice| Printable(notice.message).to_string())
    };
    let of_witness = |Remote { key, .. }: &Remote| match newest
        .as_ref()
        .filter(|newest| key.cosigned(newest).is_ok())
    {
        Some(newest) => Level::Ok.says(format!(
            "the witness {} has cosigned all {} entries",
            Printable(key.name()),
            newest.size()
        )),
        None => Level::Warn.says(
            last_word(&format!("witness {} ", key.name()))
                .unwrap_or_else(|| format!("the witness {} is behind", Printable(key.name()))),
        ),
    };
    let of_authority = |_| {
        let size = outsiders.timestamps().sizes().pop().unwrap_or(0);
        Level::Ok.says(format!(
            "the first {size} entries are timestamped{}",
            paraph::describe::clause(
                "; at some time since the start, ",
                last_word("not timestamped")
            )
        ))
    };
    listed
        .witnesses
        .iter()
        .map(of_witness)
        .chain(listed.authority.iter().map(of_authority))
        .collect()
}

fn listed() -> Result<(Outsiders, Listed)> {
    let home = Home::locate()?;
    set_up(&home)?;
    let outsiders = Outsiders::of(&home);
    let listed = outsiders.listed()?;
    Ok((outsiders, listed))
}

fn cosigned(outsiders: &Outsiders, key: &VerifierKey) -> Option<Checkpoint> {
    Checkpoint::open(&outsiders.cosigned()?, key).ok()
}
