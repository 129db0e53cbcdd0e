//! Following the write-ahead log, and deleting its old segments.

use std::fs;

use etcd_launcher::volume::tail::{Tail, segments};
use proptest::prelude::*;

use crate::log::{IDENTITY, Record, Segment};

fn megabytes(segment: Segment, indexes: std::ops::Range<u64>) -> Segment {
    indexes.fold(segment, |segment, index| {
        let payload = vec![0; 1 << 20];
        segment.with(&Record::Entry { index, payload })
    })
}

#[test]
fn segments_go_only_before_a_snapshot_that_etcd_would_start_from() {
    let directory = tempfile::tempdir().unwrap();
    let write = |sequence: u64, first: u64, segment: &Segment| {
        let name = format!("{sequence:016x}-{first:016x}.wal");
        fs::write(directory.path().join(name), &segment.bytes).unwrap();
    };
    let mut tail = Tail::new(directory.path().into());
    let mut left = || {
        tail.read_to_end().unwrap();
        tail.purge().unwrap();
        (
            segments(directory.path()).unwrap().len(),
            tail.bytes_after(tail.snapshot) >> 20,
        )
    };
    write(0, 0, &megabytes(Segment::first(IDENTITY), 1..3));
    write(1, 3, &megabytes(Segment::new(IDENTITY, 0), 3..6));
    let last = megabytes(Segment::new(IDENTITY, 0), 6..9).with(&Record::Snapshot { index: 4 });
    write(2, 6, &last);
    assert_eq!(left(), (3, 8), "nothing is committed");
    // It commits up to 5.
    let last = last.with(&Record::HardState);
    write(2, 6, &last);
    assert_eq!(left(), (2, 4));
    write(2, 6, &last.with(&Record::Snapshot { index: 8 }));
    assert_eq!(left(), (2, 4), "that snapshot is beyond the commit index");
}

proptest! {
    #[test]
    fn a_look_at_any_moment_of_a_write_misses_nothing(
        index in 6_u64..,
        length in 0..300_usize,
    ) {
        let entry = Record::Entry { index, payload: vec![1; length] };
        let records = [entry, Record::HardState, Record::Snapshot { index: 4 }];
        let bytes = records.iter().fold(Segment::first(IDENTITY), Segment::with).bytes;
        let directory = tempfile::tempdir()?;
        let path = directory.path().join("0-0.wal");
        // etcd writes in multiples of 8 bytes, into a file of zeros.
        for cut in (0..bytes.len()).step_by(8) {
            let mut tail = Tail::new(directory.path().into());
            let mut begun = bytes.clone();
            begun[cut..].fill(0);
            for state in [&begun, &bytes] {
                fs::write(&path, state)?;
                tail.read_to_end()?;
            }
            prop_assert_eq!((tail.last, tail.commit, tail.snapshot), (index, 5, 4));
            prop_assert_eq!(tail.written, bytes.len() as u64);
        }
    }
}
