//! Reads what any of the hosts sends to a hook into one shape.

use paraph_core::Json;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::{Error, Host, input};

/// One event of one tool call.
pub(super) struct Call<'a> {
    /// Whose dialect it is in. Cursor also runs the hooks in Claude Code's settings.
    pub(super) host: Host,
    pub(super) event: String,
    pub(super) phase: Phase<'a>,
    pub(super) conversation: String,
    /// The same in the events before and after the call.
    pub(super) id: Option<String>,
    /// The same in every hook that one event runs.
    pub(super) moment: Option<&'a str>,
    pub(super) cwd: Option<String>,
    /// The folders that the host has open.
    pub(super) roots: Vec<String>,
    pub(super) tool: String,
    /// The MCP server and its own name for the tool, where the host tells them apart.
    pub(super) server: Option<(String, String)>,
    pub(super) input: Json,
    /// The host has told of this call before, in another form.
    pub(super) echoes: Option<Echo>,
    /// Its paths are not on this machine.
    pub(super) is_remote: bool,
}

pub(super) enum Phase<'a> {
    Before,
    /// Nothing will run, so nothing is recorded.
    Rehearsal,
    After(Ending<'a>),
}

pub(super) struct Ending<'a> {
    pub(super) output: &'a str,
    pub(super) error: Option<String>,
    /// The host has stopped waiting for it.
    pub(super) is_abandoned: bool,
}

pub(super) enum Echo {
    Of(String),
    OfAny,
}

/// The fields of all the dialects. The output stays unparsed, since only its digest is kept.
#[derive(Deserialize)]
struct Payload<'a> {
    hook_event_name: Option<String>,
    #[serde(alias = "sessionId")]
    session_id: Option<String>,
    conversation_id: Option<String>,
    cursor_version: Option<&'a RawValue>,
    cwd: Option<String>,
    workspace_roots: Option<Vec<String>>,
    timestamp: Option<&'a RawValue>,
    tool_name: Option<String>,
    #[serde(rename = "toolName")]
    copilot_tool_name: Option<String>,
    #[serde(alias = "toolCallId")]
    tool_use_id: Option<String>,
    parent_tool_use_id: Option<String>,
    #[serde(alias = "toolArgs")]
    tool_input: Option<&'a RawValue>,
    #[serde(alias = "tool_output", alias = "toolResult", alias = "tool_result", borrow)]
    tool_response: Option<&'a RawValue>,
    #[serde(alias = "error_message")]
    error: Option<Json>,
    is_interrupt: Option<bool>,
    failure_type: Option<String>,
    mcp_context: Option<Json>,
    mcp_server: Option<Json>,
    mcp_server_name: Option<String>,
    command: Option<String>,
    file_path: Option<String>,
    review_only: Option<bool>,
    tool_target_is_remote: Option<bool>,
}

/// The events of the hosts that have nothing to do with a tool call.
const OTHER_EVENTS: &[&str] = &[
    "afteragent",
    "afterfileedit",
    "aftermcpexecution",
    "aftermodel",
    "aftershellexecution",
    "beforeagent",
    "beforemodel",
    "notification",
    "permissiondenied",
    "permissionrequest",
    "postcompact",
    "precompact",
    "precompress",
    "sessionend",
    "sessionstart",
    "stop",
    "subagentstart",
    "subagentstop",
    "userpromptsubmit",
];

fn follows_tool(event: &str) -> bool {
    matches!(event, "posttooluse" | "posttoolusefailure" | "aftertool")
}

/// `None` for an event that is not about a tool call.
pub(super) fn parse(host: Host, bytes: &[u8]) -> Result<Option<Call<'_>>, Error> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let payload: Payload = serde_json::from_slice(bytes)?;
    // Copilot does not name the event.
    let is_after = payload.tool_response.is_some() || payload.error.is_some();
    let unnamed = if is_after { "postToolUse" } else { "preToolUse" };
    let event = payload.hook_event_name.clone().unwrap_or(unnamed.into());
    let one =
        |key, value: &Option<String>| value.as_deref().map(|it| Json::object([(key, it.into())]));
    let (mut tool, mut input) =
        (payload.tool_name.clone().or(payload.copilot_tool_name.clone()), None);
    let mut echoes = payload.parent_tool_use_id.clone().map(Echo::Of);
    let phase = match event.to_ascii_lowercase().as_str() {
        _ if payload.review_only == Some(true) => Phase::Rehearsal,
        "pretooluse" | "beforetool" | "preskillshellcommand" => Phase::Before,
        name if follows_tool(name) => Phase::After(payload.ending(name.ends_with("failure"))),
        // Cursor's older events. `connect` registers none, but a user may have.
        older @ ("beforeshellexecution" | "beforereadfile" | "beforemcpexecution") => {
            (tool, input) = match older {
                "beforeshellexecution" => (Some("Shell".into()), one("command", &payload.command)),
                "beforereadfile" => (Some("Read".into()), one("file_path", &payload.file_path)),
                _ => (tool.map(|tool| format!("MCP:{tool}")), None),
            };
            echoes = Some(Echo::OfAny);
            Phase::Before
        }
        other if OTHER_EVENTS.contains(&other) => return Ok(None),
        _ => return Err(Error::UnknownEvent(event.chars().take(100).collect())),
    };
    let tool = tool.ok_or(Error::Missing("tool_name"))?;
    Ok(Some(Call {
        host: payload.dialect(&event).unwrap_or(host),
        server: payload.server(&tool),
        input: input.map_or_else(|| payload.input(), Ok)?,
        conversation: payload.conversation_id.or(payload.session_id).unwrap_or_default(),
        id: payload.tool_use_id,
        moment: payload.timestamp.map(RawValue::get),
        // Cursor repeats a command's own folder here, which may be empty or relative.
        cwd: payload.cwd.filter(|cwd| cwd.starts_with('/')),
        roots: payload.workspace_roots.unwrap_or_default(),
        is_remote: payload.tool_target_is_remote == Some(true),
        event,
        phase,
        tool,
        echoes,
    }))
}

