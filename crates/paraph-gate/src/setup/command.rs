//! The command line that a host runs as its hook.

use std::path::{Path, PathBuf};

use paraph_core::Duration;

use crate::Error;
use crate::hook::{DEFAULT_WAIT, Hook};

/// `PROGRAM hook HOST --home HOME [--url URL] --wait D [--observe]`.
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
        let quoted = |path: &Path| {
            let quoted = path.to_str().and_then(|text| shlex::try_quote(text).ok());
            quoted.map(String::from).ok_or_else(|| Error::NotText(path.to_owned()))
        };
        let Hook { host, wait, observes } = self.hook;
        let home = self.home.as_deref().map(quoted).transpose()?;
        let home = home.map(|home| format!(" --home {home}")).unwrap_or_default();
        let url = self.url.as_ref().map(|url| quoted(url.as_ref())).transpose()?;
        let url = url.map(|url| format!(" --url {url}")).unwrap_or_default();
        let observe = if observes { " --observe" } else { "" };
        Ok(format!(
            "{} hook {host}{home}{url} --wait {}s{observe}",
            quoted(&self.program)?,
            wait.as_secs()
        ))
    }

    /// `None` for a hook that is someone else's.
    pub(super) fn parse(line: &str) -> Option<Self> {
        let words = shlex::split(line)?;
        let [program, command, host, options @ ..] = words.as_slice() else { return None };
        let value = |flag| options.iter().skip_while(|word| *word != flag).nth(1);
        let home = value("--home").map(PathBuf::from);
        let is_ours =
            Path::new(program).file_name()?.to_str()?.starts_with("paraph") || home.is_some();
        let wait = value("--wait").and_then(|wait| wait.parse::<Duration>().ok());
        let hook = Hook {
            host: host.parse().ok()?,
            wait: wait.map_or(DEFAULT_WAIT, Into::into),
            observes: options.iter().any(|word| word == "--observe"),
        };
        (is_ours && command == "hook").then(|| Self {
            program: program.into(),
            home,
            url: value("--url").cloned(),
            hook,
        })
    }
}
