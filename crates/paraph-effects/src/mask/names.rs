//! Tells the name of a secret from other names, whether of a variable, a flag, a header or a key.

/// A name that ends in one of these, even with no gap, as in `PGPASSWORD`.
const ENDINGS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "apikey",
    "credential",
    "credentials",
    "authorization",
    "cookie",
];
/// These count only as a whole last word.
const LAST_WORDS: &[&str] =
    &["pass", "auth", "pat", "jwt", "bearer", "passcode", "passwords", "secrets"];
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
/// A name with one of these is about a secret, or is a cursor, a count or a public thing.
const HARMLESS: &[&str] = &[
    "no",
    "ask",
    "has",
    "use",
    "is",
    "max",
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
        [.., before, last] => (before, last),
        [last] => ("", last),
        [] => return false,
    };
    let is_variable = !name.contains(char::is_lowercase);
    let is_secret = ENDINGS.iter().any(|ending| last.ends_with(ending))
        || LAST_WORDS.contains(&last)
        || (last == "pwd" && !matches!(before, "" | "old"))
        || (last == "key" && (KINDS_OF_KEY.contains(&before) || is_variable && !before.is_empty()))
        // `DB_PASSWORD_PROD`, but not `DB_PASSWORD_FILE`.
        || (matches!(before, "password" | "secret" | "token")
            && matches!(last, "prod" | "production" | "staging" | "dev" | "test" | "value" | "string" | "old" | "new"));
    is_secret && !HARMLESS.contains(&before)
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
