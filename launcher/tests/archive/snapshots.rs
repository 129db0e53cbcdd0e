//! What we read out of a snapshot and build from it, against what etcd itself says.

use serde_json::Value;

use crate::harness::{Etcd, Gate, Place, relay, url};

/// Starts etcd on restored data, which must begin at exactly the revision that was announced.
fn start_restored<'a>(place: &'a Place, minor: &str, name: &str, restored: &Value) -> Etcd<'a> {
    let etcd = Etcd::start(place, minor, name);
    assert_eq!(etcd.header("revision"), restored["revision"]);
    assert!(restored["revision"].as_i64() > restored["snapshotRevision"].as_i64());
    etcd
}

/// Leaves a backup in `store`.
fn back_up_and_restore(place: &Place, minor: &str) {
    Etcd::start(place, minor, "empty").stop();
    let restored = place.restore(
        minor,
        "--from-database=empty/member/snap/db --data-dir=first",
    );
    assert_eq!(restored.json()["snapshotRevision"], 1);
    let first = start_restored(place, minor, "first", &restored.json());
    (place.restore(
        minor,
        "--from-database=first/member/snap/db --data-dir=none",
    ))
    .fails_with("an etcd is running on it");

    // Values of several pages push the last key out of its leaf's first page.
    for index in 0..6 {
        first.put(&format!("key{index}"), &[b'v'; 9000]);
    }
    first.ctl("del key5");
    let revision = first.header("revision");
    first.ctl(&format!("compact --physical {revision}"));
    first.wait_for_version(minor);
    let backup = place.backup(&first, "--to=store");
    let cluster = first.header("cluster_id").as_u64().unwrap();
    assert_eq!(backup["revision"], revision);
    assert_eq!(backup["clusterId"], format!("{cluster:x}"));
    assert!(backup["etcdVersion"].as_str().unwrap().starts_with(minor));
    assert_eq!(backup["storageVersion"], format!("{minor}.0"));
    let fetched = place.run("fetch --from=store/ --out=plain.db").json();
    assert_eq!(
        (url(&fetched), &fetched["revision"]),
        (url(&backup), &revision)
    );
    let facts = backup::inspect_database(&place.path("plain.db")).unwrap();
    assert_eq!(
        place.revision_of(minor, "plain.db"),
        facts.last_key_revision
    );
    assert_eq!(facts.version.unwrap().to_string(), format!("{minor}.0"));
    let bucket = |name| backup::read_bucket(&place.path("plain.db"), name).unwrap();
    let member = format!("{:x}", first.header("member_id").as_u64().unwrap());
    let members: Vec<_> = bucket("members").into_iter().map(|it| it.0).collect();
    assert_eq!(members, [member.as_bytes()]);
    let large = bucket("key").into_iter().filter(|it| it.1.len() > 9000);
    assert!(large.count() >= 5 && bucket("absent").is_empty());

    let served = 1_i64 << 55;
    let flags = format!("--from=store/ --data-dir=second --served-revision={served}");
    let restored = place.restore(minor, &flags).json();
    assert!(restored["revision"].as_i64().unwrap() > served);
    let second = start_restored(place, minor, "second", &restored);
    assert_ne!(second.header("cluster_id"), cluster);
    assert_eq!(
        (second.get("key4").len(), second.get("key5").len()),
        (9000, 0)
    );
    let past = second.etcdctl(&format!("get key4 --rev={served}")).output();
    assert!(String::from_utf8_lossy(&past.unwrap().stderr).contains("has been compacted"));
    second.ctl("put after restore");
}

#[test]
fn etcd_3_5_is_restored_by_itself_and_by_3_6_but_not_by_3_7() {
    let place = Place::new();
    back_up_and_restore(&place, "3.5");
    (place.restore("3.7", "--from=store/ --data-dir=next"))
        .fails_with("from etcd 3.5, more than one minor version before this etcd 3.7.");
    let restored = place.restore("3.6", "--from=store/ --data-dir=next").json();
    let next = start_restored(&place, "3.6", "next", &restored);
    assert_eq!(next.get("key4").len(), 9000);
}

#[test]
fn etcd_3_6_is_restored_by_itself_and_by_3_7() {
    let place = Place::new();
    back_up_and_restore(&place, "3.6");
    let restored = place.restore("3.7", "--from=store/ --data-dir=next").json();
    let next = start_restored(&place, "3.7", "next", &restored);
    assert_eq!(next.get("key4").len(), 9000);
}

#[test]
fn etcd_3_7_is_restored_by_itself_but_not_by_3_6() {
    let place = Place::new();
    back_up_and_restore(&place, "3.7");
    (place.restore("3.6", "--from=store/ --data-dir=older"))
        .fails_with("from etcd 3.7, which is newer than this etcd 3.6.");
    assert_eq!(place.files("older"), [""; 0]);
}

#[test]
fn writes_that_land_in_free_pages_during_a_backup_do_not_count() {
    let place = Place::new();
    let etcd = Etcd::start(&place, "3.6", "etcd");
    etcd.fill(10);
    etcd.ctl("del --prefix large/");
    etcd.ctl(&format!("compact --physical {}", etcd.header("revision")));
    // Freed pages can be used again only after a further commit. Hashing forces one.
    for _ in 0..2 {
        etcd.ctl("endpoint hashkv");
        etcd.ctl("put last key");
    }
    let revision = etcd.header("revision");

    let gate = Gate::after(50_000);
    let via = relay(etcd.address, &gate);
    let line = format!("backup --wait=2m --idle-timeout=2m --endpoints=http://{via} --to=store");
    let backup = place.start(&line);
    gate.wait_until_held();
    let newer = b"written later...".repeat(1 << 15);
    (0..16).for_each(|index| etcd.put(&format!("newer/{index}"), &newer));
    etcd.ctl("endpoint hashkv");
    gate.release();

    assert_eq!(backup.finish().json()["revision"], revision);
    place.run("fetch --from=store/ --out=plain.db").json();
    assert_eq!(place.revision_of("3.6", "plain.db"), revision);
    let snapshot = place.read("plain.db");
    let is_newer = |page: &[u8]| page[..32].windows(13).any(|it| it == b"written later");
    assert!(snapshot.chunks_exact(4096).any(is_newer));
}
