//! A delegation that was signed offline, in the form that files carry it.

use paraph_core::{Digest, Header, Op, Origin, Request};
use serde::{Deserialize, Serialize};

/// Anyone may present it. It is of use only to the identity that it names.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Offer {
    version: Version,
    request: Header,
    body: String,
}

/// The number 1, and an error that says so for any other.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
pub(crate) struct Version;

impl Offer {
    pub(crate) fn new(request: Request) -> Self {
        Self {
            version: Version,
            request: request.header,
            body: String::from_utf8_lossy(&request.body).into_owned(),
        }
    }

    pub fn id(&self, origin: &Origin) -> Digest {
        self.request.id(origin)
    }

    /// Whatever the file says, only a delegation is ever sent from it.
    pub(crate) fn request(&self) -> Request {
        Request {
            header: Header { op: Op::Delegate, ..self.request.clone() },
            body: self.body.clone().into_bytes(),
        }
    }
}

impl TryFrom<u32> for Version {
    type Error = String;

    fn try_from(version: u32) -> Result<Self, String> {
        (version == 1).then_some(Self).ok_or_else(|| {
            format!("it is of version {version}, and this paraph reads version 1; upgrade paraph")
        })
    }
}

impl From<Version> for u32 {
    fn from(_: Version) -> u32 {
        1
    }
}
