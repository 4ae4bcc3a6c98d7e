//! What someone who has stolen the log key can write, and why it does not pass.

use AnswerKind::{Allow, Deny, Done, Granted, Hold};
use paraph_audit::{AuditError, Finding, Flaw, Proven, Receipt, ReceiptError, audit, leaf_hashes};
use paraph_core::*;
use paraph_tlog::{Checkpoint, Tree, leaf_hash};

use crate::passkeys::Authenticator;
use crate::rig::*;

/// A log whose hashes and checkpoint are all sound, whatever its entries say.
pub struct Forged<'a> {
    rig: &'a Rig,
    entries: Vec<Stored>,
}

impl<'a> Forged<'a> {
    pub fn copy(rig: &'a Rig) -> Self {
        Self { rig, entries: rig.entries() }
    }

    pub fn edit(mut self, entry: EntryId, edit: impl FnOnce(&mut Leaf)) -> Self {
        let stored = &mut self.entries[entry.0 as usize];
        let mut leaf = Leaf::parse(&stored.leaf).unwrap();
        edit(&mut leaf);
        stored.leaf = leaf.to_text();
        self
    }

    /// Adds an entry for a request that the kernel never saw, filed under `about`.
    pub fn add(mut self, request: Request, about: EntryId, event: Event) -> Self {
        let (entry, time) = (EntryId(self.entries.len() as u64), self.rig.now());
        let leaf = Leaf {
            entry,
            time,
            event,
            request: Some(request.header),
            about: Some(about),
            ..self.rig.entry(about).leaf
        };
        self.entries
            .push(Stored { leaf: leaf.to_text(), body: String::from_utf8(request.body).ok() });
        self
    }

    fn remove(mut self, entry: EntryId) -> Self {
        self.entries.remove(entry.0 as usize);
        (entry.0..self.entries.len() as u64)
            .map(EntryId)
            .fold(self, |forged, entry| forged.edit(entry, |leaf| leaf.entry = entry))
    }

    fn sign(&self) -> (Tree, Checkpoint) {
        let mut tree = Tree::default();
        self.entries.iter().for_each(|stored| tree.push(leaf_hash(stored.leaf.as_bytes())));
        let checkpoint = Checkpoint::sign(&tree, &self.rig.key.signer());
        (tree, checkpoint)
    }

    #[track_caller]
    fn audit(&self) -> (EntryId, Finding) {
        match audit(self.rig.kernel().key(), self.sign().1.note(), &[], &self.entries, |_, _| {}) {
            Err(AuditError::Entry { entry, finding }) => (entry, finding),
            other => panic!("{other:?}"),
        }
    }

    /// A receipt that holds the whole log.
    pub fn signed(&self, of: EntryId) -> Receipt {
        let (tree, checkpoint) = self.sign();
        let prove = |(entry, Stored { leaf, body }): (u64, Stored)| {
            let proof = tree
                .prove_inclusion(entry, tree.size(), &|range| leaf_hashes(&self.entries, range))
                .unwrap();
            (
                EntryId(entry),
                Proven { leaf, body, proof: proof.iter().map(|hash| Digest(hash.0)).collect() },
            )
        };
        Receipt::sign(
            of,
            &checkpoint,
            (0..).zip(self.entries.clone()).map(prove).collect(),
            None,
            &self.rig.key.secret,
        )
    }

