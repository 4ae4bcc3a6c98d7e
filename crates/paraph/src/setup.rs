//! First use: a log with its owner, the default scope and policy, an agent and a local hub.

use std::fs::{self, File};
use std::io;
use std::sync::Arc;

use paraph_client::{Client, Credential, Error as ClientError, Home, Passphrase, write_private};
use paraph_core::{
    AbsPath, Amount, ApplyPolicy, Body, Delegate, Genesis, Kind, Limit, Name, Period, Policy,
    Renewal, STARTER_POLICY, SecretKey, SetScope,
};
use paraph_kernel::{Kernel, LogKey, Parts, SqliteStore};

use crate::Error;
use crate::link::Link;
use crate::stored::write_log_key;

/// 40,000 commands at once, then two a second for each core: a day's work never meets it, and a
/// runaway loop does within a minute or so.
const ENERGY: u64 = 1_000_000;
const REFILL_PER_CORE: u64 = 50;

/// A log is built in the first folder, which is then renamed to the second and emptied into the
/// home. So a crash leaves either nothing or something to finish, and no real log is ever deleted.
const BUILDING: &str = "setup.new";
const BUILT: &str = "setup.done";

/// Whether the home has a log, or any part of one.
pub fn has_log(home: &Home) -> bool {
    [home.database(), home.log_key(), home.checkpoint()].iter().any(|path| path.exists())
}

/// Makes the home's log unless it has one, and says whether it did. `passphrase` is asked for the
/// owner's only then.
pub fn set_up(
    home: &Home,
    passphrase: impl FnOnce() -> Result<Option<Passphrase>, ClientError>,
) -> Result<bool, Error> {
    let (building, built) =
        (Home::at(home.path().join(BUILDING))?, Home::at(home.path().join(BUILT))?);
    let is_started = || has_log(home) || built.path().exists();
    if has_log(home) && !built.path().exists() {
        return Ok(false);
    }
    // Asked before the lock is taken, so that no hook waits on a person.
    let passphrase = if is_started() { None } else { passphrase()? };
    home.create()?;
    let _turn = home.start_lock()?;
    let is_new = !is_started();
    if is_new {
        if let Some(taken) = [Name::OWNER, Name::AGENT, Name::HUB]
            .iter()
            .map(|name| home.key(name))
            .find(|path| path.exists())
        {
            let cause = io::Error::other(
                "this key is of a log that is not here; move it, or set PARAPH_HOME to a new folder",
            );
            return Err(ClientError::File { path: taken, cause }.into());
        }
        build(&building, passphrase.as_ref())?;
        fs::rename(building.path(), built.path()).map_err(ClientError::file(built.path()))?;
    }
    if built.path().exists() {
        move_in(&built, home).map_err(ClientError::file(home.path()))?;
    }
    Ok(is_new)
}

fn build(home: &Home, passphrase: Option<&Passphrase>) -> Result<(), Error> {
    if home.path().exists() {
        fs::remove_dir_all(home.path()).map_err(ClientError::file(home.path()))?;
    }
    home.create()?;
    let owner_key = SecretKey::random();
    let key = LogKey::random(&owner_key.public());
    write_log_key(home, &key)?;
    write_private(&home.checkpoint(), b"", false)?;
    let parts = Parts {
        checkpoint_file: Some(home.checkpoint()),
        ..Parts::new(key, SqliteStore::create(&home.database())?)
    };
    for credential in found(parts, owner_key, passphrase)?.1 {
        credential.save(&home.key(&credential.identity))?;
    }
    let sync = |path: std::path::PathBuf| {
        File::open(&path).and_then(|file| file.sync_all()).map_err(ClientError::file(&path))
    };
    Ok([home.checkpoint(), home.path().to_owned()].into_iter().try_for_each(sync)?)
}

/// The keys go last: whoever finds one can count on the log being there.
fn move_in(built: &Home, home: &Home) -> io::Result<()> {
    std::os::unix::fs::DirBuilderExt::mode(fs::DirBuilder::new().recursive(true), 0o700)
        .create(home.keys())?;
    for (from, to) in
        [(built.path().to_owned(), home.path().to_owned()), (built.keys(), home.keys())]
    {
        for file in fs::read_dir(&from).into_iter().flatten() {
            let file = file?;
            if file.file_type()?.is_file() {
                fs::rename(file.path(), to.join(file.file_name()))?;
            }
        }
        File::open(to)?.sync_all()?;
    }
    fs::remove_dir_all(built.path())
}

/// Writes a new log's first entries, and gives the keys that they enrol.
pub(crate) fn found(
    parts: Parts,
    owner_key: SecretKey,
    passphrase: Option<&Passphrase>,
) -> Result<(Arc<Link>, Vec<Credential>), Error> {
    let log_key = parts.key.secret.public();
    let kernel = Kernel::open(parts).map_err(|cause| ClientError::Fault(cause.into()))?;
    let credential =
        Credential::new(Name::OWNER, Kind::Human, kernel.key().clone(), owner_key, passphrase)?;
    let transport = Link::memory(kernel);
    let owner = Client::new(credential.clone(), transport.clone());
    owner.carry_out(&Body::Genesis(Genesis { log_key, reader: credential.reader() }))?;

    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64);
    let renewal = Renewal::Refill(Amount::whole(REFILL_PER_CORE * cores), Period::Second);
    let budget = vec![Limit { unit: Name::ENERGY, amount: Amount::whole(ENERGY), renewal }];
    owner.carry_out(&Body::SetScope(SetScope {
        name: Name::DEFAULT,
        budget,
        unlimited: vec![],
        denials_a_minute: None,
    }))?;
    owner.carry_out(&Body::ApplyPolicy(ApplyPolicy {
        scope: Name::DEFAULT,
        policy: read_policy(STARTER_POLICY)?,
    }))?;

    let mut credentials = vec![];
    for (name, kind) in [(Name::AGENT, Kind::Agent), (Name::HUB, Kind::Hub)] {
        let new = credential.peer(name, kind, SecretKey::random(), None)?;
        owner.carry_out(&Body::Enrol(new.enrolment()?))?;
        credentials.push(new);
    }
    owner.delegate(Delegate::to(Name::AGENT))?;
    credentials.push(credential);
    Ok((transport, credentials))
}

/// A policy file's text, with `~` and links as they are on this machine now.
pub fn read_policy(source: &str) -> Result<Arc<Policy>, paraph_core::PolicyError> {
    Policy::parse(paraph_effects::policy_text(source, user_home().as_ref())?).map(Arc::new)
}

/// What `~` stands for.
pub fn user_home() -> Option<AbsPath> {
    let path = std::env::home_dir()?;
    AbsPath::root().join(fs::canonicalize(&path).unwrap_or(path).to_str()?).ok()
}
