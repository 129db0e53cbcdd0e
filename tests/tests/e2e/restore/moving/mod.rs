//! Taking in the data of another, running etcd, by the recipes of docs/moving-in.md.

mod checks;
mod faults;

use std::net::TcpListener;

use e2e::go_client::GoClient;
use e2e::plain::PASSWORD;
use e2e::prelude::*;
use etcd_client::{Client, Permission, PutOptions};

use super::*;
use crate::plugin::Plugin;

fn without_tls() -> Value {
    json!({"tls": {"client": {"mode": "Disabled"}}})
}

/// Adds the user `app`, turns auth on, and puts root's password where a move reads it.
async fn turn_auth_on(test: &Test, mut client: Client) -> Result<()> {
    for (user, password) in [("root", PASSWORD), ("app", "app's")] {
        call(client.user_add(user, password, None)).await?;
        call(client.role_add(user)).await?;
        call(client.user_grant_role(user, user)).await?;
    }
    call(client.role_grant_permission("app", Permission::read_write("app"))).await?;
    call(client.auth_enable()).await?;
    test.secret("old-login", json!({"password": PASSWORD}))
        .await
}

async fn refuses_writes(source: &mut Client) -> Result<()> {
    let refusal = call(source.put("late", "", None)).await.err();
    let refusal = format!("{:#}", refusal.context("the source takes writes")?);
    ensure!(refusal.contains("corrupt cluster"), "{refusal}");
    Ok(())
}

/// The source refuses writes, and at its last revision the cluster has the same keys, each with its
/// revisions and its lease.
async fn has_moved(mut source: Client, to: &Cluster) -> Result<()> {
    refuses_writes(&mut source).await?;
    let all = || GetOptions::new().with_all_keys();
    let theirs = call(source.get("", Some(all()))).await?;
    let last = theirs.header().context("no header")?.revision();
    let ours = call(
        to.any_client()
            .await?
            .get("", Some(all().with_revision(last))),
    )
    .await?;
    let [theirs, ours] = [theirs, ours].map(|it| format!("{:?}", it.kvs()));
    ensure!(
        theirs.contains("mod_revision") && theirs == ours,
        "{theirs}\nis not\n{ours}"
    );
    Ok(())
}

async fn hold_a_lease(client: &mut Client) -> Result<i64> {
    let lease = call(client.lease_grant(3600, None)).await?.id();
    call(client.put("held", "", Some(PutOptions::new().with_lease(lease)))).await?;
    Ok(lease)
}

async fn has_lease(cluster: &Cluster, lease: i64) -> Result<()> {
    let left = call(cluster.any_client().await?.lease_time_to_live(lease, None)).await?;
    ensure!(left.granted_ttl() == 3600 && left.ttl() > 0, "{left:?}");
    Ok(())
}

#[test]
#[ignore = "long: make test-long"]
fn alone_the_clients_of_bitnamis_chart_carry_on_through_its_service() {
    e2e::exclusive(async |test| {
        let demo = test.create(without_tls()).await?;
        let (old, plugin) = (
            test.as_bitnami(lab::DEFAULT_ETCD, |_| {}).await?,
            Plugin::new(test)?,
        );
        let lease = hold_a_lease(&mut old.any_client().await?).await?;
        turn_auth_on(test, old.any_client().await?).await?;
        demo.ready().await?;
        let [old, demo] = [old, demo].map(|it| it.with_login("root", PASSWORD));
        let (client, writer) = (GoClient::start(&old).await?, old.writer().await?);

        let line = "move-in demo --from http://old:2379 --secret old-login --service old --yes";
        let told = plugin
            .ok(line, &["auth on", "Helm or Argo CD", "stays fenced"])
            .await?;
        let record = writer.stop();
        demo.ready().await?;
        let report = client.finish().await?;
        let reads = report
            .incidents
            .iter()
            .filter(|it| it.kind == "get" && it.error.is_some());
        println!(
            "{told}\n{report}; a pause of {:.1} s; {:?}",
            report.pause(),
            reads.clone().collect::<Vec<_>>()
        );
        ensure!(report.losses.is_empty(), "{:?}", report.losses);
        ensure!(report.failed() > 0, "no write met the fence");
        // Each of 24 clients connects anew, and may first meet another pod that is going.
        ensure!(reads.count() <= 2 * 24, "reads failed");
        ensure!(missing(&demo, &record).await? == 0, "writes are lost");
        let source = wait("the source to be back", async || {
            let mut client = old.client(0).await?;
            call(client.get("any", None)).await.map(|_| client)
        });
        let mut source = source.await?;
        has_moved(source.clone(), &demo).await?;
        has_lease(&demo, lease).await?;
        let version = async |client: &mut Client| {
            anyhow::Ok(call(client.get("load/0", None)).await?.kvs()[0].version())
        };
        let here = version(&mut demo.any_client().await?).await?;
        ensure!(
            here > version(&mut source).await?,
            "the clients have not come"
        );
        let mut app = demo.clone().with_login("app", "app's").client(1).await?;
        call(app.put("app", "", None)).await?;
        ensure!(call(app.put("other", "", None)).await.is_err());

        let undo = told.lines().find(|it| it.contains("patch service"));
        plugin
            .shell(undo.context("no way back")?)
            .await?
            .expect(0, &["patched"])?;
        old.exec(0, &["etcdctl", "alarm", "disarm"]).await?;
        call(source.put("late", "", None)).await.map(drop)
    });
}

