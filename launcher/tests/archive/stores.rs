//! Upload, list, prune, record and restore, on each kind of store.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;

use ring::digest::{SHA256, digest};
use serde_json::json;

use crate::harness::{
    Azurite, Etcd, Gate, Minio, Place, Recorder, SECRET, address, relay, stdout, url,
};

/// The last backup is `mebibytes` large: from 6, it goes up in parts.
fn cycle(place: &Place, directory: &str, store: &str, mebibytes: u64) {
    let etcd = Etcd::start(place, "3.6", "etcd");
    let backup = |flags: &str| place.backup(&etcd, &format!("{store} --to={directory}{flags}"));
    let pruning = " --schedule=ours --keep-count=2";
    let below = backup("/below --schedule=ours");
    let others = [backup(""), backup(" --schedule=theirs")];
    let (first, second) = (backup(pruning), backup(pruning));
    assert_eq!(
        (&second["pruned"], &second["oldestKept"]),
        (&json!(0), &first["url"])
    );
    etcd.ctl("put key value");
    etcd.fill(mebibytes);
    let third = backup(pruning);
    assert_eq!(third["pruneError"], json!(null));
    assert_eq!(
        (&third["pruned"], &third["oldestKept"]),
        (&json!(1), &second["url"])
    );
    assert!(third["sizeBytes"].as_u64().unwrap() > mebibytes << 20);
    let left = [&others[0], &others[1], &second, &third, &below].map(url);
    assert_eq!(place.list(&format!("{store} --from={directory}")), left);
    (place.run(&format!("fetch {store} --from={} --out=none", url(&first))))
        .fails_with("there is no such object");

    let recorder = Recorder::start(place, &etcd, &format!("{store} --to={directory}"));
    etcd.ctl("put later change");
    recorder.reaches(etcd.revision());
    recorder.stop();
    let flags = format!("{store} --from={directory}/ --data-dir=restored");
    assert_eq!(url(&place.restore("3.6", &flags).json()), url(&third));
    let restored = Etcd::start(place, "3.6", "restored");
    assert_eq!(
        [restored.get("key"), restored.get("later")],
        ["value", "change"]
    );
}

#[test]
fn a_directory_with_encryption() {
    let place = Place::new();
    place.write("key", SECRET.repeat(2));
    let directory = "a%41#$(b)é";
    cycle(&place, directory, "--encryption-key=key", 0);
    assert_eq!(place.files(directory).len(), 2 * 4 + 2);

    let etcd = Etcd::start(&place, "3.6", "etcd");
    let last = place.backup(
        &etcd,
        &format!("--to={directory} --schedule=ours --keep-age=1ms"),
    );
    assert_eq!(last["pruned"], 2);
    let object = place.read(url(&last).strip_prefix("file://").unwrap());
    let sha256 = format!("{:?}", digest(&SHA256, &object));
    assert_eq!(last["sha256"], sha256.strip_prefix("SHA256:").unwrap());
    assert_eq!(last["sizeBytes"], object.len());
}

#[test]
fn s3_over_plain_http_on_a_server_that_rejects_checksum_trailers() {
    let place = Place::new();
    let minio = Minio::start(&place);
    let checksums = &[
        "x-amz-trailer",
        "x-amz-checksum",
        "x-amz-sdk-checksum",
        "aws-chunked",
    ];
    let via = relay(minio.address, &Gate::forbidding(checksums));
    let control = format!("-i -H x-amz-trailer:x-amz-checksum-crc32 http://{via}/bucket/");
    assert!(stdout(&mut minio.curl(&control)).contains("400 Bad Request"));
    let store = format!("--endpoint=http://{via} --credentials=credentials");
    cycle(&place, "s3://bucket/a%41+b", &store, 6);

    let etcd = Etcd::start(&place, "3.6", "etcd");
    let backup = format!(
        "backup --wait=2m --endpoints={} {}",
        etcd.url,
        minio.flags()
    );
    (place.run(&format!("{backup} --to=s3://missing/d"))).fails_with("NoSuchBucket");

    let via = relay(minio.address, &Gate::forbidding(&["delete /"]));
    let flags = format!(
        "--to=s3://bucket/a%41+b --schedule=ours --keep-count=1 \
         --endpoint=http://{via} --credentials=credentials"
    );
    let unpruned = place.backup(&etcd, &flags);
    assert!(
        unpruned["pruneError"]
            .as_str()
            .unwrap()
            .starts_with("deleting s3://")
    );
    assert_eq!(
        (&unpruned["pruned"], &unpruned["oldestKept"]),
        (&json!(0), &json!(null))
    );

    place.write("credentials/AWS_SECRET_ACCESS_KEY", format!("{SECRET}?"));
    (place.run(&format!("{backup} --to=s3://bucket/d")))
        .fails_with("403 Forbidden: SignatureDoesNotMatch");
}

