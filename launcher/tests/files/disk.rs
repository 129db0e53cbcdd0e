//! What a volume is taken to hold, also after a crash in the middle of a change to it.

use std::fs;
use std::path::PathBuf;

use etcd_launcher::volume::Disk;
use membership::{ClusterId, Damage, Fault, MemberId, Volume};
use tempfile::TempDir;

use crate::log::{IDENTITY, Segment};

const LOG: &str = "data/member/wal/0000000000000000-0000000000000000.wal";
const NEXT_LOG: &str = "data/member/wal/0000000000000001-0000000000000009.wal";
const DATABASE: &str = "data/member/snap/db";
const MARKER: &str = "first-start";
const MEMBER: Volume = Volume::Member(IDENTITY);

type Content<'a> = &'a [(&'a str, &'a [u8])];

struct Mount {
    root: TempDir,
    disk: Disk,
}

impl Mount {
    fn with(files: Content<'_>) -> Mount {
        let root = TempDir::new().unwrap();
        let disk = Disk::new(root.path().into());
        let mount = Mount { root, disk };
        for (name, content) in files {
            mount.write(name, content);
        }
        mount
    }

    fn of_member() -> Mount {
        Mount::with(&[(LOG, &used()), (DATABASE, b"pages")])
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn write(&self, name: &str, content: &[u8]) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn holds(&self) -> Volume {
        self.disk.inspect().unwrap()
    }
}

fn header() -> Vec<u8> {
    Segment::first(IDENTITY).bytes
}

fn used() -> Vec<u8> {
    Segment::first(IDENTITY).with_entry(8).bytes
}

fn damaged(is_known: bool, damage: Damage) -> Volume {
    let identity = is_known.then_some(IDENTITY);
    Volume::Damaged { identity, damage }
}

#[test]
fn each_kind_of_content_is_told_apart() {
    let (header, used) = (&header()[..], &used()[..]);
    let database = (DATABASE, &b"pages"[..]);
    let cases: [(Content<'_>, _); 11] = [
        (&[], Volume::Empty),
        (
            &[("lost+found/1", b"x"), ("set-aside/db", b"x")],
            Volume::Empty,
        ),
        (&[(LOG, used), database], MEMBER),
        (
            &[(LOG, used), database, ("data/member/wal/0.tmp", b"x")],
            MEMBER,
        ),
        (&[(LOG, used)], damaged(true, Damage::Database)),
        (
            &[(LOG, used), (DATABASE, b"")],
            damaged(true, Damage::Database),
        ),
        (&[database], damaged(false, Damage::Wal)),
        (&[(LOG, b""), database], damaged(false, Damage::Wal)),
        (&[(LOG, &[0xaa; 99]), database], damaged(false, Damage::Wal)),
        (&[(LOG, header), database], damaged(true, Damage::Wal)),
        (
            &[("data/member/snap/1.snap", b"x")],
            damaged(false, Damage::Wal),
        ),
    ];
    for (case, (files, expected)) in cases.into_iter().enumerate() {
        assert_eq!(Mount::with(files).holds(), expected, "case {case}");
    }
}

#[test]
fn what_cannot_be_read_or_is_misplaced_is_neither_empty_nor_damaged() {
    for name in ["data", "data/member/wal", "member/snap/db"] {
        let mount = Mount::with(&[(name, b"x")]);
        let fault = mount.disk.inspect().unwrap_err().fault();
        assert_eq!(fault, Fault::VolumeInaccessible, "{name}");
        assert!(mount.disk.begin(None).is_err() && mount.path(name).exists());
    }
    let unmounted = Disk::new(Mount::with(&[]).path("absent"));
    assert!(unmounted.inspect().is_err());
}

#[test]
fn the_last_index_is_in_the_newest_segment_that_has_one() {
    let mount = Mount::of_member();
    mount.write(NEXT_LOG, &Segment::new(IDENTITY, 77).bytes);
    assert_eq!(
        (mount.holds(), mount.disk.log_end().map(|log| log.last)),
        (MEMBER, Some(8))
    );
    mount.write(NEXT_LOG, &Segment::new(IDENTITY, 77).with_entry(9).bytes);
    fs::remove_file(mount.path(LOG)).unwrap();
    assert_eq!(
        (mount.holds(), mount.disk.log_end().map(|log| log.last)),
        (MEMBER, Some(9))
    );
}

#[test]
fn a_first_start_may_crash_at_any_point_until_its_log_is_used() {
    let header = header();
    let leftovers: [(&str, &[u8]); 3] = [
        (DATABASE, b"pages"),
        ("data/member/wal.tmp/0.wal", &header),
        (LOG, &header),
    ];
    for reached in 0..=leftovers.len() {
        let mount = Mount::with(&[]);
        mount.disk.begin(Some(IDENTITY.member)).unwrap();
        for (name, content) in &leftovers[..reached] {
            mount.write(name, content);
        }
        assert_eq!(mount.holds(), Volume::Empty, "after {reached} files");
        mount.disk.begin(Some(MemberId(2))).unwrap();
        assert!(!mount.disk.data().exists());
    }
}

#[test]
fn a_torn_marker_still_marks_a_first_start() {
    for torn in [&b""[..], br#"{"version":1,"mem"#] {
        let mount = Mount::with(&[(MARKER, torn)]);
        assert_eq!(mount.holds(), Volume::Empty);
        mount.disk.begin(None).unwrap();
    }
}

#[test]
fn a_used_log_is_a_member_with_or_without_the_marker_and_is_never_cleared() {
    let mount = Mount::with(&[]);
    mount.disk.begin(Some(IDENTITY.member)).unwrap();
    mount.write(DATABASE, b"pages");
    mount.write(LOG, &used());
    for _ in 0..3 {
        assert!(mount.disk.begin(None).is_err());
        assert_eq!(mount.holds(), MEMBER);
        mount.disk.end_first_start().unwrap();
    }
    fs::remove_file(mount.path(LOG)).unwrap();
    assert!(mount.disk.begin(None).is_err());
    assert_eq!(mount.holds(), damaged(false, Damage::Wal));
}

#[test]
fn a_join_under_another_id_is_noticed_and_setting_it_aside_ends_it() {
    let mount = Mount::with(&[]);
    mount.disk.begin(Some(MemberId(2))).unwrap();
    mount.write(DATABASE, b"pages");
    mount.write(LOG, &used());
    assert_eq!(mount.holds(), damaged(true, Damage::WrongIdentity));
    mount.disk.set_aside().unwrap();
    assert_eq!(mount.holds(), Volume::Empty);
    assert!(!mount.path(MARKER).exists());
}

#[test]
fn setting_aside_may_crash_at_any_point_and_keeps_the_newest_copy() {
    for reached in 0..=4 {
        let mount = Mount::of_member();
        let path = |name| mount.path(name);
        mount.write("set-aside/older", b"x");
        mount.write(MARKER, b"");
        let steps: [&dyn Fn() -> std::io::Result<()>; 4] = [
            &|| fs::remove_file(path("set-aside/older")),
            &|| fs::remove_dir(path("set-aside")),
            &|| fs::rename(path("data"), path("set-aside")),
            &|| fs::remove_file(path(MARKER)),
        ];
        steps[..reached].iter().for_each(|step| step().unwrap());
        let expected = if reached < 3 { MEMBER } else { Volume::Empty };
        assert_eq!(mount.holds(), expected, "after {reached} steps");

        let copy = mount.disk.set_aside().unwrap();
        assert_eq!(mount.holds(), Volume::Empty);
        assert_eq!(fs::read(copy.join("member/snap/db")).unwrap(), b"pages");
        assert_eq!(mount.disk.copy_bytes(), used().len() as u64 + 5);
    }
}

#[test]
fn releasing_the_copy_leaves_the_data() {
    let mount = Mount::of_member();
    mount.write("set-aside/member/snap/db", b"x");
    for _ in 0..2 {
        mount.disk.release_copy().unwrap();
        assert_eq!((mount.holds(), mount.disk.copy_bytes()), (MEMBER, 0));
    }
}

#[test]
fn a_rollback_is_remembered_by_the_data_and_goes_aside_with_it() {
    let mount = Mount::of_member();
    mount.disk.mark_rolled_back().unwrap();
    assert_eq!(mount.holds(), damaged(true, Damage::RolledBack));
    mount.disk.set_aside().unwrap();
    mount.write(LOG, &used());
    mount.write(DATABASE, b"pages");
    assert_eq!(mount.holds(), MEMBER);
}

const OLD: ClusterId = ClusterId(0xabc);
const SEAL: &[u8] = br#"{"version":1,"order":"a-2","cluster":"5f3c09a1b2d4e6f7"}"#;

fn with_staging(mount: Mount) -> Mount {
    mount.write(&format!("restore/{LOG}"), &used());
    mount.write(&format!("restore/{DATABASE}"), b"restored");
    mount
}

#[test]
fn data_is_prepared_only_once_it_is_sealed() {
    let mount = with_staging(Mount::of_member());
    assert_eq!(mount.disk.prepared(), None);
    mount.disk.sweep_staging().unwrap();
    assert!(!mount.path("restore").exists());

    let mount = with_staging(mount);
    let sealed = mount.disk.seal("a-2", None).unwrap();
    mount.disk.sweep_staging().unwrap();
    assert_eq!(
        (sealed.cluster, mount.disk.prepared()),
        (IDENTITY.cluster, Some(sealed))
    );
}

#[test]
fn the_swap_can_be_taken_up_after_each_of_its_steps_and_overwrites_nothing() {
    let mount = with_staging(Mount::of_member());
    mount.write("restore/prepared", SEAL);
    mount.write(&format!("replaced-{OLD}/member/snap/db"), b"older");
    assert!(mount.disk.adopt().is_err());

    let kept = mount.disk.keep(OLD).unwrap();
    assert_eq!(mount.holds(), Volume::Empty);
    assert_eq!(mount.disk.prepared().unwrap().order, "a-2");
    mount.disk.adopt().unwrap();
    assert_eq!(fs::read(mount.path(DATABASE)).unwrap(), b"restored");

    // A crash just after the rename leaves the seal behind.
    mount.write("restore/prepared", SEAL);
    assert_eq!((mount.holds(), mount.disk.prepared()), (MEMBER, None));

    mount.disk.set_aside().unwrap();
    mount.disk.keep_copy(&[OLD]).unwrap();
    assert!(mount.disk.copy_bytes() > 0);
    mount.disk.keep_copy(&[OLD, IDENTITY.cluster]).unwrap();
    mount.disk.release_copy().unwrap();
    assert_eq!(fs::read(kept.join("member/snap/db")).unwrap(), b"pages");
    mount.write("replaced-by-hand/notes", b"mine");
    assert_eq!(mount.disk.release_kept().unwrap().len(), 3);
    assert!(mount.disk.kept_bytes() == 0 && mount.path("replaced-by-hand/notes").exists());
}
