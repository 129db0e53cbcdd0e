//! A CA bundle, a certificate chain and its key: parsing them, and the TLS settings made from them.

use std::{fmt, sync::Arc};

use rustls::{
    ClientConfig, InconsistentKeys, RootCertStore, ServerConfig,
    client::Resumption,
    crypto::{CryptoProvider, ring::kx_group},
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::{ParsedCertificate, WebPkiClientVerifier},
    sign::{CertifiedKey, SingleCertAndKey},
};

use crate::Error;

/// Names a file's content in reports: the first 16 hex digits of its SHA-256.
pub fn digest(bytes: &[u8]) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, bytes);
    hash.as_ref()[..8]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// Every certificate in a PEM file, in order; there is at least one. `file` is for the error.
pub fn certificates_from_pem(
    file: &str,
    pem: &[u8],
) -> Result<Vec<CertificateDer<'static>>, Error> {
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(&tidy(pem))
        .collect::<Result<_, _>>()
        // The parser's error quotes the input, which may hold a key.
        .map_err(|_| Error::new(format!("{file} has a damaged PEM block")))?;
    if certificates.is_empty() {
        return Err(Error::new(format!("{file} holds no PEM certificate")));
    }
    Ok(certificates)
}

/// The first private key in a PEM file. `file` is for the error.
pub fn key_from_pem(file: &str, pem: &[u8]) -> Result<PrivateKeyDer<'static>, Error> {
    PrivateKeyDer::from_pem_slice(&tidy(pem)).map_err(|_| {
        Error::new(format!(
            "{file} holds no unencrypted PEM private key (PKCS#1, PKCS#8 or SEC1)"
        ))
    })
}

/// Drops what editors add and the PEM parser refuses: byte order marks and space around lines.
fn tidy(pem: &[u8]) -> Vec<u8> {
    // Files that were joined each bring their own mark.
    let text = encoding_rs::UTF_8.decode(pem).0.replace('\u{feff}', "");
    text.lines()
        .flat_map(|line| line.trim().bytes().chain(*b"\n"))
        .collect()
}

/// ring: kube and rcgen use it too, and one provider keeps the binaries small.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange")]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(CryptoProvider {
        // A client's first guess should be what our servers choose.
        kx_groups: vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1],
        ..rustls::crypto::ring::default_provider()
    })
}

fn roots(pem: &[u8]) -> Result<Arc<RootCertStore>, Error> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates_from_pem("ca.crt", pem)? {
        roots
            .add(certificate)
            .map_err(|e| Error::caused("reading ca.crt", &e))?;
    }
    Ok(Arc::new(roots))
}

/// Whom to trust and who to be on a connection. Cheap to clone.
#[derive(Clone)]
pub struct Credentials {
    ca_pem: Arc<[u8]>,
    cert_digest: String,
    roots: Arc<RootCertStore>,
    identity: Arc<CertifiedKey>,
}

impl Credentials {
    /// Fails unless all three parse and the key belongs to the first certificate of `cert`.
    pub fn from_pem(ca: &[u8], cert: &[u8], key: &[u8]) -> Result<Self, Error> {
        let roots = roots(ca)?;
        let chain = certificates_from_pem("tls.crt", cert)?;
        let key = key_from_pem("tls.key", key)?;
        let identity =
            CertifiedKey::from_der(chain, key, &crypto_provider()).map_err(|e| match e {
                rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch) => {
                    Error::new("tls.key is not the key of the first certificate in tls.crt")
                }
                rustls::Error::InvalidCertificate(_) => Error::caused("reading tls.crt", &e),
                _ => Error::new(
                    "tls.key is damaged, or is not RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519",
                ),
            })?;
        Ok(Self {
            ca_pem: ca.into(),
            cert_digest: digest(cert),
            roots,
            identity: Arc::new(identity),
        })
    }

    pub fn ca_pem(&self) -> &[u8] {
        &self.ca_pem
    }

    pub fn ca_digest(&self) -> String {
        digest(&self.ca_pem)
    }

    pub fn cert_digest(&self) -> String {
        self.cert_digest.clone()
    }

    /// Whether the certificate is valid now, as a server's or a client's, under that bundle.
    pub fn is_accepted_by(&self, ca_pem: &[u8]) -> bool {
        let (Ok(roots), Some((leaf, rest))) = (roots(ca_pem), self.identity.cert.split_first())
        else {
            return false;
        };
        let (now, provider) = (UnixTime::now(), crypto_provider());
        let algorithms = provider.signature_verification_algorithms.all;
        let as_server = ParsedCertificate::try_from(leaf).and_then(|leaf| {
            rustls::client::verify_server_cert_signed_by_trust_anchor(
                &leaf, &roots, rest, now, algorithms,
            )
        });
        as_server.is_ok()
            || WebPkiClientVerifier::builder_with_provider(roots, provider)
                .build()
                .is_ok_and(|verifier| verifier.verify_client_cert(leaf, rest, now).is_ok())
    }

    pub(crate) fn client_config(&self, alpn: &[&[u8]]) -> Result<ClientConfig, Error> {
        let mut config = ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .map_err(|e| Error::caused("setting up TLS", &e))?
            .with_root_certificates(self.roots.clone())
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(self.identity.clone())));
        config.alpn_protocols = alpn.iter().map(|protocol| protocol.to_vec()).collect();
        config.resumption = Resumption::disabled();
        Ok(config)
    }

    pub(crate) fn server_config(&self) -> Result<ServerConfig, Error> {
        let verifier =
            WebPkiClientVerifier::builder_with_provider(self.roots.clone(), crypto_provider())
                .build()
                .map_err(|e| Error::caused("setting up TLS", &e))?;
        // Given the choice, rustls takes P-384. That doubles a handshake's CPU time, and next to keys
        // on P-256 it adds no strength.
        let provider = CryptoProvider {
            kx_groups: vec![kx_group::X25519, kx_group::SECP256R1],
            ..Arc::unwrap_or_clone(crypto_provider())
        };
        let mut config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map_err(|e| Error::caused("setting up TLS", &e))?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(self.identity.clone())));
        // The settings live for one connection, so a ticket could never be redeemed.
        config.send_tls13_tickets = 0;
        Ok(config)
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("ca", &self.ca_digest())
            .field("cert", &self.cert_digest)
            .finish_non_exhaustive()
    }
}
