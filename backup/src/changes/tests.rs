use jiff::Timestamp;
use membership::ClusterId;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::objects::open;
use super::segment::{Change, KeyValue, LARGEST, Position, Segment};
use super::{SegmentName, Timeline};
use crate::Backup;
use crate::format::{Encoder, Key};

fn name(start: Position, end: Position, second: i64) -> SegmentName {
    SegmentName {
        start,
        end,
        time: Timestamp::constant(second, 0),
        is_current: true,
        key: 0,
        chance: 7,
    }
}

/// Each segment has the revisions after its first number, up to its second, which is also its time.
fn timeline(bases: &[i64], segments: &[(i64, i64)]) -> Timeline {
    let base = |revision: &i64| {
        Backup {
        url: String::new(),
        metadata: serde_json::from_value(serde_json::json!({
            "format": 1, "time": Timestamp::constant(*revision, 0), "clusterId": "1", "revision": revision,
            "etcdVersion": "", "encrypted": false, "snapshotBytes": 0, "sizeBytes": 0, "sha256": "",
        }))
        .unwrap(),
    }
    };
    let segment = |&(a, b): &(i64, i64)| name(Position::after(a), Position::after(b), b);
    let (bases, segments) = (bases.iter().map(base), segments.iter().map(segment));
    Timeline::new(ClusterId(1), bases.collect(), segments.collect())
}

fn object(plain: &[u8], key: Option<&Key>) -> Vec<u8> {
    let mut encoder = Encoder::new(key).unwrap();
    [
        encoder.encode(&[plain]).unwrap(),
        encoder.finish().unwrap().0,
    ]
    .concat()
}

#[test]
fn a_window_begins_at_a_base_and_ends_at_a_gap() {
    let all = timeline(
        &[12, 45],
        &[(5, 10), (10, 20), (15, 25), (30, 40), (40, 50), (60, 70)],
    );
    let bounds = |it: &api::Window| (it.from_revision, it.to_revision, it.from.as_second());
    let windows = Vec::from_iter(all.windows().iter().map(bounds));
    assert_eq!(windows, [(12, 25, 20), (45, 50, 50)]);
    assert!(all.lacks_base() && !timeline(&[80], &[(60, 70)]).lacks_base());
}

#[test]
fn the_latest_base_must_be_of_this_minor_version_or_the_one_before() {
    let lacks = |versions: [&str; 2], etcd: &str| {
        let mut bases = timeline(&[1, 2], &[]).bases().to_vec();
        for (base, version) in bases.iter_mut().zip(versions) {
            base.metadata.etcd_version = version.into();
        }
        Timeline::new(ClusterId(1), bases, Vec::new()).lacks_base_for(etcd.parse().unwrap())
    };
    assert!(lacks(["3.6.17", "3.7.4"], "3.6.17") && lacks(["3.5.1", "3.5.1"], "3.7.4"));
    assert!(!lacks(["3.7.4", "3.6.17"], "3.6.1") && !lacks(["3.5.1", "3.6.17"], "3.7.4"));
}

#[test]
fn a_base_from_the_middle_of_a_change_of_version_counts_by_its_data() {
    let lacks = |member: &str, data: &str, etcd: &str| {
        let mut bases = timeline(&[1], &[]).bases().to_vec();
        bases[0].metadata.etcd_version = member.into();
        bases[0].metadata.storage_version = Some(data.parse().unwrap());
        Timeline::new(ClusterId(1), bases, Vec::new()).lacks_base_for(etcd.parse().unwrap())
    };
    assert!(lacks("3.6.17", "3.5.0", "3.7.4") && !lacks("3.7.4", "3.6.0", "3.6.17"));
}

#[test]
fn what_would_fill_the_memory_is_refused() {
    let name = name(Position::after(1), Position::after(2), 0);
    let bomb = object(&vec![0; LARGEST + (1 << 20)], None);
    let error = open(&bomb, name, None).unwrap_err().to_string();
    assert!(error.contains("more than 64 MiB"), "{error}");

    let (mut many, mut change) = (Segment::at(name.start), Change::default());
    change.kv.mod_revision = 2;
    (0..200_000).for_each(|_| many.push(&change).unwrap());
    let error = open(&object(&many.encode(&name.to_string()), None), name, None).unwrap_err();
    assert!(error.to_string().contains("changes"), "{error}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_revision_is_in_a_window_just_if_a_chain_leads_there_from_a_base(
        bases in prop::collection::vec(1..30_i64, 0..3),
        segments in prop::collection::vec((0..30_i64, 0..8_i64), 0..10),
    ) {
        let segments = Vec::from_iter(segments.into_iter().map(|(a, length)| (a, a + length)));
        let all = timeline(&bases, &segments);
        for revision in (1..40).filter(|it| !bases.contains(it)) {
            let is_held = |it: i64| segments.iter().any(|(a, b)| *a < it && it <= *b);
            let expected = bases.iter().any(|base| *base < revision && (base + 1..=revision).all(is_held));
            let point = api::Point::Revision(revision);
            prop_assert_eq!(all.windows().iter().any(|it| it.contains(point)), expected);
            let (base, end) = (all.base_for(revision, None), Position::after(revision));
            let chain = base.map(|it| all.chain(Position::after(it.metadata.revision), end));
            prop_assert_eq!(chain.is_some_and(|it| it.last().is_some_and(|it| it.end >= end)), expected);
        }
    }

    #[test]
    fn a_segment_reads_back_whole_or_not_at_all(
        changes in prop::collection::vec((any::<bool>(), any::<Vec<u8>>(), any::<i64>()), 1..20),
        is_encrypted: bool,
        (place, flip) in (any::<prop::sample::Index>(), 1..=255_u8),
    ) {
        let (mut segment, mut revision) = (Segment::at(Position::after(4)), 5);
        let changes = Vec::from_iter(changes.into_iter().map(|(is_last, key, received)| {
            let kv = KeyValue { key: key.into(), mod_revision: revision, ..Default::default() };
            revision += i64::from(is_last);
            Change { kv, received, ..Default::default() }
        }));
        changes.iter().for_each(|it| segment.push(it).unwrap());
        let name = name(segment.start, segment.end, 9);
        prop_assert_eq!(SegmentName::parse(&name.to_string()), Some(name));
        let key = is_encrypted.then(|| Key::new(vec![b'k'; 32]).unwrap());
        let stored = object(&segment.encode(&name.to_string()), key.as_ref());
        let read = |object: &[u8], name| {
            open(object, name, key.as_ref()).map(|all| Vec::from_iter(all.into_iter().map(|it| it.1))).ok()
        };
        prop_assert_eq!(read(&stored, name), Some(changes.clone()));
        prop_assert_eq!(read(&stored, SegmentName { chance: 8, ..name }), None);
        let (at, mut altered) = (place.index(stored.len()), stored.clone());
        prop_assert_eq!(read(&stored[..at], name), None);
        altered[at] ^= flip;
        // zstd has a few bits that mean nothing.
        prop_assert!(read(&altered, name).is_none_or(|it| it == changes));
    }
}
