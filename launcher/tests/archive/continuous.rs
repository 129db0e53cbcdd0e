//! Continuous backup: what is restored is what etcd itself reads at that revision.

use std::collections::BTreeMap;

use etcd_client::{Client, DeleteOptions, PutOptions, Txn, TxnOp};
use fastrand::Rng;
use jiff::Timestamp;

use crate::harness::{Etcd, Place, Recorder, SECRET, Signal, address, block_on, url};

/// One random call. `leases` has the TTL of each that was ever granted, and whether it lives.
async fn act(client: &mut Client, rng: &mut Rng, leases: &mut BTreeMap<i64, (i64, bool)>) {
    let key = |rng: &mut Rng| format!("/{}/{}", rng.u8(..6), rng.u8(..40));
    let value = |rng: &mut Rng| {
        let longest = [1, 200, 3000, 20_000][rng.usize(..4)];
        vec![rng.u8(..); rng.usize(..longest)]
    };
    let live = rng.choice(Vec::from_iter(
        leases.iter().filter(|it| it.1.1).map(|it| *it.0),
    ));
    let lease = (live.filter(|_| rng.bool())).map(|id| PutOptions::new().with_lease(id));
    match rng.u8(..40) {
        0 => {
            let prefix = Some(DeleteOptions::new().with_prefix());
            client
                .delete(format!("/{}/1", rng.u8(..6)), prefix)
                .await
                .unwrap();
        }
        1..5 => drop(client.delete(key(rng), None).await.unwrap()),
        5..7 => {
            let ttl = rng.i64(1000..2000);
            leases.insert(
                client.lease_grant(ttl, None).await.unwrap().id(),
                (ttl, true),
            );
        }
        7 => {
            if let Some(id) = live {
                client.lease_revoke(id).await.unwrap();
                leases.entry(id).and_modify(|it| it.1 = false);
            }
        }
        8..16 => {
            let keys = BTreeMap::from_iter((0..rng.u8(1..9)).map(|_| (key(rng), rng.u8(..4))));
            let op = |(key, kind)| match kind {
                0 => TxnOp::delete(key, None),
                _ => TxnOp::put(key, value(rng), lease.clone()),
            };
            let ops = Vec::from_iter(keys.into_iter().map(op));
            client.txn(Txn::new().and_then(ops)).await.unwrap();
        }
        _ => drop(client.put(key(rng), value(rng), lease).await.unwrap()),
    }
}

fn any_revision_is_restored(minor: &str, seed: u64) {
    let (place, rng, mut leases) = (Place::new(), &mut Rng::with_seed(seed), BTreeMap::new());
    let etcd = Etcd::start(&place, minor, "etcd");
    etcd.wait_for_version(minor);
    let mut client = etcd.client();
    let mut work = |calls| (0..calls).for_each(|_| block_on(act(&mut client, rng, &mut leases)));
    work(150);
    let recorder = Recorder::start(&place, &etcd, "--to=store");
    work(400);
    place.backup(&etcd, "--to=store");
    work(400);
    let window = recorder.reaches(etcd.revision());

    let (first, last) = (window.from_revision, window.to_revision);
    let random = Vec::from_iter((0..4).map(|_| rng.i64(first..=last)));
    for revision in [first + 1, last].into_iter().chain(random) {
        let restored = place.revive(minor, &format!("--from=store/ --to-revision={revision}"));
        let keys = etcd.keys(revision);
        assert!(restored.keys(0) == keys, "seed {seed}, revision {revision}");
        assert!(restored.revision() > last);
        let mut client = restored.client();
        let held = BTreeMap::from_iter(keys.values().map(|it| (it.1[3], ())));
        for id in held.into_keys().filter(|id| *id != 0) {
            let ttl = block_on(client.lease_time_to_live(id, None))
                .unwrap()
                .granted_ttl();
            assert!(
                ttl == leases[&id].0 || (ttl == 60 && !leases[&id].1),
                "{id}: {ttl}"
            );
        }
        // The file that we wrote takes etcd's own writes and clean-ups.
        block_on(client.delete("/3", Some(DeleteOptions::new().with_from_key()))).unwrap();
        restored.ctl(&format!("compact --physical {}", restored.revision()));
        let left = keys.keys().filter(|key| key.as_slice() < b"/3".as_slice());
        assert!(restored.keys(0).keys().eq(left));
    }
}

#[test]
fn any_revision_of_3_5_is_restored() {
    any_revision_is_restored("3.5", 1);
}

#[test]
fn any_revision_of_3_6_is_restored() {
    any_revision_is_restored("3.6", 2);
}

#[test]
fn any_revision_of_3_7_is_restored() {
    any_revision_is_restored("3.7", 3);
}

