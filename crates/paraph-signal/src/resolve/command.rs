//! Resolves a URI by running a command of the host's choosing.

use std::process::Stdio;

use super::{Limits, Resolver};
use crate::error::{Code, Result};
use crate::program::{Failure, Program};

/// Runs a command with the URI as its last argument, and takes its output as the object.
pub struct CommandResolver(Program);

impl CommandResolver {
    /// The line is split into words as a shell would, but no shell ever sees the URI.
    pub fn new(command_line: &str) -> Result<Self> {
        Program::parse(command_line).map(Self).ok_or_else(|| {
            Code::InvalidResolver.because("the resolver command is empty or has an open quote")
        })
    }
}

impl Resolver for CommandResolver {
    fn resolve(&self, uri: &str, limits: Limits) -> Result<Vec<u8>> {
        self.0.output(Some(uri), Stdio::null(), limits).map_err(|failure| {
            let code = match failure {
                Failure::TooLarge => return limits.too_large(),
                Failure::TimedOut => Code::CanonicalResolutionFailed,
                Failure::Io(_) | Failure::Status(_) => Code::ResolverCommandFailed,
            };
            code.because(format!("the resolver {:?} {failure}", self.0.name()))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::time::Duration;

    use super::*;
    use crate::fixture::{LIMITS, code, folder};

    fn run(line: &str, limits: Limits) -> Result<Vec<u8>> {
        CommandResolver::new(line)?.resolve("x:$(id); a", limits)
    }

    #[test]
    fn the_uri_is_one_literal_argument() {
        assert_eq!(run("printf '<%s>'", LIMITS).unwrap(), b"<x:$(id); a>");
    }

    #[test]
    fn each_failure_has_its_code() {
        assert_eq!(code(run("'open", LIMITS)), Code::InvalidResolver);
        assert_eq!(code(run("/no/such/program", LIMITS)), Code::ResolverCommandFailed);
        assert_eq!(code(run("sh -c 'echo half; exit 3'", LIMITS)), Code::ResolverCommandFailed);
        assert_eq!(code(run("yes", LIMITS)), Code::CanonicalTooLarge);
        let brief = Limits { timeout: Duration::from_millis(50), ..LIMITS };
        assert_eq!(code(run("sh -c 'sleep 600'", brief)), Code::CanonicalResolutionFailed);
    }

    #[test]
    fn what_the_command_leaves_running_is_ended() {
        let dir = folder();
        let pipe = dir.path().join("pipe");
        assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        let line = format!("sh -c 'exec 3>{}; sleep 600 & printf done'", pipe.display());
        // The pipe reaches its end only once the sleeper, which holds it open, is gone.
        let reader = std::thread::spawn(|| std::fs::File::open(pipe)?.read(&mut [0]));
        assert_eq!(run(&line, LIMITS).unwrap(), b"done");
        assert_eq!(reader.join().unwrap().unwrap(), 0);
    }
}
