//! Who gets in, in each mode, and with which tools.

use transport::REPORT_PORT;

use super::*;

#[test]
fn only_this_clusters_certificates_get_in_and_each_only_on_its_own_side() {
    e2e::shared(async |test| {
        let other = test
            .create_named("other", json!({"clusterSize": 1}))
            .await?;
        let demo = test.ready_cluster(json!({"clusterSize": 1})).await?;
        other.ready().await?;
        let (ours, theirs) = (
            Mounted::secret(&demo, "demo-members").await?,
            Mounted::secret(&other, "other-members").await?,
        );

        for (port, side) in [
            (CLIENT_PORT, "client"),
            (PEER_PORT, "peer"),
            (REPORT_PORT, "peer"),
        ] {
            // Each caller trusts the server, so that only the server can be the one who refuses.
            let ca = std::fs::read(ours.path(&format!("{side}.ca.crt")))?;
            let identity = |files: &Mounted, owner: &str| {
                let [cert, key] = ["tls.crt", "tls.key"]
                    .map(|file| std::fs::read(files.path(&format!("{owner}.{file}"))));
                anyhow::Ok(Credentials::from_pem(&ca, &cert?, &key?)?)
            };
            knock(&demo, 0, port, &identity(&ours, side)?).await?;
            is_refused(&demo, 0, port, &identity(&theirs, side)?).await?;
            let other_side: &[_] = if side == "peer" {
                &["root", "client"]
            } else {
                &["peer"]
            };
            for owner in other_side {
                is_refused(&demo, 0, port, &identity(&ours, owner)?).await?;
            }

            std::fs::write(ours.path("ca.crt"), &ca)?;
            let address = SocketAddr::new(demo.ip(0).await?, port);
            // Under TLS 1.3 the refusal comes after the handshake, and races with curl's request.
            let request = ["/version", "--tls-max", "1.2"];
            let answer = curl(&demo.fqdn(0), address, &ours, false, &request).await;
            let error = answer
                .err()
                .with_context(|| format!("port {port} asks for no certificate"))?
                .to_string();
            ensure!(error.contains("alert"), "that is no refusal: {error}");
        }
        Ok(())
    });
}

#[test]
fn alone_peers_accept_a_pod_at_a_new_address_while_reverse_dns_fails() {
    e2e::exclusive(async |test| {
        test.break_reverse_dns().await?;
        let demo = test.ready_cluster(json!({})).await?;
        let (writer, id, old) = (
            demo.writer().await?,
            demo.member_id(1).await?,
            demo.ip(1).await?,
        );
        demo.delete_pod(1).await?;
        demo.ready().await?;
        ensure!(demo.ip(1).await? != old, "the pod kept its address");
        ensure!(demo.member_id(1).await? == id, "the member was replaced");
        demo.verify(writer).await
    });
}

