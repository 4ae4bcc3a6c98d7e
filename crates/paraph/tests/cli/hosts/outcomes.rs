//! A call has succeeded only if its host says so, and has failed only if that is known.

use serde_json::{Value, json};

use super::{HOSTS, Host, POLICY, actions, with};
use crate::world::World;

/// Of a call that ends with the host's event for a success, changed by `fields`.
fn stage(host: &Host, call: Value, fields: Value) -> Value {
    stage_after(host, call, "succeeded", fields)
}

fn stage_after(host: &Host, call: Value, how: &str, fields: Value) -> Value {
    host.passes(&host.send(&call));
    host.send(&with(&host.after(&call, how, ""), &fields)).ok();
    let entry = &actions(host.world).pop().unwrap()["entry"];
    host.world.run(&format!("show {entry} --json")).json()["stage"].clone()
}

fn mcp_call(host: &Host) -> Value {
    with(&host.tool("mcp__notes__add", json!({})), &json!({"mcp_server": {"name": "notes"}}))
}

fn result(host: &Host, result: Value) -> Value {
    match host.name {
        "cursor" if result.is_null() => json!({"tool_output": null}),
        "cursor" => json!({"tool_output": result.to_string()}),
        "copilot" => json!({"hook_event_name": "postToolUse", "toolResult": result}),
        _ => json!({"tool_response": result}),
    }
}

#[test]
fn only_what_the_host_says_has_ended_well_reads_as_succeeded() {
    let world = World::with_policy(POLICY);
    let gemini = Host::new(&world, "gemini");
    let response = |text: &str| json!({"tool_response": {"llmContent": text}});
    for (text, expected) in [
        ("Output: Exit Code: 3\nExit Code: 2\nok\nProcess Group PGID: 7", "succeeded"),
        (
            "Output: a\nExit Code: 0\nExit Code: 2\nBackground PIDs: 8\nProcess Group PGID: 7",
            "failed",
        ),
        ("Output: (empty)\nSignal: 9\nProcess Group PGID: 7", "failed"),
        ("Command was cancelled by user before it could complete.", "failed"),
        ("Command moved to background (PID: 7). Output hidden.", "unknown"),
    ] {
        let text = format!("<untrusted_context>\n{text}\n</untrusted_context>");
        assert_eq!(stage(&gemini, gemini.shell("make"), response(&text)), expected, "{text}");
    }
    let read = gemini.tool("read_file", json!({"file_path": "build.log"}));
    assert_eq!(stage(&gemini, read, response("Exit Code: 1")), "succeeded");

    let copilot = Host::new(&world, "copilot");
    for (text, expected) in [
        ("2 failed\n<shellId: 2 completed with exit code 1>", "failed"),
        ("<exited with exit code 0>\n<exited with exit code 1>\n", "failed"),
        ("ok\n<exited with exit code 0>", "succeeded"),
        ("<command with shellId: 2 is still running after 30 seconds>", "unknown"),
    ] {
        let result = json!({"toolResult": {"resultType": "success", "textResultForLlm": text}});
        assert_eq!(stage(&copilot, copilot.shell("make"), result), expected, "{text}");
    }

    let printed = json!({"toolResult": "{\"exit_code\": 0}"});
    assert_eq!(stage(&copilot, copilot.shell("make"), printed), "unknown");

    let claude = Host::new(&world, "claude-code");
    for (call, response, expected) in [
        (claude.shell("grep a b"), json!({"returnCodeInterpretation": "None found"}), "unknown"),
        (claude.tool("Agent", json!({})), json!({"isAsync": true}), "unknown"),
        (claude.tool("TaskUpdate", json!({})), json!({"success": false}), "failed"),
    ] {
        assert_eq!(stage(&claude, call, json!({"tool_response": response})), expected);
    }
    let failed =
        json!({"hook_event_name": "PostToolUseFailure", "error": "Exit code 127\nno make"});
    assert_eq!(stage(&claude, claude.shell("make"), failed), "failed");
    assert_eq!(world.log().pop().unwrap()["outcome"]["exit"], 127);

    let codex = Host::new(&world, "codex");
    let printed = json!({"tool_response": "{\"exit_code\": 0}"});
    assert_eq!(stage(&codex, codex.shell("make"), printed), "unknown");
    let patch = json!({"command": "*** Begin Patch\n*** Add File: a\n+a\n*** End Patch"});
    let applied = json!({"tool_response": "Exit code: 0\nWall time: 0 seconds\nOutput:\nA a"});
    assert_eq!(stage(&codex, codex.tool("apply_patch", patch), applied), "succeeded");
}