#[test]
#[ignore = "long: make test-long"]
fn the_oldest_and_the_newest_move_by_their_pods_names() {
    e2e::shared(async |test| {
        let [oldest, middle, newest] = lab::ETCD_VERSIONS;
        let plugin = Plugin::new(test)?;
        for (from, to) in [(oldest, middle), (newest, newest)] {
            let demo = test
                .create(json!({"clusterSize": 1, "version": to}))
                .await?;
            let old = test.as_bitnami(from, |_| {}).await?;
            let writer = old.writer().await?;
            demo.ready().await?;
            let names = [0, 1, 2].map(|it| format!("http://old-{it}.old-members:2379"));
            let line = format!("move-in demo --yes --from {}", names.join(","));
            plugin
                .ok(&line, &[from, "until you point them here"])
                .await?;
            ensure!(
                missing(&demo, &writer.stop()).await? == 0,
                "writes are lost"
            );
            has_moved(old.client(0).await?, &demo).await?;
            write_some(&demo).await?;
            plugin.ok(&line, &["not begun again"]).await?;
            // After going back, the same command is a new move.
            old.exec(0, &["etcdctl", "alarm", "disarm"]).await?;
            call(old.client(0).await?.put("went back", "", None)).await?;
            plugin.ok(&line, &["Revisions here may go BACK"]).await?;
            has_moved(old.client(0).await?, &demo).await?;
            for kinds in ["etcdclusters,etcdrestores", "statefulsets", "pvc"] {
                test.kubectl(&["delete", kinds, "--all", "--cascade=foreground"])
                    .await?;
            }
        }
        Ok(())
    });
}

#[test]
fn etcd_3_4_outside_kubernetes_is_copied_and_then_moved() {
    e2e::shared(async |test| {
        let spec = json!({"clusterSize": 1, "version": lab::ETCD_VERSIONS[0]});
        let (demo, plugin) = (test.create(spec).await?, Plugin::new(test)?);
        let free = || TcpListener::bind("10.77.0.1:0")?.local_addr();
        let (address, peer, directory) = (free()?, free()?, tempfile::tempdir()?);
        let _etcd = tokio::process::Command::new(lab::file("scripts/tools"))
            .args(["etcd", "--log-level=error", "--logger=zap"])
            .args(["listen", "advertise"].map(|it| format!("--{it}-client-urls=http://{address}")))
            .arg(format!("--listen-peer-urls=http://{peer}"))
            .current_dir(&directory)
            .kill_on_drop(true)
            .spawn()?;
        let target = || transport::Target {
            address,
            name: "old".into(),
            tls: None,
        };
        let mut source = wait("etcd 3.4", async || {
            let mut client = e2e::connect(target(), None).await?;
            call(client.put("first", "1", None)).await.map(|_| client)
        })
        .await?;
        let lease = hold_a_lease(&mut source).await?;
        turn_auth_on(test, source).await?;
        let mut source = e2e::connect(target(), Some(("root".into(), PASSWORD.into()))).await?;
        demo.ready().await?;

        let line = format!("move-in demo --yes --from http://{address} --secret old-login");
        plugin
            .ok(&format!("{line} --copy"), &["etcd 3.4.", "only read"])
            .await?;
        ensure!(plugin.value("first").await? == "1");
        call(source.put("second", "2", None)).await?;
        demo.ready().await?;
        plugin.ok(&line, &["stays fenced"]).await?;
        has_moved(source, &demo).await?;
        has_lease(&demo, lease).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn one_cluster_moves_to_another_with_tls_and_from_there_during_a_rollout() {
    e2e::shared(async |test| {
        let (old, plugin) = (
            test.create_named("old", without_tls()).await?,
            Plugin::new(test)?,
        );
        let demo = test.ready_cluster(json!({})).await?;
        old.ready().await?;
        let lease = hold_a_lease(&mut old.any_client().await?).await?;
        let writer = old.writer().await?;
        plugin
            .ok("move-in demo --yes --from http://old:2379", &[])
            .await?;
        let fenced = old.wait_status_says(&["move"]).await?;
        println!("{}", fenced.text());
        old.delete_pod(1).await?;
        holds(
            Duration::from_secs(20),
            "no steward lifts the fence",
            async || refuses_writes(&mut old.client(0).await?).await,
        )
        .await?;
        ensure!(
            missing(&demo, &writer.stop()).await? == 0,
            "writes are lost"
        );
        has_moved(old.client(0).await?, &demo).await?;

        old.delete().await?;
        let third = test.create_named("third", json!({})).await?;
        third.ready().await?;
        let writer = demo.writer().await?;
        for cluster in [&demo, &third] {
            cluster
                .patch(json!({"config": {"snapshot-count": "9000"}}))
                .await?;
        }
        let line = "move-in third --yes --from https://demo:2379 --secret demo-client";
        plugin.ok(line, &[]).await?;
        third.ready().await?;
        ensure!(
            missing(&third, &writer.stop()).await? == 0,
            "writes are lost"
        );
        wait("the source", async || {
            has_moved(demo.client(0).await?, &third).await
        })
        .await?;
        has_lease(&third, lease).await
    });
}
