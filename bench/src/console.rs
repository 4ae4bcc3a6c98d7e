//! The console on a large log: its slowest page, and how soon an approval reaches the agent.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use paraph::{
    Act, Action, AddPasskey, Body, Bytes, Client, ConsoleAsk, ConsoleLink, Digest, Effect, EntryId,
    Filter, Grade, Name, Page, Query, SecretKey,
};
use serde_json::{Value, json};

use crate::site::Site;
use crate::{Report, quantile};

const ROUNDS: usize = 15;

struct Browser {
    host: String,
    cookie: String,
}

pub fn time(site: &Site, size: u64, report: &Report) -> Result<()> {
    let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let settings = json!({"version": 1, "port": port, "webhooks": []});
    std::fs::write(site.home.path().join("console.json"), settings.to_string())?;
    let link: ConsoleLink = site.owner.query(Query::Console(ConsoleAsk::SignIn { local: true }))?;
    let mut browser = Browser { host: format!("localhost:{port}"), cookie: String::new() };
    let (head, _) = browser.send("GET", &format!("/link/{}", link.link), "")?;
    let cookie = head.lines().find_map(|line| line.strip_prefix("set-cookie: ")?.split(';').next());
    browser.cookie = cookie.context("the link gave no cookie")?.to_owned();

    let agent = site.owner.with(site.home.credential(&Name::AGENT)?);
    for number in 0..10 {
        hold(&agent, &format!("open-{number}"))?;
    }
    let mut slowest = 0.0f64;
    for path in [
        "/",
        "/history",
        &format!("/history?before={}", size / 2),
        "/history?decision=deny&who=agent-3&from=2020-01-01",
        "/history?q=cargo",
        "/history?q=nowhere",
        "/entry/100",
        &format!("/entry/{size}"),
        "/missions",
        "/authority",
        "/overview",
        "/overview?span=30d",
        "/passkeys",
    ] {
        let load = |_| {
            let started = Instant::now();
            browser.send("GET", path, "").map(|_| started.elapsed())
        };
        let time = millis(quantile(&mut (0..ROUNDS).map(load).collect::<Result<Vec<_>>>()?, 0.5));
        report.figure(&format!("  {path}"), time, "ms", None);
        slowest = slowest.max(time);
    }
    report.figure("console_page", slowest, "ms", Some(50.0));
    report.figure("console_release", millis(release(site, &agent, &browser)?), "ms", Some(100.0));
    Ok(())
}

/// The median, from sending the assertion until the agent that waits has heard of the approval.
fn release(site: &Site, agent: &Client, browser: &Browser) -> Result<Duration> {
    let (key, origin) = (SecretKey::random(), format!("http://{}", browser.host));
    let info: Bytes = "MCowBQYDK2VwAyEA".parse()?;
    let credential = Bytes(vec![1; 16]);
    site.owner.carry_out(&Body::AddPasskey(AddPasskey {
        label: "bench".to_owned(),
        site: origin.parse()?,
        credential: credential.clone(),
        public: Bytes([&info.0[..], &key.public().0].concat()),
        grade: Grade::DeviceBound,
    }))?;
    let round = |number| {
        let (hold, action) = hold(agent, &format!("timed-{number}"))?;
        let wish = json!({"op": "approve", "hold": hold, "action": action, "note": ""});
        let begun: Value =
            serde_json::from_str(&browser.send("POST", "/sign/begin", &wish.to_string())?.1)?;
        let challenge = begun.pointer("/options/challenge");
        let client =
            json!({"type": "webauthn.get", "challenge": challenge, "origin": origin}).to_string();
        let data = [&Digest::of("localhost").0[..], &[0x05, 0, 0, 0, 0]].concat();
        let signature = key.sign(&[&data[..], &Digest::of(&client).0].concat());
        let signed = json!({
            "draft": begun.get("draft"), "credential": credential, "client_data": Bytes(client.into()),
            "authenticator_data": Bytes(data), "signature": Bytes(signature.0.into()),
        });
        let news = Filter {
            about: Some(hold),
            from: Some(hold.next()),
            wait: paraph::Duration::seconds(10),
            ..Filter::default()
        };
        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| (agent.query::<Page>(Query::Log(news)), Instant::now()));
            std::thread::sleep(Duration::from_millis(100));
            let started = Instant::now();
            browser.send("POST", "/sign/finish", &signed.to_string())?;
            let (page, heard) = waiter.join().ok().context("the waiting thread failed")?;
            ensure!(page?.entries.len() == 1, "the agent did not hear of the approval");
            Ok(heard - started)
        })
    };
    Ok(quantile(&mut (0..ROUNDS).map(round).collect::<Result<Vec<_>>>()?, 0.5))
}

/// Gives the hold's entry and its action's digest.
fn hold(agent: &Client, branch: &str) -> Result<(EntryId, Digest)> {
    let push = Action::new("Bash", vec![Effect::exec(["git", "push", "origin", branch])]);
    let body = Body::Act(Act::new(push));
    Ok((agent.write(&body)?.entry.context("it was not held")?, Digest::of(body.to_bytes())))
}

impl Browser {
    /// Gives the reply's head and body.
    fn send(&self, method: &str, path: &str, body: &str) -> Result<(String, String)> {
        let (Self { host, cookie }, length) = (self, body.len());
        let mut stream = TcpStream::connect(host)?;
        let request = format!(
            "{method} {path} HTTP/1.1\r\nhost: {host}\r\norigin: http://{host}\r\ncookie: {cookie}\r\n\
             connection: close\r\ncontent-length: {length}\r\n\r\n{body}"
        );
        stream.write_all(request.as_bytes())?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply)?;
        let (head, body) = reply.split_once("\r\n\r\n").context("the reply has no body")?;
        let is_good = ["HTTP/1.1 200", "HTTP/1.1 303"].iter().any(|good| head.starts_with(good));
        ensure!(is_good, "{path} failed: {head}\n{body}");
        Ok((head.to_owned(), body.to_owned()))
    }
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
