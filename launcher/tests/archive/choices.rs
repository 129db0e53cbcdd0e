//! A directory that several clusters have written to.

use crate::harness::{Etcd, Place, url};

#[test]
fn no_newest_backup_is_picked_among_several_clusters() {
    let place = Place::new();
    let old = Etcd::start(&place, "3.6", "old");
    place.backup(&old, "--to=store");
    old.ctl("put key value");
    let wanted = place.backup(&old, "--to=store");
    let empty = place.backup(&Etcd::start(&place, "3.6", "new"), "--to=store");

    let fetch = place.run("fetch --from=store/ --out=out");
    let restore = place.restore("3.6", "--from=store/ --data-dir=data");
    for (backup, count) in [(&wanted, "2 backups, the newest"), (&empty, "1 backup,")] {
        let choice = format!(
            "{} (cluster {}: {count} taken {}Z, {} bytes)",
            url(backup),
            backup["clusterId"].as_str().unwrap(),
            &backup["time"].as_str().unwrap()[..19],
            backup["sizeBytes"],
        );
        fetch.fails_with(&choice);
        restore.fails_with(&choice);
    }
    assert!(!place.path("out").exists() && place.files("data").is_empty());

    let chosen = format!("--from={} --data-dir=data", url(&wanted));
    place.restore("3.6", &chosen).json();
    assert_eq!(Etcd::start(&place, "3.6", "data").get("key"), "value");
}

#[test]
fn the_choices_among_many_clusters_fit_into_a_termination_message() {
    let place = Place::new();
    for cluster in 1..=100 {
        place.write(
            &format!("store/20260304T050607.089Z-{cluster:x}-9c1e44b0.backup"),
            "",
        );
    }
    let ran = place.run("fetch --from=store/ --out=out");
    ran.fails_with("backups of 100 clusters");
    let more = 100 - ran.log().matches("1 backup,").count();
    ran.fails_with(&format!("`etcd-launcher list` shows {more} more"));
    assert!(ran.log().len() < 4096, "{}", ran.log());
}