#[test]
fn a_result_that_is_missing_or_cannot_be_read_is_unknown() {
    let world = World::with_policy(POLICY);
    for name in HOSTS {
        let host = Host::new(&world, name);
        for (told, expected) in [
            (json!({"llmContent": "ok", "isError": null, "error": ""}), "succeeded"),
            (json!({"llmContent": "no", "isError": true, "interrupted": null}), "failed"),
            (json!({"llmContent": "no", "isError": "true"}), "unknown"),
            (json!({"llmContent": "later", "resultType": "pending"}), "unknown"),
            (Value::Null, "unknown"),
        ] {
            let stage = stage(&host, mcp_call(&host), result(&host, told.clone()));
            assert_eq!(stage, expected, "{name}: {told}");
        }
    }
    let claude = Host::new(&world, "claude-code");
    let watch = claude.tool("Monitor", json!({"command": "make"}));
    assert_eq!(stage(&claude, watch, result(&claude, json!({"taskId": "b1"}))), "unknown");
    let text =
        json!({"result_type": "success", "text_result_for_llm": "<exited with exit code 1>"});
    assert_eq!(stage(&claude, claude.shell("make"), result(&claude, text)), "unknown");
    let gemini = Host::new(&world, "gemini");
    assert_eq!(stage(&gemini, mcp_call(&gemini), result(&gemini, json!({}))), "unknown");
}

#[test]
fn what_an_mcp_tool_found_is_not_its_own_failure() {
    let world = World::with_policy(POLICY);
    let build = json!({"exit_code": 2, "error": "it did not compile", "success": false});
    for name in ["claude-code", "codex", "cursor"] {
        let host = Host::new(&world, name);
        for found in [build.clone(), build.to_string().into()] {
            assert_eq!(stage(&host, mcp_call(&host), result(&host, found)), "succeeded", "{name}");
        }
    }
}

#[test]
fn a_call_that_the_host_stopped_waiting_for_is_unknown() {
    let world = World::with_policy(POLICY);
    let lost = "MCP error -32000: Connection closed";
    for (name, fields, expected) in [
        ("claude-code", json!({"error": "no such note"}), "failed"),
        ("claude-code", json!({"error": "aborted", "is_interrupt": true}), "unknown"),
        ("claude-code", json!({"error": "MCP error -32001: Request timed out"}), "unknown"),
        ("cursor", json!({"failure_type": "permission_denied"}), "failed"),
        ("cursor", json!({"failure_type": "timeout"}), "unknown"),
        ("cursor", json!({"is_interrupt": true}), "unknown"),
        ("gemini", json!({"tool_response": {"error": {"message": "no such note"}}}), "failed"),
        ("gemini", json!({"tool_response": {"error": {"message": lost}}}), "unknown"),
        ("copilot", json!({"error": lost}), "unknown"),
        ("copilot", json!({"toolResult": {"resultType": "timeout", "error": "30 s"}}), "unknown"),
        ("copilot", json!({"toolResult": {"resultType": "failure"}}), "failed"),
    ] {
        let host = Host::new(&world, name);
        let stage = stage_after(&host, mcp_call(&host), "failed", fields.clone());
        assert_eq!(stage, expected, "{name}: {fields}");
    }
    // A command's status stands, whatever it printed.
    let claude = Host::new(&world, "claude-code");
    let killed = json!({"error": "Exit code 143\nCommand timed out", "is_interrupt": true});
    assert_eq!(stage_after(&claude, claude.shell("make"), "failed", killed), "failed");
}
