//! Where a job's time goes: the changes of its pods, and the turning points in their logs.

use std::collections::BTreeMap;
use std::convert::Infallible;

use e2e::prelude::*;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

/// Parts of the messages of etcd's that are shown, beside all of the launcher's.
const OF_ETCD: [&str; 7] = [
    "peer became",
    "publish",
    "applied snapshot",
    "sending database snapshot",
    "received and saved database snapshot",
    "failed to resolve",
    "became leader",
];

type Entries = Vec<(Timestamp, String, String)>;

pub async fn show_if<T>(
    shows: bool,
    cluster: &Cluster,
    job: impl Future<Output = Result<T>>,
) -> Result<T> {
    if !shows {
        return job.await;
    }
    let (start, mut entries) = (Timestamp::now(), Entries::new());
    let outcome = tokio::select! {
        outcome = job => outcome?,
        never = follow(cluster, &mut entries) => match never {},
    };
    let end = Timestamp::now();
    for pod in 0..cluster.seen_pods().len() {
        let log = cluster.logs(pod).await?;
        let lines = log.lines().filter_map(turning_point);
        entries.extend(lines.map(|(at, text)| (at, cluster.pod_name(pod), text)));
    }
    entries.retain(|(at, ..)| (start..=end).contains(at));
    entries.sort();
    for (at, pod, text) in entries {
        let seconds = at.duration_since(start).as_secs_f64();
        println!("    {seconds:6.2} {pod} {text:.160}");
    }
    Ok(outcome)
}

async fn follow(cluster: &Cluster, entries: &mut Entries) -> Infallible {
    let stages = || -> BTreeMap<_, _> {
        let pods = cluster.seen_pods();
        pods.iter().map(|it| (it.name_any(), stage(it))).collect()
    };
    let mut before = stages();
    loop {
        tokio::time::sleep(Duration::from_millis(20)).await;
        let now = stages();
        let gone = before.keys().filter(|pod| !now.contains_key(*pod));
        let changed = now.iter().filter(|(pod, it)| before.get(*pod) != Some(it));
        for (pod, stage) in gone.map(|pod| (pod, &"gone")).chain(changed) {
            entries.push((Timestamp::now(), pod.clone(), format!("[pod] {stage}")));
        }
        before = now;
    }
}

fn stage(pod: &Pod) -> &'static str {
    let status = json!(pod.status);
    let container = &status["containerStatuses"][0];
    let stages = [
        (pod.metadata.deletion_timestamp.is_some(), "terminating"),
        (container["ready"] == true, "ready"),
        (container["started"] == true, "running"),
        (status["podIP"].is_string(), "has an address"),
        (status["hostIP"].is_string(), "on its node"),
    ];
    let reached = stages.into_iter().find(|(holds, _)| *holds);
    reached.map_or("created", |(_, stage)| stage)
}

fn turning_point(line: &str) -> Option<(Timestamp, String)> {
    let line: Value = serde_json::from_str(line).ok()?;
    if let Some(message) = line["msg"].as_str() {
        OF_ETCD.iter().find(|it| message.contains(*it))?;
        return Some((
            line["ts"].as_str()?.parse().ok()?,
            format!("[etcd] {message}"),
        ));
    }
    let words = ["message", "step", "peer", "cause"].map(|key| line[key].as_str());
    let text = words.into_iter().flatten().collect::<Vec<_>>().join(": ");
    Some((line["timestamp"].as_str()?.parse().ok()?, text))
}
