//! EtcdUsers: what their Secrets open, through renewals and restores, and what they cannot reach.

use std::collections::BTreeMap;

use e2e::prelude::*;
use e2e::store::says;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::Api;
use transport::Credentials;

use crate::plugin::Plugin;
use crate::tls::{Mounted, curl, service_address};
use crate::{auth_tokens, restore};

const KIND: &str = "EtcdUser";

fn with_auth(size: usize) -> Value {
    json!({"clusterSize": size, "auth": {"enabled": true}})
}

fn of_prefix(prefix: &str, login: &str) -> Value {
    json!({"login": login, "permissions": [{"prefix": prefix, "access": "ReadWrite"}]})
}

pub async fn wait_user(test: &Test, name: &str, reason: &str, words: &str) -> Result<()> {
    let check = |it: &Value| says(it, "Ready", reason, words);
    (test
        .wait_resource(KIND, name, &format!("to be {reason}"), check)
        .await)
        .map(drop)
}

pub async fn read(test: &Test, namespace: &str, name: &str) -> Result<BTreeMap<String, String>> {
    let secret = Api::<Secret>::namespaced(test.client.clone(), namespace)
        .get(name)
        .await?;
    let entries = secret.data.into_iter().flatten();
    entries
        .map(|(key, it)| Ok((key, String::from_utf8(it.0)?)))
        .collect()
}

/// The cluster as the holder of this Secret sees it.
fn holder(demo: &Cluster, data: &BTreeMap<String, String>) -> Result<Cluster> {
    let file = |key| data.get(key).map(String::as_bytes).context(key);
    let demo = (demo.clone()).with_credentials(Credentials::from_pem(
        file("ca.crt")?,
        file("tls.crt")?,
        file("tls.key")?,
    )?);
    Ok(match data.get("password") {
        Some(password) => demo.with_login(&data["username"], password),
        None => demo,
    })
}

async fn put(holder: &Cluster, key: &str) -> Result<()> {
    call(holder.client(0).await?.put(key, "", None))
        .await
        .map(drop)
}

async fn is_refused(holder: &Cluster, key: &str) -> Result<()> {
    let said = format!(
        "{:#}",
        put(holder, key).await.err().context("it may write")?
    );
    ensure!(
        said.contains("permission denied") || said.contains("authentication failed"),
        "{said}"
    );
    Ok(())
}

async fn is_confined(holder: &Cluster, prefix: &str) -> Result<()> {
    put(holder, &format!("{prefix}key")).await?;
    ensure!(
        call(holder.client(0).await?.get(format!("{prefix}key"), None))
            .await?
            .count()
            == 1
    );
    is_refused(holder, "/bank/vault").await
}

async fn other_namespace(test: &Test) -> Result<String> {
    let name = format!("{}-app", test.namespace);
    test.afterwards(&["kubectl", "delete", "namespace", &name, "--wait=false"])?;
    lab::kubectl(&["create", "namespace", &name]).await?;
    Ok(name)
}

async fn opt_in(namespace: &str, to: &str) -> Result<String> {
    let label = format!("etcdlauncher.io/accept-secrets-from={to}");
    lab::kubectl(&["label", "--overwrite", "namespace", namespace, &label]).await
}

/// A pod that succeeds if it can write and read `/shop/`.
fn application() -> Value {
    let from_secret = json!({"secretKeyRef": {"name": "shop-etcd", "key": "endpoints"}});
    let container = |verb: &[&str]| {
        json!({
            "name": verb[0],
            "image": lab::etcd_image(lab::DEFAULT_ETCD),
            "command": ["etcdctl", "--cacert=/etcd/ca.crt", "--cert=/etcd/tls.crt", "--key=/etcd/tls.key"],
            "args": verb,
            "env": [{"name": "ETCDCTL_ENDPOINTS", "valueFrom": from_secret}],
            "volumeMounts": [{"name": "etcd", "mountPath": "/etcd"}],
        })
    };
    json!({"metadata": {"name": "shop"}, "spec": {
        "restartPolicy": "Never",
        "initContainers": [container(&["put", "/shop/cart", "full"])],
        "containers": [container(&["get", "/shop/cart"])],
        "volumes": [{"name": "etcd", "secret": {"secretName": "shop-etcd"}}],
    }})
}

