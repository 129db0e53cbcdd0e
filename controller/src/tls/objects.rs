//! Turns a ledger into the contents of the four objects, and back.

use std::collections::BTreeMap;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;
use membership::TlsDigests;
use transport::{Credentials, digest};

use super::{
    Input, Stored, Wanted,
    certificate::Certificate,
    ledger::{Ledger, Password, TokenKey},
    provided,
    subjects::Side,
};
use api::{Tls, TlsMode};

/// On all four objects. A controller leaves alone a ledger whose format it does not know.
pub const FORMAT_ANNOTATION: &str = "etcdlauncher.io/tls-format";
pub const FORMAT: &str = "1";

const LEDGER: &str = "ledger.json";
pub const ROOT_PASSWORD: &str = "auth.root-password";
const TOKEN_KEY: &str = "auth.token.key";
const TOKEN_PUBLIC_KEY: &str = "auth.token.pub";

pub type Data = BTreeMap<String, String>;

/// The data of each object.
#[derive(Clone, PartialEq)]
pub struct Contents {
    pub ca: Data,
    /// `None` until there is everything that a pod mounts.
    pub members: Option<Data>,
    pub client: Data,
    pub ca_config_map: Data,
}

/// The keys of `<name>-members` that a pod mounts.
pub fn mounted_keys(tls: &Tls) -> Vec<String> {
    let mut keys = Vec::from([TOKEN_KEY, TOKEN_PUBLIC_KEY, ROOT_PASSWORD].map(String::from));
    for side in Side::BOTH
        .into_iter()
        .filter(|side| side.mode(tls) != TlsMode::Disabled)
    {
        keys.extend(["ca.crt", "tls.crt", "tls.key"].map(|file| format!("{side}.{file}")));
    }
    if tls.client.mode() == TlsMode::Managed {
        keys.extend(["root.tls.crt", "root.tls.key"].map(String::from));
    }
    keys
}

pub fn render(ledger: &Ledger, input: Input) -> Result<Contents, serde_json::Error> {
    let mut ca = Data::from([(LEDGER.into(), serde_json::to_string(ledger)?)]);
    // Never read back: they are there for signing applications' certificates.
    if let Some(signer) = &ledger.client.signer {
        ca.insert("client-ca.crt".into(), signer.certificate.pem());
        ca.insert("client-ca.key".into(), signer.key.clone());
    }

    let (mut members, mut client, mut ca_config_map) = (Data::new(), Data::new(), Data::new());
    for side in Side::BOTH {
        let trust = ledger.side(side);
        if let Some(leaf) = &trust.leaf {
            members.insert(format!("{side}.ca.crt"), trust.bundle());
            members.insert(format!("{side}.tls.crt"), trust.presented());
            members.insert(format!("{side}.tls.key"), leaf.key.clone());
        }
    }
    if ledger.client.leaf.is_some() {
        client.insert("ca.crt".into(), ledger.client.bundle());
        ca_config_map.insert("ca.crt".into(), ledger.client.bundle());
    }
    if let Some(root) = &ledger.client.root {
        for (file, content) in [("tls.crt", root.chain_pem()), ("tls.key", root.key.clone())] {
            members.insert(format!("root.{file}"), content.clone());
            client.insert(file.into(), content);
        }
    }
    if let Some(token) = &ledger.token {
        members.insert(TOKEN_KEY.into(), token.private.clone());
        members.insert(TOKEN_PUBLIC_KEY.into(), token.public.clone());
    }
    if let Some(password) = &ledger.password {
        members.insert(ROOT_PASSWORD.into(), password.text.clone());
        if password.generated && input.auth.is_some_and(|auth| auth.enabled == Some(true)) {
            client.insert("username".into(), "root".into());
            client.insert("password".into(), password.text.clone());
        }
    }
    let complete = mounted_keys(input.tls)
        .iter()
        .all(|key| members.contains_key(key));
    Ok(Contents {
        ca,
        members: complete.then_some(members),
        client,
        ca_config_map,
    })
}

pub fn value<'a>(secret: &'a Secret, key: &str) -> Option<&'a [u8]> {
    secret.data.as_ref()?.get(key).map(|bytes| &bytes.0[..])
}

pub fn to_bytes(data: &Data) -> BTreeMap<String, ByteString> {
    data.iter()
        .map(|(key, text)| (key.clone(), ByteString(text.clone().into_bytes())))
        .collect()
}

/// The format of a ledger that a later controller wrote.
pub fn unknown_format(ca: &Secret) -> Option<&String> {
    ca.annotations()
        .get(FORMAT_ANNOTATION)
        .filter(|format| *format != FORMAT)
}

pub fn read_ledger(ca: &Secret) -> Option<Ledger> {
    serde_json::from_slice(value(ca, LEDGER)?).ok()
}

/// All that the views still know. The ConfigMap is not asked: more people may write it than a
/// Secret, and whatever is found here gets trusted.
pub fn recover(stored: Stored, password_is_generated: bool) -> Ledger {
    let member = |key: &str| value(stored.members?, key);
    let client = |key: &str| value(stored.client?, key);
    let text = |bytes: Option<&[u8]>| {
        String::from_utf8(bytes?.to_vec())
            .ok()
            .filter(|text| !text.is_empty())
    };
    let pair = |owner: &str| {
        provided::pair(
            member(&format!("{owner}.tls.crt"))?,
            member(&format!("{owner}.tls.key"))?,
        )
        .ok()
    };

    let mut ledger = Ledger::default();
    for side in Side::BOTH {
        let bundle =
            member(&format!("{side}.ca.crt")).or(client("ca.crt").filter(|_| side == Side::Client));
        let trust = ledger.side_mut(side);
        bundle
            .and_then(|pem| Certificate::all("ca.crt", pem).ok())
            .iter()
            .flatten()
            .for_each(|ca| trust.add(ca));
        trust.leaf = pair(&side.to_string()).filter(|_| !trust.anchors.is_empty());
    }
    ledger.client.root = pair("root");
    // Without root's certificate the Secret cannot be written whole, so nothing could be staged.
    if ledger.client.root.is_none() && client("tls.crt").is_some() {
        ledger.client.leaf = None;
    }
    ledger.token = text(member(TOKEN_KEY))
        .zip(text(member(TOKEN_PUBLIC_KEY)))
        .map(|(private, public)| TokenKey {
            private,
            public,
            revision: None,
        });
    ledger.password = text(member(ROOT_PASSWORD).or(client("password"))).map(|text| Password {
        text,
        generated: password_is_generated,
    });
    ledger
}

pub fn credentials(members: &Secret, side: Side) -> Option<Credentials> {
    let file = |name| value(members, &format!("{side}.{name}"));
    Credentials::from_pem(file("ca.crt")?, file("tls.crt")?, file("tls.key")?).ok()
}

pub fn wanted(members: &Secret) -> Wanted {
    let of = |key| value(members, key).map(digest);
    let whole: Vec<u8> = members
        .data
        .iter()
        .flatten()
        .flat_map(|(key, bytes)| [key.as_bytes(), &bytes.0].concat())
        .collect();
    Wanted {
        tag: digest(&whole),
        digests: TlsDigests {
            loaded_client_ca: of("client.ca.crt"),
            loaded_peer_ca: of("peer.ca.crt"),
            loaded_token_key: of(TOKEN_PUBLIC_KEY),
            mounted_client_ca: of("client.ca.crt"),
            mounted_peer_ca: of("peer.ca.crt"),
            mounted_token_key: of(TOKEN_PUBLIC_KEY),
            client_cert: of("client.tls.crt"),
            peer_cert: of("peer.tls.crt"),
        },
    }
}
