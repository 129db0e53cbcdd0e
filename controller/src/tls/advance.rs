//! Moves the ledger a step towards the spec: both sides' certificates, the token key, the password.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use k8s_openapi::api::core::v1::Secret;
use ring::rand::SystemRandom;

use super::{
    Error, Input,
    ledger::{Ledger, Password, TokenKey, Trust},
    provided,
    rotation::Step,
    subjects::{self, Side},
};
use crate::runtime::{Event, Note};
use api::{SecretKey, TlsMode};

/// The user's Secrets that the spec names; `None` also if one does not exist.
#[derive(Clone, Default)]
pub struct Sources {
    pub client: Option<Secret>,
    pub peer: Option<Secret>,
    pub password: Option<Secret>,
}

pub fn password_ref<'a>(input: Input<'a>) -> Option<&'a SecretKey> {
    input.auth?.root_password_secret_ref.as_ref()
}

pub fn advance(
    ledger: &mut Ledger,
    input: Input,
    sources: &Sources,
    events: &mut Vec<Event>,
    problems: &mut Vec<Note>,
) -> Result<(), Error> {
    for (side, source) in [(Side::Client, &sources.client), (Side::Peer, &sources.peer)] {
        let mut step = Step {
            side,
            input,
            trust: ledger.side_mut(side),
            events,
        };
        match side.mode(input.tls) {
            TlsMode::Disabled => *step.trust = Trust::default(),
            TlsMode::Managed => {
                let mut names = subjects::managed(side, input.names);
                if side == Side::Client {
                    names.extend(subjects::extra(input.tls).unwrap_or_else(|problem| {
                        // A typing error must not cost a name in use, nor hold up a renewal.
                        problems.push(problem);
                        step.trust
                            .leaf
                            .iter()
                            .flat_map(|leaf| leaf.certificate.names.clone())
                            .collect()
                    }));
                }
                step.managed(&names)
                    .map_err(|e| Error::Making(e.to_string()))?;
            }
            TlsMode::Provided => {
                let is_issued = side.issuer(input.tls).is_some();
                problems.extend(
                    subjects::extra(input.tls)
                        .err()
                        .filter(|_| side == Side::Client),
                );
                let names = subjects::required(side, input.names, input.size);
                match provided::certificate(source.as_ref(), &names, input.now) {
                    Ok(provided) => step.provided(provided),
                    // Its Certificate tells why.
                    Err(_) if is_issued && source.is_none() => {}
                    Err(fault) => {
                        let name = side.secret_name(input.tls, input.names).unwrap_or_default();
                        let field = if is_issued { "issuerRef" } else { "secretName" };
                        problems.push(unusable(&format!("spec.tls.{side}.{field}"), &name, &fault));
                    }
                }
            }
        }
    }

    // Tokens last for years, and only a new key voids those of root.
    let revision = input.tls.ca_revision.unwrap_or(0);
    let is_revoked = |key: &mut TokenKey| *key.revision.get_or_insert(revision) != revision;
    if ledger.token.take_if(is_revoked).is_some() {
        events.push(Event::normal(
            "TokenKeyReplaced",
            "Made a new key for auth tokens because spec.tls.caRevision changed".into(),
        ));
    }
    if ledger.token.is_none() {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
            .map_err(|e| Error::Making(e.to_string()))?;
        ledger.token = Some(TokenKey {
            private: key.serialize_pem(),
            public: key.public_key_pem(),
            revision: Some(revision),
        });
    }
    let password = match password_ref(input) {
        Some(reference) => match provided::password(sources.password.as_ref(), &reference.key) {
            Ok(text) => Password {
                text,
                generated: false,
            },
            Err(fault) => {
                problems.push(unusable(
                    "spec.auth.rootPasswordSecretRef",
                    &reference.name,
                    &fault,
                ));
                return Ok(());
            }
        },
        // Made even while auth is off, so that it is in every pod by the time that it is needed.
        None => match &ledger.password {
            Some(password) if password.generated => return Ok(()),
            _ => Password {
                text: random_password()?,
                generated: true,
            },
        },
    };
    if ledger
        .password
        .as_ref()
        .is_some_and(|old| old.text != password.text)
    {
        events.push(Event::normal(
            "RootPasswordChanged",
            "The members are given a new root password".into(),
        ));
    }
    ledger.password = Some(password);
    Ok(())
}

pub fn random_password() -> Result<String, Error> {
    let bytes = ring::rand::generate::<[u8; 24]>(&SystemRandom::new())
        .map_err(|_| Error::Making("no random numbers".into()))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes.expose()))
}

fn unusable(field: &str, secret: &str, fault: &str) -> Note {
    Note {
        reason: api::Reason::InvalidSecret,
        message: format!("{field}: the Secret {secret} is not usable: {fault}"),
    }
}
