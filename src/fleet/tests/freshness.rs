//! What a request finds, how long it waits and which clusters it has polled, at a gateway and
//! through a hub.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use self::Ask::*;
use self::Step::*;
use super::rig::{A_WHILE, NEVER, Rig, job};
use crate::fleet::{Consistency, LookupError};
use crate::flink::{ClusterName, Operation};

/// What has happened before the request. The fleet has the clusters `a` and `b`.
#[derive(Clone, Copy, Debug)]
enum Step {
    /// The job starts there, and the gateway is not told.
    Runs(&'static str),
    Ends(&'static str),
    /// Its polls take this many milliseconds from now on.
    Takes(&'static str, u64),
    Refuses(&'static str),
    Recovers(&'static str),
    /// Every cluster is polled, and some time passes.
    Polled,
    /// The gateway has passed this on to the cluster.
    Sent(&'static str, Operation),
    Asked(Ask),
}

#[derive(Clone, Copy, Debug)]
enum Ask {
    Read,
    Savepoint,
    Cancel,
    List,
}

const HANGS: u64 = 60_000;

/// The steps, the request, and then its outcome, its wait, and the polls of `a` and of `b`.
type Row = (&'static [Step], Ask, &'static str);

#[rustfmt::skip]
const READS: &[Row] = &[
    (&[Runs("a"), Polled], Read, "a, 0.0 s, 0+0 polls"),
    (&[Runs("a")], Read, "a, 0.0 s, 1+1 polls"),
    (&[], Read, "nowhere, 0.0 s, 1+1 polls"),
    (&[Asked(Read), Runs("b")], Read, "b, 1.0 s, 1+1 polls"),
    (&[Ends("a"), Polled], Read, "a, 0.0 s, 1+1 polls"),
    (&[Ends("a"), Polled, Runs("b")], Read, "b, 0.0 s, 1+1 polls"),
    (&[Ends("a"), Takes("b", HANGS), Polled, Polled], Read, "a, 0.0 s, 1+1 polls"),
    (&[Ends("a"), Runs("b"), Polled], Read, "b, 0.0 s, 0+0 polls"),
    (&[Runs("a"), Runs("b"), Polled], Read, "a or b, 0.0 s, 1+1 polls"),
    (&[Ends("a"), Polled, Runs("b"), Sent("b", Operation::RunJar)], Read, "b, 0.0 s, 0+1 polls"),
    (&[Runs("a"), Polled, Sent("b", Operation::Cancel)], Read, "a, 0.0 s, 0+0 polls"),
    (&[Runs("a"), Polled, Takes("b", 900), Sent("b", Operation::RunJar)], Read, "a, 0.2 s, 0+1 polls"),
    (&[Runs("a"), Polled, Refuses("a"), Polled], Read, "a, 0.0 s, 0+0 polls"),
    (&[Refuses("b")], Read, "maybe on b, 0.0 s, 1+1 polls"),
    (&[Takes("b", HANGS)], Read, "maybe on b, 3.0 s, 1+1 polls"),
];

#[rustfmt::skip]
const CHANGES: &[Row] = &[
    (&[Runs("a"), Polled], Savepoint, "a, 0.0 s, 1+0 polls"),
    (&[Runs("a"), Polled, Ends("a"), Runs("b")], Savepoint, "b, 0.0 s, 1+1 polls"),
    (&[Runs("a"), Polled], Cancel, "a, 0.0 s, 1+1 polls"),
    (&[Runs("a"), Polled, Asked(Cancel)], Cancel, "a, 0.0 s, 1+1 polls"),
    (&[Runs("a"), Polled, Runs("b")], Cancel, "a or b, 0.0 s, 1+1 polls"),
    (&[Asked(Cancel), Runs("b")], Cancel, "b, 1.0 s, 1+1 polls"),
    (&[Asked(Read), Runs("b")], Cancel, "b, 0.0 s, 1+1 polls"),
    (&[Ends("a"), Polled], Cancel, "a, 0.0 s, 1+1 polls"),
    (&[Ends("a"), Polled, Refuses("b")], Cancel, "maybe on b, 0.0 s, 1+1 polls"),
    (&[Runs("a"), Polled, Takes("b", 1500)], Cancel, "a, 1.5 s, 1+1 polls"),
    (&[Runs("a"), Polled, Takes("b", HANGS)], Cancel, "a, 3.0 s, 1+1 polls"),
    (&[Runs("a"), Takes("b", HANGS), Polled, Polled], Cancel, "a, 0.0 s, 1+1 polls"),
    (&[Refuses("b"), Polled, Recovers("b"), Runs("b")], Cancel, "b, 0.0 s, 1+1 polls"),
];

#[rustfmt::skip]
const LISTS: &[Row] = &[
    (&[Runs("a")], List, "0 jobs, 0 down, 0.0 s, 0+0 polls"),
    (&[Runs("a"), Sent("a", Operation::RunJar)], List, "1 jobs, 0 down, 0.0 s, 1+0 polls"),
    (&[Sent("a", Operation::Cancel), Asked(List)], List, "0 jobs, 0 down, 0.0 s, 0+0 polls"),
    (&[Sent("a", Operation::RunJar), Polled, Runs("a")], List, "1 jobs, 0 down, 0.0 s, 1+0 polls"),
    (&[Sent("a", Operation::Stop), Asked(List), Sent("a", Operation::Stop)], List, "0 jobs, 0 down, 0.1 s, 1+0 polls"),
    (&[Sent("a", Operation::Stop), Asked(List), Sent("a", Operation::TriggerStatus)], List, "0 jobs, 0 down, 1.0 s, 1+0 polls"),
    (&[Takes("a", 1500), Sent("a", Operation::Cancel)], List, "0 jobs, 0 down, 1.5 s, 1+0 polls"),
    (&[Takes("a", HANGS), Sent("a", Operation::Cancel)], List, "0 jobs, 1 down, 3.0 s, 1+0 polls"),
];

/// With their poll interval. A hub does not know how long a site's polls take, and has no `off`.
#[rustfmt::skip]
const NOT_THROUGH_A_HUB: &[(&str, Row)] = &[
    (NEVER, (&[Takes("a", 2500), Polled, Sent("a", Operation::Cancel)], List, "0 jobs, 1 down, 0.0 s, 1+0 polls")),
    ("off", (&[Runs("a")], List, "1 jobs, 0 down, 0.0 s, 1+1 polls")),
    ("off", (&[Asked(List), Runs("a")], List, "0 jobs, 0 down, 0.0 s, 0+0 polls")),
    ("off", (&[Runs("a"), Polled], Read, "a, 0.0 s, 1+1 polls")),
];

async fn ask(rig: Rig, ask: Ask) -> String {
    let payer = rig.payer();
    let consistency = match ask {
        Read => Consistency::Cached,
        Savepoint => Consistency::Holders,
        Cancel => Consistency::Fleet,
        List => {
            let view = rig.fleet.view(|_| true, &payer).await.unwrap();
            let statuses = || view.entries.iter().map(|entry| entry.status());
            let jobs: usize = statuses().map(|status| status.jobs.len()).sum();
            let down = statuses().filter(|status| !status.is_up()).count();
            return format!("{jobs} jobs, {down} down");
        }
    };
    let names = |clusters: &[ClusterName]| {
        let names: Vec<_> = clusters.iter().map(|name| &name.as_str()[..1]).collect();
        names.join(" or ")
    };
    match rig.fleet.locate(job(), consistency, |_| true, &payer).await {
        Ok(cluster) => names(&[cluster]),
        Err(LookupError::NotFound) => "nowhere".into(),
        Err(LookupError::Ambiguous(clusters)) => names(&clusters),
        Err(LookupError::Unlisted(clusters)) => format!("maybe on {}", names(&clusters)),
        Err(other) => format!("{other:?}"),
    }
}

async fn play(steps: &[Step], request: Ask, interval: &str, through_a_hub: bool) -> String {
    let site = Rig::with_clusters(&["a", "b"], interval).await;
    let rig = if through_a_hub {
        site.hub().await
    } else {
        site
    };
    for step in steps {
        match *step {
            Runs(cluster) => rig.set_job(cluster, "RUNNING"),
            Ends(cluster) => rig.set_job(cluster, "CANCELED"),
            Takes(cluster, millis) => {
                rig.jobmanager(cluster, |it| it.latency = Duration::from_millis(millis));
            }
            Refuses(cluster) => rig.jobmanager(cluster, |it| it.refuses = true),
            Recovers(cluster) => rig.jobmanager(cluster, |it| it.refuses = false),
            Polled => {
                ask(rig, Cancel).await;
                sleep(8 * A_WHILE).await;
            }
            Sent(cluster, operation) => {
                site.fleet.note_change(&cluster.parse().unwrap(), operation);
                let at_hub = format!("{cluster}.eu").parse().unwrap();
                rig.fleet.note_change(&at_hub, operation);
            }
            Asked(request) => drop(ask(rig, request).await),
        }
        // On a paused clock, two steps would otherwise happen at the same instant.
        sleep(Duration::from_millis(1)).await;
    }
    rig.take_polls("a");
    rig.take_polls("b");
    let began = Instant::now();
    let outcome = ask(rig, request).await;
    let waited = (began.elapsed().as_millis() + 25) / 100;
    sleep(Duration::from_millis(50)).await;
    format!(
        "{outcome}, {:.1} s, {}+{} polls",
        waited as f64 / 10.0,
        rig.take_polls("a"),
        rig.take_polls("b")
    )
}

/// Plays every row, so that one failure shows all that a change has moved.
async fn check(rows: impl IntoIterator<Item = (&str, Row)>, through_a_hub: bool) {
    let mut wrong = Vec::new();
    for (interval, (steps, request, expected)) in rows {
        let got = play(steps, request, interval, through_a_hub).await;
        if got != expected {
            wrong.push(format!("{steps:?}, {request:?}: {got}, not {expected}"));
        }
    }
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}

fn common_rows() -> impl Iterator<Item = (&'static str, Row)> {
    let rows = READS.iter().chain(CHANGES).chain(LISTS);
    rows.map(|row| (NEVER, *row))
}

#[tokio::test(start_paused = true)]
async fn at_a_gateway() {
    check(common_rows(), false).await;
    check(NOT_THROUGH_A_HUB.iter().copied(), false).await;
}

#[tokio::test(start_paused = true)]
async fn through_a_hub() {
    check(common_rows(), true).await;
}
