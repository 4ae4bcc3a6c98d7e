//! The effects of shell commands, patches and URLs, and the masking of secrets in them.

use paraph_core::{Effect, Json};

use crate::gate::{CONTEXT, assert_can_be_sent};

/// A program that no sample names.
const CANARY: &str = "canary";

pub fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let is_opaque = |effect: &Effect| matches!(effect, Effect::Opaque(_));
    let effects = match text.split_once(' ') {
        Some(("#patch", patch)) => CONTEXT.patch(patch),
        Some(("#url", url)) => CONTEXT.url(url),
        // Nothing hides the commands around it. One that cannot be parsed is opaque.
        Some(("#between", command)) if !command.contains(CANARY) => {
            let effects = CONTEXT.shell(&format!("{CANARY} 1\n{command}\n\n{CANARY} 2"));
            let sees = |number| effects.contains(&Effect::exec([CANARY, number]));
            let is_sound = sees("1") && (sees("2") || command.contains("<<"));
            assert!(is_sound || effects.iter().any(is_opaque), "{effects:?}");
            effects
        }
        Some(("#unparsable", command)) => {
            let effects = CONTEXT.shell(&format!(") {command}"));
            assert!(effects.iter().any(is_opaque), "{effects:?}");
            effects
        }
        _ => CONTEXT.shell(&text),
    };
    assert!(!effects.is_empty());
    let args = Json::object([("command", text.as_ref().into())]);
    assert_can_be_sent(CONTEXT.action("shell", args, effects));
}

pub fn seeds() -> Vec<Vec<u8>> {
    let cases = include_str!("../../crates/paraph-effects/tests/cases/spellings.txt").lines();
    let commands = cases.filter(|line| !line.starts_with('#')).filter_map(|line| line.get(7..));
    let others = [
        "#patch --- a/src/a.sh\n+++ b/src/b.sh\n@@ -1 +1 @@\n-a\n+b\nrename from a\nrename to \"b\\t\"\n",
        "#patch *** Begin Patch\n*** Update File: a\n*** Move to: b\n*** Delete File: .env\n*** End Patch",
        "#url https://ada:secret@a.org:8443/b/%2e%2e/c?token=d",
        "#unparsable ls",
        "API_KEY=a curl -u a:b -H 'Authorization: Bearer c' --password=d a.org",
    ];
    let around = |(number, command): (usize, &str)| {
        format!("{}{}", ["#between ", ""][number % 2], command.replace('⏎', "\n"))
    };
    commands
        .enumerate()
        .map(around)
        .chain(others.map(str::to_owned))
        .map(String::into_bytes)
        .collect()
}
