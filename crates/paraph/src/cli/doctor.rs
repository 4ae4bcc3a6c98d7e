//! `doctor`: looks for what would stop paraph, or weaken it.

use std::os::unix::fs::PermissionsExt;
use std::time::SystemTime;

use clap::Args;
use paraph::{Client, Duration, Home, Kind, Name, Printable, ShellWord, Time, Under};
use serde::Serialize;

use super::output::{count, explain};
use super::session::Session;
use super::{Exit, FAILED};

/// Check the home, the keys and the kernel, and say how to mend what is wrong
#[derive(Args)]
#[command(after_help = "Example:\n  paraph doctor")]
pub struct DoctorArgs {
    #[command(flatten)]
    session: Session,
}

paraph::words! {
    pub enum Level("ok, warn or fail") {
        Ok = "ok",
        Warn = "warn",
        Fail = "fail",
    }
}

#[derive(Serialize)]
pub struct Finding {
    pub level: Level,
    /// Safe to print.
    pub text: String,
}

impl Level {
    pub fn says(self, text: impl ToString) -> Finding {
        Finding { level: self, text: text.to_string() }
    }
}

pub fn run(DoctorArgs { session }: DoctorArgs) -> Exit {
    let home = Home::locate()?;
    let client = session.client(&Name::OWNER);
    let mut findings = files(&home);
    findings.push(super::hubs::confinement());
    match client.and_then(|client| Ok((client.status()?.0, client))) {
        Err(error) => findings.push(Level::Fail.says(explain(&error))),
        Ok((view, client)) => {
            findings.push(Level::Ok.says(format!(
                "the kernel runs as pid {}, and its {} entries match its signed checkpoint",
                view.pid, view.size
            )));
            findings.extend(clock(view.time));
            findings.extend(super::outsiders::findings(&home, client.credential().log()));
            findings.extend(agent(&home, &client));
            findings.extend(super::hosts::findings(&home, &client));
        }
    }
    let is_sound = findings.iter().all(|finding| finding.level != Level::Fail);
    let words: Vec<_> =
        findings.iter().map(|finding| format!("{:<5} {}", finding.level, finding.text)).collect();
    session
        .format
        .done(&serde_json::json!({"ok": is_sound, "findings": findings}), words.join("\n"))?;
    Ok(if is_sound { 0 } else { FAILED })
}

fn files(home: &Home) -> Vec<Finding> {
    let names = home.key_names();
    let secrets = [home.path().to_owned(), home.log_key()]
        .into_iter()
        .chain(names.iter().map(|name| home.key(name)));
    let open = secrets
        .filter(|path| path.metadata().is_ok_and(|found| found.permissions().mode() & 0o077 != 0));
    let mut findings: Vec<_> = open
        .map(|path| {
            Level::Fail.says(format!(
                "other users can reach {}; run: chmod go= {}",
                Printable(path.display()),
                ShellWord(path.display())
            ))
        })
        .collect();
    if findings.is_empty() {
        findings.push(Level::Ok.says(format!(
            "the home {} and its keys are private",
            Printable(home.path().display())
        )));
    }
    for name in &names {
        match home.credential(name) {
            Err(error) => findings.push(Level::Fail.says(error)),
            Ok(key) if key.kind == Kind::Human && !key.is_sealed() => {
                findings.push(Level::Warn.says(format!(
                    "the key of {name} has no passphrase, so an agent outside `paraph run` could \
                     read it and approve; on a terminal, run: paraph id rotate {name}"
                )));
            }
            Ok(_) => {}
        }
        if home.key(name).with_extension("next").exists() {
            findings.push(
                Level::Fail.says(format!("a rotation was cut short; run: paraph id rotate {name}")),
            );
        }
    }
    findings
}

fn clock(kernel: Time) -> Option<Finding> {
    let here = Time::from(SystemTime::now());
    let gap = kernel.since(here).max(here.since(kernel));
    (gap > Duration::seconds(30)).then(|| {
        Level::Warn.says(format!(
            "kernel time is {kernel}, {gap} from this machine's clock; entries and expiries go by \
             the kernel's"
        ))
    })
}

fn agent(home: &Home, client: &Client) -> Option<Finding> {
    Some(match client.with(home.credential(&Name::AGENT).ok()?).rules(Under::default()) {
        Ok(rules) => Level::Ok.says(format!(
            "agent acts under {}",
            count(
                rules.bounds.iter().map(|it| it.policy.rules().len()).sum::<usize>(),
                "rule",
                "rules"
            )
        )),
        Err(error) => Level::Warn.says(format!("agent can do nothing: {error}")),
    })
}
