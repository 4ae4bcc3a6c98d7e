//! What every store must do.

use std::path::Path;

use paraph_audit::Source;
use paraph_core::*;
use paraph_kernel::*;

use crate::postgres::database;
use crate::rig::*;

fn on_every_store(test: impl Fn(&dyn Store)) {
    let folder = tempfile::TempDir::new().unwrap();
    test(&MemoryStore::default());
    test(&SqliteStore::create(&folder.path().join("log.db")).unwrap());
    let origin = LogKey::random(&SecretKey::random().public()).origin;
    test(&PostgresStore::create(&database(), &origin).unwrap());
}

/// Changes a SQLite log's entries, and leaves its checkpoint.
pub fn rewrite(path: &Path, change: impl FnOnce(&mut Vec<Stored>)) {
    let store = SqliteStore::open(path).unwrap();
    let (mut entries, (checkpoint, _)) =
        (store.read(0..u64::MAX).unwrap(), store.head().unwrap().unwrap());
    change(&mut entries);
    drop(store);
    std::fs::remove_file(path).unwrap();
    SqliteStore::create(path).unwrap().append(0, &entries, &checkpoint).unwrap();
}

#[test]
fn a_store_gives_back_exactly_what_it_took_and_only_at_its_end() {
    on_every_store(|store| {
        let entries = [
            Stored { leaf: "é\0 ".into(), body: None },
            Stored { leaf: "1".into(), body: Some(String::new()) },
        ];
        assert_eq!(store.head().unwrap(), None);
        store.append(0, &entries, "first").unwrap();
        for first in [0, 1, 3] {
            assert!(matches!(store.append(first, &entries, "second"), Err(StoreError::Conflict)));
        }
        assert_eq!(store.head().unwrap(), Some(("first".into(), 2)));
        assert_eq!(store.read(0..9).unwrap(), entries);
        assert_eq!(store.read(2..3).unwrap_err().entry, EntryId(2));
    });
}

#[test]
fn a_store_erases_bodies_and_nothing_else() {
    on_every_store(|store| {
        let entry = |body: Option<&str>| Stored { leaf: "leaf".into(), body: body.map(Into::into) };
        store.append(0, &[entry(Some("a")), entry(Some("b"))], "first").unwrap();
        store.append(2, &[entry(Some("c"))], "second").unwrap();
        for _ in 0..2 {
            store.erase(&[0, 2], true).unwrap();
            assert_eq!(store.read(0..3).unwrap(), [entry(None), entry(Some("b")), entry(None)]);
            assert_eq!(store.head().unwrap(), Some(("second".into(), 3)));
        }
    });
}

#[test]
fn a_log_is_copied_to_any_store_in_pieces_and_a_copy_can_be_taken_up_again() {
    let large =
        |number: u64| Stored { leaf: number.to_string(), body: Some("x".repeat(900 << 10)) };
    let (folder, entries) =
        (tempfile::TempDir::new().unwrap(), (0..12).map(large).collect::<Vec<_>>());
    let from = SqliteStore::create(&folder.path().join("log.db")).unwrap();
    from.append(0, &entries, "whole").unwrap();
    on_every_store(|store| {
        store.append(0, &entries[..1], "").unwrap();
        copy(&from, store, |_, _| assert_eq!(store.head().unwrap().unwrap().0, "")).unwrap();
        let back = MemoryStore::default();
        copy(store, &back, |_, _| {}).unwrap();
        assert_eq!(back.head().unwrap(), Some(("whole".into(), 12)));
        assert!(back.read(0..12).unwrap() == entries);
    });
}

#[test]
fn two_kernels_on_one_store_cannot_fork_it() {
    for rig in [Rig::in_memory(), Rig::on_disk()] {
        let second = rig.open().unwrap();
        let added = rig.add("added", Kind::Agent);
        let request = || rig.sign(&rig.agent, &Body::Act(Act::new(command("ls"))));
        assert!(matches!(second.submit(request()), Err(Fault::Unavailable(_))));
        second.submit(request()).unwrap().is(AnswerKind::Allow);
        second
            .submit(rig.sign(&added, &Body::Act(Act::new(command("ls")))))
            .unwrap()
            .is(AnswerKind::Deny);
        rig.audit().unwrap();
    }
}

