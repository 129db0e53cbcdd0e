//! Who gets through mutual TLS, and which files make an identity.

use std::{fs, path::Path, process::Command, sync::Arc};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{HandshakeKind, NamedGroup, crypto::CryptoProvider};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use transport::Credentials;

use super::*;

type Ca = CertifiedIssuer<'static, KeyPair>;

fn ca_params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

fn new_ca(name: &str) -> Ca {
    Ca::self_signed(ca_params(name), KeyPair::generate().unwrap()).unwrap()
}

fn sign(ca: &Ca, name: &str, key: &KeyPair) -> String {
    CertificateParams::new([name.to_owned()])
        .unwrap()
        .signed_by(key, ca)
        .unwrap()
        .pem()
}

fn files(trusted: &Ca, signer: &Ca, name: &str) -> [String; 3] {
    let key = KeyPair::generate().unwrap();
    [trusted.pem(), sign(signer, name, &key), key.serialize_pem()]
}

fn parse([ca, cert, key]: &[String; 3]) -> Result<Credentials, transport::Error> {
    Credentials::from_pem(ca.as_bytes(), cert.as_bytes(), key.as_bytes())
}

fn mount(dir: &Path, files: &[String; 3]) {
    for (name, content) in ["ca.crt", "tls.crt", "tls.key"].iter().zip(files) {
        fs::write(dir.join(name), content).unwrap();
    }
}

async fn start_with(files: &[String; 3]) -> (Target, TempDir) {
    let dir = TempDir::new().unwrap();
    mount(dir.path(), files);
    (
        start(
            Router::new(),
            ServerTls::Mutual {
                files: transport::Mounted::new(dir.path()).into(),
                name: NAME.into(),
            },
        )
        .await,
        dir,
    )
}

async fn probe_as(target: &Target, files: &[String; 3]) -> Result<(), transport::Error> {
    probe(&Target {
        tls: Some(parse(files).unwrap()),
        ..target.clone()
    })
    .await
}

#[tokio::test]
async fn only_a_certificate_of_our_ca_with_our_name_gets_in() {
    let (ours, other) = (new_ca("ours"), new_ca("other"));
    let (target, _dir) = start_with(&files(&ours, &ours, "*.members.test")).await;
    probe_as(&target, &files(&ours, &ours, "*.members.test"))
        .await
        .unwrap();
    for refused in [
        probe(&target).await,
        probe_as(&target, &files(&ours, &other, NAME)).await,
        probe_as(&target, &files(&ours, &ours, "app.test")).await,
    ] {
        assert!(!refused.unwrap_err().is_timeout());
    }
}

/// In TLS 1.3 the client finishes its handshake before the server has judged it.
async fn connect_without_a_certificate(
    provider: CryptoProvider,
) -> (TlsStream<TcpStream>, tempfile::TempDir) {
    let ours = new_ca("ours");
    let (target, dir) = start_with(&files(&ours, &ours, NAME)).await;
    let mut roots = rustls::RootCertStore::empty();
    roots.add(ours.der().clone()).unwrap();
    let config = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let tcp = TcpStream::connect(target.address).await.unwrap();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let stream = connector.connect(NAME.try_into().unwrap(), tcp).await;
    (stream.unwrap(), dir)
}

#[tokio::test]
async fn keys_are_exchanged_on_x25519_even_with_a_client_that_prefers_p384() {
    let ours = Arc::unwrap_or_clone(transport::crypto_provider());
    let mut other = ours.clone();
    other.kx_groups.rotate_right(1);
    assert_eq!(other.kx_groups[0].name(), NamedGroup::secp384r1);
    for (provider, kind) in [
        (ours, HandshakeKind::Full),
        (other, HandshakeKind::FullWithHelloRetryRequest),
    ] {
        let (stream, _dir) = connect_without_a_certificate(provider).await;
        let connection = stream.get_ref().1;
        let group = connection.negotiated_key_exchange_group().unwrap();
        assert_eq!(group.name(), NamedGroup::X25519);
        assert_eq!(connection.handshake_kind(), Some(kind));
    }
}

#[tokio::test]
async fn a_client_without_a_certificate_is_refused() {
    let provider = Arc::unwrap_or_clone(transport::crypto_provider());
    let (mut stream, _dir) = connect_without_a_certificate(provider).await;
    let error = stream.read_u8().await.unwrap_err();
    assert!(error.to_string().contains("CertificateRequired"), "{error}");
    let _ = stream.shutdown().await;
}

