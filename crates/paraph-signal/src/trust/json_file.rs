//! Trust in a JSON file: `{"version": "ithuriel-trust/1", "senders": {NAME: {"keys": [...]}}}`.
//!
//! The bare map of senders is read too, and so is one key in place of `{"keys": [...]}`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::{Senders, Trust, TrustedKey, check_new, unknown_key};
use crate::database::Missing;
use crate::error::{Code, Result, ensure};
use crate::time::Time;
use crate::{files, json};

const VERSION: &str = "ithuriel-trust/1";

/// A JSON trust file. It is read for every lookup, and parsed again when its bytes have changed.
pub struct TrustFile {
    path: PathBuf,
    missing: Missing,
    last: Mutex<Option<(Vec<u8>, Arc<Senders>)>>,
}

impl TrustFile {
    pub fn open(path: &Path, missing: Missing) -> Result<Self> {
        let file = Self { path: path.to_owned(), missing, last: Mutex::new(None) };
        file.read()?;
        Ok(file)
    }

    pub fn add(&self, sender: &str, key: TrustedKey) -> Result<()> {
        self.edit(|senders| {
            check_new(sender, senders.key(sender, &key.key.id())?.is_some())?;
            senders.entry(sender.to_owned()).or_default().push(key);
            Ok(())
        })
    }

    pub fn revoke(&self, sender: &str, key_id: &str, at: Time) -> Result<()> {
        self.edit(|senders| {
            let mut keys = senders.get_mut(sender).into_iter().flatten();
            let key = keys.find(|known| known.key.id() == key_id);
            key.ok_or_else(|| unknown_key(sender, key_id))?.revoke(at);
            Ok(())
        })
    }

    pub fn list(&self) -> Result<Senders> {
        self.read().map(Arc::unwrap_or_clone)
    }

    fn read(&self) -> Result<Arc<Senders>> {
        if self.missing == Missing::Create && !self.path.exists() {
            return Ok(Arc::default());
        }
        let bytes =
            files::read(&self.path).map_err(|error| error.recode(Code::InvalidTrustStore))?;
        let mut last = self.last.lock();
        if let Some((_, senders)) = last.as_ref().filter(|(same, _)| *same == bytes) {
            return Ok(senders.clone());
        }
        let senders = json::parse(files::unmarked(&bytes)).and_then(parse_senders);
        let senders = Arc::new(senders.map_err(|error| error.in_file(&self.path))?);
        *last = Some((bytes, senders.clone()));
        Ok(senders)
    }

    fn edit(&self, change: impl FnOnce(&mut Senders) -> Result<()>) -> Result<()> {
        files::make_folder(&self.path)?;
        let _lock = files::lock_folder(&self.path.canonicalize().unwrap_or(self.path.clone()))?;
        let mut senders = self.list()?;
        change(&mut senders)?;
        let senders: Map<_, _> =
            senders.into_iter().map(|(name, keys)| (name, json!({"keys": keys}))).collect();
        let document = json::indented(json!({"version": VERSION, "senders": senders}));
        files::replace(&self.path, document.as_bytes(), files::PRIVATE)
    }
}

impl Trust for TrustFile {
    fn key(&self, sender: &str, key_id: &str) -> Result<Option<TrustedKey>> {
        self.read()?.key(sender, key_id)
    }
}

fn parse_senders(document: Value) -> Result<Senders> {
    let mut senders: Map<_, _> = json::shape(document, Code::InvalidTrustStore)?;
    if let (2, Some(version), Some(inner)) =
        (senders.len(), senders.get("version"), senders.get("senders"))
    {
        ensure!(version == VERSION, Code::InvalidTrustStore, "version must be {VERSION}");
        senders = json::shape(inner.clone(), Code::InvalidTrustStore)?;
    }
    let parse_sender = |(name, entry): (String, Value)| {
        ensure!(!name.is_empty(), Code::InvalidTrustStore, "a sender has no name");
        match parse_keys(entry) {
            Ok(keys) => Ok((name, keys)),
            Err(error) => Err(error.code.because(format!("sender {name:?}: {}", error.message))),
        }
    };
    senders.into_iter().map(parse_sender).collect()
}

fn parse_keys(entry: Value) -> Result<Vec<TrustedKey>> {
    let invalid = Code::InvalidTrustRecord;
    let mut members: Map<_, _> = json::shape(entry, invalid)?;
    let records = match members.remove("keys") {
        None => vec![members.into()],
        Some(Value::Array(records)) if !records.is_empty() && members.is_empty() => records,
        Some(_) => return Err(invalid.because("expected only `keys`, with at least one key")),
    };
    let keys: Vec<TrustedKey> =
        records.into_iter().map(|record| json::shape(record, invalid)).collect::<Result<_>>()?;
    let distinct: BTreeSet<_> = keys.iter().map(|known| known.key.to_bytes()).collect();
    ensure!(distinct.len() == keys.len(), invalid, "a key is listed twice");
    Ok(keys)
}
