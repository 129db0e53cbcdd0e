//! Made-up databases, for the layouts that a real etcd produces only by chance. The launcher's
//! tests compare with real ones.

use proptest::prelude::*;
use ring::digest::{SHA256, digest};

use super::*;

const PAGE: usize = 4096;

fn header(id: u64, flags: u16, count: usize) -> Vec<u8> {
    let (flags, count) = (flags.to_le_bytes(), (count as u16).to_le_bytes());
    [&id.to_le_bytes()[..], &flags, &count, &[0; 4]].concat()
}

fn meta(id: u64, root: u64, pages: u64, transaction: u64) -> Vec<u8> {
    let mut meta = [0xED0C_DAED, 2, PAGE as u32, 0]
        .map(u32::to_le_bytes)
        .concat();
    meta.extend(
        [root, 0, 0, pages, transaction]
            .map(u64::to_le_bytes)
            .concat(),
    );
    meta.extend(head::checksum(&meta).to_le_bytes());
    [header(id, 4, 0), meta].concat()
}

fn leaf(id: u64, buckets: bool, entries: &[(&[u8], &[u8])]) -> Vec<u8> {
    let (mut page, mut data) = (header(id, 2, entries.len()), Vec::new());
    for (index, (key, value)) in entries.iter().enumerate() {
        let position = (entries.len() - index) * 16 + data.len();
        let element = [usize::from(buckets), position, key.len(), value.len()];
        page.extend(element.map(|it| (it as u32).to_le_bytes()).concat());
        data.extend([*key, *value].concat());
    }
    page.extend(data);
    let overflow = ((page.len() - 1) / PAGE) as u32;
    page[12..16].copy_from_slice(&overflow.to_le_bytes());
    page
}

fn branch(id: u64, children: &[u64]) -> Vec<u8> {
    let elements = children.iter().flat_map(|child| [0, *child]);
    let mut page = header(id, 1, children.len());
    page.extend(elements.flat_map(u64::to_le_bytes));
    page
}

fn bucket(root: u64, inline: &[(&[u8], &[u8])]) -> Vec<u8> {
    [&root.to_le_bytes()[..], &[0; 8], &leaf(0, false, inline)].concat()
}

fn key(revision: i64) -> Vec<u8> {
    [&revision.to_be_bytes()[..], b"_", &[0; 8]].concat()
}

/// The last key is at revision 70, after a value of `gap` bytes. The root is a branch.
fn database(compacted: i64, gap: usize) -> Vec<u8> {
    let settings = bucket(0, &[(b"scheduledCompactRev", &key(compacted))]);
    let cluster = bucket(0, &[(b"clusterVersion", b"3.6.0")]);
    let pages = [
        (0, meta(0, 2, 16, 8)),
        (1, meta(1, 9, 16, 9)),
        // Free: the root before the last commit, and a leaf written after it.
        (2, leaf(2, true, &[(b"key", &bucket(0, &[(&key(5), b"")]))])),
        (3, leaf(3, false, &[(&key(999), b"newer")])),
        // Free too, and it claims to overflow into all that follow.
        (
            4,
            leaf(4, false, &[(&key(1), &[0; 30_000]), (&key(2), b"")]),
        ),
        (
            5,
            leaf(5, false, &[(&key(69), &vec![7; gap]), (&key(70), b"")]),
        ),
        (8, branch(8, &[12, 5])),
        (9, branch(9, &[10, 13])),
        (
            10,
            leaf(
                10,
                true,
                &[(b"cluster", &cluster), (b"key", &bucket(8, &[]))],
            ),
        ),
        (12, leaf(12, false, &[(&key(60), b"older")])),
        (
            13,
            leaf(
                13,
                true,
                &[(b"members", &vec![0; gap.min(7000)]), (b"meta", &settings)],
            ),
        ),
    ];
    let mut file = vec![0; 20 * PAGE];
    for (id, page) in pages {
        file[id * PAGE..][..page.len()].copy_from_slice(&page);
    }
    file
}

fn streamed(file: &[u8], chunk: usize) -> Result<Facts> {
    let mut inspector = Inspector::default();
    for bytes in file.chunks(chunk) {
        inspector.update(bytes);
    }
    inspector.finish()
}

