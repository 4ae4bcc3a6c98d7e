//! What programs do with their arguments, by one table, and the programs that they run in turn.

mod awk;
mod exclude;
mod exec;
mod files;
mod find;
mod grep;
mod role;
mod runners;
mod scripts;
mod sed;
mod table;

use paraph_core::{Effect, Word};

use self::exec::listed;
use self::role::Role;
use self::table::{Reading, Tool};
use crate::shell::{State, Stdin, Text, Walker};
use crate::{FileUse, net, protected};

/// The git settings that make git run what the command does not show.
const OPAQUE_SETTINGS: &[&str] =
    &["alias.", "core.hookspath", "core.sshcommand", "core.fsmonitor", "include.", "includeif."];

/// The git settings whose value is a command.
const COMMAND_SETTINGS: &[&str] = &[
    "core.askpass",
    "core.editor",
    "core.pager",
    "credential.helper",
    "diff.external",
    "gpg.program",
    "pager.",
    "sequence.editor",
];

/// The functions of common languages whose first argument is a file to open.
const OPENERS: &[&str] = &["open", "Path", "expanduser", "readFile", "readFileSync", "File.read"];

impl Walker<'_, '_> {
    /// Follows a program that is started with these words.
    pub(crate) fn program(&mut self, words: &[Text], state: &State, stdin: &Stdin) {
        let Some((program, args)) = words.split_first() else { return };
        let Some(path) = program.known() else {
            self.found.add(Effect::Exec(listed(words)));
            return self.found.opaque(format!("the unknown program {program}"));
        };
        let name = path.rsplit('/').next().unwrap_or(path);
        self.exec(name, words);
        // rustup takes `+nightly` for itself.
        if let ("cargo", [toolchain, rest @ ..]) = (name, args)
            && toolchain.start().starts_with('+')
        {
            let words = [std::slice::from_ref(program), rest].concat();
            return self.nested(|walker| walker.program(&words, state, stdin));
        }
        if name == crate::HOOK_PROGRAM {
            self.found.add(Effect::Protected(format!("{name} is the host's command")));
        }
        if name == "paraph" {
            let args: Vec<_> = args.iter().map(Text::word).collect();
            protected::command(&args).into_iter().for_each(|effect| self.found.add(effect));
            // The hub outside decides the command itself; one approval is enough.
            if args.first() == Some(&Word::Known("run".into()))
                && self.found.context.env.contains_key(crate::SANDBOX_VARIABLE)
            {
                return;
            }
        }
        let is_versioned = ["python", "pypy", "perl", "ruby", "lua"].into_iter().find(|stem| {
            name.strip_prefix(stem)
                .is_some_and(|it| it.chars().all(|c| c.is_ascii_digit() || c == '.'))
        });
        self.nested(|walker| walker.tool(is_versioned.unwrap_or(name), args, state, stdin));
    }

    fn tool(&mut self, name: &str, args: &[Text], state: &State, stdin: &Stdin) {
        let reading = Tool::named(name).read(args);
        let mut inner = state.clone();
        for folder in reading.all(Role::Folder).filter(|_| !reading.is_ordered) {
            self.enter(folder, &mut inner);
        }
        for (role, text) in &reading.values {
            match role {
                Role::Folder if reading.is_ordered => self.enter(text, &mut inner),
                Role::Mount => self.mount(name, text),
                _ => {}
            }
            // An archive is opened before the program moves to its other folder.
            let from =
                if matches!(role, Role::Archive | Role::NewArchive) { state } else { &inner };
            self.argument(*role, text, &reading, from, stdin);
        }
        self.scripts(&reading, &inner);
        self.transfer(&reading, &inner);
        self.grep(&reading, &inner);
        self.unnamed_files(&reading, &inner, stdin);
        match reading.rest {
            // `bun` takes a file in the same place.
            Some((Role::Subcommand, words @ [file, ..])) if file.start().contains(['/', '.']) => {
                words.iter().for_each(|word| self.maybe(word, &inner));
            }
            Some((Role::Subcommand, [subcommand, args @ ..])) => {
                self.tool(&format!("{name}.{subcommand}"), args, &inner, stdin);
            }
            Some((role, words)) => self.run(role, words, &reading, inner, stdin),
            None => {}
        }
    }

    fn enter(&self, folder: &Text, state: &mut State) {
        state.cwd = folder.known().and_then(|it| self.found.locate(state.cwd.as_ref(), it));
    }

