//! The keys behind the model's identities, and the random requests that they sign.

use std::collections::BTreeMap;

use paraph_core::*;
use rand::prelude::*;

use super::model::{HUB, HUMANS, Job, Model, OWNER, Step, Terms, Work};
use crate::rig::*;

pub struct Cast {
    /// By the model's numbers, each with the id of its delegation.
    pub signers: Vec<(Signer, Option<Digest>)>,
    /// Actions that have an entry: who asked, for what, and the digest of the request's body.
    pub asked: BTreeMap<u64, (usize, Job, Digest)>,
}

/// A request, and what the model is told of it.
#[derive(Clone, Debug)]
pub struct Sent {
    pub request: Request,
    pub who: usize,
    pub step: Step,
    /// Its signature does not fit it, or is not by this identity's key for this log.
    pub is_forged: bool,
}

impl Cast {
    pub fn new(rig: &Rig) -> Self {
        let first =
            [&rig.owner, &rig.editor, &rig.treasurer, &rig.hub].map(|it| (it.clone(), None));
        let agent = (rig.agent.clone(), Some(rig.delegation));
        Self { signers: first.into_iter().chain([agent]).collect(), asked: BTreeMap::new() }
    }

    /// Mostly something that could succeed, and often a near miss.
    pub fn improvise(&mut self, rig: &Rig, model: &Model, random: &mut StdRng) -> Sent {
        let anyone = *model.members.keys().choose(random).unwrap();
        let able =
            model.members.keys().rev().filter(|who| **who > HUB && model.has_authority(**who));
        let agent = able.take(5).choose(random).copied().unwrap_or(OWNER);
        let mut mostly = |usual| if random.random_ratio(1, 6) { anyone } else { usual };
        let (agent, hub, owner) = (mostly(agent), mostly(HUB), mostly(OWNER));
        let open = model.open.keys().rev().take(6).chain(self.asked.keys().rev().take(2));
        let recent = open.choose(random).and_then(|entry| Some((*entry, *self.asked.get(entry)?)));
        let running = model.running.iter().rev().take(20).choose(random);
        let key = random.random_ratio(1, 4).then(|| random.random_range(0..6));

        let (who, step) = match (random.random_range(0..100), recent, running) {
            (0..20, Some((hold, _)), _) => {
                let who = if random.random() { owner } else { random.random_range(0..HUMANS) };
                let (approves, names_it) = (random.random_ratio(9, 10), random.random_ratio(9, 10));
                (who, Step::Answer { hold, approves, names_it })
            }
            (20..33, Some((grant, (requester, asked, _))), _) => {
                let who = if asked.on_hub || random.random_ratio(1, 6) { hub } else { requester };
                (
                    who,
                    Step::Redeem {
                        grant,
                        job: if random.random_ratio(1, 6) { job(random) } else { asked },
                    },
                )
            }
            (33..43, Some((_, (requester, job, _))), _) => (requester, Step::Act { job, key }),
            (43..48, _, Some((entry, (who, _)))) => (*who, Step::Report { entry: *entry }),
            (48..51, Some((entry, (requester, ..))), _) => (requester, Step::Report { entry }),
            (51..57, ..) => {
                let terms = Terms {
                    until: random
                        .random::<bool>()
                        .then(|| model.now + random.random_range(1..3_000_000)),
                    depth: random.random_range(0..4),
                    limits: [2000, 60]
                        .map(|most| random.random::<bool>().then(|| random.random_range(1..most))),
                    denies_identify: random.random_ratio(1, 3),
                };
                let mut fresh = rig.signer("sub");
                fresh.identity = fresh.key.public().fresh_name("sub").unwrap();
                self.signers.push((fresh, None));
                let who = if random.random_ratio(1, 3) { OWNER } else { agent };
                (who, Step::Delegate { to: self.signers.len() - 1, terms })
            }
            (57..59, ..) if agent > HUB => (owner, Step::Revoke { holder: agent }),
            (59..61, ..) => {
                let target =
                    [agent, agent, HUB, random.random_range(0..HUMANS)][random.random_range(0..4)];
                (owner, Step::SetFrozen { target, frozen: true })
            }
            (61..66, ..) => {
                let frozen = model.members.iter().filter(|(_, member)| member.frozen);
                (
                    owner,
                    Step::SetFrozen {
                        target: frozen.choose(random).map_or(anyone, |it| *it.0),
                        frozen: false,
                    },
                )
            }
            _ => (agent, Step::Act { job: job(random), key }),
        };
        self.sign(rig, who, step, random)
    }

