//! Decides which hosts a run may reach, once each, and remembers the answers.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, OnceLock};

use paraph_core::{Action, Decision, Effect, NetEffect, Pattern, Rules};
use parking_lot::Mutex;

use super::LOOPBACK;
use super::address::is_private;
use crate::grant::Permit;

/// Hosts that one run may ask for.
const MOST_HOSTS: usize = 1000;

/// Whether an approver signed for a host that is allowed, or else why it is not.
type Admission = Result<bool, String>;
/// Asks the kernel, and waits if it is held.
type Ask = Box<dyn Fn(&Effect) -> Admission + Send + Sync>;

pub(crate) struct Egress {
    /// Those that the action was granted under.
    rules: Arc<Rules>,
    newest: Mutex<Arc<Rules>>,
    /// The private addresses that it has reached because a rule names them.
    named: Mutex<BTreeSet<NetEffect>>,
    action: Arc<Action>,
    ask: Ask,
    answers: Mutex<BTreeMap<NetEffect, Arc<OnceLock<Admission>>>>,
    reached: Mutex<BTreeSet<NetEffect>>,
    refusals: Mutex<BTreeMap<NetEffect, String>>,
}

/// A host and a port, and a path if one is known.
pub(crate) struct Destination {
    net: NetEffect,
    port: u16,
}

impl Egress {
    pub fn new(rules: Arc<Rules>, action: Arc<Action>, ask: Ask) -> Self {
        let (named, answers, reached, refusals) = Default::default();
        let newest = Mutex::new(Arc::clone(&rules));
        Self { rules, newest, named, action, ask, answers, reached, refusals }
    }

    /// Takes on new rules. Gives a private address that it has reached, if they do not name it.
    pub fn follow(&self, rules: &Rules) -> Option<NetEffect> {
        *self.newest.lock() = Arc::new(rules.clone());
        self.named.lock().iter().find(|net| !self.is_named_by(rules, net)).cloned()
    }

    /// The addresses to try. The name is looked up only once it is allowed, as a look-up itself
    /// carries data out, and only here, so that it cannot lead elsewhere afterwards.
    pub fn admit(&self, to: &Destination) -> Result<Vec<SocketAddr>, String> {
        self.admit_by(to, || to.resolve())
    }

    /// Those that it may connect to without asking again.
    pub fn allowed(&self) -> Vec<NetEffect> {
        let answers = self.answers.lock();
        let allowed = answers.iter().filter(|(_, it)| matches!(it.get(), Some(Ok(_))));
        allowed.map(|(net, _)| net.clone()).collect()
    }

    /// One may be among the refusals too, since a name can lead elsewhere at each look-up.
    pub fn reached(&self) -> Vec<NetEffect> {
        self.reached.lock().iter().cloned().collect()
    }

    pub fn refusals(&self) -> BTreeMap<NetEffect, String> {
        self.refusals.lock().clone()
    }

    fn admit_by(
        &self,
        to: &Destination,
        resolve: impl FnOnce() -> Result<Vec<SocketAddr>, String>,
    ) -> Result<Vec<SocketAddr>, String> {
        let admitted =
            self.answer(&to.net).and_then(|is_approved| self.usable(to, is_approved, resolve()?));
        let mut refusals = self.refusals.lock();
        match &admitted {
            Ok(_) => drop(self.reached.lock().insert(to.net.clone())),
            Err(why) if refusals.len() < MOST_HOSTS => {
                drop(refusals.insert(to.net.clone(), why.clone()))
            }
            Err(_) => {}
        }
        admitted
    }

    /// Connections to one host share one question, and so one hold.
    fn answer(&self, net: &NetEffect) -> Admission {
        let mut answers = self.answers.lock();
        if answers.len() >= MOST_HOSTS && !answers.contains_key(net) {
            return Err(format!("one run may ask for {MOST_HOSTS} hosts at most"));
        }
        let answer = Arc::clone(answers.entry(net.clone()).or_default());
        drop(answers);
        let decide = || match self.is_in_action(net) {
            true => Ok(Permit::new(&self.rules, &self.action).decision() == Decision::Hold),
            false => (self.ask)(&Effect::Net(net.clone())),
        };
        answer.get_or_init(decide).clone()
    }