#[test]
fn s3_with_the_bucket_in_the_host_name() {
    let servers = Place::new();
    let minio = Minio::start(&servers);
    // As the client's proxy, MinIO gets the requests without any name being looked up.
    let via = relay(minio.address, &Gate::forbidding(&["test/bucket"]));
    let mut place = Place::new();
    place.environment = vec![
        ("HTTP_PROXY", format!("http://{via}")),
        ("AWS_ACCESS_KEY_ID", "tester".into()),
        ("AWS_SECRET_ACCESS_KEY", SECRET.into()),
    ];
    let store = "--endpoint=http://s3.test --addressing=host";
    cycle(&place, "s3://bucket/d", store, 0);
    assert_eq!(servers.files("minio/bucket"), ["d"]);
}

#[test]
fn s3_under_a_private_ca_and_with_a_web_identity() {
    let place = Place::new();
    let minio = Minio::start_with_tls(&place);
    let store = format!("{} --store-ca=store-tls/ca.crt", minio.flags());
    let doubter = place.start(&format!("list --from=s3://bucket {}", minio.flags()));
    cycle(&place, "s3://bucket/d", &store, 0);
    let refusal = format!("UnknownIssuer (asking {})", minio.url);
    doubter.finish().fails_with(&refusal);

    let (sts, asked) = token_service(&place);
    let mut pod = Place::new();
    pod.write("token", "the-pods-token");
    pod.write("ca.crt", place.read("store-tls/ca.crt"));
    pod.environment = vec![
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "token".into()),
        ("AWS_ROLE_ARN", "arn:aws:iam::1:role/backups".into()),
        ("AWS_ENDPOINT_URL_STS", sts.clone()),
        ("AWS_METADATA_ENDPOINT", sts),
    ];
    let flags = format!(
        "--from=s3://bucket --endpoint={} --store-ca=ca.crt",
        minio.url
    );
    assert_eq!(pod.list(&flags).len(), 5);
    assert!(
        asked
            .join()
            .unwrap()
            .contains("WebIdentityToken=the-pods-token")
    );
}

/// Stands in for AWS's STS, once. Returns its URL, and later the request's first line.
fn token_service(place: &Place) -> (String, std::thread::JoinHandle<String>) {
    let chain = transport::certificates_from_pem("", &place.read("store-tls/tls.crt")).unwrap();
    let key = transport::key_from_pem("", &place.read("store-tls/tls.key")).unwrap();
    let config = rustls::ServerConfig::builder_with_provider(transport::crypto_provider());
    let config = (config.with_safe_default_protocol_versions().unwrap()).with_no_client_auth();
    let config = Arc::new(config.with_single_cert(chain, key).unwrap());
    let listener = TcpListener::bind(address()).unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let serve = move || {
        let tls = rustls::ServerConnection::new(config).unwrap();
        let mut stream = rustls::StreamOwned::new(tls, listener.accept().unwrap().0);
        let lines = BufReader::new(&mut stream).lines().map(Result::unwrap);
        let mut head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let body = format!(
            "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
             <AccessKeyId>tester</AccessKeyId><SecretAccessKey>{SECRET}</SecretAccessKey>\
             <SessionToken></SessionToken><Expiration>2100-01-01T00:00:00Z</Expiration>\
             </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"
        );
        let length = body.len();
        write!(
            stream,
            "HTTP/1.1 200 OK\r\ncontent-length: {length}\r\n\r\n{body}"
        )
        .unwrap();
        stream.flush().unwrap();
        head.swap_remove(0)
    };
    (url, std::thread::spawn(serve))
}

#[test]
#[ignore = "long: make test-long"]
fn azure_with_an_account_key_and_with_a_signature() {
    let place = Place::new();
    let azurite = Azurite::start(&place);
    let store = format!("--endpoint={} --credentials=credentials", azurite.url);
    cycle(&place, "az://bucket/d", &store, 6);
    (place.run(&format!("list --from=az://missing {store}"))).fails_with("ContainerNotFound");

    let pod = Place::new();
    pod.write("credentials/AZURE_STORAGE_ACCOUNT_NAME", "tester");
    pod.write("credentials/AZURE_STORAGE_SAS_KEY", Azurite::sas());
    cycle(&pod, "az://bucket/signed", &store, 0);
    pod.write("credentials/AZURE_STORAGE_SAS_KEY", Azurite::sas() + SECRET);
    (pod.run(&format!("list --from=az://bucket {store}"))).fails_with("403 Forbidden");
}

/// No packaged emulator takes uploads through GCS's XML API. That API is modelled on S3's, so this
/// shows that our gs:// client is put together right, and nothing about Google's servers.
#[test]
#[ignore = "long: make test-long"]
fn the_gcs_client_on_a_public_s3_bucket() {
    let place = Place::new();
    let minio = Minio::start(&place);
    let resources = ["arn:aws:s3:::bucket", "arn:aws:s3:::bucket/*"];
    let all = json!({"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": resources});
    place.write(
        "policy",
        json!({"Version": "2012-10-17", "Statement": [all]}).to_string(),
    );
    let publish = format!(
        "--fail -X PUT --data-binary @policy {}/bucket?policy=",
        minio.url
    );
    stdout(&mut minio.curl(&publish));
    let account =
        json!({"private_key": "", "private_key_id": "", "client_email": "", "disable_oauth": true});
    place.write(
        "credentials/GOOGLE_SERVICE_ACCOUNT_KEY",
        account.to_string(),
    );
    cycle(&place, "gs://bucket/d", &minio.flags(), 6);
}
