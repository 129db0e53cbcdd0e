//! A kube-apiserver with an etcd of its own, and its record of the controller's requests.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use e2e::prelude::*;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tokio::process::{Child, Command};

pub struct Server {
    pub client: Client,
    pub work: PathBuf,
    audit: File,
    _processes: [Child; 2],
}

/// Those about the controller's Lease are left out: they are the same at any number of clusters.
#[derive(Default)]
pub struct Requests {
    pub reads: f64,
    pub writes: f64,
}

/// Starts a command line in `work`, with its output in a file there.
pub fn spawn(work: &Path, line: &str) -> Result<Child> {
    let mut words = line.split_whitespace();
    let program = words.next().unwrap_or_default();
    let log = File::create(work.join(format!("{program}.log")))?;
    let mut command = Command::new(program);
    command.args(words).current_dir(work).env_clear();
    command.env("PATH", std::env::var_os("PATH").unwrap_or_default());
    command.env("KUBECONFIG", "controller.kubeconfig");
    command.stdout(log.try_clone()?).stderr(log);
    command.kill_on_drop(true).spawn().context(line.to_owned())
}

impl Server {
    pub async fn start(work: &Path) -> Result<Server> {
        let links = lab::run("ip", &["-oneline", "link", "show", "up"]).await?;
        ensure!(
            links.is_empty(),
            "this needs a new network namespace: use `make bench-fleet`"
        );
        lab::run("ip", &["link", "set", "lo", "up"]).await?;
        write_files(work)?;
        let processes = [
            spawn(work, "etcd --data-dir=store --unsafe-no-fsync")?,
            spawn(
                work,
                "kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=127.0.0.1 \
                 --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/16 \
                 --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens.csv \
                 --service-account-issuer=bench --service-account-key-file=tls.crt \
                 --service-account-signing-key-file=tls.key --disable-admission-plugins=ServiceAccount \
                 --audit-policy-file=policy.json --audit-log-path=audit.log --audit-log-maxsize=2000",
            )?,
        ];
        let kubeconfig = work.join("bench.kubeconfig");
        let kubectl = async |args: &[&str]| {
            lab::kubectl(&[&["--kubeconfig", &kubeconfig.to_string_lossy()], args].concat()).await
        };
        wait("the API server", async || {
            kubectl(&["get", "--raw=/readyz"]).await
        })
        .await?;
        kubectl(&[
            "create",
            "-f",
            &lab::file("manifests/crds").to_string_lossy(),
        ])
        .await?;
        kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).await?;
        let options = KubeConfigOptions::default();
        let mut config =
            Config::from_custom_kubeconfig(Kubeconfig::read_from(&kubeconfig)?, &options).await?;
        config.proxy_url = None;
        Ok(Server {
            client: Client::try_from(config)?,
            work: work.into(),
            audit: File::open(work.join("audit.log"))?,
            _processes: processes,
        })
    }

    /// The controller's requests since this was last called.
    pub fn requests(&self) -> Result<Requests> {
        let (mut text, mut requests) = (String::new(), Requests::default());
        (&self.audit).read_to_string(&mut text)?;
        for (verb, _) in text
            .split(r#""verb":""#)
            .skip(1)
            .filter_map(|it| it.split_once('"'))
        {
            match verb {
                "get" | "list" | "watch" => requests.reads += 1.0,
                _ => requests.writes += 1.0,
            }
        }
        Ok(requests)
    }
}

fn write_files(work: &Path) -> Result<()> {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    fs::write(work.join("tls.crt"), identity.cert.pem())?;
    fs::write(work.join("tls.key"), identity.signing_key.serialize_pem())?;
    let mut tokens = String::new();
    for user in ["bench", "controller"] {
        let token = format!("{:032x}", fastrand::u128(..));
        tokens += &format!("{token},{user},{user},system:masters\n");
        let cluster = json!({"server": "https://127.0.0.1:6443", "certificate-authority": work.join("tls.crt")});
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "bench",
            "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": user}}],
            "clusters": [{"name": "bench", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
        });
        fs::write(
            work.join(format!("{user}.kubeconfig")),
            kubeconfig.to_string(),
        )?;
    }
    fs::write(work.join("tokens.csv"), tokens)?;
    let policy = json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["ResponseStarted", "ResponseComplete"],
        "rules": [
            {"level": "None", "resources": [{"group": "coordination.k8s.io"}]},
            {"level": "Metadata", "users": ["controller"]},
        ],
    });
    Ok(fs::write(work.join("policy.json"), policy.to_string())?)
}
