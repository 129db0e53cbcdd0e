//! What is refused before anything is touched.

use super::*;

#[test]
#[ignore = "long: make test-long"]
fn each_obstacle_is_named_and_nothing_is_touched() {
    e2e::shared(async |test| {
        let [oldest, middle, _] = lab::ETCD_VERSIONS;
        let small = json!({"clusterSize": 1, "config": {"quota-backend-bytes": "8388608"}});
        let small = test.create_named("small", small).await?;
        let older = test
            .create_named("older", json!({"clusterSize": 1, "version": oldest}))
            .await?;
        let (demo, plugin) = (
            test.create(json!({"clusterSize": 1})).await?,
            Plugin::new(test)?,
        );
        let hook =
            json!({"preStop": {"exec": {"command": ["/opt/bitnami/scripts/etcd/prestop.sh"]}}});
        let old = test
            .as_bitnami(middle, |etcd| etcd["lifecycle"] = hook)
            .await?;
        old.fill(10 << 20).await?;
        turn_auth_on(test, old.any_client().await?).await?;
        test.secret("wrong", json!({"password": "wrong"})).await?;
        test.secret("app", json!({"username": "app", "password": "app's"}))
            .await?;
        for cluster in [&small, &older, &demo] {
            cluster.ready().await?;
        }
        let before = pin(&demo).await?;
        let from = "--from http://old:2379 --secret";
        for (line, words) in [
            (
                "demo --from http://old:1".into(),
                "the source cannot be used",
            ),
            ("demo --from http://absent:2379".into(), "absent"),
            (
                "demo --from https://demo:2379 --secret demo-client".into(),
                "this cluster itself",
            ),
            ("demo --from http://old:2379".into(), "password"),
            (format!("demo {from} absent"), "--secret"),
            (format!("demo {from} wrong"), "invalid user ID or password"),
            (format!("demo {from} app"), "the role root"),
            (format!("older {from} old-login"), "needs another version"),
            (format!("small {from} old-login"), "quota-backend-bytes"),
            (
                format!("demo {from} old-login"),
                "removeMemberOnContainerTermination=false",
            ),
        ] {
            let ran = plugin
                .shell(&plugin.line(&format!("move-in {line} --yes 2>&1")))
                .await?;
            println!("{}", ran.expect(1, &[words])?);
        }
        let line = format!("move-in demo {from} old-login --copy --dry-run");
        plugin.ok(&line, &["All checks have passed"]).await?;

        let etcd =
            json!({"endpoints": ["http://old:2379"], "secretName": "old-login", "fence": true});
        ask(test, "by-hand", json!({"type": "Etcd", "etcd": etcd})).await?;
        failed(test, "by-hand", "SourceRefused", "preStop hook").await?;
        ensure!(pin(&demo).await? == before, "the cluster was replaced");
        let mut source = old.with_login("root", PASSWORD).client(0).await?;
        call(source.put("late", "", None)).await.map(drop)
    });
}