    fn argument(
        &mut self,
        role: Role,
        text: &Text,
        reading: &Reading,
        state: &State,
        stdin: &Stdin,
    ) {
        match role {
            Role::Opaque => self.found.opaque(format!("what {text} makes the command do")),
            Role::Maybe => self.maybe(text, state),
            Role::Upload => {
                let mark = text.start().find(['@', '<']);
                let is_file = |at: &usize| {
                    text.start().get(..*at).is_some_and(|it| !it.contains([' ', '"', ':']))
                };
                if let Some(path) = mark.filter(is_file).map(|at| text.after(at + 1)) {
                    let path = path
                        .known()
                        .and_then(|it| it.split(';').next())
                        .map_or(path.clone(), Text::new);
                    // `to=dev@example.org` is only data.
                    let is_sure = mark == Some(0) || text.start().contains("=@");
                    if is_sure {
                        self.path(FileUse::Read, &path, state)
                    } else {
                        self.maybe(&path, state)
                    }
                }
            }
            Role::Method if text.start().chars().all(|c| c.is_ascii_uppercase()) => {}
            Role::Url
                if reading.all(Role::Method).any(|it| it.start().contains(['.', ':', '/'])) =>
            {
                self.argument(Role::Upload, text, reading, state, stdin);
            }
            Role::Url | Role::Method => self.url(text),
            // To a database client, this is the folder of a socket.
            Role::Host if text.start().starts_with('/') => self.maybe(text, state),
            Role::Host => {
                let host = text.to_string();
                let port = reading.all(Role::Port).map(|port| format!(":{port}")).next();
                match net::as_url(&host) {
                    Some(_) => self.url(text),
                    None => {
                        let host = host.rsplit('@').next().unwrap_or_default();
                        net::host(self.found, &format!("{host}{}", port.unwrap_or_default()));
                    }
                }
            }
            Role::Repository => match net::remote_host(text.start()) {
                Some(host) if !text.start().contains("://") => {
                    net::host(self.found, &format!("{host}:22"))
                }
                _ => self.maybe(text, state),
            },
            Role::Setting => {
                let setting = text.start().to_ascii_lowercase();
                let is_among = |starts: &[&str]| starts.iter().any(|it| setting.starts_with(it));
                let joined = setting.find('=').map(|at| text.after(at + 1));
                let value = joined.as_ref().or(reading.all(Role::Text).last());
                // With no value, the setting is only looked up.
                if is_among(OPAQUE_SETTINGS) && (value.is_some() || text.known().is_none()) {
                    self.found.opaque(format!("what git runs for {text}"));
                } else if is_among(COMMAND_SETTINGS)
                    && let Some(value) = value
                {
                    let script = value.after(usize::from(value.start().starts_with('!')));
                    self.shell(&script, &[], state, &Stdin::Inherited);
                }
            }
            Role::Shell => self.shell(text, &[], state, stdin),
            Role::Cargo => self.shell(&Text::join([&Text::new("cargo"), text]), &[], state, stdin),
            Role::Code => self.code(text, state),
            Role::Revision => {
                let colon = text.start().find(':');
                self.maybe(&text.after(colon.map_or(0, |at| at + 1)), state);
            }
            _ => self.file_argument(role, text, reading, state),
        }
    }

    fn url(&mut self, text: &Text) {
        match (text.known(), net::reach_from(text.start())) {
            (Some(url), _) => net::reach(self.found, url),
            (None, Some(effect)) => self.found.add(effect),
            (None, None) => self.found.opaque(format!("a connection to {text}")),
        }
    }

    /// An argument of which nothing is known but how it looks.
    fn maybe(&mut self, text: &Text, state: &State) {
        let start = text.start();
        let value = start.find(['=', '@']).map(|at| text.after(at + 1));
        for text in [text].into_iter().chain(&value) {
            if let Some(url) = net::as_url(text.start()) {
                return self.url(&text.after(text.start().len() - url.len()));
            }
            match text.known() {
                // Alone, `/` is more often a separator or a route than the root folder.
                Some(path) if path == "/" || !self.found.is_notable(state.cwd.as_ref(), path) => {}
                _ => return self.path(FileUse::Read, text, state),
            }
        }
        self.mention(start);
    }

    fn mention(&mut self, text: &str) {
        let effect = protected::mention(self.found.context, text);
        effect.into_iter().for_each(|effect| self.found.add(effect));
    }

    /// What holds for code in any language.
    fn foreign(&mut self, code: &Text) {
        if code.known().is_none() && code.start().trim().is_empty() && code.end().trim().is_empty()
        {
            self.found.opaque(format!("the unknown program {code}"));
        }
        self.mention(&code.to_string());
    }

    /// Code in another language is not followed, but `open('.env')` is plain to see.
    fn code(&mut self, code: &Text, state: &State) {
        self.foreign(code);
        let code = code.to_string();
        for (callee, rest) in code.split('(').zip(code.split('(').skip(1)) {
            let opens = OPENERS.iter().any(|name| callee.ends_with(name));
            let path = rest.strip_prefix(['\'', '"']).and_then(|it| it.split(['\'', '"']).next());
            if let Some(path) = path.filter(|_| opens && self.spend(1, 0)) {
                self.maybe(&Text::new(&self.found.context.expand_tilde(path)), state);
            }
        }
    }
}

impl Reading<'_> {
    fn all(&self, role: Role) -> impl Iterator<Item = &Text> {
        self.values.iter().filter(move |(it, _)| *it == role).map(|(_, text)| text)
    }
}
