//! Certificates and CAs that age, are replaced or get lost.

use super::*;
use crate::support::load::record_writes;

async fn wait_expired(credentials: &Credentials) -> Result<()> {
    wait("the certificate to expire", async || {
        ensure!(
            !credentials.is_accepted_by(credentials.ca_pem()),
            "it is still valid"
        );
        Ok(())
    })
    .await
}

async fn delete_secrets(demo: &Cluster, names: &[&str]) -> Result<()> {
    for name in names {
        demo.api::<Secret>()
            .delete(name, &Default::default())
            .await?;
    }
    Ok(())
}

/// Waits until every member takes the current peer certificate and no longer `old`.
async fn wait_peers_moved_on(demo: &Cluster, old: &Credentials) -> Result<()> {
    wait(
        "every member to move on to the new peer certificate",
        async || {
            let new = members_credentials(demo, "peer").await?;
            for ordinal in 0..demo.status().await?.replicas {
                knock(demo, ordinal, PEER_PORT, &new).await?;
                is_refused(demo, ordinal, PEER_PORT, old).await?;
            }
            Ok(())
        },
    )
    .await?;
    demo.ready().await.map(drop)
}

#[test]
fn short_lived_certificates_renew_with_no_restart() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let (writer, pods, etcd) = (
            demo.writer().await?,
            pod_uids(&demo).await?,
            demo.etcd(0).await?,
        );
        let long_lived = members_credentials(&demo, "peer").await?.cert_digest();
        demo.patch(json!({"tls": {"certificateLifetime": "30s"}}))
            .await?;
        let expiry = demo.ready().await?.tls["nextExpiry"].clone();
        let first = members_credentials(&demo, "peer").await?;
        ensure!(
            first.cert_digest() != long_lived,
            "the new lifetime was not applied"
        );
        wait_expired(&first).await?;

        let (peer, client) = (
            members_credentials(&demo, "peer").await?,
            Mounted::secret(&demo, "demo-client").await?,
        );
        for ordinal in 0..3 {
            knock(&demo, ordinal, PEER_PORT, &peer).await?;
            knock(&demo, ordinal, CLIENT_PORT, &client.credentials()?).await?;
        }
        is_refused(&demo, 0, PEER_PORT, &first).await?;
        ensure!(
            demo.ready().await?.tls["nextExpiry"].as_str() > expiry.as_str(),
            "status kept the old expiry"
        );
        ensure!(
            pod_uids(&demo).await? == pods && etcd.is_alive(),
            "something restarted"
        );
        demo.verify(writer).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_cluster_wakes_under_its_old_ca_after_its_certificates_expired() {
    e2e::shared(async |test| {
        let demo = test
            .ready_cluster(json!({"clusterSize": 2, "tls": {"certificateLifetime": "20s"}}))
            .await?;
        let record = record_writes(&demo, 5).await?;
        let before = members_credentials(&demo, "peer").await?;
        demo.delete().await?;
        wait_expired(&before).await?;
        demo.create(json!({"clusterSize": 2})).await?;
        demo.ready().await?;
        ensure!(
            members_credentials(&demo, "peer").await?.ca_digest() == before.ca_digest(),
            "the CA was not kept"
        );
        demo.verify_record(&record).await
    });
}

/// Three mishaps share one outage, because no other test can run during it.
#[test]
#[ignore = "long: make test-long"]
fn alone_running_clusters_recover_from_expiry_and_lost_secrets_when_the_controller_returns() {
    e2e::exclusive(async |test| {
        let mut clusters = Vec::new();
        for (name, tls) in [
            ("lost", json!({})),
            ("leaves", json!({"certificateLifetime": "20s"})),
            ("cas", json!({"caLifetime": "40s"})),
        ] {
            let spec = json!({"clusterSize": 2, "tls": tls, "auth": {"enabled": true}});
            let cluster = test.create_named(name, spec).await?;
            cluster.ready().await?;
            let before = (cluster.members().await?, record_writes(&cluster, 5).await?);
            clusters.push((cluster, before));
        }
        test.stop_controller().await?;
        let mut old = Vec::new();
        for (cluster, _) in &clusters {
            old.push(members_credentials(cluster, "peer").await?);
            cluster
                .patch(json!({"tls": {"caLifetime": null, "certificateLifetime": null}}))
                .await?;
        }
        delete_secrets(&clusters[0].0, &["lost-ca", "lost-members", "lost-client"]).await?;
        wait_expired(&old[1]).await?;
        wait("every CA to expire", async || {
            for pem in x509_parser::pem::Pem::iter_from_buffer(old[2].ca_pem()) {
                ensure!(
                    !pem?.parse_x509()?.validity().is_valid(),
                    "one is still valid"
                );
            }
            Ok(())
        })
        .await?;

        test.start_controller().await?;
        for ((cluster, (members, record)), old) in clusters.iter().zip(&old) {
            wait_peers_moved_on(cluster, old).await?;
            ensure!(
                cluster.members().await? == *members,
                "the members of {} changed",
                cluster.name
            );
            cluster.verify_record(record).await?;
        }
        Ok(())
    });
}

