//! Reads how a tool call ended from what its host tells. What the host leaves out stays unknown.

use paraph_core::Json;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::payload::{Call, Ending, error_text};
use super::tools;
use crate::Host;

/// An exit status and an error. With neither, the outcome is "unknown".
type Verdict = (Option<i32>, Option<String>);

const UNKNOWN: Verdict = (None, None);

/// How MCP's client libraries say that no answer came.
const UNANSWERED: [&str; 2] = ["timed out", "connection closed"];

/// The fields of all the dialects.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Told {
    #[serde(alias = "exit_code")]
    exit_code: Option<i32>,
    error: Option<Json>,
    #[serde(alias = "is_error")]
    is_error: Option<bool>,
    interrupted: Option<bool>,
    #[serde(alias = "result_type")]
    result_type: Option<String>,
    background_task_id: Option<String>,
    is_async: Option<bool>,
    /// Claude Code's words for a status other than 0 that it takes for no error, as from `grep`.
    return_code_interpretation: Option<String>,
    stdout: Option<IgnoredAny>,
    success: Option<bool>,
    #[serde(alias = "textResultForLlm", alias = "text_result_for_llm")]
    llm_content: Option<Json>,
}

pub(super) fn of(call: &Call, ending: &Ending) -> Verdict {
    let is_shell = tools::is_shell(call);
    let (exit, told) = match &ending.error {
        // Claude Code starts the error of a command with its status.
        Some(error) if is_shell && call.host == Host::ClaudeCode => {
            (error.lines().next().and_then(|it| number_after("Exit code ", it)), None)
        }
        _ => of_result(call, ending.output),
    };
    let error = ending.error.clone().or(told);
    let exit = exit.filter(|exit| error.is_none() || *exit != 0);
    let is_unanswered = |error: &String| {
        let error = error.to_ascii_lowercase();
        !is_shell && UNANSWERED.iter().any(|words| error.contains(words))
    };
    // What the host stopped waiting for may have been carried out.
    match exit {
        None if ending.is_abandoned || error.as_ref().is_some_and(is_unanswered) => UNKNOWN,
        _ => (exit, error),
    }
}

fn of_result(call: &Call, output: &str) -> Verdict {
    let is_shell = tools::is_shell(call);
    let Some(told) = Told::read(call, output) else { return UNKNOWN };
    let for_model = told.llm_content.as_ref().and_then(Json::as_str).unwrap_or_default();
    let (exit, cut_short) = match call.host {
        // Codex gives a command's bare output, whether or not it failed.
        Host::Codex if is_shell => return UNKNOWN,
        _ if told.exit_code.is_some() => (told.exit_code, None),
        _ if told.result_type.as_deref() == Some("timeout") => return UNKNOWN,
        _ if told.is_open() => UNKNOWN,
        Host::Gemini if told.llm_content.is_none() => UNKNOWN,
        Host::Gemini if is_shell => gemini_shell(for_model),
        Host::Copilot if is_shell => (copilot_shell(for_model), None),
        // Without its output, it has only been started, as by `Monitor`.
        Host::ClaudeCode if is_shell => (told.stdout.map(|_| 0), None),
        Host::Cursor if is_shell => UNKNOWN,
        Host::Codex if call.tool == "apply_patch" => (codex_patch(output).or(Some(0)), None),
        _ => (Some(0), None),
    };
    (exit, told.error().or(cut_short))
}

impl Told {
    /// `None` if there is no result, or one that cannot be read.
    fn read(call: &Call, output: &str) -> Option<Self> {
        // Cursor sends the JSON inside a string. From any other host, a string is the tool's text.
        let inner = (call.host == Host::Cursor).then(|| serde_json::from_str::<String>(output));
        let inner = inner.and_then(Result::ok);
        let json = inner.as_deref().unwrap_or(output);
        if !json.starts_with('{') {
            return (!output.is_empty()).then(Self::default);
        }
        let told: Self = serde_json::from_str(json).ok()?;
        // These hosts pass on an MCP tool's own data, in which an `error` is not the call's.
        let is_data = call.server.is_some() && !matches!(call.host, Host::Gemini | Host::Copilot);
        Some(match is_data {
            true => Self { exit_code: None, error: None, interrupted: None, success: None, ..told },
            false => told,
        })
    }

    /// It goes on, or has ended in a way that is not told as a success.
    fn is_open(&self) -> bool {
        self.background_task_id.is_some()
            || self.is_async == Some(true)
            || self.return_code_interpretation.is_some()
            || !matches!(self.result_type.as_deref(), None | Some("success" | "complete"))
    }

    fn error(&self) -> Option<String> {
        match (self.error.as_ref().and_then(error_text), self.result_type.as_deref()) {
            (Some(error), _) => Some(error),
            (_, Some(kind @ ("failure" | "denied" | "rejected"))) => Some(kind.into()),
            _ if self.interrupted == Some(true) => Some("interrupted".into()),
            _ => (self.is_error == Some(true) || self.success == Some(false))
                .then(|| "the tool reported an error".into()),
        }
    }
}

fn codex_patch(output: &str) -> Option<i32> {
    number_after("Exit code: ", serde_json::from_str::<String>(output).ok()?.lines().next()?)
}

/// A command that has ended has its output first, and then a line for each fact that is not usual.
/// Any other text is of one that was cancelled, runs on in the background, or was summarised.
fn gemini_shell(text: &str) -> Verdict {
    let text = text.strip_prefix("<untrusted_context>\n").unwrap_or(text);
    let text = text.strip_suffix("\n</untrusted_context>").unwrap_or(text);
    if !text.starts_with("Output: ") {
        return (None, text.starts_with("Command was ").then(|| "cancelled".into()));
    }
    let is_of_processes = |line: &&str| {
        line.starts_with("Process Group PGID: ") || line.starts_with("Background PIDs: ")
    };
    match text.lines().rev().find(|line| !is_of_processes(line)).unwrap_or_default() {
        last if let Some(signal) = last.strip_prefix("Signal: ") => {
            (None, Some(format!("ended by signal {signal}")))
        }
        last => (number_after("Exit Code: ", last).or(Some(0)), None),
    }
}

/// The last line is `<exited with exit code 1>` or `<shellId: 0 completed with exit code 1>`, unless
/// the command is still running.
fn copilot_shell(text: &str) -> Option<i32> {
    let last = text.trim_end().lines().next_back()?.strip_suffix('>')?;
    last.rsplit_once(" with exit code ")?.1.parse().ok()
}

fn number_after(start: &str, line: &str) -> Option<i32> {
    line.strip_prefix(start)?.parse().ok()
}
