//! Erasing actions: what goes, what stays, and what is still checked.

use AnswerKind::{Allow, Deny, Done, Hold};
use paraph_audit::{AuditError, Flaw, ReceiptError};
use paraph_core::*;
use paraph_kernel::{OpenError, SqliteStore};
use rand::prelude::*;

use crate::assert_denied;
use crate::rig::*;

fn erasure(first: EntryId, last: EntryId) -> Body {
    Body::Erase(Erase { entries: vec![(first, last)] })
}

/// All that the store's files hold, its WAL included.
fn on_disk(rig: &Rig) -> String {
    let files = std::fs::read_dir(rig.folder.path()).unwrap();
    files
        .map(|file| {
            String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap()).into_owned()
        })
        .collect()
}

#[test]
fn an_erased_story_keeps_its_state_its_receipt_and_its_audit() {
    for mut rig in [Rig::new(), Rig::on_disk()] {
        let (payer, _) =
            rig.sub_agent(&rig.agent, rig.delegation, |terms| terms.budget = limits(&["usd=10"]));
        let paid = rig.act(&payer, payment("9.99")).is(Allow);
        let (hold, open) =
            (rig.hold(on_hub("git push private-branch")), rig.hold(command("deploy")));
        rig.approve(&rig.owner, hold).is(Done);
        let redeemed = EntryId(rig.kernel().size());
        rig.redeem(&rig.hub, hold, on_hub("git push private-branch")).is(Allow);
        let denied = rig.act(&rig.agent, command("shred private-file")).is(Deny);

        assert_denied!(rig.send(&rig.editor, erasure(paid, paid)), Denial::Reserved { .. });
        assert_denied!(rig.send(&rig.owner, erasure(EntryId(0), denied)), Denial::StillOpen { .. });
        assert_denied!(
            rig.send(&rig.owner, erasure(denied, EntryId(999))),
            Denial::NotYetLogged { .. }
        );
        // The hold alone first: its redemption then cannot be decided again either.
        rig.done(&rig.owner, erasure(EntryId(0), hold));
        assert_eq!(rig.audit().unwrap().erased, 3);
        rig.done(&rig.owner, erasure(open.next(), denied));
        assert!(!on_disk(&rig).contains("private-"));
        assert!(
            [paid, hold, redeemed, denied].iter().all(|entry| rig.entry(*entry).body.is_none())
        );

        rig.restart();
        rig.report(&rig.hub, hold).is(Done);
        assert_eq!(
            [paid, hold, denied, open].map(|entry| rig.stage(entry)),
            [Stage::Unknown, Stage::Succeeded, Stage::Denied, Stage::Held]
        );
        assert_eq!(rig.balance(&payer, "usd"), ["0.01", "0", "9.99"]);
        assert_eq!(rig.act(&rig.agent, command("deploy")).is(Hold), open);
        let report = rig.audit().unwrap();
        assert_eq!((report.erased, report.decided_again + 4), (4, report.entries));
    }
}

#[test]
fn no_trace_of_an_erased_body_is_left_whatever_its_size_and_neighbours() {
    let (rig, mut random) = (Rig::on_disk(), StdRng::seed_from_u64(6));
    let mut ask = |number| {
        let text =
            format!("<{number}>").repeat(*[1, 5, 40, 400, 3000].choose(&mut random).unwrap());
        (
            number,
            rig.act(&rig.agent, Action { args: Json::String(text), ..command("ls") }).is(Allow),
        )
    };
    let mut kept: Vec<_> = (0..240).map(&mut ask).collect();
    kept.shuffle(&mut random);
    while !kept.is_empty() {
        let erased = kept.split_off(kept.len() - 60);
        let mut entries: Vec<_> = erased.iter().map(|(_, entry)| (*entry, *entry)).collect();
        entries.sort();
        rig.done(&rig.owner, Body::Erase(Erase { entries }));
        let files = on_disk(&rig);
        assert!(erased.iter().all(|(number, _)| !files.contains(&format!("<{number}>"))));
        assert!(kept.iter().all(|(number, _)| files.contains(&format!("<{number}>"))));
    }
}

#[test]
fn an_erasure_that_a_reader_holds_up_says_so_and_is_finished_later() {
    let rig = Rig::on_disk();
    let entry = rig.act(&rig.agent, command("ls private")).is(Allow);
    let reader = SqliteStore::snapshot(&rig.database()).unwrap();
    let answer = rig.submit(rig.sign(&rig.owner, &erasure(entry, entry)));
    assert!(matches!(answer, Err(Fault::Unavailable(why)) if why.contains("not yet off the disk")));
    drop(reader);
    rig.kernel().tick().unwrap();
    assert!(!on_disk(&rig).contains("private"));
}

#[test]
fn an_erasure_cut_short_by_a_crash_is_finished_at_the_next_start() {
    let mut rig = Rig::on_disk();
    let entry = rig.act(&rig.agent, command("ls private")).is(Allow);
    *rig.trouble.lock() = Trouble::LosesItsAnswer;
    rig.submit(rig.sign(&rig.owner, &erasure(entry, entry))).unwrap_err();
    rig.restart();
    rig.kernel().tick().unwrap();
    assert!(!on_disk(&rig).contains("private"));
}

#[test]
fn a_body_that_is_missing_with_no_erasure_fails_everywhere() {
    let mut rig = Rig::on_disk();
    let entry = rig.act(&rig.agent, command("ls")).is(Allow);
    let mut receipt = rig.receipt(entry);
    receipt.entries.last_mut().unwrap().body = None;
    assert!(matches!(
        receipt.verify(rig.kernel().key()),
        Err(ReceiptError::Entry { flaw: Flaw::BodyMissing, .. })
    ));

    rig.store().unwrap().erase(&[entry.0], true).unwrap();
    assert!(matches!(rig.audit(), Err(AuditError::Incomplete { first, .. }) if first == entry));
    assert!(matches!(rig.start(), Err(OpenError::Unsound { cause: EntryError::BodyMissing, .. })));
}

#[test]
fn an_erasure_cannot_name_itself_and_only_an_action_may_lack_its_body() {
    let rig = Rig::new();
    let next = EntryId(rig.kernel().size());
    assert_denied!(rig.send(&rig.owner, erasure(next, next)), Denial::NotYetLogged { .. });
    let bare = Stored { body: None, ..rig.entries().remove(1) };
    assert!(matches!(bare.leaf(), Err(EntryError::BodyMissing)));
}
