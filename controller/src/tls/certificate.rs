//! Making and reading X.509 certificates. The time is always an argument.

use std::{collections::BTreeSet, net::IpAddr};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use rustls::{
    pki_types::{CertificateDer, ServerName},
    server::ParsedCertificate,
};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

/// Certificates start this much in the past, for nodes whose clocks are behind ours.
const BACKDATE: SignedDuration = SignedDuration::from_hours(1);

/// One certificate, with the facts that decisions need. Stored as PEM.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Certificate {
    pub der: CertificateDer<'static>,
    /// As encoded, which is how verifiers compare them.
    subject: Vec<u8>,
    issuer: Vec<u8>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    pub names: BTreeSet<String>,
    /// The key usages that etcd needs and this certificate rules out, in cert-manager's words.
    pub missing_usages: Vec<&'static str>,
}

impl Certificate {
    /// Every certificate in a PEM file; there is at least one.
    pub fn all(file: &str, pem: &[u8]) -> Result<Vec<Self>, String> {
        let all = transport::certificates_from_pem(file, pem).map_err(|e| e.to_string())?;
        all.into_iter()
            .map(|der| Self::from_der(der).ok_or(format!("{file} holds a malformed certificate")))
            .collect()
    }

    fn from_der(der: CertificateDer<'static>) -> Option<Self> {
        let (_, parsed) = X509Certificate::from_der(&der).ok()?;
        let (not_before, not_after) = (
            timestamp(parsed.validity().not_before),
            timestamp(parsed.validity().not_after),
        );
        let alternatives = parsed.subject_alternative_name().ok()?;
        let names = alternatives
            .iter()
            .flat_map(|san| &san.value.general_names)
            .filter_map(name_text)
            .collect();
        let (purposes, usage) = (parsed.extended_key_usage().ok()?, parsed.key_usage().ok()?);
        let missing_usages = [
            (
                "server auth",
                purposes.as_ref().is_some_and(|p| !p.value.server_auth),
            ),
            (
                "client auth",
                purposes.as_ref().is_some_and(|p| !p.value.client_auth),
            ),
            (
                "digital signature",
                usage.is_some_and(|u| !u.value.digital_signature()),
            ),
        ];
        let missing_usages = missing_usages
            .into_iter()
            .filter_map(|(name, missing)| missing.then_some(name))
            .collect();
        Some(Self {
            subject: parsed.subject().as_raw().into(),
            issuer: parsed.issuer().as_raw().into(),
            der,
            not_before,
            not_after,
            names,
            missing_usages,
        })
    }

    /// `None` if other bytes follow it.
    pub fn parsed(&self) -> Option<X509Certificate<'_>> {
        let (rest, parsed) = X509Certificate::from_der(&self.der).ok()?;
        rest.is_empty().then_some(parsed)
    }

    /// How a message names it.
    pub fn title(&self) -> String {
        let subject = self.parsed().map(|parsed| parsed.subject().to_string());
        match subject.filter(|subject| !subject.is_empty()) {
            Some(subject) => format!("the certificate {subject:?}"),
            None => "a certificate".into(),
        }
    }

    /// Applies a rule, and makes a sentence of its fault.
    pub fn check(
        &self,
        file: &str,
        rule: impl FnOnce(&X509Certificate) -> Result<(), String>,
    ) -> Result<(), String> {
        (self.parsed().ok_or("is malformed".into()))
            .and_then(|parsed| rule(&parsed))
            .map_err(|fault| format!("{} in {file} {fault}", self.title()))
    }

    pub fn names_as_issuer(&self, ca: &Self) -> bool {
        self.issuer == ca.subject
    }

    pub fn pem(&self) -> String {
        pem("CERTIFICATE", &self.der)
    }

    /// How long one of our own certificates was made to last.
    pub fn lifetime(&self) -> SignedDuration {
        self.not_after.duration_since(self.not_before) - BACKDATE
    }

    /// When one of our own certificates has a third of its life left.
    pub fn renew_at(&self) -> Timestamp {
        after(self.not_after, -self.lifetime() / 3)
    }

    /// Whether one of our own, under this CA, needs no renewal yet.
    pub fn is_current(&self, ca: &Self, lifetime: SignedDuration, now: Timestamp) -> bool {
        // One that ends with its CA would be no better for a renewal.
        if self.not_after == ca.not_after {
            self.lifetime() <= lifetime
        } else {
            self.lifetime() == lifetime && now < self.renew_at()
        }
    }

    pub fn is_valid_for(&self, name: &str) -> bool {
        let (Ok(parsed), Ok(name)) = (
            ParsedCertificate::try_from(&self.der),
            ServerName::try_from(name),
        ) else {
            return false;
        };
        rustls::client::verify_server_name(&parsed, &name).is_ok()
    }
}

/// "Never expires" is written as the last second of 9999, which a Timestamp cannot hold.
pub fn timestamp(time: x509_parser::time::ASN1Time) -> Timestamp {
    Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX)
}

fn name_text(name: &GeneralName) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            Some(
                v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from))
                    .ok()?
                    .to_string(),
            )
        }
        _ => None,
    }
}