#[test]
fn a_secret_opens_its_prefix_alone_and_a_user_takes_nothing_that_is_not_its_own() {
    e2e::shared(async |test| {
        let (demo, app) = (
            test.ready_cluster(json!({"clusterSize": 1})).await?,
            other_namespace(test).await?,
        );
        let mut root = demo.client(0).await?;
        call(root.user_add("bank", "theirs", None)).await?;
        test.request(KIND, "mail", of_prefix("/mail/", "Password"))
            .await?;
        wait_user(test, "mail", "AuthOff", "auth.enabled").await?;
        ensure!(
            read(test, &test.namespace, "mail-etcd").await.is_err(),
            "it has a Secret"
        );
        demo.patch(with_auth(1)).await?;

        let mut shop = of_prefix("/shop/", "Certificate");
        shop["secret"] = json!({"namespace": app});
        opt_in(&app, "another").await?;
        let before = read(test, &test.namespace, "demo-client").await?["tls.key"].clone();
        for (name, spec) in [
            ("shop", shop),
            ("bank", json!({})),
            ("thief", json!({"secret": {"name": "demo-client"}})),
        ] {
            test.request(KIND, name, spec).await?;
        }
        wait_user(test, "mail", "Ready", "").await?;
        test.request(KIND, "twin", json!({"secret": {"name": "mail-etcd"}}))
            .await?;
        wait_user(test, "shop", "NamespaceRefused", "accept-secrets-from").await?;
        wait_user(test, "bank", "NameTaken", "no EtcdUser made").await?;
        wait_user(test, "thief", "SecretTaken", "demo-client").await?;
        wait_user(test, "twin", "SecretTaken", "mail-etcd").await?;
        ensure!(call(root.user_list()).await?.users() == ["bank", "mail", "root"]);
        ensure!(
            read(test, &app, "shop-etcd").await.is_err()
                && read(test, &test.namespace, "bank-etcd").await.is_err()
        );
        ensure!(read(test, &test.namespace, "demo-client").await?["tls.key"] == before);
        Plugin::new(test)?
            .wait_status(&["1 of 5 ready", "describe eluser"])
            .await?;

        opt_in(&app, &test.namespace).await?;
        wait_user(test, "shop", "Ready", "").await?;
        let shop = holder(&demo, &read(test, &app, "shop-etcd").await?)?;
        let data = read(test, &test.namespace, "mail-etcd").await?;
        let mail = holder(&demo, &data)?;
        tokio::try_join!(is_confined(&shop, "/shop/"), is_confined(&mail, "/mail/"))?;
        let (files, login) = (
            Mounted::secret(&demo, "mail-etcd").await?,
            json!({"name": "mail", "password": data["password"]}),
        );
        let request = ["/v3/auth/authenticate", "-d", &login.to_string()];
        let answer = curl(
            "demo",
            service_address(&demo).await?,
            &files,
            true,
            &request,
        )
        .await?;
        ensure!(answer.contains("token"), "the gateway says {answer}");

        let edit = json!({"spec": {"permissions": [{"key": "/one", "access": "Write"}], "secret": {"name": "moved", "keys": {"password": "word"}}}});
        test.kubectl(&[
            "patch",
            "eluser",
            "mail",
            "--type=merge",
            "-p",
            &edit.to_string(),
        ])
        .await?;
        wait("the edit to take effect", async || {
            ensure!(read(test, &test.namespace, "moved").await?["word"] == data["password"]);
            put(&mail, "/one").await?;
            is_refused(&mail, "/mail/key").await
        })
        .await?;
        wait_user(test, "twin", "Ready", "").await?;

        test.kubectl(&["delete", "eluser", "--all"]).await?;
        wait("the users to be gone", async || {
            tokio::try_join!(is_refused(&shop, "/shop/key"), is_refused(&mail, "/one"))?;
            ensure!(
                read(test, &app, "shop-etcd").await.is_err(),
                "the Secret is still there"
            );
            ensure!(call(root.role_list()).await?.roles() == ["root"]);
            ensure!(call(root.user_list()).await?.users() == ["bank", "root"]);
            Ok(())
        })
        .await
    });
}

