//! Gathers cosignatures and timestamps for a log's newest checkpoint. Never on the write path.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use paraph_tlog::{Checkpoint, Hash, split_note};

use crate::submit::{Failure, submit};
use crate::{Alarm, Listed, Outsiders, Remote};

/// A party that has failed is left alone for twice as long each time, up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub trait Log: Sync {
    /// The newest that is committed.
    fn checkpoint(&self) -> Option<Checkpoint>;

    /// That the tree of size `newer` extends that of size `older`.
    fn prove(&self, older: u64, newer: u64) -> Option<Vec<Hash>>;
}

pub struct Gatherer {
    outsiders: Outsiders,
    /// By URL and key.
    witnesses: HashMap<String, Standing>,
    authority: Standing,
    /// The newest timestamp when the folder was last read.
    stamped: Option<(u64, SystemTime)>,
}

/// Where we stand with one party.
#[derive(Default)]
struct Standing {
    /// Of the checkpoint that it last signed.
    size: u64,
    pause: Duration,
    not_before: Option<Instant>,
}

impl Gatherer {
    pub fn new(outsiders: Outsiders) -> Self {
        Self { outsiders, witnesses: HashMap::new(), authority: Standing::default(), stamped: None }
    }

    /// Asks each witness that has not cosigned the newest checkpoint, and gives what went wrong.
    /// After an alarm the log must not serve.
    pub fn cosign(&mut self, listed: &Listed, log: &dyn Log) -> Result<Vec<String>, Alarm> {
        if let Some(alarm) = self.outsiders.alarm(listed) {
            return Err(Alarm(alarm));
        }
        let Some(checkpoint) = log.checkpoint() else { return Ok(vec![]) };
        let id = |witness: &Remote| format!("{} {}", witness.url, witness.key);
        let results: Vec<_> = thread::scope(|scope| {
            let ask = |witness| {
                let standing = self.witnesses.entry(id(witness)).or_default();
                let (known, checkpoint) = (standing.size, &checkpoint);
                standing.is_due(checkpoint).then(|| {
                    (witness, scope.spawn(move || submit(witness, log, checkpoint, known)))
                })
            };
            let threads: Vec<_> = listed.witnesses.iter().filter_map(ask).collect();
            threads
                .into_iter()
                .filter_map(|(witness, thread)| Some((witness, thread.join().ok()?)))
                .collect()
        });

        let (mut lines, mut problems) = (String::new(), vec![]);
        for (witness, result) in results {
            let standing = self.witnesses.entry(id(witness)).or_default();
            match result {
                Ok(line) => {
                    *standing = Standing { size: checkpoint.size(), ..Standing::default() };
                    lines += &line;
                }
                Err(Failure::Overtaken) => {}
                Err(Failure::Other(why)) => {
                    problems.extend(standing.fail().then(|| {
                        format!("the witness {} did not cosign: {why}", witness.key.name())
                    }))
                }
                Err(Failure::Alarm(alarm)) => {
                    // The alarm stands whether or not it can be kept.
                    let _ = self.outsiders.keep_alarm(witness, &alarm.0);
                    return Err(alarm);
                }
            }
        }
        if !lines.is_empty() {
            problems.extend(
                self.keep(listed, &checkpoint, &lines).err().map(|error| error.to_string()),
            );
        }
        Ok(problems)
    }

    /// Has the newest checkpoint timestamped, if that is due, and gives what went wrong.
    pub fn stamp(&mut self, listed: &Listed, log: &dyn Log) -> Option<String> {
        let authority = listed.authority.as_ref()?;
        let checkpoint = log.checkpoint().filter(|checkpoint| self.authority.is_due(checkpoint))?;
        let timestamps = self.outsiders.timestamps();
        let is_too_soon = |(size, kept): (u64, SystemTime)| {
            // A clock that was set far back must not put the next one off.
            let apart = kept.elapsed().unwrap_or_else(|ahead| ahead.duration());
            size == checkpoint.size() || apart < authority.every.into()
        };
        if !self.stamped.is_some_and(is_too_soon) {
            // An earlier kernel, or a command, may have got one.
            self.stamped = timestamps.newest(checkpoint.size());
        }
        if self.stamped.is_some_and(is_too_soon) {
            return None;
        }
        match timestamps.request(authority, &checkpoint) {
            Ok(_) => {
                self.authority = Standing { size: checkpoint.size(), ..Standing::default() };
                None
            }
            Err(error) => self
                .authority
                .fail()
                .then(|| format!("the checkpoint was not timestamped: {error}")),
        }
    }

    /// Those who cosigned this same checkpoint earlier keep their place beside the new lines.
    fn keep(
        &self,
        listed: &Listed,
        checkpoint: &Checkpoint,
        new: &str,
    ) -> Result<(), paraph_client::Error> {
        let kept = self.outsiders.cosigned().unwrap_or_default();
        let earlier = split_note(&kept).unwrap_or_default().1;
        let line_of = |witness: &Remote| {
            [new, earlier].into_iter().find_map(|lines| {
                Some(format!("{}\n", witness.key.cosignature(checkpoint, lines).ok()?.0))
            })
        };
        self.outsiders.keep_cosigned(
            &(checkpoint.note().to_owned()
                + &listed.witnesses.iter().filter_map(line_of).collect::<String>()),
        )
    }
}

impl Standing {
    fn is_due(&self, checkpoint: &Checkpoint) -> bool {
        self.size != checkpoint.size() && self.not_before.is_none_or(|time| time <= Instant::now())
    }

    /// Whether this is the first failure in a row, and so worth a word.
    fn fail(&mut self) -> bool {
        let is_first = self.pause.is_zero();
        self.pause = (self.pause * 2).clamp(Duration::from_secs(1), LONGEST_PAUSE);
        self.not_before = Some(Instant::now() + self.pause);
        is_first
    }
}
