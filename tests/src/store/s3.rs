//! A real S3 server.

use std::fs::{self, File};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use anyhow::{Context, Result, bail};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::files;
use crate::{Process, Test, lab, wait};

const USER: &str = "backups";
const PASSWORD: &str = "not-a-real-secret";
/// Below the ports that the kernel and Kubernetes hand out.
const PORTS: std::ops::Range<u16> = 19000..19100;

/// A MinIO of one test's own, on the lab's hub. It ends when this is dropped.
pub struct S3 {
    pub address: SocketAddr,
    ca: Option<String>,
    server: Child,
    directory: TempDir,
    _port: File,
}

impl S3 {
    pub const BUCKET: &str = "backups";
    /// The server also answers for `<bucket>.<this>`, which pods know only by [`Self::aliases`].
    pub const HOST: &str = "s3.store.test";

    async fn start(with_tls: bool) -> Result<S3> {
        let program = lab::run(&lab::file("scripts/stores").to_string_lossy(), &["s3"]).await?;
        let (address, port) = free_address()?;
        let directory = TempDir::with_prefix_in("s3-", lab::dir())?;
        let path = |name: &str| directory.path().join(name);
        for name in ["certs", "credentials", &format!("data/{}", Self::BUCKET)] {
            fs::create_dir_all(path(name))?;
        }
        fs::write(path("credentials/AWS_ACCESS_KEY_ID"), USER)?;
        fs::write(path("credentials/AWS_SECRET_ACCESS_KEY"), PASSWORD)?;
        let ca = with_tls
            .then(|| certify(directory.path(), address.ip()))
            .transpose()?;
        let log = File::create(lab::dir().join(format!("log/s3-{}.log", address.port())))?;
        // It must not outlive a test that is killed.
        let server = Command::new("setpriv")
            .args(["--pdeathsig=KILL", program.trim(), "server", "--quiet"])
            .arg(format!("--address={address}"))
            .arg("--certs-dir")
            .args([path("certs"), path("data")])
            .envs([
                ("MINIO_ROOT_USER", USER),
                ("MINIO_ROOT_PASSWORD", PASSWORD),
                ("MINIO_DOMAIN", Self::HOST),
                (
                    "MINIO_KMS_SECRET_KEY",
                    "lab:bm90LWEtcmVhbC1rZXktbm90LWEtcmVhbC1rZXktMDA=",
                ),
                ("MINIO_UPDATE", "off"),
                ("MINIO_BROWSER", "off"),
                ("MINIO_CALLHOME_ENABLE", "off"),
            ])
            .stdout(log.try_clone()?)
            .stderr(log)
            .kill_on_drop(true)
            .spawn()
            .context("starting MinIO")?;
        let s3 = S3 {
            address,
            ca,
            server,
            directory,
            _port: port,
        };
        let health = format!("{}/minio/health/cluster", s3.endpoint());
        let curl = [
            "--silent",
            "--fail",
            "--insecure",
            "--noproxy",
            "*",
            "--max-time",
            "5",
            &health,
        ];
        wait("MinIO to start", async || lab::run("curl", &curl).await).await?;
        Ok(s3)
    }

