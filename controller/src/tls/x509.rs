//! What makes a certificate, or a chain of them, unusable for a member.
//!
//! Two verifiers must accept a chain: Go's crypto/x509 in etcd, and rustls in the launcher. rustls
//! takes a root on trust and reads no CA's key usage, so Go's rules for those are repeated here.
//! So are the usual causes for which rustls refuses, to say them in plain words.
//!
//! Each fault completes a sentence that begins with the certificate.

use jiff::Timestamp;
use x509_parser::{
    asn1_rs::Tag,
    oid_registry::{self as oid, Oid},
    prelude::{GeneralName, ParsedExtension, X509Certificate, X509Extension, X509Version},
    public_key::PublicKey,
};

/// Go reads keys on these curves; rustls verifies with the first two.
const CURVES: [&str; 4] = [
    "1.2.840.10045.3.1.7",
    "1.3.132.0.34",
    "1.3.132.0.35",
    "1.3.132.0.33",
];
/// The last numbers of the extensions under 2.5.29 that each verifier knows.
const KNOWN_TO_RUSTLS: [u64; 6] = [15, 17, 19, 30, 31, 37];
const KNOWN_TO_GO: [u64; 12] = [14, 15, 17, 19, 30, 31, 32, 33, 35, 36, 37, 54];

fn refuse_if(is_so: bool, fault: &str) -> Result<(), String> {
    if is_so { Err(fault.into()) } else { Ok(()) }
}

fn is_among(extension: &X509Extension, known: &[u64]) -> bool {
    let id = extension.oid.to_id_string();
    known.iter().any(|number| id == format!("2.5.29.{number}"))
}

/// The position in `CURVES`, for an elliptic key on one of them.
fn curve(certificate: &X509Certificate) -> Option<usize> {
    let parameters = certificate.public_key().algorithm.parameters.as_ref()?;
    let id = Oid::try_from(parameters).ok()?.to_id_string();
    CURVES.iter().position(|curve| *curve == id)
}

fn subtrees<'a>(certificate: &'a X509Certificate) -> Vec<&'a GeneralName<'a>> {
    let Ok(Some(constraints)) = certificate.name_constraints() else {
        return Vec::new();
    };
    let lists = [
        &constraints.value.permitted_subtrees,
        &constraints.value.excluded_subtrees,
    ];
    lists
        .into_iter()
        .flatten()
        .flatten()
        .map(|subtree| &subtree.base)
        .collect()
}

pub fn has_name_constraints(certificate: &X509Certificate) -> bool {
    !subtrees(certificate).is_empty()
}

/// Go's parser. One such certificate in a CA bundle stops etcd, and one in a chain fails the
/// handshake, even if nothing depends on it.
pub fn readable(certificate: &X509Certificate) -> Result<(), String> {
    let is_negative = certificate
        .raw_serial()
        .first()
        .is_some_and(|byte| *byte >= 0x80);
    refuse_if(is_negative, "has a negative serial number")?;
    refuse_if(
        certificate.extensions_map().is_err(),
        "has one extension twice",
    )?;
    refuse_if(
        certificate.signature != certificate.signature_algorithm,
        "names two different signature algorithms",
    )?;
    for extension in certificate.extensions() {
        let (id, is_access) = (
            &extension.oid,
            extension.oid == oid::OID_PKIX_AUTHORITY_INFO_ACCESS,
        );
        if extension.critical && (is_access || is_among(extension, &[14, 35])) {
            return Err(format!(
                "marks the extension {id} as critical, which it must not be"
            ));
        }
        if extension.parsed_extension().error().is_some()
            && (is_access || is_among(extension, &KNOWN_TO_GO))
        {
            return Err(format!("has a malformed extension {id}"));
        }
        if let ParsedExtension::SubjectAlternativeName(names) = extension.parsed_extension() {
            let is_malformed = |name: &GeneralName| match name {
                GeneralName::DNSName(text)
                | GeneralName::RFC822Name(text)
                | GeneralName::URI(text) => !text.is_ascii(),
                GeneralName::IPAddress(bytes) => ![4, 16].contains(&bytes.len()),
                _ => false,
            };
            refuse_if(
                names.general_names.iter().any(is_malformed),
                "has an alternative name that is malformed or not ASCII",
            )?;
        }
    }
    for subtree in subtrees(certificate) {
        if let GeneralName::DNSName(name) = subtree
            && (name.ends_with('.')
                || name.contains("..")
                || name.contains(|c: char| !c.is_ascii_graphic()))
        {
            return Err(format!("has the malformed name constraint {name:?}"));
        }
    }
    let (subject, issuer) = (certificate.subject(), certificate.issuer());
    for attribute in subject.iter_attributes().chain(issuer.iter_attributes()) {
        let bytes = attribute.as_slice();
        let is_sound = match attribute.attr_value().tag() {
            Tag::PrintableString => (bytes.iter())
                .all(|byte| byte.is_ascii_alphanumeric() || b" '()+,-./:=?*&".contains(byte)),
            Tag::Utf8String => std::str::from_utf8(bytes).is_ok(),
            Tag::Ia5String | Tag::NumericString => bytes.is_ascii(),
            other => [Tag::T61String, Tag::BmpString].contains(&other),
        };
        refuse_if(
            !is_sound,
            "has a character in its subject or issuer that the string's type forbids",
        )?;
    }
    let key = certificate.public_key();
    if key.algorithm.algorithm == oid::OID_KEY_TYPE_EC_PUBLIC_KEY {
        refuse_if(
            curve(certificate).is_none() || key.subject_public_key.data.first() != Some(&4),
            "has an elliptic key that etcd cannot read; use the named curve P-256 or P-384, uncompressed",
        )?;
    }
    Ok(())
}