    fn sign(&mut self, rig: &Rig, who: usize, step: Step, random: &mut StdRng) -> Sent {
        let (mut signer, body) = (self.signers[who].0.clone(), self.body(who, &step, random));
        let flaw = random.random_range(0..150);
        match flaw {
            0 => signer.key = self.signers[(who + 1) % HUB].0.key.clone(),
            1 => signer.origin = paraph_kernel::LogKey::random(&signer.key.public()).origin,
            _ => {}
        }
        // Some clocks are wrong, a few by more than is forgiven.
        let skew =
            if random.random_ratio(1, 10) { random.random_range(-70_000..70_000) } else { 0 };
        let time = Time(rig.now().0.saturating_add_signed(skew));
        let mut request = signer.sign(&body, time, (who < HUMANS).then(|| rig.seen()));
        match flaw {
            2 => request.header.signature.0[random.random_range(0..64)] ^= 1,
            3 => request.body.push(b' '),
            4 => request.header.time.0 += 1,
            _ => {}
        }
        if let Step::Delegate { to, .. } = step {
            self.signers[to].1 = Some(request.header.id(&rig.key.origin));
        }
        Sent { request, who, step, is_forged: flaw < 5 }
    }

    fn body(&self, who: usize, step: &Step, random: &mut StdRng) -> Body {
        let named = |target: usize| self.signers[target].0.identity.clone();
        match *step {
            Step::Act { job, key } => Body::Act(Act {
                key: key.map(|key| key.to_string()),
                // No decision may depend on it.
                cause: random.random::<bool>().then(|| EntryId(random.random_range(0..50))),
                ..Act::new(action(job))
            }),
            Step::Answer { hold, approves, names_it } => {
                let action = if names_it { self.asked[&hold].2 } else { Digest::of("another") };
                match (EntryId(hold), approves) {
                    (hold, true) => {
                        Body::Approve(Approve { hold, action, note: None, waive: None })
                    }
                    (hold, false) => Body::Reject(Reject { hold, action, note: None }),
                }
            }
            Step::Redeem { grant, job } => Body::Redeem(Redeem {
                salt: Salt::random(),
                grant: EntryId(grant),
                action: action(job),
                refusal: None,
            }),
            Step::Report { entry } => {
                let outcome = Outcome { exit: Some(0), ..Outcome::default() };
                Body::Report(Report { entry: EntryId(entry), outcome })
            }
            Step::Delegate { to, ref terms } => {
                let limit =
                    |(unit, limit): (&str, Option<u64>)| format!("{unit}={}", limit?).parse().ok();
                let narrower =
                    "[[rule]]\nallow = ['exec:*', 'call:pay']\n[[rule]]\ndeny = ['exec:id']";
                Body::Delegate(Delegate {
                    key: Some(self.signers[to].0.key.public()),
                    parent: self.signers[who].1,
                    until: terms.until.map(Time),
                    depth: terms.depth,
                    budget: ["energy", "usd"]
                        .into_iter()
                        .zip(terms.limits)
                        .filter_map(limit)
                        .collect(),
                    policy: terms.denies_identify.then(|| policy(narrower)),
                    ..Delegate::to(named(to))
                })
            }
            Step::Revoke { holder } => Body::Revoke(Revoke::Id(self.signers[holder].1.unwrap())),
            Step::SetFrozen { target, frozen: true } => Body::Freeze(Named { name: named(target) }),
            Step::SetFrozen { target, .. } => Body::Unfreeze(Named { name: named(target) }),
        }
    }
}

fn job(random: &mut StdRng) -> Job {
    let pay = Work::Pay(random.random_range(1..9));
    let works =
        [Work::List, Work::Identify, Work::Push, Work::Push, Work::Deploy, Work::Shred, pay, pay];
    Job { work: *works.choose(random).unwrap(), on_hub: random.random_ratio(1, 3) }
}

fn action(job: Job) -> Action {
    let action = match job.work {
        Work::List => command("ls"),
        Work::Identify => command("id"),
        Work::Push => command("git push"),
        Work::Deploy => command("deploy"),
        Work::Shred => command("shred"),
        Work::Pay(dollars) => payment(&dollars.to_string()),
    };
    Action { executor: on_hub("any").executor.filter(|_| job.on_hub), ..action }
}
