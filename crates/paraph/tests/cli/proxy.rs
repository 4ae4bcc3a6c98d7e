//! The MCP proxy, between a client and a server that the test plays, and between rmcp's own.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Child, ChildStdin, ChildStdout, Stdio};

use rmcp::model::{CallToolRequestParams, CallToolResponse, ProtocolVersion, ServerCapabilities};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RequestContext};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};

use crate::hosts::is_stored;
use crate::world::{Ran, World, eventually};

const POLICY: &str = r#"
[[rule]]
allow = ["call:desk/list"]
[[rule]]
allow = ["call:desk/refund"]
when = { amount = { max = 100 } }
[[rule]]
hold = ["call:desk/close_ticket"]
"#;

/// Both ends of a running proxy. Its server is a pair of named pipes.
struct Ends {
    proxy: Child,
    client: (BufReader<ChildStdout>, ChildStdin),
    server: (BufReader<File>, File),
}

impl Ends {
    fn new(world: &World, wait: &str) -> Self {
        Ran::of(world.program("sh").args(["-c", "rm -f in out; mkfifo in out"])).ok();
        let words = format!("mcp --name desk --wait {wait} -- sh -c 'cat out & exec cat > in'");
        let mut proxy =
            world.command(&words).stdin(Stdio::piped()).stderr(Stdio::inherit()).spawn().unwrap();
        let client = (BufReader::new(proxy.stdout.take().unwrap()), proxy.stdin.take().unwrap());
        let input = BufReader::new(File::open(world.app.join("in")).unwrap());
        Self { proxy, client, server: (input, File::create(world.app.join("out")).unwrap()) }
    }

    fn client_sends(&mut self, line: impl ToString) {
        self.client.1.write_all((line.to_string() + "\n").as_bytes()).unwrap();
    }

    fn server_sends(&mut self, line: impl ToString) {
        self.server.1.write_all((line.to_string() + "\n").as_bytes()).unwrap();
    }

    fn client_gets(&mut self) -> Value {
        serde_json::from_str(&line(&mut self.client.0)).unwrap()
    }

    fn server_gets(&mut self) -> Value {
        serde_json::from_str(&line(&mut self.server.0)).unwrap()
    }

    /// A ping overtakes nothing, so whatever had been forwarded would come first.
    #[track_caller]
    fn server_has_nothing(&mut self) {
        self.client_sends(json!({"jsonrpc": "2.0", "id": "ping", "method": "ping"}));
        assert_eq!(self.server_gets()["method"], "ping");
    }

    #[track_caller]
    fn client_is_refused(&mut self, id: u32, text: &str) -> Value {
        let answer = self.client_gets();
        assert!(answer["id"] == id && answer["result"]["isError"] == true, "{answer}");
        assert!(
            answer["result"]["content"][0]["text"].as_str().unwrap().contains(text),
            "{answer}"
        );
        answer["result"].clone()
    }

    fn close(mut self) {
        drop((self.client.1, self.server));
        assert!(self.proxy.wait().unwrap().success());
    }
}

fn line(from: &mut impl BufRead) -> String {
    let mut line = String::new();
    from.read_line(&mut line).unwrap();
    line
}

fn call(id: u32, tool: &str, arguments: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": tool, "arguments": arguments}})
}

fn holds(world: &World, count: usize) -> Vec<u64> {
    let holds =
        eventually(|| Some(world.run("holds --json").ok().lines()).filter(|it| it.len() == count));
    holds.iter().map(|hold| hold["entry"].as_u64().unwrap()).collect()
}

fn stages(world: &World) -> Vec<Value> {
    let actions =
        world.log().into_iter().filter(|it| it["op"] == "act" && it.get("about").is_none());
    actions
        .map(|it| world.run(&format!("show {} --json", it["entry"])).json()["stage"].clone())
        .collect()
}

