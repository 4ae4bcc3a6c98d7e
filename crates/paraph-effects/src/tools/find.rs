//! `find`: works out which files `-delete` and `-exec` would get.

use glob::{MatchOptions, Pattern};
use walkdir::{DirEntry, WalkDir};

use crate::FileUse;
use crate::shell::{State, Text, Walker, name_pattern};

/// The tests whose next word is theirs, and so no operator.
const TAKE_A_VALUE: &[&str] = &[
    "-name",
    "-iname",
    "-path",
    "-ipath",
    "-wholename",
    "-regex",
    "-iregex",
    "-type",
    "-printf",
    "-newer",
    "-size",
    "-perm",
    "-mtime",
    "-mmin",
    "-maxdepth",
    "-mindepth",
];

/// What a file must be to reach an action. Tests that are not understood let every file through.
#[derive(Default)]
struct Filter {
    /// Any one of these, or the last, which is still being read.
    alternatives: Vec<Vec<Test>>,
    current: Vec<Test>,
    lets_all_through: bool,
    depths: (Option<usize>, Option<usize>),
}

struct Test {
    negated: bool,
    of: Property,
}

enum Property {
    Name { pattern: Pattern, case_sensitive: bool },
    Path(Pattern),
    Folder,
    File,
    Empty,
}

impl Walker<'_, '_> {
    pub(super) fn find(&mut self, args: &[Text], state: &State) {
        let options = args.iter().take_while(|it| matches!(it.start(), "-H" | "-L" | "-P" | "-E"));
        let args = args.get(options.count()..).unwrap_or_default();
        let is_root = |word: &&Text| !word.start().starts_with(['-', '(', '!']);
        let (roots, mut ahead) = args.split_at(args.iter().take_while(is_root).count());
        let here = [Text::new(".")];
        let roots = if roots.is_empty() { &here } else { roots };
        roots.iter().for_each(|root| self.path(FileUse::Read, root, state));
        let (mut filter, mut negated) = (Filter::default(), false);
        while let [word, rest @ ..] = ahead {
            ahead = rest;
            match word.start() {
                "!" | "-not" => {
                    negated = !negated;
                    continue;
                }
                "-o" | "-or" | "," => filter.alternatives.push(std::mem::take(&mut filter.current)),
                "(" => filter.lets_all_through |= negated,
                "-empty" if !negated => filter.current.push(Test { negated, of: Property::Empty }),
                "-delete" => {
                    let paths = self.search(roots, &filter, state);
                    paths.iter().for_each(|path| self.path(FileUse::Remove, path, state));
                }
                action @ ("-exec" | "-execdir" | "-ok" | "-okdir") => {
                    let end = rest.iter().position(|it| it.is(";") || it.is("+"));
                    let (words, after) = rest.split_at(end.unwrap_or(rest.len()));
                    ahead = after;
                    self.execute(words, action.ends_with("dir"), roots, &filter, state);
                }
                "-fprint" | "-fprint0" | "-fprintf" | "-fls" => {
                    rest.iter().take(1).for_each(|path| self.path(FileUse::Write, path, state));
                }
                test if TAKE_A_VALUE.contains(&test) => {
                    filter.add(test, rest.first().and_then(Text::known), negated);
                    ahead = rest.get(1..).unwrap_or_default();
                }
                _ => filter.lets_all_through |= word.known().is_none(),
            }
            negated = false;
        }
    }

    fn execute(
        &mut self,
        words: &[Text],
        moves: bool,
        roots: &[Text],
        filter: &Filter,
        state: &State,
    ) {
        let (mut paths, mut inner) = (self.search(roots, filter, state), state.clone());
        if moves {
            // The command runs beside each file, so only the files' own paths are known.
            let full = |path: &Text| {
                Some(Text::new(state.cwd.as_ref()?.join(path.known()?).ok()?.as_str()))
            };
            paths = paths.iter().map(|path| full(path).unwrap_or_else(|| path.clone())).collect();
            inner.cwd = None;
        }
        self.once_for_each(words, "{}", &paths, &inner);
    }

    /// The paths that pass. With none, a stand-in under each root, so that the action is judged.
    fn search(&mut self, roots: &[Text], filter: &Filter, state: &State) -> Vec<Text> {
        let mut paths = vec![];
        for root in roots {
            let folder = root.known().and_then(|root| self.found.locate(state.cwd.as_ref(), root));
            let Some(folder) = folder else { return vec![Text::unknown("{}")] };
            let (before, root) = (paths.len(), root.start().trim_end_matches('/'));
            let walk = WalkDir::new(&folder).max_depth(filter.depths.1.unwrap_or(usize::MAX));
            for entry in walk.sort_by_file_name().into_iter().flatten() {
                if !self.found.may_look() {
                    return vec![Text::unknown("{}")];
                }
                let path = match entry.path().strip_prefix(&folder) {
                    Ok(rest) if entry.depth() > 0 || root.is_empty() => {
                        format!("{root}/{}", rest.display())
                    }
                    _ => root.to_owned(),
                };
                paths.extend(filter.passes(&entry, &path).then(|| Text::new(&path)));
            }
            paths.extend((paths.len() == before).then(|| Text::new(&format!("{root}/{{}}"))));
        }
        paths
    }
}

impl Filter {
    fn add(&mut self, test: &str, value: Option<&str>, negated: bool) {
        // A widened pattern must not be negated, which would narrow it.
        let pattern = value.filter(|it| !it.contains(['\\', ':'])).and_then(name_pattern);
        let of = match (test, value) {
            ("-mindepth", _) => return self.depths.0 = value.and_then(|it| it.parse().ok()),
            ("-maxdepth", _) => return self.depths.1 = value.and_then(|it| it.parse().ok()),
            ("-name" | "-iname", _) => {
                pattern.map(|pattern| Property::Name { pattern, case_sensitive: test == "-name" })
            }
            ("-path" | "-wholename", _) => pattern.map(Property::Path),
            ("-type", Some("d")) => Some(Property::Folder),
            ("-type", Some("f")) => Some(Property::File),
            _ => None,
        };
        self.current.extend(of.map(|of| Test { negated, of }));
    }

    /// Brackets are not followed. Taking each `-o` as outermost only lets more through.
    fn passes(&self, entry: &DirEntry, path: &str) -> bool {
        let holds = |test: &Test| {
            test.negated
                != match &test.of {
                    Property::Name { pattern, case_sensitive } => {
                        let options =
                            MatchOptions { case_sensitive: *case_sensitive, ..MatchOptions::new() };
                        pattern.matches_with(path.rsplit('/').next().unwrap_or(path), options)
                    }
                    Property::Path(pattern) => pattern.matches(path),
                    Property::Folder => entry.file_type().is_dir(),
                    Property::File => entry.file_type().is_file(),
                    // `-delete` may empty a folder before it comes to it.
                    Property::Empty => WalkDir::new(entry.path()).into_iter().flatten().all(|it| {
                        it.file_type().is_dir() || it.metadata().is_ok_and(|it| it.len() == 0)
                    }),
                }
        };
        let mut alternatives = self.alternatives.iter().chain([&self.current]);
        entry.depth() >= self.depths.0.unwrap_or(0)
            && (self.lets_all_through || alternatives.any(|tests| tests.iter().all(holds)))
    }
}
