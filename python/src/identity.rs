//! All that an identity can ask of its kernel.

use std::time::Duration;

use paraph::view::{EntryView, HoldView, StoryView};
use paraph::{
    Body, ClientError, Content, Denial, EntryId, Error, Event, Fault, Filter, Json, MissionStage,
    Op, Passphrase, Record, Stopped, Terms, Under,
};
use pyo3::prelude::*;

use crate::arguments::Arguments;
use crate::error::{detached, invalid, json};
use crate::guard::{Call, Grant};

#[pyclass(frozen, module = "paraph._native")]
pub(crate) struct Identity(pub(crate) paraph::Identity);

/// A policy, limits, a lifetime and a depth.
type Narrowing = (Option<String>, Vec<String>, Option<String>, usize);

#[pymethods]
impl Identity {
    #[staticmethod]
    fn load(py: Python, token: &str) -> PyResult<Self> {
        detached(py, None, || paraph::Identity::import(token).map(Self))
    }

    fn export(&self, py: Python) -> PyResult<String> {
        self.run(py, paraph::Identity::export)
    }

    fn name(&self) -> &str {
        self.0.name().as_str()
    }

    fn log_key(&self) -> String {
        self.0.credential().log().to_string()
    }

    fn unlock(&self, py: Python, passphrase: &str) -> PyResult<()> {
        self.run(py, |me| Ok(me.credential().unlock_with(&Passphrase::new(passphrase))?))
    }

    fn in_scope(&self, scope: &str) -> PyResult<Self> {
        let scope = Some(scope.parse().map_err(invalid)?);
        Ok(Self(self.0.under(Under { scope, ..Under::default() })))
    }

    fn ask(&self, py: Python, call: &Call, args: &Arguments) -> PyResult<Grant> {
        self.run(py, |me| me.ask(&call.0, args.json.clone()).map(Grant::from))
    }

    fn is_prompt(&self, call: &Call) -> bool {
        self.0.is_prompt(&call.0)
    }

    fn check(&self, py: Python, call: &Call, args: &Arguments) -> PyResult<(String, String)> {
        let answer = self.run(py, |me| me.rehearse(&call.0, args.json.clone()))?;
        Ok((answer.result.to_string(), answer.reason))
    }

    fn is_released(&self, py: Python, hold: u64, most: Duration) -> PyResult<bool> {
        self.run(py, |me| match me.released(EntryId(hold), most) {
            Err(Error::Stopped(Stopped::Held { .. })) => Ok(false),
            released => released.map(|()| true),
        })
    }

    fn holds(&self, py: Python, awaiting: Option<Duration>) -> PyResult<String> {
        let holds =
            self.run(py, |me| awaiting.map_or_else(|| me.holds(), |most| me.awaiting(most)))?;
        Ok(json(&Vec::from_iter(holds.iter().map(|(open, entry)| HoldView::new(open, entry)))))
    }

    fn approve(
        &self,
        py: Python,
        hold: u64,
        note: Option<String>,
        waive: Option<(String, String)>,
    ) -> PyResult<(Option<u64>, bool)> {
        let hold = self.run(py, |me| me.hold(EntryId(hold)))?;
        let waive = waive.zip(hold.action()).map(|((pattern, ttl), action)| {
            paraph::waiver(&self.0, &pattern, ttl.parse().map_err(invalid)?, action)
                .map_err(invalid)
        });
        let waive = waive.transpose()?;
        let answer = self.run(py, |me| Ok(me.approve(&hold, note, waive)?))?;
        let is_released = matches!(answer.event, Some(Event::Approve { released: true }));
        Ok((answer.entry.map(|entry| entry.0), is_released))
    }

    fn reject(&self, py: Python, hold: u64, note: Option<String>) -> PyResult<u64> {
        self.run(py, |me| Ok(me.reject(&me.hold(EntryId(hold))?, note)?.0))
    }

    fn sub_agent(&self, py: Python, label: &str, to: Narrowing, save: bool) -> PyResult<Self> {
        let make =
            if save { paraph::Identity::saved_sub_agent } else { paraph::Identity::sub_agent };
        self.run(py, |me| make(me, label, terms(to)?).map(Self).map_err(advised))
    }

    fn delegate_to(&self, py: Python, holder: &Self, to: Narrowing) -> PyResult<Self> {
        self.run(py, |me| me.delegate_to(&holder.0, terms(to)?).map(Self).map_err(advised))
    }

    fn revoke(&self, py: Python, holder: &Self) -> PyResult<u64> {
        self.run(py, |me| Ok(me.revoke(&holder.0)?.0))
    }

    fn apply_policy(&self, py: Python, scope: &str, source: &str) -> PyResult<u64> {
        self.run(py, |me| Ok(me.apply_policy(scope.parse()?, source)?.0))
    }

    fn budget(&self, py: Python) -> PyResult<String> {
        self.run(py, |me| Ok(json(&me.budget()?.units)))
    }

