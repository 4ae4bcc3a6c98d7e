//! Finds the project around a folder, by reading git's own files.

use std::fs;
use std::path::Path;

use paraph_core::AbsPath;

use crate::resolve::real;

/// What `./` stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workspace {
    pub root: AbsPath,
    /// Where git keeps the repository, if the root is a linked worktree.
    pub common_dir: Option<AbsPath>,
}

impl Workspace {
    /// The nearest git root at or above `folder`, else `folder` itself, if it may be a workspace.
    pub fn around(folder: &AbsPath, user_home: Option<&AbsPath>) -> Option<Self> {
        let git_root = Path::new(folder.as_str())
            .ancestors()
            .find(|folder| folder.join(".git").exists())
            .and_then(|root| AbsPath::try_from(root).ok());
        // A repository of dotfiles in `~` does not make all of `~` one project.
        let mut roots = git_root.into_iter().chain([folder.clone()]);
        roots.find(|root| root.can_be_workspace(user_home)).map(Self::at)
    }

    /// The workspace whose root is known already.
    pub fn at(root: AbsPath) -> Self {
        Self { common_dir: common_dir(root.as_ref()), root }
    }
}

fn common_dir(root: &Path) -> Option<AbsPath> {
    let line = |path: &Path| {
        let is_small_file = fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() < 8192);
        Some(is_small_file.then(|| fs::read_to_string(path))?.ok()?.trim_end().to_owned())
    };
    let own = root.join(line(&root.join(".git"))?.strip_prefix("gitdir: ")?);
    // Anyone in the workspace can write `.git`, so the repository must point back at it.
    let back = real(&own.join(line(&own.join("gitdir"))?)).ok()?;
    if Path::new(back.as_str()) != root.join(".git") {
        return None;
    }
    let common = real(&own.join(line(&own.join("commondir"))?)).ok()?;
    common.contains(&real(&own).ok()?).then_some(common)
}
