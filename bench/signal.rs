//! Times the whole verification of envelope files, and prints how many it did a second.
//!
//! usage: paraph-bench-signal SECONDS PUBLIC_KEY FILE_ROOT ENVELOPE...

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use paraph_signal::resolve::{FileResolver, Resolvers};
use paraph_signal::trust::Senders;
use paraph_signal::{Envelope, Policy, PublicKey, Verifier};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [seconds, key, root, paths @ ..] = arguments.as_slice() else {
        return Err("usage: paraph-bench-signal SECONDS PUBLIC_KEY FILE_ROOT ENVELOPE...".into());
    };
    let envelopes: Vec<_> =
        paths.iter().map(|path| Envelope::load(Path::new(path))).collect::<Result<_, _>>()?;
    let first = envelopes.first().ok_or("name at least one envelope")?;

    let trust =
        Senders::from([(first.sender.clone(), vec![PublicKey::load(Path::new(key))?.into()])]);
    let mut resolvers = Resolvers::default();
    resolvers.register("file", FileResolver::rooted(&[root])?)?;
    let verifier =
        Verifier { policy: Policy::new(&first.recipient), trust: Arc::new(trust), resolvers };

    let (seconds, start, mut count): (f64, _, _) = (seconds.parse()?, Instant::now(), 0.0);
    for envelope in envelopes.iter().cycle().take_while(|_| start.elapsed().as_secs_f64() < seconds)
    {
        verifier.verify(envelope.clone())?;
        count += 1.0;
    }
    println!("{}", count / start.elapsed().as_secs_f64());
    Ok(())
}
