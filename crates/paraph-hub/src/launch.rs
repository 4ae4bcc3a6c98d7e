//! Puts together all that a sandbox is started with.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use paraph_core::{AbsPath, Access, Effect, FileEffect, Pattern, Places, Word, escape_glob};
use tempfile::TempDir;

use crate::Error;
use crate::environment::{private_folder, use_proxy};
use crate::grant::Permit;
use crate::job::{Plan, Work};
use crate::net::Destination;
use crate::sandbox::{Launch, PROGRAM_FOLDER, Sandbox, Starting, TUNNEL, landlock_guards_sockets};
use crate::survey::{Survey, Terms};
use crate::toolchain::own_folder;
use crate::view::{Mount, View};

/// The part of a survey's [`Terms`] that does not come from the grant.
#[derive(Clone)]
pub(crate) struct Setting {
    home: AbsPath,
    read_only: Vec<Pattern>,
    shared: Vec<Effect>,
}

impl Setting {
    pub fn new(plan: &Plan) -> Self {
        let patterns = plan.context.protected_patterns();
        let read_only = patterns.iter().flat_map(|it| Pattern::parse(it, &Places::default()));
        let on_path = plan.path_folders().filter_map(|folder| AbsPath::try_from(folder).ok());
        let programs = on_path.chain(plan.real_program());
        let programs = programs.map(|path| Effect::Read(FileEffect { tree: true, ..path.into() }));
        let is_in_tmp = |effect: &Effect| {
            effect.as_file().is_some_and(|(_, file)| file.path.as_str().starts_with("/tmp/"))
        };
        Self {
            home: plan.context.home.clone(),
            read_only: read_only.flatten().collect(),
            shared: programs.chain(plan.asked_for.iter().cloned()).filter(is_in_tmp).collect(),
        }
    }

    pub fn terms<'a>(&'a self, permit: &'a Permit) -> Terms<'a> {
        let Self { home, read_only, shared } = self;
        Terms { permit, home, read_only, shared, hides_sockets: !landlock_guards_sockets() }
    }
}

/// Only what exists can be mounted, so an approved file in a closed folder is made empty first.
pub(crate) fn make_approved_files(permit: &Permit, view: &View) -> Vec<PathBuf> {
    let is_mkdir = |effect: &Effect| matches!(effect, Effect::Exec(words) if words.first() == Some(&Word::Known("mkdir".into())));
    let may_be_folders = permit.action.effects.iter().any(is_mkdir);
    let created =
        permit.approved().filter(|(access, _)| *access == Access::Create && !may_be_folders);
    let paths = created.map(|(_, file)| PathBuf::from(file.path.as_str()));
    let closed = paths.filter(|path| !matches!(view.at(path), Some((_, Mount::Write))));
    closed.filter(|path| File::create_new(path).is_ok()).collect()
}

/// A sandbox that has its files, and in which nothing runs yet.
pub(crate) struct Stage {
    pub sandbox: Sandbox,
    pub view: View,
    /// It stands in for a private `/tmp`.
    pub scratch: Option<TempDir>,
    pub launch: Launch,
}

