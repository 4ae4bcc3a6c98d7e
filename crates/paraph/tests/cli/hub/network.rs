//! The private loopback, the proxy, and published ports.

use std::net::TcpListener;

use super::server::Server;
use super::*;
use crate::world::eventually;

/// The starter policy, with the machine's loopback no longer allowed.
fn closed_loopback(more: &str) -> World {
    let rule = r#"allow = ["net:localhost", "net:127.0.0.1", "net:0.0.0.0", "net:[::1]"]"#;
    assert!(paraph::STARTER_POLICY.contains(rule));
    World::with_policy(&(paraph::STARTER_POLICY.replace(rule, r#"allow = ["net:a.test"]"#) + more))
}

#[test]
fn the_proxy_asks_the_kernel_once_for_each_host() {
    let servers = ["allowed", "denied", "held"].map(Server::saying);
    let [allowed, denied, held] =
        servers.each_ref().map(|server| format!("127.0.0.1:{}", server.port));
    let world = closed_loopback(&format!(
        "[[rule]]\nallow = ['net:{allowed}']\n[[rule]]\ndeny = ['net:{denied}']\nwhy = 'Not that one'"
    ));
    let curl = "curl -sSf --noproxy ''";
    let ran = script(&world, "", &format!("{curl} {allowed}; {curl} --proxytunnel {allowed}")).ok();
    assert_eq!(ran.stdout, "allowedallowed");
    assert_eq!(world.log().iter().filter(|entry| entry["tool"] == "connect").count(), 1);
    assert_eq!(
        outcome(&world, newest_run(&world))["enforced"]["reached"][0],
        format!("net:{allowed}")
    );

    script(&world, "", &format!("{curl} {denied}")).exits(22).says("Not that one");
    script(&world, "--wait 0s", &format!("{curl} {held}"))
        .exits(22)
        .says("--waive 'net:127.0.0.1:");
    world.run(&format!("reject {} --yes", world.hold())).ok();
    assert_eq!(servers.each_ref().map(Server::visits), [2, 0, 0]);

    world.write("script.sh", format!("{curl} {held} & {curl} {held}; wait"));
    assert_eq!(approved(&world, world.spawn("run -- sh script.sh")).ok().stdout, "heldheld");
    world.run("audit").ok();
}

#[test]
fn allowing_every_host_opens_no_private_address() {
    let (server, world) = (Server::saying("hello"), closed_loopback("[[rule]]\nallow = ['net:*']"));
    for host in ["localhost", "127.0.0.1", "[::ffff:127.0.0.1]"] {
        let fetch = format!("curl -sSf --noproxy '' '{host}:{}'", server.port);
        script(&world, "", &fetch).exits(22).says("private address");
    }
    assert_eq!(server.visits(), 0);
}

#[test]
fn a_server_of_the_machines_is_reached_when_the_command_names_it() {
    let (server, world) = (Server::saying("hello"), World::new());
    for host in ["localhost", "0.0.0.0"] {
        let url = format!("http://{host}:{}/", server.port);
        assert_eq!(world.run(&format!("run -- curl -sS {url}")).ok().stdout, "hello");
        script(&world, "", &format!("curl -sS {url}")).exits(7);
    }
}

#[test]
fn a_command_has_a_loopback_of_its_own_and_can_publish_a_port() {
    for setting in Setting::WITH_NAMESPACES {
        let world = World::new();
        // The same port is taken outside.
        let taken = Server::saying("outside");
        let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        world.write("page", "inside");
        let serve = format!("python3 -m http.server -b 127.0.0.1 {} >&2 &", taken.port);
        let wait = format!("until curl -s localhost:{}/page; do sleep 0.1; done; echo", taken.port);
        world
            .write("script.sh", format!("{serve}\n{wait}\nuntil test -e done; do sleep 0.1; done"));
        let words = format!("run --timeout 1m --publish {free}:{} -- sh script.sh", taken.port);
        let mut run = setting.paraph(&world, &words).spawn().unwrap();
        assert_eq!(first_line(&mut run), "inside");
        assert_eq!(
            shell(&world, &format!("curl -s 127.0.0.1:{free}/page; touch done")).stdout,
            "inside"
        );
        Ran::wait(run).ok();
        eventually(|| TcpListener::bind(("127.0.0.1", free)).ok());
        let words = format!("run --publish {} -- true", taken.port);
        Ran::of(&mut setting.paraph(&world, &words)).exits(125).says("cannot publish");
    }
}
