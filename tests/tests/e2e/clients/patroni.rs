//! Patroni, which asks etcd for its members and dials them by name, with a real PostgreSQL.

use std::fs::File;
use std::net::TcpListener;

use e2e::go_client::Mounted;
use tokio::process::Command;

use super::*;
use crate::users;

/// `more` is added to the settings for etcd. All else is at Patroni's defaults.
async fn keeps_its_primary(test: &Test, spec: Value, mut more: Value) -> Result<()> {
    let demo = test.ready_cluster(spec.clone()).await?;
    let mut secret = "demo-client";
    if spec["auth"]["enabled"] == true {
        let may = json!([{"prefix": "/service/shop/", "access": "ReadWrite"}]);
        test.request(
            "EtcdUser",
            "patroni",
            json!({"login": "Password", "permissions": may}),
        )
        .await?;
        users::wait_user(test, "patroni", "Ready", "").await?;
        secret = "patroni-etcd";
        let data = users::read(test, &test.namespace, secret).await?;
        (more["username"], more["password"]) = (json!(data["username"]), json!(data["password"]));
    }
    let (files, directory) = (
        Mounted::secret(&demo, secret.into()).await?,
        tempfile::tempdir()?,
    );
    let programs = lab::run(&lab::file("scripts/patroni").to_string_lossy(), &[]).await?;
    let (programs, file) = (programs.trim(), |name| files.path().join(name));
    let free = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0"));
    let [api, postgres] = free.map(|it| it.and_then(|it| it.local_addr()));
    let (api, postgres) = (api?, postgres?);
    let mut etcd = json!({
        "host": format!("{}:2379", demo.service_host()), "protocol": "https",
        "cacert": file("ca.crt"), "cert": file("both.pem"),
    });
    etcd.as_object_mut()
        .into_iter()
        .for_each(|it| it.extend(more.as_object().cloned().unwrap_or_default()));
    let login = |name| json!({"username": name, "password": "not-a-real-secret"});
    let settings = json!({
        "scope": "shop", "name": "first", "etcd3": etcd, "bootstrap": {"dcs": {}},
        "restapi": {"listen": api, "connect_address": api},
        "postgresql": {
            "listen": postgres, "connect_address": format!("db.test:{}", postgres.port()),
            "bin_dir": programs, "data_dir": directory.path().join("data"), "pgpass": directory.path().join("pgpass"),
            "parameters": {"unix_socket_directories": directory.path()},
            "authentication": {"superuser": login("postgres"), "replication": login("replicator")},
        },
    });
    let path = directory.path().join("patroni.yaml");
    std::fs::write(&path, settings.to_string())?;
    let log = lab::dir().join(format!("log/patroni-{}.log", test.namespace));
    // PostgreSQL does not run as root. It ends with the PID namespace.
    let _patroni = Command::new("unshare")
        .args([
            "--map-user=1000",
            "--map-group=1000",
            "--pid",
            "--kill-child",
            "--mount-proc",
        ])
        .args([
            "sh",
            "-c",
            r#""$0" "$1"; exit"#,
            &format!("{programs}/patroni"),
        ])
        .arg(path)
        .stdout(std::process::Stdio::null())
        .stderr(File::create(&log)?)
        .kill_on_drop(true)
        .spawn()?;

    let leads = async |rounds: usize| {
        let count = || {
            anyhow::Ok(
                std::fs::read_to_string(&log)?
                    .matches("the leader with the lock")
                    .count(),
            )
        };
        let goal = count()? + rounds;
        wait("Patroni to renew its lock", async || {
            ensure!(
                count()? >= goal,
                "it says:\n{}",
                std::fs::read_to_string(&log)?
            );
            Ok(())
        })
        .await
    };
    leads(1).await?;
    if secret != "demo-client" {
        test.request("EtcdUser", "other", json!({})).await?;
        users::wait_user(test, "other", "Ready", "").await?;
        leads(2).await?;
    }
    demo.roll().await?;
    demo.rotate_ca().await?;
    leads(4).await?;
    let said = std::fs::read_to_string(&log)?;
    ensure!(!said.to_lowercase().contains("demot"), "{said}");
    Ok(())
}

#[test]
#[ignore = "long: make test-long"]
fn dialling_by_name_it_keeps_its_primary_through_a_rollout_and_a_ca_rotation() {
    e2e::shared(async |test| {
        keeps_its_primary(test, json!({"dnsCacheTime": null}), json!({})).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn dialling_by_name_through_the_gate_it_does_too() {
    let spec = json!({"dnsCacheTime": null, "clientGate": "Enabled"});
    e2e::shared(async |test| keeps_its_primary(test, spec, json!({})).await);
}

#[test]
#[ignore = "long: make test-long"]
fn using_only_the_service_it_needs_no_wait_for_dns() {
    e2e::shared(async |test| {
        keeps_its_primary(test, json!({}), json!({"use_proxies": true})).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn as_a_user_with_a_password_it_keeps_its_primary_also_when_another_user_comes() {
    e2e::shared(async |test| {
        keeps_its_primary(
            test,
            json!({"auth": {"enabled": true}}),
            json!({"use_proxies": true}),
        )
        .await
    });
}
