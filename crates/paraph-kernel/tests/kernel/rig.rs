//! A log with an owner, a policy, two more humans, a hub and an agent that holds a delegation.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use paraph_audit::{AuditError, AuditReport, Receipt, Source, audit};
use paraph_core::*;
use paraph_kernel::*;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::postgres::database;
pub use crate::trouble::Trouble;
use crate::trouble::Troubled;

pub const POLICY: &str = r#"
[[rule]]
allow = ["exec:*", "read:./**", "call:pay"]
[[rule]]
hold = ["exec:git push"]
[[rule]]
hold = ["exec:git push --force"]
[[rule]]
hold = ["exec:deploy"]
approvers = ["owner", "editor", "treasurer", "engine", "agent"]
quorum = 2
timeout = "1h"
[[rule]]
deny = ["exec:shred"]
[[charge]]
on = ["call:pay"]
unit = "usd"
amount = "amount"
"#;

pub struct Rig {
    /// Requests go to each in turn.
    kernels: Vec<Kernel>,
    turn: AtomicU64,
    pub key: LogKey,
    pub clock: Hands,
    pub trouble: Arc<Mutex<Trouble>>,
    place: Place,
    pub folder: TempDir,
    pub owner: Signer,
    pub editor: Signer,
    pub treasurer: Signer,
    pub hub: Signer,
    pub agent: Signer,
    /// The agent's, which it may pass on three times.
    pub delegation: Digest,
}

enum Place {
    Memory(MemoryStore),
    Disk,
    Postgres,
}

/// A wall clock and a steady one, in milliseconds.
#[derive(Clone)]
pub struct Hands(Arc<[AtomicU64; 2]>);

pub fn name(text: &str) -> Name {
    text.parse().unwrap()
}

pub fn policy(source: &str) -> Arc<Policy> {
    Arc::new(
        Policy::parse(PolicyText { source: source.into(), places: Places::default() }).unwrap(),
    )
}

pub fn command(words: &str) -> Action {
    Action::new("test", vec![Effect::exec(words.split(' '))])
}

pub fn on_hub(words: &str) -> Action {
    Action {
        executor: Some(Executor { hub: Name::HUB, toolchain: Digest::of("shell") }),
        ..command(words)
    }
}

