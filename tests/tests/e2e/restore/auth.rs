//! A restore leaves auth on, and root able to log in.

use e2e::prelude::*;

use super::*;

/// Runs `restore` while a client that is nobody keeps asking the member itself for a key.
async fn refuses_nobody_throughout(
    demo: &Cluster,
    restore: impl Future<Output = Result<Value>>,
) -> Result<()> {
    let nobody = async {
        for _ in 0..20_000 {
            if let Ok(mut client) = demo.client(0).await {
                let local = Some(GetOptions::new().with_serializable());
                ensure!(
                    call(client.get("any", local)).await.is_err(),
                    "nobody was served"
                );
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        bail!("the restore did not end")
    };
    tokio::select! {
        status = restore => ensure!(status.as_ref().is_ok_and(|it| it["phase"] == "Succeeded"), "{status:?}"),
        outcome = nobody => return outcome,
    }
    let refusal = wait("the new cluster to answer", async || {
        let outcome = call(demo.client(0).await?.get("any", None)).await;
        let said = outcome.map_or_else(|it| format!("{it:#}"), |_| "served".into());
        ensure!(
            said.contains("user name is empty") || said == "served",
            "{said}"
        );
        Ok(said)
    });
    ensure!(refusal.await? != "served", "auth is off");
    Ok(())
}

async fn restore(test: &Test, name: &str, source: Value) -> Result<Value> {
    ask(test, name, source).await?;
    ended(test, name).await
}

fn without_certificates() -> Value {
    json!({"clusterSize": 1, "tls": {"client": {"clientCertificates": "NotRequired"}}})
}

#[test]
fn auth_that_was_turned_on_by_hand_outlasts_a_restore() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(without_certificates()).await?;
        test.backup("open", &test.claim_store().await?).await?;
        demo.exec(0, &["etcdctl", "user", "add", "root:chosen"])
            .await?;
        demo.exec(0, &["etcdctl", "auth", "enable"]).await?;
        refuses_nobody_throughout(&demo, restore(test, "older", from_backup("open"))).await?;
        let root = demo.clone().with_login("root", "chosen");
        root.ready().await?;
        call(root.client(0).await?.put("key", "", None)).await?;

        ensure!(demo.clone().with_login("root", "").client(0).await.is_err());

        // Now only status knows.
        ensure!(demo.object().await?["status"]["authEnabled"] == true);
        demo.lose_volume(0).await?;
        demo.wait_status_says(&["DataLost"]).await?;
        refuses_nobody_throughout(&demo, restore(test, "afresh", json!({"type": "Empty"}))).await
    });
}

#[test]
fn under_auth_enabled_the_secrets_password_works_whatever_the_backup_holds() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(without_certificates()).await?;
        let store = test.claim_store().await?;
        test.backup("open", &store).await?;
        demo.exec(0, &["etcdctl", "user", "add", "root", "--no-password"])
            .await?;
        demo.exec(0, &["etcdctl", "auth", "enable"]).await?;
        test.backup("passwordless", &store).await?;
        demo.patch(json!({"auth": {"enabled": true}})).await?;
        demo.wait_status_says(&["UpkeepBlocked", "--no-password"])
            .await?;

        let password = String::from_utf8(demo.secret("demo-client", "password").await?)?;
        let root = demo.clone().with_login("root", &password);
        for backup in ["passwordless", "open"] {
            refuses_nobody_throughout(&demo, restore(test, backup, from_backup(backup))).await?;
            root.ready().await?;
            call(root.client(0).await?.put("key", "", None)).await?;
        }
        Ok(())
    });
}
