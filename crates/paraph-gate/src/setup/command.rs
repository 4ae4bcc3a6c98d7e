//! The command line that a host runs as its hook.

use std::env;
use std::path::{Path, PathBuf};

use paraph_core::Duration;
use paraph_effects::HOOK_PROGRAM;

use crate::hook::{DEFAULT_WAIT, Hook};
use crate::{Error, Host};

/// `paraph-hook HOST --home HOME [--url URL] --wait D [--observe]`, or the same with `paraph hook`.
#[derive(Clone)]
pub struct HookCommand {
    pub program: PathBuf,
    /// Named in full, since a host may start its hooks with another environment than the user's.
    pub home: Option<PathBuf>,
    /// The kernel, if it is not the home's own.
    pub url: Option<String>,
    pub hook: Hook,
}

impl HookCommand {
    pub fn line(&self) -> Result<String, Error> {
        let Hook { host, wait, observes } = self.hook;
        // See `Settings::check`: Cursor's file may hold no `//`.
        let slashes = if host == Host::Cursor { "/''/" } else { "//" };
        let quoted = |path: &Path| {
            let parts: Option<Vec<_>> = path
                .to_str()
                .and_then(|text| text.split("//").map(|it| shlex::try_quote(it).ok()).collect());
            parts.map(|parts| parts.join(slashes)).ok_or_else(|| Error::NotText(path.to_owned()))
        };
        let home = self.home.as_deref().map(quoted).transpose()?;
        let home = home.map(|home| format!(" --home {home}")).unwrap_or_default();
        let url = self.url.as_ref().map(|url| quoted(url.as_ref())).transpose()?;
        let url = url.map(|url| format!(" --url {url}")).unwrap_or_default();
        let observe = if observes { " --observe" } else { "" };
        let command = if self.program.ends_with(HOOK_PROGRAM) { "" } else { " hook" };
        Ok(format!(
            "{}{command} {host}{home}{url} --wait {}s{observe}",
            quoted(&self.program)?,
            wait.as_secs()
        ))
    }

    /// `None` for a hook that is someone else's.
    pub(super) fn parse(line: &str) -> Option<Self> {
        let (command, _) = Self::read(&shlex::split(line)?)?;
        let is_ours =
            command.program.file_name()?.to_str()?.starts_with("paraph") || command.home.is_some();
        is_ours.then_some(command)
    }

    /// `None` unless its words are as [`Self::line`] writes them. Those need no parser to be built.
    pub fn of_this_process() -> Option<Self> {
        let words: Option<Vec<_>> = env::args_os().map(|word| word.into_string().ok()).collect();
        let (command, _) = Self::read(&words?).filter(|(_, is_exact)| *is_exact)?;
        let url = command.url.or_else(|| env::var("PARAPH_URL").ok());
        Some(Self { url: url.filter(|url| !url.is_empty()), ..command })
    }

    /// Also says whether every word was one that [`Self::line`] may write.
    fn read(words: &[String]) -> Option<(Self, bool)> {
        let (program, host, options) = match words {
            [program, host, options @ ..] if Path::new(program).ends_with(HOOK_PROGRAM) => {
                (program, host, options)
            }
            [program, command, host, options @ ..] if command == "hook" => (program, host, options),
            _ => return None,
        };
        let hook = Hook { host: host.parse().ok()?, wait: DEFAULT_WAIT, observes: false };
        let mut read = Self { program: program.into(), home: None, url: None, hook };
        let (mut options, mut is_exact) = (options.iter().peekable(), true);
        while let Some(option) = options.next() {
            let value = options.next_if(|value| !value.starts_with('-'));
            match (option.as_str(), value, value.and_then(|it| it.parse::<Duration>().ok())) {
                ("--observe", None, _) => read.hook.observes = true,
                ("--home", Some(home), _) => read.home = Some(home.into()),
                ("--url", Some(url), _) => read.url = Some(url.clone()),
                ("--wait", _, Some(wait)) => read.hook.wait = wait.into(),
                _ => is_exact = false,
            }
        }
        Some((read, is_exact))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cursors_line_names_a_url_without_two_slashes_together() {
        let url = Some("https://a.example.org:7440,https://b.example.org:7440".to_owned());
        let hook = Hook { host: Host::Cursor, wait: DEFAULT_WAIT, observes: false };
        let command = HookCommand { program: "/bin/paraph".into(), home: None, url, hook };
        let line = command.line().unwrap();
        assert!(!line.contains("//"), "{line}");
        assert_eq!(HookCommand::parse(&line).unwrap().url, command.url);
    }
}
