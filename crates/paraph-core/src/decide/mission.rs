//! Missions, and the records that serve as their evidence.

use super::action::energy_for;
use super::{Caller, Case, Stop, require};
use crate::{
    Cost, CreateMission, Denial, Event, MissionStage, MoveMission, Name, Record, Under, limits,
};

impl Case<'_> {
    pub(super) fn create_mission(
        &mut self,
        caller: Caller,
        create: &CreateMission,
    ) -> Result<(), Stop> {
        let basis = self.basis(caller, &Under { mission: None, ..create.under.clone() })?;
        self.state.chain(&basis, self.now)?;
        if let (Some(delegation), Some(mission)) = (basis.delegation, basis.mission) {
            return Err(Denial::OtherMission { delegation, mission }.into());
        }
        if let Some(entry) = create
            .name
            .clone()
            .and_then(|name| self.state.mission_names.get(&(caller.name.clone(), name)))
        {
            return Err(Stop::Repeat(*entry));
        }
        self.leaf.mission = Some(self.leaf.entry);
        Ok(())
    }

    pub(super) fn move_mission(
        &mut self,
        caller: Caller,
        step: &MoveMission,
    ) -> Result<(), Denial> {
        let mission = step.mission;
        let basis = self.basis(
            caller,
            &Under { scope: None, delegation: step.delegation, mission: Some(mission) },
        )?;
        let chain = self.state.chain(&basis, self.now)?;
        let found = self.state.mission(mission, &basis.scope)?;
        let may_follow = match step.to {
            MissionStage::Created => false,
            MissionStage::Started => found.stage == MissionStage::Created,
            MissionStage::Closed | MissionStage::Failed => found.stage == MissionStage::Started,
            MissionStage::Cancelled => true,
        };
        require(may_follow, || Denial::MissionStage { mission, stage: found.stage })?;
        // Ending it ends the delegations bound to it, so that is not for everyone in the scope.
        let is_concerned = chain
            .delegations
            .first()
            .is_none_or(|own| own.mission == Some(mission) || found.creator == *caller.name);
        require(is_concerned || !step.to.has_ended(), || Denial::Reserved {
            identity: found.creator.clone(),
        })?;
        match step.evidence.iter().find(|entry| !found.evidence.contains(entry.0)) {
            Some(entry) => Err(Denial::NotEvidence { entry: *entry, mission }),
            None => Ok(()),
        }
    }

    /// A record is priced like a read, so that a runaway loop cannot fill the disk for free.
    pub(super) fn record(
        &mut self,
        caller: Caller,
        record: &Record,
        size: usize,
    ) -> Result<Event, Denial> {
        // Free, so bounded as denials are.
        if record.rests_on_nothing() {
            let recorded = caller.identity.signals.count(self.now);
            require(recorded < limits::SIGNALS_A_MINUTE, || Denial::TooManySignals)?;
            require(size <= limits::SIGNAL_BYTES, || Denial::SignalTooLarge)?;
            return Ok(Event::Record { cost: Cost::default() });
        }
        let basis = self.basis(caller, &record.under)?;
        let chain = self.state.working_chain(&basis, self.now)?;
        if let Some(entry) = record.from {
            let retrievals = match basis.mission {
                Some(mission) => &self.state.mission(mission, &basis.scope)?.retrievals,
                None => &chain.scope.retrievals,
            };
            require(retrievals.contains(entry.0), || Denial::NotRetrieval { entry })?;
        }
        let cost = [(Name::ENERGY, energy_for(1, size))].into();
        chain.afford(&cost, self.now)?;
        Ok(Event::Record { cost })
    }
}