#[test]
fn a_password_stays_while_its_secret_is_refused_and_a_copy_does_not_keep_it() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(with_auth(1)).await?;
        test.kubectl(&["create", "quota", "none", "--hard=secrets=0"])
            .await?;
        let probe = ["create", "secret", "generic", "probe", "--dry-run=server"];
        wait("the quota to hold", async || {
            let refusal = test
                .kubectl(&probe)
                .await
                .err()
                .context("a Secret may be made")?;
            ensure!(
                format!("{refusal:#}").contains("exceeded quota"),
                "{refusal:#}"
            );
            Ok(())
        })
        .await?;
        test.request(KIND, "mail", of_prefix("/mail/", "Password"))
            .await?;
        wait_user(test, "mail", "RequestFailed", "exceeded quota").await?;
        let list = async || {
            test.kubectl(&[
                "get",
                "configmap/demo-roster",
                r"-ojsonpath={.data.users\.json}",
            ])
            .await
        };
        let before = list().await?;
        holds(Duration::from_secs(3), "the password stays", async || {
            ensure!(list().await? == before);
            Ok(())
        })
        .await?;
        test.kubectl(&["delete", "quota", "none"]).await?;
        wait_user(test, "mail", "Ready", "").await?;

        let (secrets, old) = (
            demo.api::<Secret>(),
            read(test, &test.namespace, "mail-etcd").await?,
        );
        let mut copy = secrets.get("mail-etcd").await?;
        (copy.metadata.name, copy.metadata.resource_version) = (Some("copy".into()), None);
        copy.metadata.finalizers = Some(vec!["example.test/keep".into()]);
        let free = r#"--patch={"metadata": {"finalizers": null}}"#;
        test.afterwards(&[
            "kubectl",
            "-n",
            &test.namespace,
            "patch",
            "secret/copy",
            free,
        ])?;
        secrets.create(&Default::default(), &copy).await?;
        test.kubectl(&["delete", "secret/mail-etcd"]).await?;
        wait("a new password", async || {
            is_confined(
                &holder(&demo, &read(test, &test.namespace, "mail-etcd").await?)?,
                "/mail/",
            )
            .await?;
            is_refused(&holder(&demo, &old)?, "/mail/key").await
        })
        .await
    });
}

#[test]
fn a_bad_user_is_refused_by_the_api_server() {
    e2e::shared(async |test| {
        let keys = |keys: Value| json!({"secret": {"keys": keys}});
        for (name, spec, words) in [
            ("root", json!({}), "root: true"),
            (&"a".repeat(64), json!({}), "63 characters"),
            (
                "a",
                json!({"permissions": [{"prefix": "/a"}]}),
                "has access with",
            ),
            (
                "a",
                json!({"permissions": [{"prefix": "/a", "key": "/b", "access": "Read"}]}),
                "either prefix or key",
            ),
            (
                "a",
                json!({"secret": {"namespace": "../x"}}),
                "secret.namespace",
            ),
            ("a", keys(json!({"tls.cert": "x"})), "can rename only"),
            ("a", keys(json!({"tls.crt": "a/b"})), "a Secret's key"),
            ("a", keys(json!({"tls.crt": "ca.crt"})), "the same name"),
            (
                "a",
                keys(json!({"tls.crt": "x", "tls.key": "x"})),
                "the same name",
            ),
        ] {
            let refusal = test.request(KIND, name, spec.clone()).await.err();
            let said = format!(
                "{:#}",
                refusal.with_context(|| format!("{spec} was accepted"))?
            );
            ensure!(said.contains(words), "{said}");
        }
        Ok(())
    });
}

