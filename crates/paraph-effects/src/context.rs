//! Where an agent stands, and the ways to ask what it would do from there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, io};

use paraph_core::{AbsPath, Access, Action, Effect, Invalid, Json};

use crate::findings::{FileUse, Findings};
use crate::resolve::{Links, real};
use crate::{Workspace, main_program, net, patch, shell};

#[derive(Clone, Debug)]
pub struct Context {
    /// Relative paths start here.
    pub cwd: AbsPath,
    /// The user's `~`.
    pub user_home: Option<AbsPath>,
    /// paraph's own folder, which no action may touch.
    pub home: AbsPath,
    pub workspace: Option<Workspace>,
    /// The environment that commands will run in, as far as the gate knows it.
    pub env: BTreeMap<String, String>,
    /// The paraph program, which the hooks need and so no action may change.
    pub program: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum ContextError {
    #[error("cannot tell the current folder ({0}); change to one that exists")]
    NoFolder(#[from] io::Error),
    #[error(transparent)]
    Path(#[from] Invalid),
}

impl Context {
    /// The context of this process. `home` is paraph's own folder, which need not exist yet.
    pub fn current(home: &Path) -> Result<Self, ContextError> {
        Self::at(&env::current_dir()?, home)
    }

    /// The context of an agent in `cwd` that shares this process's environment.
    pub fn at(cwd: &Path, home: &Path) -> Result<Self, ContextError> {
        let env = env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        let context = Self::new(cwd, env::home_dir().as_deref(), home, env)?;
        Ok(Self { program: main_program(), ..context })
    }

    /// Resolves the links in each path, and finds the workspace around `cwd`.
    pub fn new(
        cwd: &Path,
        user_home: Option<&Path>,
        home: &Path,
        env: BTreeMap<String, String>,
    ) -> Result<Self, ContextError> {
        let links = Links::default();
        let (cwd, home) = (links.real(cwd)?, links.real(home)?);
        let user_home = user_home.map(|it| links.real(it)).transpose()?;
        let workspace = Workspace::around(&cwd, user_home.as_ref());
        Ok(Self { cwd, user_home, home, workspace, env, program: None })
    }

    /// The same context, workspace included, with relative paths starting at `folder`.
    pub fn within(&self, folder: &str) -> Result<Self, ContextError> {
        let cwd = real(&Path::new(self.cwd.as_str()).join(self.expand_tilde(folder)))?;
        Ok(Self { cwd, ..self.clone() })
    }

    /// An action in this context's workspace, which its caller performs. Repeats are dropped.
    pub fn action(&self, tool: &str, args: Json, effects: Vec<Effect>) -> Action {
        let effects = self.find(|found| effects.into_iter().for_each(|effect| found.add(effect)));
        Action {
            args,
            workspace: self.workspace.as_ref().map(|workspace| workspace.root.clone()),
            common_dir: self.workspace.as_ref().and_then(|workspace| workspace.common_dir.clone()),
            ..Action::new(tool, effects)
        }
    }

    /// The effects of a command line given to a shell. There is always at least one.
    pub fn shell(&self, command: &str) -> Vec<Effect> {
        self.find(|found| shell::script(found, command))
    }

    /// The effects of a program started with these words and no shell. Its own `exec` is first.
    pub fn argv(&self, words: &[impl AsRef<str>]) -> Vec<Effect> {
        self.find(|found| shell::argv(found, words.iter().map(AsRef::as_ref)))
    }

    /// The effects of using one path, which may be relative or start with `~`.
    pub fn file(&self, usage: FileUse, path: &str) -> Vec<Effect> {
        self.find(|found| found.file(usage, Some(&self.cwd), &self.expand_tilde(path)))
    }

    /// The effects of using each path that a glob matches, or else the glob's own text.
    pub fn files(&self, usage: FileUse, glob: &str) -> Vec<Effect> {
        self.find(|found| shell::files(found, usage, &self.expand_tilde(glob)))
    }

    /// The effects of fetching a URL. One without a scheme is taken for HTTP.
    pub fn url(&self, url: &str) -> Vec<Effect> {
        self.find(|found| net::reach(found, url))
    }

    /// The effects of applying a patch, in unified or `*** Begin Patch` form.
    pub fn patch(&self, text: &str) -> Vec<Effect> {
        self.find(|found| patch::apply(found, Some(&self.cwd), text, None))
    }

    /// The effects of one `kind:target` as a person types it.
    pub fn typed(&self, text: &str) -> Result<Vec<Effect>, Invalid> {
        let (kind, target) = kind_and_target(text)?;
        let file = |usage| {
            let path = self.expand_tilde(target);
            self.cwd.join(&path).map(|_| self.file(usage, &path))
        };
        match kind {
            "read" => file(FileUse::Read),
            "write" => file(FileUse::Exactly(Access::Write)),
            "create" => file(FileUse::Exactly(Access::Create)),
            "delete" => file(FileUse::Remove),
            "exec" => Ok(self.shell(target)),
            "net" if target.contains("://") => Ok(self.url(target)),
            "net" => Ok(vec![Effect::Net(net::typed(target)?)]),
            _ => Ok(vec![Effect::Call(target.to_owned())]),
        }
    }

    pub(crate) fn expand_tilde(&self, path: &str) -> String {
        match (path.strip_prefix('~'), &self.user_home) {
            (Some(rest), Some(user_home)) if rest.is_empty() || rest.starts_with('/') => {
                format!("{user_home}{rest}")
            }
            _ => path.to_owned(),
        }
    }

    fn find(&self, search: impl FnOnce(&mut Findings)) -> Vec<Effect> {
        let mut found = Findings::new(self);
        search(&mut found);
        found.into_effects()
    }
}

/// The two parts of an effect as a person types it.
pub fn kind_and_target(text: &str) -> Result<(&str, &str), Invalid> {
    const KINDS: [&str; 7] = ["read", "write", "create", "delete", "exec", "net", "call"];
    const FORM: &str =
        "`kind:target`, where the kind is read, write, create, delete, exec, net or call";
    text.split_once(':')
        .filter(|(kind, target)| KINDS.contains(kind) && !target.trim().is_empty())
        .ok_or_else(|| Invalid::new(text, FORM))
}
