//! What a member's pod needs in order to use the Secret `<name>-members`.

use k8s_openapi::api::core::v1::{
    EnvVar, EnvVarSource, KeyToPath, SecretKeySelector, SecretVolumeSource, Volume, VolumeMount,
};
use transport::CLIENT_PORT;

use super::objects::{ROOT_PASSWORD, mounted_keys};
use api::names::Names;
use api::pods::SECRETS as DIR;
use api::{Auth, ClientCertificates, Tls, TlsMode};

const VOLUME: &str = "secrets";

#[derive(Clone, Debug, PartialEq)]
pub struct PodNeeds {
    pub volume: Volume,
    /// For the etcd container, like the two below.
    pub mount: VolumeMount,
    /// For `etcd-launcher run`.
    pub flags: Vec<String>,
    /// Lets `kubectl exec ... etcdctl` work without flags.
    pub env: Vec<EnvVar>,
}

pub fn pod_needs(names: &Names, tls: &Tls, auth: Option<&Auth>) -> PodNeeds {
    // The Secret's key `peer.tls.crt` is the file `peer/tls.crt`.
    let items = mounted_keys(tls).into_iter().map(|key| KeyToPath {
        path: key.replacen('.', "/", 1),
        key,
        mode: None,
    });
    PodNeeds {
        volume: Volume {
            name: VOLUME.into(),
            secret: Some(SecretVolumeSource {
                secret_name: Some(names.members_secret()),
                items: Some(items.collect()),
                ..Default::default()
            }),
            ..Default::default()
        },
        mount: VolumeMount {
            name: VOLUME.into(),
            mount_path: DIR.into(),
            read_only: Some(true),
            ..Default::default()
        },
        flags: flags(tls),
        env: etcdctl_env(names, tls, auth),
    }
}

fn flags(tls: &Tls) -> Vec<String> {
    let mut flags = vec![format!("--auth={DIR}/auth")];
    if tls.client.mode() != TlsMode::Disabled {
        flags.push(format!("--client-tls={DIR}/client"));
        if tls.client.client_certificates == ClientCertificates::NotRequired {
            flags.push("--client-certificates=not-required".into());
        }
    }
    if tls.peer.mode() != TlsMode::Disabled {
        flags.push(format!("--peer-tls={DIR}/peer"));
    }
    flags
}

fn etcdctl_env(names: &Names, tls: &Tls, auth: Option<&Auth>) -> Vec<EnvVar> {
    let var = |name: &str, value: String| EnvVar {
        name: format!("ETCDCTL_{name}"),
        value: Some(value),
        value_from: None,
    };
    let identity = match tls.client.mode() {
        TlsMode::Managed => Some("root"),
        // We cannot sign under the user's CA, but the server's certificate is good for clients too.
        TlsMode::Provided => Some("client"),
        TlsMode::Disabled => None,
    };
    let mut env = Vec::new();
    // etcdctl refuses a flag that a variable shadows, so this is set only where its default,
    // 127.0.0.1, may be missing from the certificate.
    if tls.client.mode() == TlsMode::Provided {
        env.push(var("ENDPOINTS", format!("https://localhost:{CLIENT_PORT}")));
    }
    if let Some(identity) = identity {
        env.push(var("CACERT", format!("{DIR}/client/ca.crt")));
        env.push(var("CERT", format!("{DIR}/{identity}/tls.crt")));
        env.push(var("KEY", format!("{DIR}/{identity}/tls.key")));
    }
    if tls.client.has_managed_logins() {
        return env;
    }
    env.push(EnvVar {
        name: "LAUNCHER_AUTH".into(),
        ..var("", format!("{DIR}/auth"))
    });
    // For a launcher that puts no etcdctl of its own on the PATH.
    if auth.is_some_and(|auth| auth.enabled == Some(true)) {
        let password = SecretKeySelector {
            name: names.members_secret(),
            key: ROOT_PASSWORD.into(),
            optional: None,
        };
        env.push(var("USER", "root".into()));
        env.push(EnvVar {
            name: "ETCDCTL_PASSWORD".into(),
            value: None,
            value_from: Some(EnvVarSource {
                secret_key_ref: Some(password),
                ..Default::default()
            }),
        });
    }
    env
}