    /// An effect with no port was judged as one to the web's.
    fn is_in_action(&self, net: &NetEffect) -> bool {
        self.action.effects.iter().any(|effect| {
            matches!(effect, Effect::Net(named) if named.host() == net.host()
                && named.port().map_or(matches!(net.port(), Some(80 | 443)), |port| Some(port) == net.port())
                && named.path().is_none_or(|path| Some(path) == net.path()))
        })
    }

    fn usable(
        &self,
        to: &Destination,
        is_approved: bool,
        found: Vec<SocketAddr>,
    ) -> Result<Vec<SocketAddr>, String> {
        let is_explicit =
            || to.is_address() && (is_approved || self.is_granted_by_address(&to.net));
        let by_address = |address: &SocketAddr| {
            let net =
                format!("{address}{}", to.net.path().map_or("", |path| path.as_str())).parse();
            net.is_ok_and(|net| self.is_granted_by_address(&net))
        };
        let (usable, refused): (Vec<_>, Vec<_>) = found
            .into_iter()
            .partition(|it| !is_private(it.ip()) || is_explicit() || by_address(it));
        match refused.first() {
            Some(address) if usable.is_empty() => Err(format!(
                "it leads to the private address {}, which only a rule that names it allows, as \
                 `net:{address}` would",
                address.ip()
            )),
            _ => Ok(usable),
        }
    }

    fn is_granted_by_address(&self, net: &NetEffect) -> bool {
        let rules = self.newest.lock();
        let is_named = self.is_named_by(&rules, net);
        self.named.lock().extend(is_named.then(|| net.clone()));
        is_named
    }

    /// Every link must allow it by a pattern that names it: `net:*` does not.
    fn is_named_by(&self, rules: &Rules, net: &NetEffect) -> bool {
        let effect = Effect::Net(net.clone());
        let stranger =
            net.to_string().replacen(net.host(), "any.invalid", 1).parse().map(Effect::Net);
        let names = |pattern: &Pattern| {
            pattern.covers(&effect, &self.action)
                && stranger.as_ref().is_ok_and(|stranger| !pattern.covers(stranger, &self.action))
        };
        let is_waived = |link| {
            let waivers = rules.waivers.iter();
            let mut here = waivers.filter(|it| it.text.rules.iter().any(|(of, _)| of == link));
            here.any(|waiver| waiver.patterns().iter().any(names))
        };
        Permit::new(rules, &self.action).verdict(&effect).decision() == Decision::Allow
            && rules.bounds.iter().all(|bound| {
                let allows =
                    bound.policy.rules().iter().filter(|it| it.decision == Decision::Allow);
                allows.flat_map(|rule| &rule.patterns).any(names) || is_waived(&bound.link)
            })
    }
}

impl Destination {
    /// From `host[:port][/path]`.
    pub fn parse(text: &str, usual_port: u16) -> Option<Self> {
        let given: NetEffect = text.parse().ok()?;
        let port = given.port().unwrap_or(usual_port);
        let path = given.path().map_or("", |path| path.as_str());
        // `[::ffff:127.0.0.1]` must meet the rules about `127.0.0.1`.
        let net = match literal(given.host()) {
            Some(address) => format!("{}{path}", SocketAddr::new(address, port)),
            None => format!("{}:{port}{path}", given.host()),
        };
        Some(Self { net: net.parse().ok()?, port })
    }