impl TryFrom<String> for Certificate {
    type Error = String;

    fn try_from(pem: String) -> Result<Self, String> {
        Ok(Self::all("the ledger", pem.as_bytes())?.swap_remove(0))
    }
}

impl From<Certificate> for String {
    fn from(certificate: Certificate) -> Self {
        certificate.pem()
    }
}

/// PEM in the one form that every reader takes.
pub fn pem(label: &str, der: &[u8]) -> String {
    let lines: String = der
        .chunks(48)
        .map(|chunk| BASE64_STANDARD.encode(chunk) + "\n")
        .collect();
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}

pub fn after(time: Timestamp, duration: SignedDuration) -> Timestamp {
    time.saturating_add(duration).unwrap_or(Timestamp::MAX)
}

/// A certificate and its key. It has no `Debug`, so that it cannot end up in a log.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pair {
    pub certificate: Certificate,
    /// Intermediate CAs.
    pub chain: Vec<Certificate>,
    pub key: String,
}

/// Whom a leaf certificate is for.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// Members are clients too: of each other, and of themselves through the JSON gateway. The
    /// certificate has no common name, because etcd would take that for a user.
    Members(&'a BTreeSet<String>),
    /// With the name of the etcd user that it logs in as. Without one, it only lets a client connect.
    Client(Option<&'a str>),
}

impl Pair {
    pub fn chain_pem(&self) -> String {
        std::iter::once(&self.certificate)
            .chain(&self.chain)
            .map(Certificate::pem)
            .collect()
    }

    /// Checks the chain as a member would at that time.
    pub fn verify<'a>(
        &self,
        cas: impl IntoIterator<Item = &'a Certificate>,
        now: Timestamp,
    ) -> Result<(), String> {
        super::chain::verify(self, &Vec::from_iter(cas), now)
    }

    pub fn new_ca(
        title: &str,
        now: Timestamp,
        lifetime: SignedDuration,
    ) -> Result<Self, rcgen::Error> {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let certificate = ca_params(title, &key, now, after(now, lifetime))?.self_signed(&key)?;
        Self::made(certificate, &key)
    }

    /// A leaf under this CA, which it does not outlive.
    pub fn issue(
        &self,
        subject: Subject,
        now: Timestamp,
        lifetime: SignedDuration,
    ) -> Result<Self, rcgen::Error> {
        let mut params = params(now, after(now, lifetime).min(self.certificate.not_after))?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        match subject {
            Subject::Members(names) => {
                params.subject_alt_names =
                    CertificateParams::new(Vec::from_iter(names.clone()))?.subject_alt_names;
                params
                    .extended_key_usages
                    .push(ExtendedKeyUsagePurpose::ServerAuth);
            }
            Subject::Client(Some(user)) => params.distinguished_name.push(DnType::CommonName, user),
            Subject::Client(None) => {}
        }
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        Self::made(params.signed_by(&key, &self.issuer()?)?, &key)
    }

    /// Signs the CA `next` with this one, for those who trust only this one so far.
    pub fn vouch_for(
        &self,
        next: &Self,
        title: &str,
        now: Timestamp,
    ) -> Result<Certificate, rcgen::Error> {
        let key = KeyPair::from_pem(&next.key)?;
        let mut params = ca_params(title, &key, now, self.certificate.not_after)?;
        params.use_authority_key_identifier_extension = true;
        Ok(Self::made(params.signed_by(&key, &self.issuer()?)?, &key)?.certificate)
    }

    fn issuer(&self) -> Result<Issuer<'static, KeyPair>, rcgen::Error> {
        Issuer::from_ca_cert_der(&self.certificate.der, KeyPair::from_pem(&self.key)?)
    }

    fn made(certificate: rcgen::Certificate, key: &KeyPair) -> Result<Self, rcgen::Error> {
        let certificate = Certificate::from_der(certificate.der().clone())
            .ok_or(rcgen::Error::CouldNotParseCertificate)?;
        Ok(Self {
            certificate,
            chain: Vec::new(),
            key: key.serialize_pem(),
        })
    }
}

fn params(now: Timestamp, not_after: Timestamp) -> Result<CertificateParams, rcgen::Error> {
    let time = |time: Timestamp| {
        OffsetDateTime::from_unix_timestamp(time.as_second()).map_err(|_| rcgen::Error::Time)
    };
    let mut params = CertificateParams::default();
    params.not_before = time(after(now, -BACKDATE))?;
    params.not_after = time(not_after)?;
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::OrganizationName, "etcd-launcher");
    Ok(params)
}

fn ca_params(
    title: &str,
    key: &KeyPair,
    now: Timestamp,
    not_after: Timestamp,
) -> Result<CertificateParams, rcgen::Error> {
    let mut params = params(now, not_after)?;
    // Some verifiers try only the first CA of a name, so each gets a name of its own.
    let name = format!(
        "{title} {}",
        transport::digest(&key.subject_public_key_info())
    );
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![
        KeyUsagePurpose::KeyCertSign,
        KeyUsagePurpose::CrlSign,
        KeyUsagePurpose::DigitalSignature,
    ];
    Ok(params)
}
