//! What a user's Secret holds.

use std::collections::BTreeMap;

use api::names::{USER_CLUSTER_LABEL, USER_LABEL, USER_NAMESPACE_LABEL};
use api::{EtcdUser, TlsMode, UserLogin, UserReason as Reason};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::json;

use super::status::Refusal;
use crate::observed::Observed;
use crate::tls::{self, ClientCa};

/// The EtcdUser's UID. A later one of the same name takes over the Secret, but not the credentials.
const UID: &str = "etcdlauncher.io/user-uid";
/// `secret.keys` as it was when the Secret was written.
const KEYS: &str = "etcdlauncher.io/keys";
/// The passwords are 192 random bits, which no slower hash would make safer.
const BCRYPT_COST: u32 = 4;

/// By the keys' usual names.
pub type Data = BTreeMap<String, String>;

pub struct Contents {
    pub data: Data,
    pub expiry: Option<Timestamp>,
    pub renew_at: Option<Timestamp>,
}

fn labels(user: &EtcdUser) -> [(String, String); 3] {
    [
        (USER_LABEL, user.name_any()),
        (USER_CLUSTER_LABEL, user.spec.cluster_name.clone()),
        (USER_NAMESPACE_LABEL, user.namespace().unwrap_or_default()),
    ]
    .map(|(key, value)| (key.into(), value))
}

/// Whether the user may overwrite it.
pub fn is_for(secret: &Secret, user: &EtcdUser) -> bool {
    (labels(user).iter()).all(|(key, value)| secret.labels().get(key) == Some(value))
}

pub fn has_credentials_of(secret: &Secret, user: &EtcdUser) -> bool {
    is_for(secret, user) && secret.annotations().get(UID) == user.metadata.uid.as_ref()
}

fn value(secret: &Secret, key: &str) -> Option<String> {
    let renamed: Data = serde_json::from_str(secret.annotations().get(KEYS)?).ok()?;
    let bytes = secret
        .data
        .as_ref()?
        .get(renamed.get(key).map_or(key, String::as_str))?;
    String::from_utf8(bytes.0.clone()).ok()
}

/// Unless someone has put another kind there than we make.
pub fn password(secret: &Secret) -> Option<String> {
    value(secret, "password").filter(|it| it.len() == 32)
}

fn failed(cause: impl std::fmt::Display) -> Refusal {
    (
        Reason::RequestFailed,
        format!("making credentials: {cause}"),
    )
}

/// The password or a new one, with its hash. The salt is the user's, so that each controller gets the
/// same hash: setting another would void every client's token.
pub fn hashed(password: Option<String>, user: &EtcdUser) -> Result<(String, String), Refusal> {
    let password = password
        .map_or_else(tls::random_password, Ok)
        .map_err(failed)?;
    let digest = ring::digest::digest(
        &ring::digest::SHA256,
        user.uid().unwrap_or_default().as_bytes(),
    );
    let salt = std::array::from_fn(|at| digest.as_ref()[at]);
    let hash = bcrypt::hash_with_salt(&password, BCRYPT_COST, salt).map_err(failed)?;
    Ok((password, hash.format_for_version(bcrypt::Version::TwoA)))
}

pub fn contents(
    cluster: &Observed<'_>,
    user: &EtcdUser,
    held: Option<&Secret>,
    password: Option<&str>,
    ca: &ClientCa,
    now: Timestamp,
) -> Result<Contents, Refusal> {
    let (tls, names, name) = (&cluster.spec.tls.client, cluster.names, user.name_any());
    let (mut data, mut times) = (Data::new(), None);
    let mut put = |key: &str, value| data.insert(key.into(), value);
    let scheme = tls.scheme();
    put(
        "endpoints",
        format!(
            "{scheme}://{}.{}.svc:{}",
            names.cluster,
            names.namespace,
            transport::CLIENT_PORT
        ),
    );
    if tls.mode() != TlsMode::Disabled {
        put("ca.crt", ca.bundle());
    }
    if let Some(password) = password {
        put("username", name.clone());
        put("password", password.into());
    }
    if tls.has_managed_logins() {
        // etcd's JSON gateway refuses a certificate that names a user.
        let login = (user.spec.login == UserLogin::Certificate).then_some(name.as_str());
        let [certificate, key] = ["tls.crt", "tls.key"].map(|key| value(held?, key));
        let issued = ca
            .certificate(login, certificate.as_ref().zip(key.as_ref()), now)
            .map_err(failed)?;
        let issued = issued.ok_or((
            Reason::ClusterUnavailable,
            "waiting for the cluster's new CA".into(),
        ))?;
        times = Some((issued.not_after, issued.renew_at));
        put("tls.crt", issued.certificate);
        put("tls.key", issued.key);
    }
    let (expiry, renew_at) = times.unzip();
    Ok(Contents {
        data,
        expiry,
        renew_at,
    })
}

/// Ours over what is there, which keeps others' labels and annotations and the resource version.
pub fn render(user: &EtcdUser, data: &Data, live: Option<&Secret>) -> Secret {
    let (mut secret, renamed) = (live.cloned().unwrap_or_default(), &user.spec.secret.keys);
    let (namespace, name) = user.secret();
    (secret.metadata.namespace, secret.metadata.name) = (Some(namespace), Some(name));
    secret.labels_mut().extend(labels(user));
    let marks = [
        (UID, user.uid().unwrap_or_default()),
        (KEYS, json!(renamed).to_string()),
    ];
    (secret.annotations_mut()).extend(marks.map(|(key, value)| (key.into(), value)));
    let entry = |(key, text): (&String, &String)| {
        (
            renamed.get(key).unwrap_or(key).clone(),
            ByteString(text.clone().into()),
        )
    };
    secret.data = Some(data.iter().map(entry).collect());
    secret
}
