//! A delegation that was signed offline, in the form that files carry it.

use paraph_core::{Digest, Header, Op, Origin, Request};
use serde::{Deserialize, Serialize};

use crate::Version;

/// Anyone may present it. It is of use only to the identity that it names.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Offer {
    version: Version,
    request: Header,
    body: String,
}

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
