//! Adds paraph's hooks to a host's settings file and takes them out, leaving every other byte.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstRootNode};
use serde_json::Value;

use super::HookCommand;
use crate::{Error, Host};

/// Seconds that a host gives the hook beyond the hook's own deadline.
const MARGIN: u64 = 20;

pub(super) struct Settings {
    host: Host,
    path: PathBuf,
    /// `None` if there is no file.
    before: Option<String>,
    root: CstRootNode,
    top: CstObject,
}

impl Settings {
    pub(super) fn read(host: Host, path: PathBuf) -> Result<Self, Error> {
        let before = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            text => Some(text.map_err(Error::file(&path))?),
        };
        let text = before.as_deref().unwrap_or_default().trim_start_matches('\u{feff}');
        let refuse = |cause| Error::Settings { path: path.clone(), cause };
        let root = CstRootNode::parse(text, &syntax(host))
            .map_err(|it| refuse(format!("it does not parse: {it}")))?;
        let top = root
            .object_value_or_create()
            .ok_or_else(|| refuse("it is not a JSON object".into()))?;
        // The host would read the last of them, and the first would be edited.
        let events = top.object_value("hooks").map(|hooks| hooks.properties()).unwrap_or_default();
        for members in [top.properties(), events] {
            let mut names = std::collections::HashSet::new();
            if let Some(name) = members
                .iter()
                .filter_map(|it| it.decoded_name())
                .find(|it| !names.insert(it.clone()))
            {
                return Err(refuse(format!("it has `{name}` twice")));
            }
        }
        Ok(Self { host, path, before, root, top })
    }

    /// Cursor ignores, without a word, some files that are sound JSON.
    pub(super) fn check(&self) -> Result<(), Error> {
        let cause = match self.host {
            Host::Cursor if self.has_mark() => "starts with a byte order mark",
            Host::Cursor if has_slashes(&self.top.clone().into()) => {
                "has `//` in a string, unless a backslash goes before each slash"
            }
            _ => return Ok(()),
        };
        let cause = format!("Cursor runs no hook from a file that {cause}");
        Err(Error::Settings { path: self.path.clone(), cause })
    }

    fn has_mark(&self) -> bool {
        self.before.as_ref().is_some_and(|text| text.starts_with('\u{feff}'))
    }

    pub(super) fn value(&self) -> Value {
        self.top.to_serde_value().unwrap_or_default()
    }

    /// paraph's hooks in the file: the command and the node of each.
    pub(super) fn ours(&self) -> Vec<(HookCommand, CstNode)> {
        let events = self.top.object_value("hooks").map(|it| it.properties()).unwrap_or_default();
        let mut ours = vec![];
        for event in events {
            for item in event.array_value().map(|it| it.elements()).unwrap_or_default() {
                let group = item.as_object().and_then(|group| group.array_value("hooks"));
                for handler in group.map_or(vec![item], |group| group.elements()) {
                    let value = handler.to_serde_value().unwrap_or_default();
                    let line = value.get("command").or(value.get("bash")).and_then(Value::as_str);
                    let command =
                        line.and_then(HookCommand::parse).filter(|it| it.hook.host == self.host);
                    ours.extend(command.map(|it| (it, handler)));
                }
            }
        }
        ours
    }

    /// Whether the hooks are all there, and just as `connect` writes them.
    pub(super) fn has(&self, command: &HookCommand) -> Result<bool, Error> {
        let (wanted, value) = (self.entries(command)?, self.value());
        let is_there = |(event, entry): &(&str, CstInputValue)| {
            let scratch = CstRootNode::parse("", &ParseOptions::default()).ok();
            let entry = scratch.and_then(|it| {
                it.set_value(entry.clone());
                it.to_serde_value()
            });
            let items = value.get("hooks").and_then(|hooks| hooks.get(event)?.as_array());
            items.zip(entry).is_some_and(|(items, entry)| items.contains(&entry))
        };
        Ok(wanted.iter().all(is_there) && self.ours().len() == wanted.len())
    }

    pub(super) fn add(&self, command: &HookCommand) -> Result<(), Error> {
        if self.has(command)? {
            return Ok(());
        }
        self.remove();
        let refuse = |what: &str| Error::Settings {
            path: self.path.clone(),
            cause: format!("`{what}` in it has the wrong type"),
        };
        if matches!(self.host, Host::Cursor | Host::Copilot) && self.top.get("version").is_none() {
            self.top.insert(0, "version", 1.into());
        }
        let hooks = self.top.object_value_or_create("hooks").ok_or_else(|| refuse("hooks"))?;
        for (event, entry) in self.entries(command)? {
            let items: CstArray =
                hooks.array_value_or_create(event).ok_or_else(|| refuse(event))?;
            items.append(entry);
        }
        Ok(())
    }

    /// Takes out paraph's hooks, and each list or group that held nothing else.
    pub(super) fn remove(&self) {
        for (_, handler) in self.ours() {
            let mut node = handler;
            while let Some(parent) = node.parent().map(CstNode::from) {
                let is_group = parent.as_object().is_some_and(|it| it.get("hooks").is_some());
                let is_only = parent.children_exclude_trivia_and_tokens().len() == 1;
                let is_top = parent.parent().is_some_and(|it| it.is_root());
                // Cursor wants its `hooks`, even empty.
                let is_kept = self.host == Host::Cursor && parent.ancestors().count() <= 3;
                if is_top || is_kept || !(is_only || is_group || parent.as_object_prop().is_some())
                {
                    break;
                }
                node = parent;
            }
            node.remove();
        }
    }

    /// Replaces the file in one step. A link to it, and its permissions, stay as they are.
    pub(super) fn save(&self) -> Result<(), Error> {
        let before = self.before.as_deref();
        let mark = if self.has_mark() { "\u{feff}" } else { "" };
        let text = format!("{mark}{}", self.root);
        if Some(text.as_str()) == before {
            return Ok(());
        }
        let write = || {
            let path = fs::canonicalize(&self.path).unwrap_or_else(|_| self.path.clone());
            let folder = path.parent().unwrap_or(Path::new("."));
            fs::create_dir_all(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(text.as_bytes())?;
            if let Ok(old) = fs::metadata(&path) {
                file.as_file().set_permissions(old.permissions())?;
            }
            file.as_file().sync_all()?;
            if fs::read_to_string(&path).ok().as_deref() != before {
                return Err(io::Error::other("another program changed it just now; try again"));
            }
            file.persist(&path).map(drop).map_err(io::Error::from)
        };
        write().map_err(Error::file(&self.path))
    }

    /// What goes into each event's list.
    fn entries(&self, command: &HookCommand) -> Result<Vec<(&'static str, CstInputValue)>, Error> {
        let object = |members: Vec<(&str, CstInputValue)>| {
            CstInputValue::Object(
                members.into_iter().map(|(key, value)| (key.into(), value)).collect(),
            )
        };
        let (line, seconds) = (command.line()?, command.hook.deadline().as_secs() + MARGIN);
        let entry = |decides: bool| {
            let (kind, run) = (("type", "command".into()), ("command", line.as_str().into()));
            let mut handler = match self.host {
                Host::ClaudeCode | Host::Codex => vec![kind, run, ("timeout", seconds.into())],
                Host::Gemini => {
                    vec![("name", "paraph".into()), kind, run, ("timeout", (seconds * 1000).into())]
                }
                Host::Cursor => vec![run, ("timeout", seconds.into())],
                Host::Copilot => vec![kind, ("bash", run.1), ("timeoutSec", seconds.into())],
            };
            let fails_closed = decides && !command.hook.observes;
            match self.host {
                Host::ClaudeCode | Host::Codex if fails_closed => {
                    handler.push(("onFailure", "block".into()))
                }
                Host::Cursor if fails_closed => handler.push(("failClosed", true.into())),
                _ => {}
            }
            match self.host {
                Host::Cursor | Host::Copilot => object(handler),
                // With no matcher, every tool matches.
                _ => object(vec![("hooks", CstInputValue::Array(vec![object(handler)]))]),
            }
        };
        let (before, after) = self.host.events();
        let before = before.iter().map(|event| (*event, entry(true)));
        Ok(before.chain(after.iter().map(|event| (*event, entry(false)))).collect())
    }
}

fn has_slashes(node: &CstNode) -> bool {
    node.as_string_lit().is_some_and(|text| text.raw_value().contains("//"))
        || node.children().iter().any(has_slashes)
}

/// What the host itself would read: a file that it rejects has no working hook.
fn syntax(host: Host) -> ParseOptions {
    ParseOptions {
        allow_comments: matches!(host, Host::Gemini | Host::Cursor),
        allow_loose_object_property_names: false,
        allow_trailing_commas: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    }
}
