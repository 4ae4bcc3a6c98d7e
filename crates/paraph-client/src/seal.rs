//! A secret key under a passphrase: Argon2id, then ChaCha20-Poly1305.

use std::io::IsTerminal;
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
    pub fn new(text: &str) -> Self {
        Self(Zeroizing::new(text.to_owned()))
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
        eprintln!(
            "The key of {name} approves actions. A passphrase keeps an agent that reads the file from using it."
        );
        loop {
            let first = Self::ask(name, &format!("New passphrase for {name} (empty for none): "))?;
            if first.0.is_empty() {
                return Ok(None);
            }
            if first.0 == Self::ask(name, "The same again: ")?.0 {
                return Ok(Some(first));
            }
            eprintln!("Those differ.");
        }
    }

    /// From the file that `PARAPH_PASSPHRASE_FILE` names, if it names one.
    pub fn from_file() -> Result<Option<Self>, Error> {
        let Some(path) = std::env::var_os("PARAPH_PASSPHRASE_FILE").filter(|path| !path.is_empty())
        else {
            return Ok(None);
        };
        let path = Path::new(&path);
        let text = Zeroizing::new(std::fs::read_to_string(path).map_err(Error::file(path))?);
        match text.trim_start_matches('\u{feff}').lines().find(|line| !line.is_empty()) {
            Some(line) => Ok(Some(Self::new(line))),
            None => Err(Error::BadFile {
                path: path.to_owned(),
                what: "a passphrase file",
                cause: "it is empty".to_owned(),
            }),
        }
    }

    fn ask(name: &Name, prompt: &str) -> Result<Self, Error> {
        rpassword::prompt_password(prompt)
            .map(|text| Self(Zeroizing::new(text)))
            .map_err(|_| Error::NoPassphrase(name.clone()))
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
        for _ in 0..if from_file.is_some() { 1 } else { ATTEMPTS } {
            let passphrase = from_file
                .clone()
                .map_or_else(|| Passphrase::ask(name, &format!("Passphrase for {name}: ")), Ok)?;
            if let Some(key) = self.open(&passphrase) {
                return Ok((key, passphrase));
            }
        }
        Err(Error::WrongPassphrase(name.clone()))
    }
}
