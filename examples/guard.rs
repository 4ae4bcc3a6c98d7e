//! From Rust: a sub-agent with a budget, a hold and its approval, a mission, and a revocation.
//!
//! Run it with `cargo run --example guard`.

use paraph::{Error, Name, Paraph, Stopped, Terms};
use serde::Serialize;

const POLICY: &str = r#"
[[rule]]
allow = ["call:billing/refund"]

[[rule]]
hold = ["call:billing/refund"]
when = { amount = { min = 101 } }

[[charge]]
on = ["call:billing/refund"]
unit = "usd"
amount = "amount"
"#;

#[derive(Serialize)]
struct Refund {
    order: &'static str,
    amount: u32,
}

fn send(Refund { order, amount }: Refund) -> std::io::Result<String> {
    Ok(format!("refunded {amount} for {order}"))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let paraph = Paraph::in_memory()?;
    paraph.apply_policy(POLICY)?;
    let owner = paraph.identity(Name::OWNER)?;
    let clerk = owner.sub_agent("clerk", Terms::default().budget("usd=500/day")?)?;

    let mission = clerk.mission("Work through today's refunds", None)?;
    let refund =
        |order, amount| mission.guard("call:billing/refund", Refund { order, amount }, send);
    println!("{}", refund("A-1", 40)??);
    if let Err(Error::Stopped(Stopped::Held { entry, reason })) = refund("A-2", 400) {
        println!("{reason}");
        owner.approve(&owner.hold(entry)?, None, None)?;
        println!("{}", refund("A-2", 400)??);
    }
    println!("the mission is {}", mission.finish()?);

    owner.revoke(&clerk)?;
    if let Err(refusal) =
        clerk.guard("call:billing/refund", Refund { order: "A-3", amount: 1 }, send)
    {
        println!("{refusal}");
    }
    println!("{} entries pass the audit", paraph.audit(&[])?.entries);
    Ok(())
}
