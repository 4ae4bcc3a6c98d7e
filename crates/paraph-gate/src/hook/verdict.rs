//! Reads how a tool call ended from what its host tells. What the host leaves out stays unknown.

use paraph_core::Json;
use serde::Deserialize;

use super::payload::{Call, Phase};
use super::tools;
use crate::Host;

/// An exit status and an error. With neither, the outcome is "unknown".
type Verdict = (Option<i32>, Option<String>);

const UNKNOWN: Verdict = (None, None);

/// The fields of all the dialects.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Told {
    #[serde(alias = "exit_code")]
    exit_code: Option<i32>,
    error: Option<Json>,
    #[serde(alias = "is_error")]
    is_error: bool,
    interrupted: bool,
    #[serde(alias = "result_type")]
    result_type: Option<String>,
    background_task_id: Option<String>,
    is_async: bool,
    /// Claude Code's words for a status other than 0 that it takes for no error, as from `grep`.
    return_code_interpretation: Option<String>,
    success: Option<bool>,
    #[serde(alias = "textResultForLlm")]
    llm_content: Option<Json>,
}

pub(super) fn of(call: &Call, output: &str) -> Verdict {
    let is_shell = tools::is_shell(call);
    // Codex gives a command's bare output, whether or not it failed.
    if is_shell && call.host == Host::Codex {
        return UNKNOWN;
    }
    // Claude Code starts the error of a command with its status.
    if let Phase::After { error: Some(error), .. } = &call.phase
        && is_shell
        && call.host == Host::ClaudeCode
    {
        return (error.lines().next().and_then(|it| number_after("Exit code ", it)), None);
    }
    // Cursor sends the JSON inside a string. From VS Code, a string is what the tool printed.
    let text = serde_json::from_str::<String>(output).unwrap_or_default();
    let json = Some(if text.is_empty() || call.host == Host::Copilot { output } else { &text })
        .filter(|it| it.starts_with('{'));
    let told: Told = json.and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
    let for_model = told.llm_content.as_ref().and_then(Json::as_str).unwrap_or_default();
    let (exit, cut_short) = match call.host {
        _ if told.exit_code.is_some() => (told.exit_code, None),
        _ if told.background_task_id.is_some() || told.is_async => UNKNOWN,
        _ if told.return_code_interpretation.is_some() => UNKNOWN,
        Host::Gemini if is_shell => gemini_shell(for_model),
        Host::Copilot if is_shell => (copilot_shell(for_model), None),
        Host::Cursor if is_shell => UNKNOWN,
        Host::Codex if call.tool == "apply_patch" => {
            (text.lines().next().and_then(|it| number_after("Exit code: ", it)).or(Some(0)), None)
        }
        _ => (Some(0), None),
    };
    let error = told.error().or(cut_short);
    (exit.filter(|exit| error.is_none() || *exit != 0), error)
}

impl Told {
    fn error(&self) -> Option<String> {
        match (&self.error, self.result_type.as_deref()) {
            (Some(error), _) => {
                let message = error.get("message").unwrap_or(error);
                Some(message.as_str().map_or_else(|| message.to_string(), str::to_owned))
            }
            (_, Some(kind @ ("failure" | "denied" | "rejected" | "timeout"))) => Some(kind.into()),
            _ if self.interrupted => Some("interrupted".into()),
            _ => (self.is_error || self.success == Some(false))
                .then(|| "the tool reported an error".into()),
        }
    }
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
