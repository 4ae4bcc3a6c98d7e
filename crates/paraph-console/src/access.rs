//! Who may read: one-time links, and the sessions that they open. All of it is in memory.

use std::collections::HashMap;

use paraph_core::{AddPasskey, Digest, Duration, EntryId, Name, PublicKey, Salt, Site, Time};

pub(crate) const LINK_LIFE: Duration = Duration::seconds(600);
pub(crate) const SESSION_LIFE: Duration = Duration::seconds(12 * 3600);
/// Links, and apart from them sessions, that one person has at once. The oldest go first.
const EACH: usize = 64;

/// A person on one site.
#[derive(Clone)]
pub(crate) struct Visitor {
    pub(crate) name: Name,
    /// What they showed to get in. Once it is replaced or revoked, they are out.
    pub(crate) key: PublicKey,
    pub(crate) site: Site,
}

/// What a link is for, and how far that has come.
#[derive(Clone)]
pub(crate) enum Errand {
    SignIn,
    MakePasskey {
        label: String,
    },
    /// The browser has made it, and the command line is to sign for it.
    Made(AddPasskey),
    Added(Option<EntryId>),
    Spent,
}

/// Values that a secret unlocks for a while. Only the secret's digest is kept and compared.
pub(crate) struct Tokens<T>(HashMap<Digest, (Visitor, Time, T)>);

impl<T> Tokens<T> {
    pub(crate) fn issue(&mut self, to: Visitor, value: T, now: Time, life: Duration) -> Salt {
        self.0.retain(|_, (_, until, _)| *until > now);
        let own = self.0.iter().filter(|(_, (visitor, ..))| visitor.name == to.name);
        if own.clone().count() >= EACH
            && let Some(oldest) = own.min_by_key(|(_, (_, until, _))| *until).map(|(key, _)| *key)
        {
            self.0.remove(&oldest);
        }
        let token = Salt::random();
        self.0.insert(Digest::of(token.0), (to, now + life, value));
        token
    }

    pub(crate) fn get(&mut self, token: Salt, now: Time) -> Option<(&Visitor, &mut T)> {
        let (visitor, until, value) = self.0.get_mut(&Digest::of(token.0))?;
        (*until > now).then_some((visitor, value))
    }

    pub(crate) fn remove(&mut self, token: Salt) {
        self.0.remove(&Digest::of(token.0));
    }
}

impl<T> Default for Tokens<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn visitor(name: &str) -> Visitor {
        let site = "http://localhost:1".parse().unwrap();
        Visitor { name: name.parse().unwrap(), key: PublicKey([0; 32]), site }
    }

    #[test]
    fn a_link_lasts_ten_minutes_and_a_session_twelve_hours() {
        let mut tokens = Tokens::default();
        for (life, end) in [(LINK_LIFE, 600_000), (SESSION_LIFE, 12 * 3_600_000)] {
            let token = tokens.issue(visitor("finance"), (), Time(0), life);
            assert!(tokens.get(token, Time(end - 1)).is_some());
            assert!(tokens.get(token, Time(end)).is_none());
        }
        assert!(tokens.get(Salt::random(), Time(0)).is_none());
    }

    #[test]
    fn one_person_cannot_crowd_another_out() {
        let mut tokens = Tokens::default();
        let finance = tokens.issue(visitor("finance"), (), Time(0), LINK_LIFE);
        let others: Vec<_> =
            (1..200).map(|at| tokens.issue(visitor("legal"), (), Time(at), LINK_LIFE)).collect();
        assert_eq!(tokens.0.len(), EACH + 1);
        assert!(tokens.get(finance, Time(200)).is_some());
        assert!(tokens.get(others[0], Time(200)).is_none());
    }
}
