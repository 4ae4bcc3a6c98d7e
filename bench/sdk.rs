//! The Rust half of sdk.py, which takes turns with it.
//!
//! usage: paraph-bench-sdk HOME POLICY. Each line of input is a workload and a count, and is
//! answered with that many times, in microseconds.

use std::convert::Infallible;
use std::time::Instant;

use anyhow::{Result, bail};
use paraph::{Call, Paraph};
use serde_json::json;

fn main() -> Result<()> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let [home, policy] = words.as_slice() else { bail!("bench/sdk.py runs this") };
    let agent = |paraph: Paraph| paraph.apply_policy(policy).and_then(|_| paraph.identity("agent"));
    let (durable, in_memory) = (agent(Paraph::open(home)?)?, agent(Paraph::in_memory()?)?);
    let call = Call::from("call:files/read");
    for line in std::io::stdin().lines() {
        let line = line?;
        let (workload, count) = line.split_once(' ').unwrap_or_default();
        let time = |_| {
            let (started, args) = (Instant::now(), json!({"path": "/data/a", "limit": 40}));
            let agent = if workload == "durable" { &durable } else { &in_memory };
            agent.guard(call.clone(), args, |_| Ok::<_, Infallible>("text"))??;
            anyhow::Ok(started.elapsed().as_secs_f64() * 1e6)
        };
        println!("{}", json!((0..count.parse::<u32>()?).map(time).collect::<Result<Vec<_>>>()?));
    }
    Ok(())
}
