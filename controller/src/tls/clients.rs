//! Certificates for applications, under the managed client CA.

use api::Tls;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;

use super::certificate::{Certificate, Subject};
use super::ledger::Trust;
use super::objects;
use super::rotation::Lifetimes;

pub struct ClientCa {
    trust: Trust,
    lifetime: SignedDuration,
}

/// In PEM.
pub struct ClientCertificate {
    pub certificate: String,
    pub key: String,
    pub not_after: Timestamp,
    pub renew_at: Timestamp,
}

impl ClientCa {
    /// From the Secret `<name>-ca`.
    pub fn read(ca: &Secret, tls: &Tls) -> Option<ClientCa> {
        let ledger = objects::read_ledger(ca).filter(|_| objects::unknown_format(ca).is_none())?;
        Some(ClientCa {
            trust: ledger.client,
            lifetime: Lifetimes::of(tls).leaf,
        })
    }

    pub fn bundle(&self) -> String {
        self.trust.bundle()
    }

    /// The certificate and key that are `held`, or new ones if those are due. `None` if there is no
    /// managed CA.
    pub fn certificate(
        &self,
        user: Option<&str>,
        held: Option<(&String, &String)>,
        now: Timestamp,
    ) -> Result<Option<ClientCertificate>, rcgen::Error> {
        let Some(signer) = &self.trust.signer else {
            return Ok(None);
        };
        let ca = &signer.certificate;
        let current = held.and_then(|(pem, key)| {
            let certificate = Certificate::try_from(pem.clone()).ok()?;
            (certificate.names_as_issuer(ca) && certificate.is_current(ca, self.lifetime, now))
                .then(|| (certificate, key.clone()))
        });
        let (certificate, key) = match current {
            Some(current) => current,
            None => (signer.issue(Subject::Client(user), now, self.lifetime))
                .map(|it| (it.certificate, it.key))?,
        };
        Ok(Some(ClientCertificate {
            certificate: certificate.pem(),
            key,
            not_after: certificate.not_after,
            renew_at: certificate.renew_at(),
        }))
    }
}