pub fn key(certificate: &X509Certificate) -> Result<(), String> {
    let key = certificate.public_key();
    match key.parsed() {
        Ok(PublicKey::RSA(rsa)) => {
            let bits = 8 * rsa.modulus.iter().skip_while(|byte| **byte == 0).count();
            let fault = format!("has an RSA key of {bits} bits; use 2048 to 4096");
            refuse_if(!(2048..=8192).contains(&bits), &fault)
        }
        _ => refuse_if(
            !matches!(curve(certificate), Some(0 | 1))
                && key.algorithm.algorithm != oid::OID_SIG_ED25519,
            "has a kind of key that is not supported; use RSA, ECDSA on P-256 or P-384, or Ed25519",
        ),
    }
}

fn critical_extensions(certificate: &X509Certificate, known: &[u64]) -> Result<(), String> {
    let mut extensions = certificate.extensions().iter();
    match extensions.find(|it| it.critical && !is_among(it, known)) {
        Some(unknown) => Err(format!(
            "has the critical extension {}, which is not supported",
            unknown.oid
        )),
        None => Ok(()),
    }
}

/// What holds for each certificate below the root. Nobody checks a root's own signature.
pub fn issued(certificate: &X509Certificate) -> Result<(), String> {
    let weak = [
        (oid::OID_PKCS1_MD5WITHRSAENC.to_id_string(), "MD5"),
        (oid::OID_PKCS1_SHA1WITHRSA.to_id_string(), "SHA-1"),
        ("1.2.840.10045.4.1".into(), "SHA-1"),
    ];
    let algorithm = certificate.signature_algorithm.algorithm.to_id_string();
    if let Some((_, hash)) = weak.iter().find(|(id, _)| *id == algorithm) {
        return Err(format!("is signed with {hash}; use SHA-256"));
    }
    refuse_if(
        certificate.version() != X509Version::V3,
        "is of X.509 version 1, which has no extensions",
    )?;
    key(certificate)?;
    critical_extensions(certificate, &KNOWN_TO_RUSTLS)
}

/// What holds for a CA that has `below` other CAs between itself and the members' certificate.
pub fn authority(
    certificate: &X509Certificate,
    below: usize,
    now: Timestamp,
) -> Result<(), String> {
    let validity = certificate.validity();
    let [from, until] =
        [validity.not_before, validity.not_after].map(super::certificate::timestamp);
    refuse_if(until <= now, &format!("expired at {until}"))?;
    refuse_if(from > now, &format!("is not valid before {from}"))?;

    // A root of version 1 cannot say that it is a CA.
    refuse_if(
        !certificate.is_ca() && certificate.version() == X509Version::V3,
        "is not a CA: it lacks the basic constraint CA:TRUE",
    )?;
    if let Ok(Some(constraints)) = certificate.basic_constraints()
        && let Some(most) = constraints.value.path_len_constraint
        && below > most as usize
    {
        return Err(format!(
            "has the path length {most}, but the chain has {below} more CA below it"
        ));
    }
    if let Ok(Some(usage)) = certificate.key_usage() {
        let may_sign = usage.value.flags == 0 || usage.value.key_cert_sign();
        refuse_if(!may_sign, "lacks the key usage cert sign (keyCertSign)")?;
    }
    if let Ok(Some(usage)) = certificate.extended_key_usage() {
        refuse_if(
            !(usage.value.any || (usage.value.server_auth && usage.value.client_auth)),
            "has extended key usages, but not both server auth and client auth",
        )?;
    }
    let is_known = |name: &&GeneralName| {
        use GeneralName::{DNSName, IPAddress, RFC822Name, URI};
        matches!(name, DNSName(_) | IPAddress(_) | RFC822Name(_) | URI(_))
    };
    refuse_if(
        matches!(certificate.name_constraints(), Ok(Some(it)) if it.critical)
            && !subtrees(certificate).iter().all(is_known),
        "has a critical name constraint of a kind that etcd does not know",
    )?;
    key(certificate)?;
    critical_extensions(certificate, &KNOWN_TO_GO)
}
