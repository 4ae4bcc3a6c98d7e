//! Turns a URI into bytes. Nothing resolves until the host registers a resolver for its scheme.

mod command;
mod file;
mod https;

use std::sync::Arc;
use std::time::Duration;

pub use self::command::CommandResolver;
pub use self::file::{FileResolver, file_uri};
pub use self::https::HttpsResolver;
use crate::error::{Code, Error, Result};
use crate::schemes::Schemes;
use crate::text;

/// Bounds on one fetch.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub timeout: Duration,
    pub max_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(15), max_bytes: 8 << 20 }
    }
}

impl Limits {
    fn too_large(self) -> Error {
        Code::CanonicalTooLarge
            .because(format!("the object is larger than the {} bytes allowed", self.max_bytes))
    }
}

/// Fetches objects of some scheme. Implement it to add a scheme of your own.
pub trait Resolver: Send + Sync {
    fn resolve(&self, uri: &str, limits: Limits) -> Result<Vec<u8>>;

    /// Whether it never waits on another program or machine.
    fn is_prompt(&self) -> bool {
        false
    }
}

impl<F: Fn(&str, Limits) -> Result<Vec<u8>> + Send + Sync> Resolver for F {
    fn resolve(&self, uri: &str, limits: Limits) -> Result<Vec<u8>> {
        self(uri, limits)
    }
}

/// The resolvers that a host has enabled, by scheme. The default has none.
#[derive(Clone, Default)]
pub struct Resolvers {
    registered: Schemes<dyn Resolver>,
    from_environment: bool,
}

impl Resolvers {
    pub fn register(&mut self, scheme: &str, resolver: impl Resolver + 'static) -> Result<()> {
        self.registered.add(scheme, Arc::new(resolver), Code::ResolverSchemeCollision)
    }

    /// For a scheme with no resolver, runs the command in `ITHURIEL_RESOLVER_<SCHEME>_CMD`.
    pub fn use_environment(&mut self) {
        self.from_environment = true;
    }

    pub fn resolve(&self, uri: &str, limits: Limits) -> Result<Vec<u8>> {
        let bytes = self.find(uri)?.resolve(uri, limits)?;
        // A host's own resolver may have ignored the limit.
        if bytes.len() as u64 > limits.max_bytes { Err(limits.too_large()) } else { Ok(bytes) }
    }

    pub(crate) fn are_prompt(&self) -> bool {
        !self.from_environment && self.registered.all().all(|resolver| resolver.is_prompt())
    }

    /// Fails with `code` if nothing resolves the URI's scheme.
    pub(crate) fn check(&self, uri: &str, code: Code) -> Result<()> {
        self.find(uri).map(drop).map_err(|error| error.rename(Code::ResolverNotAllowed, code))
    }

    fn find(&self, uri: &str) -> Result<Arc<dyn Resolver>> {
        if let Some(resolver) = self.registered.for_uri(uri) {
            return Ok(resolver.clone());
        }
        let Some(scheme) = text::scheme(uri) else {
            let cause = format!("{uri:?} is not a URI; write a file as file:///its/whole/path");
            return Err(Code::ResolverNotAllowed.because(cause));
        };
        let variable = format!("ITHURIEL_RESOLVER_{}_CMD", scheme.to_uppercase().replace('-', "_"));
        if let Some(command) = self.from_environment.then(|| std::env::var(variable).ok()).flatten()
        {
            return Ok(Arc::new(CommandResolver::new(&command)?));
        }
        let flags = match scheme.as_str() {
            "file" => "--file-root FOLDER".to_owned(),
            "http" | "https" => "--allow-http --http-host HOST".to_owned(),
            _ => format!("--resolver {scheme}=COMMAND"),
        };
        Err(Code::ResolverNotAllowed
            .because(format!("{scheme}: URIs are closed; open with {flags}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{LIMITS, code};

    #[test]
    fn schemes_are_closed_until_registered_and_limits_bind_every_resolver() {
        let mut resolvers = Resolvers::default();
        assert_eq!(code(resolvers.resolve("file:///plan", LIMITS)), Code::ResolverNotAllowed);
        let echo = |uri: &str, _| Ok(uri.as_bytes().to_vec());
        resolvers.register("Echo", echo).unwrap();
        assert_eq!(code(resolvers.register("echo", echo)), Code::ResolverSchemeCollision);
        assert_eq!(resolvers.resolve("ECHO:x", LIMITS).unwrap(), b"ECHO:x");
        let small = Limits { max_bytes: 5, ..LIMITS };
        assert_eq!(code(resolvers.resolve("echo:x", small)), Code::CanonicalTooLarge);
    }
}
