//! A restart and a proof, on a log of the size that the peers are timed at.

use std::time::Instant;

use anyhow::{Result, ensure};
use paraph::{EntryId, Query};
use rand::prelude::*;

use crate::load::Load;
use crate::site::Site;
use crate::workload::Workload;
use crate::{Report, micros, quantile};

const ENTRIES: u64 = 100_000;

pub fn time(report: &Report) -> Result<()> {
    let site = Site::new()?;
    let requests = Workload::new(&site)?.sign(ENTRIES as usize)?;
    Load::run(&site, requests, 256)?;

    let restart = |_| {
        site.stop()?;
        let started = Instant::now();
        ensure!(site.owner.status()?.0.size >= ENTRIES);
        Ok(started.elapsed())
    };
    let mut restarts = (0..7).map(restart).collect::<Result<Vec<_>>>()?;
    report.figure("start_at_100000", quantile(&mut restarts, 0.5).as_secs_f64(), "s", None);

    // Through the socket, as the peer's is, and with the query signed on the clock.
    let mut random = StdRng::seed_from_u64(1);
    let prove = |_| {
        let (entry, started) = (EntryId(random.random_range(0..ENTRIES)), Instant::now());
        ensure!(!site.owner.query::<String>(Query::Proof { entry })?.is_empty());
        Ok(started.elapsed())
    };
    let mut proofs = (0..2000).map(prove).collect::<Result<Vec<_>>>()?;
    report.figure("proof_at_100000", micros(quantile(&mut proofs, 0.5)), "µs", None);
    Ok(())
}
