//! TLS for the API, and the refusal of plain HTTP beyond loopback.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, IsCa};

use crate::daemon::Served;
use crate::world::{Ran, World, eventually};

const SERVE: &str = "--tls-cert cert.pem --tls-key key.pem";

/// Writes a new certificate and its key in the project, as Windows would save them.
fn certify(world: &World, name: &str) {
    certify_as(world, CertificateParams::new([name.to_owned()]).unwrap());
}

fn certify_as(world: &World, terms: CertificateParams) {
    let key = rcgen::KeyPair::generate().unwrap();
    let pem = |label: &str, der: &[u8]| {
        let text = BASE64_STANDARD.encode(der);
        format!("\u{feff}-----BEGIN {label}-----\r\n{text}\r\n-----END {label}-----\r\n")
    };
    world.write("cert.pem", pem("CERTIFICATE", terms.self_signed(&key).unwrap().der()));
    world.write("key.pem", pem("PRIVATE KEY", &key.serialize_der()));
}

#[test]
fn a_client_believes_only_a_certificate_that_it_trusts_for_that_name() {
    let world = World::new();
    certify(&world, "127.0.0.1");
    let served = Served::of(world, SERVE);
    let (world, url) = (&served.world, &served.url);
    assert!(url.starts_with("https://"));
    let act = |url: &str, ca: &str| {
        Ran::of(world.command(&format!("act --url {url} read:./a")).env("PARAPH_CA_FILE", ca))
    };
    act(url, "cert.pem").ok();
    act(url, "").exits(1).says("PARAPH_CA_FILE");
    act(url, "key.pem").exits(1).says("no certificate");
    act(&url.replace("127.0.0.1", "localhost"), "cert.pem").exits(1).says("not valid for name");
    act(&url.replace("https", "http"), "").exits(1);
    assert_eq!(served.entries("act"), 1);

    fs::copy(world.app.join("cert.pem"), world.home.join("ca.pem")).unwrap();
    let waiter = world.spawn(&format!("act --wait 1m --url {url} 'exec:git push'"));
    world.run(&format!("approve {} --yes --url {url}", world.hold())).ok();
    Ran::wait(waiter).ok();

    certify(world, "127.0.0.1");
    served.signal("HUP");
    eventually(|| (act(url, "cert.pem").status == 0).then_some(()));
    act(url, "").exits(1).says("certificate");
}

#[test]
fn a_certificate_that_is_its_own_authority_is_believed_only_if_named_in_date_and_for_that_name() {
    for (name, last_year, ca, says) in [
        ("127.0.0.1", 4000, "cert.pem", "allow"),
        ("127.0.0.1", 4000, "other.pem", "PARAPH_CA_FILE"),
        ("127.0.0.1", 2000, "cert.pem", "expired"),
        ("a.example", 4000, "cert.pem", "not valid for name"),
    ] {
        let (world, mut terms) = (World::new(), CertificateParams::new([name.into()]).unwrap());
        terms.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        terms.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        certify_as(&world, terms.clone());
        fs::rename(world.app.join("cert.pem"), world.app.join("other.pem")).unwrap();
        certify_as(&world, terms);
        let served = Served::of(world, SERVE);
        let mut act = served.world.command(&format!("act --url {} read:./a", served.url));
        Ran::of(act.env("PARAPH_CA_FILE", ca)).exits((says != "allow").into()).says(says);
    }
}

#[test]
fn a_bad_certificate_stops_serve_before_it_starts() {
    let world = World::new();
    let serve = |files: &str| world.run(&format!("serve --listen 127.0.0.1:0 {files}"));
    certify(&world, "a.example");
    fs::rename(world.app.join("key.pem"), world.app.join("other.pem")).unwrap();
    serve(SERVE).exits(1).says("key.pem");
    certify(&world, "a.example");
    serve("--tls-cert cert.pem --tls-key other.pem").exits(1).says("cannot be used together");
    serve("--tls-cert cert.pem --tls-key cert.pem").exits(1).says("no private key");
    serve("--tls-cert key.pem --tls-key key.pem").exits(1).says("no certificate");
    serve("--tls-cert cert.pem").exits(2);
    assert!(!world.home.exists());
}

#[test]
fn plain_http_beyond_loopback_is_refused_before_any_bind_or_connect() {
    let served = Served::new("");
    let world = &served.world;
    world.run("serve --listen 192.0.2.1:7341").exits(2).says("--tls-cert");
    let listed = format!("act --url {},http://192.0.2.1:7341 read:./a", served.url);
    world.run(&listed).exits(1).says("http+proxy://");
    world.run(&format!("act --url {} read:./a", served.url.replace("http", "http+proxy"))).ok();
    assert_eq!(served.entries("act"), 1);
}
