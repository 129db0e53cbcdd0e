//! Checks the Secrets that a user provides. Nothing that fails here reaches a pod.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use rustls::{RootCertStore, pki_types::PrivateKeyDer};
use transport::Credentials;

use super::{
    certificate::{Certificate, Pair, pem},
    objects::value,
    x509,
};

/// bcrypt, with which etcd stores passwords, takes no more.
const MAX_PASSWORD_BYTES: usize = 72;
/// The ledger holds an old and a new copy for each side, and must fit in one Secret.
const MAX_FILE_BYTES: usize = 64 << 10;

pub struct Provided {
    pub cas: Vec<Certificate>,
    pub leaf: Pair,
}

/// Reads a `kubernetes.io/tls` Secret. The error completes "the Secret ... is not usable:".
pub fn certificate(
    secret: Option<&Secret>,
    names: &[String],
    now: Timestamp,
) -> Result<Provided, String> {
    let leaf = pair(field(secret, "tls.crt")?, field(secret, "tls.key")?)?;
    let mut cas = Certificate::all("ca.crt", field(secret, "ca.crt")?)?;
    let Certificate {
        not_before,
        not_after,
        missing_usages,
        ..
    } = &leaf.certificate;
    if *not_after <= now {
        return Err(format!("tls.crt expired at {not_after}"));
    }
    if *not_before > now {
        return Err(format!("tls.crt is not valid before {not_before}"));
    }
    let missing_names: Vec<_> = names
        .iter()
        .filter(|name| !leaf.certificate.is_valid_for(name))
        .map(String::as_str)
        .collect();
    let faults: Vec<_> = [("name", &missing_names), ("key usage", missing_usages)]
        .into_iter()
        .filter(|(_, missing)| !missing.is_empty())
        .map(|(what, missing)| format!("the {what} {}", missing.join(", ")))
        .collect();
    if !faults.is_empty() {
        return Err(format!("tls.crt lacks {}", faults.join(" and ")));
    }
    leaf.verify(&cas, now)?;
    cas.retain(|ca| ca.not_after > now);
    cas.iter().try_for_each(loadable)?;
    Ok(Provided { cas, leaf })
}

/// Whether etcd and the launcher start with this CA in their bundle.
pub fn loadable(ca: &Certificate) -> Result<(), String> {
    ca.check("ca.crt", |parsed| {
        x509::readable(parsed)?;
        (RootCertStore::empty().add(ca.der.clone())).map_err(|_| "is malformed".into())
    })
}

/// Reads a chain, in any order, and its key. Both are written anew, because etcd's PEM reader is
/// stricter than ours.
pub fn pair(chain: &[u8], key: &[u8]) -> Result<Pair, String> {
    let mut chain = Certificate::all("tls.crt", chain)?;
    for certificate in &chain {
        certificate.check("tls.crt", x509::readable)?;
    }
    let key = transport::key_from_pem("tls.key", key).map_err(|e| e.to_string())?;
    let label = match key {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    let key = pem(label, key.secret_der());
    let fits = |certificate: &Certificate| {
        let pem = certificate.pem();
        Credentials::from_pem(pem.as_bytes(), pem.as_bytes(), key.as_bytes()).map(drop)
    };
    let leaf = chain
        .iter()
        .position(|certificate| fits(certificate).is_ok())
        .unwrap_or(0);
    let certificate = chain.remove(leaf);
    if let Err(error) = fits(&certificate) {
        // These rules name the cause better, if it is among them.
        certificate.check("tls.crt", x509::issued)?;
        return Err(error.to_string());
    }
    Ok(Pair {
        certificate,
        chain,
        key,
    })
}

pub fn password(secret: Option<&Secret>, key: &str) -> Result<String, String> {
    let text = transport::text(field(secret, key)?).ok_or(format!("{key} is not UTF-8"))?;
    // Editors and `echo` add one unasked.
    let text = text.trim_end_matches(['\r', '\n']);
    if text.is_empty() {
        return Err(format!("{key} is only a line break"));
    }
    if text.len() > MAX_PASSWORD_BYTES {
        return Err(format!("{key} is longer than {MAX_PASSWORD_BYTES} bytes"));
    }
    if text.contains(char::is_control) {
        return Err(format!(
            "{key} has a line break or another control character in it"
        ));
    }
    Ok(text.into())
}

fn field<'a>(secret: Option<&'a Secret>, key: &str) -> Result<&'a [u8], String> {
    match value(secret.ok_or("it does not exist")?, key) {
        None | Some([]) => Err(format!("{key} is missing or empty")),
        Some(bytes) if bytes.len() > MAX_FILE_BYTES => {
            Err(format!("{key} is larger than {} KiB", MAX_FILE_BYTES >> 10))
        }
        Some(bytes) => Ok(bytes),
    }
}
