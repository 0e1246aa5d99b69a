//! Plays a job's life to the rules, at the pace of the real polls and checks.

use std::borrow::Cow;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::problem::ProblemKind::{self, *};
use super::{Check, Checkpointing, Detail, Owners, Report, Tracker, Verdict};
use crate::flink::wire::Job;

/// In seconds, as are all times here.
const START: i64 = 1_000_000;

#[derive(Clone)]
struct Life {
    /// `None` is a batch job.
    interval: Option<i64>,
    timeout: i64,
    /// The state, and that of its one task.
    phase: fn(i64) -> (&'static str, &'static str),
    /// Whether the checkpoint at this time completes; `None` if none is made.
    checkpoint: fn(i64) -> Option<bool>,
    failures: Vec<i64>,
}

const HEALTHY: Life = Life {
    interval: Some(10),
    timeout: 600,
    phase: |_| ("RUNNING", "running"),
    checkpoint: |_| Some(true),
    failures: vec![],
};

fn parse<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_str(&value.to_string()).unwrap()
}

fn report(tracker: &Tracker, job: &Job) -> Report<'static> {
    let summary = tracker.summary(job, Detail::Brief);
    Report::of(job, summary.map(Cow::Owned), true)
}

fn at(time: i64) -> i64 {
    (START + time) * 1000
}

impl Life {
    fn job(&self, now: i64) -> Job {
        let (state, task) = (self.phase)(now);
        let changed = |time: &i64| {
            self.failures.contains(time) || (self.phase)(*time).0 != (self.phase)(time - 1).0
        };
        parse(json!({
            "jid": "0".repeat(32), "state": state, "start-time": at(0), "duration": now * 1000,
            "last-modification": at((1..=now).rev().find(changed).unwrap_or(0)),
            "tasks": {"total": 1, task: 1},
        }))
    }

    fn checkpoints(&self, now: i64) -> Value {
        let times = (1..=now)
            .rev()
            .filter(|time| time % self.interval.unwrap() == 0);
        let made = times.filter_map(|time| Some((at(time), (self.checkpoint)(time)?)));
        let latest = |good: bool| {
            made.clone()
                .find(|(_, is_good)| *is_good == good)
                .map(|(time, _)| time)
        };
        let attempt = |(time, is_good): (i64, bool)| {
            let status = if is_good { "COMPLETED" } else { "FAILED" };
            json!({"trigger_timestamp": time, "end_to_end_duration": 1, "status": status})
        };
        let failure = |time| json!({"failure_timestamp": time, "failure_message": "declined"});
        json!({"history": made.clone().take(10).map(attempt).collect::<Value>(), "latest": {
            "completed": latest(true).map(|time| json!({"id": time, "latest_ack_timestamp": time})),
            "failed": latest(false).map(failure),
        }})
    }

    /// Watches it from `from` to `to`. Gives each change of its problems with the time, and the
    /// number of requests.
    async fn watch(&self, from: i64, to: i64) -> (Vec<(i64, Vec<ProblemKind>)>, usize) {
        let tracker = Tracker::default();
        let mut changes = vec![(0, Vec::<ProblemKind>::new())];
        let mut requests = 0;
        for now in (from..to).step_by(10) {
            let job = self.job(now);
            tracker.follow(std::slice::from_ref(&job), Owners::default(), at(now));
            while let Some((run, check)) = tracker.take_due() {
                requests += 1;
                let past = self.failures.iter().rev().filter(|time| **time <= now);
                tracker.update(run, |facts| match (check, self.interval) {
                    (Check::CheckpointConfig, None) => facts.checkpointing = Checkpointing::Batch,
                    (Check::CheckpointConfig, Some(interval)) => {
                        let interval = interval.saturating_mul(1000);
                        let config = json!({"interval": interval, "timeout": self.timeout * 1000});
                        facts.note_checkpoint_config(parse(config));
                    }
                    (Check::Checkpoints, _) => {
                        facts.judge_checkpoints(parse(self.checkpoints(now)), at(now))
                    }
                    (Check::Exceptions, _) => {
                        let entry = |time: &i64| json!({"timestamp": at(*time)});
                        let entries: Value = past.take(16).map(entry).collect();
                        facts.judge_exceptions(parse(json!({"entries": entries})));
                    }
                    (Check::Restarts, _) => facts.note_restarts(past.count() as u32, at(now)),
                    (Check::JobType, _) => facts.note_type(None),
                });
            }
            let report = report(&tracker, &job);
            assert!(report.verdict != Verdict::Unknown || now < 30, "at {now}");
            let problems: Vec<ProblemKind> = report.problems().collect();
            if changes.last().unwrap().1 != problems {
                changes.push((now, problems));
            }
            tokio::time::advance(Duration::from_secs(10)).await;
        }
        (changes.split_off(1), requests)
    }

