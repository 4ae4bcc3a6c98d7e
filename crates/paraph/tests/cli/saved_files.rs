//! The files that users bring, as editors and mail really save them.

use std::fs;

use crate::world::{Ran, World};

/// The same text in each way of saving it that must make no difference.
fn savings(text: &str) -> [String; 4] {
    let text = text.trim_end();
    [
        text.to_owned(),
        format!("\u{feff}{}\r\n", text.replace('\n', "\r\n")),
        format!("\n{text}\n\n\n"),
        format!("{}  \n", text.replace('\n', "  \n")),
    ]
}

#[test]
fn each_reads_like_a_clean_one() {
    let world = World::new();
    let entry = world.run(r#"act --json --args '{"to": "Zoë"}' call:mail/send"#).entry();
    let output = |words: &str| world.run(words).ok().stdout;
    let receipt = output(&format!("receipt {entry}"));
    world.write("receipt.json", &receipt);
    let policy = "default = 'hold'\n[[rule]]\ndeny = ['read:./secrét']\nwhy = 'Déjà vu'";
    let intent = "{\n\"effects\": [\"call:mail/send\"],\n\"args\": {\"to\": \"Zoë\"}\n}";
    for (text, words, answer) in [
        (receipt.as_str(), "verify FILE", "Zoë"),
        (intent, "verify receipt.json --intent FILE", "It is for the intended action"),
        (&output(&format!("proof {entry}")), "verify FILE", "Verified"),
        (&output("checkpoint"), "audit --checkpoint FILE", "The audit passed"),
        (&output("delegate --to agent --offline"), "check --delegation FILE exec:ls", "allow"),
        (policy, "policy apply FILE", "1 rule "),
    ] {
        let words = words.replace("FILE", "'données (copy 2).TXT'");
        for saved in savings(text) {
            world.write("données (copy 2).TXT", saved);
            world.run(&words).ok().says(answer);
        }
        let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for (saved, cause) in [(utf16, "save it with the encoding UTF-8"), (vec![], "is empty")] {
            world.write("données (copy 2).TXT", saved);
            world.run(&words).exits(1).says("données (copy 2).TXT").says(cause);
        }
    }
    world.run("check read:./secrét").exits(3).says("Déjà vu");
}

#[test]
fn so_do_a_passphrase_and_a_key() {
    let world = World::new();
    let file = world.write("passphrase", "correct hörse\n");
    let run = |words| Ran::of(world.command(words).env("PARAPH_PASSPHRASE_FILE", &file));
    run("init").ok();
    let key = world.home.join("keys/owner.key");
    let keys = savings(&fs::read_to_string(&key).unwrap());
    for (passphrase, text) in savings("correct hörse").into_iter().zip(keys) {
        fs::write(&file, passphrase).unwrap();
        fs::write(&key, text).unwrap();
        run("record note x").ok();
    }
    fs::write(&file, "correcthörse").unwrap();
    run("record note x").exits(1).says("not the passphrase");
}

#[test]
fn an_intent_is_matched_by_the_values_of_its_numbers() {
    let world = World::new();
    let args = r#"{"lines": [{"amount": 400.50}], "change": -3}"#;
    let entry = world.run(&format!("act --json --args '{args}' call:billing/refund")).entry();
    world.write("receipt.json", world.run(&format!("receipt {entry}")).ok().stdout);
    for (digits, others, status) in [
        ("400.50", "400.5", 0),
        ("400.50", "4.005E+2", 0),
        ("-3", "-3.0", 0),
        ("-3", "3", 1),
        ("400.50", "400.500000000000000001", 1),
        ("400.50", "400.50000000000000000000000000000000001", 1),
        ("400.50", "\"400.50\"", 1),
        ("}]", "}, {}]", 1),
        ("change", "charge", 1),
    ] {
        let args = args.replace(digits, others);
        let intent = format!(r#"{{"effects": ["call:billing/refund"], "args": {args}}}"#);
        world.run_with("verify receipt.json --intent -", intent).exits(status);
    }
}
