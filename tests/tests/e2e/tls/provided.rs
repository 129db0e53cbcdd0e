//! Certificates that the user brings, made with openssl as a user would.

use super::*;

struct Authority {
    files: Mounted,
    pem: String,
}

struct Leaf {
    cert: String,
    key: String,
}

const BOTH_USAGES: &str = "serverAuth,clientAuth";
const ECDSA: &str = "ecparam -genkey -name prime256v1";
const RSA: &str = "genrsa -traditional 2048";

async fn openssl(line: &str) -> Result<String> {
    lab::run("openssl", &Vec::from_iter(line.split(' '))).await
}

impl Authority {
    async fn new(name: &str) -> Result<Self> {
        let files = Mounted(TempDir::new()?);
        std::fs::write(files.path("ca.key"), openssl(ECDSA).await?)?;
        let pem = openssl(&format!(
            "req -x509 -days 2 -subj /CN={name} -key {}",
            files.path("ca.key")
        ))
        .await?;
        std::fs::write(files.path("ca.crt"), &pem)?;
        Ok(Self { files, pem })
    }

    async fn sign(&self, key_command: &str, names: &[String], usages: &str) -> Result<Leaf> {
        let [ca, ca_key, key_file] =
            ["ca.crt", "ca.key", "tls.key"].map(|file| self.files.path(file));
        let key = openssl(key_command).await?;
        std::fs::write(&key_file, &key)?;
        let names = names.join(",DNS:");
        let cert = openssl(&format!(
            "req -x509 -days 1 -subj /O=test -CA {ca} -CAkey {ca_key} -key {key_file} -addext basicConstraints=CA:FALSE \
             -addext subjectAltName=DNS:{names} -addext extendedKeyUsage={usages}"
        ))
        .await?;
        Ok(Leaf { cert, key })
    }

    fn credentials(&self, leaf: &Leaf) -> Result<Credentials> {
        Ok(Credentials::from_pem(
            self.pem.as_bytes(),
            leaf.cert.as_bytes(),
            leaf.key.as_bytes(),
        )?)
    }

    /// Stores the files as an editor on Windows would have saved them.
    async fn provide(&self, test: &Test, name: &str, leaf: &Leaf) -> Result<()> {
        let saved = |pem: &str| format!("\u{feff}{pem}# saved by hand\n").replace('\n', "\r\n");
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "type": "kubernetes.io/tls",
            "stringData": {"ca.crt": saved(&self.pem), "tls.crt": saved(&leaf.cert), "tls.key": saved(&leaf.key)},
        });
        test.apply(secret).await.map(drop)
    }
}

fn wildcard(test: &Test) -> String {
    format!("*.demo-members.{}.svc.{}", test.namespace, lab::domain())
}

#[test]
fn a_faulty_certificate_is_named_and_not_rolled_out_and_a_good_one_is_followed() {
    e2e::shared(async |test| {
        let ca = Authority::new("clients").await?;
        let names = [
            wildcard(test),
            format!("demo.{}.svc", test.namespace),
            "localhost".into(),
        ];
        let application = ca.credentials(&ca.sign(ECDSA, &["app".into()], "clientAuth").await?)?;
        let spec = json!({"clusterSize": 1, "tls": {"client": {"mode": "Provided", "secretName": "mine"}}});
        let demo = test
            .create(spec)
            .await?
            .with_credentials(application.clone());
        demo.wait_status_says(&["mine", "does not exist"]).await?;
        ensure!(
            demo.pods().await?.is_empty(),
            "a pod was made without its certificate"
        );

        let good = ca.sign(RSA, &names, BOTH_USAGES).await?;
        ca.provide(test, "mine", &good).await?;
        demo.ready().await?;
        demo.exec(0, &["etcdctl", "member", "list"]).await?;
        let (writer, in_use) = (
            demo.writer().await?,
            members_credentials(&demo, "client").await?.cert_digest(),
        );

        for (leaf, fault) in [
            (
                ca.sign(ECDSA, &names[..2], BOTH_USAGES).await?,
                "lacks the name localhost",
            ),
            (
                ca.sign(ECDSA, &names, "serverAuth").await?,
                "lacks the key usage client auth",
            ),
            (
                Leaf {
                    key: openssl(ECDSA).await?,
                    ..good
                },
                "tls.key is not the key",
            ),
        ] {
            ca.provide(test, "mine", &leaf).await?;
            let status = demo
                .wait_status_says(&["spec.tls.client.secretName", fault])
                .await?;
            ensure!(status.is("Available"), "{}", status.text());
            ensure!(
                members_credentials(&demo, "client").await?.cert_digest() == in_use,
                "it was rolled out"
            );
        }

        let etcd = demo.etcd(0).await?;
        let renewed = ca
            .sign(
                ECDSA,
                &[&names[..], &["renewed.test".into()]].concat(),
                BOTH_USAGES,
            )
            .await?;
        ca.provide(test, "mine", &renewed).await?;
        let target = Target {
            name: "renewed.test".into(),
            ..demo.target(0, CLIENT_PORT).await?
        };
        wait("the renewed certificate", async || {
            Ok(transport::get(&target, "/version", Duration::from_secs(5)).await?)
        })
        .await?;
        demo.ready().await?;
        ensure!(etcd.is_alive(), "etcd restarted for a renewal");
        demo.verify(writer).await
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_new_peer_ca_is_staged_and_a_certificate_without_the_members_name_is_no_peer() {
    e2e::shared(async |test| {
        let (old, new) = (Authority::new("old").await?, Authority::new("new").await?);
        old.provide(
            test,
            "mine",
            &old.sign(ECDSA, &[wildcard(test)], BOTH_USAGES).await?,
        )
        .await?;
        let demo = test
            .ready_cluster(json!({"tls": {"peer": {"mode": "Provided", "secretName": "mine"}}}))
            .await?;
        let (writer, members) = (demo.writer().await?, demo.members().await?);
        let stranger =
            old.credentials(&old.sign(ECDSA, &["app.test".into()], BOTH_USAGES).await?)?;
        is_refused(&demo, 0, PEER_PORT, &stranger).await?;
        ensure!(
            knock(&demo, 0, transport::REPORT_PORT, &stranger)
                .await
                .is_err(),
            "a stranger read a report"
        );

        let leaf = new.sign(RSA, &[wildcard(test)], BOTH_USAGES).await?;
        new.provide(test, "other", &leaf).await?;
        let edit = json!({"tls": {"peer": {"secretName": "other"}}});
        let (plan, stage) = (
            crate::plugin::plan::foreseen(test, &demo, edit),
            wait_stage(&demo, Some("TrustingBoth")),
        );
        let (plan, _) = tokio::try_join!(plan, stage)?;
        ensure!(plan["fields"] == json!(["tls"]), "{plan}");
        wait_stage(&demo, Some("Overlap")).await?;
        let new = new.credentials(&leaf)?;
        for ordinal in 0..3 {
            wait("the new certificate", async || {
                knock(&demo, ordinal, PEER_PORT, &new).await
            })
            .await?;
        }
        demo.ready().await?;
        ensure!(demo.members().await? == members, "the members changed");
        demo.verify(writer).await
    });
}
