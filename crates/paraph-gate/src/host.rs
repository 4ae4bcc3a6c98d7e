//! The agent hosts, and the facts that differ from one to the next.

use std::env;
use std::path::PathBuf;

use paraph_core::{Name, words};

use crate::Error;

words! {
    pub enum Host("claude-code, codex, gemini, cursor or copilot") {
        ClaudeCode = "claude-code",
        Codex = "codex",
        Gemini = "gemini",
        Cursor = "cursor",
        Copilot = "copilot",
    }
}

impl Host {
    pub const EVERY: [Self; 5] =
        [Self::ClaudeCode, Self::Codex, Self::Gemini, Self::Cursor, Self::Copilot];

    /// The agent that `connect` makes for it.
    pub fn identity(self) -> Name {
        self.to_string().parse().unwrap_or(Name::AGENT)
    }

    /// As its makers write it.
    pub fn title(self) -> &'static str {
        match self {
            Self::ClaudeCode => "Claude Code",
            Self::Codex => "Codex",
            Self::Gemini => "Gemini CLI",
            Self::Cursor => "Cursor",
            Self::Copilot => "Copilot CLI",
        }
    }

    /// What the user must still do before the hook runs.
    pub fn remaining_step(self) -> Option<&'static str> {
        match self {
            Self::ClaudeCode | Self::Cursor => None,
            Self::Codex => Some(
                "Codex skips a new hook until you trust it: start Codex, run /hooks, and trust paraph's hooks",
            ),
            Self::Gemini => Some("restart any Gemini CLI that is running"),
            Self::Copilot => Some("restart any Copilot CLI that is running"),
        }
    }

    /// The user's file that the hook is registered in.
    pub fn settings(self) -> Result<PathBuf, Error> {
        let named = |variable| env::var_os(variable).filter(|it| !it.is_empty()).map(PathBuf::from);
        let (moved, folder, file) = match self {
            Self::ClaudeCode => (named("CLAUDE_CONFIG_DIR"), ".claude", "settings.json"),
            Self::Codex => (named("CODEX_HOME"), ".codex", "hooks.json"),
            Self::Gemini => {
                (named("GEMINI_CLI_HOME").map(|it| it.join(".gemini")), ".gemini", "settings.json")
            }
            Self::Cursor => (None, ".cursor", "hooks.json"),
            Self::Copilot => (named("COPILOT_HOME"), ".copilot", "hooks/paraph.json"),
        };
        let folder = moved.or_else(|| Some(env::home_dir()?.join(folder)));
        Ok(folder.ok_or(Error::NoUserHome)?.join(file))
    }

    /// The events that decide a call, and those that tell its outcome.
    pub(crate) fn events(self) -> (&'static [&'static str], &'static [&'static str]) {
        match self {
            Self::ClaudeCode => {
                (&["PreToolUse", "PreSkillShellCommand"], &["PostToolUse", "PostToolUseFailure"])
            }
            Self::Codex => (&["PreToolUse"], &["PostToolUse"]),
            Self::Gemini => (&["BeforeTool"], &["AfterTool"]),
            Self::Cursor | Self::Copilot => {
                (&["preToolUse"], &["postToolUse", "postToolUseFailure"])
            }
        }
    }
}
