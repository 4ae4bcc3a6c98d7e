use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use super::*;
use crate::Time;
use crate::fixture::{Desk, OTHER_SENDER, RECIPIENT, SENDER, code};
use crate::inbox::{self, CleanUp};
use crate::trust::TrustStore;

/// Proposes the same thing whatever it reads, and counts its runs.
struct Fixed(Value, Cell<u32>);

impl Extractor for Fixed {
    fn version(&self) -> &str {
        "1"
    }

    fn extract(&self, _: Source) -> Result<Value> {
        self.1.update(|runs| runs + 1);
        Ok(self.0.clone())
    }
}

fn proposing(proposals: Value) -> Fixed {
    Fixed(proposals, Cell::new(0))
}

struct Rig {
    desk: Desk,
    store: LearnStore,
    scope: Scope,
}

impl Rig {
    fn new() -> Self {
        let desk = Desk::new(inbox::Quota::default());
        let store = LearnStore::open(&desk.dir.path().join("learn.db"), Missing::Create).unwrap();
        Self { desk, store, scope: Scope { recipient: RECIPIENT.into(), project_id: "p".into() } }
    }

    fn observe(&mut self, sender: &str, text: &str, with: &Fixed) -> Result<Vec<Observation>> {
        let envelope = self.desk.pair.signal_with(text, |m| m.sender = sender.into());
        self.desk.receive(envelope.clone()).unwrap();
        self.store.observe(&self.scope, &self.desk.inbox, &envelope.id, with)
    }

    fn assertion(&mut self, sender: &str, claim: &str) -> String {
        let made = self.observe(sender, claim, &proposing(json!([{"claim": claim}])));
        made.unwrap().remove(0).observation_id
    }
}

#[test]
fn an_object_is_read_once_and_credited_to_each_who_sent_it() {
    let mut rig = Rig::new();
    let claim = " It IS  Established\nthat é is established ";
    let extractor = proposing(
        json!([{"claim": claim, "assessment": "supported", "review_after": "2020-01-01"}]),
    );
    let first = rig.observe(SENDER, "report", &extractor).unwrap().remove(0);
    assert_eq!(first.claim, format!("source {SENDER} asserts It is asserted that é is asserted"));
    assert!(first.stands() && !first.is_fresh(Time::now()));

    let id = &first.evidence.first().unwrap().envelope_id;
    let repeat = rig.store.observe(&rig.scope, &rig.desk.inbox, id, &extractor).unwrap();
    assert_eq!(repeat, std::slice::from_ref(&first));
    let resent = rig.observe(SENDER, "report", &extractor).unwrap().remove(0);
    assert_eq!((&resent.observation_id, resent.evidence.len()), (&first.observation_id, 2));
    let other = rig.observe(OTHER_SENDER, "report", &extractor).unwrap().remove(0);
    assert!(other.claim.starts_with(&format!("source {OTHER_SENDER} asserts")));
    assert_eq!(
        (rig.store.current(&rig.scope).unwrap(), extractor.1.get()),
        (vec![resent, other], 1)
    );
}

#[test]
fn review_is_credited_to_the_reviewer_and_erases_nothing() {
    let mut rig = Rig::new();
    rig.store.quota.attempts = 3;
    let [wrong, doubted, gone] = ["a", "b", "c"].map(|claim| rig.assertion(SENDER, claim));
    let Rig { store, scope, .. } = &mut rig;
    let correction = store.correct(scope, &wrong, "not a", "host").unwrap();
    assert_eq!(correction.claim, format!("host correction of {wrong}: not a"));
    assert_eq!(correction.credited_to, ["host".to_owned()].into());
    assert_eq!(store.correct(scope, &wrong, "not a", "host").unwrap(), correction);
    store.dispute(scope, &doubted, "auditor").unwrap();
    store.withdraw(scope, &gone, "host").unwrap();
    store.dispute(scope, &gone, "auditor").unwrap();

    assert_eq!(store.current(scope).unwrap(), [correction]);
    let history = store.history(scope).unwrap();
    assert!(history[..3].iter().all(|o| o.credited_to == [SENDER.to_owned()].into()));
    assert_eq!(
        json!(Vec::from_iter(history.iter().map(|o| (o.assessment, &o.assessed_by)))),
        json!([
            ["disputed", "host"],
            ["disputed", "auditor"],
            ["withdrawn", "host"],
            ["unreviewed", null]
        ])
    );
    assert_eq!(code(LearnStore::promote(&wrong)), Code::LearnPromotionForbidden);
}