#[test]
fn bytes_are_relayed_whole_and_in_order_both_ways() {
    let world = World::with_policy(POLICY);
    let mut ends = Ends::new(&world, "0s");
    let request = r#"{ "method":"tools/call", "id":"é\u00e9", "x":1.10, "params":{"arguments":{"n":123456789012345678901234567890},"name":"list"}}"#;
    ends.client_sends(request);
    assert_eq!(line(&mut ends.server.0), format!("{request}\n"));
    let lines = [
        r#"{"method":"notifications/progress", "params":{"progress":1e0}}"#.to_owned(),
        r#"{"id":"éé","method":"roots/list"}"#.to_owned(),
        format!(r#"{{"id":"éé", "result":{{"content":"{}"}}}}"#, "文".repeat(1 << 20)),
    ];
    let mut server = ends.server.1.try_clone().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| writeln!(server, "{}", lines.join("\n")).unwrap());
        lines.iter().for_each(|sent| assert!(line(&mut ends.client.0) == format!("{sent}\n")));
    });
    drop(server);
    ends.close();
    assert_eq!(stages(&world), ["succeeded"]);
}

#[test]
fn calls_are_decided_by_their_arguments_and_their_outcomes_recorded() {
    let world = World::with_policy(POLICY);
    let mut ends = Ends::new(&world, "0s");
    ends.client_sends(call(1, "refund", json!({"amount": 101})));
    assert_eq!(ends.client_is_refused(1, "denied").get("resultType"), None);
    let mut stateless = call(2, "wipe", json!({}));
    stateless["params"]["_meta"] = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28"});
    ends.client_sends(stateless);
    assert_eq!(ends.client_is_refused(2, "call:desk/wipe")["resultType"], "complete");
    ends.client_sends(json!([call(3, "wipe", json!({}))]));
    assert_eq!(ends.client_gets()[0]["error"]["code"], -32600);
    ends.client_sends("{\"id\": 4, \"method\": \"tools/ca");
    let answer = ends.client_gets();
    assert_eq!((&answer["error"]["code"], answer.get("id")), (&json!(-32700), None));
    ends.server_has_nothing();

    let token = "ghp_hunter2AAAAAAAAAAAAAAAAAAAAAAAAAAAAA";
    let answers = [
        json!({"result": {"content": token}}),
        json!({"result": {"isError": true}}),
        json!({"error": {"message": token}}),
    ];
    for mut answer in answers {
        ends.client_sends(call(5, "refund", json!({"amount": 100, "by": [{"note": token}]})));
        assert_eq!(ends.server_gets()["params"]["arguments"]["by"][0]["note"], token);
        answer["id"] = json!(5);
        ends.server_sends(&answer);
        assert_eq!(ends.client_gets(), answer);
    }
    ends.client_sends(call(6, "list", json!({})));
    ends.server_gets();
    ends.close();
    assert_eq!(stages(&world), ["denied", "denied", "succeeded", "failed", "failed", "unknown"]);
    assert!(!is_stored(&world.home, "hunter2"));
}

#[test]
fn only_an_answer_that_says_so_is_a_success() {
    let world = World::with_policy(POLICY);
    let mut ends = Ends::new(&world, "0s");
    let results = [
        (json!({"isError": true, "message": {}}), "failed"),
        (json!({"content": [], "message": {}}), "succeeded"),
        (json!({"isError": "true"}), "unknown"),
        (json!({"resultType": "deferred"}), "unknown"),
        (json!({"task": {}}), "unknown"),
        (json!([]), "unknown"),
        (json!(null), "unknown"),
    ];
    for (result, _) in &results {
        ends.client_sends(call(1, "list", json!({})));
        ends.server_gets();
        ends.server_sends(json!({"id": 1, "result": result}));
        ends.client_gets();
    }
    ends.close();
    assert_eq!(stages(&world), results.map(|(_, stage)| stage));
}

