//! Logs made from scripts, whose requests are signed here so that `decide` and `apply` see them.
//!
//! A line is `SIGNER SECONDS OPERATION BODY`: that much time passes, and then the request is made.
//! In a signer or a body, `@KIND:WORD;` stands for what no fuzzer could guess; see [`History::fill`].

use std::sync::LazyLock;

use paraph_core::*;
use paraph_tlog::{NoteSigner, Tree, leaf_hash};

use crate::assert_printable;

/// Every request is accepted, unless a `!` leads its line.
pub const SCRIPT: &str = include_str!("../seeds/history.txt");
const LOG_SEED: [u8; 32] = [1; 32];

pub static LOG_KEY: LazyLock<SecretKey> = LazyLock::new(|| SecretKey::from_seed(LOG_SEED));
static ORIGIN: LazyLock<Origin> =
    LazyLock::new(|| Origin::new(&key("owner").public(), &LOG_KEY.public()));
pub static LOG: LazyLock<NoteSigner> = LazyLock::new(|| NoteSigner::new(ORIGIN.as_str(), LOG_SEED));

/// What [`SCRIPT`] comes to.
pub static SAMPLE: LazyLock<History> = LazyLock::new(|| {
    let mut history = History::after(&[]);
    for line in SCRIPT.lines() {
        let leaf = history.run(line.trim_start_matches('!')).unwrap_or_else(|| panic!("{line}"));
        assert_eq!(leaf.is_denial(), line.starts_with('!'), "{line}: {:?}", leaf.event);
    }
    history
});

pub struct History {
    pub state: State,
    pub entries: Vec<Entry>,
    /// Of the entries that were added here.
    pub stored: Vec<Stored>,
    now: Time,
}

impl History {
    pub fn after(entries: &[Entry]) -> Self {
        let mut state = State::new(ORIGIN.clone());
        for Entry { leaf, body } in entries {
            apply(&mut state, leaf, body.as_ref()).unwrap();
        }
        let now = state.time().max(Time(1_800_000_000_000));
        Self { state, entries: entries.to_vec(), stored: vec![], now }
    }

    /// Gives the request's own leaf, if it got one.
    pub fn run(&mut self, line: &str) -> Option<Leaf> {
        let mut words = line.splitn(4, ' ');
        let identity: Name = self.fill(words.next()?)?.parse().ok()?;
        let (seconds, op) = (words.next()?.parse::<u32>().ok()?, words.next()?.parse().ok()?);
        let body = self.fill(words.next()?)?.into_bytes();
        // Signing is most of the cost, and adds nothing to a body that is refused.
        if let Err(malformed) = Body::parse(op, &body) {
            assert_printable(malformed);
            return None;
        }
        self.now = self.now + Duration::seconds(seconds.into());
        while self.state.next_expiry().is_some_and(|due| due <= self.now) {
            let Ruling::Entry(leaf) = decide(&self.state, &Input::Expiry, self.now) else {
                panic!("an expiry is due, and is refused")
            };
            self.append(leaf, None);
        }
        let signer = Signer { origin: ORIGIN.clone(), key: key(identity.label()), identity };
        let nonce = Salt::from(Digest::of(self.entries.len().to_string()));
        // Only an audit reads what the signer saw, and every log extends the empty one.
        let seen = Seen { size: 0, root: Digest(Tree::default().root().0) };
        let request = signer.sign_bytes(op, body, self.now, nonce, Some(seen));
        let request = authenticate(&ORIGIN, vec![request]).remove(0).unwrap();
        let ask = |history: &Self| decide(&history.state, &Input::Request(&request), history.now);
        let Ruling::Entry(leaf) = ask(self) else { return None };
        assert!(!op.carries_action() || self.state.admits(&leaf), "erased, it would fail an audit");
        self.append(leaf.clone(), Some(String::from_utf8(request.bytes().into()).unwrap()));
        if self.state.next_expiry().is_none_or(|due| due > self.now) {
            assert_eq!(ask(self), Ruling::Duplicate(leaf.entry));
        }
        Some(leaf)
    }

    fn append(&mut self, leaf: Leaf, body: Option<String>) {
        let stored = Stored { leaf: leaf.to_text(), body };
        let entry = stored.read().unwrap();
        assert!(entry.leaf == leaf && stored.leaf.len() <= limits::LEAF_BYTES, "{stored:?}");
        assert_printable(entry.summary() + &entry.reason());
        let body = entry.body.as_ref().filter(|_| leaf.apply_reads_body());
        apply(&mut self.state, &leaf, body).unwrap();
        self.entries.push(entry);
        self.stored.push(stored);
    }

    fn fill(&self, text: &str) -> Option<String> {
        let mut pieces = text.split('@');
        let mut filled = pieces.next()?.to_owned();
        for piece in pieces {
            let (mark, rest) = piece.split_once(';')?;
            let (kind, word) = mark.split_once(':')?;
            let header = || self.entries.get(word.parse::<usize>().ok()?)?.leaf.request.as_ref();
            filled += &match kind {
                "body" => header()?.body.to_string(),
                "id" => header()?.id(&ORIGIN).to_string(),
                "digest" => Digest::of(word).to_string(),
                "salt" => Salt::from(Digest::of(word)).to_string(),
                "log" => LOG_KEY.public().to_string(),
                "key" => key(word).public().to_string(),
                "fresh" => key(word).public().fresh_name(word).ok()?.to_string(),
                // `NAME` for an identity's first key, or `NAME/KEY` for another.
                "proof" => {
                    let (name, of) = word.split_once('/').unwrap_or((word, word));
                    let key = key(of);
                    let enrolment = ORIGIN.enrolment(&name.parse().ok()?, &key.public());
                    key.sign(enrolment.as_bytes()).to_string()
                }
                _ => return None,
            };
            filled += rest;
        }
        Some(filled)
    }
}

pub fn tree_of(stored: &[Stored]) -> Tree {
    let mut tree = Tree::default();
    stored.iter().for_each(|stored| tree.push(leaf_hash(stored.leaf.as_bytes())));
    tree
}

fn key(word: &str) -> SecretKey {
    SecretKey::from_seed(Digest::of(word).0)
}
