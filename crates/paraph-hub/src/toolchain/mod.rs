//! Toolchains: how a hub carries an action out. A grant is bound to the digest of the manifest.
//!
//! A manifest gives no authority. What it needs becomes effects of the action, for the policy.

mod git;
mod git_config;
mod git_remote;
mod web;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use paraph_core::{AbsPath, Access, Digest, Duration, Effect, FileEffect, Invalid, Name};
use paraph_effects::Context;
use serde::{Deserialize, Deserializer, Serialize};

pub(crate) use self::git::{GitTrip, own_folder, worktree_of};
pub(crate) use self::git_config::is_inert_config;
pub(crate) use self::web::Fetch;
use crate::Error;
use crate::confinement::{Limits, parse_size};

const FORMAT: u32 = 1;

const BUILT_IN: [(&str, &str); 8] = [
    ("shell", include_str!("manifests/shell.toml")),
    ("git", include_str!("manifests/git.toml")),
    ("web", include_str!("manifests/web.toml")),
    ("claude-code", include_str!("manifests/claude-code.toml")),
    ("codex", include_str!("manifests/codex.toml")),
    ("gemini", include_str!("manifests/gemini.toml")),
    ("cursor", include_str!("manifests/cursor.toml")),
    ("copilot", include_str!("manifests/copilot.toml")),
];

/// The built-in toolchain for each agent host's program.
const HOSTS: [(&str, &str); 5] = [
    ("claude", "claude-code"),
    ("codex", "codex"),
    ("gemini", "gemini"),
    ("cursor-agent", "cursor"),
    ("copilot", "copilot"),
];

#[derive(Clone, Debug, Serialize)]
pub struct Toolchain {
    pub name: Name,
    pub manifest: Manifest,
    #[serde(skip)]
    pub source: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub version: u32,
    #[serde(default)]
    pub about: String,
    /// By name. Empty for any.
    #[serde(default)]
    pub programs: Vec<String>,
    /// The only workspace that it runs in.
    pub workspace: Option<String>,
    /// Effects: `read:PATH`, `write:PATH/**`, `net:HOST:PORT`.
    #[serde(default)]
    pub needs: Vec<String>,
    /// More variables to pass on.
    #[serde(default)]
    pub env: Vec<String>,
    /// By the variable that the command finds each in.
    #[serde(default)]
    pub secrets: BTreeMap<String, Secret>,
    #[serde(default, deserialize_with = "duration")]
    pub timeout: Option<Duration>,
    #[serde(default, deserialize_with = "size")]
    pub memory: Option<u64>,
    /// The most that `web` fetches.
    #[serde(default, deserialize_with = "size")]
    pub output: Option<u64>,
}

/// Where the hub finds a secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Secret {
    /// In its own variable of that name, if that is set.
    Env,
    File(String),
}

impl Toolchain {
    /// A file in the home's `toolchains` folder comes before a built-in of its name.
    pub fn load(home: &Path, name: &Name) -> Result<Self, Error> {
        let path = folder(home).join(format!("{name}.toml"));
        let built_in = BUILT_IN.iter().find(|(known, _)| *known == name.as_str());
        let bad = |reason: &dyn fmt::Display| Error::Manifest {
            path: path.clone(),
            reason: reason.to_string(),
        };
        let source = match (fs::read_to_string(&path), built_in) {
            (Ok(source), _) => source,
            (Err(error), _) if error.kind() != ErrorKind::NotFound => return Err(bad(&error)),
            (_, Some((_, source))) => (*source).to_owned(),
            (_, None) => return Err(Error::NoToolchain { name: name.clone(), path }),
        };
        let manifest: Manifest = toml::from_str(&source).map_err(|error| bad(&error))?;
        if manifest.version != FORMAT {
            return Err(bad(&format_args!("this paraph reads only `version = {FORMAT}`")));
        }
        Ok(Self { name: name.clone(), manifest, source })
    }

    pub fn all(home: &Path) -> Result<Vec<Self>, Error> {
        let files = fs::read_dir(folder(home)).into_iter().flatten().flatten();
        let own =
            files.filter_map(|it| it.file_name().to_str()?.strip_suffix(".toml")?.parse().ok());
        let mut names: Vec<Name> = BUILT_IN.iter().filter_map(|it| it.0.parse().ok()).collect();
        names.extend(own);
        names.sort();
        names.dedup();
        names.iter().map(|name| Self::load(home, name)).collect()
    }

