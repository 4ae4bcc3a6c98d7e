//! Where links and holds stand, for a page that shows them.

use std::collections::BTreeMap;

use super::Reader;
use crate::{Balance, Cost, EntryId, Link, Name, PublicKey};

/// What a hold rests on. Its approvers are shown this even where they may not read its scope.
#[derive(Debug)]
pub struct Footing {
    pub scope: Name,
    /// Each delegation's entry, issuer and holder, from the top.
    pub chain: Vec<(EntryId, Name, Name)>,
    /// With its goal.
    pub mission: Option<(EntryId, String)>,
    /// What the chain can still spend, with the hold's cost reserved, in each unit that is limited.
    pub left: Cost,
}

impl Reader<'_> {
    pub fn footing(&self, hold: EntryId) -> Option<Footing> {
        let pending = self.state.pending.get(&hold).filter(|pending| self.sees_pending(pending))?;
        let chain = self.state.links(&pending.basis).ok()?;
        let left = |unit: &Name| {
            let limits = chain.ledgers().filter_map(|(_, ledger)| ledger.available(unit, self.now));
            Some((unit.clone(), limits.min()?))
        };
        let goal = |entry| Some((entry, self.state.missions.get(&entry)?.goal.clone()));
        let links = chain.delegations.iter().rev();
        Some(Footing {
            scope: pending.basis.scope.clone(),
            chain: links.map(|it| (it.entry, it.issuer.clone(), it.holder.clone())).collect(),
            mission: pending.basis.mission.and_then(goal),
            left: pending.cost.keys().filter_map(left).collect(),
        })
    }

    /// One link's own account, whatever the links above it have left.
    pub fn balances(&self, link: &Link) -> BTreeMap<Name, Balance> {
        let ledger = match link {
            Link::Scope(name) => {
                self.scopes.get(name).and_then(|it| self.state.scopes.get(it)).map(|it| &it.ledger)
            }
            Link::Delegation(entry) => {
                let found = self.state.delegations.get(entry);
                found.filter(|it| self.sees_delegation(it)).map(|it| &it.ledger)
            }
        };
        let Some(ledger) = ledger else { return BTreeMap::new() };
        ledger.units().map(|unit| (unit.clone(), ledger.balance(unit, None, self.now))).collect()
    }

    /// Whether this is one of the reader's keys now.
    pub fn has_key(&self, key: &PublicKey) -> bool {
        self.state.keys_of(&self.name).any(|own| own == *key)
    }
}
