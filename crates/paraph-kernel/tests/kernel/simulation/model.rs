//! What the kernel should answer, worked out from the manual with none of the kernel's code.

use std::collections::{BTreeMap, BTreeSet};

use paraph_core::AnswerKind::{self, *};

/// The first identities, by their place. Those after them are agents.
pub const OWNER: usize = 0;
pub const HUMANS: usize = 3;
pub const HUB: usize = 3;

const ENERGY: usize = 0;
const SECOND: u64 = 1000;
const GRANT_LIFE: u64 = 300 * SECOND;
/// In energy and in dollars.
type Cost = [u64; 2];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    List,
    /// Some delegations deny it.
    Identify,
    /// The owner must approve it.
    Push,
    /// Any two humans must.
    Deploy,
    Shred,
    Pay(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Job {
    pub work: Work,
    pub on_hub: bool,
}

#[derive(Clone, Debug)]
pub enum Step {
    Act {
        job: Job,
        key: Option<u8>,
    },
    Answer {
        hold: u64,
        approves: bool,
        names_it: bool,
    },
    Redeem {
        grant: u64,
        job: Job,
    },
    Report {
        entry: u64,
    },
    /// To the identity at `to`, which nothing has been given yet.
    Delegate {
        to: usize,
        terms: Terms,
    },
    Revoke {
        holder: usize,
    },
    SetFrozen {
        target: usize,
        frozen: bool,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub until: Option<u64>,
    pub depth: usize,
    pub limits: [Option<u64>; 2],
    pub denies_identify: bool,
}

/// An identity, with the one delegation that it holds. The owner's terms are the scope's.
#[derive(Clone, Default)]
pub struct Member {
    pub frozen: bool,
    pub issuer: Option<usize>,
    pub entry: u64,
    pub terms: Terms,
    pub revoked: bool,
    pub spent: Cost,
    pub reserved: Cost,
}

#[derive(Clone)]
pub struct Open {
    pub requester: usize,
    pub job: Job,
    approvals: BTreeSet<usize>,
    pub granted: bool,
    until: u64,
}

#[derive(Clone, Copy)]
struct Keyed {
    job: Job,
    entry: u64,
    denied: bool,
    until: u64,
}

#[derive(Clone, Default)]
pub struct Model {
    pub size: u64,
    pub now: u64,
    pub members: BTreeMap<usize, Member>,
    pub open: BTreeMap<u64, Open>,
    /// Redeemed grants with no outcome: who may report each, and until when.
    pub running: BTreeMap<u64, (usize, u64)>,
    keys: BTreeMap<(usize, u8), Keyed>,
}

impl Job {
    fn cost(self) -> Cost {
        [25, if let Work::Pay(dollars) = self.work { dollars } else { 0 }]
    }

    /// Who may approve it, how many must, and for how long it waits.
    fn need(self) -> Option<(std::ops::Range<usize>, usize, u64)> {
        match self.work {
            Work::Push => Some((OWNER..OWNER + 1, 1, 600 * SECOND)),
            Work::Deploy => Some((OWNER..HUMANS, 2, 3600 * SECOND)),
            _ => None,
        }
    }
}

impl Model {
    /// Ends the holds and grants that are due. Each is an entry, and costs a fifth of its energy.
    pub fn pass_to(&mut self, now: u64) {
        self.now = now;
        self.end(|_, open| open.until <= now);
    }

    /// The kind of answer, and the entry that it names.
    pub fn take(&mut self, who: usize, step: &Step) -> (AnswerKind, u64) {
        let entry = self.size;
        let answer = match *step {
            _ if self.members[&who].frozen => None,
            Step::Act { job, key } => match self.act(who, job, key) {
                Err(earlier) => return earlier,
                Ok(answer) => answer,
            },
            Step::Answer { hold, approves, names_it } => {
                names_it.then(|| self.answer(who, hold, approves)).flatten().map(|()| (Done, entry))
            }
            Step::Redeem { grant, job } => self.redeem(who, grant, job),
            Step::Report { entry: action } => {
                let may =
                    self.running.get(&action).is_some_and(|it| it.0 == who && self.now < it.1);
                may.then(|| self.running.remove(&action)).map(|_| (Done, entry))
            }
            Step::Delegate { to, ref terms } => {
                let may = self.has_authority(who) && terms.depth < self.members[&who].terms.depth;
                let new =
                    Member { issuer: Some(who), entry, terms: terms.clone(), ..Member::default() };
                may.then(|| self.members.insert(to, new)).map(|_| (Done, entry))
            }
            Step::Revoke { holder } => {
                let may = self.chain(holder).contains(&who) && !self.members[&holder].revoked;
                may.then(|| self.member(holder).revoked = true).map(|()| (Done, entry))
            }
            Step::SetFrozen { target, frozen } => {
                // The first agent was enrolled by the owner, and the others by their issuers.
                let sponsors = frozen && self.members[&target].issuer == Some(who);
                let may = (who == OWNER || sponsors) && target != OWNER;
                let changes = may && self.members[&target].frozen != frozen;
                changes.then(|| self.member(target).frozen = frozen).map(|()| (Done, entry))
            }
        };
        self.size += 1;
        if answer.is_some() && matches!(step, Step::Revoke { .. } | Step::SetFrozen { .. }) {
            self.end(|model, open| !model.stands(open));
        }
        answer.unwrap_or((Deny, entry))
    }

    /// `Err` is an answer that adds no entry, and `None` a denial.
    fn act(
        &mut self,
        who: usize,
        job: Job,
        key: Option<u8>,
    ) -> Result<Option<(AnswerKind, u64)>, (AnswerKind, u64)> {
        let used = key.and_then(|key| self.keys.get(&(who, key)).copied());
        let (used, is_permitted) =
            (used.filter(|used| used.until > self.now), self.permits(who, job));
        match used {
            Some(_) if who != OWNER && self.members[&who].issuer.is_none() => return Ok(None),
            Some(used) if used.job != job => return Ok(None),
            Some(used) if is_permitted && !self.open.contains_key(&used.entry) => {
                return Err((Repeat, used.entry));
            }
            Some(used) if !is_permitted && used.denied => return Err((Repeat, used.entry)),
            _ => {}
        }
        let is_same =
            |open: &Open| open.requester == who && open.job == job && job.need().is_some();
        let same = self.open.iter().find(|(_, open)| is_same(open)).map(|(entry, _)| *entry);
        let answer = match used.map(|used| used.entry).or(same) {
            _ if !is_permitted => None,
            Some(entry) if !self.open[&entry].granted => return Err((Hold, entry)),
            Some(entry) if job.on_hub => return Err((Granted, entry)),
            Some(entry) => self.redeem(who, entry, job),
            None => self.grant_or_hold(who, job),
        };
        if let Some(key) = key.filter(|_| used.is_none()) {
            let (kind, entry) = answer.unwrap_or((Deny, self.size));
            let from = if kind == Hold { self.open[&entry].until } else { self.now };
            let keyed = Keyed { job, entry, denied: kind == Deny, until: from + 86_400 * SECOND };
            self.keys.insert((who, key), keyed);
        }
        Ok(answer)
    }

    fn grant_or_hold(&mut self, who: usize, job: Job) -> Option<(AnswerKind, u64)> {
        let (chain, cost, entry) = (self.chain(who), job.cost(), self.size);
        let can_pay = |link: &Member, unit: usize| {
            let taken = link.spent[unit] + link.reserved[unit] + cost[unit];
            cost[unit] == 0 || link.terms.limits[unit].is_none_or(|limit| taken <= limit)
        };
        chain
            .iter()
            .all(|link| (0..2).all(|unit| can_pay(&self.members[link], unit)))
            .then_some(())?;
        if job.need().is_none() && !job.on_hub {
            return Some(self.start(who, who, entry, job));
        }
        let until = self.deadline(who, job.need().map_or(GRANT_LIFE, |(.., wait)| wait));
        let granted = job.need().is_none();
        self.book(who, |link, unit| link.reserved[unit] += cost[unit]);
        self.open.insert(
            entry,
            Open { requester: who, job, approvals: BTreeSet::new(), granted, until },
        );
        Some((if granted { Granted } else { Hold }, entry))
    }

    fn answer(&mut self, who: usize, hold: u64, approves: bool) -> Option<()> {
        let mut open = self.open.get(&hold)?.clone();
        (open.job.need()?.0.contains(&who) && who != open.requester).then_some(())?;
        if !approves {
            self.abandon(hold);
            return Some(());
        }
        (!open.granted && self.stands(&open) && open.approvals.insert(who)).then_some(())?;
        if self.is_approved(&open) {
            (open.granted, open.until) = (true, self.deadline(open.requester, GRANT_LIFE));
        }
        self.open.insert(hold, open).map(drop)
    }

    fn redeem(&mut self, who: usize, grant: u64, job: Job) -> Option<(AnswerKind, u64)> {
        let open = self.open.get(&grant)?;
        let executor = if open.job.on_hub { HUB } else { open.requester };
        (who == executor && job == open.job && open.granted && self.stands(open)).then_some(())?;
        let requester = self.release(grant);
        Some(self.start(who, requester, grant, job))
    }

    fn start(&mut self, who: usize, requester: usize, entry: u64, job: Job) -> (AnswerKind, u64) {
        self.book(requester, |link, unit| link.spent[unit] += job.cost()[unit]);
        self.running.insert(entry, (who, self.now + 7 * 86_400 * SECOND));
        (Allow, entry)
    }

    fn end(&mut self, is_over: impl Fn(&Self, &Open) -> bool) {
        let over = self.open.iter().filter(|(_, open)| is_over(self, open));
        for entry in over.map(|(entry, _)| *entry).collect::<Vec<_>>() {
            self.abandon(entry);
            self.size += 1;
        }
    }

    fn abandon(&mut self, entry: u64) {
        let requester = self.release(entry);
        self.book(requester, |link, unit| link.spent[unit] += if unit == ENERGY { 5 } else { 0 });
    }

    fn release(&mut self, entry: u64) -> usize {
        let Open { requester, job, .. } = self.open.remove(&entry).unwrap();
        self.book(requester, |link, unit| link.reserved[unit] -= job.cost()[unit]);
        requester
    }

    fn book(&mut self, who: usize, change: impl Fn(&mut Member, usize)) {
        for link in self.chain(who) {
            (0..2).for_each(|unit| change(self.member(link), unit));
        }
    }

    fn deadline(&self, who: usize, wait: u64) -> u64 {
        let ends = self.chain(who).into_iter().filter_map(|link| self.members[&link].terms.until);
        ends.fold(self.now + wait, u64::min)
    }

    fn permits(&self, who: usize, job: Job) -> bool {
        let is_narrowed =
            self.chain(who).iter().any(|link| self.members[link].terms.denies_identify);
        self.has_authority(who)
            && !(job.on_hub && self.members[&HUB].frozen)
            && job.work != Work::Shred
            && !(job.work == Work::Identify && is_narrowed)
    }

    fn stands(&self, open: &Open) -> bool {
        self.permits(open.requester, open.job) && (!open.granted || self.is_approved(open))
    }

    fn is_approved(&self, open: &Open) -> bool {
        let standing = open.approvals.iter().filter(|by| !self.members[by].frozen).count();
        open.job.need().is_none_or(|(_, quorum, _)| standing >= quorum)
    }

    pub fn has_authority(&self, who: usize) -> bool {
        let is_sound = |link: &Member| {
            !link.frozen && !link.revoked && link.terms.until.is_none_or(|until| self.now < until)
        };
        let chain = self.chain(who);
        chain.last() == Some(&OWNER) && chain.iter().all(|link| is_sound(&self.members[link]))
    }

    /// From an identity up to the owner.
    fn chain(&self, who: usize) -> Vec<usize> {
        std::iter::successors(Some(who), |who| self.members[who].issuer).collect()
    }

    fn member(&mut self, who: usize) -> &mut Member {
        self.members.get_mut(&who).unwrap()
    }
}
