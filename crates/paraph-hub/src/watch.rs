//! Ends a run when what it rests on is revoked, frozen, expired or narrowed.

use paraph_core::{Effect, EntryId, Printable, Rules, Verdict};

use crate::grant::Permit;
use crate::launch::Setting;
use crate::run::Run;
use crate::survey::Survey;

pub(crate) struct Watch {
    /// As of the last look.
    rules: Rules,
    setting: Setting,
}

impl Watch {
    pub fn new(rules: &Rules, setting: Setting) -> Self {
        Self { rules: rules.clone(), setting }
    }

    /// Returns whether the kernel answered.
    pub fn look(&mut self, run: &Run) -> bool {
        match run.hub.client.standing(run.entry) {
            Ok(now) if sources(&now.rules) == sources(&self.rules) => {}
            Ok(now) => {
                if let Some(lost) = self.narrow(run, &now.rules) {
                    run.kill(format!("the rules have changed, and no longer give it {lost}"));
                }
                self.rules = now.rules;
            }
            Err(error) if error.is_denial() => run.kill(error.to_string()),
            Err(_) => return false,
        }
        true
    }

    /// Something that the run has, and that it would not be given now. Files that do not exist
    /// yet come under the new rules too.
    fn narrow(&self, run: &Run, now: &Rules) -> Option<String> {
        let (before, now) = (Permit::new(&self.rules, &run.action), Permit::new(now, &run.action));
        let hosts = run.egress.allowed().into_iter().map(Effect::Net);
        let mut effects = run.action.effects.iter().cloned().chain(hosts);
        let stricter = effects.find(|it| is_stricter(now.verdict(it), before.verdict(it)));
        if let Some(effect) = stricter.or(run.egress.follow(now.rules).map(Effect::Net)) {
            return Some(Printable(effect).to_string());
        }
        let sandbox = run.sandbox.as_ref()?;
        let survey = |permit: &Permit| Survey::of(&self.setting.terms(permit));
        // Its mounts are those of the rules that it started under.
        let (at_start, fresh) = (survey(&Permit::new(&run.rules, &run.action)), survey(&now));
        sandbox.guard(fresh.guard(&now, &at_start.view));
        (!fresh.view.includes(&at_start.view)).then(|| "all its files".into())
    }
}

fn is_stricter(now: Verdict, before: Verdict) -> bool {
    match (now, before) {
        (Verdict::Hold { needs, .. }, Verdict::Hold { needs: met, .. }) => {
            needs.iter().any(|need| met.iter().all(|met| met.waivable != need.waivable))
        }
        (now, before) => now.decision() > before.decision(),
    }
}

/// The entries that logged its policies and waivers.
fn sources(rules: &Rules) -> Vec<EntryId> {
    let waivers = rules.waivers.iter().map(|waiver| waiver.text.entry);
    rules.bounds.iter().map(|bound| bound.entry).chain(waivers).collect()
}
