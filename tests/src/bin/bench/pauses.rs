//! The longest pause in writes that an impatient client sees when the leader goes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::IpAddr;

use e2e::figures::{Figures, Goal};
use e2e::prelude::*;
use etcd_client::Client;
use tokio::time::{sleep, timeout};

use crate::subject::SETTLE;

const DEADLINE: Duration = Duration::from_millis(150);
const BETWEEN_WRITES: Duration = Duration::from_millis(5);

const KILLED: &str = "Longest pause in writes: the leader is killed";
const ROLLOUT: &str = "Longest pause in writes: a rollout";
const SHRINK: &str = "Longest pause in writes: a shrink removes the leader";

type Connections = RefCell<BTreeMap<(usize, IpAddr), Client>>;

pub async fn measure(test: &Test, figures: &mut Figures) -> Result<()> {
    let demo = test.ready_cluster(json!({})).await?;
    let rest = async || {
        sleep(SETTLE).await;
        Ok(())
    };
    during(&demo, "Longest pause in writes: at rest", rest(), figures).await?;

    let kill = async {
        let leader = demo.leader().await?;
        let term = call(demo.client(leader).await?.status()).await?.raft_term();
        demo.etcd(leader).await?.signal(Signal::KILL)?;
        wait("an election", async || {
            let now = call(demo.client(leader).await?.status()).await?;
            ensure!(
                now.raft_term() > term && now.leader() != 0,
                "there was none"
            );
            Ok(())
        })
        .await
    };
    during(&demo, KILLED, kill, figures).await?;

    let roll = async {
        demo.patch(json!({"config": {"snapshot-count": 20000}}))
            .await?;
        demo.ready().await.map(drop)
    };
    during(&demo, ROLLOUT, roll, figures).await?;

    demo.move_leader(2).await?;
    rest().await?;
    let shrink = async { demo.resize(2).await.map(drop) };
    during(&demo, SHRINK, shrink, figures).await
}

pub fn judge(figures: &Figures) {
    for (what, label) in [("rollout", ROLLOUT), ("shrink", SHRINK)] {
        let ratio = figures.ratio(label, KILLED);
        Goal::AtMost(0.25).judge(&format!("Pause in a {what} / leader killed"), ratio);
    }
}

async fn during(
    demo: &Cluster,
    label: &str,
    event: impl Future<Output = Result<()>>,
    figures: &mut Figures,
) -> Result<()> {
    let (connections, times) = (Connections::default(), RefCell::new(Vec::new()));
    let more_writes = async || {
        let goal = times.borrow().len() + 20;
        wait("writes", async || {
            ensure!(times.borrow().len() >= goal, "they have stopped");
            Ok(())
        })
        .await
    };
    let framed = async {
        more_writes().await?;
        event.await?;
        more_writes().await
    };
    tokio::select! {
        outcome = framed => outcome?,
        () = follow(demo, &connections) => {}
        () = write(&connections, &times) => {}
    }
    let times: Vec<Instant> = times.take();
    let longest = times.windows(2).map(|pair| pair[1] - pair[0]).max();
    let longest = longest.context("there were no writes")?;
    println!("  {label}: {longest:.0?}");
    figures.add(label, "ms", longest.as_secs_f64() * 1000.0);
    Ok(())
}

/// Keeps a connection with an open watch to each ready pod, as a client that balances would.
async fn follow(demo: &Cluster, connections: &Connections) {
    let mut watches = BTreeMap::new();
    loop {
        let serving = demo.serving();
        connections
            .borrow_mut()
            .retain(|pod, _| serving.contains(pod));
        for pod in serving {
            if !connections.borrow().contains_key(&pod)
                && let Ok(mut client) = demo.client_at(pod.0, pod.1).await
                && let Ok(watch) = call(client.watch("watched", None)).await
            {
                // It stays open after the pod turns unready, which is what slows etcd's own exit.
                watches.insert(pod, watch);
                connections.borrow_mut().insert(pod, client);
            }
        }
        sleep(Duration::from_millis(50)).await;
    }
}

async fn write(connections: &Connections, times: &RefCell<Vec<Instant>>) {
    for turn in 0_usize.. {
        let client = {
            let all = connections.borrow();
            all.values().nth(turn % all.len().max(1)).cloned()
        };
        if let Some(mut client) = client
            && let Ok(Ok(_)) = timeout(DEADLINE, client.put("pause", "x", None)).await
        {
            times.borrow_mut().push(Instant::now());
        }
        sleep(BETWEEN_WRITES).await;
    }
}
