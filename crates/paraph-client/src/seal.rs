//! A secret key under a passphrase: Argon2id, then ChaCha20-Poly1305.

use std::io::{ErrorKind, IsTerminal};
use std::path::Path;

use argon2::{Algorithm, Argon2, Params, Version};
use base64::prelude::{BASE64_STANDARD, Engine};
use chacha20poly1305::aead::{Aead, KeyInit};
use chacha20poly1305::{ChaCha20Poly1305, Nonce};
use paraph_core::{Name, Salt, SecretKey};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::Error;

/// RFC 9106's second recommended setting, in one lane.
const MEMORY_KIB: u32 = 64 << 10;
const PASSES: u32 = 3;
const ATTEMPTS: usize = 3;

#[derive(Clone)]
pub struct Passphrase(Zeroizing<String>);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Sealed {
    salt: Salt,
    ciphertext: String,
}

impl Passphrase {
    /// Space at its ends is no part of it: it cannot be seen, and editors add and remove it.
    pub fn new(text: &str) -> Self {
        Self(Zeroizing::new(text.trim().to_owned()))
    }

    /// For a human's new key: from `PARAPH_PASSPHRASE_FILE`, or asked for on a terminal.
    /// `None` with neither, or if the person wants none.
    pub fn choose(name: &Name) -> Result<Option<Self>, Error> {
        if let Some(passphrase) = Self::from_file()? {
            return Ok(Some(passphrase));
        }
        if !(std::io::stdin().is_terminal() && std::io::stderr().is_terminal()) {
            return Ok(None);
        }
        let mut lead = format!(
            "The key of {name} approves actions. With a passphrase, an agent that reads the\nkey's file cannot use it."
        );
        loop {
            let first =
                Self::ask(name, &format!("{lead}\nNew passphrase for {name} (empty for none): "))?;
            if first.0.is_empty() {
                return Ok(None);
            }
            if first.0 == Self::ask(name, "The same again: ")?.0 {
                return Ok(Some(first));
            }
            lead = "Those differ.".to_owned();
        }
    }

    /// From the file that `PARAPH_PASSPHRASE_FILE` names, if it names one.
    pub fn from_file() -> Result<Option<Self>, Error> {
        let Some(path) = std::env::var_os("PARAPH_PASSPHRASE_FILE").filter(|path| !path.is_empty())
        else {
            return Ok(None);
        };
        let path = Path::new(&path);
        let what = "a passphrase file";
        let bad = |cause| Error::BadFile { path: path.to_owned(), what, cause };
        let text =
            Zeroizing::new(std::fs::read_to_string(path).map_err(|why| bad(why.to_string()))?);
        match text.trim_start_matches('\u{feff}').lines().find(|line| !line.trim().is_empty()) {
            Some(line) => Ok(Some(Self::new(line))),
            None => Err(bad("it is empty".to_owned())),
        }
    }

    fn ask(name: &Name, prompt: &str) -> Result<Self, Error> {
        match rpassword::prompt_password(prompt) {
            Ok(text) => Ok(Self::new(&Zeroizing::new(text))),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(Error::PassphraseRefused),
            Err(_) => Err(Error::NoPassphrase(name.clone())),
        }
    }

    /// Each salt gives a key that seals once, so the nonce can be fixed.
    fn cipher(&self, salt: Salt) -> Option<ChaCha20Poly1305> {
        let mut key = Zeroizing::new([0; 32]);
        let argon2 = Argon2::new(
            Algorithm::Argon2id,
            Version::V0x13,
            Params::new(MEMORY_KIB, PASSES, 1, None).ok()?,
        );
        argon2.hash_password_into(self.0.as_bytes(), &salt.0, &mut *key).ok()?;
        ChaCha20Poly1305::new_from_slice(&*key).ok()
    }
}

impl Sealed {
    pub(crate) fn new(key: &SecretKey, passphrase: &Passphrase) -> Option<Self> {
        let salt = Salt::random();
        let ciphertext =
            passphrase.cipher(salt)?.encrypt(&Nonce::default(), key.seed().as_slice()).ok()?;
        Some(Self { salt, ciphertext: BASE64_STANDARD.encode(ciphertext) })
    }

    pub(crate) fn open(&self, passphrase: &Passphrase) -> Option<SecretKey> {
        let ciphertext = BASE64_STANDARD.decode(&self.ciphertext).ok()?;
        let seed = Zeroizing::new(
            passphrase.cipher(self.salt)?.decrypt(&Nonce::default(), ciphertext.as_slice()).ok()?,
        );
        Some(SecretKey::from_seed(seed.as_slice().try_into().ok()?))
    }

    /// Opens it with the passphrase from `PARAPH_PASSPHRASE_FILE`, or else from the terminal.
    pub(crate) fn unlock(&self, name: &Name) -> Result<(SecretKey, Passphrase), Error> {
        let from_file = Passphrase::from_file()?;
        for attempt in 0..if from_file.is_some() { 1 } else { ATTEMPTS } {
            let lead = if attempt == 0 { "" } else { "That is not it. " };
            let ask = || Passphrase::ask(name, &format!("{lead}Passphrase for {name}: "));
            let passphrase = from_file.clone().map_or_else(ask, Ok)?;
            if let Some(key) = self.open(&passphrase) {
                return Ok((key, passphrase));
            }
        }
        Err(Error::WrongPassphrase(name.clone()))
    }
}
