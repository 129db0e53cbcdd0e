//! etcd's users and roles: turned on by the spec or by hand, and everything else still working.

use e2e::prelude::*;

use crate::plugin::Plugin;
use crate::support::member::{replace, wait_auth};
use crate::tls::{Mounted, curl, service_address};

async fn etcdctl(demo: &Cluster, line: &str) -> Result<String> {
    demo.exec(
        0,
        &Vec::from_iter(["etcdctl"].into_iter().chain(line.split(' '))),
    )
    .await
}

#[test]
#[ignore = "long: make test-long"]
fn with_auth_on_a_cluster_resizes_replaces_and_upgrades() {
    e2e::shared(async |test| {
        let [oldest, newer @ ..] = lab::ETCD_VERSIONS;
        let demo = test
            .ready_cluster(json!({"clusterSize": 1, "version": oldest, "auth": {"enabled": true}}))
            .await?;
        wait_auth(&demo, true).await?;
        let writer = demo.writer().await?;
        demo.resize(3).await?;
        replace(&demo, 1).await?;
        for version in newer {
            demo.patch(json!({"version": version})).await?;
            demo.wait_status(version, |it| {
                it.is("Ready") && it.current_version.as_deref() == Some(version)
            })
            .await?;
        }
        demo.resize(2).await?;
        wait_auth(&demo, true).await?;
        for path in ["/livez", "/readyz"] {
            ensure!(demo.probe(1, path).await? == 200, "{path} fails");
        }
        demo.verify(writer).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn auth_turned_on_by_hand_stays_on_and_confines_an_applications_certificate() {
    e2e::shared(async |test| {
        let demo = test.ready_cluster(json!({"clusterSize": 1})).await?;
        for line in [
            "user add root --no-password",
            "auth enable",
            "role add shop",
            "role grant-permission shop --prefix readwrite /shop/",
            "user add shop --no-password",
            "user grant-role shop shop",
        ] {
            etcdctl(&demo, line).await?;
        }
        let writer = demo.writer().await?;
        demo.resize(3).await?;
        replace(&demo, 2).await?;

        let files = Mounted::secret(&demo, "demo-ca").await?;
        let [ca, ca_key, cert, key] =
            ["client-ca.crt", "client-ca.key", "tls.crt", "tls.key"].map(|file| files.path(file));
        let sign = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -subj /CN=shop -CA {ca} -CAkey {ca_key} \
             -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=clientAuth -keyout {key} -out {cert}"
        );
        lab::run("openssl", &Vec::from_iter(sign.split(' '))).await?;
        let bundle = test
            .kubectl(&[
                "get",
                "configmap",
                "demo-ca",
                "-o",
                r"jsonpath={.data.ca\.crt}",
            ])
            .await?;
        std::fs::write(files.path("ca.crt"), bundle)?;
        let mut shop = demo
            .clone()
            .with_credentials(files.credentials()?)
            .client(2)
            .await?;
        call(shop.put("/shop/cart", "full", None)).await?;
        let refusal = call(shop.put("/bank/vault", "empty", None))
            .await
            .err()
            .context("shop wrote outside its prefix")?;
        ensure!(
            refusal.to_string().contains("permission denied"),
            "{refusal}"
        );
        demo.verify(writer).await
    });
}

#[test]
fn a_gateway_client_logs_in_with_a_password_that_follows_its_secret() {
    e2e::shared(async |test| {
        let set_password =
            async |password: &str| test.secret("root", json!({"pw": password})).await;
        let [first, second] = ["a $first \"one\"", "--the second"];
        set_password(first).await?;
        let demo = test
            .create(json!({
                "clusterSize": 2,
                "tls": {"client": {"clientCertificates": "NotRequired"}},
                // On a busy host, one login at the usual cost outlasts the 2 s that etcdctl allows.
                "config": {"bcrypt-cost": 4},
                "auth": {"enabled": true, "rootPasswordSecretRef": {"name": "root", "key": "pw"}},
            }))
            .await?
            .with_login("root", first);
        demo.ready().await?;
        wait_auth(&demo, true).await?;

        let (files, service) = (
            Mounted::secret(&demo, "demo-client").await?,
            service_address(&demo).await?,
        );
        let post = async |path, body: Value, token: &str| {
            let request = [
                path,
                "-d",
                &body.to_string(),
                "-H",
                &format!("Authorization: {token}"),
            ];
            anyhow::Ok(serde_json::from_str::<Value>(
                &curl("demo", service, &files, false, &request).await?,
            )?)
        };
        let log_in = async |password: &str| {
            let answer = post(
                "/v3/auth/authenticate",
                json!({"name": "root", "password": password}),
                "",
            )
            .await?;
            Ok(answer["token"]
                .as_str()
                .with_context(|| format!("the gateway said {answer}"))?
                .to_owned())
        };
        let token = wait("a login through the Service", async || log_in(first).await).await?;
        let put = json!({"key": "Zm9v", "value": "YmFy"});
        let anonymous = post("/v3/kv/put", put.clone(), "").await?;
        ensure!(
            anonymous.to_string().contains("user name is empty"),
            "without a token: {anonymous}"
        );
        post("/v3/kv/put", put, &token).await?;
        ensure!(
            etcdctl(&demo, "get foo").await?.contains("bar"),
            "the gateway's write is not there"
        );

        set_password(second).await?;
        wait("the new password", async || log_in(second).await).await?;
        ensure!(log_in(first).await.is_err(), "the old password still works");
        // The pod started with the first password, and the third is in no Secret.
        let plugin = Plugin::new(test)?;
        ensure!(plugin.value("foo").await? == "bar");
        let mut root = demo.clone().with_login("root", second).client(0).await?;
        call(root.user_change_password("root", "the third")).await?;
        log_in("the third").await?;
        plugin.ok("ctl -- put foo baz", &["OK"]).await?;
        ensure!(plugin.value("foo").await? == "baz");
        let wrong = [
            "exec",
            "demo-0",
            "--",
            "etcdctl",
            "--user=root:wrong",
            "get",
            "foo",
        ];
        let refusal = test.kubectl(&wrong).await.err().context("it got in")?;
        ensure!(
            format!("{refusal:#}").contains("authentication failed"),
            "{refusal:#}"
        );
        let members = plugin.json("status").await?["members"].take();
        ensure!(
            members[0]["dbSizeBytes"].is_u64() && members[1]["dbSizeBytes"].is_u64(),
            "{members}"
        );

        let shown = format!(
            "{}{}{:?}{:?}",
            demo.logs(0).await?,
            demo.object().await?,
            demo.events().await?,
            demo.pod(0).await?
        );
        ensure!(
            !shown.contains("$first") && !shown.contains(second),
            "a password was shown"
        );
        Ok(())
    });
}

#[test]
fn without_tls_a_generated_password_works_and_auth_can_be_turned_off() {
    e2e::shared(async |test| {
        let plain = json!({"client": {"mode": "Disabled"}, "peer": {"mode": "Disabled"}});
        let demo = test
            .create(json!({"clusterSize": 2, "tls": plain, "auth": {"enabled": true}, "config": {"bcrypt-cost": 4}}))
            .await?;
        let password = wait("a password", async || {
            demo.secret("demo-client", "password").await
        })
        .await?;
        demo.clone()
            .with_login("root", std::str::from_utf8(&password)?)
            .ready()
            .await?;
        wait_auth(&demo, true).await?;
        ensure!(
            call(demo.client(0).await?.put("foo", "bar", None))
                .await
                .is_err(),
            "no login is needed"
        );

        demo.patch(json!({"auth": {"enabled": false}})).await?;
        demo.ready().await?;
        wait_auth(&demo, false).await
    });
}
