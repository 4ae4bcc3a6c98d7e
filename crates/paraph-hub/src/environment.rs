//! A command's environment: a short list of the user's variables, and the hub's own.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use paraph_effects::Context;
use tempfile::TempDir;

/// None of these holds a secret, or leads to a socket. `LC_*` pass too.
const PASSED: &str = "HOME LOGNAME PATH SHELL USER \
    CI CLICOLOR CLICOLOR_FORCE COLORTERM COLUMNS FORCE_COLOR LANG LANGUAGE LINES NO_COLOR TERM \
    TERM_PROGRAM TZ EDITOR LESS PAGER VISUAL \
    CURL_CA_BUNDLE GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS PIP_CERT REQUESTS_CA_BUNDLE SSL_CERT_DIR \
    SSL_CERT_FILE \
    GIT_AUTHOR_DATE GIT_AUTHOR_EMAIL GIT_AUTHOR_NAME GIT_COMMITTER_DATE GIT_COMMITTER_EMAIL \
    GIT_COMMITTER_NAME GIT_CONFIG_GLOBAL GIT_CONFIG_NOSYSTEM GIT_EDITOR GIT_PAGER \
    CARGO_HOME CARGO_INCREMENTAL CARGO_NET_OFFLINE CARGO_TARGET_DIR CARGO_TERM_COLOR RUSTDOCFLAGS \
    RUSTFLAGS RUSTUP_HOME RUSTUP_TOOLCHAIN RUST_BACKTRACE RUST_LOG \
    CONDA_PREFIX PYENV_ROOT PYENV_VERSION PYTHONDONTWRITEBYTECODE PYTHONPATH PYTHONUNBUFFERED \
    VIRTUAL_ENV ASDF_DATA_DIR NODE_ENV NVM_DIR VOLTA_HOME GOPATH GOROOT JAVA_HOME \
    CC CFLAGS CXX CXXFLAGS LDFLAGS PKG_CONFIG_PATH SOURCE_DATE_EPOCH";

pub(crate) const USUAL_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub(crate) type Environment = BTreeMap<String, String>;

/// The variables of `context` that are on the list, or in `more`.
pub(crate) fn passed(context: &Context, more: &[String]) -> Environment {
    let is_passed = |name: &String| {
        name.starts_with("LC_") || PASSED.split(' ').any(|it| it == name) || more.contains(name)
    };
    let mut passed = context.env.clone();
    passed.retain(|name, _| is_passed(name));
    passed.entry("PATH".into()).or_insert(USUAL_PATH.into());
    passed
}

/// Unless `reaches_machine`, `localhost` is the private loopback with no proxy in between.
pub(crate) fn use_proxy(environment: &mut Environment, port: u16, reaches_machine: bool) {
    let proxy = format!("http://127.0.0.1:{port}");
    let direct = if reaches_machine { "" } else { "localhost,127.0.0.1,0.0.0.0,::1" };
    for (name, value) in
        [("http_proxy", proxy.as_str()), ("https_proxy", &proxy), ("no_proxy", direct)]
    {
        environment.insert(name.to_uppercase(), value.to_owned());
        environment.insert(name.to_owned(), value.to_owned());
    }
    environment.insert("NODE_USE_ENV_PROXY".into(), "1".into());
    // Each of these checks for a newer version would be a hold that nobody asked for.
    environment.insert("npm_config_update_notifier".into(), "false".into());
    environment.insert("PIP_DISABLE_PIP_VERSION_CHECK".into(), "1".into());
}

/// With no keys, a pager would show only the first page.
pub(crate) fn without_pager(environment: &mut Vec<(String, String)>) {
    const PAGERS: [&str; 2] = ["GIT_PAGER", "PAGER"];
    environment.retain(|(name, _)| !PAGERS.contains(&name.as_str()));
    environment.extend(PAGERS.map(|name| (name.into(), "cat".into())));
}

/// `PATH` without the folders in which an agent could have put a program of its own.
pub(crate) fn trusted_path(context: &Context) -> String {
    let is_trusted = |folder: &&str| {
        let in_workspace =
            |real: PathBuf| context.workspace.iter().any(|it| real.starts_with(&it.root));
        folder.starts_with('/')
            && !in_workspace(folder.into())
            && fs::canonicalize(folder).is_ok_and(|real| !in_workspace(real))
    };
    let path = context.env.get("PATH").map_or(USUAL_PATH, String::as_str);
    path.split(':').filter(is_trusted).collect::<Vec<_>>().join(":")
}

/// Where the system would find `program`.
pub(crate) fn find_program(program: &str, path: &str, cwd: &Path) -> Option<PathBuf> {
    let is_program = |file: &PathBuf| {
        file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    match program.contains('/') {
        true => Some(cwd.join(program)).filter(is_program),
        false => path.split(':').map(|folder| cwd.join(folder).join(program)).find(is_program),
    }
}

/// A folder for one run that no other user, and no other confined command, can enter.
pub(crate) fn private_folder() -> io::Result<TempDir> {
    let shared = fs::canonicalize("/tmp").or_else(|_| env::temp_dir().canonicalize())?;
    tempfile::Builder::new()
        .prefix("paraph-")
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir_in(shared)
}
