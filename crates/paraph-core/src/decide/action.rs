//! Deciding actions, redeeming their grants and taking their outcomes.

use std::cell::LazyCell;

use super::{Caller, Case, Stop, require, require_kind};
use crate::state::{Basis, Chain, Pending};
use crate::{
    Act, Action, Allowed, Amount, Cost, Denial, Digest, Effect, EntryId, Event, Held, Kind, Name,
    Once, Redeem, Report, RuleRef, Under, Verdict, limits,
};

/// Room in a leaf for all but the event.
const LEAF_FRAME: usize = 2048;

/// What the chain's policies make of an action that they do not deny.
struct Judged<'a> {
    chain: Chain<'a>,
    verdict: Verdict,
    charges: Cost,
}

impl<'a> Case<'a> {
    pub(super) fn act(&mut self, caller: Caller, act: &Act, size: usize) -> Result<Event, Stop> {
        let (state, action) = (self.state, &act.action);
        let fingerprint = LazyCell::new(|| action.fingerprint());
        let once = act.key.as_ref().map(|key| Once {
            key: Digest::of(key).into(),
            action: Digest::of([fingerprint.0.as_slice(), key.as_bytes()].concat()).into(),
        });
        let used = once.and_then(|once| caller.identity.idempotency.get(&once.key, self.now));
        self.leaf.once = once.filter(|_| used.is_none());

        // A repeat is looked at only once the chain holds: after a revocation, it is denied too.
        let basis = self.basis(caller, &act.under)?;
        if act.observe {
            let repeat = used.map(|used| Stop::Repeat(used.entry));
            return repeat.map_or_else(|| Ok(self.observe(caller, &basis, action, size)?), Err);
        }
        let judged = self.judge(&basis, action);
        let keyed = match (used, &judged) {
            (Some(used), _) if once.is_some_and(|once| once.action != used.action) => {
                return Err(Denial::KeyReused { entry: used.entry }.into());
            }
            (Some(used), Err(_)) if used.denied => return Err(Stop::Repeat(used.entry)),
            (Some(used), Ok(_)) if !state.pending.contains_key(&used.entry) => {
                return Err(Stop::Repeat(used.entry));
            }
            (used, _) => used.map(|used| used.entry),
        };
        let judged = judged?;

        let joinable = &caller.identity.joinable;
        let identical = || joinable.get(&(basis.clone(), *fingerprint)).copied();
        let earlier = keyed.or_else(|| if joinable.is_empty() { None } else { identical() });
        if let Some((entry, pending)) =
            earlier.and_then(|entry| Some((entry, state.pending.get(&entry)?)))
        {
            let is_held = matches!(judged.verdict, Verdict::Hold { .. });
            if !pending.granted && (is_held || keyed.is_some()) {
                return Err(Stop::Join(entry));
            }
            match self.spend_grant(entry, pending, &judged).and_then(|event| {
                require(pending.basis == basis, || Denial::OtherAction { entry }).map(|()| event)
            }) {
                Ok(_) if pending.executor.is_some() => return Err(Stop::Join(entry)),
                Ok(event) => {
                    self.leaf.about = Some(entry);
                    return Ok(event);
                }
                // One key never stands for two grants. With no key, this is simply a new request.
                Err(denial) if keyed.is_some() => return Err(denial.into()),
                Err(_) => {}
            }
        }
        let mut event = self.grant_or_hold(caller, action, judged, size)?;
        if let Event::Allow(Allowed { rule: Some(RuleRef { pattern, why, .. }), .. }) = &mut event {
            // Most entries are allows, and the policy in the log has these already.
            (*pattern, *why) = (None, None);
        }
        Ok(event)
    }

    pub(super) fn rehearse(
        &mut self,
        caller: Caller,
        action: &Action,
        under: &Under,
        size: usize,
    ) -> Result<Event, Denial> {
        let basis = self.basis(caller, under)?;
        self.grant_or_hold(caller, action, self.judge(&basis, action)?, size)
    }

    fn observe(
        &self,
        caller: Caller,
        basis: &Basis,
        action: &Action,
        size: usize,
    ) -> Result<Event, Denial> {
        let cost = [(Name::ENERGY, energy_for(1, size))].into();
        self.state.working_chain(basis, self.now)?.afford(&cost, self.now)?;
        let would = self
            .judge(basis, action)
            .and_then(|judged| self.grant_or_hold(caller, action, judged, size));
        Ok(Event::Observe { would: Box::new(would.unwrap_or_else(Event::Deny)), cost })
    }

    pub(super) fn redeem(&mut self, caller: Caller, redeem: &Redeem) -> Result<Event, Denial> {
        let entry = redeem.grant;
        let pending = self.pending(entry).ok_or(Denial::NoGrant { entry })?;
        let executor = pending.executor.as_ref().unwrap_or(&pending.requester);
        require(executor == caller.name, || Denial::Reserved { identity: executor.clone() })?;
        require(redeem.refusal.is_none(), || Denial::Refused { entry, hub: executor.clone() })?;
        require(pending.fingerprint == Some(redeem.action.fingerprint()), || {
            Denial::OtherAction { entry }
        })?;
        self.spend_grant(entry, pending, &self.judge(&pending.basis, &redeem.action)?)
    }

