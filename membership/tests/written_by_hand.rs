//! Rosters as people write them: read rightly, or refused with the field and the cause.

use membership::{ClusterId, Roster};

#[test]
fn the_usual_spellings_mean_the_same() {
    for text in [
        "size: 3",
        "\u{feff}# members\r\nsize: 3 # odd\r\n",
        "---\nsize: \"3\"\n---\n",
        "  version: 1\n  size: 3\n",
        "size: 3\nclusterId:\nevictions:\n",
        "{\"size\": 3}",
    ] {
        assert_eq!(
            Roster::parse(text.as_bytes()),
            Ok(Roster::of_size(3)),
            "{text:?}"
        );
    }
}

#[test]
fn a_pin_is_hexadecimal_even_where_it_looks_like_a_number() {
    for (line, id) in [
        ("clusterId: 1234567890123456", 0x1234_5678_9012_3456),
        ("clusterId: 12e4567", 0x12e_4567),
        ("clusterID: 5F3C", 0x5f3c),
        ("cluster_id: '05f3'", 0x5f3),
        ("ClusterId: 5f3c", 0x5f3c),
        ("\"ClusterID\" : 5f3c", 0x5f3c),
        (
            "\"ClusterID\" : 14841639068965178418",
            0xcdf8_1819_4e3a_8c32,
        ),
    ] {
        let roster = Roster::parse(format!("size: 3\n{line}").as_bytes()).unwrap();
        assert_eq!(roster.cluster_id, Some(ClusterId(id)), "{line}");
    }
}

#[test]
fn a_refusal_names_the_field_and_the_cause() {
    for (text, expected) in [
        ("size: 0", "size is 0; it must be from 1 to 9"),
        ("size: 10", "size is 10; it must be from 1 to 9"),
        ("size: 300", "size: it must be a whole number from 1 to 9"),
        ("size: -1", "size: it must be a whole number from 1 to 9"),
        ("size: three", "size: it must be a whole number from 1 to 9"),
        ("size:", "size: it must be a whole number from 1 to 9"),
        ("Size: 3", "missing field `size`"),
        ("size:3", "`field: value`"),
        ("", "`field: value`"),
        ("size: 3\nsize: 5", "duplicate mapping key `size`"),
        ("size: 3\n---\nsize: 5", "single YAML document"),
        ("size: 3\nversion: 2", "version: version 2 is unknown"),
        (
            "size: 3\nclusterId: demo",
            "clusterId: an ID is 1 to 16 hexadecimal digits",
        ),
        ("size: 3\nclustreId: 5f3c", "\"clustreId\" is no field"),
        ("size: 3\nclusterId: 1\nClusterID: 2", "given twice"),
        ("size: 3\nauth: maybe", "auth: "),
        (
            "size: 3\nevictions: [{pod: 1}]",
            "evictions[0]: missing field `claim`",
        ),
    ] {
        let refusal = Roster::parse(text.as_bytes()).unwrap_err().to_string();
        assert!(refusal.contains(expected), "{text:?} gave: {refusal}");
    }
}

#[test]
fn every_field_can_be_written_by_hand() {
    for fixture in [
        include_str!("fixtures/v1/roster.yaml"),
        include_str!("fixtures/v1/roster-restoring.yaml"),
    ] {
        let roster = Roster {
            generation: 0,
            etcd_version: "3.6.17".parse().ok(),
            volume_bytes: Some(1 << 30),
            ..Roster::parse(fixture.as_bytes()).unwrap()
        };
        assert_eq!(Roster::parse(roster.render().as_bytes()), Ok(roster));
    }
}

#[test]
fn the_pin_is_found_in_any_spelling_beside_a_generation_too() {
    let roster = Roster::parse(b"generation: 4\nsize: 3\nclusterID: c1\nlater: field\n").unwrap();
    assert_eq!(roster.cluster_id, Some(membership::ClusterId(0xc1)));
}
