//! What each of the hosts' own tools does, as effects.

use paraph_core::{Action, Content, Effect, Json};
use paraph_effects::{Context, FileUse, urls_in};

use super::payload::Call;
use crate::Error;

/// These act only on the conversation. What a sub-agent or skill does comes through the hook too.
const HARMLESS: &[&str] = &[
    // Claude Code and Cursor
    "Agent",
    "AskQuestion",
    "AskUserQuestion",
    "AwaitShell",
    "BashOutput",
    "CreatePlan",
    "CronList",
    "EnterPlanMode",
    "ExitPlanMode",
    "KillShell",
    "LSP",
    "ListMcpResources",
    "ListMcpResourcesTool",
    "ReadLints",
    "ReadNotifications",
    "ReadTodos",
    "ReportFindings",
    "ScheduleWakeup",
    "SemanticSearch",
    "SendMessage",
    "Skill",
    "SlashCommand",
    "StructuredOutput",
    "SwitchMode",
    "Task",
    "TaskCreate",
    "TaskGet",
    "TaskList",
    "TaskOutput",
    "TaskStop",
    "TaskUpdate",
    "TodoRead",
    "TodoWrite",
    "ToolSearch",
    "UpdateTodos",
    "WebSearch",
    // Codex, which writes a tool's namespace straight before its name
    "clockcurr_time",
    "clocksleep",
    "close_agent",
    "collaborationfollowup_task",
    "collaborationinterrupt_agent",
    "collaborationlist_agents",
    "collaborationsend_message",
    "collaborationspawn_agent",
    "collaborationwait_agent",
    "create_goal",
    "get_goal",
    "list_mcp_resource_templates",
    "list_mcp_resources",
    "multi_agent_v1close_agent",
    "multi_agent_v1resume_agent",
    "multi_agent_v1send_input",
    "multi_agent_v1wait_agent",
    "request_user_input",
    "resume_agent",
    "send_input",
    "spawn_agent",
    "tool_search",
    "update_goal",
    "update_plan",
    "wait_agent",
    // Gemini
    "activate_skill",
    "ask_user",
    "complete_task",
    "enter_plan_mode",
    "exit_plan_mode",
    "get_internal_docs",
    "google_web_search",
    "invoke_agent",
    "tracker_add_dependency",
    "tracker_create_task",
    "tracker_get_task",
    "tracker_list_tasks",
    "tracker_update_task",
    "tracker_visualize",
    "update_topic",
    "write_todos",
    // Copilot, and VS Code, which runs its hooks
    "get_terminal_output",
    "list_agents",
    "list_bash",
    "manage_todo_list",
    "read_agent",
    "read_bash",
    "report_intent",
    "runSubagent",
    "skill",
    "stop_bash",
    "task",
    "task_complete",
    "update_todo",
    "web_search",
];

const PATHS: &[&str] = &[
    "file_path",
    "filePath",
    "path",
    "notebook_path",
    "absolute_path",
    "target_file",
    "dir_path",
    "target_directory",
];
const FOLDERS: &[&str] = &["dir_path", "working_directory", "workdir", "cwd"];
/// The model words these afresh for each try, and a retry must join its hold.
const CHATTER: &[&str] = &[
    "description",
    "explanation",
    "goal",
    "instruction",
    "justification",
    "timeout",
    "timeout_ms",
    "initial_wait",
];
/// A file's contents, which are recorded by digest and size.
const CONTENTS: &[&str] = &[
    "content",
    "contents",
    "edits",
    "file_text",
    "newString",
    "new_source",
    "new_str",
    "new_string",
    "oldString",
    "old_str",
    "old_string",
    "insert_text",
    "patch",
    "replacements",
    "input",
];

enum Kind {
    Shell,
    /// A shell whose language paraph does not read.
    ForeignShell,
    File(FileUse),
    /// It reads and writes one file.
    Edit,
    EditMany,
    ReadMany,
    /// It lists the names that match a glob.
    List,
    /// It searches the files in a folder.
    Search,
    Patch,
    Fetch,
    /// The URLs are inside a prompt.
    FetchByPrompt,
}

