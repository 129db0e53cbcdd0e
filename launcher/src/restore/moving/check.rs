//! What can be found out before the source is touched.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use api::SourceFacts;
use backup::Inspector;
use futures::TryStreamExt;
use membership::alarms::{Alarm, Call};
use membership::{Version, fence};

use super::{FRESH, PATIENCE, read};
use crate::archive::endpoint::Endpoint;
use crate::archive::source::{Search, Source};
use crate::etcd::api::{list_alarms, set_alarm, within};
use crate::etcd::proto;
use crate::restore::seed::{Seed, SeedOptions};
use crate::restore::{LOG_BYTES, SPARE_BYTES, check_quota};

const NEEDS_ROOT: &str =
    "a move needs a user with the role root, by its password or its certificate";
/// The snapshot is sent, written twice and read by etcd. Then come the switch and an election.
const PASSES: f64 = 4.0;
const SWITCH: Duration = Duration::from_millis(2000);

pub async fn find(search: &Search<'_>) -> Result<Source> {
    search.find(&[]).await.map_err(|error| {
        let is_about_auth = ["user name is empty", "permission denied"]
            .iter()
            .any(|words| error.to_string().contains(words));
        error.context(match is_about_auth {
            true => NEEDS_ROOT,
            false => "the source cannot be used",
        })
    })
}

pub async fn run(
    search: &Search<'_>,
    seed: &SeedOptions,
    fence: Option<&str>,
    measure: bool,
) -> Result<String> {
    let seed = (Seed::wait_for(seed).await).context("this cluster does not answer")?;
    let source = find(search).await?;
    fits(&source, &seed, fence).await?;
    if fence.is_some() {
        let mut quickest = Duration::MAX;
        for _ in 0..5 {
            let begun = Instant::now();
            read(&source)
                .await
                .with_context(|| format!("the source; {NEEDS_ROOT}"))?;
            quickest = quickest.min(begun.elapsed());
        }
        ensure!(
            quickest < FRESH,
            "the source takes {quickest:.1?} to say whether a fence stands, and a move allows {FRESH:?}; \
             stop its writers, and copy it instead"
        );
    }
    let begun = Instant::now();
    let (mut snapshot, mut inspector) = (Box::pin(source.snapshot(PATIENCE)), Inspector::default());
    let refused = || format!("the source gives no snapshot; {NEEDS_ROOT}");
    while let Some(chunk) = snapshot.try_next().await.with_context(refused)? {
        if !measure {
            break;
        }
        inspector.update(&chunk);
    }
    drop(snapshot);
    if measure {
        inspector.finish().context("the source's snapshot")?;
    }
    let pause = measure.then(|| (begun.elapsed().mul_f64(PASSES) + SWITCH).as_secs_f64());

    let channel = || source.session.channel.clone();
    let members = within(PATIENCE, proto::linearizable_members(channel()))
        .await?
        .members;
    // A fence can make the source's pods unready, and so empty its Service.
    let advertised = members.iter().flat_map(|it| &it.client_urls);
    let own = (advertised.filter_map(|url| url.parse::<Endpoint>().ok()))
        .filter(|it| it.tls == source.endpoint.tls && !search.endpoints.contains(it));
    let tried = own.take(32).map(|url| async move {
        let found = tokio::time::timeout(Duration::from_secs(2), search.probe(&url)).await;
        (found.ok()?.ok()?.cluster == source.cluster).then_some(url)
    });
    let reached = futures::future::join_all(tried).await.into_iter().flatten();
    let mut endpoints = Vec::from_iter(reached.map(|it| it.to_string()));
    endpoints.sort();
    endpoints.dedup();
    let peers = members
        .iter()
        .filter_map(|it| it.peer_urls.first()?.parse::<Endpoint>().ok());
    let auth = within(PATIENCE, proto::auth_enabled(channel())).await;
    Ok(serde_json::to_string(&SourceFacts {
        cluster_id: source.cluster.to_string(),
        version: source.version.clone(),
        database_bytes: source.database_bytes,
        auth: auth.unwrap_or(source.session.has_logged_in()),
        endpoints: endpoints.into_iter().take(12).collect(),
        peers: peers.take(12).map(|it| it.host).collect(),
        pause_seconds: pause,
    })?)
}

/// Whether this seed can take this source's data now.
pub async fn fits(source: &Source, seed: &Seed, fence: Option<&str>) -> Result<()> {
    let (details, bytes) = (&seed.report.details, source.database_bytes);
    let pin = seed.report.pod.roster.as_ref().and_then(|it| it.cluster_id);
    ensure!(
        pin != Some(source.cluster),
        "{} leads to this cluster itself",
        source.endpoint
    );
    let theirs: Version = source.version.parse().context("the source's version")?;
    ensure!(
        theirs >= Version::new(3, 4, 0),
        "the source runs etcd {theirs}; upgrade it to 3.4 first"
    );
    if let Some(ours) = details.etcd_version {
        backup::check_versions(Some(theirs.minor_only()), ours)
            .context("this cluster needs another version")?;
    }
    if let Some(store) = details.store.filter(|it| it.quota > 0) {
        // A copy loses its history if that makes it fit, so only the seed can tell.
        if fence.is_some() {
            check_quota(bytes, store.quota)
                .context("compact and defragment the source, or make room")?;
        }
        let needed = 2 * bytes + LOG_BYTES + SPARE_BYTES;
        ensure!(
            store.disk_free >= needed,
            "this cluster's volumes have {} MiB free, and the source's {} MiB need {}; raise storage.size",
            store.disk_free >> 20,
            bytes >> 20,
            needed >> 20
        );
    }
    let Some(request) = fence else {
        return Ok(());
    };
    let client = &source.session.client;
    fence::may_raise(&list_alarms(client).await?, request)?;
    // Disarming one that does not stand takes the same right as raising it.
    let never_raised = Call::Disarm(Alarm::fence(request, 0));
    (set_alarm(client, never_raised).await)
        .with_context(|| format!("the source cannot be fenced; {NEEDS_ROOT}"))
}
