//! A kernel in this process, as a client's transport.

use std::fs::File;

use paraph_client::{Error, Reply, Transport};
use paraph_core::{Answer, Request};
use paraph_kernel::Kernel;

pub(crate) struct Embedded {
    pub(crate) kernel: Kernel,
    /// Declared last, so that the home is let go only once the log is closed.
    pub(crate) _lock: Option<File>,
}

impl Transport for Embedded {
    fn submit(&self, request: Request) -> Result<Reply<Answer>, Error> {
        Ok(Reply { result: self.kernel.submit(request), time: self.kernel.now() })
    }

    fn query(&self, request: Request) -> Result<Reply<Vec<u8>>, Error> {
        Ok(Reply { result: self.kernel.query(request), time: self.kernel.now() })
    }

    fn is_private(&self) -> bool {
        true
    }
}
