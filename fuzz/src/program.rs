//! The effects of awk and sed programs, which the shell's target seldom gets as far as.

use paraph_core::{Effect, Json};

use crate::gate::{CONTEXT, assert_can_be_sent};

/// Each program, and a first line that writes the file `canary`.
const PROGRAMS: [(&str, &str); 2] = [("awk", "BEGIN { print > \"canary\" }"), ("sed", "w canary")];

pub fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    for (program, first) in PROGRAMS {
        let effects = CONTEXT.argv(&[program, &format!("{first}\n{text}")]);
        let is_seen = |effect: &Effect| match effect.as_file() {
            Some((_, file)) => file.path.as_str().ends_with("/canary"),
            None => matches!(effect, Effect::Opaque(_)),
        };
        assert!(effects.iter().any(is_seen), "{effects:?}");
        assert_can_be_sent(CONTEXT.action(program, Json::Null, effects));
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let programs = [
        r#"/a\/b/ && $1 > 2 { printf("%s\n", $2 / 3) >> "out"; next } # c"#,
        r#"function f(a) { "date" | getline a; while ((getline < "in") > 0) print a | "sort" }"#,
        r#"END { system("rm " $1); print (1 > 2) ? "a" : "b" > "/dev/stderr" }"#,
        "1,/a[/]b/I!{s|a\\|b|c|gw out\n y/a/b/; r in\n}; :a; $!ba",
        "0~2a\\\ntext\\\nmore\n\\,x,e ls\ns/a/b/e",
    ];
    programs.map(Into::into).into()
}