    pub(super) fn report(&mut self, caller: Caller, report: &Report) -> Result<(), Denial> {
        let entry = report.entry;
        let running =
            caller.identity.runs.get(entry, self.now).ok_or(Denial::NotRunning { entry })?;
        self.rest_on(&running.basis);
        self.leaf.about = Some(entry);
        Ok(())
    }

    /// Finds a hold or grant, and files this entry under it.
    pub(super) fn pending(&mut self, entry: EntryId) -> Option<&'a Pending> {
        let pending = self.state.pending.get(&entry)?;
        self.rest_on(&pending.basis);
        self.leaf.about = Some(entry);
        Some(pending)
    }

    fn judge(&self, basis: &Basis, action: &Action) -> Result<Judged<'a>, Denial> {
        let chain = self.state.working_chain(basis, self.now)?;
        if let (Some(mission), Some(workspace)) = (basis.mission, &action.workspace) {
            let pinned = self.state.mission(mission, &basis.scope)?.workspace.as_ref();
            require(pinned.is_none_or(|pinned| pinned == workspace), || Denial::OtherWorkspace {
                mission,
            })?;
        }
        if let Some(executor) = &action.executor {
            require_kind(&executor.hub, self.state.active(&executor.hub)?, &[Kind::Hub])?;
        }
        let mut rules = chain.rules();
        let mut verdict = rules.judge(action);
        if matches!(verdict, Verdict::Hold { .. }) && !self.state.waivers.is_empty() {
            rules.waivers = self.state.waivers_over(&chain, self.now);
            verdict = rules.judge(action);
        }
        match verdict {
            Verdict::Deny(denial) => Err(denial),
            verdict => Ok(Judged { chain, verdict, charges: rules.charges(action)? }),
        }
    }

    fn grant_or_hold(
        &self,
        caller: Caller,
        action: &Action,
        judged: Judged,
        size: usize,
    ) -> Result<Event, Denial> {
        let Judged { chain, verdict, charges: mut cost } = judged;
        let dearest = action.effects.iter().map(Effect::energy).max().unwrap_or_default();
        let energy = cost.entry(Name::ENERGY).or_default();
        *energy = *energy + energy_for(dearest, size);
        chain.afford(&cost, self.now)?;

        let executor = action.executor.as_ref().map(|executor| executor.hub.clone());
        let stays_open = executor.is_some() || matches!(verdict, Verdict::Hold { .. });
        require(!stays_open || caller.identity.open_holds < limits::OPEN_HOLDS, || {
            Denial::TooManyHolds
        })?;
        let may_be_large = cost.len() > 1
            || !matches!(&verdict, Verdict::Allow { waivers, .. } if waivers.is_empty());
        let event = match verdict {
            Verdict::Deny(denial) => return Err(denial),
            Verdict::Allow { rule, waivers } => {
                Event::Allow(Allowed { cost, rule, waivers, executor })
            }
            Verdict::Hold { needs, timeout, waivers } => {
                let until =
                    chain.until().map_or(self.now + timeout, |end| end.min(self.now + timeout));
                Event::Hold(Held { cost, needs, until, waivers, executor })
            }
        };
        require(!may_be_large || fits_in_a_leaf(&event), || Denial::TooManyNeeds)?;
        Ok(event)
    }

    /// A grant is only as good as its chain, the rules and its approvers are now.
    fn spend_grant(
        &self,
        entry: EntryId,
        pending: &Pending,
        judged: &Judged,
    ) -> Result<Event, Denial> {
        require(pending.granted, || Denial::NoGrant { entry })?;
        self.state.footing(entry, pending, self.now)?;
        let (needs, waivers) = match &judged.verdict {
            Verdict::Deny(denial) => return Err(denial.clone()),
            Verdict::Allow { waivers, .. } => (&[][..], waivers),
            Verdict::Hold { needs, waivers, .. } => (needs.as_slice(), waivers),
        };
        let is_reserved =
            |(unit, amount)| pending.cost.get(unit).is_some_and(|reserved| reserved >= amount);
        require(
            self.state.meets(needs, pending, None) && judged.charges.iter().all(is_reserved),
            || Denial::Outdated { entry },
        )?;
        // The approvals released it. A waiver given with one of them played no part.
        let event = Event::Redeem {
            waivers: waivers
                .iter()
                .copied()
                .filter(|waiver| pending.approvals.iter().all(|given| given.entry != *waiver))
                .collect(),
        };
        require(fits_in_a_leaf(&event), || Denial::TooManyNeeds)?;
        Ok(event)
    }
}

/// The base price, and 1 for each whole KiB of body.
pub(super) fn energy_for(base: u64, body_bytes: usize) -> Amount {
    Amount::whole(base + body_bytes as u64 / 1024)
}

fn fits_in_a_leaf(event: &Event) -> bool {
    serde_json::to_vec(event).is_ok_and(|bytes| bytes.len() + LEAF_FRAME < limits::LEAF_BYTES)
}
