//! Bounds on what each party may cost a project, over a sliding period.

use std::collections::BTreeSet;

use rusqlite::{Connection, params};

use super::{Observation, Scope};
use crate::error::{Code, Result, ensure};
use crate::json;
use crate::time::Time;

/// The most that one party may cause in one scope within any one period.
#[derive(Clone, Copy, Debug)]
pub struct Quota {
    pub period_seconds: u64,
    /// Runs of the extractor, failed ones too, and corrections.
    pub attempts: u32,
    /// Text that the extractor or the corrector supplied.
    pub bytes: u32,
    pub observations: u32,
}

impl Default for Quota {
    fn default() -> Self {
        Self { period_seconds: 86_400, attempts: 100, bytes: 65_536, observations: 1000 }
    }
}

impl Quota {
    pub(super) fn charge_attempt(
        &self,
        change: &Connection,
        scope: &Scope,
        parties: &BTreeSet<String>,
    ) -> Result<()> {
        self.charge(change, scope, parties, [1, 0, 0])
    }

    pub(super) fn charge_for(&self, change: &Connection, made: &Observation) -> Result<()> {
        let text =
            json::canonical((&made.claim, &made.passage_locator, &made.original_evidence_ids));
        let bytes = u32::try_from(text.len()).unwrap_or(u32::MAX);
        self.charge(change, &made.scope, &made.credited_to, [0, bytes, 1])
    }

    /// The caller rolls back on an error.
    fn charge(
        &self,
        change: &Connection,
        scope: &Scope,
        parties: &BTreeSet<String>,
        [attempts, bytes, observations]: [u32; 3],
    ) -> Result<()> {
        let (now, scope) = (Time::now(), scope.key()?);
        for party in parties {
            change.execute(
                "DELETE FROM spending WHERE scope = ? AND party = ? AND at <= ?",
                params![scope, party, now.minus(self.period_seconds)],
            )?;
            change.execute(
                "INSERT INTO spending VALUES (?, ?, ?, ?, ?, ?)",
                params![scope, party, now, attempts, bytes, observations],
            )?;
            let within: bool = change.query_row(
                "SELECT sum(attempts) <= ? AND sum(bytes) <= ? AND sum(observations) <= ?
                 FROM spending WHERE scope = ? AND party = ?",
                params![self.attempts, self.bytes, self.observations, scope, party],
                |row| row.get(0),
            )?;
            ensure!(
                within,
                Code::LearnQuotaExceeded,
                "{party:?} is limited to {} attempts, {} bytes and {} observations in {} seconds",
                self.attempts,
                self.bytes,
                self.observations,
                self.period_seconds
            );
        }
        Ok(())
    }
}
