//! Looks for a way from a certificate to a CA that both etcd and the launcher accept.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use rustls::{CertificateError, RootCertStore, pki_types::UnixTime, server::WebPkiClientVerifier};

use super::{
    certificate::{Certificate, Pair},
    x509,
};

/// Go gives up after as many signatures. Certificates of one name would make countless paths.
const MOST_STEPS: usize = 100;

/// The error is a sentence about `tls.crt` or `ca.crt`, which does not change with the time.
pub fn verify(pair: &Pair, cas: &[&Certificate], now: Timestamp) -> Result<(), String> {
    let mut paths = vec![vec![&pair.certificate]];
    let (mut fault, mut steps) = (None, 0..MOST_STEPS);
    while let Some(path) = paths.pop().filter(|_| steps.next().is_some()) {
        let last = path[path.len() - 1];
        for root in cas.iter().filter(|ca| last.names_as_issuer(ca)) {
            match judge(&path, root, now) {
                Some(Ok(())) => return Ok(()),
                Some(Err(found)) => fault = fault.or(Some(found)),
                None => {}
            }
        }
        let issuers =
            (pair.chain.iter()).filter(|ca| last.names_as_issuer(ca) && !path.contains(ca));
        paths.extend(issuers.map(|ca| [&path[..], &[ca]].concat()));
    }
    Err(fault.unwrap_or_else(|| {
        "tls.crt is not signed by a CA in ca.crt (intermediate CAs belong in tls.crt)".into()
    }))
}

/// `path` begins with the members' certificate. `None` if only the names link it to the root.
fn judge(path: &[&Certificate], root: &Certificate, now: Timestamp) -> Option<Result<(), String>> {
    let outcome = as_launcher(path, root, now);
    let cause = match &outcome {
        Err(rustls::Error::InvalidCertificate(cause)) => Some(cause),
        _ => None,
    };
    // Under a key that is too small, a good signature counts as bad too.
    let has_usable_key = |ca: &&Certificate| ca.parsed().is_some_and(|it| x509::key(&it).is_ok());
    if cause == Some(&CertificateError::BadSignature)
        && path[1..].iter().chain([&root]).all(has_usable_key)
    {
        return None;
    }
    Some(rules(path, root, now).and_then(|()| {
        outcome
            .clone()
            .map_err(|error| explain(&error, cause, path, root))
    }))
}

fn rules(path: &[&Certificate], root: &Certificate, now: Timestamp) -> Result<(), String> {
    path[0].check("tls.crt", |leaf| {
        if leaf.is_ca() {
            return Err("is a CA (CA:TRUE); give the members a certificate that is not".into());
        }
        x509::issued(leaf)
    })?;
    for (below, ca) in path[1..].iter().enumerate() {
        ca.check("tls.crt", |ca| {
            x509::issued(ca).and(x509::authority(ca, below, now))
        })?;
    }
    // A self-signed certificate that is itself in the bundle is trusted as it is.
    if path[0] == root {
        return Ok(());
    }
    root.check("ca.crt", |ca| x509::authority(ca, path.len() - 1, now))
}

fn as_launcher(
    path: &[&Certificate],
    root: &Certificate,
    now: Timestamp,
) -> Result<(), rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add(root.der.clone())?;
    let verifier =
        WebPkiClientVerifier::builder_with_provider(Arc::new(roots), transport::crypto_provider())
            .build()
            .map_err(|_| CertificateError::UnknownIssuer)?;
    let chain: Vec<_> = path[1..].iter().map(|ca| ca.der.clone()).collect();
    let now = UnixTime::since_unix_epoch(Duration::from_secs(now.as_second().unsigned_abs()));
    verifier
        .verify_client_cert(&path[0].der, &chain, now)
        .map(drop)
}

fn explain(
    error: &rustls::Error,
    cause: Option<&CertificateError>,
    path: &[&Certificate],
    root: &Certificate,
) -> String {
    let mut cas = path[1..].iter().chain([&root]);
    let constrained = cas.find(|ca| {
        ca.parsed()
            .is_some_and(|ca| x509::has_name_constraints(&ca))
    });
    match (cause, constrained) {
        (
            Some(
                CertificateError::UnsupportedSignatureAlgorithmContext { .. }
                | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
            ),
            _,
        ) => "a certificate in tls.crt is signed in a way that is not supported; use SHA-256 or SHA-384".into(),
        // rustls has no variant for a violated constraint.
        (Some(CertificateError::Other(_)), Some(ca)) => {
            format!("tls.crt has a name that the name constraints of {} forbid", ca.title())
        }
        _ => format!("tls.crt does not verify under ca.crt: {error}"),
    }
}