#[test]
fn a_password_client_adds_a_watch_after_another_user_has_come() {
    e2e::shared(async |test| {
        let demo = auth_tokens::cluster(test, json!({})).await?;
        test.request(KIND, "shop", of_prefix("", "Password"))
            .await?;
        wait_user(test, "shop", "Ready", "").await?;
        let (data, etcd) = (
            read(test, &test.namespace, "shop-etcd").await?,
            demo.etcd(0).await?,
        );
        let mut stream =
            auth_tokens::Stream::open_as(&demo, &format!("shop:{}", data["password"])).await?;
        test.request(KIND, "other", json!({})).await?;
        wait_user(test, "other", "CannotSign", "login: Password").await?;
        test.request(KIND, "mail", of_prefix("/mail/", "Password"))
            .await?;
        wait_user(test, "mail", "Ready", "").await?;
        stream.add_watch(&demo, "second").await?;
        stream.sees_write(&demo, "first").await?;
        ensure!(etcd.is_alive(), "etcd was restarted");
        Ok(())
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_login_outlasts_a_renewal_a_rotation_and_a_restore_and_a_deleted_one_does_not_return() {
    e2e::shared(async |test| {
        let (demo, app) = (
            test.ready_cluster(with_auth(3)).await?,
            other_namespace(test).await?,
        );
        opt_in(&app, &test.namespace).await?;
        for (name, login) in [
            ("gone", "Certificate"),
            ("mail", "Password"),
            ("left", "Password"),
        ] {
            test.request(KIND, name, of_prefix("/mail/", login)).await?;
            wait_user(test, name, "Ready", "").await?;
        }
        test.backup("one", &test.claim_store().await?).await?;

        let (mut shop, start) = (of_prefix("/shop/", "Certificate"), Instant::now());
        shop["secret"] = json!({"namespace": app});
        test.request(KIND, "shop", shop).await?;
        let pods = Api::<Pod>::namespaced(test.client.clone(), &app);
        pods.create(&Default::default(), &serde_json::from_value(application())?)
            .await?;
        wait("the application", async || {
            let status = json!(pods.get("shop").await?.status);
            ensure!(
                status["initContainerStatuses"][0]["state"]["terminated"]["exitCode"] == 0,
                "{status}"
            );
            ensure!(
                status["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 0,
                "{status}"
            );
            Ok(())
        })
        .await?;
        println!("a pod had written and read after {:.1?}", start.elapsed());

        let own = async |name: &str| read(test, &test.namespace, &format!("{name}-etcd")).await;
        let (mut last, password) = (
            read(test, &app, "shop-etcd").await?,
            own("mail").await?["password"].clone(),
        );
        let mut is_renewed = async || {
            last = wait("a new certificate", async || {
                let now = read(test, &app, "shop-etcd").await?;
                ensure!(now["tls.crt"] != last["tls.crt"]);
                is_confined(&holder(&demo, &now)?, "/shop/")
                    .await
                    .map(|()| now)
            })
            .await?;
            anyhow::Ok(())
        };
        demo.patch(json!({"tls": {"certificateLifetime": "45s"}}))
            .await?;
        is_renewed().await?;
        is_renewed().await?;
        demo.patch(json!({"tls": {"certificateLifetime": null}}))
            .await?;
        is_renewed().await?;
        demo.rotate_ca().await?;
        is_renewed().await?;

        let deleted = [
            holder(&demo, &own("gone").await?)?,
            holder(&demo, &own("left").await?)?,
        ];
        for holder in &deleted {
            is_confined(holder, "/mail/").await?;
        }
        test.kubectl(&["delete", "eluser", "gone", "left"]).await?;
        wait("the user to be refused", async || {
            is_refused(&deleted[1], "/mail/key").await
        })
        .await?;
        restore::ask(test, "back", restore::from_backup("one")).await?;
        let never_in = holds(Duration::MAX, "the deleted users are refused", async || {
            for holder in &deleted {
                ensure!(put(holder, "/mail/key").await.is_err());
            }
            Ok(())
        });
        tokio::select! {
            outcome = never_in => outcome?,
            outcome = restore::succeeded(test, "back") => drop(outcome?),
        }
        for holder in &deleted {
            is_refused(holder, "/mail/key").await?;
        }
        ensure!(own("mail").await?["password"] == password);
        is_confined(&holder(&demo, &own("mail").await?)?, "/mail/").await?;
        is_confined(
            &holder(&demo, &read(test, &app, "shop-etcd").await?)?,
            "/shop/",
        )
        .await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn alone_two_hundred_users_settle_and_then_nothing_is_written() {
    e2e::exclusive(async |test| {
        let demo = test.ready_cluster(with_auth(3)).await?;
        let start = Instant::now();
        for number in 0..200 {
            let spec = of_prefix(
                &format!("/{number}/"),
                ["Certificate", "Password"][number % 2],
            );
            test.request(KIND, &format!("user-{number}"), spec).await?;
        }
        test.kubectl(&[
            "wait",
            "eluser/user-199",
            "--for=condition=Ready",
            "--timeout=170s",
        ])
        .await?;
        wait("all to be Ready", async || {
            let users = test.resources(KIND).list(&Default::default()).await?;
            ensure!(
                users
                    .iter()
                    .all(|it| says(&it.data["status"], "Ready", "Ready", ""))
            );
            Ok(())
        })
        .await?;
        println!("200 users were Ready after {:.1?}", start.elapsed());
        let versions = "-ojsonpath={.items[*].metadata.resourceVersion}";
        let state = async || {
            let objects = test
                .kubectl(&["get", "eluser,secrets,configmaps", versions])
                .await?;
            anyhow::Ok((
                objects,
                call(demo.any_client().await?.status()).await?.raft_index(),
            ))
        };
        let before = state().await?;
        test.stop_controller().await?;
        test.start_controller().await?;
        holds(Duration::from_secs(35), "nothing is written", async || {
            ensure!(state().await? == before);
            Ok(())
        })
        .await?;
        is_confined(
            &holder(&demo, &read(test, &test.namespace, "user-199-etcd").await?)?,
            "/199/",
        )
        .await
    });
}
