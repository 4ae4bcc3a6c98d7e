//! An observation: who said what, on which evidence, and what became of it.

use std::collections::{BTreeSet, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::extract::Proposal;
use crate::envelope::Envelope;
use crate::error::{Code, Result};
use crate::time::Time;
use crate::{json, text};

/// Whose observations these are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    pub recipient: String,
    pub project_id: String,
}

/// One assertion.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Observation {
    pub observation_id: String,
    pub scope: Scope,
    /// One line, which begins by saying whose assertion it is.
    pub claim: String,
    pub origin: Origin,
    /// The sender of an assertion, the author of a correction, or all of those behind a summary.
    pub credited_to: BTreeSet<String>,
    pub evidence: BTreeSet<Evidence>,
    pub passage_locator: Option<String>,
    pub original_evidence_ids: BTreeSet<String>,
    pub source_date: Option<Time>,
    pub review_after: Option<Time>,
    pub observed_at: Time,
    pub extractor_version: Option<String>,
    pub assessment: Assessment,
    /// Who disputed or withdrew it.
    pub assessed_by: Option<String>,
    pub parent_observation_ids: Vec<String>,
    pub supersedes: Vec<String>,
    pub superseded_by: Option<String>,
}

/// An accepted signal that an observation rests on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Evidence {
    pub packet_issued_at: Time,
    pub sender: String,
    pub envelope_id: String,
    pub nonce: String,
    pub canonical_digest: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    SourceAssertion,
    HostCorrection,
    NestedSummary,
}

/// It only ever moves down this list. There is no "supported".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Assessment {
    Unreviewed,
    Disputed,
    Withdrawn,
}

impl Scope {
    pub(super) fn key(&self) -> Result<String> {
        text::party("the recipient", &self.recipient, Code::LearnScopeDenied)?;
        text::party("the project", &self.project_id, Code::LearnScopeDenied)?;
        Ok(json::canonical(self))
    }
}

impl Observation {
    /// Whether it belongs in the current view. A stale one still does.
    pub fn stands(&self) -> bool {
        self.assessment == Assessment::Unreviewed && self.superseded_by.is_none()
    }

    pub fn is_fresh(&self, now: Time) -> bool {
        self.review_after.is_none_or(|due| now < due)
    }

    /// The observation with what depends on the moment, given the digests that the inbox holds.
    pub fn report(&self, kept: &HashSet<String>) -> Value {
        let mut report = json!(self);
        let available = self.evidence.iter().all(|signal| kept.contains(&signal.canonical_digest));
        json::set(&mut report, "evidence_available", available);
        json::set(&mut report, "fresh", self.is_fresh(Time::now()));
        // Repeating a claim, even from another sender, does not show that it was checked twice.
        json::set(&mut report, "independence", "one-source-unchecked");
        report
    }

    /// `lead` says whose words follow. The caller adds credit and evidence.
    pub(super) fn new(scope: &Scope, origin: Origin, lead: &str, proposal: &Proposal) -> Self {
        Self {
            observation_id: format!("obs_{}", text::random_b64u::<16>()),
            scope: scope.clone(),
            claim: format!("{lead} {}", as_assertion(&proposal.claim)),
            origin,
            credited_to: BTreeSet::new(),
            evidence: BTreeSet::new(),
            passage_locator: proposal.passage_locator.clone(),
            original_evidence_ids: proposal.original_evidence_ids.iter().cloned().collect(),
            source_date: proposal.source_date,
            review_after: proposal.review_after,
            observed_at: Time::now().whole(),
            extractor_version: None,
            assessment: Assessment::Unreviewed,
            assessed_by: None,
            parent_observation_ids: Vec::new(),
            supersedes: Vec::new(),
            superseded_by: None,
        }
    }

    pub(super) fn derive_from(&mut self, parent: &Self) {
        self.parent_observation_ids.push(parent.observation_id.clone());
        self.evidence.extend(parent.evidence.iter().cloned());
        self.original_evidence_ids.extend(parent.original_evidence_ids.iter().cloned());
    }

    pub(super) fn supersede(&mut self, prior: &mut Self) {
        self.supersedes.push(prior.observation_id.clone());
        prior.superseded_by = Some(self.observation_id.clone());
    }

    pub(super) fn assess(&mut self, assessment: Assessment, by: &str) {
        if assessment > self.assessment {
            (self.assessment, self.assessed_by) = (assessment, Some(by.into()));
        }
    }
}

impl From<&Envelope> for Evidence {
    fn from(envelope: &Envelope) -> Self {
        Self {
            packet_issued_at: envelope.issued(),
            sender: envelope.sender.clone(),
            envelope_id: envelope.id.clone(),
            nonce: envelope.nonce.clone(),
            canonical_digest: envelope.canonical.digest.clone(),
        }
    }
}

/// On one line, so that it cannot pose as a second claim, and with nothing called established.
fn as_assertion(text: &str) -> String {
    const SETTLED: &str = "is established";
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|w| !w.is_empty());
    let mut line = words.collect::<Vec<_>>().join(" ");
    for (at, _) in line.to_ascii_lowercase().rmatch_indices(SETTLED) {
        line.replace_range(at..at + SETTLED.len(), "is asserted");
    }
    line
}
