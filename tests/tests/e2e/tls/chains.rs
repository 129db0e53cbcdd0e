//! Provided certificates with a flaw somewhere in their chain: what etcd would reject is refused.

use super::*;
use crate::config::binary::LocalEtcd;
use crate::support::edits::uids;

/// Makes `ca.crt`, `tls.crt` and `tls.key` with openssl. A case calls `cert NAME ISSUER OPTIONS...`
/// for each certificate, the last being `tls`; `tls.crt` gets `mid.crt` too if there is one.
const SCRIPT: &str = r#"
set -e; cd "$1"; names=$2; : >empty.cnf
ec='ec -pkeyopt ec_paramgen_curve:'
CA='-addext basicConstraints=critical,CA:TRUE' LEAF='-addext basicConstraints=CA:FALSE'
cert() {
    name=$1 issuer=$2; shift 2
    [ $issuer = - ] || set -- -CA $issuer.crt -CAkey $issuer.key "$@"
    [ $name != tls ] || set -- -addext "subjectAltName=$names" "$@"
    openssl req -x509 -config empty.cnf -newkey ${KEY:-${ec}P-256} -nodes -days 2 -subj /CN=$name \
        -keyout $name.key -out $name.crt "$@"
    KEY=
}
leaf() { cert tls "$@" $LEAF; }
bundled() { cert ca - $CA; leaf ca; KEY=$OTHER; cert other - $CA "$@"; cat other.crt >>ca.crt; }
eval "$3"
[ ! -e mid.crt ] || cat mid.crt >>tls.crt
"#;

