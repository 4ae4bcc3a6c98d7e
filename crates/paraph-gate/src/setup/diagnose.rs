//! Tries a connected host's hook as the host would run it, and looks for what turns it off.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use paraph_client::{Client, Home};
use paraph_core::{Filter, Op, Printable, Time};
use serde_json::{Value, json};

use super::settings::Settings;
use super::{HookCommand, delegations, registered};
use crate::hook::Reply;
use crate::{Error, Host};

pub struct Diagnosis {
    pub observes: bool,
    /// Each with its way out. None means that a sample call was decided.
    pub faults: Vec<String>,
    /// When its newest call was logged.
    pub last_heard: Option<Time>,
}

/// `None` for a host that is not connected.
pub fn diagnose(reader: &Client, home: &Home, host: Host) -> Result<Option<Diagnosis>, Error> {
    let has_authority = delegations(reader, host)?.iter().any(|it| it.fault.is_none());
    let command = registered(host, home);
    if !has_authority && !matches!(command, Ok(Some(_))) {
        return Ok(None);
    }
    let again = format!("run `paraph connect {host}`");
    let observes = matches!(&command, Ok(Some(command)) if command.hook.observes);
    let faults = match command {
        Err(error) => vec![error.to_string()],
        Ok(None) => {
            vec![format!("its hook is gone from its settings, so nothing is gated; {again}")]
        }
        Ok(Some(command)) => {
            let settings = Settings::read(host, host.settings()?)?;
            let mut faults = switches(host, &settings.value(), &host.settings()?);
            faults.extend(settings.check().err().map(|error| error.to_string()));
            faults.extend(
                (!settings.has(&command)?)
                    .then(|| format!("its hooks are not as paraph wrote them; {again}")),
            );
            faults.extend((!has_authority).then(|| {
                format!("it has no delegation in force, so every call is denied; {again}")
            }));
            faults.extend(sample(&command, home)?.map(|fault| format!("{fault}; {again}")));
            faults
        }
    };
    let newest = Filter {
        identity: Some(host.identity()),
        op: Some(Op::Act),
        newest_first: true,
        limit: 1,
        ..Filter::default()
    };
    let last_heard = reader.log(newest).next().transpose()?.map(|entry| entry.leaf.time);
    Ok(Some(Diagnosis { observes, faults, last_heard }))
}

/// Sends a read of paraph's home, which must be denied. `review_only` keeps it out of the log.
fn sample(command: &HookCommand, home: &Home) -> Result<Option<String>, Error> {
    let host = command.hook.host;
    let call = json!({
        "hook_event_name": host.events().0.first(),
        "cwd": "/",
        "tool_name": "Read",
        "tool_input": {"file_path": home.database()},
        "review_only": true,
    });
    let line = command.line()?;
    let run = || {
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", &line])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = shell.spawn()?;
        // A hook that is not there reads nothing, and its output says so.
        let _ = child.stdin.take().map(|mut stdin| stdin.write_all(call.to_string().as_bytes()));
        child.wait_with_output()
    };
    let output = run().map_err(Error::file(Path::new("/bin/sh")))?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    let reply = Reply { stdout: text(&output.stdout), stderr: text(&output.stderr), status: 0 };
    Ok(if !output.status.success() || !reply.stderr.is_empty() {
        Some(format!("its hook fails ({}): {}", output.status, Printable(&reply.stderr)))
    } else {
        (reply.blocks() == command.hook.observes)
            .then(|| "its hook gave the wrong answer to a sample call".into())
    })
}

/// The settings that turn every hook off, in the user's file and in the current project's.
fn switches(host: Host, user: &Value, path: &Path) -> Vec<String> {
    let here = env::current_dir().unwrap_or_default();
    let project = |name: &str| {
        let path = here.ancestors().map(|it| it.join(name)).find(|it| it.exists() && it != path)?;
        Some((Settings::read(host, path.clone()).ok()?.value(), path))
    };
    let names: &[&str] = match host {
        Host::ClaudeCode => &[".claude/settings.json", ".claude/settings.local.json"],
        Host::Gemini => &[".gemini/settings.json"],
        Host::Copilot => &[".github/copilot/settings.json", ".github/copilot/settings.local.json"],
        Host::Codex => {
            return codex_switch(path.with_file_name("config.toml")).into_iter().collect();
        }
        Host::Cursor => &[],
    };
    let files = [(user.clone(), path.to_owned())]
        .into_iter()
        .chain(names.iter().filter_map(|it| project(it)));
    let switch = |(settings, path): (Value, PathBuf)| {
        let disabled = settings.pointer("/hooksConfig/disabled").and_then(Value::as_array);
        let key = match () {
            () if settings.get("disableAllHooks") == Some(&Value::Bool(true)) => "disableAllHooks",
            () if settings.pointer("/hooksConfig/enabled") == Some(&Value::Bool(false)) => {
                "hooksConfig.enabled"
            }
            () if disabled.is_some_and(|names| names.contains(&"paraph".into())) => {
                "hooksConfig.disabled"
            }
            () => return None,
        };
        Some(turned_off(key, &path))
    };
    files.filter_map(switch).collect()
}

fn codex_switch(path: PathBuf) -> Option<String> {
    let text = fs::read_to_string(&path).ok()?;
    let config = toml::de::DeTable::parse(&text).ok()?;
    let hooks = config.get_ref().get("features")?.get_ref().get("hooks")?;
    (hooks.get_ref().as_bool() == Some(false)).then(|| turned_off("features.hooks", &path))
}

fn turned_off(key: &str, path: &Path) -> String {
    format!(
        "`{key}` in {} turns the hook off, so nothing is gated; remove it",
        Printable(path.display())
    )
}
