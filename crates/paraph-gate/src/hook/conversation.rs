//! What the hooks of one conversation remember between processes: its mission and running calls.
//!
//! It is only a cache, in `conversations/` in the home. The mission is found again by its name, and
//! a call that is forgotten keeps the outcome "unknown".

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use paraph_client::Client;
use paraph_core::{AbsPath, Body, CreateMission, Digest, EntryId, Salt, Under, describe, limits};
use paraph_effects::Workspace;
use serde::{Deserialize, Serialize};

use super::payload::Call;
use crate::Error;

const VERSION: u32 = 1;

pub(super) struct Conversation {
    /// Names the mission too.
    tag: Salt,
    folder: PathBuf,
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
    v: u32,
    pub(super) entry: EntryId,
    /// Of the masked command, path or URL.
    pub(super) target: Salt,
    /// Of its effects, where the host may tell of the call again.
    pub(super) effects: Vec<Salt>,
}

impl Running {
    pub(super) fn new(entry: EntryId, target: Salt, effects: Vec<Salt>) -> Self {
        Self { v: VERSION, entry, target, effects }
    }
}

impl Pin {
    pub(super) fn workspace(&self) -> Option<Workspace> {
        self.workspace.clone().map(Workspace::at)
    }
}

impl Conversation {
    pub(super) fn of(call: &Call, home: &Path, client: &Client) -> Self {
        let credential = client.credential();
        // With no id, each folder is a conversation of its own.
        let id = Some(&call.conversation).filter(|id| !id.is_empty()).or(call.cwd.as_ref());
        let name = format!("{} {} {} {id:?}", credential.origin(), credential.identity, call.host);
        let tag = Salt::from(Digest::of(name));
        Self { tag, folder: home.join("conversations").join(tag.to_string()) }
    }

    pub(super) fn pin(&self) -> Option<Pin> {
        let pin: Pin = serde_json::from_slice(&fs::read(self.folder.join("mission")).ok()?).ok()?;
        (pin.v == VERSION).then_some(pin)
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
        self.forget_old();
        let save = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(&serde_json::to_vec(&pin)?)?;
            file.persist(self.folder.join("mission")).map(drop).map_err(io::Error::from)
        };
        save().map_err(Error::file(&self.folder))?;
        Ok(pin)
    }

    /// Past this age, the kernel takes no outcome for their calls.
    fn forget_old(&self) {
        let all = self.folder.parent().and_then(|all| fs::read_dir(all).ok());
        for folder in all.into_iter().flatten().flatten() {
            let age = folder.metadata().ok().and_then(|it| it.modified().ok()?.elapsed().ok());
            if age.is_some_and(|age| age > limits::REPORT_LIFE.into()) {
                // It is tried again with the next conversation.
                let _ = fs::remove_dir_all(folder.path());
            }
        }
    }

    /// Identical calls from a host that gives no ids share a name, so each is one line of the file.
    pub(super) fn start(&self, name: Salt, running: &Running) -> Result<(), Error> {
        let path = self.folder.join(name.to_string());
        let append = || {
            // With no mission of its own, the conversation has saved nothing yet.
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            let mut file = File::options().append(true).create(true).open(&path)?;
            file.lock()?;
            file.write_all(&[serde_json::to_vec(running)?, b"\n".to_vec()].concat())
        };
        append().map_err(Error::file(&path))
    }

    /// Takes the newest call of this name. An older one may have been refused by the host.
    pub(super) fn finish(&self, name: Salt) -> Result<Option<Running>, Error> {
        let path = self.folder.join(name.to_string());
        let take = || {
            let mut file = File::options().read(true).write(true).open(&path)?;
            let mut text = String::new();
            file.lock()?;
            file.read_to_string(&mut text)?;
            let mut calls = parse(&text);
            let last = calls.pop();
            calls.retain(|call| last.as_ref().is_none_or(|last| last.entry != call.entry));
            file.set_len(0)?;
            file.rewind()?;
            for call in &calls {
                writeln!(file, "{}", serde_json::to_string(call)?)?;
            }
            if calls.is_empty() {
                fs::remove_file(&path)?;
            }
            io::Result::Ok(last)
        };
        match take() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            taken => taken.map_err(Error::file(&path)),
        }
    }

    /// The running calls of this name, or else all of them.
    pub(super) fn running(&self, name: Option<Salt>) -> Vec<Running> {
        let all = || {
            fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|it| it.path()).collect()
        };
        let paths: Vec<_> = name.map_or_else(all, |name| vec![self.folder.join(name.to_string())]);
        paths.iter().flat_map(|path| parse(&fs::read_to_string(path).unwrap_or_default())).collect()
    }
}

fn parse(text: &str) -> Vec<Running> {
    let calls = text.lines().filter_map(|line| serde_json::from_str::<Running>(line).ok());
    calls.filter(|call| call.v == VERSION).collect()
}
