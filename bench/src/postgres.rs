//! Nodes of one log on a throwaway PostgreSQL server, which shares the cores with them and the load.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use paraph::{Act, Action, AnswerKind, Client, Effect, Http, Name, Storage};
use tempfile::TempDir;

use crate::load::Load;
use crate::site::Site;
use crate::workload::Workload;
use crate::{Report, micros, quantile};

pub const NAMES: &[&str] = &[
    "postgres",
    "postgres_throughput",
    "postgres_throughput_one_node",
    "postgres_latency",
    "postgres_failover",
];

pub struct Server(TempDir);

/// A node that listens on loopback.
struct Listening(Child);

pub fn time(report: &Report) -> Result<()> {
    let (_server, site) = Server::with_site()?;
    let mut workload = Workload::new(&site)?;
    let other = site.second_node()?;

    let mut rate = |nodes: &[&Site], clients| {
        Load::median(|| Load::across(nodes, workload.sign(10_000)?, clients))
            .map(|load| load.rate())
    };
    report.figure("postgres_throughput_one_node", rate(&[&site], 256)?, "/s", None);
    other.owner.status()?;
    report.figure("postgres_throughput", rate(&[&site, &other], 256)?, "/s", Some(10_000.0));
    report.figure("postgres_throughput_16_clients", rate(&[&site, &other], 16)?, "/s", None);
    let mut alone = Load::run(&site, workload.sign(5000)?, 1)?;
    let median = micros(quantile(&mut alone.times, 0.5));
    report.figure("postgres_latency", median, "µs", Some(1000.0));

    site.stop()?;
    other.stop()?;
    let started = Instant::now();
    let (status, _) = site.owner.status()?;
    let rate = |started: Instant| status.size as f64 / started.elapsed().as_secs_f64();
    report.figure("postgres_start_rate", rate(started), "/s", None);
    site.stop()?;
    let mut all = vec![];
    for (name, signal) in [("postgres_failover", "KILL"), ("postgres_failover_hung", "STOP")] {
        let rounds = (0..3).map(|_| failover([&site, &other], signal));
        let times = rounds.collect::<Result<Vec<_>>>()?.concat();
        let longest = times.iter().max().copied().unwrap_or_default();
        report.figure(name, longest.as_secs_f64(), "s", Some(2.0));
        all.extend(times);
    }
    report.figure("postgres_client_call", micros(quantile(&mut all, 0.5)), "µs", None);
    let started = Instant::now();
    site.audit()?;
    report.figure("postgres_audit_rate", rate(started), "/s", None);
    Ok(())
}

/// How long a busy client waits for each decision, over TCP, while its node gets this signal.
fn failover([first, second]: [&Site; 2], signal: &str) -> Result<Vec<Duration>> {
    let ((lost, lost_url), (_kept, kept_url)) = (Listening::on(first)?, Listening::on(second)?);
    let http = Http::remote(&format!("{lost_url},{kept_url}"), None)?;
    let client = Client::new(first.home.credential(&Name::AGENT)?, Arc::new(http));
    let send = format!("sleep 0.2; kill -{signal} {}", lost.0.id());
    let mut sender = Command::new("sh").args(["-c", &send]).spawn()?;
    let (begun, mut times) = (Instant::now(), vec![]);
    while begun.elapsed() < Duration::from_millis(600) {
        let started = Instant::now();
        let answer = client.act(&Act::new(Action::new("sh", vec![Effect::exec(["ls"])])))?;
        ensure!(answer.result == AnswerKind::Allow, "{}", answer.reason);
        times.push(started.elapsed());
    }
    ensure!(sender.wait()?.success());
    Ok(times)
}

impl Server {
    pub fn with_site() -> Result<(Self, Site)> {
        let server = Self(TempDir::new_in("/var/tmp")?);
        let site = Site::on(&Storage::postgres(&server.script("start")?, None)?)?;
        Ok((server, site))
    }

    fn script(&self, command: &str) -> Result<String> {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/postgres");
        let output = Command::new(script)
            .arg(command)
            .arg(self.0.path())
            .stderr(Stdio::inherit())
            .output()?;
        ensure!(
            output.status.success(),
            "scripts/postgres {command} failed; is PostgreSQL installed?"
        );
        Ok(String::from_utf8(output.stdout)?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.script("stop");
    }
}

impl Listening {
    fn on(site: &Site) -> Result<(Self, String)> {
        let mut serve = Command::new(crate::site::program()?);
        serve
            .args(["serve", "--json", "--listen", "127.0.0.1:0"])
            .env("PARAPH_HOME", site.home.path());
        let mut node = Self(serve.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?);
        let line = BufReader::new(node.0.stdout.as_mut().context("no pipe")?).lines().next();
        let said: serde_json::Value = serde_json::from_str(&line.context("it did not start")??)?;
        let url = said.get("url").and_then(|url| url.as_str()).context("it gave no URL")?;
        Ok((node, url.to_owned()))
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
