//! Tells the name of a secret from other names, whether of a variable, a flag, a header or a key.

/// A name that ends in one of these, even with no gap, as in `PGPASSWORD`.
const ENDINGS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "storepass",
    "keypass",
    "requirepass",
    "sshpass",
    "secret",
    "token",
    "apikey",
    "accesskey",
    "privatekey",
    "secretkey",
    "credential",
    "credentials",
    "authorization",
    "cookie",
];
/// These count only as a whole last word.
const LAST_WORDS: &[&str] =
    &["pass", "dbpass", "pw", "auth", "pat", "jwt", "bearer", "passcode", "passwords", "secrets"];
/// What makes a `key` a secret one.
const KINDS_OF_KEY: &[&str] = &[
    "access",
    "account",
    "admin",
    "api",
    "app",
    "auth",
    "client",
    "deploy",
    "encryption",
    "license",
    "master",
    "private",
    "secret",
    "service",
    "session",
    "signing",
    "ssh",
    "subscription",
];
/// These leave a secret's name one, as in `API_KEY_PROD`. The `FILE` of `API_KEY_FILE` does not.
const QUALIFIERS: &[&str] = &[
    "prod",
    "production",
    "staging",
    "dev",
    "test",
    "value",
    "string",
    "old",
    "new",
    "confirm",
    "confirmation",
];
/// A name with one of these is about a secret.
const ABOUT: &[&str] = &["no", "ask", "has", "use", "is", "max"];
/// What makes a `key` or a `token` a cursor, an index or a public thing.
const HARMLESS: &[&str] = &[
    "page",
    "next",
    "continuation",
    "progress",
    "public",
    "pub",
    "cache",
    "sort",
    "primary",
    "foreign",
    "partition",
    "idempotency",
];

pub(crate) fn is_secret_name(name: &str) -> bool {
    if !(3..=128).contains(&name.len()) {
        return false;
    }
    let words = words(name);
    let words: Vec<_> = words.split_whitespace().collect();
    let (before, last) = match *words.as_slice() {
        [.., "secret", "key", "base"] => return true,
        [.., "api", "keys" | "tokens"] => return true,
        [.., "password" | "secret" | "token", last] if QUALIFIERS.contains(&last) => return true,
        [.., before, "key", last] if QUALIFIERS.contains(&last) => (before, "key"),
        [.., before, last] => (before, last),
        [last] => ("", last),
        [] => return false,
    };
    let is_variable = !name.contains(char::is_lowercase);
    let is_secret = ENDINGS.iter().any(|ending| last.ends_with(ending))
        || LAST_WORDS.contains(&last)
        || (last == "pwd" && (name == "Pwd" || !matches!(before, "" | "old")))
        || (last == "key" && (KINDS_OF_KEY.contains(&before) || is_variable && !before.is_empty()));
    let is_harmless = matches!(last, "key" | "token") && HARMLESS.contains(&before);
    is_secret && !is_harmless && !ABOUT.contains(&before)
}

/// In lower case, parted by spaces, without digits: `x-apiKey2` is `x api key`.
fn words(name: &str) -> String {
    let (mut words, mut after_lower) = (String::with_capacity(name.len() + 4), false);
    for c in name.chars() {
        if !c.is_ascii_alphabetic() || (after_lower && c.is_ascii_uppercase()) {
            words.push(' ');
        }
        words.extend(c.is_ascii_alphabetic().then(|| c.to_ascii_lowercase()));
        after_lower = c.is_ascii_lowercase();
    }
    words
}
