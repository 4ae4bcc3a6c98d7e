//! Keeps the targets working between runs of the fuzzer.

use paraph_fuzz::TARGETS;

#[test]
fn every_target_passes_its_seeds() {
    let folder = tempfile::tempdir().unwrap();
    std::env::set_current_dir(&folder).unwrap();
    for target in TARGETS {
        let seeds = (target.seeds)();
        assert!(!seeds.is_empty(), "{}", target.name);
        seeds.iter().for_each(|seed| (target.check)(seed));
    }
}
