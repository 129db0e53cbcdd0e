//! The reader of etcd's write-ahead log.

use std::io::{self, Read};

use etcd_launcher::volume::wal::{self, Extent, Summary, summarize};
use membership::{ClusterId, Identity, MemberId};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::log::{IDENTITY, Record, Segment};

fn whole(bytes: &[u8]) -> Summary {
    summarize(bytes, Extent::Whole).unwrap()
}

fn records() -> impl Strategy<Value = Vec<Record>> {
    let entry = (1..u64::MAX, vec(any::<u8>(), 0..200))
        .prop_map(|(index, payload)| Record::Entry { index, payload });
    let snapshot = (1..u64::MAX).prop_map(|index| Record::Snapshot { index });
    vec(prop_oneof![entry, Just(Record::HardState), snapshot], 0..8)
}

fn expected(identity: Identity, records: &[Record]) -> Summary {
    Summary {
        identity: Some(identity),
        used: !records.is_empty(),
        commit: if records.iter().any(|it| matches!(it, Record::HardState)) {
            5
        } else {
            0
        },
        entry: records.iter().rev().find_map(|record| match record {
            Record::Entry { index, .. } => Some((*index, 7)),
            Record::Snapshot { .. } | Record::HardState => None,
        }),
        snapshot: (records.iter())
            .filter_map(|record| match record {
                Record::Snapshot { index } => Some((*index, 0)),
                Record::Entry { .. } | Record::HardState => None,
            })
            .max(),
    }
}

fn log_of(records: &[Record]) -> Vec<u8> {
    let header = Segment::first(IDENTITY);
    records.iter().fold(header, Segment::with).bytes
}

/// Remembers the largest buffer that it was asked to fill.
struct Watched<R> {
    source: R,
    largest: usize,
}

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.largest = self.largest.max(buffer.len());
        self.source.read(buffer)
    }
}

#[test]
fn the_header_that_a_real_etcd_wrote_is_read_and_is_what_these_tests_write() {
    const FROM_3_6_17: &str = "040000000000008408041000000000002000000000000000080110bb81c7\
        fc051a1608cdd2918bd2b881cf8e0110b298eaf1948386fccd010e000000\
        0000008208051094bbc7ed0e1a04080010000000";
    let byte = |at| u8::from_str_radix(&FROM_3_6_17[at..at + 2], 16).unwrap();
    let real: Vec<_> = (0..FROM_3_6_17.len()).step_by(2).map(byte).collect();
    assert_eq!(whole(&real), expected(IDENTITY, &[]));
    assert_eq!(log_of(&[]), real);
}

#[test]
fn a_failure_to_read_is_an_error_and_not_the_end_of_the_log() {
    struct Failing;
    impl Read for Failing {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the disk failed"))
        }
    }
    let log = Segment::first(IDENTITY).with_entry(1).bytes;
    for length in 0..=log.len() {
        assert!(summarize(log[..length].chain(Failing), Extent::Whole).is_err());
    }
}

proptest! {
    #[test]
    fn a_valid_segment_is_read_rightly(
        (member, cluster, crc) in any::<(u64, u64, u32)>(),
        records in records(),
        preallocated in 0..64_usize,
    ) {
        let identity = Identity { member: MemberId(member), cluster: ClusterId(cluster) };
        let mut bytes = records.iter().fold(Segment::new(identity, crc), Segment::with).bytes;
        bytes.extend(vec![0; preallocated]);
        let summary = expected(identity, &records);
        prop_assert_eq!(whole(&bytes), summary);
        let head = summarize(&bytes[..], Extent::Head)?;
        prop_assert_eq!((head.identity, head.used), (summary.identity, summary.used));
    }

    #[test]
    fn a_torn_tail_costs_only_the_torn_record(records in records(), cut: prop::sample::Index) {
        let (bytes, header) = (log_of(&records), log_of(&[]).len());
        let length = header + cut.index(bytes.len() - header + 1);
        let complete = (0..=records.len()).rfind(|count| log_of(&records[..*count]).len() <= length);
        prop_assert_eq!(whole(&bytes[..length]), expected(IDENTITY, &records[..complete.unwrap()]));
    }

    #[test]
    fn a_copy_ends_before_a_record_that_is_torn_and_takes_a_commit(
        records in records(),
        cut: prop::sample::Index,
    ) {
        let (mut bytes, header) = (log_of(&records), log_of(&[]).len());
        let length = header + cut.index(bytes.len() - header + 1);
        bytes[length..].fill(0);
        let intact = (0..=records.len()).rfind(|count| bytes.starts_with(&log_of(&records[..*count])));
        let mut copy = Vec::new();
        let crc = wal::copy_intact(&bytes[..], &mut copy)?;
        prop_assert_eq!(&copy, &log_of(&records[..intact.unwrap()]));
        wal::append_commit(&mut copy, crc, 7, 900)?;
        prop_assert_eq!(whole(&copy).commit, 900);
        let mut again = Vec::new();
        wal::copy_intact(&copy[..], &mut again)?;
        prop_assert_eq!(again, copy);
    }

    #[test]
    fn a_changed_byte_never_makes_another_identity(
        records in records(),
        at: prop::sample::Index,
        flip in 1..=u8::MAX,
    ) {
        let mut bytes = log_of(&records);
        *at.get_mut(&mut bytes) ^= flip;
        prop_assert!(whole(&bytes).identity.is_none_or(|it| it == IDENTITY));
    }

    #[test]
    fn garbage_has_no_identity(chunks in vec(vec(prop_oneof![0..40_u8, any::<u8>()], 0..40), 0..6)) {
        prop_assert_eq!(whole(&chunks.concat()).identity, None);
        let frame = |chunk: &Vec<u8>| [&(chunk.len() as u64).to_le_bytes()[..], chunk].concat();
        let framed: Vec<_> = chunks.iter().flat_map(frame).collect();
        prop_assert_eq!(whole(&framed).identity, None);
    }

    #[test]
    fn an_oversized_length_ends_the_log_and_sizes_no_buffer(
        records in records(),
        length in 1_u64 << 20..1 << 56,
        flags: u8,
    ) {
        let frame = (u64::from(flags) << 56 | length).to_le_bytes();
        let bytes = [&log_of(&records)[..], &frame, &[8; 200_000]].concat();
        let mut watched = Watched { source: &bytes[..], largest: 0 };
        prop_assert_eq!(summarize(&mut watched, Extent::Whole)?, expected(IDENTITY, &records));
        prop_assert!(watched.largest <= 16 * 1024);
    }
}
