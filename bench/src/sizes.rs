//! What each command costs as one log grows, at the pace of a large team: 50 entries a second.

use std::fs;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use paraph::{AnswerKind, Body, Duration, Outcome, STARTER_POLICY, Storage, Time};
use paraph_kernel::{Clock, Kernel, LogKey, Parts, PostgresStore, SqliteStore, Store};

use crate::postgres::Server;
use crate::site::{Site, program};
use crate::workload::Workload;
use crate::{Report, quantile};

const LARGEST: u64 = 10_000_000;
const BATCH: usize = 250;
const PACE: Duration = Duration::seconds(10);

/// These should cost the same at any size.
const QUICK: [(&str, &str); 7] = [
    ("act", "act read:/usr/share/dict"),
    ("log", "log"),
    ("log_filtered", "log --identity agent-3 --decision deny"),
    ("log_until", "log --until MIDDLE"),
    ("show_old", "show 100"),
    ("receipt_old", "receipt 100"),
    ("proof_old", "proof 100"),
];
/// These read all of it.
const WHOLE: [(&str, &str); 7] = [
    ("audit", "audit"),
    ("export", "export out"),
    ("export_again", "export out"),
    ("audit_export", "audit out --key KEY"),
    ("log_json", "log --json"),
    ("log_text", "log --text nowhere"),
    ("policy_test", "policy test policy.toml"),
];

#[derive(Clone)]
struct Hands(Arc<AtomicU64>);

pub fn on_sqlite(report: &Report) -> Result<()> {
    time(&Site::new()?, "", report)
}

pub fn on_postgres(report: &Report) -> Result<()> {
    let (_server, site) = Server::with_site()?;
    time(&site, "postgres_", report)
}

pub fn console(report: &Report) -> Result<()> {
    let site = Site::new()?;
    grow(&site, &mut Workload::new(&site)?, LARGEST)?;
    crate::console::time(&site, site.owner.status()?.0.size, report)
}

fn time(site: &Site, prefix: &str, report: &Report) -> Result<()> {
    let mut workload = Workload::new(site)?;
    fs::write(site.folder().join("policy.toml"), STARTER_POLICY)?;
    let (born, key) = (site.owner.now(), site.owner.credential().log().to_string());
    let largest = report.wanted.iter().any(|name| name == "sizes_10_million").then_some(LARGEST);
    for size in [1000, 100_000, 1_000_000].into_iter().chain(largest) {
        let now = grow(site, &mut workload, size)?;
        let figure = |name: &str, value, unit| {
            report.figure(&format!("{prefix}{name}_at_{size}"), value, unit, None)
        };
        let started = Instant::now();
        let pid = site.owner.status()?.0.pid;
        figure("start", started.elapsed().as_secs_f64(), "s");
        figure("kernel_memory", mebibytes(pid, "VmRSS:").unwrap_or(f64::NAN), "MiB");

        let middle = Time(born.0.midpoint(now.0)).to_string();
        let command = |words: &str| {
            let mut command = Command::new(program()?);
            command.args(words.replace("KEY", &key).replace("MIDDLE", &middle).split(' '));
            command.env("PARAPH_HOME", site.home.path()).current_dir(site.folder());
            command.stdout(Stdio::null()).stderr(Stdio::null());
            anyhow::Ok(command)
        };
        for (name, words) in QUICK {
            let once = |_| {
                let (mut command, started) = (command(words)?, Instant::now());
                ensure!(command.status()?.success(), "`paraph {words}` failed");
                Ok(started.elapsed())
            };
            let mut times = (0..21).map(once).collect::<Result<Vec<_>>>()?;
            figure(name, quantile(&mut times, 0.5).as_secs_f64() * 1000.0, "ms");
        }
        for (name, words) in WHOLE {
            let (started, mut child, mut peak) = (Instant::now(), command(words)?.spawn()?, 0.0);
            while child.try_wait()?.is_none() {
                peak = mebibytes(child.id(), "VmHWM:").unwrap_or(peak);
                std::thread::sleep(std::time::Duration::from_millis(1) + started.elapsed() / 100);
            }
            ensure!(child.wait()?.success(), "`paraph {words}` failed");
            figure(name, started.elapsed().as_secs_f64(), "s");
            figure(&format!("{name}_memory"), peak, "MiB");
        }
        fs::remove_dir_all(site.folder().join("out"))?;
    }
    Ok(())
}

/// Adds actions and their outcomes, by a clock that runs ahead. Gives its time then.
fn grow(site: &Site, workload: &mut Workload, size: u64) -> Result<Time> {
    let hands = Hands(Arc::new(site.owner.status()?.0.time.0.into()));
    site.stop()?;
    let file: serde_json::Value = serde_json::from_slice(&fs::read(site.home.log_key())?)?;
    let text = |name| file.get(name).and_then(|it| it.as_str()).context("no log key");
    let key = LogKey { origin: text("origin")?.parse()?, secret: text("secret")?.parse()? };
    let store: Box<dyn Store> = match Storage::of(&site.home)? {
        Storage::Postgres(database) => PostgresStore::open(&database, &key.origin)?.into(),
        _ => SqliteStore::open(&site.home.database())?.into(),
    };
    let kernel = Kernel::open(Parts {
        checkpoint_file: Some(site.home.checkpoint()),
        clock: Box::new(hands.clone()),
        ..Parts::new(key, store)
    })?;
    while kernel.size() < size {
        hands.0.fetch_add(PACE.0, Ordering::Relaxed);
        let now = kernel.now();
        let acts = (0..BATCH).map(|number| Ok(workload.act(number, now)?.0));
        let mut reports = vec![];
        for (number, answer) in
            kernel.submit_all(acts.collect::<Result<_>>()?).into_iter().enumerate()
        {
            let answer = answer?;
            if let Some(entry) = answer.entry.filter(|_| answer.result == AnswerKind::Allow) {
                let outcome = Outcome { exit: Some(0), ..Outcome::default() };
                reports.push(workload.request(
                    number,
                    &Body::Report(paraph::Report { entry, outcome }),
                    now,
                )?);
            }
        }
        for answer in kernel.submit_all(reports) {
            ensure!(answer?.result == AnswerKind::Done);
        }
    }
    Ok(kernel.now())
}

/// One of a process's figures for memory.
pub fn mebibytes(pid: u32, name: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix(name)?.trim().strip_suffix(" kB"));
    Some(kib?.parse::<f64>().ok()? / 1024.0)
}

impl Clock for Hands {
    fn read(&self) -> (Time, Duration) {
        (Time(self.0.load(Ordering::Relaxed)), Duration(0))
    }
}
