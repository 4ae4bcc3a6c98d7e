//! Seeded random walks through every operation, with failed commits, clock jumps and restarts.

use std::collections::BTreeSet;

use paraph_core::*;
use rand::prelude::*;

use crate::rig::*;

const FUNDED: u64 = 6000;

#[test]
fn any_history_conserves_its_budget_spends_each_grant_once_and_passes_its_audit() {
    let (mut redeemed_in_all, mut denied_in_all) = (0, 0);
    for seed in 0..12 {
        let (mut rig, mut random) = (Rig::new(), StdRng::seed_from_u64(seed));
        let budget = limits(&[&format!("energy={FUNDED}")]);
        rig.done(
            &rig.owner,
            Body::SetScope(SetScope {
                name: Name::DEFAULT,
                budget,
                unlimited: vec![],
                denials_a_minute: Some(20),
            }),
        );
        let mut agents = vec![(rig.agent.clone(), rig.delegation)];
        let (mut asked, mut redeemed) = (vec![], BTreeSet::new());
        for _ in 0..300 {
            let (signer, body) = step(&mut rig, &mut random, &mut agents, &asked);
            if random.random_ratio(1, 40) {
                *rig.trouble.lock() =
                    *[Trouble::Fails, Trouble::LosesItsAnswer].choose(&mut random).unwrap();
            }
            let answer = rig.submit(rig.sign(&signer, &body));
            *rig.trouble.lock() = Trouble::None;
            if let Ok(Answer { result, entry: Some(entry), .. }) = answer {
                assert!(
                    result != AnswerKind::Allow || redeemed.insert(entry),
                    "seed {seed}: entry {entry} was allowed twice"
                );
                asked.extend(body.action().map(|action| (entry, signer, action.clone())));
            }
            let parts = rig.balance(&rig.owner, "energy").map(|part| part.parse::<u64>().unwrap());
            assert_eq!(parts.iter().sum::<u64>(), FUNDED, "seed {seed}: {parts:?}");
        }
        rig.clock.pass(seconds(86_400));
        assert_eq!(rig.balance(&rig.owner, "energy")[1], "0", "seed {seed}");
        let report = rig.audit().unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        for entry in (0..report.entries).step_by(3) {
            rig.receipt(EntryId(entry))
                .verify(rig.kernel().key())
                .unwrap_or_else(|error| panic!("seed {seed}, receipt {entry}: {error}"));
        }
        (redeemed_in_all, denied_in_all) =
            (redeemed_in_all + redeemed.len(), denied_in_all + report.denied);
    }
    assert!(
        redeemed_in_all > 200 && denied_in_all > 200,
        "the walks went nowhere: {redeemed_in_all}, {denied_in_all}"
    );
}

fn step(
    rig: &mut Rig,
    random: &mut StdRng,
    agents: &mut Vec<(Signer, Digest)>,
    asked: &[(EntryId, Signer, Action)],
) -> (Signer, Body) {
    match random.random_range(0..30) {
        0 => rig.restart(),
        1 => rig.clock.pass(seconds(random.random_range(0..400))),
        2 => rig.clock.set_back(seconds(random.random_range(0..400))),
        _ => {}
    }
    let (agent, link) = agents.iter().rev().take(4).choose(random).unwrap().clone();
    let human = [&rig.owner, &rig.owner, &rig.editor, &rig.treasurer]
        .choose(random)
        .copied()
        .unwrap()
        .clone();
    match (random.random_range(0..40), asked.iter().rev().take(5).choose(random).cloned()) {
        (0..8, Some((entry, ..))) => {
            let waive = random
                .random_ratio(1, 8)
                .then(|| Waive { pattern: "exec:*".into(), ttl: seconds(100) });
            (human, Body::Approve(Approve { waive, ..rig.approval(entry) }))
        }
        (8, Some((hold, ..))) => {
            (human, Body::Reject(Reject { hold, action: rig.approval(hold).action, note: None }))
        }
        (9..13, Some((grant, _, action))) => (
            rig.hub.clone(),
            Body::Redeem(Redeem { salt: Salt::random(), refusal: None, grant, action }),
        ),
        (13..17, Some((_, signer, action))) => (signer, Body::Act(Act::new(action))),
        (17..20, Some((entry, signer, action))) => (
            if action.executor.is_some() { rig.hub.clone() } else { signer },
            Body::Report(Report { entry, outcome: Outcome::default() }),
        ),
        (20, _) => (human, Body::Revoke(Revoke::Id(link))),
        (21, _) => (human, Body::Freeze(Named { name: agent.identity })),
        (22, _) => (human, Body::Unfreeze(Named { name: agent.identity })),
        (23, _) => (agent, Body::Record(Record::new(RecordKind::Note, "note"))),
        (24..27, _) => {
            let (issuer, parent) =
                if random.random() { (rig.owner.clone(), None) } else { (agent, Some(link)) };
            let mut fresh = rig.signer("sub");
            fresh.identity = fresh.key.public().fresh_name("sub").unwrap();
            let (until, depth) = (
                Some(rig.now() + seconds(1500)),
                if parent.is_none() { 2 } else { random.random_range(0..2) },
            );
            let terms = Delegate {
                key: Some(fresh.key.public()),
                parent,
                until,
                depth,
                budget: limits(&["energy=500"]),
                ..Delegate::to(fresh.identity.clone())
            };
            let offer = rig.sign(&issuer, &Body::Delegate(terms));
            agents.push((fresh.clone(), offer.header.id(&rig.key.origin)));
            rig.submit(offer).ok();
            (fresh, Body::Act(Act::new(command("ls"))))
        }
        _ => {
            let words =
                ["ls", "git push", "git push --force", "deploy", "shred"].choose(random).unwrap();
            let key =
                random.random_ratio(1, 4).then(|| format!("key {}", random.random_range(0..4)));
            (
                agent,
                Body::Act(Act {
                    key,
                    ..Act::new(if random.random() { command(words) } else { on_hub(words) })
                }),
            )
        }
    }
}
