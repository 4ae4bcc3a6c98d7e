//! The hub's end of the agent's socket. It signs only as the run's requester, only on the run's
//! chain and mission, and only what a gate needs.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use paraph_core::{Body, EntryId, Event, Fault, Op, Query, Under};
use serde_json::value::RawValue;

use super::{Ended, Relayed, Wish};
use crate::Error;
use crate::channel::{Channel, exactly};

use crate::hub::{Finished, Requester};
use crate::job::Job;
use crate::run::Run;
use crate::sandbox::Starting;
use crate::session::Caller;

/// Runs inside runs.
const DEEPEST: usize = 4;

/// Serves the one wish of a connection. If that cannot be answered, its sender has gone.
pub(crate) fn serve_agent(run: &Run, channel: Channel) {
    let _ = match channel.receive() {
        Ok((Wish::StandIn, _)) => {
            let stand_in = run.requester().map(|it| it.client.credential().stand_in().reveal());
            channel.send(&stand_in.map_err(|error| error.to_string()), &[])
        }
        Ok((Wish::Request { op, body }, _)) => {
            let result = relay(run, op, &body);
            channel.send::<Relayed>(&(run.hub.client.now(), result), &[])
        }
        Ok((Wish::Run { job, wait }, files)) => run_outside(run, *job, wait, files, channel),
        Err(error) => Err(error),
    };
}

fn run_outside(
    run: &Run,
    mut job: Job,
    wait: Duration,
    files: Vec<OwnedFd>,
    channel: Channel,
) -> io::Result<()> {
    let caller = Caller { streams: exactly(files)?.map(File::from), channel: Some(channel) };
    job.limits = job.limits.within(run.limits);
    let finish = || -> Result<Finished, Error> {
        if run.depth >= DEEPEST {
            let reason = format!("`paraph run` goes no more than {DEEPEST} deep inside itself");
            return Err(Error::Denied { entry: None, reason });
        }
        let requester = Requester { wait, ..run.requester()?.clone() };
        run.hub.run_for(&caller, &requester, job, Starting::new()?, run.depth + 1)
    };
    let ended: Ended = finish().map_err(|error| (error.to_string(), error.refusal()));
    run.own_entries.lock().extend(ended.iter().map(|finished| finished.entry));
    caller.channel.as_ref().map_or(Ok(()), |channel| channel.send(&ended, &[]))
}

fn relay(run: &Run, op: Op, body: &str) -> Result<String, Fault> {
    let requester = run.requester().map_err(|error| match error.refusal().is_some() {
        true => Fault::Denied(error.to_string()),
        false => Fault::Unavailable(error.to_string()),
    })?;
    let mut body =
        Body::parse(op, body.as_bytes()).map_err(|it| Fault::Malformed(it.to_string()))?;
    let is_own = |entry: &EntryId| run.own_entries.lock().contains(entry);
    let is_permitted = match &mut body {
        Body::Act(act) => pin(&mut act.under, run, requester),
        Body::Record(record) => pin(&mut record.under, run, requester),
        Body::CreateMission(mission) => {
            requester.under.mission.is_none() && pin(&mut mission.under, run, requester)
        }
        Body::MoveMission(moved) => is_own(&moved.mission),
        Body::Report(report) => is_own(&report.entry),
        Body::Query(Query::Check { under, .. } | Query::Rules(under) | Query::Budget(under)) => {
            pin(under, run, requester)
        }
        Body::Query(Query::Log(filter)) => {
            filter.about.as_ref().is_some_and(is_own)
                || !filter.entries.is_empty() && filter.entries.iter().all(is_own)
        }
        Body::Query(Query::Receipt { entry }) => is_own(entry),
        Body::Query(Query::Feed(feed)) => is_own(&feed.entry),
        Body::Query(Query::Collect(collect)) => is_own(&collect.entry),
        Body::Query(Query::Status {} | Query::Hubs {}) => true,
        _ => false,
    };
    if !is_permitted {
        return Err(Fault::Denied(
            "from inside `paraph run`, an agent can ask for actions under that run's own \
             delegation and mission, and follow them; do this outside"
                .into(),
        ));
    }
    let client = &requester.client;
    let Body::Query(query) = body else {
        let answer = client.write(&body).map_err(fault)?;
        run.own_entries.lock().extend(answer.entry);
        // The host will write these files itself, with an approver's leave.
        let is_approved = matches!(answer.event, Some(Event::Redeem { .. }));
        let effects = body.action().filter(|_| is_approved).into_iter().flat_map(|it| &it.effects);
        let files: Vec<_> = effects.filter(|it| it.as_file().is_some()).cloned().collect();
        if let Some(doors) = run.doors().filter(|_| !files.is_empty()) {
            doors.admit(files).map_err(|it| Fault::Unavailable(it.to_string()))?;
        }
        return serde_json::to_string(&answer).map_err(|it| Fault::Unavailable(it.to_string()));
    };
    client.query::<Box<RawValue>>(query).map(|json| json.get().to_owned()).map_err(fault)
}

/// Returns false if `under` names anything else. A run with no mission may start some.
fn pin(under: &mut Under, run: &Run, requester: &Requester) -> bool {
    let pinned = &requester.under;
    let started = under.mission.filter(|mission| run.own_entries.lock().contains(mission));
    let asked =
        std::mem::replace(under, Under { mission: pinned.mission.or(started), ..pinned.clone() });
    asked.scope.is_none_or(|scope| Some(scope) == under.scope)
        && asked.delegation.is_none_or(|id| Some(id) == under.delegation)
        && asked.mission.is_none_or(|mission| Some(mission) == under.mission)
}

fn fault(error: paraph_client::Error) -> Fault {
    match error {
        paraph_client::Error::Fault(fault) => fault,
        error => Fault::Unavailable(error.to_string()),
    }
}
