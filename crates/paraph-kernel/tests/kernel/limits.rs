//! The limits on time that the docs state, a millisecond to either side.

use AnswerKind::{Allow, Done, Hold, Repeat};
use paraph_core::*;

use crate::assert_denied;
use crate::rig::*;

const DAY: u64 = 86_400;
const MOMENT: Duration = Duration(1);

fn pass_nearly(rig: &Rig, count: u64) {
    rig.clock.pass(Duration(seconds(count).0 - MOMENT.0));
}

#[test]
fn a_request_is_within_a_minute() {
    let rig = Rig::new();
    let heard = |offset: i64| {
        let time = Time(rig.now().0.strict_add_signed(offset));
        rig.submit(rig.agent.sign(&Body::Act(Act::new(command("ls"))), time, None)).is_ok()
    };
    assert_eq!([-60_001, -60_000, 60_000, 60_001].map(heard), [false, true, true, false]);
}

#[test]
fn a_hold_waits_ten_minutes_or_up_to_thirty_days() {
    for (timeout, count) in [("", 600), ("timeout = '30d'", 30 * DAY)] {
        let rig = Rig::new();
        rig.apply_policy(&format!("[[rule]]\nhold = ['exec:*']\n{timeout}"));
        let [timely, late] = ["a", "b"].map(|words| rig.hold(command(words)));
        pass_nearly(&rig, count);
        rig.approve(&rig.owner, timely).is(Done);
        rig.clock.pass(MOMENT);
        assert_denied!(rig.approve(&rig.owner, late), Denial::NotHeld { .. });
        assert_eq!([timely, late].map(|it| rig.stage(it)), [Stage::Granted, Stage::Expired]);
    }
}

#[test]
fn an_approved_action_starts_within_five_minutes() {
    let rig = Rig::new();
    let [timely, late] = ["git push a", "git push b"].map(|words| rig.hold(command(words)));
    rig.clock.pass(seconds(500));
    for hold in [timely, late] {
        rig.approve(&rig.owner, hold).is(Done);
    }
    pass_nearly(&rig, 300);
    assert_eq!(rig.act(&rig.agent, command("git push a")).is(Allow), timely);
    rig.clock.pass(MOMENT);
    assert_ne!(rig.hold(command("git push b")), late);
}

#[test]
fn an_outcome_is_reported_within_seven_days() {
    let rig = Rig::new();
    let [timely, late] = ["a", "b"].map(|words| rig.act(&rig.agent, command(words)).is(Allow));
    pass_nearly(&rig, 7 * DAY);
    rig.report(&rig.agent, timely).is(Done);
    rig.clock.pass(MOMENT);
    assert_denied!(rig.report(&rig.agent, late), Denial::NotRunning { .. });
    assert_eq!([timely, late].map(|it| rig.stage(it)), [Stage::Succeeded, Stage::Unknown]);
}

#[test]
fn an_idempotency_key_is_remembered_for_a_day_after_its_hold_ends() {
    for (words, first, hold) in [("ls", Allow, 0), ("git push", Hold, 600)] {
        let mut rig = Rig::new();
        let keyed = |rig: &Rig| {
            let act = Act { key: Some("a".into()), ..Act::new(command(words)) };
            rig.send(&rig.agent, Body::Act(act))
        };
        let entry = keyed(&rig).is(first);
        pass_nearly(&rig, hold + DAY);
        assert_eq!(keyed(&rig).is(Repeat), entry);
        rig.restart();
        assert_eq!(keyed(&rig).is(Repeat), entry);
        rig.clock.pass(MOMENT);
        assert_ne!(keyed(&rig).is(first), entry);
        rig.audit().unwrap();
    }
}
