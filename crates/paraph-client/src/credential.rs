//! A key file: all that one identity needs to speak to one log.

use std::path::Path;
use std::sync::OnceLock;

use paraph_core::{
    Digest, Enrol, Kind, Name, Origin, PublicKey, Rotate, SecretKey, Signature, Signer,
};
use paraph_tlog::VerifierKey;
use serde::{Deserialize, Serialize};

use crate::seal::Sealed;
use crate::version::Version;
use crate::{Error, Offer, Passphrase, write_private};

#[derive(Clone)]
pub struct Credential {
    pub identity: Name,
    pub kind: Kind,
    /// Where its kernel is, if not in this home.
    pub url: Option<String>,
    /// Delegations signed offline that lead to it, from the top. They are presented when needed.
    pub offers: Vec<Offer>,
    log: VerifierKey,
    origin: Origin,
    secret: Secret,
    mask_key: Digest,
}

#[derive(Clone)]
enum Secret {
    Plain(SecretKey),
    /// `reader` signs queries, so that looking at the log takes no passphrase.
    Sealed {
        sealed: Sealed,
        reader: SecretKey,
        unlocked: OnceLock<(SecretKey, Passphrase)>,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct KeyFile {
    version: Version,
    identity: Name,
    kind: Kind,
    log: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    url: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    secret: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sealed: Option<Sealed>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reader: Option<String>,
    mask_key: Digest,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    delegations: Vec<Offer>,
}

impl Credential {
    /// With a passphrase, the key is kept sealed under it.
    pub fn new(
        identity: Name,
        kind: Kind,
        log: VerifierKey,
        key: SecretKey,
        passphrase: Option<&Passphrase>,
    ) -> Result<Self, Error> {
        let origin = log
            .name()
            .parse()
            .map_err(|invalid: paraph_core::Invalid| Error::BadReply(invalid.to_string()))?;
        let secret = match passphrase {
            None => Secret::Plain(key),
            Some(passphrase) => Secret::Sealed {
                sealed: Sealed::new(&key, passphrase)
                    .ok_or_else(|| Error::WrongPassphrase(identity.clone()))?,
                reader: SecretKey::random(),
                unlocked: (key, passphrase.clone()).into(),
            },
        };
        Ok(Self {
            identity,
            kind,
            url: None,
            offers: vec![],
            log,
            origin,
            secret,
            mask_key: Digest(paraph_core::random_bytes()),
        })
    }

    /// A new key for another identity of the same log.
    pub fn peer(
        &self,
        identity: Name,
        kind: Kind,
        key: SecretKey,
        passphrase: Option<&Passphrase>,
    ) -> Result<Self, Error> {
        Ok(Self {
            url: self.url.clone(),
            ..Self::new(identity, kind, self.log.clone(), key, passphrase)?
        })
    }

    /// The same identity with a new key. Its secrets are masked as before, so open holds still match.
    pub fn successor(&self, passphrase: Option<&Passphrase>) -> Result<Self, Error> {
        Ok(Self {
            mask_key: self.mask_key,
            offers: self.offers.clone(),
            ..self.peer(self.identity.clone(), self.kind, SecretKey::random(), passphrase)?
        })
    }

    /// The same name with a key that no log knows, for a process whose hub signs in its place.
    pub fn stand_in(&self) -> Self {
        Self {
            secret: Secret::Plain(SecretKey::random()),
            mask_key: Digest::of([&self.mask_key.0[..], b"stand-in"].concat()),
            offers: vec![],
            url: None,
            ..self.clone()
        }
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        let text = std::fs::read_to_string(path).map_err(Error::file(path))?;
        Self::parse(&text).map_err(|cause| Error::BadFile {
            path: path.to_owned(),
            what: "a key file",
            cause,
        })
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let file: KeyFile = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| error.to_string())?;
        let key = |text: String| text.parse::<SecretKey>().map_err(|error| error.to_string());
        let secret = match (file.secret, file.sealed, file.reader) {
            (Some(secret), None, None) => Secret::Plain(key(secret)?),
            (None, Some(sealed), Some(reader)) => {
                Secret::Sealed { sealed, reader: key(reader)?, unlocked: OnceLock::new() }
            }
            _ => return Err("it needs either `secret`, or `sealed` and `reader`".to_owned()),
        };
        let log = file.log.parse::<VerifierKey>().map_err(|error| error.to_string())?;
        let origin = log.name().parse::<Origin>().map_err(|error| error.to_string())?;
        Ok(Self {
            identity: file.identity,
            kind: file.kind,
            url: file.url,
            offers: file.delegations,
            log,
            origin,
            secret,
            mask_key: file.mask_key,
        })
    }

    /// The key file's text, secret and all.
    pub fn reveal(&self) -> String {
        let (secret, sealed, reader) = match &self.secret {
            Secret::Plain(key) => (Some(key.reveal()), None, None),
            Secret::Sealed { sealed, reader, .. } => {
                (None, Some(sealed.clone()), Some(reader.reveal()))
            }
        };
        let Self { identity, kind, url, offers: delegations, mask_key, .. } = self.clone();
        let file = KeyFile {
            version: Version,
            identity,
            kind,
            log: self.log.to_string(),
            url,
            secret,
            sealed,
            reader,
            mask_key,
            delegations,
        };
        serde_json::to_string_pretty(&file).unwrap_or_default() + "\n"
    }

    /// Never over another key.
    pub fn save(&self, path: &Path) -> Result<(), Error> {
        write_private(path, self.reveal().as_bytes(), false)
    }

    /// Saves a new key before `enrol` sends it, so that it cannot be lost, and removes it again
    /// only if the kernel has surely not taken it.
    pub fn save_while<T>(
        &self,
        path: &Path,
        enrol: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        if path.exists() {
            return Err(Error::KeyExists(path.to_owned()));
        }
        self.save(path)?;
        enrol().or_else(|error| {
            if !error.may_have_been_logged() {
                std::fs::remove_file(path).map_err(Error::file(path))?;
            }
            Err(error)
        })
    }

    /// The verifier key of its log.
    pub fn log(&self) -> &VerifierKey {
        &self.log
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// What its secrets are masked under. It is never sent anywhere.
    pub fn mask_key(&self) -> &[u8; 32] {
        &self.mask_key.0
    }

    pub fn is_sealed(&self) -> bool {
        matches!(self.secret, Secret::Sealed { .. })
    }

    /// Unlocks a sealed key without asking anyone.
    pub fn unlock_with(&self, passphrase: &Passphrase) -> Result<(), Error> {
        if let Secret::Sealed { sealed, unlocked, .. } = &self.secret {
            let key = sealed
                .open(passphrase)
                .ok_or_else(|| Error::WrongPassphrase(self.identity.clone()))?;
            unlocked.get_or_init(|| (key, passphrase.clone()));
        }
        Ok(())
    }

    /// The key and its passphrase, if it has one. That is asked for the first time.
    pub fn unlock(&self) -> Result<(&SecretKey, Option<&Passphrase>), Error> {
        let (sealed, unlocked) = match &self.secret {
            Secret::Plain(key) => return Ok((key, None)),
            Secret::Sealed { sealed, unlocked, .. } => (sealed, unlocked),
        };
        let (key, passphrase) = match unlocked.get() {
            Some(open) => open,
            None => sealed.unlock(&self.identity).map(|open| unlocked.get_or_init(|| open))?,
        };
        Ok((key, Some(passphrase)))
    }

    pub fn signer(&self) -> Result<Signer, Error> {
        Ok(self.signer_with(self.unlock()?.0))
    }

    pub(crate) fn query_signer(&self) -> Signer {
        let (Secret::Plain(key) | Secret::Sealed { reader: key, .. }) = &self.secret;
        self.signer_with(key)
    }

    /// The key that signs only its queries, if it has one.
    pub fn reader(&self) -> Option<PublicKey> {
        self.is_sealed().then(|| self.query_signer().key.public())
    }

    /// What the owner sends to enrol this identity.
    pub fn enrolment(&self) -> Result<Enrol, Error> {
        let (key, proof) = self.possession()?;
        Ok(Enrol {
            name: self.identity.clone(),
            kind: self.kind,
            key,
            proof,
            reader: self.reader(),
        })
    }

    /// What the identity's former key, or its invite, sends to hand over to this one.
    pub fn rotation(&self, compromised: bool) -> Result<Rotate, Error> {
        let (key, proof) = self.possession()?;
        Ok(Rotate { key, proof, reader: self.reader(), compromised })
    }

    fn possession(&self) -> Result<(PublicKey, Signature), Error> {
        let (key, _) = self.unlock()?;
        Ok((
            key.public(),
            key.sign(self.origin.enrolment(&self.identity, &key.public()).as_bytes()),
        ))
    }

    fn signer_with(&self, key: &SecretKey) -> Signer {
        Signer { origin: self.origin.clone(), identity: self.identity.clone(), key: key.clone() }
    }
}
