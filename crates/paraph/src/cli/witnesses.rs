//! `witness`: having the log's checkpoints cosigned, and cosigning another's.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use paraph::{Checkpoint, Home, Printable, VerifierKey};
use paraph_tlog::WitnessKey;
use paraph_witness::{Remote, Witness};
use serde::Serialize;
use serde_json::json;

use super::Exit;
use super::outsiders::{await_witnesses, cosigned, listed};
use super::session::{Format, Session};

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
        /// Its address, without /add-checkpoint
        #[arg(value_parser = paraph_outbound::url)]
        url: String,
        /// Its key, as `paraph witness serve` prints it
        #[arg(long)]
        key: WitnessKey,
    },
    /// List the witnesses, and how far each has cosigned
    List,
    /// Stop asking a witness, and stop heeding it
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

#[derive(Serialize)]
struct View {
    name: String,
    url: String,
    key: String,
    cosigned: Option<u64>,
}

pub fn run(WitnessArgs { command, format }: WitnessArgs) -> Exit {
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
            let view = |Remote { url, key }: Remote| {
                let its = newest.as_ref().filter(|newest| key.cosigned(newest).is_ok());
                let (name, cosigned) = (key.name().to_owned(), its.map(Checkpoint::size));
                View { name, url, key: key.to_string(), cosigned }
            };
            let views: Vec<_> = listed.witnesses.into_iter().map(view).collect();
            format.list(&views, ["COSIGNED", "URL", "KEY"], |view| {
                let size = view.cosigned.map_or("-".to_owned(), |size| size.to_string());
                [size, Printable(&view.url).to_string(), Printable(&view.key).to_string()]
            })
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
