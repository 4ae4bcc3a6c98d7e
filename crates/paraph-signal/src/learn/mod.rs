//! A sidecar that notes what accepted signals assert: "X asserts Y", never "Y".
//!
//! It reads the inbox and writes only its own database. No other part of the protocol refers to it,
//! so nothing it holds can reach verification, trust, tickets or rate limits. It has no model of
//! its own: the host supplies an [`Extractor`].

mod extract;
mod observation;
mod observe;
mod quota;
mod review;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::path::Path;

use rusqlite::{Connection, OptionalExtension};

pub use self::extract::{CommandExtractor, Extractor, Source};
pub use self::observation::{Assessment, Evidence, Observation, Origin, Scope};
pub use self::quota::Quota;
use crate::database::{self, Missing, Role};
use crate::error::{Code, Result, ensure};
use crate::json;

const SCHEMA: &str = "
    CREATE TABLE observations (
        id TEXT NOT NULL UNIQUE, scope TEXT NOT NULL, document TEXT NOT NULL);
    CREATE INDEX observations_by_scope ON observations (scope);
    CREATE TABLE extractions (
        scope TEXT, extractor TEXT, digest TEXT, proposals TEXT NOT NULL,
        PRIMARY KEY (scope, extractor, digest));
    CREATE TABLE credits (
        scope TEXT, extractor TEXT, digest TEXT, sender TEXT, ids TEXT NOT NULL,
        PRIMARY KEY (scope, extractor, digest, sender));
    CREATE TABLE spending (
        scope TEXT NOT NULL, party TEXT NOT NULL, at INTEGER NOT NULL,
        attempts INTEGER NOT NULL, bytes INTEGER NOT NULL, observations INTEGER NOT NULL);
    CREATE INDEX spending_by_party ON spending (scope, party, at);";

/// The observations of any number of scopes. Every call names one, and sees only that.
pub struct LearnStore {
    db: Connection,
    pub quota: Quota,
}

impl LearnStore {
    pub fn open(path: &Path, missing: Missing) -> Result<Self> {
        Ok(Self {
            db: database::open(path, missing, Role::Learn, SCHEMA)?,
            quota: Quota::default(),
        })
    }

    pub fn get(&self, scope: &Scope, observation_id: &str) -> Result<Observation> {
        load(&self.db, scope, observation_id)
    }

    /// What stands, oldest first: all but the superseded, the disputed and the withdrawn.
    pub fn current(&self, scope: &Scope) -> Result<Vec<Observation>> {
        Ok(self.history(scope)?.into_iter().filter(Observation::stands).collect())
    }

    /// Everything, oldest first.
    pub fn history(&self, scope: &Scope) -> Result<Vec<Observation>> {
        let query = "SELECT document FROM observations WHERE scope = ? ORDER BY rowid";
        let mut query = self.db.prepare(query)?;
        query.query_and_then([scope.key()?], |row| decode(&row.get::<_, String>(0)?))?.collect()
    }

    /// Always fails. No number of assertions turns into a fact, trust or authority here.
    pub fn promote(_observation_id: &str) -> Result<Infallible> {
        Err(Code::LearnPromotionForbidden
            .because("an observation stays an assertion; check the claim at its source"))
    }
}

fn load(db: &Connection, scope: &Scope, id: &str) -> Result<Observation> {
    let query = "SELECT scope = ?, document FROM observations WHERE id = ?";
    let found = db.query_row(query, [&scope.key()?, id], |row| <(bool, String)>::try_from(row));
    let (in_scope, document) = found
        .optional()?
        .ok_or_else(|| Code::NotFound.because(format!("there is no observation {id:?}")))?;
    ensure!(in_scope, Code::LearnScopeDenied, "that observation belongs to another scope");
    decode(&document)
}

fn save(change: &Connection, observation: &Observation) -> Result<()> {
    change.execute(
        "INSERT INTO observations VALUES (?1, ?2, ?3) ON CONFLICT (id) DO UPDATE SET document = ?3",
        [&observation.observation_id, &observation.scope.key()?, &json::canonical(observation)],
    )?;
    Ok(())
}

fn decode<T: serde::de::DeserializeOwned>(stored: &str) -> Result<T> {
    serde_json::from_str(stored).map_err(|error| Code::Storage.because(error))
}