    pub fn endpoint(&self) -> String {
        let scheme = if self.ca.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.address)
    }

    /// Sends a signed request with curl, and returns the answer.
    pub async fn ask(&self, service: &str, path: &str, flags: &[&str]) -> Result<String> {
        let (user, url) = (
            format!("{USER}:{PASSWORD}"),
            format!("{}/{path}", self.endpoint()),
        );
        let signed = format!("aws:amz:us-east-1:{service}");
        let usual = [
            "-sS",
            "--fail-with-body",
            "--noproxy",
            "*",
            "--max-time",
            "20",
        ];
        let request = ["--aws-sigv4", &signed, "--user", &user, &url];
        let unsigned = ["-Hx-amz-content-sha256: UNSIGNED-PAYLOAD"];
        let body = if service == "s3" { &unsigned[..] } else { &[] };
        lab::run("curl", &[&usual[..], &request, body, flags].concat()).await
    }

    /// A resource's `store`, at `s3://backups/etcd`.
    pub fn store(&self) -> Value {
        let url = format!("s3://{}/etcd", Self::BUCKET);
        let mut store = json!({"url": url, "secretName": "s3", "endpoint": self.endpoint()});
        if self.ca.is_some() {
            store["caSecretRef"] = json!({"name": "s3-ca", "key": "ca.crt"});
        }
        store
    }

    /// A `podTemplate` under which a Job finds the server by [`Self::HOST`].
    pub fn aliases(&self) -> Value {
        let names = [
            Self::HOST.to_owned(),
            format!("{}.{}", Self::BUCKET, Self::HOST),
        ];
        json!({"spec": {"hostAliases": [{"ip": self.address.ip(), "hostnames": names}]}})
    }

    /// Makes the Secrets of [`Self::store`] in a test's namespace.
    pub async fn admit(&self, test: &Test) -> Result<()> {
        let credentials = json!({"AWS_ACCESS_KEY_ID": USER, "AWS_SECRET_ACCESS_KEY": PASSWORD});
        test.secret("s3", credentials).await?;
        match &self.ca {
            Some(ca) => test.secret("s3-ca", json!({"ca.crt": ca})).await,
            None => Ok(()),
        }
    }

    /// The URL of every object, in order, as the server's disk has them.
    pub fn objects(&self) -> Result<Vec<String>> {
        let files = files(&self.directory.path().join("data").join(Self::BUCKET))?;
        let objects = files.iter().filter_map(|it| it.strip_suffix("/xl.meta"));
        Ok(objects
            .map(|it| format!("s3://{}/{it}", Self::BUCKET))
            .collect())
    }

    /// Those of [`Self::objects`] that hold a snapshot.
    pub fn backups(&self) -> Result<Vec<String>> {
        let mut objects = self.objects()?;
        objects.retain(|it| it.ends_with(".backup"));
        Ok(objects)
    }

    /// The files of the uploads that have been started and not completed.
    pub fn parts(&self) -> Result<Vec<String>> {
        let mut files = files(&self.directory.path().join("data/.minio.sys/multipart"))?;
        files.retain(|it| it.contains("/part."));
        Ok(files)
    }

    /// Runs a command of the launcher, such as `list` or `fetch`, against this server.
    pub async fn launcher(&self, args: &[&str]) -> Result<String> {
        let directory = self.directory.path().display();
        let mut flags = vec![
            format!("--endpoint={}", self.endpoint()),
            format!("--credentials={directory}/credentials"),
        ];
        flags.extend(
            self.ca
                .iter()
                .map(|_| format!("--store-ca={directory}/ca.crt")),
        );
        let args: Vec<_> = args
            .iter()
            .copied()
            .chain(flags.iter().map(String::as_str))
            .collect();
        lab::run(
            &lab::file("dist/bin/etcd-launcher").to_string_lossy(),
            &args,
        )
        .await
    }

    /// Stopping it with a signal makes a store that accepts connections and never answers.
    pub fn process(&self) -> Result<Process> {
        let pid = self.server.id().context("MinIO has ended")?.try_into()?;
        Ok(Process { pid })
    }
}

/// The port is the caller's for as long as the file stays open.
fn free_address() -> Result<(SocketAddr, File)> {
    let resolver = fs::read_to_string(lab::dir().join("resolv.conf"))?;
    let hub = resolver
        .lines()
        .find_map(|it| it.strip_prefix("nameserver "));
    let hub: IpAddr = hub.context("the lab has no name server")?.parse()?;
    for port in PORTS {
        let lock = File::create(lab::dir().join(format!("port{port}.lock")))?;
        // The last owner's server may still be on its way out.
        if lock.try_lock().is_ok() && std::net::TcpListener::bind((hub, port)).is_ok() {
            return Ok((SocketAddr::new(hub, port), lock));
        }
    }
    bail!("no port is free for a store")
}

/// Returns the CA.
fn certify(directory: &Path, address: IpAddr) -> Result<String> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(DnType::CommonName, "store CA");
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
    let key = KeyPair::generate()?;
    let names = [
        address.to_string(),
        S3::HOST.into(),
        format!("*.{}", S3::HOST),
    ];
    let certificate = CertificateParams::new(names)?.signed_by(&key, &ca)?;
    fs::write(directory.join("certs/public.crt"), certificate.pem())?;
    fs::write(directory.join("certs/private.key"), key.serialize_pem())?;
    fs::write(directory.join("ca.crt"), ca.pem())?;
    Ok(ca.pem())
}

impl Test {
    /// Starts an S3 server over plain HTTP, and makes its Secret.
    pub async fn s3(&self) -> Result<S3> {
        let s3 = S3::start(false).await?;
        s3.admit(self).await.map(|()| s3)
    }

    /// As [`Self::s3`], over TLS under a private CA.
    pub async fn s3_with_tls(&self) -> Result<S3> {
        let s3 = S3::start(true).await?;
        s3.admit(self).await.map(|()| s3)
    }
}