fn kind(tool: &str, input: &Json) -> Option<Kind> {
    let command = input.get("command").and_then(Json::as_str);
    Some(match tool {
        "Monitor" if command.is_none() => Kind::Fetch,
        "Bash" | "Shell" | "Monitor" | "bash" | "shell" | "run_shell_command" | "exec_command"
        | "write_bash" | "run_in_terminal" => Kind::Shell,
        "PowerShell" | "powershell" | "write_powershell" => Kind::ForeignShell,
        "str_replace_editor" if command == Some("view") => Kind::File(FileUse::Read),
        "Read" | "NotebookRead" | "read_file" | "view" | "view_image" => Kind::File(FileUse::Read),
        "Write" | "write_file" | "create" | "create_file" => Kind::File(FileUse::Write),
        "Delete" => Kind::File(FileUse::Remove),
        "Edit"
        | "MultiEdit"
        | "NotebookEdit"
        | "StrReplace"
        | "replace"
        | "edit"
        | "str_replace_editor"
        | "replace_string_in_file" => Kind::Edit,
        "multi_replace_string_in_file" => Kind::EditMany,
        "read_many_files" => Kind::ReadMany,
        "Glob" | "LS" | "List" | "glob" | "list_directory" | "list_dir" | "file_search" => {
            Kind::List
        }
        "Grep" | "grep" | "rg" | "grep_search" | "search_file_content" => Kind::Search,
        "apply_patch" => Kind::Patch,
        "web_fetch" if input.get("url").is_none() => Kind::FetchByPrompt,
        "WebFetch" | "Fetch" | "web_fetch" | "fetch_webpage" => Kind::Fetch,
        _ => return None,
    })
}

pub(super) fn is_shell(call: &Call) -> bool {
    call.server.is_none()
        && matches!(kind(&call.tool, &call.input), Some(Kind::Shell | Kind::ForeignShell))
}

/// The call's arguments as they are recorded. They need no look at the file system.
pub(super) fn arguments(call: &Call) -> Json {
    let Some(kind) = kind(&call.tool, &call.input).filter(|_| call.server.is_none()) else {
        return call.input.clone();
    };
    let Json::Object(members) = &call.input else {
        return Json::object([("input", digest(&call.input))]);
    };
    let is_contents = |key: &str| match kind {
        Kind::Shell | Kind::ForeignShell => false,
        Kind::Patch if key == "command" => true,
        _ => CONTENTS.contains(&key),
    };
    let kept = members.iter().filter(|(key, _)| !CHATTER.contains(&key.as_str()));
    Json::object(kept.map(|(key, value)| {
        (key.as_str(), if is_contents(key) { digest(value) } else { value.clone() })
    }))
}

/// What the call is aimed at. It is what another hook might rewrite after the decision.
pub(super) fn target<'a>(call: &'a Call) -> &'a str {
    let is_own = call.server.is_none() && kind(&call.tool, &call.input).is_some();
    let target = text(&call.input, &["command", "url"]).or(text(&call.input, PATHS));
    target.filter(|_| is_own).unwrap_or_default()
}

