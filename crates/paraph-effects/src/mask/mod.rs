//! Replaces each secret by a keyed digest of it, and each very long text by a plain digest.

mod flags;
mod named;
mod names;
mod recent;
mod scan;
mod scanner;
mod source;
mod tokens;
mod url;

use std::ops::Range;

use hmac::{Hmac, KeyInit, Mac};
use paraph_core::{AbsPath, Action, Content, Effect, FileEffect, Json, MASK_PREFIX, Word};
use sha2::Sha256;

pub(crate) use self::names::is_secret_name;

/// Bytes of an argument that are recorded. It is far above any command that a person could read.
const LONGEST_ARGUMENT: usize = 64 << 10;
/// Bytes of arguments that are recorded in all, which leaves room in a request for the effects.
const LONGEST_ARGUMENTS: usize = 256 << 10;
/// Bytes of one word of a command, where all the effects together are longer than an argument.
const LONGEST_WORD: usize = 1 << 10;

/// Masks under one identity's key. The same secret always gets the same mask, so an approval is
/// bound to it and a retry matches, while the log tells nothing about it.
#[derive(Clone)]
pub struct Masker {
    key: [u8; 32],
}

impl Masker {
    pub fn new(key: [u8; 32]) -> Self {
        Self { key }
    }

    /// The action as it may be signed and stored. Mask once: a mask in the input is masked again.
    pub fn action(&self, mut action: Action) -> Action {
        let mut programs: Vec<_> = action.effects.iter().filter_map(program).collect();
        programs.sort_unstable();
        programs.dedup();
        let args = self.value(&action.args, false, &programs);
        let bytes: usize = action.effects.iter().map(|effect| effect.to_string().len()).sum();
        let longest = if bytes <= LONGEST_ARGUMENT { usize::MAX } else { LONGEST_WORD };
        action.effects = action.effects.iter().map(|effect| self.effect(effect, longest)).collect();
        Action { tool: self.text(&action.tool), args: bounded(args), ..action }
    }

    pub fn json(&self, json: &Json) -> Json {
        bounded(self.value(json, false, &[]))
    }

    pub fn text(&self, text: &str) -> String {
        self.replace(text, scan::secrets(text, &[]))
    }

    /// As [`Self::text`], and also each secret that this process has masked lately.
    pub fn error(&self, text: &str) -> String {
        self.replace(
            text,
            scan::merged([scan::secrets(text, &[]), recent::spans_in(text)].concat()),
        )
    }

    fn replace(&self, text: &str, spans: impl IntoIterator<Item = Range<usize>>) -> String {
        let (mut masked, mut at) = (String::with_capacity(text.len()), 0);
        for span in spans {
            masked += text.get(at..span.start).unwrap_or_default();
            at = span.end;
            masked += &self.mask(text.get(span).unwrap_or_default());
        }
        masked + text.get(at..).unwrap_or_default()
    }

    fn mask(&self, secret: &str) -> String {
        recent::note(secret);
        // HMAC pads a short key with zeros, so this is the 32-byte key's own HMAC.
        let mut block = [0; 64];
        block.iter_mut().zip(self.key).for_each(|(byte, key)| *byte = key);
        let mac = Hmac::<Sha256>::new(&block.into()).chain_update(secret).finalize().into_bytes();
        format!("{MASK_PREFIX}{}]", hex::encode(mac.get(..16).unwrap_or_default()))
    }

    fn value(&self, json: &Json, is_secret: bool, programs: &[&str]) -> Json {
        match json {
            Json::String(text) | Json::Number(text) if is_secret && !text.is_empty() => {
                Json::String(self.mask(text))
            }
            Json::String(text) => {
                let masked = self.replace(text, scan::secrets(text, programs));
                Json::String(abridged(masked, LONGEST_ARGUMENT))
            }
            Json::Array(items) => {
                let words = flags::in_context(items.iter().map(|it| it.as_str().unwrap_or("")));
                let masked = items.iter().zip(words).map(|(item, (before, program))| match item {
                    Json::String(word) if !is_secret => {
                        let masked = self.word(word, before, program);
                        Json::String(abridged(masked, LONGEST_ARGUMENT))
                    }
                    _ => self.value(item, is_secret, programs),
                });
                Json::Array(masked.collect())
            }
            Json::Object(members) => {
                // `{"name": "API_KEY", "value": …}`, as headers and variables are often listed.
                let label =
                    ["name", "key", "Name", "Key"].iter().find_map(|it| json.get(it)?.as_str());
                let masked = members.iter().map(|(key, value)| {
                    let is_labelled =
                        key.eq_ignore_ascii_case("value") && label.is_some_and(is_secret_name);
                    let is_secret = is_secret || is_labelled || is_secret_name(key);
                    (self.text(key), self.value(value, is_secret, programs))
                });
                Json::Object(masked.collect())
            }
            _ => json.clone(),
        }
    }