    #[track_caller]
    pub fn receipt(&self, of: EntryId) -> Flaw {
        match self.signed(of).verify(self.rig.kernel().key()) {
            Err(ReceiptError::Entry { flaw, .. }) => flaw,
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn a_forged_allow_fails_the_audit_at_that_entry() {
    let rig = Rig::new();
    let allowed = rig.entry(rig.act(&rig.agent, command("ls")).is(Allow)).leaf.event;
    let denied = rig.act(&rig.agent, command("shred")).is(Deny);
    rig.act(&rig.agent, command("id")).is(Allow);
    let (entry, finding) = Forged::copy(&rig).edit(denied, |leaf| leaf.event = allowed).audit();
    assert_eq!(entry, denied);
    assert!(
        finding
            .to_string()
            .contains("deciding it again gives \"deny: `exec:shred` is denied by rule 5"),
        "{finding}"
    );
}

#[test]
fn a_cost_a_time_or_a_request_cannot_be_changed() {
    let rig = Rig::new();
    let entry = rig.act(&rig.agent, payment("9.99")).is(Allow);
    let forged = |edit: fn(&mut Leaf)| Forged::copy(&rig).edit(entry, edit);
    let free = forged(|leaf| {
        leaf.event =
            Event::Allow(Allowed { cost: Cost::new(), rule: None, waivers: vec![], executor: None })
    });
    assert!(matches!(free.audit(), (at, Finding::Decision { .. }) if at == entry));
    let later = forged(|leaf| leaf.time = leaf.time + seconds(61));
    assert!(matches!(
        (later.audit().1, later.receipt(entry)),
        (Finding::Decision { .. }, Flaw::OutOfTurn)
    ));
    let renamed = forged(|leaf| leaf.request.as_mut().unwrap().identity = Name::OWNER);
    assert!(matches!(
        (renamed.audit().1, renamed.receipt(entry)),
        (Finding::Signature, Flaw::Signature)
    ));
    assert_eq!(forged(|leaf| leaf.delegation = None).receipt(entry), Flaw::NoRight(Name::AGENT));

    let mut twice = Forged::copy(&rig);
    twice.entries.push(twice.entries.last().unwrap().clone());
    assert_eq!(twice.edit(entry.next(), |leaf| leaf.entry = entry.next()).audit().0, entry.next());
}

#[test]
fn an_approval_or_an_outcome_cannot_be_made_up() {
    let rig = Rig::new();
    let (hold, other) = (rig.hold(on_hub("git push")), rig.hold(on_hub("git push other")));
    let released = Event::Approve { released: true };
    let approval = |signer: &Signer, of| rig.sign(signer, &Body::Approve(rig.approval(of)));
    let of_another_action = Body::Approve(Approve { hold, ..rig.approval(other) });
    let redeem = rig.sign(
        &rig.hub,
        &Body::Redeem(Redeem {
            salt: Salt::random(),
            refusal: None,
            grant: hold,
            action: on_hub("git push"),
        }),
    );
    let report =
        rig.sign(&rig.hub, &Body::Report(Report { entry: hold, outcome: Outcome::default() }));
    for (request, event, flaw) in [
        (approval(&rig.signer("owner"), hold), released.clone(), Flaw::OtherKey(Name::OWNER)),
        (approval(&rig.editor, hold), released.clone(), Flaw::NoRight(name("editor"))),
        (approval(&rig.owner, other), released.clone(), Flaw::Link(hold)),
        (rig.sign(&rig.owner, &of_another_action), released, Flaw::Link(hold)),
        (redeem, Event::Redeem { waivers: vec![] }, Flaw::OutOfTurn),
        (report, Event::Done, Flaw::OutOfTurn),
    ] {
        let forged = Forged::copy(&rig).add(request, hold, event);
        assert_eq!((forged.audit().0, forged.receipt(hold)), (other.next(), flaw));
    }
}

#[test]
fn a_passkeys_approval_cannot_be_made_up() {
    let rig = Rig::new();
    rig.apply_policy("[[rule]]\nhold = [\"exec:*\"]\npasskey = \"device-bound\"");
    let passkey = Authenticator::enrol(&rig, &rig.owner, true, 0x1d);
    let unverified = Authenticator::enrol(&rig, &rig.owner, true, 0x01);
    let hold = rig.hold(command("deploy"));
    let approve = Body::Approve(rig.approval(hold));
    let mut promoted = passkey.clone();
    promoted.flags = 0x05;
    let mut relabelled = passkey.sign(&rig, &approve);
    relabelled.header.passkey.as_mut().unwrap().authenticator_data.0[32] = 0x05;
    for (request, flaw) in [
        (rig.sign(&rig.owner, &approve), Flaw::OutOfTurn),
        (passkey.sign(&rig, &approve), Flaw::OutOfTurn),
        (unverified.sign(&rig, &approve), Flaw::Signature),
        (relabelled, Flaw::Signature),
        (promoted.sign(&rig, &approve), Flaw::OtherKey(Name::OWNER)),
    ] {
        let forged = Forged::copy(&rig).add(request, hold, Event::Approve { released: true });
        assert_eq!((forged.audit().0, forged.receipt(hold)), (hold.next(), flaw));
    }
}

#[test]
fn leaving_out_a_revocation_shows_at_the_next_human_signature() {
    let rig = Rig::new();
    let revocation = rig.done(&rig.owner, Body::Revoke(Revoke::Id(rig.delegation)));
    rig.apply_policy(POLICY);
    assert!(
        matches!(Forged::copy(&rig).remove(revocation).audit(), (at, Finding::Seen) if at == revocation)
    );
}

#[test]
fn an_expiry_cannot_be_skipped_to_keep_a_grant_alive() {
    let rig = Rig::new();
    let hold = rig.hold(command("git push"));
    let approval = rig.approve(&rig.owner, hold).is(Done);
    rig.clock.pass(limits::GRANT_LIFE);
    let retry = rig.sign(&rig.agent, &Body::Act(Act::new(command("git push"))));
    assert_eq!(
        Forged::copy(&rig).add(retry, hold, Event::Redeem { waivers: vec![] }).audit().0,
        approval.next()
    );
}

#[test]
fn a_checkpoint_kept_elsewhere_exposes_a_rollback_or_a_fork() {
    let rig = Rig::new();
    let shorter = Forged::copy(&rig);
    let entry = rig.act(&rig.agent, command("git push")).is(Hold);
    let kept = [Forged::copy(&rig).sign().1];
    let against = |log: &Forged| {
        audit(rig.kernel().key(), log.sign().1.note(), &kept, &log.entries, |_, _| {})
    };
    assert!(matches!(against(&shorter), Err(AuditError::RolledBack { .. })));
    let mut forked = Forged::copy(&rig);
    forked.entries[entry.0 as usize].leaf.push(' ');
    assert!(matches!(against(&forked), Err(AuditError::Forked { .. })));
    rig.act(&rig.agent, command("ls")).is(Allow);
    against(&Forged::copy(&rig)).unwrap();
}

#[test]
fn dropping_a_body_does_not_hide_an_allow_that_had_no_authority() {
    let rig = Rig::new();
    let allowed = rig.entry(rig.act(&rig.agent, command("ls")).is(Allow)).leaf.event;
    let stranger = rig.act(&rig.editor, command("ls")).is(Deny);
    rig.done(&rig.owner, Body::Revoke(Revoke::Id(rig.delegation)));
    let revoked = rig.act(&rig.agent, command("ls")).is(Deny);
    for entry in [stranger, revoked] {
        let mut forged = Forged::copy(&rig).edit(entry, |leaf| leaf.event = allowed.clone());
        forged.entries[entry.0 as usize].body = None;
        assert!(matches!(forged.audit(), (at, Finding::Unfounded) if at == entry));
    }
}

#[test]
fn an_entry_with_no_body_still_needs_its_signature_its_turn_and_its_grant() {
    let rig = Rig::new();
    let (hold, allowed) =
        (rig.hold(on_hub("git push")), rig.act(&rig.agent, command("ls")).is(Allow));
    let grant = rig.act(&rig.agent, on_hub("ls")).is(Granted);
    let spent = || Event::Redeem { waivers: vec![] };
    let ls = |signer: &Signer, at| signer.sign(&Body::Act(Act::new(command("ls"))), at, None);
    let finding = |request: Request, about, event, edit: &dyn Fn(&mut Leaf)| {
        let mut forged = Forged::copy(&rig).add(request, about, event);
        let last = EntryId(forged.entries.len() as u64 - 1);
        forged.entries[last.0 as usize].body = None;
        let (at, finding) = forged.edit(last, edit).audit();
        assert_eq!(at, last);
        finding
    };
    let (now, Leaf { event, request, .. }) = (rig.now(), rig.entry(allowed).leaf);
    let renamed = |leaf: &mut Leaf| leaf.request.as_mut().unwrap().identity = Name::OWNER;
    assert!(matches!(
        finding(ls(&rig.agent, now), allowed, event.clone(), &renamed),
        Finding::Signature
    ));
    let (again, due) =
        (Request { header: request.unwrap(), body: vec![] }, now + limits::GRANT_LIFE);
    let mut findings = vec![
        finding(again, allowed, event.clone(), &|_| {}),
        finding(ls(&rig.signer("agent"), now), allowed, event.clone(), &|_| {}),
        finding(ls(&rig.agent, due), allowed, event.clone(), &|leaf| leaf.time = due),
        finding(ls(&rig.hub, now), hold, spent(), &|_| {}),
        finding(ls(&rig.agent, now), grant, spent(), &|_| {}),
        finding(ls(&rig.hub, now), grant, spent(), &|leaf| leaf.delegation = None),
    ];
    rig.reject(&rig.owner, hold).is(Done);
    rig.redeem(&rig.hub, grant, on_hub("ls")).is(Allow);
    rig.done(&rig.owner, Body::Freeze(Named { name: Name::AGENT }));
    findings.push(finding(ls(&rig.agent, now), allowed, event, &|_| {}));
    assert!(findings.iter().all(|it| matches!(it, Finding::Unfounded)), "{findings:?}");
}