pub fn payment(amount: &str) -> Action {
    Action {
        args: format!(r#"{{"amount": {amount}}}"#).parse().unwrap(),
        ..Action::new("test", vec![Effect::Call("pay".into())])
    }
}

pub fn limits(texts: &[&str]) -> Vec<Limit> {
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

pub fn set_budget(scope: &str, texts: &[&str]) -> Body {
    let (name, budget) = (name(scope), limits(texts));
    Body::SetScope(SetScope { name, budget, unlimited: vec![], denials_a_minute: None })
}

pub fn seconds(count: u64) -> Duration {
    Duration::seconds(count)
}

/// Asserts that an answer is a denial of this kind.
#[macro_export]
macro_rules! assert_denied {
    ($answer:expr, $denial:pat) => {{
        let answer: Answer = $answer;
        assert!(matches!(&answer.event, Some(Event::Deny($denial))), "{answer:?}");
        assert_eq!(answer.result, AnswerKind::Deny);
    }};
}

pub trait Expect {
    /// The answer's entry, if it is of this kind.
    fn is(self, kind: AnswerKind) -> EntryId;
}

impl Expect for Answer {
    #[track_caller]
    fn is(self, kind: AnswerKind) -> EntryId {
        assert_eq!(self.result, kind, "{self:?}");
        self.entry.unwrap()
    }
}

impl Rig {
    /// With `PARAPH_TEST_NODES` set, every test that asks for no store runs across two nodes.
    pub fn new() -> Self {
        if std::env::var_os("PARAPH_TEST_NODES").is_some() {
            Self::on_two_nodes()
        } else {
            Self::in_memory()
        }
    }

    pub fn in_memory() -> Self {
        Self::on(Place::Memory(MemoryStore::default()))
    }

    pub fn on_two_nodes() -> Self {
        Self::on(Place::Postgres)
    }

    pub fn on_disk() -> Self {
        Self::on(Place::Disk)
    }

    fn on(place: Place) -> Self {
        let owner_key = SecretKey::random();
        let key = LogKey::random(&owner_key.public());
        let signer = |identity: &str| Signer {
            origin: key.origin.clone(),
            identity: name(identity),
            key: SecretKey::random(),
        };
        let mut rig = Self {
            kernels: vec![],
            turn: 0.into(),
            // Noon on 15 January 2027.
            clock: Hands(Arc::new([1_800_014_400_000.into(), 0.into()])),
            trouble: Arc::default(),
            place,
            folder: TempDir::new().unwrap(),
            owner: Signer { key: owner_key, ..signer("owner") },
            editor: signer("editor"),
            treasurer: signer("treasurer"),
            hub: signer("hub"),
            agent: signer("agent"),
            delegation: Digest([0; 32]),
            key: key.clone(),
        };
        std::fs::write(rig.checkpoint_file(), "").unwrap();
        match rig.place {
            Place::Memory(_) => {}
            Place::Disk => drop(SqliteStore::create(&rig.database()).unwrap()),
            Place::Postgres => drop(PostgresStore::create(&database(), &key.origin).unwrap()),
        }
        rig.start().unwrap();
        let genesis =
            Body::Genesis(Genesis { log_key: key.secret.public(), reader: None, previous: None });
        rig.submit(rig.owner.sign(&genesis, rig.now(), None)).unwrap().is(AnswerKind::Done);
        rig.apply_policy(POLICY);
        for (signer, kind) in [
            (&rig.editor, Kind::Human),
            (&rig.treasurer, Kind::Human),
            (&rig.hub, Kind::Hub),
            (&rig.agent, Kind::Agent),
        ] {
            rig.done(&rig.owner, Body::Enrol(rig.enrolment(signer, kind)));
        }
        rig.delegation =
            rig.delegate(&rig.owner, Delegate { depth: 3, ..Delegate::to(Name::AGENT) });
        rig
    }

    pub fn database(&self) -> PathBuf {
        self.folder.path().join("log.db")
    }

    pub fn checkpoint_file(&self) -> PathBuf {
        self.folder.path().join("checkpoint")
    }

    pub fn store(&self) -> Result<Box<dyn Store>, StoreError> {
        Ok(match &self.place {
            Place::Memory(memory) => memory.clone().into(),
            Place::Disk => SqliteStore::open(&self.database())?.into(),
            Place::Postgres => PostgresStore::open(&database(), &self.key.origin)?.into(),
        })
    }

    pub fn open(&self) -> Result<Kernel, OpenError> {
        let parts = Parts::new(self.key.clone(), Troubled(self.store()?, self.trouble.clone()));
        Kernel::open(Parts {
            checkpoint_file: self.kernels.is_empty().then(|| self.checkpoint_file()),
            clock: Box::new(self.clock.clone()),
            ..parts
        })
    }

    pub fn stop(&mut self) {
        self.kernels.clear();
    }

    pub fn start(&mut self) -> Result<(), OpenError> {
        self.stop();
        for _ in 0..if matches!(self.place, Place::Postgres) { 2 } else { 1 } {
            self.kernels.push(self.open()?);
        }
        Ok(())
    }

    pub fn restart(&mut self) {
        self.start().unwrap();
    }

    pub fn kernel(&self) -> &Kernel {
        self.node(self.turn.load(SeqCst) as usize % self.kernels.len())
    }

    pub fn node(&self, number: usize) -> &Kernel {
        &self.kernels[number]
    }

    pub fn now(&self) -> Time {
        self.kernel().now()
    }

    pub fn seen(&self) -> Seen {
        let checkpoint = self.kernel().checkpoint().unwrap();
        Seen { size: checkpoint.size(), root: Digest(checkpoint.root().0) }
    }

    pub fn sign(&self, signer: &Signer, body: &Body) -> Request {
        let is_human = ["owner", "editor", "treasurer"].contains(&signer.identity.as_str());
        signer.sign(body, self.now(), is_human.then(|| self.seen()))
    }

    pub fn submit(&self, request: Request) -> Result<Answer, Fault> {
        self.submit_all(vec![request]).remove(0)
    }

    pub fn submit_all(&self, requests: Vec<Request>) -> Vec<Result<Answer, Fault>> {
        self.turn.fetch_add(1, SeqCst);
        self.kernel().submit_all(requests)
    }

    #[track_caller]
    pub fn send(&self, signer: &Signer, body: Body) -> Answer {
        self.submit(self.sign(signer, &body)).unwrap()
    }

    #[track_caller]
    pub fn done(&self, signer: &Signer, body: Body) -> EntryId {
        self.send(signer, body).is(AnswerKind::Done)
    }

    pub fn query<T: DeserializeOwned>(&self, signer: &Signer, query: Query) -> Result<T, Fault> {
        self.turn.fetch_add(1, SeqCst);
        Ok(serde_json::from_slice(&self.kernel().query(signer.sign(
            &Body::Query(query),
            self.now(),
            None,
        ))?)
        .unwrap())
    }

    pub fn act(&self, signer: &Signer, action: Action) -> Answer {
        self.send(signer, Body::Act(Act::new(action)))
    }

    /// Has the agent ask for something that is held.
    #[track_caller]
    pub fn hold(&self, action: Action) -> EntryId {
        self.act(&self.agent, action).is(AnswerKind::Hold)
    }

    pub fn approval(&self, hold: EntryId) -> Approve {
        Approve {
            hold,
            action: self.entry(hold).leaf.request.unwrap().body,
            note: None,
            waive: None,
        }
    }

    pub fn approve(&self, signer: &Signer, hold: EntryId) -> Answer {
        self.send(signer, Body::Approve(self.approval(hold)))
    }

    pub fn reject(&self, signer: &Signer, hold: EntryId) -> Answer {
        self.send(
            signer,
            Body::Reject(Reject { hold, action: self.approval(hold).action, note: None }),
        )
    }

    pub fn redeem(&self, signer: &Signer, grant: EntryId, action: Action) -> Answer {
        self.send(
            signer,
            Body::Redeem(Redeem { salt: Salt::random(), refusal: None, grant, action }),
        )
    }

    pub fn report(&self, signer: &Signer, entry: EntryId) -> Answer {
        self.send(
            signer,
            Body::Report(Report {
                entry,
                outcome: Outcome { exit: Some(0), ..Outcome::default() },
            }),
        )
    }

    pub fn apply_policy(&self, source: &str) {
        self.done(
            &self.owner,
            Body::ApplyPolicy(ApplyPolicy { scope: Name::DEFAULT, policy: policy(source) }),
        );
    }

    pub fn add_scope(&self, scope: &str, parent: &str, owner: &Signer) -> Answer {
        let (name, parent, owner) = (name(scope), name(parent), owner.identity.clone());
        self.send(&self.owner, Body::AddScope(AddScope { name, parent, owner, budget: vec![] }))
    }

    pub fn signer(&self, identity: &str) -> Signer {
        Signer {
            origin: self.key.origin.clone(),
            identity: name(identity),
            key: SecretKey::random(),
        }
    }

    pub fn enrolment(&self, signer: &Signer, kind: Kind) -> Enrol {
        let Rotate { key, proof, .. } = self.rotation(signer);
        Enrol { name: signer.identity.clone(), kind, key, proof, reader: None }
    }

    pub fn rotation(&self, to: &Signer) -> Rotate {
        let key = to.key.public();
        Rotate {
            key,
            proof: to.key.sign(to.origin.enrolment(&to.identity, &key).as_bytes()),
            reader: None,
            compromised: false,
        }
    }

    pub fn add(&self, identity: &str, kind: Kind) -> Signer {
        let signer = self.signer(identity);
        self.done(&self.owner, Body::Enrol(self.enrolment(&signer, kind)));
        signer
    }

    #[track_caller]
    pub fn delegate(&self, issuer: &Signer, delegate: Delegate) -> Digest {
        let request = self.sign(issuer, &Body::Delegate(delegate));
        let id = request.header.id(&self.key.origin);
        self.submit(request).unwrap().is(AnswerKind::Done);
        id
    }

    /// A fresh key under `parent`, on the terms that `narrow` sets.
    #[track_caller]
    pub fn sub_agent(
        &self,
        issuer: &Signer,
        parent: Digest,
        narrow: impl FnOnce(&mut Delegate),
    ) -> (Signer, Digest) {
        let mut signer = self.signer("sub");
        signer.identity = signer.key.public().fresh_name("sub").unwrap();
        let mut delegate = Delegate {
            key: Some(signer.key.public()),
            parent: Some(parent),
            ..Delegate::to(signer.identity.clone())
        };
        narrow(&mut delegate);
        (signer, self.delegate(issuer, delegate))
    }

    pub fn mission(&self, signer: &Signer) -> EntryId {
        self.done(
            signer,
            Body::CreateMission(CreateMission {
                goal: "A goal".into(),
                under: Under::default(),
                name: None,
                workspace: None,
                start: true,
            }),
        )
    }

    /// Available, reserved and spent.
    pub fn balance(&self, signer: &Signer, unit: &str) -> [String; 3] {
        let view: BudgetView = self.query(signer, Query::Budget(Under::default())).unwrap();
        let balance = &view.units[&name(unit)];
        [balance.available.unwrap(), balance.reserved, balance.spent]
            .map(|amount| amount.to_string())
    }

    pub fn entries(&self) -> Vec<Stored> {
        let (store, all) = (self.store().unwrap(), MemoryStore::default());
        copy(&*store, &all, |_, _| {}).unwrap();
        all.read(0..u64::MAX).unwrap()
    }

    pub fn entry(&self, entry: EntryId) -> Entry {
        let filter = Filter { entries: vec![entry], ..Filter::default() };
        self.kernel().checkpoint().unwrap();
        self.kernel().page(&Name::OWNER, &filter).unwrap().entries[0].read().unwrap()
    }

    pub fn receipt(&self, entry: EntryId) -> Receipt {
        self.query(&self.owner, Query::Receipt { entry }).unwrap()
    }

    #[track_caller]
    pub fn stage(&self, entry: EntryId) -> Stage {
        self.receipt(entry).verify(self.kernel().key()).unwrap().story().stage().unwrap()
    }

    pub fn audit(&self) -> Result<AuditReport, AuditError> {
        let store = self.store().unwrap();
        audit(
            self.key.signer().verifier(),
            &store.head().unwrap().unwrap().0,
            &[],
            &*store,
            |_, _| {},
        )
    }
}

impl Hands {
    pub fn pass(&self, time: Duration) {
        for hand in self.0.iter() {
            hand.fetch_add(time.0, SeqCst);
        }
    }

    /// Someone sets the wall clock back.
    pub fn set_back(&self, time: Duration) {
        self.0[0].fetch_sub(time.0, SeqCst);
    }
}

impl Clock for Hands {
    fn read(&self) -> (Time, Duration) {
        (Time(self.0[0].load(SeqCst)), Duration(self.0[1].load(SeqCst)))
    }
}