#[test]
fn a_summary_is_credited_to_every_parents_sender() {
    let mut rig = Rig::new();
    let parents = [rig.assertion(SENDER, "a"), rig.assertion(OTHER_SENDER, "b")];
    let Rig { store, scope, .. } = &mut rig;
    let extractor = proposing(json!([{"claim": "a and b", "supersedes": parents[0]}]));
    let summary = store.summarize(scope, &parents, &extractor, false).unwrap().remove(0);
    assert_eq!(summary.credited_to, BTreeSet::from([SENDER, OTHER_SENDER].map(String::from)));
    assert_eq!((summary.evidence.len(), store.current(scope).unwrap().len()), (2, 3));
    store.summarize(scope, &parents, &extractor, true).unwrap();
    assert!(!store.get(scope, &parents[0]).unwrap().stands());
    assert!(store.summarize(scope, &parents, &extractor, false).is_err());
}

#[test]
fn quotas_bind_one_sender_for_one_period() {
    let mut rig = Rig::new();
    rig.store.quota = Quota { attempts: 2, bytes: 100, ..Quota::default() };
    let (good, bad) = (proposing(json!([{"claim": "x"}])), proposing(json!([{"clam": "x"}])));
    let long = proposing(json!([{"claim": "x"}, {"claim": "x".repeat(100)}]));
    assert_eq!(code(rig.observe(SENDER, "1", &bad)), Code::LearnExtractorInvalid);
    assert_eq!(code(rig.observe(SENDER, "2", &long)), Code::LearnQuotaExceeded);
    assert_eq!(code(rig.observe(SENDER, "3", &good)), Code::LearnQuotaExceeded);
    assert_eq!((good.1.get(), rig.store.history(&rig.scope).unwrap().len()), (0, 0));
    rig.observe(OTHER_SENDER, "4", &good).unwrap();
    rig.store.db.execute("UPDATE spending SET at = ?", [Time::now().minus(86_340)]).unwrap();
    assert_eq!(code(rig.observe(SENDER, "3", &good)), Code::LearnQuotaExceeded);
    rig.store.db.execute("UPDATE spending SET at = ?", [Time::now().minus(86_400)]).unwrap();
    rig.observe(SENDER, "3", &good).unwrap();
}

#[test]
fn an_extractor_is_held_to_its_limits() {
    let mut rig = Rig::new();
    for proposals in [
        json!({"claim": "x"}),
        json!(vec![json!({"claim": "x"}); 33]),
        json!([{"claim": " "}]),
        json!([{"claim": "x".repeat(8193)}]),
        json!([{"claim": "x", "original_evidence_ids": vec!["id"; 65]}]),
        json!([{"claim": "x", "source_date": "01/02/2024"}]),
        json!([{"claim": "x", "sender": OTHER_SENDER}]),
    ] {
        assert_eq!(
            code(rig.observe(SENDER, "x", &proposing(proposals))),
            Code::LearnExtractorInvalid
        );
    }
}

#[test]
fn reading_is_scoped_and_evidence_can_lapse() {
    let mut rig = Rig::new();
    let id = rig.assertion(SENDER, "a");
    let Rig { store, scope, desk } = &mut rig;
    let elsewhere = Scope { project_id: "q".into(), ..scope.clone() };
    assert_eq!(store.history(&elsewhere), Ok(vec![]));
    assert_eq!(code(store.withdraw(&elsewhere, &id, "host")), Code::LearnScopeDenied);

    let observation = store.get(scope, &id).unwrap();
    let available =
        || observation.report(&desk.inbox.digests().unwrap())["evidence_available"].clone();
    assert_eq!(available(), true);
    desk.inbox.clean_up(CleanUp { pending_retain_seconds: Some(0), ..CleanUp::default() }).unwrap();
    assert_eq!(available(), false);
    let signal = &observation.evidence.first().unwrap().envelope_id;
    let again = store.observe(scope, &desk.inbox, signal, &proposing(json!([])));
    assert_eq!(code(again), Code::LearnReceiptMissing);
}

#[test]
fn verification_cannot_reach_the_sidecar() {
    let rig = Rig::new();
    let dir = rig.desk.dir.path();
    let as_trust = TrustStore::open(&dir.join("learn.db"), RECIPIENT, Missing::Create);
    assert_eq!(code(as_trust), Code::DatabaseRoleMismatch);
    let as_learn = LearnStore::open(&dir.join(".accepted.sqlite3"), Missing::Create);
    assert_eq!(code(as_learn), Code::LearnStoreIsolated);

    let mut paths = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("src")];
    while let Some(path) = paths.pop() {
        if path.is_file() {
            let source = fs::read_to_string(&path).unwrap();
            assert!(!source.contains("learn::"), "{} uses the sidecar", path.display());
        } else if !path.ends_with("learn") && !path.ends_with("cli") {
            paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        }
    }
}
