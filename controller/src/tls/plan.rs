//! Decides what the four objects should hold. No I/O and no clock; only new keys are random.

use k8s_openapi::{
    api::core::v1::{ConfigMap, Secret},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use kube::{Resource, ResourceExt};

use super::{
    Error, Input, Outcome, Stored,
    advance::{Sources, advance, password_ref},
    ledger::Ledger,
    objects::{self, Data, FORMAT, FORMAT_ANNOTATION},
    schedule::{look_again, status},
};
use crate::runtime::{Event, Note};
use api::names::CLUSTER_LABEL;

/// An object to create or, if it has a resource version, to replace.
pub enum Write {
    Secret(Secret),
    ConfigMap(ConfigMap),
}

pub struct Plan {
    /// In order; the ledger is first.
    pub writes: Vec<Write>,
    /// True once all writes are done.
    pub outcome: Outcome,
}

pub fn plan(input: Input, found: Stored, sources: &Sources) -> Result<Plan, Error> {
    let names = input.names;
    let mut problems = Vec::new();
    let stored = Stored {
        ca: ours(input, found.ca, &mut problems),
        members: ours(input, found.members, &mut problems),
        client: ours(input, found.client, &mut problems),
        ca_config_map: ours(input, found.ca_config_map, &mut problems),
    };
    let unknown = stored.ca.and_then(objects::unknown_format);
    problems.extend(unknown.map(|format| Note {
        reason: api::Reason::UnknownFormat,
        message: format!("The Secret {} has format {format:?}, and this controller knows only {FORMAT}; run a newer one", names.ca()),
    }));
    let taken = |found: bool, ours: bool| found && !ours;
    let frozen = input.paused
        || unknown.is_some()
        || taken(found.ca.is_some(), stored.ca.is_some())
        || taken(found.members.is_some(), stored.members.is_some());

    let mut events = Vec::new();
    let read = stored.ca.and_then(objects::read_ledger);
    let established = read
        .as_ref()
        .is_some_and(|ledger| ledger.client.leaf.is_some() || ledger.peer.leaf.is_some());
    let mut ledger = read
        .clone()
        .unwrap_or_else(|| objects::recover(stored, password_ref(input).is_none()));
    let mut writes = Vec::new();
    let mut members = stored.members.cloned();
    if !frozen {
        if read.is_none() && ledger != Ledger::default() {
            events.push(restored(
                &names.ca(),
                "missing or damaged, and was rebuilt without its CA keys",
            ));
        }
        advance(&mut ledger, input, sources, &mut events, &mut problems)?;
        let contents = objects::render(&ledger, input).map_err(|e| Error::Making(e.to_string()))?;
        let mut write = |name: String, old: Option<&Secret>, data: &Data, owners| {
            let new = Secret {
                metadata: metadata(input, name, old.map(|old| &old.metadata), owners),
                data: (!data.is_empty()).then(|| objects::to_bytes(data)),
                ..old.cloned().unwrap_or_default()
            };
            if old != Some(&new) {
                writes.push(Write::Secret(new.clone()));
            }
            new
        };
        write(names.ca(), stored.ca, &contents.ca, input.ca_owners);
        if let Some(data) = &contents.members {
            members = Some(write(
                names.members_secret(),
                stored.members,
                data,
                input.owners,
            ));
            if !taken(found.client.is_some(), stored.client.is_some()) {
                write(
                    names.client_secret(),
                    stored.client,
                    &contents.client,
                    input.owners,
                );
            }
            if !taken(
                found.ca_config_map.is_some(),
                stored.ca_config_map.is_some(),
            ) {
                let (old, data) = (stored.ca_config_map, contents.ca_config_map);
                let new = ConfigMap {
                    metadata: metadata(
                        input,
                        names.ca(),
                        old.map(|old| &old.metadata),
                        input.owners,
                    ),
                    data: (!data.is_empty()).then_some(data),
                    ..old.cloned().unwrap_or_default()
                };
                writes.extend((old != Some(&new)).then_some(Write::ConfigMap(new)));
            }
            // With one view left, the cluster is not merely being made anew over a kept ledger.
            if established && found.members.is_some() != found.client.is_some() {
                let name = if found.members.is_none() {
                    names.members_secret()
                } else {
                    names.client_secret()
                };
                events.push(restored(&name, "missing, and was written again"));
            }
        }
    }

    let outcome = Outcome {
        wanted: members.as_ref().map(objects::wanted).unwrap_or_default(),
        status: status(&ledger),
        pods_may_start: members.is_some_and(|secret| {
            objects::mounted_keys(input.tls)
                .iter()
                .all(|key| objects::value(&secret, key).is_some())
        }),
        look_again: look_again(&ledger, input, !problems.is_empty()),
        problem: problems.into_iter().reduce(|all, next| Note {
            message: format!("{}. {}", all.message, next.message),
            ..all
        }),
        events,
    };
    Ok(Plan { writes, outcome })
}

fn restored(secret: &str, what: &str) -> Event {
    Event::normal("SecretRestored", format!("The Secret {secret} was {what}"))
}

/// The object, unless it is someone else's.
fn ours<'a, K: Resource<DynamicType = ()>>(
    input: Input,
    object: Option<&'a K>,
    problems: &mut Vec<Note>,
) -> Option<&'a K> {
    let (object, cluster) = (object?, &input.names.cluster);
    if input.names.owns(object) {
        return Some(object);
    }
    let (kind, name) = (K::kind(&()), object.name_any());
    let message = format!(
        "The {kind} {name} lacks the label {CLUSTER_LABEL}={cluster} and is left alone; delete or label it"
    );
    problems.push(Note {
        reason: api::Reason::NameTaken,
        message,
    });
    None
}

/// Ours over what is there, which keeps others' labels and annotations and the resource version.
fn metadata(
    input: Input,
    name: String,
    old: Option<&ObjectMeta>,
    owners: &[OwnerReference],
) -> ObjectMeta {
    let mut metadata = old.cloned().unwrap_or_default();
    metadata.name = Some(name);
    metadata.namespace = Some(input.names.namespace.clone());
    metadata
        .labels
        .get_or_insert_default()
        .insert(CLUSTER_LABEL.into(), input.names.cluster.clone());
    metadata
        .annotations
        .get_or_insert_default()
        .insert(FORMAT_ANNOTATION.into(), FORMAT.into());
    metadata.owner_references = (!owners.is_empty()).then(|| owners.to_vec());
    metadata
}
