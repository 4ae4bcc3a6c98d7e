//! Reads a policy file. Whatever is not understood is an error with its place: a typo that was
//! skipped could switch a deny off.

use std::collections::BTreeSet;
use std::ops::Range;
use std::str::FromStr;

use rust_decimal::Decimal;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::glob::{Glob, expand_braces};
use super::index::Index;
use super::when::{Condition, Scalar, Test};
use super::{Charge, Decision, FilePattern, Pattern, Policy, PolicyText, Price, Rule, nearest};
use crate::amount::exact_decimal;
use crate::{Amount, Digest, Duration, Grade, Name, Printable, limits};

const VERDICTS: [(&str, Decision); 3] =
    [("allow", Decision::Allow), ("hold", Decision::Hold), ("deny", Decision::Deny)];
const RULE_KEYS: [&str; 10] =
    ["allow", "hold", "deny", "except", "when", "why", "approvers", "quorum", "passkey", "timeout"];

/// What is wrong with a policy file, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {}", Printable(.message))]
pub struct PolicyError {
    pub message: String,
    pub line: usize,
    pub column: usize,
    /// In bytes of the source.
    pub span: Range<usize>,
}

type Value<'a> = Spanned<DeValue<'a>>;
type Parsed<T> = Result<T, PolicyError>;

pub(super) fn policy(text: PolicyText) -> Parsed<Policy> {
    let mut reader = Reader { text: &text, patterns: 0 };
    if text.source.len() > limits::POLICY_BYTES {
        return Err(reader.error(
            0..0,
            format!("the file is larger than the limit of {} KiB", limits::POLICY_BYTES >> 10),
        ));
    }
    let top = DeTable::parse(&text.source)
        .map_err(|error| reader.error(error.span().unwrap_or_default(), error.message()))?;
    // First, since a newer version may have other keys.
    if let Some(version) = top.get_ref().get("version")
        && reader.number(version)? != Decimal::ONE
    {
        return Err(
            reader.error(version.span(), "this paraph reads policy version 1; upgrade paraph")
        );
    }
    let top = reader
        .known_keys(top.get_ref(), &["version", "default", "workspaces", "rule", "charge"])?;
    let default = top.get("default").map_or(Ok(Decision::Deny), |value| reader.default(value))?;
    let workspaces = top.get("workspaces").map(|value| reader.workspaces(value)).transpose()?;
    let rules = reader.sections(top.get("rule"), "rule", Reader::rule)?;
    let charges = reader.sections(top.get("charge"), "charge", Reader::charge)?;
    if charges.iter().map(|charge| &charge.unit).collect::<BTreeSet<_>>().len() > limits::UNITS {
        return Err(
            reader.error(0..0, format!("the file charges more than {} units", limits::UNITS))
        );
    }

    let index = Index::of(rules.iter().map(|rule| rule.patterns.as_slice()));
    let charge_index = Index::of(charges.iter().map(|charge| charge.on.as_slice()));
    Ok(Policy { text, default, workspaces, rules, charges, index, charge_index })
}

struct Reader<'a> {
    text: &'a PolicyText,
    patterns: usize,
}

