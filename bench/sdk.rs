//! The Rust half of sdk.py, which takes turns with it.
//!
//! usage: paraph-bench-sdk HOME POLICY. Each line of input is a workload and a count, and is
//! answered with that many times, in microseconds.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use anyhow::{Result, bail};
use paraph::{
    Answer, Body, Call, Client, ClientError, Credential, Genesis, Identity, Kind, Name, Paraph,
    Request, SecretKey, Terms,
};
use paraph_client::{Reply, Transport};
use paraph_kernel::{Kernel, LogKey, MemoryStore, Parts};
use serde_json::json;

/// A kernel in memory that notes how long it took over its last request.
struct Timed {
    kernel: Kernel,
    nanos: AtomicU64,
}

fn main() -> Result<()> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let [home, policy] = words.as_slice() else { bail!("bench/sdk.py runs this") };
    let agent = |paraph: Paraph| paraph.apply_policy(policy).and_then(|_| paraph.identity("agent"));
    let (durable, in_memory) = (agent(Paraph::open(home)?)?, agent(Paraph::in_memory()?)?);
    let (timed, deep) = at_depth_four(policy)?;
    let call = Call::from("call:files/read");
    for line in std::io::stdin().lines() {
        let line = line?;
        let (workload, count) = line.split_once(' ').unwrap_or_default();
        let time = |_| {
            let (started, args) = (Instant::now(), json!({"path": "/data/a", "limit": 40}));
            if workload == "decide" {
                drop(deep.ask(&call, paraph::arguments(&args)?)?);
                return Ok(timed.nanos.load(Ordering::Relaxed) as f64 / 1e3);
            }
            let agent = if workload == "durable" { &durable } else { &in_memory };
            agent.guard(call.clone(), args, |_| Ok::<_, Infallible>("text"))??;
            anyhow::Ok(started.elapsed().as_secs_f64() * 1e6)
        };
        println!("{}", json!((0..count.parse::<u32>()?).map(time).collect::<Result<Vec<_>>>()?));
    }
    Ok(())
}

/// Each of the four delegations has a policy, a budget and an end of its own.
fn at_depth_four(policy: &str) -> Result<(Arc<Timed>, Identity)> {
    let owner_key = SecretKey::random();
    let key = LogKey::random(&owner_key.public());
    let genesis =
        Body::Genesis(Genesis { log_key: key.secret.public(), reader: None, previous: None });
    let kernel = Kernel::open(Parts::new(key, MemoryStore::default()))?;
    let owner = Credential::new(Name::OWNER, Kind::Human, kernel.key().clone(), owner_key, None)?;
    let timed = Arc::new(Timed { kernel, nanos: 0.into() });
    let mut holder = Identity::from(Client::new(owner, timed.clone()));
    holder.carry_out(&genesis)?;
    holder.apply_policy(Name::DEFAULT, policy)?;
    for depth in (0..4).rev() {
        let terms = Terms::default().policy(policy)?.budget("energy=1000000000")?;
        let terms = terms.ttl(std::time::Duration::from_secs(3600)).depth(depth);
        holder = holder.sub_agent("link", terms)?;
    }
    Ok((timed, holder))
}

impl Transport for Timed {
    fn submit(&self, request: Request) -> Result<Reply<Answer>, ClientError> {
        let started = Instant::now();
        let result = self.kernel.submit(request);
        self.nanos.store(started.elapsed().as_nanos() as u64, Ordering::Relaxed);
        Ok(Reply::new(self.kernel.now(), result))
    }

    fn query(&self, request: Request) -> Result<Reply<Vec<u8>>, ClientError> {
        let result = self.kernel.query(request);
        Ok(Reply::new(self.kernel.now(), result))
    }

    fn is_private(&self) -> bool {
        true
    }
}
