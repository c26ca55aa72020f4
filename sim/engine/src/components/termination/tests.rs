use super::pacing::WEEK;
use super::*;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3_600);

fn at(offset: Duration) -> Time {
    Time::default() + offset
}

/// Loops with fixed periods and an optional one-off event, driven as the engine drives them.
struct Fixture {
    termination: Termination,
    pending: Vec<Schedule>,
    /// The times at which each loop fired.
    rounds: Vec<Vec<Time>>,
}

impl Fixture {
    fn new(pacing: Pacing, periods: &[Duration]) -> Self {
        let timers = periods.iter().zip(0..).map(|(&duration, site)| {
            let key = TimerKey { site, instance: 1 };
            Schedule::new(at(duration), Trigger::Timer { key, duration, kind: TimerKind::Plain })
        });
        let rounds = vec![Vec::new(); periods.len()];
        Self { termination: Termination::new(pacing, None), pending: timers.collect(), rounds }
    }

    fn run(&mut self, mut on_round: impl FnMut(&mut Termination, TimerKey, Time)) {
        loop {
            self.pending.sort_by_key(|event| event.at);
            let next = self.pending[0];
            match self.termination.decide(next, || self.pending.iter().copied()) {
                Decision::Stop => return,
                Decision::Postpone(time) => self.pending[0].at = time,
                Decision::Fire => {
                    self.pending.remove(0);
                    self.termination.record_event(next, next.at);
                    if let Trigger::Timer { key, duration, .. } = next.trigger {
                        self.rounds[key.site as usize].push(next.at);
                        self.pending.push(Schedule::new(next.at + duration, next.trigger));
                        on_round(&mut self.termination, key, next.at);
                    }
                    if self.termination.take_restore_request() {
                        let events = self.pending.iter_mut();
                        events.for_each(|event| self.termination.restore(event, next.at));
                    }
                }
            }
        }
    }
}

#[test]
fn loop_without_clock_reads_reaches_horizon_in_one_jump() {
    let mut fixture = Fixture::new(Pacing::default(), &[SECOND]);
    fixture.run(|_, _, _| {});
    let expected = [1, 2, 3, 4].map(|count| at(SECOND * count));
    assert_eq!(fixture.rounds[0], [&expected[..], &[at(SECOND + HORIZON)]].concat());
    assert_eq!(fixture.termination.into_report(0).observed_for, Some(HORIZON));
}

#[test]
fn jumps_grow_and_preserve_phase() {
    let mut fixture = Fixture::new(Pacing::default(), &[7 * SECOND]);
    fixture.run(|termination, _, _| termination.record_clock_read());
    let rounds = &fixture.rounds[0];
    assert!(rounds.len() < 50 && rounds[rounds.len() - 1] > at(HORIZON - HOUR));
    assert!(rounds.iter().all(|time| time.0 % 7_000_000 == 0));
    let first_week = rounds.windows(2).filter(|pair| pair[0] < at(WEEK));
    assert!(first_week.into_iter().all(|pair| pair[1].0 <= 2 * pair[0].0));
}

#[test]
fn slow_loop_gets_its_exact_rounds_beside_fast_loop() {
    let mut fixture = Fixture::new(Pacing::new(Precision::Low), &[SECOND, HOUR]);
    fixture.run(|_, _, _| {});
    let expected: Vec<_> = (1..=32).map(|count| at(HOUR * count)).collect();
    assert_eq!(fixture.rounds[1][..32], expected);
    assert!(fixture.rounds[0].len() < 400);
}

#[test]
fn jump_stops_before_one_off_event() {
    let mut fixture = Fixture::new(Pacing::default(), &[SECOND]);
    fixture.pending.push(Schedule::new(at(HOUR + SECOND / 2), Trigger::OneOff));
    fixture.run(|_, _, _| {});
    assert_eq!(fixture.rounds[0][4..7], [0, 1, 2].map(|count| at(HOUR + SECOND * count)));
}