#[test]
#[ignore = "long: make test-long"]
fn the_cas_are_replaced_under_load_with_a_member_down_for_a_while() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let (writer, members) = (demo.writer().await?, demo.members().await?);
        let old_client = Mounted::secret(&demo, "demo-client").await?.credentials()?;
        let old_peer = members_credentials(&demo, "peer").await?;

        demo.move_leader(0).await?;
        let others = [demo.ip(0).await?, demo.ip(1).await?];
        test.filter(&isolation(demo.ip(2).await?, &others)).await?;
        demo.wait_pod_ready(2, false).await?;
        demo.patch(json!({"tls": {"caRevision": 1}})).await?;
        wait_stage(&demo, Some("TrustingBoth")).await?;
        let both = members_credentials(&demo, "peer").await?;
        ensure!(
            both.ca_digest() != old_peer.ca_digest(),
            "the bundle has no new CA"
        );
        ensure!(
            both.cert_digest() == old_peer.cert_digest(),
            "reissued before the members trusted the new CA"
        );
        writer.wait_for_writes(20).await?;
        test.unblock().await?;

        wait_stage(&demo, Some("Overlap")).await?;
        let new_peer = members_credentials(&demo, "peer").await?;
        ensure!(!new_peer.is_accepted_by(old_peer.ca_pem()), "not reissued");
        // Only a member that presents its new certificate is refused by one who has the old CA alone.
        wait("the new certificates to be mounted", async || {
            is_refused(&demo, 0, PEER_PORT, &old_peer).await
        })
        .await?;
        knock(&demo, 0, CLIENT_PORT, &old_client)
            .await
            .context("a client with old files, in the overlap")?;

        let during_overlap = pod_uids(&demo).await?;
        demo.patch(json!({"tls": {"caOverlap": "0s"}})).await?;
        wait_stage(&demo, None).await?;
        wait("the last restart", async || {
            ensure!(
                pod_uids(&demo).await?.is_disjoint(&during_overlap),
                "some pod has the old CA loaded"
            );
            Ok(())
        })
        .await?;
        wait_peers_moved_on(&demo, &old_peer).await?;
        is_refused(&demo, 0, CLIENT_PORT, &old_client).await?;
        ensure!(demo.members().await? == members, "the members changed");
        demo.verify(writer).await
    });
}

/// Cuts a pod off from its peers and from the controller, but not from its kubelet.
fn isolation(pod: IpAddr, peers: &[IpAddr]) -> String {
    let ip = if pod.is_ipv4() { "ip" } else { "ip6" };
    let refuse = "meta l4proto tcp reject with tcp reset";
    let outbound = peers
        .iter()
        .map(|peer| format!("{ip} saddr {pod} {ip} daddr {peer} {refuse}\n"));
    outbound
        .chain([format!(
            "{ip} daddr {pod} tcp dport {{ 2380, 2383 }} {refuse}"
        )])
        .collect()
}

#[test]
#[ignore = "long: make test-long"]
fn deleted_secrets_return_and_lost_ca_keys_become_a_rotation() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({})).await?;
        let (writer, pods) = (demo.writer().await?, pod_uids(&demo).await?);
        let secrets = demo.api::<Secret>();
        for name in ["demo-client", "demo-members"] {
            let before = secrets.get(name).await?;
            delete_secrets(&demo, &[name]).await?;
            let after = wait("the Secret to return", async || {
                Ok(secrets.get(name).await?)
            })
            .await?;
            ensure!(
                after.uid() != before.uid() && after.data == before.data,
                "{name} is not as it was"
            );
        }
        test.kubectl(&["delete", "configmap", "demo-ca"]).await?;
        wait("the ConfigMap to return", async || {
            test.kubectl(&["get", "configmap", "demo-ca"]).await
        })
        .await?;
        demo.ready().await?;
        ensure!(pod_uids(&demo).await? == pods, "pods restarted");

        let old = members_credentials(&demo, "peer").await?;
        delete_secrets(&demo, &["demo-ca"]).await?;
        wait_stage(&demo, Some("Overlap")).await?;
        ensure!(
            !members_credentials(&demo, "peer")
                .await?
                .is_accepted_by(old.ca_pem()),
            "not reissued"
        );
        demo.ready().await?;
        demo.verify(writer).await
    });
}