    fn start_mission(&self, py: Python, goal: &str, name: Option<&str>) -> PyResult<u64> {
        self.run(py, |me| Ok(me.mission(goal, name)?.id().0))
    }

    fn in_mission(&self, mission: u64) -> Self {
        Self((*self.0.join_mission(EntryId(mission))).clone())
    }

    fn evidence(&self, py: Python, mission: u64) -> PyResult<Vec<u64>> {
        let evidence = self.run(py, |me| me.join_mission(EntryId(mission)).evidence())?;
        Ok(evidence.into_iter().map(|entry| entry.0).collect())
    }

    fn finish_mission(&self, py: Python, mission: u64) -> PyResult<String> {
        self.run(py, |me| Ok(me.join_mission(EntryId(mission)).finish()?.to_string()))
    }

    fn end_mission(
        &self,
        py: Python,
        mission: u64,
        to: &str,
        evidence: Vec<u64>,
        note: Option<&str>,
    ) -> PyResult<u64> {
        let mission = self.0.join_mission(EntryId(mission));
        let ended = self.run(py, |_| match (to.parse()?, note) {
            (MissionStage::Failed, Some(error)) => mission.fail(error),
            (to, _) => mission.move_to(to, evidence.into_iter().map(EntryId).collect(), note),
        })?;
        Ok(ended.0)
    }

    /// `origin` is its source, or the retrieval that it rests on.
    fn record(
        &self,
        py: Python,
        kind: &str,
        text: &str,
        origin: (Option<String>, Option<u64>),
        content: Option<&[u8]>,
        data: &Arguments,
    ) -> PyResult<u64> {
        let recorded = self.run(py, |me| {
            me.record(Record {
                source: origin.0,
                from: origin.1.map(EntryId),
                content: content.map(Content::of),
                data: data.json.clone(),
                ..Record::new(kind.parse()?, text)
            })
        })?;
        Ok(recorded.0)
    }

    /// One page of the entries that meet a filter.
    fn page(&self, py: Python, filter: &str) -> PyResult<String> {
        let filter: Filter = serde_json::from_str(filter).map_err(invalid)?;
        self.run(py, |me| {
            let entries = me.log(filter.clone()).take(filter.limit);
            let entries = entries.collect::<Result<Vec<_>, _>>()?;
            Ok(json(&Vec::from_iter(entries.iter().map(EntryView::from))))
        })
    }

    fn story(&self, py: Python, entry: u64) -> PyResult<String> {
        self.run(py, |me| Ok(json(&StoryView::from(&me.story(EntryId(entry))?))))
    }

    fn receipt(&self, py: Python, entry: u64) -> PyResult<String> {
        self.run(py, |me| Ok(json(&me.receipt(EntryId(entry))?.0)))
    }

    fn checkpoint(&self, py: Python) -> PyResult<String> {
        self.run(py, |me| Ok(me.status()?.0.checkpoint))
    }

    /// A request that needs nothing worked out, with its body as the protocol has it.
    fn carry_out(&self, py: Python, op: &str, body: &str) -> PyResult<u64> {
        self.run(py, |me| Ok(me.carry_out(&parse(op.parse()?, body)?)?.0))
    }

    fn query(&self, py: Python, query: &str) -> PyResult<String> {
        let query = serde_json::from_str(query).map_err(invalid)?;
        self.run(py, |me| Ok(me.query::<Json>(query)?.to_string()))
    }
}

impl Identity {
    fn run<T: Send>(
        &self,
        py: Python,
        work: impl Send + FnOnce(&paraph::Identity) -> Result<T, Error>,
    ) -> PyResult<T> {
        detached(py, Some(&self.0), || work(&self.0))
    }
}

fn terms((policy, budget, ttl, depth): Narrowing) -> Result<Terms, Error> {
    let terms = Terms { ttl: ttl.map(|ttl| ttl.parse()).transpose()?, depth, ..Terms::default() };
    let terms = budget.iter().try_fold(terms, |terms, limit| terms.budget(limit))?;
    policy.iter().try_fold(terms, |terms, source| terms.policy(source))
}

/// The kernel's words name a flag of the command line, and the first `agent` meets them at once.
fn advised(mut error: Error) -> Error {
    if let Error::Client(ClientError::Denied(answer)) = &mut error
        && let Some(Event::Deny(Denial::TooDeep { delegation, depth })) = answer.event
    {
        answer.reason = format!(
            "the delegation in entry {delegation} can be passed on {depth} more times. Whoever is \
             above it can allow more, as in `agent = kernel.owner.delegate(agent, depth={})`",
            depth + 1
        );
    }
    error
}

fn parse(op: Op, body: &str) -> Result<Body, ClientError> {
    Body::parse(op, body.as_bytes()).map_err(|why| ClientError::Fault(Fault::Malformed(why.0)))
}
