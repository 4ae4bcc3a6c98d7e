//! The `git` toolchain: a push or fetch that has the user's credentials and runs no workspace code.
//!
//! git works in a private stand-in for `.git`. It has the real objects and refs, no hooks, and only
//! those settings that cannot run a program, as they were when the action was described.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use paraph_core::{AbsPath, Access, Effect};
use paraph_effects::Context;
use tempfile::TempDir;

use super::git_config::{Config, output_of, outside};
use super::git_remote::Remote;
use super::{file_effect, secret_effect};
use crate::view::{Mount, View};

const VERBS: [&str; 3] = ["push", "fetch", "ls-remote"];

/// The flags that name no program, no second remote and no file. A value follows `=`.
const FLAGS: &str = "-4 -6 -d -f -n -p -q -t -u -v --all --atomic --branches --delete \
    --dry-run --follow-tags --force --force-if-includes --force-with-lease --heads \
    --mirror --no-progress --no-tags --no-verify --porcelain --progress --prune --prune-tags \
    --push-option --quiet --refs --set-upstream --symref --tags --verbose";

const SETTINGS: [(&str, &str); 8] = [
    ("core.hooksPath", "/dev/null"),
    ("core.fsmonitor", "false"),
    ("credential.helper", ""),
    ("submodule.recurse", "false"),
    ("fetch.recurseSubmodules", "no"),
    ("push.recurseSubmodules", "no"),
    // From the stand-in, git cannot see what other worktrees still need.
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
];

pub(crate) struct GitTrip {
    stand_in: TempDir,
    worktree: AbsPath,
    real_config: AbsPath,
    config: Config,
    remote: Remote,
    sets_upstream: bool,
}

impl GitTrip {
    /// Whether the command is one that may want credentials.
    pub fn is_wanted(argv: &[String]) -> bool {
        matches!(argv, [git, verb, ..] if git == "git" && VERBS.contains(&verb.as_str()))
    }

    /// The error says why this command cannot be given credentials.
    pub fn plan(context: &Context, argv: &[String]) -> Result<Self, String> {
        let ([_, verb, args @ ..], true) = (argv, Self::is_wanted(argv)) else {
            return Err("it runs only `git push`, `git fetch` and `git ls-remote`".into());
        };
        let (flags, words): (Vec<_>, Vec<_>) = args.iter().partition(|arg| arg.starts_with('-'));
        let is_known = |flag: &str| {
            FLAGS.split(' ').any(|known| flag.split('=').next() == Some(known))
                && flag != "--push-option"
                && (flag != "--all" || verb == "push")
        };
        if let Some(flag) = flags.iter().find(|flag| !is_known(flag)) {
            return Err(format!("it does not take `{flag}`"));
        }
        let no_repository = || "there is no repository here that it can read".to_owned();
        let workspace = context.workspace.as_ref().ok_or_else(no_repository)?;
        let own = own_folder(workspace.root.as_ref()).ok_or_else(no_repository)?;
        let common = workspace.common_dir.clone().unwrap_or(own.clone());
        let real_config = common.join("config").map_err(|_| no_repository())?;
        let config = Config::read(context, real_config.as_ref()).ok_or_else(no_repository)?.inert();
        let head = small_file(&Path::new(own.as_str()).join("HEAD")).ok_or_else(no_repository)?;
        let stand_in = stand_in(own.as_ref(), common.as_ref(), &head, &config)
            .map_err(|error| format!("its private folder could not be made: {error}"))?;

        let is_push = verb == "push";
        let name = words.first().map_or(usual_remote(&config, &head, is_push), |it| it.as_str());
        let git = |args: &[&str]| {
            output_of(
                outside(context, "git")
                    .env("GIT_DIR", stand_in.path())
                    .args(args)
                    .args(["--", name]),
            )
        };
        let side = if is_push { "--push" } else { "--no-push" };
        let urls = git(&["remote", "get-url", side, if is_push { "--all" } else { "--no-all" }])
            .or_else(|| git(&["ls-remote", "--get-url"]))
            .unwrap_or_default();
        let remote = match urls.lines().collect::<Vec<_>>().as_slice() {
            [url] => Remote::parse(context, url),
            _ => None,
        };
        let remote = remote.ok_or("the remote is not one address with https, http or ssh")?;
        let sets_upstream = flags.iter().any(|flag| *flag == "-u" || *flag == "--set-upstream");
        let worktree = workspace.root.clone();
        Ok(Self { stand_in, worktree, real_config, config, remote, sets_upstream })
    }

