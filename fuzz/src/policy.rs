//! Policies. The input is a policy file, then an action in JSON for it to judge.

use std::sync::Arc;

use paraph_core::*;

use crate::{assert_printable, parts};

const SECTION: &str = "\n[[rule]]\n";

pub fn check(input: &[u8]) {
    let [source, action] = parts(input).map(String::from_utf8_lossy);
    let policy = match parse(&source) {
        Ok(policy) => policy,
        Err(error) => {
            assert!(source.get(error.span.clone()).is_some(), "{error:?}");
            return assert_printable(error);
        }
    };
    policy.file_patterns().for_each(|pattern| drop((pattern.reach(), pattern.start(None))));
    let Ok(action) = serde_json::from_str::<Action>(&action) else { return };
    let alone = rules(&[&policy]);
    let decision = alone.judge(&action).decision();
    let strictest = action.effects.iter().map(|effect| alone.decide(effect, &action)).max();
    assert_eq!(decision, strictest.unwrap_or(Decision::Allow));
    let is_opaque = |effect: &Effect| matches!(effect, Effect::Opaque(_));
    assert!(decision != Decision::Allow || !action.effects.iter().any(is_opaque));
    let twice = rules(&[&policy, &policy]);
    assert_eq!(twice.judge(&action).decision(), decision);
    assert_eq!(twice.charges(&action), alone.charges(&action));

    // In a string of several lines, these edits would be edits of the string.
    if source.contains("'''") || source.contains("\"\"\"") || source.contains(['\r', '\u{feff}']) {
        return;
    }
    let ended = format!("{source}\n");
    let mut sections: Vec<_> = ended.split(SECTION).collect();
    sections[1..].reverse();
    let saved_on_windows = format!("\u{feff}{}", source.replace('\n', "\r\n"));
    let reordered = parse(&sections.join(SECTION)).ok();
    for same in [parse(&saved_on_windows).unwrap()].into_iter().chain(reordered) {
        assert_eq!(rules(&[&same]).judge(&action).decision(), decision);
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let actions = [
        r#""effects":[{"exec":["git","-C","a","push","--force",{"unknown":"$x"}]},{"net":"a.org:443/b"}]"#,
        r#""effects":[{"write":{"path":"/u/app/a/.env","written":"/u/b","tree":true}}],"common_dir":"/u/m/.git""#,
        r#""effects":[{"call":"pay/a"}],"args":{"amount":1.5e2,"to":{"land":"fr"},"sure":true}"#,
    ];
    let examples = include_str!("../../docs/policy.md").split("```toml").skip(1);
    let sources = examples
        .filter_map(|rest| rest.split("```").next())
        .chain([include_str!("../seeds/policy.toml")])
        .map(str::to_owned)
        .chain(STARTER_POLICY.split(SECTION).skip(1).map(|rule| format!("{SECTION}{rule}")));
    let seed = |source: &str, action| {
        format!("{source}\0{{\"tool\":\"\",\"workspace\":\"/u/app\",{action}}}").into_bytes()
    };
    sources.flat_map(|source| actions.map(|action| seed(&source, action))).collect()
}

pub fn parse(source: &str) -> Result<Arc<Policy>, PolicyError> {
    let links = [("/u/b".parse().unwrap(), "/u/app/a".parse().unwrap())].into();
    let places = Places { user_home: "/u".parse().ok(), links };
    Policy::parse(PolicyText { source: source.into(), places }).map(Arc::new)
}

/// The first is the default scope's, and the others are delegations'.
pub fn rules(policies: &[&Arc<Policy>]) -> Rules {
    let bound = |(number, policy): (u64, &&Arc<Policy>)| Bound {
        link: match number {
            0 => Link::Scope(Name::DEFAULT),
            _ => Link::Delegation(EntryId(number)),
        },
        entry: EntryId(number),
        owner: Name::OWNER,
        policy: Arc::clone(policy),
    };
    Rules { owner: Name::OWNER, bounds: (0..).zip(policies).map(bound).collect(), waivers: vec![] }
}
