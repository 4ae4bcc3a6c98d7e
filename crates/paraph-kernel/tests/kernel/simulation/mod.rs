//! Seeded histories of random requests, retries, forgeries, clock jumps, failed commits and restarts.
//! A model says what every answer and balance must be, and each history ends in an audit.

mod cast;
mod model;

use std::collections::{BTreeMap, HashMap};

use paraph_audit::audit;
use paraph_core::*;
use paraph_kernel::*;
use paraph_tlog::Checkpoint;
use rand::prelude::*;

use self::cast::{Cast, Sent};
use self::model::{HUB, Member, Model, OWNER, Step, Terms};
use crate::rig::*;

/// Requests in one history.
const STEPS: usize = 1000;
const LIMITS: [u64; 2] = [7000, 300];

struct History {
    rig: Rig,
    random: StdRng,
    cast: Cast,
    model: Model,
    sent: Vec<Sent>,
    /// The entry that a repeat of each request is told of, and whether that is its own.
    heard: HashMap<Salt, (u64, bool)>,
    /// What the log must still have at the end.
    acknowledged: BTreeMap<u64, Header>,
    published: Vec<Checkpoint>,
    answers: BTreeMap<AnswerKind, usize>,
}

/// `PARAPH_TEST_SEEDS=FIRST..END` asks for other histories, or for more.
#[test]
fn the_kernel_answers_as_the_model_does_whatever_happens_to_it() {
    let usual = if std::env::var_os("PARAPH_TEST_NODES").is_some() { "0..1" } else { "0..6" };
    let seeds = std::env::var("PARAPH_TEST_SEEDS").unwrap_or(usual.into());
    let (first, end) = seeds.split_once("..").unwrap();
    let mut answers = BTreeMap::new();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let history = std::panic::catch_unwind(|| History::new(seed).live());
        for (kind, count) in history.unwrap_or_else(|_| panic!("seed {seed} fails")) {
            *answers.entry(kind).or_insert(0) += count;
        }
    }
    println!("seeds {seeds}, {STEPS} requests each: {answers:?}");
    assert_eq!(answers.len(), 7, "some kind of answer never came: {answers:?}");
}

impl History {
    fn new(seed: u64) -> Self {
        let rig = Rig::new();
        let budget = limits(&[&format!("energy={}", LIMITS[0]), &format!("usd={}", LIMITS[1])]);
        let set = SetScope {
            name: Name::DEFAULT,
            budget,
            unlimited: vec![],
            denials_a_minute: Some(u32::MAX),
        };
        let mut model = Model::default();
        (model.size, model.now) = (rig.done(&rig.owner, Body::SetScope(set)).0 + 1, rig.now().0);
        model.members.extend((0..=HUB).map(|who| (who, Member::default())));
        let terms = |depth, limits| Terms { depth, limits, ..Terms::default() };
        let agent = Member {
            issuer: Some(OWNER),
            entry: 6,
            terms: terms(3, [None; 2]),
            ..Member::default()
        };
        model
            .members
            .insert(OWNER, Member { terms: terms(16, LIMITS.map(Some)), ..Member::default() });
        model.members.insert(HUB + 1, agent);
        Self {
            cast: Cast::new(&rig),
            rig,
            random: StdRng::seed_from_u64(seed),
            model,
            sent: vec![],
            heard: HashMap::new(),
            acknowledged: BTreeMap::new(),
            published: vec![],
            answers: BTreeMap::new(),
        }
    }

    fn live(mut self) -> BTreeMap<AnswerKind, usize> {
        while self.sent.len() < STEPS {
            self.disturb();
            let room =
                (STEPS - self.sent.len()).min(*[1, 1, 4, 16].choose(&mut self.random).unwrap());
            let batch: Vec<_> = (0..room).map(|_| self.next()).collect();
            self.submit(&batch);
            self.compare_balances();
        }
        self.review();
        self.answers
    }

