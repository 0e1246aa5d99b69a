//! Large fleets, floods of requests, and polls that crash.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::rig::{A_WHILE, JOB, NEVER, Rig, job};
use crate::fleet::{Consistency, LookupError};
use crate::flink::{ClusterName, JobId, Operation, Subject};

async fn locate(rig: Rig, consistency: Consistency) -> Result<ClusterName, LookupError> {
    // On a paused clock, the request would otherwise arrive in the instant of the last poll.
    sleep(Duration::from_millis(1)).await;
    let payer = rig.payer();
    rig.fleet.locate(job(), consistency, |_| true, &payer).await
}

/// The clusters `0` to `1999`, each polled at least once.
async fn large_fleet(poll_interval: &str) -> Rig {
    let names: Vec<_> = (0..2000).map(|number| number.to_string()).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let rig = Rig::with_clusters(&names, poll_interval).await;
    sleep(2 * A_WHILE).await;
    rig
}

#[tokio::test(start_paused = true)]
async fn a_script_that_repeats_a_miss_at_most_doubles_the_polls_of_2000_clusters() {
    const ROUNDS: usize = 3;
    let rig = large_fleet("10s").await;
    for consistency in [Consistency::Cached, Consistency::Fleet] {
        locate(rig, consistency).await.unwrap_err();
        rig.take_polls("7");
        let began = Instant::now();
        for _ in 0..ROUNDS {
            assert_eq!(locate(rig, consistency).await, Err(LookupError::NotFound));
        }
        assert!(began.elapsed() >= Duration::from_secs(28));
        // Its place in the interval may fall at both ends of this time.
        assert!(rig.take_polls("7") <= 2 * ROUNDS + 1);
    }
    rig.set_job("7", "RUNNING");
    assert!(locate(rig, Consistency::Cached).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn misses_in_a_large_fleet_delay_neither_a_cancel_nor_the_read_of_an_ended_job() {
    let rig = large_fleet(NEVER).await;
    locate(rig, Consistency::Cached).await.unwrap_err();
    let began = Instant::now();
    rig.set_job("7", "RUNNING");
    assert!(locate(rig, Consistency::Fleet).await.is_ok());
    rig.set_job("7", "CANCELED");
    assert!(locate(rig, Consistency::Fleet).await.is_ok());
    assert!(locate(rig, Consistency::Cached).await.is_ok());
    assert!(began.elapsed() < Duration::from_millis(100));
}

#[tokio::test(start_paused = true)]
async fn a_site_whose_turn_is_too_far_off_says_so_and_stays_up() {
    let site = large_fleet(NEVER).await;
    let hub = site.hub().await;
    locate(site, Consistency::Cached).await.unwrap_err();
    let began = Instant::now();
    let outcome = locate(hub, Consistency::Cached).await;
    assert_eq!(outcome, Err(LookupError::Busy));
    assert!(began.elapsed() < Duration::from_millis(100));

    let view = hub.fleet.view(|_| true, &hub.payer()).await.unwrap();
    assert!(!view.is_incomplete && !view.sites[0].is_down());
    assert!(view.entries.iter().all(|entry| entry.status().is_up()));
}

#[tokio::test(start_paused = true)]
async fn fifty_cancels_at_a_hub_share_a_search_and_the_site_stays_up() {
    let site = Rig::with_clusters(&["a"], NEVER).await;
    let ids = || (0..50).map(|number| format!("{number:032x}"));
    let jobs = ids().map(|id| json!({"jid": id, "state": "RUNNING"}));
    site.jobmanager("a", |it| it.jobs = jobs.collect());
    locate(site, Consistency::Fleet).await.unwrap_err();
    let hub = site.hub().await;
    site.jobmanager("a", |it| it.latency = Duration::from_millis(1400));
    site.take_exports();

    let payer = &hub.payer();
    let cancel = async |(millis, id): (u64, String)| {
        sleep(Duration::from_millis(millis)).await;
        let subject = Subject::Job(JobId::parse(&id).unwrap());
        let fleet = hub.fleet;
        fleet
            .locate(subject, Consistency::Fleet, |_| true, payer)
            .await
    };
    let outcomes = join_all((1..).zip(ids()).map(cancel)).await;
    assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
    // The first goes at once, and the others cannot rely on a call that began before they came.
    assert_eq!(site.take_exports(), 2);
    assert!(!hub.fleet.site_states()[0].is_down());
}

#[tokio::test(start_paused = true)]
async fn a_hub_does_not_blame_a_site_for_its_own_queue() {
    let site = Rig::with_clusters(&["a"], NEVER).await;
    let hub = site.hub().await;
    site.fill_queue();
    let outcome = locate(hub, Consistency::Fleet).await;
    assert_eq!(outcome, Err(LookupError::Busy));
    assert!(!hub.fleet.site_states()[0].is_down());
}

#[tokio::test(start_paused = true)]
async fn a_viewer_who_alternates_a_triggers_status_with_a_list_gets_a_poll_a_second() {
    let rig = Rig::with_clusters(&["a"], NEVER).await;
    rig.take_polls("a");
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(10) {
        let cluster = "a".parse().unwrap();
        rig.fleet.note_change(&cluster, Operation::TriggerStatus);
        let view = rig.fleet.view(|_| true, &rig.payer()).await.unwrap();
        assert!(view.entries[0].status().is_up());
        sleep(Duration::from_millis(1)).await;
    }
    assert!(rig.take_polls("a") <= 11);
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_cannot_be_read_may_be_the_job_that_is_asked_for() {
    let site = Rig::with_clusters(&["a"], NEVER).await;
    let hub = site.hub().await;
    let jobs = vec![json!({"jid": "0".repeat(32)}), json!({"jid": [JOB]})];
    site.jobmanager("a", |it| it.jobs = jobs);
    for rig in [site, hub] {
        let outcome = locate(rig, Consistency::Cached).await;
        assert!(matches!(outcome, Err(LookupError::Unlisted(_))));
        let view = rig.fleet.view(|_| true, &rig.payer()).await.unwrap();
        assert!(view.is_incomplete && view.entries[0].status().is_up());
    }
}

#[tokio::test(start_paused = true)]
async fn a_poll_that_panics_shows_as_down_and_is_restarted() {
    let site = Rig::with_clusters(&["a"], NEVER).await;
    let hub = site.hub().await;
    site.set_job("a", "RUNNING");
    for rig in [site, hub] {
        site.panic_once();
        locate(rig, Consistency::Fleet).await.unwrap_err();
        let view = rig.fleet.view(|_| true, &rig.payer()).await.unwrap();
        assert!(!view.entries[0].status().is_up());
        sleep(A_WHILE).await;
        assert!(locate(rig, Consistency::Fleet).await.is_ok());
        assert!(view.entries[0].status().is_up());
    }
}
