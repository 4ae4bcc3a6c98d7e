//! The throwaway server that `scripts/test` starts.

use std::process::Command;

use paraph_kernel::Database;

use crate::rig::Rig;

fn url() -> String {
    std::env::var("PARAPH_TEST_POSTGRES")
        .expect("run scripts/test, or set PARAPH_TEST_POSTGRES=$(scripts/postgres start DIR)")
}

pub fn database() -> Database {
    Database::parse(&url(), None).unwrap()
}

/// What someone who can write to the database does. `LOG` stands for the rig's log.
pub fn sql(rig: &Rig, statements: &str) {
    let log = format!("(SELECT id FROM paraph_logs WHERE origin = '{}')", rig.key.origin);
    let statements = statements.replace("LOG", &log);
    let output = Command::new("psql").args(["-X", &url(), "-c", &statements]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}