#[test]
fn writer_fires_within_its_period_before_each_reader_round() {
    let mut fixture = Fixture::new(Pacing::default(), &[5 * SECOND, SECOND, 61 * SECOND]);
    fixture.run(|termination, key, _| {
        termination.record_clock_read();
        termination.record_repeated_call(key, 0, 0, key.site == 0);
    });
    for time in fixture.rounds[1..].concat().into_iter().filter(|time| *time > at(5 * SECOND)) {
        let heartbeat = fixture.rounds[0].iter().rfind(|heartbeat| **heartbeat <= time).unwrap();
        assert!(time - *heartbeat <= 5 * SECOND, "stale at {time:?}");
    }
    assert!(fixture.rounds[0].len() < 500);
}

#[test]
fn change_after_jump_is_suspect_until_window_makes_it_exact() {
    let run_with = |windows| {
        let mut fixture = Fixture::new(Pacing { windows, ..Pacing::default() }, &[SECOND]);
        let mut changed_at = None;
        fixture.run(|termination, _, now| {
            termination.record_clock_read();
            if now >= at(HOUR) && changed_at.is_none() {
                changed_at = Some(now);
                termination.record_change(now);
            }
        });
        (changed_at.unwrap(), fixture.termination.into_report(0))
    };
    let (late, report) = run_with(Vec::new());
    let SuspectJump { start, changed_at, .. } = report.suspects[0];
    assert!(start < at(HOUR) && late > at(HOUR) && changed_at == late);
    let (exact, report) = run_with(vec![Window { start, end: late, max_jump: Duration::ZERO }]);
    assert_eq!((exact, report.suspects.len(), report.has_change_in_window), (at(HOUR), 0, true));
}

#[test]
fn limited_jumps_report_the_duration_that_was_observed() {
    for (has_checked_horizon, observes_first_day, expected) in
        [(false, false, WEEK), (true, true, 25 * HOUR), (true, false, 18 * HOUR)]
    {
        let pacing = Pacing {
            max_jump: Some(10 * SECOND),
            has_checked_horizon,
            observes_first_day,
            ..Pacing::new(Precision::Full)
        };
        let mut fixture = Fixture::new(pacing, &[5 * SECOND]);
        fixture.run(|termination, _, _| termination.record_clock_read());
        let observed_for = fixture.termination.into_report(0).observed_for.unwrap();
        assert!((expected..expected + HOUR).contains(&observed_for), "{observed_for:?}");
    }
}

#[test]
fn reference_gives_listed_loop_its_exact_rounds_and_then_one_in_each_minute() {
    for period in [2, 10, 15, 30, 59, 60].map(Duration::from_secs) {
        let pacing = Pacing { assumes_clock_reads: true, ..Pacing::new(Precision::Full) };
        let mut termination = Termination::new(pacing, None);
        let (mut now, mut deadline, mut rounds) = (Time::default(), at(period), Vec::new());
        while now < at(DAY_AND_MARGIN) {
            // The second timer is a server's, which any jump may pass.
            let timers = [(deadline, period), (now + SECOND / 10, Duration::ZERO)];
            let timers = timers.map(|(deadline, duration)| ListedTimer {
                deadline,
                duration,
                is_session: false,
            });
            termination.listed_timers = Some(timers.into());
            now = match termination.decide_external_jump(now, at(HORIZON), std::iter::empty()) {
                Decision::Fire => deadline.min(timers[1].deadline),
                Decision::Postpone(end) => end,
                Decision::Stop => panic!("{period:?}: stopped at {now:?}"),
            };
            termination.record_external_timer(now);
            if deadline <= now {
                rounds.push(now);
                deadline = now + period;
            }
        }
        assert_eq!(rounds[1_023], at(period * 1_024));
        let mut minutes = Vec::from_iter(rounds.iter().map(|time| time.0 / 60_000_000));
        minutes.dedup();
        assert!(minutes.is_sorted_by(|a, b| *b == a + 1), "{period:?} skips a minute");
    }
}