#[test]
fn a_call_that_may_have_reached_its_upstream_did_not_fail() {
    let world = World::with_policy(POLICY);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let words =
        format!("mcp --name desk --upstream http+proxy://{}", listener.local_addr().unwrap());
    let ask = || {
        let answer = world.run_with(&words, call(1, "list", json!({})).to_string()).ok().json();
        assert_eq!(answer["error"]["code"], -32603);
    };
    for status in [None, Some("200 OK"), Some("504 Gateway Timeout"), Some("401 Unauthorized")] {
        std::thread::scope(|scope| {
            scope.spawn(ask);
            let mut stream = listener.accept().unwrap().0;
            let mut request = BufReader::new(&stream);
            while line(&mut request) != "\r\n" {}
            serde_json::Deserializer::from_reader(request).into_iter::<Value>().next();
            status.map(|it| write!(stream, "HTTP/1.1 {it}\r\ncontent-length: 0\r\n\r\n"));
        });
    }
    drop(listener);
    ask();
    assert_eq!(stages(&world), ["unknown", "unknown", "unknown", "failed", "failed"]);
    world.run("mcp --name desk --upstream http://desk.invalid").exits(1).says("only for loopback");
}

#[test]
fn of_two_held_calls_only_the_approved_one_runs_and_other_traffic_flows() {
    let world = World::with_policy(POLICY);
    let mut ends = Ends::new(&world, "60s");
    ends.client_sends(call(1, "close_ticket", json!({"id": 7})));
    ends.client_sends(call(2, "close_ticket", json!({"id": 8})));
    ends.client_sends(call(3, "list", json!({})));
    assert_eq!(ends.server_gets()["id"], 3);
    let holds = holds(&world, 2);
    world.run(&format!("approve {} --yes", holds[1])).ok();
    assert_eq!(ends.server_gets()["id"], 2);
    world.run(&format!("reject {} --yes", holds[0])).ok();
    ends.client_is_refused(1, "rejected");
    ends.server_has_nothing();
    ends.close();
}

