//! Clients with several URLs, while nodes fail in every way.

use serde_json::json;

use crate::daemon::Served;
use crate::relay::{Relay, Trouble};
use crate::world::{Ran, eventually};

const TROUBLES: [Trouble; 5] = [
    Trouble::Cuts,
    Trouble::Hangs,
    Trouble::DropsAnswer,
    Trouble::KeepsAnswer,
    Trouble::Unavailable,
];

impl Served {
    /// The option for a node in this trouble and then a sound one. No client has used it before.
    pub fn behind(&self, trouble: Trouble) -> String {
        format!("--url {},{}", Relay::new(&self.url, trouble).url, self.url)
    }
}

#[test]
fn an_action_is_decided_and_charged_once_however_its_node_fails() {
    let served = Served::new("");
    let world = &served.world;
    for (before, trouble) in TROUBLES.into_iter().enumerate() {
        let allowed = world.run(&format!("act --json {} read:./a", served.behind(trouble))).ok();
        assert_eq!(allowed.json()["decision"], "allow");
        assert_eq!(served.entries("act"), before + 1, "{trouble:?}");
        let budget = world.run("budget --json --as agent").ok().json();
        assert_eq!(budget["energy"]["spent"], json!(before + 1));
        world.run(&format!("report {} --exit 0", allowed.entry())).ok();
    }
    world.run("audit").ok();
}

#[test]
fn every_kind_of_lost_answer_is_found_out() {
    let served = Served::new("");
    let world = &served.world;
    let lossy =
        |words: &str| world.run(&format!("{words} {}", served.behind(Trouble::DropsAnswer)));
    lossy("act read:~/.ssh/id_rsa").exits(3).says("denied by");
    let hold = lossy("act --json 'exec:git push'").exits(4).entry();
    assert_eq!(lossy("act --json 'exec:git push'").exits(4).entry(), hold);
    world.run(&format!("approve {hold} --yes")).ok();
    assert_eq!(lossy("act --json 'exec:git push'").ok().entry(), hold);
    lossy(&format!("report {hold} --exit 0")).ok();
    lossy("act --key once read:./a").ok();
    lossy("act --key once read:./a").exits(3);
    lossy("status").ok();
    assert_eq!((served.entries("act"), served.entries("report")), (4, 1));

    // These two end the key that signs them.
    lossy("id rotate agent").ok();
    let invite = world.run("id invite ci --kind agent").ok().stdout;
    lossy(&format!("id join {invite}")).ok();
    world.run("act read:./a").ok();
    world.run("status --as ci").ok();
    world.run("audit").ok();
}

#[test]
fn a_guarded_call_runs_once_when_its_answers_are_lost() {
    let served = Served::new("");
    served.world.run_with("policy apply -", "[[rule]]\nallow = ['call:*/*']").ok();
    let lossy = Relay::new(&served.url, Trouble::DropsAnswer);
    let urls = format!("{},{}", lossy.url, served.url);
    let agent = paraph::Paraph::connect(&urls, &served.world.home).unwrap().identity("agent");
    let (agent, runs) = (agent.unwrap(), std::cell::Cell::new(0));
    let run = |()| Ok::<_, String>(runs.replace(runs.get() + 1));
    assert_eq!(agent.guard("call:billing/refund", (), run).unwrap(), Ok(0));
    assert_eq!((runs.get(), lossy.heard(), served.entries("act")), (1, 1, 1));
}

#[test]
fn a_client_that_lost_no_answer_never_acts_on_a_duplicate() {
    let served = Served::new("");
    let replaying = Relay::new(&served.url, Trouble::Replays);
    let words = format!("act --url {},{} read:./a", replaying.url, served.url);
    served.world.run(&words).exits(1).says("is in the log as entry");
    assert_eq!(served.entries("act"), 1);
}

#[test]
fn an_allow_is_believed_only_if_the_log_key_signed_it_for_that_request() {
    let served = Served::new("");
    let [forging, echoing] =
        [Trouble::Forges, Trouble::Echoes].map(|it| Relay::new(&served.url, it).url);
    let act = |url: &str, effect: &str| served.world.run(&format!("act --url {url} {effect}"));
    act(&forging, "read:~/.ssh/id_rsa").exits(1).says("the log key has not signed");
    act(&echoing, "read:./a").ok();
    act(&echoing, "read:./a").exits(1).says("the log key has not signed");
}

#[test]
fn a_waiter_is_released_through_another_node() {
    let served = Served::new("");
    let world = &served.world;
    for trouble in [Trouble::Cuts, Trouble::Hangs, Trouble::Unavailable] {
        let first = Relay::new(&served.url, Trouble::None);
        let urls = format!("{},{}", first.url, served.url);
        let waiter = world.spawn(&format!("act --json --wait 1m --url {urls} 'exec:git push'"));
        // It has asked, read the hold's story, and waits.
        eventually(|| (first.heard() >= 3).then_some(()));
        first.set(trouble);
        let hold = world.hold();
        world.run(&format!("approve {hold} --yes")).ok();
        assert_eq!(Ran::wait(waiter).ok().entry(), hold);
    }
    assert_eq!(served.entries("act"), 6);
}

#[test]
fn the_next_process_does_not_wait_for_a_node_that_hung() {
    let served = Served::new("");
    let hung = Relay::new(&served.url, Trouble::Hangs);
    for _ in 0..3 {
        let mut act = served.world.command("act read:./a");
        Ran::of(act.env("PARAPH_URL", format!("{}, {}", hung.url, served.url))).ok();
    }
    assert_eq!(hung.heard(), 1);
}

#[test]
fn a_query_that_is_slow_on_every_node_is_still_answered() {
    let served = Served::new("");
    // Each passes a refusal on at once, as a node does that finds a query heard already.
    let [first, second] = [(); 2].map(|()| Relay::new(&served.url, Trouble::Slow).url);
    served.world.run(&format!("status --url {first},{second}")).ok();
}

#[test]
fn with_every_node_away_the_error_names_the_cause() {
    let served = Served::new("");
    let [away, cut] =
        [Trouble::Unavailable, Trouble::Cuts].map(|it| Relay::new(&served.url, it).url);
    let act = |urls: &str| served.world.run(&format!("act --url {urls} read:./a")).exits(1);
    act(&format!("{cut},{away}")).says("the database is away");
    served.world.run(&format!("status --url {away}")).exits(1).says("the database is away");
    act(&format!("{cut},{cut}")).says("cannot reach the kernel at http://127.0.0.1");
    assert_eq!(served.entries("act"), 1);
}