pub(super) fn action(call: &Call, context: &Context) -> Result<Action, Error> {
    let (mut args, kind) = (arguments(call), kind(&call.tool, &call.input));
    let mut effects = match (&call.server, kind) {
        // No server may pass for the host's own tools.
        (Some((server, tool)), _) if server == "host" => {
            vec![Effect::Call(format!("mcp-host/{tool}"))]
        }
        (Some((server, tool)), _) => {
            vec![Effect::Call(format!("{}/{tool}", server.replace('/', "-")))]
        }
        (None, Some(Kind::Shell)) => {
            let moved =
                text(&call.input, FOLDERS).map(|folder| context.within(folder)).transpose()?;
            let context = moved.as_ref().unwrap_or(context);
            // An approval is for the command in this folder.
            if let Json::Object(members) = &mut args {
                members.insert("cwd".into(), context.cwd.as_str().into());
            }
            shell(&call.input, context)?
        }
        (None, Some(kind)) => match effects(kind, &call.input, context)? {
            effects if effects.iter().all(|it| is_on_a_plan(it, context)) => {
                vec![Effect::Call("host/plan".into())]
            }
            effects if effects.iter().all(|it| reads_own_output(it, call, context)) => {
                vec![Effect::Call("host/output".into())]
            }
            effects => effects,
        },
        (None, None) if HARMLESS.contains(&call.tool.as_str()) => {
            vec![Effect::Call(format!("host/{}", call.tool))]
        }
        (None, None) => vec![Effect::Call(format!("{}/{}", call.host, call.tool))],
    };
    effects.extend(
        call.is_remote.then(|| Effect::Opaque("a call that runs on another machine".into())),
    );
    Ok(context.action(&call.tool, args, effects))
}

/// Claude Code's plan mode keeps its notes outside the project. A rule for that folder would also
/// open it to every command under `paraph run`.
fn is_on_a_plan(effect: &Effect, context: &Context) -> bool {
    below("/.claude/plans/", effect, context)
        .is_some_and(|name| name.ends_with(".md") && !name.contains('/'))
}

/// Claude Code saves a long output beside the conversation, and tells the model to read it there.
fn reads_own_output(effect: &Effect, call: &Call, context: &Context) -> bool {
    below("/.claude/projects/", effect, context).is_some_and(|path| {
        let names: Vec<_> = path.split('/').collect();
        matches!(effect, Effect::Read(_))
            && matches!(*names, [_, id, "tool-results", _] if id == call.conversation)
    })
}

/// The rest of the effect's path, if it is in this folder of `~`.
fn below<'a>(folder: &str, effect: &'a Effect, context: &Context) -> Option<&'a str> {
    let (_, file) = effect.as_file()?;
    file.path.as_str().strip_prefix(context.user_home.as_ref()?.as_str())?.strip_prefix(folder)
}

fn shell(input: &Json, context: &Context) -> Result<Vec<Effect>, Error> {
    match (text(input, &["command", "cmd"]), texts(input.get("command")).as_slice()) {
        (Some(command), _) => Ok(context.shell(command)),
        // Copilot types into a running shell, perhaps nothing, and names the keys.
        (None, []) => match input.get("input").and_then(Json::as_str) {
            Some(typed) => Ok(context.shell(&typed.replace("{enter}", "\n"))),
            None => Err(Error::Missing("command")),
        },
        (None, words) => Ok(context.argv(words)),
    }
}

