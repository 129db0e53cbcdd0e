//! The error of every call in this crate: one line that says what was being done and why it failed.

use std::{io, time::Duration};

use rustls::{AlertDescription, CertificateError};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct Error {
    text: String,
    timeout: bool,
}

impl Error {
    /// Whether the other side was silent, as opposed to refusing or answering badly.
    pub fn is_timeout(&self) -> bool {
        self.timeout
    }

    pub(crate) fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            timeout: false,
        }
    }

    pub(crate) fn timeout(doing: &str, deadline: Duration) -> Self {
        Self {
            text: format!("{doing}: no answer within {deadline:?}"),
            timeout: true,
        }
    }

    /// Flattens the chain of causes, because hyper's own text ("connection error") says nothing.
    pub(crate) fn caused(doing: &str, cause: &(dyn std::error::Error + 'static)) -> Self {
        if let Some(fault) = certificate_fault(cause) {
            return Self::new(format!("{doing}: {fault}"));
        }
        let mut error = Self::new(doing);
        for cause in std::iter::successors(Some(cause), |cause| cause.source()) {
            let text = cause.to_string();
            if !error.text.ends_with(&text) {
                error.text = format!("{}: {text}", error.text);
            }
            let kind = cause.downcast_ref::<io::Error>().map(io::Error::kind);
            error.timeout |= kind == Some(io::ErrorKind::TimedOut);
        }
        error
    }
}

/// Plain words for a certificate that Go accepts and rustls does not. rustls gives only its own
/// names for these, or the bytes of an algorithm.
pub fn certificate_fault(error: &(dyn std::error::Error + 'static)) -> Option<&'static str> {
    // The source of an I/O error is not the error that it wraps, but that one's source.
    let mut causes = std::iter::successors(Some(error), |cause| {
        match cause.downcast_ref::<io::Error>() {
            Some(wrapper) => Some(wrapper.get_ref()?),
            None => cause.source(),
        }
    });
    Some(
        match causes.find_map(|it| it.downcast_ref::<rustls::Error>())? {
            rustls::Error::InvalidCertificate(
                CertificateError::UnsupportedSignatureAlgorithmContext { .. }
                | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
            ) => {
                "a certificate in the server's chain is signed in a way that is not supported; sign it with SHA-256 or SHA-384, under a key that is not on P-521"
            }
            rustls::Error::InvalidCertificate(CertificateError::Other(cause))
                if cause.to_string().contains("CaUsedAsEndEntity") =>
            {
                "the server's certificate is a CA (CA:TRUE); give the server a certificate that is not"
            }
            rustls::Error::AlertReceived(AlertDescription::HandshakeFailure) => {
                "the server has no TLS algorithm in common with us, as when its key is on P-521; use RSA, ECDSA on P-256 or P-384, or Ed25519"
            }
            _ => return None,
        },
    )
}