impl Reader<'_> {
    fn default(&self, value: &Value) -> Parsed<Decision> {
        match self.string(value)? {
            "deny" => Ok(Decision::Deny),
            "hold" => Ok(Decision::Hold),
            "allow" => Err(self.error(
                value.span(),
                "the default is \"deny\" or \"hold\"; to allow, write a rule",
            )),
            other => Err(self.error(
                value.span(),
                format!("unknown default; {}", nearest(other, &["deny", "hold"])),
            )),
        }
    }

    fn workspaces(&mut self, value: &Value) -> Parsed<Vec<FilePattern>> {
        let mut folders = vec![];
        for item in self.list(value)? {
            let text = self.string(item)?;
            if !text.starts_with(['/', '~']) {
                return Err(self.error(item.span(), "a workspace starts with `/` or `~/`"));
            }
            let patterns = self.pattern(&format!("read:{text}"), item)?;
            folders.extend(patterns.iter().filter_map(Pattern::as_file).cloned());
        }
        Ok(folders)
    }

    fn sections<T>(
        &mut self,
        value: Option<&Value>,
        name: &str,
        read: fn(&mut Self, &Value) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let Some(value) = value else { return Ok(vec![]) };
        let sections = value
            .get_ref()
            .as_array()
            .ok_or_else(|| self.error(value.span(), format!("start each one with `[[{name}]]`")))?;
        if let Some(extra) = sections.get(limits::RULES) {
            return Err(self
                .error(extra.span(), format!("a policy has at most {} of these", limits::RULES)));
        }
        sections.iter().map(|section| read(self, section)).collect()
    }

    fn rule(&mut self, section: &Value) -> Parsed<Rule> {
        let table = self.known_keys(self.table(section)?, &RULE_KEYS)?;
        let mut verdicts =
            VERDICTS.iter().filter_map(|(key, decision)| Some((*decision, table.get(*key)?)));
        let (decision, patterns) = verdicts.next().ok_or_else(|| {
            self.error(section.span(), "a rule needs one of `allow`, `hold` or `deny`")
        })?;
        if let Some((_, second)) = verdicts.next() {
            return Err(self.error(
                second.span(),
                "a rule has one of `allow`, `hold` or `deny`; start another with `[[rule]]`",
            ));
        }
        if let Some(stray) =
            ["approvers", "quorum", "passkey", "timeout"].iter().find_map(|key| table.get(*key))
            && decision != Decision::Hold
        {
            return Err(self.error(
                stray.span(),
                "only a `hold` rule has approvers, a quorum, a passkey and a timeout",
            ));
        }
        let patterns = self.patterns(patterns)?;
        let except = table.get("except").map_or(Ok(vec![]), |value| self.patterns(value))?;
        let mut when = vec![];
        let mut meaning = format!("{decision}");
        for (mark, pattern) in
            patterns.iter().map(|p| ("\0+", p)).chain(except.iter().map(|p| ("\0-", p)))
        {
            meaning.extend([mark, pattern.text()]);
        }
        if let Some(value) = table.get("when") {
            self.conditions("", value, &mut when, &mut meaning)?;
        }
        let approvers = table.get("approvers").map_or(Ok(vec![]), |value| self.approvers(value))?;
        Ok(Rule {
            decision,
            patterns,
            except,
            why: table.get("why").map(|value| self.why(value)).transpose()?.map(Into::into),
            when,
            quorum: table
                .get("quorum")
                .map_or(Ok(1), |value| self.quorum(value, approvers.len().max(1)))?,
            approvers,
            passkey: table.get("passkey").map_or(Ok(None), |value| self.passkey(value))?,
            timeout: table
                .get("timeout")
                .map_or(Ok(limits::HOLD_TIMEOUT), |value| self.timeout(value))?,
            digest: Digest::of(meaning).into(),
        })
    }

    fn why<'v>(&self, value: &'v Value) -> Parsed<&'v str> {
        let why = self.string(value)?;
        if why.len() > limits::NOTE_BYTES {
            return Err(self.error(
                value.span(),
                format!("`why` is longer than {} bytes", limits::NOTE_BYTES),
            ));
        }
        Ok(why)
    }

    fn approvers(&self, value: &Value) -> Parsed<Vec<Name>> {
        let names = self
            .list(value)?
            .iter()
            .map(|item| self.parsed(item))
            .collect::<Parsed<BTreeSet<Name>>>()?;
        if !(1..=limits::APPROVERS).contains(&names.len()) {
            return Err(self.error(
                value.span(),
                format!(
                    "name 1 to {} approvers, or leave this out for the scope's owner",
                    limits::APPROVERS
                ),
            ));
        }
        Ok(names.into_iter().collect())
    }

    fn quorum(&self, value: &Value, approvers: usize) -> Parsed<usize> {
        let quorum = self
            .number(value)?
            .to_string()
            .parse()
            .ok()
            .filter(|quorum| (1..=approvers).contains(quorum));
        quorum.ok_or_else(|| {
            self.error(
                value.span(),
                format!("the quorum must be from 1 to the number of approvers, {approvers}"),
            )
        })
    }

    fn passkey(&self, value: &Value) -> Parsed<Option<Grade>> {
        match value.get_ref() {
            DeValue::Boolean(wanted) => Ok(wanted.then_some(Grade::Passkey)),
            DeValue::String(word) if word == "device-bound" => Ok(Some(Grade::DeviceBound)),
            _ => Err(self.error(value.span(), "`passkey` is true, false or \"device-bound\"")),
        }
    }

    fn timeout(&self, value: &Value) -> Parsed<Duration> {
        let timeout = self.parsed(value)?;
        if !(Duration(1)..=limits::LONGEST_HOLD).contains(&timeout) {
            return Err(self.error(
                value.span(),
                format!("a timeout is above 0s and at most {}", limits::LONGEST_HOLD),
            ));
        }
        Ok(timeout)
    }

    /// A table that holds no test names a nested argument: `order.total = { max = 5 }`.
    fn conditions(
        &self,
        argument: &str,
        value: &Value,
        found: &mut Vec<Condition>,
        meaning: &mut String,
    ) -> Parsed<()> {
        let table = value.get_ref().as_table().filter(|table| !table.is_empty());
        let table = table.ok_or_else(|| {
            self.error(value.span(), "expected a test, as in `when = { amount = { max = 100 } }`")
        })?;
        for (key, value) in table {
            let name = key.get_ref().as_ref();
            if argument.is_empty() || value.get_ref().is_table() {
                let nested = if argument.is_empty() {
                    name.to_owned()
                } else {
                    format!("{argument}.{name}")
                };
                self.conditions(&nested, value, found, meaning)?;
                continue;
            }
            let test = match name {
                "min" => Test::Min(self.number(value)?),
                "max" => Test::Max(self.number(value)?),
                "equals" => Test::OneOf(vec![self.scalar(value)?]),
                "one_of" => Test::OneOf(
                    self.list(value)?
                        .iter()
                        .map(|item| self.scalar(item))
                        .collect::<Parsed<_>>()?,
                ),
                "glob" => Test::Glob(self.globs(value)?),
                _ => {
                    let hint = nearest(name, &["min", "max", "equals", "one_of", "glob"]);
                    return Err(self.error(key.span(), format!("unknown test `{name}`; {hint}")));
                }
            };
            meaning.extend([
                "\0?",
                argument,
                "\0",
                name,
                "\0",
                self.text.source.get(value.span()).unwrap_or_default(),
            ]);
            found.push(Condition { argument: argument.to_owned(), test });
        }
        Ok(())
    }

    fn globs(&self, value: &Value) -> Parsed<Vec<Glob>> {
        let text = self.string(value)?;
        let spellings = if text.len() > limits::PATTERN_BYTES {
            Err("it is too long")
        } else {
            expand_braces(text)
        };
        let globs = spellings.and_then(|all| all.iter().map(|text| Glob::parse(text)).collect());
        globs.map_err(|why| self.error(value.span(), format!("bad glob: {why}")))
    }

    fn charge(&mut self, section: &Value) -> Parsed<Charge> {
        let table = self.known_keys(self.table(section)?, &["on", "unit", "amount"])?;
        let [Some(on), Some(unit), Some(amount)] =
            ["on", "unit", "amount"].map(|key| table.get(key))
        else {
            return Err(self.error(section.span(), "a charge needs `on`, `unit` and `amount`"));
        };
        let amount = match amount.get_ref().as_str() {
            Some(argument) => Price::Argument(argument.to_owned()),
            None => {
                let fixed = self.number(amount)?.to_string().parse::<Amount>();
                Price::Fixed(fixed.map_err(|error| self.error(amount.span(), error.to_string()))?)
            }
        };
        Ok(Charge { on: self.patterns(on)?, unit: self.parsed(unit)?, amount })
    }

    fn patterns(&mut self, value: &Value) -> Parsed<Vec<Pattern>> {
        let mut patterns = vec![];
        for item in self.list(value)? {
            patterns.extend(self.pattern(self.string(item)?, item)?);
        }
        Ok(patterns)
    }

    fn pattern(&mut self, text: &str, at: &Value) -> Parsed<Vec<Pattern>> {
        let patterns = Pattern::parse(text, &self.text.places)
            .map_err(|why| self.error(at.span(), format!("bad pattern: {why}")))?;
        self.patterns += patterns.len();
        if self.patterns > limits::PATTERNS {
            return Err(self
                .error(at.span(), format!("a policy has at most {} patterns", limits::PATTERNS)));
        }
        Ok(patterns)
    }

    fn known_keys<'v, 'i>(&self, table: &'v DeTable<'i>, keys: &[&str]) -> Parsed<&'v DeTable<'i>> {
        let Some(stray) = table.keys().find(|key| !keys.contains(&key.get_ref().as_ref())) else {
            return Ok(table);
        };
        let name = stray.get_ref().as_ref();
        let hint = match name {
            "default" | "workspaces" => "it belongs at the top of the file".to_owned(),
            _ if RULE_KEYS.contains(&name) => "it belongs in a `[[rule]]`".to_owned(),
            _ => nearest(name, keys),
        };
        Err(self.error(stray.span(), format!("unknown key `{name}`; {hint}")))
    }

    fn table<'v, 'i>(&self, value: &'v Value<'i>) -> Parsed<&'v DeTable<'i>> {
        value.get_ref().as_table().ok_or_else(|| self.mistyped(value, "a table"))
    }

    fn list<'v, 'i>(&self, value: &'v Value<'i>) -> Parsed<&'v [Value<'i>]> {
        Ok(value
            .get_ref()
            .as_array()
            .ok_or_else(|| self.mistyped(value, "a list in square brackets"))?)
    }

    fn string<'v>(&self, value: &'v Value) -> Parsed<&'v str> {
        value.get_ref().as_str().ok_or_else(|| self.mistyped(value, "text in quotes"))
    }

    fn parsed<T: FromStr<Err = crate::Invalid>>(&self, value: &Value) -> Parsed<T> {
        self.string(value)?
            .parse()
            .map_err(|error: T::Err| self.error(value.span(), error.to_string()))
    }

    fn number(&self, value: &Value) -> Parsed<Decimal> {
        let number = match value.get_ref() {
            DeValue::Integer(integer) => {
                i64::from_str_radix(integer.as_str(), integer.radix()).ok().map(Decimal::from)
            }
            DeValue::Float(float) => exact_decimal(float.as_str()),
            _ => None,
        };
        number.ok_or_else(|| self.mistyped(value, "a number of at most 28 digits, without quotes"))
    }

    fn scalar(&self, value: &Value) -> Parsed<Scalar> {
        match value.get_ref() {
            DeValue::Boolean(value) => Ok(Scalar::Bool(*value)),
            DeValue::String(text) => Ok(Scalar::Text(text.to_string())),
            DeValue::Integer(_) | DeValue::Float(_) => self.number(value).map(Scalar::Number),
            _ => Err(self.mistyped(value, "text, a number, true or false")),
        }
    }

    fn mistyped(&self, value: &Value, expected: &str) -> PolicyError {
        self.error(
            value.span(),
            format!("expected {expected}, found this {}", value.get_ref().type_str()),
        )
    }

    fn error(&self, span: Range<usize>, message: impl Into<String>) -> PolicyError {
        let before =
            self.text.source.get(..span.start).unwrap_or_default().trim_start_matches('\u{feff}');
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        PolicyError {
            message: message.into(),
            line: before.matches('\n').count() + 1,
            column,
            span,
        }
    }
}