    pub fn net(&self) -> &NetEffect {
        &self.net
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Empty unless it names the loopback, as `0.0.0.0` does too.
    pub fn loopback(&self) -> Vec<IpAddr> {
        let is_own = |address: &IpAddr| address.is_loopback() || address.is_unspecified();
        match self.net.host() {
            "localhost" => LOOPBACK.into(),
            host => literal(host).filter(is_own).into_iter().collect(),
        }
    }

    fn is_address(&self) -> bool {
        self.net.host() == "localhost" || literal(self.net.host()).is_some()
    }

    fn resolve(&self) -> Result<Vec<SocketAddr>, String> {
        let at = |address: IpAddr| SocketAddr::new(address.to_canonical(), self.port);
        match (self.net.host(), literal(self.net.host())) {
            ("localhost", _) => Ok(LOOPBACK.map(at).into()),
            (_, Some(address)) => Ok(vec![at(address)]),
            (name, None) => match (name, self.port).to_socket_addrs() {
                Ok(found) => Ok(found.map(|found| at(found.ip())).collect()),
                Err(error) => Err(format!("it is allowed, but its name was not found: {error}")),
            },
        }
    }
}

fn literal(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok().map(|address: IpAddr| address.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grant::tests::rules_of;

    /// Nothing is looked up or connected to: the addresses are given.
    fn reaches(policies: &[&str], host: &str, address: &str, is_approved: bool) -> bool {
        let sources: Vec<_> =
            policies.iter().map(|it| format!("[[rule]]\nallow = [{it}]")).collect();
        let rules = rules_of(&sources.iter().map(String::as_str).collect::<Vec<_>>(), None);
        let action = Action::new("run", vec![]).into();
        let egress = Egress::new(rules.into(), action, Box::new(|_| Ok(false)));
        let to = Destination::parse(host, 443).unwrap();
        egress
            .usable(&to, is_approved, vec![SocketAddr::new(address.parse().unwrap(), to.port)])
            .is_ok()
    }

    #[test]
    fn a_private_address_must_be_granted_by_address() {
        let (any, named) = ("'net:*'", "'net:*', 'net:10.0.0.7:443'");
        assert!(reaches(&[any], "example.org", "93.184.216.34", false));
        assert!(!reaches(&[any], "example.org", "10.0.0.7", false));
        assert!(!reaches(&[any], "example.org", "10.0.0.7", true));
        assert!(!reaches(&[any], "10.0.0.7", "10.0.0.7", false));
        assert!(!reaches(&[any], "localhost", "127.0.0.1", false));
        assert!(reaches(&[any], "10.0.0.7", "10.0.0.7", true));
        assert!(reaches(&[named], "example.org", "10.0.0.7", false));
        assert!(!reaches(&[named], "example.org:22", "10.0.0.7", false));
        assert!(!reaches(&[any, named], "example.org", "10.0.0.7", false), "a child cannot widen");
        assert!(reaches(&["'net:localhost'"], "localhost", "::1", false));
    }

    #[test]
    fn a_private_address_is_lost_with_the_rule_that_names_it() {
        let rules = |more| rules_of(&[&format!("[[rule]]\nallow = ['net:*', {more}]")], None);
        let (named, action) = (rules("'net:10.0.0.7'"), Action::new("run", vec![]).into());
        let egress = Egress::new(named.clone().into(), action, Box::new(|_| Ok(false)));
        let to = Destination::parse("example.org", 443).unwrap();
        let admit = || egress.admit_by(&to, || Ok(vec!["10.0.0.7:443".parse().unwrap()]));
        assert!(admit().is_ok() && egress.follow(&named).is_none());
        assert_eq!(egress.follow(&rules("")).unwrap().to_string(), "10.0.0.7:443");
        assert!(admit().is_err());
    }

    #[test]
    fn a_failed_look_up_does_not_hide_a_host_that_is_reached_later() {
        let action = Action::new("run", vec![]).into();
        let egress = Egress::new(rules_of(&[], None).into(), action, Box::new(|_| Ok(false)));
        let to = Destination::parse("example.org", 443).unwrap();
        egress.admit_by(&to, || Err("not found".into())).unwrap_err();
        assert_eq!((egress.allowed(), egress.reached()), (vec![to.net.clone()], vec![]));
        egress.admit_by(&to, || Ok(vec!["93.184.216.34:443".parse().unwrap()])).unwrap();
        assert_eq!(egress.reached(), [to.net]);
    }

    #[test]
    fn an_address_has_one_spelling() {
        let to = Destination::parse("[::ffff:127.0.0.1]:2375", 80).unwrap();
        assert_eq!(to.net.to_string(), "127.0.0.1:2375");
    }
}
