//! What every store must do.

use paraph_core::*;
use paraph_kernel::*;

use crate::rig::*;

fn on_every_store(test: impl Fn(&dyn Store)) {
    let folder = tempfile::TempDir::new().unwrap();
    test(&MemoryStore::default());
    test(&SqliteStore::create(&folder.path().join("log.db")).unwrap());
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
        assert!(matches!(store.append(1, &entries, "second"), Err(StoreError::Conflict)));
        assert_eq!(store.head().unwrap(), Some(("first".into(), 2)));
        assert_eq!(store.read(0..9).unwrap(), entries);
        assert_eq!(store.read(2..3).unwrap_err().entry, EntryId(2));
    });
}

#[test]
fn two_kernels_on_one_store_cannot_fork_it() {
    for rig in [Rig::new(), Rig::on_disk()] {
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
    let database = rusqlite::Connection::open(rig.database()).unwrap();
    database
        .execute_batch(r#"UPDATE entries SET leaf = '{"v":2,"shape":"new"}' WHERE entry = 3"#)
        .unwrap();
    assert!(rig.start().unwrap_err().to_string().contains("format 2"));
    database.execute_batch("PRAGMA user_version = 2").unwrap();
    assert!(matches!(rig.start(), Err(OpenError::Store(StoreError::Newer(2)))));
}
