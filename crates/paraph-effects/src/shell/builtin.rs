//! The commands that change the shell itself: `cd`, variables, functions and `eval`.

use std::rc::Rc;

use paraph_core::Effect;

use super::state::{Outcome, States};
use super::syntax::{is_name, is_name_char};
use super::{PROCESS_PATH, State, Stdin, Text, Walker, output};
use crate::FileUse;

pub(super) fn declares(program: &Text) -> bool {
    matches!(program.known(), Some("export" | "local" | "declare" | "typeset" | "readonly"))
}

impl Walker<'_, '_> {
    /// Follows a function, a builtin or a program.
    pub(super) fn command(&mut self, words: &[Text], state: &State, stdin: &Stdin) -> Outcome {
        let function = words.first().and_then(|name| state.functions.get(name.known()?));
        match function {
            Some(&place) => self.call(place, words, state, stdin),
            None => self.builtin(words, state, stdin),
        }
    }

    /// Sets a variable. Programs run the value of some, so that is followed too.
    pub(crate) fn assign(
        &mut self,
        state: &mut State,
        name: &str,
        values: Option<Vec<Text>>,
        export: bool,
    ) {
        let is_run = matches!(name, "PAGER" | "EDITOR" | "VISUAL" | "PROMPT_COMMAND")
            || (name.starts_with("GIT_")
                && ["_COMMAND", "PAGER", "EDITOR", "_DIFF"].iter().any(|end| name.ends_with(end)));
        if let Some([script]) = values.as_deref().filter(|_| is_run) {
            self.shell(script, &[], state, &Stdin::Inherited);
        }
        state.set(name, values);
        if export || self.found.context.env.contains_key(name) {
            state.export(name);
        }
    }

