//! Looking into a store, putting some keys back, and deleting a former cluster's backups.

use serde_json::{Value, json};

use crate::harness::{Etcd, Place, Recorder, url};

#[test]
fn a_mistake_is_found_and_undone_without_touching_newer_keys() {
    let place = Place::new();
    let etcd = Etcd::start(&place, "3.6", "etcd");
    etcd.ctl("put /shop/a/1 old");
    let recorder = Recorder::start(&place, &etcd, "--to=store");
    let lease = etcd.ctl("lease grant 600");
    let lease = lease.split(' ').nth(1).unwrap();
    for line in [
        "put /shop/a/2 old",
        &format!("put /shop/b/\x1b[2J old --lease={lease}"),
        "put /other old",
        "del --prefix /shop/",
        &format!("lease revoke {lease}"),
        "put /shop/a/2 new",
        "put /shop/c new",
        "put /other new",
    ] {
        etcd.ctl(line);
    }
    recorder.reaches(etcd.revision());
    let ask = |line: &str| place.run(&format!("{line} --from=store/ --json")).json();
    let history = ask("history --prefix=/shop/");
    let changes = history["changes"].as_array().unwrap();
    let mistake = changes.iter().find(|it| it["deleted"] == 3).unwrap();
    assert_eq!((changes.len(), &mistake["revision"]), (5, &json!(6)));
    assert!(!history["text"].as_str().unwrap().contains('\x1b'));
    assert_eq!(
        ask("history --key=/other --limit=1")["changes"][0]["revision"],
        9
    );
    let prefixes = json!([{"prefix": "/shop/a/", "keys": 2, "bytes": 24}, {"prefix": "/shop/b/", "keys": 1, "bytes": 15}]);
    assert_eq!(
        ask("keys --prefix=/shop/ --depth=1 --to-revision=5")["prefixes"],
        prefixes
    );

    let put_back = |flags: &str| {
        let line = format!(
            "put-back --wait=2m --endpoints={} --prefix=/shop/ --to-revision=5",
            etcd.url
        );
        let answer = ask(&format!("{line} {flags}"));
        Value::from_iter(
            ["created", "overwritten", "differing", "same"].map(|it| answer[it].clone()),
        )
    };
    let before = etcd.revision();
    assert_eq!(
        (put_back("--dry-run"), etcd.revision()),
        (json!([2, 0, 1, 0]), before)
    );
    assert_eq!(put_back(""), json!([2, 0, 1, 0]));
    let values = || ["/shop/a/1", "/shop/a/2", "/shop/c", "/other"].map(|key| etcd.get(key));
    assert_eq!(values(), ["old", "new", "new", "new"]);
    assert!(
        etcd.ctl(&format!("lease timetolive --keys {lease}"))
            .contains("/shop/b/")
    );
    assert_eq!(put_back("--overwrite"), json!([0, 1, 0, 2]));
    assert_eq!(values(), ["old", "old", "new", "new"]);
    (place.run(&format!("put-back --from=store/ --endpoints={}", etcd.url))).fails_with("--prefix");
}

#[test]
fn a_former_clusters_past_is_restored_by_its_point_and_deleted_by_its_id() {
    let place = Place::new();
    let [old, new] = ["old", "new"].map(|name| {
        let etcd = Etcd::start(&place, "3.6", name);
        let recorder = Recorder::start(&place, &etcd, "--to=store");
        etcd.ctl(&format!("put name {name}"));
        let time = recorder.reaches(2).to;
        recorder.stop();
        (
            format!("{:x}", etcd.header("cluster_id").as_u64().unwrap()),
            time,
        )
    });
    let fetch = |flags: &str| place.run(&format!("fetch --out=none --from=store/ {flags}"));
    fetch("").fails_with(&format!("cluster {} from", old.0));
    fetch("--to-revision=2").fails_with("in the past of 2 clusters");
    let name = |flags: String| place.revive("3.6", &flags).get("name");
    assert_eq!(name(format!("--from=store/ --to-time={}", old.1)), "old");
    assert_eq!(
        name(format!(
            "--from={} --to-revision=2",
            place.list("--from=store")[1]
        )),
        "new"
    );

    let delete = |flags: &str| {
        place.run(&format!(
            "delete-backups --from=store --json --cluster-id={flags}"
        ))
    };
    delete(&new.0).fails_with("first take one of the present cluster");
    delete("abc --dry-run").fails_with("holds nothing of cluster abc");
    assert_eq!(delete(&format!("{} --dry-run", old.0)).json()["backups"], 1);
    assert_eq!(place.list("--from=store").len(), 2);
    assert_eq!(delete(&old.0).json()["segments"], 2);
    assert_eq!(place.files(&format!("store/changes/{}", old.0)), [""; 0]);
    assert!(url(&fetch("").json()).contains(&new.0));
}