    fn disturb(&mut self) {
        // Each node keeps its own time, so the model has no one time once they disagree.
        let (is_shared, clock) = (self.rig.kernel().is_shared(), &self.rig.clock);
        match self.random.random_range(0..100) {
            0..2 => {
                self.published.push(self.rig.kernel().checkpoint().unwrap());
                if !is_shared {
                    self.heard.retain(|_, (_, is_own)| *is_own);
                    self.refuse_tampering();
                }
                self.rig.restart();
            }
            2..4 if !is_shared => clock.set_back(seconds(self.random.random_range(0..400))),
            4..10 => clock.pass(seconds(self.random.random_range(0..400))),
            10 => clock.pass(seconds(self.random.random_range(0..400_000))),
            _ => clock.pass(Duration(self.random.random_range(0..3000))),
        }
    }

    fn next(&mut self) -> Sent {
        let again = self.sent.iter().rev().take(60).choose(&mut self.random).cloned();
        // Sent again after a failed commit, a request may name what never came to be.
        let is_meaningful = |sent: &Sent| {
            let named = match sent.step {
                Step::Revoke { holder: other } | Step::SetFrozen { target: other, .. } => other,
                _ => OWNER,
            };
            [sent.who, named].iter().all(|who| self.model.members.contains_key(who))
        };
        let sent = match again.filter(is_meaningful) {
            Some(again) if self.random.random_ratio(1, 12) => again,
            _ => self.cast.improvise(&self.rig, &self.model, &mut self.random),
        };
        self.sent.push(sent.clone());
        sent
    }

    fn submit(&mut self, batch: &[Sent]) {
        let (mut model, mut heard) = (self.model.clone(), HashMap::new());
        let now = self.rig.now().0;
        let expected: Vec<_> =
            batch.iter().map(|sent| self.predict(&mut model, &mut heard, sent, now)).collect();
        let trouble = match self.random.random_range(0..50) {
            0 if model.size > self.model.size => Trouble::Fails,
            1 if model.size > self.model.size => Trouble::LosesItsAnswer,
            _ => Trouble::None,
        };
        *self.rig.trouble.lock() = trouble;
        let answers = self.rig.submit_all(batch.iter().map(|sent| sent.request.clone()).collect());
        let is_found_out = trouble == Trouble::LosesItsAnswer && self.rig.kernel().is_shared();
        let is_answered = trouble == Trouble::None || is_found_out;

        for ((sent, answer), expected) in batch.iter().zip(answers).zip(expected) {
            let header = &sent.request.header;
            match (answer, expected) {
                (Err(Fault::Unavailable(_)), _) if !is_answered => {}
                (Err(Fault::Unauthenticated), None) => {}
                // Whether a stale nonce has been forgotten yet makes no difference.
                (Ok(Answer { result: AnswerKind::Duplicate, .. }), None)
                    if self.heard.contains_key(&header.nonce) => {}
                (Ok(answer), Some(expected)) if is_answered => {
                    assert_eq!(
                        (answer.result, answer.entry.unwrap().0),
                        expected,
                        "{:?} by {}: {answer:?}",
                        sent.step,
                        sent.who
                    );
                    *self.answers.entry(answer.result).or_default() += 1;
                    if let Some((entry, true)) = heard.get(&header.nonce) {
                        self.acknowledged.insert(*entry, header.clone());
                    }
                }
                (answer, expected) => panic!("{sent:?} got {answer:?}, and not {expected:?}"),
            }
            if let (Step::Act { job, .. }, Some((entry, true))) =
                (&sent.step, heard.get(&header.nonce))
                && trouble != Trouble::Fails
            {
                self.cast.asked.insert(*entry, (sent.who, *job, header.body));
            }
        }
        if trouble != Trouble::Fails {
            assert!(
                model.now >= self.model.now || !self.has_entry_after(model.now),
                "time ran backwards"
            );
            self.model = model;
            self.heard.extend(heard.into_iter().filter(|(_, (_, is_own))| *is_own || is_answered));
        }
    }

