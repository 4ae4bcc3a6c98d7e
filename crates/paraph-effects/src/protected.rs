//! What no policy can allow: paraph's home, the hosts' hook settings and the owner's commands.

use std::path::Path;

use paraph_core::{AbsPath, Access, Effect, FileEffect, Word, escape_glob};

use crate::Context;
use crate::resolve::{Links, real, resolve};

/// Each host's folder, in `~` or a project; the variable that moves the one in `~`; and what in it
/// can turn a hook off.
const HOST_FOLDERS: &[(&str, &str, &[&str])] = &[
    (".claude", "CLAUDE_CONFIG_DIR", &["settings.json", "settings.local.json"]),
    (".codex", "CODEX_HOME", &["hooks.json", "config.toml"]),
    (".gemini", "GEMINI_CLI_HOME", &["settings.json"]),
    (".cursor", "", &["hooks.json"]),
    (".copilot", "COPILOT_HOME", &["hooks", "settings.json", "config.json"]),
];

const PROJECT_SETTINGS: &[&str] =
    &[".github/hooks", ".github/copilot/settings.json", ".github/copilot/settings.local.json"];

const ADMIN_SETTINGS: &[&str] = &[
    "/etc/claude-code",
    "/etc/codex",
    "/etc/cursor",
    "/etc/gemini-cli",
    "/etc/github-copilot",
    "/Library/Application Support/ClaudeCode",
    "/Library/Application Support/Cursor",
    "/Library/Application Support/GeminiCli",
];

/// The commands that act as an agent or need no key. Any other, a new one too, is the owner's.
const AGENT_COMMANDS: &[&str] =
    &["act", "check", "completions", "help", "mcp", "report", "run", "signal", "status", "verify"];

/// What an agent may do with signals. Keys, trust, enrolment, tickets and servers are the owner's.
const AGENT_SIGNAL_COMMANDS: &[&str] = &[
    "create",
    "hash",
    "help",
    "inbox",
    "inbox-consume",
    "inbox-lease",
    "inbox-release",
    "inspect",
    "learn",
    "public-key",
    "receive",
    "relay-ack",
    "relay-discover",
    "relay-pull",
    "relay-send",
    "send",
    "trust-list",
    "verify",
];

/// The user's own hook settings: where the hosts look, and where links there lead.
pub(crate) struct Settings(Vec<AbsPath>);

impl Settings {
    pub(crate) fn of(context: &Context) -> Self {
        let moved = |variable: &str| real(Path::new(context.env.get(variable)?)).ok();
        let (root, links) = (AbsPath::root(), Links::default());
        let mut paths: Vec<_> =
            ADMIN_SETTINGS.iter().filter_map(|path| path.parse().ok()).collect();
        for (folder, variable, names) in HOST_FOLDERS {
            let usual = context.user_home.as_ref().and_then(|home| home.join(folder).ok());
            // Gemini's variable stands for `~`, not for its folder.
            let is_above = *folder == ".gemini";
            let moved =
                moved(variable).and_then(|it| it.join(if is_above { folder } else { "" }).ok());
            for folder in usual.into_iter().chain(moved) {
                for path in names.iter().filter_map(|name| folder.join(name).ok()) {
                    paths.extend(resolve(&root, path.as_str(), true, &links));
                    paths.push(path);
                }
            }
        }
        Self(paths)
    }
}

impl Context {
    /// The hosts' hook settings and paraph's programs, as `write` patterns: what a hub keeps
    /// read-only.
    pub fn protected_patterns(&self) -> Vec<String> {
        let mut own = Settings::of(self).0;
        own.extend(self.programs().filter_map(|program| AbsPath::try_from(program.as_path()).ok()));
        own.dedup();
        let own = own.iter().map(|path| format!("write:{}/**", escape_glob(path.as_str())));
        project_settings().map(|name| format!("write:**/{name}/**")).chain(own).collect()
    }
}

pub(crate) fn file<'a>(
    context: &Context,
    access: Access,
    file: &FileEffect,
    settings: impl FnOnce() -> &'a Settings,
) -> Option<Effect> {
    let forms = || [&file.path].into_iter().chain(&file.written);
    let reaches = |kept: &AbsPath| {
        forms().any(|path| kept.contains(path) || (file.tree && path.contains(kept)))
    };
    let what = if reaches(&context.home) {
        "touches paraph's home"
    } else if access == Access::Read {
        return None;
    } else if forms().any(|path| is_project_setting(path, file.tree))
        || settings().0.iter().any(reaches)
    {
        "changes an agent host's hook settings"
    } else if context.programs().any(|program| {
        program == file.path.as_ref() as &Path
            || (access == Access::Delete && file.tree && program.starts_with(&file.path))
    }) {
        "changes the paraph program"
    } else {
        return None;
    };
    Some(Effect::Protected(format!("{} {what}", file.path)))
}

/// A project's settings can turn off the user's hooks, in whichever project they are.
fn is_project_setting(path: &AbsPath, tree: bool) -> bool {
    // The default file systems of macOS ignore case.
    let path = format!("{}/", path.as_str().to_ascii_lowercase());
    path.contains("/.")
        && project_settings().any(|name| {
            let is_above =
                |(at, _)| name.get(..=at).is_some_and(|it| path.ends_with(&format!("/{it}")));
            path.contains(&format!("/{name}/")) || (tree && name.match_indices('/').any(is_above))
        })
}

fn project_settings() -> impl Iterator<Item = String> {
    HOST_FOLDERS
        .iter()
        .flat_map(|(folder, _, names)| names.iter().map(move |name| format!("{folder}/{name}")))
        .chain(PROJECT_SETTINGS.iter().map(|name| (*name).to_owned()))
}

/// Code in another language is not read, but the home's path in it is plain to see.
pub(crate) fn mention(context: &Context, code: &str) -> Option<Effect> {
    let home = context.home.as_str();
    let from_tilde = context.user_home.as_ref().and_then(|user| home.strip_prefix(user.as_str()));
    let names = |path: &str| {
        let goes_on = |c: char| c.is_alphanumeric() || "-_.".contains(c);
        code.split(path).skip(1).any(|after| !after.starts_with(goes_on))
    };
    (names(home) || from_tilde.is_some_and(|rest| names(&format!("~{rest}"))))
        .then(|| Effect::Protected(format!("{home} touches paraph's home")))
}

/// Judges the words after `paraph`.
pub(crate) fn command(args: &[Word]) -> Option<Effect> {
    let mut command = None;
    for word in args {
        let word = match word {
            Word::Known(word) => word.as_str(),
            Word::Unknown { unknown } => {
                return Some(Effect::Opaque(format!("paraph with the unknown word {unknown}")));
            }
        };
        match word {
            "--" if command.is_some_and(|command| command != "signal") => break,
            _ if word == "--as" || word.starts_with("--as=") => {
                return Some(Effect::Protected("paraph --as acts as another identity".into()));
            }
            _ if command == Some("signal") && !word.starts_with('-') => {
                if !AGENT_SIGNAL_COMMANDS.contains(&word) {
                    let why = format!("paraph signal {word} is the owner's command");
                    return Some(Effect::Protected(why));
                }
                command = Some(word);
            }
            _ if word.starts_with('-') || command.is_some() => {}
            _ if AGENT_COMMANDS.contains(&word) => command = Some(word),
            _ => return Some(Effect::Protected(format!("paraph {word} is the owner's command"))),
        }
    }
    None
}
