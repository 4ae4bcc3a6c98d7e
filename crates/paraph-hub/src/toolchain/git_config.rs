//! A repository's settings, sorted into those that only name things and those that can run code.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use paraph_effects::Context;

use crate::environment::trusted_path;

/// `*` is the name of a remote, a branch or a submodule.
const INERT: &[&str] = &[
    "branch.*.merge",
    "branch.*.pushremote",
    "branch.*.rebase",
    "branch.*.remote",
    "core.autocrlf",
    "core.bare",
    "core.filemode",
    "core.ignorecase",
    "core.logallrefupdates",
    "core.precomposeunicode",
    "core.repositoryformatversion",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "core.symlinks",
    "extensions.objectformat",
    "extensions.refstorage",
    "extensions.relativeworktrees",
    "extensions.worktreeconfig",
    "fetch.prune",
    "index.sparse",
    "push.autosetupremote",
    "push.default",
    "push.followtags",
    "remote.*.fetch",
    "remote.*.partialclonefilter",
    "remote.*.promisor",
    "remote.*.push",
    "remote.*.pushurl",
    "remote.*.tagopt",
    "remote.*.url",
    "remote.pushdefault",
    "submodule.*.active",
    "submodule.*.url",
    "submodule.active",
    "user.email",
    "user.name",
];

/// Keys and values, in the file's order.
pub(super) struct Config(pub Vec<(String, String)>);

impl Config {
    /// Reads this one file, and none that it includes.
    pub fn read(context: &Context, path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().filter(fs::Metadata::is_file)?;
        let args = ["config", "--no-includes", "--null", "--list", "--file"];
        let listing = output_of(outside(context, "git").args(args).arg(path))?;
        let pair = |item: &str| {
            let (key, value) = item.split_once('\n').unwrap_or((item, "true"));
            (key.to_owned(), value.to_owned())
        };
        Some(Self(listing.split_terminator('\0').map(pair).collect()))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().rfind(|(known, _)| known == key).map(|(_, value)| value.as_str())
    }

    pub fn inert(mut self) -> Self {
        self.0.retain(|(key, _)| is_inert(key));
        self
    }

    pub fn to_text(&self) -> String {
        let quoted = |text: &str| {
            format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
        };
        let line = |(key, value): &(String, String)| {
            let (section, name, variable) = split(key)?;
            let name = name.map(|name| format!(" {}", quoted(name))).unwrap_or_default();
            Some(format!("[{section}{name}]\n\t{variable} = {}\n", quoted(value)))
        };
        self.0.iter().filter_map(line).collect()
    }
}

/// Whether these settings are written plainly, as git writes them, and are all inert.
pub(crate) fn is_inert_config(text: &str) -> bool {
    let is_word = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric());
    let mut section = String::new();
    text.split('\n').map(|line| line.trim_matches([' ', '\t'])).all(|line| {
        if line.contains(char::is_control) || line.ends_with('\\') {
            return false;
        }
        let Some(head) = line.strip_prefix('[') else {
            let variable = line.split('=').next().unwrap_or_default().trim_end_matches(' ');
            let key = format!("{section}.{}", variable.to_ascii_lowercase());
            return line.is_empty() || is_word(variable) && is_inert(&key);
        };
        let (kind, name) = match head.split('"').collect::<Vec<_>>().as_slice() {
            [kind, name, "]"] if !name.contains('\\') => (kind.strip_suffix(' '), ".name"),
            [kind] => (kind.strip_suffix(']'), ""),
            _ => return false,
        };
        section = kind.unwrap_or_default().to_ascii_lowercase() + name;
        kind.is_some_and(is_word)
    })
}

/// A program that the hub runs unconfined, away from the workspace and from any repository.
pub(super) fn outside(context: &Context, program: &str) -> Command {
    let is_kept = |name: &&String| !name.starts_with("GIT_") || name.starts_with("GIT_CONFIG_");
    let mut command = Command::new(program);
    command.env_clear().envs(context.env.iter().filter(|(name, _)| is_kept(name)));
    command.env("PATH", trusted_path(context)).env("GIT_TERMINAL_PROMPT", "0");
    command.current_dir("/").stdin(Stdio::null()).stderr(Stdio::null());
    command
}

/// `None` if it fails.
pub(super) fn output_of(command: &mut Command) -> Option<String> {
    let output = command.output().ok().filter(|output| output.status.success())?;
    String::from_utf8(output.stdout).ok()
}

fn is_inert(key: &str) -> bool {
    split(key).is_some_and(|(section, name, variable)| {
        let star = if name.is_some() { ".*" } else { "" };
        INERT.contains(&format!("{section}{star}.{variable}").as_str())
    })
}

fn split(key: &str) -> Option<(&str, Option<&str>, &str)> {
    let (section, rest) = key.split_once('.')?;
    Some(
        rest.rsplit_once('.').map_or((section, None, rest), |(name, it)| (section, Some(name), it)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_inert_only_if_git_cannot_read_them_otherwise() {
        let cloned = "[core]\n\tbare = false\n[remote \"origin\"]\n\turl = https://a.test/b\n";
        assert!(is_inert_config(cloned) && is_inert_config(""));
        for text in [
            "[core]\n\tfsmonitor = x",
            "[core] fsmonitor = x",
            "[core] fsmonitor = x]",
            "[core]\n\tbare = false\\\n[user]\n\tname = x",
            "[core]\rfsmonitor = x",
            "[core]\n\tworktree = /home/user",
            "[submodule \"a\"]\n\tupdate = !x",
            "[include]\n\tpath = x",
            "[remote \"a\"]\n\tuploadpack = x",
            "[remote \"a\"] vcs = \"x\"]",
            "[remote.a]\n\turl = x",
            "url = x",
        ] {
            assert!(!is_inert_config(text), "{text:?}");
        }
    }
}