#[test]
fn an_approval_is_for_those_arguments_in_any_order_and_for_one_call() {
    let world = World::with_policy(POLICY);
    let mut ends = Ends::new(&world, "1s");
    ends.client_sends(call(1, "close_ticket", json!({"id": 7, "why": "done"})));
    let pending = ends.client_is_refused(1, "pending");
    world.run(&format!("approve {} --yes", pending["_meta"]["paraph/entry"])).ok();
    ends.client_sends(call(2, "close_ticket", json!({"id": 8, "why": "done"})));
    ends.client_is_refused(2, "pending");
    ends.server_has_nothing();
    ends.client_sends(r#"{"id":3,"method":"tools/call","params":{"name":"close_ticket","arguments":{ "why":"done", "id":7 }}}"#);
    assert_eq!(ends.server_gets()["id"], 3);
    ends.client_sends(call(4, "close_ticket", json!({"id": 7, "why": "done"})));
    ends.client_is_refused(4, "pending");
    ends.close();
}

#[test]
fn a_call_that_was_given_up_is_never_forwarded_and_its_retry_runs_once() {
    let world = World::with_policy(POLICY);
    let mut ends = Ends::new(&world, "60s");
    ends.client_sends(call(1, "close_ticket", json!({"id": 7})));
    ends.client_sends(json!({"method": "notifications/cancelled", "params": {"requestId": 1}}));
    ends.server_has_nothing();
    world.run(&format!("approve {} --yes", world.hold())).ok();
    assert_eq!(stages(&world), ["granted"]);
    ends.server_has_nothing();
    ends.client_sends(call(2, "close_ticket", json!({"id": 7})));
    assert_eq!(ends.server_gets()["id"], 2);

    // This client says nothing when it gives up.
    ends.client_sends(call(3, "close_ticket", json!({"id": 9})));
    ends.client_sends(call(4, "close_ticket", json!({"id": 9})));
    ends.client_is_refused(3, "pending");
    world.run(&format!("approve {} --yes", world.hold())).ok();
    assert_eq!(ends.server_gets()["id"], 4);
    ends.server_has_nothing();
    assert!(holds(&world, 0).is_empty());
    ends.close();
}

#[test]
fn a_call_that_needs_input_goes_on_under_its_first_decision() {
    let world = World::with_policy(POLICY);
    let mut ends = Ends::new(&world, "0s");
    let resumed = |id, ticket: u32| {
        let mut call = call(id, "close_ticket", json!({"id": ticket}));
        call["params"]["requestState"] = json!("s");
        call
    };
    ends.client_sends(call(1, "close_ticket", json!({"id": 7})));
    ends.client_is_refused(1, "pending");
    world.run(&format!("approve {} --yes", world.hold())).ok();
    ends.client_sends(call(2, "close_ticket", json!({"id": 7})));
    ends.server_gets();
    ends.server_sends(
        json!({"id": 2, "result": {"resultType": "input_required", "requestState": "s"}}),
    );
    ends.client_gets();
    ends.client_sends(resumed(3, 8));
    ends.client_is_refused(3, "pending");
    ends.client_sends(resumed(4, 7));
    assert_eq!(ends.server_gets()["id"], 4);
    ends.server_sends(json!({"id": 4, "result": {"resultType": "complete"}}));
    ends.client_gets();
    ends.client_sends(resumed(5, 7));
    ends.client_is_refused(5, "pending");
    ends.close();
    assert_eq!(stages(&world), ["succeeded", "held", "held"]);
}

#[test]
fn a_kernel_that_cannot_start_refuses_calls_and_the_servers_end_is_the_proxys() {
    let world = World::with_policy(POLICY);
    world.run("mcp --name desk -- no-such-server").exits(1).says("cannot start the MCP server");
    world.run("mcp --name host -- cat").exits(1).says("cannot name a server");
    let mut open_input = world.command("mcp --name desk -- sh -c 'echo oops >&2; exit 7'");
    let mut proxy = open_input.stdin(Stdio::piped()).spawn().unwrap();
    let _input = proxy.stdin.take();
    Ran::wait(proxy).exits(7).says("oops");

    world.run("stop").ok();
    std::fs::write(world.home.join("log.db"), "not a database").unwrap();
    let ran = world.run_with("mcp --name desk -- cat", call(1, "list", json!({})).to_string()).ok();
    assert_eq!(ran.says("paraph doctor").json()["result"]["isError"], true);
}

struct Desk;

impl ServerHandler for Desk {
    fn get_info(&self) -> rmcp::model::ServerConfig {
        rmcp::model::ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        Ok(rmcp::model::CallToolResult::structured(json!({"ran": call.name})).into())
    }
}

#[test]
fn rmcp_works_through_it_as_client_and_server_in_both_eras() {
    use tokio::net::unix::pipe::{Receiver, Sender};
    let stateless =
        ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    for era in [ClientLifecycleMode::Initialize, stateless] {
        let world = World::with_policy(POLICY);
        let Ends { mut proxy, client, server } = Ends::new(&world, "60s");
        let pipes =
            |from, to| (Receiver::from_owned_fd(from).unwrap(), Sender::from_owned_fd(to).unwrap());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| world.run(&format!("approve {} --yes", world.hold())).ok());
            runtime.block_on(async {
                let server = pipes(server.0.into_inner().into(), server.1.into());
                let server =
                    tokio::spawn(async { Desk.serve(server).await.unwrap().waiting().await });
                let client = pipes(client.0.into_inner().into(), client.1.into());
                let client = ().serve_with_lifecycle(client, era).await.unwrap();
                client.list_all_tools().await.unwrap();
                for (tool, runs) in [("list", true), ("wipe", false), ("close_ticket", true)] {
                    let result = client.call_tool(CallToolRequestParams::new(tool)).await.unwrap();
                    assert_eq!(result.structured_content, runs.then(|| json!({"ran": tool})));
                    assert_eq!(result.is_error, Some(!runs));
                }
                client.cancel().await.unwrap();
                server.await.unwrap().unwrap();
            });
        });
        assert!(proxy.wait().unwrap().success());
        assert_eq!(stages(&world), ["succeeded", "denied", "succeeded"]);
    }
}