#[test]
fn etcdctl_and_curl_need_nothing_but_the_client_secret() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({"clusterSize": 1})).await?;
        let (files, service) = (
            Mounted::secret(&demo, "demo-client").await?,
            service_address(&demo).await?,
        );
        demo.exec(0, &["etcdctl", "put", "foo", "bar"]).await?;

        let read = ["/v3/kv/range", "-d", r#"{"key": "Zm9v"}"#];
        wait("the Service to route", async || {
            curl("demo", service, &files, true, &read).await
        })
        .await?;
        let namespace = &test.namespace;
        for host in ["demo", "demo-0.demo-members"] {
            for suffix in [
                String::new(),
                format!(".{namespace}"),
                format!(".{namespace}.svc"),
                format!(".{namespace}.svc.{}", lab::domain()),
            ] {
                let answer = curl(&format!("{host}{suffix}"), service, &files, true, &read).await?;
                ensure!(answer.contains("YmFy"), "the gateway said {answer}");
            }
        }

        let pods = pod_uids(&demo).await?;
        demo.patch(json!({"tls": {"client": {"extraSANs": ["etcd.example.test"]}}}))
            .await?;
        wait("the extra name", async || {
            curl("etcd.example.test", service, &files, true, &read).await
        })
        .await?;
        ensure!(
            pod_uids(&demo).await? == pods,
            "a new name restarted the pod"
        );

        let command = "etcdctl --endpoints=https://demo:2379 --cacert=ca.crt --cert=tls.crt --key=tls.key get foo";
        test.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"}, "spec": {
            "restartPolicy": "Never",
            "securityContext": {"runAsNonRoot": true, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}},
            "volumes": [{"name": "tls", "secret": {"secretName": "demo-client"}}],
            "containers": [{
                "name": "app",
                "image": lab::etcd_image(lab::DEFAULT_ETCD),
                "command": Vec::from_iter(command.split(' ')),
                "workingDir": "/tls",
                "volumeMounts": [{"name": "tls", "mountPath": "/tls"}],
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        }}))
        .await?;
        wait("etcdctl in another pod", async || {
            let output = test.kubectl(&["logs", "app"]).await?;
            ensure!(output == "foo\nbar\n", "it said {output:?}");
            Ok(())
        })
        .await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn each_side_can_be_plain_and_no_mode_can_change() {
    e2e::shared(async |test| {
        for (client, peer) in [
            ("Disabled", "Managed"),
            ("Managed", "Disabled"),
            ("Disabled", "Disabled"),
        ] {
            let spec = json!({"clusterSize": 2, "tls": {"client": {"mode": client}, "peer": {"mode": peer}}});
            let demo = test
                .create_named(&format!("{client}-{peer}").to_lowercase(), spec)
                .await?;
            let status = demo.ready().await?;
            let scheme = |mode| {
                if mode == "Disabled" {
                    "http://"
                } else {
                    "https://"
                }
            };
            ensure!(
                status.endpoints[0].starts_with(scheme(client)),
                "{:?}",
                status.endpoints
            );
            let listed = demo.exec(1, &["etcdctl", "member", "list"]).await?;
            ensure!(
                listed.contains(&format!("{}{}:2380", scheme(peer), demo.fqdn(0))),
                "{listed}"
            );

            let flipped = |mode| {
                if mode == "Disabled" {
                    "Managed"
                } else {
                    "Disabled"
                }
            };
            for change in [
                json!({"client": {"mode": flipped(client)}}),
                json!({"peer": {"mode": flipped(peer)}}),
                json!({"peer": {"mode": "Provided", "secretName": "mine"}}),
                json!({"client": {"clientCertificates": "NotRequired"}}),
                Value::Null,
            ] {
                let refusal = demo
                    .patch(json!({"tls": change}))
                    .await
                    .err()
                    .with_context(|| format!("{change} was accepted"))?;
                ensure!(format!("{refusal:#}").contains("immutable"), "{refusal:#}");
            }
            demo.delete().await?;
        }
        Ok(())
    });
}

/// The lab does not enforce it.
#[test]
fn the_network_policy_is_accepted_and_selects_the_members() {
    e2e::shared(async |test| {
        test.apply(std::fs::read_to_string(lab::file(
            "manifests/network-policy.yaml",
        ))?)
        .await?;
        test.create(json!({"clusterSize": 1}))
            .await?
            .wait_for_pods(1)
            .await?;
        let labels = "go-template={{range $key, $value := .spec.podSelector.matchLabels}}{{$key}}={{$value}},{{end}}";
        let selector = test
            .kubectl(&["get", "networkpolicy", "demo-members", "-o", labels])
            .await?;
        let pods = test
            .kubectl(&[
                "get",
                "pods",
                "-o",
                "name",
                "-l",
                selector.trim_end_matches(','),
            ])
            .await?;
        ensure!(pods.trim() == "pod/demo-0", "it selects {pods:?}");
        Ok(())
    });
}