/// Returns its revision, once that is in the store.
fn stored(etcd: &Etcd, recorder: &Recorder, line: &str) -> i64 {
    etcd.ctl(line);
    recorder.reaches(etcd.revision()).to_revision
}

#[test]
fn a_time_gives_no_later_write_and_one_outside_the_window_is_refused() {
    let (place, before) = (Place::new(), Timestamp::now());
    let etcd = Etcd::start(&place, "3.6", "etcd");
    let recorder = Recorder::start(&place, &etcd, "--to=store");
    let first = stored(&etcd, &recorder, "put a 1");
    let then = Timestamp::now();
    let last = stored(&etcd, &recorder, "del a");
    let fetch = |flags: &str| {
        place.run(&format!(
            "fetch --from=store/ --out={} {flags}",
            fastrand::u32(..)
        ))
    };
    assert_eq!(
        fetch(&format!("--to-time={then}")).json()["revision"],
        first
    );
    assert_eq!(fetch("").json()["revision"], last);
    let window = format!(
        "(revision 1) to {} (revision {last})",
        recorder.reaches(last).to
    );
    fetch(&format!("--to-time={before}")).fails_with(&window);
    fetch("--to-time=2999-01-01T00:00:00Z").fails_with("outside the window");
    fetch(&format!("--to-revision={}", last + 1)).fails_with(&window);
    fetch("--to-time=2030-01-01T00:00:00").fails_with("no time zone");

    recorder.stop();
    etcd.ctl("put unwatched 1");
    let away = Timestamp::now();
    let _again = Recorder::start(&place, &etcd, "--to=store");
    let uncertain = fetch(&format!("--to-time={away}"));
    assert!(uncertain.log().contains("the recorder was away"));
    assert_eq!(uncertain.json()["revision"], last);
    assert_eq!(place.list("--from=store").len(), 1);
}

#[test]
fn a_missing_or_altered_segment_is_bridged_by_a_second_recorder_or_refused() {
    let place = Place::new();
    let etcd = Etcd::start(&place, "3.6", "etcd");
    let [one, other] = [(); 2].map(|()| Recorder::start(&place, &etcd, "--to=store"));
    for key in ["a", "b", "c", "d"] {
        other.reaches(stored(&etcd, &one, &format!("put {key} 1")));
    }
    [one, other].into_iter().for_each(Recorder::stop);
    let holding = |revision: i64| {
        let end = format!("/{:019}.0-{revision}.0-", revision + 1);
        Vec::from_iter(place.segments().into_iter().filter(|it| it.contains(&end)))
    };
    let alter = |path: &String| {
        let mut bytes = place.read(path);
        let middle = bytes.len() - 20;
        bytes[middle] ^= 1;
        place.write(path, bytes);
    };
    let refused = |flags: &str, good: i64| {
        let line = format!("--from=store/ --data-dir=refused {flags}");
        (place.restore("3.6", &line)).fails_with(&format!("last good point is revision {good}"));
        assert_eq!(place.files("refused"), [""; 0]);
    };
    assert_eq!((holding(3).len(), holding(4).len()), (2, 2));
    alter(&holding(3)[0]);
    alter(&holding(4)[1]);
    assert!(place.revive("3.6", "--from=store/").keys(0) == etcd.keys(5));
    place.write(&holding(4)[0], place.read(&holding(5)[0]));
    refused("", 3);
    alter(&holding(3)[1]);
    refused("--to-revision=5", 2);
    holding(3)
        .iter()
        .for_each(|it| std::fs::remove_file(place.path(it)).unwrap());
    refused("", 2);
    refused("--to-revision=5", 2);
    assert!(place.revive("3.6", "--from=store/ --to-revision=2").keys(0) == etcd.keys(2));
}

#[test]
fn a_compaction_during_an_absence_leaves_a_gap_that_is_told_and_a_new_base() {
    let place = Place::new();
    let etcd = Etcd::start(&place, "3.6", "etcd");
    let recorder = Recorder::start(&place, &etcd, "--to=store");
    stored(&etcd, &recorder, "put a 1");
    recorder.process.signal(Signal::KILL);
    for line in ["put b 1", "put c 1", "put d 1", "compact 5"] {
        etcd.ctl(line);
    }
    let recorder = Recorder::start(&place, &etcd, "--to=store");
    stored(&etcd, &recorder, "put e 1");
    let report = recorder.wait("a gap", |it| it.gap.is_some());
    assert!(report.gap.unwrap().contains("(revision 2) and"));
    assert_eq!(report.window.unwrap().from_revision, 5);
    (place.restore("3.6", "--from=store/ --data-dir=none --to-revision=4"))
        .fails_with("outside the window");
    assert_eq!(
        place
            .revive("3.6", "--from=store/ --to-revision=2")
            .keys(0)
            .len(),
        1
    );
    assert!(place.revive("3.6", "--from=store/").keys(0) == etcd.keys(0));
}