    /// It is named once and cleared once, each within its times.
    async fn assert_sick(&self, problem: ProblemKind, named: [i64; 2], cleared: [i64; 2]) {
        let (changes, _) = self.watch(5, cleared[1] + 600).await;
        let [(first, problems), (last, none)] = &changes[..] else {
            panic!("{changes:?}")
        };
        assert!(*problems == [problem] && none.is_empty(), "{changes:?}");
        assert!(
            (named[0]..=named[1]).contains(first) && (cleared[0]..=cleared[1]).contains(last),
            "{changes:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_loop_stays_named_whatever_its_pace() {
    let every = |gap: i64, until: i64| Life {
        failures: (gap..=until).step_by(gap as usize).collect(),
        ..HEALTHY
    };
    every(5, 900)
        .assert_sick(RestartLoop, [15, 70], [950, 1000])
        .await;
    every(400, 4000)
        .assert_sick(RestartLoop, [1200, 1240], [4900, 4940])
        .await;
    // Flink's default pauses, which grow by half up to a minute.
    let failures = vec![
        5, 11, 18, 25, 34, 44, 57, 73, 95, 126, 169, 232, 297, 368, 428,
    ];
    Life {
        failures,
        ..HEALTHY
    }
    .assert_sick(RestartLoop, [18, 90], [600, 750])
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_gateway_that_starts_later_agrees_at_once() {
    let crashing = Life {
        failures: (5..2000).step_by(5).collect(),
        ..HEALTHY
    };
    let stalled = Life {
        checkpoint: |_| Some(false),
        ..HEALTHY
    };
    assert_eq!(
        crashing.watch(1000, 1010).await.0,
        [(1000, vec![RestartLoop])]
    );
    assert_eq!(
        stalled.watch(1000, 1010).await.0,
        [(1000, vec![CheckpointsStalled])]
    );
}

#[tokio::test(start_paused = true)]
async fn checkpoints_that_fail_or_never_end_are_named_until_one_completes() {
    let failing = Life {
        checkpoint: |time| Some(!(300..900).contains(&time)),
        ..HEALTHY
    };
    failing
        .assert_sick(CheckpointsStalled, [330, 420], [900, 940])
        .await;
    let hanging = Life {
        checkpoint: |time| (time >= 1500 || time % 600 == 0).then_some(time >= 1500),
        ..HEALTHY
    };
    hanging
        .assert_sick(CheckpointsStalled, [620, 690], [1500, 1540])
        .await;
}

#[tokio::test(start_paused = true)]
async fn tasks_that_get_no_slots_are_named_until_they_run_steadily() {
    let phase = |time: i64| {
        (
            "RUNNING",
            if time < 400 || (420..500).contains(&time) {
                "scheduled"
            } else {
                "running"
            },
        )
    };
    let life = Life {
        phase,
        checkpoint: |time| (time > 500).then_some(true),
        ..HEALTHY
    };
    life.assert_sick(TasksNotRunning, [90, 100], [530, 545])
        .await;
}

#[tokio::test(start_paused = true)]
async fn ordinary_lives_raise_nothing_and_cost_about_one_request_a_minute() {
    let lives = [
        HEALTHY,
        Life {
            interval: Some(i64::MAX),
            ..HEALTHY
        },
        Life {
            interval: Some(1200),
            ..HEALTHY
        },
        Life {
            interval: None,
            phase: |_| ("RUNNING", "created"),
            ..HEALTHY
        },
        Life {
            failures: vec![100, 101, 101, 1500, 1600],
            ..HEALTHY
        },
        Life {
            checkpoint: |time| Some(time % 30 == 0),
            ..HEALTHY
        },
        // It waits a minute for its TaskManager, and restores its state for ten.
        Life {
            phase: |time| {
                (
                    "RUNNING",
                    if time < 60 {
                        "scheduled"
                    } else if time < 660 {
                        "initializing"
                    } else {
                        "running"
                    },
                )
            },
            checkpoint: |time| (time > 660).then_some(true),
            timeout: 30,
            ..HEALTHY
        },
        // It is rescaled once while it restores its state.
        Life {
            phase: |time| match time {
                200..215 => ("RESTARTING", "created"),
                ..500 => ("RUNNING", "initializing"),
                _ => ("RUNNING", "running"),
            },
            checkpoint: |time| (time > 500).then_some(true),
            ..HEALTHY
        },
        // It is rescaled every five minutes.
        Life {
            phase: |time| {
                if time % 300 > 260 {
                    ("RESTARTING", "created")
                } else {
                    ("RUNNING", "running")
                }
            },
            checkpoint: |time| (time % 300 <= 260).then_some(time % 300 != 260),
            ..HEALTHY
        },
    ];
    for (number, life) in lives.iter().enumerate() {
        let (changes, requests) = life.watch(5, 3600).await;
        assert!(
            changes.is_empty() && requests <= if number == 0 { 65 } else { 125 },
            "{number}: {changes:?} {requests}"
        );
    }
}

#[test]
fn a_failure_stays_dealt_with_when_the_rerun_has_finished() {
    let now = super::unix_millis();
    let run = |id: &str, state: &str, start: i64| -> Job {
        parse(
            json!({"jid": id.repeat(32), "name": "nightly", "state": state,
                   "start-time": start, "end-time": start + 10}),
        )
    };
    let tracker = Tracker::default();
    let jobs = [
        run("1", "FAILED", now - 100),
        run("2", "FINISHED", now - 50),
    ];
    for (listed, expected) in [(1, vec![Failed]), (2, vec![])] {
        tracker.follow(&jobs[..listed], Owners::default(), now);
        assert_eq!(
            report(&tracker, &jobs[0]).problems().collect::<Vec<_>>(),
            expected
        );
    }
}

#[test]
fn empty_statistics_forget_no_checkpoint_and_unreadable_ones_make_a_job_unknown() {
    let mut facts = super::facts::Facts::default();
    facts.judge_poll(&HEALTHY.job(100), at(100), 0);
    facts.note_checkpoint_config(parse(json!({"interval": 10_000, "timeout": 600_000})));
    facts.judge_exceptions(parse(json!({"entries": []})));
    [100, 0]
        .into_iter()
        .for_each(|time| facts.judge_checkpoints(parse(HEALTHY.checkpoints(time)), at(100)));
    assert_eq!((facts.last_progress(), facts.is_known()), (at(100), true));
    (0..2).for_each(|_| facts.note_unreadable_checkpoints());
    assert!(!facts.is_known());
}

#[test]
fn a_long_trace_keeps_its_root_cause() {
    let frames = "\n\tat some.Class.method(Class.java:1)".repeat(100);
    let stacktrace =
        format!("JobException: Recovery is suppressed{frames}\nCaused by: no currency{frames}");
    let exception: crate::flink::job_details::Exception =
        parse(json!({"timestamp": 1, "stacktrace": stacktrace}));
    assert_eq!(
        (
            &*exception.message(),
            exception.stacktrace.chars().count() <= 3000
        ),
        ("no currency", true)
    );
}

#[test]
fn a_read_that_flinks_cache_may_have_served_is_not_an_ended_jobs_last() {
    let wants_a_read = |read_after: i64| {
        let mut facts = super::facts::Facts::default();
        facts.judge_poll(
            &Life {
                phase: |_| ("FINISHED", "finished"),
                ..HEALTHY
            }
            .job(100),
            at(100),
            0,
        );
        facts.is_of_interest = true;
        facts.checkpoints_read = Some(at(read_after));
        facts
            .due_checks(tokio::time::Instant::now())
            .any(|(_, check)| check == Check::Checkpoints)
    };
    assert_eq!([1, 4].map(wants_a_read), [true, false]);
}

#[test]
fn a_job_that_is_first_seen_before_it_has_tasks_is_not_sick() {
    for state in ["INITIALIZING", "CREATED"] {
        let job = json!({"jid": "0".repeat(32), "state": state, "start-time": at(0),
                         "duration": 300, "last-modification": 0});
        let job = parse(job);
        let mut facts = super::facts::Facts::default();
        facts.note_checkpoint_config(parse(json!({"interval": 10_000, "timeout": 600_000})));
        facts.judge_poll(&job, at(0), 0);
        assert!(!facts.problems.has(TasksNotRunning), "{state}");
    }
}
