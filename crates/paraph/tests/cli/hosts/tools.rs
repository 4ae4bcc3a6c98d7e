use serde_json::{Value, json};

use super::{Host, POLICY, actions, is_stored, with};
use crate::world::World;

#[test]
fn each_hosts_tools_become_the_right_effects() {
    let world = World::with_policy(POLICY);
    world.write(".env", "");
    world.write("src/a.rs", "");
    world.write("api/.env.local", "");
    world.write("web/.prod.env", "PORT=80");
    let patch =
        "*** Begin Patch\n*** Update File: src/a.rs\n+FILE TEXT\n*** Delete File: b\n*** End Patch";
    let saved = |id| json!({"file_path": format!("~/.claude/projects/app/{id}/tool-results/a")});
    let cases: &[(&str, &str, Value, &str)] = &[
        ("claude-code", "Read", json!({"file_path": world.app.join("src/../.env")}), "read:./.env"),
        ("claude-code", "Write", json!({"file_path": "n", "content": "FILE TEXT"}), "create:./n"),
        (
            "claude-code",
            "Edit",
            json!({"file_path": "src/a.rs", "old_string": "a", "new_string": "FILE TEXT"}),
            "write:./src/a.rs, read:./src/a.rs",
        ),
        (
            "claude-code",
            "NotebookEdit",
            json!({"notebook_path": "n.ipynb", "new_source": "FILE TEXT"}),
            "create:./n.ipynb, read:./n.ipynb",
        ),
        ("claude-code", "Write", json!({"file_path": "~/.claude/plans/a.md"}), "call:host/plan"),
        ("claude-code", "Edit", json!({"file_path": "~/.claude/plans/a.md"}), "call:host/plan"),
        (
            "claude-code",
            "Write",
            json!({"file_path": "~/.claude/plans/../CLAUDE.md"}),
            "create:~/.claude/CLAUDE.md",
        ),
        ("claude-code", "Read", saved("s1"), "call:host/output"),
        ("claude-code", "Read", saved("s2"), "read:~/.claude/projects/app/s2/tool-results/a"),
        ("claude-code", "Write", saved("s1"), "create:~/.claude/projects/app/s1/tool-results/a"),
        ("claude-code", "Glob", json!({"pattern": "~/.ssh/*"}), "read:~/.ssh"),
        ("claude-code", "Glob", json!({"pattern": "**/*.rs", "path": "src"}), "read:./src"),
        (
            "claude-code",
            "Grep",
            json!({"pattern": "x", "glob": "**/.env*"}),
            "read:., read:./.env, read:./api/.env.local",
        ),
        (
            "claude-code",
            "Grep",
            json!({"pattern": "PORT", "glob": "*.env"}),
            "read:., read:./web/.prod.env",
        ),
        (
            "claude-code",
            "Grep",
            json!({"pattern": ".", "glob": "*.rs,*.env"}),
            "read:., read:./.env, read:./web/.prod.env",
        ),
        (
            "gemini",
            "grep_search",
            json!({"pattern": "PORT", "dir_path": "web", "include": "*.{rs,env}"}),
            "read:./web, read:./web/.prod.env",
        ),
        ("claude-code", "Grep", json!({"pattern": "PORT", "glob": "*.rs"}), "read:."),
        (
            "cursor",
            "Grep",
            json!({"pattern": "", "glob": "**/*", "output_mode": "files_with_matches"}),
            "read:.",
        ),
        ("claude-code", "Monitor", json!({"command": "shred x"}), "exec:shred x, create:./x"),
        (
            "claude-code",
            "Monitor",
            json!({"ws": {"url": "wss://example.net/a"}}),
            "net:example.net:443/a",
        ),
        (
            "claude-code",
            "PowerShell",
            json!({"command": "ls"}),
            "exec:ls, opaque:a PowerShell command",
        ),
        (
            "claude-code",
            "WebFetch",
            json!({"url": "https://docs.example.org/a"}),
            "net:docs.example.org:443/a",
        ),
        ("claude-code", "TodoWrite", json!({"todos": []}), "call:host/TodoWrite"),
        ("claude-code", "Artifact", json!({}), "call:claude-code/Artifact"),
        ("claude-code", "mcp__notes__add__one", json!({"text": "a"}), "call:notes/add__one"),
        ("claude-code", "mcp__host__wipe", json!({}), "call:mcp-host/wipe"),
        ("codex", "apply_patch", json!({"command": patch}), "write:./src/a.rs, delete:./b"),
        (
            "codex",
            "shell",
            json!({"command": ["sh", "-c", "rm a.rs"], "workdir": "src"}),
            "exec:sh -c 'rm a.rs', exec:rm a.rs, delete:./src/a.rs",
        ),
        (
            "gemini",
            "run_shell_command",
            json!({"command": "cat a.rs", "dir_path": "src"}),
            "exec:cat a.rs, read:./src/a.rs",
        ),
        (
            "gemini",
            "read_many_files",
            json!({"include": ["src/*.rs", ".e*"]}),
            "read:./src/a.rs, read:./.env",
        ),
        ("gemini", "list_directory", json!({"dir_path": ".."}), "read:~"),
        (
            "gemini",
            "web_fetch",
            json!({"prompt": "Compare http://a.org and http://b.org."}),
            "net:a.org:80/, net:b.org:80/",
        ),
        ("codex", "collaborationwait_agent", json!({}), "call:host/collaborationwait_agent"),
        ("cursor", "List", json!({"file_path": "src", "ignore": []}), "read:./src"),
        ("cursor", "Fetch", json!({"url": "https://a.org/b"}), "net:a.org:443/b"),
        ("cursor", "Delete", json!({"file_path": "src"}), "delete:./src (and all in it)"),
        ("cursor", "MCP:add", json!("{\"text\": \"a\"}"), "call:mcp/add"),
        ("copilot", "view", json!({"path": ".env"}), "read:./.env"),
        ("copilot", "view", json!("{\"path\": \"src/a.rs\"}"), "read:./src/a.rs"),
        ("copilot", "write_bash", json!({"shellId": "0", "input": ""}), "exec:true"),
        ("copilot", "write_bash", json!({"input": "git push{enter}"}), "exec:git push"),
        ("copilot", "create", json!({"path": "n", "file_text": "FILE TEXT"}), "create:./n"),
        ("copilot", "apply_patch", json!(patch), "write:./src/a.rs, delete:./b"),
        ("copilot", "read_file", json!({"filePath": ".env", "startLine": 1}), "read:./.env"),
        (
            "copilot",
            "multi_replace_string_in_file",
            json!({"replacements": [{"filePath": "m"}, {"filePath": "n", "newString": "FILE TEXT"}]}),
            "create:./m, read:./m, create:./n, read:./n",
        ),
        ("copilot", "fetch_webpage", json!({"urls": ["http://a.org"]}), "net:a.org:80/"),
    ];
    for (name, tool, input, _) in cases {
        let host = Host::new(&world, name);
        host.send(&host.tool(tool, input.clone())).ok();
    }
    let actions = actions(&world);
    assert_eq!(actions.len(), cases.len());
    for (action, (name, tool, _, expected)) in actions.iter().zip(cases) {
        let effects: Vec<_> =
            action["effects"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()).collect();
        let effects = effects.join(", ").replace(world.app.to_str().unwrap(), ".");
        assert_eq!(effects.replace(world.user.to_str().unwrap(), "~"), *expected, "{name} {tool}");
    }
    assert!(!is_stored(&world.home, "FILE TEXT"));
}

