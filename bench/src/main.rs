//! Times the real daemon through its socket, and audits the log that this leaves.
//!
//! It runs the `paraph` that lies beside it, in a scratch home. docs/performance.md has the method.

mod console;
mod floor;
mod load;
mod peer_size;
mod postgres;
mod site;
mod sizes;
mod workload;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use paraph_kernel::SqliteStore;
use paraph_tlog::{Tree, leaf_hash};
use rand::prelude::*;

use crate::floor::Floor;
use crate::load::Load;
use crate::site::Site;
use crate::workload::Workload;

const ROUNDS: usize = 5;

/// What measures some figures, and their names.
type Group = (fn(&Report) -> Result<()>, &'static [&'static str]);

const GROUPS: &[Group] = &[
    (peer_size::time, &["start_at_100000", "proof_at_100000"]),
    (postgres::time, postgres::NAMES),
    (sizes::on_sqlite, &["sizes", "sizes_10_million"]),
    (sizes::on_postgres, &["postgres_sizes"]),
    (sizes::console, &["console_10_million"]),
    (latency, &["latency", "floor", "latency_over_floor"]),
    (throughput, &["throughput", "throughput_p99"]),
    (throughput_of_few, &["throughput_16_clients"]),
    (
        large_log,
        &[
            "start",
            "idle_rss_mib",
            "bytes_per_action",
            "audit_rate",
            "proof",
            "console_page",
            "console_release",
        ],
    ),
];

struct Report {
    json: bool,
    /// Empty for all.
    wanted: Vec<String>,
}

fn main() -> Result<()> {
    let (flags, wanted): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|word| word == "--json");
    for name in &wanted {
        let is_known = GROUPS.iter().any(|(_, names)| names.contains(&name.as_str()));
        ensure!(is_known, "there is no benchmark named {name}; docs/performance.md lists them");
    }
    let report = Report { json: !flags.is_empty(), wanted };
    GROUPS
        .iter()
        .filter(|(_, names)| names.iter().any(|name| report.wants(name)))
        .try_for_each(|(run, _)| run(&report))
}

/// The floor and the daemon take turns, so that both see the same machine.
fn latency(report: &Report) -> Result<()> {
    let site = Site::new()?;
    let (mut workload, floor) = (Workload::new(&site)?, Floor::new(site.folder())?);
    let (mut ours, mut floors) = (vec![], vec![]);
    for round in 0..=20 {
        let (times, load) = (floor.time(500)?, Load::run(&site, workload.sign(500)?, 1)?);
        // The first round lets both write-ahead logs reach their size.
        if round > 0 {
            floors.extend(times);
            ours.extend(load.times);
        }
    }
    site.audit()?;
    let (ours, floor) = (micros(quantile(&mut ours, 0.5)), micros(quantile(&mut floors, 0.5)));
    report.figure("latency", ours, "µs", None);
    report.figure("floor", floor, "µs", None);
    report.figure("latency_over_floor", ours / floor, "x", Some(1.5));
    Ok(())
}

fn throughput(report: &Report) -> Result<()> {
    let mut load = median_load(256, 50_000)?;
    report.figure("throughput", load.rate(), "/s", Some(25_000.0));
    let slow = micros(quantile(&mut load.times, 0.99)) / 1000.0;
    report.figure("throughput_p99", slow, "ms", Some(25.0));
    Ok(())
}

fn throughput_of_few(report: &Report) -> Result<()> {
    report.figure("throughput_16_clients", median_load(16, 20_000)?.rate(), "/s", None);
    Ok(())
}

fn median_load(clients: usize, requests: usize) -> Result<Load> {
    let site = Site::new()?;
    let mut workload = Workload::new(&site)?;
    let load = Load::median(|| Load::run(&site, workload.sign(requests)?, clients))?;
    site.audit().map(|_| load)
}

/// A million entries, as fast as they can be written.
fn large_log(report: &Report) -> Result<()> {
    let site = Site::new()?;
    let mut workload = Workload::new(&site)?;
    for _ in 0..20 {
        Load::run(&site, workload.sign(50_000)?, 256)?;
    }
    site.stop()?;
    let started = Instant::now();
    let (status, _) = site.owner.status()?;
    report.figure("start", started.elapsed().as_secs_f64(), "s", Some(2.0));
    report.figure(
        "bytes_per_action",
        site.home.database().metadata()?.len() as f64 / status.size as f64,
        "bytes",
        Some(900.0),
    );

    let started = Instant::now();
    let audited = site.audit()?;
    report.figure(
        "audit_rate",
        audited as f64 / started.elapsed().as_secs_f64(),
        "/s",
        Some(80_000.0),
    );
    report.figure("proof", micros(proof_time(&site, status.size)?), "µs", Some(100.0));

    if report.wants("idle_rss_mib") {
        // At rest means once the nonces of the last requests have left their window.
        std::thread::sleep(Duration::from_secs(72).saturating_sub(started.elapsed()));
        let memory = sizes::mebibytes(status.pid, "VmRSS:").unwrap_or(f64::NAN);
        report.figure("idle_rss_mib", memory, "MiB", Some(64.0));
    }
    if report.wants("console_page") || report.wants("console_release") {
        console::time(&site, status.size, report)?;
    }
    Ok(())
}

/// The median for an entry picked at random, with its neighbours read from the database.
fn proof_time(site: &Site, size: u64) -> Result<Duration> {
    let (store, mut tree) = (SqliteStore::snapshot(&site.home.database())?, Tree::default());
    let hashes = |chunk: Vec<paraph::Stored>| {
        chunk.iter().map(|stored| leaf_hash(stored.leaf.as_bytes())).collect()
    };
    paraph_audit::read_in_order(&store, 0..size, hashes, |_, hash| {
        tree.push(hash);
        anyhow::Ok(())
    })?;
    let (mut random, mut times) = (StdRng::seed_from_u64(1), vec![]);
    for _ in 0..2000 {
        let started = Instant::now();
        let proof = tree.prove_inclusion(random.random_range(0..size), size, &|range| {
            paraph_audit::leaf_hashes(&store, range)
        })?;
        times.push(started.elapsed());
        ensure!(!proof.is_empty());
    }
    Ok(quantile(&mut times, 0.5))
}

impl Report {
    fn wants(&self, name: &str) -> bool {
        self.wanted.is_empty() || self.wanted.iter().any(|wanted| wanted == name)
    }

    fn figure(&self, name: &str, value: f64, unit: &str, target: Option<f64>) {
        if self.json {
            println!(
                "{}",
                serde_json::json!({"name": name, "value": value, "unit": unit, "target": target})
            );
        } else {
            println!(
                "{name:<28} {value:>10.2} {unit:<6}{}",
                paraph::describe::clause(" target ", target)
            );
        }
    }
}

fn quantile(times: &mut [Duration], fraction: f64) -> Duration {
    times.sort_unstable();
    times.get((times.len() as f64 * fraction) as usize).copied().unwrap_or_default()
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}
