//! The hub's side: takes the grants that are addressed to it, and trusts none until it has checked.

use std::collections::BTreeSet;
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use paraph_client::Redeemed;
use paraph_core::{
    Action, Deliver, Delivered, Effect, EntryId, Event, Heartbeat, MASK_PREFIX, Piece, Query,
    Stage, Story, limits,
};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};

use super::{HEARTBEAT, HubOffer, OfferedToolchain, input};
use crate::Error;
use crate::channel::Channel;
use crate::execution::{Execution, Prepared};
use crate::hub::{Finished, Hub};
use crate::job::{Job, Plan, TOOL, to_json};
use crate::launch::Setting;
use crate::sandbox::Starting;
use crate::session::Caller;
use crate::streams::Over;
use crate::toolchain::Toolchain;

const AT_ONCE: usize = 8;
const RETRY: Duration = Duration::from_millis(500);
/// How often a run with no output still tells the kernel that it is going on.
const PULSE: Duration = Duration::from_millis(250);
const PIECE_BYTES: usize = 256 << 10;

/// What a serving hub tells its operator.
pub enum Served {
    /// The kernel has answered, for the first time or again.
    Connected(HubOffer),
    Disconnected(Error),
    Grant(EntryId, Result<Finished, Error>),
}

impl Hub {
    /// Runs the grants that are addressed to this hub. It returns only if the kernel disowns it.
    pub fn serve(&self, tell: impl Fn(Served) + Sync) -> Result<(), Error> {
        let (running, seen) = (AtomicUsize::new(0), Mutex::new(BTreeSet::new()));
        let (mut is_connected, mut offer) = (None, self.offer()?);
        thread::scope(|scope| {
            loop {
                // A grant for a manifest that has since been broken is refused, with the cause.
                offer = self.offer().unwrap_or(offer);
                let beat = Heartbeat {
                    offer: to_json(&offer),
                    seen: seen.lock().iter().copied().collect(),
                    wait: if is_connected == Some(true) { HEARTBEAT } else { Default::default() },
                };
                let grants: Vec<EntryId> = match self.client.query(Query::Heartbeat(beat)) {
                    Ok(grants) => grants,
                    Err(error @ paraph_client::Error::UnknownKey(_)) => return Err(error.into()),
                    Err(error) => {
                        if is_connected.replace(false) != Some(false) {
                            tell(Served::Disconnected(error.into()));
                        }
                        thread::sleep(RETRY);
                        continue;
                    }
                };
                if is_connected.replace(true) != Some(true) {
                    tell(Served::Connected(offer.clone()));
                }
                for entry in grants {
                    if running.load(Ordering::Relaxed) >= AT_ONCE {
                        thread::sleep(PULSE);
                        break;
                    }
                    running.fetch_add(1, Ordering::Relaxed);
                    seen.lock().insert(entry);
                    let (running, seen, tell) = (&running, &seen, &tell);
                    scope.spawn(move || {
                        let taken = self.take(entry);
                        // The kernel offers it again only if it is still unspent.
                        if matches!(&taken, Err(Error::Kernel(error)) if error.is_passing()) {
                            thread::sleep(RETRY);
                            seen.lock().remove(&entry);
                        }
                        tell(Served::Grant(entry, taken));
                        running.fetch_sub(1, Ordering::Relaxed);
                    });
                }
                // At worst, a grant that was refused and has been forgotten is refused again.
                let mut seen = seen.lock();
                while seen.len() > 256 {
                    seen.pop_first();
                }
            }
        })
    }

    /// Checks one grant and runs it, or refuses it with a signed denial.
    pub fn take(&self, entry: EntryId) -> Result<Finished, Error> {
        let story = match self.client.receipt(entry) {
            Ok((_, verified)) => Ok(verified.story().clone()),
            Err(error) if error.is_passing() => return Err(error.into()),
            Err(error) => Err(error.to_string()),
        };
        let action = story.iter().find_map(|story| story.first.action().cloned());
        let action =
            action.unwrap_or_else(|| Action::new(TOOL, vec![Effect::Opaque("unknown".into())]));
        let checked = story.and_then(|story| self.check(&story, entry));
        match checked {
            Ok(plan) => self.run_for_requester(plan, self.client.redeem(entry, action)?),
            Err(reason) => {
                let denial = self.client.refuse(entry, action, reason.clone())?;
                Err(Error::Denied {
                    entry: denial.entry,
                    reason: paraph_core::Printable(reason).to_string(),
                })
            }
        }
    }