    fn word(&self, word: &str, before: &str, program: &str) -> String {
        match flags::secret_start(word, before, program).filter(|start| *start < word.len()) {
            Some(start) => self.replace(word, Some(start..word.len())),
            None if program == "ssh" || flags::takes_script(before) => self.text(word),
            None => self.replace(word, scan::secrets_in_word(word)),
        }
    }

    fn effect(&self, effect: &Effect, longest: usize) -> Effect {
        let text = |text: &str| abridged(self.text(text), longest);
        match effect {
            Effect::Exec(words) => Effect::Exec(self.words(words, longest)),
            Effect::Net(net) => {
                let net = net.to_string();
                let masked = self.tokens(&self.replace(&net, url::in_path(&net)));
                let unreadable = |_| Effect::Opaque(format!("a connection to {}", text(&masked)));
                masked.parse().map_or_else(unreadable, Effect::Net)
            }
            Effect::Opaque(what) => Effect::Opaque(text(what)),
            Effect::Protected(what) => Effect::Protected(text(what)),
            _ => effect.as_file().map_or(effect.clone(), |(access, file)| {
                let masked =
                    |path: &AbsPath| self.tokens(path.as_str()).parse().unwrap_or(path.clone());
                let (path, written) = (masked(&file.path), file.written.as_ref().map(masked));
                Effect::file(access, FileEffect { path, written, tree: file.tree })
            }),
        }
    }

    fn words(&self, words: &[Word], longest: usize) -> Vec<Word> {
        let contexts = flags::in_context(words.iter().map(written));
        let masked = words.iter().zip(contexts).map(|(word, (before, program))| {
            let masked = match word {
                Word::Known(word) if !before.is_empty() => self.word(word, before, program),
                _ => self.text(written(word)),
            };
            // A flag that takes no value may have hidden a word that some rule looks for.
            let is_hidden = masked.starts_with(MASK_PREFIX) && masked != self.text(written(word));
            match (word, abridged(masked, longest)) {
                (Word::Known(_), masked) if !is_hidden => Word::Known(masked),
                (_, unknown) => Word::Unknown { unknown },
            }
        });
        masked.collect()
    }

    /// In a path, only what has a token's own shape is masked: rules must see the rest.
    fn tokens(&self, path: &str) -> String {
        let pieces = path.split_inclusive(|c| !scanner::is_word_char(c));
        let word = |piece| str::trim_end_matches(piece, |c| !scanner::is_word_char(c));
        pieces.map(|piece| self.replace(piece, tokens::token(word(piece), 0))).collect()
    }
}

fn written(word: &Word) -> &str {
    let (Word::Known(text) | Word::Unknown { unknown: text }) = word;
    text
}

fn program(effect: &Effect) -> Option<&str> {
    match effect {
        Effect::Exec(words) => written(words.first()?).rsplit('/').next(),
        _ => None,
    }
}

/// The start of a long text, then its digest in the form of a mask, so that `when` reads neither.
fn abridged(text: String, longest: usize) -> String {
    if text.len() <= longest {
        return text;
    }
    let Content { sha256, size } = Content::of(text.as_bytes());
    let start = text.get(..text.floor_char_boundary(longest.min(4096) / 2)).unwrap_or_default();
    format!("{start}… {MASK_PREFIX}{sha256}] ({size} bytes in all)")
}

/// Arguments that are too many to record keep their small members, which rules may read.
fn bounded(json: Json) -> Json {
    let text = json.to_string();
    match json {
        _ if text.len() <= LONGEST_ARGUMENTS => json,
        Json::Object(members)
            if members.len() <= 64 && members.keys().all(|key| key.len() <= 256) =>
        {
            let short = |(key, value): (String, Json)| match value.to_string() {
                text if text.len() > 3 << 10 => (key, Json::String(abridged(text, LONGEST_WORD))),
                _ => (key, value),
            };
            Json::Object(members.into_iter().map(short).collect())
        }
        _ => Json::String(abridged(text, LONGEST_WORD)),
    }
}