/// What etcd would send of a database file.
fn with_hash(file: &[u8]) -> Vec<u8> {
    let length = Head::read(file).map_or(u64::MAX, |head| head.length());
    let file = file.get(..length as usize).unwrap_or(file);
    [file, digest(&SHA256, file).as_ref()].concat()
}

/// The stream and the file must agree.
fn inspect(database: &[u8], chunk: usize) -> Option<Facts> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, database).unwrap();
    let from_file = inspect_database(file.path()).ok();
    let from_stream = streamed(&with_hash(database), chunk).ok();
    assert_eq!(from_file, from_stream);
    from_file
}

#[test]
fn only_the_pages_of_the_tree_count_wherever_a_page_boundary_falls() {
    for gap in [0, 9000].into_iter().chain(4015..4040) {
        let expected = Facts {
            revision: 70,
            last_key_revision: 70,
            version: Some(Version::new(3, 6, 0)),
        };
        assert_eq!(inspect(&database(50, gap), 1000), Some(expected), "{gap}");
    }
}

#[test]
fn a_compaction_beyond_the_last_key_sets_the_revision() {
    for gap in [0, 5000] {
        let facts = inspect(&database(80, gap), PAGE).unwrap();
        assert_eq!((facts.revision, facts.last_key_revision), (80, 70));
    }
}

#[test]
fn a_torn_meta_page_gives_way_to_the_other() {
    for (torn, revision) in [(0, 70), (1, 5)] {
        let mut file = database(0, 0);
        file[torn * PAGE + 40] ^= 1;
        assert_eq!(inspect(&file, PAGE).unwrap().revision, revision);
    }
}

#[test]
fn each_kind_of_bad_snapshot_is_named() {
    let good = with_hash(&database(0, 0));
    let mut altered = good.clone();
    altered[15 * PAGE] ^= 1;
    let mut cycle = database(0, 0);
    cycle[8 * PAGE..][..32].copy_from_slice(&branch(8, &[8]));
    for (file, words) in [
        (&good[..0], "not an etcd snapshot"),
        (&good[..9 * PAGE], "truncated: it has 36864 of 65536"),
        (&good[..16 * PAGE], "a bare database file"),
        (&database(0, 0)[..], "a bare database file"),
        (&altered[..], "does not match etcd's hash"),
        (&with_hash(&cycle)[..], "do not form a tree"),
    ] {
        let error = streamed(file, 5000).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

type Entries = Vec<(Vec<u8>, Vec<u8>)>;

/// The bucket `inline` has the first of `leaves`, and `paged` has all, under two levels of branches.
fn database_with_buckets(leaves: &[Entries]) -> Vec<u8> {
    fn borrowed(entries: &Entries) -> Vec<(&[u8], &[u8])> {
        entries.iter().map(|it| (&it.0[..], &it.1[..])).collect()
    }
    let append = |file: &mut Vec<u8>, page: &dyn Fn(u64) -> Vec<u8>| {
        let id = (file.len() / PAGE) as u64;
        file.extend(page(id));
        file.resize(file.len().next_multiple_of(PAGE), 0);
        id
    };
    let (mut file, mut branches) = (vec![0; 2 * PAGE], Vec::new());
    for pair in leaves.chunks(2) {
        let ids: Vec<_> = (pair.iter())
            .map(|entries| append(&mut file, &|id| leaf(id, false, &borrowed(entries))))
            .collect();
        branches.push(append(&mut file, &|id| branch(id, &ids)));
    }
    let paged = bucket(append(&mut file, &|id| branch(id, &branches)), &[]);
    let inline = bucket(0, &borrowed(&leaves[0]));
    let lists = [
        append(&mut file, &|id| leaf(id, true, &[(b"inline", &inline)])),
        append(&mut file, &|id| leaf(id, true, &[(b"paged", &paged)])),
    ];
    let root = append(&mut file, &|id| branch(id, &lists));
    let head = meta(0, root, (file.len() / PAGE) as u64, 1);
    file[..head.len()].copy_from_slice(&head);
    file
}

fn bucket_of(database: &[u8], name: &str) -> Result<Entries> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, database).unwrap();
    read_bucket(file.path(), name)
}

