//! What the hooks of one conversation remember between processes: its mission and running calls.
//!
//! It is one file in `conversations/` in the home: a line for the mission, then one for each call.
//! It is only a cache. The mission is found again by its name, and a call that is forgotten keeps
//! the outcome "unknown".

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use paraph_client::Client;
use paraph_core::{AbsPath, Body, CreateMission, Digest, EntryId, Salt, Under, describe, limits};
use paraph_effects::Workspace;
use serde::{Deserialize, Serialize};

use super::payload::Call;
use crate::Error;

const VERSION: u32 = 1;
/// A call that the host's own prompt refused never ends, so the oldest past this are forgotten.
const MOST_RUNNING: usize = 256;

pub(super) struct Conversation {
    /// Names the mission too.
    tag: Salt,
    path: PathBuf,
}

/// The mission, with the workspace that the conversation began in.
#[derive(Serialize, Deserialize)]
pub(super) struct Pin {
    v: u32,
    pub(super) mission: EntryId,
    workspace: Option<AbsPath>,
}

/// A call that was let through, and whose outcome has not come.
#[derive(Serialize, Deserialize)]
pub(super) struct Running {
    /// The same before and after the call. Identical calls without ids share one.
    pub(super) name: Salt,
    pub(super) entry: EntryId,
    /// Of the masked command, path or URL.
    pub(super) target: Salt,
    /// Of its effects, where the host may tell of the call again.
    pub(super) effects: Vec<Salt>,
}

impl Pin {
    pub(super) fn workspace(&self) -> Option<Workspace> {
        self.workspace.clone().map(Workspace::at)
    }

    fn parse(line: &str) -> Option<Self> {
        serde_json::from_str(line).ok().filter(|pin: &Self| pin.v == VERSION)
    }
}

impl Conversation {
    pub(super) fn of(call: &Call, home: &Path, client: &Client) -> Self {
        let credential = client.credential();
        // With no id, each folder is a conversation of its own.
        let id = Some(&call.conversation).filter(|id| !id.is_empty()).or(call.cwd.as_ref());
        let name = format!("{} {} {} {id:?}", credential.origin(), credential.identity, call.host);
        let tag = Salt::from(Digest::of(name));
        Self { tag, path: home.join(format!("conversations/{tag}.jsonl")) }
    }

    pub(super) fn pin(&self) -> Option<Pin> {
        Pin::parse(&self.lines().next()?)
    }

    /// Creates the mission, or finds the one that another hook has created first.
    pub(super) fn begin(
        &self,
        client: &Client,
        call: &Call,
        workspace: Option<AbsPath>,
    ) -> Result<Pin, Error> {
        let goal = format!(
            "{} conversation {}",
            call.host.title(),
            describe::clip(&call.conversation, 80)
        );
        let name = Some(format!("{}-{}", call.host, self.tag));
        let create = CreateMission { goal, under: Under::default(), name, workspace, start: true };
        let mission = client.carry_out(&Body::CreateMission(create))?;
        let workspace = match client.entry(mission)?.body {
            Some(Body::CreateMission(create)) => create.workspace,
            _ => None,
        };
        let pin = Pin { v: VERSION, mission, workspace };
        let line = serde_json::to_string(&pin)?;
        self.forget_old();
        self.edit(|lines| {
            lines.retain(|line| Pin::parse(line).is_none());
            lines.insert(0, line);
        })?;
        Ok(pin)
    }

    /// Past this age, the kernel takes no outcome for their calls.
    fn forget_old(&self) {
        let all = self.path.parent().and_then(|all| fs::read_dir(all).ok());
        for file in all.into_iter().flatten().flatten() {
            let age = file.metadata().ok().and_then(|it| it.modified().ok()?.elapsed().ok());
            if age.is_some_and(|age| age > limits::REPORT_LIFE.into()) {
                // It is tried again with the next conversation.
                let _ = fs::remove_file(file.path());
            }
        }
    }

    pub(super) fn start(&self, running: &Running) -> Result<(), Error> {
        let line = serde_json::to_string(running)? + "\n";
        let append = || self.locked(File::options().append(true))?.write_all(line.as_bytes());
        append().map_err(Error::file(&self.path))
    }

    /// Takes the newest call of this name. An older one may have been refused by the host.
    pub(super) fn finish(&self, name: Salt) -> Result<Option<Running>, Error> {
        let name = name.to_string();
        let named = |line: &String| {
            line.contains(&name).then(|| serde_json::from_str::<Running>(line).ok())?
        };
        self.edit(|lines| {
            let last = lines.iter().rev().find_map(named);
            // A call that arrived twice is there twice.
            lines.retain(|line| {
                named(line).zip(last.as_ref()).is_none_or(|(it, last)| it.entry != last.entry)
            });
            if lines.len() > MOST_RUNNING {
                lines.drain(1..=lines.len() - MOST_RUNNING);
            }
            last
        })
    }

    pub(super) fn running(&self) -> impl Iterator<Item = Running> {
        self.lines().filter_map(|line| serde_json::from_str(&line).ok())
    }

    /// Without the lock: a line that is being written does not parse, and is as good as absent.
    fn lines(&self) -> impl Iterator<Item = String> {
        File::open(&self.path)
            .into_iter()
            .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok))
    }

    fn edit<T>(&self, change: impl FnOnce(&mut Vec<String>) -> T) -> Result<T, Error> {
        let rewrite = || {
            let file = self.locked(File::options().read(true).write(true))?;
            let mut lines = BufReader::new(&file).lines().map_while(Result::ok).collect();
            let result = change(&mut lines);
            let text: String = lines.iter().flat_map(|line| [line, "\n"]).collect();
            file.write_all_at(text.as_bytes(), 0)?;
            file.set_len(text.len() as u64).map(|()| result)
        };
        rewrite().map_err(Error::file(&self.path))
    }

    fn locked(&self, options: &mut fs::OpenOptions) -> io::Result<File> {
        let options = options.create(true).mode(0o600);
        let file = options.open(&self.path).or_else(|_| {
            DirBuilder::new().recursive(true).mode(0o700).create(self.path.with_file_name(""))?;
            options.open(&self.path)
        })?;
        file.lock().map(|()| file)
    }
}
