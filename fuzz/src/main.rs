//! Runs the target that `PARAPH_FUZZ` names. `scripts/fuzz` builds and starts this.
#![no_main]
#![allow(clippy::unwrap_used)]

use std::sync::OnceLock;
use std::{env, fs};

use paraph_fuzz::{TARGETS, Target};

static TARGET: OnceLock<&Target> = OnceLock::new();

libfuzzer_sys::fuzz_target!(init: set_up(), |input: &[u8]| (TARGET.wait().check)(input));

fn set_up() {
    // A command's paths and globs are looked up, and should find only the target's own files.
    rustix::process::chroot(".").unwrap();
    let name = env::var("PARAPH_FUZZ").unwrap();
    let target = TARGET.get_or_init(|| TARGETS.iter().find(|it| it.name == name).unwrap());
    fs::create_dir_all(".corpus").unwrap();
    for (number, seed) in (target.seeds)().iter().enumerate() {
        fs::write(format!(".corpus/seed-{number}"), seed).unwrap();
    }
}
