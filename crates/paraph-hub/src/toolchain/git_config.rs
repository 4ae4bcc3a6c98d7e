//! A repository's settings, sorted into those that only name things and those that can run code.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use paraph_effects::Context;

use crate::environment::trusted_path;

/// `*` is the name of a remote or a branch.
const INERT: [&str; 28] = [
    "branch.*.merge",
    "branch.*.pushremote",
    "branch.*.rebase",
    "branch.*.remote",
    "core.bare",
    "core.filemode",
    "core.ignorecase",
    "core.logallrefupdates",
    "core.precomposeunicode",
    "core.repositoryformatversion",
    "core.symlinks",
    "core.worktree",
    "extensions.objectformat",
    "extensions.refstorage",
    "fetch.prune",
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

/// Whether this is the `config` or `hooks` of a repository as `git init` or `git clone` leaves it.
pub(crate) fn is_harmless_repository_file(context: &Context, path: &Path) -> bool {
    let is_sample = |entry: std::io::Result<fs::DirEntry>| {
        entry.is_ok_and(|entry| entry.path().extension() == Some(OsStr::new("sample")))
    };
    if !path.iter().any(|name| name == ".git") || !path.with_file_name("HEAD").is_file() {
        false
    } else if path.ends_with("config") {
        Config::read(context, path).is_some_and(|it| it.0.iter().all(|(key, _)| is_inert(key)))
    } else {
        path.ends_with("hooks")
            && !path.is_symlink()
            && fs::read_dir(path).is_ok_and(|mut entries| entries.all(is_sample))
    }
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