    /// Wherever bash takes `a[$(b)]` for a number or a name it runs `b`, however that was quoted.
    pub(super) fn subscripts<'t>(&mut self, texts: impl IntoIterator<Item = &'t Text>) {
        for text in texts.into_iter().filter(|text| text.has('[')) {
            let runs = |piece: &str| {
                let open = piece.match_indices('[').map(|(at, _)| piece.split_at(at));
                let mut open = open.filter(|(name, _)| name.ends_with(is_name_char));
                open.next().is_some_and(|(_, inside)| inside.contains("$(") || inside.contains('`'))
            };
            if text.outline().split(']').any(runs) {
                self.found.opaque(format!("a command in the subscript of {text}"));
            }
        }
    }

    fn call(&mut self, place: usize, words: &[Text], state: &State, stdin: &Stdin) -> Outcome {
        let Some(function) = self.functions.get_mut(place) else { return Outcome::default() };
        function.uncalled_in = None;
        let (body, mut inner) = (function.body.clone(), state.clone());
        inner.set("@", Some(words.iter().skip(1).cloned().collect()));
        let outer_locals = std::mem::replace(&mut self.locals, vec!["@".into()]);
        let outer_jumps = std::mem::take(&mut self.jumps);
        let mut after = self.round(&body, &States(vec![inner]), state, stdin);
        self.jumps = outer_jumps;
        for name in std::mem::replace(&mut self.locals, outer_locals) {
            after.0.iter_mut().for_each(|after| after.restore(&name, state));
        }
        self.output = None;
        Outcome { ok: after.clone(), failed: after }
    }

    fn builtin(&mut self, words: &[Text], state: &State, stdin: &Stdin) -> Outcome {
        let Some((program, args)) = words.split_first() else { return Outcome::ok(state.clone()) };
        let is_flag = |word: &&Text| word.start().starts_with('-') && !word.is("-");
        let operands: Vec<_> = args.iter().skip_while(is_flag).cloned().collect();
        let has =
            |letter| args.iter().take_while(is_flag).any(|flag| flag.start().contains(letter));
        self.idle.get_or_insert_with(|| Effect::exec([program.to_string()]));
        let takes_names = matches!(program.start(), "let" | "test" | "[" | "read" | "unset");
        if takes_names || declares(program) || (program.is("printf") && has('v')) {
            self.subscripts(args);
        }
        let mut after = state.clone();
        match program.known().unwrap_or_default() {
            name @ ("cd" | "pushd" | "popd") => {
                let mut outcome = self.change_folder(name, operands.first(), has('P'), state);
                let is_usual = operands.len() <= 1
                    && args
                        .iter()
                        .take_while(is_flag)
                        .all(|it| matches!(it.start(), "-P" | "-L" | "--"));
                outcome.failed.add((!is_usual).then_some(after));
                return outcome;
            }
            "command" if has('v') || has('V') => {}
            "command" | "builtin" => return self.nested(|it| it.builtin(&operands, state, stdin)),
            "eval" => return self.source(&Text::join(&operands), state, stdin),
            "source" | "." => self.read_script(operands.first(), state, stdin),
            "exit" if args.len() <= 1 => return Outcome::default(),
            // Outside a loop or function these do nothing, so the next command may follow too.
            "break" | "continue" | "return" => self.jumps.add([state.clone()]),
            "declare" | "typeset" | "local" if has('n') => {
                self.found.opaque("a variable that stands for another");
            }
            "trap" if operands.len() > 1 && !args.iter().any(|arg| arg.is("-")) => {
                operands.iter().take(1).for_each(|script| drop(self.source(script, state, stdin)));
            }
            "alias" => {
                for (name, definition) in
                    operands.iter().filter_map(|it| Some((it.start().split_once('=')?.0, it)))
                {
                    // Whatever follows the alias later is added to this.
                    let script = format!("{} \"$@\"", definition.after(name.len() + 1));
                    after.set("@", None);
                    self.source(&Text::new(&script), &after, stdin);
                }
                after = state.clone();
            }
            name if declares(program) => {
                let is_plain = args
                    .iter()
                    .take_while(is_flag)
                    .all(|it| matches!(it.start(), "-r" | "-x" | "-g" | "--"));
                for operand in &operands {
                    self.declare(operand, name, is_plain, name == "export" || has('x'), &mut after);
                }
            }
            "read" | "unset" | "mapfile" | "readarray" | "getopts" | "let" => {
                forget(args, &mut after)
            }
            "printf" if has('v') => forget(args, &mut after),
            "set"
                if args
                    .first()
                    .is_some_and(|it| it.is("--") || !it.start().starts_with(['-', '+'])) =>
            {
                after.set("@", Some(operands));
            }
            "set" if args.iter().any(|arg| arg.is("--")) => after.set("@", None),
            "shift" => {
                let rest = self.variable("@", state).filter(|_| args.is_empty());
                after.set("@", rest.map(|rest| rest.into_iter().skip(1).collect()));
            }
            "shopt" if args.iter().any(|it| it.is("dotglob") || it.is("nocaseglob")) => {
                self.found.opaque("globs that match more than usual");
            }
            ":" | "true" | "false" | "test" | "[" | "set" | "shopt" | "trap" | "wait" | "umask" => {
            }
            _ => {
                self.program(words, state, stdin);
                self.output = output::of(self.found, words, state, stdin);
            }
        }
        Outcome::either(after)
    }

    fn declare(
        &mut self,
        operand: &Text,
        how: &str,
        is_plain: bool,
        export: bool,
        state: &mut State,
    ) {
        let start = operand.start();
        let (name, rest) = start.split_at(start.find(|c| !is_name_char(c)).unwrap_or(start.len()));
        if how != "export" && how != "readonly" {
            self.locals.push(name.to_owned());
        }
        if how == "export" && operand.is(name) {
            return state.export(name);
        }
        let value =
            (is_plain && rest.starts_with('=')).then(|| vec![operand.after(name.len() + 1)]);
        self.assign(state, name, value, export);
    }

    /// `source FILE`. A script that is run by name is not read, unless it comes down a pipe.
    fn read_script(&mut self, path: Option<&Text>, state: &State, stdin: &Stdin) {
        let Some(path) = path else { return };
        self.found.add(Effect::Exec(vec![Text::new("source").word(), path.word()]));
        if path.is(PROCESS_PATH) || path.is("/dev/stdin") {
            return self.shell_script(Some(path), &[], state, stdin);
        }
        self.path(FileUse::Read, path, state);
    }

    fn change_folder(
        &mut self,
        how: &str,
        target: Option<&Text>,
        physical: bool,
        state: &State,
    ) -> Outcome {
        let variable = |name| self.variable(name, state)?.into_iter().next();
        let mut after = state.clone();
        let target = match (how, target) {
            ("popd", _) => after.pushed.pop().flatten().map(|folder| Text::new(folder.as_str())),
            ("cd", None) => variable("HOME"),
            (_, Some(target)) if target.is("-") => variable("OLDPWD"),
            (_, target) => target.cloned().filter(|_| !state.variables.contains_key("CDPATH")),
        };
        if how == "pushd" {
            after.pushed.push(state.cwd.clone());
        }
        after.cwd = target.as_ref().and_then(Text::known).and_then(|target| {
            let from = state
                .cwd
                .as_ref()
                .or(target.starts_with('/').then_some(&self.found.context.cwd))?;
            let logical = from
                .join(target)
                .ok()
                .filter(|it| !physical && self.found.exists(None, it.as_str()));
            logical.or_else(|| self.found.locate(Some(from), target))
        });
        after.set("OLDPWD", state.cwd.as_ref().map(|folder| vec![Text::new(folder.as_str())]));
        Rc::make_mut(&mut after.variables).remove("PWD");
        let is_there = after.cwd.as_ref().is_some_and(|it| self.found.is_folder(None, it.as_str()));
        let failed = States(if is_there { vec![] } else { vec![state.clone()] });
        Outcome { ok: States(vec![after]), failed }
    }
}

/// Forgets every variable that these words may name.
fn forget(words: &[Text], state: &mut State) {
    for name in words.iter().flat_map(|word| word.start().split(|c| !is_name_char(c))) {
        if is_name(name) {
            state.set(name, None);
            Rc::make_mut(&mut state.functions).remove(name);
        }
    }
}
