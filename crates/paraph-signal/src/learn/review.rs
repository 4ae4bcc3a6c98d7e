//! What the host does with observations: correct, dispute, withdraw and summarise. None erases.

use std::collections::BTreeSet;

use rusqlite::Connection;

use super::extract::Proposal;
use super::{Assessment, Extractor, LearnStore, Observation, Origin, Scope, Source, load, save};
use crate::error::{Code, Result, ensure};
use crate::{database, text};

const MAX_PARENTS: usize = 64;

impl LearnStore {
    /// Puts the host's own words in place of an observation, which becomes disputed.
    ///
    /// The correction is credited and charged to `by`. A sender neither gets to have said it, nor
    /// can prevent it by using up a quota.
    pub fn correct(
        &mut self,
        scope: &Scope,
        observation_id: &str,
        claim: &str,
        by: &str,
    ) -> Result<Observation> {
        text::party("the corrector", by, Code::Local)?;
        let proposal = Proposal { claim: claim.into(), ..Proposal::default() };
        proposal.check()?;
        let lead = format!("host correction of {observation_id}:");
        let mut made = Observation::new(scope, Origin::HostCorrection, &lead, &proposal);
        made.credited_to.insert(by.into());

        let change = database::write(&mut self.db)?;
        let mut prior = load(&change, scope, observation_id)?;
        if let Some(later) = &prior.superseded_by {
            let later = load(&change, scope, later)?;
            let is_repeat = later.claim == made.claim && later.credited_to == made.credited_to;
            ensure!(
                is_repeat,
                Code::Local,
                "{} has superseded it; correct that",
                later.observation_id
            );
            return Ok(later);
        }
        made.derive_from(&prior);
        made.supersede(&mut prior);
        prior.assess(Assessment::Disputed, by);
        self.quota.charge_attempt(&change, scope, &made.credited_to)?;
        self.quota.charge_for(&change, &made)?;
        save(&change, &prior)?;
        save(&change, &made)?;
        change.commit()?;
        Ok(made)
    }

    pub fn dispute(
        &mut self,
        scope: &Scope,
        observation_id: &str,
        by: &str,
    ) -> Result<Observation> {
        self.assess(scope, observation_id, Assessment::Disputed, by)
    }

    pub fn withdraw(
        &mut self,
        scope: &Scope,
        observation_id: &str,
        by: &str,
    ) -> Result<Observation> {
        self.assess(scope, observation_id, Assessment::Withdrawn, by)
    }

    /// Has the extractor condense standing observations. Each party behind them is credited and
    /// charged. With `may_supersede`, a proposal may replace the parent that it names.
    pub fn summarize(
        &mut self,
        scope: &Scope,
        parent_ids: &[String],
        extractor: &dyn Extractor,
        may_supersede: bool,
    ) -> Result<Vec<Observation>> {
        let parents = standing(&self.db, scope, parent_ids)?;
        let parties: BTreeSet<_> =
            parents.iter().flat_map(|parent| parent.credited_to.clone()).collect();
        let claims = Vec::from_iter(parents.iter().map(|parent| parent.claim.as_str())).join("\n");
        let source = Source { bytes: claims.as_bytes(), scope, envelope_id: None };
        let proposals = self.attempt(&parties, extractor, source)?;

        let change = database::write(&mut self.db)?;
        // A parent may have been withdrawn while the extractor ran.
        let mut parents = standing(&change, scope, parent_ids)?;
        let names = Vec::from_iter(parties.iter().map(String::as_str)).join(" and ");
        let lead = format!("summary of assertions by {names}:");
        let mut summaries = Vec::new();
        for proposal in &proposals {
            let mut made = Observation::new(scope, Origin::NestedSummary, &lead, proposal);
            made.credited_to.clone_from(&parties);
            made.extractor_version = Some(extractor.version().into());
            self.quota.charge_for(&change, &made)?;
            for parent in &mut parents {
                made.derive_from(parent);
                let is_named = proposal.supersedes.as_ref() == Some(&parent.observation_id);
                if may_supersede && is_named && parent.stands() {
                    made.supersede(parent);
                    save(&change, parent)?;
                }
            }
            save(&change, &made)?;
            summaries.push(made);
        }
        change.commit()?;
        Ok(summaries)
    }

    fn assess(
        &mut self,
        scope: &Scope,
        id: &str,
        assessment: Assessment,
        by: &str,
    ) -> Result<Observation> {
        text::party("the assessor", by, Code::Local)?;
        let change = database::write(&mut self.db)?;
        let mut observation = load(&change, scope, id)?;
        observation.assess(assessment, by);
        save(&change, &observation)?;
        change.commit()?;
        Ok(observation)
    }
}

/// A summary must not bring back, as unreviewed, what was disputed or withdrawn.
fn standing(db: &Connection, scope: &Scope, ids: &[String]) -> Result<Vec<Observation>> {
    ensure!(
        (1..=MAX_PARENTS).contains(&ids.len()) && BTreeSet::from_iter(ids).len() == ids.len(),
        Code::Local,
        "a summary needs 1 to {MAX_PARENTS} different observations"
    );
    let load = |id: &String| {
        let parent = load(db, scope, id)?;
        ensure!(parent.stands(), Code::Local, "{id} is disputed, withdrawn or superseded");
        Ok(parent)
    };
    ids.iter().map(load).collect()
}