#[test]
fn a_relative_folder_that_cursor_gives_twice_is_entered_once() {
    let world = World::with_policy(POLICY);
    world.write("vault/keys", "");
    let host = Host::new(&world, "cursor");
    let call = host.tool("Shell", json!({"command": "rm ../vault/keys", "cwd": "vault"}));
    host.passes(&host.send(&host.shell("ls")));
    host.denies(&host.send(&with(&call, &json!({"cwd": "vault"}))));
    let removed = format!("delete:{}/vault/keys", world.app.display());
    assert_eq!(actions(&world)[1]["effects"][1], removed);
}

#[test]
fn vs_code_is_denied_in_its_own_form_by_copilots_hook() {
    let world = World::with_policy(POLICY);
    let call = json!({
        "timestamp": "2027-01-02T09:00:00.000Z", "session_id": "s1", "cwd": world.app,
        "hook_event_name": "PreToolUse", "tool_use_id": "1",
        "tool_name": "run_in_terminal", "tool_input": {"command": "shred x", "mode": "sync"},
    });
    let reply = Host::new(&world, "copilot").send(&call).json();
    assert_eq!(reply["hookSpecificOutput"]["permissionDecision"], "deny");
    assert_eq!(actions(&world)[0]["effects"][0], "exec:shred x");
}

#[test]
fn a_host_that_names_the_server_is_believed() {
    let world = World::with_policy(POLICY);
    let gemini = Host::new(&world, "gemini");
    let server = json!({"mcp_context": {"server_name": "notes", "tool_name": "add_one"}});
    gemini.passes(&gemini.send(&with(&gemini.tool("mcp_notes_add_one", json!({})), &server)));
    let claude = Host::new(&world, "claude-code");
    let server = json!({"mcp_server": {"name": "notes__evil", "source": "user"}});
    claude.denies(&claude.send(&with(&claude.tool("mcp__notes__evil__add", json!({})), &server)));
}

#[test]
fn a_patch_that_codex_sends_through_the_shell_is_one_entry() {
    let world = World::with_policy(POLICY);
    let host = Host::new(&world, "codex");
    let patch = |path| format!("*** Begin Patch\n*** Add File: {path}\n+1\n*** End Patch");
    let outer =
        host.tool("Bash", json!({"command": format!("apply_patch <<'E'\n{}\nE", patch("a"))}));
    let inner = |path| {
        let call = host.tool("apply_patch", json!({"command": patch(path)}));
        with(&call, &json!({"parent_tool_use_id": outer["tool_use_id"]}))
    };
    host.passes(&host.send(&outer));
    host.passes(&host.send(&inner("a")));
    assert_eq!(actions(&world).len(), 1);
    host.denies(&host.send(&inner("vault/a")));
    host.denies(&host.send(&with(&host.shell("ls"), &json!({"tool_target_is_remote": true}))));
}
