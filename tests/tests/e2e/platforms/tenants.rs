//! Tenants with only the built-in roles, and controllers that are confined to their namespaces.

use super::*;
use crate::support::edits::wait_reason;

async fn install(test: &Test, namespace: &str) -> Result<()> {
    let home = format!("etcd-system-{namespace}");
    test.afterwards(&["kubectl", "delete", "--wait=false", "namespace", &home])?;
    test.afterwards(&["kubectl", "-n", &home, "delete", "deployments", "--all"])?;
    let dir = tempfile::tempdir()?;
    let binary = lab::file("dist/bin/etcd-controller").display().to_string();
    lab::run(
        &binary,
        &[
            "manifests",
            "--namespace",
            namespace,
            "--out",
            &dir.path().display().to_string(),
        ],
    )
    .await?;
    let mut objects: Vec<Value> =
        serde_saphyr::from_multiple(&std::fs::read_to_string(dir.path().join("install.yaml"))?)?;
    objects.retain(|it| it["kind"] != "CustomResourceDefinition" && it["kind"] != "ClusterRole");
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    lab::run_with_input("kubectl", &["apply", "-f", "-"], &list.to_string())
        .await
        .map(drop)
}

async fn apply(namespace: &str, manifest: Value) -> Result<()> {
    lab::run_with_input(
        "kubectl",
        &["-n", namespace, "apply", "-f", "-"],
        &manifest.to_string(),
    )
    .await
    .map(drop)
}

#[test]
#[ignore = "long: make test-long"]
fn alone_two_controllers_run_side_by_side_and_each_sees_only_its_namespace() {
    e2e::exclusive(async |test| {
        test.stop_controller().await?;
        let [beside, unserved] =
            ["beside", "unserved"].map(|suffix| format!("{}-{suffix}", test.namespace));
        for namespace in [&beside, &unserved] {
            lab::kubectl(&["create", "namespace", namespace]).await?;
            test.afterwards(&["kubectl", "delete", "--wait=false", "namespace", namespace])?;
            test.afterwards(&[
                "kubectl",
                "-n",
                namespace,
                "delete",
                "--wait=false",
                "etcdclusters",
                "--all",
            ])?;
            apply(
                namespace,
                test.cluster("demo").manifest(json!({"clusterSize": 1})),
            )
            .await?;
        }
        install(test, &test.namespace).await?;
        install(test, &beside).await?;

        let (demo, plugin) = (test.cluster("demo"), Plugin::new(test)?);
        for role in ["admin", "view"] {
            let (bound, user) = (
                format!("--clusterrole={role}"),
                format!("--user=tenant-{role}"),
            );
            test.kubectl(&["create", "rolebinding", role, &bound, &user])
                .await?;
        }
        let create = [
            "-n",
            &test.namespace,
            "--as=tenant-admin",
            "create",
            "-f",
            "-",
        ];
        let external = json!({"spec": {"externalIPs": ["192.0.2.7"]}});
        let manifest = demo.manifest(json!({"clusterSize": 1, "serviceTemplate": external}));
        lab::run_with_input("kubectl", &create, &manifest.to_string()).await?;
        wait_reason(&demo, "Degraded", "TemplateRefused", "--allow-external-ips").await?;
        ensure!(
            !test
                .kubectl(&["get", "service", "demo", "-ojson"])
                .await?
                .contains("192.0.2.7")
        );
        demo.patch(json!({"serviceTemplate": null})).await?;
        demo.ready().await?;
        test.claim_store().await?;
        plugin
            .ok("--as=tenant-admin backup --to pvc://backups/etcd", &[])
            .await?;
        plugin
            .ok("--as=tenant-view status", &["Ready, 1 of 1"])
            .await?;
        test.kubectl(&[
            "--as=tenant-admin",
            "scale",
            "elcluster/demo",
            "--replicas=2",
        ])
        .await?;
        let home = format!("-n=etcd-system-{}", test.namespace);
        for question in [
            "--as=tenant-view patch etcdclusters.etcdlauncher.io",
            "--as=tenant-view create etcdbackups.etcdlauncher.io",
            "--as=tenant-admin update etcdclusters.etcdlauncher.io --subresource=status",
            &format!("--as=tenant-admin create pods {home}"),
            &format!("--as=tenant-admin create serviceaccounts --subresource=token {home}"),
        ] {
            let words = Vec::from_iter(["auth", "can-i"].into_iter().chain(question.split(' ')));
            let answer = test.kubectl(&words).await;
            ensure!(
                answer.is_err_and(|it| it.to_string().ends_with("no\n")),
                "{question}"
            );
        }
        demo.resize(2).await?;
        lab::kubectl(&[
            "-n",
            &beside,
            "wait",
            "--for=condition=Ready",
            "--timeout=120s",
            "etcdcluster/demo",
        ])
        .await?;
        let made = lab::kubectl(&[
            "-n",
            &unserved,
            "get",
            "statefulsets,secrets,services",
            "-o",
            "name",
        ])
        .await?;
        ensure!(made.is_empty(), "a namespace that nobody serves has {made}");

        let account = format!(
            "--as=system:serviceaccount:etcd-system-{}:etcd-controller",
            test.namespace
        );
        test.kubectl(&[&account, "get", "secret", "demo-client"])
            .await?;
        let read = lab::kubectl(&[&account, "-n", &beside, "get", "secret", "demo-client"]).await;
        let refusal = read.err().context("it can read its neighbour's Secret")?;
        ensure!(refusal.to_string().contains("forbidden"), "{refusal}");
        Ok(())
    });
}
