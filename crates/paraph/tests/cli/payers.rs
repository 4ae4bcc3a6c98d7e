//! Agents that pay a dollar at a time from one budget while things fail, and what must hold after.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use paraph::{Act, Action, AnswerKind, Client, Effect, EntryId, Home, Http, Json, Name};
use parking_lot::Mutex;

use crate::world::{World, eventually};

const POLICY: &str = r#"
[[rule]]
allow = ["call:pay"]
[[charge]]
on = ["call:pay"]
unit = "usd"
amount = "amount"
"#;
const FUNDED: u64 = 100_000_000;

#[derive(Default)]
pub struct Payers {
    asked: AtomicU64,
    /// The entry that each payment was told it had, by the payment's number.
    allowed: Mutex<BTreeMap<u64, EntryId>>,
    stop: AtomicBool,
}

/// How many rounds a test of faults makes: few, unless this variable asks for more.
pub fn rounds(usual: usize) -> usize {
    std::env::var("PARAPH_TEST_ROUNDS").map_or(usual, |rounds| rounds.parse().unwrap())
}

impl Payers {
    pub fn fund(world: &World) {
        world.run_with("policy apply -", POLICY).ok();
        world.run("scope set default --budget energy=1000000000000").ok();
        world.run(&format!("delegate --to agent --budget usd={FUNDED}")).ok();
        world.run("stop").ok();
    }

    /// They pay, one on each line, for as long as `trouble` goes on.
    pub fn during(world: &World, lines: Vec<Http>, trouble: impl FnOnce(&Self)) -> Self {
        let (payers, home) = (Self::default(), Home::at(&world.home).unwrap());
        thread::scope(|scope| {
            for line in lines {
                let client = Client::new(home.credential(&Name::AGENT).unwrap(), Arc::new(line));
                let payers = &payers;
                scope.spawn(move || {
                    while !payers.stop.load(SeqCst) {
                        payers.pay(&client)
                    }
                });
            }
            let ended = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| trouble(&payers)));
            payers.stop.store(true, SeqCst);
            ended.unwrap();
        });
        payers
    }

    /// Returns once so many more payments have been allowed.
    #[track_caller]
    pub fn go_on(&self, count: usize) {
        let before = self.allowed.lock().len();
        eventually(|| (self.allowed.lock().len() >= before + count).then_some(()));
    }

    /// No acknowledged payment is lost, none is in the log twice, and each was charged once.
    pub fn check(self, world: &World) {
        let (mut logged, home) = (BTreeMap::new(), Home::at(&world.home).unwrap());
        let owner = paraph::Paraph::open(home.path()).unwrap().identity("owner").unwrap();
        let mut filter = paraph::Filter { op: Some(paraph::Op::Act), ..Default::default() };
        loop {
            let page: paraph::Page = owner.query(paraph::Query::Log(filter.clone())).unwrap();
            for entry in page.entries.iter().map(|stored| stored.read().unwrap()) {
                assert_eq!(entry.leaf.decision(), Some(paraph::Decision::Allow));
                let number: u64 = entry.action().unwrap().tool.parse().unwrap();
                assert_eq!(
                    logged.insert(number, entry.id()),
                    None,
                    "payment {number} was made twice"
                );
            }
            filter.from = page.next;
            if page.next.is_none() {
                break;
            }
        }
        let allowed = self.allowed.into_inner();
        assert!(allowed.iter().all(|(number, entry)| logged.get(number) == Some(entry)));
        let budget = world.run("budget --json --as agent").ok().json();
        let paid = logged.len() as u64;
        assert_eq!([&budget["usd"]["spent"], &budget["usd"]["available"]], [paid, FUNDED - paid]);
        world.run("audit").ok();
        println!("{} payments acknowledged, {paid} in the log", allowed.len());
    }

    fn pay(&self, client: &Client) {
        let number = self.asked.fetch_add(1, SeqCst);
        let action = Action {
            args: Json::object([("amount", "1".parse().unwrap())]),
            ..Action::new(&number.to_string(), vec![Effect::Call("pay".into())])
        };
        match client.act(&Act::new(action)) {
            Ok(answer) => {
                assert_eq!(answer.result, AnswerKind::Allow, "{answer:?}");
                self.allowed.lock().insert(number, answer.entry.unwrap());
            }
            Err(_) => thread::sleep(std::time::Duration::from_millis(5)),
        }
    }
}
