//! Asks cert-manager for the members' certificates. Its Secrets are then read as provided ones.
//!
//! Certificates are not watched, since a watch of a kind that is not installed would never start.

use std::sync::Arc;

use api::names::CLUSTER_LABEL;
use api::{IssuerRef, Reason, conditions};
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Input;
use super::rotation::Lifetimes;
use super::subjects::{self, Side};
use crate::runtime::Note;
use crate::runtime::calls::{Calls, Error};
use crate::runtime::store::Store;
use crate::runtime::stored::Stored;

/// On cert-manager's Secrets.
const CERTIFICATE_NAME: &str = "cert-manager.io/certificate-name";
/// For this long, a new Certificate without a Secret is no fault.
const USUAL_WAIT: SignedDuration = SignedDuration::from_secs(30);

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize)]
#[kube(
    group = "cert-manager.io",
    version = "v1",
    kind = "Certificate",
    namespaced,
    status = "Status",
    schema = "disabled"
)]
pub struct Spec {
    #[serde(flatten)]
    fields: Map<String, Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    conditions: Vec<Condition>,
}

impl Stored for Certificate {
    type Form = Arc<Self>;
}

pub enum State {
    Issued,
    Awaited,
    Stuck(Note),
}

/// `secret` is the one of the Certificate's name.
pub async fn request(
    calls: Calls<'_>,
    input: Input<'_>,
    side: Side,
    issuer: &IssuerRef,
    secret: Option<&Secret>,
) -> Result<State, Error> {
    let name = side.secret_name(input.tls, input.names).unwrap_or_default();
    let stuck = |reason, cause: String| {
        Ok(State::Stuck(Note::new(
            reason,
            format!("spec.tls.{side}.issuerRef: {cause}"),
        )))
    };
    let live = calls.get::<Certificate>(&name).await?.map(Arc::new);
    let is_foreign = live.iter().any(|it| !input.names.owns(&**it));
    if is_foreign || secret.is_some_and(|it| it.annotations().get(CERTIFICATE_NAME) != Some(&name))
    {
        return stuck(
            Reason::NameTaken,
            format!(
                "a Certificate or a Secret {name} exists that is not this cluster's, and is left alone"
            ),
        );
    }
    let (store, owner) = (Store::default(), input.owners.first().map(|it| json!(it)));
    let written = calls.ensure(
        &store,
        live.as_ref(),
        render(input, side, &name, issuer),
        owner.as_ref(),
    );
    let certificate = match written.await {
        Err(Error::Stale(_)) if live.is_none() => {
            return stuck(
                Reason::InvalidSecret,
                "the API server has no kind Certificate; install cert-manager".into(),
            );
        }
        Err(Error::Rejected { cause, .. }) => {
            return stuck(
                Reason::InvalidSecret,
                format!("the Certificate {name} is refused: {cause}"),
            );
        }
        written => written?,
    };
    let all = certificate
        .status
        .as_ref()
        .map_or(&[][..], |it| &it.conditions);
    let issuing = conditions::find(all, "Issuing");
    let since = (issuing.map(|it| it.last_transition_time.0))
        .or(certificate.creation_timestamp().map(|it| it.0));
    if secret.is_some() && issuing.is_none() {
        Ok(State::Issued)
    } else if since.is_some_and(|it| input.now.duration_since(it) < USUAL_WAIT) {
        Ok(State::Awaited)
    } else {
        let said = issuing.map_or("it has not looked at it", |it| &it.message);
        let (kind, issuer) = (issuer.kind.as_deref().unwrap_or("Issuer"), &issuer.name);
        let cause = format!(
            "cert-manager has not issued the Certificate {name} ({said}); check that it runs and that the {kind} {issuer} is Ready, \
             and see `kubectl describe certificaterequests`"
        );
        stuck(Reason::InvalidSecret, cause)
    }
}

fn render(input: Input<'_>, side: Side, name: &str, issuer: &IssuerRef) -> Value {
    let mut names = subjects::managed(side, input.names);
    // A name that is wrong is reported with the ledger's step.
    names.extend(
        subjects::extra(input.tls)
            .into_iter()
            .flatten()
            .filter(|_| side == Side::Client),
    );
    let (addresses, hosts): (Vec<_>, Vec<_>) = names
        .into_iter()
        .partition(|it| it.parse::<std::net::IpAddr>().is_ok());
    json!({
        "metadata": {"name": name, "labels": {CLUSTER_LABEL: input.names.cluster}},
        "spec": {
            "secretName": name,
            "issuerRef": {"name": issuer.name, "kind": issuer.kind.as_deref().unwrap_or("Issuer"), "group": issuer.group.as_deref().unwrap_or("cert-manager.io")},
            // It has no common name, because etcd would take that for a user.
            "subject": {"organizations": ["etcd-launcher"]},
            "dnsNames": hosts,
            "ipAddresses": addresses,
            "usages": ["digital signature", "server auth", "client auth"],
            "privateKey": {"algorithm": "ECDSA", "size": 256, "rotationPolicy": "Always"},
            "duration": format!("{}s", Lifetimes::of(input.tls).leaf.as_secs()),
        },
    })
}
