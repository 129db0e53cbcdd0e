//! A file that goes on behind its snapshot is read only as far as the snapshot says.

use std::io::Write;
use std::process::Command;

use crate::fixtures::fixture;
use crate::harness::{Etcd, Place};

const MEGABYTES: usize = 200;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(bytes).unwrap();
    gzip.finish().unwrap()
}

/// A frame of zstd that holds 128 KiB of one byte, for each of `blocks`.
fn zstd_run(blocks: usize) -> Vec<u8> {
    let mut frame = vec![0x28, 0xb5, 0x2f, 0xfd, 0, 0x38];
    for left in (0..blocks).rev() {
        frame.extend([2 | u8::from(left == 0), 0, 0x10, 7]);
    }
    frame
}

/// The plain snapshot, and one of our objects that holds it.
fn sources(place: &Place) -> (Vec<u8>, Vec<u8>) {
    let object = place.read(&fixture(place, "plain"));
    place.run("fetch --from=plain/ --out=plain.db").json();
    (place.read("plain.db"), object)
}

/// It is killed if it writes a file of more than 2 MiB.
fn limited_fetch(place: &Place, from: &str) -> Command {
    let mut command = place.command("/bin/sh", "-c");
    command.arg(format!(
        r#"ulimit -f 4096 && exec "$0" fetch --timeout=20s --from={from} --out={from}.out"#
    ));
    command.arg(env!("CARGO_BIN_EXE_etcd-launcher"));
    command
}

#[test]
fn fetch_and_restore_stop_where_the_snapshot_ends() {
    let place = Place::new();
    let (plain, ours) = sources(&place);
    let (zipped, zeros) = (gzip(&plain), vec![0; 1 << 20]);
    let mut noise = vec![0; 4 << 20];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let skipped_frame = [0x50, 0x2a, 0x4d, 0x18, 0, 0, 0, 0];
    for (name, start, padding) in [
        ("plain-noise", &plain, noise.clone()),
        ("plain-byte", &plain, vec![b'\n']),
        (
            "gzip-inside",
            &gzip(&[&plain[..], &zeros.repeat(4)].concat()),
            vec![],
        ),
        ("gzip-members", &zipped, gzip(&zeros).repeat(MEGABYTES)),
        ("gzip-empty-members", &zipped, gzip(b"").repeat(1 << 20)),
        ("gzip-zeros", &zipped, zeros.clone()),
        ("gzip-noise", &zipped, noise.clone()),
        ("ours-frame", &ours, zstd_run(8 * MEGABYTES)),
        ("ours-skipped-frames", &ours, skipped_frame.repeat(1 << 20)),
        ("ours-noise", &ours, noise),
    ] {
        place.write(name, [&start[..], &padding].concat());
        let output = limited_fetch(&place, name).output().unwrap();
        assert!(output.status.success(), "{name}: {output:?}");
        assert!(place.read(&format!("{name}.out")) == plain, "{name}");
    }

    (place.restore("3.6", "--from=gzip-members --data-dir=data")).json();
    let etcd = Etcd::start(&place, "3.6", "data");
    assert_eq!(etcd.get("greeting"), "hello again");
}

#[test]
fn padding_hides_neither_damage_nor_a_second_snapshot() {
    let place = Place::new();
    let (plain, ours) = sources(&place);
    let mut damaged = plain.clone();
    damaged[plain.len() / 2] ^= 1;
    let padding = gzip(&[0; 1 << 20]).repeat(MEGABYTES);
    for (name, bytes, words) in [
        (
            "damaged",
            [gzip(&damaged), padding.clone()].concat(),
            "does not match etcd's hash",
        ),
        ("only-padding", padding, "not an etcd snapshot"),
        ("plain-twice", plain.repeat(2), "one snapshot after another"),
        (
            "gzip-twice",
            gzip(&plain).repeat(2),
            "one snapshot after another",
        ),
        ("ours-twice", ours.repeat(2), "one snapshot after another"),
    ] {
        place.write(name, bytes);
        let output = limited_fetch(&place, name).output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(1) && log.contains(words),
            "{name}: {output:?}"
        );
    }

    // The cipher cannot tell where its last segment ends.
    let encrypted = place.read(&fixture(&place, "encrypted"));
    place.write("encrypted-zeros", [encrypted, vec![0; 4 << 20]].concat());
    (place.run("fetch --from=encrypted-zeros --encryption-key=key --out=out"))
        .fails_with("a segment is not authentic");
}
