//! Rosters, hints and reports survive a round trip, a later release's additions, and garbage.

use std::net::IpAddr;

use membership::{
    ClusterId, Damage, DeadMember, Details, Etcd, Fault, Hints, Identity, MAX_SIZE, MemberId,
    MemberList, Ordinal, Pod, Report, Roster, Seed, Volume,
};
use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

/// Half of them look like decimal numbers or floats.
fn id() -> impl Strategy<Value = u64> {
    let numeric = "[0-9]{1,8}e?[0-9]{1,7}".prop_map(|text| u64::from_str_radix(&text, 16).unwrap());
    prop_oneof![any::<u64>(), numeric]
}

fn identity() -> impl Strategy<Value = Identity> {
    (id(), id()).prop_map(|(cluster, member)| Identity {
        cluster: ClusterId(cluster),
        member: MemberId(member),
    })
}

prop_compose! {
    fn dead_member()(pod: u8, member in option::of(id()), claim in "[ -~]{0,40}", out: bool) -> DeadMember {
        DeadMember { pod: Ordinal(pod), member: member.map(MemberId), claim, out }
    }
}

prop_compose! {
    fn roster()(
        size in 1..=MAX_SIZE,
        generation in 1_u64..,
        pin in option::of(id()),
        seed: Option<u8>,
        dead_members in vec(dead_member(), 0..3),
        auth: Option<bool>,
    ) -> Roster {
        let (cluster_id, seed) = (pin.map(ClusterId), seed.map(|pods| Seed { pods, from_backup: pods % 2 == 1 }));
        Roster { generation, cluster_id, seed, dead_members, auth, ..Roster::of_size(size) }
    }
}

fn hints() -> impl Strategy<Value = Hints> {
    btree_map("[a-z0-9-]{1,52}-[0-8]", vec(any::<IpAddr>(), 0..3), 0..9).prop_map(Hints::new)
}

fn volume() -> impl Strategy<Value = Volume> {
    use Damage::{Database, Inconsistent, RolledBack, Wal, WrongIdentity};
    let damage = select(vec![Wal, Database, RolledBack, Inconsistent, WrongIdentity]);
    prop_oneof![
        select(vec![Volume::Empty, Volume::Unusable]),
        identity().prop_map(Volume::Member),
        (option::of(identity()), damage)
            .prop_map(|(identity, damage)| Volume::Damaged { identity, damage }),
    ]
}

fn etcd() -> impl Strategy<Value = Etcd> {
    prop_oneof![
        select(vec![Etcd::Stopped, Etcd::Starting, Etcd::Stopping]),
        any::<u64>().prop_map(|applied| Etcd::Learner { applied }),
        any::<(bool, bool)>().prop_map(|(leading, quorum)| Etcd::Voter { leading, quorum }),
    ]
}

prop_compose! {
    fn report()(
        name: String,
        volume in volume(),
        etcd in etcd(),
        roster in option::of(roster()),
        last_fatal: Option<String>,
        last_index: Option<u64>,
        peers in btree_map(any::<u8>().prop_map(Ordinal), any::<IpAddr>(), 0..4),
    ) -> Report {
        let details = Details { last_fatal, last_index, peers, ..Details::default() };
        Report::new(name, Pod { volume, etcd, roster, prepared: None }, details)
    }
}

/// Adds a field to every object but those whose keys are data.
fn extend(value: &mut Value, name: &str) {
    match value {
        Value::Object(fields) => {
            for (key, field) in &mut *fields {
                if !["peers", "peerInstances", "addresses"].contains(&key.as_str()) {
                    extend(field, name);
                }
            }
            fields.insert(name.into(), json!({"size": [1, -2.5, null, "text"]}));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| extend(item, name)),
        _ => {}
    }
}

fn extended(value: &impl serde::Serialize, name: &str) -> Vec<u8> {
    let mut value = serde_json::to_value(value).unwrap();
    extend(&mut value, name);
    serde_json::to_vec(&value).unwrap()
}

