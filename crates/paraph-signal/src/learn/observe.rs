//! Turns an accepted signal into observations credited to its sender.

use std::collections::BTreeSet;

use rusqlite::{Connection, OptionalExtension, Params, params_from_iter};
use serde::de::DeserializeOwned;

use super::extract::{self, Proposal};
use super::{Extractor, LearnStore, Observation, Origin, Scope, Source, decode, load, save};
use crate::envelope::Envelope;
use crate::error::{Code, Error, Result, ensure};
use crate::inbox::Inbox;
use crate::{database, json};

const MAX_EVIDENCE: usize = 64;

impl LearnStore {
    /// Notes what a signal in the inbox asserts.
    ///
    /// The extractor runs once for an object. If its sender sends it again, the observations gain
    /// that signal as evidence. Another sender gets observations of its own.
    pub fn observe(
        &mut self,
        scope: &Scope,
        inbox: &Inbox,
        envelope_id: &str,
        extractor: &dyn Extractor,
    ) -> Result<Vec<Observation>> {
        let missing = |error: Error| {
            error
                .rename(Code::NotFound, Code::LearnReceiptMissing)
                .rename(Code::SnapshotNotRetained, Code::LearnReceiptMissing)
        };
        let signal = inbox.get(envelope_id).map_err(missing)?;
        let envelope = &signal.envelope;
        ensure!(
            envelope.recipient == scope.recipient,
            Code::LearnScopeDenied,
            "it is for another recipient"
        );
        let object =
            [&*scope.key()?, extractor.version(), &envelope.canonical.digest].map(String::from);

        let cached =
            "SELECT proposals FROM extractions WHERE (scope, extractor, digest) = (?, ?, ?)";
        let proposals = match stored(&self.db, cached, params_from_iter(&object))? {
            Some(proposals) => proposals,
            None => {
                let bytes = inbox.bytes(&signal).map_err(missing)?;
                let source = Source { bytes: &bytes, scope, envelope_id: Some(envelope_id) };
                let proposals =
                    self.attempt(&[envelope.sender.clone()].into(), extractor, source)?;
                self.db.execute(
                    "INSERT OR IGNORE INTO extractions VALUES (?, ?, ?, ?)",
                    params_from_iter(object.iter().chain([&json::canonical(&proposals)])),
                )?;
                proposals
            }
        };
        self.credit(scope, envelope, &object, &proposals)
    }

    /// Runs the extractor. The attempt is paid for first, and no lock is held meanwhile.
    pub(super) fn attempt(
        &mut self,
        parties: &BTreeSet<String>,
        extractor: &dyn Extractor,
        source: Source,
    ) -> Result<Vec<Proposal>> {
        let change = database::write(&mut self.db)?;
        self.quota.charge_attempt(&change, source.scope, parties)?;
        change.commit()?;
        extract::run(extractor, source)
    }

    fn credit(
        &mut self,
        scope: &Scope,
        envelope: &Envelope,
        object: &[String; 3],
        proposals: &[Proposal],
    ) -> Result<Vec<Observation>> {
        let (change, [_, version, _]) = (database::write(&mut self.db)?, object);
        let key = || object.iter().chain([&envelope.sender]);
        let fresh = |proposal| {
            let lead = format!("source {} asserts", envelope.sender);
            let mut made = Observation::new(scope, Origin::SourceAssertion, &lead, proposal);
            made.credited_to.insert(envelope.sender.clone());
            made.extractor_version = Some(version.clone());
            self.quota.charge_for(&change, &made).map(|()| made)
        };
        let query =
            "SELECT ids FROM credits WHERE (scope, extractor, digest, sender) = (?, ?, ?, ?)";
        let mut observations: Vec<_> =
            match stored::<Vec<String>>(&change, query, params_from_iter(key()))? {
                Some(ids) => {
                    ids.iter().map(|id| load(&change, scope, id)).collect::<Result<_>>()?
                }
                None => proposals.iter().map(fresh).collect::<Result<_>>()?,
            };
        for observation in &mut observations {
            observation.evidence.insert(envelope.into());
            ensure!(
                observation.evidence.len() <= MAX_EVIDENCE,
                Code::LearnQuotaExceeded,
                "this sender has sent this object {MAX_EVIDENCE} times"
            );
            save(&change, observation)?;
        }
        let ids = json::canonical(Vec::from_iter(observations.iter().map(|o| &o.observation_id)));
        let insert = "INSERT OR IGNORE INTO credits VALUES (?, ?, ?, ?, ?)";
        change.execute(insert, params_from_iter(key().chain([&ids])))?;
        change.commit()?;
        Ok(observations)
    }
}

fn stored<T: DeserializeOwned>(
    db: &Connection,
    query: &str,
    key: impl Params,
) -> Result<Option<T>> {
    let found: Option<String> = db.query_row(query, key, |row| row.get(0)).optional()?;
    found.as_deref().map(decode).transpose()
}