    pub fn url(&self) -> &str {
        &self.remote.url
    }

    pub fn effects(&self) -> Vec<Effect> {
        let mut effects = vec![Effect::Net(self.remote.host.clone()), secret_effect("git")];
        effects.extend(self.sets_upstream.then(|| file_effect(Access::Write, &self.real_config)));
        effects
    }

    /// Opens the view to what git needs, and returns its variables. The grant is redeemed by now.
    pub fn equip(&self, context: &Context, view: &mut View) -> Vec<(String, String)> {
        let folder = self.stand_in.path();
        let credentials = self.remote.credentials(context, folder);
        view.insert(folder, Mount::Write);
        if let Some(socket) = credentials.socket.map(PathBuf::from).filter(|it| it.exists()) {
            view.insert(socket, Mount::Write);
        }
        // A link among the refs could have git read, and quote, its own environment.
        view.proc = false;

        let mut env = credentials.env;
        env.extend([
            ("GIT_DIR".into(), folder.to_string_lossy().into()),
            ("GIT_WORK_TREE".into(), self.worktree.to_string()),
            ("GIT_ALLOW_PROTOCOL".into(), "https:http:ssh".into()),
            ("GIT_TERMINAL_PROMPT".into(), "0".into()),
            ("SHELL".into(), "/bin/sh".into()),
        ]);
        let fixed = SETTINGS.map(|(key, value)| (key.to_owned(), value.to_owned()));
        let settings = [fixed.into(), credentials.config].concat();
        env.push(("GIT_CONFIG_COUNT".into(), settings.len().to_string()));
        for (n, (key, value)) in settings.into_iter().enumerate() {
            env.push((format!("GIT_CONFIG_KEY_{n}"), key));
            env.push((format!("GIT_CONFIG_VALUE_{n}"), value));
        }
        env
    }

    /// Copies what `--set-upstream` wrote in the stand-in to the real settings.
    pub fn finish(&self, context: &Context) {
        let now =
            self.sets_upstream.then(|| Config::read(context, &self.stand_in.path().join("config")));
        for (key, value) in now.flatten().map(Config::inert).iter().flat_map(|now| &now.0) {
            if key.starts_with("branch.") && self.config.get(key) != Some(value) {
                let args = ["config", "--file", self.real_config.as_str(), "--", key, value];
                output_of(outside(context, "git").args(args));
            }
        }
    }
}

/// The folder that holds a working tree's `HEAD` and index.
pub(crate) fn own_folder(worktree: &Path) -> Option<AbsPath> {
    let dot_git = worktree.join(".git");
    let folder = match small_file(&dot_git) {
        Some(text) => worktree.join(text.strip_prefix("gitdir: ")?.trim_end()),
        None => dot_git,
    };
    AbsPath::try_from(folder.canonicalize().ok()?.as_path()).ok()
}

/// The linked worktree whose [`own_folder`] this is.
pub(crate) fn worktree_of(own: &Path) -> Option<PathBuf> {
    let dot_git = own.join(small_file(&own.join("gitdir"))?.trim_end_matches(['\r', '\n']));
    let worktree = dot_git.parent()?.canonicalize().ok()?;
    (Path::new(own_folder(&worktree)?.as_str()) == own).then_some(worktree)
}

fn small_file(path: &Path) -> Option<String> {
    path.symlink_metadata().ok().filter(|found| found.is_file() && found.len() < 8192)?;
    fs::read_to_string(path).ok()
}

fn stand_in(own: &Path, common: &Path, head: &str, config: &Config) -> std::io::Result<TempDir> {
    let folder = crate::environment::private_folder()?;
    fs::write(folder.path().join("HEAD"), head)?;
    fs::write(folder.path().join("config"), config.to_text())?;
    for name in ["logs", "objects", "packed-refs", "refs", "reftable", "shallow"] {
        if common.join(name).exists() || name == "packed-refs" {
            symlink(common.join(name), folder.path().join(name))?;
        }
    }
    symlink(own.join("FETCH_HEAD"), folder.path().join("FETCH_HEAD"))?;
    Ok(folder)
}

fn usual_remote<'a>(config: &'a Config, head: &str, is_push: bool) -> &'a str {
    let branch = head.trim_end().strip_prefix("ref: refs/heads/").unwrap_or_default();
    let of_branch = |variable| config.get(&format!("branch.{branch}.{variable}"));
    let for_push = of_branch("pushremote").or(config.get("remote.pushdefault")).filter(|_| is_push);
    for_push.or(of_branch("remote")).unwrap_or("origin")
}
