//! `watch`: answers holds from a terminal as they come, one key each.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::ops::ControlFlow;

use anyhow::Result;
use clap::Args;
use paraph::{Client, Duration, Entry, EntryId, Name, PendingView, Query, Story, Waive};
use paraph_gate::review::narrow_pattern;

use super::keyboard::{END_OF_INPUT, INTERRUPT, Keyboard};
use super::output::explain;
use super::session::Session;
use super::{Exit, Usage, card, holds};

const KEYS: &str =
    "[a] approve  [r] reject  [n] reject with a note  [w] approve and waive  [s] skip  [q] quit";

/// Show each hold as it comes, and approve, reject or waive it with one key
#[derive(Args)]
#[command(after_help = "Example:\n  paraph watch")]
pub struct WatchArgs {
    /// How long a waiver lasts, unless you edit that
    #[arg(long = "for", value_name = "DURATION", default_value = "8h")]
    lasts: Duration,
    #[command(flatten)]
    session: Session,
}

struct Watcher {
    client: Client,
    keyboard: Keyboard,
    lasts: Duration,
}

pub fn run(WatchArgs { lasts, session }: WatchArgs) -> Exit {
    if !io::stdin().is_terminal() || session.format.json {
        let why = "watch is for a person at a terminal; elsewhere, use `paraph holds --json` and `paraph approve ID --yes`";
        return Err(Usage(why.into()).into());
    }
    let client = session.client(&Name::OWNER)?;
    client.credential().unlock()?;
    let watcher = Watcher { client, keyboard: Keyboard::open()?, lasts };
    say!("Watching for holds as {}. Press q to quit.", watcher.client.credential().identity)?;
    let mut seen = BTreeSet::new();
    loop {
        let next = watcher.open()?.into_iter().find(|hold| seen.insert(hold.entry));
        let flow = match next {
            Some(hold) => watcher.ask(&hold)?,
            None if is_quit(watcher.keyboard.key()?) => ControlFlow::Break(()),
            None => ControlFlow::Continue(()),
        };
        if flow.is_break() {
            return Ok(0);
        }
    }
}

fn is_quit(key: Option<u8>) -> bool {
    matches!(key, Some(b'q' | INTERRUPT | END_OF_INPUT))
}

impl Watcher {
    /// The holds that still lack this approver's answer, oldest first.
    fn open(&self) -> Result<Vec<PendingView>> {
        let me = &self.client.credential().identity;
        let mut open: Vec<PendingView> = self.client.query(Query::Pending {})?;
        open.retain(|hold| {
            !hold.granted && hold.requester != *me && !hold.approved_by.contains(me)
        });
        Ok(open)
    }

    fn ask(&self, hold: &PendingView) -> Result<ControlFlow<()>> {
        let story = self.client.story(hold.entry)?;
        let me = &self.client.credential().identity;
        if !story.first.leaf.needs().iter().any(|need| need.approvers.contains(me)) {
            return Ok(ControlFlow::Continue(()));
        }
        self.keyboard.forget()?;
        say!(
            "\x07\n{}\n  {:<10} in {}\n{KEYS}",
            card::story(&story),
            "expires",
            hold.until.since(self.client.now())
        )?;
        loop {
            let answered = match self.keyboard.key()? {
                key if is_quit(key) => return Ok(ControlFlow::Break(())),
                Some(b'a' | b'y') => self.approve(&story.first, None).map(Some),
                Some(b'r') => self.reject(&story.first, None).map(Some),
                Some(b'n') => self
                    .keyboard
                    .edit("Note for the agent: ", "")?
                    .map(|note| self.reject(&story.first, Some(note)))
                    .transpose(),
                Some(b'w') => self.waive(&story),
                Some(b's') => Ok(Some(format!(
                    "Skipped. To come back to it, run: paraph approve {}",
                    hold.entry
                ))),
                _ if self.is_open(hold.entry)? => continue,
                _ => {
                    say!("Hold {} was answered elsewhere, or has expired.", hold.entry)?;
                    // A key that was on its way must not land on the next hold.
                    std::thread::sleep(std::time::Duration::from_secs(1));
                    return Ok(ControlFlow::Continue(()));
                }
            };
            match answered {
                Ok(Some(words)) => return Ok(ControlFlow::Continue(say!("{words}")?)),
                Ok(None) => say!("Nothing was signed.\n{KEYS}")?,
                Err(error) => say!("That failed: {}\n{KEYS}", explain(&error))?,
            }
        }
    }

    fn is_open(&self, entry: EntryId) -> Result<bool> {
        Ok(self.open()?.iter().any(|hold| hold.entry == entry))
    }

    fn approve(&self, hold: &Entry, waive: Option<Waive>) -> Result<String> {
        let is_waived = waive.is_some();
        let answer = self.client.approve(hold, None, waive)?;
        let waiver = answer.entry.filter(|_| is_waived);
        Ok(holds::approved(hold.id(), &answer.reason, waiver))
    }

    fn reject(&self, hold: &Entry, note: Option<String>) -> Result<String> {
        self.client.reject(hold, note.filter(|note| !note.is_empty()))?;
        Ok(format!("Hold {} is rejected.", hold.id()))
    }

    fn waive(&self, story: &Story) -> Result<Option<String>> {
        let hold = &story.first;
        let need = hold.leaf.needs().iter().find(|need| need.waivable.is_some());
        let (Some(need), Some(action)) = (need, hold.action()) else {
            anyhow::bail!("what cannot be worked out cannot be waived");
        };
        let user_home = paraph::user_home();
        let effect = action.effects.get(need.effect);
        let suggested =
            effect.and_then(|effect| narrow_pattern(effect, action, user_home.as_ref()));
        let Some(typed) = self.keyboard.edit("Waive: ", &suggested.unwrap_or_default())? else {
            return Ok(None);
        };
        let Some(lasts) = self.keyboard.edit("For: ", &self.lasts.to_string())? else {
            return Ok(None);
        };
        let waive = holds::waiver(&self.client, &typed, lasts.parse()?, action)?;
        self.approve(hold, Some(waive)).map(Some)
    }
}