#[test]
fn another_key_in_the_same_file_starts_another_window() {
    let place = Place::new();
    let etcd = Etcd::start(&place, "3.6", "etcd");
    place.write("key", SECRET.repeat(2));
    let recorder = Recorder::start(&place, &etcd, "--to=store --encryption-key=key");
    let before = stored(&etcd, &recorder, "put a 1");
    std::fs::rename(place.path("key"), place.path("old")).unwrap();
    place.write("key", SECRET.repeat(3));
    etcd.ctl("put b 1");
    let report = recorder.wait("a new window", |it| it.gap.is_some());
    assert!(report.gap.unwrap().contains("needs another key"));
    stored(&etcd, &recorder, "put c 1");
    assert!(
        place
            .revive("3.6", "--from=store/ --encryption-key=key")
            .keys(0)
            == etcd.keys(0)
    );
    let old = format!("--from=store/ --encryption-key=old --to-revision={before}");
    assert!(place.revive("3.6", &old).keys(0) == etcd.keys(before));

    let backups = place.list("--from=store");
    assert_eq!(backups.len(), 2);
    std::fs::remove_file(
        backups[1]
            .replace("file://", "")
            .replace(".backup", ".json"),
    )
    .unwrap();
    (place.run("fetch --from=store/ --encryption-key=key --out=none"))
        .fails_with("lacks its metadata");
}

#[test]
fn one_revision_can_be_larger_than_any_message_or_segment() {
    let place = Place::new();
    let flags = "--max-txn-ops=1000";
    let etcd = Etcd::launch(&place, "3.6", "etcd", address(), flags).ready();
    let (recorder, mut client) = (Recorder::start(&place, &etcd, "--to=store"), etcd.client());
    let lease = block_on(client.lease_grant(600, None)).unwrap().id();
    let mut fill = |count, prefix: &str, lease| {
        for start in (0..count).step_by(1000) {
            let options = Some(PutOptions::new().with_lease(lease));
            let put = |at| TxnOp::put(format!("{prefix}{at}"), "", options.clone());
            let puts = Vec::from_iter((start..start + 1000).map(put));
            block_on(client.txn(Txn::new().and_then(puts))).unwrap();
        }
    };
    fill(100_000, "many/", 0);
    fill(10_000, &"leased/".repeat(150), lease);
    let full = recorder.reaches(etcd.revision()).to_revision;
    etcd.ctl("del --prefix many/");
    stored(&etcd, &recorder, &format!("lease revoke {lease:x}"));
    assert!(
        recorder.process.peak() < 64,
        "{} MiB",
        recorder.process.peak()
    );
    let within = |it: &String| !it.rsplit('/').next().unwrap()[19..].starts_with(".0-");
    assert!(place.segments().iter().any(within));
    for (revision, count) in [(full, 110_000), (full + 1, 10_000), (full + 2, 0)] {
        let restored = place.revive("3.6", &format!("--from=store/ --to-revision={revision}"));
        let keys = restored.keys(0);
        assert!(keys.len() == count && keys == etcd.keys(revision));
        let leases = restored.ctl("lease list");
        assert_eq!(leases.contains(&format!("{lease:x}")), count > 0);
    }
}

#[test]
fn a_change_of_users_gets_a_new_base_and_drills_pass_under_auth_and_encryption() {
    let place = Place::new();
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    place.write("auth/token.key", key.serialize_pem());
    place.write("auth/token.pub", key.public_key_pem());
    place.write("password", SECRET);
    place.write("key", SECRET.repeat(2));
    let flags = "--bcrypt-cost=4 --auth-token=jwt,pub-key=auth/token.pub,priv-key=auth/token.key,sign-method=ES256";
    let mut etcd = Etcd::launch(&place, "3.6", "etcd", address(), flags).ready();
    let logins = ["--auth=auth", "--user=root --password-file=password"];
    let flags = [0, 1].map(|it| format!("--encryption-key=key {}", logins[it]));
    let recorders =
        [0, 1].map(|it| Recorder::start(&place, &etcd, &format!("--to=store{it} {}", flags[it])));
    etcd.ctl(&format!("user add root:{SECRET}"));
    etcd.ctl("auth enable");
    etcd.flags = format!("--user=root:{SECRET}");
    for (index, recorder) in recorders.iter().enumerate() {
        let from = format!("--from=store{index}/");
        crate::harness::wait("a second base", || place.list(&from).len() == 2);
        etcd.ctl(&format!("role add voids-tokens-{index}"));
        let lease = etcd.ctl("lease grant 600");
        let lease = lease.split(' ').nth(1).unwrap();
        let revision = stored(
            &etcd,
            recorder,
            &format!("put secret {SECRET} --lease={lease}"),
        );
        let drill = place
            .verify(&etcd, &format!("{from} {}", flags[index]))
            .json();
        assert_eq!(
            (url(&drill), &drill["revision"]),
            (place.list(&from).remove(1), &revision.into())
        );
        (place.run(&format!("fetch {from} --out=none"))).fails_with("encrypted");
    }
    place
        .restore(
            "3.6",
            "--from=store0/ --encryption-key=key --data-dir=restored",
        )
        .json();
    let mut restored = Etcd::launch(&place, "3.6", "restored", address(), "");
    restored.flags = etcd.flags.clone();
    let restored = restored.ready();
    assert_eq!(restored.get("secret"), SECRET);
    assert!(restored.ctl("auth status").contains("true"));
}

