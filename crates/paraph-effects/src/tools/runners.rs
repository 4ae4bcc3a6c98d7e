//! Sees through the programs that run another: wrappers, `xargs`, shells and interpreters.

use super::role::Role;
use super::table::Reading;
use crate::FileUse;
use crate::shell::{State, Stdin, Text, Walker};

impl Walker<'_, '_> {
    /// Follows the last words of a command, which say what it runs.
    pub(super) fn run(
        &mut self,
        role: Role,
        words: &[Text],
        reading: &Reading,
        mut state: State,
        stdin: &Stdin,
    ) {
        let (first, args) = (words.first(), words.get(1..).unwrap_or_default());
        match (role, first) {
            (Role::Command, _) => {
                let mut words = words;
                while let [word, rest @ ..] = words {
                    match word.start().split_once('=').filter(|(name, _)| !name.contains('/')) {
                        Some((name, _)) => self.assign(
                            &mut state,
                            name,
                            Some(vec![word.after(name.len() + 1)]),
                            true,
                        ),
                        None if word.is("-") => {}
                        None => break,
                    }
                    words = rest;
                }
                self.program(words, &state, stdin);
            }
            (Role::Package, Some(package)) => {
                let program = package.known().map_or(package.clone(), without_version);
                self.run(Role::Command, &[&[program], args].concat(), reading, state, stdin);
            }
            (Role::Module, _) => self.program(words, &state, stdin),
            (Role::Each, Some(_)) => {
                self.each_input(words, reading.all(Role::Mark).next(), &state, stdin)
            }
            (Role::Search, _) => self.find(words, &state),
            (Role::ShellWords, None) => self.shell_script(None, &[], &state, stdin),
            (Role::ShellWords, _) => self.shell(&Text::join(words), &[], &state, stdin),
            (Role::ShellArgs, Some(script)) => self.shell(script, args, &state, stdin),
            // `+e` and `+o name` turn options off.
            (Role::ShellScript, Some(option)) if option.start().starts_with('+') => {
                let args = args.get(usize::from(option.end().ends_with(['o', 'O']))..);
                self.nested(|walker| walker.tool("sh", args.unwrap_or_default(), &state, stdin));
            }
            (Role::ShellScript, _) => self.shell_script(first, args, &state, stdin),
            (Role::ShellStdin, _) => self.shell_script(None, words, &state, stdin),
            (Role::Script, _) => {
                if let Some(code) = self.script_text(first, &state, stdin) {
                    self.code(&code, &state);
                }
                let role = reading.roles.last().copied().unwrap_or(Role::Maybe);
                args.iter().for_each(|arg| self.argument(role, arg, reading, &state, stdin));
            }
            _ => {}
        }
    }

    /// Follows a shell that runs the file at `path`, or else its standard input.
    pub(crate) fn shell_script(
        &mut self,
        path: Option<&Text>,
        args: &[Text],
        state: &State,
        stdin: &Stdin,
    ) {
        if let Some(path) = path.filter(|path| path.known().is_none() && !path.end().contains('/'))
        {
            self.found.opaque(format!("the unknown script {path}"));
        }
        args.iter().for_each(|arg| self.maybe(arg, state));
        if let Some(script) = self.script_text(path, state, stdin) {
            self.shell(&script, &[&[Text::new("sh")], args].concat(), state, &Stdin::Unknown);
        }
    }

    /// The text of a script, if the command holds it. One in a file is only a read of that file.
    fn script_text(&mut self, path: Option<&Text>, state: &State, stdin: &Stdin) -> Option<Text> {
        let is_stdin = |path: &Text| matches!(path.known(), Some("-" | "/dev/stdin" | "/dev/fd/0"));
        match (path.filter(|path| !is_stdin(path)), stdin) {
            (None, Stdin::Text(script)) => return Some(script.clone()),
            (None, Stdin::Inherited) => {}
            (Some(path), _) | (None, Stdin::File(path))
                if !path.start().starts_with("/dev/fd/") =>
            {
                self.path(FileUse::Read, path, state);
            }
            _ => self.found.opaque("a script that another program prints"),
        }
        None
    }

    fn each_input(&mut self, words: &[Text], mark: Option<&Text>, state: &State, stdin: &Stdin) {
        let is_plain = |text: &&str| !text.contains(['\'', '"', '\\', ',', ':']);
        let input = match stdin {
            Stdin::Text(text) => text.known().filter(is_plain),
            _ => None,
        };
        let mark = mark
            .map(Text::start)
            .or(words.iter().any(|it| it.start().contains("{}")).then_some("{}"));
        let items = match (input, mark) {
            (None, _) => vec![Text::unknown("$input")],
            (Some(input), Some(_)) => input.lines().map(Text::new).collect(),
            (Some(input), None) => input.split_whitespace().map(Text::new).collect(),
        };
        match mark {
            Some(mark) => self.once_for_each(words, mark, &items, state),
            None => self.program(&[words, &items].concat(), state, &Stdin::Inherited),
        }
    }

    /// Follows a command once for each item, with the item in place of `mark`.
    pub(super) fn once_for_each(
        &mut self,
        words: &[Text],
        mark: &str,
        items: &[Text],
        state: &State,
    ) {
        for item in items {
            let marks: usize =
                words.iter().map(|word| word.to_string().matches(mark).count()).sum();
            if !self
                .spend(words.len(), marks * item.len() + words.iter().map(Text::len).sum::<usize>())
            {
                return;
            }
            let words: Vec<_> = words.iter().map(|word| word.replace(mark, item)).collect();
            self.program(&words, state, &Stdin::Inherited);
        }
    }
}

/// `npm` of `npm@10`, and `ruff` of `ruff==0.9`. A scope, as in `@vue/cli`, is not a version.
fn without_version(package: &str) -> Text {
    let marks = ["@", "==", ">=", "~="].into_iter().flat_map(|mark| package.match_indices(mark));
    let starts = marks.map(|(at, _)| at).filter(|at| *at > 0);
    let name = starts.filter(|at| package.rfind('/').is_none_or(|slash| slash < *at)).min();
    Text::new(name.and_then(|end| package.get(..end)).unwrap_or(package))
}
