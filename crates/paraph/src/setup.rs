//! First use: a log with its owner, the default scope and policy, an agent and a local hub.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use paraph_client::{Client, Credential, Error as ClientError, Home, Passphrase, write_private};
use paraph_core::{
    AbsPath, Amount, ApplyPolicy, Body, Delegate, Genesis, Kind, Limit, Name, Period, Policy,
    Previous, Renewal, STARTER_POLICY, SecretKey, SetScope,
};
use paraph_kernel::{Kernel, LogKey, Parts};
use paraph_witness::Outsiders;

use crate::link::Link;
use crate::recover::suspended_path;
use crate::storage::Access;
use crate::stored::write_log_key;
use crate::{Error, Storage};

/// 40,000 commands at once, then two a second for each core: a day's work never meets it, and a
/// runaway loop does within a minute or so.
const ENERGY: u64 = 1_000_000;
const REFILL_PER_CORE: u64 = 50;

/// A log is built in the first folder, which is then renamed to the second and emptied into the
/// home. So a crash leaves either nothing or something to finish, and no real log is ever deleted.
const BUILDING: &str = "setup.new";
const BUILT: &str = "setup.done";
/// In the second folder: where the log that is there must first be moved to.
const REPLACES: &str = "replaces";

/// Each with the name of its file.
pub(crate) type Keys = Vec<(Name, Credential)>;

/// Whether the home has a log, or any part of one, or may have.
pub fn has_log(home: &Home) -> bool {
    [home.database(), home.log_key(), home.checkpoint()]
        .iter()
        .any(|path| path.try_exists().unwrap_or(true))
}

/// Makes the home's log unless it has one, and says whether it did. `passphrase` is asked for the
/// owner's only then.
pub fn set_up(
    home: &Home,
    passphrase: impl FnOnce() -> Result<Option<Passphrase>, ClientError>,
) -> Result<bool, Error> {
    set_up_in(home, &Storage::Sqlite, passphrase)
}

/// As [`set_up`], with the place for a new log.
pub fn set_up_in(
    home: &Home,
    storage: &Storage,
    passphrase: impl FnOnce() -> Result<Option<Passphrase>, ClientError>,
) -> Result<bool, Error> {
    let (building, built) =
        (Home::at(home.path().join(BUILDING))?, Home::at(home.path().join(BUILT))?);
    let is_started = || has_log(home) || built.path().exists();
    if home.path().is_dir() && has_log(home) && !built.path().exists() {
        return Ok(false);
    }
    home.create()?;
    // Asked before the lock is taken, so that no hook waits on a person.
    let passphrase = if is_started() { None } else { passphrase()? };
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
        home.hide_from_git()?;
        build(&building, storage, passphrase.as_ref(), None, first_entries)?;
        fs::rename(building.path(), built.path()).map_err(ClientError::file(built.path()))?;
    }
    take_up(home)?;
    Ok(is_new)
}

/// Finishes a set-up or a recovery that was cut short. No other may be under way.
pub(crate) fn take_up(home: &Home) -> Result<(), ClientError> {
    let built = Home::at(home.path().join(BUILT))?;
    if built.path().exists() { finish(&built, home) } else { Ok(()) }
}

/// Puts a new log in place of the home's, and gives the folder where the old one is then kept.
/// `fill` makes the entries after the first. The caller holds both of the home's locks.
pub(crate) fn succeed(
    home: &Home,
    passphrase: Option<&Passphrase>,
    previous: Previous,
    fill: impl FnOnce(&Home, &Client) -> Result<Keys, Error>,
) -> Result<PathBuf, Error> {
    let (building, built) =
        (Home::at(home.path().join(BUILDING))?, Home::at(home.path().join(BUILT))?);
    let tag = previous.origin.as_str().replace('/', "-");
    let kept = (1..).map(|count| {
        if count == 1 { format!("previous/{tag}") } else { format!("previous/{tag}-{count}") }
    });
    let kept = kept.take(1000).find(|name| !home.path().join(name).exists()).unwrap_or_default();
    let storage = Storage::of(home)?;
    build(&building, &storage, passphrase, Some(previous), |owner| fill(&building, owner))?;

    write_private(&building.path().join(REPLACES), kept.as_bytes(), false)?;
    fs::rename(building.path(), built.path()).map_err(ClientError::file(built.path()))?;
    finish(&built, home)?;
    Ok(home.path().join(kept))
}

fn build(
    home: &Home,
    storage: &Storage,
    passphrase: Option<&Passphrase>,
    previous: Option<Previous>,
    fill: impl FnOnce(&Client) -> Result<Keys, Error>,
) -> Result<(), Error> {
    if home.path().exists() {
        fs::remove_dir_all(home.path()).map_err(ClientError::file(home.path()))?;
    }
    home.create()?;
    let owner_key = SecretKey::random();
    let key = LogKey::random(&owner_key.public());
    write_log_key(home, &key)?;
    write_private(&home.checkpoint(), b"", false)?;
    let store = storage.open(home, &key.origin, Access::Create).inspect_err(|_| {
        // Nothing of value is in it yet, and the next try clears it anyway.
        let _ = fs::remove_dir_all(home.path());
    })?;
    storage.remember(home)?;
    let parts = Parts { checkpoint_file: Some(home.checkpoint()), ..Parts::new(key, store) };
    let (link, owner) = begin(parts, owner_key, passphrase, previous)?;
    for (name, credential) in
        fill(&owner)?.into_iter().chain([(Name::OWNER, owner.credential().clone())])
    {
        credential.save(&home.key(&name))?;
    }
    link.close();
    let sync = |path: PathBuf| {
        File::open(&path).and_then(|file| file.sync_all()).map_err(ClientError::file(&path))
    };
    Ok([home.checkpoint(), home.path().to_owned()].into_iter().try_for_each(sync)?)
}