/// No reader panics, and a roster that is accepted can be acted on.
fn read_as_everything(bytes: &[u8]) {
    if let Ok(roster) = Roster::parse(bytes) {
        assert!((1..=MAX_SIZE).contains(&roster.size));
    }
    let _ = Hints::parse(bytes);
    let _ = serde_json::from_slice::<Report>(bytes);
    let _ = serde_json::from_slice::<MemberList>(bytes);
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn each_format_round_trips(roster in roster(), hints in hints(), report in report()) {
        prop_assert_eq!(Roster::parse(roster.render().as_bytes())?, roster);
        prop_assert_eq!(Hints::parse(hints.render().as_bytes())?, hints);
        prop_assert_eq!(serde_json::from_slice::<Report>(&serde_json::to_vec(&report)?)?, report);
    }

    #[test]
    fn unknown_fields_are_skipped(
        roster in roster(), hints in hints(), report in report(), name in "later[A-Za-z]{0,8}",
    ) {
        prop_assert_eq!(Roster::parse(&extended(&roster, &name))?, roster);
        prop_assert_eq!(Hints::parse(&extended(&hints, &name))?, hints);
        prop_assert_eq!(serde_json::from_slice::<Report>(&extended(&report, &name))?, report);
    }

    #[test]
    fn an_unknown_state_is_not_taken_for_a_known_one(report in report(), state in "Later[a-z]{0,8}") {
        let mut later = serde_json::to_value(&report)?;
        later["pod"]["volume"]["state"] = json!(state);
        later["pod"]["etcd"]["state"] = json!(state);
        later["details"]["fault"] = json!(state);
        let read: Report = serde_json::from_value(later)?;
        prop_assert_eq!(read.pod, Pod { volume: Volume::Unknown, etcd: Etcd::Unknown, ..report.pod });
        prop_assert_eq!(read.details.fault, Some(Fault::Other));
        prop_assert_eq!(serde_json::from_value::<Damage>(json!(state))?, Damage::Other);
    }

    #[test]
    fn garbage_never_panics(
        bytes in vec(any::<u8>(), 0..200),
        yaml in r#"(size|seed|addresses|evictions|<<|---|!!binary|: |- |[&*]a|[\n\r\t \[\]{},?|>#"'%\\09é]){0,40}"#,
    ) {
        read_as_everything(&bytes);
        read_as_everything(yaml.as_bytes());
    }

    #[test]
    fn a_mangled_file_never_panics(
        roster in roster(), hints in hints(), report in report(), at: Index, byte: u8,
    ) {
        for text in [roster.render(), hints.render(), serde_json::to_string(&report)?] {
            let mut bytes = text.into_bytes();
            let at = at.index(bytes.len());
            read_as_everything(&bytes[..at]);
            bytes[at] = byte;
            read_as_everything(&bytes);
        }
    }
}

#[test]
fn aliases_do_not_multiply_a_small_file() {
    let mut laughs = "size: 3\nl0: &l0 [lol]\n".to_string();
    for level in 1..10 {
        let below = format!("*l{},", level - 1).repeat(9);
        laughs += &format!("l{level}: &l{level} [{below}]\n");
    }
    assert!(Roster::parse(laughs.as_bytes()).is_err());

    let copies = |count| {
        let (claim, copies) = ("x".repeat(50_000), "*e,".repeat(count));
        let text = format!("size: 3\nevictions: [&e {{pod: 1, claim: {claim}}}, {copies}]");
        Roster::parse(text.as_bytes()).map(|roster| roster.dead_members.len())
    };
    assert_eq!(copies(1), Ok(2));
    assert!(copies(90).is_err());
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    for opener in ["[", "{\"a\": ", "- ", "? "] {
        let nest = opener.repeat(10_000);
        assert!(Roster::parse(format!("size: 3\nlater:\n {nest}").as_bytes()).is_err());
        let report = format!(r#"{{"name": "a", "pod": {{"volume": {{"later": {nest}"#);
        assert!(serde_json::from_str::<Report>(&report).is_err());
    }
}

#[test]
fn an_oversized_file_is_refused_unread() {
    let text = format!("size: 3\n#{}", "x".repeat(64 * 1024));
    let refusal = Roster::parse(text.as_bytes()).unwrap_err();
    assert_eq!(refusal.to_string(), "it is over 65536 bytes");
}
