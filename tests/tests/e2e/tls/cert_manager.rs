//! `issuerRef`, against cert-manager's own controllers. They run as a process, without its webhook.

use std::process::Stdio;

use super::*;
use crate::support::edits::{uids, wait_reason};

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "cert-manager.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

#[test]
#[ignore = "long: make test-long"]
fn an_issuer_gives_the_members_their_certificates_and_renews_them() {
    e2e::shared(async |test| {
        let directory = lab::run(&lab::file("scripts/cert-manager").to_string_lossy(), &[]).await?;
        let (directory, issuer) = (directory.trim(), json!({"name": "ca"}));
        lab::kubectl(&[
            "delete",
            "--ignore-not-found",
            "-f",
            &format!("{directory}/crds"),
        ])
        .await?;
        let client = json!({"issuerRef": issuer, "extraSANs": ["etcd.example.test", "192.0.2.7"]});
        let demo = test
            .create(json!({"tls": {"client": client, "peer": {"issuerRef": issuer}}}))
            .await?;
        wait_reason(&demo, "Degraded", "InvalidSecret", "install cert-manager").await?;

        lab::kubectl(&["apply", "--server-side", "-f", &format!("{directory}/crds")]).await?;
        lab::kubectl(&[
            "wait",
            "--for=condition=Established",
            "-f",
            &format!("{directory}/crds"),
        ])
        .await?;
        let log = std::fs::File::create(lab::dir().join("log/cert-manager.log"))?;
        let _cert_manager = tokio::process::Command::new(format!("{directory}/cert-manager"))
            .stdout(Stdio::null())
            .stderr(log)
            .kill_on_drop(true)
            .spawn()?;
        wait_reason(&demo, "Degraded", "InvalidSecret", "the Issuer ca is Ready").await?;
        let certificate = |name, more: Value| {
            let mut spec = json!({"secretName": name, "commonName": name, "issuerRef": issuer, "usages": ["client auth"]});
            (more.as_object().into_iter().flatten())
                .for_each(|(key, value)| spec[key] = value.clone());
            object("Certificate", name, spec)
        };
        for object in [
            object("Issuer", "self", json!({"selfSigned": {}})),
            certificate(
                "ca",
                json!({"isCA": true, "usages": null, "issuerRef": {"name": "self"}}),
            ),
            object("Issuer", "ca", json!({"ca": {"secretName": "ca"}})),
            certificate("app", json!({})),
        ] {
            test.apply(object).await?;
        }
        let files = wait("a client's certificate", async || {
            Mounted::secret(&demo, "app").await
        })
        .await?;
        let demo = demo.with_credentials(files.credentials()?);
        demo.ready().await?;
        let (writer, pods) = (demo.writer().await?, uids(&demo).await?);
        for name in ["demo", "etcd.example.test", "192.0.2.7"] {
            let said = curl(
                name,
                service_address(&demo).await?,
                &files,
                true,
                &["/v3/kv/range", "-d", r#"{"key":"Zm9v"}"#],
            )
            .await?;
            ensure!(said.contains("revision"), "{said}");
        }

        let before = demo.status().await?.tls;
        demo.patch(json!({"tls": {"certificateLifetime": "30d"}}))
            .await?;
        wait("the new certificates", async || {
            for (ours, theirs) in [("client", "server"), ("peer", "peer")] {
                let issued = demo
                    .secret(&format!("demo-{theirs}-cert"), "tls.crt")
                    .await?;
                ensure!(
                    demo.secret("demo-members", &format!("{ours}.tls.crt"))
                        .await?
                        == issued
                );
            }
            ensure!(demo.status().await?.tls != before);
            Ok(())
        })
        .await?;
        demo.resize(4).await?;
        ensure!(uids(&demo).await?[..3] == pods, "a pod was replaced");
        demo.verify(writer).await
    });
}