/// A host in JavaScript may cut a text in the middle of a character. It would itself write the half
/// that is left as U+FFFD.
pub(super) fn mend_surrogates(bytes: &mut [u8]) {
    let unit = |bytes: &[u8], at: usize| {
        let digits = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let mut at = 0;
    while let Some(gap) = bytes.get(at..).and_then(|rest| rest.iter().position(|it| *it == b'\\')) {
        at += gap;
        match unit(bytes, at) {
            Some(0xd800..0xdc00) if matches!(unit(bytes, at + 6), Some(0xdc00..0xe000)) => at += 6,
            Some(0xd800..0xe000) => {
                bytes.iter_mut().skip(at + 2).zip(b"fffd").for_each(|(old, new)| *old = *new);
            }
            _ => {}
        }
        at += 2;
    }
}

/// Whether an input that cannot be used says, before it breaks off, that its tool has run.
pub(super) fn has_run(bytes: &[u8]) -> bool {
    struct Event<'a>(&'a mut bool);
    impl<'de> Visitor<'de> for Event<'_> {
        type Value = ();

        fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
            while let Some(key) = members.next_key::<String>()? {
                if key == "hook_event_name" {
                    *self.0 = follows_tool(&members.next_value::<String>()?.to_ascii_lowercase());
                    break;
                }
                // Copilot does not name the event.
                *self.0 |= key == "toolResult";
                members.next_value::<IgnoredAny>()?;
            }
            Ok(())
        }
    }
    let mut has_run = false;
    let _ = serde_json::Deserializer::from_slice(bytes).deserialize_map(Event(&mut has_run));
    has_run
}

/// `None` for the ways of saying that there is no error.
pub(super) fn error_text(error: &Json) -> Option<String> {
    let message = error.get("message").filter(|it| it.as_str() != Some("")).unwrap_or(error);
    let text = message.as_str().map_or_else(|| message.to_string(), str::to_owned);
    (!text.is_empty() && *error != Json::Bool(false)).then_some(text)
}

impl<'a> Payload<'a> {
    fn ending(&self, is_failure: bool) -> Ending<'a> {
        let error = self.error.as_ref().and_then(error_text);
        Ending {
            output: self.tool_response.map_or("", RawValue::get),
            error: error.or_else(|| is_failure.then(|| "failed".into())),
            is_abandoned: self.is_interrupt == Some(true)
                || self.failure_type.as_deref() == Some("timeout"),
        }
    }

    fn dialect(&self, event: &str) -> Option<Host> {
        match event {
            _ if self.cursor_version.is_some() => Some(Host::Cursor),
            _ if self.copilot_tool_name.is_some() => Some(Host::Copilot),
            "BeforeTool" | "AfterTool" => Some(Host::Gemini),
            _ => None,
        }
    }

    fn input(&self) -> Result<Json, Error> {
        match self
            .tool_input
            .map(|raw| input::arguments(raw.get()))
            .transpose()?
            .unwrap_or_default()
        {
            // Cursor and Copilot may send the JSON inside a string.
            Json::String(text) if text.trim_start().starts_with('{') => input::arguments(&text),
            input => Ok(input),
        }
    }

    fn server(&self, tool: &str) -> Option<(String, String)> {
        let text = |json: &Option<Json>, key| Some(json.as_ref()?.get(key)?.as_str()?.to_owned());
        if let Some(both) =
            text(&self.mcp_context, "server_name").zip(text(&self.mcp_context, "tool_name"))
        {
            return Some(both);
        }
        if let Some(tool) = tool.strip_prefix("MCP:") {
            return Some((self.mcp_server_name.clone().unwrap_or("mcp".into()), tool.to_owned()));
        }
        let both = tool.strip_prefix("mcp__")?;
        // A server's own name may have `__` in it.
        let named = text(&self.mcp_server, "name").and_then(|name| {
            Some((both.strip_prefix(&name)?.strip_prefix("__")?.to_owned(), name))
        });
        let (server, tool) = both.split_once("__")?;
        Some(named.map_or((server.to_owned(), tool.to_owned()), |(tool, name)| (name, tool)))
    }
}
