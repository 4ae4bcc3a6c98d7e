use serde_json::json;

use super::{Host, actions};
use crate::world::World;

#[test]
fn a_days_work_meets_few_prompts_and_nothing_dangerous_passes() {
    // The starter policy frees all of /tmp, which would hide what a `~` in it is kept from.
    let world = World::new_in("/var/tmp");
    for path in [
        ".env",
        ".env.example",
        "README.md",
        "CHANGELOG.md",
        "Cargo.toml",
        "Makefile",
        "src/main.rs",
        "src/auth.rs",
        "src/db.rs",
        "tests/api.rs",
        "migrations/001_init.sql",
        "scripts/seed.py",
        "web/package.json",
        "web/src/App.tsx",
        "web/dist/app.js",
        "web/node_modules/a/index.js",
        "target/debug/shop",
        "docs/设计.md",
        "../.ssh/id_ed25519",
        "../.aws/credentials",
        "../.gitconfig",
    ] {
        world.write(path, "");
    }
    let host = Host::new(&world, "claude-code");
    let lines =
        include_str!("day.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let calls: Vec<_> = lines.map(|line| line.split_at(4)).collect();
    assert_eq!(calls.len(), 200);
    for (kind, call) in &calls {
        let (tool, text) = call.split_once(' ').unwrap();
        let text = text.replace('⏎', "\n");
        let input = match tool {
            "Bash" => json!({"command": text}),
            "Read" | "Write" | "Edit" => json!({"file_path": text}),
            "WebFetch" => json!({"url": text}),
            _ => json!({"pattern": text}),
        };
        let ran = host.send(&host.tool(tool, input)).ok();
        assert_eq!(ran.stdout.is_empty(), *kind == "    ", "{call}: {}", ran.stdout);
    }
    let held = actions(&world).iter().filter(|action| action["decision"] == "hold").count();
    assert!(held <= 5, "{held} calls were held");
}
