//! Missions: work done towards one goal, and closed with its evidence.

use std::ops::Deref;

use paraph_core::{
    AnswerKind, Body, CreateMission, Entry, EntryId, Event, Filter, MissionStage, MoveMission,
    Query, Stage, Under, limits,
};

use crate::{Error, Identity};

/// A mission that has started. It dereferences to its identity, acting as part of it.
///
/// Dropping it leaves the mission open, for a later process to find by its name.
///
/// ```
/// use paraph::{MissionStage, Paraph, Record, RecordKind};
///
/// let paraph = Paraph::in_memory()?;
/// let mission = paraph.identity("agent")?.mission("Find the flaky test", None)?;
/// mission.record(Record::new(RecordKind::Observation, "It is login_times_out"))?;
/// assert_eq!(mission.finish()?, MissionStage::Closed);
/// # Ok::<(), paraph::Error>(())
/// ```
#[derive(Clone)]
pub struct Mission {
    identity: Identity,
    id: EntryId,
}

impl Identity {
    /// Creates a mission and starts it. With a `name`, it finds the one of that name that is open.
    pub fn mission(&self, goal: &str, name: Option<&str>) -> Result<Mission, Error> {
        let answer = self.write(&Body::CreateMission(CreateMission {
            goal: self.masker().text(goal),
            under: self.under.clone(),
            name: name.map(str::to_owned),
            workspace: None,
            start: true,
        }))?;
        match answer.entry.filter(|_| answer.result != AnswerKind::Deny) {
            Some(id) => Ok(self.join_mission(id)),
            None => Err(paraph_client::Error::Denied(answer.into()).into()),
        }
    }

    /// Acts as part of a mission that exists.
    pub fn join_mission(&self, id: EntryId) -> Mission {
        Mission { identity: self.under(Under { mission: Some(id), ..self.under.clone() }), id }
    }
}

impl Mission {
    /// The entry that created it.
    pub fn id(&self) -> EntryId {
        self.id
    }

    /// Its records and its successful outcomes, oldest first: the newest that may be cited.
    pub fn evidence(&self) -> Result<Vec<EntryId>, Error> {
        let counts = |entry: &Entry| {
            matches!(entry.leaf.event, Event::Record { .. })
                || entry.outcome().is_some_and(|outcome| outcome.stage() == Stage::Succeeded)
        };
        let newest = Filter { mission: Some(self.id), newest_first: true, ..Filter::default() };
        let found = self.log(newest).filter(|entry| entry.as_ref().map_or(true, counts));
        let mut evidence: Vec<_> = found
            .take(limits::EVIDENCE)
            .map(|entry| Ok(entry?.id()))
            .collect::<Result<_, Error>>()?;
        evidence.reverse();
        Ok(evidence)
    }

    /// Closes it with all its evidence. With none, nothing shows it achieved, so it is cancelled.
    /// While it has a hold or an unspent grant, which would end with it, it stays started.
    pub fn finish(&self) -> Result<MissionStage, Error> {
        if self.query(Query::HasPending { mission: self.id })? {
            return Ok(MissionStage::Started);
        }
        let evidence = self.evidence()?;
        let (to, note) = if evidence.is_empty() {
            (MissionStage::Cancelled, Some("It ended with no evidence"))
        } else {
            (MissionStage::Closed, None)
        };
        self.move_to(to, evidence, note).map(|_| to)
    }

    /// Ending it ends the delegations and the holds that are bound to it.
    pub fn move_to(
        &self,
        to: MissionStage,
        evidence: Vec<EntryId>,
        note: Option<&str>,
    ) -> Result<EntryId, Error> {
        Ok(self.carry_out(&Body::MoveMission(MoveMission {
            mission: self.id,
            to,
            delegation: self.under.delegation,
            evidence,
            note: note.map(|note| self.masker().text(note)),
        }))?)
    }

    /// Fails it for an error of any length.
    pub fn fail(&self, error: impl std::fmt::Display) -> Result<EntryId, Error> {
        let mut note = self.error_text(&error.to_string());
        note.truncate(note.floor_char_boundary(limits::NOTE_BYTES));
        Ok(self.carry_out(&Body::MoveMission(MoveMission {
            mission: self.id,
            to: MissionStage::Failed,
            delegation: self.under.delegation,
            evidence: vec![],
            note: Some(note),
        }))?)
    }
}

impl Deref for Mission {
    type Target = Identity;

    fn deref(&self) -> &Identity {
        &self.identity
    }
}
