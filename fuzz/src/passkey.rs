//! Passkey assertions. After a byte that says who signs, the input has the client data, the
//! authenticator data, a public key and a signature as a browser gives it, with [`GAP`] between them.

use std::sync::LazyLock;

use p256::ecdsa::signature::Signer;
use paraph_core::{AddPasskey, Assertion, Bytes, Digest, Grade, SecretKey, Site};
use serde_json::Value;

const GAP: [u8; 2] = [0xfe, 0xfe];
const MESSAGE: &[u8] = b"approve";
const SITE: &str = "https://example.org:8443";

static ED25519: LazyLock<SecretKey> = LazyLock::new(|| SecretKey::from_seed([1; 32]));

pub fn check(input: &[u8]) {
    let Some((signer, mut rest)) = input.split_first() else { return };
    let [client, data, mut public, mut signature] = std::array::from_fn(|_| {
        let (part, after) =
            rest.split_at(rest.windows(2).position(|it| it == GAP).unwrap_or(rest.len()));
        rest = after.get(2..).unwrap_or_default();
        part.to_vec()
    });
    let is_signed_here = signer % 2 == 1;
    if is_signed_here {
        (public, signature) = by_ed25519(&client, &data);
    }
    let assertion = Assertion {
        public: Bytes(public.clone()),
        authenticator_data: Bytes(data.clone()),
        client_data: Bytes(client.clone()),
    };
    let enrolled = AddPasskey {
        label: String::new(),
        site: SITE.parse().unwrap(),
        credential: Bytes(vec![]),
        public: Bytes(public),
        grade: Grade::Passkey,
    };
    if let Ok(site) = String::from_utf8_lossy(&client).parse::<Site>() {
        assert!(site.as_str().ends_with(site.authority()) && !site.authority().contains('/'));
    }
    let Some(signature) = assertion.signature(&signature) else { return };
    if !assertion.verifies(&enrolled.key(), MESSAGE, &signature) {
        return assert!((client, data) != sample() || !is_signed_here);
    }
    assert!(enrolled.is_strong() && !assertion.verifies(&enrolled.key(), b"reject", &signature));
    assert!(is_signed_here || (&client, &data) == (&sample().0, &sample().1));

    // WebAuthn Level 3, section 7.2, read apart from the code under test.
    assert_eq!(data[..32], Digest::of("example.org").0);
    assert!(data.len() >= 37 && data[32] & 0b101 == 0b101 && data[32] & 0b1_1000 != 0b1_0000);
    assert_eq!(assertion.grade() == Grade::DeviceBound, data[32] & 0b1_1000 == 0);
    // This fails on what the product only passes over, such as a number that is out of range.
    let Ok(client) = serde_json::from_slice::<Value>(&client) else { return };
    assert!(client["type"] == "webauthn.get" && client["origin"] == SITE);
    assert!(client["challenge"] == challenge() && client["crossOrigin"] != true);
    assert!(client["topOrigin"].is_null());
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (client, data) = sample();
    let seed = |signer, (public, signature): (Vec<u8>, Vec<u8>)| {
        [vec![signer], [&client, &data, &public, &signature].map(Vec::as_slice).join(&GAP[..])]
            .concat()
    };
    let ed25519 = by_ed25519(&client, &data);
    vec![
        seed(0, by_p256(&client, &data)),
        seed(0, ed25519),
        seed(1, Default::default()),
        [b"\0", SITE.as_bytes()].concat(),
    ]
}

/// The client data and the authenticator data.
fn sample() -> (Vec<u8>, Vec<u8>) {
    let challenge = challenge();
    let client = format!(
        r#"{{"type":"webauthn.get","challenge":"{challenge}","origin":"{SITE}","crossOrigin":false}}"#
    );
    (client.into_bytes(), [&Digest::of("example.org").0[..], &[0b101, 0, 0, 0, 1]].concat())
}

fn challenge() -> String {
    Bytes(Digest::of(MESSAGE).0.into()).to_string()
}

/// A SubjectPublicKeyInfo and a signature.
fn by_ed25519(client: &[u8], data: &[u8]) -> (Vec<u8>, Vec<u8>) {
    let Bytes(start) = "MCowBQYDK2VwAyEA".parse().unwrap();
    let signature = ED25519.sign(&[data, &Digest::of(client).0].concat());
    ([start, ED25519.public().0.into()].concat(), signature.0.into())
}

fn by_p256(client: &[u8], data: &[u8]) -> (Vec<u8>, Vec<u8>) {
    let key = p256::ecdsa::SigningKey::from_slice(&[1; 32]).unwrap();
    let Bytes(start) = "MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgA".parse().unwrap();
    let point = key.verifying_key().to_sec1_point(false);
    let signature: p256::ecdsa::Signature = key.sign(&[data, &Digest::of(client).0].concat());
    ([&start, point.as_bytes()].concat(), signature.to_der().as_bytes().into())
}