    /// The name of the toolchain that a program gets if none is asked for.
    pub(crate) fn usual_for(program: &str) -> &'static str {
        HOSTS.iter().find(|(host, _)| *host == program).map_or("shell", |(_, name)| name)
    }

    /// Of its name and meaning, not of its layout or comments.
    pub fn digest(&self) -> Digest {
        Digest::of(serde_json::to_vec(self).unwrap_or_default())
    }

    pub(crate) fn is(&self, name: &str) -> bool {
        self.name.as_str() == name
    }

    pub(crate) fn is_for_a_host(&self) -> bool {
        HOSTS.iter().any(|(_, name)| self.is(name))
    }

    pub(crate) fn limits(&self) -> Limits {
        Limits { timeout: self.manifest.timeout, memory: self.manifest.memory }
    }

    /// Refuses a program or a workspace that the manifest does not name.
    pub(crate) fn admit(&self, program: &str, context: &Context) -> Result<(), Error> {
        let misfit = |reason| Err(Error::Misfit { toolchain: self.name.clone(), reason });
        let Manifest { programs, workspace, .. } = &self.manifest;
        if !programs.is_empty() && !programs.iter().any(|known| known == program) {
            return misfit(format!("it runs only {}, by name", programs.join(", ")));
        }
        let root = context.workspace.as_ref().map(|workspace| &workspace.root);
        match workspace {
            Some(only) if root != Some(&context.within(only)?.cwd) => {
                misfit(format!("it runs only in the workspace {only}"))
            }
            _ => Ok(()),
        }
    }

    /// What the manifest adds to an action. Each secret is a `call:secret/NAME`.
    pub(crate) fn effects(&self, context: &Context) -> Result<Vec<Effect>, Error> {
        let needs = self.manifest.needs.iter().map(|need| effects_of(need, context));
        let mut effects = needs.collect::<Result<Vec<_>, _>>()?.concat();
        // The hub keeps the hook settings in a host's own folder read-only.
        effects.retain(|effect| !matches!(effect, Effect::Protected(_)));
        effects.extend(self.secrets_on_hand(context).map(|(name, _)| secret_effect(name)));
        Ok(effects)
    }

    pub(crate) fn secrets(&self, context: &Context) -> Result<Vec<(String, String)>, Error> {
        let value = |(name, secret): (&String, &Secret)| {
            let value = match secret {
                Secret::Env => context.env.get(name).cloned().unwrap_or_default(),
                Secret::File(path) => fs::read_to_string(context.within(path)?.cwd)
                    .map_err(|cause| Error::Secret {
                        name: name.clone(),
                        path: path.clone(),
                        cause,
                    })?
                    .trim_start_matches('\u{feff}')
                    .trim_end_matches(['\r', '\n'])
                    .to_owned(),
            };
            Ok((name.clone(), value))
        };
        self.secrets_on_hand(context).map(value).collect()
    }

    fn secrets_on_hand(&self, context: &Context) -> impl Iterator<Item = (&String, &Secret)> {
        let secrets = self.manifest.secrets.iter();
        secrets.filter(|(name, it)| !matches!(it, Secret::Env) || context.env.contains_key(*name))
    }
}

/// The effects of one `kind:target`, where a path that ends in `/**` is a whole folder.
pub(crate) fn effects_of(need: &str, context: &Context) -> Result<Vec<Effect>, Invalid> {
    let Some(folder) = need.strip_suffix("/**") else { return context.typed(need) };
    let whole = |effect: Effect| match effect.as_file() {
        Some((access, file)) => Effect::file(access, FileEffect { tree: true, ..file.clone() }),
        None => effect,
    };
    Ok(context.typed(folder)?.into_iter().map(whole).collect())
}

pub(crate) fn file_effect(access: Access, path: &AbsPath) -> Effect {
    Effect::file(access, path.clone().into())
}

fn secret_effect(name: &str) -> Effect {
    Effect::Call(format!("secret/{name}"))
}

fn folder(home: &Path) -> PathBuf {
    home.join("toolchains")
}

fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    String::deserialize(from)?.parse().map(Some).map_err(serde::de::Error::custom)
}

fn size<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    parse_size(&String::deserialize(from)?).map(Some).map_err(serde::de::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(source: &str) -> Result<Toolchain, Error> {
        let home = tempfile::tempdir().unwrap();
        fs::create_dir(folder(home.path())).unwrap();
        fs::write(folder(home.path()).join("own.toml"), source).unwrap();
        Toolchain::load(home.path(), &"own".parse().unwrap())
    }

    #[test]
    fn each_host_has_a_toolchain_for_its_program() {
        let all = Toolchain::all(Path::new("/nowhere")).unwrap();
        for (program, name) in HOSTS {
            assert_eq!(all.iter().find(|it| it.is(name)).unwrap().manifest.programs, [program]);
        }
    }

    #[test]
    fn the_digest_follows_the_meaning() {
        let digest = |source| load(source).unwrap().digest();
        let plain = digest("version = 1\nmemory = '1G'");
        assert_eq!(plain, digest("\u{feff}# café\r\n\r\nmemory = \"1024M\"\r\nversion = 1\r\n"));
        assert_ne!(plain, digest("version = 1\nmemory = '2G'"));
    }

    #[test]
    fn a_wrong_manifest_names_its_fault() {
        for (source, said) in [
            ("version = 1\nprogram = ['npm']", "line 2"),
            ("version = 1\ntimeout = 'soon'", "such as 90s"),
            ("version = 2", "version = 1"),
            ("", "missing field `version`"),
        ] {
            let error = load(source).unwrap_err().to_string();
            assert!(error.contains(said) && error.contains("own.toml"), "{error}");
        }
    }
}