#[tokio::test]
async fn the_client_refuses_a_server_of_another_ca_or_name() {
    let (ours, other) = (new_ca("ours"), new_ca("other"));
    for (server, cause) in [
        (files(&ours, &other, NAME), "UnknownIssuer"),
        (files(&ours, &ours, "app.test"), "not valid for name"),
    ] {
        let (target, _dir) = start_with(&server).await;
        let error = probe_as(&target, &files(&ours, &ours, NAME))
            .await
            .unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn replaced_files_count_from_the_next_connection() {
    let (old, new) = (new_ca("old"), new_ca("new"));
    let (before, after) = (files(&old, &old, NAME), files(&new, &new, NAME));
    let (target, dir) = start_with(&before).await;
    probe_as(&target, &before).await.unwrap();
    mount(dir.path(), &after);
    probe_as(&target, &after).await.unwrap();
    probe_as(&target, &before).await.unwrap_err();

    let loaded = transport::Mounted::new(dir.path()).load().unwrap();
    assert_eq!(loaded.ca_digest(), transport::digest(new.pem().as_bytes()));
    assert!(loaded.is_accepted_by((old.pem() + &new.pem()).as_bytes()));
    assert!(!loaded.is_accepted_by(old.pem().as_bytes()));
}

/// ring can make neither RSA keys nor the older encodings.
fn openssl(dir: &Path, arguments: &str) -> String {
    let output = Command::new("openssl")
        .args(arguments.split(' '))
        .current_dir(dir)
        .output()
        .expect("running openssl");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn pem_works_as_people_save_it() {
    let root = new_ca("root");
    let intermediate = Ca::signed_by(
        ca_params("intermediate"),
        KeyPair::generate().unwrap(),
        &root,
    )
    .unwrap();
    let dir = TempDir::new().unwrap();
    let habits: [fn(&str) -> String; 4] = [
        |pem| pem.replace('\n', "\r\n"),
        |pem| format!("\u{feff}{pem}"),
        |pem| {
            pem.replace("-----BEGIN", "# Grüße\nBag Attributes\n\n-----BEGIN")
                .trim_end()
                .into()
        },
        |pem| pem.lines().map(|line| format!("  {line} \n")).collect(),
    ];
    for (command, label) in [
        ("genrsa -traditional 2048", "BEGIN RSA PRIVATE KEY"),
        ("genpkey -algorithm RSA", "BEGIN PRIVATE KEY"),
        ("ecparam -genkey -name prime256v1", "BEGIN EC PRIVATE KEY"),
        (
            "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384",
            "BEGIN PRIVATE KEY",
        ),
    ] {
        let key = openssl(dir.path(), command);
        assert!(key.contains(label));
        fs::write(dir.path().join("key"), &key).unwrap();
        let pkcs8 = KeyPair::from_pem(&openssl(dir.path(), "pkey -in key")).unwrap();
        let tidy = [
            root.pem(),
            sign(&intermediate, NAME, &pkcs8) + &intermediate.pem(),
            key,
        ];
        for habit in habits {
            let saved = tidy.each_ref().map(|pem| habit(pem));
            let (target, _dir) = start_with(&saved).await;
            probe_as(&target, &saved).await.unwrap();
        }
    }
}

#[test]
fn a_bad_file_is_named_and_no_key_is_ever_shown() {
    let ca = new_ca("ours");
    let good = files(&ca, &ca, NAME);
    let secret = good[2].lines().nth(1).unwrap();
    assert!(!format!("{:?}", parse(&good).unwrap()).contains(secret));
    for (index, content, fault) in [
        (0, String::new(), "ca.crt holds no PEM certificate"),
        (1, good[2].clone(), "tls.crt holds no PEM certificate"),
        (1, good[1][..200].into(), "tls.crt has a damaged PEM block"),
        (
            2,
            good[2].replace("-\n", "-").replace('\n', " "),
            "tls.key holds no unencrypted",
        ),
        (
            2,
            KeyPair::generate().unwrap().serialize_pem(),
            "tls.key is not the key",
        ),
    ] {
        let mut bad = good.clone();
        bad[index] = content;
        let error = parse(&bad).unwrap_err().to_string();
        assert!(error.contains(fault) && !error.contains(secret), "{error}");
    }
}