fn effects(kind: Kind, input: &Json, context: &Context) -> Result<Vec<Effect>, Error> {
    let path = || text(input, PATHS).ok_or(Error::Missing("file_path"));
    let effects = match kind {
        Kind::Shell => shell(input, context)?,
        // Read as a POSIX command too, since most of what rules name is written alike in both.
        Kind::ForeignShell => {
            [shell(input, context)?, vec![Effect::Opaque("a PowerShell command".into())]].concat()
        }
        Kind::File(usage) => context.file(usage, path()?),
        Kind::Edit => {
            [context.file(FileUse::Write, path()?), context.file(FileUse::Read, path()?)].concat()
        }
        Kind::EditMany => match input.get("replacements") {
            Some(Json::Array(edits)) => {
                let each = edits.iter().map(|edit| effects(Kind::Edit, edit, context));
                each.collect::<Result<Vec<_>, _>>()?.concat()
            }
            _ => return Err(Error::Missing("replacements")),
        },
        Kind::ReadMany => {
            let globs = [texts(input.get("include")), texts(input.get("paths"))].concat();
            globs.iter().flat_map(|glob| context.files(FileUse::ReadAll, glob)).collect()
        }
        Kind::List => {
            // The glob itself may lead out of the folder.
            let glob = text(input, &["pattern", "glob_pattern", "query"]).unwrap_or_default();
            let literal = glob.split(['*', '?', '[', '{']).next().unwrap_or_default();
            let start = literal.rfind('/').and_then(|slash| literal.get(..=slash));
            context.within(path().unwrap_or("."))?.file(FileUse::Read, start.unwrap_or("."))
        }
        Kind::Search => search(input, context)?,
        Kind::Patch => {
            let patch = input.as_str().or(text(input, &["command", "input", "patch"]));
            context.patch(patch.ok_or(Error::Missing("command"))?)
        }
        Kind::Fetch => {
            let urls =
                [texts(input.get("ws").unwrap_or(input).get("url")), texts(input.get("urls"))];
            urls.concat().iter().flat_map(|url| context.url(url)).collect()
        }
        Kind::FetchByPrompt => urls_in(text(input, &["prompt"]).unwrap_or_default())
            .flat_map(|url| context.url(url))
            .collect(),
    };
    Ok(if effects.is_empty() {
        vec![Effect::Opaque("a call that names nothing to act on".into())]
    } else {
        effects
    })
}

/// A read of the folder, of any file that the search is narrowed to by name, and of each hidden one
/// that a wider glob takes in and the search may print.
fn search(input: &Json, context: &Context) -> Result<Vec<Effect>, Error> {
    let mut folders =
        [texts(input.get("paths")), text(input, PATHS).into_iter().collect()].concat();
    folders.extend(folders.is_empty().then_some("."));
    let globs = text(input, &["glob", "include", "include_pattern", "includePattern"]);
    // Claude Code takes a list.
    let globs = globs.unwrap_or_default().split_whitespace();
    let globs = globs.flat_map(|glob| glob.split(move |c| c == ',' && !glob.contains('{')));
    // Cursor lists files by this tool, with an empty pattern.
    let prints = !matches!(text(input, &["output_mode"]), Some("files_with_matches" | "count"));
    let pattern = text(input, &["pattern", "query"]).unwrap_or_default();
    let mut effects = vec![];
    for folder in folders {
        effects.extend(context.file(FileUse::Search, folder));
        let mut wide = vec!["rg", "-e", pattern];
        for glob in globs.clone().map(|glob| glob.trim_start_matches("**/")) {
            if glob.starts_with(['*', '!']) || glob.contains('{') {
                wide.extend(["-g", glob]);
            } else if !glob.is_empty() {
                // A name matches at any depth. Only a hidden one is worth a walk of the whole folder.
                let depth = if glob.starts_with('.') && !glob.contains('/') { "**/" } else { "" };
                effects.extend(context.files(FileUse::Read, &format!("{folder}/{depth}{glob}")));
            }
        }
        if prints && wide.contains(&"-g") {
            effects.extend(context.within(folder)?.argv(&wide).into_iter().skip(1));
        }
    }
    Ok(effects)
}

/// The first of these members that is a text, and not empty.
fn text<'a>(input: &'a Json, keys: &[&str]) -> Option<&'a str> {
    keys.iter().find_map(|key| input.get(key)?.as_str().filter(|text| !text.is_empty()))
}

fn texts(json: Option<&Json>) -> Vec<&str> {
    match json {
        Some(Json::Array(items)) => items.iter().filter_map(Json::as_str).collect(),
        _ => json.and_then(Json::as_str).into_iter().collect(),
    }
}

fn digest(json: &Json) -> Json {
    let Content { sha256, size } = match json {
        Json::String(text) => Content::of(text.as_bytes()),
        other => Content::of(other.to_string().as_bytes()),
    };
    Json::object([
        ("sha256", Json::String(sha256.to_string())),
        ("size", Json::Number(size.to_string())),
    ])
}
