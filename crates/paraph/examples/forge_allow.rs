//! Plays a thief who has the log key. It writes an export in which a denied request reads "allow",
//! with every hash and the log's signature valid, and prints the key and that entry.
//!
//! `paraph audit DIR --key KEY` still fails there, because it decides the request again.

use std::error::Error;
use std::path::PathBuf;

use paraph::{Act, Action, Effect, EntryId, Home, Leaf, Name, Paraph, SecretKey};
use paraph_audit::Source;
use paraph_kernel::{SqliteStore, Store};
use paraph_tlog::{Checkpoint, NoteSigner, Tree, leaf_hash};

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("usage: forge-allow DIR")?);
    let scratch = tempfile::TempDir::new()?;
    let home = Home::at(scratch.path().join("home"))?;
    paraph::set_up(&home, || Ok(None))?;

    let paraph = Paraph::open(home.path())?;
    paraph.apply_policy("[[rule]]\nallow = ['exec:ls']")?;
    let (agent, key) = (paraph.identity(&Name::AGENT)?, paraph.key().clone());
    let ask =
        |words: [&str; 2]| agent.act(&Act::new(Action::new("shell", vec![Effect::exec(words)])));
    let (allowed, denied) = (ask(["ls", "."])?, ask(["shred", "ledger.db"])?);
    ask(["ls", ".."])?;
    paraph.close();

    // The thief rewrites one decision, then hashes and signs the log again.
    let EntryId(entry) = denied.entry.ok_or("the denial has no entry")?;
    let mut entries = SqliteStore::open(&home.database())?.read(0..u64::MAX)?;
    let stored = entries.get_mut(usize::try_from(entry)?).ok_or("the denial is not in the log")?;
    stored.leaf =
        Leaf { event: allowed.event.ok_or("the allow has no event")?, ..stored.leaf()? }.to_text();
    let mut tree = Tree::default();
    entries.iter().for_each(|stored| tree.push(leaf_hash(stored.leaf.as_bytes())));
    let stolen: serde_json::Value = serde_json::from_slice(&std::fs::read(home.log_key())?)?;
    let secret: SecretKey = stolen
        .get("secret")
        .and_then(|secret| secret.as_str())
        .ok_or("there is no log key")?
        .parse()?;
    let checkpoint = Checkpoint::sign(&tree, &NoteSigner::new(key.name(), *secret.seed()));
    std::fs::remove_file(home.database())?;
    SqliteStore::create(&home.database())?.append(0, &entries, checkpoint.note())?;
    std::fs::write(home.checkpoint(), checkpoint.note())?;

    paraph::export(&home, &key, &folder, None, false)?;
    println!("{}", serde_json::json!({"key": key.to_string(), "entry": entry}));
    Ok(())
}