enum Verdict {
    Works,
    /// etcd would reject it.
    Refused(&'static str),
    /// etcd would take it, but the launcher would not.
    Unsupported(&'static str),
}
use Verdict::{Refused, Unsupported, Works};

#[rustfmt::skip]
const CASES: &[(&str, Verdict)] = &[
    ("cert ca - $CA; leaf ca", Works),
    ("cert ca - $CA,pathlen:1 -addext extendedKeyUsage=anyExtendedKeyUsage; cert mid ca $CA,pathlen:0; leaf mid", Works),
    ("KEY=rsa:2048; cert ca - $CA -sha1; KEY=ed25519; leaf ca", Works),
    // Without extensions the root is of version 1.
    ("openssl req -new -config empty.cnf -newkey ${ec}P-384 -nodes -subj /CN=ca -keyout ca.key | openssl x509 -req -key ca.key -out ca.crt; leaf ca", Works),
    ("leaf -; cp tls.crt ca.crt", Works),
    ("cert ca - $CA; leaf ca; cert other - $LEAF; cat other.crt >>ca.crt", Works),
    ("cert ca - $LEAF; leaf ca", Refused("\"CN=ca\" in ca.crt is not a CA: it lacks the basic constraint CA:TRUE")),
    ("cert ca - -addext keyUsage=keyCertSign; leaf ca", Refused("in ca.crt is not a CA")),
    ("cert ca - $CA; cert mid ca $LEAF; leaf mid", Refused("\"CN=mid\" in tls.crt is not a CA")),
    ("cert ca - $CA -addext keyUsage=digitalSignature; leaf ca", Refused("in ca.crt lacks the key usage cert sign")),
    ("cert ca - $CA; cert mid ca $CA -addext keyUsage=cRLSign; leaf mid", Refused("in tls.crt lacks the key usage cert sign")),
    ("cert ca - $CA,pathlen:0; cert mid ca $CA; leaf mid", Refused("in ca.crt has the path length 0")),
    ("cert ca - $CA -addext extendedKeyUsage=serverAuth; leaf ca", Refused("in ca.crt has extended key usages, but not both")),
    ("cert ca - $CA; cert mid ca $CA -addext extendedKeyUsage=clientAuth; leaf mid", Refused("in tls.crt has extended key usages")),
    ("cert ca - $CA -addext 'nameConstraints=critical,permitted;DNS:other.test'; leaf ca", Refused("the name constraints of the certificate \"CN=ca\" forbid")),
    ("cert ca - $CA -addext 'nameConstraints=critical,excluded;RID:1.2.3'; leaf ca", Refused("a critical name constraint of a kind")),
    ("cert ca - $CA -addext 1.2.3=critical,DER:0500; leaf ca", Refused("in ca.crt has the critical extension 1.2.3")),
    ("cert ca - $CA; leaf ca -addext 1.2.3=critical,DER:0500", Refused("in tls.crt has the critical extension 1.2.3")),
    ("cert ca - $CA; leaf ca; openssl x509 -in ca.crt -key ca.key -days -1 -out old.crt; mv old.crt ca.crt", Refused("in ca.crt expired at")),
    ("cert ca - $CA; leaf ca -sha1", Refused("in tls.crt is signed with SHA-1")),
    ("KEY=rsa:512; cert ca - $CA; leaf ca", Refused("in ca.crt has an RSA key of 512 bits")),
    ("cert ca - $CA; leaf ca -set_serial -5", Refused("in tls.crt has a negative serial number")),
    ("bundled -set_serial -5", Refused("\"CN=other\" in ca.crt has a negative serial number")),
    ("bundled -addext 'nameConstraints=permitted;DNS:other.test.'", Refused("malformed name constraint")),
    ("bundled -addext subjectKeyIdentifier=critical,hash", Refused("marks the extension 2.5.29.14 as critical")),
    ("OTHER=${ec}secp256k1; bundled", Refused("in ca.crt has an elliptic key that etcd cannot read")),
    ("bundled; sed '2s/^MI/AA/' other.crt >>ca.crt", Refused("ca.crt holds a malformed certificate")),
    ("cert ca - $CA; KEY=rsa:1024; leaf ca", Unsupported("in tls.crt has an RSA key of 1024 bits")),
    ("cert ca - $CA; KEY=${ec}P-521; leaf ca", Unsupported("in tls.crt has a kind of key that is not supported")),
    ("cert ca - $CA; leaf ca -sha512", Unsupported("is signed in a way that is not supported")),
    ("cert tls - $CA; cp tls.crt ca.crt", Unsupported("in tls.crt is a CA (CA:TRUE)")),
];

async fn make(test: &Test, commands: &str) -> Result<Mounted> {
    let (files, namespace) = (Mounted(TempDir::new()?), &test.namespace);
    let names = format!(
        "DNS:localhost,DNS:demo.{namespace}.svc,DNS:*.demo-members.{namespace}.svc.{}",
        lab::domain()
    );
    lab::run(
        "sh",
        &["-c", SCRIPT, "sh", &files.path(""), &names, commands],
    )
    .await?;
    Ok(files)
}

async fn provide(test: &Test, files: &Mounted) -> Result<()> {
    let read = |file| std::fs::read_to_string(files.path(file));
    let texts = json!({"ca.crt": read("ca.crt")?, "tls.crt": read("tls.crt")?, "tls.key": read("tls.key")?});
    test.secret("mine", texts).await
}

/// Why etcd does not start with these files, or does not serve a client that has the same.
async fn complaint_of_etcd(files: &Mounted) -> Result<Option<String>> {
    let flags = |names: [&str; 3]| -> Vec<_> {
        let pairs = names.into_iter().zip(["ca.crt", "tls.crt", "tls.key"]);
        pairs
            .map(|(name, file)| format!("--{name}={}", files.path(file)))
            .collect()
    };
    let server = flags(["trusted-ca-file", "cert-file", "key-file"]);
    match LocalEtcd::start(lab::DEFAULT_ETCD, &server).await {
        Ok(etcd) => etcd.tls_complaint(&flags(["cacert", "cert", "key"])).await,
        Err(error) if error.to_string().contains("x509:") => Ok(Some(error.to_string())),
        Err(error) => Err(error),
    }
}

async fn members_secret(demo: &Cluster) -> Result<Value> {
    Ok(json!(demo.api::<Secret>().get("demo-members").await?.data))
}

async fn check(test: &Test, demo: &Cluster, number: usize) -> Result<()> {
    let (commands, verdict) = &CASES[number];
    let (files, before) = (make(test, commands).await?, members_secret(demo).await?);
    provide(test, &files).await?;
    // An edit has the controller read the Secrets at once.
    demo.patch(json!({"tls": {"caOverlap": format!("{number}s")}}))
        .await?;
    let complaint = complaint_of_etcd(&files).await?;
    ensure!(
        complaint.is_some() == matches!(verdict, Refused(_)),
        "etcd's complaint is {complaint:?}"
    );
    match verdict {
        Works => {
            let chain = std::fs::read(files.path("tls.crt"))?;
            wait("the members to be given it", async || {
                for side in ["client", "peer"] {
                    let given = demo
                        .secret("demo-members", &format!("{side}.tls.crt"))
                        .await?;
                    ensure!(given == chain, "{}", demo.status().await?.text());
                }
                Ok(())
            })
            .await
        }
        Refused(words) | Unsupported(words) => {
            let fields = [
                "spec.tls.client.secretName: the Secret mine",
                "spec.tls.peer.secretName",
            ];
            demo.wait_status_says(&[&fields[..], &[words]].concat())
                .await?;
            let after = members_secret(demo).await?;
            let is_same = |key| before[key] == after[key];
            let has_ca = demo.secret("demo-members", "peer.ca.crt").await?;
            let ca = std::fs::read_to_string(files.path("ca.crt"))?;
            ensure!(
                is_same("peer.tls.crt")
                    && is_same("client.tls.crt")
                    && !String::from_utf8(has_ca)?.contains(&ca),
                "it was copied to the members"
            );
            Ok(())
        }
    }
}

/// The cluster sleeps, so that no case costs a rollout. etcd's verdict comes from its binary.
#[test]
#[ignore = "long: make test-long"]
fn the_controller_and_etcd_agree_on_each_chain() {
    e2e::shared(async |test| {
        provide(test, &make(test, CASES[0].0).await?).await?;
        let side = json!({"mode": "Provided", "secretName": "mine"});
        let spec = json!({"hibernate": true, "tls": {"client": side, "peer": side}});
        let demo = test.create(spec).await?;
        wait("the members' Secret", async || members_secret(&demo).await).await?;
        let mut wrong = Vec::new();
        for (number, (commands, _)) in CASES.iter().enumerate() {
            let outcome = check(test, &demo, number).await;
            wrong.extend(outcome.err().map(|error| format!("{commands}: {error:#}")));
        }
        ensure!(wrong.is_empty(), "{}", wrong.join("\n"));
        Ok(())
    });
}

#[test]
#[ignore = "long: make test-long"]
fn a_new_peer_ca_that_is_no_ca_is_not_rolled_out() {
    e2e::shared(async |test| {
        provide(test, &make(test, CASES[0].0).await?).await?;
        let spec = json!({"tls": {"peer": {"mode": "Provided", "secretName": "mine"}}});
        let demo = test.ready_cluster(spec).await?;
        let writer = demo.writer().await?;
        let before = (members_secret(&demo).await?, uids(&demo).await?);

        provide(test, &make(test, "cert ca - $LEAF; leaf ca").await?).await?;
        let words = [
            "spec.tls.peer.secretName: the Secret mine",
            "in ca.crt is not a CA",
        ];
        demo.wait_status_says(&words).await?;
        let after = (members_secret(&demo).await?, uids(&demo).await?);
        ensure!(after == before, "it was rolled out");

        demo.delete_pod(1).await?;
        wait("a new pod", async || {
            ensure!(demo.pod(1).await?.uid() != before.1[1], "it is the old one");
            Ok(())
        })
        .await?;
        demo.wait_pod_ready(1, true).await?;
        demo.verify(writer).await
    });
}
