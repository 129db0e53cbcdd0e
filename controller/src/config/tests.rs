//! The end-to-end tests put more values, and the combinations, to etcd itself.

use membership::{Details, Ordinal, Store};
use serde_json::{from_value, json};

use super::*;

fn on(minor: u16, spec: Value) -> Result<Vec<String>, String> {
    flags(&from_value(spec).unwrap(), Version::new(3, minor, 30)).map_err(|e| e.to_string())
}

#[test]
fn values_of_each_type_stay_text() {
    let config =
        json!({"enable-pprof": true, "host-whitelist": "$(HOME) x", QUOTA: 8_000_000_000_u64});
    assert_eq!(
        on(6, json!({"config": config})).unwrap(),
        [
            "--enable-pprof=true",
            "--host-whitelist=$$(HOME) x",
            "--quota-backend-bytes=8000000000"
        ]
    );
    assert!(on(6, json!({"config": {"cors": ["a"]}})).is_err());
    assert!(on(6, json!({"config": {"name=x --cors": "a"}})).is_err());
    assert!(on(6, json!({"config": {"metrics text": "a"}})).is_err());
}

#[test]
fn a_flag_that_a_version_dropped_is_named_with_its_successor() {
    let spec = json!({"config": {"experimental-compaction-batch-limit": 5}});
    assert!(on(6, spec.clone()).is_ok());
    assert_eq!(
        on(7, spec).unwrap_err(),
        "config.experimental-compaction-batch-limit is no flag of etcd 3.7; write compaction-batch-limit"
    );
}

#[test]
fn only_a_limited_empty_dir_gets_a_quota() {
    let storage = |ephemeral| json!({"storage": {"ephemeral": ephemeral, "size": "1448M"}});
    let quota = upkeep::fitting_quota(1_448_000_000);
    assert_eq!(
        on(6, storage(true)).unwrap(),
        [format!("--{QUOTA}={quota}")]
    );
    assert_eq!(on(6, storage(false)).unwrap(), [""; 0]);
}

#[test]
fn every_spelling_of_a_size_gives_its_bytes() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let mebibytes = random.u64(1..100_000);
        let bytes = mebibytes << 20;
        for value in [
            json!(bytes),
            json!(bytes as f64),
            json!(format!(" {bytes}\n")),
            json!(format!("{:e}", bytes as f64).replace('e', "e+0")),
            json!(format!("{mebibytes}Mi")),
            json!(format!("{} Gi", mebibytes as f64 / 1024.0)),
        ] {
            let flags = on(6, json!({"config": {QUOTA: value}}));
            assert_eq!(flags, Ok(vec![format!("--{QUOTA}={bytes}")]), "{value}");
        }
    }
}

#[test]
fn any_text_is_refused_by_name_or_gives_a_value_that_needs_no_more_tidying() {
    let pieces =
        "0|1|9|0x|_|.|e|+|-| |,|=|s|h|µs|é|Gi|m|true|On|AllBeta|warn|TLS1.2|*|http://a|:|/";
    let pieces: Vec<_> = pieces.split('|').collect();
    let mut random = fastrand::Rng::with_seed(2);
    for line in TABLE.lines().filter(|line| line.ends_with("3.7")) {
        let (name, _) = line.split_once(' ').unwrap();
        for _ in 0..200 {
            let text: String = (0..random.usize(..5))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            match on(7, json!({"config": {name: text}})) {
                Err(refusal) => assert!(refusal.contains(name), "{name}={text}: {refusal}"),
                Ok(flags) => {
                    let (_, tidy) = flags[0].split_once('=').unwrap();
                    assert_eq!(on(7, json!({"config": {name: tidy}})), Ok(flags.clone()));
                }
            }
        }
    }
}

#[test]
fn what_would_shut_the_members_out_is_refused_only_where_it_would() {
    let plain = json!({"client": {"mode": "Disabled"}, "peer": {"mode": "Disabled"}});
    let rsa = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256";
    for (config, cause) in [
        (json!({"peer-crl-file": "/crl"}), "mount it"),
        (json!({"client-crl-file": "/crl"}), "mount it"),
        (
            json!({"client-cert-allowed-hostname": "app"}),
            "root's certificate",
        ),
        (
            json!({"cipher-suites": rsa, "tls-max-version": "TLS1.2"}),
            "ECDSA keys",
        ),
    ] {
        assert!(
            on(6, json!({"config": config}))
                .unwrap_err()
                .contains(cause)
        );
        assert!(on(6, json!({"config": config, "tls": plain})).is_ok());
    }
}

const MIB: u64 = 1 << 20;

fn with_quota(mebibytes: Option<u64>) -> Vec<String> {
    let quota = mebibytes.map(|it| format!("--{QUOTA}={}", it * MIB));
    quota
        .into_iter()
        .chain(["--snapshot-count=5".into()])
        .collect()
}

/// One member with a database of 100 MiB, on a volume whose default quota is smaller.
fn member(quota: u64) -> BTreeMap<Ordinal, Details> {
    let store = Store {
        size: 100 * MIB,
        in_use: 90 * MIB,
        quota: quota * MIB,
        disk_free: 50 * MIB,
        ..Store::default()
    };
    let details = Details {
        store: Some(store),
        data_bytes: 150 * MIB,
        ..Details::default()
    };
    [(membership::SEED, details)].into()
}

#[test]
fn only_a_quota_that_is_lowered_below_the_data_is_held() {
    for (live, running, wanted, is_held) in [
        (Some(200), 200, Some(50), true),
        (None, 200, Some(50), true),
        (Some(200), 200, None, true),
        (Some(80), 80, Some(50), true),
        (Some(200), 200, Some(150), false),
        (Some(200), 200, Some(0), false),
        // The data has outgrown the quota.
        (Some(50), 50, Some(50), false),
        (None, 50, None, false),
        (Some(50), 50, Some(60), false),
        (None, 50, Some(60), false),
        (Some(8), 8, None, false),
        // A rollout is under way.
        (Some(50), 200, Some(60), false),
    ] {
        let outcome = quota::judge(with_quota(wanted), &with_quota(live), &member(running));
        let expected = Some(with_quota(wanted)).filter(|_| !is_held);
        assert_eq!(outcome.ok(), expected, "{live:?} to {wanted:?}");
    }
}

#[test]
fn without_a_size_the_quota_waits_unless_it_rises_or_etcd_keeps_exiting() {
    let judge =
        |live, wanted, members| quota::judge(with_quota(wanted), &with_quota(live), members);
    let silent = BTreeMap::new();
    for (live, wanted) in [(Some(200), Some(50)), (None, Some(50)), (Some(200), None)] {
        assert_eq!(judge(live, wanted, &silent), Ok(with_quota(live)));
    }
    assert_eq!(judge(Some(50), Some(60), &silent), Ok(with_quota(Some(60))));
    let exiting = Details {
        restarts: 2,
        ..Details::default()
    };
    let exiting = [(membership::SEED, exiting)].into();
    assert_eq!(judge(Some(200), None, &exiting), Ok(with_quota(None)));
}
