//! What the launchers cost while nothing happens but probes and the controller's polls.

use e2e::Process;
use e2e::figures::{Figures, Goal};
use e2e::prelude::*;

/// The longest period of a launcher's loops.
const WINDOW: Duration = Duration::from_secs(60);
const ROLES: [&str; 2] = ["Steward", "Follower"];

pub async fn measure(cluster: &Cluster, figures: &mut Figures) -> Result<()> {
    let leader = cluster.leader().await?;
    let mut pods = Vec::new();
    for pod in 0..3 {
        let processes = [cluster.launcher(pod).await?, cluster.etcd(pod).await?];
        let role = ROLES[usize::from(pod != leader)];
        pods.push((role, processes, cpu_times(processes)?));
    }
    tokio::time::sleep(WINDOW).await;
    for (role, processes, before) in pods {
        let now = cpu_times(processes)?;
        let [launcher, etcd] = [0, 1].map(|it| (now[it] - before[it]).div_duration_f64(WINDOW));
        let resident = processes[0].resident_kib()? as f64 / 1024.0;
        let private = processes[0].kib("RssAnon")? as f64 / 1024.0;
        for (what, unit, value) in [
            ("resident memory", "MiB", resident),
            ("of that, not the binary's", "MiB", private),
            ("the launcher's CPU", "ms/s", launcher * 1000.0),
            ("etcd's CPU", "ms/s", etcd * 1000.0),
        ] {
            figures.add(&label(role, what), unit, value);
        }
    }
    ensure!(cluster.leader().await? == leader, "the leader has changed");
    Ok(())
}

fn cpu_times([launcher, etcd]: [Process; 2]) -> Result<[Duration; 2]> {
    Ok([launcher.cpu_time()?, etcd.cpu_time()?])
}

fn label(role: &str, what: &str) -> String {
    format!("{role} at rest: {what}")
}

pub fn judge(figures: &Figures) {
    for role in ROLES {
        let memory = label(role, "resident memory");
        Goal::AtMost(10.0).judge(&memory, figures.median(&memory));
        let [launcher, etcd] = ["the launcher's CPU", "etcd's CPU"].map(|it| label(role, it));
        Goal::AtMost(0.1).judge(
            &format!("{launcher} / etcd's"),
            figures.ratio(&launcher, &etcd),
        );
    }
}
