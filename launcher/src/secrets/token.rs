//! The launcher's root identity: an auth token that it signs with the key that etcd trusts.
//!
//! A certificate's name counts as a user only while etcd demands client certificates, and a
//! password is whatever a user last made it. A token works in every mode.
//!
//! It is signed here with `ring`, which TLS needs anyway. `jsonwebtoken` 12 has no backend for `ring`, and
//! with its own adds 35 crates to a binary that runs in every pod.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;

use crate::sync::lock;

/// Long enough to outlast the skew between two nodes' clocks.
const LIFETIME: Duration = Duration::from_secs(3600);
/// etcd refuses a token from before the last change to its users. This one is after any. It then
/// serves for administration and for watches, but not for reading keys.
const AUTH_REVISION: u64 = 1 << 50;

#[derive(Clone)]
pub struct TokenKey {
    pair: Arc<EcdsaKeyPair>,
    public_pem: Vec<u8>,
    /// The last token, and its expiry.
    last: Arc<Mutex<(u64, String)>>,
}

impl TokenKey {
    pub fn load(directory: &Path) -> Result<TokenKey> {
        let read = |name| {
            let path = directory.join(name);
            std::fs::read(&path).with_context(|| format!("reading {}", path.display()))
        };
        let pair = PrivatePkcs8KeyDer::from_pem_slice(&read("token.key")?)
            .ok()
            .and_then(|der| {
                EcdsaKeyPair::from_pkcs8(
                    &ECDSA_P256_SHA256_FIXED_SIGNING,
                    der.secret_pkcs8_der(),
                    &SystemRandom::new(),
                )
                .ok()
            })
            .with_context(|| {
                format!(
                    "token.key in {} is not a P-256 key in PKCS#8 PEM",
                    directory.display()
                )
            })?;
        Ok(TokenKey {
            pair: Arc::new(pair),
            public_pem: read("token.pub")?,
            last: Arc::default(),
        })
    }

    /// Writes a new one, for an etcd that only we talk to.
    pub fn make(directory: &Path) -> Result<TokenKey> {
        /// What precedes a P-256 point in a SubjectPublicKeyInfo.
        const P256: &str = "MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgA=";
        let (algorithm, random) = (&ECDSA_P256_SHA256_FIXED_SIGNING, SystemRandom::new());
        let private = EcdsaKeyPair::generate_pkcs8(algorithm, &random).ok();
        let private = private.context("the system gives no random numbers")?;
        let pair = EcdsaKeyPair::from_pkcs8(algorithm, private.as_ref(), &random).ok();
        let mut public = STANDARD.decode(P256)?;
        public.extend(pair.context("making a key")?.public_key().as_ref());
        for (file, kind, der) in [
            ("token.key", "PRIVATE KEY", private.as_ref()),
            ("token.pub", "PUBLIC KEY", &public),
        ] {
            let text = STANDARD.encode(der);
            let pem = format!("-----BEGIN {kind}-----\n{text}\n-----END {kind}-----\n");
            std::fs::write(directory.join(file), pem)?;
        }
        TokenKey::load(directory)
    }

    pub fn public_pem(&self) -> &[u8] {
        &self.public_pem
    }

    /// Every call to etcd carries one, so each serves for a minute.
    pub fn root_token(&self) -> Result<String> {
        let end = (SystemTime::now() + LIFETIME).duration_since(UNIX_EPOCH)?;
        let (expiry, mut last) = (end.as_secs() / 60 * 60, lock(&self.last));
        if last.0 != expiry {
            *last = (expiry, self.sign(expiry, AUTH_REVISION)?);
        }
        Ok(last.1.clone())
    }

    /// One that also reads keys, for as long as etcd's users stay at this revision.
    pub fn reading_token(&self, revision: u64) -> Result<String> {
        let end = (SystemTime::now() + LIFETIME).duration_since(UNIX_EPOCH)?;
        self.sign(end.as_secs(), revision)
    }

    fn sign(&self, expiry: u64, revision: u64) -> Result<String> {
        let claims = format!(r#"{{"username":"root","revision":{revision},"exp":{expiry}}}"#);
        let header = URL_SAFE_NO_PAD.encode(r#"{"alg":"ES256","typ":"JWT"}"#);
        let signed = format!("{header}.{}", URL_SAFE_NO_PAD.encode(claims));
        let signature = self
            .pair
            .sign(&SystemRandom::new(), signed.as_bytes())
            .map_err(|_| anyhow!("signing a token failed"))?;
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }
}
