//! Backups that earlier releases wrote. Every release must restore them, so they are never
//! rewritten: a new format gets a new directory.

use std::io::Write;

use crate::harness::{Etcd, FIXTURES, Place};

const KEY: &str = "--encryption-key=key";

/// Copies one into the directory of its name, and returns the path of its data object.
pub fn fixture(place: &Place, kind: &str) -> String {
    let read = |path: &str| std::fs::read(format!("{FIXTURES}/format-1/{path}")).unwrap();
    place.write("key", read("key"));
    let files = place.files(&format!("{FIXTURES}/format-1/{kind}"));
    for file in &files {
        place.write(&format!("{kind}/{file}"), read(&format!("{kind}/{file}")));
    }
    format!("{kind}/{}", files[0])
}

#[test]
fn format_1_is_listed_and_restored() {
    let place = Place::new();
    for (kind, flags) in [("plain", ""), ("encrypted", KEY)] {
        let object = fixture(&place, kind);
        let table = place.run(&format!("list --from={kind}")).text();
        assert!(
            table.contains("  3.6.17  ") && table.contains(&object),
            "{table}"
        );
        let flags = format!("--from={kind}/ --data-dir={kind}-data {flags}");
        assert_eq!(place.restore("3.6", &flags).json()["snapshotRevision"], 4);
        let etcd = Etcd::start(&place, "3.6", &format!("{kind}-data"));
        assert_eq!(etcd.get("greeting"), "hello again");
        assert_eq!(etcd.get("filler").len(), 100_000);
    }
}

#[test]
fn plain_snapshots_and_lone_objects_are_restored_too() {
    let place = Place::new();
    place.write("lone", place.read(&fixture(&place, "plain")));
    place.run("fetch --from=lone --out=plain.db").json();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&place.read("plain.db")).unwrap();
    let gzip = gzip.finish().unwrap();
    place.write("plain.db.gz", &gzip);
    place.write("short.db.gz", &gzip[..gzip.len() - 20]);
    place.write("short.db", &place.read("plain.db")[..20_000]);

    // A volume, on which an earlier restore was killed.
    place.write("data/lost+found/file", "");
    place.write("data/.restore-1/data/member/snap/db", "half");
    for short in ["short.db", "short.db.gz"] {
        (place.restore("3.6", &format!("--from={short} --data-dir=data"))).fails_with("truncated");
    }
    place
        .restore("3.6", "--from=plain.db.gz --data-dir=data")
        .json();
    assert_eq!(place.files("data"), ["lost+found", "member"]);
    (place.restore("3.6", "--from=plain.db --data-dir=data")).fails_with("it is not empty");
    assert_eq!(
        Etcd::start(&place, "3.6", "data").get("greeting"),
        "hello again"
    );
}

#[test]
fn a_damaged_or_missing_object_or_a_wrong_key_leaves_nothing_behind() {
    let place = Place::new();
    let refused = |flags: &str, words: &str| {
        (place.restore("3.6", &format!("--data-dir=data {flags}"))).fails_with(words);
        (place.run(&format!("fetch --out=data/out {flags}"))).fails_with(words);
        assert_eq!(place.files("data"), [""; 0]);
    };
    for (kind, key) in [("plain", ""), ("encrypted", KEY)] {
        let object = fixture(&place, kind);
        let (whole, flags) = (place.read(&object), format!("--from={object} {key}"));

        let mut altered = whole.clone();
        altered[whole.len() / 2] ^= 1;
        place.write(&object, altered);
        refused(&flags, "damaged");

        place.write(&object, &whole[..whole.len() - 1]);
        refused(&flags, "truncated: it has");
        assert_eq!(place.list(&format!("--from={kind}")), [""; 0]);
        place.write("lone", &whole[..whole.len() - 1]);
        refused(&format!("--from=lone {key}"), "damaged or truncated");

        std::fs::remove_file(place.path(&object)).unwrap();
        refused(&flags, "there is no such object");
        refused(&format!("--from={kind}/"), "there is no backup");
        assert_eq!(place.list(&format!("--from={kind}")), [""; 0]);
        place.write(&object, whole);
    }
    place.write("other", "a key that is long enough, but another");
    refused(
        "--from=encrypted/ --encryption-key=other",
        "with another key",
    );
    refused("--from=encrypted/", "no encryption key was given");
    refused(&format!("--from=plain/ {KEY}"), "it is not encrypted");
    refused("--from=key", "not an etcd snapshot");

    let metadata = fixture(&place, "plain").replace(".backup", ".json");
    let text = String::from_utf8(place.read(&metadata)).unwrap();
    place.write(&metadata, text.replace(r#""sha256": ""#, r#""sha256": "0"#));
    refused(
        "--from=plain/",
        "not the backup that its metadata describes",
    );
}
