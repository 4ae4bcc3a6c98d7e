//! What goes to outsiders: exports, proofs, spreadsheets and reports; and erasing from all of them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use paraph::{Act, Action, Effect, Name, Paraph};

use crate::world::{Ran, World};

/// Adds actions quickly, through the library.
fn fill(world: &World, count: usize) {
    let paraph = Paraph::open(&world.home).unwrap();
    let agent = paraph.identity(&Name::AGENT).unwrap();
    (0..count).for_each(|number| {
        drop(
            agent
                .act(&Act::new(Action::new(
                    "sh",
                    vec![Effect::exec(["echo", &format!("filler-{number}")])],
                )))
                .unwrap(),
        )
    });
}

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let one = |file: fs::DirEntry| {
        if file.path().is_dir() {
            files(&file.path())
        } else {
            [(file.path(), fs::read(file.path()).unwrap())].into()
        }
    };
    fs::read_dir(folder).unwrap().flat_map(|file| one(file.unwrap())).collect()
}

fn holds(folder: &Path, text: &str) -> bool {
    files(folder).values().any(|bytes| String::from_utf8_lossy(bytes).contains(text))
}

/// As a stranger with no home runs it.
fn audit(world: &World, folder: &str, options: &str) -> Ran {
    let stranger = World::new();
    let ran = stranger.run(&format!(
        "audit {} --key {} {options}",
        world.app.join(folder).display(),
        world.key()
    ));
    assert!(!stranger.home.exists());
    ran
}

#[test]
fn an_export_grows_in_place_and_extends_its_earlier_checkpoints() {
    let world = World::new();
    world.run("export out --json").exits(1).says("paraph init");
    let hold = world.run("act --json 'exec:git push'").exits(4).entry();
    world.run(&format!("approve {hold} --yes --waive 'exec:git push' --for 1h")).ok();
    world.run("export out").ok();
    let first = world.write(
        "first",
        format!("\u{feff}{}\r\n", world.run("checkpoint").ok().stdout.replace('\n', "\r\n")),
    );
    fill(&world, 300);
    world.run("export out").ok();
    let written = fs::metadata(world.app.join("out/tile/entries/000")).unwrap().modified().unwrap();
    fill(&world, 250);
    assert_eq!(world.run("export out --json").ok().json()["added"], 250);
    assert_eq!(
        fs::metadata(world.app.join("out/tile/entries/000")).unwrap().modified().unwrap(),
        written
    );

    let names: Vec<_> = files(&world.app.join("out"))
        .into_keys()
        .map(|path| path.strip_prefix(world.app.join("out")).unwrap().display().to_string())
        .collect();
    let expected = "bodies/000 bodies/001 bodies/002.p/46 checkpoint format tile/0/000 tile/0/001 tile/0/002.p/46 tile/1/000.p/1 tile/1/000.p/2 \
        tile/entries/000 tile/entries/001 tile/entries/002.p/46";
    assert_eq!(names.join(" "), expected);
    let report =
        audit(&world, "out", &format!("--json --checkpoint {}", first.display())).ok().json();
    assert_eq!(
        [
            &report["decided_again"],
            &report["approvals"],
            &report["waivers"],
            &report["outcomes_unknown"]
        ],
        [558, 1, 1, 550]
    );

    world.run("act read:./later").ok();
    let later = world.write("later", world.run("checkpoint").ok().stdout);
    audit(&world, "out", &format!("--checkpoint {}", later.display())).exits(1).says("rolled back");
    world.run("export .").exits(1).says("something other than an export");
    World::with_policy("default = 'deny'")
        .run(&format!("export {}", world.app.join("out").display()))
        .exits(1)
        .says("another log");
}

#[test]
fn any_file_that_is_missing_cut_swapped_changed_or_oversized_is_a_named_failure() {
    let world = World::new();
    fill(&world, 260);
    world.run("export out").ok();
    let (key, sound) = (world.key(), files(&world.app.join("out")));
    let audit = || world.run(&format!("audit out --key {key}"));
    for (place, (path, bytes)) in sound.iter().enumerate() {
        let flipped = |at: usize| [&bytes[..at], &[bytes[at] ^ 1], &bytes[at + 1..]].concat();
        let other = sound.values().cycle().nth(place + 1).unwrap().clone();
        let changes = [
            flipped(0),
            flipped(bytes.len() / 2),
            flipped(bytes.len() - 2),
            bytes[..bytes.len() - 1].to_vec(),
            [bytes.as_slice(), b"\0"].concat(),
            vec![],
            other,
        ];
        for changed in changes {
            fs::write(path, changed).unwrap();
            let failed = audit().exits(1).stderr;
            assert!(
                ["entry ", "tile/", "checkpoint", "format"]
                    .iter()
                    .any(|name| failed.contains(name)),
                "{path:?}: {failed}"
            );
        }
        fs::write(path, bytes).unwrap();
        fs::File::options().write(true).open(path).unwrap().set_len(1 << 40).unwrap();
        audit().exits(1);
        fs::remove_file(path).unwrap();
        audit().exits(1).says(path.file_name().unwrap().to_str().unwrap());
        std::os::unix::fs::symlink("/dev/zero", path).unwrap();
        audit().exits(1).says("not a plain file");
        fs::remove_file(path).unwrap();
        fs::write(path, bytes).unwrap();
    }
    audit().ok();
}