/// Completes the survey's view, and has the sandbox mount it. Secrets come later.
pub(crate) fn stage(
    plan: &Plan,
    permit: &Permit,
    mut survey: Survey,
    sandbox: Starting,
) -> Result<Stage, Error> {
    let (context, mut env) = (&plan.context, plan.environment.clone());
    let hidden_from_git = hide_from_git(plan, &mut survey.view);
    let places = ["HOME", "CARGO_HOME", "RUSTUP_HOME"].into_iter().filter_map(|name| env.get(name));
    for path in plan.path_folders().chain(places.map(Path::new)).chain(plan.program.as_deref()) {
        survey.keep_links(path);
    }
    let written = permit.action.effects.iter().filter_map(|it| it.as_file()?.1.written.as_ref());
    let shells_folder = context.env.get("PWD").filter(|it| *it != context.cwd.as_str());
    for path in written.map(AbsPath::as_str).chain(shells_folder.map(String::as_str)) {
        survey.keep_links(path.as_ref());
    }
    for folder in context.user_home.iter().chain([&context.cwd]) {
        survey.fill(folder.as_ref(), Mount::Empty);
    }
    if let Some(own) = context.program.as_deref().filter(|own| own.exists()) {
        context.programs().filter(|it| it.exists()).for_each(|it| survey.fill(&it, Mount::Read));
        for link in [Path::new(PROGRAM_FOLDER).join("paraph"), TUNNEL.into()] {
            survey.view.insert(link, Mount::Link(own.into()));
        }
        env.entry("PATH".into()).and_modify(|path| *path += &format!(":{PROGRAM_FOLDER}"));
    }
    let sandbox = sandbox.ready()?;
    sandbox.require(permit.action.effects.iter().any(|it| matches!(it, Effect::Net(_))))?;
    let mut scratch = None;
    if let Some(doors) = &sandbox.doors {
        use_proxy(&mut env, doors.proxy.local_addr()?.port(), names_this_machine(plan, permit));
    } else {
        let folder = scratch.insert(private_folder()?).path();
        survey.view.insert(folder, Mount::Write);
        env.insert("TMPDIR".into(), folder.to_string_lossy().into());
    }
    // Go does not build without a cache.
    let cache = context.user_home.as_ref().map(|it| Path::new(it.as_str()).join(".cache/go-build"));
    if !cache.is_some_and(|it| matches!(survey.view.at(&it), Some((_, Mount::Write)))) {
        let private = scratch.as_ref().map_or(Path::new("/tmp"), TempDir::path).join("go-build");
        env.entry("GOCACHE".into()).or_insert(private.to_string_lossy().into());
    }
    env.insert("PWD".into(), context.cwd.to_string());
    if let Work::Git(trip) = &plan.work {
        env.extend(trip.equip(context, &mut survey.view));
    }
    sandbox.show(&survey.view);
    sandbox.guard(survey.guard(permit, &survey.view));
    let launch = Launch {
        argv: plan.job.argv.clone(),
        env: env.into_iter().collect(),
        cwd: context.cwd.to_string(),
        limits: plan.job.limits,
        hidden_from_git: hidden_from_git.filter(|_| !matches!(plan.work, Work::Git(_))),
    };
    Ok(Stage { sandbox, view: survey.view, scratch, launch })
}

/// Whether the action names a server on the machine's own loopback.
fn names_this_machine(plan: &Plan, permit: &Permit) -> bool {
    let is_published = |to: &Destination| plan.job.publish.iter().any(|it| it.outside == to.port());
    permit.action.effects.iter().any(|effect| {
        let Effect::Net(net) = effect else { return false };
        Destination::parse(&net.to_string(), 80)
            .is_some_and(|to| !to.loopback().is_empty() && !is_published(&to))
    })
}

/// Has git ignore the hidden files of the workspace. Returns those that it may be tracking.
fn hide_from_git(plan: &Plan, view: &mut View) -> Option<(OsString, Vec<OsString>)> {
    let workspace = plan.context.workspace.as_ref()?;
    let masks = view.mounts().filter(|(_, mount)| matches!(mount, Mount::Hidden | Mount::Empty));
    let hidden: Vec<_> = masks
        .filter_map(|(path, _)| Some(path.strip_prefix(&workspace.root).ok()?.to_owned()))
        .collect();
    let own = hidden.first().and_then(|_| own_folder(workspace.root.as_ref()))?;
    let read = |path: &Path| {
        let is_plain = view.shows(path)
            && path.canonicalize().is_ok_and(|real| real == path)
            && path.is_file();
        is_plain.then(|| fs::read(path).ok()).flatten()
    };
    let index = read(&Path::new(own.as_str()).join("index")).unwrap_or_default();
    let exclude =
        Path::new(workspace.common_dir.as_ref().unwrap_or(&own).as_str()).join("info/exclude");
    if let Some(mut text) = read(&exclude) {
        let lines =
            hidden.iter().filter_map(|path| path.to_str()).filter(|path| !path.contains('\n'));
        lines.for_each(|path| text.extend(format!("\n/{}", escape_glob(path)).bytes()));
        view.insert(exclude, Mount::Text(text));
    }
    // Version 4 of the index leaves out what a path shares with the one before it.
    let is_compressed = index.get(7) == Some(&4);
    let may_be_tracked = |path: &PathBuf| {
        let bytes = path.as_os_str().as_bytes();
        let ends = |at: usize| matches!(index.get(at + bytes.len()), Some(0 | b'/'));
        is_compressed || memchr::memmem::find_iter(&index, bytes).any(ends)
    };
    let tracked = hidden.into_iter().filter(may_be_tracked).map(Into::into);
    Some((workspace.root.as_str().into(), tracked.collect()))
}
