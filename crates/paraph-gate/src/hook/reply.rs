//! Each host's way to say "no objection" and "deny". No one form is right for all five.

use serde_json::json;

use crate::Host;

/// What the hook's process prints, and its exit status.
#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub struct Reply {
    pub stdout: String,
    pub stderr: String,
    pub status: u8,
}

impl Reply {
    /// Leaves the call to the host's own rules and prompts.
    pub(super) fn no_objection(host: Host) -> Self {
        let stdout = match host {
            Host::ClaudeCode | Host::Codex | Host::Copilot => "",
            Host::Gemini => "{}\n",
            Host::Cursor => "{\"permission\":\"allow\"}\n",
        };
        Self { stdout: stdout.into(), stderr: String::new(), status: 0 }
    }

    /// For an event that decides nothing.
    pub(super) fn noted(host: Host) -> Self {
        Self::no_objection(if host == Host::Cursor { Host::Gemini } else { host })
    }

    pub(super) fn deny(host: Host, event: &str, reason: &str) -> Self {
        // Under any other name than its own for the event, the host would not read the decision.
        let nested = json!({
            "hookEventName": if event == "PreSkillShellCommand" { event } else { "PreToolUse" },
            "permissionDecision": "deny",
            "permissionDecisionReason": reason,
        });
        let body = match host {
            Host::ClaudeCode | Host::Codex => json!({"hookSpecificOutput": nested}),
            Host::Gemini => json!({"decision": "deny", "reason": reason}),
            Host::Cursor => {
                json!({"permission": "deny", "user_message": reason, "agent_message": reason})
            }
            // VS Code runs Copilot's hooks under this name, and reads only the nested form.
            Host::Copilot if event == "PreToolUse" => json!({
                "permissionDecision": "deny",
                "permissionDecisionReason": reason,
                "hookSpecificOutput": nested,
            }),
            Host::Copilot => {
                json!({"permissionDecision": "deny", "permissionDecisionReason": reason})
            }
        };
        Self { stdout: format!("{body}\n"), stderr: String::new(), status: 0 }
    }

    /// Status 2 with text on stderr blocks in every host, whichever of them is really asking.
    pub(super) fn fault(host: Host, reason: &str) -> Self {
        Self { stderr: format!("{reason}\n"), status: 2, ..Self::deny(host, "PreToolUse", reason) }
    }

    /// Whether the host would stop the call.
    pub fn blocks(&self) -> bool {
        self.status == 2 || self.stdout.contains("\"deny\"")
    }
}