#[test]
fn an_export_that_withholds_bodies_does_not_pass_in_full() {
    let world = World::new();
    let entry = world.run("act --json read:./private-plans").ok().entry();
    world.run("export out --withhold").ok();
    assert!(!holds(&world.app.join("out"), "private-plans"));
    audit(&world, "out", "")
        .exits(1)
        .says("NOT a full pass")
        .says(&format!("from entry {entry} on"))
        .says("6 decided again");
    assert_eq!(audit(&world, "out", "--json").json()["passed"], false);
    world.run("export out").exits(1).says("without the actions' bodies");
}

#[test]
fn what_is_erased_is_gone_from_the_home_and_from_the_next_export() {
    let world = World::new();
    let mission = world.run("mission create --json --start 'A goal'").ok().entry();
    world.run(&format!("act --mission {mission} read:./of-the-mission")).ok();
    let hold = world.run("act --json 'exec:git push by-number'").exits(4).entry();
    world.run(&format!("erase {hold} --yes")).exits(1).says("still open");
    world.run(&format!("approve {hold} --yes")).ok();
    world.run("act 'exec:git push by-number'").ok();
    fill(&world, 300);
    world.run("export out").ok();
    world.run("act 'exec:git push still-held'").exits(4);

    world.run(&format!("erase {hold}")).exits(1).says("nothing was erased");
    world.run(&format!("erase {hold} --yes --as agent")).exits(3);
    world.run("erase 2 --yes").exits(1).says("only actions can be erased");
    world.run("erase --older-than 1d --yes").ok().says("Actions erased: 0.");
    for (which, text, count) in [
        (hold.to_string(), "by-number", 2),
        (format!("--mission {mission}"), "of-the-mission", 1),
        ("--older-than 0s".into(), "filler-", 300),
    ] {
        assert!(world.home_holds(text) && holds(&world.app.join("out"), text));
        assert_eq!(world.run(&format!("erase {which} --yes --json")).ok().json()["erased"], count);
        assert!(!world.home_holds(text));
        world.run("export out").ok();
        assert!(!holds(&world.app.join("out"), text));
        audit(&world, "out", "").ok();
    }
    world.run("stop").ok();
    world.run("holds").ok().says("still-held");
    assert_eq!(world.run("audit --json").ok().json()["erased"], 303);
    world
        .run_with("verify -", world.run(&format!("receipt {hold}")).ok().stdout)
        .ok()
        .says("erased")
        .says("owner: approve hold");
    world.run("log --json").ok();
}

#[test]
fn proofs_verify_offline_and_after_mail() {
    let (world, stranger) = (World::new(), World::new());
    let key = world.key();
    let older = stranger.write("older", world.run("checkpoint").ok().stdout);
    let entry = world.run("act --json read:./private").ok().entry();
    let newer = stranger.write("newer", world.run("checkpoint").ok().stdout);
    fill(&world, 40);
    let verify = |proof: &str, options: &str| {
        stranger.run_with(&format!("verify - --key {key} {options}"), proof)
    };

    let inclusion = world.run(&format!("proof {entry}")).ok().stdout;
    assert!(inclusion.starts_with("c2sp.org/tlog-proof@v1\n") && !inclusion.contains("private"));
    verify(&format!("\u{feff}{}\r\n", inclusion.replace('\n', " \r\n")), "")
        .ok()
        .says(&format!("entry {entry}, of"));
    verify(&inclusion.replace(&format!("index {entry}"), "index 5"), "")
        .exits(1)
        .says("does not hold");

    let growth = world
        .run(&format!("proof --from {} --to {}", older.display(), newer.display()))
        .ok()
        .stdout;
    verify(&growth, "--checkpoint older").ok().says("among the first 7");
    verify(&growth, "--checkpoint newer").exits(1);
    verify(&growth, "").exits(2);
    verify(
        &world.run(&format!("proof --from {}", newer.display())).ok().stdout,
        "--checkpoint newer",
    )
    .ok()
    .says("among the first 47");
}

#[test]
fn an_agents_text_is_no_formula_and_no_markup() {
    let world = World::new();
    let mission =
        world.run("mission create --json --start '</title><script>alert(1)</script>'").ok().entry();
    for tool in ["=cmd()", " +1", "@a", "-2", "a;=b", "\t=c", "<img src=x>\"\n"] {
        let tool = shlex::try_quote(tool).unwrap();
        world.run(&format!("act --mission {mission} --tool={tool} --args=-1 call:{tool}")).exits(4);
    }
    let text = world.run("log --format csv").ok().stdout;
    let rows: Vec<_> =
        csv::Reader::from_reader(text.as_bytes()).records().map(Result::unwrap).collect();
    assert_eq!((rows.len(), &rows[7][7], &rows[7][4]), (14, "'=cmd()", "hold"));
    assert!(
        rows.iter()
            .flatten()
            .flat_map(|cell| cell.split(';'))
            .all(|cell| !cell.trim_start().starts_with(['=', '+', '-', '@']))
    );
    assert_eq!(world.run("log --format jsonl").ok().lines(), world.log());

    let page = world.run(&format!("log --format html --mission {mission}")).ok().stdout;
    assert!(
        page.contains("&lt;script&gt;")
            && page.contains("hold: 7")
            && !page.contains("<script")
            && !page.contains("<img")
    );
}