    /// `None` for a request that is not recognised.
    fn predict(
        &self,
        model: &mut Model,
        heard: &mut HashMap<Salt, (u64, bool)>,
        sent: &Sent,
        now: u64,
    ) -> Option<(AnswerKind, u64)> {
        let header = &sent.request.header;
        // A request whose signature fails, or whose key is no one's, never reaches the sequencer.
        let is_signed_by_another = header.key != self.cast.signers[sent.who].0.key.public();
        if !sent.is_forged || is_signed_by_another {
            model.pass_to(now);
        }
        let is_timely = header.op == Op::Delegate || header.time.0.abs_diff(now) <= 60_000;
        (is_timely && !sent.is_forged).then_some(())?;
        if let Some((entry, _)) = self.heard.get(&header.nonce).or(heard.get(&header.nonce)) {
            return Some((AnswerKind::Duplicate, *entry));
        }
        let (next, (kind, entry)) = (model.size, model.take(sent.who, &sent.step));
        heard.insert(header.nonce, if model.size > next { (next, true) } else { (entry, false) });
        Some((kind, entry))
    }

    fn has_entry_after(&self, time: u64) -> bool {
        self.rig.entry(EntryId(self.model.size - 1)).leaf.time.0 > time
    }

    fn compare_balances(&mut self) {
        assert_eq!(self.rig.kernel().checkpoint().unwrap().size(), self.model.size);
        let holders = self.model.members.iter().rev().filter(|(who, _)| **who > HUB).take(8);
        let (_, holder) = holders.choose(&mut self.random).unwrap();
        let scope = (Link::Scope(Name::DEFAULT), &self.model.members[&OWNER]);
        for (link, member) in [scope, (Link::Delegation(EntryId(holder.entry)), holder)] {
            let balances =
                self.rig.kernel().look(&Name::OWNER, |reader| reader.balances(&link)).unwrap();
            for (unit, called) in ["energy", "usd"].into_iter().enumerate() {
                let balance = balances.get(&name(called)).cloned().unwrap_or_default();
                let (spent, reserved) = (member.spent[unit], member.reserved[unit]);
                let left =
                    member.terms.limits[unit].map(|limit| Amount::whole(limit - spent - reserved));
                assert_eq!(
                    (balance.spent, balance.reserved, balance.available),
                    (Amount::whole(spent), Amount::whole(reserved), left)
                );
            }
        }
    }

    /// A copy of the store with an entry changed, or rolled back, must not serve.
    fn refuse_tampering(&mut self) {
        let (mut entries, mut checkpoint) = (self.rig.entries(), self.published.last().unwrap());
        let victim = entries.choose_mut(&mut self.random).unwrap();
        match (self.random.random_range(0..3), &mut victim.body) {
            (0, _) if self.published[0].size() < checkpoint.size() => {
                checkpoint = &self.published[0]
            }
            (1, Some(body)) => body.push(' '),
            _ => victim.leaf.push(' '),
        }
        let store = MemoryStore::default();
        store.append(0, &entries[..checkpoint.size() as usize], checkpoint.note()).unwrap();
        let parts = Parts::new(self.rig.key.clone(), store);
        assert!(
            Kernel::open(Parts { checkpoint_file: Some(self.rig.checkpoint_file()), ..parts })
                .is_err()
        );
    }

    fn review(&mut self) {
        let (entries, kernel) = (self.rig.entries(), self.rig.kernel());
        for (entry, header) in &self.acknowledged {
            assert_eq!(entries[*entry as usize].leaf().unwrap().request.as_ref(), Some(header));
        }
        let newest = kernel.checkpoint().unwrap();
        let report =
            audit(kernel.key(), newest.note(), &self.published, &entries, |_, _| {}).unwrap();
        assert_eq!(
            (report.decided_again, report.outcomes_unknown),
            (self.model.size, self.model.running.len() as u64)
        );
        for entry in self.model.running.keys().take(3) {
            assert_eq!(self.rig.stage(EntryId(*entry)), Stage::Unknown);
        }
        for entry in (0..self.model.size).sample(&mut self.random, 10) {
            self.rig.receipt(EntryId(entry)).verify(self.rig.kernel().key()).unwrap();
        }
    }
}