#[test]
fn a_downgrade_gets_a_new_base_that_the_older_etcd_restores() {
    let place = Place::new();
    let etcd = Etcd::start(&place, "3.7", "etcd");
    etcd.wait_for_version("3.7");
    let recorder = Recorder::start(&place, &etcd, "--to=store");
    let addresses = [etcd.address, address()];
    etcd.ctl("downgrade enable 3.6");
    crate::harness::wait("the data to be rewritten", || {
        (etcd.ctl("endpoint status -w json")).contains(r#""storageVersion":"3.6.0""#)
    });
    etcd.stop();
    (place.restore("3.6", "--from=store/ --data-dir=refused")).fails_with("from etcd 3.7");

    let etcd = Etcd::launch_at(&place, "3.6", "etcd", addresses, "").ready();
    crate::harness::wait("a second base", || place.list("--from=store/").len() == 2);
    stored(&etcd, &recorder, "put after downgrade");
    assert_eq!(
        place.revive("3.6", "--from=store/").get("after"),
        "downgrade"
    );
}

#[test]
fn an_etcd_made_anew_behind_a_backup_of_its_id_is_refused_and_not_backed_up_over_and_over() {
    let (place, peer) = (Place::new(), address());
    let etcd = Etcd::launch(&place, "3.7", "etcd", peer, "").ready();
    etcd.wait_for_version("3.7");
    etcd.put("key", b"old");
    let old = [url(&place.backup(&etcd, "--to=store"))];
    etcd.stop();
    std::fs::remove_dir_all(place.path("etcd")).unwrap();

    let etcd = Etcd::launch(&place, "3.6", "etcd", peer, "").ready();
    Recorder::launch(&place, &etcd, "--to=store").wait("the refusal", |it| {
        (it.problem.as_ref()).is_some_and(|it| it.contains("made anew"))
    });
    assert_eq!(place.list("--from=store/"), old);
}

#[test]
fn a_drill_compares_with_the_cluster_and_retention_keeps_what_it_verified() {
    let place = Place::new();
    let etcd = Etcd::start(&place, "3.6", "etcd");
    let recorder = Recorder::start(&place, &etcd, "--to=store --schedule=ours");
    let backup = |flags: &str| place.backup(&etcd, &format!("--to=store --schedule=ours {flags}"));
    stored(&etcd, &recorder, "put a 1");
    stored(&etcd, &recorder, "put a 2");
    let verified = backup("--digest");
    assert_eq!(
        url(&place.verify(&etcd, "--from=store").json()),
        url(&verified)
    );
    stored(&etcd, &recorder, "put a 3");
    backup("");
    let last = stored(&etcd, &recorder, "put a 4");
    recorder.stop();
    let newest = backup("--digest --keep-count=1");
    assert_eq!(place.list("--from=store"), [url(&verified), url(&newest)]);
    assert_eq!(newest["oldestKept"], newest["url"]);
    assert_eq!(
        place
            .revive("3.6", "--from=store/ --to-revision=4")
            .get("a"),
        "3"
    );
    assert_eq!(place.segments().len(), 3);

    // The stored digest outlives the revision.
    etcd.ctl("put a 5");
    etcd.ctl(&format!("compact {}", last + 1));
    place.verify(&etcd, "--from=store").json();
    let metadata = url(&newest)
        .replace("file://", "")
        .replace(".backup", ".json");
    let altered = String::from_utf8(place.read(&metadata))
        .unwrap()
        .replace("1 keys", "2 keys");
    place.write(&metadata, altered);
    place
        .verify(&etcd, "--from=store")
        .fails_with("does not give the keys that the cluster had");
}