    /// The story comes from a receipt that holds under the pinned log key, so its signatures are
    /// good and its action is the one that was signed and approved.
    fn check(&self, story: &Story, entry: EntryId) -> Result<Plan, String> {
        let action = story
            .first
            .action()
            .filter(|_| story.first.id() == entry)
            .ok_or("it is not an action")?;
        let executor = action
            .executor
            .as_ref()
            .filter(|it| it.hub == *self.name())
            .ok_or("it is not for this hub")?;
        match story.turning_point() {
            Some((granted, Stage::Granted))
                if self.client.now() < granted.leaf.time + limits::GRANT_LIFE => {}
            Some((_, Stage::Granted | Stage::Expired)) => return Err("it has expired".into()),
            _ if story.entries().any(|it| matches!(it.leaf.event, Event::Redeem { .. })) => {
                return Err("it is spent".into());
            }
            _ => return Err("it has not been granted".into()),
        }
        if action.tool != TOOL || action.args.to_string().contains(MASK_PREFIX) {
            return Err(format!("its tool is not `{TOOL}`, or a secret was masked out of it"));
        }
        let job =
            Job::of(action).map_err(|error| format!("its arguments are not a job: {error}"))?;
        let plan = Plan::new(job, &self.context).map_err(|error| error.to_string())?;
        if plan.toolchain.digest() != executor.toolchain || plan.toolchain.is("git") {
            return Err(format!(
                "it is not for the {} toolchain as this hub offers it",
                plan.toolchain.name
            ));
        }
        let own = plan.action(self.name(), None).map_err(|error| error.to_string())?;
        if (&own.workspace, &own.common_dir) != (&action.workspace, &action.common_dir) {
            return Err("it is for another workspace".into());
        }
        // Files need not be listed: the confinement keeps the command from any that are not granted.
        let is_missing = |it: &&Effect| it.as_file().is_none() && !action.effects.contains(it);
        match own.effects.iter().find(is_missing) {
            Some(effect) => Err(format!("its command would {effect}, which was not asked for")),
            None => Ok(plan),
        }
    }

    fn offer(&self) -> Result<HubOffer, Error> {
        let context = &self.context;
        let workspace =
            context.workspace.as_ref().ok_or(Error::NoWorkspace(context.cwd.clone()))?;
        // Only this machine knows where a repository's remotes lead, so no requester could name them.
        let toolchains =
            Toolchain::all(context.home.as_ref())?.into_iter().filter(|it| !it.is("git"));
        let offered = |it: Toolchain| {
            Ok((
                it.name.clone(),
                OfferedToolchain { digest: it.digest(), effects: it.effects(context)? },
            ))
        };
        Ok(HubOffer {
            version: HubOffer::FORMAT,
            workspace: workspace.root.clone(),
            common_dir: workspace.common_dir.clone(),
            user_home: context.user_home.clone(),
            toolchains: toolchains.map(offered).collect::<Result<_, Error>>()?,
        })
    }

    fn run_for_requester(&self, plan: Plan, grant: Redeemed) -> Result<Finished, Error> {
        let ((output, to_output), (errors, to_errors)) = (io::pipe()?, io::pipe()?);
        let (signals, line) = UnixStream::pair()?;
        let (its_input, to_input) = io::pipe()?;
        let streams =
            [OwnedFd::from(its_input), to_output.into(), to_errors.into()].map(Into::into);
        let caller = Caller { streams, channel: Some(line.into()) };
        let (hub, entry) = (self.clone(), grant.entry());
        let signals = Arc::new(Channel::from(signals));
        let (is_delivered, delivering) = io::pipe()?;
        let (is_over, running) = io::pipe()?;
        let (client, line, is_fed) =
            (Arc::clone(&hub.client), Arc::clone(&signals), is_over.try_clone()?);
        thread::Builder::new()
            .spawn(move || input::draw(&client, entry, to_input, Over(is_fed.as_fd()), &line))?;
        let courier = Arc::clone(&signals);
        thread::Builder::new().spawn(move || {
            hub.deliver(entry, [output, errors], &is_over, &courier);
            drop(delivering);
        })?;
        let (hub, setting) = (self.clone(), Setting::new(&plan));
        let execution = Execution { hub, requester: None, plan, setting, rules: None, depth: 0 };
        execution.carry_out(
            grant,
            Starting::new().map(Prepared::Starting),
            &caller,
            &caller.line()?,
            || {
                // The kernel takes output only until the outcome is in.
                drop(running);
                crate::streams::is_readable(is_delivered, Duration::MAX);
            },
        )
    }

    /// Goes on until the run is over and nothing is left. Output that cannot be sent is dropped,
    /// which its requester sees from the digests.
    fn deliver(
        &self,
        entry: EntryId,
        streams: [PipeReader; 2],
        is_over: &PipeReader,
        line: &Channel,
    ) {
        // The first delivery goes at once, as it opens the way for input.
        let (mut buffer, mut pause) = (vec![0; PIECE_BYTES], Duration::ZERO);
        for stream in &streams {
            let _ = rustix::pipe::fcntl_setpipe_size(stream, PIECE_BYTES);
            let _ = rustix::io::ioctl_fionbio(stream, true);
        }
        loop {
            let [output, errors] = &streams;
            let mut files = [output, errors, is_over].map(|file| PollFd::new(file, PollFlags::IN));
            let _ = poll(&mut files, std::mem::replace(&mut pause, PULSE).try_into().ok().as_ref());
            let [.., was_over] = files.map(|file| !file.revents().is_empty());
            let mut piece = |(stream, stderr)| {
                let count =
                    rustix::io::read(stream, &mut buffer).ok().filter(|count| *count > 0)?;
                Some(Piece { base64: BASE64_STANDARD.encode(buffer.get(..count)?), stderr })
            };
            let pieces: Vec<_> =
                [(output, false), (errors, true)].into_iter().filter_map(&mut piece).collect();
            if was_over && pieces.is_empty() {
                return;
            }
            let parcel = Query::Deliver(Deliver { entry, pieces, wait: PULSE.into() });
            while let Ok(Delivered { taken, signals }) = self.client.query(parcel.clone()) {
                signals.iter().for_each(|signal| drop(line.send(signal, &[])));
                if taken {
                    break;
                }
            }
        }
    }
}
