//! Gives each input to all these parsers. None may panic or allocate without bound, and what one
//! accepts must read the same after being written out again.
//!
//! ```sh
//! mkdir -p fuzz/corpus/parsers
//! cargo +nightly fuzz run parsers fuzz/corpus/parsers fuzz/seeds membership/tests/fixtures/v1 \
//!     -- -malloc_limit_mb=32
//! ```

#![no_main]

// By path, since the launcher's other dependencies take many minutes to build with a sanitizer.
#[expect(dead_code, reason = "the files' paths are of no use here")]
#[path = "../../launcher/src/netconf.rs"]
mod netconf;
#[path = "../../backup/src/changes/segment.rs"]
mod segment;
#[path = "../../launcher/src/volume/wal.rs"]
mod wal;

use membership::{Hints, MemberList, Report, Roster};
use segment::{Position, Segment};
use wal::Extent;

/// The input stands for the changes, behind a start and a checksum that are right.
fn read_segment(changes: &[u8]) {
    let bounds = (Position::after(1), Position::after(3));
    let _ = Segment::decode(changes.to_vec().into(), "name", bounds);
    let mut plain = Segment::at(bounds.0).encode("name");
    plain.splice(plain.len() - 4.., changes.iter().copied());
    plain.extend(crc32c::crc32c(&plain).to_le_bytes());
    if let Ok(read) = Segment::decode(plain.into(), "name", bounds) {
        let mut again = Segment::at(bounds.0);
        read.iter().for_each(|it| again.push(&it.1).unwrap());
        again.end_revision();
        assert!(!again.is_full() && (again.start, again.end.complete()) == (bounds.0, 3));
        let reread = Segment::decode(again.encode("name").into(), "name", bounds);
        assert!(reread.unwrap() == read);
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    read_segment(bytes);
    let head = wal::summarize(bytes, Extent::Head).unwrap();
    let whole = wal::summarize(bytes, Extent::Whole).unwrap();
    assert_eq!(head.used, whole.used);
    let mut copy = Vec::new();
    let crc = wal::copy_intact(bytes, &mut copy).unwrap();
    wal::append_commit(&mut copy, crc, 1, 1).unwrap();
    let mut reader = std::io::BufReader::new(std::io::Cursor::new(bytes));
    while wal::skim(&mut reader).unwrap().is_some() {}

    let text = String::from_utf8_lossy(bytes);
    assert!(netconf::parse_hosts(&text).count() <= text.lines().count());
    assert!(netconf::parse_resolv_conf(&text).servers.len() <= text.lines().count());

    if let Ok(roster) = Roster::parse(bytes) {
        assert_eq!(Roster::parse(roster.render().as_bytes()), Ok(roster));
    }
    // A pod's name is plain; JSON leaves some other characters unescaped that YAML forbids.
    let is_plain = |name: &String| name.bytes().all(|byte| byte.is_ascii_graphic());
    if let Ok(hints) = Hints::parse(bytes)
        && hints.addresses.keys().all(is_plain)
    {
        assert_eq!(Hints::parse(hints.render().as_bytes()), Ok(hints));
    }
    if let Ok(report) = serde_json::from_slice::<Report>(bytes) {
        let again = serde_json::to_vec(&report).unwrap();
        assert_eq!(serde_json::from_slice::<Report>(&again).unwrap(), report);
    }
    if let Ok(list) = serde_json::from_slice::<MemberList>(bytes) {
        let again = serde_json::to_vec(&list).unwrap();
        assert_eq!(serde_json::from_slice::<MemberList>(&again).unwrap(), list);
    }
});