/// Each step can be taken again.
fn finish(built: &Home, home: &Home) -> Result<(), ClientError> {
    let replaces = built.path().join(REPLACES);
    if let Some(kept) =
        if_there(fs::read_to_string(&replaces)).map_err(ClientError::file(&replaces))?
    {
        move_out(home, &Home::at(home.path().join(kept))?)?;
        fs::remove_file(&replaces).map_err(ClientError::file(&replaces))?;
    }
    move_in(built, home).map_err(ClientError::file(home.path()))
}

/// The checkpoint goes first: without it, what is left does not serve.
fn move_out(home: &Home, kept: &Home) -> Result<(), ClientError> {
    kept.create()?;
    let listed = Outsiders::of(home).listed().ok();
    let is_local = |name: &Name| home.credential(name).ok().is_none_or(|key| key.url.is_none());
    let keys = home
        .key_names()
        .into_iter()
        .filter(is_local)
        .flat_map(|name| [home.key(&name).with_extension("next"), home.key(&name)]);
    let database = ["db-shm", "db-wal", "db"].map(|ending| home.database().with_extension(ending));
    let others = [
        home.log_key(),
        home.kept_checkpoint(),
        suspended_path(home),
        Storage::file(home),
        Outsiders::of(home).path().to_owned(),
    ];
    let same_name =
        |from: PathBuf| (kept.path().join(from.strip_prefix(home.path()).unwrap_or(&from)), from);
    let moves = database.into_iter().chain(others).chain(keys).map(same_name);
    for (to, from) in [(kept.kept_checkpoint(), home.checkpoint())]
        .into_iter()
        .chain(moves)
        .filter(|(to, from)| from.try_exists().unwrap_or(true) && !to.exists())
    {
        let shift = || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(to.with_file_name(""))?;
            fs::rename(&from, &to)?;
            if to.is_file() {
                fs::set_permissions(&to, fs::Permissions::from_mode(0o400))
            } else {
                Ok(())
            }
        };
        shift().map_err(ClientError::file(&from))?;
    }
    listed
        .filter(|listed| !listed.witnesses.is_empty() || listed.authority.is_some())
        .map_or(Ok(()), |listed| Outsiders::of(home).list(&listed))
}

/// The keys go last: whoever finds one can count on the log being there.
fn move_in(built: &Home, home: &Home) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(home.keys())?;
    for (from, to) in
        [(built.path().to_owned(), home.path().to_owned()), (built.keys(), home.keys())]
    {
        for file in if_there(fs::read_dir(&from))?.into_iter().flatten() {
            let file = file?;
            if file.file_type()?.is_file() {
                fs::rename(file.path(), to.join(file.file_name()))?;
            }
        }
        File::open(to)?.sync_all()?;
    }
    fs::remove_dir_all(built.path())
}

/// What cannot be read is not thereby absent, and taking it so would replace or delete a log.
pub(crate) fn if_there<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    match read {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    }
}

/// A log that is set up as first use does it, and the keys that it enrols.
pub(crate) fn found(
    parts: Parts,
    owner_key: SecretKey,
) -> Result<(Arc<Link>, Vec<Credential>), Error> {
    let (link, owner) = begin(parts, owner_key, None, None)?;
    let keys = first_entries(&owner)?.into_iter().map(|(_, credential)| credential);
    Ok((link, keys.chain([owner.credential().clone()]).collect()))
}

/// Writes entry 0.
fn begin(
    parts: Parts,
    owner_key: SecretKey,
    passphrase: Option<&Passphrase>,
    previous: Option<Previous>,
) -> Result<(Arc<Link>, Client), Error> {
    let log_key = parts.key.secret.public();
    let kernel = Kernel::open(parts).map_err(|cause| ClientError::Fault(cause.into()))?;
    let credential =
        Credential::new(Name::OWNER, Kind::Human, kernel.key().clone(), owner_key, passphrase)?;
    let (reader, link) = (credential.reader(), Link::memory(kernel));
    let owner = Client::new(credential, link.clone());
    owner.carry_out(&Body::Genesis(Genesis { log_key, reader, previous }))?;
    Ok((link, owner))
}

fn first_entries(owner: &Client) -> Result<Keys, Error> {
    furnish(owner)?;
    let mut keys = vec![];
    for (name, kind) in [(Name::AGENT, Kind::Agent), (Name::HUB, Kind::Hub)] {
        let new = owner.credential().peer(name.clone(), kind, SecretKey::random(), None)?;
        owner.carry_out(&Body::Enrol(new.enrolment()?))?;
        keys.push((name, new));
    }
    owner.delegate(Delegate::to(Name::AGENT))?;
    Ok(keys)
}

/// Gives the default scope its first budget and the starter policy.
pub(crate) fn furnish(owner: &Client) -> Result<(), Error> {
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
    Ok(())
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
