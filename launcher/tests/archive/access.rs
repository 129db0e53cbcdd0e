//! etcd under TLS and auth.

use rcgen::KeyPair;

use crate::harness::{Etcd, Place, SECRET, address, certificates};

#[test]
fn a_backup_gets_in_by_certificate_by_password_and_by_the_launchers_token() {
    let place = Place::new();
    certificates(&place, "tls");
    certificates(&place, "other");
    place.write("ca-only/ca.crt", place.read("tls/ca.crt"));
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    place.write("auth/token.key", key.serialize_pem());
    place.write("auth/token.pub", key.public_key_pem());
    place.write("password", format!("\u{feff}{SECRET}\r\n"));
    place.write("wrong", format!("{SECRET}?"));
    let start = |flags: &str| {
        let flags = format!(
            "--cert-file=tls/tls.crt --key-file=tls/tls.key --bcrypt-cost=4 {flags} \
             --auth-token=jwt,pub-key=auth/token.pub,priv-key=auth/token.key,sign-method=ES256"
        );
        let mut etcd = Etcd::launch(&place, "3.6", "etcd", address(), &flags);
        etcd.flags = "--cacert=tls/ca.crt --cert=tls/tls.crt --key=tls/tls.key".into();
        etcd.ready()
    };
    let attempt = |etcd: &Etcd, flags: &str| {
        let line = format!(
            "backup --wait=1ms --idle-timeout=10m --endpoints={} --to=store {flags}",
            etcd.url
        );
        place.run(&line)
    };
    let as_root = "--client-tls=ca-only --user=root --password-file";

    let etcd = start("--client-cert-auth --trusted-ca-file=tls/ca.crt");
    place.backup(&etcd, "--to=store --client-tls=tls");
    attempt(&etcd, "--client-tls=other").fails_with("UnknownIssuer");
    attempt(&etcd, "--client-tls=ca-only").fails_with("no endpoint is a current voter");
    attempt(&etcd, "--client-tls=tls --cluster-id=abc").fails_with(", not abc");
    etcd.stop();

    let etcd = start("");
    place.backup(&etcd, &format!("--to=store {as_root}=password"));
    etcd.ctl(&format!("user add root:{SECRET}"));
    etcd.ctl("auth enable");
    place.backup(&etcd, &format!("--to=store {as_root}=password"));
    place.backup(&etcd, "--to=store --client-tls=ca-only --auth=auth");
    attempt(&etcd, &format!("{as_root}=wrong")).fails_with("invalid user ID or password");
    attempt(&etcd, "--client-tls=ca-only").fails_with("user name is empty");
    assert_eq!(place.list("--from=store").len(), 4);
}

/// Before any request, etcd serves as well as a store to show a certificate.
#[test]
fn a_certificate_that_only_go_accepts_is_refused_in_plain_words() {
    let place = Place::new();
    place.write("s3/AWS_ACCESS_KEY_ID", "id");
    place.write("s3/AWS_SECRET_ACCESS_KEY", SECRET);
    for (name, options, words) in [
        (
            "ca",
            "-pkeyopt ec_paramgen_curve:P-256 -addext basicConstraints=CA:TRUE",
            "is a CA (CA:TRUE)",
        ),
        (
            "hash",
            "-pkeyopt ec_paramgen_curve:P-256 -sha512 -addext basicConstraints=CA:FALSE",
            "SHA-256 or SHA-384",
        ),
        (
            "curve",
            "-pkeyopt ec_paramgen_curve:P-521 -addext basicConstraints=CA:FALSE",
            "on P-521",
        ),
    ] {
        place.write(&format!("{name}/ca.crt"), "");
        let line = format!(
            "req -x509 -newkey ec -nodes -subj /CN=etcd {options} -addext subjectAltName=IP:{} \
             -keyout {name}/key.pem -out {name}/ca.crt",
            address().ip()
        );

        let made = place.command("openssl", &line).output();
        assert!(made.unwrap().status.success());
        let flags = format!("--cert-file={name}/ca.crt --key-file={name}/key.pem");
        let mut etcd = Etcd::launch(&place, "3.6", &format!("{name}-data"), address(), &flags);
        etcd.flags = format!("--cacert={name}/ca.crt");
        let etcd = etcd.ready();
        let url = &etcd.url;
        (place.run(&format!(
            "backup --wait=1ms --endpoints={url} --to=store --client-tls={name}"
        )))
        .fails_with(words);
        let store =
            format!("--endpoint={url} --store-ca={name}/ca.crt --credentials=s3 --idle-timeout=1s");
        place
            .run(&format!("list --from=s3://b {store}"))
            .fails_with(words);
    }
}

#[test]
fn googles_federated_credentials_are_refused_by_name() {
    let place = Place::new();
    place.write(
        "gcs/GOOGLE_SERVICE_ACCOUNT_KEY",
        r#"{"type": "external_account"}"#,
    );
    let list = "list --from=gs://b --endpoint=http://127.0.0.1:1 --credentials=gcs";
    place
        .run(list)
        .fails_with("external_account (Workload Identity Federation) are not supported");
}
