//! What a person's command line asks of a kernel's console. None of it adds an entry.

use serde::{Deserialize, Serialize};

use crate::{EntryId, Salt, Time};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum ConsoleAsk {
    /// Gives a [`ConsoleLink`] that signs the caller in. `local` prefers localhost to a public URL.
    SignIn { local: bool },
    /// Gives a [`ConsoleLink`] to a page that makes a passkey.
    MakePasskey { local: bool, label: String },
    /// Waits for that page. Gives an [`AddPasskey`](crate::AddPasskey) to sign, or null to ask again.
    Collect { link: Salt },
    /// Tells that page the entry that added its passkey, or null if none did.
    Added { link: Salt, entry: Option<EntryId> },
    /// Reads the settings in the home again. `close` also stops listening, and signs everyone out.
    Reload { close: bool },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConsoleLink {
    pub url: String,
    pub link: Salt,
    pub until: Time,
}
