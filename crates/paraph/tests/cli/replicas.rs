//! Replicas of an agent, enrolled through one invite.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use paraph::{
    Act, Action, AnswerKind, Body, Client, Credential, Delegate, Digest, Effect, Http, Name, Named,
    Replicas, Revoke, SecretKey, Time,
};

use crate::daemon::Served;
use crate::relay::Trouble;
use crate::world::{Ran, World};

/// Its text and its id.
fn invite(served: &Served, options: &str) -> (String, String) {
    let words = format!("id invite worker --json --url {} {options}", served.url);
    let made = served.world.run(&words).ok().json();
    let text = |name: &str| made[name].as_str().unwrap().to_owned();
    (text("invite"), text("id"))
}

fn replica(invite: &str) -> World {
    let world = World::new();
    world.run(&format!("id join {invite}")).ok();
    world
}

#[test]
fn a_replica_takes_up_the_next_invite_once_its_own_has_ended() {
    let served = Served::new("");
    let [(first, id), (next, _)] = [(); 2].map(|()| invite(&served, "--uses 1"));
    let world = replica(&first);
    let name =
        |invite: &str| world.run(&format!("id join --json {invite}")).ok().json()["name"].clone();
    let before = name(&first);
    assert_eq!(name(&next), before);
    served.world.run(&format!("revoke {id}")).ok();
    assert_ne!(name(&next), before);
    world.run("act read:./a").ok();
}

#[test]
fn racing_replicas_get_only_the_places_there_are_and_share_one_budget() {
    let served = Served::new("");
    served.world.write("worker.toml", "[[rule]]\nallow = ['read:./**']");
    let (invite, id) = invite(&served, "--uses 3 --budget energy=4 --policy worker.toml");
    let worlds = [(); 6].map(|()| World::new());
    let racers = worlds.each_ref().map(|world| world.spawn(&format!("id join --json {invite}")));
    let (joined, refused): (Vec<_>, Vec<_>) =
        worlds.iter().zip(racers.map(Ran::wait)).partition(|(_, ran)| ran.status == 0);
    let names: BTreeSet<_> = joined.iter().map(|(_, ran)| ran.json()["name"].to_string()).collect();
    assert_eq!(names.len(), 3);
    for (world, ran) in refused {
        ran.exits(3).says("no uses left");
        assert!(!world.home.join("keys/worker.key").exists());
    }

    let (first, enrolled) = &joined[0];
    assert_eq!(first.run(&format!("id join --json {invite}")).ok().json(), enrolled.json());
    first.run("act write:./a").exits(3);
    first.run("delegate --to helper --fresh").exits(3).says("passed on 0 more");
    for (world, _) in joined.iter().chain(&joined[..1]) {
        world.run("act read:./a").ok();
    }
    joined[1].0.run("act read:./a").exits(3).says("over the budget");
    served.world.run(&format!("revoke {id}")).ok();
    first.run("act read:./a").exits(3).says("revoked");
    first.run(&format!("id join {invite}")).exits(3).says("revoked");
    served.world.run("audit").ok();
}

#[test]
fn an_invite_can_end_while_its_replicas_go_on() {
    let served = Served::new("");
    let (open, id) = invite(&served, "--uses 5 --depth 1");
    let joined = replica(&open);
    served.world.run("delegations").ok().says("an invite for 4 more replicas");
    joined.run(&format!("revoke {id} --keep-replicas")).exits(3);
    served.world.run(&format!("revoke {id} --keep-replicas")).ok();
    World::new().run(&format!("id join {open}")).exits(3).says("no uses left");
    let entry = joined.run("act --json read:./a").ok().entry();
    let receipt = joined.run(&format!("receipt {entry}")).ok().stdout;
    World::new().run_with(&format!("verify - --key {}", served.world.key()), receipt).ok();
    joined.run("delegate --to helper --fresh").ok();

    let (expired, _) = invite(&served, "--uses 5 --ttl 0s");
    World::new().run(&format!("id join {expired}")).exits(3).says("expired");
    let (revoked, id) = invite(&served, "--uses 5");
    served.world.run(&format!("revoke {id}")).ok();
    World::new().run(&format!("id join {revoked}")).exits(3).says("revoked");
    served.world.run("id invite worker --uses 2 --kind human").exits(2);
    served.world.run("id invite worker --kind agent --budget usd=1").exits(2);
    served.world.run("audit").ok();
}

#[test]
fn a_join_whose_answer_is_lost_takes_one_place() {
    let served = Served::new("");
    let ((invite, _), lossy) = (invite(&served, "--uses 2"), World::new());
    lossy.run(&format!("id join {invite} {}", served.behind(Trouble::DropsAnswer))).ok();
    lossy.run("act read:./a").ok();
    replica(&invite);
}

#[test]
fn the_invites_own_key_can_do_nothing_else() {
    let served = Served::new("");
    let (invite, id) = invite(&served, "--uses 5 --depth 1");
    let joined = World::new().run(&format!("id join --json {invite}")).ok().json();
    let sibling: Name = joined["name"].as_str().unwrap().parse().unwrap();
    let file = BASE64_URL_SAFE_NO_PAD.decode(invite.rsplit('.').next().unwrap()).unwrap();
    let key = Credential::parse(str::from_utf8(&file).unwrap()).unwrap();
    let client = Client::new(key, Arc::new(Http::remote(&served.url, None).unwrap()));

    let id: Digest = id.parse().unwrap();
    let below = |to| Delegate { parent: Some(id), ..Delegate::to(to) };
    let fresh = |label| {
        let key = SecretKey::random().public();
        Delegate { key: Some(key), ..below(key.fresh_name(label).unwrap()) }
    };
    let action = Action::new("sh", vec![Effect::exec(["ls"])]);
    let more = Some(Replicas { uses: 99, until: Time(client.now().0 + 60_000) });
    for body in [
        Body::Act(Act::new(action.clone())),
        Body::Revoke(Revoke::Id(id)),
        Body::Freeze(Named { name: sibling.clone() }),
        Body::Delegate(below(sibling)),
        Body::Delegate(below(Name::AGENT)),
        Body::Delegate(fresh("admin")),
        Body::Delegate(Delegate { replicas: more, depth: 1, ..fresh("worker") }),
    ] {
        let answer = client.write(&body).unwrap();
        assert!(
            answer.result == AnswerKind::Deny && answer.reason.contains("only enrol"),
            "{answer:?}"
        );
    }
    assert!(client.log(Default::default()).next().unwrap().unwrap_err().is_denial());
    assert!(client.check(action, Default::default()).unwrap().reason.contains("only enrol"));
    client.delegate(fresh("worker")).unwrap();
    served.world.run("audit").ok();
}