fn leaves() -> impl Strategy<Value = Vec<Entries>> {
    let value = (any::<u8>(), prop_oneof![0..50_usize, 0..10_000_usize])
        .prop_map(|(byte, length)| vec![byte; length]);
    let entry = (prop::collection::vec(any::<u8>(), 1..20), value);
    prop::collection::vec(prop::collection::vec(entry, 0..5), 1..6)
}

#[test]
fn a_bucket_that_is_damaged_or_too_large_is_an_error_and_never_a_part_of_it() {
    let entry = |length| vec![(b"k".to_vec(), vec![1; length])];
    let good = database_with_buckets(&[entry(1)]);
    let with = |at: usize, bytes: &[u8]| {
        let mut file = good.clone();
        file[at..][..bytes.len()].copy_from_slice(bytes);
        file
    };
    let large = database_with_buckets(&[entry(1), entry(32 << 20)]);
    for (file, words) in [
        (with(3 * PAGE, &branch(3, &[4])), "damaged"),
        (with(3 * PAGE, &branch(3, &[2, 2])), "damaged"),
        (with(3 * PAGE, &branch(3, &[u64::MAX])), "damaged"),
        (with(2 * PAGE, &[0; PAGE]), "damaged"),
        (with(2 * PAGE + 28, &[255; 4]), "damaged"),
        (good[..5 * PAGE].to_vec(), "truncated"),
        (large.clone(), "larger than 32 MiB"),
    ] {
        let error = format!("{:#}", bucket_of(&file, "paged").unwrap_err());
        assert!(error.contains(words), "{error}");
    }
    assert_eq!(bucket_of(&large, "inline").unwrap(), entry(1));
}

proptest! {
    #[test]
    fn nothing_behind_the_hash_is_taken(
        padding in prop::collection::vec(any::<u8>(), 0..10_000),
        chunk in 1..100_000_usize,
    ) {
        let (snapshot, mut inspector) = (with_hash(&database(0, 0)), Inspector::default());
        let padded = [&snapshot[..], &padding].concat();
        let taken: usize = padded.chunks(chunk).map(|bytes| inspector.update(bytes)).sum();
        prop_assert_eq!((taken, inspector.wanted()), (snapshot.len(), 0));
        prop_assert_eq!(inspector.finish().unwrap().revision, 70);
    }

    #[test]
    fn a_bucket_is_read_whole_and_in_order(leaves in leaves()) {
        let file = database_with_buckets(&leaves);
        prop_assert_eq!(&bucket_of(&file, "inline").unwrap(), &leaves[0]);
        prop_assert_eq!(bucket_of(&file, "paged").unwrap(), leaves.concat());
        prop_assert_eq!(bucket_of(&file, "absent").unwrap(), []);
    }

    #[test]
    fn a_malformed_bucket_yields_no_more_than_the_file_holds_and_no_panic(
        leaves in leaves(),
        changes in prop::collection::vec(
            (any::<prop::sample::Index>(), 0..96_usize, prop_oneof![0..20_u8, any::<u8>()]),
            1..6,
        ),
    ) {
        let mut file = database_with_buckets(&leaves);
        for (page, at, byte) in changes {
            let page = 2 + page.index(file.len() / PAGE - 2);
            file[page * PAGE + at] = byte;
        }
        for name in ["inline", "paged"] {
            let entries = bucket_of(&file, name).unwrap_or_default();
            let bytes: usize = entries.iter().map(|it| it.0.len() + it.1.len()).sum();
            prop_assert!(bytes <= file.len());
        }
    }

    /// The changes go to the pages' headers and elements, and the checksums are made right again.
    #[test]
    fn a_malformed_database_gives_the_same_answer_both_ways_and_no_panic(
        changes in prop::collection::vec(
            (0..14_usize, 0..128_usize, prop_oneof![0..20_u8, Just(255), any::<u8>()]),
            1..30,
        ),
        gap in 0..9000_usize,
        chunk in 1..100_000_usize,
    ) {
        let mut file = database(50, gap);
        for (page, at, byte) in changes {
            file[page * PAGE + at] = byte;
        }
        for meta in [16, PAGE + 16] {
            let sum = head::checksum(&file[meta..meta + 56]);
            file[meta + 56..meta + 64].copy_from_slice(&sum.to_le_bytes());
        }
        file.resize(32 * PAGE, 0);
        prop_assert!(inspect(&file, chunk).is_none_or(|facts| facts.revision > 0));
    }
}