#[test]
fn a_log_of_large_bodies_is_read_in_pieces() {
    let mut rig = Rig::on_disk();
    for _ in 0..12 {
        rig.act(&rig.agent, Action { args: Json::String("x".repeat(900 << 10)), ..command("ls") })
            .is(AnswerKind::Allow);
    }
    rig.restart();
    assert_eq!(rig.audit().unwrap().allowed, 12);
    assert_eq!(rig.stage(EntryId(rig.kernel().size() - 5)), Stage::Unknown);
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let mut rig = Rig::on_disk();
    rig.stop();
    rewrite(&rig.database(), |entries| entries[3].leaf = r#"{"v":2,"shape":"new"}"#.into());
    let database = rusqlite::Connection::open(rig.database()).unwrap();
    assert!(rig.start().unwrap_err().to_string().contains("format 2"));
    database.execute_batch("PRAGMA user_version = 2").unwrap();
    assert!(matches!(rig.start(), Err(OpenError::Store(StoreError::Newer(2)))));
}

#[test]
fn a_wal_that_was_lengthened_gives_back_every_commit_after_a_crash() {
    let folder = tempfile::TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name);
    let store = SqliteStore::create(&path("log.db")).unwrap();
    let entries: Vec<_> = (0..50).map(|at| Stored { leaf: at.to_string(), body: None }).collect();
    for (at, entry) in (0..).zip(entries.chunks(1)) {
        store.append(at, entry, &at.to_string()).unwrap();
    }
    std::fs::copy(path("log.db"), path("crashed.db")).unwrap();
    assert!(std::fs::copy(path("log.db-wal"), path("crashed.db-wal")).unwrap() > 4_000_000);
    let crashed = SqliteStore::open(&path("crashed.db")).unwrap();
    assert_eq!(crashed.head().unwrap(), Some(("49".into(), 50)));
    assert_eq!(crashed.read(0..99).unwrap(), entries);
}

#[test]
fn nothing_is_answered_while_the_file_is_away_or_another_has_its_name() {
    let rig = Rig::on_disk();
    let (path, aside) = (rig.database(), rig.folder.path().join("aside.db"));
    let act = || rig.submit(rig.sign(&rig.agent, &Body::Act(Act::new(command("ls")))));
    let is_refused = || matches!(act(), Err(Fault::Unavailable(why)) if why.contains("replaced"));
    std::fs::rename(&path, &aside).unwrap();
    assert!(is_refused());
    std::fs::copy(&aside, &path).unwrap();
    assert!(is_refused());

    std::fs::rename(&aside, &path).unwrap();
    let allowed = (0..500).find_map(|_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        act().ok()
    });
    allowed.unwrap().is(AnswerKind::Allow);
    assert_eq!(rig.audit().unwrap().allowed, 1);
}

#[test]
fn a_store_never_opens_a_file_that_took_the_place_of_its_own() {
    let folder = tempfile::TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name);
    let entry = |leaf: &str| [Stored { leaf: leaf.into(), body: None }];
    SqliteStore::create(&path("other.db")).unwrap().append(0, &entry("other"), "").unwrap();
    let store = SqliteStore::create(&path("log.db")).unwrap();
    store.append(0, &entry("own"), "").unwrap();
    std::fs::rename(path("other.db"), path("log.db")).unwrap();
    std::fs::remove_file(path("log.db-wal")).unwrap();
    store.tidy();
    assert!(store.read(0..1).unwrap_err().is_away);
    assert!(matches!(store.append(1, &entry("next"), ""), Err(StoreError::Replaced)));
    assert!(!path("log.db-wal").exists());
}

#[test]
fn what_is_in_a_wal_that_was_removed_is_saved() {
    let folder = tempfile::TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name);
    let store = SqliteStore::create(&path("log.db")).unwrap();
    store.append(0, &[Stored { leaf: "leaf".into(), body: None }], "first").unwrap();
    std::fs::remove_file(path("log.db-wal")).unwrap();
    store.tidy();
    std::fs::copy(path("log.db"), path("crashed.db")).unwrap();
    let crashed = SqliteStore::open(&path("crashed.db")).unwrap();
    assert_eq!(crashed.head().unwrap(), Some(("first".into(), 1)));
}

#[test]
fn a_snapshot_stays_as_it_was_and_holds_up_no_write_even_in_a_vacuumed_copy() {
    let folder = tempfile::TempDir::new().unwrap();
    let (first, path) = (folder.path().join("first.db"), folder.path().join("log.db"));
    let entries = [Stored { leaf: "leaf".into(), body: Some("body".into()) }];
    SqliteStore::create(&first).unwrap().append(0, &entries, "first").unwrap();
    let tool = rusqlite::Connection::open(first).unwrap();
    tool.execute("VACUUM INTO ?", [path.to_str()]).unwrap();

    let (store, snapshot) =
        (SqliteStore::open(&path).unwrap(), SqliteStore::snapshot(&path).unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| (0..200).for_each(|_| assert_eq!(store.read(0..1).unwrap().len(), 1)));
        for at in 1..30 {
            store.append(at, &entries, "later").unwrap();
            // Each of these opens the store afresh.
            assert!(matches!(store.erase(&[0], false), Err(StoreError::StillRead)));
        }
    });
    assert_eq!(snapshot.head().unwrap(), Some(("first".into(), 1)));
    assert_eq!(snapshot.read(0..99).unwrap(), entries);
    drop(snapshot);
    store.erase(&[], false).unwrap();
    assert_eq!(store.read(0..99).unwrap().len(), 30);
}
